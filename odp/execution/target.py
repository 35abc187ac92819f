"""The stored rows that a write strategy changes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from odp.catalogs.base import Columns, Draft
from odp.sql import engine
from odp.sql.identifiers import TableId, quote_identifier
from odp.tasks.base import BATCH_FILE_COLUMN, NESTED_HASH_COLUMN, MergeRules, Writing

VALID_FROM, VALID_TO = "_valid_from", "_valid_to"
# A batch may carry these columns, which are never stored.
TRANSIENT_COLUMNS = (BATCH_FILE_COLUMN, NESTED_HASH_COLUMN)
_BOOKKEEPING_COLUMNS = (VALID_FROM, VALID_TO, "_dlt_id", "_dlt_load_id", BATCH_FILE_COLUMN)


@dataclass(frozen=True)
class Target:
    """A table in a draft, or one partition of it."""

    draft: Draft
    table: TableId
    writing: Writing
    rules: MergeRules
    # The condition that selects the partition's rows.
    scope: str = "true"

    @property
    def rows(self) -> str:
        return f"(FROM {self.table.sql} WHERE {self.scope})"

    def count_rows(self, relation: str) -> int:
        return int(engine.fetch_scalar(self.draft.connection, f"SELECT count(*) FROM {relation}"))

    def fetch_rows(self, sql: str) -> list[Any]:
        return self.draft.execute_sql(sql)

    def change_rows(self, delete: str | None, insert: str | None) -> None:
        """Delete the rows in scope that meet a condition on the alias `stored`, then insert a query's rows."""
        self.draft.amend(self.table, delete and f"{self.scope} AND ({delete})", insert)


def create_temp_table(draft: Draft, select: str) -> str:
    """Copy a query's rows to a temporary table of the draft's connection, and return its name."""
    return draft.create_temp_table(select)


def get_content_columns(columns: Columns) -> list[str]:
    """Return the columns whose values come from the source, and so show whether two rows are equal."""
    return [name for name in columns if name not in _BOOKKEEPING_COLUMNS]


def format_match(names: Iterable[str], left: str, right: str, operator: str = "=") -> str:
    """Return the condition that two table aliases agree on each of the columns."""
    return (
        " AND ".join(f"{left}.{quote_identifier(name)} {operator} {right}.{quote_identifier(name)}" for name in names)
        or "true"
    )
