"""A data source that one of Soda's adapters connects to."""

from odp.checks.models import DataSource
from odp.checks.soda_internals import SodaAdapter
from odp.checks.soda_models import ColumnMetric
from odp.checks.sources import QueryResult, Source, TableDescription, TypeCategory
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import TableId, quote_identifier
from odp.storage.cache import cache_result


class ExternalSource(Source):
    def __init__(self, data_source: DataSource) -> None:
        super().__init__(data_source)
        self._adapter = SodaAdapter(data_source.name, data_source.type, data_source.properties)
        try:
            self._connection = self._adapter.open_connection()
        except Exception as error:
            raise OdpError(f"the data source {self.name} cannot be reached: {engine.format_error(error)}") from error
        if self.dialect == "postgres":
            self._connection.set_session(readonly=True)
            self.run_query("SELECT set_config('TimeZone', 'UTC', false)")
            self._connection.commit()
            self.schema = self.schema or self.run_query("SELECT current_schema()").rows[0][0]

    def run_query(self, sql: str) -> QueryResult:
        cursor = self._connection.cursor()
        try:
            cursor.execute(sql)
            return QueryResult([column[0] for column in cursor.description], cursor.fetchall())
        # Each driver has its own exception classes.
        except Exception as error:
            self._adapter.roll_back()
            raise OdpError(engine.format_error(error)) from error
        finally:
            cursor.close()

    def describe_table(self, name_parts: tuple[str, ...]) -> TableDescription:
        table = self._find_table(name_parts)
        column_types = dict(self.run_query(self._adapter.build_columns_query(table.schema, table.name)).rows)
        return TableDescription(
            f"{self.quote_identifier(table.schema)}.{self.quote_identifier(table.name)}", column_types
        )

    def identify_table(self, name_parts: tuple[str, ...]) -> tuple[str, str]:
        # Unlike `TableId`s, these names are case-sensitive.
        table = self._find_table(name_parts)
        return table.schema, table.name

    def _find_table(self, name_parts: tuple[str, ...]) -> TableId:
        """Return the table with the name in any case, preferring an exact match."""
        target = TableId.from_parts(name_parts, self.schema)
        candidates = [
            table
            for table in self.list_tables()
            if (table == target if target.schema else table.folded[1] == target.folded[1])
        ]
        if not candidates:
            raise OdpError(f"the table {'.'.join(name_parts)} does not exist.")
        return next((table for table in candidates if table.name == target.name), candidates[0])

    def list_tables(self) -> list[TableId]:
        return [TableId(schema, name) for schema, name in self.run_query(self._adapter.build_tables_query()).rows]

    def is_schema_optional(self, table: TableId) -> bool:
        return not self.schema or table.folded[0] == self.schema.lower()

    def quote_identifier(self, name: str) -> str:
        # Soda does not escape quotes in a name.
        return quote_identifier(name) if self.dialect == "postgres" else self._adapter.quote_identifier(name)

    def quote_string(self, text: str) -> str:
        return self._adapter.quote_string(text)

    def classify_type(self, data_type: str) -> TypeCategory:
        return _classify_type(data_type, self.dialect)

    def is_same_type(self, expected_type: str, actual_type: str) -> bool:
        return self._adapter.is_same_type(expected_type, actual_type)

    def generate_metric_sql(self, column_metric: ColumnMetric) -> str:
        return self._adapter.generate_metric_sql(column_metric)

    def close(self) -> None:
        self._adapter.close()


@cache_result
def _classify_type(data_type: str, dialect: str) -> TypeCategory:
    from sqlglot import exp
    from sqlglot.errors import SqlglotError

    try:
        parsed_type = exp.DataType.build(data_type, dialect=dialect)
    except SqlglotError:
        return "other"
    if parsed_type.is_type(*exp.DataType.TEXT_TYPES, "enum", "json", "jsonb", "uuid"):
        return "text"
    if parsed_type.is_type(*exp.DataType.TEMPORAL_TYPES):
        return "temporal"
    return "numeric" if parsed_type.is_type(*exp.DataType.NUMERIC_TYPES) else "other"
