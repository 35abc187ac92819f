"""Runs that are killed, concurrent with another run, or unable to write their history."""

import os
import resource
import signal
import subprocess

import dagster
import pytest
from servers import wait_until

import odp

WAITING_STEP = """
    import os, pathlib, time

    def copy(data):
        if os.environ.get("WAIT") and not os.path.exists("started"):
            pathlib.Path("started").touch()
            while not os.path.exists("resume"):
                time.sleep(0.02)
        return data
"""


def is_running(pid):
    return subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout[:1] not in (b"", b"Z")


@pytest.mark.parametrize(
    ("signal_number", "executor"),
    [(signal.SIGKILL, "threads"), (signal.SIGHUP, "threads"), (signal.SIGKILL, "multiprocess")],
)
def test_killed_run_ends_its_command_and_is_marked_as_failed(project, signal_number, executor):
    project.config["execution"] = {"executor": executor}
    project.add_asset("wait", "shell_command", command="sleep 600 & echo $$ $! > pids.new; mv pids.new pids; wait")
    project.add_transform("t", "SELECT 1")
    process = project.start_command("run", "wait", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    wait_until((project.root / "pids").exists, "the command")
    sensor = odp.build_definitions(project.root / "odp_config").resolve_sensor_def("odp_killed_runs")
    with dagster.DagsterInstance.local_temp(str(project.root / ".odp/dagster")) as instance:
        sensor.evaluate_tick(dagster.build_sensor_context(instance))
        [live_run] = instance.get_runs()
        process.send_signal(signal_number)
        assert project.wait_for_command(process).code == -signal_number
        wait_until(
            lambda: not any(map(is_running, (project.root / "pids").read_text().split())), "the command's end", 20
        )
        if signal_number == signal.SIGKILL:
            sensor.evaluate_tick(dagster.build_sensor_context(instance))
        else:
            project.run_assets("t").assert_success()

        assert (live_run.status.value, instance.get_run_by_id(live_run.run_id).status.value) == ("STARTED", "FAILURE")
    assert list((project.root / ".odp/run_locks").iterdir()) == []


def test_background_process_outlives_a_successful_command(project):
    project.add_asset("start", "shell_command", command="sleep 600 > /dev/null 2>&1 & echo $! > pid")
    project.run_assets().assert_success()
    pid = (project.root / "pid").read_text().strip()

    assert is_running(pid)
    os.kill(int(pid), signal.SIGKILL)


@pytest.mark.parametrize("source", [{"asset": "parent"}, {"path": "in.csv"}], ids=["parent", "file"])
def test_slow_step_does_not_overwrite_a_newer_result(project, source):
    project.write_file("steps.py", WAITING_STEP)
    project.write_file("in.csv", "n\n1\n")
    project.add_asset("parent", "file_to_duckdb", source_file_uri="in.csv")
    project.add_asset("child", "python", function="steps:copy", inputs={"data": source})
    slow_run = project.start_command("run", env=os.environ | {"WAIT": "1"})
    wait_until((project.root / "started").exists, "the slow step")
    project.write_file("in.csv", "n\n2\n")
    project.run_assets().assert_success()
    project.write_file("resume", "")
    project.wait_for_command(slow_run).assert_success()

    assert project.fetch_rows("child") == [(2,)]


def test_kill_after_a_directory_swap_leaves_only_files_that_odp_owns(project):
    project.write_file(
        "site_step.py",
        """
        import os

        def write(directory, name):
            (directory / name).write_text("x")
            if name == "first.txt":
                replace = os.replace

                def replace_and_die(source, target):
                    replace(source, target)
                    if str(target).endswith("/site"):
                        os.kill(os.getpid(), 9)

                os.replace = replace_and_die
        """,
    )
    params = {"function": "site_step:write", "output": {"path": "site", "directory": "directory"}}
    project.add_asset("site", "python", arguments={"name": "first.txt"}, **params)
    assert project.wait_for_command(project.start_command("run")).code == -signal.SIGKILL
    assert os.listdir(project.root / "site") == ["first.txt"]
    project.add_asset("site", "python", arguments={"name": "second.txt"}, **params)
    project.run_assets().assert_success()

    assert os.listdir(project.root / "site") == ["second.txt"]


@pytest.mark.parametrize("kilobytes", [30, 60, 150])
def test_unwritable_run_history_is_reported_without_a_traceback(project, kilobytes):
    project.add_asset("t", "shell_command", command="seq 200")
    project.run_assets().assert_success()
    limit = kilobytes * 1024
    process = project.start_command("run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    result = project.wait_for_command(process)
    dagster_notices = ("Exception while writing logger call to event log: ", "(Background on this error at: ")

    assert result.code == 1
    assert [line for line in result.err.splitlines() if not line.startswith(dagster_notices)] == [
        "Dagster cannot write its run history: disk I/O error. "
        "Check the free disk space and the storage in dagster.yaml, then run again."
    ]


def test_interrupted_query_exits_with_130(project):
    sql = "SELECT count(*) FROM range(1_000_000_000_000) WHERE hash(range) = 1"
    process = project.start_command("query", sql, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    try:
        # Start-up takes a fraction of this CPU time.
        wait_until(lambda: int(subprocess.check_output(["ps", "-o", "times=", str(process.pid)])) >= 3, "the query")
        process.send_signal(signal.SIGINT)
        result = project.wait_for_command(process)
    finally:
        process.kill()

    assert (result.code, result.err) == (130, "Interrupted. Unpublished changes were discarded.\n")
