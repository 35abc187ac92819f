"""`create_rest_source` against a real HTTP server: the rows of a complete harvest, or the error."""

from decimal import Decimal

import pytest
from dlt.extract.exceptions import ResourceExtractionError
from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.rest_api import rest_api_source

from odp.runtime import secrets
from odp.runtime.errors import OdpError
from odp.tasks.dlt import rest_internals
from odp.tasks.dlt.rest import create_rest_source

ROWS = [{"id": number} for number in range(1, 7)]
ONE_BASED = {"type": "page_number", "base_page": 1, "total_path": None}


@pytest.fixture(autouse=True)
def disable_telemetry(monkeypatch, tmp_path):
    monkeypatch.setenv("RUNTIME__DLTHUB_TELEMETRY", "false")
    monkeypatch.setenv("DLT_DATA_DIR", str(tmp_path))


def create_source(api, endpoint, *, child=None, **config):
    resources = [{"name": "orders", "endpoint": endpoint}, *([{"name": "notes", "endpoint": child}] if child else [])]
    source = create_rest_source({"client": {"base_url": api.url}, "resources": resources, **config}, {})
    return source.with_resources(resources[-1]["name"])


def fetch_rows(api, route, endpoint=None, **config):
    api.routes["/orders"] = route
    return list(create_source(api, endpoint or {}, **config))


def fetch_error(api, route, endpoint=None, **config):
    with pytest.raises(ResourceExtractionError) as error:
        fetch_rows(api, route, endpoint, **config)
    assert isinstance(error.value.__cause__, OdpError)
    return str(error.value.__cause__)


def serve_pages(create_body, first_number=1, parameter="page"):
    """Return a route with two rows on each page. It treats a number below `first_number` as the first page."""

    def serve_page(query):
        index = max(int(query.get(parameter, first_number)) - first_number, 0)
        return create_body(ROWS[2 * index : 2 * index + 2], index + first_number)

    return serve_page


def serve_offsets(page_size, **envelope):
    return lambda query: {"data": ROWS[int(query["offset"]) :][:page_size], **envelope}


def get_link(number):
    return f"/orders?page={number + 1}" if number < 3 else None


@pytest.mark.parametrize("first_number", [0, 1])
@pytest.mark.parametrize(
    "create_body",
    [
        lambda rows, number: {"data": rows, "page": number, "total_pages": 3},
        lambda rows, number: {"data": rows, "totalPages": "3"},
        lambda rows, number: {"data": rows, "meta": {"pagination": {"pages": 3, "total": 6}}},
        lambda rows, number: (200, {"X-WP-Total": 6, "X-WP-TotalPages": 3}, rows),
    ],
)
def test_first_page_number_is_inferred(api, create_body, first_number):
    assert fetch_rows(api, serve_pages(create_body, first_number)) == ROWS


@pytest.mark.parametrize(
    "create_body",
    [
        lambda rows, number: {"results": rows, "count": 6, "next": get_link(number)},
        lambda rows, number: {"results": rows, "count": 2, "next": get_link(number) or ""},
        lambda rows, number: {"results": rows, "total": 5 + number, "next": get_link(number)},
        lambda rows, number: {"results": rows, "total": 9 - number, "next": get_link(number)},
        lambda rows, number: {"value": rows, "@odata.nextLink": get_link(number)},
        lambda rows, number: {"_embedded": {"orders": rows}, "_links": {"next": {"href": get_link(number)}}},
        lambda rows, number: {"items": rows, "links": [{"rel": "next", "href": get_link(number)}]},
        lambda rows, number: {"data": rows, "next_page": number + 1 if number < 3 else None},
        lambda rows, number: {"data": rows, "meta": {"current_page": number, "last_page": 3}},
        lambda rows, number: (200, {"Link": f'<{get_link(number)}>; rel="next"'} if number < 3 else {}, rows),
        lambda rows, number: {"data": rows, "next": f"/orders?page={number + 1}"} if rows else (204, {}, b""),
    ],
)
def test_inferred_paginator_loads_every_page(api, create_body):
    assert fetch_rows(api, serve_pages(create_body)) == ROWS


