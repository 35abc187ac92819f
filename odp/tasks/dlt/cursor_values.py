"""Cursor values in a form that compares by type: numbers and times by value, in any notation."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from dateutil import parser

from odp.runtime.errors import OdpError

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
_SUBMICROSECOND_DIGITS = re.compile(r"[.,][0-9]{6}([0-9]+)")
# A date that is not in ISO 8601: three numbers, or a month's name, with a four-digit year.
_OTHER_DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})(?![^ ,T])"
    r"|(?:[A-Za-z]{3,9},? )?(?:\d\d?[- ][A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?(?: [\d:]{8} \S+)?),?[- ]\d{4}\b"
)


class CursorKey(NamedTuple):
    kind: Literal["number", "time", "text", "other"]
    # For a time, microseconds since 1970 in UTC.
    order: Any
    value: Any


def create_cursor_key(value: Any) -> CursorKey:
    if isinstance(value, str):
        return _parse_text(value)
    if isinstance(value, int | Decimal):
        return CursorKey("number", value, value)
    if isinstance(value, float):
        return CursorKey("number", Decimal(repr(float(value))), value)
    if isinstance(value, date):
        return CursorKey("time", _count_microseconds(value), value)
    return CursorKey("other", value, value)


def compare_keys(left: CursorKey, right: CursorKey) -> int:
    """Return -1, 0 or 1. Two strings that do not parse as the same kind, such as hexadecimal ids, compare as text."""
    if left.kind == right.kind:
        first, second = left.order, right.order
    elif isinstance(left.value, str) and isinstance(right.value, str) and "time" not in (left.kind, right.kind):
        first, second = left.value, right.value
    else:
        raise OdpError(
            f"the cursor values {left.value!r} and {right.value!r} cannot be compared. "
            "Give initial_value the field's type, or convert the field with a map transform."
        )
    return int(first > second) - int(first < second)


def subtract_lag(last_value: Any, lag: float, initial_value: Any) -> Any:
    """Return a Decimal or a numeric string less `lag`, but not past `initial_value`. Return None for other types."""
    if not isinstance(last_value, str | Decimal) or create_cursor_key(last_value).kind != "number":
        return None
    start_value = Decimal(last_value) - (int(lag) if float(lag).is_integer() else Decimal(repr(lag)))
    if (
        initial_value is not None
        and compare_keys(create_cursor_key(start_value), create_cursor_key(initial_value)) * lag < 0
    ):
        return initial_value
    return f"{start_value:f}" if isinstance(last_value, str) else start_value


@lru_cache(maxsize=1024)
def _parse_text(text: str) -> CursorKey:
    if _NUMBER.fullmatch(text):
        return CursorKey("number", Decimal(text), text)
    if text[4:5] == "-":
        with suppress(ValueError):
            microseconds: int | Decimal = _count_microseconds(datetime.fromisoformat(text))
            if digits := _SUBMICROSECOND_DIGITS.search(text):
                microseconds += Decimal(f"0.{digits[1]}")
            return CursorKey("time", microseconds, text)
    if _OTHER_DATE.match(text):
        with suppress(ValueError, OverflowError):
            if text[:4].isdecimal() or parser.parse(text) == parser.parse(text, dayfirst=True):
                return CursorKey("time", _count_microseconds(parser.parse(text)), text)
            raise OdpError(
                f"the cursor value {text} parses as day/month and as month/day. "
                "Convert the field to ISO 8601 with a map transform."
            )
    return CursorKey("text", text, text)


def _count_microseconds(value: date) -> int:
    """A time with no zone is UTC."""
    day = value if isinstance(value, datetime) else datetime.combine(value, time())
    # pendulum's subclass of datetime has its own arithmetic.
    return datetime.__sub__(day if day.tzinfo else day.replace(tzinfo=UTC), _EPOCH) // _MICROSECOND
