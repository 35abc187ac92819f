"""Stages a script's or a file's output in a draft, and describes what the checks and the profile read."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from odp.catalogs.base import Columns, Draft
from odp.compiler.project import Asset
from odp.config.settings import Settings
from odp.execution.changes import RowChanges
from odp.execution.partitions import format_partition_condition
from odp.execution.root_paths import resolve_copy_target
from odp.execution.target import create_temp_table
from odp.formats.formulas import escape_column_name, unescape_query
from odp.formats.options import ReadOptions
from odp.formats.writers import format_of, is_delimited_format
from odp.runtime.errors import OdpError, format_list
from odp.sql import engine
from odp.sql.identifiers import TableId, find_name
from odp.sql.types import get_type_id, is_composite_type
from odp.state.asset_state import AssetState
from odp.storage.files import list_files
from odp.storage.outputs import create_staging_path, list_directory, replace_directory, replace_file
from odp.tasks.base import File, Partition, Rows, Script, Step, Writing


@dataclass
class StagedFile:
    """A finished file or directory at a hidden `path`, to be published at `uri`."""

    path: Path
    uri: str
    # Set once a directory has been moved, so that a retried commit does not move it again.
    published_paths: list[str] | None = None


@dataclass
class StagedOutput:
    # The asset's tables, its main one first.
    tables: list[TableId]
    # A strategy, `script` or `file`.
    write_kind: str = "script"
    metadata: dict[str, Any] = field(default_factory=dict)
    # SQL that reads the asset's rows: its table, its partition of that table, or what it exports.
    select: str | None = None
    row_count: int | None = None
    columns: Columns | None = None
    # The queries that substitute for a table in every check, and in a check of one partition.
    views: dict[TableId, str] = field(default_factory=dict)
    partition_views: dict[TableId, str] = field(default_factory=dict)
    file: StagedFile | None = None
    changes: RowChanges | None = None
    notes: list[str] = field(default_factory=list)


def resolve_select(rows: Rows, draft: Draft, stored: Columns | None) -> str | None:
    draft.open(rows.reads)
    if callable(rows.data):
        select: str | None = rows.data(draft.connection, stored)
        return select
    if rows.data is None or isinstance(rows.data, str):
        return rows.data
    draft.connection.register("_odp_frame", rows.data)
    return "FROM _odp_frame"


def stage_script(draft: Draft, script: Script, tables: list[TableId]) -> StagedOutput:
    draft.open(script.reads)
    metadata: dict[str, Any] = {}
    settings = draft.catalog.settings
    statements = [
        replace(statement, text=resolve_copy_target(statement.text, settings)) for statement in script.statements
    ]
    with script.source.locate_script_errors(draft.connection, statements) as texts:
        draft.run_script(texts, script.writes)
    if script.last_query:
        result = script.source.store_query_result(draft.connection, script.last_query)
        names = list(engine.describe_columns(draft.connection, result))
        metadata = {
            "row_count": engine.fetch_scalar(draft.connection, f"SELECT count(*) FROM {result}"),
            "column_names": names,
        }
    staged = describe_tables(draft, list(dict.fromkeys([*tables, *script.writes])) if tables else [], None, None)
    staged.metadata = metadata
    return staged


def stage_file(draft: Draft, asset: Asset, file: File, step: Step, cleanup: ExitStack) -> StagedOutput:
    table = TableId.from_parts(asset.key.split("/"))
    staged = StagedOutput([table], "file")
    if file.rows:
        select = resolve_select(file.rows, draft, None) or "SELECT NULL AS value WHERE false"
        # The checks must read the rows that are written, even if the query is non-deterministic.
        is_repeatable = file.rows.is_stable or asset.io.is_deterministic or not asset.suites
        staged.views[table] = select if is_repeatable else f"FROM {create_temp_table(draft, select)}"
        staged.select = f"({staged.views[table]})"
        staged.columns = engine.describe_columns(draft.connection, staged.views[table])
    path = cleanup.enter_context(create_staging_path(file.uri, step.get_temporary_directory))
    staged.metadata = file.write(draft.connection, path, staged.views.get(table, ""))
    if path.is_dir():
        _validate_directory(StagedFile(path, file.uri), AssetState(draft.state), step.settings)
    staged.metadata["destination_file_uri"] = step.settings.format_path(file.uri)
    staged.file, staged.row_count = StagedFile(path, file.uri), staged.metadata.get("row_count")
    return staged


def _validate_directory(file: StagedFile, state: AssetState, settings: Settings) -> None:
    """Reject a directory that odp has never written and that holds other files, since its path may be a mistake."""
    name = settings.format_path(file.uri)
    if state.get_output_files(name) is not None or state.table.has_unlisted_outputs:
        return
    if other_paths := set(list_directory(file.uri, settings)) - set(list_directory(str(file.path), settings)):
        raise OdpError(
            f"the directory {name} holds files that this asset did not write: {format_list(sorted(other_paths), 3)}. "
            "Empty it, or choose another output path."
        )


def reserve_output_files(file: StagedFile, state: AssetState, settings: Settings) -> bool:
    """Add a staged directory's files to those that odp owns, and return whether that changed `state`."""
    if not file.path.is_dir():
        return False
    name = settings.format_path(file.uri)
    owned_paths = state.get_output_files(name)
    paths = sorted({*(owned_paths or ()), *list_directory(str(file.path), settings)})
    state.set_output_files(name, paths)
    return paths != owned_paths