@pytest.mark.parametrize(
    "create_body",
    [
        lambda rows, number: {"data": rows, "next_cursor": str(number + 1), "has_more": number < 3},
        lambda rows, number: {"data": rows, "next_cursor": str(number + bool(rows))},
    ],
)
def test_inferred_cursor_loads_every_page(api, create_body):
    assert fetch_rows(api, serve_pages(create_body, parameter="cursor")) == ROWS


@pytest.mark.parametrize(
    ("headers", "envelope", "expected"),
    [
        ({"X-WP-Total": 50}, {}, "the response's X-WP-Total header is 50, and the pages held 2 rows."),
        ({"Content-Range": "0-1/50"}, {}, "the response's Content-Range header is 50, and the pages held 2 rows."),
        ({}, {"count": 50}, "the response's count is 50, and the pages held 2 rows."),
        ({}, {"count": 2, "meta": {"total": 50}}, "the response's meta.total is 50, and the pages held 2 rows."),
        ({}, {"total": {"value": 50}}, "the response's total is 50, and the pages held 2 rows."),
        ({}, {"isLast": False}, "the response's isLast indicates more pages."),
        ({}, {"pageInfo": {"hasNextPage": True}}, "the response's pageInfo.hasNextPage indicates more pages."),
        ({}, {"offset": "itrX/recY"}, "the response's offset indicates more pages."),
        ({}, {"paging": {"next": {"after": "x"}}}, "the response's paging.next indicates more pages."),
        ({}, {"nextPageToken": "x"}, "the pagination repeats a page."),
        ({}, {"total": 2, "total_pages": 3}, "the pagination repeats a page."),
        ({}, {"total": 2, "next": "/orders"}, "the pagination repeats a page."),
        ({}, {"next": "/orders"}, "the pagination repeats a page."),
        ({}, {"total_pages": 3}, "the pagination repeats a page."),
        ({}, {"links": [{"rel": "next", "href": "/orders?page=2"}]}, "the pagination repeats a page."),
    ],
)
def test_first_page_alone_is_an_error(api, headers, envelope, expected):
    error = fetch_error(api, (200, headers, {"data": ROWS[:2], **envelope}))

    assert error.startswith(f"{expected} Set the endpoint's paginator")


@pytest.mark.parametrize(
    "envelope",
    [
        {"errors": [], "error": None, "warnings": ["deprecated"], "ok": True},
        {"error": {"code": 0, "message": "success"}, "status": "OK"},
        {"count": 6, "total": 6, "offset": 0, "next": None, "total_pages": 1},
        {"count": 100, "total": 6},
        {"status": "failed"},
        {"next": "/orders?page=2", "has_more": False},
        {"count": 100, "has_more": False},
        {"cursor": "abc", "has_more": False},
        {"next_update": "2026-01-01", "nextSyncToken": "abc"},
        {"total": 59.9, "quota": {"total": 1000, "count": 12}},
        {"included": [{"id": 9}], "owner": {"id": 1, "total_count": 99}},
    ],
)
def test_complete_response_loads(api, envelope):
    assert fetch_rows(api, {**envelope, "data": ROWS}) == ROWS
    assert len(api.requests) == 1


def test_count_that_echoes_the_requested_page_size_is_not_a_total(api):
    assert fetch_rows(api, {"count": 100, "data": ROWS}, {"params": {"count": 100}}) == ROWS


