"""dlt harvests from real APIs, databases and Python."""

import os
import sqlite3
import threading
from decimal import Decimal

import duckdb
import pytest
from servers import wait_until

OWN = "COLUMNS('^[^_]')"


def add_rest_harvest(project, api, resources=("items",), key="raw/items", client=None, **params):
    source_params = {"client": {"base_url": api.url, **(client or {})}, "resources": list(resources)}
    project.add_asset(key, "dlt", source="rest_api", source_params=source_params, **params)


def add_module_harvest(project, body, **params):
    project.write_file("source.py", "import datetime, decimal, dlt, pyarrow\n" + body)
    project.add_asset("t", "dlt", source_module="source.t", **params)
    return project.run_assets()


def test_rest_cursor_reaches_the_request(project, api):
    rows = [{"id": 1, "at": "2026-01-01T00:00:00Z"}]
    api.routes["/items"] = lambda query: [row for row in rows if row["at"] >= query["since"]]
    endpoint = {
        "params": {"since": "{incremental.start_value}"},
        "incremental": {"initial_value": "2020-01-01T00:00:00Z"},
    }
    add_rest_harvest(project, api, [{"name": "items", "endpoint": endpoint}], strategy="append", cursor="at")
    project.run_assets().assert_success()
    project.run_assets().assert_success()
    rows.append({"id": 2, "at": "2026-01-01T00:00:00Z"})
    project.run_assets().assert_success()

    assert [query["since"][:4] for _, query, _ in api.requests] == ["2020", "2026", "2026"]
    assert project.fetch_rows("raw.items", "id") == [(1,), (2,)]


def test_empty_source_creates_a_table_and_later_rows_add_columns(project, api):
    add_rest_harvest(project, api, strategy="merge", unique_key="id")
    for rows in ([], [{"id": 1, "n": None}], [], [{"id": 2, "n": 5}]):
        api.routes["/items"] = rows
        project.run_assets().assert_success()

    assert project.fetch_rows("raw.items", "id, n") == [(1, None), (2, 5)]


def test_replace_empties_nested_tables_too(project, api):
    add_rest_harvest(project, api)
    project.add_transform("tags", "SELECT value FROM raw.items__tags")
    for rows, expected in (([{"id": 1, "tags": ["a"]}], [("a",)]), ([{"id": 1}], []), ([], [])):
        api.routes["/items"] = rows
        project.run_assets().assert_success()
        assert (len(project.fetch_rows("raw.items")), project.fetch_rows("tags")) == (len(rows), expected)


def test_slow_extraction_does_not_hold_the_warehouse(project, api):
    project.add_values("t", "n", [(1,)])
    project.run_assets().assert_success()
    go = threading.Event()
    api.routes["/items"] = lambda _: go.wait(120) and [{"id": 1}]
    add_rest_harvest(project, api)
    process = project.start_command("run")
    wait_until(lambda: api.requests, "the request")
    assert project.fetch_rows("t") == [(1,)]
    assert process.poll() is None
    go.set()
    project.wait_for_command(process).assert_success()


def test_cursor_that_moved_during_extraction_makes_it_extract_again(project, api):
    go = threading.Event()
    api.routes["/items"] = lambda _: (len(api.requests) > 1 or go.wait(120)) and [{"id": 1}, {"id": 2}]
    add_rest_harvest(project, api, strategy="append", cursor="id")
    slow = project.start_command("run")
    wait_until(
        lambda: api.requests or (slow.poll() is not None and project.wait_for_command(slow).assert_success()),
        "the first request",
    )
    project.run_assets().assert_success()
    go.set()
    project.wait_for_command(slow).assert_success()

    assert (len(api.requests), project.fetch_rows("raw.items", "id")) == (3, [(1,), (2,)])
    assert list((project.root / ".odp/work").iterdir()) == []


