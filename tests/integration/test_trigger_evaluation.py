"""Schedules, sensors and eager conditions, evaluated in this process."""

import json
import os
from datetime import UTC, datetime, timedelta

import dagster
import pytest

import odp


def add_job(project, trigger_type, **params):
    trigger = {"trigger_id": "trigger", "trigger_type": trigger_type, "params": params}
    project.workflow["jobs"] = [{"job_id": "job", "asset_selection": "t", "triggers": [trigger]}]
    project.save_config()


def evaluate_sensor(project, cursor=None):
    definitions = odp.build_definitions(project.root / "odp_config")
    context = dagster.build_sensor_context(dagster.DagsterInstance.ephemeral(), cursor, definitions=definitions)
    return definitions.resolve_sensor_def("trigger").evaluate_tick(context)


def write_inbox_file(project, name, modification_time=1_000_000):
    os.utime(project.write_file(f"inbox/{name}", "n\n1\n"), (modification_time, modification_time))


@pytest.mark.parametrize(
    ("params", "second_start", "key"),
    [
        ({"cron_schedule": "0 */6 * * *"}, "2026-01-01 06:00:00", "2026-01-01"),
        ({"schedule_type": "HOURLY", "fmt": "%Y%m%d"}, "2026-01-01 01:00:00", "20260101"),
        ({"schedule_type": "DAILY", "fmt": "%j"}, "2027-01-01 00:00:00", "001"),
    ],
)
def test_windows_with_the_same_key_are_rejected(project, params, second_start, key):
    project.add_transform("t", "SELECT 1")
    project.add_partitions("t", start="2026-01-01", **params)
    result = project.run_command("validate")

    assert (result.code, result.err.partition(": ")[2]) == (
        2,
        f"the windows that start at 2026-01-01 00:00:00 and {second_start} have the same key, {key}. "
        'Set a fmt that distinguishes them, such as "%Y-%m-%d-%H:%M".\n',
    )
    project.workflow["partitions"].clear()
    project.add_partitions("t", start="2026-01-01", **params | {"fmt": "%Y-%m-%d-%H:%M"})
    project.run_command("validate").assert_success()


@pytest.mark.parametrize(("end_offset", "expected"), [(1, "2026-03-09"), (5, "2026-03-09"), (-1, "2026-03-08")])
def test_schedule_requests_no_open_window(project, end_offset, expected):
    project.add_transform("t", "SELECT 1")
    project.add_partitions("t", start="2026-01-01", schedule_type="DAILY", end_offset=end_offset)
    add_job(project, "schedule", schedule_kind="partition")
    repository = odp.build_definitions(project.root / "odp_config").get_repository_def()
    context = dagster.build_schedule_context(
        scheduled_execution_time=datetime(2026, 3, 10, tzinfo=UTC), repository_def=repository
    )

    tick = repository.get_schedule_def("trigger").evaluate_tick(context)
    assert [request.partition_key for request in tick.run_requests] == [expected]


def test_file_whose_key_is_no_partition_is_deferred(project):
    project.add_asset("t", "file_to_duckdb", source_file_uri="{{sensor.file_uri}}")
    project.add_partitions("t", start="2026-01-01", end="2026-01-03", schedule_type="DAILY")
    sensor_params = {"uri": "inbox/*.csv", "partition_pattern": r"(\d{4}-\d\d-\d\d)"}
    add_job(project, "sensor", sensor_kind="file_sensor", sensor_params=sensor_params)
    for key in ("2026-01-02", "2026-01-03", "2026-13-45"):
        write_inbox_file(project, f"{key}.csv")
    first_tick = evaluate_sensor(project)
    project.workflow["partitions"][0]["params"]["end"] = "2026-01-04"
    project.save_config()
    second_tick = evaluate_sensor(project, first_tick.cursor)

    assert [request.partition_key for request in first_tick.run_requests] == ["2026-01-02"]
    assert [request.partition_key for request in second_tick.run_requests] == ["2026-01-03"]
    assert evaluate_sensor(project, second_tick.cursor).skip_message == (
        "Deferred until their keys are partitions of the job: inbox/2026-13-45.csv."
    )


def test_each_file_change_has_a_new_run_key(project):
    project.add_asset("t", "file_to_duckdb", source_file_uri="{{sensor.file_uri}}")
    add_job(project, "sensor", sensor_kind="file_sensor", sensor_params={"uri": "inbox/*.csv"})
    cursor, run_keys = None, []
    for modification_time in (1000, 2000, 1000, 2000):
        write_inbox_file(project, "a.csv", modification_time)
        tick, repeated_tick = evaluate_sensor(project, cursor), evaluate_sensor(project, cursor)
        assert tick.run_requests[0].run_key == repeated_tick.run_requests[0].run_key
        cursor = tick.cursor
        run_keys.append(tick.run_requests[0].run_key)

    assert len(set(run_keys)) == 4
    assert evaluate_sensor(project, cursor).run_requests == []
    previous_release_cursor = json.dumps(json.loads(cursor)[1])
    assert evaluate_sensor(project, previous_release_cursor).run_requests == []


def test_eager_asset_follows_each_partition_of_its_parent(project):
    old_key, latest_key = (str(datetime.now(UTC).date() - timedelta(days)) for days in (5, 1))
    project.add_transform("parent", "SELECT 1 AS n")
    project.add_transform("lookup", "SELECT 1 AS n")
    project.add_transform("child", "SELECT 1 AS n", {"automation": "eager", "depends_on": ["parent", "lookup"]})
    project.add_partitions("parent", "child", start="2026-01-01", schedule_type="DAILY")
    definitions, instance = odp.build_definitions(project.root / "odp_config"), dagster.DagsterInstance.ephemeral()
    instance.report_runless_asset_event(dagster.AssetMaterialization("lookup"))
    evaluation, requested = dagster.evaluate_automation_conditions(definitions, instance), []
    for updates in ([("parent", old_key), ("parent", latest_key)], [], [("lookup", None)]):
        for key, partition_key in updates:
            instance.report_runless_asset_event(dagster.AssetMaterialization(key, partition=partition_key))
        evaluation = dagster.evaluate_automation_conditions(definitions, instance, cursor=evaluation.cursor)
        requested.append(evaluation.get_requested_partitions(dagster.AssetKey("child")))

    assert requested == [{old_key, latest_key}, set(), {latest_key}]
