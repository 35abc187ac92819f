"""Parses workflow files to entries, each validated on its own and not yet linked to the others."""

import keyword
import re
from dataclasses import dataclass, field
from pathlib import Path

from odp.compiler.project import Job, Trigger
from odp.config.settings import SUFFIXES, Settings, read_mapping, render_env_templates
from odp.config.validation import Node, validate_node
from odp.config.workflow import (
    AssetEntry,
    CheckEntry,
    CronParams,
    JobEntry,
    PartitionEntry,
    PartitionScheduleParams,
    ScheduleParams,
    SensorParams,
    TriggerEntry,
    Workflow,
)
from odp.runtime import secrets
from odp.runtime.errors import Diagnostics, SourceLocation, format_suggestion
from odp.runtime.project_scope import Registry
from odp.tasks.registry import SENSORS, TASKS, Kind, TaskModel

_UNSUPPORTED_TYPE_HINTS = {
    "dbt": "Write each model as a duckdb_transform, or run dbt with shell_command.",
    "gcs_file_to_bq": "Use a dlt asset with destination: bigquery, or a task of your own.",
    "bq_table_to_gcs": "Use shell_command with bq extract, or a task of your own.",
    "gcs_file_download": "Give the gs:// URI to file_to_duckdb or to a python input.",
    "gcs_sensor": "Use file_sensor with a gs:// URI.",
}
_RESERVED = re.compile(
    r"__\w*|context|conf|config|meta|arg_dict|dict|input_arg_dict|output_arg_dict|int|str|float|bool|"
    r"input|output|type"
)


@dataclass
class Entries:
    assets: dict[str, tuple[AssetEntry, TaskModel, Node]] = field(default_factory=dict)
    # Declared assets that failed validation. A reference to one is not reported as a second error.
    broken: dict[str, Node] = field(default_factory=dict)
    keys_by_op_name: dict[str, str] = field(default_factory=dict)
    checks: list[tuple[CheckEntry, Node]] = field(default_factory=list)
    partitions: list[tuple[PartitionEntry, Node]] = field(default_factory=list)
    jobs: dict[str, Job] = field(default_factory=dict)


def read_entries(settings: Settings, diagnostics: Diagnostics) -> Entries:
    entries = Entries()
    name_locations: dict[str, SourceLocation] = {}
    for path in _list_workflow_files(settings.config_dir / "workflows"):
        file = read_mapping(path, settings.format_path(path), diagnostics)
        for key in file.value.keys() - Workflow.model_fields.keys():
            diagnostics.report_error(
                file.get_location(key), f"unknown key {key}. {format_suggestion(key, Workflow.model_fields)}"
            )
        for node in file.list_items("assets", diagnostics):
            _read_asset(node, settings, entries, diagnostics)
        for node in file.list_items("soda_checks", diagnostics):
            if check := validate_node(CheckEntry, node, diagnostics):
                entries.checks.append((check, node))
        for node in file.list_items("partitions", diagnostics):
            if partitions := validate_node(PartitionEntry, node, diagnostics):
                entries.partitions.append((partitions, node))
        for node in file.list_items("jobs", diagnostics):
            if job := _read_job(node, settings, name_locations, diagnostics):
                entries.jobs[job.entry.job_id] = job
    return entries


def _is_reserved(name: str) -> bool:
    return bool(_RESERVED.fullmatch(name)) or (keyword.iskeyword(name) and name != "None")


def _list_workflow_files(directory: Path) -> list[Path]:
    return sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in SUFFIXES and not any(part[0] == "." for part in path.relative_to(directory).parts)
    )


