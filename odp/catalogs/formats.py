"""The interface of a table's file format."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from odp.catalogs.base import Columns, TableVersion
from odp.catalogs.fault_points import FaultPoint
from odp.catalogs.snapshots import Commit, Snapshot
from odp.runtime.errors import OdpError
from odp.sql.engine import format_path_list
from odp.storage.directories import Directory

LOG_DIRECTORY = "_odp_log"
DELTA_LOG_DIRECTORY = "_delta_log"


class UnsupportedSchemaError(OdpError):
    """Raised when a file format rejects a table's column names or types."""


@dataclass(frozen=True)
class VacuumResult:
    deleted_file_count: int = 0
    # The tokens of the versions that can still be restored.
    retained_tokens: frozenset[int] = frozenset()


class FileFormat(ABC):
    name: ClassVar[str]
    extension: ClassVar[str] = "parquet"
    copy_options: ClassVar[str] = "FORMAT parquet"
    fault_points: ClassVar[frozenset[FaultPoint]] = frozenset()

    @abstractmethod
    def read_snapshot(self, directory: Directory, version: int | None = None) -> Snapshot | None:
        """Return the table at one of `list_versions`, by default the latest, or None if there is no table."""

    @abstractmethod
    def apply_commit(self, directory: Directory, commit: Commit) -> None:
        """Apply the commit unless the table contains it. Several processes may call this concurrently."""

    @abstractmethod
    def get_stored_type(self, data_type: str) -> str | None:
        """Return the DuckDB type in which the files hold `data_type` without loss, or None if there is none."""

    def validate_schema(self, snapshot: Snapshot, temporary_path: Path) -> None:  # noqa: B027
        """Raise `UnsupportedSchemaError` if `apply_commit` would reject the columns."""

    def get_upload_name(self, name: str) -> str:
        """Return the name of a file between its upload and its commit, under which readers ignore it."""
        return name

    def format_scan(self, paths: list[str], columns: Columns) -> str:
        """Return a table function over the files, with a `_odp_file` column."""
        return (
            f"read_parquet({format_path_list(paths)}, union_by_name = true, hive_partitioning = false, "
            "filename = '_odp_file')"
        )

    def list_versions(self, directory: Directory) -> list[TableVersion] | None:
        """Return the table's versions, newest first, or None if the format keeps only the latest."""
        return None

    def vacuum_table(self, directory: Directory, keep_hours: int) -> VacuumResult:
        """Delete the files that no version which was current in the last `keep_hours` needs."""
        return VacuumResult()


def create_format_error(directory: Directory, stored_format: str, expected_format: str) -> OdpError:
    return OdpError(
        f"{directory.uri} holds a {stored_format} table, not {expected_format}. "
        f"Set file_format: {stored_format}, or another location."
    )
