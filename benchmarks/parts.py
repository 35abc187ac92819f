"""Time single features of odp, each beside what it should be compared with.

python parts.py             # all but tpch10, which needs 25 GB of disk
python parts.py scale csv   # some
"""

import json
import os
import re
import signal
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

import duckdb
import workloads
import yaml
from race import TELEMETRY_OFF, time_command
from tools import TOOLS

from odp.testing import Project

ODP = str(Path(sys.executable).with_name("odp"))
ENV = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"} | TELEMETRY_OFF
LOAD = [sys.executable, "-c", "import odp; odp.defs.get_repository_def().load_all_definitions()"]


def time_median(root, *command, runs=3):
    return statistics.median(time_command(list(command), root, ENV)[0] for _ in range(runs))


def time_python(root, code, runs=1):
    return time_median(root, sys.executable, "-c", code, runs=runs)


def time_step(project, key, *arguments):
    """Return the seconds that one step reports for itself, which leaves out starting the process."""
    time_command([ODP, "run", key, *arguments], project.root, ENV)
    return float(re.search(r"([\d.]+) s", (project.root / "output.log").read_text())[1])


def print_comparison(name, odp_value, reference_value, reference_name, unit="s"):
    ratio = odp_value / reference_value
    print(
        f"| {name} | {odp_value:.2f} {unit} | {reference_value:.2f} {unit}, {reference_name} | {ratio:.2f} |",
        flush=True,
    )


def write_workload(root, create_tables, jobs=0):
    (root / "input").mkdir(parents=True)
    tables = create_tables(root / "input", 1)
    for tool in ("odp", "duckdb"):
        TOOLS[tool].write_project(root, root / "input", tables)
    job_entries = [
        {"job_id": f"job_{n}", "asset_selection": [f"{tables[n * 7 % len(tables)].name}+"]} for n in range(jobs)
    ]
    (root / "odp_config/workflows/jobs.yaml").write_text(yaml.safe_dump({"jobs": job_entries}))
    return root


def write_wide_workload(root, models, jobs=0):
    return write_workload(root / str(models), lambda data, seed: workloads.create_wide(data, seed, models), jobs)


def measure_startup(root):
    project = write_wide_workload(root, 9)
    time_median(project, ODP, "run", runs=1)
    print_comparison("`odp --help`", time_median(project, ODP, "--help", runs=9), 0.15, "the target")
    baseline = (
        "import duckdb; print(duckdb.connect('warehouse.duckdb', read_only=True).sql('FROM m0001 LIMIT 5').fetchall())"
    )
    print_comparison(
        "`odp query`",
        time_median(project, ODP, "query", "FROM m0001 LIMIT 5", runs=9),
        time_python(project, baseline, 9),
        "a DuckDB script",
    )


def measure_scale(root):
    few, many = write_wide_workload(root, 9, 1), write_wide_workload(root, 999, 100)
    for name, command in (("`odp validate`", [ODP, "validate"]), ("code location load", LOAD)):
        print_comparison(
            f"{name}, 1,000 assets and 100 jobs",
            *(time_median(each, *command, runs=5) for each in (many, few)),
            "10 assets",
        )


def measure_width(root):
    small, large = write_wide_workload(root, 200), write_wide_workload(root, 2000)
    full = time_median(small, ODP, "run")
    time_median(large, ODP, "validate", runs=1)
    print_comparison(
        "cost of an asset, of 2,001", time_median(large, ODP, "run", runs=1) / 2.001, full / 0.201, "of 201", "ms"
    )
    print_comparison(
        "`wide --changed`, nothing changed", time_median(small, ODP, "run", "--changed"), full, "a full run"
    )


