"""Generates a starter check file from a table's profile."""

import json
import re
from collections.abc import Sequence
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from odp.checks.sources import classify_duckdb_type
from odp.runtime.secrets import redact_text
from odp.sql.identifiers import TableId, find_name, quote_identifier

MAX_CATEGORIES = 10
_BATCH_COLUMNS = ("_source_file", "_partition")
_SCD2_COLUMNS = ("_valid_from", "_valid_to")


def suggest_checks(
    connection: Connection, table: TableId, columns: dict[str, str], unique_key: Sequence[str], *, is_incremental: bool
) -> str:
    """Return SodaCL that the table passes now.

    Only an empty table, a missing column and a NULL or duplicate key fail. The other checks warn, since the next batch
    may differ. `unique_key` is empty if the asset declares none; with `is_incremental`, batches may repeat an `id`.
    """
    batch_column = next((name for name in _BATCH_COLUMNS if name in columns), None)
    has_versions = all(name in columns for name in _SCD2_COLUMNS)
    columns = {name: data_type for name, data_type in columns.items() if _is_data_column(name, data_type)}
    # Only the schema check covers names that are ambiguous in a check's line.
    profiled_columns = [name for name in columns if not re.search(r'["{}\n]', name) and len(name) <= 200]
    row_count, profiles = _profile_columns(connection, table, {name: columns[name] for name in profiled_columns})
    inferred_key = [] if is_incremental or batch_column == "_partition" else ["id"]
    key_columns = [find_name(name, profiled_columns) for name in unique_key or inferred_key]
    lines = [f"{_format_scalar(f'checks for {table}')}:"]
    if row_count or not columns:
        lines.append("  - row_count > 0")
    if columns:
        lines += ["  - schema:", "      fail:", f"        when required column missing: {_format_list(list(columns))}"]
    # The type of a column without values is a default, which its first value may change.
    if typed_columns := [name for name in columns if name not in profiles or profiles[name]["value_count"]]:
        lines += ["      warn:", "        when wrong column type:"]
        lines += [f"          {_format_scalar(name)}: {_format_scalar(columns[name])}" for name in typed_columns]
    for name, profile in profiles.items():
        argument = name if re.fullmatch(r"[A-Za-z_]\w*", name) else quote_identifier(name)
        if row_count and profile["value_count"] == row_count:
            lines += _format_count_check(f"missing_count({argument})", fails=name in key_columns)
        is_unique = row_count > 1 and profile["distinct_count"] == row_count and not has_versions
        if is_unique and (key_columns == [name] or re.search(r"(?i:(^|[_ ])(id|key|code)$)|[a-z]Id$", name)):
            lines += _format_count_check(f"duplicate_count({argument})", fails=key_columns == [name])
        max_category_count = min(MAX_CATEGORIES, profile["value_count"] // 3)
        if profile["is_non_negative"]:
            lines += _format_count_check(f"invalid_count({argument})", "valid min: 0")
        elif (
            columns[name] == "VARCHAR"
            and 1 < profile["distinct_count"] <= max_category_count
            and (categories := _fetch_categories(connection, table, name, batch_column))
        ):
            lines += _format_count_check(f"invalid_count({argument})", f"valid values: {_format_list(categories)}")
    return "\n".join(lines) + "\n"


def _is_data_column(name: str, data_type: str) -> bool:
    """Return whether the column comes from the source, and can be written in a check file."""
    text = f"{name} {data_type}"
    is_generated = name in (*_BATCH_COLUMNS, *_SCD2_COLUMNS) or name.startswith("_dlt")
    return (
        not is_generated and "{{" not in text and "${" not in text and redact_text(text, include_settings=False) == text
    )


def _profile_columns(
    connection: Connection, table: TableId, columns: dict[str, str]
) -> tuple[int, dict[str, dict[str, Any]]]:
    aggregates = ["count(*)"]
    for name, data_type in columns.items():
        column = quote_identifier(name)
        is_numeric = classify_duckdb_type(data_type) == "numeric"
        is_non_negative = f"min({column}) >= 0 AND NOT isnan(max({column})::DOUBLE)" if is_numeric else "false"
        aggregates.append(
            f"struct_pack(value_count := count({column}), distinct_count := count(DISTINCT {column}), "
            f"is_non_negative := {is_non_negative})"
        )
    row_count, *profiles = connection.execute(f"SELECT {', '.join(aggregates)} FROM {table.sql}").fetchall()[0]
    return row_count, dict(zip(columns, profiles, strict=True))


def _fetch_categories(connection: Connection, table: TableId, name: str, batch_column: str | None) -> list[str]:
    """Return the column's values, or an empty list if the next batch is likely to have others."""
    batch = f"CAST({quote_identifier(batch_column)} AS VARCHAR)" if batch_column else "''"
    rows = connection.execute(
        f"""
        SELECT value, list(DISTINCT batch), max(row_index) - min(row_index) + 1 = count(*)
        FROM (SELECT {quote_identifier(name)} AS value, {batch} AS batch, row_number() OVER () AS row_index
              FROM {table.sql})
        WHERE value NOTNULL GROUP BY value ORDER BY value"""
    ).fetchall()
    values, batch_lists, is_contiguous = map(list, zip(*rows, strict=True))
    batch_count = len({batch for batches in batch_lists for batch in batches})
    # Dates, periods and batch labels contain numbers, occur in one batch only, or are each one block of rows.
    is_open_set = (
        any(re.search(r"\d\d", value) for value in values)
        or min(map(len, batch_lists)) < min(batch_count, 2)
        or all(is_contiguous)
    )
    is_writable = all(len(value) <= 60 and "{" not in value and redact_text(value) == value for value in values)
    return values if is_writable and not is_open_set else []


def _format_count_check(metric: str, *options: str, fails: bool = False) -> list[str]:
    if fails:
        return [f"  - {_format_scalar(f'{metric} = 0')}"]
    return [f"  - {_format_scalar(metric)}:", *(f"      {option}" for option in (*options, "warn: when > 0"))]


def _format_list(values: list[str]) -> str:
    return f"[{', '.join(map(_format_scalar, values))}]"


def _format_scalar(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][\w ().=-]*(?<! )", text) and text not in ("true", "false", "null")
    return text if is_plain else json.dumps(text, ensure_ascii=False)
