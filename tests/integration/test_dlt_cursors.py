"""A cursor compares by type, loads every new row once, and extends the source's own settings."""

import sqlite3
from contextlib import closing

import pytest

BODIES = {"dicts": "yield ROWS", "arrow": "yield pyarrow.Table.from_pylist(ROWS)"}
MERGE = {"strategy": "merge", "unique_key": "id"}


def run_sqlite(project, script):
    with closing(sqlite3.connect(project.root / "shop.db")) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize(
    ("earlier", "stored", "later"),
    [
        ("8", "9", "10"),
        ("-10", "-9.5", "0.25"),
        ("2026-03-01T10:30:00+02:00", "2026-03-01T10:00:00+01:00", "2026-03-01T05:00:00-05:00"),
        ("2026-03-01T09:59:59.999Z", "2026-03-01T10:00:00Z", "2026-03-01T10:00:00.5Z"),
        ("2026-03-01T10:00:00.0000001", "2026-03-01T10:00:00.0000002", "2026-03-01T10:00:00.0000003"),
        ("Wed, 28 Jan 2026 10:00:00 GMT", "Thu, 29 Jan 2026 10:00:00 GMT", "Mon, 02 Feb 2026 10:00:00 GMT"),
        ("0123", "0a3f", "1200"),
        (1, 2, 10),
    ],
)
def test_cursor_compares_by_type(project, harvest, body, earlier, stored, later):
    rows = [{"id": 1, "at": stored}]
    for _ in range(2):
        harvest(rows, body=BODIES[body], strategy="append", cursor="at").assert_success()
        rows = [{"id": 0, "at": earlier}, rows[0], {"id": 2, "at": later}]
    harvest(rows[1:], body=BODIES[body], strategy="append", cursor="at").assert_success()

    assert project.fetch_rows("raw.items", "id") == [(1,), (2,)]


@pytest.mark.parametrize("body", BODIES)
def test_append_adds_each_row_at_the_cursor_once(project, harvest, body):
    rows = [{"v": "a", "day": 1}]
    for added in ([], [{"v": "b", "day": 1}, {"v": "a", "day": 1}], [], [{"v": "a", "day": 2}], []):
        rows += added
        harvest(rows, body=BODIES[body], strategy="append", cursor="day").assert_success()

    assert project.fetch_rows("raw.items", "day, v") == [(1, "a"), (1, "a"), (1, "b"), (2, "a")]


def test_sources_own_cursor_compares_by_type(project, harvest):
    for ids in (["9"], ["9", "10"]):
        harvest(
            [{"id": id} for id in ids], "write_disposition='append'", "id=dlt.sources.incremental('id')"
        ).assert_success()

    assert project.fetch_rows("raw.items", "id") == [("10",), ("9",)]


def test_ambiguous_date_cursor_is_an_error(harvest):
    error = harvest([{"id": 1, "at": "03/04/2026"}], cursor="at", **MERGE).get_error("raw/items")

    assert error.startswith("the cursor value 03/04/2026 parses as day/month and as month/day.")


@pytest.mark.parametrize("cursor", ["meta.changedAt", "meta__changed_at"])
def test_cursor_may_have_source_or_column_name(project, harvest, cursor):
    for count in (1, 2, 2):
        harvest([{"meta": {"changedAt": n}} for n in range(count)], strategy="append", cursor=cursor).assert_success()

    assert project.fetch_rows("raw.items", "meta__changed_at") == [(0,), (1,)]


def test_misspelled_cursor_is_an_error(harvest):
    error = harvest([{"id": 1}], cursor="changed", **MERGE).get_error("raw/items")

    assert error == "no row has the field changed. Correct the cursor's name."


