"""A harvest into the catalog: dlt extracts into a temporary directory, with no lock on the warehouse."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dlt

from odp.runtime.errors import OdpError, format_list
from odp.sql import engine
from odp.sql.identifiers import NESTING, TableId, find_name, quote_identifier
from odp.tasks.base import Rows, Step
from odp.tasks.dlt import contracts, cursors, dlt_internals, hints
from odp.tasks.dlt.configuration import PIPELINE_NAME
from odp.tasks.dlt.hints import Hints, WritePolicy
from odp.tasks.dlt.incremental_internals import use_cursor_filters
from odp.tasks.dlt.naming import to_column_name
from odp.tasks.dlt.params import DltParams
from odp.tasks.dlt.sources import SelectedResource, open_source
from odp.tasks.dlt.tables import ROOT, Flattener

# dlt names a table's files after it, so the resource's table gets a name that is safe in a path.
_TABLE_NAME = "rows"
_UNLIMITED_NESTING = 1000

type StoredColumns = Mapping[TableId, Mapping[str, str]]


@dataclass(frozen=True)
class _Extraction:
    selected: SelectedResource
    directory: Path
    files: list[Path]
    schema: dlt.Schema
    # The hints of the root table and of each nested one, by table path.
    tables: dict[str, Hints]
    source_table: str | None
    policy: WritePolicy
    state: cursors.CursorState


def extract_rows(params: DltParams, step: Step, table: TableId) -> Rows:
    directory = step.get_temporary_directory() / f"dlt-{os.urandom(4).hex()}"
    destination = dlt.destinations.duckdb(str(directory / "unused.duckdb"), naming_convention="direct")
    pipeline = dlt.pipeline(PIPELINE_NAME, str(directory), destination=destination, dataset_name="harvest")
    try:
        extraction = _run_extraction(params, step, pipeline, directory)
    finally:
        pipeline.deactivate()
    options, state, writing = step.settings.duckdb, extraction.state, extraction.policy.writing
    with engine.open_connection(
        memory_limit=options.memory_limit, threads=options.threads, temp_directory=str(directory / "spill")
    ) as connection:
        flattener = _create_flattener(extraction, connection)
        flattener.flatten_files(extraction.files)
        selects = _apply_table_hints(extraction, flattener, step, table)
    rows = Rows(
        selects.pop(ROOT, None),
        nested=selects,
        empty_columns={**flattener.hinted_types[ROOT], **flattener.declared_types},
        source_table=extraction.source_table,
        declared_columns=flattener.declared_types,
        is_stable=True,
        writing=writing,
        rules=extraction.policy.rules,
    )
    if not extraction.files:
        # As in dlt, an extraction with no rows deletes and closes nothing, unless the YAML sets close_missing.
        rows.rules = replace(rows.rules, deletes_missing=False)
        rows.writing = writing.model_copy(update={"close_missing": params.close_missing})
    if writing.is_incremental and (state.text or (step.checkpoint.get("dlt") and not state.is_restarted)):
        rows.checkpoint = {"dlt": state.text or "{}", "names": state.names}
        rows.increment_source, rows.cursor, rows.is_restarted = "dlt", state.cursor, state.is_restarted
    return rows


def _run_extraction(params: DltParams, step: Step, pipeline: dlt.Pipeline, directory: Path) -> _Extraction:
    selected = open_source(params, step, pipeline, is_external=False)
    source, resource = selected.source, selected.resource
    # dlt clears the state of a resource that replaces its table.
    if params.is_incremental and resource.write_disposition == "replace":
        resource.apply_hints(write_disposition="append")
    own_table_name = None
    if not resource.has_dynamic_table_name:
        own_table_name = resource.table_name
        resource.apply_hints(table_name=_TABLE_NAME)
    _suspend_table_contracts(selected)
    states = {}
    if params.strategy != "replace" and (text := step.checkpoint.get("dlt")):
        states = cursors.adapt_source_states(
            dlt_internals.parse_source_states(text),
            step.checkpoint.get("names"),
            source,
            resource,
            may_rename=params.source is None,
        )
        dlt_internals.set_source_states(pipeline, states)
    previous_cursors = cursors.list_stored_cursors(states)
    with use_cursor_filters(filters := selected.create_cursor_filters()):
        pipeline.extract(source)
    state = cursors.collect_cursor_state(pipeline, source, resource, filters, previous_cursors)
    files_by_table = dlt_internals.list_extracted_files(directory)
    table_names = {None if name in (_TABLE_NAME, own_table_name) else name for name in files_by_table}
    if len(table_names) > 1:
        names = format_list(sorted(str(name or own_table_name) for name in table_names))
        raise OdpError(
            f"the resource writes several tables ({names}). Make one asset for each, with a filter transform."
        )
    schema = pipeline.schemas[source.name]
    tables = _get_table_hints(
        selected, schema, min(files_by_table, key=lambda name: name != _TABLE_NAME, default=_TABLE_NAME)
    )
    nested_tables = {path: table for path, table in tables.items() if path != ROOT}
    hints.validate_hints(schema, tables[ROOT], nested_tables, resource.write_disposition)
    disposition = tables[ROOT].get("write_disposition", "append")
    is_declared = disposition != "append" or (
        bool(tables[ROOT]) and dlt_internals.is_declared_disposition(resource.write_disposition)
    )
    if not files_by_table:
        params = _inherit_write_settings(params, step, tables[ROOT], is_declared=is_declared)
    policy = hints.create_write_policy(params, tables[ROOT], is_declared=is_declared, is_increment=bool(state.text))
    if policy.writing.is_incremental:
        cursors.validate_cursors(params, resource, filters, is_append=policy.writing.strategy == "append")
    files = [path for paths in files_by_table.values() for path in paths]
    return _Extraction(selected, directory, files, schema, tables, next(iter(table_names), None), policy, state)


def _inherit_write_settings(params: DltParams, step: Step, table: Hints, *, is_declared: bool) -> DltParams:
    """Return params that continue the stored strategy and key. A run with no rows shows no run-time hints."""
    if not (previous := step.write_settings) or previous.strategy == "replace":
        return params
    has_key = any(hints.get("primary_key") or hints.get("merge_key") for hints in table.get("columns", {}).values())
    strategy = params.strategy or (None if is_declared else previous.strategy)
    is_keyed = (strategy or table.get("write_disposition")) not in ("replace", "append")
    unique_key = params.unique_key or (previous.unique_key if is_keyed and not has_key else [])
    return params.model_copy(update={"strategy": strategy, "unique_key": unique_key})


def _suspend_table_contracts(selected: SelectedResource) -> None:
    """Leave the `tables` mode of a contract to `_apply_table_hints`, which knows which tables are stored."""
    schema, resource = selected.source.schema, selected.resource
    if not resource.has_dynamic_table_name and not resource.has_other_dynamic_hints:
        nested_tables = resource.compute_nested_table_schemas(_TABLE_NAME, schema.naming)
        for table_name, parent in [(_TABLE_NAME, None), *((t["name"], t.get("parent")) for t in nested_tables)]:
            dlt_internals.mark_table_as_existing(schema, str(table_name), parent, resource.name)


def _get_table_hints(selected: SelectedResource, schema: dlt.Schema, root_name: str) -> dict[str, Hints]:
    resource = selected.resource
    tables: dict[str, Hints] = {ROOT: schema.tables.get(root_name, {})}
    if not resource.has_dynamic_table_name and not resource.has_other_dynamic_hints and root_name == _TABLE_NAME:
        # dlt adds a resource's hints to its schema only when the first row arrives.
        tables[ROOT] = (
            {**resource.compute_table_schema(), **tables[ROOT]}
            if len(tables[ROOT].get("columns", ())) > 1
            else resource.compute_table_schema()
        )
    for name, table in schema.tables.items():
        root, *path = schema.naming.break_path(name)
        if root == root_name and path:
            tables[NESTING.join(map(to_column_name, path))] = table
    return tables


def _create_flattener(extraction: _Extraction, connection: Any) -> Flattener:
    selected, strategy = extraction.selected, extraction.policy.writing.strategy
    params, resource, text_columns = selected.params, selected.resource, selected.text_columns
    hinted_types = {path: hints.get_column_types(table.get("columns", {})) for path, table in extraction.tables.items()}
    if any(path.suffix == ".parquet" for path in extraction.files):
        # For frames, dlt's schema also has the types that it derived from Arrow's, which are less exact.
        own_columns = {} if text_columns or not isinstance(resource.columns, dict) else resource.columns
        hinted_types[ROOT] = hints.get_column_types(own_columns)
    if text_columns:
        own_types = {
            name: data_type for name, data_type in hinted_types[ROOT].items() if name not in text_columns.numeric
        }
        hinted_types[ROOT] = own_types | text_columns.types
    declared_types = hints.get_column_types(params.run_params.get("columns", {}))
    nesting = (
        resource.max_table_nesting if resource.max_table_nesting is not None else selected.source.max_table_nesting
    )
    return Flattener(
        connection,
        extraction.directory,
        resource.name,
        hinted_types,
        declared_types | {to_column_name(name): data_type for name, data_type in params.columns.items()},
        frozenset(text_columns.numeric if text_columns else ()),
        _UNLIMITED_NESTING if nesting is None else nesting,
        stores_nested_hash=strategy == "scd2",
        is_keyed=strategy == "merge",
    )


def _apply_table_hints(extraction: _Extraction, flattener: Flattener, step: Step, root: TableId) -> dict[str, str]:
    """Return each table's query, with its hinted columns present and its contract and `nullable` hints applied."""
    selected, connection, selects = extraction.selected, flattener.connection, dict[str, str]()
    model_columns = flattener.hinted_types[ROOT] if selected.resource.validator else {}
    stored: StoredColumns | None = None
    for path, select in flattener.selects.items():
        table, parent = root.get_nested_table(path) if path else root, flattener.parents.get(path)
        if parent is not None and parent not in selects:
            continue
        contract = _resolve_contract(extraction, flattener.parents, path)
        if not selected.text_columns:
            select = _add_absent_columns(extraction, flattener, path, select)
        if set(contract.values()) != {"evolve"} and not step.full_refresh:
            stored = step.read_columns(root) if stored is None else stored
            # A pydantic model declares its table, so dlt does not count that as new.
            if stored.get(table) or not (model_columns and path == ROOT):
                stored_columns = stored.get(table)
                allowed = contracts.apply_contract(
                    connection, str(table), select, contract, stored_columns, model_columns
                )
                if allowed is None:
                    continue
                select = allowed
            if parent:
                select = f"FROM ({select}) WHERE _dlt_parent_id IN (SELECT _dlt_id FROM ({selects[parent]}))"
        # A database enforces its own NOT NULL, and the write reports a missing key.
        required = (
            []
            if selected.text_columns
            else hints.list_required_columns(extraction.tables.get(path, {}).get("columns", {}))
        )
        keys = extraction.policy.writing.unique_key if path == ROOT else []
        contracts.validate_not_null(connection, str(table), select, [name for name in required if name not in keys])
        selects[path] = select
    return selects


