"""Check history, failing rows, external data sources, and differential tests against SQL and stock Soda."""

import json
import random
import subprocess
import sys
from importlib.util import find_spec

import pytest
import yaml
from servers import require_dependency


def collect_outcomes(project, queries, *arguments):
    """Run `t` once with each query, and return each run's outcomes."""
    runs = []
    for sql in queries:
        project.add_transform("t", sql)
        runs.append(project.run_assets(*arguments).outcomes)
    return runs


def test_change_over_time(project):
    project.add_checks(
        "t",
        [
            "change avg last 2 for row_count < 10",
            "change percent for row_count <= 50 %",
            "change same day last week for row_count < 1",
        ],
    )
    runs = collect_outcomes(project, [f"FROM range({n})" for n in (10, 14, 21)])

    assert [outcomes[:2] for outcomes in runs] == [
        [("pending", None)] * 2,
        [("pass", 4), ("pass", 40)],
        [("pass", 9), ("pass", 50)],
    ]
    assert {outcomes[2] for outcomes in runs} == {("pending", None)}


def test_partition_compares_with_the_same_day_last_week(project):
    project.add_transform("t", "FROM range(10 * day(DATE '{{context.partition_key}}'))")
    project.add_partitions("t", start="2026-01-01", schedule_type="DAILY")
    project.add_checks("t", ["change same day last week for row_count < 99", "change for row_count < 99"])
    runs = [project.run_assets("--partition", f"2026-01-0{day}").outcomes for day in (1, 7, 8, 8)]

    assert runs[2] == runs[3] == [("pass", 70), ("pass", 10)]


def test_percent_change_from_zero_is_an_error(project):
    project.add_checks("t", ["change percent for row_count < 10"])

    assert collect_outcomes(project, ["FROM range(0)", "FROM range(5)"])[1] == [("error", None)]


def test_schema_and_group_changes_block_until_accepted(project):
    groups = {
        "query": "SELECT g FROM t",
        "fail": {"when groups change": ["group delete"]},
        "warn": {"when groups change": "any"},
    }
    project.add_checks(
        "t", [{"schema": {"fail": {"when schema changes": "any"}}}, {"group evolution": groups}, "row_count < 3"]
    )
    changed_sql = "SELECT 'b' AS g, 1 AS extra"
    runs = collect_outcomes(project, ["SELECT 'a' AS g", "SELECT unnest(['a', 'b']) AS g", changed_sql, changed_sql])
    runs += collect_outcomes(project, [f"{changed_sql} FROM range(3)", changed_sql], "--accept", "t")
    runs += collect_outcomes(project, [changed_sql])

    assert [" ".join(outcome for outcome, _ in outcomes) for outcomes in runs] == [
        "pending pending pass",
        "pass warn pass",
        "fail fail pass",
        "fail fail pass",
        "pending pending fail",
        "pending pending pass",
        "pass pass pass",
    ]


def test_failing_rows_are_in_the_metadata_and_bounded(project, materialize):
    project.add_transform(
        "t", "SELECT i AS id, 'secret' AS note, NULL::INT AS x, i // 2 AS pair FROM range(2_000_000) t(i)"
    )
    project.add_checks(
        "t",
        [
            {"missing_count(x) = 0": {"samples limit": 2, "samples columns": ["id"]}},
            {"failed rows": {"fail query": "FROM t"}},
            {"failed rows": {"fail condition": "id >= 0", "collect failed rows": False}},
            {"duplicate_count(pair) = 0": {"filter": "id < 2"}},
            {"values in (id) must exist in t (pair)": {"samples limit": 1}},
            "row_count > 0",
        ],
        samples_columns=["id", "x"],
    )
    [evaluation] = materialize(project).get_asset_check_evaluations()
    samples = {
        name: [record.data for record in value.records]
        for name, value in evaluation.metadata.items()
        if name.startswith("failing")
    }

    assert {name: (len(rows), list(rows[0])) for name, rows in samples.items()} == {
        "failing rows 1: missing_count(x) = 0": (2, ["id"]),
        "failing rows 2: failed rows": (10, ["id", "x"]),
        "failing rows 4: duplicate_count(pair) = 0": (2, ["id", "x"]),
        "failing rows 5: values in (id) must exist in t (pair)": (1, ["id", "x"]),
    }
    assert evaluation.metadata["checks"].records[-1].data == {
        "outcome": "pass",
        "check": "row_count > 0",
        "value": 2_000_000,
        "threshold": "> 0",
        "detail": "",
        "where": "soda/scans/t.yml:15",
    }
    assert evaluation.metadata["row_count > 0"].value == 2_000_000


