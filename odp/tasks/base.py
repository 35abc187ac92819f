"""The base classes of tasks, their inputs, and the outputs that they return for publishing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from odp.config.settings import Settings
from odp.config.validation import FieldError, Model, Names, Node
from odp.runtime.templates import Lookup
from odp.sql.identifiers import TableId
from odp.sql.source import SqlSource
from odp.sql.statements import Statement
from odp.state.models import IncrementSource, WriteSettings
from odp.tasks.file_tracking import FileBatch
from odp.tasks.registry import TASKS, CompileContext, TaskModel, create_register_decorator

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

SOURCE_FILE_COLUMN = "_source_file"
# Columns of a batch that the write reads and does not store: each row's file, and a hash of its nested rows.
BATCH_FILE_COLUMN, NESTED_HASH_COLUMN = "_odp_batch_file", "_odp_nested_hash"

type Strategy = Literal["replace", "append", "merge", "delete_insert", "scd2"]
# Given the draft's connection and the stored table's columns, if any, returns a query.
type Select = Callable[[Connection, Mapping[str, str] | None], str | None]


@dataclass(frozen=True)
class Partition:
    key: str
    start: datetime | None = None
    end: datetime | None = None


@dataclass(kw_only=True)
class Step:
    """One attempt at one asset."""

    key: str
    settings: Settings
    # The params as the YAML gives them, before templates are rendered.
    params: Mapping[str, Any]
    params_node: Node
    lookup: Lookup
    partition: Partition | None
    full_refresh: bool
    get_temporary_directory: Callable[[], Path]
    log: Callable[[str], None]
    # Opens an asset, giving a connection and a query for its rows, or the URI of its file.
    read_asset: Callable[[str], AbstractContextManager[tuple[Connection, str] | str]]
    # Returns the column types of a published table and of its nested tables.
    read_columns: Callable[[TableId], Mapping[TableId, Mapping[str, str]]]
    # Lets other processes open the DuckDB file, if no other step is using it.
    release: Callable[[], None]
    context: Any = None
    resources: Mapping[str, Any] = field(default_factory=dict)
    # What the task stored with its last published rows, such as a cursor. Empty on a full refresh.
    checkpoint: Mapping[str, Any] = field(default_factory=dict)
    write_settings: WriteSettings | None = None
    # Each Python health check's result, or the message of its exception.
    health: dict[str, bool | str] = field(default_factory=dict)


class Writing(Model):
    """How a batch of rows meets the stored table."""

    strategy: Strategy | None = Field(
        None, description="`replace` (default), `append`, `merge`, `delete_insert` or `scd2`."
    )
    unique_key: Names = Field([], description="The column or columns that identify a row.")
    updated_at: str | None = Field(None, description="The column that says which version of a key is newest.")
    partition_column: str | None = Field(None, description="The column that assigns a row to a partition.")
    on_schema_change: Literal["add_columns", "fail"] = Field("add_columns", description="What new columns lead to.")
    close_missing: bool = Field(False, description="For `scd2`: whether keys that are absent from a batch are closed.")
    row_version: Names = Field([], description="For `scd2`: the columns to compare. Default: all.")

    @property
    def is_incremental(self) -> bool:
        return self.strategy not in (None, "replace")


@dataclass(frozen=True)
class MergeRules:
    """What dlt's hints add to a strategy that has a key."""

    # Stored rows that share these columns with a batch row, and whose key the batch lacks, are deleted or closed.
    merge_key: list[str] = field(default_factory=list)
    hard_delete_column: str | None = None
    # Orders the rows of one key within a batch. Unlike `updated_at`, it is not compared with stored rows.
    sort_column: str | None = None
    is_sort_ascending: bool = False
    is_insert_only: bool = False
    deletes_missing: bool = False
    drops_identical_rows: bool = False


@dataclass
class Rows:
    """Rows to stage, check and publish as the asset's table.

    `data` is a SQL query, a list of dicts, or an Arrow, Polars or pandas frame. None means no rows.
    """

    data: str | Select | Any
    metadata: dict[str, Any] = field(default_factory=dict)
    # The tables that the query reads, beyond those of the asset's parents.
    reads: list[TableId] = field(default_factory=list)
    # Queries for the rows of nested tables, by the path that follows the table's name.
    nested: dict[str, str] = field(default_factory=dict)
    # The columns to make the table with if there is no `data`.
    empty_columns: Mapping[str, str] = field(default_factory=dict)
    # The DuckDB types that the YAML declares. A stored column of another type is converted.
    declared_columns: Mapping[str, str] = field(default_factory=dict)
    checkpoint: dict[str, Any] | None = None
    # Set if these are only the rows that the table has not loaded yet.
    increment_source: IncrementSource | None = None
    cursor: str | None = None
    # Whether there was a checkpoint, but it had no value for this cursor.
    is_restarted: bool = False
    # The table name that a dlt resource assigned to the rows at run time.
    source_table: str | None = None
    files: FileBatch | None = None
    rules: MergeRules = field(default_factory=MergeRules)
    notes: list[str] = field(default_factory=list)
    # Whether the query is cheap and gives the same rows each time, so that it needs no copy.
    is_stable: bool = False
    writing: Writing | None = None
    # Called on a DuckDB error: returns once `data` is worth another try, or raises.
    recover: Callable[[Exception], None] | None = None


