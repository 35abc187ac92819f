"""Files with different column types load without loss, or not at all."""

import gzip
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from format_support import read_error, read_table

LARGE_ID = 2**53 + 1


def encode_parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def create_files(*arrays):
    return {f"{index}.parquet": encode_parquet(v=array) for index, array in enumerate(arrays, 1)}


def create_decimals(value, precision, scale):
    return pa.array([Decimal(value)], pa.decimal128(precision, scale))


@pytest.mark.parametrize(
    ("first", "second", "data_type", "values"),
    [
        ([LARGE_ID], [7.0], "BIGINT", [str(LARGE_ID), "7"]),
        ([1], [2.5], "DOUBLE", ["1.0", "2.5"]),
        ([LARGE_ID], [0.1], "DECIMAL(38,18)", [f"{LARGE_ID}.{'0' * 18}", f"0.1{'0' * 17}"]),
        (create_decimals("1", 38, 0), create_decimals("2.75", 10, 2), "DECIMAL(38,2)", ["1.00", "2.75"]),
        (pa.array([2**64 - 1], pa.uint64()), [-1], "HUGEINT", [str(2**64 - 1), "-1"]),
        (pa.array([1], pa.int16()), pa.array([2], pa.int32()), "INTEGER", ["1", "2"]),
        (pa.array([1.5], pa.float32()), [0.1], "DOUBLE", ["1.5", "0.1"]),
        (["007"], [7], "VARCHAR", ["007", "7"]),
        (pa.nulls(1), [True], "BOOLEAN", [None, "true"]),
        (pa.array([None], pa.float64()), [{"a": 1}], "STRUCT(a BIGINT)", [None, "{'a': 1}"]),
        ([date(2026, 1, 1)], [datetime(2026, 1, 2, 3)], "TIMESTAMP", ["2026-01-01 00:00:00", "2026-01-02 03:00:00"]),
        ([{"a": 1}], [{"b": "x"}], "STRUCT(a BIGINT, b VARCHAR)", ["{'a': 1, 'b': NULL}", "{'a': NULL, 'b': x}"]),
        (
            [[{"id": LARGE_ID}, None]],
            [[{"ID": 7.0}]],
            "STRUCT(id BIGINT)[]",
            [f"[{{'id': {LARGE_ID}}}, NULL]", "[{'id': 7}]"],
        ),
        (
            pa.array([1], pa.timestamp("ns", "UTC")),
            pa.array([1], pa.timestamp("us", "UTC")),
            "TIMESTAMPTZ_NS",
            ["1970-01-01 00:00:00.000000001+00", "1970-01-01 00:00:00.000001+00"],
        ),
        (["é"], [b"\xff"], "BLOB", ["\\xC3\\xA9", "\\xFF"]),
        ([[]], [[1]], "BIGINT[]", ["[]", "[1]"]),
        (
            [{"a": None, "b": 1}],
            [{"a": None, "b": 1.5}],
            'STRUCT(a "NULL", b DOUBLE)',
            ["{'a': NULL, 'b': 1.0}", "{'a': NULL, 'b': 1.5}"],
        ),
        (
            pa.array([[("k", LARGE_ID)]], pa.map_(pa.string(), pa.int64())),
            pa.array([[("k", 7.0)]], pa.map_(pa.string(), pa.float64())),
            "MAP(VARCHAR, BIGINT)",
            [f"{{k={LARGE_ID}}}", "{k=7}"],
        ),
    ],
)
def test_parquet_types_are_unified(tmp_path, first, second, data_type, values):
    assert read_table(tmp_path, create_files(first, second)) == ({"v": data_type}, [(value,) for value in values])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (
            [{"id": LARGE_ID}],
            [{"id": 1e-30}],
            "column v.id is BIGINT in 1.parquet and DOUBLE in 2.parquet, which have no lossless common type. "
            f"DOUBLE cannot represent {LARGE_ID} in 1.parquet. Declare the column's type in columns",
        ),
        (create_decimals("9" * 38, 38, 0), create_decimals("2.75", 10, 2), "DECIMAL(38,2) cannot represent 999"),
        ([datetime(2026, 1, 1)], [datetime(2026, 1, 1, tzinfo=UTC)], "TIMESTAMP in 1.parquet and TIMESTAMP WITH"),
        ([True], [2], "BOOLEAN in 1.parquet and BIGINT in 2.parquet"),
        ([[1]], ["x"], "BIGINT[] in 1.parquet and VARCHAR in 2.parquet"),
    ],
)
def test_parquet_types_without_a_common_type_are_rejected(tmp_path, first, second, message):
    assert message in read_error(tmp_path, create_files(first, second))
    assert read_table(tmp_path, create_files(first, second), columns={"v": "text"})[0] == {"v": "VARCHAR"}