def test_run_prints_failing_rows_unless_samples_limit_is_zero(project):
    project.add_values("t", "id, price", [(1, 10), (2, -5)])
    project.add_checks("t", [{"invalid_count(price) = 0": {"valid min": 0}}])
    expected = "fail  soda/scans/t.yml:2: t: invalid_count(price) = 0\n      value 1\n"
    assert expected + "      id  price\n      --  -----\n      2   -5\n" in project.run_command("run").out
    project.config["resources"] = [{"resource_kind": "soda", "params": {"checks_dir": "scans", "samples_limit": 0}}]
    project.save_config()

    assert expected + "\n" in project.run_command("run").out


@pytest.mark.parametrize("row_count", [0, 30])
def test_suggested_checks_pass(project, row_count):
    project.add_transform(
        "raw/t",
        f"""
        SELECT i AS id, ['NO', 'it''s: #1', 'null'][i % 3 + 1] AS "the kind", i * 1.5 AS "cost: €",
            [i] AS list, NULL AS none,
        {{'a': 1}} AS s, 'nan'::DOUBLE AS "order" FROM range({row_count}) t(i)""",
    )
    project.run_assets().assert_success()
    assert "check_file_path: t.yml" in project.run_command("check", "--suggest", "raw/t").assert_success().out
    project.add_checks("raw/t", (project.root / "soda/scans/t.yml").read_text())

    assert [outcome for outcome, _ in project.run_command("check", "--json").assert_success().outcomes] == ["pass"] * (
        12 if row_count else 1
    )


def test_postgres_data_source(project, database, monkeypatch):
    url, execute_sql = database
    execute_sql("""CREATE TABLE "Orders" (id int, "user" text, at timestamp); CREATE SEQUENCE s;
           INSERT INTO "Orders" VALUES (1, 'O''Brien', now()), (1, NULL, '2020-01-01');
           CREATE FUNCTION delete_orders() RETURNS int AS 'DELETE FROM "Orders" RETURNING 0' LANGUAGE sql""")
    monkeypatch.setenv("PG_PASSWORD", "hunter22")
    port, name = url.rpartition(":")[2].split("/")
    project.write_file(
        "soda/configuration.yml",
        f"""
        data_source warehouse: {{type: duckdb}}
        data_source shop:
          type: postgres
          connection: {{host: 127.0.0.1, port: {port}, username: odp, password: "${{PG_PASSWORD}}", database: {name}}}
    """,
    )
    project.add_transform("t", "FROM range(2)")
    project.add_checks("t", ["row_count same as orders in shop"], data_source="warehouse")
    project.add_checks(
        "t",
        """
        filter orders [one]: {where: id = 1}
        checks for orders [one]:
          - missing_count(user) = 0
          - avg(user) > 0
          - invalid_count(user) = 0: {valid values: [O'Brien]}
          - duplicate_count(id) = 0
          - values in (id) must exist in orders (id)
          - custom = 0: {custom query: SELECT delete_orders()}
          - failed rows: {fail query: SELECT * FROM orders WHERE "user" IS NULL}
          - schema: {fail: {when wrong column type: {id: integer, user: text}}}
          - freshness(at) < 1d
    """,
        name="shop",
        data_source="shop",
        blocking=False,
    )
    reply = project.run_assets().assert_success()

    assert reply.outcomes[:-1] == [
        ("pass", 0),
        ("fail", 1),
        ("error", None),
        ("pass", 0),
        ("fail", 1),
        ("pass", 0),
        ("error", None),
        ("fail", 1),
        ("pass", 0),
    ]
    assert reply.outcomes[-1][0] == "pass"
    assert "1   NULL  2020-01-01 00:00:00" in reply.err
    assert execute_sql('SELECT count(*) FROM "Orders"') == [(2,)]


