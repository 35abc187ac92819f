"""The `merge` and `delete_insert` strategies."""

from odp.catalogs.base import Columns
from odp.execution.changes import RowChanges
from odp.execution.target import Target, create_temp_table, format_match, get_content_columns
from odp.sql.identifiers import find_name, quote_identifier, quote_identifiers


def merge_batch(target: Target, batch: str, columns: Columns) -> RowChanges:
    """Merge a deduplicated batch that has the table's columns."""
    writing, rules = target.writing, target.rules

    def format_exists(relation: str, names: list[str], alias: str = "stored") -> str:
        return f"EXISTS (FROM {relation} AS other WHERE {format_match(names, 'other', alias)})"

    applied = batch
    if rules.is_insert_only:
        applied = f"(FROM {batch} AS new WHERE NOT {format_exists(target.rows, writing.unique_key, 'new')})"
    elif writing.updated_at:
        applied = _exclude_stale_rows(target, batch, quote_identifier(writing.updated_at))
    if applied != batch:
        applied = create_temp_table(target.draft, f"FROM {applied}")
    inserted = f"(FROM {applied} WHERE NOT {format_hard_delete(target, columns)})"
    deletes = [] if rules.is_insert_only else [format_exists(applied, writing.unique_key)]
    if rules.merge_key or rules.deletes_missing:
        # These conditions take the whole batch, since a stale row still shows that its key exists.
        in_scope = format_exists(batch, rules.merge_key) if rules.merge_key else "true"
        deletes.append(f"({in_scope} AND NOT {format_exists(batch, writing.unique_key)})")
    delete = " OR ".join(deletes)
    changes = _count_changes(target, inserted, delete, columns)
    target.change_rows(delete or None, f"FROM {inserted}")
    return changes


def format_hard_delete(target: Target, columns: Columns) -> str:
    """Return the condition for a batch row that requests a deletion. As in dlt, any non-boolean value does."""
    if not (name := find_name(target.rules.hard_delete_column or "", columns)):
        return "false"
    return f"({quote_identifier(name)} IS {'TRUE' if columns[name] == 'BOOLEAN' else 'NOT NULL'})"


def _exclude_stale_rows(target: Target, batch: str, updated_at: str) -> str:
    keys, is_same_key = (
        quote_identifiers(target.writing.unique_key),
        format_match(target.writing.unique_key, "new", "old"),
    )
    newest = f"(SELECT {keys}, max({updated_at}) AS _odp_newest FROM {batch} GROUP BY {keys})"
    stale = f"""(SELECT new.* FROM {newest} AS new SEMI JOIN {target.rows} AS old ON {is_same_key}
        AND (old.{updated_at} > new._odp_newest OR (new._odp_newest IS NULL AND old.{updated_at} NOTNULL)))"""
    return f"(SELECT new.* FROM {batch} AS new ANTI JOIN {stale} AS old ON {is_same_key})"


def _count_changes(target: Target, inserted: str, delete: str, columns: Columns) -> RowChanges:
    """Compare the deleted rows with the inserted ones. A row that is replaced by an equal row is not a change."""
    group = quote_identifiers(target.writing.unique_key)
    row_hash = f"hash({quote_identifiers(get_content_columns(columns) or columns)})"
    if target.writing.strategy == "delete_insert":
        group = row_hash
    [counts] = target.fetch_rows(f"""
        SELECT sum(greatest(difference, 0)), count_if(difference = 0 AND is_changed), sum(greatest(-difference, 0))
        FROM (
            SELECT sum(sign) AS difference, min(row_hash) <> max(row_hash) AS is_changed FROM (
                SELECT row({group}) AS row_key, {row_hash} AS row_hash, 1 AS sign FROM {inserted}
                UNION ALL
                SELECT row({group}), {row_hash}, -1 FROM {target.rows} AS stored WHERE {delete or "false"})
            GROUP BY row_key)""")
    added_count, updated_count, removed_count = (int(count or 0) for count in counts)
    return RowChanges(added_count, updated_count, removed_count)
