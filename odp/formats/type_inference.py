"""Infers the type, if there is one, that fits every value of a text column without loss."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from duckdb import DuckDBPyConnection as Connection

from odp.formats.options import ReadOptions
from odp.formats.value_patterns import (
    ISO_TIMESTAMP,
    WORD,
    Numeral,
    ShapeCounts,
    are_dotted_quads,
    build_shape_sql,
    build_trim_sql,
    get_date_formats,
    is_date_shape,
    parse_numeral,
)
from odp.sql import engine
from odp.sql.identifiers import quote_literal
from odp.sql.types import is_numeric_type

# Longer fractions are nearly always printed doubles, and as decimals their products overflow.
MAX_EXACT_SCALE = 12
AMBIGUOUS_SEPARATOR = "parses as both a decimal and a number with a thousands separator ({}). Set decimal_separator."

type SqlBuilder = Callable[[str], str]


class AmbiguousTypeError(Exception):
    """Raised when no single type fits a column. `message` has the placeholder `{}` for `value` and its line."""

    def __init__(self, column: str, value: str, message: str) -> None:
        self.column, self.value, self.message = column, value, f"column {column} {message}"
        # The file that contains `value`, if the error concerns one file of several.
        self.file_name: str | None = None

    def __str__(self) -> str:
        return self.message.replace("{}", self.value)

    def format_with_location(self, location: str) -> str:
        return self.message.replace("{}", f"{self.value[:80]!r} {location}")


@dataclass(frozen=True)
class ColumnConversion:
    type: str
    convert: SqlBuilder
    # For a type inferred from a sample: a cheap predicate that another value fits it, and the cast for such a value.
    guard: SqlBuilder | None = None
    fast_cast: SqlBuilder | None = None


TEXT = ColumnConversion("VARCHAR", str, lambda _: "true", str)


@dataclass
class Column:
    name: str
    shapes: ShapeCounts
    connection: Connection
    source: str
    expression: str
    options: ReadOptions
    declared: str | None = None
    # `typed`: JSON values, where only a number is a number. `quoted`: JSON strings only.
    # `text_cells`: a workbook column with at least one text cell.
    origin: Literal["text", "typed", "quoted", "text_cells"] = "text"
    # The separator, if the file format or the other columns determine it. It overrides the option.
    decimal_separator: str | None = None
    # Whether a column of mostly numbers or dates, with a few words, may stay text.
    is_lenient: bool = False

    def fetch_aggregates(self, *aggregates: str, where: str = "true") -> Any:
        """Evaluate `aggregates` over the column's trimmed, non-NULL values, which are named `v`."""
        values = f"(SELECT {build_trim_sql(self.expression)} AS v FROM {self.source})"
        return self.connection.execute(
            f"SELECT {', '.join(aggregates)} FROM {values} WHERE v NOTNULL AND ({where})"
        ).fetchall()[0]

    def create_error(self, message: str, *, shapes: Iterable[str] = (), where: str = "") -> AmbiguousTypeError:
        """Return an error for the first value that has one of `shapes` or satisfies `where`."""
        where = where or f"{build_shape_sql('v')} IN ({', '.join(map(quote_literal, shapes))})"
        return AmbiguousTypeError(self.name, self.fetch_aggregates("first(v)", where=where)[0], message)

    def reject_outliers(self, label: str, match_count: int, *, shapes: Iterable[str] = (), where: str = "") -> None:
        """Raise for a value that does not parse, if the type is declared or `match_count` is over half the values."""
        if self.declared:
            message = f"is declared {self.declared} and holds {{}}. Correct it, or list it in null_values."
            raise self.create_error(message, shapes=shapes, where=where)
        if match_count * 2 > sum(self.shapes.values()) and not self.is_lenient:
            hint = "Correct it, list it in null_values, or declare the column as text in columns"
            raise self.create_error(f"is mostly {label} but also holds {{}}. {hint}.", shapes=shapes, where=where)


def infer_column_type(column: Column) -> ColumnConversion:
    if column.declared == "VARCHAR":
        return TEXT
    if not column.shapes:
        data_type = "DECIMAL(18,2)" if column.declared == "DECIMAL" else column.declared or "VARCHAR"
        null = f"NULL::{data_type}"
        return ColumnConversion(data_type, lambda _: null, lambda v: f"{v} IS NULL", lambda _: null)
    if column.declared:
        return _convert_to_declared_type(column, column.declared)
    if column.origin == "text_cells":
        return _infer_text_cells(column)
    return (
        _infer_formatted_date(column)
        or _infer_boolean(column)
        or _infer_number(column)
        or _infer_date(column)
        or _infer_text(column)
    )


