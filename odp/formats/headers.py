"""Decides whether a row is a header or data, by comparing each cell with the values below it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from odp.formats.value_patterns import compute_shape, is_date_shape, parse_numeral

_COMPARED_ROWS = 20
_YEARS = range(1500, 2201)
_MAX_YEAR_STEP = 50
_MIN_SEQUENCE_LENGTH = 5
# These are not loaded as NULL unless `null_values` lists them, but they are not evidence of a header either.
_NULL_MARKERS = frozenset({"", "-", "--", "?", "n/a", "na", "nan", "none", "null", "\\n", "#n/a"})
_IDENTIFIER = re.compile(r"(?i)[^@\s]+@[^@\s]+\.\w+|[a-z]+://\S+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# `symbols` has digits and no letters, such as 10:30 or $5. `identifier` is an email address, a URL or a UUID.
type CellType = Literal["number", "date", "boolean", "symbols", "identifier", "text"]


@dataclass(frozen=True)
class RowClassification:
    # Whether some cell is a label for the values below it, such as `price` above numbers.
    is_header: bool = False
    # A cell that has the form of the values below it, if the row looks like data.
    data_cell: str | None = None


def classify_row(
    cells: Sequence[str], rows_below: Sequence[Sequence[str]], null_values: Collection[str]
) -> RowClassification:
    """Return the evidence that the row of trimmed `cells` is a header, or is data. There may be neither."""

    def is_null(cell: str) -> bool:
        return cell in null_values or cell.lower() in _NULL_MARKERS

    rows = [row for row in rows_below[:_COMPARED_ROWS] if row != cells]
    label_indexes: list[int] = []
    # The values below each cell that has their type, by column index.
    matching_columns: dict[int, list[str]] = {}
    # Text cells that suggest data. Any label outweighs them.
    value_like_cells: list[str] = []
    for index, cell in enumerate(cells):
        values = [row[index] for row in rows if index < len(row) and not is_null(row[index])]
        if is_null(cell) or (rows and not values):
            if cell and (cell in null_values or cell.lower() in ("n/a", "#n/a", "null", "nan", "\\n")):
                value_like_cells.append(cell)
            continue
        cell_type, type_counts = _classify_cell(cell), Counter(map(_classify_cell, values))
        if cell_type != "text" and type_counts[cell_type] * 2 >= len(values):
            matching_columns[index] = values
        elif type_counts["text"] * 2 < len(values) and not type_counts[cell_type]:
            label_indexes.append(index)
        elif cell_type == "text" and _is_repeated(cell, values):
            value_like_cells.append(cell)
    if not matching_columns:
        if label_indexes or not value_like_cells:
            return RowClassification(is_header=bool(label_indexes))
        return RowClassification(data_cell=value_like_cells[0])
    matching_cells = [cells[index] for index in matching_columns]
    columns = list(matching_columns.values())
    if _are_year_labels(matching_cells, columns) or _are_index_labels(cells, matching_cells, columns):
        return RowClassification(is_header=True)
    # In a pivot table, such as `id,0.5,0.9` or `team,1,2,total`, numbers are labels. They follow a label or count up.
    is_pivot = label_indexes and (label_indexes[0] < min(matching_columns) or _are_consecutive(matching_cells))
    if is_pivot and all(_classify_cell(cell) != "date" for cell in matching_cells):
        return RowClassification(is_header=True)
    return RowClassification(data_cell=matching_cells[0])


def are_names(cells: Sequence[str]) -> bool:
    """Return whether `cells` are distinct texts, none of them empty."""
    return len(set(cells)) == len(cells) and all(cell and _classify_cell(cell) == "text" for cell in cells)


def _classify_cell(cell: str) -> CellType:
    shape = compute_shape(cell)
    if parse_numeral(shape, ".") or parse_numeral(shape, ","):
        return "number"
    if is_date_shape(shape):
        return "date"
    if cell.lower() in ("true", "false"):
        return "boolean"
    if any(map(str.isdigit, cell)) and not any(map(str.isalpha, cell)):
        return "symbols"
    return "identifier" if len(cell) < 500 and _IDENTIFIER.fullmatch(cell) else "text"


def _is_repeated(cell: str, values: list[str]) -> bool:
    """Return whether `cell` is among `values`, or differs from all of them only in its digits, as `A-17` and `A-9`."""
    return cell in values or {re.sub(r"\d+", "9", value) for value in values} == {re.sub(r"\d+", "9", cell)}


def _is_year(cell: str) -> bool:
    return len(cell) == 4 and cell.isdecimal() and int(cell) in _YEARS


def _are_year_labels(cells: list[str], columns: list[list[str]]) -> bool:
    if not all(map(_is_year, cells)):
        return False
    values = [value for column in columns for value in column]
    if len(cells) == 1:
        # One such cell above values of its magnitude, as in `rent,2000` and `food,350`, may be an amount.
        return not any(re.fullmatch(r"-?\d{3,4}([.,]\d\d?)?", value) for value in values)
    steps = [int(right) - int(left) for left, right in pairwise(cells)]
    is_series = any(all(0 < step * direction <= _MAX_YEAR_STEP for step in steps) for direction in (1, -1))
    return is_series and not (values and all(map(_is_year, values)))


def _are_index_labels(row: Sequence[str], cells: list[str], columns: list[list[str]]) -> bool:
    """Return whether `cells` number their columns, as the hours 0 to 23 or the pandas header `,0,1` do."""
    if not _are_consecutive(cells):
        return False
    if row[:2] == ["", "0"]:
        return True
    rows_below = [list(values) for values in zip(*columns, strict=False)]
    return len(cells) >= _MIN_SEQUENCE_LENGTH and bool(rows_below) and not any(map(_are_consecutive, rows_below))


def _are_consecutive(cells: list[str]) -> bool:
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    return all(int(right) == int(left) + 1 for left, right in pairwise(cells))
