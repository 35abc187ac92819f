from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from odp.runtime.errors import OdpError, SourceLocation
from odp.sql.analysis import format_subquery
from odp.sql.identifiers import TableId
from odp.storage.cache import cache_result
from odp.tasks.base import Rows, TableTask, odp_task
from odp.tasks.registry import CompileContext
from odp.tasks.sql_text import SourceQuery, load_sql

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection


@odp_task("duckdb_transform", compute_kind="duckdb")
class DuckDBTransform(TableTask):
    """A table from one query."""

    code_params = ("sql", "sql_file")

    sql: str | None = Field(None, description="The query.")
    sql_file: str | None = Field(None, description="The path of a file that holds the query, instead of `sql`.")

    @model_validator(mode="after")
    def _validate_query_params(self) -> Self:
        if (self.sql is None) == (self.sql_file is None):
            raise ValueError("give exactly one of sql and sql_file.")
        return self

    def describe_io(self, context: CompileContext) -> None:
        super().describe_io(context)
        param = "sql_file" if self.sql is None else "sql"
        if not (analysis := context.read_sql(param, getattr(self, param), is_file=self.sql is None)):
            return
        if not analysis.is_query:
            context.report_error(
                "the SQL must be one query that only reads, with no call to a function that can write, such as "
                "query() or nextval(). Otherwise use duckdb_query.",
                param,
            )
        query, location = context.io.query, context.io.query_location
        if not context.table or all(table != context.table for table, _ in context.io.reads):
            return
        if not self.is_incremental:
            context.report_error(
                f"it reads its own table, {context.table}. Set a strategy that keeps rows, such as append.", param
            )
        elif query and location:
            for line, message in _find_watermark_errors(query, context.table, context.partitioned):
                error_location = SourceLocation(location.file, location.line + line - 1)
                context.diagnostics.report_error(error_location, f"{context.key}: {message}")

    def run(self) -> Rows:
        param = "sql_file" if self.sql is None else "sql"
        source, analysis = load_sql(self._step, param, getattr(self, param), is_file=self.sql is None)
        if not analysis.is_query:
            raise source.create_error("the SQL is not one query.", 1)
        sql, table = source.sql, self.get_table(self._step.key)
        reads = [TableId.from_parts(reference.parts) for reference in analysis.reads]
        is_partitioned = self._step.partition is not None

        def create_select(connection: Connection, stored_columns: Mapping[str, str] | None) -> str:
            if table is None or table not in reads:
                return f"FROM {format_subquery(sql)}"
            has_rows = stored_columns and connection.execute(f"FROM {table.sql} LIMIT 1").fetchall()
            if has_rows and not is_partitioned:
                return f"FROM {format_subquery(sql)}"
            from odp.sql.first_run import substitute_empty_target
            from odp.sql.watermarks import rewrite_watermarks

            # Not cached, because the rewritten SQL contains the values of templates, which may be secrets.
            rewrite = rewrite_watermarks(sql, table, is_partitioned=is_partitioned)
            if rewrite.errors:
                line, message = rewrite.errors[0]
                raise source.create_error(message, line)
            if has_rows:
                return f"FROM {format_subquery(rewrite.sql)}"
            try:
                return substitute_empty_target(connection, rewrite.sql, table, original_sql=sql)
            except OdpError as error:
                raise source.create_error(str(error), analysis.reads[reads.index(table)].line) from error

        query = SourceQuery(source, analysis, create_select)
        return Rows(
            query.create_select,
            reads=reads,
            increment_source="query" if table in reads else None,
            recover=query.raise_located_error,
        )


@cache_result
def _find_watermark_errors(sql: str, table: TableId, is_partitioned: bool) -> list[tuple[int, str]]:
    from odp.sql.watermarks import rewrite_watermarks

    return rewrite_watermarks(sql, table, is_partitioned=is_partitioned).errors
