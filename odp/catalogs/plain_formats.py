"""Parquet, CSV and NDJSON tables: a directory of the current files, and a log that lists them."""

from contextlib import suppress
from typing import ClassVar

from odp.catalogs.base import Columns
from odp.catalogs.column_types import NESTED_TYPE_IDS, collect_type_names, get_type_name, parse_type, replace_types
from odp.catalogs.fault_points import FaultPoint, reach_fault_point
from odp.catalogs.formats import DELTA_LOG_DIRECTORY, LOG_DIRECTORY, FileFormat, create_format_error
from odp.catalogs.snapshots import Commit, Snapshot, StoredDocument, decode_document
from odp.sql.engine import format_path_list
from odp.sql.identifiers import quote_literal
from odp.storage.directories import Directory

_LOSSY_PARQUET_TYPES = {"interval", "bit", "bignum", "time with time zone"}
# JSON readers parse numbers as doubles, and have no binary type.
_LOSSY_JSON_TYPES = {"decimal", "hugeint", "uhugeint", "bignum", "blob"}


class _LogEntry(StoredDocument):
    file_format: str
    table: Snapshot


class _PlainFormat(FileFormat):
    fault_points = frozenset({FaultPoint.FILE_RENAMED, FaultPoint.TABLE_LOG_APPENDED})

    def read_snapshot(self, directory: Directory, version: int | None = None) -> Snapshot | None:
        names = [name for name in directory.list_names(LOG_DIRECTORY) if name.endswith(".json")]
        if not names:
            if directory.list_names(DELTA_LOG_DIRECTORY):
                raise create_format_error(directory, "delta", self.name)
            return None
        entry = decode_document(_LogEntry, directory.read_file(f"{LOG_DIRECTORY}/{names[-1]}"), directory.uri)
        if entry.file_format != self.name:
            raise create_format_error(directory, entry.file_format, self.name)
        return entry.table

    def get_upload_name(self, name: str) -> str:
        return f"{LOG_DIRECTORY}/{name}.waiting"

    def apply_commit(self, directory: Directory, commit: Commit) -> None:
        while (current := self.read_snapshot(directory) or Snapshot()).token < commit.table.token:
            for name in commit.table.files:
                with suppress(FileNotFoundError):
                    directory.rename_file(self.get_upload_name(name), name)
                reach_fault_point(FaultPoint.FILE_RENAMED)
            retained_files = {name: file for name, file in current.files.items() if name not in commit.removed_files}
            files = ({} if commit.is_overwrite else retained_files) | commit.table.files
            table = commit.table.model_copy(update={"version": current.version + 1, "files": files})
            entry = _LogEntry(file_format=self.name, table=table)
            directory.create_file(f"{LOG_DIRECTORY}/{table.version:020}.json", entry.encode_json())
            reach_fault_point(FaultPoint.TABLE_LOG_APPENDED)
        for name in commit.removed_files:
            directory.remove_file(name)


class ParquetFormat(_PlainFormat):
    name = "parquet"

    def get_stored_type(self, data_type: str) -> str | None:
        parsed = parse_type(data_type)
        if parsed.id in _LOSSY_PARQUET_TYPES | {"time_ns", "enum"}:
            return "VARCHAR"
        if collect_type_names(parsed) & (_LOSSY_PARQUET_TYPES | {"union", "variant", "geometry"}):
            return None
        # DuckDB writes 128-bit integers to Parquet as doubles.
        return replace_types(data_type, dict.fromkeys(["hugeint", "uhugeint"], "DECIMAL(38,0)"))


class _TextFormat(_PlainFormat):
    scan_template: ClassVar[str]

    def format_scan(self, paths: list[str], columns: Columns) -> str:
        types = ", ".join(
            f"{quote_literal(name)}: {quote_literal(self.get_stored_type(data_type) or data_type)}"
            for name, data_type in columns.items()
        )
        return self.scan_template.format(
            f"{format_path_list(paths)}, columns = {{{types}}}, hive_partitioning = false, filename = '_odp_file'"
        )


class CsvFormat(_TextFormat):
    name = extension = "csv"
    copy_options = "FORMAT csv, HEADER"
    scan_template = (
        "read_csv({}, auto_detect = false, header = true, delim = ',', quote = '\"', escape = '\"', "
        "allow_quoted_nulls = false, max_line_size = 16000000)"
    )

    def get_stored_type(self, data_type: str) -> str | None:
        return None if parse_type(data_type).id in NESTED_TYPE_IDS | {"variant"} else data_type


class NdjsonFormat(_TextFormat):
    name = extension = "ndjson"
    copy_options = "FORMAT json"
    scan_template = "read_json({}, format = 'newline_delimited', records = true)"

    def get_stored_type(self, data_type: str) -> str | None:
        parsed = parse_type(data_type)
        is_temporal = parsed.id.startswith("time") and parsed.id != "time"
        if is_temporal or get_type_name(parsed) in _LOSSY_JSON_TYPES | {"json", "bit", "interval"}:
            return "VARCHAR"
        return None if collect_type_names(parsed) & (_LOSSY_JSON_TYPES | {"union", "variant"}) else data_type
