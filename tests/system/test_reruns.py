"""Running again is safe: unchanged, retried, at once, killed, or out of disk. ODP_FULL_TESTS=1 runs the long forms."""

import os
import random
import signal
import subprocess
import time

import dagster
import duckdb
import pytest
from servers import require_dependency, wait_until

from odp.testing import Project

IS_FULL_RUN = bool(os.environ.get("ODP_FULL_TESTS"))


def test_changed_follows_files_sql_params_checks_and_outputs(project, monkeypatch):
    monkeypatch.setenv("LOW", "0")
    project.write_file("in.csv", "n\n1\n")
    project.write_file("b.sql", "FROM a WHERE n > {{env.LOW}}")
    project.add_asset("a", "file_to_duckdb", source_file_uri="in.csv")
    project.add_asset("b", "duckdb_transform", sql_file="b.sql")
    project.add_asset("c", "duckdb_table_to_file", source_table_id="b", destination_file_uri="out.csv")

    def run_changed():
        return "".join(
            key
            for key, status in project.run_assets("--changed").assert_success().statuses.items()
            if status == "published"
        )

    results = [run_changed(), run_changed()]
    for change in (
        lambda: project.write_file("in.csv", "n\n22\n"),
        lambda: project.write_file("b.sql", "FROM a WHERE n >= {{env.LOW}}"),
        lambda: monkeypatch.setenv("LOW", "1"),
        lambda: project.add_checks("c", ["row_count > 0"]),
        lambda: (project.root / "out.csv").unlink(),
        lambda: duckdb.connect(project.root / "data/warehouse.duckdb").execute("DROP TABLE b").close(),
        lambda: project.run_assets("a", "b"),
    ):
        change()
        results.append(run_changed())

    assert results == ["abc", "", "abc", "bc", "bc", "c", "c", "b", ""]


def test_non_deterministic_assets_always_run(project):
    project.add_transform("clock", "SELECT now() AS t")
    project.add_transform("child", "FROM clock")
    project.add_transform("run", "SELECT '{{context.run_id}}' AS id")
    project.add_asset("shell", "shell_command", command="true")
    project.run_assets().assert_success()

    assert set(project.run_assets("--changed").statuses.values()) == {"published"}


def test_dagster_gets_code_and_data_versions(project, materialize):
    def fetch_versions():
        [event] = materialize(project).get_asset_materialization_events()
        return event.materialization.tags["dagster/code_version"], event.materialization.tags["dagster/data_version"]

    project.add_values("t", "n", [(1,)])
    first, again = fetch_versions(), fetch_versions()
    project.add_values("t", "n", [(2,)])

    assert first == again
    assert not set(first) & set(fetch_versions())


def test_retries_but_never_for_a_failed_check(project):
    retries = {"retries": {"max_retries": 2, "delay": 0.01}}
    project.add_asset("flaky", "shell_command", retries, command="echo >> tries; test $(wc -l < tries) = 3")
    project.add_asset("bad", "shell_command", retries, command="echo >> bad")
    project.add_checks("bad", "checks:\n  - own = 1: {own query: SELECT 0}\n")
    project.add_asset("broken", "shell_command", retries, command="echo sorry; exit 3")
    result = project.run_assets()

    assert result.statuses == {"flaky": "published", "bad": "blocked", "broken": "failed"}
    assert result.get_error("broken") == "the command exited with status 3.\nsorry"
    assert (project.root / "bad").read_text() == "\n"


def test_step_delivered_twice_commits_once(project, materialize):
    project.add_values("t", "n", [(1,)], strategy="append")
    run_id = "3f2c1b9e-6a55-4c0e-9d2a-0123456789ab"
    for options in ({"run_id": run_id}, {"run_id": run_id}, {}):
        assert materialize(project, instance=dagster.DagsterInstance.ephemeral(), **options).success

    assert project.fetch_rows("t") == [(1,), (1,)]


def test_partition_runs_launched_concurrently_all_commit(project):
    keys = [f"2026-01-{day:02}" for day in range(1, 21)]
    project.add_transform("t", "SELECT DATE '{{context.partition_key}}' AS day", partition_column="day")
    project.add_partitions("t", start=keys[0], schedule_type="DAILY")
    project.add_checks("t", ["row_count = 1"])
    for process in [project.start_command("run", "--partition", key) for key in keys]:
        project.wait_for_command(process).assert_success()

    assert project.fetch_rows("t") == [(key,) for key in keys]


