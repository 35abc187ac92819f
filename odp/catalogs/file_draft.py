"""A draft over tables of files: new files are staged in a local directory, and a view represents each table."""

import time
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import override

import duckdb

from odp.catalogs.base import Columns, Conflict, Draft
from odp.catalogs.column_types import replace_types
from odp.catalogs.fault_points import FaultPoint, reach_fault_point
from odp.catalogs.file_catalog import FileCatalog
from odp.catalogs.formats import FileFormat, UnsupportedSchemaError
from odp.catalogs.journal import Entry
from odp.catalogs.snapshots import Commit, DataFile, Snapshot
from odp.sql import engine
from odp.sql.identifiers import STATE_SCHEMA, TableId, quote_identifier, quote_literal
from odp.storage.aliases import AliasFileSystem
from odp.storage.directories import Directory

FILE_SIZE = "256MB"


@dataclass
class _OpenTable:
    file_format: FileFormat
    directory: Directory
    published: Snapshot | None
    staged: Snapshot | None
    is_overwritten: bool = False
    # The name of each file of `staged`, by the path at which DuckDB reads it.
    paths: dict[str, str] = field(default_factory=dict)

    def format_select(self, columns: Columns, paths: Iterable[str], extra_columns: str = "") -> str:
        if paths := list(paths):
            return f"SELECT {_format_casts(columns)}{extra_columns} FROM {self.file_format.format_scan(paths, columns)}"
        nulls = ", ".join(f"NULL::{data_type} AS {quote_identifier(name)}" for name, data_type in columns.items())
        return f"SELECT {nulls} WHERE false"