@pytest.mark.parametrize(
    "body",
    [
        {"id": 1, "error": "timeout", "next": "/orders/2", "total": 50, "pages": 300},
        {"id": 1, "tags": ["a"], "lines": [{"sku": "b"}]},
        {"name": "import", "status": "failed", "error": "disk full"},
        {"name": "shop", "tags": ["a"]},
        {"estimate": 1.5, "error": 0.1},
        {"data": {"id": 1, "tags": []}},
        {"status": "ok"},
        {"count": 42},
    ],
)
def test_single_object_is_one_row(api, body):
    assert fetch_rows(api, body) == [body]
    assert fetch_rows(api, [body, body]) == [body, body]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"errors": [], "orders": ROWS}, ROWS),
        ({"customers": [{"id": 9}], "orders": ROWS}, ROWS),
        ({"columns": ["id"], "sales.2026": ROWS}, ROWS),
        ({"success": True, "messages": [], "result": ROWS}, ROWS),
        ({"count": 2, "codes": [1, 2]}, [1, 2]),
        ({"status": "ok", "sales": []}, []),
        ({"items": None, "total": 0}, []),
        ({"data": [], "page": 1, "total_pages": 1}, []),
        ((204, {}, b""), []),
    ],
)
def test_selector_is_inferred(api, body, expected):
    assert fetch_rows(api, body) == expected


@pytest.mark.parametrize(
    ("body", "choices"),
    [
        ({"sales": ROWS, "refunds": ROWS}, "sales, refunds"),
        ({"refunds": [], "sales": ROWS}, "sales, refunds"),
        ({"data": [], "sales": ROWS}, "data, sales"),
        ({"items": ROWS, "results": ROWS}, "items, results"),
        ({"id": 1, "items": ROWS}, "$, items"),
        ({"id": 1, "has_more": True, "sales": ROWS}, "$, sales"),
        ({"page": {"items": ROWS}}, "$, page.items"),
        ({"name": "shop", "tags": []}, "$, tags"),
    ],
)
def test_ambiguous_selector_is_an_error(api, body, choices):
    expected = f"the location of the rows is ambiguous. Set data_selector to one of: {choices}."

    assert fetch_error(api, body).splitlines()[0] == expected


@pytest.mark.parametrize("endpoint", [{}, {"data_selector": "data"}])
@pytest.mark.parametrize("page_number", [1, 2])
@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"ok": False, "error": "invalid_auth"}, "ok"),
        ({"error": {"code": 429, "message": "slow down"}}, "error"),
        ({"errors": [{"message": "denied"}], "data": None}, "errors"),
        ({"errors": [{"message": "partial"}], "data": [{"id": 9}]}, "errors"),
        ({"status": "error", "data": []}, "status"),
        ({"error_id": 502, "error_message": "throttled"}, "error_message"),
        ({"code": 401, "message": "denied"}, "code"),
        ({"jsonrpc": "2.0", "id": 1, "error": {"code": -1}}, "error"),
    ],
)
def test_error_object_fails_on_any_page(api, body, field, page_number, endpoint):
    route = serve_pages(lambda rows, number: body if number == page_number else {"data": rows, "next": "?page=2"})

    assert fetch_error(api, route, endpoint).startswith(
        f"the response has HTTP status 200 and reports an error in {field}."
    )


def test_message_is_a_row_only_if_declared(api):
    assert 'If it is a row, set data_selector: "$".' in fetch_error(api, {"message": "Rate limit exceeded"})
    assert fetch_rows(api, {"message": "hello"}, {"data_selector": "$"}) == [{"message": "hello"}]


@pytest.mark.parametrize("selector", ["rows", "rows[*]", "data[*].node", "data.rows", "data[0].rows", "meta[0]"])
def test_selector_without_a_match_is_an_error(api, selector):
    error = fetch_error(api, {"data": ROWS, "meta": {"a": 1}}, {"data_selector": selector})

    assert error.splitlines()[0] == f"data_selector {selector} matches nothing in the response. Correct it."


