"""Inputs that other tools get wrong, and public data with known answers."""

import json
import sqlite3
from decimal import Decimal

import pytest

SOURCE = """
    import json
    def t(path):
        yield from map(json.loads, open(path))
"""


@pytest.fixture
def run_case(project, shared):
    def run(name, *arguments, through="file", **params):
        path = f"{shared}/cases/{name}"
        if through == "dlt":
            project.write_file("source.py", SOURCE)
            project.add_asset("t", "dlt", source_module="source.t", source_params={"path": path}, **params)
        else:
            project.add_asset("t", "file_to_duckdb", source_file_uri=path, **params)
        return project.run_assets(*arguments)

    return run


@pytest.mark.parametrize(
    ("name", "params", "sql", "expected"),
    [
        ("leading_zeros/input.csv", {}, "list(postcode)", ["00420", "07100", "31000"]),
        ("late_decimal/input.csv", {}, "[count(*)::VARCHAR, last(qty)::VARCHAR, last(code)]", ["30001", "2.75", "007"]),
        ("late_text/input.csv", {"columns": {"shelf": "text"}}, "count(*)", 30001),
        ("day_month/us_late.csv", {}, "list(sold_on)", ["2025-03-14", "2025-03-06"]),
        ("day_month/*.csv", {}, "list(DISTINCT month(sold_on))", [3]),
        ("day_month/us_early.csv", {"date_format": "%m/%d/%Y"}, "max(sold_on)", "2025-03-05"),
        ("bom/input.csv", {}, "list(t)", [{"id": 1, "item": "vase"}, {"id": 2, "item": "bowl"}]),
        ("semicolon_decimal_comma/input.csv", {}, "sum(price)", 24.25),
        ("semicolon_decimal_comma/thousands.csv", {"decimal_separator": ","}, "list(visitors)", [1200, 950]),
        ("title_rows/input.csv", {}, "list((id, item, qty)::VARCHAR)", ["(1, vase, 10)", "(2, bowl, 20)"]),
        ("title_rows/input.xlsx", {}, "[count(qty)::VARCHAR, min(code), max(code)]", ["2", "007", "010"]),
        ("cp1252/input.csv", {"encoding": "cp1252"}, "list(city)", ["Köln", "Besançon"]),
        (
            "name_collision/input.csv",
            {},
            "first(t)",
            {"id": 1, "Unit Price": 10, "unit_price": 20, "Cost $": 30, "Cost €": 40},
        ),
        ("non_ascii_headers/input.csv", {}, "first(t)", {"id": 1, "名称": "vase", "価格": 100, "År": 1999, "Är": "ja"}),
        (
            "decimals/input.csv",
            {},
            "[sum(amount)::VARCHAR, min(rate)::VARCHAR]",
            ["12345678901234568.19", "0.000000000123"],
        ),
        ("empty_first_load/input.csv", {}, "count(id) + count(item)", 0),
    ],
)
def test_file_loads(project, run_case, name, params, sql, expected):
    run_case(name, **params).assert_success()

    assert project.fetch_query(f"SELECT {sql} AS actual FROM t") == [(expected,)]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("late_text/input.csv", ["shelf", "'4B' on line 30002"]),
        ("rows_widen/input.csv", ["line 4"]),
        ("short_header/input.csv", ["has 4 fields"]),
        ("day_month/us_early.csv", ["sold_on", "date_format"]),
        ("semicolon_decimal_comma/thousands.csv", ["visitors", "decimal_separator"]),
        ("cp1252/input.csv", ["encoding"]),
    ],
)
def test_file_is_rejected(run_case, name, words):
    message = run_case(name).get_error("t")

    assert [word for word in words if word not in message] == []


def test_empty_replace(project, run_case):
    run_case("empty_replace/run1.csv").assert_success()
    assert "matches no file" in run_case("empty_replace/none.csv").get_error("t")
    assert len(project.fetch_rows("t")) == 2
    run_case("empty_replace/run2.csv").assert_success()

    assert project.fetch_rows("t") == []


