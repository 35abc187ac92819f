"""Column rules: the keys of a check that define which values are missing or valid."""

import re
from collections.abc import Mapping
from datetime import datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from odp.checks.numeric_text import is_numeric_format
from odp.checks.soda_cache import list_format_names
from odp.checks.soda_models import ColumnRuleValue
from odp.checks.sodacl.grammar import METRICS, NUMBER
from odp.config.documents import format_scalar
from odp.runtime.errors import OdpError, format_suggestion
from odp.sql import engine
from odp.sql.identifiers import quote_literal

if TYPE_CHECKING:
    from odp.checks.sources import Source

_LIST_KEYS = ("valid values", "invalid values", "missing values")
_BOUND_KEYS = ("valid max", "valid min")
FLOAT_TYPES = ("float", "double", "real", "double precision")
COLUMN_RULE_KEYS = (
    *_LIST_KEYS,
    *_BOUND_KEYS,
    *("valid format", "invalid format", "missing format", "valid regex", "invalid regex", "missing regex"),
    *("valid length", "valid min length", "valid max length", "include null"),
)


def affects_metric(key: str, metric: str) -> bool:
    """Return whether the column rule `key` changes the value of `metric`."""
    if metric.startswith("missing"):
        return key.startswith("missing")
    return metric in METRICS and metric != "row_count" and not metric.startswith("duplicate")


def parse_column_rules(metric: str, options: Mapping[str, Any], dialect: str) -> dict[str, Any]:
    """Return the column rules among `options`, validated and normalized."""
    rules: dict[str, Any] = {}
    for key, value in options.items():
        if key in COLUMN_RULE_KEYS:
            if not affects_metric(key, metric):
                raise OdpError(f"{key} has no effect on {metric}. Remove it, or use invalid_count.")
            rules[key] = _parse_value(key, value, dialect)
    bound_key = next((key for key in _BOUND_KEYS if key in rules), None)
    if bound_key and "valid format" in rules and not is_numeric_format(rules["valid format"]):
        raise OdpError(
            f"{bound_key} compares numbers, and valid format {rules['valid format']} is not numeric. "
            "Write a separate check for each."
        )
    if metric.startswith("invalid") and not any("valid" in key for key in rules):
        raise OdpError(f"{metric} has no rule, so nothing would be checked. Add one, such as valid values.")
    return rules


def _parse_value(key: str, value: Any, dialect: str) -> object:
    if key in _LIST_KEYS:
        return _parse_list(key, value)
    if key.endswith("regex"):
        return _parse_pattern(key, format_scalar(value), dialect)
    if key == "include null":
        if (text := format_scalar(value).lower()) not in ("true", "false"):
            raise OdpError(f"{key} must be true or false.")
        return text == "true"
    if key.endswith("length"):
        if not isinstance(value, int):
            raise OdpError(f"{key} must be an integer.")
        return int(value)
    if key in _BOUND_KEYS:
        if not isinstance(value, int | float):
            _validate_bound(key, format_scalar(value))
    elif value not in (format_names := list_format_names()):
        raise OdpError(f"unknown format {value}. {format_suggestion(value, format_names)}")
    return value


def _parse_list(key: str, value: object) -> list[object]:
    if not isinstance(value, list) or any(isinstance(item, list | dict) for item in value):
        raise OdpError(f"{key} must be a list of values, such as [a, b].")
    # NULL is always missing, and would make `NOT IN` NULL for every row.
    items = [item for item in value if item is not None]
    if not value or (not items and key != "missing values"):
        raise OdpError(f"{key} is empty, so nothing would be checked. List the values.")
    return items


def _validate_bound(key: str, text: str) -> None:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        if not NUMBER.fullmatch(text):
            raise OdpError(f"{key} must be a number or a date such as 2026-01-31, not {text}.") from None


def _parse_pattern(key: str, pattern: str, dialect: str) -> str:
    """Return `pattern`, anchored at both ends if it is a `valid regex` that has no anchor."""
    if dialect == "duckdb":
        import duckdb

        try:
            engine.get_parser_connection().execute(f"SELECT regexp_matches('', {quote_literal(pattern)})")
        except duckdb.Error as error:
            raise OdpError(f"{key} is not a pattern that DuckDB can run: {engine.format_error(error)}.") from error
    flags = match[0] if (match := re.match(r"\(\?[a-z]+\)", pattern)) else ""
    body = pattern.removeprefix(flags)
    is_anchored = body.startswith(("^", r"\A")) or re.search(r"(?<!\\)\$\)*$|\\[zZ]$", body)
    return f"{flags}^(?:{body})$" if key == "valid regex" and not is_anchored else pattern


def render_column_rules(
    rules: Mapping[str, Any], column: str, data_type: str | None, source: Source
) -> tuple[tuple[str, ColumnRuleValue], ...]:
    """Return `rules` with the listed values and the bounds as exact SQL literals for a column of `data_type`."""
    type_name = (data_type or "").lower()
    category = source.classify_type(data_type) if rules and data_type else "other"

    def format_literal(value: object, *, is_text: bool) -> str:
        text = format_scalar(value)
        if not is_text and isinstance(value, int | float) and not isinstance(value, bool):
            return format(Decimal(text), "f")
        is_number = not is_text and NUMBER.fullmatch(text) and category != "temporal"
        prefix = _get_timestamp_prefix(text, type_name) if category == "temporal" else ""
        return text if is_number else prefix + source.quote_string(text)

    rendered_rules = dict(rules)
    for key, value in rules.items():
        if key in _LIST_KEYS:
            rendered_rules[key] = tuple(format_literal(item, is_text=category == "text") for item in value)
        elif key in _BOUND_KEYS:
            if category == "text" and "valid format" not in rules:
                raise OdpError(f"{key} needs numbers or dates, and {column} is text. Cast it, or set valid format.")
            rendered_rules[key] = format_literal(value, is_text=False)
    if "valid min" in rules and type_name in FLOAT_TYPES:
        # NaN is greater than every other value, infinity included.
        rendered_rules.setdefault("valid max", source.quote_string("Infinity"))
    return tuple(rendered_rules.items())


def _get_timestamp_prefix(text: str, column_type: str) -> str:
    """Return the type for the literal `text`, if a cast to `column_type` would drop its offset or its time."""
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        return ""
    if timestamp.tzinfo:
        return "TIMESTAMP WITH TIME ZONE "
    return "TIMESTAMP " if column_type == "date" and timestamp.time() != time.min else ""