@pytest.mark.parametrize(
    ("selector", "body", "expected"),
    [
        ("data[*].node", {"data": []}, []),
        ("$.data[*]", {"data": []}, []),
        ("data", {"data": None}, []),
        ("data.*", {"data": {}}, []),
        ("data[?(@.id > 9)]", {"data": ROWS, "total": 6}, []),
        ("data[?(@.id > 5)]", {"data": ROWS, "total": 6}, ROWS[5:]),
        ("data[0].rows", {"data": [{"rows": ROWS}], "total": 6}, ROWS),
        ("data.*", {"data": {"a": ROWS[0], "b": ROWS[1]}, "total": 2}, ROWS[:2]),
        ("errors", {"errors": ROWS}, ROWS),
        ("lines", {"id": 1, "total": 120, "error": "declined", "lines": ROWS}, ROWS),
    ],
)
def test_configured_selector(api, selector, body, expected):
    assert fetch_rows(api, body, {"data_selector": selector}) == expected


@pytest.mark.parametrize(
    ("paginator", "route", "expected"),
    [
        (ONE_BASED, serve_pages(lambda rows, number: rows), ROWS),
        (ONE_BASED, serve_pages(lambda rows, number: {"data": rows or ROWS[4:], "total": 6}), ROWS),
        (ONE_BASED, serve_pages(lambda rows, number: {"data": rows, "next": f"?page={number + 1}"}), ROWS),
        ({**ONE_BASED, "total_path": "total"}, serve_pages(lambda rows, _: {"data": rows, "total": 3}), ROWS),
        ({**ONE_BASED, "total_path": "total"}, serve_pages(lambda rows, _: {"data": rows, "total": 6}), ROWS),
        ({**ONE_BASED, "maximum_page": 3}, serve_pages(lambda rows, _: {"data": rows, "total": 6}), ROWS[:4]),
        ({**ONE_BASED, "page": 2}, serve_pages(lambda rows, _: {"data": rows, "total": 6, "pages": 3}), ROWS[2:]),
        ({"type": "offset", "limit": 2}, serve_offsets(2, total=6), ROWS),
        ({"type": "offset", "limit": 5}, serve_offsets(2, total=6), ROWS),
        ({"type": "offset", "limit": 2}, serve_offsets(4, total=6), ROWS),
        ({"type": "offset", "limit": 100, "total_path": None}, serve_offsets(4), ROWS),
        ({"type": "offset", "limit": 2, "offset": 2}, serve_offsets(2, total=6), ROWS[2:]),
        ({"type": "offset", "limit": 2, "maximum_offset": 4}, serve_offsets(2, total=6), ROWS[:4]),
        ("single_page", {"data": ROWS[:2], "total": 6, "has_more": True}, ROWS[:2]),
        ("json_link", {"data": ROWS, "next": "", "cursors": {"after": "x"}}, ROWS),
        ("auto", serve_pages(lambda rows, _: {"data": rows, "total_pages": 3}), ROWS),
    ],
)
def test_configured_paginator(api, paginator, route, expected):
    assert fetch_rows(api, route, {"paginator": paginator}) == expected


