"""Each dlt hint is applied or rejected."""

import sqlite3
from contextlib import closing

import duckdb
import pytest

MERGE = "write_disposition='merge', primary_key='id'"
EXTERNAL = {"destination": "duckdb", "destination_params": {"credentials": "other.duckdb"}}


def format_merge_hints(strategy, keys="primary_key='id'", **options):
    return f"write_disposition={ {'disposition': 'merge', 'strategy': strategy, **options} }, {keys}"


def query_external(project, sql):
    with duckdb.connect(project.root / "other.duckdb") as connection:
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize(
    ("resource", "row_count"),
    [
        ("dlt.resource(read_rows, name='t')", 1),
        ("dlt.resource(read_rows, name='t', write_disposition=DISPOSITION)", 2),
        ("dlt.resource(read_rows, name='t').apply_hints(write_disposition=DISPOSITION)", 2),
        ("dlt.resource(read_rows, name='t').apply_hints(columns={'id': {'data_type': 'bigint'}})", 1),
        ("dlt.resource(read_marked_rows, name='t')", 2),
        ("dlt.resource([0], name='parent', write_disposition=DISPOSITION) | dlt.transformer(read_rows, name='t')", 1),
    ],
)
def test_only_a_declared_append_appends(project, resource, row_count):
    project.write_file(
        "feed.py",
        f"""
        import dlt
        DISPOSITION = "append"
        def read_rows(parent=None):
            "write_disposition='append'"
            yield {{"id": 1}}
        def read_marked_rows():
            yield dlt.mark.with_hints({{"id": 1}}, dlt.mark.make_hints(write_disposition=DISPOSITION))
        @dlt.source
        def source():
            return {resource}
        """,
    )
    project.add_asset("t", "dlt", source_module="feed.source")
    for _ in range(2):
        project.run_assets().assert_success()

    assert project.fetch_rows("t", "id") == [(1,)] * row_count


def test_run_with_no_rows_keeps_the_run_time_hints_of_earlier_runs(project, harvest):
    body = f"yield from (dlt.mark.with_hints(row, dlt.mark.make_hints({MERGE})) for row in ROWS)"
    for rows in ([], [{"id": 1}], [], [{"id": 2}]):
        harvest(rows, body=body).assert_success()

    assert project.fetch_rows("raw.items", "id") == [(1,), (2,)]


def test_source_that_a_plugin_imported_first_still_replaces(project):
    project.write_file("feed.py", "import dlt\n@dlt.resource\ndef t():\n    yield {'id': 1}\n")
    project.config["plugins"] = ["feed"]
    project.add_asset("t", "dlt", source_module="feed.t")
    for _ in range(2):
        project.wait_for_command(project.start_command("run")).assert_success()

    assert project.fetch_rows("t", "id") == [(1,)]


def test_rest_disposition_belongs_to_one_resource(project, api):
    api.routes = {"/users": [{"id": 1}], "/events": [{"id": 1}]}
    resources = ["users", {"name": "events", "write_disposition": "append"}]
    for name in ("users", "events"):
        project.add_asset(
            name, "dlt", source="rest_api", source_params={"client": {"base_url": api.url}, "resources": resources}
        )
    for _ in range(2):
        project.run_assets().assert_success()

    assert (project.fetch_rows("users", "id"), project.fetch_rows("events", "id")) == ([(1,)], [(1,), (1,)])


@pytest.mark.parametrize(
    ("hints", "name"),
    [
        (format_merge_hints("delete-insert", source_filter="id > 1"), "source_filter"),
        (format_merge_hints("delete-insert", destination_scope="id > 1"), "destination_scope"),
        (format_merge_hints("scd2", validity_column_names=["a", "b"]), "validity_column_names"),
        (format_merge_hints("scd2", active_record_timestamp="9999-12-31"), "active_record_timestamp"),
        (format_merge_hints("scd2", boundary_timestamp="2026-01-01"), "boundary_timestamp"),
        (
            format_merge_hints("upsert", skip_unchanged_rows=True, row_version_column_name="id"),
            "row_version_column_name",
        ),
        ("nested_hints={'lines': dlt.mark.make_nested_hints(primary_key='n')}", "primary_key"),
        ("columns={'id': {'x-unknown': True}}", "x-unknown"),
        ("columns={'id': {'row_key': True}}", "row_key"),
        ("write_disposition='skip'", "write_disposition skip"),
    ],
)
def test_unsupported_hint_is_named(project, harvest, hints, name):
    error = harvest([{"id": 1, "lines": [{"n": 1}]}], hints).get_error("raw/items")

    assert "odp does not apply" in error
    assert name in error


