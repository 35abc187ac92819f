"""A task's SQL, read and rendered for one run."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from odp.config import documents
from odp.runtime import templates
from odp.runtime.errors import Diagnostics, LocatedError, SourceLocation
from odp.sql.analysis import analyze_sql
from odp.sql.models import Analysis
from odp.sql.source import SqlSource
from odp.sql.templates import render_sql
from odp.tasks.base import Select, Step

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection


def load_sql(step: Step, param: str, text: str, *, is_file: bool) -> tuple[SqlSource, Analysis]:
    """Render and analyze the SQL in `text`, the value of `param`, or in the file that it names."""
    location = step.params_node.get_location(param, text=True)
    if is_file:
        path, diagnostics = step.settings.path(templates.render_text(text, step.lookup)), Diagnostics()
        location = SourceLocation(step.settings.format_path(path))
        text = documents.read_text(path, location.file, diagnostics) or ""
        if diagnostics:
            raise LocatedError(diagnostics[0].location, diagnostics[0].message)
    source = SqlSource(location, text, render_sql(text, step.lookup))
    if (analysis := analyze_sql(source.sql, "duckdb")).fault:
        line, message = analysis.fault
        raise source.create_error(message, line)
    return source, analysis


@dataclass
class SourceQuery:
    """The `data` and `recover` callbacks of `Rows` whose query is a user's SQL."""

    source: SqlSource
    analysis: Analysis
    select: Select
    _execution: tuple[Connection, str] | None = None

    def create_select(self, connection: Connection, stored_columns: Mapping[str, str] | None) -> str | None:
        self._execution = connection, self.source.sql
        query = self.select(connection, stored_columns)
        self._execution = connection, query or self.source.sql
        if self.analysis.statements[0].statement_type != "MULTI":
            return query
        # DuckDB expands a PIVOT with no IN list to several statements, which cannot be nested in all others.
        table_name = f"_odp_pivot_{uuid.uuid4().hex}"
        connection.execute(f"CREATE TEMP TABLE {table_name} AS {query}")
        return f"FROM {table_name}"

    def raise_located_error(self, error: Exception) -> None:
        raise self.source.locate_query_error(error, *self._execution) if self._execution else error
