"""A harvest into an external destination, where dlt does the whole load and keeps its state."""

from typing import Any

import dlt
from dlt.common.destination.utils import resolve_merge_strategy

from odp.runtime.errors import OdpError
from odp.sql.identifiers import TableId
from odp.state.compatibility import IncompatibleWriteError, find_settings_conflict
from odp.state.models import WriteSettings
from odp.tasks.base import ExternalLoad, Step
from odp.tasks.dlt import cursors, dlt_internals
from odp.tasks.dlt.incremental_internals import use_cursor_filters
from odp.tasks.dlt.naming import to_snake_case
from odp.tasks.dlt.number_precision import PrecisionMonitor
from odp.tasks.dlt.params import DltParams
from odp.tasks.dlt.sources import SelectedResource, open_source

# `open_source` applies the others to the resource.
_EXTRACT_PARAMS = ("table_name", "table_format", "loader_file_format", "refresh")


def load_to_destination(params: DltParams, step: Step, table: TableId) -> ExternalLoad:
    if not (factory := getattr(dlt.destinations, params.destination or "", None)):
        raise OdpError(f"dlt has no destination {params.destination}.")
    arguments = {
        "credentials" if key == "database" and params.destination == "duckdb" else key: value
        for key, value in params.destination_params.items()
    }
    # The destination stores dlt's state under the pipeline's name, so a renamed asset keeps its first one.
    suffix = f"__{to_snake_case(step.partition.key)}" if step.partition else ""
    pipeline_name = step.checkpoint.get("pipeline_name") or step.key.replace("/", "__") + suffix
    settings: dict[str, Any] = {
        "pipelines_dir": str(step.get_temporary_directory() / "dlt"),
        "pipeline_name": pipeline_name,
        "dataset_name": table.schema,
    }
    pipeline = dlt.pipeline(destination=factory(**arguments), **settings | params.pipeline_params)
    try:
        load = _run_pipeline(params, step, table, pipeline)
    finally:
        pipeline.deactivate()
    if params.destination == "filesystem":
        bucket_url = str(arguments.get("bucket_url", "")).rstrip("/")
        load.metadata["destination_file_uri"] = f"{bucket_url}/{table.schema}/{table.name}"
    return load


def _run_pipeline(params: DltParams, step: Step, table: TableId, pipeline: dlt.Pipeline) -> ExternalLoad:
    pipeline.sync_destination()
    selected = open_source(params, step, pipeline, is_external=True)
    source, resource = selected.source, selected.resource
    _apply_strategy(selected)
    resource.add_map((monitor := PrecisionMonitor()).inspect_row)
    states = cursors.adapt_source_states(
        {} if step.full_refresh else pipeline.state.get("sources", {}),
        step.checkpoint.get("names"),
        source,
        resource,
        may_rename=params.source is None,
    )
    previous_cursors = cursors.list_stored_cursors(states)
    dlt_internals.set_source_states(pipeline, states)
    options: dict[str, Any] = {"table_name": table.name}
    options |= {key: params.run_params[key] for key in _EXTRACT_PARAMS if key in params.run_params}
    if step.full_refresh and step.partition:
        raise OdpError(
            "--full-refresh of one partition would drop the whole external table. Drop it yourself, then backfill."
        )
    if step.full_refresh:
        options["refresh"] = "drop_resources"
    with use_cursor_filters(filters := selected.create_cursor_filters()):
        pipeline.extract(source, **options)
    state = cursors.collect_cursor_state(pipeline, source, resource, filters, previous_cursors)
    settings = _describe_load(selected, pipeline, options["table_name"], state, is_partitioned=bool(step.partition))
    if settings.strategy != "replace":
        cursors.validate_cursors(params, resource, filters, is_append=settings.strategy == "append")
    if step.write_settings and not step.full_refresh:
        cause = find_settings_conflict(step.write_settings, settings, is_restarted=state.is_restarted)
        if step.write_settings.unique_key != settings.unique_key and step.write_settings.strategy != "replace":
            cause = cause or "unique_key changed, which would overwrite or duplicate stored rows"
        if cause:
            raise IncompatibleWriteError(step.key, cause, is_partitioned=False)
    row_counts = pipeline.normalize().row_counts
    monitor.validate_schema(pipeline.schemas[source.name], pipeline.destination.capabilities().decimal_precision[1])
    pipeline.load()
    metadata = {"destination_table_id": table, "rows_loaded": row_counts.get(to_snake_case(table.name), 0)}
    return ExternalLoad(metadata, settings, {"pipeline_name": pipeline.pipeline_name, "names": state.names})


def _apply_strategy(selected: SelectedResource) -> None:
    """Translate the YAML's strategy and keys to dlt's hints."""
    params, resource = selected.params, selected.resource
    disposition: Any = {"delete_insert": "merge"}.get(str(params.strategy), params.strategy)
    key_hint = "merge_key" if params.strategy == "delete_insert" else "primary_key"
    key = params.unique_key
    if params.strategy == "scd2":
        disposition = {"disposition": "merge", "strategy": "scd2"}
        if params.row_version:
            disposition["row_version_column_name"] = params.row_version[0]
        # dlt closes every row that a batch lacks, unless a merge_key limits that to the batch's keys.
        if not params.close_missing:
            columns = resource.compute_table_schema().get("columns", {})
            key, key_hint = key or [name for name, hints in columns.items() if hints.get("primary_key")], "merge_key"
            if not key:
                raise OdpError("strategy scd2 needs unique_key, since the source declares no primary key.")
    elif not disposition and not dlt_internals.is_declared_disposition(resource.write_disposition):
        disposition = "replace"
    hints: dict[str, Any] = {"write_disposition": disposition, key_hint: key or None}
    if params.updated_at:
        hints["columns"] = {params.updated_at: {"dedup_sort": "desc"}}
    resource.apply_hints(**hints)


def _describe_load(
    selected: SelectedResource,
    pipeline: dlt.Pipeline,
    table_name: str,
    state: cursors.CursorState,
    *,
    is_partitioned: bool,
) -> WriteSettings:
    """Return how dlt will write the extracted rows, or raise if it would fall back to another disposition."""
    schema, resource = pipeline.schemas[selected.source.name], selected.resource
    table: Any = schema.tables.get(schema.naming.normalize_tables_path(table_name)) or resource.compute_table_schema()
    columns, strategy = table.get("columns", {}), str(table["write_disposition"])
    key = sorted(name.lower() for name, hints in columns.items() if hints.get("primary_key") or hints.get("merge_key"))
    if strategy == "merge":
        merge_strategy = resolve_merge_strategy(
            {table["name"]: table}, table, pipeline.destination.capabilities(), is_prepared=True
        )
        if merge_strategy is None:
            raise OdpError(
                f"the destination {selected.params.destination} cannot merge, so dlt would append every row again. "
                "Use append with a cursor, or set a table_format that can merge in run_params."
            )
        if merge_strategy == "scd2":
            strategy = "scd2"
        elif not key:
            raise OdpError("strategy merge needs unique_key, since the source declares no primary key.")
        deletes_missing = merge_strategy in ("scd2", "cdc") and not any(h.get("merge_key") for h in columns.values())
        if deletes_missing and (state.cursor or is_partitioned):
            raise OdpError(
                f"a batch holds only some keys, and dlt's {merge_strategy} would close or delete all the others. "
                "Set strategy and unique_key."
            )
    is_increment = strategy != "replace" and state.text
    return WriteSettings(
        strategy=strategy,
        unique_key=[] if strategy in ("replace", "append") else key,
        source="dlt" if is_increment else None,
        cursor=state.cursor if is_increment else None,
    )
