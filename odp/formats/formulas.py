"""Escaping of CSV and TSV cells that a spreadsheet would evaluate as formulas."""

import re
import uuid
from typing import TYPE_CHECKING

from odp.sql import engine
from odp.sql.identifiers import quote_identifier, quote_literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

# Valid in both Python and DuckDB. Negative numbers, phone numbers without brackets and @handles do not match.
_FORMULA_PATTERN = r"=|[-+@][^(|!]*[(|!]"
# No other type's text can match the pattern.
_TEXT_TYPE_IDS = ("varchar", "enum", "blob", "variant", "union")


def escape_column_name(name: str) -> str:
    return f"'{name}" if re.match(_FORMULA_PATTERN, name) else name


class FormulaEscaper:
    """Rewrites one query so that its formula cells start with an apostrophe, and counts them as it runs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._header_count = 0
        # A sequence counts in the same pass. A second pass would be slower, and wrong for a non-deterministic query.
        self._sequence = f"_odp_formulas_{uuid.uuid4().hex}"
        connection.execute(f"CREATE TEMP SEQUENCE {self._sequence}")

    def rewrite_query(self, select: str) -> str:
        relation = self._connection.sql(f"FROM ({select})")
        expressions = []
        for name, data_type in zip(relation.columns, relation.types, strict=True):
            expression, header = quote_identifier(name), escape_column_name(name)
            self._header_count += header != name
            if data_type.id in _TEXT_TYPE_IDS:
                text = f"CAST({expression} AS VARCHAR)"
                expression = (
                    f"CASE WHEN {text} < 'A' AND regexp_matches({text}, '^(?:{_FORMULA_PATTERN})') "
                    f"THEN if(nextval('{self._sequence}') > 0, '''' || {text}, NULL) ELSE {text} END"
                )
            expressions.append(f"{expression} AS {quote_identifier(header)}")
        return f"SELECT {', '.join(expressions)} FROM ({select})"

    def fetch_escaped_count(self) -> int:
        """Return the number of escaped cells. Call it once, after the rewritten query has finished."""
        cell_count = int(engine.fetch_scalar(self._connection, f"SELECT nextval('{self._sequence}') - 1"))
        self._connection.execute(f"DROP SEQUENCE {self._sequence}")
        return self._header_count + cell_count


def unescape_query(connection: Connection, select: str) -> str:
    """Return a query for the rows of an escaped file, read by `select`, as they were before escaping."""
    pattern = quote_literal(f"^'({_FORMULA_PATTERN})")
    expressions = []
    for name, data_type in engine.describe_columns(connection, select).items():
        expression = (
            f"regexp_replace({quote_identifier(name)}, {pattern}, '\\1')"
            if data_type == "VARCHAR"
            else quote_identifier(name)
        )
        expressions.append(
            f"{expression} AS {quote_identifier(name[1:] if escape_column_name(name[1:]) == name else name)}"
        )
    return f"SELECT {', '.join(expressions)} FROM ({select})"


def format_escaped_count(count: int) -> str:
    return f"added a leading apostrophe to {count:,} cell{'s' * (count != 1)} that a spreadsheet would evaluate."
