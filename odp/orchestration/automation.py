"""Jobs, and the schedules and sensors that start them."""

from collections.abc import Iterator
from typing import Any

import dagster

from odp.compiler.manifest import Manifest
from odp.compiler.project import Job, Project, Trigger
from odp.config.workflow import CronParams, Partitioning, PartitionScheduleParams
from odp.execution.webhook import WebhookEvent, post_event
from odp.orchestration.assets import CHANGED_TAG
from odp.orchestration.partitions import get_partitions_definition, list_due_keys
from odp.orchestration.resources import get_dagster_resource_keys, get_resources
from odp.orchestration.run_locks import fail_killed_runs
from odp.orchestration.sensors import BaseSensor
from odp.orchestration.specs import to_asset_key
from odp.tasks.user_code import call_redacted

RUNNING = dagster.DefaultSensorStatus.RUNNING


def _get_job_partitioning(project: Project, job: Job) -> Partitioning | None:
    return next(filter(None, (project.assets[key].partitioning for key in job.assets)), None)


def create_job_definition(job: Job) -> Any:
    entry = job.entry
    tags = entry.tags | ({CHANGED_TAG: "true"} if entry.only_changed else {})
    selection = dagster.AssetSelection.assets(*map(to_asset_key, job.assets))
    return dagster.define_asset_job(entry.job_id, selection, description=entry.description, tags=tags)


def create_schedule_definition(
    project: Project, job: Job, trigger: Trigger, params: CronParams | PartitionScheduleParams
) -> Any:
    partitioning = _get_job_partitioning(project, job)
    if isinstance(params, CronParams):
        cron, timezone = params.cron_schedule, params.timezone
    else:
        assert partitioning
        times = params.model_dump(exclude={"default_status", "tags"}, exclude_none=True)
        windows = get_partitions_definition(partitioning)
        cron, timezone = windows.get_cron_schedule(**times) if times else windows.cron_schedule, partitioning.timezone

    def evaluate_schedule(context: dagster.ScheduleEvaluationContext) -> Any:
        keys = list_due_keys(partitioning, context.scheduled_execution_time) if partitioning else [None]
        yield from (dagster.RunRequest(key, tags=params.tags, partition_key=key) for key in keys)
        if not keys:
            yield dagster.SkipReason("No partition is complete yet.")

    return dagster.ScheduleDefinition(
        trigger.entry.trigger_id,
        cron_schedule=cron,
        job_name=job.entry.job_id,
        execution_fn=evaluate_schedule,
        execution_timezone=timezone,
        description=trigger.entry.description,
        default_status=dagster.DefaultScheduleStatus[params.default_status],
    )


def create_sensor_definition(manifest: Manifest, job: Job, trigger: Trigger, prototype: BaseSensor) -> Any:
    project = manifest.project

    def evaluate_sensor(context: dagster.SensorEvaluationContext) -> Any:
        sensor = prototype.model_copy()
        sensor._context, sensor._cursor, sensor._settings = context, context.cursor, project.settings
        sensor._partitioning = _get_job_partitioning(project, job)
        sensor._resources = get_resources(project, manifest.catalog, context, prototype.required_resources)
        with project.settings.scope.activate_project():
            return call_redacted(lambda: list(result) if isinstance(result := sensor.run(), Iterator) else result)

    return dagster.SensorDefinition(
        trigger.entry.trigger_id,
        evaluation_fn=evaluate_sensor,
        job_name=job.entry.job_id,
        minimum_interval_seconds=trigger.interval,
        description=trigger.entry.description,
        default_status=RUNNING,
        required_resource_keys=get_dagster_resource_keys(project, prototype.required_resources),
    )


def create_built_in_sensors(project: Project) -> Iterator[Any]:
    """Yield the sensors that odp itself needs."""
    if eager := [to_asset_key(asset.key) for asset in project.assets.values() if asset.entry.automation]:
        yield dagster.AutomationConditionSensorDefinition(
            "odp_eager", target=dagster.AssetSelection.assets(*eager), default_status=RUNNING
        )

    def fail_runs(context: dagster.SensorEvaluationContext) -> dagster.SkipReason:
        run_ids = fail_killed_runs(project.settings, context.instance)
        return dagster.SkipReason(f"Marked as failed: {', '.join(run_ids)}." if run_ids else "No run was killed.")

    yield dagster.SensorDefinition(
        "odp_killed_runs",
        evaluation_fn=fail_runs,
        description="Marks the runs whose process was killed as failed, which frees their slots in the run queue.",
        default_status=RUNNING,
    )
    if project.settings.options.webhook:

        @dagster.run_failure_sensor(name="odp_webhook", default_status=RUNNING)
        def report_run_failure(context: dagster.RunFailureSensorContext) -> None:
            # A failed step posts its own event, even without a daemon.
            if not any(event.step_failure_data.user_failure_data for event in context.get_step_failure_events()):
                event = WebhookEvent(
                    event_type="run_failed",
                    asset_key=None,
                    message=context.failure_event.message or "",
                    job_name=context.dagster_run.job_name,
                    partition_key=context.partition_key,
                    run_id=context.dagster_run.run_id,
                )
                post_event(project.settings, event, context.log.warning)

        yield report_run_failure