@pytest.mark.parametrize(
    ("paginator", "route", "expected"),
    [
        (
            {"type": "page_number", "total_path": "pages"},
            serve_pages(lambda rows, _: {"data": rows, "pages": 3}),
            "the pagination repeats a page. Correct the endpoint's paginator. "
            "If the first page is 1, set base_page: 1.",
        ),
        (
            {"type": "page_number", "page": 1, "total_path": "pages"},
            serve_pages(lambda rows, _: {"data": rows, "pages": 3}),
            "the response's pages is 3, and the rows ended after page 2.",
        ),
        (
            {**ONE_BASED, "maximum_page": 100},
            serve_pages(lambda rows, _: {"data": rows, "total": 9 if rows else 0}),
            "the response's total is 9, and the pages held 6 rows.",
        ),
        (
            ONE_BASED,
            serve_pages(lambda rows, _: {"data": rows, "total": 6}, first_number=0),
            "the response's total is 6, and the pages held 4 rows.",
        ),
        (
            ONE_BASED,
            serve_pages(lambda rows, number: {"data": rows, "total": 6} if number == 1 else (204, {}, b"")),
            "the response's total is 6, and the pages held 2 rows.",
        ),
        (
            {"type": "cursor", "cursor_path": "after"},
            lambda query: {"data": ROWS[2:], "total": 6} if query else {"data": ROWS[:3], "total": 6, "after": "3"},
            "the response's total is 6, and the pages held 7 rows.",
        ),
        (
            {"type": "json_link", "next_url_path": "paging.next"},
            {"data": ROWS, "next": "/orders?page=2"},
            "the response's next indicates more pages.",
        ),
        (
            {"type": "offset", "limit": 2, "total_path": "matches"},
            serve_offsets(2, matches=9),
            "the response's value at total_path is 9, and the pages held 6 rows.",
        ),
        (
            {**ONE_BASED, "total_path": "total"},
            serve_pages(lambda rows, _: {"data": rows, "total": 5}),
            "the response's total is 5, and the rows ended after page 3.",
        ),
        (
            {"type": "cursor", "has_more_path": "partial"},
            {"data": ROWS, "partial": True},
            "the response's value at has_more_path indicates more pages.",
        ),
        (
            {"type": "offset", "limit": 2},
            serve_offsets(2),
            "the paginator's total_path or has_more_path matches no valid value.",
        ),
    ],
)
def test_wrong_configured_paginator_is_an_error(api, paginator, route, expected):
    assert fetch_error(api, route, {"paginator": paginator}).startswith(expected)


def test_pages_with_equal_rows_and_distinct_links_load(api):
    route = serve_pages(lambda _, number: {"data": [{"level": 0}], "next": get_link(number)})

    assert fetch_rows(api, route) == [{"level": 0}] * 3


def test_verify_pagination_false_accepts_an_estimated_total(api):
    defaults = {"endpoint": {"verify_pagination": False}}

    assert fetch_rows(api, {"data": ROWS, "total": 9}, resource_defaults=defaults) == ROWS
    assert "total is 9" in fetch_error(
        api, {"data": ROWS, "total": 9}, {"verify_pagination": True}, resource_defaults=defaults
    )


def test_resource_defaults_and_client_paginator_are_verified(api):
    defaults = {"endpoint": {"data_selector": "sales"}}
    client = {"base_url": api.url, "paginator": ONE_BASED}
    route = serve_pages(lambda rows, _: {"sales": rows, "refunds": ROWS})

    assert fetch_rows(api, route, resource_defaults=defaults, client=client) == ROWS
    assert "repeats a page" in fetch_error(api, {"sales": ROWS}, resource_defaults=defaults, client=client)


@pytest.mark.parametrize("paginator", [None, {**ONE_BASED, "page_body_path": "page"}])
def test_post_body_is_paginated(api, paginator):
    route = serve_pages(lambda rows, _: {"data": rows, "total_pages": 3})
    endpoint = {"method": "POST", "json": {"query": "a", "page": 1}, "paginator": paginator}

    assert fetch_rows(api, route, endpoint) == ROWS
    assert api.posts[:3] == [{"query": "a", "page": number} for number in (1, 2, 3)]


@pytest.mark.parametrize("template", ["{}/notes", "notes/{}"])
def test_dependent_resource_is_verified_for_each_parent(api, template):
    child = {"path": template.format("{resources.orders.id}")}
    api.routes = {f"/{template.format(number)}": [{"text": "same"}] for number in (1, 2)}
    assert fetch_rows(api, ROWS[:2], child=child) == [{"text": "same"}] * 2
    api.routes[f"/{template.format(2)}"] = (200, {"X-Total-Count": 2}, [{"text": "same"}])
    assert "X-Total-Count header is 2, and the pages held 1 rows" in fetch_error(api, ROWS[:2], child=child)
    api.routes[f"/{template.format(2)}"] = {"error": "rate limited"}

    assert "reports an error in error" in fetch_error(api, ROWS[:2], child=child)


