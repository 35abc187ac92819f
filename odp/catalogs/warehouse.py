"""The catalog of the DuckDB file. A process holds the file's lock only while it uses the file."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import duckdb
from duckdb import DuckDBPyConnection as Connection

from odp.catalogs.base import Catalog, Conflict, Draft
from odp.catalogs.fault_points import FaultPoint
from odp.catalogs.warehouse_draft import FileCache, WarehouseDraft, drop_staging_tables, list_staging_tables
from odp.catalogs.warehouse_lock import LockWaiter, connect_file
from odp.catalogs.warehouse_state import FORMAT_TABLE, create_state_tables, read_states
from odp.config.settings import Settings
from odp.sql import engine
from odp.sql.identifiers import STATE_SCHEMA, TableId, quote_identifier
from odp.state.migrations import STATE_FORMAT, check_format

# Opening and closing the file costs more than a small step, so it stays open this long for the next one.
IDLE_TIMEOUT_SECONDS = 0.25

_warehouses: WeakValueDictionary[Path, Warehouse] = WeakValueDictionary()


def get_warehouse(settings: Settings) -> Warehouse:
    """Return the process's one warehouse for a file. Two would not share their locks and cached state."""
    warehouse = _warehouses.setdefault(settings.database, Warehouse(settings.duckdb, settings))
    warehouse.settings = settings
    return warehouse


class Warehouse(Catalog):
    def __init__(self, config: Any, settings: Settings) -> None:
        super().__init__(config, settings)
        self._lock = threading.RLock()
        self._asset_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._waiter = LockWaiter()
        self._database: Connection | None = None
        self._cursors: set[Connection] = set()
        self._idle_since = 0.0
        self._cache = FileCache()

    @contextmanager
    def _open_cursor(self) -> Iterator[Connection]:
        with self._lock:
            cursor = (self._database or self._open_database()).cursor()
            self._cursors.add(cursor)
        try:
            yield cursor
        finally:
            with self._lock:
                self._cursors.remove(cursor)
                self._idle_since = time.monotonic()
                cursor.close()

    @contextmanager
    def open_connection(self, tables: Iterable[TableId]) -> Iterator[Connection]:
        """Yield a connection that can also write, outside any draft."""
        with self._open_cursor() as cursor:
            try:
                yield cursor
            finally:
                self._cache.views = None

    @contextmanager
    def draft(self, asset: str, schemas: Iterable[str] = ()) -> Iterator[Draft]:
        with self._asset_locks[asset] if asset else nullcontext(), self._open_cursor() as connection:
            for schema in schemas:
                self._ensure_schema(schema, connection)
            draft = WarehouseDraft(self, connection, asset, self._cache)
            try:
                yield draft
            except duckdb.TransactionException as error:
                # DuckDB has one exception class for conflicts and for commits that fail on I/O or a constraint.
                if "conflict" not in str(error).lower():
                    raise
                raise Conflict from error
            finally:
                draft.drop_staging_table()

    @contextmanager
    def open_reader(self) -> Iterator[Draft]:
        self.release_locks()
        with self._connect_reader() as connection:
            yield WarehouseDraft(self, connection, "", FileCache())

    def _connect_reader(self) -> Connection:
        if not self.settings.database.exists():
            return engine.open_connection()
        connection = LockWaiter().connect_when_unlocked(self.settings, read_only=True)
        if not list_staging_tables(connection):
            return connection
        connection.close()
        # The query still runs if another reader holds the file, or if the file is read-only.
        with suppress(duckdb.IOException), connect_file(self.settings, read_only=False) as database:
            drop_staging_tables(database)
        return LockWaiter().connect_when_unlocked(self.settings, read_only=True)

    def state(self, asset: str) -> Mapping[str, Any]:
        with self._lock:
            if self._database is None and self.settings.database.exists():
                self._open_database()
            return self._cache.states.get(asset, {})

    def release_locks(self) -> None:
        self._waiter = LockWaiter()
        # While the file is closed, a step that is waiting for it may hold `_lock`.
        if self._database:
            with self._lock:
                self._close_if_unused()

    def interrupt_queries(self) -> None:
        self._waiter.cancel_wait()
        for cursor in list(self._cursors):
            with suppress(duckdb.Error):
                cursor.interrupt()

    def get_fault_points(self, table: TableId) -> set[FaultPoint]:
        return {*super().get_fault_points(table), FaultPoint.SAVEPOINT_CREATED}

    def _ensure_schema(self, schema: str, connection: Connection) -> None:
        """Create a schema before the transaction, since two transactions that each created it would conflict."""
        with self._lock:
            if schema.lower() not in self._cache.schemas:
                connection.execute(f"CREATE SCHEMA IF NOT EXISTS {quote_identifier(schema)}")
                self._cache.schemas.add(schema.lower())

    def _open_database(self) -> Connection:
        if not self.settings.database.exists():
            _create_database(self.settings.database)
        database = self._waiter.connect_when_unlocked(self.settings, read_only=False)
        try:
            schemas = {row[0] for row in database.execute("SELECT lower(schema_name) FROM duckdb_schemas()").fetchall()}
            version = engine.fetch_scalar(database, f"FROM {FORMAT_TABLE}") if STATE_SCHEMA in schemas else None
            check_format(version or STATE_FORMAT, self.settings.database)
            if version != STATE_FORMAT:
                create_state_tables(database, version)
            drop_staging_tables(database)
            self._cache = FileCache(read_states(database), schemas)
        except BaseException:
            database.close()
            raise
        self._database, self._idle_since = database, time.monotonic()
        threading.Thread(target=self._close_when_idle, args=[database], daemon=True).start()
        return database

    def _close_if_unused(self) -> None:
        if self._database and not self._cursors:
            database, self._database, self._cache = self._database, None, FileCache()
            database.close()

    def _close_when_idle(self, database: Connection) -> None:
        while self._database is database:
            time.sleep(IDLE_TIMEOUT_SECONDS / 2)
            with self._lock:
                if time.monotonic() - self._idle_since > IDLE_TIMEOUT_SECONDS:
                    self._close_if_unused()


def _create_database(path: Path) -> None:
    """Create the file under a temporary name first: DuckDB cannot open one with a truncated header."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".new-{os.getpid()}-{path.name}")
    try:
        temporary_path.unlink(missing_ok=True)
        duckdb.connect(temporary_path).close()
        # If the file system has no hard links, DuckDB creates the file itself.
        with suppress(OSError):
            os.link(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
