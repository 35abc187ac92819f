"""The interface between the execution pipeline and a table store."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel

from odp.catalogs.fault_points import FaultPoint, reach_fault_point
from odp.config.settings import Settings
from odp.config.validation import Model
from odp.runtime.errors import InvalidCommand
from odp.sql.identifiers import TableId, quote_identifier
from odp.state.asset_state import Records

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

type Columns = dict[str, str]


class Conflict(Exception):
    """Raised when a concurrent commit changed the state or a table after the draft began. The caller may retry."""


class NoVersionsError(InvalidCommand):
    def __init__(self, table: TableId) -> None:
        super().__init__(f"{table} has no versions: only a catalog with file_format: delta keeps them.")


@dataclass(frozen=True)
class TableVersion:
    number: int
    timestamp: datetime
    write_kind: str
    # The token of the odp commit that created the version, or 0 for any other operation.
    token: int


@dataclass(frozen=True)
class Write:
    """One table's change in a commit. `kind` is a strategy's name, `script` or `restore`."""

    table: TableId
    kind: str


@dataclass(frozen=True)
class Placement:
    """An asset's override of the file format or location of its tables."""

    file_format: str | None = None
    location: str | None = None


class Draft(ABC):
    """One asset's uncommitted tables and state. Only its connection sees the changes."""

    def __init__(self, catalog: Catalog, connection: Connection, state: Records) -> None:
        self.catalog = catalog
        self.connection = connection
        self.state = state
        self.written: dict[TableId, None] = {}
        # Set before staging if queries that can raise will follow, so that the draft can prepare for `recover_writes`.
        self.needs_recovery = False
        self._temp_table_numbers = count()

    @abstractmethod
    def columns(self, table: TableId) -> Columns | None:
        """Return the table's DuckDB types by column name, or None if it does not exist."""

    @abstractmethod
    def tables(self, schema: str | None = None) -> list[TableId]: ...

    @abstractmethod
    def open(self, tables: Iterable[TableId]) -> None:
        """Let the connection read those of the tables that exist."""

    @abstractmethod
    def replace(self, table: TableId, select: str) -> int:
        """Make the table the query's result, and return its number of rows."""

    @abstractmethod
    def amend(self, table: TableId, delete: str | None, insert: str | None) -> None:
        """Delete the rows that meet a condition on the alias `stored`, then add a query's rows by column name."""

    @abstractmethod
    def run_script(self, statements: Sequence[str], tables: Iterable[TableId]) -> None:
        """Run statements that create, change or drop `tables`."""

    @abstractmethod
    def describe(self, table: TableId, description: str | None, columns: Mapping[str, str]) -> None:
        """Store descriptions as comments."""

    @abstractmethod
    def store(self, kind: str) -> None:
        """Make the tables and `state` visible, all or nothing, or raise Conflict."""

    def alter_columns(self, table: TableId, columns: Columns) -> None:
        """Give the table these columns, which add to or widen those that it has."""
        stored = self.columns(table) or {}
        casts = (
            f"CAST({quote_identifier(name) if name in stored else 'NULL'} AS {data_type}) AS {quote_identifier(name)}"
            for name, data_type in columns.items()
        )
        self.replace(table, f"SELECT {', '.join(casts)} FROM {table.sql}")

    def execute_sql(self, sql: str) -> list[Any]:
        """Run a query, or a statement that changes only temporary tables, and return its rows."""
        return self.connection.execute(sql).fetchall()

    def create_temp_table(self, select: str) -> str:
        """Copy a query's rows to a temporary table, and return its name, which is the same in each retry."""
        name = f"_odp_rows_{next(self._temp_table_numbers)}"
        self.execute_sql(f"CREATE OR REPLACE TEMP TABLE {name} AS {select}")
        return name

    def discard_view(self, table: TableId) -> None:  # noqa: B027
        """If `table` is a view, treat it as missing, so that `replace` creates a table instead of it."""

    def create_savepoint(self) -> None:  # noqa: B027
        """Prepare for `recover_writes`. It is called after staging, before the first query that can raise."""

    def recover_writes(self) -> bool:
        """Restore the staged changes after a query aborted the transaction. Return False if they must be restaged."""
        return False

    def is_outdated(self) -> bool:
        """Return whether another writer has since changed a table that this draft has open."""
        return False

    def commit(self, kind: str) -> None:
        with self.catalog.enter_write_hooks(Write(table, kind) for table in self.written):
            reach_fault_point(FaultPoint.COMMIT_STARTED)
            self.store(kind)
            reach_fault_point(FaultPoint.COMMIT_STORED)


