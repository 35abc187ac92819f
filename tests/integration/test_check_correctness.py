"""Checks measure the table, the number and the baseline that their file names."""

import time

import pytest

from odp.orchestration.loading import load_manifest
from odp.state.asset_state import AssetState
from odp.storage.cache import compute_hash


def add_texts(project, texts):
    project.add_values("t", "amount", [(text,) for text in texts])


def test_check_query_resolves_tables_by_identity(project):
    project.add_values("artworks", "id, price", [(1, 10), (2, -5)])
    project.add_values("sales", "id, price", [(1, 10), (3, -1), (4, -1)])
    project.add_checks(
        "sales",
        """
        filter sales [known]:
          where: id IN (SELECT id FROM artworks)
        checks for sales [known]:
          - failed rows: {fail query: SELECT * FROM artworks WHERE price < 0}
          - failed rows: {fail query: SELECT * FROM MAIN.Sales WHERE price < 0}
        """,
    )

    assert project.run_assets().outcomes == [("fail", 1), ("pass", 0)]


def test_filters_and_configurations_resolve_tables_by_identity(project):
    project.add_values("raw/sales", "n", [(1,), (2,), (3,)])
    project.add_values("marts/sales", "n", [(1,), (2,), (3,)])
    project.add_checks(
        "marts/sales",
        """
        filter raw.sales [some]: {where: n > 2}
        filter marts.sales [some]: {where: n > 1}
        configurations for raw.sales: {missing values for n: [1, 2]}
        checks for sales [some]: [row_count = 2]
        checks for sales: [missing_count(n) = 0]
        checks for raw.sales: [missing_count(n) = 2]
        """,
    )

    assert project.run_assets().outcomes == [("pass", 2), ("pass", 0), ("pass", 2)]


@pytest.mark.parametrize(
    "query",
    [
        "CREATE OR REPLACE VIEW stg.v AS SELECT 1 AS n",
        "CREATE VIEW IF NOT EXISTS stg.v AS SELECT 1 AS n",
        "CREATE OR REPLACE TABLE stg.t AS SELECT 1 AS n; CREATE OR REPLACE VIEW STG.V AS FROM stg.t",
    ],
)
def test_blocking_check_on_a_view_is_a_load_error(project, query):
    project.add_asset("stg/v", "duckdb_query", query=query)
    project.add_checks("stg/v", ["min(n) > 0"])
    reply = project.run_command("validate")

    assert (reply.code, reply.err.lower().partition(": ")[2]) == (
        2,
        "stg.v is a view, which cannot be staged, so a failed check would not keep its rows from readers. "
        "make it a table with duckdb_transform, check the tables that it reads, or set blocking: false.\n",
    )
    project.add_checks("stg/v", ["min(n) > 0"], blocking=False)
    assert project.run_assets().assert_success().outcomes == [("pass", 1)]


def test_blocking_check_on_a_table_is_valid_if_the_script_also_creates_a_view(project):
    query = "CREATE OR REPLACE VIEW stg.v AS SELECT 1 AS n; CREATE OR REPLACE TABLE stg.t AS FROM stg.v"
    project.add_asset("stg/t", "duckdb_query", query=query)
    project.add_checks("stg/t", ["min(n) > 0"])

    assert project.run_assets().assert_success().outcomes == [("pass", 1)]


NUMERIC_TEXTS = [
    ("money point", ["30 USD", "1,250,000.50 USD", "- 1,200 usd", "1.2.3"], [-1200, 1250000.5, 1248830.5]),
    ("money comma", ["30 EUR", "1.250.000,50 EUR", "-1.200 EUR", "n/a-"], [-1200, 1250000.5, 1248830.5]),
    ("money", ["12,50 EUR", "1200.25 USD", "0.125 USD", "1,2,3"], [0.125, 1200.25, 1212.875]),
    ("decimal point", ["0.1", "+.2", "1,5"], [0.1, 0.2, 0.3]),
    ("decimal comma", ["0,1", "-,2", "1.5"], [-0.2, 0.1, -0.1]),
    ("percentage", ["12,5 %", "-2.5%", "-"], [-2.5, 12.5, 10]),
    ("integer", ["9007199254740993", "-1", "1.5"], [-1, 9007199254740993, 9007199254740992]),
]