@pytest.mark.parametrize(
    ("hints", "signature", "source_params"),
    [
        ("", "n=dlt.sources.incremental('n', initial_value=2)", {}),
        ("", "n=dlt.sources.incremental('n', initial_value=0)", {"n": 2}),
        ("incremental=dlt.sources.incremental('n', initial_value=2)", "", {}),
    ],
)
def test_cursor_extends_the_sources_incremental(project, harvest, hints, signature, source_params):
    params = {"cursor": "n", "cursor_lag": 1, "source_params": source_params, **MERGE}
    for value in ("old", "new"):
        harvest([{"id": n, "n": n, "v": value} for n in range(5)], hints, signature, **params).assert_success()

    assert project.fetch_rows("raw.items", "id, v") == [(2, "old"), (3, "new"), (4, "new")]


def test_cursor_on_another_field_than_the_sources_is_an_error(harvest):
    result = harvest([], signature="n=dlt.sources.incremental('n')", cursor="m", **MERGE)

    assert result.get_error("raw/items") == "cursor is m, but the source's own incremental uses n. Keep one of them."


def test_lag_applies_to_numeric_text(project, harvest):
    for value in ("old", "new"):
        harvest([{"id": str(n), "v": value} for n in (8, 9, 10)], cursor="id", cursor_lag=1, **MERGE).assert_success()

    assert project.fetch_rows("raw.items", "id::INT, v") == [(8, "old"), (9, "new"), (10, "new")]


@pytest.mark.parametrize(
    "defaults",
    [
        {"incremental": {"start_param": "since", "cursor_path": "n", "initial_value": 2}},
        {"params": {"since": {"type": "incremental", "cursor_path": "n", "initial_value": 2}}},
    ],
)
def test_rest_cursor_extends_resource_defaults(project, api, defaults):
    api.routes["/items"] = [{"id": n, "n": n} for n in (1, 2, 3)]
    config = {"client": {"base_url": api.url}, "resource_defaults": {"endpoint": defaults}, "resources": ["items"]}
    project.add_asset("items", "dlt", source="rest_api", source_params=config, cursor="n", **MERGE)
    for _ in range(2):
        project.run_assets().assert_success()

    assert [query for _, query, _ in api.requests] == [{"since": "2"}, {"since": "3"}]
    assert project.fetch_rows("items", "id") == [(2,), (3,)]


@pytest.mark.parametrize(
    ("column_type", "stored", "later"),
    [
        ("NUMERIC(12,0)", "9", "10"),
        ("TEXT", "'9'", "'10'"),
        ("DATETIME", "'2026-01-01 10:00:00'", "'2026-01-01 10:00:00'"),
        ("DATETIME", "'2026-01-01T10:00:00.250'", "'2026-01-01 10:00:01'"),
        ("TEXT", "'2026-03-01T10:00:00+01:00'", "'2026-03-01T05:00:00-05:00'"),
    ],
)
@pytest.mark.parametrize("strategy", [MERGE, {"strategy": "append"}], ids=["merge", "append"])
def test_sqlite_cursor_misses_no_row(project, column_type, stored, later, strategy):
    run_sqlite(
        project, f"CREATE TABLE t (id INTEGER PRIMARY KEY, at {column_type}); INSERT INTO t VALUES (1, {stored})"
    )
    project.add_asset(
        "t", "dlt", source="sql_database", source_params={"credentials": "sqlite:///shop.db"}, cursor="at", **strategy
    )
    project.run_assets().assert_success()
    run_sqlite(project, f"INSERT INTO t VALUES (2, {later})")
    project.run_assets().assert_success()

    assert project.fetch_rows("t", "id") == [(1,), (2,)]


def test_postgres_numeric_cursor_compares_as_a_number(project, database):
    url, run_sql = database
    run_sql("CREATE TABLE t (id int PRIMARY KEY, n numeric); INSERT INTO t VALUES (1, 9), (2, 7)")
    project.add_asset(
        "t", "dlt", source="sql_database", source_params={"credentials": url}, cursor="n", cursor_lag=1, **MERGE
    )
    project.run_assets().assert_success()
    run_sql("INSERT INTO t VALUES (3, 10), (4, 8), (5, 7)")
    project.run_assets().assert_success()

    assert project.fetch_rows("t", "id") == [(1,), (2,), (3,), (4,)]


