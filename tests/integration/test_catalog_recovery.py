"""Interrupted and rejected commits of a catalog of files, and the versions that vacuum retains."""

import json
import os
import re
import time

import deltalake
import pytest

from odp.catalogs.delta import DeltaFormat
from odp.catalogs.fault_points import FaultPoint
from odp.testing import Project
from odp.testing.processes import ForkedRun

DAY_SECONDS = 86_400


@pytest.fixture
def lake(tmp_path):
    return Project(tmp_path / "project", {"type": "local"})


def kill_after_first_table(project):
    """Kill a run that commits two Delta tables, after it has applied one."""
    run = ForkedRun(project, kill_index=4)
    run.wait_for_result()
    assert run.reached_points[-2:] == [FaultPoint.JOURNAL_APPENDED, FaultPoint.TABLE_APPLIED]


def test_query_completes_the_interrupted_commit_of_nested_tables(lake):
    lake.add_asset("raw/o", "dlt", source_module="source.o")
    source = "def o():\n    yield [{{'id': id, 'lines': [{{'n': 1}}]}} for id in range({})]"
    lake.write_file("source.py", source.format(2))
    lake.run_assets().assert_success()
    lake.write_file("source.py", source.format(5))
    kill_after_first_table(lake)

    assert lake.fetch_query("SELECT count(*) FROM raw.o__lines") == [(5,)]
    assert lake.fetch_query("SELECT count(*) FROM raw.o JOIN raw.o__lines l ON l._dlt_parent_id = o._dlt_id") == [(5,)]


def test_query_completes_the_interrupted_commit_of_a_script(lake):
    lake.add_asset("a", "duckdb_query", query="CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS SELECT 2 AS n")
    kill_after_first_table(lake)

    assert (lake.fetch_rows("b"), lake.fetch_rows("a")) == ([(2,)], [(1,)])


@pytest.mark.parametrize(
    "columns", ['1 AS "État", 2 AS "état"', "{'État': 1, 'état': 2} AS s"], ids=["table", "struct"]
)
def test_schema_that_delta_rejects_is_not_journaled(lake, columns):
    lake.add_values("t", "v", [("old",)])
    lake.run_assets().assert_success()
    lake.add_transform("t", f"SELECT {columns}")

    assert lake.run_assets().get_error("t").startswith("a Delta table cannot hold these columns: ")
    assert len(list(lake.root.glob("lake/_odp/table@main.t/*.json"))) == 1
    assert lake.fetch_rows("t") == [("old",)]
    lake.add_values("t", "v", [("new",)])
    lake.run_assets().assert_success()
    assert lake.fetch_rows("t") == [("new",)]


def test_journaled_schema_that_delta_rejects_is_rolled_back(lake, monkeypatch):
    lake.add_transform("t", "SELECT 1 AS id", strategy="append")
    lake.run_assets().assert_success()
    lake.add_transform("t", 'SELECT 2 AS id, 1 AS "État", 2 AS "état"', strategy="append")
    with monkeypatch.context() as patch:
        patch.setattr(DeltaFormat, "validate_schema", lambda *_: None)
        assert lake.run_assets().statuses == {"t": "failed"}
    assert len(list(lake.root.glob("lake/_odp/table@main.t/*.json"))) == 2
    lake.add_transform("t", "SELECT 3 AS id", strategy="append")
    lake.run_assets().assert_success()

    assert lake.fetch_rows("t") == [(1,), (3,)]


def publish_backdated_versions(project, monkeypatch, ages_in_days):
    """Publish one version of `t` for each age, whose only row is that age, and backdate its files and logs."""
    table, now = project.root / "lake/main/t", time.time()
    for version, age in enumerate(ages_in_days):
        timestamp, old_files = now - age * DAY_SECONDS, set(table.glob("*.parquet"))
        project.add_values("t", "age", [(age,)])
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda timestamp=timestamp: int(timestamp * 10**9))
            project.run_assets().assert_success()
        for path in set(table.glob("*.parquet")) - old_files:
            os.utime(path, (timestamp, timestamp))
        log = table / f"_delta_log/{version:020}.json"
        log.write_text(re.sub(r'("(?:deletionT|t)imestamp"):\d+', rf"\1:{int(timestamp * 1000)}", log.read_text()))
    deltalake.DeltaTable(table).create_checkpoint()


@pytest.mark.parametrize(
    ("ages_in_days", "arguments"), [([60, 40, 10], ["--keep-hours", "720"]), ([20, 8, 0], [])], ids=["month", "default"]
)
def test_vacuum_retains_each_version_that_was_current_in_the_period(lake, monkeypatch, ages_in_days, arguments):
    publish_backdated_versions(lake, monkeypatch, ages_in_days)

    assert lake.run_command("vacuum", *arguments).out == "Deleted 1 file.\n"
    assert lake.run_command("vacuum", *arguments).out == "Deleted 0 files.\n"
    assert lake.run_command("restore", "t", "0").err == "version 0 of t was cleared by vacuum.\n"
    lake.run_command("restore", "t", "1").assert_success()
    assert lake.fetch_rows("t") == [(ages_in_days[1],)]


def test_stored_field_names(tmp_path):
    project = Project(tmp_path / "project", {"type": "local", "file_format": "parquet"})
    project.add_values("t", "n", [(1,)])
    project.run_assets().assert_success()
    [entry] = (json.loads(path.read_text()) for path in project.root.glob("lake/_odp/table@main.t/*.json"))
    [log] = (json.loads(path.read_text()) for path in project.root.glob("lake/main/t/_odp_log/*.json"))
    [[table, commit]], [file] = entry["commits"], log["table"]["files"].values()

    assert list(entry) == ["format", "token", "base", "state", "commits", "dropped"]
    assert (table, list(commit)) == (["main", "t"], ["table", "removed", "whole", "kind"])
    assert (list(log), list(file)) == (["format", "file_format", "table"], ["size", "rows"])
    assert list(log["table"]) == ["version", "token", "columns", "files", "description", "comments"]
