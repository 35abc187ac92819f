"""The plain data that crosses the boundary to Soda."""

from dataclasses import dataclass

from odp.checks.assertions import Baseline, ThresholdAssertion

type ColumnRuleValue = str | int | bool | tuple[str, ...]


@dataclass(frozen=True)
class ParsedMetricCheck:
    thresholds: ThresholdAssertion
    # These two are set for `change … for`.
    baseline: Baseline | None = None
    is_percent_change: bool = False


@dataclass(frozen=True)
class ColumnMetric:
    """The inputs from which Soda generates the SQL of a metric on one column."""

    metric: str
    column_sql: str
    # The check's missing and validity keys with their values. Listed values and bounds are SQL literals.
    column_rules: tuple[tuple[str, ColumnRuleValue], ...] = ()
    # The second argument of `percentile` and `percentile_disc`.
    fraction: float | None = None
