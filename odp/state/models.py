"""The records that odp stores about a table. Their field names are the stored format."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

# How a task selects only the rows that it has not loaded: by file, by dlt's state, or by querying its own table.
type IncrementSource = Literal["files", "dlt", "query"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class WriteSettings(Record):
    """How the stored rows were written."""

    strategy: str
    unique_key: list[str] = []
    source: IncrementSource | None = None
    cursor: str | None = None
    # The table name that a dlt resource assigned to its rows at run time.
    source_table: str | None = None
    # The window length, time zone and key format, or `static`. None for a table with no partitions.
    partitioning: str | None = None
    partition_column: str | None = None
    # Whether stored keys that a batch lacks are deleted.
    deletes_missing: bool = False
    # The table's own directory in a catalog, if it has one.
    location: str | None = None
    # Format 1 stored only the strategy, the source, and whether there were partitions.
    is_migrated: bool = False

    @property
    def effective_strategy(self) -> str:
        """Return `replace` for a partitioned `append` that has no increments, since it overwrites its partition."""
        return "replace" if self.strategy == "append" and self.partitioning and not self.source else self.strategy


class TableRecord(Record):
    data_version: str | None = None
    columns: dict[str, str] = {}
    # The column values of the example record that downstream assets follow.
    example: dict[str, str] = {}
    # The run id and partition key of recent commits, so that a retry does not commit again.
    commits: list[str] = []
    write_settings: WriteSettings | None = None
    # Format 1 did not list the files of an output directory.
    has_unlisted_outputs: bool = False


class Publication(Record):
    """The step that last published a partition. Times are Unix timestamps."""

    start_time: float
    end_time: float
    # The partition's time window.
    window: tuple[float, float] | None = None
    # Redacted values for `{{parent.name}}` templates.
    metadata: dict[str, Any] = {}


class PartitionRecord(Record):
    """One partition, or the whole of a table that has none."""

    data_version: str | None = None
    fingerprint: str | None = None
    # A hash of the input files' ctimes.
    change_times: str | None = None
    # A strategy, `script` or `file`.
    write_kind: str | None = None
    # The URI of the output file, followed by its version.
    output_file: list[str] = []
    # Whether a failed or pending check blocks downstream assets.
    is_blocking: bool = False
    # Whether it has rows that were written before its checkpoint began.
    has_untracked_rows: bool = False
    publication: Publication | None = None


class FileRecord(Record):
    """A source file that an incremental table has loaded."""

    version: str
    content_hash: str
    size: int | None = None
    # None if format 1 loaded the file.
    options_hash: str | None = None
    # The position in load order.
    sequence: int = 0
    is_rewritten: bool = False
    # Counted only under a strategy with a key.
    row_count: int | None = None
    # The stored rows that came from earlier contents of the file, under `on_file_change: append`.
    earlier_row_count: int = 0