def _convert_to_declared_type(column: Column, declared: str) -> ColumnConversion:
    is_float = declared in ("DOUBLE", "FLOAT")
    # This cast also accepts NaN and infinity, which have no shape.
    if is_float and WORD in column.shapes and column.fetch_aggregates("bool_and(TRY_CAST(v AS DOUBLE) NOTNULL)")[0]:
        return ColumnConversion(declared, lambda v: f"CAST({build_trim_sql(v)} AS {declared})")
    inferred = None
    if is_numeric_type(declared):
        inferred = _infer_number(column)
    elif declared.startswith(("DATE", "TIMESTAMP")):
        inferred = _infer_formatted_date(column) or _infer_date(column)
    if inferred is None:
        return ColumnConversion(declared, lambda v: _build_declared_cast(build_trim_sql(v), declared, column.name))
    if declared == "DECIMAL":
        return inferred

    def add_cast(convert: SqlBuilder) -> SqlBuilder:
        if is_float:
            return lambda v: f"CAST({convert(v)} AS {declared})"
        hint = "Change its type in columns."
        return lambda v: engine.format_exact_cast(convert(v), inferred.type, declared, column.name, hint)

    fast_cast = inferred.fast_cast and add_cast(inferred.fast_cast)
    return ColumnConversion(declared, add_cast(inferred.convert), inferred.guard, fast_cast)


def _build_declared_cast(value: str, data_type: str, name: str) -> str:
    message = (
        f"{quote_literal(f'column {name} is declared {data_type} and holds ')} || {value} || '. Correct it, "
        f"or list it in null_values.'"
    )
    return f"CASE WHEN {value} NOTNULL THEN coalesce(TRY_CAST({value} AS {data_type}), error({message})) END"


def _infer_text_cells(column: Column) -> ColumnConversion:
    """Keep the column as text unless `date_format` matches it. Raise for words among number or date cells."""
    if conversion := _infer_formatted_date(column):
        return conversion
    if not column.is_lenient and not _infer_number(column):
        _infer_date(column)
    return ColumnConversion("VARCHAR", str)


def _infer_text(column: Column) -> ColumnConversion:
    if any(re.fullmatch(r"z9{2,}", shape) for shape in column.shapes):
        return TEXT
    if any(parse_numeral(shape, ".") or parse_numeral(shape, ",") or is_date_shape(shape) for shape in column.shapes):
        return ColumnConversion("VARCHAR", str)
    # The rows after the sample may be mostly numbers or dates.
    pattern = quote_literal(rf"\s*([-+]?[0-9][0-9., ]*|{ISO_TIMESTAMP}|\d\d?[-/.]\d\d?[-/.]\d{{4}}.*)\s*")
    return replace(TEXT, guard=lambda v: f"({v} >= ':' OR NOT regexp_full_match({v}, {pattern}))")


def _infer_boolean(column: Column) -> ColumnConversion | None:
    if column.origin == "quoted" or not all(shape.lower() in ("ntrue", "nfalse") for shape in column.shapes):
        return None
    return ColumnConversion(
        "BOOLEAN",
        lambda v: f"CAST({build_trim_sql(v)} AS BOOLEAN)",
        lambda v: f"lower({v}) IN ('true', 'false')",
        lambda v: f"CAST({v} AS BOOLEAN)",
    )


def _infer_number(column: Column) -> ColumnConversion | None:
    if column.origin == "quoted" and not column.declared:
        return None
    shapes = column.shapes
    separators = (
        column.decimal_separator or column.options.decimal_separator or ("." if column.origin == "typed" else ".,")
    )
    parsed = {
        separator: {shape: numeral for shape in shapes if (numeral := parse_numeral(shape, separator))}
        for separator in separators
    }
    best_separator = max(separators, key=lambda separator: sum(shapes[shape] for shape in parsed[separator]))
    numerals = parsed[best_separator]
    if not column.declared and _are_ip_addresses(column):
        return ColumnConversion("VARCHAR", str)
    if not column.declared and _are_codes(column, numerals):
        return TEXT if any(numeral.is_code for numeral in numerals.values()) else ColumnConversion("VARCHAR", str)
    if len(numerals) < len(shapes):
        match_count = sum(shapes[shape] for shape in numerals)
        column.reject_outliers("numbers", match_count, shapes=shapes.keys() - numerals.keys())
        return None
    separator_shapes = [shape for shape in shapes if "," in shape or "." in shape]
    if len(parsed) == 2 and all(len(matches) == len(shapes) for matches in parsed.values()) and separator_shapes:
        raise column.create_error(AMBIGUOUS_SEPARATOR, shapes=separator_shapes)
    return _select_number_type(column, list(numerals.values()), best_separator)


def _are_ip_addresses(column: Column) -> bool:
    has_octets = "bool_and(list_max(string_split(v, '.')::INTEGER[]) <= 255)"
    return are_dotted_quads(column.shapes) and bool(column.fetch_aggregates(has_octets)[0])


