"""Named points of a commit, at which the crash tests kill the process."""

from collections.abc import Callable
from enum import StrEnum, auto


class FaultPoint(StrEnum):
    # Every catalog.
    COMMIT_STARTED = auto()
    COMMIT_STORED = auto()
    # The DuckDB file.
    SAVEPOINT_CREATED = auto()
    # A catalog of files.
    FILE_UPLOADED = auto()
    JOURNAL_APPENDED = auto()
    TABLE_APPLIED = auto()
    HOOKS_FINISHED = auto()
    # A table of Parquet, CSV or NDJSON files.
    FILE_RENAMED = auto()
    TABLE_LOG_APPENDED = auto()


# Only a test's child process adds to this.
fault_handlers: list[Callable[[FaultPoint], None]] = []


def reach_fault_point(point: FaultPoint) -> None:
    for handler in fault_handlers:
        handler(point)
