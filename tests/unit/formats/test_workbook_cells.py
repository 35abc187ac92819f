"""Cell types, formulas and layouts in xlsx workbooks."""

import io
from datetime import date

import pytest
import xlsxwriter
from format_support import read_error, read_table


def create_workbook(*rows):
    """Return the files for one workbook. A tuple in a row is a formula and its stored result."""
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"default_date_format": "d/m/yy"}) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate(rows):
            for column_index, cell in enumerate(row):
                if isinstance(cell, tuple):
                    sheet.write_formula(row_index, column_index, cell[0], None, *cell[1:])
                else:
                    sheet.write(row_index, column_index, cell)
    return {"in.xlsx": buffer.getvalue()}


@pytest.mark.parametrize(
    ("cells", "options", "data_type", "values"),
    [
        (["1.1", "1.2", "1.10"], {}, "VARCHAR", ["1.1", "1.2", "1.10"]),
        ([1.1, 1.2, "1.10"], {}, "VARCHAR", ["1.1", "1.2", "1.10"]),
        (["TRUE", "FALSE"], {}, "VARCHAR", ["TRUE", "FALSE"]),
        (["03/04/2026", "2026-01-01"], {}, "VARCHAR", ["03/04/2026", "2026-01-01"]),
        (["2026-01-01"], {"date_format": "%d/%m/%Y"}, "VARCHAR", ["2026-01-01"]),
        (["1,5"], {"decimal_separator": ","}, "VARCHAR", ["1,5"]),
        (["1"] * 3000 + ["2"], {}, "VARCHAR", ["1"] * 3000 + ["2"]),
        ([1] * 3000 + ["2"], {}, "VARCHAR", ["1"] * 3000 + ["2"]),
        ([True, False], {}, "BOOLEAN", ["true", "false"]),
        ([1.125], {}, "DECIMAL(18,3)", ["1.125"]),
        ([1.125], {"decimal_separator": ","}, "DECIMAL(18,3)", ["1.125"]),
        ([1, "n/a"], {"null_values": ["n/a"]}, "BIGINT", ["1", None]),
        (["12", 13], {"columns": {"v": "int"}}, "INTEGER", ["12", "13"]),
        (["1.200", 1.125], {"columns": {"v": "double"}, "decimal_separator": ","}, "DOUBLE", ["1200.0", "1.125"]),
        (["03/04/2026", date(2026, 1, 2)], {"date_format": "%d/%m/%Y"}, "DATE", ["2026-04-03", "2026-01-02"]),
        ([("=2*5", 10), ("=1-1", 0)], {}, "BIGINT", ["10", "0"]),
    ],
)
def test_cell_types_are_preserved(tmp_path, cells, options, data_type, values):
    files = create_workbook(["v"], *([cell] for cell in cells))

    assert read_table(tmp_path, files, **options) == ({"v": data_type}, [(value,) for value in values])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([["a", "b"], [2, ("=A2*5", "")]], {}, "the formula in cell B2 of sheet Sheet1 has no calculated value."),
        ([["a", "b"], [2, ("=A2*5",)]], {}, "the formula in cell B2 of sheet Sheet1 has no calculated value."),
        ([["a", "b"], [1, "x\ny"], [2], ["Total"]], {}, "column a is mostly numbers but also holds 'Total' on line 4."),
        ([["a"], ["1.200"]], {"columns": {"a": "double"}}, "('1.200' on line 2). Set decimal_separator."),
        ([[date(2026, 1, 1), 5], [date(2026, 1, 2), 6]], {}, "line 1 looks like data"),
        ([], {}, "in.xlsx is empty."),
    ],
)
def test_invalid_sheet_is_rejected(tmp_path, rows, options, message):
    assert message in read_error(tmp_path, create_workbook(*rows), **options)


@pytest.mark.parametrize(
    ("rows", "options", "names", "expected"),
    [
        ([["a", "b"], [1, 2, "note"]], {}, ["a", "b", "column3"], [("1", "2", "note")]),
        ([[None, "Stock"], ["a", "b", "c"], [1, 2, 3]], {}, ["a", "b", "c"], [("1", "2", "3")]),
        ([["Stock\nMay", "x", "y"], ["a", "b"], [1, 2]], {"skip_rows": 1}, ["a", "b"], [("1", "2")]),
        ([["country", 2019, 2020], ["NO", 5, 6]], {}, ["country", "2019", "2020"], [("NO", "5", "6")]),
        ([[1, "01"], [2, "2"]], {"header": False, "column_names": ["a", "b"]}, ["a", "b"], [("1", "01"), ("2", "2")]),
        ([["1", "2"], [5, 6]], {}, ["1", "2"], [("5", "6")]),
        ([["a", "b"]], {}, ["a", "b"], []),
    ],
)
def test_sheet_layout_is_detected(tmp_path, rows, options, names, expected):
    types, actual = read_table(tmp_path, create_workbook(*rows), **options)

    assert (list(types), actual) == (names, expected)
