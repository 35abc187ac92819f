from pydantic import Field

from odp.sql.analysis import analyze_sql
from odp.sql.identifiers import TableId
from odp.tasks.base import BaseTask, Script, odp_task
from odp.tasks.registry import CompileContext
from odp.tasks.sql_text import load_sql


@odp_task("duckdb_query", compute_kind="duckdb")
class DuckDBQuery(BaseTask):
    """Any SQL statements, in one transaction that commits only if the checks pass."""

    code_params = ("query",)

    query: str = Field(description="The statements, or with `is_file` the path of a file of them.")
    is_file: bool = Field(False, description="Whether `query` is a path.")

    def describe_io(self, context: CompileContext) -> None:
        if not (analysis := context.read_sql("query", self.query, is_file=self.is_file)):
            return
        io = context.io
        io.query = None
        io.creates += analysis.creates
        io.views += analysis.views
        io.changes += [table for table in analysis.changes if table not in analysis.creates]
        io.files_written += [
            path if "://" in path else str(context.settings.path(path)) for path in analysis.files_written
        ]
        io.has_side_effects = analysis.has_side_effects
        io.is_deterministic &= not analysis.has_side_effects
        if analysis.defines_objects and context.settings.has_catalog:
            context.report_error("a catalog of files keeps only tables. Make views, macros and the like TEMP.", "query")
        if not analysis.understood and context.settings.has_catalog:
            context.report_error("odp cannot determine which tables this SQL writes. Use simpler syntax.", "query")

    def run(self) -> Script:
        source, analysis = load_sql(self._step, "query", self.query, is_file=self.is_file)
        reads = [TableId.from_parts(reference.parts) for reference in analysis.reads]
        writes = list(dict.fromkeys([*analysis.creates, *analysis.changes]))
        *statements, last_statement = analysis.statements
        if analyze_sql(last_statement.text, "duckdb").is_query:
            return Script(source, statements, reads, writes, last_statement)
        return Script(source, analysis.statements, reads, writes)