def test_query_waits_while_another_process_holds_the_file(project):
    project.add_values("t", "n", [(1,)])
    project.run_assets().assert_success()
    with duckdb.connect(project.root / "data/warehouse.duckdb"):
        query = project.start_command("query", "FROM t")
        assert "Waiting for data/warehouse.duckdb" in query.stderr.readline()

    assert project.wait_for_command(query).assert_success().out.endswith("1\n(1 row)\n")


def test_interrupt_stops_the_run_and_its_commands(project):
    project.add_asset("wait", "shell_command", command="echo $$ > pid; sleep 600")
    project.add_transform("slow", "SELECT count(*) FROM range(10_000_000_000_000) r(i) WHERE hash(i) = 1")
    process = project.start_command("run")
    pid = wait_until(
        lambda: (project.root / "pid").exists() and (project.root / "pid").read_text().strip(), "the command"
    )
    process.send_signal(signal.SIGINT)
    result = project.wait_for_command(process)

    assert (result.code, "Traceback" in result.err) == (130, False)
    wait_until(
        lambda: subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout[:1] in (b"", b"Z"),
        "its end",
    )


def write_generation(project, number, rows=100_000):
    project.write_file("in.csv", "id,generation\n" + "".join(f"{id},{number}\n" for id in range(1000)))
    project.add_asset("a", "file_to_duckdb", source_file_uri="in.csv", strategy="merge", unique_key="id")
    project.add_transform("b", f"SELECT generation, md5(i::VARCHAR) AS text FROM a, range({rows // 1000}) r(i)")
    project.add_asset("c", "duckdb_table_to_file", source_table_id="b", destination_file_uri="out.csv")
    project.add_checks("b", ["row_count > 0"])


def fetch_generations(project):
    """Assert that each table holds one complete generation, and return their numbers."""
    results = [
        project.fetch_query(f"SELECT generation, count(*) FROM {table} GROUP BY 1") for table in ("a", "b", "'out.csv'")
    ]
    assert [[count for _, count in groups] for groups in results] == [[1000], [100_000], [100_000]]
    return [groups[0][0] for groups in results]


@pytest.mark.parametrize("catalog", [None, {"type": "local"}], ids=["duckdb", "delta"])
def test_kill_at_a_random_time_leaves_every_table_complete(tmp_path, catalog):
    project, generator = Project(tmp_path, catalog), random.Random(1)
    kill_count = 0
    write_generation(project, 0)
    project.run_assets().assert_success()
    for number in range(1, 101 if IS_FULL_RUN else 7):
        write_generation(project, number)
        started = set((tmp_path / ".odp/dagster/history/runs").glob("*.db"))
        process = project.start_command("run")
        while set((tmp_path / ".odp/dagster/history/runs").glob("*.db")) == started and process.poll() is None:
            time.sleep(0.005)
        # The first kill is immediate, so that one happens on a machine of any speed.
        time.sleep(generator.uniform(0, 0.5) if number > 1 else 0)
        process.kill()
        kill_count += project.wait_for_command(process).code == -signal.SIGKILL
        assert set(fetch_generations(project)) <= {number - 1, number}
        project.run_assets().assert_success()
        assert fetch_generations(project) == [number] * 3

    assert kill_count > 0


@pytest.mark.parametrize("catalog", [None, {"type": "local"}], ids=["duckdb", "delta"])
def test_full_disk_leaves_every_table_complete(tmp_path, catalog):
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", tmp_path], capture_output=True)
    require_dependency(mount.returncode == 0, "a small disk cannot be mounted without root")
    try:
        project, codes = Project(tmp_path, catalog), []
        write_generation(project, 0)
        project.run_assets().assert_success()
        for number, kilobytes in enumerate(range(0, 6000, 100) if IS_FULL_RUN else (0, 300, 900, 3000), 1):
            write_generation(project, number)
            disk = os.statvfs(tmp_path)
            filler = project.write_file("filler", bytes(max(disk.f_bavail * disk.f_frsize - kilobytes * 1024, 0)))
            result = project.wait_for_command(project.start_command("run"))
            filler.unlink()
            codes.append(result.code)
            assert set(fetch_generations(project)) <= ({number - 1, number} if result.code else {number})
            project.run_assets().assert_success()
            assert fetch_generations(project) == [number] * 3
            subprocess.run(["rm", "-rf", tmp_path / ".odp/dagster"], check=True) if number % 10 == 0 else None
        assert 1 in codes
    finally:
        subprocess.run(["umount", "-l", tmp_path], check=True)