def measure_ui(root):
    project = write_wide_workload(root, 200)
    (project / "dagster.yaml").write_text((Path(__file__).parents[1] / "dagster.yaml").read_text())
    full = time_median(project, ODP, "run")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def query_graphql(query):
        request = Request(
            f"http://127.0.0.1:{port}/graphql",
            json.dumps({"query": query}).encode(),
            {"Content-Type": "application/json"},
        )
        return next(iter(json.load(urlopen(request))["data"].values()))

    command = [Path(ODP).with_name("dagster"), "dev", "-m", "odp", "-h", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(
        command, cwd=project, env=ENV, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            time.sleep(15)
            selector = '{repositoryLocationName: "odp", repositoryName: "__repository__", jobName: "__ASSET_JOB"}'
            start = time.time()
            run = query_graphql(
                f"mutation {{ launchRun(executionParams: {{selector: {selector}}}) {{ ... "
                f"on LaunchRunSuccess {{ run {{ id }} }} }} }}"
            )["run"]["id"]
            while not (
                result := query_graphql(
                    f'{{ runOrError(runId: "{run}") {{ ... on Run {{ status startTime endTime }} }} }}'
                )
            )["endTime"]:
                time.sleep(2)
        finally:
            server.send_signal(signal.SIGINT)
    assert result["status"] == "SUCCESS"
    print_comparison("`wide` from the UI, start to end", result["endTime"] - result["startTime"], full, "`odp run`")
    print_comparison("the same, from the click", result["endTime"] - start, full, "`odp run`")


def measure_files(root):
    def write_day_file(project, day):
        (project.root / "in").mkdir(exist_ok=True)
        duckdb.execute(
            f"COPY (SELECT i AS id, {day} AS day, md5(i::VARCHAR) AS text FROM range(5000) r(i)) TO "
            f"'{project.root}/in/{day}.csv'"
        )

    result = []
    for days in (364, 1):
        project = Project(root / str(days))
        project.add_asset("t", "file_to_duckdb", source_file_uri="in/*.csv", strategy="append")
        for day in range(days):
            write_day_file(project, day)
        time_step(project, "t")
        write_day_file(project, 999)
        result.append(time_median(project.root, ODP, "run", runs=1))
    print_comparison("one new file among 365", *result, "among 2")


class _Api(BaseHTTPRequestHandler):
    def do_GET(self):
        pages, page = map(int, re.findall(r"\d+", self.path))
        time.sleep(0 if pages else 2)
        rows = [{"id": page * 1000 + n, "text": f"row {n} of page {page}", "lines": [{"n": n}]} for n in range(1000)]
        more = f"http://127.0.0.1:{self.server.server_port}/{pages}/{page + 1}" if page + 1 < pages else None
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": rows, "next": more}).encode())

    def log_message(self, *_):
        pass


def measure_rest(root):
    def create_project(*pages):
        project = Project(root / str(pages))
        for n, count in enumerate(pages):
            resources = [{"name": f"t{n}", "endpoint": f"{count}/0"}]
            project.add_asset(
                f"t{n}",
                "dlt",
                source="rest_api",
                source_params={
                    "client": {"base_url": f"http://127.0.0.1:{server.server_port}"},
                    "resources": resources,
                },
            )
        return project.root

    with ThreadingHTTPServer(("127.0.0.1", 0), _Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print_comparison(
            "8 harvests that each wait 2 s", time_median(create_project(*[0] * 8), ODP, "run", runs=1), 16, "their sum"
        )
        print_comparison(
            "memory, REST source of 2,000,000 rows",
            *(time_command([ODP, "run"], create_project(pages), ENV)[1] for pages in (2000, 200)),
            "200,000 rows",
            "MB",
        )
        server.shutdown()


def measure_sql(root):
    project = Project(root)
    with sqlite3.connect(root / "shop.db") as connection:
        connection.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, price NUMERIC(10, 2), day DATE)")
        connection.executemany(
            "INSERT INTO t VALUES (?, ?, ?, '2026-01-31')", ((n, f"name {n}", n % 9999 / 100) for n in range(10**6))
        )
    project.add_asset("t", "dlt", source="sql_database", source_params={"credentials": "sqlite:///shop.db"})
    plain = (
        "import dlt; from dlt.sources.sql_database import sql_table; dlt.pipeline('p', 'work', "
        "destination='duckdb').run(sql_table('sqlite:///shop.db', 't'))"
    )
    print_comparison(
        "SQLite table of a million rows",
        time_median(root, ODP, "run", runs=1),
        time_python(root, plain),
        "dlt's defaults",
    )


def measure_csv(root):
    write_workload(root, workloads.create_tpch)
    project = Project(root / "one")
    project.add_asset("t", "file_to_duckdb", source_file_uri="../input/lineitem.csv")
    plain = (
        "import duckdb; duckdb.connect('plain.duckdb').execute(\"CREATE OR REPLACE TABLE t AS FROM "
        "read_csv('input/lineitem.csv')\")"
    )
    baseline = time_python(root, plain, 3)
    print_comparison(
        "`lineitem.csv` (770 MB), the step",
        statistics.median(time_step(project, "t") for _ in range(3)),
        baseline,
        "`read_csv`",
    )
    print_comparison(
        "the same, the whole command", time_median(project.root, ODP, "run", runs=1), baseline, "`read_csv`"
    )
    on_file = time_median(root, ODP, "run", runs=1)
    with (root / "odp_config/dagster_config.yaml").open("a") as config:
        config.write("- {resource_kind: catalog, params: {type: local}}\n")
    print_comparison("`tpch` on local Delta", time_median(root, ODP, "run", runs=1), on_file, "the DuckDB file")


def measure_tpch10(root):
    write_workload(root, lambda data, seed: workloads.create_tpch(data, seed, 10))
    config = root / "odp_config/dagster_config.yaml"
    config.write_text(config.read_text().replace("database_path:", "memory_limit: 2GB\n    database_path:"))
    print(
        "| ten times `tpch`, `memory_limit: 2GB` | {:.0f} s, {:.0f} MB | | |".format(
            *time_command([ODP, "run"], root, ENV)
        )
    )


def measure_features(root):
    """Each strategy, check kind, export, Python input and catalog: a step's own time beside the plain call."""
    for rows in (1000, 2_000_000):
        project = Project(root / str(rows))
        source = (
            f"SELECT i AS id, (i % 1000)::INT AS kind, md5(i::VARCHAR) AS text, "
            f"TIMESTAMP '2026-01-01' AS seen FROM range({rows}) r(i)"
        )
        project.add_transform("base", source)
        time_step(project, "base")
        with duckdb.connect(project.root / "plain.duckdb") as plain:
            plain.execute(f"CREATE TABLE base AS {source}; CREATE TABLE t AS FROM base")
            for name, statement in _iterate_features(project, rows):
                start = time.perf_counter()
                plain.execute(statement).fetchall() if isinstance(statement, str) else statement(plain)
                baseline = (time.perf_counter() - start) * 1000
                print_comparison(f"{name}, {rows:,} rows", time_step(project, "t") * 1000, baseline, "plain", "ms")


def _iterate_features(project, rows):
    """Set the asset `t` up for each feature in turn, and yield the plain DuckDB call that does its work."""
    half, root = f"SELECT * REPLACE (id + {rows // 2} AS id) FROM base", project.root
    swap = f"DELETE FROM t WHERE id IN (SELECT id FROM ({half})); INSERT INTO t {half}"
    versions = f"UPDATE t SET seen = NULL WHERE id IN (SELECT id FROM ({half})); INSERT INTO t {half}"
    for strategy, statement in {
        "replace": "CREATE OR REPLACE TABLE t AS FROM base",
        "append": f"INSERT INTO t {half}",
        "merge": swap,
        "delete_insert": swap,
        "scd2": versions,
    }.items():
        params = {"strategy": strategy} | ({} if strategy in ("replace", "append") else {"unique_key": "id"})
        project.add_transform("t", "FROM base", **params)
        time_step(project, "t", "--full-refresh")
        project.add_transform("t", half, **params)
        yield strategy, statement
    project.add_asset("t", "external")
    for check, statement in {
        "missing_count(text) = 0": "SELECT count(text) FROM base",
        "duplicate_count(id) = 0": "SELECT count(DISTINCT id) FROM base",
        "invalid_count(text) = 0: {valid regex: '[0-9a-f]+'}": (
            "SELECT count_if(regexp_full_match(text, '[0-9a-f]+')) FROM base"
        ),
        "values in (kind) must exist in base (id)": "SELECT count(*) FROM base a ANTI JOIN base b ON a.kind = b.id",
        "freshness(seen) < 9999d": "SELECT max(seen) FROM base",
        "failed rows: {fail condition: id < 0}": "SELECT count_if(id < 0) FROM base",
        "schema: {fail: {when required column missing: [id]}}": "DESCRIBE base",
    }.items():
        project.add_checks("t", f"checks for base:\n  - {check}\n")
        yield f"check `{re.match(r'[a-z_ ]+', check)[0].strip()}`", statement
    project.workflow["soda_checks"] = []
    for extension in ("csv", "json", "jsonl", "parquet"):
        project.add_asset("t", "duckdb_table_to_file", source_table_id="base", destination_file_uri=f"out.{extension}")
        yield f"export {extension}", f"COPY base TO '{root}/plain.{extension}'"
    project.add_asset(
        "t", "duckdb_table_to_file", source_table_id="base", where="id < 50000", destination_file_uri="out.xlsx"
    )
    yield (
        "export xlsx (at most 50,000)",
        lambda plain: plain.sql("FROM base WHERE id < 50000").pl().write_excel(root / "plain.xlsx"),
    )
    project.write_file("work.py", "def run(rows):\n    return rows\n")
    for kind, read in {
        "arrow": "to_arrow_table",
        "polars": "pl",
        "polars_lazy": "pl",
        "pandas": "df",
        "duckdb": "to_arrow_table",
    }.items():
        project.add_asset("t", "python", function="work:run", inputs={"rows": {"asset": "base", "as": kind}})
        yield (
            f"Python `{kind}` in and out",
            lambda plain, read=read: plain.register("f", getattr(plain.table("base"), read)()).execute(
                "CREATE OR REPLACE TABLE t AS FROM f"
            ),
        )
    project.add_transform("t", "FROM base")
    for file_format, extension in {"delta": "parquet", "parquet": "parquet", "csv": "csv", "ndjson": "jsonl"}.items():
        project.config["resources"] = [
            {"resource_kind": "catalog", "params": {"type": "local", "root": file_format, "file_format": file_format}}
        ]
        project.save_config()
        time_step(project, "base")
        yield f"catalog {file_format}", f"COPY (FROM '{root}/plain.{extension}') TO '{root}/copy.{extension}'"


PARTS = {
    part.__name__.removeprefix("measure_"): part
    for part in (
        measure_startup,
        measure_scale,
        measure_width,
        measure_ui,
        measure_files,
        measure_rest,
        measure_sql,
        measure_csv,
        measure_features,
        measure_tpch10,
    )
}

if __name__ == "__main__":
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    print("| what | odp | beside | ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or list(PARTS)[:-1]:
        with tempfile.TemporaryDirectory() as directory:
            PARTS[name](Path(directory))
