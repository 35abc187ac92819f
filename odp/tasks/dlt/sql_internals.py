"""dlt's private names for `sql_table`, which a `source_module` may call too. `pyproject.toml` bounds dlt to 1.34."""

import inspect
from typing import Any

import sqlalchemy
from dlt.sources.sql_database import helpers, sql_table

from odp.tasks.dlt.cursor_values import create_cursor_key
from odp.tasks.dlt.dlt_internals import DEFAULT_DISPOSITION
from odp.tasks.dlt.incremental_internals import has_cursor_filters

_MICROSECONDS_PER_DAY, _JULIAN_DAY_OF_EPOCH = 86_400_000_000, 2440587.5
_dlt_make_query = helpers.BaseTableLoader._make_query


class CastToText(sqlalchemy.Text):
    def column_expression(self, column: Any) -> Any:
        return sqlalchemy.cast(column, sqlalchemy.Text)


class NumericAsText(CastToText):
    def bind_expression(self, value: Any) -> Any:
        return sqlalchemy.cast(sqlalchemy.cast(value, sqlalchemy.Text), sqlalchemy.Numeric)


def _make_query(self: Any) -> Any:
    """Widen a cursor condition that the database would evaluate on text. `CursorFilter` then selects the rows."""
    incremental = self.incremental
    if not (has_cursor_filters() and incremental) or incremental.start_value is None:
        return _dlt_make_query(self)
    column, key = self.cursor_column, create_cursor_key(incremental.start_value)
    is_text = isinstance(column.type, sqlalchemy.String) and not isinstance(column.type, NumericAsText)
    is_sqlite_time = self.engine.dialect.name == "sqlite" and key.kind == "time"
    if not (is_sqlite_time or (is_text and key.kind != "text")):
        return _dlt_make_query(self)
    # The rows no longer come in the cursor's order, so extraction must not stop at the first one out of range.
    incremental.row_order = None
    if not is_sqlite_time or incremental.last_value_func is not max:
        return self.table.select()
    # julianday() keeps milliseconds, so the bound is a second early. It is NULL for text that it cannot parse.
    start_day = float(key.order - 1_000_000) / _MICROSECONDS_PER_DAY + _JULIAN_DAY_OF_EPOCH
    day = sqlalchemy.func.coalesce(sqlalchemy.func.julianday(column), start_day)
    return self.table.select().where(day >= start_day)


def _mark_default_disposition() -> None:
    """`sql_table` has its own default of `append`, which would count as a declared disposition."""
    function: Any = inspect.unwrap(sql_table._pipe.gen)  # type: ignore[arg-type]

    def mark_append(values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(DEFAULT_DISPOSITION if value == "append" else value for value in values)

    # It is both the parameter's default and a literal that replaces the None which dlt's configuration injects.
    function.__defaults__ = mark_append(function.__defaults__)
    function.__code__ = function.__code__.replace(co_consts=mark_append(function.__code__.co_consts))


helpers.BaseTableLoader._make_query = _make_query  # type: ignore[method-assign]
_mark_default_disposition()