class FileDraft(Draft):
    catalog: FileCatalog

    def __init__(
        self,
        catalog: FileCatalog,
        connection: duckdb.DuckDBPyConnection,
        state_key: str,
        base_entry: Entry,
        staging_directory: Path,
    ) -> None:
        super().__init__(catalog, connection, dict(base_entry.state))
        self._state_key, self._base_entry, self._staging_directory = state_key, base_entry, staging_directory
        self._committed_entry = Entry()
        self._tables: dict[TableId, _OpenTable] = {}
        self._aliases = AliasFileSystem()

    @override
    def open(self, tables: Iterable[TableId]) -> None:
        """Open the tables so that those of one asset are at the same commit."""
        tables = [table for table in dict.fromkeys(tables) if table not in self._tables]
        table_counts = Counter(key for table in tables if (key := self.catalog.find_state_key(table)))
        del table_counts[self._state_key]
        while True:
            numbers = {key: self.catalog.recover_journal(key).latest_number for key in table_counts}
            for table in tables:
                self._tables[table] = self._read_table(table)
            if all(
                table_counts[key] == 1 or self.catalog.open_journal(key, read_only=True).latest_number == number
                for key, number in numbers.items()
            ):
                break
        for table in tables:
            self._create_view(table)

    def _read_table(self, table: TableId) -> _OpenTable:
        file_format, directory = self.catalog.get_file_format(table), self.catalog.open_directory(table, read_only=True)
        if not (snapshot := file_format.read_snapshot(directory)):
            return _OpenTable(file_format, directory, None, None)
        staged = snapshot.model_copy(update={"files": dict(snapshot.files)})
        return _OpenTable(file_format, directory, snapshot, staged, paths=self._resolve_paths(directory, snapshot))

    def _get_table(self, table: TableId) -> _OpenTable:
        self.open([table])
        return self._tables[table]

    def _resolve_paths(self, directory: Directory, snapshot: Snapshot) -> dict[str, str]:
        if directory.is_local:
            return {directory.get_path(name): name for name in snapshot.files}
        if not self.connection.filesystem_is_registered(self._aliases.protocol):
            self.connection.register_filesystem(self._aliases)
        return {self._aliases.add_file(directory, name, file.size): name for name, file in snapshot.files.items()}

    def _create_view(self, table: TableId) -> None:
        if staged := (target := self._tables[table]).staged:
            self.connection.execute(
                f"CREATE SCHEMA IF NOT EXISTS {quote_identifier(table.schema)}; "
                f"CREATE OR REPLACE VIEW {table.sql} AS {target.format_select(staged.columns, target.paths)}"
            )

    def format_snapshot_query(self, table: TableId, snapshot: Snapshot) -> str:
        """Return a query for the table's rows at an earlier version."""
        target = self._get_table(table)
        return target.format_select(snapshot.columns, self._resolve_paths(target.directory, snapshot))

    @override
    def columns(self, table: TableId) -> Columns | None:
        return dict(staged.columns) if (staged := self._get_table(table).staged) else None

    @override
    def tables(self, schema: str | None = None) -> list[TableId]:
        tables = [*self.catalog.list_tables(schema and schema.lower()), *self.catalog.placements, *self.written]
        return [
            table
            for table in dict.fromkeys(tables)
            if table.schema != STATE_SCHEMA and (not schema or table.folded[0] == schema.lower())
        ]

    def _write_files(self, table: TableId, select: str) -> int:
        """Add the query's rows to the table in new local files, and return their count."""
        target = self._tables[table]
        staged, file_format = target.staged, target.file_format
        assert staged
        stored_columns: Columns = {}
        for name, data_type in staged.columns.items():
            if not (stored_type := file_format.get_stored_type(data_type)):
                raise UnsupportedSchemaError(
                    f"column {name} of {table} is {data_type}, which {file_format.name} files cannot hold. Cast it."
                )
            stored_columns[name] = stored_type
        directory = self._staging_directory / uuid.uuid4().hex
        [(row_count, paths)] = self.connection.execute(
            f"COPY (SELECT {_format_casts(stored_columns)} FROM (SELECT {_format_casts(staged.columns)} "
            f"FROM ({select}))) TO {quote_literal(str(directory))} ({file_format.copy_options}, "
            f"FILE_SIZE_BYTES '{FILE_SIZE}', RETURN_FILES, FILE_EXTENSION '{file_format.extension}', "
            f"FILENAME_PATTERN 'part-{directory.name}-{{i}}')"
        ).fetchall()
        for path in paths if row_count or not target.paths else ():
            count_query = f"SELECT count(*) FROM {file_format.format_scan([path], staged.columns)}"
            file_row_count = row_count if len(paths) == 1 else engine.fetch_scalar(self.connection, count_query)
            target.paths[path] = Path(path).name
            staged.files[Path(path).name] = DataFile(size=Path(path).stat().st_size, row_count=file_row_count)
        self.written[table] = None
        return int(row_count)

    @override
    def replace(self, table: TableId, select: str) -> int:
        target, select = self._get_table(table), f"FROM ({select})"
        columns = {
            name: replace_types(data_type, {"null": "INTEGER"})
            for name, data_type in engine.describe_columns(self.connection, select).items()
        }
        target.staged = (target.staged or Snapshot()).model_copy(update={"columns": columns, "files": {}})
        target.is_overwritten, target.paths = True, {}
        row_count = self._write_files(table, select)
        self._create_view(table)
        return row_count

    @override
    def amend(self, table: TableId, delete: str | None, insert: str | None) -> None:
        target = self._get_table(table)
        assert target.staged
        columns = target.staged.columns
        if delete and target.paths:
            select = target.format_select(columns, target.paths, ", _odp_file")
            rows = self.execute_sql(f"SELECT DISTINCT _odp_file FROM ({select}) AS stored WHERE {delete}")
            if affected_paths := [path for (path,) in rows]:
                select = target.format_select(columns, affected_paths)
                self._write_files(table, f"FROM ({select}) AS stored WHERE ({delete}) IS NOT TRUE")
                for path in affected_paths:
                    del target.staged.files[target.paths.pop(path)]
        if insert:
            self._write_files(table, f"({target.format_select(columns, [])}) UNION ALL BY NAME ({insert})")
        self._create_view(table)

    @override
    def run_script(self, statements: Sequence[str], tables: Iterable[TableId]) -> None:
        for table in (tables := list(tables)):
            self.execute_sql(f"CREATE SCHEMA IF NOT EXISTS {quote_identifier(table.schema)}")
            if staged := (target := self._get_table(table)).staged:
                select = target.format_select(staged.columns, target.paths)
                self.execute_sql(f"DROP VIEW {table.sql}; CREATE TABLE {table.sql} AS {select}")
        for statement in statements:
            self.execute_sql(statement)
        for table in tables:
            try:
                self.execute_sql(f"ALTER TABLE {table.sql} RENAME TO _odp_result")
            except duckdb.CatalogException:
                self._tables[table].staged = None
                continue
            result = TableId(table.schema, "_odp_result").sql
            self.replace(table, f"FROM {result}")
            self.execute_sql(f"DROP TABLE {result}")

    @override
    def describe(self, table: TableId, description: str | None, columns: Mapping[str, str]) -> None:
        if staged := self._get_table(table).staged:
            staged.description, staged.comments = description, dict(columns)

    @override
    def is_outdated(self, tables: Iterable[TableId] | None = None) -> bool:
        for table in self._tables if tables is None else tables:
            target = self._tables[table]
            latest = target.file_format.read_snapshot(target.directory)
            if (latest and latest.version) != (target.published and target.published.version):
                return True
        return False

    @override
    def store(self, kind: str) -> None:
        # A journal entry is final, so it must hold nothing that its tables would reject.
        for target in (self._tables[table] for table in self.written):
            if target.staged and target.staged.columns != (target.published and target.published.columns):
                target.file_format.validate_schema(target.staged, self._staging_directory / uuid.uuid4().hex)
        journal = self.catalog.open_journal(self._state_key, read_only=False)
        if journal.latest_number != self._base_entry.number or self.is_outdated(self.written):
            raise Conflict
        tokens = [
            self._base_entry.token,
            *(table.published.token for table in self._tables.values() if table.published),
        ]
        entry = self._base_entry.create_successor(max(time.time_ns(), max(tokens) + 1), self.state)
        entry.dropped = [table for table, target in self._tables.items() if target.published and not target.staged]
        entry.commits = {table: self._upload_table(table, entry.token, kind) for table in self.written}
        if not journal.append_entry(entry):
            for table, commit in entry.commits.items():
                directory = self.catalog.open_directory(table, read_only=False)
                for name in commit.table.files:
                    directory.remove_file(self._tables[table].file_format.get_upload_name(name))
            raise Conflict
        reach_fault_point(FaultPoint.JOURNAL_APPENDED)
        self.catalog.apply_entry(entry)
        self._committed_entry = entry

    def _upload_table(self, table: TableId, token: int, write_kind: str) -> Commit:
        """Upload the table's new files, and return the commit that publishes them."""
        target, directory = self._tables[table], self.catalog.open_directory(table, read_only=False)
        assert target.staged
        published_files = target.published.files if target.published else {}
        added_files = {name: file for name, file in target.staged.files.items() if name not in published_files}
        for path, name in target.paths.items():
            if name in added_files:
                directory.upload_file(Path(path), target.file_format.get_upload_name(name))
                reach_fault_point(FaultPoint.FILE_UPLOADED)
        return Commit(
            table=target.staged.model_copy(update={"token": token, "files": added_files}),
            removed_files=[name for name in published_files if name not in target.staged.files],
            is_overwrite=target.is_overwritten,
            write_kind=write_kind,
        )

    def commit(self, kind: str) -> None:
        super().commit(kind)
        reach_fault_point(FaultPoint.HOOKS_FINISHED)
        # The entry is marked after the hooks, so that recovery reruns a hook that crashed.
        journal = self.catalog.open_journal(self._state_key, read_only=False)
        if not journal.is_applied(self._committed_entry):
            journal.mark_applied(self._committed_entry)


def _format_casts(columns: Columns) -> str:
    return ", ".join(
        f"CAST({quote_identifier(name)} AS {data_type}) AS {quote_identifier(name)}"
        for name, data_type in columns.items()
    )
