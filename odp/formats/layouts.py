"""Detects the delimiter, the title rows and the column names of a table. An ambiguous layout is an error."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from odp.formats.headers import RowClassification, are_names, classify_row
from odp.formats.options import ReadOptions
from odp.runtime.errors import OdpError

DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}
MAX_COLUMNS = 5000
_HEAD_ROWS = 100
_MAX_TITLE_ROWS = 12


@dataclass(frozen=True)
class Row:
    line: int
    field_count: int
    # Trimmed, without the empty cells at the end.
    cells: list[str]

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.cells))


def collect_rows(records: Iterable[tuple[int, Sequence[str]]]) -> list[Row]:
    """Return the first rows that are not blank, from pairs of a line number and fields."""
    rows = (Row(line, len(fields), _trim_cells(fields)) for line, fields in records)
    return list(islice((row for row in rows if row.cells), _HEAD_ROWS))


def _trim_cells(fields: Sequence[str]) -> list[str]:
    cells = [field.strip() for field in fields]
    while cells and not cells[-1]:
        cells.pop()
    return cells


@dataclass
class Layout:
    """One interpretation of the start of a file: `rows[first_index]` is the header or, without one, the first row."""

    delimiter: str
    rows: list[Row]
    first_index: int
    options: ReadOptions

    @property
    def first_row(self) -> Row:
        return self.rows[self.first_index]

    @property
    def rows_below(self) -> list[Row]:
        return self.rows[self.first_index + 1 :]

    @cached_property
    def matching_rows(self) -> list[Row]:
        """Return the rows below the first that have its number of fields, apart from trailing delimiters."""
        first = self.first_row
        return [
            row
            for row in self.rows_below
            if len(row.cells) <= first.field_count and len(first.cells) <= row.field_count
            if row.field_count > 1 or first.field_count == 1
        ]

    @property
    def is_consistent(self) -> bool:
        return len(self.matching_rows) == len(self.rows_below)

    @property
    def column_count(self) -> int:
        """Return the number of columns. A last column with no name and no value is a trailing delimiter."""
        filled_count = max(len(row.cells) for row in [self.first_row, *self.matching_rows])
        return max(filled_count, min(len(self.options.column_names), self.first_row.field_count))

    @cached_property
    def classification(self) -> RowClassification:
        rows_below = [row.cells for row in self.matching_rows]
        return classify_row(self.first_row.cells, rows_below, self.options.null_values)

    @property
    def has_padded_title(self) -> bool:
        return self.rows[0].field_count > 1

    @property
    def has_gap_after_title(self) -> bool:
        """Return whether blank lines set the titles apart, in a file that has none between its other rows."""
        gap = self.first_row.line - self.rows[self.first_index - 1].line
        return gap > (self.rows_below[0].line - self.first_row.line if self.rows_below else 1)

    @property
    def has_title_evidence(self) -> bool:
        """Return whether the rows above the first are titles, rather than the header and values of a table."""
        is_phrase = any(" " in row.cells[-1] for row in self.rows[: self.first_index])
        is_wide = self.first_row.filled_count > 2
        if self.has_padded_title:
            is_title = is_wide or (is_phrase and bool(self.rows[0].cells[0]))
        else:
            # Bars and semicolons are common within the values of a single column. Unquoted commas and tabs are not.
            is_title = bool(self.options.delimiter) or (is_wide and is_phrase and self.delimiter in ",\t")
        is_comment = self.rows[0].cells[0].startswith("# ")
        return is_title or is_comment or self.has_gap_after_title or self.classification.is_header


def detect_titles(delimiter: str, rows: list[Row], options: ReadOptions) -> Layout:
    """Return the layout that skips the leading rows of one cell, unless the first of them is evidently the header."""
    untitled = Layout(delimiter, rows, 0, options)
    first_index = next((index for index, row in enumerate(rows[:_MAX_TITLE_ROWS]) if row.filled_count > 1), 0)
    if not first_index or options.skip_rows is not None or options.header is False:
        return untitled
    titled = Layout(delimiter, rows, first_index, options)
    is_data = titled.classification.data_cell is not None
    if titled.has_padded_title:
        # A header may leave columns unnamed: pandas writes `,price` above an index and its values.
        if not rows[0].cells[0]:
            is_header = is_data or not titled.has_title_evidence
        else:
            is_header = is_data and not titled.has_title_evidence
    elif titled.has_gap_after_title or options.delimiter:
        is_header = False
    elif is_data and all(re.fullmatch(r"[-+\d.,\s]*", cell) for row in rows[1:] for cell in row.cells):
        is_header = True
    elif titled.has_title_evidence:
        is_header = len(titled.matching_rows) * 2 < len(titled.rows_below) or not titled.rows_below
    else:
        is_header = not (titled.is_consistent and titled.rows_below)
    return untitled if is_header else titled


def detect_layout(name: str, lines: list[str], options: ReadOptions, default_delimiter: str | None) -> Layout:
    """Return the one layout that fits `lines`. `default_delimiter`, from the file extension, breaks a tie."""
    start = options.skip_rows or 0
    delimiter = options.delimiter
    # Excel's own way to declare the delimiter.
    if options.skip_rows is None and (declaration := re.fullmatch(r'"?sep=(.)"?[\r\n]*', lines[0])):
        start, delimiter = 1, delimiter or declaration[1]
    layouts = [
        detect_titles(candidate, rows, options)
        for candidate in delimiter or DELIMITERS
        if (rows := _parse_rows(lines, start, candidate))
    ]
    if not layouts:
        raise create_no_rows_error(name, options)
    if delimiter:
        return layouts[0]
    tables = [layout for layout in layouts if layout.first_row.field_count > 1]
    if not tables or (len(options.column_names) == 1 and not any(layout.column_count == 1 for layout in tables)):
        return _create_single_column_layout(lines, start, layouts, options)
    if not (candidates := [layout for layout in tables if layout.is_consistent]):
        # The load then reports the first row that does not match.
        return max(tables, key=lambda layout: (len(layout.matching_rows), -layout.first_index, layout.column_count))
    # A layout that takes another's header for a title does not compete with it.
    first_line = min(layout.first_row.line for layout in candidates)
    for is_preferred in (
        lambda layout: layout.first_row.line == first_line,
        lambda layout: layout.column_count == len(options.column_names),
        lambda layout: layout.delimiter == default_delimiter,
        lambda layout: layout.column_count > 1,
        lambda layout: _has_valid_quotes(lines[layout.first_row.line - 1 : layout.rows[-1].line], layout.delimiter),
    ):
        if len(candidates) > 1:
            candidates = list(filter(is_preferred, candidates)) or candidates
    if len(candidates) > 1:
        choices = " and ".join(
            f"{layout.column_count} columns by {DELIMITERS[layout.delimiter]}" for layout in candidates
        )
        raise OdpError(
            f"{name}: line {first_line} ({lines[first_line - 1].strip()[:80]!r}) and the rows below it split into "
            f"{choices}. Set delimiter."
        )
    return candidates[0]


def _parse_rows(lines: list[str], start: int, delimiter: str) -> list[Row]:
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=delimiter != " ")

    def iterate_records() -> Iterable[tuple[int, list[str]]]:
        line = start + 1
        for fields in reader:
            yield line, fields
            line = start + reader.line_num + 1

    return collect_rows(iterate_records())


def _has_valid_quotes(lines: list[str], delimiter: str) -> bool:
    """Return whether every quote character encloses a whole field, which fails with the wrong delimiter."""
    field = rf' *"(?:[^"]|"")*+" *|[^"\r\n{re.escape(delimiter)}]*+'
    # The last line may end within a quoted field.
    return bool(re.fullmatch(rf'(?:(?:{field})(?:[\r\n{re.escape(delimiter)}]|\Z))*+(?:"[^"]*)?', "".join(lines)))


def _create_single_column_layout(lines: list[str], start: int, layouts: list[Layout], options: ReadOptions) -> Layout:
    first_line = layouts[0].rows[0].line
    # Commas in a column of numbers are decimal or thousands separators. In any other column they are an error.
    is_numeric = all(re.fullmatch(r"[-+\d.,\s]*", line) for line in lines[first_line:][:_HEAD_ROWS])
    delimiter = ";" if is_numeric else ","
    if not (rows := _parse_rows(lines, start, delimiter)):
        return layouts[0]
    return Layout(delimiter, rows, 0, options)


def create_no_rows_error(name: str, options: ReadOptions) -> OdpError:
    hint = f" below line {options.skip_rows}. Lower skip_rows" if options.skip_rows else ""
    return OdpError(f"{name} has no {'rows' if options.header is False else 'header'}{hint}.")


def _find_header_below_preamble(layout: Layout) -> Row | None:
    """Return a later row that could be the header, with rows such as `Account:,123` above it."""
    rows, options = layout.rows, layout.options
    if options.skip_rows is not None or options.header is not None:
        return None
    for index in range(layout.first_index + 1, min(len(rows) - 1, _MAX_TITLE_ROWS)):
        row, previous = rows[index], rows[index - 1]
        if len(row.cells) < 2 or row.cells == layout.first_row.cells or not are_names(row.cells):
            continue
        candidate = Layout(layout.delimiter, rows, index, options)
        is_widest = all(len(above.cells) < len(row.cells) for above in rows[:index])
        is_filled_below = all(len(below.cells) == len(row.cells) for below in candidate.rows_below)
        has_gap = row.line - previous.line > 1 + "".join(previous.cells).count("\n")
        if (is_widest or has_gap) and candidate.is_consistent and candidate.classification.is_header:
            return row
        if is_widest and is_filled_below and candidate.classification.data_cell is None:
            return row
    return None


def resolve_column_names(name: str, layout: Layout, column_count: int) -> tuple[str, ...]:
    """Return `column_count` names from the header or `column_names`. Raise if the header is ambiguous."""
    options, row = layout.options, layout.first_row
    if layout.first_index and not layout.has_title_evidence:
        title = layout.rows[0]
        raise OdpError(
            f"{name}: line {title.line} ({title.cells[-1][:80]!r}) is either the header or a title above the header "
            f"on line {row.line}. Set skip_rows: {title.line - 1} or skip_rows: {row.line - 1}."
        )
    if later_header := _find_header_below_preamble(layout):
        raise OdpError(
            f"{name}: line {row.line} ({row.cells[0][:80]!r}) is either the header or a preamble above the header "
            f"on line {later_header.line}. Set skip_rows: {row.line - 1} or skip_rows: {later_header.line - 1}."
        )
    if options.header is None and (cell := layout.classification.data_cell) is not None:
        skip_rows = f", skip_rows: {row.line - 1}" if layout.first_index else ""
        raise OdpError(
            f"{name}: line {row.line} looks like data, not a header: it contains {cell[:80]!r}. "
            f"If it is data, set header: false{skip_rows} and column_names. If it is the header, set header: true."
        )
    if column_count > MAX_COLUMNS:
        raise OdpError(f"{name} has {column_count:,} columns, over the limit of {MAX_COLUMNS:,}.")
    if options.column_names:
        if len(options.column_names) != column_count:
            raise OdpError(
                f"{name}: line {row.line} has {column_count} field{'s' * (column_count > 1)} and column_names has "
                f"{len(options.column_names)}. List one name for each field, or set skip_rows or delimiter."
            )
        return tuple(options.column_names)
    labels = [] if options.header is False else row.cells
    names = [
        label or f"column{index}" for index, label in enumerate([*labels, *[""] * (column_count - len(labels))], 1)
    ]
    names_by_lowercase: dict[str, str] = {}
    for column in names:
        if column.lower() in names_by_lowercase:
            raise OdpError(
                f"{name}: the headers {names_by_lowercase[column.lower()]} and {column} on line {row.line} are "
                "duplicates. Set header: true and column_names or, if that line is not the header, set skip_rows."
            )
        names_by_lowercase[column.lower()] = column
    return tuple(names)
