"""Column values from `name=value` directories."""

import pytest
from format_support import read_error, read_table


@pytest.mark.parametrize(
    ("texts", "options", "data_type", "values"),
    [
        (["2025", "2026"], {}, "BIGINT", ["2025", "2026"]),
        (["01", "12"], {}, "VARCHAR", ["01", "12"]),
        (["01", "12"], {"columns": {"k": "int"}}, "INTEGER", ["1", "12"]),
        (["1.1", "1.10"], {}, "VARCHAR", ["1.1", "1.10"]),
        (["1,200"], {}, "VARCHAR", ["1,200"]),
        (["1", "2", "other"], {}, "VARCHAR", ["1", "2", "other"]),
        (["1", "n%2Fa"], {"null_values": ["n/a"]}, "BIGINT", ["1", None]),
        (["2026-01-01", "__HIVE_DEFAULT_PARTITION__", ""], {}, "DATE", ["2026-01-01", None, None]),
        (["__HIVE_DEFAULT_PARTITION__"], {}, "VARCHAR", [None]),
        (["2026-01-01 10%3A00%3A00"], {}, "TIMESTAMP", ["2026-01-01 10:00:00"]),
        (["a%2Fb%3Dc", "K%C3%B6ln", "a+b", "it's", "5%"], {}, "VARCHAR", ["a/b=c", "Köln", "a+b", "it's", "5%"]),
    ],
)
def test_directory_values_are_typed_without_loss(tmp_path, texts, options, data_type, values):
    files = {f"k={text}/in.csv": "v\nx\n" for text in texts}

    assert read_table(tmp_path, files, **options) == (
        {"v": "VARCHAR", "k": data_type},
        [("x", value) for value in values],
    )


def test_files_at_different_depths_are_combined(tmp_path):
    files = {"a=1/b=x/in.jsonl": '{"v": 1}', "A=2/in.jsonl": '{"v": 2}', "in.jsonl": '{"v": 3}'}

    assert read_table(tmp_path, files)[1] == [("1", "1", "x"), ("2", "2", None), ("3", None, None)]


def test_column_in_both_file_and_directory_is_loaded_once(tmp_path):
    files = {"month=01/in.csv": "Month,v\n1,x\n", "month=02/in.csv": "v\ny\n"}

    assert read_table(tmp_path, files, required_columns=["month"]) == (
        {"Month": "BIGINT", "v": "VARCHAR"},
        [("1", "x"), ("2", "y")],
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"k=north/in.csv": "k\nsouth\n"}, "column k is south in k=north/in.csv but north in its path."),
        ({"k=1.5/in.csv": "k\n2\n"}, "column k is 2 in k=1.5/in.csv but 1.5 in its path."),
        ({"k=/in.csv": "k\n2\n"}, "column k is 2 in k=/in.csv but NULL in its path."),
        ({"k=1/k=2/in.csv": "v\nx\n"}, "k=1/k=2/in.csv: two directories give column k different values."),
    ],
)
def test_conflicting_values_are_rejected(tmp_path, files, message):
    assert read_error(tmp_path, files).endswith(f"{message} Set hive_partitioning: false to ignore directory names.")
    assert len(read_table(tmp_path, files, hive_partitioning=False)[0]) == 1


def test_ambiguous_directory_date_is_rejected(tmp_path):
    assert read_error(tmp_path, {"day=03-04-2026/in.csv": "v\nx\n"}) == (
        "day=03-04-2026/in.csv: column day parses as both day/month and month/day ('03-04-2026' in a directory name). "
        "Set date_format."
    )
