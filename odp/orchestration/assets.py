"""Each asset as one Dagster op, which calls `execute_asset` and converts the result to Dagster's events."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dagster

from odp.compiler.manifest import Manifest
from odp.compiler.project import Asset
from odp.execution.attempt import RunContext
from odp.execution.publications import read_parent_metadata
from odp.execution.refresh import RefreshMode, get_unnamed_refresh_mode
from odp.execution.results import AssetResult, format_check_failures
from odp.execution.runner import check_asset, execute_asset
from odp.execution.template_values import RunValues
from odp.orchestration.metadata import create_check_result, render_asset_metadata
from odp.orchestration.partitions import get_partition
from odp.orchestration.resources import get_dagster_resource_keys, get_resources
from odp.orchestration.result_events import SEND_RESULTS_TAG, send_result
from odp.orchestration.run_locks import exit_with_parent_process
from odp.orchestration.specs import create_asset_spec, create_check_specs, to_asset_key
from odp.runtime.secrets import redact_text
from odp.storage import cache
from odp.tasks.base import Partition

CHANGED_TAG, FULL_REFRESH_TAG, ACCEPT_TAG = "odp/only_changed", "odp/full_refresh", "odp/accept"
LOSSLESS_REFRESH_TAG = "odp/lossless_refresh"

type ResultCallback = Callable[[AssetResult], None]


def get_op_name(key: str) -> str:
    """Return a valid Dagster name that is unique to `key`."""
    name = key.replace("/", "__")
    is_unique = "/" in key and re.fullmatch(r"[A-Za-z0-9]+([/_][A-Za-z0-9]+)+", key)
    return name if is_unique else f"{name.replace('-', '_')}_{cache.compute_hash(key)[:4]}"


def create_asset_definition(manifest: Manifest, asset: Asset, on_result: ResultCallback | None = None) -> Any:
    spec = create_asset_spec(manifest.project, asset)
    if not asset.is_runnable:
        return spec
    # `execute_asset` retries errors. Only Dagster can retry a step whose process was killed.
    retries = None if manifest.is_single_process else asset.entry.retries

    def execute_op(context: dagster.AssetExecutionContext) -> Any:
        result = _execute_step(manifest, asset, context)
        if on_result:
            on_result(result)
        elif SEND_RESULTS_TAG in context.run.tags:
            send_result(context, result)
        yield from _iterate_events(asset, result, context)

    return dagster.multi_asset(
        name=get_op_name(asset.key),
        specs=[spec],
        check_specs=create_check_specs(asset),
        can_subset=True,
        retry_policy=dagster.RetryPolicy(retries.max_retries, retries.delay) if retries else None,
        required_resource_keys=get_dagster_resource_keys(manifest.project, asset.task.required_resources),
    )(execute_op)


def _execute_step(manifest: Manifest, asset: Asset, context: Any) -> AssetResult:
    if manifest.project.settings.options.execution.executor == "multiprocess":
        exit_with_parent_process()
    run_context = _create_run_context(manifest, asset, context)
    try:
        if context.selected_asset_keys:
            return execute_asset(run_context)
        return check_asset(run_context, {key.name for key in context.selected_asset_check_keys})
    finally:
        if not manifest.is_single_process:
            manifest.catalog.release_locks()
            manifest.project.settings.scope.cache.write_file()


def _iterate_events(asset: Asset, result: AssetResult, context: Any) -> Iterator[Any]:
    if context.selected_asset_keys and result.is_success:
        yield dagster.MaterializeResult(
            asset_key=to_asset_key(asset.key),
            metadata=render_asset_metadata(asset, result),
            data_version=dagster.DataVersion(result.data_version) if result.data_version else None,
        )
    selected_names = {key.name for key in context.selected_asset_check_keys}
    yield from (create_check_result(asset, suite) for suite in result.suite_results if suite.name in selected_names)
    if not result.is_success:
        failures = format_check_failures([suite for suite in result.suite_results if suite.blocks])
        description = result.message or "\n".join([f"{asset.key} failed its checks:", *failures])
        raise dagster.Failure(description, {"odp/status": result.status}, allow_retries=False)


def _create_run_context(manifest: Manifest, asset: Asset, context: Any) -> RunContext:
    project, run, partition = manifest.project, context.run, _get_run_partition(manifest, asset, context)

    def read_metadata(parent: Asset) -> Mapping[str, Any] | None:
        stored = read_parent_metadata(manifest.catalog, asset, partition, parent)
        return _fetch_materialization_metadata(asset, parent, context) if stored is None else stored

    sensor_config = run.run_config.get("resources", {}).get("sensor_context", {}).get("config", {})
    refresh: RefreshMode = "none"
    if asset.key in json.loads(run.tags.get(FULL_REFRESH_TAG, "[]")):
        refresh = "requested"
    elif asset.key in json.loads(run.tags.get(LOSSLESS_REFRESH_TAG, "[]")):
        refresh = get_unnamed_refresh_mode(project, asset)
    return RunContext(
        manifest.catalog,
        RunValues(project, asset, run.run_id, partition, sensor_config.get("sensor_context_config", {}), read_metadata),
        root_run_id=run.root_run_id or run.run_id,
        job_name=run.job_name,
        only_changed=run.tags.get(CHANGED_TAG) == "true",
        refresh=refresh,
        accept=asset.key in json.loads(run.tags.get(ACCEPT_TAG, "[]")),
        log=lambda line: context.log.info(redact_text(line)),
        dagster_context=context,
        resources=get_resources(project, manifest.catalog, context, asset.task.required_resources),
    )


def _get_run_partition(manifest: Manifest, asset: Asset, context: Any) -> Partition | None:
    if not context.has_partition_key:
        return None
    job_partitionings = (
        other.partitioning
        for other in manifest.project.assets.values()
        if other.partitioning and context.job_def.asset_layer.has(to_asset_key(other.key))
    )
    return get_partition(asset.partitioning or next(job_partitionings, None), context.partition_key)


def _fetch_materialization_metadata(asset: Asset, parent: Asset, context: Any) -> Mapping[str, Any] | None:
    """Return the metadata of a parent with no stored publication: it is external, or an earlier release wrote it."""
    parent_key, partition_keys = to_asset_key(parent.key), None
    if parent.partitioning and asset.partitioning and context.has_partition_key:
        input_names = {key: name for name, key in context.assets_def.keys_by_input_name.items()}
        is_parent = parent_key in input_names
        partition_keys = (
            context.asset_partition_keys_for_input(input_names[parent_key]) if is_parent else [context.partition_key]
        )
    records_filter = dagster.AssetRecordsFilter(parent_key, asset_partitions=partition_keys)
    if not (records := context.instance.fetch_materializations(records_filter, limit=1).records):
        return None
    return {name: value.value for name, value in records[0].asset_materialization.metadata.items()}
