"""The `scd2` strategy."""

from datetime import UTC, datetime, timedelta

from odp.catalogs.base import Columns
from odp.execution.changes import RowChanges
from odp.execution.target import (
    VALID_FROM,
    VALID_TO,
    Target,
    create_temp_table,
    format_match,
    get_content_columns,
)
from odp.sql.identifiers import find_name, quote_identifier, quote_identifiers, quote_literal
from odp.sql.types import is_temporal_type


def add_versions(target: Target, batches: list[str], columns: Columns) -> RowChanges:
    """Apply each deduplicated batch in order, to a copy of the affected keys' latest versions, then write once."""
    writing = target.writing
    compared = writing.row_version or get_content_columns(columns)
    # A dlt resource with no primary key identifies a row by its content.
    keys = writing.unique_key or compared
    is_same_key = format_match(keys, "new", "old", "=" if writing.unique_key else "IS NOT DISTINCT FROM")
    latest_first = f"PARTITION BY {quote_identifiers(keys)} ORDER BY {VALID_TO} DESC NULLS FIRST"
    all_batches = " UNION ALL ".join(f"FROM {batch}" for batch in batches)
    is_affected = f"EXISTS (FROM ({all_batches}) AS new WHERE {is_same_key})"
    is_affected += f" OR {VALID_TO} IS NULL" * writing.close_missing
    # `_odp_batch` is 0 for a stored version, and otherwise the number of the batch that added it.
    versions = create_temp_table(
        target.draft,
        f"""SELECT *, 0 AS _odp_batch, false AS _odp_is_closed FROM {target.rows} AS old WHERE {is_affected}
        QUALIFY row_number() OVER ({latest_first}) = 1""",
    )
    latest = f"(FROM {versions} QUALIFY row_number() OVER ({latest_first}, _odp_batch DESC) = 1)"
    started_at, added_count, updated_count, removed_count = datetime.now(UTC).replace(tzinfo=None), 0, 0, 0
    for number, batch in enumerate(batches, 1):
        now = f"TIMESTAMP {quote_literal((started_at + timedelta(microseconds=number)).isoformat())}"
        valid_from = f"greatest({_format_start(target, columns, now)}, old.{VALID_FROM})"
        opened = create_temp_table(
            target.draft,
            f"""SELECT new.* REPLACE ({valid_from} AS {VALID_FROM}), {number} AS _odp_batch, false AS _odp_is_closed
            FROM {batch} AS new LEFT JOIN {latest} AS old ON {is_same_key}
            WHERE old._odp_batch IS NULL OR {_format_is_new_version(target, compared)}""",
        )
        [(superseded_count,)] = target.fetch_rows(f"""
            UPDATE {versions} AS old SET {VALID_TO} = new.{VALID_FROM}, _odp_is_closed = true
            FROM {opened} AS new WHERE old.{VALID_TO} IS NULL AND {is_same_key}""")
        if writing.close_missing:
            in_scope = format_match(target.rules.merge_key, "new", "old")
            removed_count += target.fetch_rows(f"""
                UPDATE {versions} AS old SET {VALID_TO} = greatest({now}, {VALID_FROM}), _odp_is_closed = true
                WHERE {VALID_TO} IS NULL AND NOT EXISTS (FROM {batch} AS new WHERE {is_same_key})
                    {f"AND EXISTS (FROM {batch} AS new WHERE {in_scope})" if target.rules.merge_key else ""}""")[0][0]
        added_count += target.fetch_rows(f"INSERT INTO {versions} FROM {opened}")[0][0] - superseded_count
        updated_count += superseded_count
    is_closed = f"""EXISTS (FROM {versions} AS new WHERE new._odp_batch = 0 AND new._odp_is_closed
        AND {format_match(keys, "new", "stored", "IS NOT DISTINCT FROM")})"""
    target.change_rows(
        f"{VALID_TO} IS NULL AND {is_closed}",
        f"SELECT {quote_identifiers(columns)} FROM {versions} WHERE _odp_batch > 0 OR _odp_is_closed",
    )
    return RowChanges(added_count, updated_count, removed_count)


def _format_is_new_version(target: Target, compared: list[str]) -> str:
    """Return the condition on which the batch row `new` follows `old`, the latest version of its key."""
    is_closed = f"old.{VALID_TO} NOTNULL"
    is_different = f"NOT ({format_match(compared, 'new', 'old', 'IS NOT DISTINCT FROM')})"
    if not target.writing.updated_at:
        return f"{is_closed} OR {is_different}"
    column = quote_identifier(target.writing.updated_at)
    is_newer = f"(new.{column} > old.{column} OR (old.{column} IS NULL AND new.{column} NOTNULL))"
    is_not_older = f"({is_newer} OR new.{column} IS NOT DISTINCT FROM old.{column})"
    return f"{is_not_older} AND ({is_closed} OR {is_different if target.writing.row_version else is_newer})"


def _format_start(target: Target, columns: Columns, now: str) -> str:
    """Return when a version starts: at its `updated_at` if that is a time that follows the version before it."""
    name = find_name(target.writing.updated_at or "", columns)
    if not (name and is_temporal_type(columns[name])):
        return now
    updated_at = f"CAST(new.{quote_identifier(name)} AS TIMESTAMP)"
    return f"if({updated_at} >= coalesce(old.{VALID_TO}, old.{VALID_FROM}, {updated_at}), {updated_at}, {now})"
