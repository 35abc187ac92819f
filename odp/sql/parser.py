"""sqlglot's parser. Importing this module imports sqlglot, so the loader does it only on a cache miss."""

import logging
from collections.abc import Iterator
from itertools import groupby

from sqlglot import Dialect, exp
from sqlglot.tokenizer_core import Token, TokenType

logging.getLogger("sqlglot").setLevel(logging.ERROR)

_QUERY_KEYWORDS = (TokenType.SELECT, TokenType.FROM, TokenType.WITH, TokenType.PIVOT, TokenType.UNPIVOT)


def parse_statements(sql: str, dialect: str = "duckdb") -> list[exp.Expr]:
    sql_dialect = Dialect.get_or_raise(dialect)
    groups = groupby(sql_dialect.tokenize(sql), lambda token: token.token_type == TokenType.SEMICOLON)
    tokens = [token for _, group in groups for token in _parenthesize_pivot(list(group))]
    return [tree for tree in sql_dialect.parser().parse(tokens, sql) if tree and not isinstance(tree, exp.Semicolon)]


def _parenthesize_pivot(tokens: list[Token]) -> list[Token]:
    """Make a subquery of the PIVOT in `CREATE … AS PIVOT` and `INSERT … PIVOT`, which sqlglot cannot parse."""
    statement_type, query_index = tokens[0].token_type, None
    for index, token in _enumerate_top_level(tokens):
        if query_index is None and statement_type == TokenType.CREATE and token.token_type == TokenType.ALIAS:
            query_index = index + 1
        elif query_index is None and statement_type == TokenType.INSERT and token.token_type in _QUERY_KEYWORDS:
            query_index = index
        if query_index and token.token_type in (TokenType.PIVOT, TokenType.UNPIVOT):
            if tokens[query_index].token_type in (TokenType.SELECT, TokenType.FROM):
                break
            prefix = [Token(TokenType.FROM, "FROM"), Token(TokenType.L_PAREN, "(")]
            return [*tokens[:query_index], *prefix, *tokens[query_index:], Token(TokenType.R_PAREN, ")")]
    return tokens


def _enumerate_top_level(tokens: list[Token]) -> Iterator[tuple[int, Token]]:
    depth = 0
    for index, token in enumerate(tokens):
        depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
        if not depth:
            yield index, token
