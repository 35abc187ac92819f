"""DuckDB's errors as data."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection


@dataclass(frozen=True)
class ErrorDetails:
    message: str
    # The character range in the statement, if DuckDB reports one.
    span: slice | None = None
    # The column that the binder could not resolve.
    unknown_column: str | None = None


def enable_json_errors(connection: Connection) -> Connection:
    """Make the connection's errors carry the fields that `parse_error` reads."""
    return connection.execute("SET errors_as_json = true")


def parse_error(error: BaseException, statement: str) -> ErrorDetails:
    """Return the details of an error that `statement` raised on a connection with JSON errors."""
    fields, span = _parse_fields(error), None
    if "location" in fields:
        offset, length = json.loads(fields["location"])
        start, end = (len(statement.encode()[:index].decode(errors="ignore")) for index in (offset, offset + length))
        span = slice(start, end)
    is_unknown_column = fields.get("error_subtype") == "COLUMN_NOT_FOUND"
    return ErrorDetails(format_error(error), span, fields.get("name") if is_unknown_column else None)


def format_error(error: BaseException) -> str:
    """Return the message on one line, without DuckDB's echo of the statement, most of which odp generated."""
    message = str(error)
    if fields := _parse_fields(error):
        message = f"{fields['exception_type']} Error: {fields['exception_message']}"
    message = message.partition("\n\nLINE ")[0].partition("\nPossible fixes:")[0]
    return " ".join(message.removeprefix("Invalid Input Error: ").split())


def _parse_fields(error: BaseException) -> dict[str, Any]:
    try:
        fields = json.loads(str(error).partition(": ")[2])
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) and {"exception_type", "exception_message"} <= fields.keys() else {}
