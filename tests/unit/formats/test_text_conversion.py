"""Decimal separators and time zones in text values."""

import pytest
from format_support import format_test_id, read_error, read_table


@pytest.mark.parametrize(
    ("contents", "options", "rows"),
    [
        ('a,b\n"1.250,50","1.200"\n', {}, [("1250.50", "1200")]),
        ('a,b,c\n60.5,"2,639,808","15,224"\n', {}, [("60.5", "2639808", "15224")]),
        ("a;b\n1,5;1,200\n", {}, [("1.5", "1.200")]),
        ("a;b\n0.125;1.200\n", {}, [("0.125", "1.200")]),
        ("a;b\n1,5;2.5\n", {"decimal_separator": ","}, [("1.5", "2.5")]),
        ("a;b\n1,5;2.5\n", {"columns": {"b": "double"}}, [("1.5", "2.5")]),
        ("a;b\n1,5;01.5\n", {}, [("1.5", "01.5")]),
        ({"1.csv": "a,b\n1.5,1.200\n", "2.csv": "a;b\n2,5;1.200\n"}, {}, [("1.5", "1.200"), ("2.5", "1200.000")]),
        ({"1.csv": "a;b\nx;1,5\n", "2.csv": "a;b\ny;1.200\n"}, {}, [("x", "1.5"), ("y", "1200.0")]),
        ({"in.json": '{"a": 1.125}'}, {"decimal_separator": ","}, [("1.125",)]),
        ({"in.json": '{"a": 1.125}\n{"a": "2,5"}'}, {"decimal_separator": ","}, [("1.125",), ("2.500",)]),
    ],
    ids=format_test_id,
)
def test_each_file_has_one_decimal_separator(tmp_path, contents, options, rows):
    assert read_table(tmp_path, contents, **options)[1] == rows


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (
            "a;b\n1,5;2.5\n",
            "in.csv: column a implies a decimal comma ('1,5' on line 2) and column b a decimal point. "
            "Set decimal_separator, or declare one of them in columns.",
        ),
        (
            {"1.csv": "a,b\n1.5,1.200\n", "2.csv": "a;b\n2;1.200\n"},
            "2.csv: column b parses as both a decimal and a number with a thousands separator ('1.200' on line 2). "
            "Set decimal_separator.",
        ),
        (
            "a;b\n" + "1.5;2\n" * 5000 + "1.5;2,5\n",
            "in.csv: column b implies a decimal comma ('2,5' on line 5002) and column a a decimal point. "
            "Set decimal_separator, or declare one of them in columns.",
        ),
    ],
    ids=format_test_id,
)
def test_ambiguous_decimal_separator_is_rejected(tmp_path, contents, message):
    assert read_error(tmp_path, contents) == message


@pytest.mark.parametrize(
    ("early_row", "late_row", "expected"),
    [
        ("1.200,3", '1.200,"3,5"', [("1200", "3.0"), ("1200", "3.5")]),
        ("1.5,3", '1.5,"3,500"', [("1.5", "3"), ("1.5", "3500")]),
        ('1.200,"3,500"', '1.5,"3,500"', [("1.200", "3500"), ("1.500", "3500")]),
    ],
)
def test_row_after_the_sample_determines_the_separator(tmp_path, early_row, late_row, expected):
    rows = read_table(tmp_path, "a,b\n" + f"{early_row}\n" * 5000 + f"{late_row}\n")[1]

    assert rows == [expected[0]] * 5000 + [expected[1]]


@pytest.mark.parametrize(
    "value",
    [
        "2026-10-25 02:10:00 +0100",
        "2026-10-25 02:10 +01:00",
        "2026-10-25T00:10:00.000 -01",
        "2026-10-25 01:10:00 Z",
        "2026-10-25 01:10:00UTC",
        "2026-10-25 01:10 UTC",
    ],
)
def test_zone_is_parsed(tmp_path, value):
    assert read_table(tmp_path, f"t\n{value}\n") == ({"t": "TIMESTAMP WITH TIME ZONE"}, [("2026-10-25 01:10:00+00",)])


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("ip,load\n192.168.100.200,0.5\n", {}, [("192.168.100.200", "0.5")]),
        ("ip;load\n192.168.100.200;0,5\n", {"decimal_separator": ","}, [("192.168.100.200", "0.5")]),
        (
            "ip\n192.168.100.200\n10.0.0.1\n10.116.254.101\n",
            {},
            [("192.168.100.200",), ("10.0.0.1",), ("10.116.254.101",)],
        ),
        ("total;rate\n1.200.300.400;0,5\n", {}, [("1200300400", "0.5")]),
        ("total;rate\n1.200.100.000;0,5\n", {"columns": {"total": "bigint"}}, [("1200100000", "0.5")]),
    ],
    ids=format_test_id,
)
def test_ip_addresses_stay_text(tmp_path, content, options, rows):
    assert read_table(tmp_path, content, **options)[1] == rows


@pytest.mark.parametrize("template", [("in.csv", "v\n{}\n{}\n"), ("in.json", '[{{"v": {}}}, {{"v": {}}}]')])
@pytest.mark.parametrize(
    ("value", "data_type", "expected"),
    [
        ("1e-08", "DECIMAL(38,10)", ["0.0000000100", "1234567890.1234567891"]),
        ("-1.25E-11", "DECIMAL(38,13)", ["-0.0000000000125", "1234567890.1234567891000"]),
        ("1.5e+20", "DECIMAL(38,10)", ["150000000000000000000.0000000000", "1234567890.1234567891"]),
        ("1e-40", "VARCHAR", ["1e-40", "1234567890.1234567891"]),
    ],
)
def test_exponent_beside_a_long_decimal_is_exact(tmp_path, template, value, data_type, expected):
    name, content = template

    assert read_table(tmp_path, {name: content.format(value, "1234567890.1234567891")}) == (
        {"v": data_type},
        [(text,) for text in expected],
    )
