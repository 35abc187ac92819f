"""The base class of catalogs that store tables as files. A subclass provides each table's URI and credentials."""

import re
import time
import uuid
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal

import duckdb
from pydantic import BaseModel, Field

from odp.catalogs import versions
from odp.catalogs.base import Conflict, Draft, Placement, TableVersion, Write
from odp.catalogs.fault_points import FaultPoint, reach_fault_point
from odp.catalogs.file_catalog import FileCatalog
from odp.catalogs.file_draft import FileDraft
from odp.catalogs.formats import FileFormat, UnsupportedSchemaError
from odp.catalogs.journal import Entry, Journal
from odp.config.settings import Settings
from odp.config.validation import Model
from odp.runtime import secrets
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import STATE_SCHEMA, TableId
from odp.storage.directories import Directory
from odp.storage.filesystems import create_catalog_filesystem
from odp.storage.temporary import create_temporary_directory

type FormatName = Literal["delta", "parquet", "csv", "ndjson"]

# Imported on first use, since `deltalake` is optional.
_FILE_FORMATS = {
    "delta": "odp.catalogs.delta:DeltaFormat",
    "parquet": "odp.catalogs.plain_formats:ParquetFormat",
    "csv": "odp.catalogs.plain_formats:CsvFormat",
    "ndjson": "odp.catalogs.plain_formats:NdjsonFormat",
}


class StorageConfig(Model):
    file_format: FormatName = Field("delta", description="The format of the tables' files.")