def test_postgres_values_are_exact_and_the_cursor_moves(project, database):
    url, run = database
    run("""CREATE TABLE "Orders" ("OrderId" int PRIMARY KEY, total numeric(30,12), free numeric, at timestamp,
                                  zoned timestamptz, doc jsonb, id uuid, nothing int, "Changed" int);
           INSERT INTO "Orders" VALUES (1, 123456789012345678.123456789012, 0.12345678901234567891,
                                        '2025-03-01 00:30', '2025-03-01 00:30+02',
                                        '{"a": 1}', '550e8400-e29b-41d4-a716-446655440000', NULL, 1)""")
    project.add_asset(
        "raw/orders",
        "dlt",
        source="sql_database",
        source_params={"credentials": url},
        strategy="merge",
        cursor="changed",
    )
    project.run_assets().assert_success()
    assert project.fetch_rows("raw.orders") == [
        (
            1,
            Decimal("123456789012345678.123456789012"),
            Decimal("0.12345678901234567891"),
            "2025-03-01 00:30:00",
            "2025-02-28 22:30:00+00",
            {"a": 1},
            "550e8400-e29b-41d4-a716-446655440000",
            None,
            1,
        )
    ]
    run("""UPDATE "Orders" SET nothing = 7; INSERT INTO "Orders" ("OrderId", "Changed") VALUES (2, 2), (3, 0)""")
    project.run_assets().assert_success()

    assert project.fetch_rows("raw.orders", "order_id, nothing") == [(1, 7), (2, None)]


def test_sql_errors_name_their_cause(project):
    project.add_asset("raw/order", "dlt", source="sql_database", source_params={"credentials": "sqlite:///shop.db"})
    assert project.run_assets().get_error("raw/order") == "the SQLite file shop.db does not exist."
    sqlite3.connect(project.root / "shop.db").execute("CREATE TABLE orders (id INT)").connection.close()

    assert project.run_assets().get_error("raw/order") == "the database has no table order. Did you mean orders?"


def test_no_column_or_value_is_lost(project):
    add_module_harvest(
        project,
        """
def t():
    yield {"名称": "a", "År": 1, "Är": 2, "userId": 5, "code": 7, "none": None,
           "d": decimal.Decimal("12345678901234567.89"),
           "at": datetime.datetime(2025, 3, 1, 0, 30), "raw": b"\\x00", "size": {"W": 1}, "big": 2**63}
    yield {"userId": 2.5, "code": "007"}
""",
    ).assert_success()

    assert project.fetch_records(f"SELECT {OWN} FROM t")[0] == {
        "名称": "a",
        "år": 1,
        "är": 2,
        "user_id": 5,
        "code": "7",
        "none": None,
        "d": Decimal("12345678901234567.89"),
        "at": "2025-03-01 00:30:00",
        "raw": "\\x00",
        "size__w": 1,
        "big": 2**63,
    }
    assert project.fetch_rows("t", "user_id, code") == [(2.5, "007"), (5, "7")]


def test_colliding_names_are_rejected(project):
    result = add_module_harvest(project, "def t():\n    yield {'Unit Price': 1, 'unit_price': 2}")

    assert "the fields Unit Price and unit_price would both be the column unit_price" in result.get_error("t")


def test_field_that_changes_shape_between_runs_is_rejected(project):
    add_module_harvest(project, "def t():\n    yield {'tags': ['a']}", strategy="append").assert_success()

    assert "the field tags is a plain value" in add_module_harvest(
        project, "def t():\n    yield {'tags': 'b'}", strategy="append"
    ).get_error("t")


@pytest.mark.parametrize(
    ("hints", "params", "count"),
    [
        ("", {}, 1),
        ("write_disposition='append'", {}, 2),
        ("write_disposition='append'", {"strategy": "replace"}, 1),
        ("", {"run_params": {"write_disposition": "append"}}, 2),
        ("write_disposition='merge', primary_key='Id'", {}, 1),
    ],
)
def test_strategy_is_replace_unless_one_is_declared(project, hints, params, count):
    source = (
        f"@dlt.source\ndef t():\n    @dlt.resource({hints})\n    def t():\n        yield {{'Id': 1}}\n    return t, "
        f"dlt.resource([1], name='other')"
    )
    for _ in range(2):
        add_module_harvest(project, source, **params).assert_success()

    assert project.fetch_rows("t", "id") == [(1,)] * count


def test_source_with_its_own_cursor(project):
    source = (
        "@dlt.resource(primary_key='id')\ndef t(seq=dlt.sources.incremental('seq', initial_value=0)):\n"
        "    yield {'id': 1, 'seq': 1, 'since': seq.start_value}"
    )
    for _ in range(2):
        add_module_harvest(project, source).assert_success()
    assert project.fetch_rows("t", "id, since") == [(1, 0)]
    for _ in range(2):
        add_module_harvest(project, source, strategy="merge").assert_success()
    assert project.fetch_rows("t", "id, since") == [(1, 1)]
    project.run_assets("t", "--full-refresh").assert_success()

    assert project.fetch_rows("t", "id, since") == [(1, 0)]


