"""Files as people save them give the same table as a clean one, or a message that names the cause."""

import datetime
import gzip
import json
import os
from decimal import Decimal

import duckdb
import pytest
import xlsxwriter

CLEAN = [(1, "vase", Decimal("1200.50"), "2025-03-14", "007"), (2, "Köln jug", Decimal("3.75"), "2025-04-02", None)]
TYPES = {"id": "BIGINT", "item": "VARCHAR", "price": "DECIMAL(18,2)", "sold": "DATE", "code": "VARCHAR"}
TEXT = "id,item,price,sold,code\n1,vase,1200.50,2025-03-14,007\n2,Köln jug,3.75,2025-04-02,\n"
SEMI = TEXT.replace(",", ";")


def replace_dates(first, second):
    return SEMI.replace("2025-03-14", first).replace("2025-04-02", second)


VARIANTS = {
    "clean": TEXT,
    "semicolons": SEMI,
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "bom": "\ufeff" + TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "mixed line ends": TEXT.replace("\n", "\r\n", 2),
    "no last line end": TEXT.rstrip(),
    "blank rows": "\n" + TEXT.replace("\n", "\n\n"),
    "separator rows": TEXT.replace("\n", "\n,,,,\n") + ",,\n  \n",
    "title": "Stock report\nPrinted today,,,,\n\n" + TEXT,
    "title with a comma": "Stock, March\n" + SEMI,
    "bom and title": "\ufeffsep=;\r\n" + SEMI.replace("\n", "\r\n"),
    "padding": TEXT.replace("id,item,price", " id , item,price ").replace(",3.75", ", 3.75 ").replace("\n1,", "\n 1 ,"),
    "space after each separator": TEXT.replace(",", ", "),
    "spaces and a title": "Stock report\n\n" + TEXT.replace(",", ", "),
    "trailing separator": TEXT.replace("\n", ",\n"),
    "trailing separator on the header": TEXT.replace("\n", ",\n", 1),
    "all quoted": "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in TEXT.splitlines()),
    "decimal commas": SEMI.replace(".", ","),
    "thousands commas": SEMI.replace("1200", "1,200"),
    "thousands points": SEMI.replace(".", ",").replace("1200", "1.200"),
    "thousands spaces": SEMI.replace("1200", "1\u00a0200"),
    "day first": replace_dates("14/03/2025", "2/4/2025"),
    "month first": replace_dates("3/14/2025", "04/02/2025"),
    "dotted": replace_dates("14.03.2025", "02.04.2025"),
    "year first": replace_dates("2025/03/14", "2025/4/2"),
    "named months": replace_dates("14-Mar-2025", "April 2, 2025"),
}


def load_file(project, content, name="in.csv", **params):
    project.write_file(name, content.encode() if isinstance(content, str) else content)
    project.add_asset("t", "file_to_duckdb", **{"source_file_uri": name, **params})
    return project.run_assets()


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_gives_the_clean_table(project, name):
    load_file(project, VARIANTS[name]).assert_success()

    assert (project.fetch_types("t"), project.fetch_rows("t")) == (TYPES, CLEAN)