def test_hard_delete_under_upsert_never_inserts_the_deleted_row(project, harvest):
    hints = format_merge_hints("upsert") + ", columns={'deleted': {'hard_delete': True}}"
    harvest([{"id": 1, "tags": ["a"]}, {"id": 2, "tags": ["b"]}], hints).assert_success()
    for _ in range(2):
        harvest([{"id": 2, "deleted": True}, {"id": 3, "deleted": True}], hints).assert_success()

    assert (project.fetch_rows("raw.items", "id"), project.fetch_rows("raw.items__tags", "value")) == ([(1,)], [("a",)])


def test_repeated_key_needs_equal_rows_or_an_order(project, harvest):
    harvest([{"id": 1, "tags": ["a"]}] * 2, MERGE).assert_success()
    assert project.fetch_rows("raw.items__tags", "value") == [("a",)]

    error = harvest([{"id": 1, "tags": ["b"]}, {"id": 1, "tags": ["c"]}], MERGE).get_error("raw/items")
    assert error == "the key id 1 is in the batch more than once. Set updated_at to say which row is newest."


@pytest.mark.parametrize(
    ("hints", "rows", "column"),
    [
        ("columns={'name': {'nullable': False}}", [{"name": "a"}, {"name": None}], "name of raw.items"),
        ("columns={'name': {'nullable': False}}", [{"id": 1}], "name of raw.items"),
        (
            "nested_hints={'lines': dlt.mark.make_nested_hints(columns={'n': {'nullable': False}})}",
            [{"lines": [{"n": 1}, {"m": 1}]}],
            "n of raw.items__lines",
        ),
    ],
)
def test_null_in_a_non_nullable_column_fails(harvest, hints, rows, column):
    assert harvest(rows, hints).get_error("raw/items").startswith(f"column {column} has no value in 1 row")


def test_column_hints_apply_to_nested_tables_frames_and_absent_fields(project, harvest):
    nested = (
        "dlt.mark.make_nested_hints(columns={'price': {'data_type': 'decimal', 'precision': 9, 'scale': 2}, "
        "'tags': {'data_type': 'json'}})"
    )
    harvest([{"lines": [{"price": "1.5", "tags": ["a"]}]}], f"nested_hints={{'lines': {nested}}}").assert_success()
    assert project.fetch_query("SELECT typeof(price), typeof(tags) FROM raw.items__lines") == [("DECIMAL(9,2)", "JSON")]

    hints = "columns={'id': {'data_type': 'text'}, 'day': {'data_type': 'date'}}"
    harvest([{"id": 7}], hints, body="yield pyarrow.Table.from_pylist(ROWS)").assert_success()
    assert project.fetch_types("raw.items") == {"id": "VARCHAR", "day": "DATE"}


@pytest.mark.parametrize("disposition", [MERGE, "write_disposition='replace'"])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": 2, "ssn": "x"}, "column ssn of raw.items is new, and schema_contract freezes columns."),
        (
            {"id": 2, "n": 1.5},
            "column n of raw.items is BIGINT and a new row holds '1.5', but schema_contract freezes data_type.",
        ),
        ({"id": 2, "lines": [{"m": 1}]}, "column m of raw.items__lines is new, and schema_contract freezes columns."),
        ({"id": 2, "tags": ["a"]}, "the table raw.items__tags is new, and schema_contract freezes tables."),
    ],
)
def test_frozen_contract_compares_with_the_stored_table(project, harvest, disposition, row, message):
    harvest([{"id": 1, "n": 1, "lines": [{"k": 1}]}], disposition).assert_success()
    hints = f"{disposition}, schema_contract='freeze'"
    harvest([{"id": 1, "absent": None}], hints).assert_success()

    assert harvest([row], hints).get_error("raw/items") == message
    harvest([{"id": 1, "n": 2}], hints).assert_success()
    assert project.fetch_rows("raw.items", "id, n") == [(1, 2)]


def test_source_contract_and_discarded_tables(project):
    source = "import dlt\n@dlt.source(schema_contract={})\ndef source():\n    return dlt.resource([{}], name='t')\n"
    project.add_asset("t", "dlt", source_module="feed.source")
    for contract, row in (("evolve", {"id": 1}), ("discard_value", {"id": 2, "extra": 1, "tags": ["a"]})):
        project.write_file("feed.py", source.format(repr(contract), row))
        project.run_assets().assert_success()

    assert project.fetch_rows("t", "COLUMNS('^[^_]')") == [(2,)]
    assert project.fetch_query("SELECT table_name FROM information_schema.tables WHERE table_schema = 'main'") == [
        ("t",)
    ]


