"""The inputs of one asset's execution, and the task instance of one attempt."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from odp.catalogs.base import Catalog, Columns
from odp.compiler.project import Asset, Project, get_template_prefix
from odp.config.validation import validate_rendered
from odp.execution.nested_tables import list_nested_tables
from odp.execution.refresh import RefreshMode
from odp.execution.staging import describe_tables
from odp.execution.template_values import RunValues
from odp.runtime import templates
from odp.runtime.errors import OdpError
from odp.sql.identifiers import TableId
from odp.storage.temporary import create_temporary_directory
from odp.tasks.base import BaseTask, Partition, Rows, Step, Writing


@dataclass(frozen=True)
class RunContext:
    """The inputs of one asset's execution."""

    catalog: Catalog
    values: RunValues
    # The first run of a chain of re-executions, by which a retry finds what has been committed.
    root_run_id: str = ""
    job_name: str = ""
    only_changed: bool = False
    refresh: RefreshMode = "none"
    accept: bool = False
    log: Callable[[str], None] = print
    dagster_context: Any = None
    resources: Mapping[str, Any] = field(default_factory=dict)

    @property
    def project(self) -> Project:
        return self.values.project

    @property
    def asset(self) -> Asset:
        return self.values.asset

    @property
    def partition(self) -> Partition | None:
        return self.values.partition if self.asset.partitioning else None


@dataclass(frozen=True)
class Attempt:
    context: RunContext
    # The asset's task, with the run's values in its params.
    task: BaseTask
    cleanup: ExitStack
    start_time: float = field(default_factory=time.time)
    # The errors that aborted an earlier transaction of this attempt, by the check query that raised them.
    fatal_queries: dict[str, str] = field(default_factory=dict)

    @property
    def partition(self) -> Partition | None:
        return self.context.partition

    @property
    def partition_key(self) -> str:
        return self.partition.key if self.partition else ""

    @property
    def tables(self) -> list[TableId]:
        main_table = self.task.get_table(self.context.asset.key)
        return list(dict.fromkeys([*([main_table] if main_table else []), *self.context.asset.io.creates]))

    def get_commit_id(self, run_id: str | None) -> str:
        return f"{run_id} {self.partition_key}"

    def get_writing(self, rows: Rows | None = None) -> Writing:
        return (rows and rows.writing) or (self.task if isinstance(self.task, Writing) else Writing())


@contextmanager
def start_attempt(context: RunContext, *, checks_only: bool = False) -> Iterator[Attempt]:
    """Render the task's params for this run. Its temporary files are deleted on exit."""
    asset, params, settings = context.asset, context.asset.entry.params or {}, context.project.settings
    assert isinstance(asset.task, BaseTask)
    # Checks need no source path, whose templates may have no value outside a real run.
    names = (
        params.keys() & set(asset.task.output_params) if checks_only else params.keys() - set(asset.task.code_params)
    )
    rendered = {name: templates.render_all(params[name], context.values) for name in names if "{{" in str(params[name])}
    task = (
        validate_rendered(type(asset.task), asset.node.get_child("params"), rendered, templated=checks_only)
        if rendered
        else asset.task.model_copy()
    )
    with ExitStack() as cleanup:
        task._step = Step(
            key=asset.key,
            settings=settings,
            params=params,
            params_node=asset.node.get_child("params"),
            lookup=context.values,
            partition=context.partition,
            full_refresh=context.refresh == "requested",
            get_temporary_directory=cache(lambda: cleanup.enter_context(create_temporary_directory(settings.home))),
            log=context.log,
            read_asset=partial(_read_asset, context),
            read_columns=partial(_read_columns, context.catalog),
            release=context.catalog.release_locks,
            context=context.dagster_context,
            resources=context.resources,
        )
        yield Attempt(context, task, cleanup)


def _read_columns(catalog: Catalog, root: TableId) -> dict[TableId, Columns]:
    with catalog.draft("") as draft:
        return {
            table: columns for table in [root, *list_nested_tables(draft, root)] if (columns := draft.columns(table))
        }


@contextmanager
def _read_asset(context: RunContext, key: str) -> Iterator[tuple[Connection, str] | str]:
    project = context.project
    parent = project.assets.get(key) or project.assets[key.partition("__")[0]]
    if not parent.table:
        name = str(context.values(f"{get_template_prefix(key)}.destination_file_uri"))
        yield name if "://" in name else str(project.settings.path(name))
        return
    table = parent.table if parent.key == key else parent.table.get_nested_table(key.partition("__")[2])
    with context.catalog.draft("") as draft:
        partition = context.partition if parent.partitioning == context.asset.partitioning else None
        writing = parent.task if isinstance(parent.task, Writing) else None
        staged = describe_tables(draft, list(dict.fromkeys([parent.table, table])), partition, writing)
        if not draft.columns(table):
            raise OdpError(f"the table {table} does not exist yet. Run {parent.key} first.")
        yield draft.connection, staged.partition_views.get(table, f"FROM {table.sql}")
