"""No edit to the YAML, and no command that does not name an asset, deletes or duplicates its accumulated rows."""

import duckdb
import pytest

APPEND, REPLACE = {"strategy": "append"}, {}
MERGE, SCD2 = ({"strategy": strategy, "unique_key": "id"} for strategy in ("merge", "scd2"))
DAILY = {"start": "2026-01-01", "schedule_type": "DAILY"}
MONTHLY = {"start": "2026-01", "fmt": "%Y-%m", "schedule_type": "MONTHLY"}
WINDOW_SQL = (
    "FROM (SELECT DATE '2026-01-01' AS day) "
    "WHERE day >= '{{context.partition_window_start}}' AND day < '{{context.partition_window_end}}'"
)


def set_partitions(project, params):
    project.workflow["partitions"] = [{"assets": ["t"], "params": params}] if params else []
    project.save_config()


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (SCD2, MERGE, "strategy changed from scd2 to merge"),
        (SCD2, REPLACE, "strategy changed from scd2 to replace"),
        (SCD2, SCD2 | {"unique_key": "v"}, "unique_key changed"),
        (MERGE, SCD2, "strategy changed from merge to scd2"),
        (REPLACE, SCD2, "main.t was not written by scd2"),
        (MERGE, REPLACE, "strategy changed from merge to replace"),
        (MERGE, APPEND, "strategy changed from merge to append"),
        (MERGE, MERGE | {"unique_key": "v"}, "unique_key changed from id to v"),
        (APPEND, REPLACE, "strategy changed from append to replace"),
        (APPEND, MERGE, "id is NULL or repeated in the rows that append stored"),
    ],
)
def test_change_that_would_lose_rows_needs_a_named_full_refresh(project, before, after, cause):
    for value in "ab":
        project.add_values("t", "id, v", [(1, value)], **before)
        project.run_assets().assert_success()
    stored_rows = project.fetch_rows("t")
    project.add_values("t", "id, v", [(1, "c")], **after)
    error = project.run_assets().get_error("t")

    assert error.startswith(cause)
    assert error.endswith("odp run t --full-refresh")
    assert project.fetch_rows("t") == stored_rows
    project.run_assets("t", "--full-refresh").assert_success()
    assert project.fetch_rows("t", "id, v") == [(1, "c")]


def test_unnamed_full_refresh_does_not_accept_a_strategy_change(project):
    project.add_values("t", "id", [(1,)], **SCD2)
    project.run_assets().assert_success()
    project.add_values("t", "id", [(2,)])

    assert "odp run t --full-refresh" in project.run_assets("--full-refresh").get_error("t")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (APPEND, MERGE),
        (REPLACE, MERGE),
        (MERGE, MERGE | {"strategy": "delete_insert", "unique_key": "ID"}),
        (MERGE, MERGE | {"unique_key": ["region", "id"]}),
    ],
)
def test_harmless_change_needs_no_full_refresh(project, before, after):
    project.add_values("t", "id, region, v", [(1, "eu", "a"), (2, "eu", "a")], **before)
    project.run_assets().assert_success()
    project.add_values("t", "id, region, v", [(2, "eu", "b")], **after)
    project.run_assets().assert_success()

    assert project.fetch_rows("t", "id, v") == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("after", [{"cursor": "n"}, {}])
def test_changed_cursor_under_append_fails(project, harvest, after):
    rows = [{"id": 1, "n": 11}]
    harvest(rows, cursor="id", **APPEND).assert_success()
    error = harvest(rows, **after, **APPEND).get_error("raw/items")

    assert error.startswith("new rows were selected by the cursor id and now by")
    assert project.fetch_rows("raw.items", "id") == [(1,)]


def test_changed_cursor_under_merge_starts_again(project, harvest):
    for cursor, value in (("id", "a"), ("n", "b"), ("id", "c")):
        harvest([{"id": id, "n": -id, "v": value} for id in (1, 2)], cursor=cursor, **MERGE).assert_success()

        assert project.fetch_rows("raw.items", "v") == [(value,)] * 2