def test_own_dlt_id_is_kept_or_rejected(project, harvest):
    hints = "write_disposition='merge', primary_key='_dlt_id'"
    for value in (1, 2):
        harvest([{"_dlt_id": "abc", "v": value}], hints).assert_success()
    assert project.fetch_rows("raw.items", "_dlt_id, v") == [("abc", 2)]

    assert "their own _dlt_id" in harvest([{"_dlt_id": "abc", "tags": [1]}], hints).get_error("raw/items")


@pytest.mark.parametrize(
    ("hints", "body"),
    [
        (MERGE, "yield from (dlt.mark.with_table_name(row, row['kind']) for row in ROWS)"),
        (f"{MERGE}, table_name=lambda row: row['kind']", "yield ROWS"),
    ],
)
def test_rows_of_another_table_are_rejected(project, harvest, hints, body):
    item, team = {"id": 1, "kind": "items"}, {"id": 1, "kind": "teams"}
    harvest([item], hints, body=body).assert_success()
    harvest([], hints, body=body).assert_success()
    for rows in ([team], [item, team]):
        assert "the resource writes several tables" in harvest(rows, hints, body=body).get_error("raw/items")

    assert project.fetch_rows("raw.items", "kind") == [("items",)]


def test_cdc_with_a_cursor_is_rejected(harvest):
    result = harvest([{"id": 1}], format_merge_hints("cdc"), "id=dlt.sources.incremental('id')")

    assert "no batch shows cdc which keys were deleted" in result.get_error("raw/items")


def test_key_without_a_keyed_strategy_is_rejected(harvest):
    error = harvest([{"id": 1}], unique_key="id").get_error("raw/items")

    assert error == "unique_key has no effect, since the strategy is replace. Set strategy."


def test_postgres_values_keep_their_offsets_and_digits(project, database):
    url, run_sql = database
    run_sql("""CREATE TABLE t (a timetz, j jsonb, k json);
               INSERT INTO t VALUES ('10:00-05', '{"x": 1.123456789012345678901}', '"text"');
               CREATE MATERIALIZED VIEW mv AS SELECT 1 AS id""")
    for name in ("t", "mv"):
        project.add_asset(name, "dlt", source="sql_database", source_params={"credentials": url})
    project.run_assets().assert_success()

    assert project.fetch_rows("t", "COLUMNS(*)::VARCHAR") == [
        ("10:00:00-05", '{"x": 1.123456789012345678901}', '"text"')
    ]
    assert project.fetch_types("t") == {"a": "TIME WITH TIME ZONE", "j": "JSON", "k": "JSON"}
    assert project.fetch_rows("mv") == [(1,)]


def test_external_scd2_with_a_cursor_keeps_other_keys_current(project, harvest):
    params = {"strategy": "scd2", "unique_key": "id", "cursor": "n", **EXTERNAL}
    harvest([{"id": 1, "n": 1}, {"id": 2, "n": 2}], **params).assert_success()
    harvest([{"id": 1, "n": 1}, {"id": 2, "n": 3}], **params).assert_success()

    rows = query_external(project, "SELECT id, n, _dlt_valid_to IS NULL FROM raw.items ORDER BY ALL")
    assert rows == [(1, 1, True), (2, 2, False), (2, 3, True)]


def test_external_full_refresh_resets_rows_and_cursor(project, harvest):
    params = {"strategy": "append", "cursor": "n", **EXTERNAL}
    harvest([{"n": 1, "v": "old"}, {"n": 2, "v": "old"}], **params).assert_success()
    rows = [{"n": 1, "v": "new"}]
    assert "odp run raw/items --full-refresh" in harvest(rows, **EXTERNAL).get_error("raw/items")
    assert "the cursor n and now by the cursor v" in harvest(rows, **params | {"cursor": "v"}).get_error("raw/items")
    harvest(rows, arguments=["raw/items", "--full-refresh"], **params).assert_success()
    harvest(rows, **params).assert_success()

    assert query_external(project, "SELECT n, v FROM raw.items") == [(1, "new")]