def build_numeric_checks(format_name):
    options = {"valid format": format_name}
    checks = [{f"{metric}(amount) != 7": options.copy()} for metric in ("min", "max", "sum", "max_length")]
    return [*checks, {"invalid_count(amount) = 1": options | {"valid min": -5000}}]


@pytest.mark.parametrize(("format_name", "texts", "expected"), NUMERIC_TEXTS)
def test_numeric_text_is_measured_exactly(project, format_name, texts, expected):
    add_texts(project, texts)
    project.add_checks("t", build_numeric_checks(format_name))

    assert project.run_assets().outcomes == [("pass", value) for value in [*expected, max(map(len, texts)), 1]]


def test_numeric_text_is_measured_exactly_in_postgres(project, database):
    url, execute_sql = database
    port, name = url.rpartition(":")[2].split("/")
    connection = f"{{host: 127.0.0.1, port: {port}, username: odp, password: dummy, database: {name}}}"
    project.write_file("soda/configuration.yml", f"data_source shop: {{type: postgres, connection: {connection}}}")
    project.add_transform("t", "SELECT 1")
    for format_name, texts, expected in NUMERIC_TEXTS:
        execute_sql(f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT unnest(ARRAY{texts}) AS amount")
        project.add_checks("t", build_numeric_checks(format_name), data_source="shop")

        assert project.run_assets().outcomes == [("pass", value) for value in [*expected, max(map(len, texts)), 1]]


def test_ambiguous_amount_is_an_error(project):
    add_texts(project, ["30 USD", "250,000 USD"])
    project.add_checks("t", [{"max(amount) < 1000": {"valid format": "money"}}, "row_count = 2"])
    reply = project.run_assets()

    assert reply.outcomes == [("error", None), ("pass", 2)]
    assert reply.json["checks"][0]["message"] == (
        "the amount 250,000 USD is ambiguous. Set valid format to money point or money comma."
    )


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        (["row_count > " + "1" * 500_000], "the check has 500,012 characters, over the limit of 1,000. Shorten it."),
        (
            [{"row_count": {"warn": "when > " + "1" * 500_000}}],
            "the warn threshold has 500,007 characters, over the limit of 1,000. Shorten it.",
        ),
        (
            f"? checks for t{' ' * 100_000}x\n: [row_count > 0]",
            "the section header has 100,013 characters, over the limit of 1,000. Shorten it.",
        ),
        ([f"max({'a' * 200} b) > 0"], "max takes one column. Write one check for each: max(column)."),
        ([f"freshness(amount) < {'9' * 30}d"], "the age limit is over 999,999,999 days. Write a smaller one."),
        (
            [{"invalid_count(amount) = 0": {"valid format": "date eu", "valid min": "2026-01-01"}}],
            "valid min compares numbers, and valid format date eu is not numeric. Write a separate check for each.",
        ),
    ],
    ids=["check", "threshold", "header", "backtracking", "age", "bound"],
)
def test_invalid_check_is_rejected_quickly(project, checks, expected):
    add_texts(project, ["1"])
    project.add_checks("t", checks)
    start = time.process_time()

    assert project.run_command("validate").err.partition(": ")[2] == f"{expected}\n"
    assert time.process_time() - start < 10


def test_each_percentile_has_its_own_history(project):
    project.add_transform("t", "FROM range(1, 101) AS r(n)")
    project.add_checks("t", [f"change for percentile(n, {fraction}) between -5 and 5" for fraction in (0.5, 0.95)])

    assert project.run_assets().assert_success().outcomes == [("pending", None)] * 2
    assert project.run_assets().assert_success().outcomes == [("pass", 0)] * 2


