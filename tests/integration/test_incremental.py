"""Strategies and partitions."""

import random

import pytest

from odp.testing import Project

DAYS = ["2026-01-01", "2026-01-02", "2026-01-03"]


def run_batches(project, columns, *rows, **params):
    for batch in rows:
        project.add_values("t", columns, batch, **params)
        result = project.run_assets()
    return result


def test_merge_keeps_a_newer_stored_row(project):
    run_batches(
        project,
        "id, v, seq",
        [(1, "new", 5), (2, "old", 1)],
        [(1, "stale", 4), (2, "new", 2), (2, "stale", None)],
        strategy="merge",
        unique_key="id",
        updated_at="seq",
    ).assert_success()

    assert project.fetch_rows("t", "v") == [("new",), ("new",)]


@pytest.mark.parametrize(
    ("rows", "params", "message"),
    [
        ([(1, "a", 1), (1, "b", 1)], {"updated_at": "seq"}, "the key id 1 has different rows with the same seq"),
        ([(None, "a", 1)], {}, "a row's key is missing (id NULL)"),
        ([(2, "a", 1)], {"updated_at": "nope"}, "updated_at nope is not a column. There are: id, v, seq."),
        ([(2, "a", "x")], {}, "column seq of main.t is INTEGER, and the new rows hold 'x'"),
        ([(2, "a", 1.5)], {"on_schema_change": "fail"}, "would change (seq), and on_schema_change is fail"),
    ],
)
def test_batch_that_cannot_be_merged_changes_nothing(project, rows, params, message):
    run_batches(project, "id, v, seq", [(1, "a", 1)], strategy="merge", unique_key="id").assert_success()

    assert message in run_batches(project, "id, v, seq", rows, strategy="merge", unique_key="id", **params).get_error(
        "t"
    )
    assert project.fetch_rows("t") == [(1, "a", 1)]


def test_widening_that_would_round_is_rejected(project):
    for value in ("9007199254740993", "0.1::DOUBLE"):
        project.add_transform("t", f"SELECT {value} AS n", strategy="append")
        result = project.run_assets()

    assert "column n of main.t is BIGINT" in result.get_error("t")


def test_scd2_by_updated_at(project):
    for rows in (
        "(1, 'a', '2026-01-01')",
        "(1, 'b', '2026-01-05')",
        "(1, 'stale', '2026-01-03')",
        "(1, 'b', '2026-01-05')",
    ):
        project.add_transform(
            "t",
            f"SELECT id, v, day::DATE AS day FROM (VALUES {rows}) given(id, v, day)",
            strategy="scd2",
            unique_key="id",
            updated_at="day",
        )
        project.run_assets().assert_success()

    assert project.fetch_rows("t", "v, _valid_from::DATE, _valid_to::DATE") == [
        ("a", "2026-01-01", "2026-01-05"),
        ("b", "2026-01-05", None),
    ]


@pytest.mark.parametrize(
    "sql",
    [
        "FROM source WHERE id > (SELECT max(id) FROM t)",
        "FROM source WHERE day > (SELECT coalesce(max(day), DATE '2000-01-01') FROM main.t)",
        "FROM source WHERE id NOT IN (SELECT id FROM t)",
        "SELECT s.* FROM source s ANTI JOIN t USING (id)",
        "SELECT s.* FROM source s LEFT JOIN t ON t.id = s.id WHERE t.id IS NULL",
        "FROM source EXCEPT FROM t",
        "WITH last AS (SELECT max(day) AS day FROM t) FROM source WHERE day > (FROM last)",
        "WITH last AS (SELECT max(day) AS upto FROM t) SELECT source.* FROM source, last WHERE day > upto",
    ],
)
def test_transform_reads_its_own_table(project, sql):
    project.add_transform("t", sql, strategy="append")
    for count, arguments in ((2, []), (3, []), (3, []), (1, ["source", "t", "--full-refresh"])):
        project.add_transform("source", f"SELECT i AS id, DATE '2026-01-01' + i::INT AS day FROM range({count}) r(i)")
        project.run_assets(*arguments).assert_success()
        assert project.fetch_rows("t", "id") == [(n,) for n in range(count)]


def test_full_refresh_spares_rows_that_may_exist_nowhere_else(project):
    project.add_asset("gathered", "file_to_duckdb", source_file_uri="*.csv", strategy="append")
    project.add_transform("history", "SELECT 1 AS id, max(n) AS n FROM gathered", strategy="scd2", unique_key="id")
    project.write_file("1.csv", "n\n1\n")
    project.run_assets().assert_success()
    (project.root / "1.csv").rename(project.root / "gone")
    project.write_file("2.csv", "n\n2\n")
    assert "gathered keeps its rows" in project.run_assets("--full-refresh").assert_success().err
    assert project.fetch_rows("gathered", "n") == project.fetch_rows("history", "n") == [(1,), (2,)]
    project.run_assets("gathered", "history", "--full-refresh").assert_success()

    assert project.fetch_rows("gathered", "n") == project.fetch_rows("history", "n") == [(2,)]


def test_rows_outside_the_window_are_an_error(project):
    project.add_transform("t", "SELECT DATE '2026-01-02' AS day", partition_column="day")
    project.add_partitions("t", start=DAYS[0], schedule_type="DAILY")

    assert "1 row is outside the partition 2026-01-01 (day 2026-01-02)" in project.run_assets(
        "--partition", DAYS[0]
    ).get_error("t")