def test_external_cursor_survives_renames(project):
    for key, function in (("raw/t", "first"), ("shop/raw/t", "second")):
        project.workflow["assets"].clear()
        project.write_file("feed.py", f"import dlt\n@dlt.resource\ndef {function}():\n    yield {{'n': 1}}\n")
        project.add_asset(key, "dlt", source_module=f"feed.{function}", strategy="append", cursor="n", **EXTERNAL)
        project.run_assets().assert_success()

    assert query_external(project, "SELECT n FROM raw.t") == [(1,)]


def test_external_partitions_need_a_key(project):
    project.write_file("feed.py", "def t(region):\n    yield {'region': region, 'n': 1 + (region == 'eu')}\n")
    params = {"source_module": "feed.t", "source_params": {"region": "{{context.partition_key}}"}, **EXTERNAL}
    project.add_asset("raw/t", "dlt", **params)
    project.add_partitions("raw/t", values=["eu", "us"])
    assert "dlt cannot replace one partition of an external table" in project.run_command("validate").err

    project.add_asset("raw/t", "dlt", strategy="merge", unique_key="region", cursor="n", **params)
    project.run_assets("--from", "eu", "--to", "us").assert_success()
    assert query_external(project, "SELECT region FROM raw.t ORDER BY 1") == [("eu",), ("us",)]


def test_external_destination_that_cannot_merge_is_rejected(project, harvest):
    destination = {"destination": "filesystem", "destination_params": {"bucket_url": str(project.root / "bucket")}}
    error = harvest([{"id": 1}], strategy="merge", unique_key="id", **destination).get_error("raw/items")

    assert error.startswith("the destination filesystem cannot merge")
    assert list(project.root.glob("bucket/raw/items/*")) == []


@pytest.mark.parametrize("setting", [{"columns": {"id": "text"}}, {"on_schema_change": "fail"}])
def test_external_destination_rejects_settings_of_odps_own_write(harvest, setting):
    assert f"{next(iter(setting))} has no effect with an external destination" in harvest([], **EXTERNAL, **setting).err


@pytest.mark.parametrize(
    ("call", "row_count"),
    [
        (None, 1),
        ("sql_table(URL, table='t')", 1),
        ("sql_database(URL)", 1),
        ("sql_table(URL, table='t', write_disposition='append')", 2),
    ],
)
def test_sql_table_replaces_unless_it_declares_append(project, call, row_count):
    with closing(sqlite3.connect(project.root / "shop.db")) as connection:
        connection.executescript("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)")
    imports = "from dlt.sources.sql_database import sql_database, sql_table"
    project.write_file("feed.py", f"URL = 'sqlite:///shop.db'\ndef t():\n    {imports}\n    return {call}\n")
    built_in = {"source": "sql_database", "source_params": {"credentials": "sqlite:///shop.db"}}
    project.add_asset("t", "dlt", **({"source_module": "feed.t"} if call else built_in))
    for _ in range(2):
        project.run_assets().assert_success()

    assert project.fetch_rows("t", "id") == [(1,)] * row_count


@pytest.mark.parametrize(("strategy", "condition"), [("cdc", "true"), ("scd2", "_valid_to IS NULL")])
def test_extraction_with_no_rows_removes_nothing(project, harvest, strategy, condition):
    for rows in ([{"id": 1}], [], [{"id": 1}], []):
        harvest(rows, format_merge_hints(strategy), body="yield from ROWS").assert_success()

    assert project.fetch_rows(f"raw.items WHERE {condition}", "id") == [(1,)]


def test_change_to_cdc_needs_a_full_refresh(harvest):
    harvest([{"id": 1}], MERGE).assert_success()

    assert "the merge strategy changed to cdc" in harvest([{"id": 2}], format_merge_hints("cdc")).get_error("raw/items")


def test_harvest_that_imports_pandas_does_not_break_another(project):
    project.write_file("first.py", "import pandas\ndef a():\n    yield pandas.DataFrame({'n': [1]})\n")
    project.write_file(
        "second.py",
        "import time\ndef b():\n    for n in range(100):\n        time.sleep(0.01)\n        yield {'n': n}\n",
    )
    project.add_asset("a", "dlt", source_module="first.a")
    project.add_asset("b", "dlt", source_module="second.b")

    assert project.wait_for_command(project.start_command("run", "--json")).statuses == {
        "a": "published",
        "b": "published",
    }


@pytest.mark.parametrize("values", ["[decimal.Decimal('0.1234567891')]", "[1.5, 9007199254740993]"])
def test_external_destination_never_rounds_a_number(harvest, values):
    error = harvest([], body=f"yield [{{'Price': value}} for value in {values}]", **EXTERNAL).get_error("raw/items")

    assert error.startswith("dlt would round")
    assert "in column price" in error
