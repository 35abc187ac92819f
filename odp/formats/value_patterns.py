"""Text values reduced to their shapes, such as `9,999.99`. DuckDB counts them; only the few shapes reach Python."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from duckdb import DuckDBPyConnection as Connection

from odp.sql.identifiers import quote_literal

WORD = "?"
PADDING = " \t\u00a0"
MONTHS = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:tember)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?"
)
_GROUP_SEPARATORS = " '\u2019\u00a0\u202f"
_CANDIDATE = f"(?i)true|false|(?:[-+\u22120-9.,:/tze{_GROUP_SEPARATORS}]|am|pm|utc|{MONTHS})+"
_MAX_SHAPE_BYTES = 60
ISO_TIMESTAMP = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.(\d{1,9}))?)?( ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?)?"
_TIME = r"(?:(T|,? )9{1,2}:99(:99(\.9{1,6})?)?( ?[AaPp][Mm])?)?"

type ShapeCounts = dict[str, int]


def build_trim_sql(expression: str) -> str:
    return f"nullif(trim({expression}, {quote_literal(PADDING)}), '')"


def build_shape_sql(expression: str) -> str:
    """Return SQL for a value's shape: `z` if it starts with a zero, else `n`, then its text with 9 for each digit."""
    text = build_trim_sql(expression)
    return (
        f"CASE WHEN strlen({text}) <= {_MAX_SHAPE_BYTES} AND regexp_full_match({text}, {quote_literal(_CANDIDATE)}) "
        f"THEN if(ltrim({text}, '+-') ^@ '0', 'z', 'n') || translate({text}, '012345678', '999999999') "
        f"WHEN {text} NOTNULL THEN '{WORD}' END"
    )


def compute_shape(text: str) -> str:
    """Return the shape of one trimmed value, as `build_shape_sql` does in DuckDB."""
    if len(text.encode()) > _MAX_SHAPE_BYTES or not re.fullmatch(_CANDIDATE, text):
        return WORD
    return ("z" if text.lstrip("+-").startswith("0") else "n") + re.sub("[0-8]", "9", text)


def count_shapes(connection: Connection, source: str, expressions: Mapping[str, str]) -> dict[str, ShapeCounts]:
    """Return the number of values of each shape, by the key of each expression."""
    grouped_counts = count_shapes_by_group(connection, source, expressions, "''")
    return {name: groups.get("", {}) for name, groups in grouped_counts.items()}


def count_shapes_by_group(
    connection: Connection, source: str, expressions: Mapping[str, str], group_expression: str
) -> dict[str, dict[str, ShapeCounts]]:
    """Return the shape counts by the key of each expression, then by the value of `group_expression`."""
    if not expressions:
        return {}
    # One expression for all columns plans far faster than one for each.
    values = ", ".join(f"{expression} AS v{index}" for index, expression in enumerate(expressions.values()))
    rows = connection.execute(
        f"SELECT name, group_key, {build_shape_sql('value')} AS shape, count(*) "
        f"FROM (SELECT {group_expression} AS group_key, {values} FROM {source}) "
        "UNPIVOT (value FOR name IN (* EXCLUDE (group_key))) GROUP BY ALL"
    ).fetchall()
    names = list(expressions)
    counts: dict[str, dict[str, ShapeCounts]] = {name: {} for name in names}
    for column, group_key, shape, count in rows:
        if shape is not None:
            counts[names[int(column[1:])]].setdefault(group_key, {})[shape] = count
    return counts


@dataclass(frozen=True)
class Numeral:
    digits: int
    scale: int
    is_grouped: bool
    has_exponent: bool
    # A leading zero, or a telephone number's plus, which a number would lose.
    is_code: bool


@lru_cache(maxsize=4096)
def parse_numeral(shape: str, separator: str) -> Numeral | None:
    """Parse `shape` as a number with the decimal `separator`, or return None if it is not one."""
    group_separators = re.escape({".": ",", ",": "."}[separator] + _GROUP_SEPARATORS)
    match = re.fullmatch(
        rf"([zn])([-+\u2212]?)(9*|9{{1,3}}(?:[{group_separators}]999)+|9{{1,2}}(?:,99)+,999(?!,))(?:\{separator}(9+))?([eE][-+]?9{{1,3}})?",
        shape,
    )
    if not match:
        return None
    start, sign, integer_part, fraction, exponent = match.groups("")
    digits, grouped = integer_part.count("9"), integer_part.strip("9") != ""
    # 1E5 and 2E10 are more often codes than numbers.
    if not (digits or fraction) or (grouped and start == "z") or (exponent and not fraction and exponent[1] == "9"):
        return None
    is_code = (start == "z" and digits > 1) or (sign == "+" and digits > 6 and not fraction)
    return Numeral(digits, len(fraction), grouped, bool(exponent), is_code)


def are_dotted_quads(shapes: ShapeCounts) -> bool:
    """Return whether every shape is that of an IPv4 address, which may also parse as a number with separators."""
    return bool(shapes) and all(re.fullmatch(r"[zn]9{1,3}(\.9{1,3}){3}", shape) for shape in shapes)


@lru_cache(maxsize=4096)
def is_date_shape(shape: str) -> bool:
    return bool(re.fullmatch(ISO_TIMESTAMP, shape[1:]) or get_date_formats(shape))


def get_date_formats(shape: str) -> tuple[str, str] | None:
    """Return the day-first and month-first `strptime` formats of a date that is not in ISO form."""
    text = shape[1:]
    if not (match := re.fullmatch(rf"(.*?){_TIME}", text)):
        return None
    day, time_prefix, seconds, fraction, meridiem = match.groups("")
    time_format = time_prefix and (
        f"{time_prefix}{'%I' if meridiem else '%H'}:%M{seconds and ':%S'}{fraction and '.%f'}"
        f"{meridiem and meridiem[:-2] + '%p'}"
    )
    if date_match := re.fullmatch(r"9999([-/.])99?(?:\1)99?", day):
        orders = ["%Y{0}%m{0}%d".format(date_match[1])] * 2
    elif date_match := re.fullmatch(r"99?([-/.])99?(?:\1)9999", day):
        orders = [order.format(date_match[1]) for order in ("%d{0}%m{0}%Y", "%m{0}%d{0}%Y")]
    elif re.fullmatch(rf"(?i)99?\.?[-/ ](?:{MONTHS}),?[-/ ]9999|(?:{MONTHS})[-/ ]99?,?[-/ ]9999", day):
        month_format = re.sub("[A-Za-z]+", lambda word: "%b" if len(word[0]) == 3 else "%B", day)
        orders = [re.sub("99?", "%d", month_format.replace("9999", "%Y"))] * 2
    else:
        return None
    return orders[0] + time_format, orders[1] + time_format
