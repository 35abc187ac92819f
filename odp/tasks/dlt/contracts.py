"""Applies a dlt `schema_contract` and `nullable` hints to a batch, with the stored table as the known schema."""

from collections.abc import Collection, Mapping

from duckdb import DuckDBPyConnection as Connection

from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import find_name, quote_identifier
from odp.sql.types import is_integer_type, is_numeric_type, is_temporal_type

type Contract = Mapping[str, str]


def apply_contract(
    connection: Connection,
    table_name: str,
    select: str,
    contract: Contract,
    stored_columns: Mapping[str, str] | None,
    model_columns: Collection[str],
) -> str | None:
    """Return the query less what the contract discards, or None if it discards the table. Raise for `freeze`.

    `model_columns` come from a pydantic model, which may add columns under any contract.
    """
    if stored_columns is None:
        if contract["tables"] == "freeze":
            raise OdpError(f"the table {table_name} is new, and schema_contract freezes tables.")
        return select if contract["tables"] == "evolve" else None
    if contract["columns"] == contract["data_type"] == "evolve":
        return select
    batch_columns = engine.describe_columns(connection, select)
    values, conditions = [], []
    for name, data_type in batch_columns.items():
        column, stored_name = quote_identifier(name), find_name(name, stored_columns)
        if stored_name:
            mode, violation = (
                contract["data_type"],
                _format_type_mismatch(column, data_type, stored_columns[stored_name]),
            )
        else:
            mode, violation = contract["columns"], f"{column} NOTNULL"
        if mode == "evolve" or violation is None or name.startswith(("_dlt_", "_odp_")) or name in model_columns:
            values.append(column)
            continue
        if mode == "freeze" and (
            rows := connection.execute(f"SELECT {column}::VARCHAR FROM ({select}) WHERE {violation} LIMIT 1").fetchall()
        ):
            raise OdpError(
                f"column {name} of {table_name} is {stored_columns[stored_name]} and a new row holds "
                f"{rows[0][0][:80]!r}, but schema_contract freezes data_type."
                if stored_name
                else f"column {name} of {table_name} is new, and schema_contract freezes columns."
            )
        if mode == "discard_row":
            conditions.append(f"({violation}) IS NOT TRUE")
        if stored_name:
            values.append(f"{_format_cast(column, violation, data_type, stored_columns[stored_name])} AS {column}")
    # Under `replace`, a column that this batch lacks would otherwise count as new when it returns.
    absent = {name: data_type for name, data_type in stored_columns.items() if not find_name(name, batch_columns)}
    values += [
        f"NULL::{data_type} AS {quote_identifier(name)}"
        for name, data_type in absent.items()
        if not name.startswith("_")
    ]
    return f"SELECT {', '.join(values)} FROM ({select}) WHERE {' AND '.join(conditions) or 'true'}"


def _format_type_mismatch(column: str, data_type: str, stored_type: str) -> str | None:
    """Return the condition for a value that dlt would put in a variant column, or None if every value fits."""
    is_fraction_type = is_numeric_type(stored_type) and not is_integer_type(stored_type)
    if (
        stored_type in (data_type, "VARCHAR")
        or (is_fraction_type and is_numeric_type(data_type))
        or (is_temporal_type(stored_type) and is_temporal_type(data_type))
    ):
        return None
    text = f"CAST({column} AS VARCHAR)"
    is_rounded = f" OR TRY_CAST({text} AS DOUBLE) % 1 <> 0" * is_integer_type(stored_type)
    return f"{column} NOTNULL AND (TRY_CAST({text} AS {stored_type}) IS NULL{is_rounded})"


def _format_cast(column: str, violation: str, data_type: str, stored_type: str) -> str:
    """Return the values that fit, in the stored type unless that could round them."""
    value = f"CASE WHEN ({violation}) IS NOT TRUE THEN {column} END"
    if is_numeric_type(stored_type) and not is_integer_type(stored_type):
        return f"CAST({value} AS {'DOUBLE' if data_type == 'VARCHAR' else data_type})"
    return f"CAST(CAST({value} AS VARCHAR) AS {stored_type})"


def validate_not_null(connection: Connection, table_name: str, select: str, names: list[str]) -> None:
    if not names:
        return
    columns = engine.describe_columns(connection, select)
    counts = ", ".join(
        f"count(*) - {f'count({quote_identifier(name)})' if find_name(name, columns) else 0}" for name in names
    )
    for name, null_count in zip(
        names, connection.execute(f"SELECT {counts} FROM ({select})").fetchall()[0], strict=True
    ):
        if null_count:
            raise OdpError(
                f"column {name} of {table_name} has no value in {null_count:,} row{'s' * (null_count > 1)}, "
                "and its dlt hints say that it is not nullable."
            )
