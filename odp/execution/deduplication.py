"""Validation of a batch's keys, and selection of the rows that count for each key."""

from odp.catalogs.base import Columns
from odp.execution.target import Target, create_temp_table, format_match, get_content_columns
from odp.runtime.errors import OdpError, format_list
from odp.sql.identifiers import find_name, quote_identifier, quote_identifiers, quote_literal
from odp.tasks.base import BATCH_FILE_COLUMN


def deduplicate_batch(target: Target, batch: str, columns: Columns) -> str:
    """Return the batch with one row for each key in each file, or raise if a key is NULL or has no newest row.

    `delete_insert` keeps every row of a key.
    """
    writing, rules = target.writing, target.rules
    for option, names in (
        ("unique_key", writing.unique_key),
        ("merge_key", rules.merge_key),
        ("updated_at", [writing.updated_at]),
        ("dedup_sort", [rules.sort_column]),
        ("row_version", writing.row_version),
    ):
        for name in filter(None, names):
            if not find_name(name, columns):
                raise OdpError(f"{option} {name} is not a column. There are: {format_list(columns)}.")
    content = quote_identifiers(get_content_columns(columns))
    if not writing.unique_key:
        return create_temp_table(target.draft, f"SELECT DISTINCT ON ({content}) * FROM {batch}")
    keys = quote_identifiers([*writing.unique_key, *{BATCH_FILE_COLUMN} & columns.keys()])
    key_text = " || ', ' || ".join(
        f"{quote_literal(f'{key} ')} || coalesce(CAST({quote_identifier(key)} AS VARCHAR), 'NULL')"
        for key in writing.unique_key
    )
    is_null = " OR ".join(f"{quote_identifier(key)} IS NULL" for key in writing.unique_key)
    is_repeated = "false" if writing.strategy == "delete_insert" else "count(*) > 1"
    invalid_keys = target.fetch_rows(
        f"SELECT {key_text}, {is_null} AS is_null FROM {batch} GROUP BY {keys} HAVING {is_null} OR {is_repeated} "
        "ORDER BY is_null DESC LIMIT 1"
    )
    if not invalid_keys:
        return batch
    if invalid_keys[0][1]:
        raise OdpError(f"a row's key is missing ({invalid_keys[0][0]}), so it cannot be matched. Fix or filter it.")
    sort_column = writing.updated_at or rules.sort_column
    repeated_key_error = "the key {} is in the batch more than once. Set updated_at to say which row is newest."
    if sort_column:
        direction = "ASC" if rules.is_sort_ascending and not writing.updated_at else "DESC"
        window = f"PARTITION BY {keys} ORDER BY {quote_identifier(sort_column)} {direction} NULLS LAST"
        batch = create_temp_table(target.draft, f"FROM {batch} QUALIFY rank() OVER ({window}) = 1")
    elif not rules.drops_identical_rows:
        raise OdpError(repeated_key_error.format(invalid_keys[0][0]))
    distinct_rows = f"SELECT DISTINCT ON ({keys}, {content}) * FROM {batch}"
    if ties := target.fetch_rows(
        f"SELECT {key_text} FROM ({distinct_rows}) GROUP BY {keys} HAVING count(*) > 1 LIMIT 1"
    ):
        raise OdpError(
            f"the key {ties[0][0]} has different rows with the same {sort_column}, so neither is newest."
            if sort_column
            else repeated_key_error.format(ties[0][0])
        )
    return create_temp_table(target.draft, f"SELECT DISTINCT ON ({keys}) * FROM {batch}")


def select_latest_files(target: Target, batch: str, file_names: list[str]) -> str:
    """Return, for each key, the rows of the file that would prevail if each file were merged in its own run."""
    writing = target.writing
    keys, positions = (
        quote_identifiers(writing.unique_key),
        ", ".join(f"({quote_literal(name)}, {index})" for index, name in enumerate(file_names)),
    )
    newest = f"max({quote_identifier(writing.updated_at)}) DESC NULLS LAST, " if writing.updated_at else ""
    latest = f"""
        SELECT {keys}, {BATCH_FILE_COLUMN}
        FROM {batch} JOIN (VALUES {positions}) AS positions({BATCH_FILE_COLUMN}, _odp_position)
            USING ({BATCH_FILE_COLUMN})
        GROUP BY {keys}, {BATCH_FILE_COLUMN}, _odp_position
        QUALIFY row_number() OVER (PARTITION BY {keys} ORDER BY {newest}_odp_position DESC) = 1"""
    is_latest = format_match([*writing.unique_key, BATCH_FILE_COLUMN], "new", "latest")
    return create_temp_table(
        target.draft, f"SELECT new.* FROM {batch} AS new SEMI JOIN ({latest}) AS latest ON {is_latest}"
    )
