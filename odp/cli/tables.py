"""Rows as aligned text. `rich` is imported only for a terminal."""

import os
import re
import sys
import unicodedata
from collections.abc import Sequence
from typing import TextIO

MAX_CELL_WIDTH = 60
# A table whose columns would be narrower than this overflows the terminal instead of wrapping its cells.
_MIN_COLUMN_WIDTH = 12


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def escape_controls(text: str) -> str:
    """Escape control characters, so that data cannot move the cursor or retitle a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def measure_width(text: str) -> int:
    """Return the terminal cells that `text` occupies: two for a wide character, and none for a combining one."""
    if text.isascii():
        return len(text)
    spacing_characters = (character for character in text if unicodedata.category(character) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(character) in ("W", "F") else 1 for character in spacing_characters)


def pad_text(text: str, width: int, *, align_right: bool = False) -> str:
    padding = " " * (width - measure_width(text))
    return padding + text if align_right else text + padding


def _format_cell(value: object, truncate: bool) -> str:
    text = "NULL" if value is None else escape_controls(str(value)).replace("\n", "\\n")
    if not truncate or measure_width(text) <= MAX_CELL_WIDTH:
        return text
    text = text[:MAX_CELL_WIDTH]
    while measure_width(text) >= MAX_CELL_WIDTH:
        text = text[:-1]
    return f"{text}…"


def format_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], *, right: Sequence[int] = (), truncate: bool = True
) -> list[str]:
    """Return plain lines. `right` has the indexes of the right-aligned columns."""
    cells = [[_format_cell(value, truncate) for value in row] for row in [header, *rows]]
    widths = [max(map(measure_width, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return [
        "  ".join(pad_text(text, widths[index], align_right=index in right) for index, text in enumerate(row)).rstrip()
        for row in cells
    ]


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[object]], *, right: Sequence[int] = (), truncate: bool = True
) -> None:
    if is_terminal(sys.stdout):
        from rich import box
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        console, table = Console(), Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        if len(header) * _MIN_COLUMN_WIDTH <= console.width:
            for index, name in enumerate(header):
                title = Text(_format_cell(name, truncate))
                table.add_column(title, justify="right" if index in right else "left", overflow="fold")
            for row in rows:
                table.add_row(*(Text(_format_cell(value, truncate)) for value in row))
            console.print(table)
            return
    print(*format_table(header, rows, right=right, truncate=truncate), sep="\n")


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
