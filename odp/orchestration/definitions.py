"""A project as Dagster `Definitions`."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dagster

from odp.compiler.manifest import Manifest
from odp.compiler.project import Project
from odp.config.settings import Execution, find_config_dir, load_settings
from odp.config.workflow import CronParams, PartitionScheduleParams
from odp.orchestration import automation
from odp.orchestration.assets import ResultCallback, create_asset_definition, get_op_name
from odp.orchestration.dagster_internals import ThreadExecutor
from odp.orchestration.loading import load_manifest
from odp.orchestration.resources import create_dagster_resources
from odp.orchestration.run_locks import hold_run_lock
from odp.orchestration.sensors import BaseSensor
from odp.orchestration.specs import create_asset_spec, create_external_specs
from odp.runtime.errors import Diagnostics, InvalidProject, OdpError, create_missing_extra_error
from odp.runtime.project_scope import get_project_scope
from odp.runtime.secrets import redact_diagnostics, redact_error, redact_text
from odp.runtime.templates import iterate_strings
from odp.tasks.base import BaseTask
from odp.tasks.user_code import call_redacted, import_libraries

for _category in (dagster.BetaWarning, dagster.PreviewWarning):
    warnings.filterwarnings("ignore", category=_category)


def build_definitions(config_path: str | Path | None = None) -> dagster.Definitions:
    """Return the project whose `odp_config` directory is at `config_path`; by default, the one found from here."""
    if config_path is not None and not Path(config_path).is_dir():
        raise FileNotFoundError(f"{config_path} is not a directory")
    config_dir = Path(config_path).resolve() if config_path else find_config_dir()
    try:
        with get_project_scope(config_dir.parent).activate_project():
            return create_definitions(load_manifest(config_dir))
    except InvalidProject as error:
        redacted_error = redact_diagnostics(error)
    # Raised outside the handler, so that the original error is not its context.
    raise redacted_error


def load_code_location() -> dagster.Definitions:
    """Return the project for `-m odp`, which owns its process. Errors are raised as diagnostics, with no traceback."""
    try:
        config_dir = find_config_dir()
        os.chdir(config_dir.parent)
        if os.environ.get("ODP_CONFIG_PATH"):
            # Child processes inherit the new working directory, in which a relative path would be wrong.
            os.environ["ODP_CONFIG_PATH"] = str(config_dir)
        # The project's modules and variables stay available in this process.
        load_settings(config_dir, Diagnostics())
        return build_definitions(config_dir)
    except OdpError as error:
        message = redact_error(error)
    raise dagster.DagsterInvalidDefinitionError(f"\n{message}")


def create_definitions(manifest: Manifest) -> dagster.Definitions:
    project = manifest.project
    schedules, sensors = [], list(automation.create_built_in_sensors(project))
    for job in project.jobs.values():
        for trigger in job.triggers:
            if isinstance(trigger.params, CronParams | PartitionScheduleParams):
                schedules.append(automation.create_schedule_definition(project, job, trigger, trigger.params))
            elif isinstance(trigger.params, BaseSensor):
                sensors.append(automation.create_sensor_definition(manifest, job, trigger, trigger.params))
    return dagster.Definitions(
        assets=[
            *(create_asset_definition(manifest, asset) for asset in project.assets.values()),
            *create_external_specs(project),
        ],
        jobs=[automation.create_job_definition(job) for job in project.jobs.values()],
        schedules=schedules,
        sensors=sensors,
        resources=_create_resources(project),
        executor=_create_executor(manifest),
    )


def create_subset_definitions(
    manifest: Manifest, keys: Iterable[str], on_result: ResultCallback
) -> dagster.Definitions:
    """Return just what a run of these assets needs, so that its cost does not grow with the project."""
    project = manifest.project
    assets = {asset.key: asset for asset in project.sort_assets(keys)}
    parents = {
        parent.key: parent
        for asset in assets.values()
        for parent in project.list_parents(asset)
        if parent.key not in assets
    }
    stubs = [
        create_asset_spec(project, parent).replace_attributes(deps=[], automation_condition=None)
        for parent in parents.values()
    ]
    return dagster.Definitions(
        assets=[*(create_asset_definition(manifest, asset, on_result) for asset in assets.values()), *stubs],
        resources=_create_resources(project),
        executor=_create_executor(manifest),
    )


def _create_resources(project: Project) -> dict[str, Any]:
    resources = create_dagster_resources(project)
    for name in resources.keys() & project.settings.nodes.keys():
        if any(redact_text(text) != text for _, text in iterate_strings(project.settings.nodes[name].value)):
            resources[name] = _wrap_secret_resource(resources[name])
    return resources


def _wrap_secret_resource(model: dagster.ConfigurableResource[Any]) -> dagster.ResourceDefinition:
    """Return `model` without a config schema, whose default values Dagster would store with each run and display."""

    def initialize_resource(context: dagster.InitResourceContext) -> Iterator[Any]:
        config = model.model_dump(by_alias=True, exclude_unset=True)
        with ExitStack() as stack:
            yield call_redacted(
                lambda: stack.enter_context(model.from_resource_context_cm(context.replace_config(config)))
            )

    return dagster.ResourceDefinition(initialize_resource)


def get_celery_settings(execution: Execution) -> dict[str, Any]:
    """Return the settings under which a step is redelivered if its worker dies."""
    return {
        "task_acks_late": True,
        "task_reject_on_worker_lost": True,
        "worker_prefetch_multiplier": 1,
        "broker_transport_options": {"visibility_timeout": execution.visibility_timeout},
    }


def _create_executor(manifest: Manifest) -> Any:
    execution = manifest.project.settings.options.execution
    if execution.executor == "threads":

        @contextmanager
        def wrap_run(run_id: str, step_keys: Sequence[str]) -> Iterator[None]:
            selected = set(step_keys)
            tasks = (asset.task for asset in manifest.project.assets.values() if get_op_name(asset.key) in selected)
            # dlt reads its telemetry setting when it is imported.
            with manifest.project.settings.scope.activate_project():
                import_libraries(
                    module for task in tasks if isinstance(task, BaseTask) for module in task.list_slow_imports()
                )
            try:
                with hold_run_lock(manifest.project.settings, run_id):
                    yield
            except BaseException:
                manifest.catalog.interrupt_queries()
                raise
            finally:
                manifest.catalog.release_locks()
                manifest.project.settings.scope.cache.write_file()

        return ThreadExecutor(execution.max_concurrent, wrap_run).create_definition()
    if execution.executor == "multiprocess":
        start = {"forkserver": {"preload_modules": ["odp.orchestration.definitions"]}}
        return dagster.multiprocess_executor.configured(
            {"max_concurrent": execution.max_concurrent, "start_method": start}
        )
    try:
        from dagster_celery import celery_executor
    except ImportError as error:
        raise create_missing_extra_error("executor: celery", "celery") from error
    return celery_executor.configured(
        {"broker": execution.broker, "backend": execution.broker, "config_source": get_celery_settings(execution)}
    )
