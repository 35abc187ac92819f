"""Writes a batch to a table. Each strategy reduces to rows to delete and rows to insert."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from odp.catalogs.base import Columns
from odp.execution.changes import RowChanges
from odp.execution.deduplication import deduplicate_batch, select_latest_files
from odp.execution.file_append import append_files
from odp.execution.merge import format_hard_delete, merge_batch
from odp.execution.partitions import PARTITION, format_partition_condition
from odp.execution.scd2 import add_versions
from odp.execution.schema_evolution import align_batch
from odp.execution.target import TRANSIENT_COLUMNS, VALID_FROM, VALID_TO, Target, create_temp_table
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import find_name, quote_identifier, quote_identifiers, quote_literal
from odp.tasks.base import BATCH_FILE_COLUMN, Partition, Rows, Writing
from odp.tasks.file_tracking import FileBatch, dump_file_records

# A table needs a column, even if its source has returned none yet.
PLACEHOLDER_COLUMN = "_empty"


@dataclass(frozen=True)
class WriteResult:
    changes: RowChanges
    # The rows that the table, or the run's partition of it, now has.
    row_count: int
    # The condition that selects the partition's rows.
    scope: str | None
    checkpoint: Mapping[str, Any] | None


def format_empty_batch(rows: Rows, writing: Writing, stored_columns: Columns | None) -> str:
    """Return a query with no rows, and with the stored columns or else those that the configuration names."""
    added = (PARTITION, VALID_FROM, VALID_TO, PLACEHOLDER_COLUMN)
    rules = rows.rules
    named = [*writing.unique_key, *writing.row_version, *rules.merge_key, rules.sort_column]
    columns = {name: data_type for name, data_type in (stored_columns or {}).items() if name not in added}
    columns = columns or dict(rows.empty_columns)
    for name in filter(None, [*named, writing.updated_at, writing.partition_column]):
        if not find_name(name, columns):
            columns[name] = "VARCHAR"
    nulls = (f"NULL::{data_type} AS {quote_identifier(name)}" for name, data_type in columns.items())
    return f"SELECT {', '.join(nulls) or f'NULL::VARCHAR AS {PLACEHOLDER_COLUMN}'} WHERE false"


def write_batch(
    target: Target,
    rows: Rows,
    select: str,
    stored_columns: Columns | None,
    partition: Partition | None,
    *,
    is_overwrite: bool,
) -> WriteResult:
    """Write the query's rows. `stored_columns` is None to create the table anew.

    With `is_overwrite`, the rows of the partition are deleted first.
    """
    draft, writing = target.draft, target.writing
    strategy = writing.strategy or "replace"
    if strategy == "replace" and not partition:
        row_count = draft.replace(target.table, select)
        return WriteResult(RowChanges(added=row_count), row_count, None, rows.checkpoint)
    checkpoint = rows.checkpoint
    if rows.files and rows.files.changes and strategy != "append" and rows.data is not None:
        select, checkpoint = _skip_merged_rows(target, rows.files, select)
    batch, batch_columns = _prepare_batch(target, rows, select, stored_columns, partition)
    columns = {name: data_type for name, data_type in batch_columns.items() if name not in TRANSIENT_COLUMNS}
    if stored_columns is None:
        condition = "false" if strategy == "scd2" else f"NOT {format_hard_delete(target, columns)}"
        row_count = draft.replace(target.table, f"SELECT {quote_identifiers(columns)} FROM {batch} WHERE {condition}")
    else:
        if partition:
            format_partition_condition(partition, writing.partition_column, stored_columns)
        may_change_schema = writing.on_schema_change != "fail"
        batch, columns = align_batch(
            draft, target.table, batch, batch_columns, stored_columns, may_change_schema=may_change_schema
        )
    scope = format_partition_condition(partition, writing.partition_column, columns) if partition else None
    target = replace(target, scope=scope or "true")
    if stored_columns is None and strategy != "scd2":
        return WriteResult(RowChanges(added=row_count), row_count, scope, checkpoint)
    if stored_columns and is_overwrite:
        target.change_rows("true", None)
    stored_batch = f"(SELECT {quote_identifiers(columns)} FROM {batch})"
    if strategy == "scd2":
        conditions = ["true"]
        if rows.files and BATCH_FILE_COLUMN in batch_columns:
            conditions = [f"{BATCH_FILE_COLUMN} = {quote_literal(name)}" for name in rows.files.changes]
        batches = [f"(SELECT {quote_identifiers(columns)} FROM {batch} WHERE {condition})" for condition in conditions]
        changes = add_versions(target, batches, columns)
    elif strategy in ("merge", "delete_insert"):
        changes = merge_batch(target, stored_batch, columns)
    elif rows.files:
        changes, records = append_files(target, stored_batch, columns, rows.files)
        checkpoint = dump_file_records(records)
    else:
        previous_count = 0 if is_overwrite else target.count_rows(target.rows)
        target.change_rows(None, f"FROM {stored_batch}")
        changes = RowChanges(added=target.count_rows(target.rows) - previous_count)
    return WriteResult(changes, target.count_rows(target.rows), scope, checkpoint)


def _skip_merged_rows(target: Target, files: FileBatch, select: str) -> tuple[str, dict[str, Any]]:
    """Drop the old rows of each file that grew, which would overwrite those of later files. Record the row counts."""
    if BATCH_FILE_COLUMN not in engine.describe_columns(target.draft.connection, select):
        return select, dump_file_records(files.records)
    batch, records = create_temp_table(target.draft, select), dict(files.records)
    for name, row_count in target.fetch_rows(f"SELECT {BATCH_FILE_COLUMN}, count(*) FROM {batch} GROUP BY 1"):
        records[name] = records[name].model_copy(update={"row_count": row_count})
    for name, row_count in files.merged_row_counts.items():
        merged = (
            f"SELECT rowid FROM {batch} WHERE {BATCH_FILE_COLUMN} = {quote_literal(name)} ORDER BY 1 LIMIT {row_count}"
        )
        target.fetch_rows(f"DELETE FROM {batch} WHERE rowid IN ({merged})")
    return f"FROM {batch}", dump_file_records(records)


def _prepare_batch(
    target: Target, rows: Rows, select: str, stored_columns: Columns | None, partition: Partition | None
) -> tuple[str, Columns]:
    """Return the validated batch as a relation that has the columns that odp adds, and its columns."""
    draft, writing = target.draft, target.writing
    if partition and not writing.partition_column:
        select = (
            f"SELECT COLUMNS(lambda name: name <> '{PARTITION}'), "
            f"{quote_literal(partition.key)} AS {PARTITION} FROM ({select})"
        )
    columns = engine.describe_columns(draft.connection, select)
    # An append with no change of type reads its batch once. Every other write reads it several times.
    is_read_once = (
        writing.strategy == "append"
        and not partition
        and (not stored_columns or columns.items() <= stored_columns.items())
    )
    batch = (
        f"({select})"
        if rows.is_stable or is_read_once or BATCH_FILE_COLUMN in columns
        else create_temp_table(draft, select)
    )
    if partition and writing.partition_column:
        _validate_partition(target, batch, partition, writing.partition_column, columns)
    if writing.strategy in ("merge", "delete_insert", "scd2"):
        batch = deduplicate_batch(target, batch, columns)
    if writing.strategy == "scd2":
        if reserved := columns.keys() & {VALID_FROM, VALID_TO}:
            raise OdpError(f"the rows already have {reserved.pop()}, which scd2 adds. Leave it out.")
        batch = f"(SELECT *, NULL::TIMESTAMP AS {VALID_FROM}, NULL::TIMESTAMP AS {VALID_TO} FROM {batch})"
        return batch, columns | {VALID_FROM: "TIMESTAMP", VALID_TO: "TIMESTAMP"}
    if rows.files and BATCH_FILE_COLUMN in columns and len(rows.files.changes) > 1:
        batch = select_latest_files(target, batch, list(rows.files.changes))
    return batch, columns


def _validate_partition(target: Target, batch: str, partition: Partition, column: str, columns: Columns) -> None:
    [(row_count, example)] = target.fetch_rows(
        f"SELECT count(*), CAST(first({quote_identifier(column)}) AS VARCHAR) FROM {batch} "
        f"WHERE ({format_partition_condition(partition, column, columns)}) IS NOT TRUE"
    )
    if row_count:
        raise OdpError(
            f"{row_count:,} row{' is' if row_count == 1 else 's are'} outside the partition {partition.key} "
            f"({column} {example or 'NULL'}). Select only its rows, with {{{{context.partition_window_start}}}} "
            "and the like."
        )