@pytest.mark.parametrize(
    ("name", "content", "params"),
    [
        ("in.csv.gz", gzip.compress(VARIANTS["mixed line ends"].encode()), {}),
        ("in.txt", TEXT.encode("cp1252"), {"encoding": "cp1252"}),
        ("in.csv", TEXT.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        ("it's [1].csv", TEXT, {}),
        ("in.csv", "a,b\n1,2\n" + TEXT, {"skip_rows": 2}),
        ("in.csv", replace_dates("14|03|25", "02|04|25"), {"date_format": "%d|%m|%y"}),
        ("in.csv", TEXT.replace("02,\n", "02,n/a\n"), {"null_values": ["n/a", None]}),
        (
            "in.jsonl",
            '{"id": 1, "item": "vase", "price": 1200.50, "sold": "2025-03-14", "code": "007"}\n\n{"id": 2, '
            '"item": "Köln jug", "price": 3.75, "sold": "2025-04-02"}',
            {},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_options_give_the_clean_table(project, name, content, params):
    load_file(project, content, name, **params).assert_success()

    assert (project.fetch_types("t"), project.fetch_rows("t")) == (TYPES, CLEAN)


@pytest.mark.parametrize(
    ("values", "data_type", "expected"),
    [
        (["123456789012345678901", "1"], "VARCHAR", None),
        (["NA", "null", "None"], "VARCHAR", None),
        (["+4712345678", "+4787654321"], "VARCHAR", None),
        (["1E5", "2E10"], "VARCHAR", None),
        (["03/04/25", "14/04/25"], "VARCHAR", None),
        (["12%", "7%"], "VARCHAR", None),
        (["1.200", "2.350"], "DECIMAL(18,3)", None),
        (["1e-05", "0.30000000000000004"], "DOUBLE", None),
        (["0.12345678901234567891", "1.00000000000000000000"], "DECIMAL(38,20)", None),
        (["TRUE", "false"], "BOOLEAN", ["true", "false"]),
        (["2025-03-01T00:30", "2025-03-02"], "TIMESTAMP", ["2025-03-01 00:30:00", "2025-03-02 00:00:00"]),
        (
            ["2025-03-01T00:30+02:00", "2025-03-01 00:30:00Z"],
            "TIMESTAMP WITH TIME ZONE",
            ["2025-02-28 22:30:00+00", "2025-03-01 00:30:00+00"],
        ),
        (["2025-03-01 00:30:00.123456789"], "TIMESTAMP_NS", None),
        (["3/14/2025 1:05 PM", "3/1/2025 9:00 AM"], "TIMESTAMP", ["2025-03-14 13:05:00", "2025-03-01 09:00:00"]),
    ],
)
def test_column_gets_a_type_only_without_loss(project, values, data_type, expected):
    load_file(project, "id,v\n" + "".join(f"{n},{value}\n" for n, value in enumerate(values))).assert_success()

    assert project.fetch_types("t")["v"] == data_type
    assert [text for _, text in project.fetch_rows("t", "id, v::VARCHAR")] == (expected or values)


@pytest.mark.parametrize(
    ("early", "late", "data_type"),
    [
        ("1", "2.75", "DECIMAL(18,2)"),
        ("1", "007", "VARCHAR"),
        ("1.5", "1.125", "DECIMAL(18,3)"),
        ("", "5", "BIGINT"),
        ("x", "5", "VARCHAR"),
        ("2025-01-01", "2025-01-01 10:00:00", "TIMESTAMP"),
    ],
)
def test_value_after_the_sample_is_preserved(project, early, late, data_type):
    load_file(project, "id,v\n" + f"1,{early}\n" * 200_000 + f"2,{late}\n").assert_success()

    assert project.fetch_query("SELECT typeof(v), v::VARCHAR, (SELECT count(*) FROM t) FROM t WHERE id = 2") == [
        (data_type, late, 200_001)
    ]


@pytest.mark.parametrize(
    ("content", "params", "message"),
    [
        (
            "id,n\n1,5\n2,6\nTotal,11\n",
            {},
            "column id is mostly numbers but also holds 'Total' on line 4. Correct it, list it in null_values",
        ),
        ("id,n\n" + "1,n/a\n" * 3000 + "1,5\n" * 4000, {}, "column n is mostly numbers but also holds 'n/a' on line 2"),
        (
            "id,d\n" + "1,2025-01-01\n" * 3000 + "1,2025-02-30\n",
            {},
            "is mostly dates but also holds '2025-02-30' on line 3002",
        ),
        (
            "id,d\n1,03/04/2026\n",
            {},
            "column d parses as both day/month and month/day ('03/04/2026' on line 2). Set date_format.",
        ),
        ("id,d\n1,13/04/2026\n2,04/13/2026\n", {}, "mostly dates"),
        ('id,n\n1,"1,200"\n', {}, "Set decimal_separator"),
        ("id,d\n1,2025-01-01T00:00:00Z\n2,2025-01-01T00:00:00\n", {}, "times with a zone and times without"),
        ("id,n\n1,2.5\n", {"columns": {"n": "int"}}, "column n holds 2.5, which INTEGER cannot hold"),
        ("id,n\n1,2.125\n", {"columns": {"n": "decimal(9,2)"}}, "holds 2.125"),
        ("id,n\n1,x\n", {"columns": {"n": "double"}}, "is declared DOUBLE and holds 'x' on line 2"),
        ("id,n\n1,2\n", {"columns": {"m": "int"}}, "has no column m"),
        ("id,n\n1,2\n", {"required_columns": ["id", "a", "b"]}, "lacks the required columns a, b. It has: id, n."),
        ("id,n\n1,2\n3\n", {}, "line 3 has 1 field and the header (line 1) has 2"),
        ("name\nAnn\nBob\nSmith, John\n", {}, "line 4 has 2 fields"),
        ('id,n\n1,"open\n2,x\n', {}, "line 2: a quote is not closed"),
        ("id,ID\n1,2\n", {}, "the headers id and ID on line 1 are duplicates"),
        (" \n", {}, "is empty"),
        (b"id,n\n" + b"1,a\n" * 100_000 + b"2,\xf6\n", {}, "line 100002 is not utf-8 text. Set encoding"),
        ("id,n\n".encode("utf-16"), {}, "Set encoding"),
        ("id,n\n1,2\n", {"source_file_uri": "other*.csv"}, "other*.csv matches no file"),
        ("id,n\n1,2\n", {"format": "parquet"}, "in.csv"),
        ("id,n\n1,2\n", {"format": "xlsx"}, "cannot be read as a workbook"),
        (
            '{"a": 1}\n{"a": 2}\n{"a": "many"}\n',
            {"format": "json"},
            "column a is mostly numbers but also holds 'many' on line 3",
        ),
        ('{"a": 1}\n{"a": \n', {"format": "json"}, "Malformed JSON"),
        ('{"a": 1, "A": 2}\n', {"format": "json"}, "the fields a and A differ only in case"),
        ("[1, 2]", {"format": "json"}, "not JSON objects"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_invalid_file_fails_the_run_and_preserves_the_table(project, content, params, message):
    load_file(project, "old\n1\n").assert_success()

    assert message in load_file(project, content, **params).get_error("t")
    assert project.fetch_rows("t") == [(1,)]


def test_files_are_joined_by_column_name(project):
    project.write_file("in/1.csv", "id,Name\n1,a\n")
    project.write_file("in/2.csv.gz", gzip.compress(b"name;extra;id\nb;x;2.5\n"))
    load_file(project, "", source_file_uri="in/*").assert_success()

    assert project.fetch_records("FROM t ORDER BY id") == [
        {"id": 1, "Name": "a", "extra": None},
        {"id": 2.5, "Name": "b", "extra": "x"},
    ]


def test_json_keeps_values_in_records_with_the_same_structure(project):
    text = '{"z": 1, "l": [{}]}\n{"a": 2, "l": [{"k": 1}]}\n{"z": 3, "l": [1, "x"]}\n'
    load_file(project, text, "in.jsonl").assert_success()

    assert list(project.fetch_types("t")) == ["z", "l", "a"]
    assert project.fetch_query("SELECT json(l::JSON)::VARCHAR FROM t") == [("[{}]",), ('[{"k":1}]',), ('[1,"x"]',)]


def test_json_keeps_digits_and_nesting(project):
    text = (
        '[{"n": 12345678901234567.89, "s": "12", "t": "12345678901234567890", "o": {"at": "2025-01-01", "l": [{"p": '
        '0.1}]}}, {"n": 1, "o": null}]'
    )
    load_file(project, text, "in.json").assert_success()

    assert project.fetch_types("t") == {
        "n": "DECIMAL(38,2)",
        "s": "VARCHAR",
        "t": "VARCHAR",
        "o": 'STRUCT("at" DATE, l STRUCT(p DECIMAL(18,1))[])',
    }
    assert project.fetch_rows("t") == [
        (1, None, None, None),
        (
            Decimal("12345678901234567.89"),
            "12",
            "12345678901234567890",
            {"at": "2025-01-01", "l": [{"p": Decimal("0.1")}]},
        ),
    ]


def test_parquet_keeps_its_types(project):
    (project.root / "year=2020").mkdir()
    duckdb.execute(f"COPY (SELECT 1::SMALLINT a, [1.5::FLOAT] b) TO '{project.root}/year=2020/in.parquet'")
    load_file(project, "", source_file_uri="*/*.parquet", columns={"a": "bigint"}).assert_success()

    assert project.fetch_types("t") == {"a": "BIGINT", "b": "FLOAT[]", "year": "BIGINT"}


def test_xlsx(project):
    with xlsxwriter.Workbook(project.root / "book.xlsx", {"default_date_format": "d/m/yy"}) as book:
        book.add_worksheet("Notes").write(0, 0, "nothing here")
        sheet = book.add_worksheet("Stock")
        sheet.write(0, 1, "Stock report")
        sheet.write_row(2, 1, TYPES)
        sheet.write_row(3, 1, [1, "vase", 1200.5, datetime.date(2025, 3, 14), "007"])
        sheet.write_row(5, 1, [2, "Köln jug", 3.45 + 0.1 + 0.2, datetime.date(2025, 4, 2)])
    assert "several sheets: Notes, Stock. Set sheet." in load_file(project, "", source_file_uri="book.xlsx").get_error(
        "t"
    )
    load_file(project, "", source_file_uri="book.xlsx", sheet="Stock").assert_success()

    assert (project.fetch_types("t"), project.fetch_rows("t")) == (TYPES, CLEAN)


def test_each_file_is_loaded_once_and_again_if_it_changes(project):
    params = {"source_file_uri": "in/*.csv", "strategy": "append", "on_file_change": "replace"}
    load_file(project, "id,code\n1,007\n", "in/a.csv", **params).assert_success()
    load_file(project, "id,code\n2,1.50\n", "in/b.csv", **params).assert_success()
    project.run_assets().assert_success()
    load_file(project, "id,code\n3,9\n4,10\n", "in/a.csv", **params).assert_success()

    assert project.fetch_rows("t") == [(2, "1.50", "in/b.csv"), (3, "9", "in/a.csv"), (4, "10", "in/a.csv")]


def test_touching_an_old_file_does_not_restore_its_values(project):
    params = {"source_file_uri": "in/*.csv", "strategy": "merge", "unique_key": "id"}
    load_file(project, "id,v\n1,old\n", "in/a.csv", **params).assert_success()
    load_file(project, "id,v\n1,new\n", "in/b.csv", **params).assert_success()
    os.utime(project.root / "in/a.csv")
    project.run_assets().assert_success()

    assert project.fetch_rows("t") == [(1, "new")]


def test_files_over_http_and_in_a_bucket(project, api, bucket, s3_endpoint):
    api.routes["/in.csv"] = TEXT.encode()
    bucket[1].pipe(f"{bucket[0]}/in/a.csv", TEXT.encode())
    project.config["resources"] = [
        {"resource_kind": "storage", "params": {"base": bucket[0], "storage_options": {"endpoint_url": s3_endpoint}}}
    ]
    project.add_asset("web", "file_to_duckdb", source_file_uri=f"{api.url}/in.csv?version=2")
    project.add_asset("t", "file_to_duckdb", source_file_uri="in/*.csv")
    project.add_asset(
        "out", "duckdb_table_to_file", source_table_id="t", select="id", destination_file_uri="out/ids.jsonl"
    )
    project.run_assets().assert_success()

    assert project.fetch_rows("web") == project.fetch_rows("t") == CLEAN
    assert bucket[1].cat(f"{bucket[0]}/out/ids.jsonl") == b'{"id":1}\n{"id":2}\n'


def test_results_do_not_depend_on_the_time_zone(project):
    project.write_file("in.csv", "a,b\n2025-03-01T00:30:00,2025-03-01T00:30:00Z\n")
    project.add_asset("t", "file_to_duckdb", source_file_uri="in.csv")
    project.add_transform("u", "SELECT a::VARCHAR a, b::DATE::VARCHAR b FROM t")
    project.wait_for_command(
        project.start_command("run", env=os.environ | {"TZ": "America/Los_Angeles", "LC_ALL": "C"})
    ).assert_success()

    assert project.fetch_rows("u") == [("2025-03-01 00:30:00", "2025-03-01")]


def test_csv_spectrum(project, shared):
    expected = {path.stem: json.loads(path.read_text()) for path in (shared / "data/csv_spectrum/json").iterdir()}
    for name, rows in expected.items():
        project.add_asset(
            name,
            "file_to_duckdb",
            source_file_uri=f"{shared}/data/csv_spectrum/csvs/{name}.csv",
            columns=dict.fromkeys(rows[0], "text"),
        )
    project.run_assets().assert_success()

    # An empty cell is NULL, in quotes or not.
    assert {name: project.fetch_records(f'FROM "{name}"') for name in expected} == {
        name: [{key: value or None for key, value in row.items()} for row in rows] for name, rows in expected.items()
    }


def test_rows_are_neither_duplicated_by_a_new_strategy_nor_lost_with_a_dropped_table(project):
    load_file(project, "id\n1\n").assert_success()
    load_file(project, "id\n1\n", strategy="append").assert_success()
    assert project.fetch_rows("t", "id") == [(1,)]
    duckdb.connect(project.root / "data/warehouse.duckdb").execute("DROP TABLE t").close()
    project.run_assets().assert_success()

    assert project.fetch_rows("t", "id") == [(1,)]


@pytest.mark.parametrize("first", ["1", "x", ""])
def test_late_blank_rows_are_skipped(project, first):
    load_file(project, "a,b\n" + f"{first},y\n" * 5000 + ",\n , \n,z\n").assert_success()

    assert project.fetch_query("SELECT count(*), count(b) FROM t") == [(5001, 5001)]
