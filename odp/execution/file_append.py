"""The `append` strategy for files, which may have moved, grown or been rewritten since they were loaded."""

from odp.catalogs.base import Columns
from odp.execution.changes import RowChanges
from odp.execution.target import Target, create_temp_table
from odp.runtime.errors import OdpError
from odp.sql.identifiers import quote_literal
from odp.state.models import FileRecord
from odp.tasks.base import SOURCE_FILE_COLUMN
from odp.tasks.file_tracking import FileBatch


def append_files(
    target: Target, batch: str, columns: Columns, files: FileBatch
) -> tuple[RowChanges, dict[str, FileRecord]]:
    """Append a batch that has the table's columns. Return the changes, and the files' records after them."""
    records, row_count = dict(files.records), target.count_rows(target.rows)
    if files.moves and SOURCE_FILE_COLUMN in columns:
        _rename_files(target, files.moves)
    if not files.changes:
        return RowChanges(), records
    stored_counts = dict(
        target.fetch_rows(
            f"SELECT {SOURCE_FILE_COLUMN}, count(*) FROM {target.rows} "
            f"WHERE {_format_is_file(*files.changes)} GROUP BY 1"
        )
    )
    if stored_counts:
        batch = create_temp_table(target.draft, f"FROM {batch}")
    replaced, removed_count = [], 0
    for name, stored_count in stored_counts.items():
        change, earlier_count = files.changes[name], records[name].earlier_row_count
        old, new = (f"FROM {relation} WHERE {_format_is_file(name)}" for relation in (target.rows, batch))
        if earlier_count:
            # The latest content's stored rows cannot be distinguished from earlier ones, so compare by position.
            latest_count = max(stored_count - earlier_count, 0)
            leading = f"{new} ORDER BY rowid LIMIT {latest_count}"
            if change == "extended" or (
                change == "changed" and target.count_rows(f"(({leading}) INTERSECT ALL {old})") == latest_count
            ):
                target.fetch_rows(f"DELETE FROM {batch} WHERE rowid IN (SELECT rowid {leading})")
                continue
        is_superset = change in ("extended", "reloaded")
        missing_count = 0 if is_superset else target.count_rows(f"({old} EXCEPT ALL {new})")
        if not missing_count or files.on_file_change == "replace":
            replaced.append(name)
            removed_count += missing_count
            records[name] = records[name].model_copy(update={"earlier_row_count": 0})
        elif files.on_file_change == "append":
            records[name] = records[name].model_copy(update={"earlier_row_count": stored_count})
        else:
            raise OdpError(
                f"{name} changed after it was loaded, and no longer holds {missing_count:,} of the {stored_count:,} "
                "rows stored from it. Set on_file_change to replace (delete those rows) or append (keep them)."
            )
    target.change_rows(_format_is_file(*replaced) if replaced else None, f"FROM {batch}")
    net_count = target.count_rows(target.rows) - row_count
    removed_count = max(removed_count, -net_count)
    return RowChanges(added=net_count + removed_count, removed=removed_count), records


def _rename_files(target: Target, moves: dict[str, str]) -> None:
    new_names = ", ".join(f"{quote_literal(old)}: {quote_literal(new)}" for old, new in moves.items())
    renamed = create_temp_table(
        target.draft,
        f"SELECT * REPLACE (MAP {{{new_names}}}[{SOURCE_FILE_COLUMN}] AS {SOURCE_FILE_COLUMN}) "
        f"FROM {target.rows} WHERE {_format_is_file(*moves)}",
    )
    target.change_rows(_format_is_file(*moves), f"FROM {renamed}")


def _format_is_file(*names: str) -> str:
    return f"{SOURCE_FILE_COLUMN} IN ({', '.join(map(quote_literal, names))})"
