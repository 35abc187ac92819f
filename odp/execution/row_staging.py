"""Stages a task's rows: decides what happens to the stored rows, then writes the table and its nested tables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from odp.catalogs.base import Columns, Conflict, Draft
from odp.compiler.project import Asset
from odp.execution.declared_types import convert_declared_columns
from odp.execution.nested_tables import write_nested_tables
from odp.execution.partitions import PARTITION, format_partition_condition
from odp.execution.refresh import RefreshMode
from odp.execution.staging import StagedOutput, attach_table, resolve_select
from odp.execution.stored_state import read_state
from odp.execution.strategies import PLACEHOLDER_COLUMN, format_empty_batch, write_batch
from odp.execution.target import Target, create_temp_table
from odp.execution.write_guard import describe_write, find_row_conflict, has_lost_rows
from odp.runtime.errors import OdpError
from odp.sql.identifiers import TableId, find_name
from odp.state.asset_state import AssetState
from odp.state.compatibility import IncompatibleWriteError, find_settings_conflict
from odp.state.models import WriteSettings
from odp.tasks.base import Partition, Rows, Writing


@dataclass(frozen=True)
class RowWrite:
    """One attempt to write a task's rows to its table."""

    draft: Draft
    asset: Asset
    table: TableId
    rows: Rows
    writing: Writing
    partition: Partition | None
    refresh: RefreshMode

    @property
    def partition_key(self) -> str:
        return self.partition.key if self.partition else ""


@dataclass(frozen=True)
class _WritePlan:
    select: str
    # Whether the rows of the run's partition, or of a table with none, are deleted first.
    is_overwrite: bool
    # Whether the table is created anew, which deletes every partition.
    is_recreate: bool = False
    note: str | None = None


def stage_rows(write: RowWrite) -> StagedOutput:
    """Write the rows to the draft, and record in its state how they were written."""
    initial_state = dict(write.draft.state)
    try:
        return _write_tables(write)
    except OdpError as error:
        # In a catalog of files, a draft can see the rows of a concurrent commit without that commit's state.
        if read_state(write.draft.catalog, write.asset).records != initial_state:
            raise Conflict from error
        raise


def _write_tables(write: RowWrite) -> StagedOutput:
    draft, rows, writing, partition = write.draft, write.rows, write.writing, write.partition
    state = AssetState(draft.state)
    settings = _describe_settings(write, state.table.write_settings)
    columns_before = draft.columns(write.table)
    stored_columns = None if list(columns_before or ()) == [PLACEHOLDER_COLUMN] else columns_before
    target = Target(draft, write.table, writing, rows.rules, _get_stored_scope(write, stored_columns))
    plan = _plan_write(write, target, stored_columns, settings)
    if stored_columns and not plan.is_recreate:
        stored_columns = convert_declared_columns(draft, write.table, stored_columns, rows.declared_columns)
    stored_count = 0
    if stored_columns:
        stored_count = target.count_rows(write.table.sql if plan.is_recreate else target.rows)
    result = write_batch(
        target,
        rows,
        plan.select,
        None if plan.is_recreate else stored_columns,
        partition,
        is_overwrite=plan.is_overwrite,
    )
    nested_tables = []
    if write.asset.io.has_nested_tables:
        nested_tables = write_nested_tables(
            draft,
            write.table,
            rows.nested,
            is_overwrite=plan.is_recreate,
            may_change_schema=writing.on_schema_change != "fail",
        )
    staged = StagedOutput(
        [write.table, *nested_tables], settings.strategy, dict(rows.metadata), row_count=result.row_count
    )
    attach_table(staged, draft, result.scope)
    added_columns = [name for name in staged.columns or () if stored_columns and not find_name(name, stored_columns)]
    removed_count = stored_count if plan.is_overwrite else result.changes.removed
    staged.changes = replace(result.changes, removed=removed_count, added_columns=added_columns)
    staged.notes = [*rows.notes, *filter(None, [plan.note])]
    _record_write(
        write, state, settings, plan, result.checkpoint, keeps_rows=bool(stored_count) and not plan.is_overwrite
    )
    return staged


def validate_script(asset: Asset, state: AssetState, draft: Draft, refresh: RefreshMode) -> None:
    """Reject a script that would recreate a table whose rows another task type accumulated."""
    old, table = state.table.write_settings, asset.table
    is_accumulated = old and (old.partitioning or old.strategy != "replace")
    if is_accumulated and table and table not in asset.io.changes and refresh != "requested" and draft.columns(table):
        cause = f"the statements create {table} anew, which would delete the accumulated rows"
        raise IncompatibleWriteError(asset.key, cause, is_partitioned=False)


