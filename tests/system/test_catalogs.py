"""Catalogs of files, beyond the conformance suite; and steps in other processes."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import deltalake
import duckdb
import polars
import pytest
from servers import run_server, wait_until

from odp.testing import Project

REPO = Path(__file__).parents[2]
EXAMPLE_TABLES = [
    "raw.artists",
    "raw.sales",
    "raw.artworks",
    "raw.artworks__media",
    "marts.sales",
    "marts.revenue",
    "marts.media",
    "marts.commissions",
]


@pytest.fixture
def lake(tmp_path):
    return Project(tmp_path / "lake_project", {"type": "local"})


def build_example_tables(example, **config):
    if config:
        path = example.root / "odp_config/dagster_config.yaml"
        soda = {"resource_kind": "soda", "params": {"checks_dir": "scans"}}
        catalog = [{"resource_kind": "catalog", "params": config.pop("catalog")}] if "catalog" in config else []
        path.write_text(json.dumps({"resources": [soda, *catalog], **config}))
    example.wait_for_command(example.start_command("run")).assert_success()
    return {table: example.fetch_rows(table, "COLUMNS('^[a-z]')") for table in EXAMPLE_TABLES}


@pytest.fixture(scope="module")
def expected_tables(tmp_path_factory):
    """The example's tables on the DuckDB file."""
    project = Project(tmp_path_factory.mktemp("outer"))
    project.run_command("init", str(root := tmp_path_factory.mktemp("example") / "gallery")).assert_success()
    project.root = root
    return build_example_tables(project)


@pytest.mark.parametrize("backend", ["delta", "parquet", "csv", "ndjson", "s3_catalog", "azure_catalog"])
def test_example_gives_the_same_tables_on_every_catalog(example, expected_tables, request, backend):
    catalog = request.getfixturevalue(backend) if "_" in backend else {"type": "local", "file_format": backend}

    assert build_example_tables(example, catalog=catalog) == expected_tables
    assert not (example.root / "data/warehouse.duckdb").exists()


def test_multiprocess_executor(example):
    tables = build_example_tables(example, execution={"executor": "multiprocess", "max_concurrent": 2})
    result = example.wait_for_command(example.start_command("check", "--json", "raw/artists"))

    assert (len(tables["marts.commissions"]), result.outcomes) == (6, [("pass", 0), ("pass", 0), ("warn", 1)])


def test_polars_reads_the_delta_table_and_its_comments(lake):
    lake.add_transform(
        "m/t",
        "SELECT sum(i) AS n, TIMESTAMP '2026-01-01' AS t, [{'a': 1.5}] AS l FROM range(4) r(i)",
        {"description": "Sums", "column_descriptions": {"n": "The sum"}},
    )
    for _ in range(2):
        lake.run_assets().assert_success()
    table = deltalake.DeltaTable(path := lake.root / "lake/m/t")

    assert [(row["n"], row["t"].year, row["l"]) for row in polars.read_delta(path).to_dicts()] == [
        (6, 2026, [{"a": 1.5}])
    ]
    assert (table.version(), table.metadata().description, table.schema().fields[0].metadata["comment"]) == (
        1,
        "Sums",
        "The sum",
    )


@pytest.mark.parametrize("file_format", ["delta", "csv"])
def test_partition_touches_only_its_own_files_and_a_blocked_one_none(lake, file_format):
    lake.add_transform(
        "t", "SELECT '{{context.partition_key}}' AS shop", file_format=file_format, location="elsewhere/t"
    )
    lake.add_partitions("t", values=["a", "b"])
    lake.add_checks("t", [{"invalid_count(shop) = 0": {"valid values": ["a", "b"]}}])

    def list_files():
        return set((lake.root / "elsewhere/t").glob("part-*"))

    lake.run_assets("--partition", "a").assert_success()
    first = list_files()
    for _ in range(2):
        lake.run_assets("--partition", "b").assert_success()
    before = list_files()
    lake.add_checks("t", ["row_count = 0"])

    assert lake.run_assets("--partition", "a").statuses == {"t": "blocked"}
    assert first < before == list_files()
    assert len(before) == (3 if file_format == "delta" else 2)


def test_history_restore_and_vacuum(lake):
    lake.add_asset("t", "dlt", source_module="source.t", strategy="append", cursor="id")
    for count in (1, 2):
        lake.write_file("source.py", f"def t():\n    yield [{{'id': id, 'l': [id]}} for id in range({count})]")
        lake.run_assets().assert_success()
    lake.run_command("restore", "t", "0").assert_success()
    assert (lake.fetch_rows("t", "id"), lake.fetch_rows("t__l", "value")) == ([(0,)], [(0,)])
    lake.run_assets().assert_success()
    assert lake.fetch_rows("t", "id") == [(0,), (1,)]
    assert [line.split()[::2] for line in lake.run_command("history", "t").out.splitlines()[2:]] == [
        ["3", "append"],
        ["2", "restore"],
        ["1", "append"],
        ["0", "append"],
    ]
    assert lake.run_command("vacuum").out == "Deleted 0 files.\n"
    assert lake.run_command("vacuum", "--keep-hours", "0").out == "Deleted 4 files.\n"

    assert "cleared by vacuum" in lake.run_command("restore", "t", "1").err
    assert lake.fetch_rows("t__l", "value") == [(0,), (1,)]


