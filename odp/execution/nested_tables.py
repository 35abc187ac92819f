"""A harvest's nested tables, in which a row exists exactly when its root row does."""

from collections.abc import Mapping

from odp.catalogs.base import Columns, Draft
from odp.execution.schema_evolution import align_batch
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import NESTING, TableId, quote_identifier


def list_nested_tables(draft: Draft, root: TableId) -> list[TableId]:
    return [
        table
        for table in draft.tables(root.schema)
        if root in table.get_ancestors() and "_dlt_root_id" in (draft.columns(table) or ())
    ]


def write_nested_tables(
    draft: Draft, root: TableId, selects: Mapping[str, str], *, is_overwrite: bool, may_change_schema: bool
) -> list[TableId]:
    """Bring the nested tables in line with the written root table, and return them."""
    root_columns = draft.columns(root) or {}
    batches = {root.get_nested_table(path): select for path, select in selects.items()}
    has_root = "false"
    if "_dlt_id" in root_columns:
        has_root = f"_dlt_root_id IN (SELECT _dlt_id FROM {root.sql} WHERE _dlt_id NOTNULL)"
    tables = list(dict.fromkeys([*batches, *list_nested_tables(draft, root)]))
    for table in tables:
        stored_columns, select, insert = draft.columns(table), batches.get(table), None
        if select and (stored_columns is None or is_overwrite):
            draft.replace(table, f"FROM ({select}) WHERE {has_root}")
            continue
        if select and stored_columns:
            batch_columns = engine.describe_columns(draft.connection, select)
            batch, _ = align_batch(
                draft, table, f"({select})", batch_columns, stored_columns, may_change_schema=may_change_schema
            )
            insert = f"FROM {batch} WHERE {has_root}"
        draft.amend(table, f"NOT {has_root}", insert)
    if not is_overwrite:
        _validate_nesting(draft, root, root_columns, tables)
    return tables


def _validate_nesting(draft: Draft, root: TableId, columns: Columns, nested_tables: list[TableId]) -> None:
    """Reject a field that earlier runs stored as a list or an object and this one as a scalar, or the reverse."""

    def has_rows(table: TableId, condition: str) -> bool:
        return bool(draft.connection.execute(f"FROM {table.sql} WHERE {condition} LIMIT 1").fetchall())

    for name in columns:
        fields = [f"{quote_identifier(other)} NOTNULL" for other in columns if other.startswith(name + NESTING)]
        is_nested = (fields and has_rows(root, " OR ".join(fields))) or (
            root.get_nested_table(name) in nested_tables and has_rows(root.get_nested_table(name), "true")
        )
        if is_nested and has_rows(
            root, f"{quote_identifier(name)} NOTNULL AND CAST({quote_identifier(name)} AS VARCHAR) <> '{{}}'"
        ):
            raise OdpError(
                f"the field {name} is a plain value in some rows and nested in others. "
                f"Declare it as json in columns, and run with --full-refresh."
            )
