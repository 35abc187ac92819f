"""Header, title and delimiter detection."""

import pytest
from format_support import format_test_id, read_error, read_table
from pydantic import ValidationError

from odp.formats.options import ReadOptions

BANK = "2026-02-01,Bakery,-7.80\n2026-02-02,Salary,900.00\n"
BANK_ROWS = [("2026-02-01", "Bakery", "-7.80"), ("2026-02-02", "Salary", "900.00")]
NO_HEADER = {"header": False, "column_names": ["day", "payee", "amount"]}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (BANK, NO_HEADER),
        ("\ufeff" + BANK, NO_HEADER),
        ("\n" + BANK.replace("\n", "\r\n", 1), NO_HEADER),
        (BANK.replace(",", ", "), NO_HEADER),
        (BANK.replace("\n", ",\n"), NO_HEADER),
        (BANK.replace(",", ";").replace(".", ","), NO_HEADER),
        ("Statement\n" + BANK, NO_HEADER | {"skip_rows": 1}),
        ("a,a,A\n" + BANK, NO_HEADER | {"header": True}),
    ],
    ids=format_test_id,
)
def test_column_names_are_applied(tmp_path, content, options):
    types = {"day": "DATE", "payee": "VARCHAR", "amount": "DECIMAL(18,2)"}

    assert read_table(tmp_path, content, **options) == (types, BANK_ROWS)


@pytest.mark.parametrize(
    ("content", "options", "names", "rows"),
    [
        (BANK, {"header": False}, ["column1", "column2", "column3"], BANK_ROWS),
        ("5,,\n6,a,b\n", {"header": False}, ["column1", "column2", "column3"], [("5", None, None), ("6", "a", "b")]),
        ("1,5\n2,5\n", {"header": False, "column_names": "x"}, ["x"], [("1.5",), ("2.5",)]),
        ("1,5;2,5\n", {"header": False, "column_names": ["x", "y"]}, ["x", "y"], [("1.5", "2.5")]),
        ("1,\n2,\n", {"header": False, "column_names": ["x", "y"]}, ["x", "y"], [("1", None), ("2", None)]),
        ("1,2\n3,4\n", {"header": True}, ["1", "2"], [("3", "4")]),
        ("country,2019,2020\nNO,5,6\n", {}, ["country", "2019", "2020"], [("NO", "5", "6")]),
        ("country,2020,2019\nNO,2001,950\n", {}, ["country", "2020", "2019"], [("NO", "2001", "950")]),
        ("country,2019\nNO,5.3\n", {}, ["country", "2019"], [("NO", "5.3")]),
        ("country,2019,2020\n", {}, ["country", "2019", "2020"], []),
        ("item,2025-01-31\nvase,5\n", {}, ["item", "2025-01-31"], [("vase", "5")]),
        ("id,0.5,0.9\n7,1.5,2.5\n", {}, ["id", "0.5", "0.9"], [("7", "1.5", "2.5")]),
        ("team,1,2,total\nA,3,4,7\n", {}, ["team", "1", "2", "total"], [("A", "3", "4", "7")]),
        ("area,0-14,15-64\nA,3,4\n", {}, ["area", "0-14", "15-64"], [("A", "3", "4")]),
        (",price\n0,1.5\n1,2.5\n", {}, ["column1", "price"], [("0", "1.5"), ("1", "2.5")]),
        (",name\na,Ann\nb,Bob\n", {}, ["column1", "name"], [("a", "Ann"), ("b", "Bob")]),
        (",,total\na,x,1\nb,y,2\n", {}, ["column1", "column2", "total"], [("a", "x", "1"), ("b", "y", "2")]),
        ("a,b,\n1,2,x\n3,4,\n", {}, ["a", "b", "column3"], [("1", "2", "x"), ("3", "4", None)]),
        ("id,\n1,x\n2,y\n", {}, ["id", "column2"], [("1", "x"), ("2", "y")]),
        (",Share of searches,,\ncity,n,s,e\nAlby,1,2,3\n", {}, ["city", "n", "s", "e"], [("Alby", "1", "2", "3")]),
        ("Staff\n\nname;city\nAnn;Rome\n", {}, ["name", "city"], [("Ann", "Rome")]),
        ("Staff list,\nname,city\nAnn,Rome\n", {}, ["name", "city"], [("Ann", "Rome")]),
        ("Staff\nname;city\nAnn;Rome\n", {"delimiter": ";"}, ["name", "city"], [("Ann", "Rome")]),
        ("Staff\nname;city\nAnn;Rome\n", {"skip_rows": 1}, ["name", "city"], [("Ann", "Rome")]),
        ("Staff\nname;age\nAnn;30\n", {}, ["name", "age"], [("Ann", "30")]),
        ("genres\nA|B\nC|D\n", {"skip_rows": 0}, ["genres"], [("A|B",), ("C|D",)]),
        ("genres\nA|B\nC\nD|E\n", {}, ["genres"], [("A|B",), ("C",), ("D|E",)]),
        ('"Stock\nMay",,\na,b,c\n1,2,3\n', {}, ["a", "b", "c"], [("1", "2", "3")]),
        ("# export\nname,city\nAnn,Rome\n", {}, ["name", "city"], [("Ann", "Rome")]),
        (",0,1\n0,5,6\n", {}, ["column1", "0", "1"], [("0", "5", "6")]),
        ("day,1,2,3,4,5\nMon,7,3,9,2,2\n", {}, ["day", *"12345"], [("Mon", *"73922")]),
        ('a,b\r\n1,"x\ny"\r\n2,z\n', {}, ["a", "b"], [("1", "x\ny"), ("2", "z")]),
        ('1,"x\ny"\r\n2,z\r\n', {"header": False}, ["column1", "column2"], [("1", "x\ny"), ("2", "z")]),
        ("price\n1,5\n2,25\n", {}, ["price"], [("1.50",), ("2.25",)]),
        ('name\n"Doe, Jane"\n"Roe, Sam"\n', {}, ["name"], [("Doe, Jane",), ("Roe, Sam",)]),
        ("tags,n\nx|y,1\nz|w,2\n", {}, ["tags", "n"], [("x|y", "1"), ("z|w", "2")]),
        ('"a";"b,c"\n"x";"y,z"\n', {}, ["a", "b,c"], [("x", "y,z")]),
        ("item;price, EUR\nvase;1,5\njug;2\n", {}, ["item", "price, EUR"], [("vase", "1.5"), ("jug", "2.0")]),
        ({"in.tsv": "last, first\tn\nDoe, Jane\t1\n"}, {}, ["last, first", "n"], [("Doe, Jane", "1")]),
    ],
    ids=format_test_id,
)
def test_unambiguous_layout_loads(tmp_path, content, options, names, rows):
    types, actual_rows = read_table(tmp_path, content, **options)

    assert (list(types), actual_rows) == (names, rows)


