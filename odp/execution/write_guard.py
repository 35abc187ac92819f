"""Rejects a write whose changed settings would delete or duplicate the rows that a table has accumulated."""

from odp.catalogs.base import Columns
from odp.config.workflow import Partitioning
from odp.execution.target import VALID_TO, Target, format_match, get_content_columns
from odp.sql import engine
from odp.sql.identifiers import find_name, quote_identifier, quote_identifiers
from odp.state.models import WriteSettings
from odp.tasks.base import SOURCE_FILE_COLUMN, Rows, Writing

_KEYED_STRATEGIES = ("merge", "delete_insert")


def describe_write(rows: Rows, writing: Writing, partitioning: Partitioning | None) -> WriteSettings:
    grain = None
    if partitioning:
        windows = f"{partitioning.window_cron_schedule} in {partitioning.timezone} as {partitioning.key_format}"
        grain = "static" if partitioning.values else windows
    return WriteSettings(
        strategy=writing.strategy or "replace",
        unique_key=sorted(name.lower() for name in writing.unique_key),
        source=rows.increment_source,
        cursor=rows.cursor,
        source_table=rows.source_table,
        deletes_missing=rows.rules.deletes_missing,
        partitioning=grain,
        partition_column=writing.partition_column and writing.partition_column.lower(),
    )


def find_row_conflict(
    target: Target, select: str, stored_columns: Columns, old: WriteSettings | None, new: WriteSettings
) -> str | None:
    """Return why the batch and the stored rows do not fit the new settings, in cases that only the rows can decide."""
    if new.strategy == "scd2" and VALID_TO not in stored_columns:
        return f"{target.table} was not written by scd2, so it has no versions to continue"
    if old is None:
        return _find_untracked_overlap(target, select, stored_columns) if new.strategy == "append" else None
    has_new_key = bool(old.unique_key) and old.unique_key != new.unique_key
    is_accumulated = old.effective_strategy != "replace"
    if (
        new.strategy not in _KEYED_STRATEGIES
        or not is_accumulated
        or (old.strategy == new.strategy and not has_new_key)
    ):
        return None
    key_text = ", ".join(new.unique_key)
    if not all(find_name(name, stored_columns) for name in new.unique_key):
        return f"the stored rows lack the new unique_key {key_text}, so the batch would duplicate them"
    keys = quote_identifiers(new.unique_key)
    is_null = " OR ".join(f"{quote_identifier(name)} IS NULL" for name in new.unique_key)
    group = quote_identifiers([*new.unique_key, *filter(None, [find_name("_partition", stored_columns)])])
    if target.fetch_rows(
        f"SELECT {keys} FROM {target.table.sql} GROUP BY {group} HAVING count(*) > 1 OR {is_null} LIMIT 1"
    ):
        return (
            f"{key_text} is NULL or repeated in the rows that {old.strategy} stored, "
            f"so {new.strategy} would delete or duplicate them"
        )
    batch_columns = engine.describe_columns(target.draft.connection, select)
    names = list(dict.fromkeys([*old.unique_key, *new.unique_key]))
    if has_new_key and all(find_name(name, batch_columns) and find_name(name, stored_columns) for name in names):
        batch, stored = (f"({_select_as_text(names, relation)})" for relation in (f"({select})", target.rows))
        for key, other_key in ((old.unique_key, new.unique_key), (new.unique_key, old.unique_key)):
            is_same = format_match(other_key, "new", "old", "IS NOT DISTINCT FROM")
            if target.fetch_rows(
                f"FROM {batch} AS new JOIN {stored} AS old ON {format_match(key, 'new', 'old')} "
                f"WHERE NOT ({is_same}) LIMIT 1"
            ):
                return (
                    f"unique_key changed from {', '.join(old.unique_key)} to {key_text}, "
                    "which would overwrite or duplicate stored rows"
                )
    return None


def _find_untracked_overlap(target: Target, select: str, stored_columns: Columns) -> str | None:
    """Detect rows that an earlier load appended and whose state is lost. `append_files` does so by file name."""
    batch_columns = engine.describe_columns(target.draft.connection, select)
    names = [name for name in get_content_columns(batch_columns) if find_name(name, stored_columns)]
    if not names or SOURCE_FILE_COLUMN in names:
        return None
    overlap = f"{_select_as_text(names, f'({select})')} INTERSECT {_select_as_text(names, target.rows)} LIMIT 1"
    if target.fetch_rows(overlap):
        return f"odp has no record of how {target.table} was loaded, and the batch would duplicate its rows"
    return None


def has_lost_rows(target: Target, select: str, stored_columns: Columns, *, reads_own_table: bool) -> bool:
    """Return whether a rebuild from the query would lack a stored row.

    Under `merge` its key suffices, since an ordinary run overwrites the other values too, unless they are computed
    from the stored ones.
    """
    key = target.writing.unique_key if target.writing.strategy == "merge" and not reads_own_table else []
    batch_columns = engine.describe_columns(target.draft.connection, select)
    names = key or get_content_columns(batch_columns)
    names = [name for name in names if find_name(name, stored_columns) and find_name(name, batch_columns)]
    if not names:
        return True
    operator = "EXCEPT" if key else "EXCEPT ALL"
    lost = f"{_select_as_text(names, target.rows)} {operator} {_select_as_text(names, f'({select})')} LIMIT 1"
    return bool(target.fetch_rows(lost))


def _select_as_text(names: list[str], relation: str) -> str:
    """Return the columns as text, since the batch and the table may not have comparable types."""
    casts = (f"CAST({column} AS VARCHAR) AS {column}" for column in map(quote_identifier, names))
    return f"SELECT {', '.join(casts)} FROM {relation}"
