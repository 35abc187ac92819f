"""Builds the dlt source for a harvest's params, with one resource selected and the YAML's hints applied."""

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dlt
from dlt.common.schema.utils import normalize_schema_name
from dlt.extract import DltResource, DltSource

from odp.runtime.errors import OdpError, format_suggestion
from odp.tasks import user_code
from odp.tasks.base import Step
from odp.tasks.dlt import dlt_internals, sql_internals  # noqa: F401 - a source_module may call sql_table
from odp.tasks.dlt.cursors import extend_cursor, get_cursor_settings
from odp.tasks.dlt.incremental_internals import CursorFilters, find_own_incremental
from odp.tasks.dlt.naming import find_source_name
from odp.tasks.dlt.params import DltParams
from odp.tasks.dlt.transforms import add_transforms

if TYPE_CHECKING:
    from odp.tasks.dlt.sql_source import TextColumns

_REST_SOURCE_OPTIONS = ("name", "section", "max_table_nesting", "root_key", "schema_contract", "parallelized")
_HINT_RUN_PARAMS = ("write_disposition", "primary_key", "merge_key", "columns", "schema_contract")


@dataclass(frozen=True)
class SelectedResource:
    params: DltParams
    source: DltSource
    resource: DltResource
    text_columns: TextColumns | None

    def is_append(self, runtime_disposition: Any = None) -> bool:
        return _is_append(self.params, runtime_disposition or self.resource.write_disposition)

    def extend_cursor(self, step: Any, own: Any) -> Any:
        # A REST endpoint gets the YAML's cursor as part of its configuration.
        if step is not self.resource.incremental or not self.params.cursor or self.params.source == "rest_api":
            return None
        return extend_cursor(self.params, self.resource, own, is_append=self.is_append())

    def create_cursor_filters(self) -> CursorFilters:
        return CursorFilters(self.is_append, self.extend_cursor)


def open_source(params: DltParams, step: Step, pipeline: dlt.Pipeline, *, is_external: bool) -> SelectedResource:
    name, text_columns = params.get_resource_name(step.key), None
    step.settings.scope.add_directory(step.settings.path(step.settings.dlt.project_dir))
    if params.source == "sql_database":
        from odp.tasks.dlt.sql_source import TextColumns, create_sql_resource

        text_columns = None if is_external else TextColumns()
        source: Any = create_sql_resource(params.source_params, name, text_columns)
    elif params.source == "rest_api":
        source = _create_rest_source(params, name)
    else:
        source = _load_source_module(params, name)
    if isinstance(source, DltResource):
        schema = dlt.Schema(pipeline.default_schema_name or normalize_schema_name(pipeline.pipeline_name))
        name = source.name
        source = DltSource(schema, source.section or pipeline.pipeline_name, [source.with_name(name)])
    elif resource_name := find_source_name(name, list(source.resources)):
        name, source = resource_name, source.with_resources(resource_name)
    else:
        raise OdpError(f"the source has no resource {name}. {format_suggestion(name, source.resources)} Set resource.")
    resource = source.resources[name]
    resource.apply_hints(**{key: params.run_params[key] for key in _HINT_RUN_PARAMS if key in params.run_params})
    selected = SelectedResource(params, source, resource, text_columns)
    resource.apply_hints(incremental=selected.extend_cursor(resource.incremental, find_own_incremental(resource)))
    add_transforms(resource, params.transforms)
    return selected


def _is_append(params: DltParams, disposition: Any) -> bool:
    disposition = disposition.get("disposition") if isinstance(disposition, dict) else disposition
    if params.strategy:
        return params.strategy == "append"
    return dlt_internals.is_declared_disposition(disposition) and disposition == "append"


def _load_source_module(params: DltParams, name: str) -> DltSource | DltResource:
    reference = params.source_module or ""
    dlt_internals.reload_if_imported_earlier(user_code.split_reference(reference)[0])
    source = user_code.load_reference(reference)
    if isinstance(source, DltSource):
        source = source.clone()
    elif not isinstance(source, DltResource) or not source.args_bound:
        return _wrap_source(source(**params.source_params), name)
    if params.source_params:
        raise OdpError(f"{reference} already has its arguments, so source_params has no effect. Remove it.")
    return _wrap_source(source, name)


def _wrap_source(source: Any, name: str) -> DltSource | DltResource:
    return source if isinstance(source, DltSource | DltResource) else dlt.resource(source, name=name)


def _create_rest_source(params: DltParams, name: str) -> DltSource:
    from odp.tasks.dlt.rest import create_rest_source

    source_params = copy.deepcopy(params.source_params)
    options = {key: source_params.pop(key) for key in _REST_SOURCE_OPTIONS if key in source_params}
    config = source_params.get("config", source_params)
    for index, entry in enumerate(config["resources"]):
        entry = config["resources"][index] = {"name": entry} if isinstance(entry, str) else entry
        endpoint: Any = entry.get("endpoint", {})
        entry["endpoint"] = endpoint = {"path": endpoint} if isinstance(endpoint, str) else endpoint
        if entry.get("name") == name and params.cursor:
            _apply_rest_cursor(params, endpoint, config.get("resource_defaults", {}).get("endpoint", {}))
    return create_rest_source(config, options)


def _apply_rest_cursor(params: DltParams, endpoint: dict[str, Any], defaults: dict[str, Any]) -> None:
    """Extend the endpoint's incremental settings, which may be in a request parameter or in `resource_defaults`."""
    is_append = _is_append(params, params.run_params.get("write_disposition"))
    for name, value in (defaults.get("params", {}) | endpoint.get("params", {})).items():
        if isinstance(value, dict) and value.get("type") == "incremental":
            endpoint.setdefault("params", {})[name] = value | get_cursor_settings(params, value, is_append=is_append)
            return
    own = endpoint.get("incremental") or defaults.get("incremental") or {}
    endpoint["incremental"] = own | get_cursor_settings(params, own, is_append=is_append)
