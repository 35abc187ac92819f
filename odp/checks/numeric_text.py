"""SQL that converts text in one of Soda's numeric formats to a number."""

from typing import Self

from odp.sql.identifiers import quote_literal

_GROUP_SEPARATORS = {"money point": ",", "money comma": "."}
# Matches `1,200 USD` and `1.200 EUR`, where the separator may group thousands or start the decimals.
_AMBIGUOUS_MONEY = r"^[-+ ]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]"
_AMBIGUOUS_MONEY_MESSAGE = " is ambiguous. Set valid format to money point or money comma."


class NumberExpression(str):
    """SQL for a converted number, which keeps the SQL of its text for the length metrics."""

    text_sql: str

    @classmethod
    def from_sql(cls, sql: str, text_sql: str) -> Self:
        expression = cls(sql)
        expression.text_sql = text_sql
        return expression


def is_numeric_format(format_name: str) -> bool:
    return not {"integer", "decimal", "percentage", "money"}.isdisjoint(format_name.split())


def remove_group_separators(text_sql: str, format_name: str) -> str:
    separator = _GROUP_SEPARATORS.get(format_name)
    return f"REPLACE({text_sql}, '{separator}', '')" if separator else text_sql


def convert_to_decimal(value_sql: str, format_name: str, format_pattern: str, *, is_duckdb: bool) -> str:
    """Return DuckDB or PostgreSQL SQL for the exact number, or NULL where the text does not match `format_pattern`."""
    text = f"CAST({value_sql} AS VARCHAR)"

    def match_pattern(pattern: str) -> str:
        return (
            f"regexp_matches({text}, {quote_literal(pattern)})" if is_duckdb else f"{text} ~ {quote_literal(pattern)}"
        )

    digits = f"replace(regexp_replace({remove_group_separators(text, format_name)}, '[^-0-9.,]', '', 'g'), ',', '.')"
    data_type = f"DECIMAL(38, {0 if format_name.endswith('integer') else 15})"
    number = f"CAST({digits} AS {data_type})"
    if format_name == "money":
        message = f"'the amount ' || {text} || {quote_literal(_AMBIGUOUS_MONEY_MESSAGE)}"
        # PostgreSQL has no function that raises. The error of a failed cast quotes its input.
        error = f"error({message})" if is_duckdb else f"CAST({message} AS {data_type})"
        number = f"CASE WHEN {match_pattern(_AMBIGUOUS_MONEY)} THEN {error} ELSE {number} END"
    return f"CASE WHEN {match_pattern(format_pattern)} THEN {number} END"
