"""Applies the `columns` setting to a table that already has rows."""

from collections.abc import Mapping

from odp.catalogs.base import Columns, Draft
from odp.runtime.errors import OdpError
from odp.sql.identifiers import TableId, find_name, quote_identifier


def convert_declared_columns(draft: Draft, table: TableId, columns: Columns, declared: Mapping[str, str]) -> Columns:
    """Convert each stored column whose declared type differs, unless that loses a value. Return the new columns."""
    converted = dict(columns)
    for declared_name, data_type in declared.items():
        name = find_name(declared_name, columns)
        # A bare DECIMAL takes its precision from the values.
        if not name or data_type in (columns[name], "DECIMAL"):
            continue
        column = quote_identifier(name)
        round_trip = f"TRY_CAST(TRY_CAST({column} AS {data_type}) AS {columns[name]})"
        if rows := draft.connection.execute(
            f"SELECT CAST({column} AS VARCHAR) FROM {table.sql} WHERE {round_trip} IS DISTINCT FROM {column} LIMIT 1"
        ).fetchall():
            raise OdpError(
                f"column {name} of {table} is declared {data_type}, which cannot hold its stored value "
                f"{rows[0][0][:80]!r}. Change columns, or name the asset with --full-refresh."
            )
        converted[name] = data_type
    if converted != columns:
        draft.alter_columns(table, converted)
    return converted