def test_declared_type_applies_to_each_parquet_file(tmp_path):
    assert read_table(tmp_path, create_files([LARGE_ID], [0.5]), columns={"v": "text"})[1] == [
        (str(LARGE_ID),),
        ("0.5",),
    ]


def test_parquet_decimal_over_38_digits_requires_a_declared_type(tmp_path):
    wide_decimals = pa.array([[Decimal(5)]], pa.list_(pa.decimal256(50, 0)))
    files = {"in.parquet": encode_parquet(a=[{"b": 1}], v=wide_decimals, c=[2])}

    assert read_error(tmp_path, files) == (
        "in.parquet: column v has decimals of over 38 digits, which DuckDB rounds to doubles. "
        "To accept that, declare it as DOUBLE[] in columns."
    )
    assert read_table(tmp_path, files, columns={"v": "double[]"})[1] == [("{'b': 1}", "[5.0]", "2")]


def test_duplicate_json_field_is_rejected(tmp_path):
    assert read_error(tmp_path, {"in.jsonl": '{"b": 0, "a": 1}\n{"b": 0, "a": 1, "a": 2}\n'}) == (
        "in.jsonl: a record has the field a more than once. Remove one at the source."
    )


def test_parquet_columns_are_matched_by_name(tmp_path):
    files = {"1.parquet": encode_parquet(a=[1], b=["x"]), "2.parquet.gz": gzip.compress(encode_parquet(c=[2], A=[3]))}

    assert read_table(tmp_path, files) == (
        {"a": "BIGINT", "b": "VARCHAR", "c": "BIGINT"},
        [("1", "x", None), ("3", None, "2")],
    )


@pytest.mark.parametrize(
    ("first", "second", "data_type", "values"),
    [
        (str(LARGE_ID), "0.5", "DECIMAL(18,1)", [f"{LARGE_ID}.0", "0.5"]),
        (str(2**64 - 1), "-1", "DECIMAL(38,0)", [str(2**64 - 1), "-1"]),
        ('"007"', "7", "VARCHAR", ["007", "7"]),
        ('"10.50"', "3.755", "DECIMAL(18,3)", ["10.500", "3.755"]),
        ("true", "2", "VARCHAR", ["true", "2"]),
        (
            f'[{{"a": {LARGE_ID}}}]',
            '[{"a": 0.5, "b": "x"}]',
            "STRUCT(a DECIMAL(18,1), b VARCHAR)[]",
            [f"[{{'a': {LARGE_ID}.0, 'b': NULL}}]", "[{'a': 0.5, 'b': x}]"],
        ),
        ('{"a": 1}', "[1]", "JSON", ['{"a":1}', "[1]"]),
    ],
)
def test_json_types_are_unified(tmp_path, first, second, data_type, values):
    files = {"1.jsonl": f'{{"v": {first}}}\n', "2.json": f'[{{"v": {second}}}]'}

    assert read_table(tmp_path, files) == ({"v": data_type}, [(value,) for value in values])


@pytest.mark.parametrize(
    ("late_value", "data_type"), [("007", "VARCHAR"), ("0.5", "DECIMAL(18,1)"), ("9" * 25, "VARCHAR")]
)
def test_csv_types_are_unified_past_the_sample(tmp_path, late_value, data_type):
    files = {"1.csv": "v,w\n" + f"{LARGE_ID},x\n" * 3000, "2.csv": f"w;V\nx;{late_value}\n"}

    types, rows = read_table(tmp_path, files)

    assert (types["v"], rows[0][0].removesuffix(".0"), rows[-1][0]) == (data_type, str(LARGE_ID), late_value)
