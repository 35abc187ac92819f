"""Statement boundaries and statement types, from DuckDB's parser."""

from dataclasses import dataclass

from odp.sql import engine
from odp.sql.errors import enable_json_errors
from odp.sql.tokens import list_code_tokens, skip_words, strip_terminator

_WRITE_KEYWORDS = ("insert", "update", "delete", "merge", "truncate", "copy")


@dataclass(frozen=True)
class Statement:
    # DuckDB's name, such as `SELECT`. A statement with a PIVOT whose columns depend on the data is `MULTI`.
    statement_type: str
    # The index of its first character in the script.
    start: int
    text: str


def split_statements(sql: str) -> list[Statement]:
    """Return the script's statements. A syntax error raises a `duckdb.Error` that `parse_error` can read."""
    statements, end = [], 0
    for statement in enable_json_errors(engine.get_parser_connection()).extract_statements(sql):
        # DuckDB replaces Unicode spaces before it parses, so the text may not be a substring.
        start = max(sql.find(statement.query, end), end)
        statements.append(Statement(statement.type.name, start, statement.query))
        end = start + len(statement.query)
    return statements


def is_query_statement(statement: Statement) -> bool:
    """Return whether the statement is a query with no data-modifying CTE."""
    if statement.statement_type not in ("SELECT", "MULTI"):
        return False
    words = [token.word for token in list_code_tokens(statement.text)]
    for previous, bracket, word in zip(words, words[1:], words[2:], strict=False):
        if previous in ("as", "materialized") and bracket == "(" and word in _WRITE_KEYWORDS:
            return False
    # Of the MULTI statements, only a query parses as a subquery.
    return statement.statement_type == "SELECT" or bool(
        _parse_statement(f"FROM ({strip_terminator(statement.text)}\n)")
    )


def is_read_only(statement: Statement) -> bool:
    """Return whether the statement is a query, or the EXPLAIN of one. EXPLAIN ANALYZE executes its operand."""
    if statement.statement_type != "EXPLAIN":
        return is_query_statement(statement)
    tokens = skip_words(list_code_tokens(statement.text), "explain", "analyze", "analyse", "verbose")
    starts = [tokens[0].start]
    if tokens[0].text == "(":
        # The brackets hold either options or the query.
        starts.append(next(token.end for token in tokens if token.text == ")"))
    operands = (_parse_statement(statement.text[start:]) for start in starts)
    return any(operand and is_query_statement(operand) for operand in operands)


def _parse_statement(sql: str) -> Statement | None:
    import duckdb

    try:
        statements = split_statements(sql)
    except duckdb.Error:
        return None
    return statements[0] if len(statements) == 1 else None