class Catalog(ABC):
    """A table store. `Config` validates the `catalog` resource's params, apart from `type`."""

    Config: ClassVar[type[BaseModel]] = Model

    def __init__(self, config: Any, settings: Settings) -> None:
        self.config = config
        self.settings = settings
        self.placements: dict[TableId, Placement] = {}
        # The state key under which each asset's tables are committed.
        self.state_keys: dict[TableId, str] = {}

    @abstractmethod
    def draft(self, asset: str, schemas: Iterable[str] = ()) -> AbstractContextManager[Draft]:
        """Start a draft that may write in `schemas`. It is discarded on exit, unless it was committed.

        `asset` is the state key, which names the asset's table if it has one. A draft of `""` only reads.
        """

    @abstractmethod
    def state(self, asset: str) -> Mapping[str, Any]:
        """Return the records, as JSON values by name, that the last commit under this state key stored."""

    def find_state_key(self, table: TableId) -> str | None:
        """Return the state key of the asset that writes the table or the table that it is nested in."""
        return next(filter(None, map(self.state_keys.get, (table, *table.get_ancestors()))), None)

    def has_tables(self, tables: Iterable[TableId]) -> bool:
        with self.draft("") as draft:
            return all(draft.columns(table) for table in tables)

    def open_reader(self) -> AbstractContextManager[Draft]:
        """Start a read-only draft, in a process that runs no asset."""
        return self.draft("")

    @contextmanager
    def open_connection(self, tables: Iterable[TableId]) -> Iterator[Connection]:
        """Yield a connection for user code that can read `tables`."""
        with self.draft("") as draft:
            draft.open(tables)
            yield draft.connection

    @contextmanager
    def writing(self, write: Write) -> Iterator[None]:
        """Wrap each table's commit. Code after the `yield` runs only if the commit succeeded."""
        yield

    @contextmanager
    def enter_write_hooks(self, writes: Iterable[Write]) -> Iterator[None]:
        with ExitStack() as stack:
            for write in writes:
                stack.enter_context(self.writing(write))
            yield

    def release_locks(self) -> None:  # noqa: B027
        """Release the locks that block other processes, unless a step is using them."""

    def interrupt_queries(self) -> None:  # noqa: B027
        """Interrupt the queries of all drafts, and any wait for a lock."""

    def list_versions(self, table: TableId) -> list[TableVersion]:
        """Return the table's versions, newest first."""
        raise NoVersionsError(table)

    def restore_version(
        self, asset_key: str, state_key: str, table: TableId, version: int, *, has_nested_tables: bool
    ) -> None:
        """Commit a version's rows again, with the nested tables and the state of that version."""
        raise NoVersionsError(table)

    def vacuum_versions(self, state_keys: Iterable[str], keep_hours: int) -> int:
        """Delete the files of versions that were replaced over `keep_hours` ago, and return the file count."""
        raise InvalidCommand("there is nothing to vacuum: only a catalog of files keeps old versions.")

    def get_fault_points(self, table: TableId) -> set[FaultPoint]:
        """Return the fault-injection points that a checked write to the table must reach."""
        return {FaultPoint.COMMIT_STARTED, FaultPoint.COMMIT_STORED}