class StorageCatalog(FileCatalog):
    Config: ClassVar[type[BaseModel]] = StorageConfig

    def __init__(self, config: Any, settings: Settings) -> None:
        super().__init__(config, settings)
        self._connections: set[duckdb.DuckDBPyConnection] = set()

    @abstractmethod
    def table_uri(self, table: TableId) -> str:
        """Return the directory of a table. odp stores its own state as tables of the schema `_odp`."""

    def storage_options(self, table: TableId, *, read_only: bool) -> Mapping[str, str]:
        """Return credentials with `deltalake`'s key names. It is called for each operation, so they may expire."""
        return {}

    def create_schema(self, schema: str) -> None:
        """Create the schema if it does not exist. It is called before a table is written in it."""

    def drop_table(self, table: TableId) -> None:
        directory = self.open_directory(table, read_only=False)
        with suppress(FileNotFoundError):
            directory.fs.rm(directory.uri, recursive=True)

    def filesystem(self, uri: str, options: Mapping[str, str]) -> Any:
        """Return the fsspec file system for a URI. Override it for a store other than disks, S3 and Azure."""
        return create_catalog_filesystem(uri, options)

    def _find_placement(self, table: TableId) -> tuple[Placement, str]:
        """Return the placement of the table or of its root table, and the suffix that the table adds to that name."""
        for owner in (table, *table.get_ancestors()):
            if owner in self.placements:
                return self.placements[owner], table.folded[1].removeprefix(owner.folded[1])
        return Placement(), ""

    def get_file_format(self, table: TableId) -> FileFormat:
        name = self._find_placement(table)[0].file_format or getattr(self.config, "file_format", "delta")
        format_class: type[FileFormat] = resolve_name(_FILE_FORMATS[str(name)])
        return format_class()

    def open_directory(self, table: TableId, *, read_only: bool) -> Directory:
        if any(re.search(r"[/\\]|^\.", part) for part in table.folded):
            raise OdpError(f"{table} is not a valid directory name. Remove slashes and a leading dot.")
        table = TableId(*table.folded)
        placement, suffix = self._find_placement(table)
        uri = placement.location.rstrip("/") + suffix if placement.location else self.table_uri(table)
        uri = uri if "://" in uri else str(self.settings.path(uri))
        options = self.storage_options(table, read_only=read_only)
        secrets.register_nested_secrets(options)
        return Directory(uri, options, self.filesystem(uri, options))

    def open_journal(self, state_key: str, *, read_only: bool) -> Journal:
        # Upper-case letters are escaped, since keys that differ only in case are different assets.
        name = re.sub("[A-Z]", lambda letter: f"+{letter[0]}", state_key).replace("/", ".")
        return Journal(self.open_directory(TableId(STATE_SCHEMA, name), read_only=read_only))

    def recover_journal(self, state_key: str) -> Journal:
        journal = self.open_journal(state_key, read_only=True)
        if not (entry := journal.find_unapplied_entry()):
            return journal
        writable_journal = self.open_journal(state_key, read_only=False)
        if self._is_rejected(entry):
            state = journal.read_entry(entry.number - 1).state if entry.number > 1 else {}
            writable_journal.append_entry(entry.create_successor(max(time.time_ns(), entry.token + 1), state))
            return self.recover_journal(state_key)
        with self.enter_write_hooks(Write(table, commit.write_kind) for table, commit in entry.commits.items()):
            self.apply_entry(entry)
        writable_journal.mark_applied(entry)
        return journal

    def _is_rejected(self, entry: Entry) -> bool:
        """Return whether no table contains the entry and one rejects its schema, so that it must be rolled back."""
        for table in entry.commits:
            snapshot = self.get_file_format(table).read_snapshot(self.open_directory(table, read_only=True))
            if snapshot and snapshot.token >= entry.token:
                return False
        try:
            with create_temporary_directory(self.settings.home) as directory:
                for table, commit in entry.commits.items():
                    self.get_file_format(table).validate_schema(commit.table, directory / uuid.uuid4().hex)
        except UnsupportedSchemaError:
            return True
        return False

    def apply_entry(self, entry: Entry) -> None:
        for table, commit in entry.commits.items():
            self.get_file_format(table).apply_commit(self.open_directory(table, read_only=False), commit)
            reach_fault_point(FaultPoint.TABLE_APPLIED)
        for table in entry.dropped:
            self.drop_table(table)

    def state(self, asset: str) -> Mapping[str, Any]:
        return self.recover_journal(asset).read_latest().state

    @contextmanager
    def draft(self, asset: str, schemas: Iterable[str] = ()) -> Iterator[Draft]:
        for schema in schemas:
            self.create_schema(schema.lower())
        base_entry = self.recover_journal(asset).read_latest() if asset else Entry()
        options = self.settings.duckdb
        with (
            create_temporary_directory(self.settings.home) as directory,
            engine.open_connection(
                memory_limit=options.memory_limit, threads=options.threads, temp_directory=str(directory / "spill")
            ) as connection,
        ):
            draft = FileDraft(self, connection, asset, base_entry, directory)
            self._connections.add(connection)
            try:
                yield draft
            except (duckdb.Error, FileNotFoundError) as error:
                # Formats other than Delta delete replaced files immediately.
                if draft.is_outdated():
                    raise Conflict from error
                raise
            finally:
                self._connections.discard(connection)

    def interrupt_queries(self) -> None:
        for connection in list(self._connections):
            with suppress(duckdb.Error):
                connection.interrupt()

    def list_versions(self, table: TableId) -> list[TableVersion]:
        return versions.list_versions(self, table)

    def restore_version(
        self, asset_key: str, state_key: str, table: TableId, version: int, *, has_nested_tables: bool
    ) -> None:
        versions.restore_version(self, asset_key, state_key, table, version, has_nested_tables=has_nested_tables)

    def vacuum_versions(self, state_keys: Iterable[str], keep_hours: int) -> int:
        return versions.vacuum_versions(self, state_keys, keep_hours)

    def get_fault_points(self, table: TableId) -> set[FaultPoint]:
        return {
            *super().get_fault_points(table),
            *self.get_file_format(table).fault_points,
            FaultPoint.FILE_UPLOADED,
            FaultPoint.JOURNAL_APPENDED,
            FaultPoint.TABLE_APPLIED,
            FaultPoint.HOOKS_FINISHED,
        }
