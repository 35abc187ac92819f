"""dlt's private names for `Incremental`. `pyproject.toml` bounds dlt to 1.34.

dlt compares cursor values as Python does, so `"9" > "10"`, and it sorts the hashes of the rows at the cursor after
every batch. Within `use_cursor_filters`, an `Incremental` passes its rows to odp's `CursorFilter` instead. It behaves
as usual in every other context.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from dlt.extract import DltResource
from dlt.extract.incremental import Incremental, IncrementalResourceWrapper
from dlt.extract.items import HintsMeta
from dlt.extract.items_transform import LimitItem

from odp.tasks.dlt.cursor_filter import CursorFilter
from odp.tasks.dlt.cursor_values import subtract_lag


class CursorFilters:
    """The filters of one extraction."""

    def __init__(self, is_append: Callable[[Any], bool], extend_cursor: Callable[[Any, Any], Any]) -> None:
        # Receives a resource's incremental step and its own `Incremental`. Returns that, extended, or None.
        self.extend_cursor = extend_cursor
        # Receives the write disposition that came with a batch as a run-time hint, or None.
        self.is_append = is_append
        self.filters: dict[int, CursorFilter] = {}
        # Every cursor that was bound, by resource name and path, even if no row reached it.
        self.cursors: dict[tuple[str, str], Incremental[Any]] = {}


_active: ContextVar[CursorFilters | None] = ContextVar("cursor_filters", default=None)
_dlt_call, _dlt_bind, _dlt_get_last_value = Incremental.__call__, Incremental.bind, Incremental._get_last_value
_dlt_set_incremental = IncrementalResourceWrapper.set_incremental


@contextmanager
def use_cursor_filters(filters: CursorFilters) -> Iterator[None]:
    token = _active.set(filters)
    try:
        yield
    finally:
        _active.reset(token)


def has_cursor_filters() -> bool:
    return _active.get() is not None


def _bind_incremental(self: Incremental[Any], pipe: Any) -> Any:
    if active := _active.get():
        active.cursors[pipe.name, self.cursor_path] = self
    return _dlt_bind(self, pipe)


def _get_last_value(self: Incremental[Any]) -> Any:
    """Apply `lag` to a Decimal or a numeric string too, which dlt rejects or parses as a date."""
    if _active.get() and self.lag and self.end_value is None and self._current_last_value is None:
        last_value = (self._cached_state or self.get_state())["last_value"]
        lag = -self.lag if self.last_value_func is min else self.lag
        if (start_value := subtract_lag(last_value, lag, self.initial_value)) is not None:
            return start_value
    return _dlt_get_last_value(self)


def _filter_rows(self: Incremental[Any], rows: Any, meta: Any = None) -> Any:
    if not (active := _active.get()) or self.last_value_func not in (max, min) or self._advanced:
        return _dlt_call(self, rows, meta)
    hints = meta.hints if isinstance(meta, HintsMeta) and not meta.create_table_variant else {}
    if (primary_key := hints.get("primary_key")) is not None:
        self.set_deduplication_key(primary_key, from_hints=True)
    if id(self) not in active.filters:
        is_append = active.is_append(hints.get("write_disposition"))
        active.filters[id(self)] = CursorFilter(self, self._cached_state, is_append=is_append)
    cursor_filter = active.filters[id(self)]
    rows = cursor_filter.filter_batch(rows)
    self._current_last_value = self._cached_state["last_value"]
    self.start_out_of_range, self.end_out_of_range = cursor_filter.has_earlier_rows, cursor_filter.has_later_rows
    if self.can_close() and not self._bound_pipe.has_parent:
        self._bound_pipe.close()
    return [] if rows is None and isinstance(meta, HintsMeta) else rows


def _set_incremental(self: IncrementalResourceWrapper, incremental: Any, from_hints: bool = False) -> None:
    """Keep the settings of an `Incremental` that was passed as an argument, which dlt drops if there is a hint."""
    if (active := _active.get()) and incremental is not None and self._from_hints and not from_hints:
        extended = active.extend_cursor(self, incremental)
        incremental, from_hints = extended or incremental, extended is not None
    _dlt_set_incremental(self, incremental, from_hints)


for _name, _method in (("__call__", _filter_rows), ("bind", _bind_incremental), ("_get_last_value", _get_last_value)):
    setattr(Incremental, _name, _method)
IncrementalResourceWrapper.set_incremental = _set_incremental  # type: ignore[method-assign]


def find_own_incremental(resource: DltResource) -> Incremental[Any] | None:
    """Return the `Incremental` that the source gave the resource as a hint or as a parameter's default."""
    step = resource.incremental
    if not isinstance(step, IncrementalResourceWrapper):
        return step
    if step.incremental:
        return step.incremental
    generator = resource._pipe.gen
    parameter = step.get_incremental_arg(inspect.signature(inspect.unwrap(generator))) if callable(generator) else None
    return parameter.default if parameter and isinstance(parameter.default, Incremental) else None


def is_explicit_setting(incremental: Incremental[Any], name: str) -> bool:
    return name in incremental._explicit_fields()


def list_limited_resources(resource: DltResource) -> list[str]:
    """Return the resources in the chain on which `add_limit` was called."""
    pipe, names = resource._pipe, []
    while pipe is not None:
        limit = pipe.get_by_type(LimitItem)
        if isinstance(limit, LimitItem) and (limit.max_items >= 0 or limit.max_time):
            names.append(pipe.name)
        pipe = pipe.parent
    return names
