"""Determines one decimal separator for each delimited file, from the values of all its numeric columns."""

from collections.abc import Mapping, Sequence

from odp.formats.delimited import DelimitedFile
from odp.formats.type_inference import AMBIGUOUS_SEPARATOR
from odp.formats.value_patterns import ShapeCounts, are_dotted_quads, parse_numeral
from odp.sql.types import is_numeric_type

_SEPARATOR_NAMES = {".": "point", ",": "comma"}


class SeparatorError(Exception):
    """Raised when the values with `shapes` in one file have no single separator. `message` has `{}` for a value."""

    def __init__(self, file_name: str, shapes: list[str], message: str) -> None:
        self.file_name, self.shapes, self.message = file_name, shapes, message


def allows_decimal_comma(shapes: ShapeCounts) -> bool:
    """Return whether some shape with a point or a comma is a number if the decimal separator is a comma."""
    return any(parse_numeral(shape, ",") for shape in _filter_separator_shapes(shapes))


def _filter_separator_shapes(shapes: ShapeCounts) -> list[str]:
    return [shape for shape in shapes if "." in shape or "," in shape]


def _list_valid_separators(shapes: ShapeCounts) -> str:
    return "".join(separator for separator in ".," if all(parse_numeral(shape, separator) for shape in shapes))


def _has_code(shapes: ShapeCounts) -> bool:
    numerals = (parse_numeral(shape, separator) for shape in shapes for separator in ".,")
    return any(numeral and numeral.is_code for numeral in numerals)


class SeparatorResolver:
    def __init__(
        self,
        files: Sequence[DelimitedFile],
        shapes: Mapping[str, Mapping[str, ShapeCounts]],
        declared_types: Mapping[str, str | None],
    ) -> None:
        """`shapes` is keyed by column, then by file name."""
        self._files = {file.name: file for file in files}
        self._shapes, self._declared_types = shapes, declared_types
        # By numeric column and file name: the separators with which every value parses.
        self._valid_separators: dict[str, dict[str, str]] = {}
        # By file name and separator: the columns that parse with that separator only.
        self._evidence: dict[str, dict[str, list[str]]] = {name: {} for name in self._files}
        self._dialect_separators: dict[tuple[str, bool], set[str]] = {}
        for column in filter(self._is_numeric, shapes):
            self._valid_separators[column] = {}
            for file_name, counts in shapes[column].items():
                if _filter_separator_shapes(counts):
                    self._record_evidence(column, self._files[file_name], counts)

    def _is_numeric(self, column: str) -> bool:
        counts_by_file = self._shapes[column].values()
        if not all(map(_list_valid_separators, counts_by_file)):
            return False
        if declared_type := self._declared_types[column]:
            return is_numeric_type(declared_type)
        if all(map(are_dotted_quads, counts_by_file)):
            return False
        has_text_cells = any(file.get_text_cell_ratio(column) for file in self._files.values())
        return not has_text_cells and not any(map(_has_code, counts_by_file))

    def _record_evidence(self, column: str, file: DelimitedFile, counts: ShapeCounts) -> None:
        # Number cells are converted to text with a point, which says nothing about the sheet's text cells.
        has_number_cells_only = file.is_sheet and not file.get_text_cell_ratio(column)
        separators = "." if has_number_cells_only else _list_valid_separators(counts)
        self._valid_separators[column][file.name] = separators
        if len(separators) == 1 and not has_number_cells_only:
            self._evidence[file.name].setdefault(separators, []).append(column)
            self._dialect_separators.setdefault((file.delimiter, file.is_sheet), set()).add(separators)

    def resolve_separators(self, column: str) -> dict[str, str]:
        """Return the separator by file name, for the files in which `column` has numbers with a point or a comma."""
        return {
            file_name: self._resolve_in_file(column, self._files[file_name], separators)
            for file_name, separators in sorted(self._valid_separators.get(column, {}).items())
        }

    def _resolve_in_file(self, column: str, file: DelimitedFile, separators: str) -> str:
        evidence, shapes = self._evidence[file.name], _filter_separator_shapes(self._shapes[column][file.name])
        if len(separators) == 1:
            other_separator = "," if separators == "." else "."
            conflicts = [name for name in evidence.get(other_separator, []) if not self._declared_types[name]]
            if conflicts and not self._declared_types[column]:
                raise SeparatorError(
                    file.name,
                    [shape for shape in shapes if not parse_numeral(shape, other_separator)],
                    f"implies a decimal {_SEPARATOR_NAMES[separators]} ({{}}) and column {conflicts[0]} a decimal "
                    f"{_SEPARATOR_NAMES[other_separator]}. Set decimal_separator, or declare one of them in columns.",
                )
            return separators
        candidates = set(evidence) or self._dialect_separators.get((file.delimiter, file.is_sheet), set())
        if len(candidates) == 1:
            return next(iter(candidates))
        # Locales that write 1.200 for 1200 do not use the comma as a delimiter.
        if not candidates and file.delimiter == "," and not file.is_sheet and "," not in "".join(shapes):
            return "."
        raise SeparatorError(file.name, shapes, AMBIGUOUS_SEPARATOR)