def _resolve_contract(extraction: _Extraction, parents: Mapping[str, str], path: str) -> contracts.Contract:
    """A table inherits the contract of its nearest ancestor that has one, and otherwise the source's."""
    table_path: str | None = path
    while table_path is not None and not extraction.tables.get(table_path, {}).get("schema_contract"):
        table_path = parents.get(table_path)
    hints = extraction.schema.settings if table_path is None else extraction.tables[table_path]
    contract: Any = dlt.Schema.expand_schema_contract_settings(hints.get("schema_contract") or {})
    return dict(contract)


def _add_absent_columns(extraction: _Extraction, flattener: Flattener, path: str, select: str) -> str:
    """Add each hinted column that no row of the batch has, as dlt does."""
    types, rules = dict(flattener.hinted_types.get(path, {})), extraction.policy.rules
    if path == ROOT and rules.sort_column:
        types.setdefault(rules.sort_column, "VARCHAR")
    if not types:
        return select
    columns = engine.describe_columns(flattener.connection, select)
    names = [*columns, *(other.removeprefix(f"{path}{NESTING}") for other in flattener.parents)]
    nulls = [
        f"NULL::{data_type} AS {quote_identifier(name)}"
        for name, data_type in types.items()
        if not find_name(name, names) and not any(other.startswith(name + NESTING) for other in names)
    ]
    return f"SELECT *, {', '.join(nulls)} FROM ({select})" if nulls else select
