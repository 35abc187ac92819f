"""SQL text as DuckDB's tokenizer splits it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Token:
    # `keyword`, `identifier`, `operator`, `string_const`, `numeric_const` or `comment`.
    token_type: str
    # The index of its first character.
    start: int
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        """Return the lower-case text, with its quotes, for comparison with a keyword or an operator."""
        return self.text.lower()

    @property
    def name(self) -> str:
        """Return the lower-case identifier, without its quotes."""
        return self.word[1:-1].replace('""', '"') if self.text.startswith('"') else self.word


def tokenize_sql(sql: str) -> list[Token]:
    import duckdb

    content, tokens = sql.encode(), []
    # DuckDB gives byte offsets.
    boundaries = [*((offset, token_type.name) for offset, token_type in duckdb.tokenize(sql)), (len(content), "")]
    start = len(content[: boundaries[0][0]].decode())
    for (offset, token_type), (next_offset, _) in pairwise(boundaries):
        text = content[offset:next_offset].decode()
        tokens.append(Token(token_type, start, text.rstrip()))
        start += len(text)
    return tokens


def list_code_tokens(sql: str) -> list[Token]:
    """Return the tokens other than comments."""
    return [token for token in tokenize_sql(sql) if token.token_type != "comment"]


def strip_terminator(sql: str) -> str:
    """Return the statement without its trailing semicolons and the comments that follow them."""
    tokens = list_code_tokens(sql) if ";" in sql else []
    while tokens and tokens[-1].text == ";":
        sql = sql[: tokens.pop().start]
    return sql


def skip_words(tokens: Sequence[Token], *words: str) -> Sequence[Token]:
    """Return `tokens` without the leading ones that are among `words`."""
    return tokens[next((index for index, token in enumerate(tokens) if token.word not in words), len(tokens)) :]


def get_line_number(sql: str, index: int) -> int:
    """Return the one-based line of the character at `index`."""
    return sql.count("\n", 0, index) + 1