def test_cursor_never_passes_rows_that_were_cut(project, harvest):
    rows, signature = [{"id": 5}, {"id": 1}], "id=dlt.sources.incremental('id')"
    message = "would pass rows that were not loaded"
    result = harvest(rows, cursor="id", transforms=[{"take_first": 1}], **MERGE)
    assert (result.code, message in result.err) == (2, True)
    assert message in harvest(rows, signature=signature, transforms=[{"skip_first": 1}], **MERGE).get_error("raw/items")

    assert message in harvest(
        rows, signature=signature, body="yield from ROWS\nitems = items().add_limit(1)", **MERGE
    ).get_error("raw/items")


def test_own_lag_under_append_is_rejected(harvest):
    result = harvest([{"id": 1}], "write_disposition='append'", "id=dlt.sources.incremental('id', lag=1)")

    assert "append would add the same rows on every run" in result.get_error("raw/items")


def test_range_and_order_settings_behave_as_in_dlt(project, harvest):
    """The same resource runs through odp's filter and, outside a harvest, through dlt's own."""
    import dlt

    rows = [{"id": n} for n in (1, 2, 3, 4, 5, 3)]
    for settings in (
        {"initial_value": 2, "end_value": 4},
        {"initial_value": 2, "end_value": 4, "range_start": "open", "range_end": "closed"},
        {"initial_value": 4, "last_value_func": "min"},
        {"initial_value": 1, "end_value": 4, "row_order": "asc"},
    ):
        harvest(
            rows, f"incremental=dlt.sources.incremental('id', **{settings})", body="yield from ROWS"
        ).assert_success()
        reference = dlt.resource(
            (row for row in rows), name="items", incremental=dlt.sources.incremental("id", **settings)
        )

        assert project.fetch_rows("raw.items", "id") == sorted((row["id"],) for row in reference)


@pytest.mark.parametrize(
    ("row", "params"),
    [
        ({"id": 1, "n": 1, "v": 5}, {"run_params": {"primary_key": "id"}}),
        ({"id": 1, "n": 1, "v": 5}, {"transforms": [{"add_row_hash_to_table": "row_hash"}]}),
        ({"id": 1, "n": 1, "v": 5, "added": "x"}, {}),
        ({"id": 1, "n": 1, "v": 5.0}, {}),
    ],
)
def test_loaded_row_at_the_cursor_is_recognized_in_a_new_form(project, harvest, row, params):
    harvest([{"id": 1, "n": 1, "v": 5}], strategy="append", cursor="n").assert_success()
    for _ in range(2):
        harvest([row, row | {"id": 2}], strategy="append", cursor="n", **params).assert_success()

    assert project.fetch_rows("raw.items", "id") == [(1,), (2,)]


def test_row_at_the_cursor_that_lost_a_field_is_an_error(harvest):
    harvest([{"n": 1, "v": 5}], strategy="append", cursor="n").assert_success()

    assert "no longer have the field v" in harvest([{"n": 1}], strategy="append", cursor="n").get_error("raw/items")


@pytest.mark.parametrize("body", BODIES)
def test_nan_is_no_cursor_value(project, harvest, body):
    for count in (2, 3):
        harvest(
            [{"id": id, "n": float(id or "nan")} for id in range(count)], body=BODIES[body], cursor="n", **MERGE
        ).assert_success()

    assert project.fetch_rows("raw.items", "id") == [(0,), (1,), (2,)]


def test_sql_table_in_a_source_module_misses_no_row(project):
    run_sqlite(project, "CREATE TABLE t (n TEXT); INSERT INTO t VALUES ('9')")
    call = "sql_table('sqlite:///shop.db', table='t', incremental=dlt.sources.incremental('n'))"
    project.write_file(
        "feed.py", f"import dlt\nfrom dlt.sources.sql_database import sql_table\ndef t():\n    return {call}\n"
    )
    project.add_asset("t", "dlt", source_module="feed.t", strategy="append")
    project.run_assets().assert_success()
    run_sqlite(project, "INSERT INTO t VALUES ('10')")
    project.run_assets().assert_success()

    assert project.fetch_rows("t", "n") == [("10",), ("9",)]