@dataclass(frozen=True)
class ExternalLoad:
    """A load that a task has already committed to another system."""

    metadata: dict[str, Any]
    write_settings: WriteSettings
    checkpoint: dict[str, Any]


@dataclass
class Script:
    """SQL statements to run in the draft."""

    source: SqlSource
    statements: Sequence[Statement]
    reads: list[TableId]
    writes: list[TableId]
    # A final query, whose size and columns become metadata.
    last_query: Statement | None = None


@dataclass
class File:
    """A file or directory, which `write` creates at a hidden path and which is moved to `uri` once the checks pass.

    `write` receives a connection, that path and, if there are `rows`, a query for them. It returns metadata.
    """

    uri: str
    write: Callable[[Connection, Path, str], dict[str, Any]]
    rows: Rows | None = None


class BaseTask(TaskModel):
    """A task type. Its fields are the YAML params."""

    # The params that determine the location of the asset's table or file.
    output_params: ClassVar[tuple[str, ...]] = (
        "destination_table_id",
        "destination_file_uri",
        "output",
        "partition_column",
        "pipeline_params",
        "run_params",
    )

    _step: Step = PrivateAttr()

    @property
    def _context(self) -> Any:
        return self._step.context

    @property
    def _resources(self) -> Mapping[str, Any]:
        return self._step.resources

    def list_input_files(self) -> list[str]:
        """Return the data paths whose files determine the result, for `--changed`."""
        return []

    def list_slow_imports(self) -> list[str]:
        """Return the large modules that `run` will import, so that they can be imported before any step starts."""
        return []

    def get_published_uri(self) -> str | None:
        """Return the URI of the asset's file, if it publishes one."""
        return None

    def run(self) -> Any:
        """Do the work and return metadata as a dict, or return `Rows` or a frame to have it checked and published."""
        raise NotImplementedError


class TableTask(BaseTask, Writing):
    """A task whose rows become a table, with the params that all such tasks share."""

    destination_table_id: str | None = Field(None, description="Default: the key's last two parts.")
    file_format: Literal["delta", "parquet", "csv", "ndjson"] | None = Field(
        None, description="Overrides the catalog's format."
    )
    location: str | None = Field(None, description="A directory or URI for the table, outside the catalog's root.")

    @model_validator(mode="after")
    def _validate_strategy_options(self) -> Self:
        strategies_by_option = {
            "close_missing": ("scd2",),
            "row_version": ("scd2",),
            "updated_at": ("merge", "scd2", "delete_insert"),
            "unique_key": ("merge", "scd2", "delete_insert"),
        }
        for name, strategies in strategies_by_option.items() if self.strategy or not self.declares_strategy else ():
            if getattr(self, name) and self.strategy not in strategies:
                raise FieldError(name, f"{name} has no effect here. Set strategy to {' or '.join(strategies)}.")
        if self.strategy in strategies_by_option["unique_key"] and not (self.unique_key or self.declares_strategy):
            raise FieldError("strategy", f"strategy {self.strategy} needs unique_key.")
        return self

    @property
    def declares_strategy(self) -> bool:
        """Return whether the source may declare its own strategy and key."""
        return False

    def get_table(self, key: str) -> TableId | None:
        return super().get_table(key) or TableId.from_parts(key.split("/"))

    def describe_io(self, context: CompileContext) -> None:
        if self.partition_column and not context.partitioned:
            context.report_error(
                "partition_column is set, and no partitions entry lists the asset. Add one.", "partition_column"
            )
        for name in ("file_format", "location"):
            if getattr(self, name) and not context.settings.has_catalog:
                context.report_error(f"{name} needs a catalog resource in dagster_config.", name)


def odp_task(
    task_type: str,
    compute_kind: str | None = None,
    storage_kind: str | None = None,
    required_resources: Sequence[str] | None = None,
) -> Callable[[type], Any]:
    """Register a subclass of `BaseTask` as a `task_type`."""
    kinds = tuple(dict.fromkeys(filter(None, [compute_kind, storage_kind])))
    return create_register_decorator(
        TASKS, task_type, BaseTask, dagster_kinds=kinds, required_resources=tuple(required_resources or ())
    )
