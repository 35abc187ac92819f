"""Converts a workbook sheet to a delimited file, and records which columns have text cells."""

import csv
import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from odp.formats.delimited import DelimitedFile
from odp.formats.excel_formulas import find_uncalculated_formula
from odp.formats.layouts import collect_rows, create_no_rows_error, detect_titles, resolve_column_names
from odp.formats.options import ReadOptions
from odp.runtime.errors import OdpError, format_list


def open_sheet(name: str, path: Path, options: ReadOptions, temp_directory: Path) -> DelimitedFile:
    sheet = _load_sheet(name, path, options.sheet)
    if cell := find_uncalculated_formula(path, sheet.name, first_row=(options.skip_rows or 0) + 1):
        raise OdpError(
            f"{name}: the formula in cell {cell} of sheet {sheet.name} has no calculated value. "
            "Open and save the workbook in a spreadsheet application, or write values instead of formulas."
        )
    if sheet.start is None:
        raise OdpError(f"{name} is empty. A file with no rows still needs its header.")
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    separator, first_column = options.decimal_separator or ".", sheet.start[1]
    records = [[_format_cell(cell, separator) for cell in row[first_column:]] for row in rows]
    if not (head_rows := collect_rows(islice(enumerate(records, 1), options.skip_rows, None))):
        raise create_no_rows_error(name, options)
    layout = detect_titles(",", head_rows, options)
    table_start = layout.first_row.line - 1
    data_start = table_start + (options.header is not False)
    data_columns = list(zip(*rows[data_start:], strict=True))[first_column:]
    ratios = [_compute_text_cell_ratio(cells, options.null_values) for cells in data_columns]
    column_count = max([layout.column_count, *(index for index, ratio in enumerate(ratios, 1) if ratio is not None)])
    first_cells = rows[table_start][first_column:]
    if options.header is None and 0 in ratios and all(isinstance(cell, str) for cell in first_cells):
        # Text cells above a column of number or date cells are a header, even if their text is numeric.
        is_header = any(ratio == 0 and str(cell).strip() for cell, ratio in zip(first_cells, ratios, strict=True))
        layout = replace(layout, options=options.model_copy(update={"header": True})) if is_header else layout
    names = resolve_column_names(name, layout, column_count)
    copy = temp_directory / f"{uuid.uuid4().hex}.csv"
    with copy.open("w", newline="", encoding="utf-8") as text:
        csv.writer(text).writerows(record[:column_count] for record in records[table_start:])
    text_cell_ratios = {column.lower(): ratio for column, ratio in zip(names, ratios, strict=False) if ratio}
    return DelimitedFile(name, copy, copy, layout, names, 0, text_cell_ratios=text_cell_ratios)


def _load_sheet(name: str, path: Path, sheet_name: str | None) -> CalamineSheet:
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        if sheet_name is not None and sheet_name not in workbook.sheet_names:
            raise OdpError(f"{name} has no sheet {sheet_name}. It has: {format_list(workbook.sheet_names)}.")
        sheets = [
            workbook.get_sheet_by_name(candidate, load_merged_cells=False)
            for candidate in ([sheet_name] if sheet_name else workbook.sheet_names)
        ]
    except CalamineError as error:
        raise OdpError(f"{name} cannot be read as a workbook: {error}. It may be truncated.") from error
    data_sheets = [sheet for sheet in sheets if sheet.start is not None]
    if len(data_sheets) > 1:
        sheet_names = format_list(sheet.name for sheet in data_sheets)
        raise OdpError(f"{name} has data on several sheets: {sheet_names}. Set sheet.")
    if not sheets:
        raise OdpError(f"{name} has no sheets.")
    return (data_sheets or sheets)[0]


def _format_cell(cell: Any, decimal_separator: str) -> str:
    if isinstance(cell, float):
        # A spreadsheet keeps 15 significant digits; the others are floating-point rounding error.
        text = str(int(cell)) if cell.is_integer() and abs(cell) < 1e18 else f"{cell:.15g}"
        return text.replace(".", decimal_separator)
    return cell.isoformat() if isinstance(cell, datetime) else str(cell)


def _compute_text_cell_ratio(cells: Sequence[object], null_values: Sequence[str]) -> float | None:
    """Return the fraction of the non-NULL cells that are text, or None if all cells are blank."""
    texts = [cell.strip() for cell in cells if isinstance(cell, str)]
    if (blank_count := texts.count("")) == len(cells):
        return None
    null_count = blank_count + sum(map(texts.count, set(null_values) - {""}))
    return (len(texts) - null_count) / max(len(cells) - null_count, 1)
