"""Jobs, schedules, sensors, plugins and webhooks, and a project written for dagster-odp."""

import json
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path
from urllib.request import Request, urlopen

import dagster
import pytest
from servers import find_free_port, run_server, wait_until

import odp


def add_job(project, name, selection, *triggers, **entry):
    project.workflow["jobs"].append({"job_id": name, "asset_selection": selection, "triggers": list(triggers), **entry})
    project.save_config()


def create_schedule(name, kind, **params):
    return {
        "trigger_id": name,
        "trigger_type": "schedule",
        "params": {"schedule_kind": kind, "schedule_params": params},
    }


@pytest.mark.parametrize(
    ("selection", "keys"),
    [
        ("raw/a*", "raw/a b c"),
        ("*b", "raw/a b"),
        ("raw/a+", "raw/a b"),
        ("group:g", "b"),
        ("tag:size=big", "c"),
        ("key:raw/*", "raw/a raw/ab"),
        (["c", "raw/ab"], "raw/ab c"),
    ],
)
def test_selection(project, selection, keys):
    project.add_transform("raw/a", "SELECT 1")
    project.add_transform("raw/ab", "SELECT 1")
    project.add_transform("b", "SELECT 1", {"depends_on": "raw/a", "group_name": "g"})
    project.add_transform("c", "SELECT 1", {"depends_on": "b", "tags": {"size": "big"}})
    add_job(project, "some", selection)

    assert list(project.run_assets("--job", "some").statuses) == keys.split()


def test_job_errors_are_found_at_load(project):
    project.add_transform("sales", "SELECT 1")
    add_job(project, "one", ["sale*", "group:none"], create_schedule("daily", "partition"))
    add_job(project, "two", "*", create_schedule("one", "cron", cron_schedule="61 * * * *", timezone="Mars/Base"))

    assert [line.partition(": ")[2] for line in project.run_command("validate").err.splitlines()] == [
        "sale* is not an asset or a selection. Did you mean sales?",
        "group:none selects no asset that odp can run. See: odp list",
        "a partition schedule needs assets with time partitions. Use schedule_kind: cron.",
        "the name one is already used by the job or trigger at odp_config/workflows/main.yaml:9. Rename one.",
        "'61 * * * *' is not a cron schedule. Give five fields, such as '30 6 * * *', or @daily.",
        "Mars/Base is not a time zone. Use a name such as Europe/Paris.",
    ]


def test_schedules_request_the_last_complete_partition(project):
    project.add_transform("t", "SELECT 1")
    project.add_partitions("t", start="2026-01-01", schedule_type="DAILY", timezone="Asia/Tokyo")
    add_job(
        project,
        "days",
        "t",
        create_schedule("closing", "partition"),
        create_schedule("morning", "partition", hour_of_day=6),
        create_schedule("noon", "cron", cron_schedule="0 12 * * *", timezone="Europe/Oslo"),
    )
    repository = odp.build_definitions(project.root / "odp_config").get_repository_def()
    context = dagster.build_schedule_context(
        scheduled_execution_time=datetime(2026, 2, 1, 16, tzinfo=UTC), repository_def=repository
    )

    assert {
        definition.name: (
            definition.cron_schedule,
            definition.execution_timezone,
            definition.default_status.value,
            definition.evaluate_tick(context).run_requests[0].partition_key,
        )
        for definition in repository.schedule_defs
    } == {
        "closing": ("0 0 * * *", "Asia/Tokyo", "RUNNING", "2026-02-01"),
        "morning": ("0 6 * * *", "Asia/Tokyo", "RUNNING", "2026-02-01"),
        "noon": ("0 12 * * *", "Europe/Oslo", "RUNNING", "2026-02-01"),
    }