def test_checks_see_the_partition_unless_scope_is_table(project):
    project.add_transform("t", "SELECT '{{context.partition_key}}' AS shop")
    project.add_partitions("t", values=["NO", "it's"])
    project.add_checks("t", ["row_count = 1", {"own = 1": {"own query": "SELECT count(*) FROM t"}}])
    project.add_checks("t", ["row_count > 0"], name="whole", scope="table")

    assert project.run_assets("--from", "NO", "--to", "it's").assert_success().outcomes == [("pass", 1)] * 5 + [
        ("pass", 2)
    ]
    assert project.run_command("check", "--json", "--partition", "NO").outcomes == [
        ("pass", 1),
        ("pass", 1),
        ("pass", 2),
    ]


@pytest.mark.parametrize(("day", "hours"), [("2026-03-29", 23), ("2026-10-25", 25)])
def test_daylight_saving_days(project, day, hours):
    window = "moment >= '{{context.partition_window_start}}' AND moment < '{{context.partition_window_end}}'"
    sql = f"FROM range(TIMESTAMPTZ '2026-01-01', TIMESTAMPTZ '2027-01-01', INTERVAL 1 HOUR) r(moment) WHERE {window}"
    project.add_transform("daily", sql, partition_column="moment")
    project.add_transform("hourly", sql, partition_column="moment")
    project.add_partitions("daily", start="2026-01-01", schedule_type="DAILY", timezone="Europe/Berlin")
    project.add_partitions("hourly", start=day, schedule_type="HOURLY", timezone="Europe/Berlin")
    project.run_assets("daily", "--partition", day).assert_success()
    project.run_assets("hourly", "--from", f"{day}-00:00", "--to", f"{day}-04:00").assert_success()

    assert project.fetch_query("SELECT (SELECT count(*) FROM daily), count(*), count(DISTINCT moment) FROM hourly") == [
        (hours, hours - 19, hours - 19)
    ]


def test_range_runs_unpartitioned_assets_once_and_stops_after_a_failure(project):
    project.add_values("before", "n", [(1,)], strategy="append")
    project.add_transform("each", "SELECT day(DATE '{{context.partition_key}}') AS n FROM before")
    project.add_transform("after", "SELECT sum(n) AS n FROM each", strategy="append")
    project.add_partitions("each", start=DAYS[0], schedule_type="DAILY")
    assert project.run_assets("--from", DAYS[0], "--to", DAYS[2]).json["assets"]["each"] == {
        "status": "published",
        "rows": 3,
    }
    project.add_checks("each", ["max(n) != 2"])

    assert project.run_assets("each+", "--from", DAYS[0], "--to", DAYS[2]).statuses == {
        "each": "blocked",
        "after": "skipped",
    }
    assert (project.fetch_rows("before"), project.fetch_rows("after")) == ([(1,)], [(6,)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "t is partitioned. Add --partition"),
        (["--partition", "2025-01-01"], "It has: 2026-01-01 to"),
        (["--from", DAYS[1], "--to", DAYS[0]], "comes after"),
        (["--from", DAYS[0]], "both --from KEY and --to KEY"),
    ],
)
def test_wrong_partition_arguments(project, arguments, message):
    project.add_transform("t", "SELECT 1")
    project.add_partitions("t", start=DAYS[0], schedule_type="DAILY")
    result = project.run_assets(*arguments)

    assert (result.code, message in result.err) == (2, True)


def model_write(stored, batch, strategy, partitioned):
    """What each strategy means, for rows of (id, value, is_open) in one partition."""
    new, keys = [(*row, True) for row in batch], {id for id, _ in batch}
    if strategy == "replace" or (strategy == "append" and partitioned):
        return new
    if strategy == "scd2":
        return [(id, v, is_open and (id, v) in batch) for id, v, is_open in stored] + [
            row for row in new if row not in stored
        ]
    return [row for row in stored if strategy == "append" or row[0] not in keys] + new


@pytest.mark.parametrize("catalog", [None, {"type": "local"}], ids=["duckdb", "delta"])
@pytest.mark.parametrize("seed", range(10))
def test_random_runs_agree_with_a_plain_model(tmp_path, catalog, seed):
    pick, project, model = random.Random(seed), Project(tmp_path, catalog), {}
    strategy, partitioned = ["replace", "append", "merge", "delete_insert", "scd2"][seed % 5], seed >= 5
    params = (
        {"strategy": strategy}
        | ({"unique_key": "id"} if seed % 5 > 1 else {})
        | ({"close_missing": True} if strategy == "scd2" else {})
    )
    project.add_checks("t", [{"failed rows": {"fail condition": "v < 0"}}])
    if partitioned:
        project.add_partitions("t", start=DAYS[0], schedule_type="DAILY")
    for step in range(10):
        ids = (
            pick.choices(range(5), k=3)
            if strategy == "delete_insert"
            else pick.sample(range(5), pick.randrange(not step, 5))
        )
        batch = [(id, pick.choice([None, 1, 2, 2, 3, 3, -1 if step else 1])) for id in ids]
        day = pick.choice(DAYS) if partitioned else None
        project.add_values("t", "id, v", batch, **params)
        is_bad = any(v == -1 for _, v in batch)
        assert project.run_assets(*["--partition", day] * partitioned).statuses == {
            "t": "blocked" if is_bad else "published"
        }
        if not is_bad:
            model[day] = model_write(model.get(day, []), batch, strategy, partitioned)
        columns = (
            f"{'_partition' if partitioned else 'NULL'} AS p, id, v, "
            f"{'_valid_to IS NULL' if strategy == 'scd2' else 'true'}"
        )
        assert sorted(project.fetch_rows("t", columns), key=str) == sorted(
            ((day, *row) for day, rows in model.items() for row in rows), key=str
        )
