"""Profiles an asset's rows for the UI. A part that fails is omitted with a note, and does not fail the run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from odp.catalogs.base import Catalog, Columns, Draft
from odp.checks.results import Sample
from odp.checks.sources import CheckContext
from odp.compiler.columns import get_declared_lineage
from odp.compiler.project import Asset, Project
from odp.execution.stored_state import read_state
from odp.runtime.errors import Diagnostics, OdpError, format_list
from odp.runtime.secrets import get_lookahead_length, truncate_text
from odp.sql import lineage
from odp.sql.identifiers import NESTING, TableId, find_name, quote_identifier, quote_literal

PREVIEW_ROWS = 5
PREVIEW_COLUMNS = 50
MAX_CELL_LENGTH = 200


@dataclass
class TableProfile:
    columns: Columns
    preview: Sample | None = None
    # The column values that identify the example record, and its rows in this table.
    followed: dict[str, str] = field(default_factory=dict)
    example: Sample | None = None
    stats: dict[str, Any] = field(default_factory=dict)
    charts: dict[str, bytes] = field(default_factory=dict)
    lineage: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def resolve_source_column(project: Project, table: TableId, column: str) -> tuple[str, str] | None:
    """Return a table's column as an asset's key and a name. A nested table's columns start with its path."""
    if not (producer := project.get_producer(table)):
        return None
    if producer.table and producer.table != table:
        return producer.key, f"{table.name.removeprefix(producer.table.name + NESTING)}.{column}"
    return producer.key, column


def compute_column_lineage(
    project: Project, asset: Asset, inputs: Mapping[TableId, list[str]], columns: list[str] | None
) -> tuple[dict[str, list[tuple[str, str]]], dict[tuple[str, str], str]]:
    """Return each column's sources, and the column that each source is copied to unchanged."""
    query = asset.io.query
    origins = lineage.trace_columns(query, inputs, columns) if query else {}
    sources_by_column: dict[str, list[tuple[str, str]]] = {}
    copies: dict[tuple[str, str], str] = {}
    for name, origin in origins.items():
        sources = [resolve_source_column(project, *source) for source in origin.sources]
        sources_by_column[name] = sorted(source for source in sources if source and source[0] != asset.key)
        if origin.is_copy and sources_by_column[name]:
            copies.setdefault(sources_by_column[name][0], name)
    return sources_by_column | get_declared_lineage(asset, Diagnostics()), copies


def profile_table(
    project: Project,
    catalog: Catalog,
    draft: Draft,
    check_context: CheckContext,
    asset: Asset,
    select: str,
    columns: Columns,
) -> TableProfile:
    entry, profile = asset.entry, TableProfile(columns)
    inputs = {}
    for table, _ in asset.io.reads if asset.io.query else ():
        if table not in inputs and (input_columns := draft.columns(table)):
            inputs[table] = list(input_columns)
    profile.lineage, copies = compute_column_lineage(project, asset, inputs, list(columns))
    profile.followed = entry.example or _inherit_example(project, catalog, asset, columns, copies)
    for setting in ("column_descriptions", "column_lineage"):
        if unknown_names := [name for name in getattr(entry, setting) if not find_name(name, columns)]:
            profile.notes.append(
                f"{asset.node.get_location(setting, unknown_names[0])}: {setting} names columns that the table "
                f"does not have: {format_list(unknown_names)}."
            )
    preview_columns = list(columns)[:PREVIEW_COLUMNS]
    fetch_length = MAX_CELL_LENGTH + get_lookahead_length()
    projections = ", ".join(
        f"left(CAST({quote_identifier(name)} AS VARCHAR), {fetch_length})" for name in preview_columns
    )

    def fetch_rows(label: str, sql: str) -> list[Any] | None:
        try:
            return check_context.run_query(sql)[1]
        except OdpError as error:
            profile.notes.append(f"{label} is omitted: {error}")
            return None

    def fetch_sample(label: str, where: str) -> Sample | None:
        sample_rows = fetch_rows(label, f"SELECT {projections} FROM (FROM {select} WHERE {where} LIMIT {PREVIEW_ROWS})")
        cells = [[cell and truncate_text(cell, MAX_CELL_LENGTH) for cell in row] for row in sample_rows or ()]
        return Sample(preview_columns, cells) if cells else None

    if project.settings.options.previews if entry.preview is None else entry.preview:
        profile.preview = fetch_sample("the preview", "true")
        if profile.followed:
            conditions = (
                f"{quote_identifier(name)} = cast_to_type({quote_literal(value)}, {quote_identifier(name)})"
                for name, value in profile.followed.items()
            )
            profile.example = fetch_sample("the example", " AND ".join(conditions))
    for name, expression in entry.stats.items():
        if stat_rows := fetch_rows(f"the stat {name}", f"SELECT ({expression}\n) FROM {select} LIMIT 2"):
            value = stat_rows[0][0]
            if len(stat_rows) > 1:
                profile.notes.append(f"the stat {name} is omitted: it is not an aggregate.")
            elif value is not None:
                profile.stats[name] = (
                    float(value)
                    if isinstance(value, Decimal)
                    else value
                    if isinstance(value, int | float)
                    else str(value)
                )
    for chart in entry.charts:
        from odp.execution.charts import get_chart_title, render_chart

        try:
            profile.charts[get_chart_title(chart)] = render_chart(chart, check_context.run_query, select, columns)
        except OdpError as error:
            profile.notes.append(f"the chart {get_chart_title(chart)} is omitted: {error}")
    return profile


def _inherit_example(
    project: Project, catalog: Catalog, asset: Asset, columns: Columns, copies: Mapping[tuple[str, str], str]
) -> dict[str, str]:
    for parent in project.list_parents(asset):
        if example_key := read_state(catalog, parent).table.example:
            copied_columns = {name.lower(): column for (key, name), column in copies.items() if key == parent.key}
            names = [
                copied_columns.get(name.lower()) if asset.io.query else find_name(name, columns) for name in example_key
            ]
            if all(names):
                return dict(zip(map(str, names), example_key.values(), strict=True))
    return {}