def test_renames_keep_files_cursors_and_check_history(stored_project):
    project = stored_project
    project.write_file("in/a.csv", "id\n1\n")
    for prefix, name in (("", "first"), ("shop/", "second")):
        project.workflow = {"assets": [], "soda_checks": []}
        project.write_file(
            "feed.py",
            f"""
            import dlt
            @dlt.resource
            def {name}():
                yield {{"id": 1}}
            @dlt.source
            def {name}_source():
                return dlt.resource([{{"id": 1}}], name="sourced")
            """,
        )
        project.add_asset(f"{prefix}raw/files", "file_to_duckdb", source_file_uri="in/*.csv", **APPEND)
        project.add_asset(f"{prefix}raw/bare", "dlt", source_module=f"feed.{name}", cursor="id", **APPEND)
        project.add_asset(f"{prefix}raw/sourced", "dlt", source_module=f"feed.{name}_source", cursor="id", **APPEND)
        project.add_checks(f"{prefix}raw/files", ["change for row_count = 0"])
        result = project.run_assets().assert_success()

    assert result.outcomes == [("pass", 0)]
    assert [project.fetch_rows(f"raw.{name}", "id") for name in ("files", "bare", "sourced")] == [[(1,)]] * 3


def test_append_with_no_state_does_not_duplicate_rows(project, harvest):
    harvest([{"id": 1}], cursor="id", **APPEND).assert_success()
    with duckdb.connect(project.root / "data/warehouse.duckdb") as connection:
        connection.execute("DELETE FROM _odp.records")

    assert "the batch would duplicate its rows" in harvest([{"id": 1}], cursor="id", **APPEND).get_error("raw/items")


@pytest.mark.parametrize(("params", "arguments"), [(MONTHLY, ["--partition", "2026-01"]), (None, [])])
def test_changed_partitioning_needs_a_full_refresh(project, params, arguments):
    project.add_transform("t", "SELECT DATE '2026-01-01' AS day")
    set_partitions(project, DAILY)
    project.run_assets("--partition", "2026-01-01").assert_success()
    set_partitions(project, params)

    assert "odp run t --full-refresh" in project.run_assets(*arguments).get_error("t")
    project.run_assets("t", "--full-refresh", *arguments).assert_success()
    assert project.fetch_rows("t", "day") == [("2026-01-01",)]


def test_windows_may_change_if_a_column_assigns_the_rows(project):
    project.add_transform("t", WINDOW_SQL, partition_column="day")
    for params in (DAILY, MONTHLY):
        set_partitions(project, params)
        project.run_assets("--partition", params["start"]).assert_success()

    assert project.fetch_rows("t") == [("2026-01-01",)]


def test_dropped_table_resets_every_partition(project):
    for key in "ab":
        project.write_file(f"{key}.csv", f"v\n{key}\n")
    project.add_asset("t", "file_to_duckdb", source_file_uri="{{context.partition_key}}.csv", **APPEND)
    project.add_partitions("t", values=["a", "b"])
    project.add_checks("t", ["row_count > 0"])
    project.run_assets("--from", "a", "--to", "b").assert_success()
    with duckdb.connect(project.root / "data/warehouse.duckdb") as connection:
        connection.execute("DROP TABLE t")
    project.run_assets("--from", "a", "--to", "b").assert_success()

    assert project.fetch_rows("t", "v") == [("a",), ("b",)]
    assert project.run_command("check", "--json").assert_success().outcomes == [("pass", 2)]


@pytest.mark.parametrize(
    "params", [MERGE | {"sql": "FROM source"}, APPEND | {"sql": "FROM source WHERE id > (SELECT max(id) FROM t)"}]
)
def test_unnamed_full_refresh_skips_a_table_that_its_parents_cannot_rebuild(project, params):
    project.add_asset("t", "duckdb_transform", **params)
    for id in (1, 2):
        project.add_values("source", "id", [(id,)])
        project.run_assets().assert_success()
    result = project.run_assets("--full-refresh").assert_success()

    assert "t: it was not rebuilt, since its parents no longer give all of its rows." in result.err
    assert project.fetch_rows("t") == [(1,), (2,)]
    project.add_values("source", "id", [(0,), (1,), (2,)])
    assert "not rebuilt" not in project.run_assets("--full-refresh").assert_success().err
    assert project.fetch_rows("t") == [(0,), (1,), (2,)]


def test_unnamed_full_refresh_rebuilds_from_a_parent_that_keeps_all_rows(project):
    project.write_file("in/a.csv", "id\n1\n")
    project.add_asset("source", "file_to_duckdb", source_file_uri="in/*.csv", **APPEND)
    for value, arguments in (("old", []), ("new", ["--full-refresh"])):
        project.add_transform(
            "t", f"SELECT id, '{value}' AS v FROM source WHERE id > (SELECT max(id) FROM t)", **APPEND
        )
        project.run_assets(*arguments).assert_success()

    assert project.fetch_rows("t") == [(1, "new")]