def publish_file(file: StagedFile, state: AssetState, settings: Settings) -> None:
    """Move the staged file or directory to its URI. For a directory, record which files odp may delete later."""
    if file.published_paths is None:
        if not file.path.is_dir():
            replace_file(file.path, file.uri, settings)
            return
        paths = list_directory(str(file.path), settings)
        replace_directory(file.path, file.uri, settings, state.get_output_files(settings.format_path(file.uri)) or ())
        file.published_paths = paths
    state.set_output_files(settings.format_path(file.uri), file.published_paths)
    state.update_table(has_unlisted_outputs=False)


def attach_published_file(staged: StagedOutput, draft: Draft, asset: Asset, uri: str, step: Step) -> None:
    """Let the checks see a published file's rows. If it is not there, they find no table."""
    from odp.formats.reader import FileReader

    if asset.suites and format_of(uri) and (files := list_files(uri, step.settings)):
        # A text file has no types of its own, so it is read with those that it was written from.
        written_columns = AssetState(draft.state).table.columns
        types = {
            name: data_type if is_plain_type(data_type) else "VARCHAR"
            for name, data_type in written_columns.items()
            if is_plain_type(data_type) or "json" not in files[0].suffix
        }
        if is_escaped := asset.io.escapes_formulas and is_delimited_format(uri):
            types = {escape_column_name(name): data_type for name, data_type in types.items()}
        options = ReadOptions.model_construct(
            columns={} if files[0].suffix == ".parquet" else types,
            decimal_separator=".",
            skip_rows=0,
            delimiter={".tsv": "\t", ".csv": ","}.get(files[0].suffix),
            header=True,
            hive_partitioning=False,
        )
        select = FileReader(files, options, step.get_temporary_directory).read_into(
            draft.connection, lambda select: create_temp_table(draft, select)
        )
        staged.tables = [table := TableId.from_parts(asset.key.split("/"))]
        staged.views[table] = unescape_query(draft.connection, f"FROM {select}") if is_escaped else f"FROM {select}"


def is_plain_type(data_type: str) -> bool:
    return not (is_composite_type(data_type) or get_type_id(data_type) == "enum" or data_type == "JSON")


def describe_tables(
    draft: Draft, tables: list[TableId], partition: Partition | None, writing: Writing | None
) -> StagedOutput:
    """Describe tables in their current state in the draft."""
    staged = StagedOutput(tables)
    if tables and (columns := draft.columns(tables[0])):
        is_scoped = partition and writing and find_name(writing.partition_column or "_partition", columns)
        scope = (
            format_partition_condition(partition, writing.partition_column, columns)
            if partition and writing and is_scoped
            else None
        )
        attach_table(staged, draft, scope)
        staged.row_count = engine.fetch_scalar(draft.connection, f"SELECT count(*) FROM {staged.select}")
    return staged


def attach_table(staged: StagedOutput, draft: Draft, scope: str | None) -> None:
    table, *others = staged.tables
    staged.select, staged.columns = table.sql, draft.columns(table)
    if scope:
        staged.partition_views[table] = f"SELECT * FROM {table.sql} WHERE {scope}"
        staged.select = f"({staged.partition_views[table]})"
        for child in (other for other in others if table in other.get_ancestors()):
            staged.partition_views[child] = (
                f"SELECT * FROM {child.sql} WHERE _dlt_root_id IN (SELECT _dlt_id FROM {staged.select})"
            )
