"""The DuckDB file's lock and views."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import duckdb
import pytest

HOLD_FILE = "import duckdb, sys; connection = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"


@contextmanager
def hold_file(project):
    """Yield the PID of another process that holds the file."""
    command = [sys.executable, "-c", HOLD_FILE, project.root / "data/warehouse.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as lock_process:
        lock_process.stdout.readline()
        yield lock_process.pid


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_the_wait(project, signal_number):
    for key in "abc":
        project.add_values(key, "n", [(1,)])
    project.run_assets().assert_success()
    with duckdb.connect(project.root / "data/warehouse.duckdb", read_only=True):
        process = project.start_command("run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        try:
            notice = process.stderr.readline()
            process.send_signal(signal_number)
            _, stderr = process.communicate(timeout=30)
        finally:
            process.kill()

    assert re.fullmatch(
        rf"Waiting for data/warehouse.duckdb, which PID {os.getpid()} holds, "
        r"until \d{4}-\d\d-\d\d \d\d:\d\d:\d\d \S+ \(lock_timeout\).\n",
        notice,
    )
    assert (process.returncode, stderr) == (130, "Interrupted. Unpublished changes were discarded.\n")


def test_run_waits_once_for_all_its_assets(project):
    keys = [f"t{index}" for index in range(8)]
    project.config["resources"] = [{"resource_kind": "duckdb", "params": {"lock_timeout": 2.5}}]
    for key in keys:
        project.add_values(key, "n", [(1,)])
    project.run_assets().assert_success()
    with hold_file(project) as pid:
        start_time = time.monotonic()
        result = project.run_assets()
        elapsed = time.monotonic() - start_time

    message = f"data/warehouse.duckdb is still held by PID {pid} after 2.5 s (lock_timeout)."
    assert [result.get_error(key) for key in keys] == [message] * len(keys)
    assert (result.err.count("Waiting for"), elapsed < 2.5 * len(keys)) == (1, True)
    project.run_assets().assert_success()


def test_corrupt_file_is_reported_without_a_wait(project):
    project.add_values("t", "n", [(1,)])
    project.write_file("data/warehouse.duckdb", b"not a database" * 1000)

    assert project.run_assets().get_error("t").startswith("data/warehouse.duckdb cannot be opened: ")


@pytest.mark.parametrize("has_checks", [False, True])
@pytest.mark.parametrize(
    "params", [{}, {"strategy": "append"}, {"strategy": "merge", "unique_key": "n"}], ids=["replace", "append", "merge"]
)
def test_view_becomes_a_table(project, params, has_checks):
    project.add_asset("stg/v", "duckdb_query", query="CREATE OR REPLACE VIEW stg.v AS SELECT 1 AS n")
    project.run_assets().assert_success()
    if has_checks:
        project.add_checks("stg/v", ["min(n) > 0"])
        project.add_values("stg/v", "n", [(-1,)], **params)
        assert (project.run_assets().statuses, project.fetch_rows("stg.v")) == ({"stg/v": "blocked"}, [(1,)])
    project.add_values("stg/v", "n", [(2,)], **params)
    project.run_assets().assert_success()

    assert project.fetch_rows("stg.v") == [(2,)]
    assert project.fetch_query("SELECT table_type FROM information_schema.tables WHERE table_name = 'v'") == [
        ("BASE TABLE",)
    ]
