"""SodaCL's syntax for one check: its line, its metric names and its keys."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from odp.runtime.errors import OdpError

# History identities hash these strings.
type CheckKind = Literal[
    "metric", "query", "freshness", "reference", "row counts", "failed rows", "schema", "group by", "group evolution"
]

PERCENT_METRICS = ("missing_percent", "invalid_percent", "duplicate_percent")
METRICS = (
    *("row_count", "missing_count", "invalid_count", "valid_count", "duplicate_count", *PERCENT_METRICS),
    *("min", "max", "avg", "sum", "stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp"),
    *("percentile", "percentile_disc", "min_length", "max_length", "avg_length"),
)
# The time that Soda's parser takes is quadratic in the length of a line.
MAX_LINE_LENGTH = 1000

_NAME = r'(?:"[^"]+"|`[^`]+`|\[[^\]]+\]|[^\s,()"`\[\]]++)++'
_NAMES = rf"\(\s*{_NAME}(?:\s*,\s*{_NAME})*\s*\)|{_NAME}"
_TABLE = r'(?:"[^"]+"|`[^`]+`|[^\s"`\[\]()]++)++'
REFERENCE_CHECK = re.compile(
    rf"values\s+in\s+(?P<columns>{_NAMES})\s+must\s+(?P<not>not\s+)?exist\s+in\s+"
    rf"(?P<table>{_TABLE})\s*(?P<other_columns>{_NAMES})"
)
ROW_COUNT_COMPARISON = re.compile(
    rf"row_count\s+same\s+as\s+(?P<table>{_TABLE})(?:\s+\[(?P<filter>[^\]]+)\])?(?:\s+in\s+(?P<source>\S+))?"
)
METRIC_CHECK = re.compile(
    r"(?P<change>change\b.*?\bfor\s+)?(?P<metric>\w+)\s*"
    rf"(?:\(\s*(?P<arguments>{_NAME}(?:\s*,\s*{_NAME})*)\s*\))?\s*(?P<threshold>.*)",
    re.DOTALL,
)
NUMBER = re.compile(r"[-+]?\d*\.?\d+")
_QUOTED_NAME = re.compile(r'"[^"]+"|`[^`]+`|\[[^\]]+\]')


def match_check(pattern: re.Pattern[str], text: str, expected_syntax: str) -> re.Match[str]:
    """Return the match of `pattern` on all of `text`, or raise `OdpError`."""
    if match := pattern.fullmatch(text):
        return match
    if prefix := pattern.match(text):
        raise OdpError(f"Soda would ignore {text[prefix.end() :].strip()!r} at the end of this check. Remove it.")
    raise OdpError(f"{text!r} is not a check. Write it as: {expected_syntax}")


def split_names(text: str | None) -> tuple[str, ...]:
    return tuple(re.findall(_NAME, text or ""))


def unquote_name(name: str) -> str:
    return name[1:-1] if _QUOTED_NAME.fullmatch(name) else name


def get_sql_role(key: str) -> Literal["query", "expression"] | None:
    """Return the kind of SQL in the value of a check's key, or None if that value is not SQL."""
    if key.endswith("query"):
        return "query"
    return "expression" if key in ("filter", "fail condition") or key.endswith("expression") else None


def wrap_expression(sql: str) -> str:
    """Return a query that selects the expression, which may end with a comment."""
    return f"SELECT (\n{sql}\n)"


def validate_length(text: str, subject: str) -> None:
    if len(text) > MAX_LINE_LENGTH:
        raise OdpError(
            f"the {subject} has {len(text):,} characters, over the limit of {MAX_LINE_LENGTH:,}. Shorten it."
        )


def split_item(item: object) -> tuple[str, Mapping[str, Any]]:
    """Return the line and the options of one item in a list of checks."""
    if isinstance(item, str):
        validate_length(item, "check")
        return item, {}
    if not isinstance(item, dict) or not item:
        raise OdpError("this entry is not a check.")
    (text, options), *siblings = item.items()
    validate_length(text, "check")
    if siblings:
        raise OdpError(
            f"Soda would ignore {siblings[0][0]}. Indent it under the check, or start a new check with a dash."
        )
    if not isinstance(options, dict | None):
        raise OdpError(f"the value of '{text}:' must be a mapping, indented below it.")
    return text, options or {}
