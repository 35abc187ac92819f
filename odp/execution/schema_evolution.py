"""Aligns the columns of a batch and a stored table, without losing a value of either."""

from odp.catalogs.base import Columns, Draft
from odp.execution.target import TRANSIENT_COLUMNS
from odp.runtime.errors import OdpError, format_list
from odp.sql import engine, types
from odp.sql.identifiers import TableId, find_name, quote_identifier

# A column is widened only within one of these families.
_TYPE_FAMILIES = (types.is_numeric_type, types.is_temporal_type, types.is_nested_type)


def align_batch(
    draft: Draft,
    table: TableId,
    batch: str,
    batch_columns: Columns,
    stored_columns: Columns,
    *,
    may_change_schema: bool,
) -> tuple[str, Columns]:
    """Widen the table as the batch needs. Return the batch with the table's columns and types, and those columns."""
    columns, values = dict(stored_columns), {}
    transient_names = [name for name in batch_columns if name in TRANSIENT_COLUMNS]
    for name, data_type in batch_columns.items():
        if name in transient_names:
            continue
        stored_name = find_name(name, stored_columns) or name
        values[stored_name] = quote_identifier(name)
        if stored_name not in stored_columns:
            columns[name] = data_type
        elif data_type != stored_columns[stored_name]:
            columns[stored_name] = _find_common_type(draft, table, batch, name, data_type, stored_columns[stored_name])
    changed_names = [name for name in columns if columns[name] != stored_columns.get(name)]
    # A field that none of a harvest's new rows has is not a change.
    if "_dlt_id" not in batch_columns:
        changed_names += [name for name in stored_columns if name not in values and not name.startswith("_")]
    if changed_names and not may_change_schema:
        raise OdpError(
            f"the columns of {table} would change ({format_list(changed_names)}), and on_schema_change is fail."
        )
    if columns != stored_columns:
        draft.alter_columns(table, columns)
    casts = [
        f"CAST({values.get(name, 'NULL')} AS {data_type}) AS {quote_identifier(name)}"
        for name, data_type in columns.items()
    ]
    return f"(SELECT {', '.join([*casts, *transient_names])} FROM {batch})", columns


def _find_common_type(draft: Draft, table: TableId, batch: str, name: str, batch_type: str, stored_type: str) -> str:
    import duckdb

    column, connection = quote_identifier(name), draft.connection

    def find_lossy_value(source: str, source_type: str, target_type: str) -> str | None:
        """Return a value that a cast to `target_type` would change, if there is one."""
        try:
            is_lossy = f"TRY_CAST(TRY_CAST({column} AS {target_type}) AS {source_type}) IS DISTINCT FROM {column}"
            rows = connection.execute(
                f"SELECT CAST({column} AS VARCHAR) FROM {source} WHERE {is_lossy} LIMIT 1"
            ).fetchall()
        except duckdb.BinderException:
            rows = connection.execute(
                f"SELECT CAST({column} AS VARCHAR) FROM {source} WHERE {column} NOTNULL LIMIT 1"
            ).fetchall()
        return rows[0][0] if rows else None

    def has_values(source: str) -> bool:
        return bool(connection.execute(f"FROM {source} WHERE {column} NOTNULL LIMIT 1").fetchall())

    value = find_lossy_value(batch, batch_type, stored_type)
    # The type of a column that holds only NULLs is a placeholder.
    if (value is not None or (stored_type == "VARCHAR" and has_values(batch))) and not has_values(table.sql):
        return batch_type
    if value is None:
        return stored_type
    if any(is_member(batch_type) and is_member(stored_type) for is_member in _TYPE_FAMILIES):
        try:
            wider_type = engine.describe_columns(
                connection, f"SELECT NULL::{stored_type} AS c UNION ALL SELECT NULL::{batch_type}"
            )["c"]
        except duckdb.BinderException:
            wider_type = stored_type
        adds_text = types.count_text_fields(wider_type) > max(map(types.count_text_fields, (batch_type, stored_type)))
        keeps_family = not adds_text or types.has_struct_elements(wider_type)
        if (
            keeps_family
            and find_lossy_value(batch, batch_type, wider_type) is None
            and find_lossy_value(table.sql, stored_type, wider_type) is None
        ):
            return wider_type
    raise OdpError(
        f"column {name} of {table} is {stored_type}, and the new rows hold {value[:80]!r} ({batch_type}), "
        "which would be lost. Fix or cast the column, or rebuild the table with --full-refresh."
    )