def store_baseline(project, metric, columns):
    """Publish `t` with a baseline for `metric` under the identity that the released version computed."""
    identity = compute_hash("t", "t", ("metric", metric, columns, None, {}))
    project.add_transform("t", "FROM range(1, 101) AS r(n)")
    project.run_assets().assert_success()
    catalog = load_manifest(project.root / "odp_config").catalog
    with catalog.draft("table@main.t") as draft:
        AssetState(draft.state).set_metric_series({identity: [["2026-01-01T00:00:00+00:00", "2026-01-01", 48]]})
        draft.commit("script")
    catalog.release_locks()


@pytest.mark.parametrize(
    ("metric", "checks", "expected"),
    [
        ("max", ["change for max(n) < 99"], [("pass", 52)]),
        ("percentile", ["change for percentile(n, 0.5) < 99", "percentile(n, 0.9) > 0"], [("pass", 2), ("pass", 90)]),
        ("percentile", [f"change for percentile(n, {p}) < 99" for p in (0.5, 0.9)], [("pending", None)] * 2),
    ],
)
def test_baseline_of_the_released_version_is_retained_unless_it_was_shared(project, metric, checks, expected):
    store_baseline(project, metric, ["n"])
    project.add_checks("t", checks)

    assert project.run_assets().assert_success().outcomes == expected


def test_edited_percentile_starts_a_new_history(project):
    store_baseline(project, "percentile", ["n"])
    project.add_checks("t", ["change for percentile(n, 0.5) < 5"])
    assert project.run_assets().assert_success().outcomes == [("pass", 2)]
    project.add_checks("t", ["change for percentile(n, 0.9) < 5"])

    assert project.run_assets().assert_success().outcomes == [("pending", None)]


def write_batch(project, day, rows=None):
    rows = rows or [f"{day * 1000 + i},2026-W0{day},{'abc'[day % 3]},{['web', 'shop'][i % 2]},{i}" for i in range(30)]
    project.write_file(f"in/orders_{day}.csv", "\n".join(["id,week,team,channel,amount", *rows, ""]))


def apply_suggestion(project):
    project.run_assets().assert_success()
    project.run_command("check", "--suggest", "orders").assert_success()
    project.add_checks("orders", (project.root / "soda/scans/orders.yml").read_text())


@pytest.mark.parametrize("batch_count", [1, 2])
@pytest.mark.parametrize(
    "options", [{}, {"strategy": "append"}, *({"strategy": name, "unique_key": "id"} for name in ("merge", "scd2"))]
)
def test_suggested_checks_pass_the_next_batch(project, batch_count, options):
    for day in range(1, batch_count + 1):
        write_batch(project, day)
    project.add_asset("orders", "file_to_duckdb", source_file_uri="in/*.csv", **options)
    apply_suggestion(project)
    write_batch(project, 3)

    assert {outcome for outcome, _ in project.run_assets().assert_success().outcomes} == {"pass"}


@pytest.mark.parametrize(
    ("rows", "expected_status"), [(["1,w,a,phone,-1.5", "2,w,,web,"], "published"), (["1,w,a,web,1"] * 2, "blocked")]
)
def test_suggested_checks_block_only_on_a_duplicate_key(project, rows, expected_status):
    write_batch(project, 1)
    project.add_asset("orders", "file_to_duckdb", source_file_uri="in/orders_1.csv")
    apply_suggestion(project)
    write_batch(project, 1, rows)

    assert project.run_assets().statuses == {"orders": expected_status}


