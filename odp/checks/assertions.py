"""Assertions: the conditions on a metric's value that determine a check's outcome. They run no SQL."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Literal

from odp.checks.results import Outcome
from odp.runtime.errors import OdpError, format_list
from odp.sql.identifiers import find_name

type Severity = Literal["fail", "warn"]
type Aggregation = Literal["min", "max", "avg"]
type ChangeType = Literal["added", "deleted", "changed type", "moved"]
# The offending column or group names, by the label of the rule that they violate.
type Violations = dict[str, list[str]]

SEVERITIES: tuple[Severity, ...] = ("fail", "warn")
MAX_CLOCK_SKEW = timedelta(minutes=5)
# A local date can be this far ahead of UTC.
MAX_UTC_OFFSET = timedelta(hours=14)
_NO_VALUES = "the table has no rows, or the column no values"


@dataclass(frozen=True)
class Evaluation:
    outcome: Outcome
    value: float | None = None
    message: str = ""


@dataclass(frozen=True)
class Interval:
    """The numbers that satisfy both the lower and the upper bound, or with `is_split` either of them."""

    gt: float | None = None
    gte: float | None = None
    lt: float | None = None
    lte: float | None = None
    is_split: bool = False

    def __contains__(self, value: float) -> bool:
        is_above = (self.gt is None or value > self.gt) and (self.gte is None or value >= self.gte)
        is_below = (self.lt is None or value < self.lt) and (self.lte is None or value <= self.lte)
        return (is_above or is_below) if self.is_split else (is_above and is_below)


@dataclass(frozen=True)
class ThresholdAssertion:
    """Fails for a value in `fail`, and otherwise warns for a value in `warn`."""

    fail: Interval | None = None
    warn: Interval | None = None

    def get_outcome(self, value: float) -> Outcome:
        if self.fail and value in self.fail:
            return "fail"
        return "warn" if self.warn and value in self.warn else "pass"


EQUALS_ZERO = ThresholdAssertion(fail=Interval(gt=0, lt=0, is_split=True))


@dataclass(frozen=True)
class Baseline:
    """Selects an earlier value: an aggregate of the last measurements, or the measurement of 7 days before."""

    measurement_count: int = 1
    aggregation: Aggregation = "min"
    is_same_day_last_week: bool = False


@dataclass(frozen=True)
class ChangeAssertion:
    """Applies `thresholds` to the difference from a baseline, absolute or in percent."""

    thresholds: ThresholdAssertion
    baseline: Baseline = Baseline()
    is_percent: bool = False

    def evaluate_change(self, value: float, baseline_value: float | None) -> Evaluation:
        if baseline_value is None:
            return Evaluation("pending", message=f"no earlier value to compare {value} with")
        change, message = value - baseline_value, f"from {baseline_value} to {value}"
        if self.is_percent and baseline_value:
            change = change / baseline_value * 100
        elif self.is_percent and change:
            raise OdpError(f"a change {message} has no percentage. If it is intended, run with --accept.")
        return Evaluation(self.thresholds.get_outcome(change), change, message)


@dataclass(frozen=True)
class FreshnessAssertion:
    """Applies `thresholds` to the age in seconds of a column's newest value."""

    column: str
    thresholds: ThresholdAssertion
    # The time at which the age is measured. If it is None, that is the current time.
    reference_time: datetime | None = None

    def evaluate_age(self, newest_value: object, current_time: datetime) -> Evaluation:
        if newest_value is None:
            raise OdpError(f"the metric is NULL, so nothing was checked: {_NO_VALUES}.")
        if not isinstance(newest_value, date):
            raise OdpError(f"{self.column} is not a date or a timestamp.")
        age = _convert_to_instant(self.reference_time or current_time) - _convert_to_instant(newest_value)
        tolerance = MAX_CLOCK_SKEW if isinstance(newest_value, datetime) else MAX_UTC_OFFSET
        if -age > tolerance and not self.reference_time:
            raise OdpError(f"the newest value, {newest_value}, is in the future. A time without a zone is read as UTC.")
        seconds = age.total_seconds()
        return Evaluation(self.thresholds.get_outcome(seconds), round(seconds), f"the newest value is {newest_value}")


@dataclass(frozen=True)
class SchemaRules:
    severity: Severity
    required_columns: tuple[str, ...] = ()
    # Each of these columns is required too. A type of None accepts any type.
    column_types: tuple[tuple[str, str | None], ...] = ()
    column_indexes: tuple[tuple[str, int], ...] = ()
    forbidden_patterns: tuple[str, ...] = ()
    optional_columns: tuple[str, ...] = ()
    allows_other_columns: bool = True
    forbidden_changes: tuple[ChangeType, ...] = ()

    def find_violations(self, columns: Mapping[str, str], is_same_type: Callable[[str, str], bool]) -> Violations:
        names = list(columns)

        def resolve_name(name: str) -> str:
            return find_name(name, names) or name

        types = {resolve_name(name): data_type for name, data_type in self.column_types}
        indexes = {resolve_name(name): index for name, index in self.column_indexes}
        required_names = {*map(resolve_name, self.required_columns), *types}
        missing_names = required_names - {*names, *map(resolve_name, self.optional_columns)}
        return {
            "forbidden": _filter_by_patterns(names, self.forbidden_patterns),
            "missing": sorted([*missing_names, *(name for name in indexes if name not in columns)]),
            "unexpected": [] if self.allows_other_columns else [name for name in names if name not in required_names],
            "wrong type": [
                f"{name} is {columns[name]}"
                for name, expected_type in types.items()
                if name in columns and expected_type is not None and not is_same_type(expected_type, columns[name])
            ],
            "wrong position": [name for name in indexes if name in columns and names.index(name) != indexes[name]],
        }


