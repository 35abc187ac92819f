"""Connects to the DuckDB file, waiting while another process holds its lock."""

import sys
import threading
import time
from datetime import datetime, timedelta

import duckdb
from duckdb import DuckDBPyConnection as Connection

from odp.config.settings import Settings
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.storage.locks import find_lock_owner

_POLL_SECONDS = 0.05
_NOTICE_DELAY_SECONDS = 2
# The owner can release the lock between the failed connection and the query for its PID.
_MAX_ATTEMPTS_WITHOUT_OWNER = 5


def connect_file(settings: Settings, *, read_only: bool) -> Connection:
    return engine.open_connection(
        str(settings.database),
        read_only=read_only,
        memory_limit=settings.duckdb.memory_limit,
        threads=settings.duckdb.threads,
        default_transaction_invalidation_policy="SYNTACTIC_ERRORS_DO_NOT_INVALIDATE",
    )


class LockWaiter:
    """One run's wait for the file. After a timeout or an interrupt, the run's other steps do not wait again."""

    def __init__(self) -> None:
        self._is_cancelled = threading.Event()
        self._timeout_message: str | None = None

    def cancel_wait(self) -> None:
        self._is_cancelled.set()

    def connect_when_unlocked(self, settings: Settings, *, read_only: bool) -> Connection:
        name, timeout = settings.format_path(settings.database), settings.duckdb.lock_timeout
        start_time, is_announced, attempts_without_owner = time.monotonic(), False, 0
        while True:
            try:
                return connect_file(settings, read_only=read_only)
            except duckdb.IOException as error:
                pid = find_lock_owner(settings.database, is_shared=read_only)
                attempts_without_owner = attempts_without_owner + 1 if pid is None else 0
                if attempts_without_owner == _MAX_ATTEMPTS_WITHOUT_OWNER:
                    raise OdpError(f"{name} cannot be opened: {engine.format_error(error)}") from error
            if pid is None:
                continue
            elapsed = time.monotonic() - start_time
            if elapsed >= timeout:
                self._timeout_message = f"{name} is still held by PID {pid} after {timeout:g} s (lock_timeout)."
            if self._timeout_message:
                raise OdpError(self._timeout_message)
            if elapsed > _NOTICE_DELAY_SECONDS and not is_announced:
                deadline = datetime.now().astimezone() + timedelta(seconds=min(timeout - elapsed, 10**9))
                print(
                    f"Waiting for {name}, which PID {pid} holds, until {deadline:%Y-%m-%d %H:%M:%S %Z} (lock_timeout).",
                    file=sys.stderr,
                )
                is_announced = True
            if self._is_cancelled.wait(_POLL_SECONDS):
                raise OdpError(f"the wait for {name}, which PID {pid} holds, was interrupted.")
