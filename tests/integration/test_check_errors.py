"""A check that raises at run time does not make odp evaluate the asset's query again."""

import signal

import duckdb
import pytest

from odp.catalogs.fault_points import FaultPoint
from odp.execution import pipeline
from odp.testing.processes import ForkedRun

RAISING_CHECKS = [{"failed rows": {"name": f"cast {n}", "fail condition": f"v::INT = {n}"}} for n in range(3)]
ERRORS = [("error", None)] * 3


@pytest.fixture
def staged_assets(monkeypatch):
    """The key of each asset that was staged, once for each time."""
    keys, stage_output = [], pipeline._stage_output

    def record_staging(attempt, draft, output):
        keys.append(attempt.context.asset.key)
        return stage_output(attempt, draft, output)

    monkeypatch.setattr(pipeline, "_stage_output", record_staging)
    return keys


def list_stored_tables(project):
    with duckdb.connect(project.root / "data/warehouse.duckdb", read_only=True) as connection:
        query = "SELECT table_name FROM duckdb_tables() WHERE schema_name <> '_odp' ORDER BY 1"
        return [name for (name,) in connection.execute(query).fetchall()]


@pytest.mark.parametrize(
    ("params", "row_counts"),
    [
        ({}, [1, 1, 1]),
        ({"strategy": "append"}, [1, 2, 3]),
        ({"strategy": "merge", "unique_key": "id"}, [1, 1, 1]),
        ({"strategy": "scd2", "unique_key": "id"}, [1, 2, 3]),
    ],
    ids=["replace", "append", "merge", "scd2"],
)
def test_query_is_evaluated_once(project, staged_assets, params, row_counts):
    (project.root / "data").mkdir()
    duckdb.connect(project.root / "data/warehouse.duckdb").execute(
        "CREATE SEQUENCE evaluations; CREATE MACRO count_evaluation() AS nextval('evaluations')"
    ).close()
    project.add_checks("t", [*RAISING_CHECKS, "row_count > 0"], blocking=False)
    for run_number, row_count in enumerate(row_counts, 1):
        added_column = ", 1 AS added" * (run_number == 3)
        project.add_transform("t", f"SELECT 1 AS id, 'x' AS v, count_evaluation() AS n{added_column}", **params)

        assert project.run_assets().assert_success().outcomes == [*ERRORS, ("pass", row_count)]
        assert project.fetch_query("SELECT count(*), max(n) FROM t") == [(row_count, run_number)]
    assert (staged_assets, list_stored_tables(project)) == (["t"] * 3, ["t"])


def test_blocked_table_leaves_no_staging_table(project):
    project.add_values("t", "v", [("5",)])
    project.add_checks("t", RAISING_CHECKS)
    project.run_assets().assert_success()
    project.add_values("t", "v", [("x",)])

    assert project.run_assets().statuses == {"t": "blocked"}
    assert (list_stored_tables(project), project.fetch_rows("t")) == (["t"], [("5",)])


def test_export_with_a_volatile_filter(stored_project, staged_assets):
    project = stored_project
    project.add_transform("t", "SELECT 'x' AS v, DATE '2020-01-01' AS d")
    project.add_asset(
        "out", "duckdb_table_to_file", source_table_id="t", where="d < current_date", destination_file_uri="out.csv"
    )
    project.add_checks("out", [*RAISING_CHECKS, "row_count = 1"], blocking=False)

    assert project.run_assets().assert_success().outcomes == [*ERRORS, ("pass", 1)]
    assert project.run_command("check", "--json").outcomes == [*ERRORS, ("pass", 1)]
    assert ((project.root / "out.csv").read_text(), staged_assets) == ("v,d\nx,2020-01-01\n", ["t", "out"])


def test_script_is_staged_again(project):
    project.add_asset("t", "duckdb_query", query="CREATE OR REPLACE TABLE t AS SELECT 'x' AS v")
    project.add_checks("t", [*RAISING_CHECKS, "row_count = 1"], blocking=False)

    assert project.run_assets().assert_success().outcomes == [*ERRORS, ("pass", 1)]
    assert project.fetch_rows("t") == [("x",)]


@pytest.mark.parametrize("command", [("query", "SELECT 1"), ("run", "other")], ids=["query", "run"])
def test_next_command_drops_the_staging_table_of_a_killed_run(project, command):
    project.add_values("other", "n", [(1,)])
    project.add_values("t", "n", [(1,)])
    project.add_checks("t", ["row_count = 1"])
    project.run_assets().assert_success()
    project.add_values("t", "n", [(2,)])
    killed_run = ForkedRun(project, "t", kill_index=0)
    assert (killed_run.wait_for_result().code, killed_run.reached_points) == (
        -signal.SIGKILL,
        [FaultPoint.SAVEPOINT_CREATED],
    )
    assert len(list_stored_tables(project)) == 3
    project.run_command(*command).assert_success()

    assert (list_stored_tables(project), project.fetch_rows("t")) == (["other", "t"], [(1,)])


def test_renamed_staging_table_is_replayed_from_the_write_ahead_log(project):
    project.add_checks("t", ["row_count = 1"])
    for value in (1, 2):
        project.add_transform("t", f"SELECT {value} AS n", {"description": "Numbers"})
        killed_run = ForkedRun(project, kill_index=2)
        killed_run.wait_for_result()

        assert killed_run.reached_points[-1] == FaultPoint.COMMIT_STORED
        assert (list_stored_tables(project), project.fetch_rows("t")) == (["t"], [(value,)])
