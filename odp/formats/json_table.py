"""JSON and JSON Lines files as one typed query."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from odp.formats.file_names import FILE_COLUMN, build_scan_sql
from odp.formats.json_records import FieldPath, Records
from odp.formats.options import ReadOptions
from odp.formats.text_files import find_last_line, read_head, read_tail
from odp.formats.type_inference import AmbiguousTypeError
from odp.runtime.errors import OdpError
from odp.sql.identifiers import find_name, quote_identifier

MAX_RECORD_BYTES = 16 * 2**20
_MAX_DIAGNOSED_BYTES = 256 * 2**20
_NON_WHITESPACE = re.compile(r"\S")


class JsonTable:
    def __init__(self, name: str, paths: Mapping[str, Path], options: ReadOptions, temp_directory: Path) -> None:
        """`paths` are UTF-8 files by name; `name` identifies all of them in errors."""
        self._paths = paths
        groups: dict[str, dict[str, Path]] = {}
        for file_name, path in paths.items():
            is_array = read_head(file_name, path).lstrip()[0] == "["
            # DuckDB accepts an array that ends after a comma.
            if is_array and not read_tail(path, 1024).endswith(b"]"):
                raise OdpError(
                    f"{file_name} is truncated: it ends on line {find_last_line(path)} without the ] that closes "
                    "its array."
                )
            groups.setdefault("array" if is_array else "unstructured", {})[file_name] = path
        scans = [
            build_scan_sql("read_json_objects", group, f"format = '{layout}', maximum_object_size = {MAX_RECORD_BYTES}")
            for layout, group in groups.items()
        ]
        self._source = f"({' UNION ALL '.join(f'FROM {scan}' for scan in scans)})"
        self._records = Records(self._source, name, options, temp_directory)
        self._declared_types: Mapping[str, str] = {}

    def read_records(self, connection: Connection, declared_types: Mapping[str, str]) -> list[str]:
        """Parse the files, and return the names of the top-level fields."""
        self._declared_types = declared_types
        self._records.read_records(
            connection, f", {FILE_COLUMN}", keeps_json=lambda path: self._get_declared_type(path) == "JSON"
        )
        return list(self._records.tree)

    def _get_declared_type(self, path: FieldPath) -> str | None:
        if None in path:
            return None
        return self._declared_types.get(find_name(".".join(filter(None, path)), self._declared_types) or "")

    def fetch_names_by_file(self, connection: Connection) -> dict[str, list[str]]:
        keys = f"(SELECT {FILE_COLUMN}, unnest(json_keys(json)) AS key FROM {self._source})"
        return dict(connection.execute(f"SELECT {FILE_COLUMN}, list(DISTINCT key) FROM {keys} GROUP BY 1").fetchall())

    def build_query(self, connection: Connection, extra_columns: list[str]) -> str:
        records = self._records
        try:
            records.choose_types(connection, self._get_declared_type)
        except AmbiguousTypeError as error:
            raise self._locate_error(error) from None
        values = [
            f"{records.format_typed_value(node, f'record.{quote_identifier(name)}')} AS {quote_identifier(name)}"
            for name, node in records.tree.items()
        ]
        return f"SELECT {', '.join([*values, *extra_columns])} FROM {records.stored}"

    def _locate_error(self, error: AmbiguousTypeError) -> OdpError:
        field = re.escape(error.column.rpartition(".")[2])
        pattern = re.compile(rf'"{field}"\s*:\s*"?\s*{re.escape(error.value)}'.encode())
        for name, path in self._paths.items():
            with path.open("rb") as file:
                if line := next((number for number, text in enumerate(file, 1) if pattern.search(text)), None):
                    return OdpError(f"{name}: {error.format_with_location(f'on line {line}')}")
        return OdpError(f"{next(iter(self._paths))}: {error}")


def describe_syntax_error(path: Path) -> str | None:
    """Return the line and the cause of the first syntax error in a file that DuckDB rejected. DuckDB gives no line."""
    if path.stat().st_size > _MAX_DIAGNOSED_BYTES:
        return None
    text, offset = path.read_text("utf-8-sig", "replace").rstrip(), 0
    decoder = json.JSONDecoder(parse_int=str)
    try:
        while start := _NON_WHITESPACE.search(text, offset):
            offset = decoder.raw_decode(text, start.start())[1]
    except json.JSONDecodeError as error:
        hint = " The file may be truncated." if "\n" not in text[error.pos :] else ""
        return f"Malformed JSON on line {error.lineno}, column {error.colno}: {error.msg.removesuffix(' at')}.{hint}"
    except RecursionError:
        return None
    return None