@pytest.mark.parametrize("batch", ["rows", "pyarrow.Table.from_pylist(rows)"])
def test_transforms_apply_to_rows_whatever_the_batches(project, batch):
    source = f"""
def t():
    for start in (0, 4, 8):
        rows = [{{"n": n}} for n in range(start, start + 4)]
        yield {batch}
def odd(row): return row["n"] % 2
def square(row): return row | {{"square": row["n"] ** 2}}
"""
    transforms = [
        {"skip_first": 2},
        {"take_first": {"max_items": 5}},
        {"filter": "source:odd"},
        {"map": "source:square"},
        {"add_row_hash_to_table": "hash"},
    ]
    add_module_harvest(project, source, transforms=transforms).assert_success()

    assert project.fetch_rows("t", "n, square, length(hash)") == [(3, 9, 24), (5, 25, 24)]


def test_pivot_and_propagate(project):
    transforms = [{"pivot": {"paths": "grid", "prefix": "c"}}, {"propagate_to_nested": "day"}]
    add_module_harvest(
        project, "def t():\n    yield {'day': 1, 'grid': [[1, 2], [3, 4]]}", transforms=transforms
    ).assert_success()

    assert project.fetch_rows("t__grid", "c0, c1, day") == [(1, 2, 1), (3, 4, 1)]


@pytest.mark.parametrize("transforms", [[], [{"add_row_hash_to_table": "version"}]])
def test_scd2_sees_a_change_in_nested_rows(project, transforms):
    for rows in (
        "{'id': 1, 'l': [{'a': 1}]}",
        "{'id': 1, 'l': [{'a': 1}]}, {'id': 2, 'l': [{'b': 1}], 'm': [1]}",
        "{'id': 1, 'l': [{'a': 2}]}",
    ):
        add_module_harvest(
            project, f"def t():\n    yield [{rows}]", strategy="scd2", unique_key="id", transforms=transforms
        ).assert_success()

    assert project.fetch_rows("t JOIN t__l l ON l._dlt_parent_id = t._dlt_id WHERE id = 1", "a, _valid_to IS NULL") == [
        (1, False),
        (2, True),
    ]


def test_other_destination(project):
    params = {
        "destination": "duckdb",
        "destination_params": {"credentials": "other.duckdb"},
        "pipeline_params": {"dataset_name": "shop"},
    }
    for _ in range(2):
        add_module_harvest(
            project, "def t():\n    yield {'id': 1}", strategy="append", cursor="id", **params
        ).assert_success()

    with duckdb.connect(project.root / "other.duckdb") as connection:
        assert connection.execute("SELECT id FROM shop.t").fetchall() == [(1,)]


def test_secrets_come_from_each_provider_and_are_redacted(project, api):
    project.write_file(".env", "FROM_FILE=dotenv-s3cret/1\nBOTH=loses\n")
    project.write_file(".dlt/secrets.toml", '[sources.source]\nkey = "toml-s3cret"\nboth = "loses"\n')
    project.write_file(
        "source.py",
        """
        import dlt
        @dlt.resource
        def t(given, key=dlt.secrets.value, both=dlt.secrets.value):
            open("seen", "w").write(f"{given} {key} {both}")
            raise ValueError(f"bad {given} {key}")
            yield
    """,
    )
    project.add_asset("t", "dlt", source_module="source.t", source_params={"given": "{{env.FROM_FILE}} {{env.BOTH}}"})
    add_rest_harvest(project, api, [{"name": "items", "endpoint": {"params": {"k": "{{env.FROM_FILE}}"}}}])
    project.add_asset(
        "db",
        "dlt",
        source="sql_database",
        source_params={"credentials": f"postgresql://me:url-s3cret@{api.url[7:]}/x?sslmode=nope"},
    )
    project.add_asset("sh", "shell_command", command="echo {{env.FROM_FILE}}")
    result = project.wait_for_command(
        project.start_command("run", "--json", env=os.environ | {"BOTH": "real", "SOURCES__SOURCE__BOTH": "real"})
    )

    assert (project.root / "seen").read_text() == "dotenv-s3cret/1 real toml-s3cret real"
    assert result.get_error("t").startswith(
        'ValueError: bad {{env.FROM_FILE}} {{env.BOTH}} ***\n  File "source.py", line 5'
    )
    assert "404" in result.get_error("raw/items")
    assert "s3cret" not in result.out + result.err
    assert [
        path for path in (project.root / ".odp").rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()
    ] == []
