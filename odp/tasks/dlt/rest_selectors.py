"""Selection of the rows in a response body, by a configured or an inferred `data_selector`."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from dlt.common.jsonpath import compile_path
from jsonpath_ng import Child, Fields, Index, JSONPath, Root, Slice, This, Wildcard
from jsonpath_ng.ext.filter import Filter

from odp.runtime.errors import format_list
from odp.tasks.dlt import rest_fields as fields
from odp.tasks.dlt.rest_fields import has_identifier, normalize_name

type BodyPath = tuple[str | int, ...]

_MAX_LIST_DEPTH = 6


class SelectorError(Exception):
    """Raised when a selector matches nothing, or none can be inferred."""


@dataclass(frozen=True)
class Selection:
    rows: list[Any]
    # The location of the records. The rest of the body is the envelope, so `()` means that there is none.
    path: BodyPath
    # The length of the list that a stated total counts. It differs from `len(rows)` if the selector filters or unnests.
    record_count: int | None


def format_path(path: BodyPath) -> str:
    return ".".join(map(str, path)) or "$"


def select_path(body: Any, path: BodyPath) -> Selection:
    """Return the rows at an inferred `path`, which must be a list or null."""
    value = body
    for key in path:
        if not isinstance(value, dict) or key not in value:
            raise SelectorError(f"the response has no {format_path(path)}, which held the rows of an earlier response.")
        value = value[key]
    if not isinstance(value, list | None):
        raise SelectorError(f"{format_path(path)} is not a list, as it was in an earlier response.")
    return Selection(value or [], path, len(value or ()))


def select_object(body: Any, resource_names: Collection[str]) -> Selection:
    """Return the whole body as one row. If it wraps a list of records, its envelope still describes the pagination."""
    if isinstance(body, dict) and not has_identifier(body):
        lists = dict(_find_lists(body, resource_names))
        if len(paths := _filter_row_lists(lists, resource_names)) == 1:
            return Selection([body], paths[0], len(lists[paths[0]]))
    return Selection([body], (), None)


def apply_selector(body: Any, selector: str, resource_names: Collection[str]) -> Selection:
    """Return the rows that dlt selects with the JSONPath `selector`."""
    steps = _split_steps(compile_path(selector))
    if not steps:
        return select_path(body, ()) if isinstance(body, list | None) else select_object(body, resource_names)
    matches = _find_values(compile_path(selector), body)
    if not matches and not _selects_empty_collection(steps, body):
        raise SelectorError(f"data_selector {selector} matches nothing in the response. Correct it.")
    selected = matches[0] if len(matches) == 1 else matches
    rows = [] if selected is None else selected if isinstance(selected, list) else [selected]
    path, value = _follow_literal_steps(steps, body)
    if len(path) < len(steps) and isinstance(value, dict):
        # A wildcard selects from this object, so its other fields belong to the envelope.
        is_one_list = len(matches) == 1 and isinstance(selected, list)
        return Selection(rows, (*path, "*"), len(rows) if is_one_list else None)
    return Selection(rows, path, len(value or ()) if isinstance(value, list | None) else None)


def _find_values(path: JSONPath, value: Any) -> list[Any]:
    try:
        return [match.value for match in path.find(value)]
    except KeyError, IndexError, TypeError:
        # jsonpath-ng raises these if an index is applied to a value that is not a list.
        return []


def _split_steps(path: JSONPath) -> list[JSONPath]:
    if isinstance(path, Child):
        return [*_split_steps(path.left), *_split_steps(path.right)]
    return [] if isinstance(path, Root | This) else [path]


def _get_literal_key(step: JSONPath) -> str | int | None:
    keys = step.fields if isinstance(step, Fields) else step.indices if isinstance(step, Index) else ()
    return keys[0] if len(keys) == 1 else None


def _follow_literal_steps(steps: list[JSONPath], body: Any) -> tuple[BodyPath, Any]:
    path: BodyPath = ()
    value = body
    for step in steps:
        if (key := _get_literal_key(step)) is None or not (matches := _find_values(step, value)):
            break
        path, value = (*path, key), matches[0]
    return path, value


def _selects_empty_collection(steps: list[JSONPath], body: Any) -> bool:
    """Return whether the first step without a match iterates over an empty collection, or is a filter."""
    values = [body]
    for step in steps:
        if not (matches := [match for value in values for match in _find_values(step, value)]):
            if isinstance(step, Filter):
                return all(isinstance(value, list | dict | None) for value in values)
            return isinstance(step, Slice | Wildcard) and all(value in ([], {}, None) for value in values)
        values = matches
    return False


def is_envelope_pair(body: Any) -> bool:
    """Return whether `body` has the form `[{"page": 1, …}, [row, …]]`."""
    match body:
        case [dict() as envelope, list() | None]:
            return any(fields.is_envelope_name(normalize_name(key)) for key in envelope)
    return False


def infer_path(body: Any, resource_names: Collection[str]) -> BodyPath | None:
    """Return the path of the one list that can hold the rows, or `None` if the body is a single row."""
    if is_envelope_pair(body):
        raise SelectorError("the location of the rows is ambiguous. Set data_selector to one of: $, $[1].")
    if not isinstance(body, dict):
        return () if isinstance(body, list | None) else None
    if not body:
        raise SelectorError("the response is an empty object, which has no rows to select. Set data_selector.")
    lists = dict(_find_lists(body, resource_names))
    row_lists = _filter_row_lists(lists, resource_names)
    if not lists:
        if paginated_lists := list(_find_paginated_lists(body)):
            raise _create_ambiguity_error([(), *paginated_lists])
        null_paths: list[BodyPath] = [(key,) for key, value in body.items() if value is None]
        null_lists = _filter_row_lists(null_paths, resource_names)
        return null_lists[0] if null_lists and _is_envelope(body, null_lists[0]) else None
    record_lists = [path for path, items in lists.items() if any(isinstance(item, dict | list) for item in items)]
    if len(row_lists) == 1:
        [path] = row_lists
        is_named = normalize_name(str(path[-1])) in resource_names
        if not is_named and _is_inside_entity(body, path):
            raise _create_ambiguity_error([(), path])
        if is_named or lists[path] or not record_lists:
            return path
    if row_lists:
        raise _create_ambiguity_error(list(dict.fromkeys([*row_lists, *record_lists])))
    empty_lists = [path for path, items in lists.items() if not items]
    if len(candidates := [*record_lists, *empty_lists] or list(lists)) > 1 and (record_lists or empty_lists):
        raise _create_ambiguity_error(candidates)
    if record_lists or (len(lists) == 1 and _is_envelope(body, candidates[0])):
        return candidates[0]
    if empty_lists and len(lists) == 1:
        raise _create_ambiguity_error([(), *empty_lists])
    return None


def _find_lists(
    value: dict[str, Any], resource_names: Collection[str], path: BodyPath = (), *, is_entity: bool = False
) -> Iterator[tuple[BodyPath, list[Any]]]:
    """Yield the lists that may hold the rows. In an entity, a list is an attribute unless its name denotes rows."""
    is_entity = is_entity or has_identifier(value)
    for key, item in value.items():
        name = normalize_name(key)
        if name not in resource_names and name in fields.AUXILIARY_LISTS:
            continue
        if isinstance(item, list):
            if not is_entity or name in fields.ROW_LISTS or name in resource_names:
                yield (*path, key), item
        elif isinstance(item, dict) and len(path) + 1 < _MAX_LIST_DEPTH and name not in fields.METADATA_OBJECTS:
            yield from _find_lists(item, resource_names, (*path, key), is_entity=is_entity)


def _find_paginated_lists(value: dict[str, Any], path: BodyPath = ()) -> Iterator[BodyPath]:
    """Yield the lists of objects, at any depth, that have a conventional name or pagination fields next to them."""
    is_paginated = any(fields.is_pagination_name(normalize_name(key)) for key in value)
    for key, item in value.items():
        name = normalize_name(key)
        if name in fields.AUXILIARY_LISTS:
            continue
        if isinstance(item, dict):
            yield from _find_paginated_lists(item, (*path, key))
        elif (
            isinstance(item, list) and item and isinstance(item[0], dict) and (is_paginated or name in fields.ROW_LISTS)
        ):
            yield (*path, key)


def _filter_row_lists(paths: Collection[BodyPath], resource_names: Collection[str]) -> list[BodyPath]:
    """Return the least nested of the paths whose last key is the resource's name or a conventional name for rows."""
    names = {*fields.ROW_LISTS, *resource_names}
    named = [path for path in paths if normalize_name(str(path[-1])) in names]
    depth = min(map(len, named), default=0)
    return [path for path in named if len(path) == depth]


def _get_ancestors(body: Any, path: BodyPath) -> Iterator[tuple[dict[str, Any], str | int]]:
    for key in path:
        yield body, key
        body = body[key]


def _is_inside_entity(body: Any, path: BodyPath) -> bool:
    return any(has_identifier(ancestor) for ancestor, _ in _get_ancestors(body, path))


def _is_envelope(body: Any, path: BodyPath) -> bool:
    """Return whether every field outside `path` describes the response, or one of them describes its pagination."""
    names = {normalize_name(key) for value, child in _get_ancestors(body, path) for key in value if key != child}
    is_paginated = bool(names & {"count", "total", "next"}) or any(map(fields.is_pagination_name, names))
    return not _is_inside_entity(body, path) and (is_paginated or all(map(fields.is_envelope_name, names)))


def _create_ambiguity_error(paths: list[BodyPath]) -> SelectorError:
    return SelectorError(
        f"the location of the rows is ambiguous. Set data_selector to one of: {format_list(map(format_path, paths))}."
    )
