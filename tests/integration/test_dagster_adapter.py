"""What execution does without Dagster, and what the adapter adds."""

import re
import shutil
from contextlib import nullcontext
from pathlib import Path

import dagster
import pytest

import odp
from odp.execution.attempt import RunContext
from odp.execution.runner import execute_asset
from odp.execution.stored_state import open_draft
from odp.execution.template_values import RunValues
from odp.orchestration.event_log_internals import optimize_event_log
from odp.orchestration.loading import load_manifest
from odp.state.asset_state import AssetState


def add_asset_of_each_status(project):
    project.add_values("published", "n", [(1,)])
    project.add_checks("published", [{"row_count": {"warn": "when = 1"}}])
    project.add_asset("blocked", "shell_command", command="true")
    project.add_checks("blocked", "checks:\n  - own = 1: {own query: SELECT 0}\n")
    project.add_transform("skipped", "SELECT 1", {"depends_on": "blocked"})
    project.add_asset("failed", "shell_command", {"retries": {"max_retries": 3, "delay": 0.01}}, command="false")


def test_execute_asset_returns_every_outcome(project):
    add_asset_of_each_status(project)
    manifest, log_lines = load_manifest(project.root / "odp_config"), []

    def get_status(key, run_id, **options):
        values = RunValues(manifest.project, manifest.project.assets[key], run_id)
        return execute_asset(RunContext(manifest.catalog, values, log=log_lines.append, **options)).status

    keys = ["published", "blocked", "skipped", "failed"]
    assert [get_status(key, "first") for key in keys] == keys
    assert get_status("published", "second", only_changed=True) == "unchanged"
    assert log_lines == [
        f"Attempt {number} failed; retrying in {delay} s: the command exited with status 1."
        for number, delay in enumerate([0.01, 0.02, 0.04], 1)
    ]
    manifest.catalog.release_locks()


def test_results_from_other_processes_equal_those_from_threads(project):
    add_asset_of_each_status(project)
    expected = project.run_assets()
    project.config["execution"] = {"executor": "multiprocess", "max_concurrent": 2}
    project.save_config()

    assert expected.statuses == {key: key for key in ["published", "blocked", "skipped", "failed"]}
    assert project.wait_for_command(project.start_command("run", "--json")).json == expected.json


def test_parent_metadata_needs_no_run_history(project):
    project.add_transform("days", "FROM range(day(DATE '{{context.partition_key}}'))")
    project.add_transform("same_day", "SELECT {{days.row_count}} AS n")
    project.add_transform("month", "SELECT {{days.row_count}} AS n")
    project.add_transform("latest", "SELECT {{days.row_count}} AS n")
    project.add_partitions("days", "same_day", start="2026-01-01", schedule_type="DAILY")
    project.add_partitions("month", start="2026-01-01", schedule_type="MONTHLY")
    project.run_assets("days", "--from", "2026-01-30", "--to", "2026-02-01").assert_success()
    shutil.rmtree(project.root / ".odp")
    project.run_assets("same_day", "--partition", "2026-01-30").assert_success()
    project.run_assets("month", "latest", "--partition", "2026-01-01").assert_success()

    assert [project.fetch_rows(table, "n") for table in ("same_day", "month", "latest")] == [[(30,)], [(31,)], [(1,)]]


def test_template_reads_a_plugins_metadata_values(project):
    project.write_file(
        "typed_metadata.py",
        """
        import datetime
        from dagster import MetadataValue, TableColumn, TableRecord, TableSchema
        from odp import BaseTask, odp_task

        @odp_task("typed_metadata")
        class TypedMetadata(BaseTask):
            def run(self):
                return {
                    "total": MetadataValue.int(7),
                    "day": datetime.date(2026, 1, 2),
                    "rows": MetadataValue.table([TableRecord({"n": 1})]),
                    "schema": TableSchema([TableColumn("n")]),
                }
        """,
    )
    project.config["plugins"] = ["typed_metadata"]
    project.add_asset("parent", "typed_metadata")
    project.add_transform("child", "SELECT {{parent.total}} AS total, '{{parent.day}}' AS day")
    project.run_assets().assert_success()

    assert project.fetch_rows("child") == [(7, "2026-01-02")]


def test_parent_with_no_stored_publication_has_dagsters_metadata(project):
    project.add_transform("parent", "FROM range(3)")
    project.run_assets().assert_success()
    manifest = load_manifest(project.root / "odp_config")
    with open_draft(manifest.catalog, manifest.project.assets["parent"]) as draft:
        AssetState(draft.state).update_partition("", publication=None)
        draft.commit("script")
    project.add_transform("child", "SELECT {{parent.row_count}} AS n")
    project.run_assets("child").assert_success()

    assert project.fetch_rows("child") == [(3,)]


def test_mounted_project_resolves_paths_from_its_root(project, tmp_path, monkeypatch):
    (host_directory := tmp_path / "host").mkdir()
    monkeypatch.chdir(host_directory)
    project.write_file("in.csv", "n\n1\n")
    project.add_asset("loaded", "file_to_duckdb", source_file_uri="in.csv")
    project.add_transform("queried", "FROM 'in.csv' UNION ALL FROM 'i*.csv'")
    project.add_asset("copied", "duckdb_query", query="COPY (SELECT 'é' AS a, * FROM queried) TO 'out.csv'")
    project.add_asset("shell", "shell_command", {"depends_on": "copied"}, command="cp out.csv copy.csv")
    job = odp.build_definitions(project.root / "odp_config").resolve_implicit_global_asset_job_def()

    assert job.execute_in_process().success
    assert (Path.cwd(), list(host_directory.iterdir())) == (host_directory, [])
    assert (project.root / "copy.csv").read_text() == "a,n\né,1\né,1\n"
    (host_directory / "in.csv").write_text("n\n2\n")
    with pytest.raises(dagster.Failure, match=re.escape("in.csv exists in the working directory")):
        job.execute_in_process()


def test_patched_event_log_stores_what_dagsters_own_does(project, tmp_path):
    project.add_values("parent", "n", [(1,)])
    project.add_checks("parent", ["row_count = 1"])
    project.add_transform("child", "FROM parent")
    project.add_asset("failed", "shell_command", command="echo text; false")
    job = odp.build_definitions(project.root / "odp_config").resolve_implicit_global_asset_job_def()
    source = dagster.DagsterInstance.ephemeral()
    run_id = job.execute_in_process(instance=source, raise_on_error=False).run_id
    events, keys = source.all_logs(run_id), [dagster.AssetKey("parent"), dagster.AssetKey("child")]

    materializations = [event for event in events if event.asset_materialization]

    def store_events(name, patch):
        (tmp_path / name).mkdir()
        with dagster.DagsterInstance.local_temp(str(tmp_path / name)) as instance:
            log, asset_entries = instance.event_log_storage, []
            with patch(instance):
                is_patched = "store_event" in vars(log)
                # An asset's second materialization must invalidate its cached record.
                for event in [*events, *materializations]:
                    log.store_event(event)
                    asset_entries += [
                        record.asset_entry.last_materialization_record
                        for key in keys
                        for record in log.get_asset_records([key])
                    ]
            checks = log.get_asset_check_execution_history(dagster.AssetCheckKey(keys[0], "parent"), 10)
            stored = (log.get_records_for_run(run_id).records, asset_entries, [check.event for check in checks])
            return is_patched, stored

    is_patched, expected = store_events("original", nullcontext)
    assert (is_patched, len(expected[0]), all(expected)) == (False, len(events) + 2, True)
    assert store_events("patched", optimize_event_log) == (True, expected)
