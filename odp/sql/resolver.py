"""Renders a query against substitute relations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from odp.sql.analysis import replace_tables
from odp.sql.identifiers import TableId, quote_identifier


class TableResolver(Protocol):
    def resolve_table(self, table: TableId) -> str | None:
        """Return a table name or a parenthesized query to read for `table`, or None to read the table itself."""


@dataclass(frozen=True)
class RelationResolver:
    """Resolves each table in `relations` to its SQL."""

    relations: Mapping[TableId, str]

    def resolve_table(self, table: TableId) -> str | None:
        return self.relations.get(table)


def render_query(sql: str, resolver: TableResolver) -> str:
    """Return `sql` with each table that it reads resolved. The rest of the text is unchanged."""
    return replace_tables(sql, lambda parts: resolver.resolve_table(TableId.from_parts(parts)))


def format_empty_relation(columns: Mapping[str, str | None]) -> str:
    """Return a parenthesized query with no rows. A column whose type is None is an untyped NULL."""
    nulls = (
        f"NULL{f'::{data_type}' if data_type else ''} AS {quote_identifier(name)}"
        for name, data_type in columns.items()
    )
    return f"(SELECT {', '.join(nulls) or 'NULL AS _none'} WHERE false)"
