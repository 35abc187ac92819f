"""DuckDB connections that behave identically on every machine and download nothing."""

import glob
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from odp.sql.errors import format_error as format_error
from odp.sql.identifiers import quote_identifier, quote_literal
from odp.sql.tokens import list_code_tokens

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection


def open_connection(database: str = ":memory:", *, read_only: bool = False, **settings: Any) -> Connection:
    import duckdb

    config = {"autoinstall_known_extensions": False, "python_enable_replacements": False, **settings}
    connection = duckdb.connect(database, read_only, {key: value for key, value in config.items() if value is not None})
    connection.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET enable_progress_bar = false"
    )
    return connection


@cache
def _get_empty_database() -> Connection:
    return open_connection(enable_external_access=False, threads=1)


def get_parser_connection() -> Connection:
    """Return a connection with no data and no external access, for parsing and binding SQL."""
    return _get_empty_database().cursor()


def normalize_type(name: str) -> str | None:
    """Return DuckDB's canonical name for a type, or None if there is no such type."""
    import duckdb

    try:
        return str(get_parser_connection().sqltype(name))
    except duckdb.Error:
        return None


def describe_columns(connection: Connection, select: str) -> dict[str, str]:
    return {row[0]: row[1] for row in connection.execute(f"DESCRIBE {select}").fetchall()}


def fetch_scalar(connection: Connection, sql: str) -> Any:
    return connection.execute(sql).fetchall()[0][0]


def format_exact_cast(expression: str, source: str, target: str, column: str, hint: str) -> str:
    """Return a cast that raises, naming the column and the value, where a plain one would round or truncate."""
    if source == target:
        return expression
    cast = f"TRY_CAST({expression} AS {target})"
    message = (
        f"{quote_literal(f'column {column} holds ')} || CAST({expression} AS VARCHAR) || "
        f"{quote_literal(f', which {target} cannot hold. {hint}')}"
    )
    return (
        f"CASE WHEN TRY_CAST({cast} AS {source}) IS NOT DISTINCT FROM {expression} THEN {cast} "
        f"ELSE error({message}) END"
    )


def replace_hugeint(data_type: str) -> str:
    """Return the type with decimals for its 128-bit integers, which DuckDB writes to Parquet as doubles."""
    if "HUGEINT" not in data_type:
        return data_type
    # The tokens keep all else as written, including the field names and enum values that contain the word.
    tokens = list_code_tokens(data_type)
    for token, next_token in reversed(list(zip_longest(tokens, tokens[1:]))):
        is_field_name = next_token and next_token.token_type != "operator"
        if token.text in ("HUGEINT", "UHUGEINT") and not is_field_name:
            data_type = f"{data_type[: token.start]}DECIMAL(38,0){data_type[token.end :]}"
    return data_type


def format_parquet_projection(columns: Mapping[str, str]) -> str:
    """Return a select list that keeps every value through a Parquet file."""
    return ", ".join(
        f"CAST({quote_identifier(name)} AS {replace_hugeint(data_type)}) AS {quote_identifier(name)}"
        if "HUGEINT" in data_type
        else quote_identifier(name)
        for name, data_type in columns.items()
    )


def format_path_list(paths: Iterable[str | Path]) -> str:
    """Return a list of files for a reader function, which would take `*` and `[` in a name as a pattern."""
    return "[" + ", ".join(quote_literal(glob.escape(str(path))) for path in paths) + "]"


def format_json_projection(columns: Mapping[str, str]) -> str:
    """Return a select list that converts to standard JSON: NaN and infinity, which JSON lacks, become strings."""
    number = "if(isfinite({0}), to_json({0}), to_json({0}::VARCHAR)) AS {0}"
    return ", ".join(
        (number if data_type in ("DOUBLE", "FLOAT") else "{0}").format(quote_identifier(name))
        for name, data_type in columns.items()
    )
