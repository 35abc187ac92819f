"""Assertions applied to values, without SQL."""

import operator
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from odp.checks.assertions import (
    ChangeAssertion,
    Evaluation,
    FreshnessAssertion,
    GroupEvolutionAssertion,
    GroupRules,
    Interval,
    SchemaAssertion,
    SchemaRules,
    ThresholdAssertion,
    require_number,
)
from odp.runtime.errors import OdpError

THRESHOLDS = ThresholdAssertion(fail=Interval(gte=100), warn=Interval(gt=10))
NOW = datetime(2026, 1, 2, 12, tzinfo=UTC)
COLUMNS = {"id": "integer", "Name": "varchar"}


@pytest.mark.parametrize(("value", "expected"), [(10, "pass"), (10.001, "warn"), (99, "warn"), (100, "fail")])
def test_fail_threshold_takes_precedence(value, expected):
    assert THRESHOLDS.get_outcome(value) == expected


@pytest.mark.parametrize(("value", "expected"), [(Decimal("2.00"), 2), (Decimal("2.5"), 2.5), (2**70 + 1, 2**70 + 1)])
def test_number_is_converted_exactly(value, expected):
    assert repr(require_number(value)) == repr(expected)


@pytest.mark.parametrize(
    ("value", "message"), [(None, "NULL"), ("1", "not a number"), (float("nan"), "NaN"), (float("-inf"), "infinity")]
)
def test_value_that_is_not_a_finite_number_is_an_error(value, message):
    with pytest.raises(OdpError, match=message):
        require_number(value)


@pytest.mark.parametrize(
    ("is_percent", "value", "baseline", "expected"),
    [
        (False, 30, None, Evaluation("pending", None, "no earlier value to compare 30 with")),
        (False, 30, 15, Evaluation("warn", 15, "from 15 to 30")),
        (True, 30, 15, Evaluation("fail", 100, "from 15 to 30")),
        (True, 0, 0, Evaluation("pass", 0, "from 0 to 0")),
    ],
)
def test_change_is_relative_to_the_baseline(is_percent, value, baseline, expected):
    assert ChangeAssertion(THRESHOLDS, is_percent=is_percent).evaluate_change(value, baseline) == expected


def test_percent_change_from_zero_is_an_error():
    with pytest.raises(OdpError, match="from 0 to 1 has no percentage"):
        ChangeAssertion(THRESHOLDS, is_percent=True).evaluate_change(1, 0)


@pytest.mark.parametrize(
    ("newest_value", "expected"),
    [
        (datetime(2026, 1, 2, 11, 59), ("warn", 60)),
        (datetime(2026, 1, 2, 21, tzinfo=timezone(timedelta(hours=9))), ("pass", 0)),
        (NOW + timedelta(minutes=5), ("pass", -300)),
        (date(2026, 1, 2), ("fail", 43200)),
        (date(2026, 1, 3), ("pass", -43200)),
    ],
)
def test_age_is_measured_in_utc(newest_value, expected):
    evaluation = FreshnessAssertion("at", THRESHOLDS).evaluate_age(newest_value, NOW)

    assert (evaluation.outcome, evaluation.value) == expected


@pytest.mark.parametrize(
    ("newest_value", "message"),
    [(None, "NULL"), (5, "at is not a date"), (NOW + timedelta(minutes=6), "future"), (date(2026, 1, 4), "future")],
)
def test_value_without_an_age_is_an_error(newest_value, message):
    with pytest.raises(OdpError, match=message):
        FreshnessAssertion("at", THRESHOLDS).evaluate_age(newest_value, NOW)


def test_reference_time_may_precede_the_newest_value():
    assertion = FreshnessAssertion("at", THRESHOLDS, datetime(2026, 1, 1))

    assert assertion.evaluate_age(date(2026, 1, 2), NOW).value == -86400


@pytest.mark.parametrize(
    ("rules", "expected_message"),
    [
        ({"required_columns": ("ID", "name")}, ""),
        ({"required_columns": ("b", "a")}, "missing: a, b"),
        ({"column_types": (("ID", "date"), ("name", None), ("a", None))}, "missing: a; wrong type: id is integer"),
        ({"column_indexes": (("id", 0), ("name", 0), ("a", 2))}, "missing: a; wrong position: Name"),
        ({"forbidden_patterns": ("i", "NA%")}, "forbidden: Name"),
        (
            {"column_types": (("id", None), ("a", None)), "optional_columns": ("a",), "allows_other_columns": False},
            "unexpected: Name",
        ),
    ],
)
def test_schema_violations(rules, expected_message):
    evaluation = SchemaAssertion((SchemaRules("warn", **rules),)).evaluate_schema(COLUMNS, None, operator.eq)

    assert (evaluation.outcome, evaluation.message) == ("warn" if expected_message else "pass", expected_message)


@pytest.mark.parametrize(
    ("previous_columns", "expected"),
    [
        (None, Evaluation("pending", 0)),
        (COLUMNS, Evaluation("pass", 0)),
        ({"id": "integer"}, Evaluation("warn", 1, "added: Name")),
        ({"a": "date", "id": "date"}, Evaluation("fail", 4, "deleted: a; changed type: id; added: Name; moved: id")),
    ],
)
def test_schema_changes(previous_columns, expected):
    rule_sets = (
        SchemaRules("warn", forbidden_changes=("added", "moved")),
        SchemaRules("fail", forbidden_changes=("deleted", "changed type")),
    )

    assert SchemaAssertion(rule_sets).evaluate_schema(COLUMNS, previous_columns, operator.eq) == expected


@pytest.mark.parametrize(
    ("groups", "previous_groups", "expected"),
    [
        (["a"], None, Evaluation("pending", 0)),
        (["test 1"], None, Evaluation("fail", 2, "missing: a; forbidden: test 1")),
        (["a", "b"], ["a"], Evaluation("pass", 0)),
        (["a"], ["a", "b"], Evaluation("warn", 1, "deleted: b")),
    ],
)
def test_group_violations(groups, previous_groups, expected):
    rule_sets = (GroupRules("fail", ("a",), ("TEST%",)), GroupRules("warn", forbidden_changes=("deleted",)))

    assert GroupEvolutionAssertion(rule_sets).evaluate_groups(groups, previous_groups) == expected
