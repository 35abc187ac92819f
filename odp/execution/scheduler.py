"""Executes the runs of a plan in order, and passes each asset's result to the sinks."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from odp.compiler.manifest import Manifest
from odp.execution.fingerprints import compute_fingerprint, is_unchanged
from odp.execution.plan import PlannedRun, RunPlan
from odp.execution.publications import read_parent_metadata
from odp.execution.results import AssetResult, ResultSink, Status
from odp.execution.template_values import RunValues

# Executes a run's assets, parents first, and yields each result. It omits the descendants of an unsuccessful asset.
type RunExecutor = Callable[[PlannedRun], Iterable[AssetResult]]


def execute_plan(
    manifest: Manifest, plan: RunPlan, execute_run: RunExecutor, sinks: Sequence[ResultSink]
) -> list[AssetResult]:
    """Return a result for each asset of each run, in plan order."""
    all_results: list[AssetResult] = []
    unsuccessful_keys: set[str] = set()
    for run in plan.runs:
        results: dict[str, AssetResult] = {}
        for result in _iterate_results(manifest, plan, run, execute_run, unsuccessful_keys):
            results[result.key] = result
            for sink in sinks:
                sink.report_result(result)
        all_results += (results[key] for key in run.keys)
        unsuccessful_keys |= {key for key, result in results.items() if not result.is_success}
    return all_results


def _iterate_results(
    manifest: Manifest, plan: RunPlan, run: PlannedRun, execute_run: RunExecutor, unsuccessful_keys: set[str]
) -> Iterable[AssetResult]:
    assets = manifest.project.assets

    def create_result(key: str, status: Status) -> AssetResult:
        return AssetResult(key=key, partition_key=run.get_partition_key(assets[key]), status=status)

    skipped_keys = set() if plan.options.checks_only else unsuccessful_keys.difference(run.keys)
    for key in run.keys:
        if skipped_keys.intersection(assets[key].parents):
            skipped_keys.add(key)
    unchanged_keys = _find_unchanged_keys(manifest, run) if plan.only_changed else set()
    unchanged_keys -= {*skipped_keys, *plan.options.accept}
    yield from (create_result(key, "unchanged") for key in run.keys if key in unchanged_keys)
    pending_keys = dict.fromkeys(key for key in run.keys if key not in unchanged_keys)
    if executed_keys := [key for key in pending_keys if key not in skipped_keys]:
        for result in execute_run(PlannedRun(executed_keys, run.partition)):
            pending_keys.pop(result.key, None)
            yield result
    yield from (create_result(key, "skipped") for key in pending_keys)


def _find_unchanged_keys(manifest: Manifest, run: PlannedRun) -> set[str]:
    """Return the assets whose fingerprint matches the stored one, and whose parents in `run` are unchanged too."""
    project, catalog, selected_keys = manifest.project, manifest.catalog, set(run.keys)
    unchanged_keys: set[str] = set()
    for asset in project.sort_assets(run.keys):
        if selected_keys.intersection(asset.parents) <= unchanged_keys:
            read_metadata = partial(read_parent_metadata, catalog, asset, run.partition)
            values = RunValues(project, asset, partition=run.partition, read_parent_metadata=read_metadata)
            fingerprint = compute_fingerprint(project, catalog, asset, values)
            if is_unchanged(project, catalog, asset, run.get_partition_key(asset) or "", fingerprint):
                unchanged_keys.add(asset.key)
    return unchanged_keys