def _are_codes(column: Column, numerals_by_shape: dict[str, Numeral]) -> bool:
    numerals = numerals_by_shape.values()
    if any(numeral.is_code for numeral in numerals):
        return True
    if column.origin == "typed" or not numerals or any(numeral.scale or numeral.has_exponent for numeral in numerals):
        return False
    is_phone = len(numerals) == 1 and next(iter(numerals_by_shape)).count(" ") > 1 and sum(column.shapes.values()) > 1
    return is_phone or max(numeral.digits for numeral in numerals) > 18


def _select_number_type(column: Column, numerals: list[Numeral], separator: str) -> ColumnConversion:
    digits, scale = max(numeral.digits for numeral in numerals), max(numeral.scale for numeral in numerals)
    characters = "".join(column.shapes)
    is_plain = not any(numeral.is_grouped for numeral in numerals) and not {",", "\u2212"} & set(characters)

    def normalize_number(v: str) -> str:
        if is_plain:
            return build_trim_sql(v)
        digits_only = f"regexp_replace(replace({v}, '\u2212', '-'), '[^-+0-9eE{separator}]', '', 'g')"
        return f"nullif(replace({digits_only}, ',', '.'), '')"

    def create_conversion(data_type: str, pattern: str | None = None) -> ColumnConversion:
        guard = (lambda v: f"regexp_full_match({v}, '{pattern}')") if pattern and is_plain else None
        return ColumnConversion(
            data_type,
            lambda v: f"CAST({normalize_number(v)} AS {data_type})",
            guard,
            lambda v: f"CAST({v} AS {data_type})",
        )

    has_exponent = any(numeral.has_exponent for numeral in numerals)
    if has_exponent or scale > MAX_EXACT_SCALE:
        # A value fits a double if it round-trips, or if it has at most 15 significant digits.
        def extract_digits(text: str) -> str:
            return f"trim(regexp_replace({text}, '[eE].*|[^0-9]', '', 'g'), '0')"

        double = f"TRY_CAST({normalize_number('v')} AS DOUBLE)"
        fits_double = (
            f"isfinite({double}) AND (length({extract_digits('v')}) <= 15 OR {extract_digits('v')} IN "
            f"({extract_digits(f'{double}::VARCHAR')}, {extract_digits(f"printf('%.17g', {double})")}))"
        )
        if column.declared in ("DOUBLE", "FLOAT") or (
            (column.declared is None or has_exponent) and column.fetch_aggregates(f"bool_and({fits_double})")[0]
        ):
            return create_conversion("DOUBLE")
    if has_exponent:
        digits, scale = _measure_expanded_numbers(column, normalize_number("v"))
    if digits + scale > 38:
        return ColumnConversion("VARCHAR", str)
    if has_exponent or digits + scale > 18:
        return create_conversion(f"DECIMAL(38,{scale})")
    integer_pattern = f"-?(0|[1-9][0-9]{{0,{17 - scale}}})" if scale < 18 else "0"
    if scale:
        return create_conversion(f"DECIMAL(18,{scale})", rf"{integer_pattern}(\.[0-9]{{1,{scale}}})?")
    return create_conversion("BIGINT", integer_pattern)


def _measure_expanded_numbers(column: Column, number: str) -> tuple[int, int]:
    """Return the integer digits and the scale that hold every value of the SQL `number` without its exponent."""
    exponent = f"coalesce(TRY_CAST(regexp_extract({number}, '[eE](.*)', 1) AS INTEGER), 0)"
    integer_length = f"length(regexp_extract({number}, '^[-+]?([0-9]*)', 1))"
    fraction_length = f"length(regexp_extract({number}, '[.]([0-9]*)', 1))"
    # DuckDB parses the mantissa as the target type before it applies the exponent, so the mantissa must fit too.
    digits, scale = column.fetch_aggregates(
        f"max({integer_length} + greatest({exponent}, 0))", f"max({fraction_length} - least({exponent}, 0))"
    )
    return digits, scale


