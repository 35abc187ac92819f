"""Binds a query against empty relations with its inputs' columns, without reading data."""

from collections.abc import Mapping
from dataclasses import dataclass

from odp.sql import engine
from odp.sql.analysis import analyze_sql, format_subquery
from odp.sql.errors import enable_json_errors, parse_error
from odp.sql.identifiers import TableId
from odp.sql.resolver import RelationResolver, format_empty_relation, render_query
from odp.sql.tokens import get_line_number, list_code_tokens
from odp.storage.cache import cache_result

# The columns that these produce depend on the inputs' types or values.
_DATA_DEPENDENT_WORDS = {"unnest", "pivot", "pivot_wider", "pivot_longer"}


@dataclass(frozen=True)
class Binding:
    # The query's column names, if they can be determined.
    columns: list[str] | None = None
    # A column that the query uses and its inputs lack, and the one-based line of that use.
    unknown_column: tuple[str, int] | None = None


@cache_result
def bind_query(sql: str, inputs: Mapping[TableId, list[str]]) -> Binding:
    """Bind `sql`. `inputs` has the column names of those of its tables that are known."""
    import duckdb

    from odp.sql.output_columns import find_unknown_columns, infer_query_columns
    from odp.sql.scopes import get_line, parse_query

    analysis = analyze_sql(sql, "duckdb")
    if not analysis.understood:
        return Binding()
    tree = parse_query(sql)
    inferred = Binding(infer_query_columns(tree, inputs))
    if not all(reference.span and TableId.from_parts(reference.parts) in inputs for reference in analysis.reads):
        return inferred
    relations = {table: format_empty_relation(dict.fromkeys(names)) for table, names in inputs.items()}
    statement = f"DESCRIBE FROM {format_subquery(render_query(sql, RelationResolver(relations)))}"
    try:
        rows = enable_json_errors(engine.get_parser_connection()).execute(statement).fetchall()
    except duckdb.BinderException as error:
        details = parse_error(error, statement)
        if details.unknown_column:
            line = get_line_number(statement, details.span.start if details.span else 0)
            return Binding(unknown_column=(details.unknown_column, line))
        if identifier := next(find_unknown_columns(tree, inputs), None):
            return Binding(unknown_column=(identifier.name, get_line(identifier)))
        # Other errors may be caused by the untyped inputs.
        return inferred
    except duckdb.Error:
        return inferred
    if {token.word for token in list_code_tokens(sql)} & _DATA_DEPENDENT_WORDS:
        return inferred
    return Binding([row[0] for row in rows])