def test_postgres_values_follow_the_column_type(project, database):
    url, execute_sql = database
    port, name = url.rpartition(":")[2].split("/")
    execute_sql("""CREATE TYPE level AS ENUM ('low');
                   CREATE TABLE t (code varchar(3), n numeric, at timestamptz, level level);
                   INSERT INTO t VALUES ('007', 7, '2020-01-01', 'low'), ('007', 7, '2020-01-03', 'low')""")
    connection = f"{{host: 127.0.0.1, port: {port}, username: odp, password: dummy, database: {name}}}"
    project.write_file("soda/configuration.yml", f"data_source shop: {{type: postgres, connection: {connection}}}")
    project.add_transform("t", "SELECT 1")
    checks = [
        {"invalid_count(code) = 0": {"valid values": [7]}},
        {"invalid_count(n) = 0": {"valid values": [7]}},
        {"invalid_count(at) = 0": {"valid min": "20200102"}},
        {"invalid_count(level) = 0": {"valid values": ["low"]}},
        {"duplicate_count(code, n) = 0": {"samples columns": ["code"]}},
        "percentile(n, 0.5) = 7",
    ]
    project.add_checks("t", checks, data_source="shop")
    reply = project.run_assets()

    assert reply.outcomes == [("fail", 2), ("pass", 0), ("fail", 1), ("pass", 0), ("fail", 1), ("pass", 7)]
    assert "      code\n      ----\n      007\n      007\n" in reply.err


def test_warm_run_does_not_import_soda(project):
    project.add_transform(
        "t", "SELECT DATE '{{context.partition_key}}' AS day, 'a@b.org' AS email, i FROM range(3) r(i)"
    )
    project.add_partitions("t", start="2026-01-01", schedule_type="DAILY")
    project.add_checks(
        "t",
        """
        checks for t:
          - row_count > 0: {filter: "day = '{{context.partition_key}}'"}
          - invalid_percent(email) = 0: {valid format: email, missing values: [N/A], valid min length: 3}
          - duplicate_count(i) = 0
          - values in (i) must exist in t (i)
          - freshness(day, NOW) < 99999d
          - change for max(i) < 1
          - schema: {fail: {when wrong column type: {day: date}, when schema changes: any}}
          - group evolution: {query: SELECT i FROM t, fail: {when groups change: any}}
          - missing_count(email): {warn: when = 0}
        """,
    )
    script = "import sys; from odp.cli.main import main; main(sys.argv[1:]); print('soda' in sys.modules)"

    def run_partition(key):
        command = [sys.executable, "-Pc", script, "run", "--json", "--partition", key]
        return subprocess.check_output(command, cwd=project.root, text=True).rsplit(maxsplit=1)

    assert run_partition("2026-01-01")[1] == "True"
    report, is_soda_imported = run_partition("2026-01-02")

    assert [check["outcome"] for check in json.loads(report)["checks"]] == [*["pass"] * 8, "warn"]
    assert is_soda_imported == "False"