@pytest.mark.parametrize(
    ("action", "response"),
    [
        ({"status_code": 404}, (404, {}, {})),
        ({"status_code": "404"}, (404, {}, {})),
        ({"content": "not_found"}, {"error": "not_found"}),
    ],
)
def test_ignored_response_has_no_rows(api, action, response):
    child = {"path": "{resources.orders.id}/notes"}
    defaults = {"endpoint": {"response_actions": [{**action, "action": "ignore"}]}}
    api.routes = {"/1/notes": response, "/2/notes": [{"text": "b"}], "/3/notes": (403, {}, b"no access")}

    assert fetch_rows(api, ROWS[:2], child=child, resource_defaults=defaults) == [{"text": "b"}]
    assert fetch_error(api, ROWS[:3], child=child, resource_defaults=defaults) == (
        f"the API returned HTTP status 403 Forbidden.\n  GET {api.url}/3/notes\n  Response: no access"
    )


def test_ignored_probe_does_not_end_the_harvest(api):
    endpoint = {"response_actions": [{"status_code": 404, "action": "ignore"}]}

    error = fetch_error(api, lambda query: (404, {}, {}) if query else {"data": ROWS, "pages": 2}, endpoint)

    assert error.startswith("the response states more pages, and neither page=1 nor page=0 returns its rows.")


def test_parallelized_source_is_verified(api):
    api.routes = {"/orders": ROWS, **{f"/{row['id']}/notes": {"data": [row], "total": 2} for row in ROWS}}
    resources = [
        {"name": "orders", "endpoint": {}},
        {"name": "notes", "endpoint": {"path": "{resources.orders.id}/notes"}},
    ]
    source = create_rest_source({"client": {"base_url": api.url}, "resources": resources}, {"parallelized": True})

    with pytest.raises(ResourceExtractionError, match="total is 2, and the pages held 1 rows"):
        list(source.with_resources("notes"))


def test_unknown_response_action_is_an_error(api):
    with pytest.raises(OdpError, match="unknown action skip"):
        create_source(api, {"response_actions": [{"status_code": 404, "action": "skip"}]})


def test_response_body_is_redacted_before_truncation(api):
    secrets.register_secret("s3cret-" * 5)
    try:
        error = fetch_error(api, (400, {}, b"x" * 490 + b"s3cret-" * 5 + b"y" * 100), {"params": {"token": "abc"}})
    finally:
        secrets.clear_secrets()

    assert error.splitlines()[1:] == [f"  GET {api.url}/orders?token=***", f"  Response: {'x' * 490}***{'y' * 7}…"]


@pytest.mark.parametrize("content", [b"<html>Sign in</html>", b'[{"id": 1}', b""])
def test_invalid_json_is_an_error(api, content):
    assert fetch_error(api, content).startswith("the response is not valid JSON.")


def test_only_fractions_that_a_float_rounds_are_decimals(api):
    values = fetch_rows(api, b"[1.5, 1e-05, 0.30000000000000004, 12345678901234567.89, 1e400]")

    assert list(map(repr, values)) == list(
        map(repr, [1.5, 1e-05, 0.30000000000000004, Decimal("12345678901234567.89"), Decimal("1e400")])
    )


def test_internals_send_the_requests_that_dlt_sends(api):
    api.routes["/orders"] = ROWS
    config = {
        "client": {"base_url": api.url, "headers": {"A": "1"}, "auth": {"type": "bearer", "token": "dummy-token"}},
        "resources": [{"name": "orders", "endpoint": {"params": {"b": 2}, "headers": {"C": "3"}}}],
    }
    source, dlt_source = create_rest_source(config, {}), rest_api_source(config)

    assert list(source) == list(dlt_source) == ROWS
    assert api.requests[0] == api.requests[1]
    assert rest_internals.get_client(dlt_source.resources["orders"]).paginate.__func__ is RESTClient.paginate