@pytest.mark.parametrize(
    ("content", "cell"),
    [
        (BANK, "2026-02-01"),
        ("2026-02-01,Bakery,-7.80\n", "2026-02-01"),
        ("1\n2\n3\n", "1"),
        ("Ann,1990\nBob,1985\n", "1990"),
        ("Ann,1990,2020\nBob,1985,2015\n", "1990"),
        ("rent,2000\nfood,350\n", "2000"),
        ("n/a,Bakery,5\n7,Books,6\n", "5"),
        ("1,Bakery,pending\n2,Books,5\n", "1"),
        ("Ann,n/a\nBob,5\n", "n/a"),
        ("1,2,3,4,5\n6,7,8,9,10\n", "1"),
        ("Ann,1850,2050\nBob,300,20\n", "1850"),
        ("Ann,true\nBob,false\n", "true"),
        ("Ann,$5.00\nBob,$7.50\n", "$5.00"),
        ("Ann,ann@example.com\nBob,bob@example.com\n", "ann@example.com"),
        ("A-17,vase\nA-9,jug\n", "A-17"),
        ("Ann,Rome\nBob,Rome\n", "Rome"),
    ],
    ids=format_test_id,
)
def test_first_row_that_looks_like_data_is_rejected(tmp_path, content, cell):
    assert read_error(tmp_path, content) == (
        f"in.csv: line 1 looks like data, not a header: it contains '{cell}'. "
        "If it is data, set header: false and column_names. If it is the header, set header: true."
    )


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            "genres\nDrama|Comedy\nAction|Horror\nCrime|War\n",
            {},
            "in.csv: line 1 ('genres') is either the header or a title above the header on line 2. "
            "Set skip_rows: 0 or skip_rows: 1.",
        ),
        ("full name\nDoe, Jane\nRoe, Sam\n", {}, "Set skip_rows: 0 or skip_rows: 1."),
        ("name,\nAnn,x\nBob,y\n", {}, "Set skip_rows: 0 or skip_rows: 1."),
        (
            "item;price, EUR\nvase;1,50\n",
            {},
            "in.csv: line 1 ('item;price, EUR') and the rows below it split into 2 columns by comma and 2 columns by "
            "semicolon. Set delimiter.",
        ),
        ("Statement,,\n" + BANK, {}, "line 2 looks like data"),
        ("Statement\n" + BANK, {"header": False}, "line 2 has 3 fields and the first row (line 1) has 1."),
        ("Stock\n\na;b\n1;2\n3\n4;5\n", {}, "line 5 has 1 field and the header (line 3) has 2."),
        (BANK, {"header": False, "column_names": ["a", "b"]}, "line 1 has 3 fields and column_names has 2."),
        ("1,03/04/2026\n", {"header": False}, "('03/04/2026' on line 1). Set date_format."),
        ('[{"a": 1}, {"a": 2}]', {}, "looks like JSON, HTML or XML, not CSV. Check the path, or set format."),
        ("<!DOCTYPE html>\n<p>Sign in</p>\n", {}, "looks like JSON, HTML or XML"),
        ({"in.json": "[]"}, {"header": False}, "in.json: header does not apply to json files."),
        ("a\n1\n", {"sheet": "Stock"}, "in.csv: sheet does not apply to csv files."),
    ],
    ids=format_test_id,
)
def test_ambiguous_layout_is_rejected(tmp_path, content, options, message):
    assert message in read_error(tmp_path, content, **options)


