"""One delimited file: its layout, its line numbers and a normalized copy. DuckDB reads the rows."""

import csv
import io
import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from odp.formats.layouts import Layout, detect_layout, resolve_column_names
from odp.formats.options import ReadOptions
from odp.formats.text_files import (
    HEAD_CHARACTERS,
    DirectoryFactory,
    create_encoding_error,
    find_last_line,
    read_head,
    read_tail,
)
from odp.runtime.errors import OdpError
from odp.sql.identifiers import find_name, quote_literal

MAX_ROW_BYTES = 2_000_000
_MARKUP_START = re.compile(r"(?i)\s*<(!doctype html|html|\?xml)\b")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:|\s*\[\s*\]\s*$')

csv.field_size_limit(MAX_ROW_BYTES)


@dataclass(frozen=True)
class DelimitedFile:
    name: str
    # The UTF-8 file whose lines errors refer to, and the file that DuckDB reads.
    original_path: Path
    path: Path
    layout: Layout
    column_names: tuple[str, ...]
    # The number of lines above the table in `original_path`.
    skip_lines: int
    # Whether the first row has a space after each delimiter. Such a space is then no part of a value.
    is_spaced: bool = False
    # For a workbook sheet: the fraction of text cells in each column that has any, by lowercase column name.
    text_cell_ratios: Mapping[str, float] | None = None

    @property
    def delimiter(self) -> str:
        return self.layout.delimiter

    @property
    def has_header(self) -> bool:
        return self.layout.options.header is not False

    @property
    def is_normalized(self) -> bool:
        return self.path != self.original_path

    @property
    def is_sheet(self) -> bool:
        return self.text_cell_ratios is not None

    def get_text_cell_ratio(self, column: str) -> float:
        return (self.text_cell_ratios or {}).get(column.lower(), 0)

    def build_read_arguments(self) -> str:
        """Return the arguments with which DuckDB's `read_csv` reads `path` as text columns."""
        if self.is_normalized:
            # DuckDB would take the first line break for the line ending, even one inside a quoted value.
            layout = r"header = false, new_line = '\r\n'"
        else:
            layout = f"header = {self.has_header}, skip = {self.skip_lines}"
        columns = ", ".join(f"{quote_literal(name)}: 'VARCHAR'" for name in self.column_names)
        return (
            f"auto_detect = false, {layout}, delim = {quote_literal(self.delimiter)}, quote = '\"', escape = '\"', "
            f"max_line_size = {MAX_ROW_BYTES}, columns = {{{columns}}}"
        )

    def iterate_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the fields of each data row that is not blank."""
        with self.original_path.open(encoding="utf-8-sig", newline="") as text:
            lines = islice(text, self.skip_lines, None)
            reader = csv.reader(lines, delimiter=self.delimiter, strict=True, skipinitialspace=self.is_spaced)
            line = first_line = self.layout.first_row.line
            try:
                for index, row in enumerate(reader):
                    if (index or not self.has_header) and "".join(row).strip():
                        yield line, row
                    # A sheet's rows are numbered as in the workbook, where a line break in a cell does not count.
                    line = first_line + (index + 1 if self.is_sheet else reader.line_num)
            except csv.Error as error:
                cause = f"a row is over the limit of {MAX_ROW_BYTES:,} bytes, or " * ("limit" in str(error))
                raise OdpError(
                    f"{self.name}: line {line}: {cause}a quote is not closed. The file is malformed or truncated."
                ) from error
            except UnicodeDecodeError as error:
                raise create_encoding_error(self.name, self.original_path, "utf-8") from error

    def find_line(self, column: str, value: str) -> int | None:
        if not (name := find_name(column, self.column_names)):
            return None
        index = self.column_names.index(name)
        lines = (line for line, row in self.iterate_rows() if index < len(row) and row[index].strip() == value.strip())
        return next(lines, None)

    def write_normalized_copy(self, get_temp_directory: DirectoryFactory) -> DelimitedFile:
        """Return a copy with uniform line endings and no title, header or blank rows. Raise for a ragged row."""
        width, path = len(self.column_names), get_temp_directory() / f"{uuid.uuid4().hex}.csv"
        first_row = self.layout.first_row
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=self.delimiter, lineterminator="\r\n")
            for line, row in self.iterate_rows():
                if len(row) >= width and not "".join(row[width:]).strip():
                    writer.writerow(row[:width])
                elif width < len(row) <= first_row.field_count:
                    # An unnamed last column whose first value is past the rows that the layout was detected from.
                    names = resolve_column_names(self.name, self.layout, len(row))
                    return replace(self, column_names=names).write_normalized_copy(get_temp_directory)
                else:
                    reference = "the header" if self.has_header else "the first row"
                    raise OdpError(
                        f"{self.name}: line {line} has {len(row)} field{'s' * (len(row) > 1)} and {reference} (line "
                        f"{first_row.line}) has {width if len(row) < width else first_row.field_count}. Correct the "
                        f"row or, if the table does not start on line {first_row.line}, set skip_rows or delimiter."
                    )
        return replace(self, path=path)


def open_delimited_file(
    name: str, path: Path, options: ReadOptions, default_delimiter: str | None, get_temp_directory: DirectoryFactory
) -> DelimitedFile:
    head = read_head(name, path)
    if not options.format and (_JSON_START.match(head) or _MARKUP_START.match(head)):
        raise OdpError(
            f"{name}: line 1 ({head.strip()[:40]!r}) looks like JSON, HTML or XML, not CSV. "
            "Check the path, or set format."
        )
    _check_last_row(name, path)
    lines = io.StringIO(head, newline="").readlines()
    if len(head) == HEAD_CHARACTERS and len(lines) > 1:
        lines.pop()
    layout = detect_layout(name, lines, options, default_delimiter)
    skip_lines, column_count = layout.first_row.line - 1, layout.column_count
    is_spaced = column_count > 1 and lines[skip_lines].count(f"{layout.delimiter} ") >= column_count - 1
    names = resolve_column_names(name, layout, column_count)
    file = DelimitedFile(name, path, path, layout, names, skip_lines, is_spaced)
    if not layout.rows_below:
        # DuckDB reads a header with an unclosed quote as a table of no rows. The strict parser raises.
        next(file.iterate_rows(), None)
    # DuckDB's `skip` counts a quoted line break, and line endings of another style, differently from `skip_lines`.
    skipped_lines = lines[:skip_lines]
    line_endings = {line[len(line.rstrip("\r\n")) :] for line in lines[: skip_lines + 1]} - {""}
    is_skip_unreliable = any(line.count('"') % 2 for line in skipped_lines) or len(line_endings) > 1
    return file.write_normalized_copy(get_temp_directory) if is_spaced or is_skip_unreliable else file


def _check_last_row(name: str, path: Path) -> None:
    """Raise for two defects that DuckDB accepts: it drops a last row larger than its buffer, and keeps NUL padding."""
    tail = read_tail(path, MAX_ROW_BYTES + 1)
    if tail.endswith(b"\0"):
        raise OdpError(f"{name} is truncated: line {find_last_line(path)} ends with NUL bytes.")
    if len(tail) > MAX_ROW_BYTES and b"\n" not in tail and b"\r" not in tail:
        raise OdpError(f"{name}: line {find_last_line(path)}: a row is over the limit of {MAX_ROW_BYTES:,} bytes.")
