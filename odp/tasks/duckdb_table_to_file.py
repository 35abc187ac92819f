from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from odp.config.validation import Names
from odp.formats.writers import format_of, write_rows
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import TableId
from odp.tasks.base import BaseTask, File, Rows, odp_task
from odp.tasks.registry import CompileContext
from odp.tasks.sql_text import SourceQuery, load_sql

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection


@odp_task("duckdb_table_to_file", compute_kind="duckdb")
class DuckDBTableToFile(BaseTask):
    """A file from a table, published once its checks pass."""

    code_params = ("select", "where")

    source_table_id: str = Field(description="The table to export.")
    destination_file_uri: str = Field(
        description=(
            "A path or fsspec URI ending in `.json`, `.jsonl`, `.csv`, `.tsv`, "
            "`.parquet` or `.xlsx`; text may add `.gz`."
        )
    )
    select: Names = Field([], description="Columns or SQL expressions. Default: all columns.")
    where: str | None = Field(None, description="A SQL condition that the rows must meet.")
    escape_formulas: bool = Field(
        True, description="In CSV and TSV: whether a cell that a spreadsheet would evaluate gets a leading apostrophe."
    )

    @property
    def _sql_param(self) -> str:
        """Return the param at which errors in the query are reported."""
        return "where" if self.where else "select" if self.select else "source_table_id"

    def _build_query(self, source: TableId) -> str:
        return f"SELECT {', '.join(self.select) or '*'} FROM {source.sql}" + (
            f" WHERE ({self.where}\n)" if self.where else ""
        )

    def describe_io(self, context: CompileContext) -> None:
        uri = context.render_uri(self.destination_file_uri)
        context.io.files_written.append(uri)
        context.io.escapes_formulas = self.escape_formulas
        try:
            source = TableId.from_string(context.render_template(self.source_table_id))
        except OdpError as error:
            return context.report_error(str(error), "source_table_id")
        if not uri.endswith("*") and not format_of(uri):
            context.report_error(
                "the file extension names no format. Use .json, .jsonl, .csv, .tsv, .parquet or .xlsx.",
                "destination_file_uri",
            )
        param = self._sql_param
        if (analysis := context.read_sql(param, self._build_query(source))) and not analysis.is_query:
            context.report_error("select and where must be expressions that only read.", param)
        location = context.node.get_location("source_table_id")
        context.io.reads = [
            (table, location if table == source else read_location) for table, read_location in context.io.reads
        ]
        return None

    def get_published_uri(self) -> str:
        return self._step.settings.resolve_uri(self.destination_file_uri)

    def run(self) -> File:
        step, source = self._step, TableId.from_string(self.source_table_id)
        uri = self.get_published_uri()
        sql_source, analysis = load_sql(step, self._sql_param, self._build_query(source), is_file=False)
        query = SourceQuery(sql_source, analysis, lambda _connection, _columns: sql_source.sql)

        def write_file(connection: Connection, path: Path, rows: str) -> dict[str, Any]:
            counts = write_rows(connection, rows, path, uri, escape_formulas=self.escape_formulas)
            source_row_count = engine.fetch_scalar(connection, f"SELECT count(*) FROM {source.sql}")
            return {
                **counts,
                "rows_left_out": max(source_row_count - counts["row_count"], 0),
                "source_table_id": source,
            }

        return File(
            uri,
            write_file,
            Rows(query.create_select, reads=[TableId.from_parts(read.parts) for read in analysis.reads]),
        )
