"""Data that fails a blocking check is never published."""

import json
import threading

import dagster
import duckdb
import pytest

from odp.orchestration.definitions import create_definitions
from odp.orchestration.loading import load_manifest

CHECKS = {
    "pass": ("max(price) < 100", True, "published", 0),
    "warn": ({"max(price)": {"warn": "when > 15"}}, True, "published", 0),
    "fail": ("max(price) < 15", True, "blocked", 1),
    "error": ("max(cost) < 15", True, "blocked", 1),
    "not blocking": ("max(price) < 15", False, "published", 0),
}


def set_price(project, kind, price):
    project.write_file("in.csv", f"price\n{price}\n")
    project.write_file("source.py", f"def sales():\n    yield {{'price': {price}}}\n")
    project.add_values("base", "price", [(price,)])
    task_type, params = {
        "file": ("file_to_duckdb", {"source_file_uri": "in.csv"}),
        "harvest": ("dlt", {"source_module": "source.sales"}),
        "transform": ("duckdb_transform", {"sql": "FROM base"}),
        "query": ("duckdb_query", {"query": "CREATE OR REPLACE TABLE s.sales AS FROM base"}),
        "export": ("duckdb_table_to_file", {"source_table_id": "base", "destination_file_uri": "out/sales.json"}),
    }[kind]
    project.add_asset("s/sales", task_type, **params)


@pytest.mark.parametrize("outcome", CHECKS)
@pytest.mark.parametrize("kind", ["file", "harvest", "transform", "query", "export"])
def test_outcome_decides_what_is_published(project, kind, outcome):
    check, blocking, status, code = CHECKS[outcome]
    set_price(project, kind, 10)
    project.add_transform("child", "SELECT 1", {"depends_on": "s/sales"})
    project.run_assets().assert_success()
    set_price(project, kind, 20)
    project.add_checks("s/sales", [check], blocking=blocking)
    reply = project.run_assets()

    assert (reply.code, reply.statuses) == (
        code,
        {"base": "published", "s/sales": status, "child": "skipped" if code else "published"},
    )
    assert reply.outcomes[0][0] == outcome.replace("not blocking", "fail")
    if kind == "export":
        assert [path.name for path in (project.root / "out").iterdir()] == ["sales.json"]
    price = project.fetch_query(f"SELECT price FROM {'"out/sales.json"' if kind == 'export' else 's.sales'}")
    assert price == [(10 if code else 20,)]


def test_json_output_is_all_that_is_printed(project):
    project.add_asset("noisy", "shell_command", command="echo hello")
    project.add_values("marts/revenue", "n", [(1,), (2,)])
    project.add_checks("marts/revenue", "checks for marts.revenue:\n  - row_count > 0\n")

    assert json.loads(
        project.wait_for_command(project.start_command("run", "--json", "key:marts/*", "noisy")).assert_success().out
    ) == {
        "assets": {"noisy": {"status": "published", "rows": None}, "marts/revenue": {"status": "published", "rows": 2}},
        "checks": [
            {
                "asset": "marts/revenue",
                "file": "soda/scans/revenue.yml",
                "line": 2,
                "name": "row_count > 0",
                "outcome": "pass",
                "value": 2,
            }
        ],
    }