def _infer_formatted_date(column: Column) -> ColumnConversion | None:
    """Return the conversion by `date_format`, if it parses every value."""
    if not (formats := column.options.date_format):
        return None
    has_time = bool(re.search("%-?[HIM]", "".join(formats)))
    if column.origin == "text_cells":
        # The column's date cells arrive in ISO form. A column in which `date_format` matches nothing is unaffected.
        if not column.fetch_aggregates(f"count({_build_strptime_sql('v', formats)})")[0]:
            return None
        has_time = has_time or any("T99:" in shape for shape in column.shapes)
        formats = [*formats, "%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f"]
    has_zone = any("%z" in date_format.lower() for date_format in formats)
    data_type = "TIMESTAMPTZ" if has_zone else "TIMESTAMP" if has_time else "DATE"

    def convert_value(v: str) -> str:
        return f"CAST({_build_strptime_sql(build_trim_sql(v), formats)} AS {data_type})"

    match_count = column.fetch_aggregates(f"count_if(year({convert_value('v')}) >= 1000)")[0]
    if match_count == sum(column.shapes.values()):
        return ColumnConversion(data_type, convert_value)
    if match_count and not any(parse_numeral(shape, ".") or is_date_shape(shape) for shape in column.shapes):
        column.reject_outliers("dates", match_count, where=f"{convert_value('v')} IS NULL")
    return None


def _build_strptime_sql(value: str, formats: Iterable[str]) -> str:
    return f"try_strptime({value}, [{', '.join(map(quote_literal, formats))}])"


def _normalize_zone(text: str) -> str:
    """Return SQL that rewrites an ISO timestamp to the form DuckDB parses: seconds, then an offset with no space."""
    with_offset = f"regexp_replace({text}, '(Z|UTC)$', '+00')"
    without_space = rf"regexp_replace({with_offset}, ' ([-+])', '\1')"
    return rf"regexp_replace({without_space}, '^(.{{16}})([-+])', '\1:00\2')"


def _infer_date(column: Column) -> ColumnConversion | None:
    shapes = column.shapes
    iso_matches = {shape: match for shape in shapes if (match := re.fullmatch(ISO_TIMESTAMP, shape[1:]))}
    other_formats = {
        shape: formats for shape in shapes.keys() - iso_matches.keys() if (formats := get_date_formats(shape))
    }
    if column.origin != "text" and column.is_lenient and not column.declared:
        other_formats = {}
    if outliers := shapes.keys() - iso_matches.keys() - other_formats.keys():
        match_count = sum(shapes[shape] for shape in [*iso_matches, *other_formats])
        column.reject_outliers("dates", match_count, shapes=outliers)
        return None
    zoned_shapes = {shape for shape, match in iso_matches.items() if match[2]}
    precision = max((len(match[1] or "") for match in iso_matches.values()), default=0)
    if zoned_shapes and not column.declared and (len(zoned_shapes) < len(shapes) or precision > 6):
        if precision > 6 or column.is_lenient:
            return ColumnConversion("VARCHAR", str)
        hint = "Declare it in columns: as timestamptz, which reads the others as UTC, or as text"
        raise column.create_error(
            f"has times with a zone and times without ({{}}). {hint}.", shapes=shapes.keys() - zoned_shapes
        )
    if zoned_shapes:
        data_type = "TIMESTAMPTZ"
    else:
        data_type = "TIMESTAMP_NS" if precision > 6 else "TIMESTAMP" if ":" in "".join(shapes) else "DATE"

    def create_converter(order: int) -> SqlBuilder:
        def convert_value(v: str) -> str:
            text = _normalize_zone(build_trim_sql(v)) if zoned_shapes else build_trim_sql(v)
            as_iso = f"TRY_CAST({text} AS {data_type})"
            if not other_formats:
                return as_iso
            parsed = _build_strptime_sql(text, sorted({formats[order] for formats in other_formats.values()}))
            return f"if(regexp_full_match({text}, '{ISO_TIMESTAMP}'), {as_iso}, CAST({parsed} AS {data_type}))"

        return convert_value

    orders = [0, 1] if any(day_first != month_first for day_first, month_first in other_formats.values()) else [0]
    if len(orders) == 2 and (first_field := re.search(r"%-?([dm])", "".join(column.options.date_format))):
        orders = ["dm".index(first_field[1])]
    converters = [create_converter(order) for order in orders]
    orders_differ = f"{converters[0]('v')} <> {converters[-1]('v')}"
    *counts, difference_count = column.fetch_aggregates(
        *(f"count({convert('v')})" for convert in converters), f"count_if({orders_differ})"
    )
    total, convert = sum(shapes.values()), converters[counts.index(max(counts))]
    if max(counts) < total:
        column.reject_outliers("dates", total if len(converters) == 2 else max(counts), where=f"{convert('v')} IS NULL")
        return None
    if min(counts) == total and difference_count:
        raise column.create_error("parses as both day/month and month/day ({}). Set date_format.", where=orders_differ)
    guards = {
        "DATE": "strlen({0}) = 10 AND {0} LIKE '____-__-__'",
        "TIMESTAMP": r"regexp_full_match({0}, '\d{{4}}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{{1,6}})?)?)?')",
    }
    guard = guards[data_type].format if data_type in guards and not other_formats else None
    return ColumnConversion(data_type, convert, guard, lambda v: f"CAST({v} AS {data_type})")
