"""A draft of the DuckDB file, which is a transaction.

A run-time error in a check aborts the transaction, and DuckDB has no savepoints. A draft that `needs_recovery`
emulates one. It evaluates its first write's query into a staging table, commits that table, and makes the write in a
new transaction whose statements it logs. Recovery replays the log, which does not contain the query.
"""

import threading
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, override

import duckdb
from duckdb import DuckDBPyConnection as Connection

from odp.catalogs.base import Catalog, Columns, Draft
from odp.catalogs.fault_points import FaultPoint, reach_fault_point
from odp.catalogs.warehouse_state import FORMAT_TABLE, format_record_changes
from odp.sql import engine
from odp.sql.identifiers import STATE_SCHEMA, TableId, quote_identifier, quote_literal
from odp.state.asset_state import Records

_STAGING_PREFIX = "_odp_staging_"


@dataclass
class FileCache:
    """The file's committed metadata. No other process can change it while this process holds the file."""

    states: dict[str, Records] = field(default_factory=dict)
    schemas: set[str] = field(default_factory=set)
    # None if user SQL may have changed the views since they were listed.
    views: set[TableId] | None = None
    commit_lock: threading.Lock = field(default_factory=threading.Lock)
    commit_count: int = 0
    # The value of `commit_count` after each table's last commit.
    last_commits: dict[TableId, int] = field(default_factory=dict)


def list_staging_tables(connection: Connection) -> list[TableId]:
    rows = connection.execute(
        "SELECT schema_name, table_name FROM duckdb_tables() "
        f"WHERE database_name = current_database() AND starts_with(table_name, '{_STAGING_PREFIX}')"
    ).fetchall()
    return [TableId(*row) for row in rows]


def drop_staging_tables(connection: Connection) -> None:
    """Drop the staging tables that a killed process left."""
    for table in list_staging_tables(connection):
        connection.execute(f"DROP TABLE {table.sql}")