def test_external_delta_table(lake):
    deltalake.write_deltalake(lake.root / "theirs", polars.DataFrame({"n": [1], "s": [{"a": [1]}]}))
    lake.add_asset("theirs", "external", location="theirs")
    lake.add_transform("ours", "FROM theirs")
    lake.run_assets().assert_success()

    assert lake.fetch_rows("ours") == [(1, {"a": [1]})]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p.add_asset("v", "duckdb_query", query="CREATE VIEW v AS SELECT 1"), "keeps only tables"),
        (lambda p: p.config["resources"][0]["params"].update(type="s4"), "unknown catalog type s4"),
        (lambda p: p.config["resources"][0]["params"].update(rot="x"), "Did you mean root?"),
        (
            lambda p: p.config.update(resources=[], execution={"executor": "celery", "broker": "redis://127.0.0.1"}),
            "Add a catalog resource",
        ),
    ],
)
def test_what_a_catalog_cannot_do_is_rejected_at_load(lake, change, message):
    change(lake)
    lake.save_config()

    assert message in lake.run_command("validate").err


def test_state_of_a_later_format_is_rejected(project, lake):
    for candidate in (project, lake):
        candidate.add_values("t", "n", [(1,)])
        candidate.run_assets().assert_success()
    duckdb.connect(project.root / "data/warehouse.duckdb").execute("UPDATE _odp.format SET version = 3").close()
    [entry] = (lake.root / "lake/_odp/table@main.t").glob("*.json")
    entry.write_text(entry.read_text().replace('"format": 2', '"format": 3'))

    assert ["Upgrade odp" in candidate.run_assets().get_error("t") for candidate in (project, lake)] == [True, True]


def test_catalog_package_from_the_template(example, expected_tables, tmp_path, monkeypatch):
    package, install_directory = tmp_path / "package", tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "copier", "copy", "--defaults", "-d", "name=vault", REPO / "catalog_template", package],
        check=True,
        capture_output=True,
    )
    source = package / "src/odp_vault/catalog.py"
    note = 'with open(self.settings.root / "calls", "a") as calls: print({}, file=calls)'
    source.write_text(
        source.read_text()
        .replace("# Register write.table in a metastore here.", note.format("write.table, write.kind"))
        .replace("return {}", note.format("table, read_only") + "\n        return {}")
    )
    subprocess.run(
        [
            sys.executable,
            "-m",
            "uv",
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--python",
            sys.executable,
            "--target",
            install_directory,
            package,
        ],
        check=True,
    )
    monkeypatch.setenv("PYTHONPATH", str(install_directory))
    monkeypatch.syspath_prepend(install_directory)
    suite = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "commit or concurrent or nested"],
        cwd=package,
        capture_output=True,
        text=True,
    )
    assert suite.returncode == 0, suite.stdout
    assert build_example_tables(example, catalog={"type": "vault", "root": "vault"}) == expected_tables
    assert {"raw.artworks merge", "marts.revenue replace", "marts.revenue False"} <= set(
        (example.root / "calls").read_text().splitlines()
    )
    (example.root / "calls").unlink()
    example.fetch_rows("marts.revenue")
    example.write_file("soda/scans/revenue.yml", "checks for revenue: [row_count = 0]")

    assert example.run_assets("marts/revenue").code == 1
    assert {line.split()[1] for line in (example.root / "calls").read_text().splitlines()} == {"True"}


@pytest.mark.celery
def test_celery_backfill_survives_a_killed_worker(tmp_path, s3_catalog, redis_url, database):
    project, days = Project(tmp_path / "project", s3_catalog), [f"2026-01-{day:02}" for day in range(1, 31)]
    project.config["execution"] = {"executor": "celery", "broker": redis_url, "visibility_timeout": 20}
    project.write_file(
        "dagster.yaml",
        json.dumps(
            {
                "telemetry": {"enabled": False},
                "storage": {"postgres": {"postgres_url": database[0].replace("://", "+psycopg2://")}},
            }
        ),
    )
    project.write_file(
        "work.py",
        """
        import os, pathlib, time
        def rows(day):
            if day.endswith("10") and not os.path.exists("killed_group"):
                pathlib.Path("killed_group").write_text(str(os.getpgid(0)))
                time.sleep(600)
            return [{"n": n} for n in range(10)]
    """,
    )
    project.add_asset(
        "t", "python", function="work:rows", arguments={"day": "{{context.partition_key}}"}, strategy="append"
    )
    project.add_partitions("t", start=days[0], schedule_type="DAILY")
    project.add_checks("t", ["row_count = 10"])
    with ExitStack() as workers:
        for name in "ab":
            workers.enter_context(
                run_server(
                    [sys.executable, "-m", "odp", "worker", "--concurrency", "1", "--name", name], cwd=project.root
                )
            )
        halves = [
            project.start_command("run", "--from", first, "--to", last)
            for first, last in ((days[0], days[14]), (days[15], days[29]))
        ]
        killed_group = project.root / "killed_group"
        os.killpg(
            int(wait_until(lambda: killed_group.exists() and killed_group.read_text(), "the step to kill", 400)),
            signal.SIGKILL,
        )
        for process in halves:
            project.wait_for_command(process).assert_success()

    assert project.fetch_query("SELECT _partition, count(*), count(DISTINCT n) FROM t GROUP BY 1 ORDER BY 1") == [
        (day, 10, 10) for day in days
    ]