def test_unnamed_last_column_with_a_late_first_value_loads(tmp_path):
    types, rows = read_table(tmp_path, "a,b,\n" + "1,x,\n" * 5000 + "2,y,note\n")

    assert list(types) == ["a", "b", "column3"]
    assert rows == [("1", "x", None)] * 5000 + [("2", "y", "note")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column_names": ["a"]}, "column_names requires header"),
        ({"header": False, "column_names": ["a", "A"]}, "column_names lists A more than once"),
        ({"header": False, "column_names": ["a", " "]}, "entry 2 of column_names is empty"),
        ({"format": "parquet", "delimiter": ";"}, "delimiter does not apply to parquet files"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValidationError, match=message):
        ReadOptions(**options)


@pytest.mark.parametrize(
    ("preamble", "first_cell", "row"),
    [
        ("Account:,12345678\nCurrency:,EUR\n\n", "Account:", ("2026-02-01", "Bakery", "-7.80")),
        ("Account:,DE12,\nFrom:,2026-01-01,\n", "Account:", ("2026-02-01", "Bakery", "-7.80")),
        ("Description,,Summary\nOpening balance,,10.00\n\n", "Description", ("2026-02-01", "Bakery", "-7.80")),
        ("Report,Q1,\n", "Report", ("Monday", "Bakery", "unknown")),
    ],
    ids=format_test_id,
)
def test_preamble_of_several_cells_requires_skip_rows(tmp_path, preamble, first_cell, row):
    content, line_count = f"{preamble}day,payee,amount\n{','.join(row)}\n", preamble.count("\n")

    assert read_error(tmp_path, content) == (
        f"in.csv: line 1 ('{first_cell}') is either the header or a preamble above the header on line "
        f"{line_count + 1}. Set skip_rows: 0 or skip_rows: {line_count}."
    )
    assert read_table(tmp_path, content, skip_rows=line_count)[1] == [row]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("name,city\nAnn,Rome\n\nBob,Oslo\nCy,Bern\n", [("Ann", "Rome"), ("Bob", "Oslo"), ("Cy", "Bern")]),
        ("name,city,\nAnn,Rome,new\nBob,Oslo,\n", [("Ann", "Rome", "new"), ("Bob", "Oslo", None)]),
    ],
    ids=format_test_id,
)
def test_text_rows_are_not_read_as_a_header(tmp_path, content, rows):
    assert read_table(tmp_path, content)[1] == rows
