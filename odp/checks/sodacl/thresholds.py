"""Parses a check's inline threshold and its `warn` and `fail` keys to an assertion."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from odp.checks.assertions import EQUALS_ZERO, ChangeAssertion, Interval, ThresholdAssertion
from odp.checks.soda_cache import parse_metric_check
from odp.config.documents import format_scalar
from odp.runtime.errors import OdpError

THRESHOLD_KEYS = ("warn", "fail")
_AGE_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_MIN_INEXACT_FLOAT = 2**53


def format_thresholds(inline_threshold: str, options: Mapping[str, Any]) -> str:
    nested_thresholds = (f"{key} {options[key]}" for key in THRESHOLD_KEYS if key in options)
    return "; ".join(filter(None, [inline_threshold, *nested_thresholds]))


def parse_thresholds(
    subject: str, inline_threshold: str, options: Mapping[str, Any], *, allows_percent: bool = False
) -> ThresholdAssertion | ChangeAssertion:
    """Return the assertion of a check whose line is `subject` followed by `inline_threshold`.

    A check without any threshold asserts that its value is zero.
    """
    nested_thresholds = {
        key: _normalize_threshold(options[key], allows_percent) for key in THRESHOLD_KEYS if key in options
    }
    for key, threshold in nested_thresholds.items():
        if not threshold.startswith("when "):
            raise OdpError(f"write {key} as: {key}: when > 10")
    if inline_threshold and "fail" in options:
        raise OdpError("this check has a threshold and a fail key. Keep one of them.")
    if not (inline_threshold or nested_thresholds):
        return EQUALS_ZERO
    line = f"{subject} {_normalize_threshold(inline_threshold, allows_percent)}".strip()
    parsed_check = parse_metric_check(line, nested_thresholds)
    # Soda ignores `warn` if the line has a threshold.
    warn_check = (
        parse_metric_check(subject, nested_thresholds) if inline_threshold and nested_thresholds else parsed_check
    )
    text = format_thresholds(inline_threshold, options)
    if not (parsed_check and warn_check):
        raise OdpError(f"the threshold {text} is not a number.")
    thresholds = ThresholdAssertion(
        _restore_integers(parsed_check.thresholds.fail, text), _restore_integers(warn_check.thresholds.warn, text)
    )
    if parsed_check.baseline:
        return ChangeAssertion(thresholds, parsed_check.baseline, parsed_check.is_percent_change)
    return thresholds


def _normalize_threshold(threshold: object, allows_percent: bool) -> str:
    """Return `threshold` with the spaces that Soda's grammar requires, and without a percent sign."""
    text = " ".join(re.sub(r"(<=|>=|!=|<>|==|[<>=])", r" \1 ", format_scalar(threshold)).split()).replace("==", "=")
    if "%" in text and not allows_percent:
        raise OdpError("Soda would ignore the % sign. Use missing_percent, invalid_percent or duplicate_percent.")
    return re.sub(r"\s*%", "", text)


def _restore_integers(interval: Interval | None, threshold_text: str) -> Interval | None:
    """Replace each bound that Soda rounded to a float with the integer in `threshold_text`."""
    if interval is None:
        return None

    def restore_bound(bound: float | None) -> float | None:
        if bound is None or abs(bound) < _MIN_INEXACT_FLOAT:
            return bound
        return next((int(digits) for digits in re.findall(r"-?\d+", threshold_text) if float(digits) == bound), bound)

    gt, gte, lt, lte = map(restore_bound, (interval.gt, interval.gte, interval.lt, interval.lte))
    return replace(interval, gt=gt, gte=gte, lt=lt, lte=lte)


def parse_age_thresholds(inline_threshold: str, options: Mapping[str, Any]) -> ThresholdAssertion:
    """Return the thresholds of a freshness check, in seconds."""
    intervals = {}
    if inline_threshold:
        seconds, is_inclusive = _parse_age_limit(inline_threshold, "<", "freshness(column) < 1d")
        intervals["fail"] = Interval(gt=seconds) if is_inclusive else Interval(gte=seconds)
    for key in THRESHOLD_KEYS:
        if key in options:
            threshold = format_scalar(options[key]).removeprefix("when")
            seconds, is_inclusive = _parse_age_limit(threshold, ">", f"{key}: when > 1d")
            intervals[key] = Interval(gte=seconds) if is_inclusive else Interval(gt=seconds)
    return ThresholdAssertion(**intervals)


def _parse_age_limit(text: str, operator: str, expected_syntax: str) -> tuple[float, bool]:
    """Return the limit in seconds, and whether `=` follows `operator`."""
    pattern = rf"\s*{operator}(?P<equals>=?)\s*(?P<duration>(?:\d+(?:\.\d+)?\s*[wdhms]\s*)+)"
    if not (match := re.fullmatch(pattern, text.replace("H", "h").replace("D", "d"))):
        raise OdpError(
            f"{text.strip()!r} is not an age limit. Write {expected_syntax}, "
            "with a unit (w, d, h, m, s) after each number."
        )
    terms = re.findall(r"([\d.]+)\s*(\w)", match["duration"])
    try:
        limit = sum((timedelta(**{_AGE_UNITS[unit]: float(amount)}) for amount, unit in terms), timedelta())
    except OverflowError:
        raise OdpError(f"the age limit is over {timedelta.max.days:,} days. Write a smaller one.") from None
    return limit.total_seconds(), bool(match["equals"])