def test_declared_soda_resource_finds_check_files_in_both_layouts(project):
    project.config["resources"] = [{"resource_kind": "soda", "params": {"samples_limit": 5}}]
    project.add_transform("t", "SELECT 1")
    project.add_checks("t", ["row_count = 1"])
    assert project.run_assets().assert_success().json["checks"][0]["file"] == "soda/scans/t.yml"
    (project.root / "soda/scans/t.yml").rename(project.root / "soda/t.yml")
    assert project.run_assets().assert_success().json["checks"][0]["file"] == "soda/t.yml"
    project.add_checks("t", ["row_count = 1"])

    assert project.run_command("validate").err.partition(": ")[2] == (
        "both soda/scans/t.yml and soda/t.yml exist. "
        "Set the soda resource's checks_dir to scans for the first, or to . for the second.\n"
    )
    project.config["resources"][0]["params"]["checks_dir"] = "."
    project.save_config()
    assert project.run_assets().assert_success().json["checks"][0]["file"] == "soda/t.yml"


def test_check_runs_after_the_asset_that_defines_its_macro(project):
    project.add_values("t", "price", [(50,)])
    project.add_checks("t", [{"failed rows": {"fail condition": "price > max_price()"}}])
    project.add_asset("delay", "shell_command", command="sleep 0.3")
    statuses = []
    for limit in (100, 10):
        query = f"CREATE OR REPLACE MACRO max_price() AS {limit}"
        project.add_asset("limits", "duckdb_query", {"depends_on": ["delay"]}, query=query)
        statuses.append(project.run_assets("--changed").statuses["t"])

    assert statuses == ["published", "blocked"]


def test_comparisons_do_not_round_either_side(project):
    project.add_transform("keys", "SELECT 1 AS id, DATE '2026-01-01' AS day")
    project.add_transform(
        "t",
        """FROM (VALUES
            (TIMESTAMP '2026-01-01 12:00', DATE '2026-01-01', '1.4', '2026-01-01 12:00', 'nan'::DOUBLE, '256.1.1.1'),
            (TIMESTAMP '2026-01-01 08:00', DATE '2026-01-02', '01', '2026-01-01', 'inf'::DOUBLE, '255.0.10.199')
        ) AS v(created_at, day, id, day_text, ratio, address)""",
    )
    project.add_checks(
        "t",
        [
            {"invalid_count(created_at) = 0": {"valid max": "2026-01-01T13:00:00+05:00"}},
            {"invalid_count(day) = 0": {"valid min": "2026-01-01 12:00:00"}},
            "values in (id) must exist in keys (id)",
            "values in (day_text) must exist in keys (day)",
            {"invalid_count(ratio) = 0": {"valid min": 0}},
            {"invalid_count(address) = 0": {"valid format": "ipv4 address"}},
        ],
    )

    assert project.run_assets().outcomes == [("fail", 1)] * 6


def test_dataset_name_that_matches_no_table_is_a_load_error(project):
    project.add_values("orders", "n", [(1,)])
    project.add_values("t", "n", [(1,)])
    project.add_checks("t", "for each dataset D:\n  datasets: [t, ordres, other%]\n  checks: [row_count > 0]\n")

    assert project.run_command("validate").err == (
        "soda/scans/t.yml:3: no table matches ordres. Did you mean orders?\n"
    )


def test_baseline_survives_an_edit_of_case_and_layout(project):
    outcomes = []
    for value, column, query in ((1, "n", "SELECT n FROM t"), (1000, "N", "select n -- the group\nfrom t")):
        project.add_values("t", "n", [(value,)])
        groups = {"group evolution": {"query": query, "fail": {"when groups change": "any"}}}
        project.add_checks("t", [f"change for sum({column}) < 50", groups])
        outcomes = project.run_assets().outcomes

    assert outcomes == [("fail", 999), ("fail", 2)]


def test_whole_table_is_not_compared_with_the_history_of_its_partitions(project):
    project.add_values("t", "n", [(1,)])
    project.add_partitions("t", start="2026-01-01", schedule_type="DAILY")
    project.add_checks("t", ["change for row_count < 1"])
    project.run_assets("--from", "2026-01-01", "--to", "2026-01-03").assert_success()
    result = project.run_command("check", "--json").assert_success()

    assert result.outcomes == [("pending", None)]
    assert "The checks of t see all its partitions at once." in result.err
