"""SQL analysis, binding and rendering, without a project."""

from pathlib import Path

import duckdb
import pytest
import yaml

from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.analysis import analyze_sql, format_subquery
from odp.sql.binding import Binding, bind_query
from odp.sql.identifiers import TableId, split_name
from odp.sql.resolver import RelationResolver, format_empty_relation, render_query
from odp.sql.statements import is_read_only, split_statements
from odp.sql.templates import render_sql

DEFAULT_FIELDS = {
    **{name: [] for name in ("reads", "creates", "files_read", "objects_defined", "dynamic_read_lines")},
    "fault": None,
    "is_query": True,
    "volatile": False,
    "has_side_effects": False,
}


def parametrize_cases(file_name):
    cases = yaml.safe_load((Path(__file__).parent / "fixtures" / file_name).read_text())
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["sql"][:60])


@parametrize_cases("analysis.yaml")
def test_analysis(case):
    analysis = analyze_sql(case["sql"], "duckdb")
    actual = {name: getattr(analysis, name) for name in DEFAULT_FIELDS} | {
        "sql": case["sql"],
        "fault": analysis.fault and list(analysis.fault),
        "reads": [str(TableId.from_parts(reference.parts)) for reference in analysis.reads],
        "creates": list(map(str, analysis.creates)),
        "files_read": sorted(analysis.files_read),
        "objects_defined": [f"{name.schema}.{name.name}" for name in analysis.objects_defined],
    }

    assert actual == DEFAULT_FIELDS | case


@parametrize_cases("binding.yaml")
def test_binding(case):
    expected = Binding(case.get("columns"), tuple(case.get("unknown_column", ())) or None)

    assert bind_query(case["sql"], {TableId("main", "known"): ["id", "price"]}) == expected


@pytest.mark.parametrize("suffix", ["", " -- it's", "; -- don't", ";; /* a ** /* b */ ' */ ;\n", " /* ; */"])
def test_subquery_accepts_any_terminator(suffix):
    assert duckdb.execute(f"FROM {format_subquery(f"SELECT 'é;' AS text{suffix}")}").fetchall() == [("é;",)]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("FROM t", True),
        ("PIVOT t ON a", True),
        ("EXPLAIN (SELECT 1)", True),
        ("EXPLAIN ANALYZE (SELECT 1)", True),
        ("EXPLAIN (ANALYZE, FORMAT json) FROM t", True),
        ("EXPLAIN (ANALYZE) COPY (SELECT 1) TO 'a.csv'", False),
        ("/* select */ EXPLAIN /* select */ ANALYZE COPY t TO 'a.csv'", False),
        ("EXPLAIN ANALYZE WITH a AS (SELECT 1) INSERT INTO t FROM a", False),
        ("WITH a AS (DELETE FROM t RETURNING *) FROM a", False),
        ("COPY (PIVOT t ON a) TO 'a.csv'", False),
    ],
)
def test_is_read_only(sql, expected):
    assert [is_read_only(statement) for statement in split_statements(sql)] == [expected]


@pytest.mark.parametrize(
    "prefix", ["/* a /* b */ -- isn't\n c */", "-- é's\n", "$tag1$'$tag1$ AS a,", "E'\\'' AS a,", '1 AS "\'é",']
)
def test_template_value_is_a_literal_after_any_token(prefix):
    sql = render_sql(f"SELECT {prefix} {{{{v}}}}, '{{{{v}}}}'", lambda _: "40 + '2'")

    assert duckdb.execute(sql).fetchone()[-2:] == ("40 + '2'", "40 + '2'")


def test_render_query_replaces_only_resolved_tables():
    resolver = RelationResolver({TableId("r", "a"): format_empty_relation({"n": "INTEGER"})})
    relation = '(SELECT NULL::INTEGER AS "n" WHERE false)'

    assert (
        render_query("WITH a AS (FROM R.A) SELECT 'r.a' FROM a, r.a AS x, r.b -- r.a", resolver)
        == f"WITH a AS (FROM {relation} \"A\") SELECT 'r.a' FROM a, {relation} AS x, r.b -- r.a"
    )


def test_without_hugeint_keeps_names_and_enum_values():
    data_type = "STRUCT(HUGEINT UHUGEINT[], \"a HUGEINT\" HUGEINT, b ENUM('HUGEINT'))"

    assert (
        engine.replace_hugeint(data_type)
        == "STRUCT(HUGEINT DECIMAL(38,0)[], \"a HUGEINT\" DECIMAL(38,0), b ENUM('HUGEINT'))"
    )


def test_split_name():
    assert split_name('my-db."a.""b""".`c d`') == ("my-db", 'a."b"', "c d")
    for text in ("", "a.", ".a", "a b", '"a', '"a"b', '""', "a;b", 'a"b"'):
        with pytest.raises(OdpError, match="is not a name"):
            split_name(text)