def _find_registered_model[K: Kind](
    registry: Registry[K], type_key: str, node: Node, settings: Settings, diagnostics: Diagnostics
) -> type[K] | None:
    name = node.value.get(type_key)
    if not isinstance(name, str):
        return None
    if name not in registry:
        diagnostics.report_error(
            node.get_location(type_key),
            f"unknown {type_key} {name}. {_UNSUPPORTED_TYPE_HINTS.get(name) or format_suggestion(name, registry)}",
        )
        return None
    for resource_name in set(registry[name].required_resources) - {"duckdb", "sensor_context", *settings.nodes}:
        diagnostics.report_error(
            node.get_location(type_key), f"{name} needs the resource {resource_name}. Add it to dagster_config."
        )
    return registry[name]


def _read_asset(node: Node, settings: Settings, entries: Entries, diagnostics: Diagnostics) -> None:
    entry = validate_node(AssetEntry, node, diagnostics)
    if not isinstance(node.value, dict):
        return
    model = _find_registered_model(TASKS, "task_type", node, settings, diagnostics)
    params = node.get_child("params")
    task = (
        validate_node(model, params, diagnostics, templated=True)
        if model and isinstance(params.value, dict | None)
        else None
    )
    secrets.register_nested_secrets(params.value)
    key = str(node.value.get("asset_key"))
    if first_node := entries.assets[key][2] if key in entries.assets else entries.broken.get(key):
        diagnostics.report_error(
            node.get_location("asset_key"),
            f"the asset {key} is repeated (first at {first_node.get_location()}). Rename one.",
        )
    elif _is_reserved(key):
        diagnostics.report_error(
            node.get_location("asset_key"), f"Dagster reserves the name {key}. Write it as main/{key}."
        )
        entries.broken[key] = node
    elif (other_key := entries.keys_by_op_name.setdefault(key.replace("/", "__").replace("-", "_"), key)) != key:
        diagnostics.report_error(
            node.get_location("asset_key"), f"{key} and {other_key} have the same Dagster op name. Rename one."
        )
        entries.broken[key] = node
    elif entry and task is not None:
        entries.assets[key] = entry, task, node
    elif "asset_key" in node.value:
        entries.broken[key] = node


def _read_job(
    node: Node, settings: Settings, name_locations: dict[str, SourceLocation], diagnostics: Diagnostics
) -> Job | None:
    if not (entry := validate_node(JobEntry, node, diagnostics)):
        return None
    pairs = list(zip(entry.triggers or [], node.list_items("triggers", diagnostics), strict=True))
    for name, location in [
        (entry.job_id, node.get_location()),
        *((trigger.trigger_id, trigger_node.get_location()) for trigger, trigger_node in pairs),
    ]:
        if name in name_locations:
            diagnostics.report_error(
                location,
                f"the name {name} is already used by the job or trigger at {name_locations[name]}. Rename one.",
            )
        elif _is_reserved(name):
            diagnostics.report_error(location, f"Dagster reserves the name {name}. Choose another.")
        name_locations.setdefault(name, location)
    triggers = (_read_trigger(trigger, trigger_node, settings, diagnostics) for trigger, trigger_node in pairs)
    return Job(entry, node, tuple(filter(None, triggers)))


def _read_trigger(entry: TriggerEntry, node: Node, settings: Settings, diagnostics: Diagnostics) -> Trigger | None:
    params = render_env_templates(node.get_child("params"), diagnostics)
    if entry.trigger_type == "schedule":
        if not (schedule := validate_node(ScheduleParams, params, diagnostics)):
            return None
        schedule_node = params.get_child("schedule_params")
        schedule_params = (
            validate_node(CronParams, schedule_node, diagnostics)
            if schedule.schedule_kind == "cron"
            else validate_node(PartitionScheduleParams, schedule_node, diagnostics)
        )
        return Trigger(entry, node.get_location(), schedule_params) if schedule_params else None
    sensor_entry = validate_node(SensorParams, params, diagnostics)
    model = _find_registered_model(SENSORS, "sensor_kind", params, settings, diagnostics)
    sensor = validate_node(model, params.get_child("sensor_params"), diagnostics) if model and sensor_entry else None
    return (
        Trigger(entry, node.get_location(), sensor, sensor_entry.interval)
        if sensor_entry and sensor is not None
        else None
    )
