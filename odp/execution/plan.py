"""What `odp run` and `odp check` will do, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from odp.compiler.manifest import Manifest
from odp.compiler.project import Asset
from odp.config.workflow import Partitioning
from odp.execution.refresh import is_refreshable
from odp.runtime.errors import InvalidCommand, format_list, format_suggestion
from odp.tasks.base import Partition


class PartitionCalendar(Protocol):
    """Converts a partitioning to keys and time windows."""

    def list_partition_keys(self, partitioning: Partitioning) -> list[str]: ...

    def get_partition(self, partitioning: Partitioning | None, key: str) -> Partition: ...


@dataclass(frozen=True)
class RunOptions:
    """A command's arguments."""

    selection: Sequence[str] = ()
    job: str | None = None
    partition: str | None = None
    first: str | None = None
    last: str | None = None
    changed: bool = False
    full_refresh: bool = False
    accept: Sequence[str] = ()
    checks_only: bool = False


@dataclass
class PlannedRun:
    """Assets that execute under one run id, parents first."""

    keys: list[str]
    partition: Partition | None = None

    def get_partition_key(self, asset: Asset) -> str | None:
        return self.partition.key if self.partition and asset.partitioning else None


@dataclass
class RunPlan:
    options: RunOptions
    runs: list[PlannedRun]
    only_changed: bool = False
    full_refresh: list[str] = field(default_factory=list)
    # The assets that --full-refresh selects without naming them.
    lossless_refresh: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def create_run_plan(manifest: Manifest, options: RunOptions, calendar: PartitionCalendar) -> RunPlan:
    project = manifest.project
    assets = project.sort_assets(_select_keys(manifest, options))
    if options.checks_only:
        if not (assets := [asset for asset in assets if asset.suites]):
            raise InvalidCommand(
                "none of these assets has a soda_checks entry. Start one with: odp check --suggest ASSET"
            )
    elif not assets:
        raise InvalidCommand(
            f"there is no asset to run. Add one in "
            f"{project.settings.format_path(project.settings.config_dir)}/workflows."
        )
    for key in set(options.accept) - {asset.key for asset in assets}:
        raise InvalidCommand(
            f"--accept {key} is not an asset of this run. {format_suggestion(key, (asset.key for asset in assets))}"
        )
    only_changed = options.changed or bool(options.job and project.jobs[options.job].entry.only_changed)
    plan = RunPlan(options, _group_runs(assets, options, calendar), only_changed and not options.full_refresh)
    if options.checks_only and not (options.partition or options.first):
        plan.notes += (
            f"The checks of {asset.key} see all its partitions at once. To check one, add --partition KEY."
            for asset in assets
            if asset.partitioning and any(suite.entry.scope == "partition" for suite in asset.suites)
        )
    for asset in assets if options.full_refresh else ():
        if asset.key in options.selection:
            plan.full_refresh.append(asset.key)
        elif is_refreshable(asset):
            plan.lossless_refresh.append(asset.key)
        else:
            plan.notes.append(
                f"{asset.key} keeps its rows, which may exist nowhere else. To rebuild it, name it: "
                f"odp run {asset.key} --full-refresh"
            )
    return plan


def _select_keys(manifest: Manifest, options: RunOptions) -> set[str]:
    project = manifest.project
    if options.job and options.selection:
        raise InvalidCommand("give a selection or --job, not both.")
    if options.job:
        if options.job not in project.jobs:
            raise InvalidCommand(f"unknown job {options.job}. {format_suggestion(options.job, project.jobs)}")
        return set(project.jobs[options.job].assets)
    if not options.selection:
        return {key for key, asset in project.assets.items() if asset.is_runnable}
    return {key for text in options.selection for key in manifest.select_assets(text)}


def _group_runs(assets: list[Asset], options: RunOptions, calendar: PartitionCalendar) -> list[PlannedRun]:
    """Group the assets so that each run has one partitioning, and an asset with none runs once."""
    if bool(options.first) != bool(options.last) or (options.partition and options.first):
        raise InvalidCommand("give --partition KEY, or both --from KEY and --to KEY.")
    partitioned = [asset for asset in assets if asset.partitioning]
    if not (options.partition or options.first):
        if partitioned and not options.checks_only:
            keys = format_list((asset.key for asset in partitioned), 5)
            raise InvalidCommand(
                f"{keys} {'is' if len(partitioned) == 1 else 'are'} partitioned. Add --partition KEY, "
                f"or --from KEY --to KEY."
            )
    elif not partitioned:
        raise InvalidCommand("none of these assets is partitioned.")
    partitionings = {asset.key: asset.partitioning.model_dump_json() if asset.partitioning else "" for asset in assets}
    if not options.first and len(set(partitionings.values()) - {""}) <= 1:
        partition = _list_partitions(partitioned[0], options, calendar)[0] if options.partition else None
        return [PlannedRun([asset.key for asset in assets], partition)]
    phases: dict[str, int] = {}
    groups: dict[tuple[int, str], list[Asset]] = {}
    for asset in assets:
        phases[asset.key] = max(
            (phases[key] + (partitionings[key] != partitionings[asset.key]) for key in asset.parents if key in phases),
            default=0,
        )
        groups.setdefault((phases[asset.key], partitionings[asset.key]), []).append(asset)
    return [
        PlannedRun([asset.key for asset in group], partition)
        for _, group in sorted(groups.items(), key=lambda item: item[0])
        for partition in list[Partition | None](_list_partitions(group[0], options, calendar)) or [None]
    ]


def _list_partitions(asset: Asset, options: RunOptions, calendar: PartitionCalendar) -> list[Partition]:
    partitioning: Partitioning | None = asset.partitioning
    bounds = [options.partition] * 2 if options.partition else [options.first, options.last]
    if partitioning is None or not all(bounds):
        return []
    keys = calendar.list_partition_keys(partitioning)
    for key in bounds:
        if key not in keys:
            valid_keys = (
                format_list(keys) if partitioning.values else f"{keys[0]} to {keys[-1]}" if keys else "none yet"
            )
            raise InvalidCommand(f"{key} is not a partition of {asset.key}. It has: {valid_keys}.")
    first, last = (keys.index(str(key)) for key in bounds)
    if first > last:
        raise InvalidCommand(f"--from {options.first} comes after --to {options.last}.")
    return [calendar.get_partition(partitioning, key) for key in keys[first : last + 1]]