class WarehouseDraft(Draft):
    def __init__(self, catalog: Catalog, connection: Connection, state_key: str, cache: FileCache) -> None:
        self._state_key, self._cache, self._stored_state = state_key, cache, cache.states.get(state_key, {})
        super().__init__(catalog, connection, dict(self._stored_state))
        self._start_commit_count = cache.commit_count
        self._opened_tables: set[TableId] = set()
        self._discarded_views: set[TableId] = set()
        self._has_run_script = False
        self._staging_table: TableId | None = None
        # The statements since the savepoint, or None if there is no savepoint.
        self._redo_log: list[str] | None = None
        connection.execute("BEGIN")

    @override
    def columns(self, table: TableId) -> Columns | None:
        if table in self._discarded_views:
            return None
        try:
            # DESCRIBE would take a missing table named `json` or `csv` for a file.
            query = f"SELECT name, type FROM pragma_table_info({quote_literal(table.sql)})"
            return dict(self.connection.execute(query).fetchall())
        except duckdb.CatalogException:
            return None

    @override
    def tables(self, schema: str | None = None) -> list[TableId]:
        rows = self.connection.execute(
            "SELECT table_schema, table_name FROM information_schema.tables WHERE table_catalog = current_database() "
            f"AND table_schema <> '{STATE_SCHEMA}' AND NOT starts_with(table_name, '{_STAGING_PREFIX}')"
        ).fetchall()
        return [TableId(*row) for row in rows if not schema or row[0].lower() == schema.lower()]

    @override
    def open(self, tables: Iterable[TableId]) -> None:
        self._opened_tables.update(tables)

    @override
    def discard_view(self, table: TableId) -> None:
        if (views := self._cache.views) is None:
            query = "SELECT schema_name, view_name FROM duckdb_views() WHERE database_name = current_database()"
            views = {TableId(*row) for row in self.connection.execute(query).fetchall()}
            with self._cache.commit_lock:
                if self._cache.commit_count == self._start_commit_count:
                    self._cache.views = views
        if table in views:
            self._discarded_views.add(table)

    @override
    def replace(self, table: TableId, select: str) -> int:
        is_view = table in self._discarded_views
        drop = f"DROP {'VIEW' if is_view else 'TABLE'} IF EXISTS {table.sql}"
        if self._is_savepoint_pending():
            self._staging_table = TableId(table.schema, f"{_STAGING_PREFIX}{uuid.uuid4().hex}")
            row_count = engine.fetch_scalar(self.connection, f"CREATE TABLE {self._staging_table.sql} AS {select}")
            self.open([table])
            swap = f"{drop}; ALTER TABLE {self._staging_table.sql} RENAME TO {quote_identifier(table.name)}"
            if not self._start_redo_log(swap):
                self.connection.execute(swap)
        else:
            [(row_count,)] = self._execute_write(
                f"{drop}; " * is_view + f"CREATE OR REPLACE TABLE {table.sql} AS {select}"
            )
        self._discarded_views.discard(table)
        self.written[table] = None
        return int(row_count)

    @override
    def amend(self, table: TableId, delete: str | None, insert: str | None) -> None:
        if self._is_savepoint_pending():
            insert = insert and f"FROM {self.create_temp_table(insert)}"
            self.open([table])
            self.create_savepoint()
        self.written[table] = None
        if delete:
            self._execute_write(f"DELETE FROM {table.sql} AS stored WHERE {delete}")
        if insert:
            self._execute_write(f"INSERT INTO {table.sql} BY NAME {insert}")

    @override
    def run_script(self, statements: Sequence[str], tables: Iterable[TableId]) -> None:
        # A replay of user SQL could give other rows than those that earlier checks passed.
        self._has_run_script, self._redo_log = True, None
        self.written |= dict.fromkeys(tables)
        for statement in statements:
            self.connection.execute(statement).fetchall()

    @override
    def describe(self, table: TableId, description: str | None, columns: Mapping[str, str]) -> None:
        try:
            if description:
                self._execute_write(f"COMMENT ON TABLE {table.sql} IS {quote_literal(description)}")
        except duckdb.CatalogException:
            self._execute_write(f"COMMENT ON VIEW {table.sql} IS {quote_literal(description or '')}")
        for name, comment in columns.items():
            self._execute_write(f"COMMENT ON COLUMN {table.sql}.{quote_identifier(name)} IS {quote_literal(comment)}")

    @override
    def execute_sql(self, sql: str) -> list[Any]:
        if self._redo_log is None or self.connection.extract_statements(sql)[0].type == duckdb.StatementType.SELECT:
            return super().execute_sql(sql)
        return self._execute_write(sql)

    def _execute_write(self, sql: str) -> list[Any]:
        rows = self.connection.execute(sql).fetchall()
        if self._redo_log is not None:
            self._redo_log.append(sql)
        return rows

    def _is_savepoint_pending(self) -> bool:
        return self.needs_recovery and self._redo_log is None and not (self.written or self._has_run_script)

    @override
    def create_savepoint(self) -> None:
        if self._is_savepoint_pending():
            self._start_redo_log(f"FROM {FORMAT_TABLE}")

    def _start_redo_log(self, first_statement: str) -> bool:
        """Commit the staging and temporary tables, then run the log's first statement. Return whether it did."""
        if not self._restart_transaction("COMMIT", first_statement):
            return False
        self._redo_log = [first_statement]
        reach_fault_point(FaultPoint.SAVEPOINT_CREATED)
        return True

    @override
    def recover_writes(self) -> bool:
        if self._redo_log is None or not self._restart_transaction("ROLLBACK", self._redo_log[0]):
            return False
        for sql in self._redo_log[1:]:
            self.connection.execute(sql)
        return True

    def _restart_transaction(self, end_statement: str, first_statement: str) -> bool:
        """Start a new transaction, unless it would see another version of a table that this draft uses."""
        with self._cache.commit_lock:
            last_commits = (self._cache.last_commits.get(table, 0) for table in [*self._opened_tables, *self.written])
            if max(last_commits, default=0) > self._start_commit_count:
                return False
            # A transaction takes its snapshot at its first statement, which therefore runs under the lock.
            self.connection.execute(f"{end_statement}; BEGIN; {first_statement}").fetchall()
        return True

    @override
    def store(self, kind: str) -> None:
        # COMMIT of an aborted transaction succeeds and stores nothing; any statement before it raises.
        statements = format_record_changes(self._state_key, self._stored_state, self.state) or ["SELECT 1"]
        cache = self._cache
        with cache.commit_lock:
            self.connection.execute("; ".join([*statements, "COMMIT"]))
            cache.states[self._state_key] = dict(self.state)
            cache.commit_count += 1
            cache.last_commits |= dict.fromkeys(self.written, cache.commit_count)
            cache.views = None if self._has_run_script or cache.views is None else cache.views - self.written.keys()
        self._staging_table = self._redo_log = None

    def drop_staging_table(self) -> None:
        """Drop the staging table of a draft that did not commit. If that fails, the next process drops it."""
        if self._staging_table:
            with suppress(duckdb.Error):
                self.connection.rollback()
            with suppress(duckdb.Error):
                self.connection.execute(f"DROP TABLE IF EXISTS {self._staging_table.sql}")
