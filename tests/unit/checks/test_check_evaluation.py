"""`evaluate_checks` and the metric history, on an in-memory database."""

from datetime import UTC, datetime

import pytest
from check_support import create_context, create_reader, run_checks, write_checks

from odp.checks.assertions import EQUALS_ZERO, Baseline
from odp.checks.evaluation import evaluate_checks
from odp.checks.history import MetricHistory
from odp.checks.plans import Aggregate, CheckPlan, FailingRows, InvalidCheck
from odp.checks.results import CheckResult, Sample
from odp.checks.sources import classify_duckdb_type
from odp.runtime.errors import SourceLocation

FIRST_ENTRY = ["2026-01-01T00:00:00+00:00", "2026-01-01", 1]


def create_plan(line, expression, **fields):
    metric = Aggregate("warehouse", "t", expression)
    return CheckPlan(SourceLocation("t.yml", line), expression, metric, EQUALS_ZERO, "= 0", **fields)


def test_plans_are_evaluated_in_order_and_errors_are_isolated():
    plans = [
        create_plan(1, "min(n)"),
        create_plan(2, "max(error('invalid row'))"),
        InvalidCheck(SourceLocation("t.yml", 3), "max(x)", "t has no column x."),
        create_plan(4, "max(n)", failing_rows=FailingRows("warehouse", "FROM t WHERE n > 0", 1)),
    ]
    reader = create_reader(create_context("CREATE TABLE t AS FROM range(3) r(n)"))

    assert evaluate_checks(plans, reader, MetricHistory({})) == [
        CheckResult(1, "min(n)", "pass", 0, "= 0"),
        CheckResult(2, "max(error('invalid row'))", "error", None, "= 0", "invalid row"),
        CheckResult(3, "max(x)", "error", message="t has no column x."),
        CheckResult(4, "max(n)", "fail", 2, "= 0", sample=Sample(["n"], [["1"]])),
    ]


def test_aggregates_of_a_table_share_one_scan(tmp_path):
    context = create_context("""
        CREATE SEQUENCE row_reads;
        CREATE VIEW t AS SELECT n, DATE '2026-01-01' AS d FROM range(5) r(n) WHERE nextval('row_reads') > 0""")
    path = write_checks(
        tmp_path,
        "row_count = 5",
        "missing_percent(n) = 0",
        "invalid_count(n) = 0: {valid min: 0}",
        "schema: {fail: {when required column missing: [n]}}",
        "freshness(d, NOW) < 1d",
        "failed rows: {fail condition: n < 0}",
        "total = 10: {total expression: sum(n)}",
    )

    assert [result.outcome for result in run_checks(path, context, {})] == ["pass"] * 7
    assert context.run_query("SELECT currval('row_reads')").rows == [(5,)]


@pytest.mark.parametrize(
    ("category", "data_types"),
    [
        ("text", ["VARCHAR", "JSON", "UUID", "ENUM('a')"]),
        ("numeric", ["UTINYINT", "DECIMAL(5,2)", "DOUBLE"]),
        ("temporal", ["DATE", "TIME", "TIMETZ", "TIME_NS", "TIMESTAMP_NS", "TIMESTAMP WITH TIME ZONE"]),
        ("other", ["VARCHAR[]", "STRUCT(a INTEGER)", "BOOLEAN", "user_defined"]),
    ],
)
def test_duckdb_types_are_classified(category, data_types):
    assert list(map(classify_duckdb_type, data_types)) == [category] * len(data_types)


def test_renamed_series_moves_only_when_saved():
    series = {"old": [FIRST_ENTRY]}
    history = MetricHistory(series, "", datetime(2026, 1, 2, tzinfo=UTC))
    history.rename_series([("old", "new")])
    history.add_measurement("new", 2)
    assert (history.get_baseline("new", Baseline()), list(series)) == (1, ["old"])
    history.save_measurements()

    assert series == {"new": [FIRST_ENTRY, ["2026-01-02T00:00:00+00:00", "2026-01-02", 2]]}


def test_schema_is_stored_in_the_released_format(tmp_path):
    series, path = {}, write_checks(tmp_path, "schema: {warn: {when schema changes: any}}")
    run_checks(path, create_context("CREATE TABLE t (Id INTEGER)"), series)
    [[(_, _, value)]] = series.values()

    assert value == [{"name": "Id", "type": "integer"}]