def test_second_connection_never_sees_blocked_rows(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.add_values("t", "n", [(1,)])
    project.add_checks("t", ["max(n) < 10"])
    project.run_assets().assert_success()
    project.add_transform("t", "FROM range(3_000_000) t(n)")
    manifest = load_manifest(project.root / "odp_config")
    row_counts, done = set(), threading.Event()

    def poll_row_count():
        with manifest.catalog.open_connection([]) as connection:
            while not done.is_set():
                row_counts.update(connection.execute("SELECT count(*) FROM t").fetchall())

    (poller := threading.Thread(target=poll_row_count, daemon=True)).start()
    result = (
        create_definitions(manifest).resolve_implicit_global_asset_job_def().execute_in_process(raise_on_error=False)
    )
    done.set()
    poller.join()

    assert row_counts == {(1,)}
    assert result.get_asset_materialization_events() == []
    assert [(item.passed, item.severity.value) for item in result.get_asset_check_evaluations()] == [(False, "ERROR")]


def test_warning_is_a_failed_check_of_severity_warn(project, materialize):
    project.add_values("t", "n", [(1,)])
    project.add_checks("t", [{"row_count": {"warn": "when = 1"}}])
    result = materialize(project)

    assert result.success
    assert [(item.check_name, item.passed, item.severity.value) for item in result.get_asset_check_evaluations()] == [
        ("t", False, "WARN")
    ]


def test_deselecting_a_check_does_not_bypass_it(project, materialize):
    project.add_values("t", "n", [(1,)])
    project.add_checks("t", ["row_count > 1"])
    result = materialize(project, dagster.AssetSelection.all().without_checks())

    assert not result.success
    assert "does not exist" in project.run_command("query", "FROM t").err


def test_check_alone_sees_what_is_published_and_writes_nothing(project):
    project.add_values("t", "n, code", [(1, "007")])
    project.add_asset("out", "duckdb_table_to_file", source_table_id="t", destination_file_uri="out.csv")
    project.run_assets().assert_success()
    project.add_values("t", "n, code", [(2, "x")])
    project.add_checks("t", ["max(n) = 2"], blocking=False)
    project.add_checks("out", ["max(n) = 1", "min_length(code) = 3"])
    reply = project.run_command("check", "--json")

    assert (reply.code, reply.outcomes) == (1, [("fail", 1), ("pass", 1), ("pass", 3)])
    assert project.fetch_rows("t") == [(1, "007")]


def test_failed_statement_undoes_the_whole_query(project):
    project.add_asset(
        "q", "duckdb_query", query="BEGIN; CREATE OR REPLACE TABLE t AS SELECT 1 a; SELECT a FROM t; COMMIT;"
    )
    assert project.run_assets().assert_success().json["assets"] == {"q": {"status": "published", "rows": 1}}
    project.add_asset("q", "duckdb_query", query="CREATE OR REPLACE TABLE t AS SELECT 2 a; SELECT 'x'::INT FROM t")

    assert "Could not convert" in project.run_assets().get_error("q")
    assert project.fetch_rows("t") == [(1,)]


@pytest.mark.parametrize(
    ("task_type", "params"),
    [
        ("shell_command", {"command": "cp in.csv out.csv"}),
        ("duckdb_query", {"query": "COPY (FROM 'in.csv') TO 'out.csv'"}),
    ],
)
def test_external_write_blocks_children_until_its_check_passes(project, task_type, params):
    project.write_file("in.csv", "n\n-1\n")
    project.add_asset("copy", task_type, **params)
    project.add_checks("copy", "checks:\n  - failed rows:\n      fail query: FROM 'out.csv' WHERE n < 0\n")
    project.add_asset("child", "file_to_duckdb", {"depends_on": "copy"}, source_file_uri="out.csv")
    assert project.run_assets().statuses == {"copy": "blocked", "child": "skipped"}
    later = project.run_assets("child")
    assert (later.code, later.statuses) == (1, {"child": "skipped"})
    project.write_file("out.csv", "n\n1\n")
    project.run_command("check").assert_success()

    assert project.run_assets("child").statuses == {"child": "published"}


def test_external_table_is_read_and_checked(project):
    (project.root / "data").mkdir()
    with duckdb.connect(project.root / "data/warehouse.duckdb") as connection:
        connection.execute("CREATE SCHEMA old; CREATE TABLE old.t AS SELECT 1 AS n")
    project.add_asset("old/t", "external")
    project.add_transform("new", "FROM old.t")
    assert project.run_assets().statuses == {"new": "published"}
    project.add_checks("old/t", ["min(n) > 1"])

    assert project.run_assets().statuses == {"old/t": "blocked", "new": "skipped"}


def test_steps_run_concurrently_and_keep_their_own_results(project):
    # Each step waits until all have started, so the run ends only if they overlap.
    project.write_file(
        "meet.py",
        """
        import threading
        barrier = threading.Barrier(6)
        def rows(n):
            barrier.wait(60)
            return [{"n": n}]
    """,
    )
    for n in range(6):
        project.add_asset(f"new{n % 2}/t{n}", "python", function="meet:rows", arguments={"n": n})
        project.add_checks(f"new{n % 2}/t{n}", [f"max({'nope' if n % 2 else 'n'}) = {n}"] * 20)

    assert project.run_assets().outcomes == [
        (("error", None) if n % 2 else ("pass", n)) for n in range(6) for _ in range(20)
    ]
