"""Selects the rows in a cursor's range, comparing by type, and advances the cursor to the last of them."""

from collections.abc import Iterable
from typing import Any

from dlt.common.jsonpath import compile_path, extract_simple_field_name, find_values
from dlt.extract.incremental import Incremental

from odp.runtime.errors import OdpError
from odp.tasks.dlt.boundary_rows import BoundaryRows
from odp.tasks.dlt.cursor_values import CursorKey, compare_keys, create_cursor_key
from odp.tasks.dlt.naming import format_column_name, to_column_name
from odp.tasks.frames import is_frame, to_arrow_table

_MISSING = object()


class CursorFilter:
    """`state` is dlt's state for the cursor, which this updates after each batch.

    With `is_append`, a row at the stored cursor passes only if it was not loaded before.
    """

    def __init__(self, incremental: Incremental[Any], state: Any, *, is_append: bool) -> None:
        self.incremental, self.state = incremental, state
        self.boundary = BoundaryRows(state, lambda: incremental.primary_key)
        self._tracks_boundary = is_append and incremental.range_start == "closed"
        if not self._tracks_boundary:
            self.boundary.clear_rows()
        self.has_earlier_rows = self.has_later_rows = False
        # Whether a row reached the filter, and whether one had the cursor's field.
        self.has_rows = self.has_field = False
        self._direction = -1 if incremental.last_value_func is min else 1
        self._start, self._end, self._last = (
            None if value is None else create_cursor_key(value)
            for value in (incremental.start_value, incremental.end_value, state["last_value"])
        )
        state["start_value"] = state["last_value"]
        self._path = compile_path(incremental.cursor_path)
        self._field = extract_simple_field_name(self._path)
        # The keys that lead to the field, if `cursor_path` gives its column name instead of the source's spelling.
        self._keys: tuple[str, ...] | None = None

    def filter_batch(self, batch: Any) -> Any:
        """Return the batch's new rows in the batch's form, or None if there are none."""
        items = batch if isinstance(batch, list) else [batch]
        if items and is_frame(items[0]):
            selected = [table for item in items if len(table := self._filter_table(to_arrow_table(item)))]
        else:
            selected = self._filter_rows([item for item in items if item is not None])
        return (selected if isinstance(batch, list) else selected[0]) if selected else None

    def _filter_rows(self, rows: list[Any]) -> list[Any]:
        self.has_rows |= bool(rows)
        selected, last_rows = [], list[Any]()
        previous_value, key, position = _MISSING, None, 0
        for row in rows:
            if (value := self._get_value(row)) is None:
                if self._includes_null():
                    selected.append(row)
                continue
            if value != previous_value:
                previous_value, position = value, self._locate_key(key := create_cursor_key(value))
                order = self._advance_cursor(key) if position >= 0 else -1
                if order > 0:
                    last_rows.clear()
            if position > 0 or (position == 0 and not self._is_loaded(row)):
                selected.append(row)
                if order >= 0:
                    last_rows.append(row)
        self._record_rows(last_rows)
        return selected

    def _filter_table(self, table: Any) -> Any:
        import pyarrow
        from pyarrow import compute

        if not len(table):
            return table
        self.has_rows, name = True, self.incremental.cursor_path
        names = [other for other in table.column_names if to_column_name(other) == to_column_name(name)]
        if not names:
            return table if self._includes_null() else table[:0]
        self.has_field, column = True, table[name if name in names else names[0]]
        if pyarrow.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pyarrow.types.is_floating(column.type):
            column = compute.if_else(compute.is_nan(column), None, column)
        mask = compute.or_(column.is_valid(), bool(column.null_count) and self._includes_null())
        values = compute.unique(column).drop_null()
        is_text = pyarrow.types.is_string(column.type) or pyarrow.types.is_large_string(column.type)
        if len(values) and not is_text:
            # If both extremes are inside the range, then so is every value, and only they reach Python.
            extremes = pyarrow.array([compute.min(values), compute.max(values)], values.type)
            if all(self._locate_key(create_cursor_key(value)) > 0 for value in extremes.to_pylist()):
                values = extremes
        excluded, at_start, at_last = [], [], list[int]()
        for index, key in enumerate(map(create_cursor_key, values.to_pylist())):
            if (position := self._locate_key(key)) < 0:
                excluded.append(index)
                continue
            at_start += [index] * (position == 0)
            if (order := self._advance_cursor(key)) >= 0:
                at_last = [index] if order else [*at_last, index]

        def select_values(indexes: list[int]) -> Any:
            return compute.is_in(column, values.take(pyarrow.array(indexes, pyarrow.int64()))).combine_chunks()

        column = pyarrow.chunked_array(column)
        mask = compute.and_not(pyarrow.chunked_array(mask).combine_chunks(), select_values(excluded))
        if at_start and self._tracks_boundary and self.boundary:
            is_new = [not self._is_loaded(row) for row in table.filter(select_values(at_start)).to_pylist()]
            mask = compute.replace_with_mask(mask, select_values(at_start), pyarrow.array(is_new, pyarrow.bool_()))
        if self._tracks_boundary:
            self._record_rows(table.filter(compute.and_(mask, select_values(at_last))).to_pylist())
        return table.filter(mask)

    def _get_value(self, row: Any) -> Any:
        value = _MISSING
        if self._field is None:
            value = next(iter(find_values(self._path, row)), _MISSING)
        else:
            value = row.get(self._field, _MISSING) if isinstance(row, dict) else getattr(row, self._field, _MISSING)
        if value is _MISSING:
            self._keys = self._keys or _find_keys(row, to_column_name(self.incremental.cursor_path))
            value = row if self._keys else _MISSING
            for key in self._keys or ():
                value = value.get(key, _MISSING) if isinstance(value, dict) else _MISSING
        self.has_field |= value is not _MISSING
        return None if value is _MISSING or value != value else value

    def _includes_null(self) -> bool:
        if self.incremental.on_cursor_value_missing == "raise":
            raise OdpError(
                f"a row has no value for the cursor {self.incremental.cursor_path}, so odp cannot tell whether it is "
                "new. Correct the cursor's name, or use a strategy with a unique_key."
            )
        return self.incremental.on_cursor_value_missing == "include"

    def _locate_key(self, key: CursorKey) -> int:
        """Return -1 for a key outside the range, 0 for one at its start, and 1 for any other."""
        if self._end:
            order = compare_keys(key, self._end) * self._direction
            if order > 0 or (order == 0 and self.incremental.range_end == "open"):
                self.has_later_rows = True
                return -1
        order = compare_keys(key, self._start) * self._direction if self._start else 1
        if order < 0 or (order == 0 and self.incremental.range_start == "open"):
            self.has_earlier_rows = True
            return -1
        return order

    def _advance_cursor(self, key: CursorKey) -> int:
        """Move the cursor to the key if that is later, and return the key's order relative to the previous cursor."""
        order = compare_keys(key, self._last) * self._direction if self._last else 1
        if order > 0:
            self._last = key
            self.state["last_value"] = key.value
            self.boundary.clear_rows()
        return order

    def _is_loaded(self, row: Any) -> bool:
        return self._tracks_boundary and bool(self.boundary) and self.boundary.is_loaded(row)

    def _record_rows(self, rows: Iterable[Any]) -> None:
        if self._tracks_boundary:
            self.boundary.add_rows(rows)


def _find_keys(value: Any, column: str, prefix: tuple[str, ...] = ()) -> tuple[str, ...] | None:
    """Return the keys of the field, at any depth of objects, that becomes the named column."""
    for key, item in value.items() if isinstance(value, dict) else ():
        name = format_column_name(keys := (*prefix, str(key)))
        if name == column:
            return keys
        if column.startswith(name) and (nested_keys := _find_keys(item, column, keys)):
            return nested_keys
    return None
