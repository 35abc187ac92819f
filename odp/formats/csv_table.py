"""Delimited files as one typed query.

Types are inferred from a sample, and the load validates every value against them, so that a clean file is read once.
If a value does not fit, the load stops and the types of those columns are inferred from all rows.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection

from odp.formats.decimal_separators import SeparatorError, SeparatorResolver, allows_decimal_comma
from odp.formats.delimited import DelimitedFile
from odp.formats.file_names import FILE_COLUMN, build_scan_sql
from odp.formats.options import ReadOptions
from odp.formats.text_files import DirectoryFactory
from odp.formats.type_inference import AmbiguousTypeError, Column, ColumnConversion, infer_column_type
from odp.formats.value_patterns import PADDING, ShapeCounts, build_trim_sql, count_shapes_by_group
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import find_name, quote_identifier, quote_identifiers, quote_literal

SAMPLE_ROWS = 2048
_SAMPLE_TABLE = "_odp_sample"
_GUARD_FAILURE = "odp: a value does not fit the type inferred from the sample"
_SWAP_SEPARATORS = str.maketrans(".,", ",.")

# By column name, then by file name.
type ShapesByFile = dict[str, dict[str, ShapeCounts]]


class CsvTable:
    def __init__(self, files: list[DelimitedFile], options: ReadOptions, get_temp_directory: DirectoryFactory) -> None:
        self.options, self._get_temp_directory = options, get_temp_directory
        self._declared_types: dict[str, str | None] = {}
        self._set_files(files)

    def _set_files(self, files: list[DelimitedFile]) -> None:
        self.files = files
        self.names: list[str] = []
        for column_names in dict.fromkeys(file.column_names for file in files):
            known_names = {name.lower() for name in self.names}
            self.names += [name for name in column_names if name.lower() not in known_names]
        # Conversions inferred from the sample, and those that hold for all rows.
        self._sampled: dict[str, ColumnConversion] = {}
        self._verified: dict[str, ColumnConversion] = {}
        # The sampled columns that were read with a decimal point, which a later row of another column can refute.
        self._point_columns: set[str] = set()
        self._must_verify = False

    def _build_source_sql(self, *, with_blank_rows: bool = False) -> str:
        groups: dict[str, dict[str, Path]] = {}
        for file in self.files:
            groups.setdefault(file.build_read_arguments(), {})[file.name] = file.path
        scans = [build_scan_sql("read_csv", paths, arguments) for arguments, paths in groups.items()]
        rows = f"({' UNION ALL BY NAME '.join(f'FROM {scan}' for scan in scans)})"
        if with_blank_rows:
            return rows
        return f"(FROM {rows} WHERE {quote_identifier(self.names[0])} >= '!' OR {self._build_non_blank_test()})"

    def _build_non_blank_test(self) -> str:
        return f"{build_trim_sql(f'concat({quote_identifiers(self.names)})')} NOTNULL"

    def _build_value_sql(self, name: str) -> str:
        if not (null_values := self.options.null_values):
            return quote_identifier(name)
        null_list = ", ".join(map(quote_literal, null_values))
        column = quote_identifier(name)
        return f"if(trim({column}, {quote_literal(PADDING)}) IN ({null_list}), NULL, {column})"

    def build_query(self, connection: Connection, declared_types: Mapping[str, str], extra_columns: list[str]) -> str:
        self._declared_types = {name: declared_types.get(find_name(name, declared_types) or "") for name in self.names}
        if not (self._sampled or self._verified):
            self._infer_from_sample(connection)
        if self._must_verify:
            self._verify_sampled_types(connection)
        if names := [name for name in self.names if name not in self._sampled and name not in self._verified]:
            self._infer_from_all_rows(connection, names)
        # A filter slows the whole scan, so at first one column's guard stops the load if there is a blank row to skip.
        blank_row_column = next(iter(self._sampled), None)
        values = [
            f"{self._build_conversion_sql(name, detects_blank_rows=name == blank_row_column)} "
            f"AS {quote_identifier(name)}"
            for name in self.names
        ]
        source = self._build_source_sql(with_blank_rows=blank_row_column is not None)
        return f"SELECT {', '.join([*values, *extra_columns])} FROM {source}"

    def _build_conversion_sql(self, name: str, *, detects_blank_rows: bool) -> str:
        value = self._build_value_sql(name)
        if name in self._verified:
            return self._verified[name].convert(value)
        conversion = self._sampled[name]
        assert conversion.guard and conversion.fast_cast
        guard, is_invalid = conversion.guard(value), f"{value} NOTNULL"
        if detects_blank_rows:
            guard, is_invalid = f"{value} >= '!' AND {guard}", f"{is_invalid} OR NOT {self._build_non_blank_test()}"
        elif guard == "true":
            return value
        return (
            f"CASE WHEN {guard} THEN {conversion.fast_cast(value)} WHEN {is_invalid} THEN error('{_GUARD_FAILURE}') END"
        )

    def _count_shapes(self, connection: Connection, source: str, names: list[str]) -> ShapesByFile:
        file_name = FILE_COLUMN if len(self.files) > 1 else quote_literal(self.files[0].name)
        values = {name: self._build_value_sql(name) for name in names}
        return count_shapes_by_group(connection, source, values, file_name)

    def _infer_from_sample(self, connection: Connection) -> None:
        row_count = engine.fetch_scalar(
            connection,
            f"CREATE OR REPLACE TEMP TABLE {_SAMPLE_TABLE} AS FROM {self._build_source_sql()} LIMIT {SAMPLE_ROWS}",
        )
        shapes = self._count_shapes(connection, _SAMPLE_TABLE, self.names)
        conversions, errors = self._infer_types(connection, _SAMPLE_TABLE, shapes)
        connection.execute(f"DROP TABLE {_SAMPLE_TABLE}")
        if row_count < SAMPLE_ROWS:
            self._accept_conversions(conversions, errors)
            return
        has_one_dialect = len({(file.delimiter, file.is_sheet) for file in self.files}) == 1
        for name, conversion in conversions.items():
            has_point = conversion.type != "VARCHAR" and any(
                "." in shape and ":" not in shape for counts in shapes[name].values() for shape in counts
            )
            if conversion.guard and conversion.fast_cast and (has_one_dialect or not has_point):
                self._sampled[name] = conversion
                if has_point:
                    self._point_columns.add(name)

    def _infer_from_all_rows(self, connection: Connection, names: list[str]) -> None:
        source = self._build_source_sql()
        shapes = self._count_shapes(connection, source, names)
        if not self.options.decimal_separator and any(
            allows_decimal_comma(counts) for counts_by_file in shapes.values() for counts in counts_by_file.values()
        ):
            # Each file's separator then depends on all its decimal columns.
            shapes |= self._count_shapes(connection, source, sorted(self._point_columns - shapes.keys()))
        self._accept_conversions(*self._infer_types(connection, source, shapes))

    def _accept_conversions(self, conversions: dict[str, ColumnConversion], errors: list[AmbiguousTypeError]) -> None:
        if errors:
            raise self._locate_error(errors[0])
        self._verified |= conversions
        self._sampled = {name: conversion for name, conversion in self._sampled.items() if name not in conversions}

    def _infer_types(
        self, connection: Connection, source: str, shapes: ShapesByFile
    ) -> tuple[dict[str, ColumnConversion], list[AmbiguousTypeError]]:
        resolver = SeparatorResolver(self.files, {} if self.options.decimal_separator else shapes, self._declared_types)
        conversions, errors = {}, []
        for name, shapes_by_file in shapes.items():
            column = self._create_column(connection, source, name, shapes_by_file)
            try:
                conversions[name] = _infer_with_separators(column, shapes_by_file, resolver)
            except AmbiguousTypeError as error:
                errors.append(error)
        return conversions, errors

    def _create_column(
        self, connection: Connection, source: str, name: str, shapes_by_file: dict[str, ShapeCounts]
    ) -> Column:
        shapes = _sum_counts(list(shapes_by_file.values()))
        value = self._build_value_sql(name)
        column = Column(name, shapes, connection, source, value, self.options, self._declared_types[name])
        if text_cell_ratio := max(file.get_text_cell_ratio(name) for file in self.files):
            column.origin, column.is_lenient = "text_cells", text_cell_ratio >= 0.5
        return column

    def _verify_sampled_types(self, connection: Connection) -> None:
        """Scan all rows, keep the sampled conversions that fit every value, and discard the others."""
        tests = [
            f"bool_and({value} IS NULL OR "
            f"({conversion.guard(value)} AND TRY_CAST({value} AS {conversion.type}) NOTNULL))"
            for name, conversion in self._sampled.items()
            if conversion.guard and (value := self._build_value_sql(name))
        ]
        results = connection.execute(f"SELECT {', '.join(tests)} FROM {self._build_source_sql()}").fetchall()[0]
        for (name, conversion), is_valid in zip(self._sampled.items(), results, strict=True):
            if is_valid:
                self._verified[name] = ColumnConversion(conversion.type, conversion.fast_cast or str)
        self._sampled, self._must_verify = {}, False

    def _locate_error(self, error: AmbiguousTypeError) -> OdpError:
        for file in self.files:
            if error.file_name in (None, file.name) and (line := file.find_line(error.column, error.value)):
                return OdpError(f"{file.name}: {error.format_with_location(f'on line {line}')}")
        return OdpError(f"{error.file_name or self.files[0].name}: {error}")

    def prepare_retry(self, error: Exception) -> None:
        """Change the next query so that it avoids `error`, or raise."""
        message = str(error)
        if "CSV" in message and not all(file.is_normalized for file in self.files):
            copies = [
                file if file.is_normalized else file.write_normalized_copy(self._get_temp_directory)
                for file in self.files
            ]
            self._set_files(copies)
        elif self._sampled and (_GUARD_FAILURE in message or isinstance(error, duckdb.ConversionException)):
            self._must_verify = True
        else:
            raise error


def _sum_counts(all_counts: list[ShapeCounts]) -> ShapeCounts:
    total: Counter[str] = Counter()
    for counts in all_counts:
        total.update(counts)
    return total


def _infer_with_separators(
    column: Column, shapes_by_file: dict[str, ShapeCounts], resolver: SeparatorResolver
) -> ColumnConversion:
    try:
        separators = resolver.resolve_separators(column.name)
    except SeparatorError as cause:
        file_rows = f"(FROM {column.source} WHERE {FILE_COLUMN} = {quote_literal(cause.file_name)})"
        error = replace(column, source=file_rows).create_error(cause.message, shapes=cause.shapes)
        error.file_name = cause.file_name
        raise error from None
    if len(distinct_separators := set(separators.values())) < 2:
        return infer_column_type(replace(column, decimal_separator=next(iter(distinct_separators), None)))
    # The files differ, so the values of those with a decimal comma are rewritten with a decimal point.
    comma_files = {name for name, separator in separators.items() if separator == ","}
    is_comma_file = f"{FILE_COLUMN} IN ({', '.join(map(quote_literal, sorted(comma_files)))})"

    def swap_separators(value: str) -> str:
        return f"if({is_comma_file}, translate({value}, '.,', ',.'), {value})"

    shapes = _sum_counts(
        [
            {shape.translate(_SWAP_SEPARATORS): count for shape, count in counts.items()}
            if name in comma_files
            else counts
            for name, counts in shapes_by_file.items()
        ]
    )
    conversion = infer_column_type(
        replace(column, shapes=shapes, expression=swap_separators(column.expression), decimal_separator=".")
    )
    if conversion.type == "VARCHAR":
        return ColumnConversion("VARCHAR", str)
    return ColumnConversion(conversion.type, lambda value: conversion.convert(swap_separators(value)))
