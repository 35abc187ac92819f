"""The interface of a data source for checks, and its implementations for DuckDB."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import duckdb

from odp.checks.models import DataSource, resolve_table
from odp.checks.soda_cache import generate_duckdb_sql
from odp.checks.soda_models import ColumnMetric
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import TableId, quote_identifier, quote_literal
from odp.sql.types import get_type_id, is_numeric_type, is_temporal_type

type TypeCategory = Literal["text", "numeric", "temporal", "other"]


class TransactionAbortedError(Exception):
    """Raised when a SQL error aborted the draft's transaction and its writes are lost. The caller restages them."""


class QueryResult(NamedTuple):
    columns: list[str]
    rows: list[Any]


class TableDescription(NamedTuple):
    # A quoted name, or a subquery in parentheses.
    sql: str
    column_types: dict[str, str]


class Source(ABC):
    """An open data source."""

    def __init__(self, data_source: DataSource) -> None:
        self.name, self.dialect, self.schema = data_source.name, data_source.dialect, data_source.schema

    @abstractmethod
    def run_query(self, sql: str) -> QueryResult:
        """Return the query's result. Raises `OdpError` if it fails."""

    @abstractmethod
    def describe_table(self, name_parts: tuple[str, ...]) -> TableDescription:
        """Return the table that a name in a check file resolves to. Raises `OdpError` if it does not exist."""

    @abstractmethod
    def identify_table(self, name_parts: tuple[str, ...]) -> Hashable:
        """Return a value that is equal for all names of one table, and for no other table."""

    @abstractmethod
    def list_tables(self) -> list[TableId]: ...

    @abstractmethod
    def is_schema_optional(self, table: TableId) -> bool:
        """Return whether the table's unqualified name resolves to it."""

    @abstractmethod
    def quote_identifier(self, name: str) -> str: ...

    @abstractmethod
    def quote_string(self, text: str) -> str: ...

    @abstractmethod
    def classify_type(self, data_type: str) -> TypeCategory: ...

    @abstractmethod
    def is_same_type(self, expected_type: str, actual_type: str) -> bool: ...

    @abstractmethod
    def generate_metric_sql(self, column_metric: ColumnMetric) -> str:
        """Return the condition on a row for a `_count` metric, and the aggregate expression for any other."""

    @abstractmethod
    def close(self) -> None: ...


@dataclass
class CheckContext:
    """The tables that an asset's checks read on its draft's connection."""

    connection: duckdb.DuckDBPyConnection
    get_columns: Callable[[TableId], dict[str, str] | None]
    list_tables: Callable[[], list[TableId]]
    own_tables: list[TableId] = field(default_factory=list)
    # Queries that replace tables: an export's rows, or one partition of the asset's table.
    views: Mapping[TableId, str] = field(default_factory=dict)
    # The errors that aborted an earlier transaction of this attempt, by the SQL that raised them.
    fatal_queries: dict[str, str] = field(default_factory=dict)
    # Restores the staged rows after an aborted transaction, and returns whether it could.
    recover_writes: Callable[[], bool] = lambda: False

    def run_query(self, sql: str) -> QueryResult:
        """Return the query's result. If it raises `OdpError`, the staged rows are intact."""
        if sql in self.fatal_queries:
            raise OdpError(self.fatal_queries[sql])
        try:
            rows = self.connection.execute(sql).fetchall()
            return QueryResult([column[0] for column in self.connection.description], rows)
        except duckdb.InterruptException:
            raise
        except duckdb.Error as error:
            if self._is_aborted() and not self.recover_writes():
                self.fatal_queries[sql] = engine.format_error(error)
                raise TransactionAbortedError(self.fatal_queries[sql]) from error
            raise OdpError(engine.format_error(error)) from error

    def _is_aborted(self) -> bool:
        try:
            self.connection.execute("SELECT 1")
        except duckdb.TransactionException:
            return True
        return False


class DuckDBSource(Source):
    """The warehouse or the catalog, including the asset's staged rows."""

    def __init__(self, data_source: DataSource, check_context: CheckContext) -> None:
        super().__init__(data_source)
        self._context = check_context
        self._descriptions: dict[TableId, TableDescription] = {}

    def run_query(self, sql: str) -> QueryResult:
        return self._context.run_query(sql)

    def describe_table(self, name_parts: tuple[str, ...]) -> TableDescription:
        table = self.identify_table(name_parts)
        if table not in self._descriptions:
            view = self._context.views.get(table)
            columns = (
                engine.describe_columns(self._context.connection, view) if view else self._context.get_columns(table)
            )
            if columns is None:
                raise OdpError(f"the table {table} does not exist.")
            self._descriptions[table] = TableDescription(f"({view})" if view else table.sql, columns)
        return self._descriptions[table]

    def identify_table(self, name_parts: tuple[str, ...]) -> TableId:
        return resolve_table(name_parts, self._context.own_tables, self.schema)

    def list_tables(self) -> list[TableId]:
        return list(dict.fromkeys([*self._context.list_tables(), *self._context.views]))

    def is_schema_optional(self, table: TableId) -> bool:
        return self.identify_table((table.name,)) == table

    def quote_identifier(self, name: str) -> str:
        return quote_identifier(name)

    def quote_string(self, text: str) -> str:
        return quote_literal(text)

    def classify_type(self, data_type: str) -> TypeCategory:
        return classify_duckdb_type(data_type)

    def is_same_type(self, expected_type: str, actual_type: str) -> bool:
        """Compare canonical types. A decimal type without parameters matches every decimal type."""
        canonical_type = engine.normalize_type(actual_type)
        if expected_type.strip().lower() in ("decimal", "numeric"):
            return canonical_type is not None and get_type_id(actual_type) == "decimal"
        return engine.normalize_type(expected_type) == canonical_type

    def generate_metric_sql(self, column_metric: ColumnMetric) -> str:
        return generate_duckdb_sql(column_metric)

    def close(self) -> None:
        """Leave the connection open, since the draft owns it."""


class DuckDBFileSource(DuckDBSource):
    """A DuckDB file other than the warehouse, or a data file as a table that is named after the file."""

    def __init__(self, data_source: DataSource) -> None:
        path = Path(data_source.properties["path"])
        if not path.is_file():
            raise OdpError(f"the data source {data_source.name} names {path}, which does not exist.")
        if path.suffix in (".csv", ".json", ".parquet"):
            connection = engine.open_connection()
            connection.execute(f"CREATE VIEW {quote_identifier(path.stem)} AS FROM {quote_literal(str(path))}")
        else:
            connection = engine.open_connection(str(path), read_only=True)

        def list_tables() -> list[TableId]:
            return [TableId(row[1], row[2]) for row in connection.execute("SHOW ALL TABLES").fetchall()]

        def get_columns(table: TableId) -> dict[str, str] | None:
            return engine.describe_columns(connection, table.sql) if table in list_tables() else None

        super().__init__(data_source, CheckContext(connection, get_columns, list_tables))

    def close(self) -> None:
        self._context.connection.close()


def classify_duckdb_type(data_type: str) -> TypeCategory:
    try:
        type_id = get_type_id(data_type)
    except duckdb.Error:
        # The parser connection has no user-defined types.
        return "other"
    # The id of JSON is `varchar`.
    if type_id in ("varchar", "enum", "uuid"):
        return "text"
    if is_temporal_type(data_type) or type_id in ("time", "time_ns", "time with time zone"):
        return "temporal"
    return "numeric" if is_numeric_type(data_type) else "other"
