"""Transforms that read their own table or a partitioned parent, through the command line."""

import subprocess
import sys

import pytest

KEY = "'{{context.partition_key}}'"
DAILY = {"start": "2026-01-01", "schedule_type": "DAILY"}


@pytest.mark.parametrize(
    ("condition", "params"),
    [
        ("id BETWEEN (SELECT max(id) FROM t) AND 3", {"strategy": "merge", "unique_key": "id"}),
        ("NOT (id <= (SELECT max(id) FROM t)) AND id <= 3", {"strategy": "append"}),
    ],
)
def test_first_run_takes_all_rows(project, condition, params):
    project.add_transform("t", f"FROM source WHERE {condition}", **params)
    for source_count, expected_count in ((0, 0), (2, 2), (2, 2), (9, 4)):
        project.add_transform("source", f"SELECT range AS id FROM range({source_count})")
        project.run_assets().assert_success()
        assert project.fetch_rows("t") == [(number,) for number in range(expected_count)]


def test_first_run_of_each_partition_takes_all_rows(project):
    project.add_values("source", "shop, id", [("a", 5), ("b", 1), ("b", 2)])
    sql = f"FROM source WHERE shop = {KEY} AND id > (SELECT max(id) FROM t WHERE _partition = {KEY})"
    project.add_transform("t", sql, strategy="append")
    project.add_partitions("t", values=["a", "b"])
    for _ in range(2):
        project.run_assets("--from", "a", "--to", "b").assert_success()

    assert project.fetch_rows("t") == [("a", 5, "a"), ("b", 1, "b"), ("b", 2, "b")]


def test_unsupported_watermark_is_a_load_error(project):
    project.add_values("source", "k, id", [(1, 1)])
    project.write_file(
        "t.sql", "SELECT source.* FROM source\nJOIN (SELECT k, max(id) m FROM t GROUP BY k) USING (k) WHERE id > m"
    )
    project.add_asset("t", "duckdb_transform", sql_file="t.sql", strategy="append")

    assert project.run_command("validate").err.strip() == (
        "t.sql:2: t: the query would return no rows while main.t is empty, "
        "because an inner join with its rows matches nothing. Use LEFT JOIN."
    )


@pytest.mark.parametrize(
    ("parent_params", "child_partitioning", "child_keys"),
    [
        ({}, DAILY, ("2026-01-01", "2026-01-03")),
        ({"partition_column": "day"}, DAILY, ("2026-01-01", "2026-01-03")),
        ({}, {"start": "2026-01", "fmt": "%Y-%m", "schedule_type": "MONTHLY"}, ("2026-01", "2026-02")),
    ],
)
def test_predicate_in_the_load_error_copies_each_row_once(project, parent_params, child_partitioning, child_keys):
    project.add_transform("parent", f"SELECT 10 AS v, {KEY}::DATE AS day", **parent_params)
    project.add_partitions("parent", **DAILY)
    project.run_assets("--from", "2026-01-01", "--to", "2026-01-03").assert_success()
    project.write_file("child.sql", "SELECT v\nFROM parent")
    project.add_asset("child", "duckdb_transform", sql_file="child.sql")
    project.add_partitions("child", **child_partitioning)
    error = project.run_command("validate").err
    assert error.startswith("child.sql:2: child: the query would copy every partition of main.parent")
    project.write_file("child.sql", f"SELECT v FROM parent {error.partition('Add: ')[2]}")
    project.run_assets("child", "--from", child_keys[0], "--to", child_keys[1]).assert_success()

    assert project.fetch_rows("child", "v") == [(10,)] * 3


def test_warm_load_does_not_import_sqlglot(project):
    project.add_transform("parent", "SELECT 1 AS id")
    sql = f"FROM parent WHERE _partition = {KEY} AND id > (SELECT max(id) FROM child)"
    project.add_transform("child", sql, strategy="append")
    project.add_partitions("parent", "child", **DAILY)
    script = "import sys; from odp.cli.main import main; print(main(['validate']), 'sqlglot' in sys.modules)"
    outputs = [subprocess.check_output([sys.executable, "-c", script], cwd=project.root, text=True) for _ in range(2)]

    assert [output.splitlines()[-1] for output in outputs] == ["0 True", "0 False"]