@pytest.mark.parametrize(
    ("content_type", "encoding"),
    [
        ("text/plain", "utf-8"),
        ("text/html", "utf-8-sig"),
        ("text/plain", "latin-1"),
        ("application/json", "utf-16"),
        ("application/json; charset=utf-8", "utf-8-sig"),
        ("application/json; charset=utf8mb4", "utf-8"),
        ("application/json; charset=windows-1252", "cp1252"),
    ],
)
def test_text_is_decoded_exactly(api, content_type, encoding):
    response = (200, {"Content-Type": content_type}, '[{"name": "Zoë"}]'.encode(encoding))

    assert fetch_rows(api, response) == [{"name": "Zoë"}]


def test_undecodable_response_is_an_error(api):
    response = (200, {"Content-Type": "application/json"}, '[{"name": "Zoë"}]'.encode("latin-1"))

    assert fetch_error(api, response).splitlines()[0] == (
        "the response is neither UTF-8 nor in a charset that its Content-Type names."
    )


@pytest.mark.parametrize(
    ("route", "parameters", "expected"),
    [
        (serve_pages(lambda rows, _: rows), {"per_page": 2}, "page=2"),
        (serve_pages(lambda rows, _: rows), {"per_page": 2, "page": 1}, "page=2"),
        (serve_pages(lambda rows, number: {"data": rows, "page": number, "per_page": 2}), {}, "page=2"),
        (serve_pages(lambda rows, number: rows if number < 2 else [], first_number=0), {"size": 2}, "page=1"),
        (lambda query: ROWS[int(query.get("offset", 0)) :][:2], {"limit": 2}, "offset=2"),
    ],
)
def test_full_first_page_with_further_rows_is_an_error(api, route, parameters, expected):
    assert fetch_error(api, route, {"params": parameters}).splitlines()[0] == (
        f"the first page is full, and {expected} returns other rows. "
        "Set the endpoint's paginator; single_page takes only the first page."
    )
    assert fetch_rows(api, route, {"params": parameters, "paginator": "single_page"}) == ROWS[:2]


@pytest.mark.parametrize("probe_response", [ROWS, [], (400, {}, b"unknown parameter")])
def test_full_only_page_loads(api, probe_response):
    rows = fetch_rows(api, lambda query: probe_response if len(query) > 1 else ROWS, {"params": {"limit": 6}})

    assert rows == ROWS


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"results": [], "status": "OVER_QUERY_LIMIT"}, "status"),
        ({"results": [], "status": "REQUEST_DENIED"}, "status"),
        ({"status": "0", "message": "NOTOK", "result": "Max rate limit reached"}, "result"),
    ],
)
def test_rejection_status_without_rows_is_an_error(api, body, field):
    assert fetch_error(api, body).startswith(f"the response has HTTP status 200 and reports an error in {field}.")


@pytest.mark.parametrize("status", ["ZERO_RESULTS", "denied", "NO_ERROR"])
def test_other_status_without_rows_is_an_empty_result(api, status):
    assert fetch_rows(api, {"results": [], "status": status}) == []


@pytest.mark.parametrize(
    ("create_body", "selector"),
    [
        (lambda rows, number: [{"page": number, "pages": 3, "total": 6}, rows], "$[1]"),
        (
            lambda rows, number: {"id": "a", "link": [{"relation": "next", "url": get_link(number)}], "entry": rows},
            "entry",
        ),
    ],
)
def test_envelope_that_resembles_a_row_requires_a_selector(api, create_body, selector):
    route = serve_pages(create_body)

    assert fetch_error(api, route).splitlines()[0] == (
        f"the location of the rows is ambiguous. Set data_selector to one of: $, {selector}."
    )
    assert fetch_rows(api, route, {"data_selector": selector}) == ROWS
