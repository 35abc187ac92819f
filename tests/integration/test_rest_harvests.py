"""REST harvests through the command line: stored values, column types and the published table after a failure."""

import duckdb
import pytest


def add_harvest(project, api, resources=("items",), key="raw/items", client=None, **params):
    source_params = {"client": {"base_url": api.url, **(client or {})}, "resources": list(resources)}
    project.add_asset(key, "dlt", source="rest_api", source_params=source_params, **params)


def test_rest_pages_auth_and_dependent_resources(project, api, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-token")
    busy = iter([(429, {"Retry-After": "0"}, {}), (503, {"Retry-After": "0"}, {})])
    api.routes = {
        "/items": {"data": [{"id": 1}], "next": f"{api.url}/more"},
        "/more": lambda _: next(busy, {"data": [{"id": 2}], "next": None, "total": 2}),
        "/items/1/notes": [{"Text": "a"}],
        "/items/2/notes": [{"Text": "b"}],
    }
    notes = {"name": "notes", "endpoint": "items/{resources.items.id}/notes", "include_from_parent": ["id"]}
    add_harvest(project, api, ["items", notes], "raw/notes", {"auth": {"type": "bearer", "token": "{{env.TOKEN}}"}})
    project.run_assets().assert_success()

    assert project.fetch_rows("raw.notes", "_items_id, text") == [(1, "a"), (2, "b")]
    assert {headers["Authorization"] for _, _, headers in api.requests} == {"Bearer s3cret-token"}


@pytest.mark.parametrize(
    "hint",
    [{"has_more": True}, {"total": 50}, {"meta": {"continuation": "abc"}}, {"last_page": 2}, {"nextPageToken": "x"}],
)
def test_rest_first_page_alone_is_an_error(project, api, hint):
    api.routes["/items"] = lambda query: {"items": [] if query else [{"id": 1}], **hint}
    add_harvest(project, api)

    assert "Set the endpoint's paginator" in project.run_assets().get_error("raw/items")


@pytest.mark.parametrize(
    "response",
    [{"ok": False, "error": "invalid_auth"}, {"members": [{"id": 3}], "total": 9}, {"other": []}, (403, {}, b"no")],
)
def test_failed_harvest_preserves_published_table(project, api, response):
    add_harvest(project, api, [{"name": "items", "endpoint": {"data_selector": "members"}}])
    api.routes["/items"] = {"members": [{"id": 1}, {"id": 2}]}
    project.run_assets().assert_success()
    api.routes["/items"] = response

    assert project.run_assets().statuses == {"raw/items": "failed"}
    assert project.fetch_rows("raw.items", "id") == [(1,), (2,)]


def test_no_content_empties_the_table(project, api):
    add_harvest(project, api)
    for response, expected in (([{"id": 1}], [(1,)]), ((204, {}, b""), [])):
        api.routes["/items"] = response
        project.run_assets().assert_success()
        assert project.fetch_rows("raw.items", "id") == expected


def test_decimals_keep_every_digit(project, api):
    api.routes["/items"] = b"""[
        {"id": 1, "amount": 12345678901234567.89, "price": 1.5, "rate": 1e-05, "ratio": 0.30000000000000004,
         "big": 123456789012345678901234567890, "tiny": 0.00000012345678901234567891, "mixed": 0.12345678901234567891,
         "parts": [0.12345678901234567891, 2.5], "document": {"a": [12345678901234567.89, 1.5]}},
        {"id": 2, "amount": 1.5, "price": 2, "rate": 0.5, "big": 1, "mixed": 0.001}]"""
    add_harvest(project, api, columns={"document": "json"})
    project.run_assets().assert_success()

    assert project.fetch_rows("raw.items", "amount::TEXT, big::TEXT, tiny::TEXT, mixed::TEXT, document::TEXT") == [
        ("1.50", "1", None, "0.00100000000000000000", None),
        (
            "12345678901234567.89",
            "123456789012345678901234567890",
            "0.00000012345678901234567891",
            "0.12345678901234567891",
            '{"a":[12345678901234567.89,1.5]}',
        ),
    ]
    assert project.fetch_rows("raw.items__parts", "value::TEXT") == [
        ("0.12345678901234567891",),
        ("2.50000000000000000000",),
    ]
    types = project.fetch_types("raw.items")
    assert [types[name] for name in ("amount", "price", "rate", "ratio", "tiny")] == [
        "DECIMAL(38,2)",
        "DECIMAL(18,1)",
        "DOUBLE",
        "DOUBLE",
        "DECIMAL(38,26)",
    ]


def test_row_order_ends_the_pagination_without_an_error(project, api):
    api.routes["/items"] = {"data": [{"id": 9}, {"id": 4}], "total": 50, "next": "/missing"}
    incremental = {"initial_value": 5, "row_order": "desc"}
    add_harvest(
        project, api, [{"name": "items", "endpoint": {"incremental": incremental}}], strategy="append", cursor="id"
    )
    project.run_assets().assert_success()

    assert project.fetch_rows("raw.items", "id") == [(9,)]


def test_http_error_includes_the_redacted_body(project, api, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-token")
    api.routes["/items"] = (401, {}, {"message": "s3cret-token has expired"})
    add_harvest(project, api, client={"auth": {"type": "bearer", "token": "{{env.TOKEN}}"}})

    assert project.run_assets().get_error("raw/items").splitlines() == [
        "the API returned HTTP status 401 Unauthorized.",
        f"  GET {api.url}/items",
        '  Response: {"message": "{{env.TOKEN}} has expired"}',
    ]


def test_exponent_beside_a_long_decimal_is_exact(project, api):
    api.routes["/items"] = b'[{"v": 1e-08}, {"v": 1234567890.1234567891}]'
    add_harvest(project, api)
    project.run_assets().assert_success()

    assert project.fetch_types("raw.items")["v"] == "DECIMAL(38,10)"
    assert project.fetch_rows("raw.items", "v::TEXT") == [("0.0000000100",), ("1234567890.1234567891",)]


def test_declared_scale_keeps_every_digit_in_an_external_destination(project, api, tmp_path):
    api.routes["/items"] = b'[{"v": 1e-08}, {"v": 1234567890.1234567891}]'
    database_path = str(tmp_path / "external.duckdb")
    add_harvest(
        project,
        api,
        destination="duckdb",
        destination_params={"credentials": database_path},
        run_params={"columns": {"v": {"data_type": "decimal", "precision": 38, "scale": 10}}},
    )
    project.run_assets().assert_success()

    with duckdb.connect(database_path) as connection:
        rows = connection.sql("SELECT v::TEXT FROM raw.items ORDER BY v").fetchall()
    assert rows == [("0.0000000100",), ("1234567890.1234567891",)]
