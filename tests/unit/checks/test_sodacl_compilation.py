"""SodaCL to `CheckPlan`s or load errors. The cases are in `fixtures/`."""

import pickle
from dataclasses import fields, is_dataclass

import pytest
from check_support import compile_checks, create_context, parametrize_cases, parse_suite, write_case, write_checks

from odp.runtime.errors import InvalidProject


@pytest.fixture(scope="module")
def context():
    return create_context("CREATE TABLE t (n INTEGER, s VARCHAR, d DATE); CREATE TABLE u (n INTEGER)")


def serialize_value(value):
    """Return `value` as it appears in a fixture file: without defaults, source names or line breaks."""
    if is_dataclass(value):
        names = [field.name for field in fields(value) if getattr(value, field.name) != field.default]
        return {
            type(value).__name__: {name: serialize_value(getattr(value, name)) for name in names if name != "source"}
        }
    if isinstance(value, tuple):
        return list(map(serialize_value, value))
    return " ".join(value.split()) if isinstance(value, str) else value


@parametrize_cases("plans.yaml")
def test_check_compiles_to_expected_plan(case, context, tmp_path):
    [plan] = compile_checks(write_case(tmp_path, case), context)
    expected = {name: value for name, value in case.items() if name not in ("check", "file")}

    assert {name: serialize_value(getattr(plan, name)) for name in expected} == expected
    # Only a plan without mutable parts is hashable.
    assert {pickle.loads(pickle.dumps(plan))} == {plan}
    assert b"soda" not in pickle.dumps(plan)


@parametrize_cases("load_errors.yaml")
def test_invalid_check_is_a_load_error(case, tmp_path):
    with pytest.raises(InvalidProject) as raised:
        parse_suite(write_case(tmp_path, case))

    assert str(raised.value).splitlines() == [f"t.yml:{error}" for error in case["errors"]]


@pytest.mark.parametrize(
    ("check", "expected_ids"),
    [
        ("missing_count(s) = 0", [4, 5]),
        ("missing_percent(s) = 0: {filter: t.n > 0}", [4]),
        ("invalid_count(s) = 0: {valid values: [a], include null: true}", [3, 4, 5, 6]),
        ("failed rows: {fail condition: 's::INT > 0', filter: id = 6}", [6]),
        ("duplicate_count(n) = 0", [1, 2, 3]),
        ("duplicate_percent(n, s) = 0", [1, 2]),
        ("duplicate_count(n) = 0: {filter: id > 1}", [2, 3]),
        ("values in (n) must exist in u (n)", [6]),
        ("values in (n, s) must exist in u (n, s)", [3, 4, 6]),
        ("values in (n, s) must not exist in u (n, s)", [1, 2]),
    ],
)
def test_row_predicate_selects_the_failing_rows(check, expected_ids, tmp_path):
    context = create_context("""
        CREATE TABLE t (id INTEGER, n INTEGER, s VARCHAR);
        INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'a'), (3, 1, 'b'), (4, 2, NULL), (5, NULL, NULL), (6, 3, '7');
        CREATE TABLE u AS FROM (VALUES (1, 'a'), (2, NULL), (NULL, 'b')) v(n, s)""")
    [plan] = compile_checks(write_checks(tmp_path, check), context)
    predicate_sql = f"FROM {plan.row_predicate.relation} WHERE {plan.row_predicate.condition}"

    for sql in (predicate_sql, plan.failing_rows.sql):
        assert sorted(row[0] for row in context.run_query(sql).rows) == expected_ids