def _describe_settings(write: RowWrite, old: WriteSettings | None) -> WriteSettings:
    settings = describe_write(write.rows, write.writing, write.asset.partitioning)
    update: dict[str, Any] = {"location": getattr(write.asset.task, "location", None)}
    if old and write.rows.data is None:
        # These come with the rows, so a run with none says nothing about them.
        update |= {"source_table": old.source_table, "deletes_missing": old.deletes_missing}
    return settings.model_copy(update=update)


def _get_stored_scope(write: RowWrite, stored_columns: Columns | None) -> str:
    column = write.writing.partition_column
    if not (write.partition and stored_columns and find_name(column or PARTITION, stored_columns)):
        return "true"
    return format_partition_condition(write.partition, column, stored_columns)


def _plan_write(write: RowWrite, target: Target, stored_columns: Columns | None, settings: WriteSettings) -> _WritePlan:
    rows, state = write.rows, AssetState(write.draft.state)
    old, record = state.table.write_settings, state.get_partition(write.partition_key)

    def get_select(columns: Columns | None) -> str:
        return resolve_select(rows, write.draft, columns) or format_empty_batch(rows, write.writing, stored_columns)

    def has_stored_rows() -> bool:
        return bool(target.fetch_rows(f"FROM {write.table.sql} LIMIT 1"))

    def create_error(cause: str) -> IncompatibleWriteError:
        return IncompatibleWriteError(write.asset.key, cause, is_partitioned=bool(write.partition))

    if stored_columns is None:
        is_accumulated = old and not old.is_migrated and (old.partitioning or old.strategy != "replace")
        if old and is_accumulated and old.location != settings.location and write.refresh != "requested":
            raise create_error(
                "location changed to a directory with no table, which would abandon the accumulated rows"
            )
        return _WritePlan(get_select(None), is_overwrite=True, is_recreate=True)
    if cause := old and find_settings_conflict(old, settings, is_restarted=rows.is_restarted):
        if write.refresh != "requested" and has_stored_rows():
            raise create_error(cause)
        return _WritePlan(get_select(None), is_overwrite=True, is_recreate=True)
    if (
        write.refresh in ("requested", "rebuildable")
        or settings.effective_strategy == "replace"
        # The first increment is the whole source, which a table that `replace` wrote already holds.
        or (rows.checkpoint is not None and settings.strategy == "append" and _was_replaced(old, record.write_kind))
        or (rows.files and rows.files.is_complete and not record.has_untracked_rows)
    ):
        is_recreate = not write.partition or (write.refresh == "requested" and target.scope == "true")
        return _WritePlan(get_select(None), is_overwrite=True, is_recreate=is_recreate)
    note = None
    if write.refresh == "if_lossless":
        select = f"FROM {create_temp_table(write.draft, get_select(None))}"
        if not has_lost_rows(target, select, stored_columns, reads_own_table=rows.increment_source == "query"):
            return _WritePlan(select, is_overwrite=True, is_recreate=not write.partition)
        note = (
            f"it was not rebuilt, since its parents no longer give all of its rows. "
            f"To rebuild it, name it: odp run {write.asset.key} --full-refresh"
        )
    select = get_select(stored_columns)
    is_non_idempotent_append = settings.strategy == "append" and rows.checkpoint is None
    if old != settings and not is_non_idempotent_append:
        if not has_stored_rows():
            return _WritePlan(select, is_overwrite=True, is_recreate=settings.strategy == "scd2")
        if cause := find_row_conflict(target, select, stored_columns, old, settings):
            raise create_error(cause)
    return _WritePlan(select, is_overwrite=False, note=note)


def _was_replaced(old: WriteSettings | None, write_kind: str | None) -> bool:
    return write_kind == "replace" or bool(old and old.effective_strategy == "replace")


def _record_write(
    write: RowWrite,
    state: AssetState,
    settings: WriteSettings,
    plan: _WritePlan,
    checkpoint: Mapping[str, Any] | None,
    *,
    keeps_rows: bool,
) -> None:
    old, key = state.table.write_settings, write.partition_key
    is_repartitioned = old and not old.is_migrated and old.partitioning != settings.partitioning
    # A table name with run-time templates denotes several tables, whose partitions share one state.
    if (plan.is_recreate or is_repartitioned) and write.table == write.asset.table:
        state.clear_partitions()
    has_untracked_rows = keeps_rows and (state.get_partition(key).has_untracked_rows or not state.get_checkpoint(key))
    state.update_partition(key, has_untracked_rows=has_untracked_rows and checkpoint is not None)
    state.set_checkpoint(key, checkpoint or {})
    state.update_table(write_settings=settings)
