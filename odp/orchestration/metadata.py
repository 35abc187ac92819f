"""Renders an `AssetResult` as Dagster metadata."""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

import dagster
from dagster import MetadataValue

from odp.checks.results import CheckSuiteResult, Sample
from odp.compiler.project import Asset
from odp.execution.metadata import redact_metadata, redact_names, redact_value
from odp.execution.profiling import TableProfile
from odp.execution.results import AssetResult
from odp.orchestration.specs import to_asset_key
from odp.runtime.secrets import redact_text
from odp.sql.identifiers import find_name

MAX_PLOTTED = 50
_COLUMNS = ("outcome", "check", "value", "threshold", "detail", "where")


def _create_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Any:
    """A table's cells are shown as text, where Markdown would let a value become a link or an image."""
    records = [dagster.TableRecord(dict(zip(columns, row, strict=True))) for row in rows]
    return MetadataValue.table(records, dagster.TableSchema([dagster.TableColumn(name) for name in columns]))


def _render_sample(sample: Sample) -> Any:
    return _create_table(redact_names(sample.columns), _render_value(sample.rows))


def _render_value(value: Any) -> Any:
    """Return `value` redacted, in types that Dagster can store."""
    match value:
        case (
            dagster.TextMetadataValue()
            | dagster.MarkdownMetadataValue()
            | dagster.UrlMetadataValue()
            | dagster.PathMetadataValue()
            | dagster.JsonMetadataValue()
        ):
            return type(value)(_render_value(value.value))
        case dagster.TableMetadataValue():
            rendered = [_render_value(dict(record.data)) for record in value.records]
            is_changed = rendered != [record.data for record in value.records]
            return MetadataValue.table(list(map(dagster.TableRecord, rendered))) if is_changed else value
        case int() | MetadataValue() | dagster.TableSchema() | dagster.TableColumnLineage() | dagster.AssetKey() | None:
            return value
    return redact_value(value)


def render_asset_metadata(asset: Asset, result: AssetResult) -> dict[str, Any]:
    built_in = {"seconds": result.seconds} | ({"unchanged": True} if result.status == "unchanged" else {})
    metadata = redact_metadata(built_in | result.metadata, _render_value)
    return metadata | _render_profile(asset, result.profile) if result.profile else metadata


def _render_profile(asset: Asset, profile: TableProfile) -> dict[str, Any]:
    names = dict(zip(profile.columns, redact_names(profile.columns), strict=True))
    described = {find_name(name, profile.columns): text for name, text in asset.entry.column_descriptions.items()}
    columns = [
        dagster.TableColumn(names[name], redact_text(data_type), described.get(name))
        for name, data_type in profile.columns.items()
    ]
    metadata: dict[str, Any] = {"dagster/column_schema": dagster.TableSchema(columns)}
    lineage = {
        names.get(name) or redact_text(name): list(dict.fromkeys((key, redact_text(column)) for key, column in sources))
        for name, sources in profile.lineage.items()
        if sources
    }
    if lineage:
        metadata["dagster/column_lineage"] = dagster.TableColumnLineage(
            {
                name: [dagster.TableColumnDep(to_asset_key(key), column) for key, column in sources]
                for name, sources in lineage.items()
            }
        )
        # The open-source UI hides the standard key.
        rows = [[name, ", ".join(map(".".join, sources))] for name, sources in lineage.items()]
        metadata["lineage"] = _create_table(["column", "comes from"], rows)
    for name, sample in (("preview", profile.preview), ("example", profile.example)):
        if sample:
            metadata[name] = _render_sample(sample)
    for title, image in profile.charts.items():
        metadata[title] = MetadataValue.md(f"![chart](data:image/png;base64,{base64.b64encode(image).decode()})")
    return metadata


def _format_sample_key(number: int, name: str) -> str:
    return f"failing rows {number}: {name}"


def create_check_result(asset: Asset, suite_result: CheckSuiteResult) -> dagster.AssetCheckResult:
    results, rows = suite_result.results, []
    samples: dict[str, Any] = {}
    values: dict[str, float] = {}
    for number, result in enumerate(results, 1):
        name, threshold, message = map(redact_text, (result.name, result.threshold, result.message))
        rows.append([result.outcome, name, result.value, threshold, message, f"{suite_result.file}:{result.line}"])
        if result.sample:
            samples[_format_sample_key(number, name)] = _render_sample(result.sample)
        if result.value is not None and len(values) < MAX_PLOTTED:
            values[f"{name} (line {result.line})" if name in values or name == "checks" else name] = float(result.value)
    metadata = {"checks": _create_table(_COLUMNS, rows), **samples, **values}
    counts = {
        outcome: sum(r.outcome == outcome for r in results) for outcome in ("fail", "error", "warn", "pending", "pass")
    }
    return dagster.AssetCheckResult(
        asset_key=to_asset_key(asset.key),
        check_name=suite_result.name,
        passed=not (suite_result.failed or suite_result.warned),
        severity=dagster.AssetCheckSeverity.WARN
        if suite_result.warned and not suite_result.failed
        else dagster.AssetCheckSeverity.ERROR,
        description=", ".join(f"{total} {outcome}" for outcome, total in counts.items() if total),
        metadata=metadata,
    )