@pytest.mark.parametrize("through", ["file", "dlt"])
class TestRecords:
    @pytest.mark.parametrize(
        ("name", "expected"),
        [
            ("null_column", [(1, None), (2, None)]),
            ("int_then_float", [(1, 10), (2, 2.5)]),
            ("naive_timestamp", [(1, "2025-03-01 00:30:00")]),
            ("nested_shapes", [(1, ["a", "b"], {"w": 3}), (2, None, None), (3, "c", "unknown"), (4, [], {"w": 5})]),
        ],
    )
    def test_values_are_preserved(self, project, run_case, through, name, expected):
        run_case(f"{name}/input.jsonl", through=through).assert_success()

        assert project.fetch_rows("t", "COLUMNS('^[a-z]')") == expected

    @pytest.mark.parametrize(
        ("name", "cursor", "expected"),
        [
            ("cursor_late_row", {"cursor": "seq", "cursor_lag": 10}, [(1, 10), (2, 20), (3, 30), (4, 40)]),
            ("cursor_tie_update", {"cursor": "updated"}, [(1, "closed"), (2, "open")]),
        ],
    )
    def test_merge_over_two_runs(self, project, run_case, through, name, cursor, expected):
        for run in (1, 2):
            run_case(
                f"{name}/run{run}.jsonl",
                through=through,
                strategy="merge",
                unique_key="id",
                **(cursor if through == "dlt" else {}),
            ).assert_success()

        assert project.fetch_rows("t", "#1, #2") == expected

    def test_merge_duplicate_keys(self, project, run_case, through):
        params = {"through": through, "strategy": "merge", "unique_key": "id"}
        assert "the key id 1 is in the batch more than once" in run_case(
            "merge_duplicate_keys/input.jsonl", **params
        ).get_error("t")
        run_case("merge_duplicate_keys/input.jsonl", updated_at="version", **params).assert_success()

        assert project.fetch_rows("t", "id, status") == [(1, "final"), (2, "draft")]

    @pytest.mark.parametrize("columns", [{"qty": "integer"}, {}])
    def test_failed_load(self, project, run_case, through, columns):
        replies = [
            run_case(f"failed_load/run{run}.jsonl", through=through, strategy="append", columns=columns)
            for run in (1, 2, 3)
        ]

        assert [result.code for result in replies] == [0, 1, 0]
        assert "column qty" in replies[1].get_error("t")
        assert project.fetch_rows("t", "id, qty") == [(1, 5), (2, 6), (4, 7)]


def test_empty_sql_table(project):
    with sqlite3.connect(project.root / "shop.db") as connection:
        connection.execute("CREATE TABLE t (id INTEGER, item TEXT)")
    project.add_asset("t", "dlt", source="sql_database", source_params={"credentials": "sqlite:///shop.db"})
    project.run_assets().assert_success()

    assert (project.fetch_types("t"), project.fetch_rows("t")) == ({"id": "BIGINT", "item": "VARCHAR"}, [])


def test_rest_next_link(project, shared, api):
    for page in (shared / "cases/rest_next_link").iterdir():
        api.routes[f"/{page.name}"] = page.read_bytes().replace(b"{BASE}", api.url.encode())

    def run(**endpoint):
        resources = [{"name": "t", "endpoint": {"path": "page1.json", **endpoint}}]
        project.add_asset(
            "t", "dlt", source="rest_api", source_params={"client": {"base_url": api.url}, "resources": resources}
        )
        return project.run_assets()

    run().assert_success()
    assert project.fetch_rows("t", "id") == [(1,), (2,), (3,)]
    run(paginator={"type": "json_link", "next_url_path": "'@odata.nextLink'"}).assert_success()
    assert project.fetch_rows("t", "id") == [(1,), (2,), (3,)]


