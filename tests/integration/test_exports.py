import gzip
import json
from decimal import Decimal

import pyarrow.parquet
import pytest
from python_calamine import CalamineWorkbook

BIG = 2**100 + 1
SQL = (
    f"SELECT '=1+1' AS text, 12345678901234567.89 AS exact, 1.50 AS small, {BIG} AS big, [{{'n': "
    f"{BIG}}}] AS nested, DATE '2026-01-31' AS day"
)
RECORD = {
    "text": "=1+1",
    "exact": Decimal("12345678901234567.89"),
    "small": Decimal("1.5"),
    "big": BIG,
    "nested": [{"n": BIG}],
    "day": "2026-01-31",
}


def export_table(project, name, sql=SQL):
    project.add_transform("t", sql)
    project.add_asset("out", "duckdb_table_to_file", source_table_id="t", destination_file_uri=f"new/directory/{name}")
    project.add_checks("out", ["row_count = 1"])
    project.run_assets().assert_success()
    project.run_command("check").assert_success()
    return project.root / "new/directory" / name


def test_json_keeps_every_digit(project):
    assert json.loads(export_table(project, "a.json").read_text(), parse_float=Decimal) == [RECORD]
    assert json.loads(gzip.decompress(export_table(project, "a.jsonl.gz").read_bytes()), parse_float=Decimal) == RECORD
    assert export_table(project, "nan.jsonl", "SELECT 'nan'::DOUBLE AS n").read_text() == '{"n":"nan"}\n'


def test_parquet_keeps_every_digit(project):
    [row] = pyarrow.parquet.read_table(export_table(project, "a.parquet")).to_pylist()

    assert row | {"day": str(row["day"])} == RECORD


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_delimited(project, name, separator):
    cells = ["'=1+1", "12345678901234567.89", "1.50", str(BIG), f'"[{{""n"":{BIG}}}]"', "2026-01-31"]

    assert export_table(project, name).read_text().splitlines() == [separator.join(RECORD), separator.join(cells)]


def test_xlsx_holds_no_formula_and_rounds_nothing(project):
    header, row = (
        CalamineWorkbook.from_path(export_table(project, "a.xlsx"))
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )

    assert (header, [*row[:-1], str(row[-1])]) == (
        list(RECORD),
        ["=1+1", "12345678901234567.89", 1.5, str(BIG), f'[{{"n":{BIG}}}]', "2026-01-31"],
    )


def test_checks_see_only_the_exported_rows(project):
    project.add_transform("t", "FROM range(10) r(n)")
    project.add_asset(
        "exports/top",
        "duckdb_table_to_file",
        source_table_id="t",
        select="n * 2 AS twice",
        where="n > 99",
        destination_file_uri="top.json",
    )
    project.add_checks(
        "exports/top",
        [
            "missing_count(twice) = 0",
            {"own = 10": {"own query": "SELECT count(*) - (SELECT count(*) FROM exports.top) FROM t"}},
        ],
    )

    assert (
        project.run_assets().assert_success().outcomes
        == project.run_command("check", "--json").outcomes
        == [("pass", 0), ("pass", 10)]
    )
    assert json.loads((project.root / "top.json").read_text()) == []
