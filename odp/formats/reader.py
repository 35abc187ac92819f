"""Data files of any supported format as one query, with columns matched by name."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection

from odp.formats.csv_table import CsvTable
from odp.formats.delimited import DelimitedFile, open_delimited_file
from odp.formats.file_names import FILE_COLUMN
from odp.formats.hive import HiveColumns
from odp.formats.json_table import MAX_RECORD_BYTES, JsonTable, describe_syntax_error
from odp.formats.options import ReadOptions
from odp.formats.parquet_table import ParquetTable
from odp.formats.text_files import convert_to_utf8, create_encoding_error, decompress_file
from odp.runtime.errors import OdpError, format_list, format_suggestion
from odp.sql import engine
from odp.sql.identifiers import TableId, find_name, quote_identifier
from odp.storage.files import SourceFile

_FORMATS = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xls": "xlsx",
    ".ods": "xlsx",
}


class FileReader:
    def __init__(
        self,
        files: list[SourceFile],
        options: ReadOptions,
        get_temporary_directory: Callable[[], Path],
        file_column: str | None = None,
        table: TableId | None = None,
    ) -> None:
        """`file_column` names a column to add for each row's file; `table` is the table that receives the rows."""
        self.options, self.file_column, self.table = options, file_column, table
        self.name = files[0].name + (f" (and {len(files) - 1} more)" if len(files) > 1 else "")
        self._get_temp_directory = get_temporary_directory
        self._hive = HiveColumns(files, options)
        self._formats = {file.name: options.format or _FORMATS.get(file.suffix, "csv") for file in files}
        self._format = self._validate_formats(set(self._formats.values()))
        self._csv_table: CsvTable | None = None
        self._cached_query: str | None = None
        try:
            self._paths = {file.name: self._prepare_file(file) for file in files}
            if self._format == "csv":
                self._csv_table = CsvTable(
                    [self._open_delimited_file(file) for file in files], options, get_temporary_directory
                )
                self._validate_columns({file.name: file.column_names for file in self._csv_table.files})
        except OSError as error:
            raise OdpError(f"{self.name} cannot be read: {error}") from error

    def _validate_formats(self, formats: set[str]) -> str:
        """Return the format to read all files as. Sheets are converted to CSV, so one glob may match both."""
        if len(read_formats := {"csv" if name == "xlsx" else name for name in formats}) > 1:
            raise OdpError(
                f"{self.name}: the files are a mix of {format_list(sorted(formats))}. Narrow the glob, or set format."
            )
        if names := self.options.list_unsupported_options((formats | {"hive"}) if self._hive.values else formats):
            raise OdpError(
                f"{self.name}: {names[0]} does not apply to {format_list(sorted(formats))} files. "
                "Remove it, or set format."
            )
        return read_formats.pop()

    def _prepare_file(self, file: SourceFile) -> Path:
        path = decompress_file(file.name, file.fetch_local_path(self._get_temp_directory), self._get_temp_directory)
        if self._formats[file.name] in ("csv", "json"):
            return convert_to_utf8(file.name, path, self.options.encoding, self._get_temp_directory)
        return path

    def _open_delimited_file(self, file: SourceFile) -> DelimitedFile:
        path = self._paths[file.name]
        if self._formats[file.name] == "xlsx":
            from odp.formats.excel import open_sheet

            return open_sheet(file.name, path, self.options, self._get_temp_directory())
        default_delimiter = "\t" if file.suffix == ".tsv" else None
        return open_delimited_file(file.name, path, self.options, default_delimiter, self._get_temp_directory)

    def _validate_columns(self, names_by_file: Mapping[str, Collection[str]]) -> None:
        for file_name, file_columns in names_by_file.items():
            names = [*file_columns, *self._hive.get_names(file_name)]
            if missing := [column for column in self.options.required_columns if not find_name(column, names)]:
                raise OdpError(
                    f"{file_name} lacks the required columns {format_list(missing)}. It has: {format_list(names)}."
                )
        file_names = [name for file_columns in names_by_file.values() for name in file_columns]
        all_names = list(dict.fromkeys([*file_names, *self._hive.values]))
        for column in self.options.columns:
            if not find_name(column, all_names):
                hint = format_suggestion(column, all_names, f"It has: {format_list(all_names)}.")
                raise OdpError(f"{self.name} has no column {column}, which columns declares. {hint}")

    def build_query(self, connection: Connection, stored: Mapping[str, str] | None = None) -> str | None:
        """Return the query, or None if the files have neither rows nor columns. `stored` has `table`'s column types."""
        if self._cached_query:
            return self._cached_query
        text_columns = self._fetch_stored_text_columns(connection, stored or {})
        declared_types = {name: "VARCHAR" for name in text_columns if not find_name(name, self.options.columns)}
        declared_types |= self.options.columns
        file_columns = [f"{FILE_COLUMN} AS {quote_identifier(self.file_column)}"] if self.file_column else []
        query = self._build_query(connection, declared_types, [FILE_COLUMN] if self._hive.values else file_columns)
        if query is None:
            nulls = [
                f"NULL::{data_type} AS {quote_identifier(name)}" for name, data_type in self.options.columns.items()
            ]
            return f"SELECT {', '.join(nulls)} WHERE false" if nulls else None
        if self._hive.values:
            query = self._hive.add_columns(connection, query, declared_types, file_columns)
        # Only a CSV query changes between attempts.
        self._cached_query = None if self._csv_table else query
        return query

    def _build_query(
        self, connection: Connection, declared_types: Mapping[str, str], extra_columns: list[str]
    ) -> str | None:
        if self._csv_table:
            return self._csv_table.build_query(connection, declared_types, extra_columns)
        if self._format == "parquet":
            parquet_table = ParquetTable(connection, self._paths)
            self._validate_columns(parquet_table.get_names_by_file())
            return parquet_table.build_query(connection, self.options.columns, extra_columns)
        json_table = JsonTable(self.name, self._paths, self.options, self._get_temp_directory())
        if not (names := json_table.read_records(connection, declared_types)):
            return None
        is_per_file = bool(self.options.required_columns)
        self._validate_columns(json_table.fetch_names_by_file(connection) if is_per_file else {self.name: names})
        return json_table.build_query(connection, extra_columns)

    def _fetch_stored_text_columns(self, connection: Connection, stored: Mapping[str, str]) -> list[str]:
        """Return the stored columns that contain text. New values stay text there, even if they parse as numbers."""
        names = [name for name, data_type in stored.items() if data_type == "VARCHAR"]
        if not (names and self.table):
            return []
        tests = ", ".join(f"EXISTS (FROM {self.table.sql} WHERE {quote_identifier(name)} NOTNULL)" for name in names)
        results = connection.execute(f"SELECT {tests}").fetchall()[0]
        return [name for name, has_values in zip(names, results, strict=True) if has_values]

    def prepare_retry(self, error: Exception) -> None:
        """Prepare a retry after a DuckDB error, or raise an `OdpError` that explains it."""
        try:
            if not self._csv_table:
                raise error
            self._csv_table.prepare_retry(error)
        except duckdb.Error as final_error:
            raise self._translate_error(final_error) from final_error

    def _translate_error(self, error: duckdb.Error) -> OdpError:
        message = re.sub(r" Try (auto-detect|setting).*", "", engine.format_error(error))
        name, path = next(
            ((name, path) for name, path in self._paths.items() if str(path) in message), (self.name, None)
        )
        if "maximum_object_size" in message:
            message = f"a record is over the limit of {MAX_RECORD_BYTES:,} bytes. Put one record on each line."
        elif path and re.search("(?i)utf-?8", message):
            return create_encoding_error(name, path, "utf-8")
        elif path:
            syntax_error = describe_syntax_error(path) if self._format == "json" else None
            message = syntax_error or message.replace(str(path), name)
        return OdpError(f"{name}: {message}")

    def read_into(self, connection: Connection, use: Callable[[str], object]) -> object:
        """Call `use` with the query, retrying after a recoverable error. `connection` must have no transaction."""
        while True:
            try:
                return use(self.build_query(connection) or "SELECT NULL AS value WHERE false")
            except duckdb.Error as error:
                self.prepare_retry(error)
