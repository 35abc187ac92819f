"""The compiled project: its assets, jobs and data sources."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from odp.checks.models import DataSource, Suite
from odp.config.settings import Settings
from odp.config.validation import Node
from odp.config.workflow import (
    AssetEntry,
    CronParams,
    JobEntry,
    Partitioning,
    PartitionScheduleParams,
    TriggerEntry,
)
from odp.runtime.errors import SourceLocation
from odp.sql.identifiers import TableId
from odp.tasks.registry import Kind, TaskIO, TaskModel


@dataclass(frozen=True)
class Asset:
    key: str
    node: Node
    entry: AssetEntry
    task: TaskModel
    table: TableId | None
    io: TaskIO
    parents: tuple[str, ...] = ()
    suites: tuple[Suite, ...] = ()
    partitioning: Partitioning | None = None
    # The members of `parents` from which it uses only a macro or a type, or which it reads only through a view.
    indirect_parents: frozenset[str] = frozenset()

    @property
    def location(self) -> SourceLocation:
        return self.node.get_location()

    @property
    def tables(self) -> list[TableId]:
        """Return the tables that it produces, apart from nested ones."""
        return list(dict.fromkeys([*([self.table] if self.table else []), *self.io.creates]))

    @property
    def state_key(self) -> str:
        """Return the name under which the catalog stores its state. It follows the table, so it survives a rename."""
        if not self.table:
            return f"asset@{self.key}"
        return f"{'external' if self.io.has_side_effects else 'table'}@{TableId(*self.table.folded)}"

    @property
    def is_written_by_odp(self) -> bool:
        return self.entry.task_type != "external"

    @property
    def is_runnable(self) -> bool:
        return self.is_written_by_odp or bool(self.suites)


@dataclass(frozen=True)
class Trigger:
    entry: TriggerEntry
    location: SourceLocation
    params: CronParams | PartitionScheduleParams | Kind
    interval: int = 30


@dataclass(frozen=True)
class Job:
    entry: JobEntry
    node: Node
    triggers: tuple[Trigger, ...]
    assets: tuple[str, ...] = ()


@dataclass(frozen=True)
class Project:
    settings: Settings
    # Parents come before their children.
    assets: Mapping[str, Asset]
    jobs: Mapping[str, Job]
    sources: Mapping[str, DataSource]
    producers: Mapping[TableId, str]
    # The assets whose tables other assets change.
    shared: frozenset[str] = frozenset()

    def get_producer(self, table: TableId) -> Asset | None:
        if key := self.producers.get(table):
            return self.assets[key]
        ancestor_producers = (
            self.assets[self.producers[ancestor]] for ancestor in table.get_ancestors() if ancestor in self.producers
        )
        return next((asset for asset in ancestor_producers if asset.io.has_nested_tables), None)

    def list_parents(self, asset: Asset) -> list[Asset]:
        return [self.assets[key] for key in asset.parents if key in self.assets]

    def sort_assets(self, keys: Iterable[str]) -> list[Asset]:
        selected_keys = set(keys)
        return [asset for asset in self.assets.values() if asset.key in selected_keys]


def get_template_prefix(key: str) -> str:
    """Return the prefix of an asset's template names."""
    return key.replace("/", "_")