@dataclass(frozen=True)
class SchemaAssertion:
    rule_sets: tuple[SchemaRules, ...]

    @property
    def uses_history(self) -> bool:
        return any(rules.forbidden_changes for rules in self.rule_sets)

    def evaluate_schema(
        self,
        columns: Mapping[str, str],
        previous_columns: Mapping[str, str] | None,
        is_same_type: Callable[[str, str], bool],
    ) -> Evaluation:
        changes = _compare_schemas(columns if previous_columns is None else previous_columns, columns)
        violations = {
            rules.severity: rules.find_violations(columns, is_same_type)
            | {change_type: changes[change_type] for change_type in rules.forbidden_changes}
            for rules in self.rule_sets
        }
        return _summarize_violations(violations, is_pending=self.uses_history and previous_columns is None)


@dataclass(frozen=True)
class GroupRules:
    severity: Severity
    required_groups: tuple[str, ...] = ()
    forbidden_patterns: tuple[str, ...] = ()
    forbidden_changes: tuple[ChangeType, ...] = ()


@dataclass(frozen=True)
class GroupEvolutionAssertion:
    """Conditions on the set of a column's distinct values."""

    rule_sets: tuple[GroupRules, ...]

    @property
    def uses_history(self) -> bool:
        return any(rules.forbidden_changes for rules in self.rule_sets)

    def evaluate_groups(self, groups: Sequence[str], previous_groups: Sequence[str] | None) -> Evaluation:
        current, previous = set(groups), set(groups if previous_groups is None else previous_groups)
        changes = {"added": sorted(current - previous), "deleted": sorted(previous - current)}
        violations = {
            rules.severity: {
                "missing": [name for name in rules.required_groups if name not in current],
                "forbidden": _filter_by_patterns(groups, rules.forbidden_patterns),
                **{change_type: changes[change_type] for change_type in rules.forbidden_changes},
            }
            for rules in self.rule_sets
        }
        return _summarize_violations(violations, is_pending=self.uses_history and previous_groups is None)


@dataclass(frozen=True)
class GroupCheck:
    name: str
    column: str
    thresholds: ThresholdAssertion
    threshold_text: str


@dataclass(frozen=True)
class GroupByAssertion:
    """Applies each of `checks` to each row of a query. The values of `key_columns` label the results."""

    key_columns: tuple[str, ...]
    checks: tuple[GroupCheck, ...]


type Assertion = (
    ThresholdAssertion
    | ChangeAssertion
    | FreshnessAssertion
    | SchemaAssertion
    | GroupEvolutionAssertion
    | GroupByAssertion
)


def require_number(value: object, null_cause: str = _NO_VALUES) -> float:
    """Return `value` as a finite int or float. Raises `OdpError` for any other value, which could pass a threshold."""
    if value is None:
        raise OdpError(f"the metric is NULL, so nothing was checked: {null_cause}.")
    if not isinstance(value, int | float | Decimal):
        raise OdpError(f"the metric is {value}, which is not a number.")
    if not math.isfinite(value):
        raise OdpError(f"the metric is {value}: the column contains NaN or infinity.")
    is_integer = isinstance(value, int) or (isinstance(value, Decimal) and value == int(value))
    return int(value) if is_integer else float(value)


def _convert_to_instant(value: date) -> datetime:
    timestamp = value if isinstance(value, datetime) else datetime.combine(value, time.min)
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _filter_by_patterns(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    globs = [pattern.lower().replace("[", "[[]").replace("%", "*") for pattern in patterns]
    return [name for name in names if any(fnmatchcase(name.lower(), glob) for glob in globs)]


def _compare_schemas(previous: Mapping[str, str], current: Mapping[str, str]) -> dict[ChangeType, list[str]]:
    previous_indexes = {name: index for index, name in enumerate(previous)}
    return {
        "added": [name for name in current if name not in previous],
        "deleted": [name for name in previous if name not in current],
        "changed type": [name for name, data_type in current.items() if previous.get(name, data_type) != data_type],
        "moved": [name for index, name in enumerate(current) if previous_indexes.get(name, index) != index],
    }


def _summarize_violations(violations: Mapping[Severity, Violations], *, is_pending: bool) -> Evaluation:
    entries = [
        (severity, label, names)
        for severity in SEVERITIES
        for label, names in violations.get(severity, {}).items()
        if names
    ]
    if not entries:
        return Evaluation("pending" if is_pending else "pass", 0)
    message = "; ".join(f"{label}: {format_list(names)}" for _, label, names in entries)
    return Evaluation(entries[0][0], sum(len(names) for _, _, names in entries), message)