def test_scd2_compares_row_version_and_orders_by_updated_at(project):
    params = SCD2 | {"updated_at": "n", "row_version": "price"}
    for rows in ([(1, 10, 5), (2, 20, 5), (3, 30, 5)], [(1, 11, 5), (2, 20, 6), (3, 31, 4)]):
        project.add_values("t", "id, price, n", rows, **params)
        project.run_assets().assert_success()

    assert project.fetch_rows("t", "id, price, _valid_to IS NULL") == [
        (1, 10, False),
        (1, 11, True),
        (2, 20, True),
        (3, 30, True),
    ]


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        (REPLACE, "3 added, 0 updated, 3 removed"),
        (APPEND, "3 added, 0 updated, 0 removed"),
        (MERGE, "1 added, 1 updated, 0 removed"),
        (MERGE | {"strategy": "delete_insert"}, "2 added, 0 updated, 1 removed"),
        (SCD2 | {"close_missing": True}, "1 added, 1 updated, 1 removed"),
    ],
)
def test_output_line_counts_changes(stored_project, params, expected):
    project = stored_project
    project.add_values("t", "id, v", [(1, "a"), (2, "a"), (3, "a")], **params)
    assert "3 added, 0 updated, 0 removed\n" in project.run_assets().assert_success().err
    project.add_values("t", "id, v, note", [(2, "a", None), (3, "b", None), (4, "a", "x")], **params)

    assert f"{expected}; added column note\n" in project.run_assets().assert_success().err


def test_directory_output_deletes_only_its_own_files(project):
    project.write_file("steps.py", "def write(out, name):\n    (out / name).write_text('x')\n")

    def run_step(path, name):
        output = {"path": path, "directory": "out"}
        project.add_asset("site", "python", function="steps:write", arguments={"name": name}, output=output)
        return project.run_assets()

    run_step("build", "a.txt").assert_success()
    project.write_file("build/.notes", "mine")
    run_step("build", "b.txt").assert_success()
    assert sorted(path.name for path in (project.root / "build").iterdir()) == [".notes", "b.txt"]

    project.write_file("documents/thesis.txt", "mine")
    assert "holds files that this asset did not write: thesis.txt" in run_step("documents", "b.txt").get_error("site")
    assert [path.name for path in (project.root / "documents").iterdir()] == ["thesis.txt"]


def test_script_that_recreates_an_accumulated_table_needs_a_full_refresh(project):
    project.add_values("t", "id", [(1,)], **APPEND)
    project.run_assets().assert_success()
    project.add_asset("t", "duckdb_query", query="CREATE OR REPLACE TABLE t AS SELECT 2 AS id")

    assert "odp run t --full-refresh" in project.run_assets().get_error("t")
    project.run_assets("t", "--full-refresh").assert_success()
    project.run_assets().assert_success()
    assert project.fetch_rows("t") == [(2,)]


@pytest.mark.parametrize("stored_project", [{"type": "local", "root": "lake"}], indirect=True)
def test_new_location_must_hold_the_accumulated_rows(stored_project):
    project = stored_project
    project.add_values("t", "id", [(1,)], **APPEND)
    project.run_assets().assert_success()
    project.add_values("t", "id", [(2,)], location="other", **APPEND)
    assert "location changed" in project.run_assets().get_error("t")
    (project.root / "lake/main/t").rename(project.root / "other")
    project.run_assets().assert_success()

    assert project.fetch_rows("t") == [(1,), (2,)]


def test_unnamed_full_refresh_keeps_values_computed_from_stored_rows(project):
    project.add_transform(
        "t", "SELECT 1 AS id, n + (SELECT coalesce(sum(total), 0) FROM t) AS total FROM source", **MERGE
    )
    for value, arguments in ((10, []), (20, []), (5, ["--full-refresh"])):
        project.add_values("source", "n", [(value,)])
        project.run_assets(*arguments).assert_success()

    assert project.fetch_rows("t") == [(1, 35)]


def test_declared_type_converts_the_stored_column(project, harvest):
    harvest([{"id": 1, "price": 1.5}], **APPEND).assert_success()
    harvest([{"id": 2, "price": 2}], columns={"id": "text"}, **APPEND).assert_success()
    assert project.fetch_rows("raw.items", "id") == [("1",), ("2",)]

    result = harvest([{"id": 3, "price": 3}], columns={"price": "bigint"}, **APPEND)
    assert "is declared BIGINT, which cannot hold its stored value '1.5'" in result.get_error("raw/items")