def test_only_changed_job_skips_an_unchanged_append(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.add_values("t", "n", [(1,)], strategy="append")
    add_job(project, "lazy", "t", only_changed=True)
    for _ in range(2):
        assert odp.build_definitions().resolve_job_def("lazy").execute_in_process().success

    assert project.run_assets("--job", "lazy").statuses == {"t": "unchanged"}
    assert project.fetch_rows("t") == [(1,)]


def test_webhook_receives_failed_steps_and_checks(project, api):
    project.config["webhook"] = f"{api.url}/hook"
    project.add_values("bad", "n", [(1,)])
    project.add_checks("bad", ["row_count > 1"])
    project.add_values("good", "n", [(1,)])
    project.add_asset("broken", "shell_command", {"retries": {"max_retries": 1, "delay": 0}}, command="false")
    project.run_assets()

    assert sorted((post["event"], post["asset"], post["message"]) for post in api.posts) == [
        ("check_failed", "bad", "soda/scans/bad.yml:2: row_count > 1: value 1"),
        ("step_failed", "broken", "the command exited with status 1."),
    ]


@pytest.mark.parametrize("decorator", ["odp_task", "odp_resource", "odp_sensor"])
def test_wrong_base_class_is_a_type_error(decorator):
    with pytest.raises(TypeError, match="must be a subclass"):
        getattr(odp, decorator)("wrong")(dict)


def test_project_written_for_dagster_odp(project):
    shutil.rmtree(project.root)
    shutil.copytree(Path(__file__).parents[1] / "fixtures/dagster_odp_project", project.root)
    assert project.run_command("validate").err.splitlines() == [
        "odp_config/workflows/league.yml:39: unknown key retry. Did you mean retries?"
    ]
    workflow = project.root / "odp_config/workflows/league.yml"
    workflow.write_text(workflow.read_text().replace("    retry: 3\n", ""))
    project.run_assets("--job", "monthly", "--partition", "2026-02").assert_success()
    project.run_assets("--job", "own").assert_success()

    assert (project.root / "out/goals_202602.csv").read_text() == "club,goals\nRovers,3\nUnited,1\n"
    assert (project.root / "out/log").read_text() == "2026-02 out/goals_202602.csv 2\n"
    assert project.fetch_rows("greetings") == [("hello Rovers",), ("hello United",)]
    assert project.fetch_rows("noted") == [(2,)]
    repository = odp.build_definitions(project.root / "odp_config").get_repository_def()
    tick = repository.get_sensor_def("ticking").evaluate_tick(
        dagster.build_sensor_context(cursor="4", resources=repository.get_top_level_resources())
    )
    assert (tick.cursor, tick.run_requests[0].run_key) == ("5", "hello 5")


def test_rows_from_a_plugin_task_are_checked(project):
    project.write_file(
        "plugin.py",
        """
        from odp import Rows, TableTask, odp_task

        @odp_task("numbers")
        class Numbers(TableTask):
            start: int

            def run(self):
                return Rows([{"n": self.start}], {"note": "made"})
    """,
    )
    project.config["plugins"] = ["plugin"]
    project.add_checks("t", ["min(n) > 0"])
    for start in (1, -1, 2):
        project.add_asset("t", "numbers", start=start, strategy="append")
        assert project.run_assets().code == (start < 0)

    assert project.fetch_rows("t") == [(1,), (2,)]


def test_real_daemon_runs_schedules_sensors_eager_assets_and_backfills(example, api):
    project = example
    shutil.rmtree(project.root / "odp_config")
    project.config["webhook"] = api.url
    project.write_file("inbox/first [1].csv", "n\n1\n")
    project.add_asset(
        "inbox", "file_to_duckdb", source_file_uri="{{sensor.file_uri}}", strategy="append", on_file_change="replace"
    )
    project.add_transform("total", "SELECT sum(n) AS n FROM inbox", {"automation": "eager"})
    project.add_transform("tick", "SELECT 1 AS n")
    project.add_transform("days", "SELECT 1 AS n")
    project.add_checks("days", ["row_count = 1"])
    project.add_asset("crash", "shell_command", command="kill -9 $PPID")
    project.add_partitions("days", start="2026-01-01", schedule_type="DAILY")
    sensor = {"sensor_kind": "file_sensor", "sensor_params": {"uri": "inbox/*.csv"}, "interval": 1}
    add_job(project, "take", "inbox", {"trigger_id": "new_file", "trigger_type": "sensor", "params": sensor})
    add_job(project, "ticks", "tick", create_schedule("each_minute", "cron", cron_schedule="* * * * *"))
    port = find_free_port()

    def send_mutation(mutation):
        request = Request(
            f"http://127.0.0.1:{port}/graphql",
            json.dumps({"query": f"mutation {{ {mutation} {{ __typename }} }}"}).encode(),
            {"Content-Type": "application/json"},
        )
        return next(iter(json.load(urlopen(request))["data"].values()))["__typename"]

    def wait_for_rows(sql, expected):
        wait_until(lambda: project.run_command("query", "--format", "csv", sql).out.split()[1:] == expected, sql, 400)

    with run_server(
        [Path(sys.executable).with_name("dagster"), "dev", "-m", "odp", "-h", "127.0.0.1", "-p", port],
        port,
        cwd=project.root,
    ):
        wait_for_rows("SELECT n FROM inbox", ["1"])
        backfill = (
            'launchPartitionBackfill(backfillParams: {assetSelection: [{path: ["days"]}], partitionNames: '
            '["2026-01-01", "2026-01-02"]})'
        )
        assert send_mutation(backfill) == "LaunchBackfillSuccess"
        selector = (
            '{repositoryLocationName: "odp", repositoryName: "__repository__", jobName: "__ASSET_JOB", '
            'assetSelection: [{path: ["crash"]}]}'
        )
        assert send_mutation(f"launchRun(executionParams: {{selector: {selector}}})") == "LaunchRunSuccess"
        wait_for_rows("SELECT n FROM tick", ["1"])
        project.write_file("inbox/second.csv", "n\n10\n")
        project.write_file("inbox/first [1].csv", "n\n2\n")
        wait_for_rows("SELECT n FROM total", ["12"])
        wait_for_rows("SELECT _partition FROM days ORDER BY 1", ["2026-01-01", "2026-01-02"])
        wait_until(lambda: [post for post in api.posts if post["event"] == "run_failed"], "the webhook")
