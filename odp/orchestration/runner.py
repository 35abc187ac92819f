"""Executes the runs of a plan as Dagster runs."""

import json
import logging
import os
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dagster
import yaml
from filelock import FileLock
from sqlalchemy.exc import DBAPIError

from odp.compiler.manifest import Manifest
from odp.config.settings import Settings
from odp.execution.plan import PlannedRun, RunPlan
from odp.execution.results import AssetResult, ResultSink
from odp.orchestration import dagster_internals
from odp.orchestration.assets import ACCEPT_TAG, CHANGED_TAG, FULL_REFRESH_TAG, LOSSLESS_REFRESH_TAG, get_op_name
from odp.orchestration.automation import create_job_definition
from odp.orchestration.definitions import create_definitions, create_subset_definitions
from odp.orchestration.result_events import SEND_RESULTS_TAG, ResultReceiver
from odp.orchestration.run_locks import fail_killed_runs, hold_run_lock
from odp.orchestration.specs import to_asset_key
from odp.runtime.errors import InvalidCommand, OdpError
from odp.runtime.secrets import redact_text


@contextmanager
def open_instance(settings: Settings) -> Iterator[dagster.DagsterInstance]:
    """Open the run history that `dagster dev` shows for this project. A storage error becomes an `OdpError`."""
    try:
        with _create_instance(settings) as instance:
            fail_killed_runs(settings, instance)
            yield instance
    except (DBAPIError, sqlite3.Error) as error:
        raise OdpError(_format_storage_error(error)) from error


def _format_storage_error(error: BaseException) -> str:
    cause = error.orig if isinstance(error, DBAPIError) else error
    return (
        f"Dagster cannot write its run history: {str(cause).strip()}. "
        "Check the free disk space and the storage in dagster.yaml, then run again."
    )


def _create_instance(settings: Settings) -> dagster.DagsterInstance:
    directory, config_path = settings.home / "dagster", settings.root / "dagster.yaml"
    directory.mkdir(parents=True, exist_ok=True)
    # Two processes that create Dagster's SQLite files at once can both fail.
    with FileLock(directory / "lock", poll_interval=0.01):
        try:
            if os.environ.get("DAGSTER_HOME"):
                return dagster.DagsterInstance.get()
            config = yaml.load(config_path.read_bytes(), yaml.CSafeLoader) if config_path.exists() else None
            overrides = {"telemetry": {"enabled": False}, **(config or {})}
            return dagster.DagsterInstance.local_temp(str(directory), overrides)
        except (dagster.DagsterError, yaml.YAMLError, TypeError) as error:
            raise InvalidCommand(f"Dagster cannot use its dagster.yaml: {error}") from error


class DagsterRunner:
    def __init__(
        self, manifest: Manifest, plan: RunPlan, instance: dagster.DagsterInstance, sinks: Sequence[ResultSink]
    ) -> None:
        self._manifest, self._plan, self._instance, self._sinks = manifest, plan, instance, sinks
        self._jobs: dict[tuple[str, ...], dagster.JobDefinition] = {}
        # The results of steps in this process, until Dagster has recorded the step's end.
        self._results: dict[str, AssetResult] = {}

    def execute_run(self, run: PlannedRun) -> Iterator[AssetResult]:
        manifest, run_id = self._manifest, str(uuid.uuid4())
        assets = {get_op_name(key): manifest.project.assets[key] for key in run.keys}
        receiver = ResultReceiver(self._instance, run_id)

        def forward_log(entry: Any) -> None:
            if not (asset := assets.get(entry.step_key)):
                return
            for sink in self._sinks:
                if not entry.dagster_event and logging.INFO <= entry.level < logging.ERROR:
                    sink.report_log(asset.key, run.get_partition_key(asset), entry.user_message)
                elif entry.dagster_event and entry.dagster_event.is_step_start:
                    sink.report_start(asset.key, run.get_partition_key(asset))

        job, subset = self._resolve_job(run)
        reload_directory = None if manifest.is_single_process else str(manifest.project.settings.root)
        if reload_directory:
            manifest.catalog.release_locks()
        events = dagster_internals.execute_job(
            job, self._instance, run_id, self._create_tags(run), forward_log, subset, reload_directory
        )
        with hold_run_lock(manifest.project.settings, run_id):
            for event in events:
                if (asset := assets.get(event.step_key)) and (event.is_step_success or event.is_step_failure):
                    result = (
                        receiver.fetch_result(asset.key) if reload_directory else self._results.pop(asset.key, None)
                    )
                    error = event.event_specific_data.error if event.is_step_failure else None
                    # The step's process was killed, a resource failed, or Dagster could not record the result.
                    if not result or (event.is_step_failure and result.is_success):
                        result = _create_failure(asset.key, run.get_partition_key(asset), error)
                    yield result
                elif event.is_job_failure:
                    _raise_run_error(event.event_specific_data)

    def _create_tags(self, run: PlannedRun) -> dict[str, str]:
        plan = self._plan
        key_lists = {
            FULL_REFRESH_TAG: plan.full_refresh,
            LOSSLESS_REFRESH_TAG: plan.lossless_refresh,
            ACCEPT_TAG: list(plan.options.accept),
        }
        tags = {name: json.dumps(keys) for name, keys in key_lists.items() if keys}
        # `false` overrides a job's own tag.
        if plan.only_changed or plan.options.job:
            tags[CHANGED_TAG] = json.dumps(plan.only_changed)
        if run.partition:
            tags["dagster/partition"] = run.partition.key
        if not self._manifest.is_single_process:
            tags[SEND_RESULTS_TAG] = "true"
        return tags

    def _store_result(self, result: AssetResult) -> None:
        self._results[result.key] = result

    def _resolve_job(self, run: PlannedRun) -> tuple[dagster.JobDefinition, dagster_internals.Subset | None]:
        """Return the job and, unless `run` is all of that job, the assets and checks to execute."""
        manifest, options, keys = self._manifest, self._plan.options, tuple(run.keys)
        job = manifest.project.jobs[options.job] if options.job else None
        if job and set(job.assets) != set(keys):
            job = None
        if keys not in self._jobs:
            if manifest.is_single_process:
                definitions = dagster.Definitions.merge(
                    create_subset_definitions(manifest, keys, self._store_result),
                    dagster.Definitions(jobs=[create_job_definition(job)] if job else []),
                )
            else:
                definitions = create_definitions(manifest)
            self._jobs[keys] = (
                definitions.resolve_job_def(job.entry.job_id)
                if job
                else definitions.resolve_implicit_global_asset_job_def()
            )
        if options.checks_only:
            assets = manifest.project.sort_assets(keys)
            checks = (dagster.AssetCheckKey(to_asset_key(a.key), suite.name) for a in assets for suite in a.suites)
            return self._jobs[keys], (frozenset(), frozenset(checks))
        is_complete_job = manifest.is_single_process or job
        return self._jobs[keys], None if is_complete_job else (frozenset(map(to_asset_key, keys)), None)


def _create_failure(key: str, partition_key: str | None, error: Any) -> AssetResult:
    message = (
        redact_text((error.cause or error).message.strip()) if error else "the step's process ended with no result."
    )
    return AssetResult(key=key, partition_key=partition_key, status="failed", message=message)


def _raise_run_error(failure: Any) -> None:
    if failure.error and not failure.first_step_failure_event:
        if "Interrupt" in (failure.error.cls_name or ""):
            raise KeyboardInterrupt
        raise OdpError(f"the run failed: {(failure.error.cause or failure.error).message.strip()}")
