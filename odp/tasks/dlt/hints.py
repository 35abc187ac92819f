"""Translates the hints in dlt's schema to a write strategy, and rejects each hint that odp does not apply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dlt

from odp.runtime.errors import OdpError
from odp.tasks.base import MergeRules, Strategy, Writing
from odp.tasks.dlt.naming import to_column_name
from odp.tasks.dlt.params import DltParams

type Hints = Mapping[str, Any]

_TYPE_HINTS = {"name", "data_type", "nullable", "precision", "scale", "timezone"}
# These have no effect on the rows that dlt stores in DuckDB.
_INERT_HINTS = {
    *("description", "resource", "variant_name", "references", "table_format", "file_format"),
    *("partition", "cluster", "sort", "unique", "incremental", "variant"),
    *("x-normalizer", "x-extractor", "x-loader", "x-seen-data", "x-original-name", "x-nested-type"),
    *("x-replace-strategy", "x-stage-data-deduplicated", "x-merge-skip-unchanged-rows"),
    *("x-insert-api", "x-table-engine-type", "x-table-index-type"),
}
_INERT_PREFIXES = tuple(
    f"x-{name}"
    for name in (
        *("annotation", "athena", "bigquery", "clickhouse", "databricks", "iceberg"),
        *("lance", "postgres", "qdrant", "snowflake", "weaviate"),
    )
)
_NESTED_TABLE_HINTS = {"name", "columns", "schema_contract", "parent", "write_disposition"}
_ROOT_TABLE_HINTS = {"name", "columns", "schema_contract", "write_disposition", "x-merge-strategy"}
_ROOT_COLUMN_HINTS = _TYPE_HINTS | {"primary_key", "merge_key", "hard_delete", "dedup_sort", "x-row-version"}
# dlt's default validity columns map to odp's `_valid_from` and `_valid_to`.
_DEFAULT_VALIDITY_HINTS = {("_dlt_valid_from", "x-valid-from"), ("_dlt_valid_to", "x-valid-to")}
# A source's names for the hints that dlt's schema stores under another name.
_SOURCE_SPELLINGS = {
    "x-valid-from": "validity_column_names",
    "x-valid-to": "validity_column_names",
    "x-active-record-timestamp": "active_record_timestamp",
    "x-merge-source-filter": "source_filter",
    "x-merge-destination-scope": "destination_scope",
}
_DUCKDB_TYPES = {
    "text": "VARCHAR",
    "bigint": "BIGINT",
    "double": "DOUBLE",
    "bool": "BOOLEAN",
    "date": "DATE",
    "time": "TIME",
    "json": "JSON",
    "binary": "BLOB",
    "decimal": "DECIMAL",
    "wei": "DECIMAL",
    "timestamp": "TIMESTAMP WITH TIME ZONE",
}


@dataclass(frozen=True)
class WritePolicy:
    writing: Writing
    rules: MergeRules


def validate_hints(schema: dlt.Schema, root: Hints, nested: Mapping[str, Hints], disposition: object) -> None:
    """Raise for the first hint that affects the stored rows and is not on the allow-list."""
    defaults = dlt.Schema("defaults").settings
    for setting in ("default_hints", "preferred_types"):
        if any(value != defaults.get(setting, {}).get(key) for key, value in schema.settings.get(setting, {}).items()):  # type: ignore[attr-defined]
            raise _create_hint_error(setting, "the source's schema")
    # dlt reads this one from the resource at load time, so its schema does not show it.
    if isinstance(disposition, Mapping) and disposition.get("boundary_timestamp"):
        raise _create_hint_error("boundary_timestamp", "the table")
    _validate_table(root, "the table", _ROOT_TABLE_HINTS, _ROOT_COLUMN_HINTS)
    for path, table in nested.items():
        _validate_table(table, f"the nested table {path}", _NESTED_TABLE_HINTS, _TYPE_HINTS)
        if not table.get("parent"):
            raise _create_hint_error("write_disposition", f"the nested table {path}")


def _validate_table(table: Hints, label: str, table_hints: set[str], column_hints: set[str]) -> None:
    owners = [(label, "", table, table_hints)]
    owners += [
        (f"column {name} of {label}", name, hints, column_hints) for name, hints in table.get("columns", {}).items()
    ]
    for owner, column, hints, allowed in owners:
        for hint, value in hints.items():
            is_inert = hint in _INERT_HINTS or hint.startswith(_INERT_PREFIXES)
            if value and not is_inert and hint not in allowed and (column, hint) not in _DEFAULT_VALIDITY_HINTS:
                raise _create_hint_error(_SOURCE_SPELLINGS.get(hint, hint), owner)
            if hint == "x-row-version" and table.get("x-merge-strategy") != "scd2":
                raise _create_hint_error("row_version_column_name", owner)


def _create_hint_error(hint: str, owner: str) -> OdpError:
    return OdpError(
        f"odp does not apply the dlt hint {hint}, which is set on {owner}. "
        "Remove it, or set destination so that dlt does the load."
    )


def create_write_policy(params: DltParams, table: Hints, *, is_declared: bool, is_increment: bool) -> WritePolicy:
    """Combine the YAML with a table's hints. The YAML's strategy and key take precedence."""
    columns = table.get("columns", {})

    def list_columns(hint: str) -> list[str]:
        return [to_column_name(name) for name, hints in columns.items() if hints.get(hint)]

    disposition = table.get("write_disposition") if is_declared else "replace"
    variant = table.get("x-merge-strategy", "delete-insert") if disposition == "merge" and not params.strategy else None
    primary_key = list(map(to_column_name, params.unique_key)) or list_columns("primary_key")
    # dlt ignores merge_key under these strategies.
    merge_key = [] if params.unique_key or variant in ("upsert", "insert-only") else list_columns("merge_key")
    strategy: Strategy | Any = params.strategy or disposition
    if variant == "scd2":
        strategy = "scd2"
    elif variant == "delete-insert" and merge_key and not primary_key:
        strategy = "delete_insert"
    if strategy not in ("replace", "append", "merge", "delete_insert", "scd2"):
        raise OdpError(f"odp does not apply write_disposition {strategy}. Set strategy.")
    if strategy in ("replace", "append"):
        for name in ("unique_key", "updated_at", "row_version", "close_missing"):
            if getattr(params, name):
                raise OdpError(f"{name} has no effect, since the strategy is {strategy}. Set strategy.")
        primary_key = merge_key = []
    elif not primary_key and variant in (None, "delete-insert"):
        primary_key, merge_key = merge_key, []
    if strategy not in ("replace", "append") and not primary_key and variant != "scd2":
        raise OdpError(f"strategy {strategy} needs unique_key, since the source declares no primary key.")
    if strategy == "scd2" and variant != "scd2":
        merge_key = []
    # Under dlt's scd2 a merge_key limits which rows are closed, so it also works with a cursor.
    close_missing = params.close_missing or (
        variant == "scd2" and bool(merge_key or not params.cursor or not primary_key)
    )
    if is_increment and (variant == "cdc" or close_missing) and not merge_key:
        raise OdpError(
            f"the source keeps a cursor, so no batch shows {variant or 'close_missing'} which keys were deleted. "
            f"Set strategy: {strategy} and unique_key, without close_missing."
        )
    sort_column = next(iter(list_columns("dedup_sort")), None)
    row_hashes = [
        entry[name]["row_hash_column_name"] for entry in params.transforms if (name := "add_row_hash_to_table") in entry
    ]
    # By default dlt's row version is `_dlt_id`, a hash of all columns.
    row_version = params.row_version or [name for name in list_columns("x-row-version") if name != "_dlt_id"]
    writing = Writing(
        strategy=strategy,
        unique_key=primary_key,
        updated_at=params.updated_at and to_column_name(params.updated_at),
        partition_column=params.partition_column and to_column_name(params.partition_column),
        on_schema_change=params.on_schema_change,
        close_missing=close_missing,
        row_version=list(map(to_column_name, row_version or row_hashes[-1:])),
    )
    if not primary_key and strategy != "scd2":
        return WritePolicy(writing, MergeRules())
    rules = MergeRules(
        merge_key=merge_key,
        hard_delete_column=None if strategy == "scd2" else next(iter(list_columns("hard_delete")), None),
        sort_column=sort_column,
        is_sort_ascending=any(hints.get("dedup_sort") == "asc" for hints in columns.values()),
        is_insert_only=variant == "insert-only",
        deletes_missing=variant == "cdc",
        drops_identical_rows=True,
    )
    return WritePolicy(writing, rules)


def get_column_types(columns: Mapping[str, Hints]) -> dict[str, str]:
    """Return the DuckDB type of each column that has a `data_type` hint, apart from dlt's own columns."""
    types = {}
    for name, hints in columns.items():
        data_type = _DUCKDB_TYPES.get(hints.get("data_type") or "")
        if data_type == "DECIMAL" and 0 < (hints.get("precision") or 0) <= 38:
            data_type = f"DECIMAL({hints['precision']},{hints.get('scale') or 0})"
        elif hints.get("data_type") == "timestamp" and hints.get("timezone") is False:
            data_type = "TIMESTAMP"
        if data_type and not name.startswith("_dlt_"):
            types[to_column_name(name)] = data_type
    return types


def list_required_columns(columns: Mapping[str, Hints]) -> list[str]:
    return [
        to_column_name(name)
        for name, hints in columns.items()
        if hints.get("nullable") is False and not name.startswith("_dlt_")
    ]
