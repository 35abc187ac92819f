"""`odp validate` and `odp list`."""

import os
from argparse import Namespace
from functools import cache

from odp.cli.tables import format_count, print_table
from odp.compiler.manifest import Manifest
from odp.compiler.project import Asset
from odp.config.settings import find_config_dir
from odp.orchestration.loading import load_manifest
from odp.runtime.errors import InvalidCommand, format_suggestion
from odp.runtime.secrets import redact_text
from odp.sql.identifiers import TableId


def load_project(arguments: Namespace) -> Manifest:
    config_dir = find_config_dir(arguments.project)
    os.chdir(config_dir.parent)
    if not (manifest := load_manifest(config_dir)).is_single_process:
        # Steps in other processes find the project by this.
        os.environ["ODP_CONFIG_PATH"] = str(config_dir)
    return manifest


def find_asset(manifest: Manifest, key: str) -> Asset:
    if key not in manifest.project.assets:
        raise InvalidCommand(f"unknown asset {key}. {format_suggestion(key, manifest.project.assets)}")
    return manifest.project.assets[key]


def validate_project(arguments: Namespace) -> None:
    project = load_project(arguments).project
    checks = sum(len(suite.file.checks) for asset in project.assets.values() for suite in asset.suites)
    print(
        f"The project is valid: {format_count(len(project.assets), 'asset')}, {format_count(checks, 'check')}, "
        f"{format_count(len(project.jobs), 'job')}."
    )
    if not (project.settings.root / "dagster.yaml").exists() and not os.environ.get("DAGSTER_HOME"):
        print(
            "Note: there is no dagster.yaml, so `dagster dev` will send Dagster's telemetry and forget its runs. "
            "Copy the one that `odp init` writes."
        )


def list_assets(arguments: Namespace) -> None:
    manifest = load_project(arguments)
    if arguments.columns:
        return _list_columns(manifest, find_asset(manifest, arguments.columns))
    project, rows = manifest.project, []
    for asset in project.assets.values():
        outputs = [*map(str, asset.tables), *map(project.settings.format_path, asset.io.files_written)]
        checks = sum(len(suite.file.checks) for suite in asset.suites) + len(asset.io.health_checks)
        rows.append(
            [asset.key, asset.entry.task_type, redact_text(", ".join(outputs)), checks or "", ", ".join(asset.parents)]
        )
    print_table(["asset", "task", "makes", "checks", "depends on"], rows, right=[3], truncate=False)
    if jobs := [
        [name, len(job.assets), ", ".join(t.entry.trigger_id for t in job.triggers)]
        for name, job in project.jobs.items()
    ]:
        print()
        print_table(["job", "assets", "triggers"], jobs, right=[1], truncate=False)
    return None


def _list_columns(manifest: Manifest, asset: Asset) -> None:
    from odp.execution.profiling import compute_column_lineage

    project = manifest.project
    with manifest.catalog.open_reader() as draft:

        def get_columns(table: TableId) -> list[str] | None:
            return manifest.columns.get(table) or list(draft.columns(table) or ()) or None

        @cache
        def get_lineage(key: str) -> dict[str, list[tuple[str, str]]]:
            source_asset = project.assets[key]
            inputs = {table: names for table, _ in source_asset.io.reads if (names := get_columns(table))}
            return compute_column_lineage(
                project, source_asset, inputs, get_columns(source_asset.table) if source_asset.table else None
            )[0]

        printed_sources: set[tuple[str, str]] = set()

        def print_sources(key: str, column: str, depth: int) -> None:
            sources = (
                {name.lower(): column_sources for name, column_sources in get_lineage(key).items()}.get(
                    column.lower(), []
                )
                if key in project.assets
                else []
            )
            for source in sources:
                is_repeat = source in printed_sources and source[0] in project.assets and bool(get_lineage(source[0]))
                print(f"{'  ' * depth}<- {source[0]}.{redact_text(source[1])}{' (as above)' * is_repeat}")
                if source not in printed_sources:
                    printed_sources.add(source)
                    print_sources(*source, depth + 1)

        if not (names := (get_columns(asset.table) if asset.table else None) or list(get_lineage(asset.key))):
            raise InvalidCommand(f"the columns of {asset.key} are not known until it and its parents have run.")
        for name in names:
            print(redact_text(name))
            printed_sources.clear()
            print_sources(asset.key, name, 1)
