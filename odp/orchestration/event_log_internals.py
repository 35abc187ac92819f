"""Patches private methods of Dagster's SQLite event log for the duration of a run. `pyproject.toml` bounds Dagster.

For each event the original log builds an engine, opens the file, inspects its tables and waits for the disk, which
costs more than a small step does. The stored rows are the same.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import sqlalchemy
from dagster._core.events import ASSET_CHECK_EVENTS, ASSET_EVENTS, EVENT_TYPE_TO_PIPELINE_RUN_STATUS
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable

_INDEXED = {*ASSET_EVENTS, *ASSET_CHECK_EVENTS, *EVENT_TYPE_TO_PIPELINE_RUN_STATUS}
_SCHEMA_METHODS = ("has_table", "has_asset_key_col", "has_secondary_index")


class _OptimizedEventLog:
    def __init__(self, log: Any) -> None:
        self.log = log
        self.original_methods = {name: getattr(log, name) for name in ("_connect", "store_event", "get_asset_records")}
        self.lock = threading.RLock()
        self.connections: dict[str, Any] = {}
        self.insert = SqlEventLogStorageTable.insert()
        # The records of assets that this run has materialized, which each of their children asks for.
        self.records: dict[Any, Any] = {}

    def get_patches(self) -> dict[str, Any]:
        cached_methods = {name: cache(getattr(self.log, name)) for name in _SCHEMA_METHODS}
        cached_methods["_has_asset_key_col_on_connection"] = cache(self.log._has_asset_key_col_on_connection)
        return cached_methods | {name: getattr(self, name) for name in self.original_methods}

    @contextmanager
    def _connect(self, shard: str) -> Iterator[Any]:
        with self.lock:
            if shard not in self.connections:
                with self.original_methods["_connect"](shard):
                    pass
                options = {"timeout": 60, "check_same_thread": False}
                url = self.log.conn_string_for_shard(shard)
                connection = sqlalchemy.create_engine(
                    url, poolclass=sqlalchemy.NullPool, connect_args=options
                ).connect()
                connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
                connection.commit()
                self.connections[shard] = connection
            with self.connections[shard].begin():
                yield self.connections[shard]

    def store_event(self, event: Any) -> None:
        if event.dagster_event_type in _INDEXED:
            self.original_methods["store_event"](event)
            if event.dagster_event.is_step_materialization:
                self.records[event.dagster_event.asset_key] = None
            return
        row = self.log._event_to_row(event)
        with self._connect(event.run_id) as connection:
            connection.execute(self.insert, row)

    def get_asset_records(self, asset_keys: Sequence[Any] | None = None) -> Any:
        if asset_keys is None or any(key not in self.records for key in asset_keys):
            return self.original_methods["get_asset_records"](asset_keys)
        if missing := [key for key in asset_keys if self.records[key] is None]:
            self.records |= {
                record.asset_entry.asset_key: record for record in self.original_methods["get_asset_records"](missing)
            }
        return [record for key in asset_keys if (record := self.records[key])]


@contextmanager
def optimize_event_log(instance: Any) -> Iterator[None]:
    log = instance.event_log_storage
    log = getattr(getattr(log, "_storage", None), "event_log_storage", log)
    if type(log) is not SqliteEventLogStorage or "_connect" in vars(log):
        yield
        return
    optimized_log = _OptimizedEventLog(log)
    vars(log).update(methods := optimized_log.get_patches())
    try:
        yield
    finally:
        with optimized_log.lock:
            for name in methods:
                del vars(log)[name]
            for connection in optimized_log.connections.values():
                connection.close()
