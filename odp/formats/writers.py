"""A query's rows as a file, in the format that its name ends with."""

from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from odp.formats.formulas import FormulaEscaper
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import quote_identifier, quote_literal
from odp.sql.types import is_composite_type
from odp.storage.files import get_suffix

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

_OPTIONS = {
    ".json": "FORMAT json, ARRAY true",
    ".jsonl": "FORMAT json",
    ".ndjson": "FORMAT json",
    ".csv": "FORMAT csv, HEADER",
    ".tsv": "FORMAT csv, HEADER, DELIMITER '\t'",
    ".parquet": "FORMAT parquet",
    ".xlsx": "",
}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS, _CELL_DIGITS = 1_048_575, 16_384, 32_767, 15


def format_of(uri: str) -> str | None:
    suffix = get_suffix(uri)
    return suffix if suffix in _OPTIONS and not (uri.endswith(".gz") and suffix in (".parquet", ".xlsx")) else None


def is_delimited_format(uri: str) -> bool:
    return format_of(uri) in (".csv", ".tsv")


def write_rows(connection: Connection, select: str, path: Path, uri: str, *, escape_formulas: bool) -> dict[str, int]:
    """Write the rows at `path` in the format that `uri` names, and return `row_count` and `formulas_escaped`."""
    if not (suffix := format_of(uri)):
        raise OdpError(f"{uri} names no format. End it with one of: {', '.join(_OPTIONS)}.")
    columns = engine.describe_columns(connection, select)
    if suffix == ".parquet":
        values = engine.format_parquet_projection(columns)
    elif "json" in suffix:
        values = engine.format_json_projection(columns)
    else:
        values = ", ".join(
            f"{_format_as_text(quote_identifier(name), data_type, suffix)} AS {quote_identifier(name)}"
            for name, data_type in columns.items()
        )
    select = f"SELECT {values} FROM ({select})"
    if suffix == ".xlsx":
        return {"row_count": _write_sheet(connection, select, columns, path)}
    if not (escape_formulas and is_delimited_format(uri)):
        return {"row_count": _copy_rows(connection, select, path, uri)}
    escaper = FormulaEscaper(connection)
    row_count = _copy_rows(connection, escaper.rewrite_query(select), path, uri)
    return {"row_count": row_count, "formulas_escaped": escaper.fetch_escaped_count()}


def _copy_rows(connection: Connection, select: str, path: Path, uri: str) -> int:
    compression = ", COMPRESSION gzip" * uri.endswith(".gz")
    return int(
        engine.fetch_scalar(
            connection, f"COPY ({select}) TO {quote_literal(str(path))} ({_OPTIONS[get_suffix(uri)]}{compression})"
        )
    )


def _format_as_text(column: str, data_type: str, suffix: str) -> str:
    if is_composite_type(data_type):
        return f"CAST(to_json({column}) AS VARCHAR)"
    if suffix == ".xlsx" and data_type in (
        "TIMESTAMP WITH TIME ZONE",
        "TIME WITH TIME ZONE",
        "INTERVAL",
        "BLOB",
        "TIMESTAMP_NS",
    ):
        return f"CAST({column} AS VARCHAR)"
    return column


def _write_sheet(connection: Connection, select: str, columns: dict[str, str], path: Path) -> int:
    import xlsxwriter

    count = int(engine.fetch_scalar(connection, f"SELECT count(*) FROM ({select})"))
    if count > _SHEET_ROWS or len(columns) > _SHEET_COLUMNS:
        raise OdpError(
            f"a sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns, and this is larger. "
            f"Use .csv or .parquet."
        )
    with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent}) as book:
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        patterns = {"DATE": "yyyy-mm-dd", "TIME": "hh:mm:ss"}
        styles = [
            book.add_format({"num_format": patterns.get(data_type, "yyyy-mm-dd hh:mm:ss")})
            for data_type in columns.values()
        ]
        sheet.freeze_panes(1, 0)
        for at, name in enumerate(columns):
            sheet.set_column(at, at, min(max(len(name) + 2, 20), 60))
            sheet.write_string(0, at, name, bold)
        result, line = connection.execute(select), 0
        while rows := result.fetchmany(10_000):
            for line, row in enumerate(rows, line + 1):  # noqa: B020
                for at, value in enumerate(row):
                    if value is not None and _write_cell(sheet, line, at, value, styles[at]):
                        raise OdpError(
                            f"column {list(columns)[at]} holds text longer than a cell's "
                            f"{_CELL_CHARACTERS:,} characters."
                        )
    return count


def _write_cell(sheet: Any, line: int, at: int, value: object, style: Any) -> Any:
    """Write by type, never by look, so that no text becomes a formula. What a cell would round goes as text."""
    if isinstance(value, bool):
        return sheet.write_boolean(line, at, value)
    if isinstance(value, float) and value - value == 0:
        return sheet.write_number(line, at, value)
    if isinstance(value, int | Decimal) and len(str(value).replace(".", "").strip("-0")) <= _CELL_DIGITS:
        return sheet.write_number(line, at, float(value))
    if isinstance(value, time) or (isinstance(value, date) and value.year > 1900):
        return sheet.write_datetime(line, at, value, style)
    return sheet.write_string(line, at, str(value))