def test_chinook(project, shared):
    expected = json.loads((shared / "data/chinook/expected.json").read_text())
    for table in expected["publisher_row_counts"]:
        project.add_asset(
            f"raw/{table}",
            "dlt",
            source="sql_database",
            source_params={"credentials": f"sqlite:///{shared}/data/chinook/Chinook_Sqlite.sqlite"},
        )
    project.add_transform("by_country", "SELECT billing_country, sum(total)::VARCHAR FROM raw.invoice GROUP BY 1")
    project.add_transform(
        "by_year",
        "SELECT year(invoice_date)::VARCHAR, sum(unit_price * quantity)::VARCHAR FROM raw.invoice JOIN "
        "raw.invoiceline USING (invoice_id) GROUP BY 1",
    )
    project.add_checks(
        "raw/Invoice",
        [
            f"sum(total) = {expected['invoice_total']}",
            "values in (customer_id) must exist in raw.customer (customer_id)",
        ],
    )
    assets = project.run_assets().assert_success().json["assets"]

    assert {table: assets[f"raw/{table}"]["rows"] for table in expected["publisher_row_counts"]} == expected[
        "publisher_row_counts"
    ]
    assert dict(project.fetch_rows("by_country")) == expected["total_by_country"]
    assert dict(project.fetch_rows("by_year")) == expected["total_by_year"]
    assert project.fetch_query(
        "SELECT sum(total), count_if(billing_postal_code ^@ '0'), "
        "(SELECT count_if(composer IS NULL) FROM raw.track) FROM raw.invoice"
    ) == [
        (
            Decimal(expected["invoice_total"]),
            expected["invoice_postcodes_with_leading_zero"],
            expected["tracks_without_composer"],
        )
    ]


def test_tate(project, shared):
    artists, works = json.loads((shared / "data/tate/expected.json").read_text()).values()
    project.write_file("source.py", SOURCE)
    project.add_asset("raw/artists", "file_to_duckdb", source_file_uri=f"{shared}/data/tate/artist_data.csv")
    project.add_asset(
        "raw/works",
        "dlt",
        source_module="source.t",
        source_params={"path": f"{shared}/data/tate/artworks_artist_rooms.jsonl"},
    )
    project.add_asset("raw/nested", "file_to_duckdb", source_file_uri=f"{shared}/data/tate/artworks_artist_rooms.jsonl")
    project.add_transform(
        "top", "SELECT id, fc, count(*) n FROM raw.works__contributors GROUP BY ALL ORDER BY n DESC LIMIT 5"
    )
    project.add_checks(
        "raw/artists",
        [
            *(f"missing_count({name}) = {count}" for name, count in artists["blank"].items()),
            f"duplicate_count(name) = {len(artists['duplicate_names'])}",
        ],
    )
    project.add_checks(
        "raw/works", "checks for works__contributors:\n  - values in (id) must exist in raw.artists (id)\n"
    )
    project.run_assets().assert_success()

    assert project.fetch_query(
        "SELECT count(*), sum(yearOfBirth), count_if(strlen(name) > length(name)) FROM raw.artists"
    ) == [(artists["rows"], artists["sum_yearOfBirth"], artists["non_ascii_names"])]
    assert [list(row) for row in project.fetch_query("FROM top")] == works["top_contributors"]
    for table, count in (
        ("works", "rows"),
        ("nested", "rows"),
        ("works__movements", "movement_rows"),
        ("works__subjects__children__children__children", "subject_leaves"),
    ):
        assert project.fetch_query(f"SELECT count(*) FROM raw.{table}") == [(works[count],)]
    assert (
        dict(project.fetch_query("SELECT coalesce(classification, 'None'), count(*) FROM raw.works GROUP BY 1"))
        == works["classification"]
    )
    assert project.fetch_query(
        "SELECT count_if(credit_line LIKE e'%\\r\\n%'), count(date_range__start_year), "
        "count_if(width LIKE '(%') FROM raw.works"
    ) == [(works["creditLine_with_crlf"], works["startYear_types"]["int"], len(works["width_not_numeric"]))]
