"""Finds xlsx formulas that were never calculated. Calamine returns them as empty cells or as zeros."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

_WORKBOOK_PART = "xl/workbook.xml"
_RELATIONSHIPS_PART = "xl/_rels/workbook.xml.rels"
_FORMULA_END_TAG = re.compile(rb"</(\w+:)?f>")


def find_uncalculated_formula(path: Path, sheet_name: str, first_row: int) -> str | None:
    """Return the reference, such as `C2`, of the first formula cell from `first_row` on that has no stored result."""
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        if not {_WORKBOOK_PART, _RELATIONSHIPS_PART} <= set(archive.namelist()):
            return None
        workbook = ElementTree.fromstring(archive.read(_WORKBOOK_PART))
        part = _find_sheet_part(archive, workbook, sheet_name)
        # Searching the bytes is far faster than parsing a sheet that has no formula.
        if not part or not _FORMULA_END_TAG.search(archive.read(part)):
            return None
        results = dict(_iterate_formula_results(archive, part, first_row))
    if cell := next((cell for cell, result in results.items() if result is None), None):
        return cell
    # XlsxWriter stores 0 as the result of every formula, and flags the workbook for recalculation.
    needs_calculation = any(
        element.get("fullCalcOnLoad") in ("1", "true") for element in workbook.iterfind("{*}calcPr")
    )
    return next(iter(results)) if needs_calculation and set(results.values()) == {"0"} else None


def _find_sheet_part(archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet_name: str) -> str | None:
    relationship_ids = [
        value
        for sheet in workbook.iterfind("{*}sheets/{*}sheet")
        if sheet.get("name") == sheet_name
        for attribute, value in sheet.items()
        if attribute.endswith("}id")
    ]
    for relationship in ElementTree.fromstring(archive.read(_RELATIONSHIPS_PART)):
        if relationship.get("Id") in relationship_ids:
            part = posixpath.normpath(posixpath.join("/xl", relationship.get("Target", ""))).lstrip("/")
            return part if part in archive.namelist() else None
    return None


def _iterate_formula_results(archive: zipfile.ZipFile, part: str, first_row: int) -> Iterator[tuple[str, str | None]]:
    row_number = 0
    with archive.open(part) as xml:
        for _, element in ElementTree.iterparse(xml):
            if element.tag.rpartition("}")[2] != "row":
                continue
            row_number = int(element.get("r", row_number + 1))
            for index, cell in enumerate(element, 1):
                if row_number >= first_row and cell.find("{*}f") is not None and cell.find("{*}is") is None:
                    result = cell.findtext("{*}v")
                    # Only a string result can be empty.
                    is_calculated = bool(result) or (result == "" and cell.get("t") == "str")
                    yield cell.get("r", f"R{row_number}C{index}"), result if is_calculated else None
            element.clear()
