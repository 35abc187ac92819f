"""Applies the YAML's `cursor` to a dlt resource, and keeps dlt's state across runs and renames."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dlt
from dlt.extract import DltResource, DltSource

from odp.runtime.errors import OdpError
from odp.tasks.dlt import dlt_internals, incremental_internals
from odp.tasks.dlt.incremental_internals import CursorFilters
from odp.tasks.dlt.naming import to_column_name
from odp.tasks.dlt.params import DltParams


@dataclass(frozen=True)
class CursorState:
    """dlt's state after an extraction."""

    # The names of the source and of the resource's chain, by which a later run recognizes a rename.
    names: list[str]
    text: str | None
    cursor: str | None
    # Whether the previous state had no value for one of the cursors.
    is_restarted: bool


def is_same_field(left: str, right: str) -> bool:
    return to_column_name(left.removeprefix("$.")) == to_column_name(right.removeprefix("$."))


def get_cursor_settings(params: DltParams, own: Mapping[str, Any], *, is_append: bool) -> dict[str, Any]:
    """Return what the YAML adds to a source's `own` incremental settings."""
    assert params.cursor
    if (own_path := own.get("cursor_path")) and not is_same_field(own_path, params.cursor):
        raise OdpError(
            f"cursor is {params.cursor}, but the source's own incremental uses {own_path}. Keep one of them."
        )
    settings: dict[str, Any] = {"cursor_path": own_path or params.cursor}
    if params.cursor_lag is not None:
        settings["lag"] = params.cursor_lag
    # A row with no cursor value comes on every run, which only a strategy with a key can accept.
    if "on_cursor_value_missing" not in own and not is_append:
        settings["on_cursor_value_missing"] = "include"
    return settings


def extend_cursor(params: DltParams, resource: DltResource, own: Any, *, is_append: bool) -> Any:
    """Return the resource's `own` incremental, if it has one, with the YAML's cursor settings."""
    own_settings = {"cursor_path": own.cursor_path} if own else {}
    if own and incremental_internals.is_explicit_setting(own, "on_cursor_value_missing"):
        own_settings["on_cursor_value_missing"] = own.on_cursor_value_missing
    settings = get_cursor_settings(params, own_settings, is_append=is_append)
    columns = resource.columns if isinstance(resource.columns, dict) else {}
    path = settings["cursor_path"]
    settings["cursor_path"] = path if path in columns else next((n for n in columns if is_same_field(n, path)), path)
    incremental: Any = dlt.sources.incremental(**settings)
    return own.merge(incremental) if own else incremental


def adapt_source_states(
    states: Mapping[str, Any], names: list[str] | None, source: DltSource, resource: DltResource, *, may_rename: bool
) -> dict[str, Any]:
    """Return the stored states under today's source and resource names. `names` are the stored ones, if known."""
    candidates = [source.name, *(names or ())[:1], *(states if len(states) == 1 else ())]
    state = dict(next((states[name] for name in candidates if name in states), {}))
    resources, chain = dict(state.get("resources", {})), dlt_internals.list_resource_chain(resource)
    old_chain = names[1:] if names else list(resources) if len(resources) == 1 == len(chain) else []
    for old_name, name in zip(old_chain, chain, strict=False):
        # A name that the source still has belongs to another resource, whose cursor says nothing about this one.
        if may_rename and old_name in resources and old_name not in source.resources and name not in resources:
            resources[name] = resources.pop(old_name)
    return {source.name: state | {"resources": resources}} if state else {}


def list_stored_cursors(states: Mapping[str, Any]) -> set[tuple[str, str]]:
    return {
        (name, path)
        for state in states.values()
        for name, resource in state.get("resources", {}).items()
        for path in resource.get("incremental", {})
    }


def collect_cursor_state(
    pipeline: dlt.Pipeline,
    source: DltSource,
    resource: DltResource,
    filters: CursorFilters,
    previous: set[tuple[str, str]],
) -> CursorState:
    """Return the state to store, less the cursors that this extraction did not use. `previous` are the stored ones."""
    states = pipeline.state.get("sources", {})
    active = {key for key, incremental in filters.cursors.items() if incremental.end_value is None}
    for state in states.values():
        for name, resource_state in state.get("resources", {}).items():
            cursors = resource_state.get("incremental", {})
            for path in [path for path in cursors if (name, path) not in active]:
                del cursors[path]
    return CursorState(
        [source.name, *dlt_internals.list_resource_chain(resource)],
        dlt_internals.dump_source_states(states),
        ", ".join(sorted(path for _, path in active)) or None,
        bool(previous) and not (active and active <= previous),
    )


def validate_cursors(params: DltParams, resource: DltResource, filters: CursorFilters, *, is_append: bool) -> None:
    """Reject a cursor that passed rows which were not loaded, or that loads rows again under `append`."""
    limited = incremental_internals.list_limited_resources(resource)
    for (name, path), incremental in filters.cursors.items():
        if incremental.end_value is not None:
            continue
        if transform := params.find_window_transform():
            raise OdpError(f"with {transform}, the cursor {path} would pass rows that were not loaded. Remove it.")
        if limited and incremental.row_order != "asc":
            raise OdpError(
                f"with add_limit on {limited[0]}, the cursor {path} would pass rows that were not loaded. "
                'Remove the limit, or have the source sort its rows and declare row_order="asc".'
            )
        if is_append and (incremental.lag or incremental.on_cursor_value_missing == "include"):
            setting = "lag" if incremental.lag else 'on_cursor_value_missing="include"'
            raise OdpError(
                f"the cursor {path} of {name} has {setting}, so append would add the same rows on every run. "
                "Use strategy: merge with a unique_key."
            )
    for cursor_filter in filters.filters.values():
        if name := cursor_filter.boundary.find_removed_field() or "":
            raise OdpError(
                f"the rows at the cursor no longer have the field {name}, so append cannot tell which of them are "
                "loaded. Restore the field until the cursor has moved, or name the asset with --full-refresh."
            )
        if cursor_filter.has_rows and not cursor_filter.has_field and cursor_filter.state["last_value"] is None:
            raise OdpError(f"no row has the field {cursor_filter.incremental.cursor_path}. Correct the cursor's name.")
