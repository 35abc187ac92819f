"""`{{ }}` templates, their names, and their rendering in plain text."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from odp.runtime.errors import OdpError

type Lookup = Callable[[str], object]

_NAME = r"[A-Za-z_0-9][\w-]*(?:\.[\w-]+)+|[A-Za-z_][\w-]*"
_TAG = re.compile(
    r"\{\{\s*#\s*date\s*\}\}(?P<date>.*?)\{\{\s*/\s*date\s*\}\}"
    rf"|\{{\{{\{{\s*(?P<raw>{_NAME})\s*\}}\}}\}}"
    rf"|\{{\{{&?\s*(?![\d.]+\s*\}})(?P<name>{_NAME})\s*\}}\}}"
    r"|(?P<comment>\{\{!.*?\}\})"
    r"|(?P<other>\{\{\s*(?:[#^/>=]|(?:env|context|resource|sensor)\b|\w+\()[^{}]*\}?\}?)",
    re.DOTALL,
)
# Marks a template's position in the text that `extract_values` returns.
SLOT = "\0"


class TemplateError(OdpError):
    """Raised for an invalid template, which starts `line_offset` lines below the first line of its text."""

    def __init__(self, message: str, line_offset: int) -> None:
        super().__init__(message)
        self.line_offset = line_offset


class Pending:
    """The load-time placeholder for a value that is known only at run time."""

    def __str__(self) -> str:
        return "1"


class PartitionKey(str):
    """A partition key with its window's start, so that the date helper need not parse it."""

    start: datetime | None = None


def list_template_names(text: str) -> Iterator[tuple[str, int]]:
    """Yield each template name in `text`, with its line offset."""
    for tag in _TAG.finditer(text) if "{{" in text else ():
        line_offset = text.count("\n", 0, tag.start())
        with _locate_errors(line_offset):
            names = _list_tag_names(tag)
        yield from ((name, line_offset) for name in names)


def find_template_errors(text: str, lookup: Lookup) -> Iterator[TemplateError]:
    """Yield an error for each template in `text` that is malformed or has a name that `lookup` rejects."""
    for tag in _TAG.finditer(text) if "{{" in text else ():
        try:
            for name in _list_tag_names(tag):
                lookup(name)
        except OdpError as error:
            yield TemplateError(str(error), text.count("\n", 0, tag.start()))


def _list_tag_names(tag: re.Match[str]) -> list[str]:
    if tag["date"] is not None:
        _split_date(tag["date"])
        return [name for name, _ in list_template_names(tag["date"])]
    if tag["other"]:
        raise OdpError(f"{tag[0]} is not a template. Write {{{{name.field}}}} or {{{{#date}}}}…|…{{{{/date}}}}.")
    return [] if tag["comment"] else [tag["raw"] or tag["name"]]


@contextmanager
def _locate_errors(line_offset: int) -> Iterator[None]:
    try:
        yield
    except OdpError as error:
        raise TemplateError(str(error), line_offset) from error


def list_literal_parts(text: str) -> list[str]:
    """Return the parts of `text` around its templates."""
    return _TAG.sub(SLOT, text).split(SLOT)


def iterate_strings(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iterate_strings(item, (*path, key))


def render_text(text: str, lookup: Lookup, pending: str = "1") -> str:
    def render_tag(tag: re.Match[str]) -> str:
        return pending if isinstance(value := _resolve_tag(tag, lookup), Pending) else format_value(value)

    return _TAG.sub(render_tag, text) if "{{" in text else text


def render_all(value: Any, lookup: Lookup) -> Any:
    """Render every string at any depth. A string that is a single template keeps its value's type."""
    if isinstance(value, dict):
        return {key: render_all(item, lookup) for key, item in value.items()}
    if isinstance(value, list):
        return [render_all(item, lookup) for item in value]
    if not isinstance(value, str) or "{{" not in value:
        return value
    if (tag := _TAG.match(value)) and tag.end() == len(value):
        resolved = _resolve_tag(tag, lookup)
        return resolved if isinstance(resolved, int | float | list | dict) else format_value(resolved)
    return render_text(value, lookup)


def extract_values(text: str, lookup: Lookup) -> tuple[str, list[tuple[object, int]]]:
    """Return `text` with `SLOT` for each template, and each template's value and line offset."""
    text, values = text.replace(SLOT, ""), []
    for tag in _TAG.finditer(text):
        if not tag["comment"]:
            with _locate_errors(line_offset := text.count("\n", 0, tag.start())):
                values.append((_resolve_tag(tag, lookup), line_offset))
    return _TAG.sub(lambda tag: "" if tag["comment"] else SLOT, text), values


def format_value(value: object) -> str:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f")
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _resolve_tag(tag: re.Match[str], lookup: Lookup) -> object:
    if tag["date"] is not None:
        return _format_date(*_split_date(tag["date"]), lookup)
    return "" if tag["comment"] else lookup(tag["raw"] or tag["name"] or tag[0])


def _split_date(content: str) -> tuple[str, str]:
    source, separator, pattern = content.partition("|")
    if not separator:
        raise OdpError("the date helper needs a value and a format: {{#date}}{{context.partition_key}}|%Y{{/date}}")
    return source.strip(), pattern.strip()


def _format_date(source: str, pattern: str, lookup: Lookup) -> object:
    values = [lookup(name) for name, _ in list_template_names(source)]
    if any(isinstance(value, Pending) for value in values):
        return Pending()
    if _TAG.fullmatch(source) and isinstance(values[0], PartitionKey) and values[0].start:
        return PartitionKey(values[0].start.strftime(pattern))
    from dateutil import parser

    text = render_text(source, lookup)
    try:
        candidates = {datetime.fromisoformat(text)}
    except ValueError:
        try:
            day_first_options = (False,) if re.match(r"\d{4}", text) else (False, True)
            candidates = {
                parser.parse(text, default=datetime(2000, 1, 1), dayfirst=is_day_first)
                for is_day_first in day_first_options
            }
        except (ValueError, OverflowError) as error:
            raise OdpError(f"the date helper cannot parse {text!r} as a date.") from error
    if len(candidates) > 1:
        raise OdpError(f"{text} parses as both day/month and month/day. Give the date helper a year-first date.")
    return PartitionKey(candidates.pop().strftime(pattern))
