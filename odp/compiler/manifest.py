"""Compiles a project's configuration to a `Manifest`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from odp.catalogs.base import Catalog, Placement
from odp.catalogs.factory import create_catalog
from odp.checks.sodacl.parser import read_check_file
from odp.compiler.columns import declared_lineage, known_columns
from odp.compiler.entries import read_entries
from odp.compiler.graph import link
from odp.compiler.partition_keys import validate_partition_keys
from odp.compiler.partition_reads import validate_partition_reads
from odp.compiler.project import Job, Project
from odp.config import templates
from odp.config.errors import Diagnostics, InvalidCommand, format_list
from odp.config.settings import env_value, load_settings
from odp.config.workflow import PartitionScheduleParams
from odp.sql.analysis import analyze_sql
from odp.sql.identifiers import TableId
from odp.storage import cache
from odp.tasks import register_built_in
from odp.tasks.base import TableTask
from odp.tasks.external import External

# Returns the keys of the runnable assets that a selection string matches, or raises InvalidCommand.
type AssetSelector = Callable[[str], set[str]]


@dataclass(frozen=True)
class Manifest:
    project: Project
    catalog: Catalog
    columns: dict[TableId, list[str]]
    select_assets: AssetSelector

    @property
    def is_single_process(self) -> bool:
        return self.project.settings.options.execution.executor == "threads"


def compile_project(config_dir: Path, create_selector: Callable[[Project], AssetSelector]) -> Manifest:
    """Raise InvalidProject with every error. The selection syntax is Dagster's, so the caller supplies its parser."""
    diagnostics = Diagnostics()
    register_built_in()
    cache.open_cache(config_dir.parent / ".odp" / "cache")
    try:
        settings = load_settings(config_dir, diagnostics)
        catalog = create_catalog(settings, diagnostics)
        entries = read_entries(settings, diagnostics)
        project = link(settings, entries, read_check_file, diagnostics)
        columns = known_columns(project, diagnostics)
        _validate_lineage_and_stats(project, diagnostics)
        validate_partition_reads(project, diagnostics)
        validate_partition_keys(entries, diagnostics)
        select_assets = create_selector(project)
        jobs = {
            name: _resolve_job(job, project, select_assets, diagnostics, has_invalid_assets=bool(entries.broken))
            for name, job in project.jobs.items()
        }
    finally:
        cache.save_cache()
    diagnostics.raise_any()
    assert catalog
    for asset in project.assets.values():
        catalog.state_keys |= dict.fromkeys(asset.tables, asset.state_key)
        if asset.table and isinstance(task := asset.task, TableTask | External):
            placement = Placement(
                getattr(task, "file_format", None), task.location and templates.render(task.location, env_value)
            )
            if placement != Placement():
                catalog.placements[asset.table] = placement
    return Manifest(replace(project, jobs=jobs), catalog, columns, select_assets)


def _validate_lineage_and_stats(project: Project, diagnostics: Diagnostics) -> None:
    for asset in project.assets.values():
        declared_lineage(asset, diagnostics)
        for name, expression in asset.entry.stats.items():
            if (analysis := analyze_sql(f"SELECT ({expression}\n)", "duckdb")).fault or not analysis.is_query:
                diagnostics.add(
                    asset.node.get_location("stats", name),
                    f"the stat {name} is not a SQL aggregate, such as sum(price).",
                )


def _resolve_job(
    job: Job, project: Project, select_assets: AssetSelector, diagnostics: Diagnostics, *, has_invalid_assets: bool
) -> Job:
    keys: set[str] = set()
    for index, text in enumerate(job.entry.asset_selection):
        try:
            keys |= select_assets(text)
        except InvalidCommand as error:
            # An asset with errors of its own is not in the graph.
            if not has_invalid_assets:
                diagnostics.add(job.node.get_location("asset_selection", index), str(error))
    assets = project.in_order(keys)
    partitioned = {asset.partitioning.model_dump_json(): asset for asset in assets if asset.partitioning}
    if len(partitioned) > 1:
        formatted_keys = format_list(asset.key for asset in partitioned.values())
        diagnostics.add(
            job.node.get_location("asset_selection"),
            f"{formatted_keys} are partitioned differently. Give each a job of its own.",
        )
    partitioning = next((asset.partitioning for asset in partitioned.values()), None)
    for trigger in job.triggers:
        params = trigger.params
        if isinstance(params, PartitionScheduleParams):
            if not partitioning or partitioning.values:
                diagnostics.add(
                    trigger.location, "a partition schedule needs assets with time partitions. Use schedule_kind: cron."
                )
                continue
            field_count = {"HOURLY": 1, "DAILY": 2, "WEEKLY": 2, "MONTHLY": 2}.get(partitioning.schedule_type or "", 0)
            allowed = [
                *["minute_of_hour", "hour_of_day"][:field_count],
                {"WEEKLY": "day_of_week", "MONTHLY": "day_of_month"}.get(partitioning.schedule_type or "", ""),
            ]
            for name in params.model_fields_set - {*allowed, "default_status", "tags"}:
                diagnostics.add(
                    trigger.location,
                    f"{name} does not go with {partitioning.schedule_type or 'cron'} partitions. Remove it.",
                )
        elif (validate_job := getattr(params, "_validate_job", None)) and (message := validate_job(partitioning)):
            diagnostics.add(trigger.location, message)
    return replace(job, assets=tuple(asset.key for asset in assets))
