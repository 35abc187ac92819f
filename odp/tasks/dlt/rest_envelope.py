"""The envelope of a response: the headers and the fields outside the rows, which describe errors and pagination."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from requests import Response

from odp.tasks.dlt import rest_fields as fields
from odp.tasks.dlt.rest_fields import has_identifier, normalize_name
from odp.tasks.dlt.rest_selectors import BodyPath, Selection, format_path, is_envelope_pair

_FAILURE_STATUSES = frozenset({"error", "fail", "failed", "failure", "nok"})
# Matches a normalized status, such as that of `OVER_QUERY_LIMIT`.
_REJECTION_STATUS = re.compile(
    r"(rate|query|daily)limit|(request|access|permission)denied|invalidrequest|(unknown|server|internal)error"
    r"|unauthorized|forbidden|throttled|notok"
)
_EMPTY_TEXTS = frozenset({"", "0", "false", "none", "null", "ok", "success", "no error"})
_HEADER_PREFIXES = ("xwp", "xms", "xpagination", "xpaging", "pagination", "x")
_MAX_DEPTH = 6


@dataclass(frozen=True)
class Field:
    # The field's path or the header's name, for error messages.
    label: str
    # The normalized name.
    name: str
    value: Any


@dataclass(frozen=True)
class Envelope:
    total_rows: Field | None = None
    total_pages: Field | None = None
    page_number: int | None = None
    # A flag whose value means that another page exists.
    more_flag: Field | None = None
    # Whether a flag states that no other page exists.
    is_last: bool = False
    next_link: Field | None = None
    next_token: Field | None = None
    # A token such as `cursor`, whose name does not tell whether it refers to this page or the next.
    other_token: Field | None = None
    # Whether the page has as many rows as the page size that the request or the response states.
    is_full: bool = False


def read_envelope(response: Response, body: Any, selection: Selection, page_sizes: Collection[int]) -> Envelope:
    """Return what the response states about its pagination. `page_sizes` are the sizes that the request asked for."""
    link = response.links.get("next", {}).get("url")
    header_link = Field("Link header", "next", link) if link else None
    if not selection.path and selection.record_count is None:
        return Envelope(next_link=header_link)
    entries = [*_read_fields(body, selection.path), *_read_headers(response)]
    flags = [
        (entry, flag == (entry.name in fields.MORE_FLAGS))
        for entry in entries
        if entry.name in fields.MORE_FLAGS or entry.name in fields.LAST_FLAGS
        if (flag := _parse_flag(entry)) is not None
    ]
    more_flag = next((entry for entry, has_more in flags if has_more), None)
    is_last = not more_flag and any(entry.name not in fields.TRUNCATION_FLAGS for entry, _ in flags)
    references = [entry for entry in entries if fields.is_next_name(entry.name) and _is_reference(entry.value)]
    page_numbers = _filter_integers(entries, fields.PAGE_NUMBERS)
    stated_sizes = [entry.value for entry in _filter_integers(entries, fields.STATED_PAGE_SIZES)]
    return Envelope(
        total_rows=_find_total(entries, page_sizes, is_last=is_last),
        total_pages=next(iter(_filter_integers(entries, fields.PAGE_TOTALS)), None),
        page_number=page_numbers[0].value if page_numbers else None,
        more_flag=more_flag,
        is_last=is_last,
        next_link=header_link or next((entry for entry in references if _is_url(entry.value)), None),
        next_token=next((entry for entry in references if not _is_url(entry.value)), None),
        other_token=next(filter(_is_token, entries), None),
        is_full=bool(selection.record_count) and selection.record_count in (*page_sizes, *stated_sizes),
    )


def _read_fields(body: Any, path: BodyPath) -> Iterator[Field]:
    """Yield the fields of the objects that contain the rows, and of the other objects in them."""
    if path == (1,) and is_envelope_pair(body):
        yield from _read_object(body[0], (0,), is_metadata=True)
    for depth, ancestor in _get_ancestors(body, path):
        siblings = {key: value for key, value in ancestor.items() if key != path[depth]}
        # In an entity, `total` or `next` is an attribute.
        yield from _read_object(siblings, path[:depth], is_metadata=not has_identifier(ancestor))


def _get_ancestors(body: Any, path: BodyPath) -> Iterator[tuple[int, dict[str, Any]]]:
    for depth, key in enumerate(path):
        if isinstance(body, dict):
            yield depth, body
        if depth + 1 < len(path):
            body = body[key]


def _read_object(value: dict[str, Any], path: BodyPath, *, is_metadata: bool) -> Iterator[Field]:
    for key, item in value.items():
        name, label = normalize_name(key), format_path((*path, key))
        if isinstance(item, list):
            links = (link for link in item if isinstance(link, dict)) if name in ("links", "link") else ()
            for link in links:
                if link.get("rel", link.get("relation")) == "next":
                    yield Field(label, "next", link.get("href", link.get("url")))
            continue
        if isinstance(item, dict):
            # Another entity or collection has its own totals and links.
            is_collection = any(isinstance(child, list) for child in item.values())
            is_known = name in fields.METADATA_OBJECTS
            if len(path) < _MAX_DEPTH and (is_known or not (is_collection or has_identifier(item))):
                yield from _read_object(item, (*path, key), is_metadata=is_known)
            item = next((item[child] for child in ("href", "url", "uri", "link", "value") if child in item), item)
        if is_metadata or name not in fields.GENERIC_NAMES:
            yield Field(label, name, item)


def _read_headers(response: Response) -> Iterator[Field]:
    for header, value in response.headers.items():
        name = normalize_name(header)
        if name == "contentrange" and not value.startswith("bytes"):
            yield Field(f"{header} header", "totalcount", value.rpartition("/")[2])
        else:
            prefix = next((prefix for prefix in _HEADER_PREFIXES if name.startswith(prefix)), "")
            yield Field(f"{header} header", name.removeprefix(prefix), value)


def parse_integer(value: Any) -> int | None:
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) < 20 else None
    return value if isinstance(value, int) and not isinstance(value, bool) and value >= 0 else None


def _parse_flag(entry: Field) -> bool | None:
    if isinstance(entry.value, bool):
        return entry.value
    # `last: 1` and `last_page: 1` are page numbers.
    digits = {"1": True, "0": False} if entry.name in fields.MORE_FLAGS else {}
    return {"true": True, "false": False, **digits}.get(str(entry.value).lower())


def _filter_integers(entries: list[Field], names: Collection[str]) -> list[Field]:
    return [
        Field(entry.label, entry.name, number)
        for entry in entries
        if entry.name in names and (number := parse_integer(entry.value)) is not None
    ]


def _find_total(entries: list[Field], page_sizes: Collection[int], *, is_last: bool) -> Field | None:
    for names in fields.TOTALS:
        if totals := _filter_integers(entries, names):
            total = min(totals, key=lambda entry: entry.value)
            may_be_page_size = total.name == "count" and (is_last or total.value in page_sizes)
            return None if may_be_page_size else total
    return None


def _is_reference(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_is_reference, value.values()))
    return bool(value) and str(value).lower() not in (*_EMPTY_TEXTS, "-1")


def _is_url(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("http://", "https://", "/", "?"))


def _is_token(entry: Field) -> bool:
    if entry.name not in fields.TOKENS or not _is_reference(entry.value):
        return False
    # A numeric `offset` is the position of this page, and the fields of a `cursor` object are read separately.
    is_position = entry.name == "offset" and parse_integer(entry.value) is not None
    return not is_position and not (entry.name == "cursor" and isinstance(entry.value, dict))


def find_envelope_error(body: Any, selection: Selection) -> str | None:
    """Return the path of a field outside the rows that reports a failure."""
    for depth, ancestor in _get_ancestors(body, selection.path):
        if has_identifier(ancestor) and selection.rows:
            continue
        for key, value in ancestor.items():
            # Next to rows, `"status": "failed"` may repeat a filter of the request.
            is_excluded = key == selection.path[depth] or (value == "failed" and selection.rows)
            if not is_excluded and _is_failure(key, value, has_rows=bool(selection.record_count)):
                return format_path((*selection.path[:depth], key))
    return None


def find_object_error(body: Any, *, is_declared_row: bool) -> str | None:
    """Return the field that makes a body without a list of rows an error object.

    A row may have a field named `error` too. It is recognized by an identifier or, with `is_declared_row`, by any
    field that error objects do not have.
    """
    if not isinstance(body, dict) or has_identifier(body):
        return None
    names = {normalize_name(key) for key in body} - ({"id"} if "jsonrpc" in body else set())
    has_attributes = bool(names - fields.RESPONSE_DETAILS)
    has_key = any(
        normalize_name(key) in fields.LABELS or key.endswith(("_id", "Id"))
        for key in body
        if normalize_name(key) not in fields.RESPONSE_DETAILS
    )
    failures: list[str] = [key for key, value in body.items() if _is_failure(key, value, has_rows=has_attributes)]
    if has_attributes and (is_declared_row or has_key):
        return None
    if failures:
        return failures[0]
    is_message_only = names <= fields.MESSAGES | {"documentationurl", "requestid", "retryafter"}
    return next(iter(body), None) if is_message_only and not is_declared_row else None


def _is_failure(key: str, value: Any, *, has_rows: bool) -> bool:
    name = normalize_name(key)
    if name in fields.SUCCESS_FLAGS:
        return value is False or value == "false"
    if name in fields.STATUSES:
        is_error_code = not has_rows and 400 <= (parse_integer(value) or 0) < 600
        if not isinstance(value, str):
            return is_error_code
        is_rejection = not has_rows and bool(_REJECTION_STATUS.search(normalize_name(value)))
        return is_error_code or is_rejection or value.lower() in _FAILURE_STATUSES
    if name not in fields.ERRORS:
        return False
    # Next to rows, a number under `error` or `errors` is a measurement or a count.
    is_number = not isinstance(value, bool | str | list | dict | None)
    return _has_content(value) and not (is_number and has_rows and name in ("error", "errors"))


def _has_content(value: Any) -> bool:
    if isinstance(value, dict):
        return value.get("code") not in (0, "0", 200) and any(map(_has_content, value.values()))
    return value.lower() not in _EMPTY_TEXTS if isinstance(value, str) else bool(value)