def add_random_checks(project, seed):
    """Add a random table and checks on it, and return the SQL for each check's expected value."""
    rng = random.Random(seed)
    rows = [
        (rng.choice([None, *range(-5, 20)]), rng.choice([None, "", "a", "bb", "N/A", "ccc"]), rng.randrange(4))
        for _ in range(rng.randrange(20, 200))
    ]
    project.add_values("t", "x, s, g", rows)
    checks = []
    for _ in range(4):
        where, lower_bound = f"g <> {rng.randrange(6)}", rng.randrange(10)
        for metric, options, expression in [
            ("row_count", {}, "count(*)"),
            *((f"{name}(x)", {}, f"{name}(x)") for name in ("min", "max", "avg", "sum", "stddev", "var_pop")),
            ("percentile(x, 0.7)", {}, "quantile_disc(x, 0.7)"),
            ("avg_length(s)", {}, "avg(length(s))"),
            ("missing_count(s)", {"missing values": ["N/A"]}, "count_if(s IS NULL OR s = 'N/A')"),
            ("missing_percent(x)", {}, "100 * avg((x IS NULL)::INT)"),
            (
                "invalid_count(x)",
                {"valid min": lower_bound, "valid max": lower_bound + 5},
                f"count_if(x NOT BETWEEN {lower_bound} AND {lower_bound + 5})",
            ),
            ("invalid_percent(s)", {"valid values": ["a", "bb"]}, "100 * count_if(s NOT IN ('a', 'bb')) / count(*)"),
            ("valid_count(s)", {"valid min length": 2}, "count_if(length(s) >= 2)"),
            ("duplicate_count(x, s)", {}, "len(list_filter(map_values(histogram(x || '/' || s)), lambda n: n > 1))"),
        ]:
            checks.append(
                (
                    {f"{metric} < {lower_bound}.5": {"filter": where, "name": str(len(checks)), **options}},
                    f"(SELECT {expression} FROM t WHERE {where})",
                )
            )
    project.add_checks("t", [check for check, _ in checks], blocking=False)
    return [sql for _, sql in checks]


@pytest.mark.parametrize("seed", range(5))
def test_values_match_equivalent_sql(project, seed):
    queries = add_random_checks(project, seed)
    values = [value for _, value in project.run_assets().assert_success().outcomes]

    assert values == pytest.approx(
        [
            float(value)
            for value in project.fetch_query(f"SELECT {', '.join(f'{sql} AS c{n}' for n, sql in enumerate(queries))}")[
                0
            ]
        ]
    )


STOCK_SODA_SCRIPT = """
import json
from soda.scan import Scan
scan = Scan()
scan.set_data_source_name("warehouse")
scan.add_configuration_yaml_str("data_source warehouse: {type: duckdb, path: data/warehouse.duckdb}")
scan.add_sodacl_yaml_file("soda/scans/t.yml")
scan.execute()
print(json.dumps({c["name"]: [c["outcome"], c["diagnostics"]["value"]] for c in scan.get_scan_results()["checks"]}))
"""


def test_common_checks_match_stock_soda(project):
    require_dependency(find_spec("soda.data_sources.duckdb_data_source"), "soda-core-duckdb is not installed")
    add_random_checks(project, 99)
    checks = yaml.safe_load((project.root / "soda/scans/t.yml").read_text())["checks for t"]
    extra_checks = ["values in (x) must exist in t (g)", "row_count same as t", "duplicate_percent(g) < 1"]
    checks += [{text: {"name": text}} for text in extra_checks] + [
        {"failed rows": {"name": "rows", "fail condition": "x < 0"}}
    ]
    project.add_checks("t", checks, blocking=False)
    odp_results = {
        check["name"]: [check["outcome"], check["value"]]
        for check in project.run_assets().assert_success().json["checks"]
    }
    project.write_file(".soda/config.yml", "send_anonymous_usage_stats: false\n")
    stock_process = subprocess.run(
        [sys.executable, "-c", STOCK_SODA_SCRIPT],
        cwd=project.root,
        env={"HOME": str(project.root)},
        capture_output=True,
        check=True,
    )

    # The only expected difference: Soda rounds percentages to two decimal places.
    assert json.loads(stock_process.stdout) == {
        name: [outcome, pytest.approx(value, abs=0.00501)] for name, (outcome, value) in odp_results.items()
    }
