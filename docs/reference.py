"""Prints reference.md from the models."""

import json
from inspect import cleandoc

from odp.catalogs.builtin import AzureConfig, LocalConfig, S3Config
from odp.config import settings, workflow
from odp.formats.options import ReadOptions
from odp.orchestration.sensors import FileSensor
from odp.tasks import register_built_in
from odp.tasks.base import TableTask
from odp.tasks.python import Input, Output
from odp.tasks.registry import TASKS

SHARED = {TableTask: "the [table params](#table-params)", ReadOptions: "the [reading params](#reading-params)"}


def format_section(title, model):
    bases = [base for base in SHARED if issubclass(model, base) and model is not base]
    lines = [f"### {title}", ""]
    if model.__doc__ and model not in SHARED:
        lines += [cleandoc(model.__doc__), ""]
    lines += ["| key | default | meaning |", "|---|---|---|"]
    for name, field in model.model_fields.items():
        if not any(name in base.model_fields for base in bases):
            is_empty = field.default_factory or field.default in (None, [], {})
            default = (
                "required" if field.is_required() else "" if is_empty else f"`{json.dumps(field.default).strip('"')}`"
            )
            lines.append(f"| `{field.alias or name}` | {default} | {field.description or ''} |")
    if bases:
        lines += ["", f"It also takes {' and '.join(SHARED[base] for base in bases)}."]
    return "\n".join(lines)


def format_reference():
    register_built_in()
    tasks = {f"`{name}`": kind for name, kind in sorted(TASKS.items()) if kind.__module__.startswith("odp.")}
    resources = {f"The `{name}` resource": settings.RESOURCES[name] for name in ("duckdb", "soda", "dlt", "storage")}
    parts = {
        "Workflow files": {
            "`assets`": workflow.AssetEntry,
            "`retries`": workflow.Retries,
            "`charts`": workflow.Chart,
            "`soda_checks`": workflow.CheckEntry,
            "`params` of a `partitions` entry": workflow.Partitioning,
            "`jobs`": workflow.JobEntry,
            "`triggers`": workflow.TriggerEntry,
            "`schedule_params` for `cron`": workflow.CronParams,
            "`schedule_params` for `partition`": workflow.PartitionScheduleParams,
            "`sensor_params` for `file_sensor`": FileSensor,
        },
        "Task params": tasks
        | {
            "`inputs` of `python`": Input,
            "`output` of `python`": Output,
            "Table params": TableTask,
            "Reading params": ReadOptions,
        },
        "dagster_config": {"Top level": settings.Options, "`execution`": settings.Execution}
        | resources
        | {"A `local` catalog": LocalConfig, "An `s3` catalog": S3Config, "An `azure` catalog": AzureConfig},
    }
    blocks = ["# Reference", "`make reference` writes this page from the models."]
    for heading, models in parts.items():
        blocks += [f"## {heading}", *(format_section(title, model) for title, model in models.items())]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    print(format_reference(), end="")
