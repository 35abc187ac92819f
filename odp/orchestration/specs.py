"""Asset specs and check specs."""

import os
from typing import Any

import dagster

from odp.compiler.project import Asset, Project
from odp.execution.fingerprints import compute_code_version
from odp.execution.publications import is_mapped
from odp.orchestration.partitions import get_partitions_definition
from odp.runtime.secrets import redact_text


def to_asset_key(key: str) -> dagster.AssetKey:
    return dagster.AssetKey(key.split("/"))


def _create_dependency(project: Project, asset: Asset, key: str) -> dagster.AssetDep:
    parent_partitioning = project.assets[key].partitioning if key in project.assets else None
    needs_all = asset.partitioning and parent_partitioning and not is_mapped(asset.partitioning, parent_partitioning)
    return dagster.AssetDep(to_asset_key(key), partition_mapping=dagster.AllPartitionMapping() if needs_all else None)


def create_asset_spec(project: Project, asset: Asset, *, for_selection: bool = False) -> dagster.AssetSpec:
    """With `for_selection`, the spec has only the attributes that a selection can match."""
    entry = asset.entry
    attributes: dict[str, Any] = {
        "group_name": entry.group_name,
        "tags": entry.tags,
        "owners": entry.owners,
        "kinds": set(asset.task.dagster_kinds),
    }
    if for_selection:
        return dagster.AssetSpec(to_asset_key(asset.key), deps=map(to_asset_key, asset.parents), **attributes)
    return dagster.AssetSpec(
        to_asset_key(asset.key),
        deps=[_create_dependency(project, asset, key) for key in asset.parents],
        description=entry.description,
        metadata=_create_spec_metadata(project, asset),
        partitions_def=get_partitions_definition(asset.partitioning),
        code_version=compute_code_version(asset) if asset.is_runnable else None,
        automation_condition=_create_eager_condition(project, asset) if entry.automation else None,
        skippable=True,
        **attributes,
    )


def _create_eager_condition(project: Project, asset: Asset) -> Any:
    # A parent that odp never runs would count as missing indefinitely.
    external_keys = [
        to_asset_key(key) for key in asset.parents if key not in project.assets or not project.assets[key].is_runnable
    ]
    when = dagster.AutomationCondition
    ready = (
        ~when.any_deps_missing().ignore(dagster.AssetSelection.assets(*external_keys)) & ~when.any_deps_in_progress()
    )
    # A parent without a partition mapping affects every window, and only the latest is rerun for it.
    updated: Any = when.any_deps_updated()
    missing: Any = when.newly_missing()
    if asset.partitioning:
        missing, updated = missing & when.in_latest_time_window(), updated & when.in_latest_time_window()
        parents = project.list_parents(asset)
        if mapped := [to_asset_key(p.key) for p in parents if is_mapped(asset.partitioning, p.partitioning)]:
            updated |= when.any_deps_updated().allow(dagster.AssetSelection.assets(*mapped))
    # Dagster's own `eager` drops a parent's update that arrives in the same tick as the asset's last run.
    handled = ((when.newly_requested() | when.newly_updated()) & ~updated) | when.initial_evaluation()
    return ((missing | updated).since(handled) & ready & ~when.in_progress()).with_label("eager")


def _create_spec_metadata(project: Project, asset: Asset) -> dict[str, Any]:
    path = os.path.join(project.settings.root, asset.location.file)
    link = dagster.LocalFileCodeReference(file_path=path, line_number=asset.location.line, label="YAML")
    metadata: dict[str, Any] = {
        "dagster/code_references": dagster.CodeReferencesMetadataValue(code_references=[link]),
        "defined_in": str(asset.location),
    }
    if asset.table:
        metadata["dagster/table_name"] = redact_text(str(asset.table))
    if sql := asset.io.sql:
        fence = "`" * (sql.count("`") + 3)
        metadata["sql"] = dagster.MetadataValue.md(f"{fence}sql\n{redact_text(sql.strip())}\n{fence}")
    return metadata


def create_check_specs(asset: Asset) -> list[dagster.AssetCheckSpec]:
    key, partitions = to_asset_key(asset.key), get_partitions_definition(asset.partitioning)
    checks = [(name, True, "A Python health check.") for name in asset.io.health_checks]
    checks += [
        (suite.name, suite.entry.blocking, suite.entry.description or f"The checks in {suite.path}.")
        for suite in asset.suites
    ]
    return [
        dagster.AssetCheckSpec(name, asset=key, blocking=blocking, description=text, partitions_def=partitions)
        for name, blocking, text in checks
    ]


def create_external_specs(project: Project) -> list[dagster.AssetSpec]:
    """Return the files and sources that assets read and that no entry declares."""
    groups = {
        key: asset.entry.group_name
        for asset in project.assets.values()
        for key in asset.parents
        if key not in project.assets
    }
    return [dagster.AssetSpec(to_asset_key(key), group_name=group) for key, group in groups.items()]
