"""What SQL reads and writes. DuckDB validates the syntax, and sqlglot resolves the names."""

from collections.abc import Callable

from odp.sql.errors import parse_error
from odp.sql.models import Analysis
from odp.sql.statements import is_query_statement, split_statements
from odp.sql.tokens import get_line_number, list_code_tokens, strip_terminator
from odp.storage.cache import cache_result

_VOLATILE_KEYWORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_VOLATILE_FUNCTIONS = {
    *("now", "today", "age", "ago", "transaction_timestamp", "get_current_time", "get_current_timestamp"),
    *("current_localtime", "current_localtimestamp", "random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"),
    *("getenv", "getvariable", "nextval", "currval"),
}
# `query` executes a string, which may call the other two.
_WRITING_FUNCTIONS = {"nextval", "setval", "query"}


@cache_result
def analyze_sql(sql: str, dialect: str) -> Analysis:
    from sqlglot import exp
    from sqlglot.errors import SqlglotError

    from odp.sql import objects
    from odp.sql.parser import parse_statements
    from odp.sql.references import ReferenceCollector

    analysis = _analyze_statements(sql) if dialect == "duckdb" else Analysis()
    if analysis.fault:
        return analysis
    try:
        trees = parse_statements(sql, dialect)
    except SqlglotError, RecursionError:
        trees, analysis.understood, analysis.volatile = [], False, True
    collector = ReferenceCollector(analysis, dialect)
    for tree in trees:
        collector.add_statement(tree)
    if dialect != "duckdb":
        analysis.is_query = len(trees) == 1 and isinstance(trees[0], exp.Query)
    tokens = list_code_tokens(sql)
    calls = list(objects.find_calls(tokens, trees))
    function_names = {call.name for call in calls}
    analysis.volatile |= bool(
        function_names & _VOLATILE_FUNCTIONS or {token.word for token in tokens} & _VOLATILE_KEYWORDS
    )
    analysis.is_query &= not (analysis.changes or analysis.creates or function_names & _WRITING_FUNCTIONS)
    statement_tokens = (list_code_tokens(statement.text) for statement in analysis.statements)
    definitions = dict(filter(None, map(objects.find_definition, filter(None, statement_tokens))))
    analysis.objects_defined = [name for name, is_temporary in definitions.items() if not is_temporary]
    analysis.defines_objects |= bool(analysis.objects_defined)
    used_names = dict.fromkeys([*calls, *objects.find_user_types(trees)])
    analysis.objects_used = [name for name in used_names if name not in definitions]
    return analysis


def _analyze_statements(sql: str) -> Analysis:
    import duckdb

    try:
        statements = split_statements(sql)
    except duckdb.Error as error:
        details, last_index = parse_error(error, sql), len(sql.rstrip())
        index = min(details.span.start, last_index) if details.span else last_index
        return Analysis(fault=(get_line_number(sql, index), details.message))
    is_transaction = (
        len(statements) > 1 and statements[0].statement_type == statements[-1].statement_type == "TRANSACTION"
    )
    if is_transaction and list_code_tokens(statements[-1].text)[0].word in ("commit", "end"):
        statements = statements[1:-1]
    statement_types = {statement.statement_type for statement in statements}
    if "TRANSACTION" in statement_types:
        return Analysis(fault=(1, "odp runs the statements in one transaction. Remove BEGIN, COMMIT and ROLLBACK"))
    if not statements:
        return Analysis(fault=(1, "there is no statement"))
    return Analysis(
        statements=statements,
        is_query=len(statements) == 1 and is_query_statement(statements[0]),
        has_side_effects=bool({"EXPORT", "COPY_DATABASE"} & statement_types),
    )


def replace_tables(sql: str, get_relation: Callable[[tuple[str, ...]], str | None], dialect: str = "duckdb") -> str:
    """Replace each table name that the SQL reads with `get_relation(parts)`, unless that is None."""
    references = {reference.span: reference for reference in analyze_sql(sql, dialect).reads if reference.span}
    for (start, end), reference in sorted(references.items(), reverse=True):
        if (relation := get_relation(reference.parts)) is not None:
            if relation.startswith("(") and reference.implicit_alias:
                relation += f" {reference.implicit_alias}"
            sql = sql[:start] + relation + sql[end:]
    return sql


def format_subquery(sql: str) -> str:
    """Return the query in parentheses. It may end with a semicolon or a comment."""
    return f"({strip_terminator(sql)}\n)"
