"""Evaluates `CheckPlan`s: reads each metric, applies its assertion, and samples the failing rows."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from odp.checks.assertions import (
    ChangeAssertion,
    Evaluation,
    FreshnessAssertion,
    GroupByAssertion,
    GroupEvolutionAssertion,
    SchemaAssertion,
    ThresholdAssertion,
    require_number,
)
from odp.checks.history import MetricHistory
from odp.checks.metrics import MetricReader
from odp.checks.plans import CheckPlan, InvalidCheck
from odp.checks.reader import TableReader
from odp.checks.results import CheckResult
from odp.checks.samples import fetch_sample
from odp.checks.sources import QueryResult
from odp.runtime.errors import OdpError, format_list
from odp.sql.identifiers import find_name


def evaluate_checks(
    plans: Sequence[CheckPlan | InvalidCheck], reader: TableReader, history: MetricHistory
) -> list[CheckResult]:
    """Return the results in the order of `plans`. An error in one plan affects only that plan's result."""
    valid_plans = [plan for plan in plans if isinstance(plan, CheckPlan)]
    history.rename_series((plan.previous_identity, plan.identity) for plan in valid_plans if plan.previous_identity)
    metrics = MetricReader(reader, [plan.metric for plan in valid_plans])
    results = []
    for plan in plans:
        if isinstance(plan, InvalidCheck):
            results.append(_create_result(plan, Evaluation("error", message=plan.message)))
            continue
        try:
            results += _evaluate_plan(plan, metrics.read_value(plan.metric), reader, history)
        except OdpError as error:
            results.append(_create_result(plan, Evaluation("error", message=str(error))))
    return results


def _evaluate_plan(plan: CheckPlan, value: Any, reader: TableReader, history: MetricHistory) -> list[CheckResult]:
    match assertion := plan.assertion:
        case ThresholdAssertion():
            number = require_number(value)
            evaluation = Evaluation(assertion.get_outcome(number), number)
        case ChangeAssertion():
            number = require_number(value)
            history.add_measurement(plan.identity, number, assertion.baseline.measurement_count)
            evaluation = assertion.evaluate_change(number, history.get_baseline(plan.identity, assertion.baseline))
        case FreshnessAssertion():
            evaluation = assertion.evaluate_age(value, datetime.now(UTC))
        case SchemaAssertion():
            previous_columns = _record_schema(history, plan.identity, value.columns) if assertion.uses_history else None
            is_same_type = reader.get_source(value.source).is_same_type
            evaluation = assertion.evaluate_schema(dict(value.columns), previous_columns, is_same_type)
        case GroupEvolutionAssertion():
            previous_groups = _record_value(history, plan.identity, value) if assertion.uses_history else None
            evaluation = assertion.evaluate_groups(value, previous_groups)
        case GroupByAssertion():
            return _evaluate_group_rows(assertion, value, plan.location.line)
    result = _create_result(plan, evaluation)
    if plan.failing_rows and result.outcome in ("warn", "fail"):
        result.sample = fetch_sample(plan.failing_rows, reader)
    return [result]


def _create_result(plan: CheckPlan | InvalidCheck, evaluation: Evaluation) -> CheckResult:
    return CheckResult(
        plan.location.line, plan.name, evaluation.outcome, evaluation.value, plan.threshold_text, evaluation.message
    )


def _record_value(history: MetricHistory, identity: str, value: object) -> Any:
    """Add `value` to the history, and return the previous value, or None."""
    history.add_measurement(identity, value)
    return history.get_last_value(identity)


def _record_schema(history: MetricHistory, identity: str, columns: Sequence[tuple[str, str]]) -> dict[str, str] | None:
    """Add `columns` to the history, and return the previous types by column name, or None."""
    previous = _record_value(history, identity, [{"name": name, "type": data_type} for name, data_type in columns])
    return None if previous is None else {column["name"]: column["type"] for column in previous}


def _evaluate_group_rows(assertion: GroupByAssertion, groups: QueryResult, line: int) -> list[CheckResult]:
    """Return a result for each check of `assertion` on each row of `groups`."""

    def get_column_index(name: str) -> int:
        if not (column := find_name(name, groups.columns)):
            raise OdpError(f"the query has no column {name}. It has: {format_list(groups.columns)}.")
        return groups.columns.index(column)

    key_indexes = [get_column_index(name) for name in assertion.key_columns]
    results = []
    for check in assertion.checks:
        value_index = get_column_index(check.column)
        for row in groups.rows:
            name = f"{check.name} [{','.join(str(row[index]) for index in key_indexes)}]"
            try:
                number = require_number(row[value_index], "the query returned NULL for this group")
            except OdpError as error:
                results.append(CheckResult(line, name, "error", None, check.threshold_text, str(error)))
            else:
                outcome = check.thresholds.get_outcome(number)
                results.append(CheckResult(line, name, outcome, number, check.threshold_text))
    return results
