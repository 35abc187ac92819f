"""Incomplete and oversized input is an error, never a shorter table."""

import gzip

import pytest
from format_support import read_error, read_table

CSV = b"a,b\n" + b"1,x\n" * 3000
RECORDS = '[\n{"a": 1, "l": [1]},\n{"a": 2, "l": [2]}\n]'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.json", '[\n{"a":1},\n{"a":2},\n', "in.json is truncated: it ends on line 3 without the ] that closes"),
        ("in.json.gz", gzip.compress(b'[{"a":1},'), "in.json.gz is truncated: it ends on line 1"),
        ("in.jsonl", '{"a":1}\n{"a":2}\n{"a":', "in.jsonl: Malformed JSON on line 3, column 6: Expecting value. The"),
        ("in.csv", CSV + b'2,"y', "in.csv: line 3002: a quote is not closed."),
        ("in.csv", 'a,"b\n1,2\n', "in.csv: line 1: a quote is not closed."),
        ("in.csv", CSV + b"2", "in.csv: line 3002 has 1 field and the header (line 1) has 2."),
        ("in.csv", CSV + b"2,y" + b"\0" * 100, "in.csv is truncated: line 3002 ends with NUL bytes."),
        ("in.csv.gz", gzip.compress(CSV)[:-4], "in.csv.gz is truncated or is not a valid gzip file"),
        ("in.csv.gz", gzip.compress(CSV)[:-8] + bytes(8), "is not a valid gzip file: CRC check failed"),
        ("in.parquet", b"PAR1" + bytes(100), "in.parquet is truncated or is not a Parquet file"),
        ("in.xlsx", b"PK\x03\x04" + bytes(100), "in.xlsx cannot be read as a workbook"),
    ],
    ids=lambda value: "",
)
def test_truncated_file_is_rejected(tmp_path, name, content, message):
    assert message in read_error(tmp_path, {name: content})


def test_every_prefix_of_a_json_array_is_rejected(tmp_path):
    for length in range(len(RECORDS)):
        assert read_error(tmp_path, {"in.json": RECORDS[:length]}).startswith("in.json")

    assert read_table(tmp_path, {"in.json": RECORDS + " \n" * 2000})[1] == [("1", "[1]"), ("2", "[2]")]


@pytest.mark.parametrize(("name", "ending"), [("in.csv", b"\n"), ("in.csv", b"\n3,z\n"), ("in.csv.gz", b"\n\n")])
def test_row_larger_than_the_read_buffer_is_rejected(tmp_path, name, ending):
    content = b"a,b\n1,y\n2," + b"x" * 35_000_000 + ending

    message = read_error(tmp_path, {name: gzip.compress(content, 1) if name.endswith(".gz") else content})

    assert message.startswith(f"{name}: line 3: a row is over the limit of 2,000,000 bytes")


@pytest.mark.parametrize("template", ["{}", '{{"a": {}}}'])
def test_deeply_nested_json_is_rejected(tmp_path, template):
    content = template.format("[" * 200_000 + "]" * 200_000)

    assert (
        read_error(tmp_path, {"in.json": content}) == "in.json: its arrays or objects are nested too deeply to parse."
    )
