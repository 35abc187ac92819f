"""Resolves the table and column names of a check against a data source."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from odp.checks.sodacl.grammar import unquote_name, wrap_expression
from odp.checks.sources import Source
from odp.runtime.errors import OdpError, format_list, format_suggestion
from odp.sql.analysis import format_subquery, replace_tables
from odp.sql.identifiers import find_name, split_name


@dataclass(frozen=True)
class Column:
    sql: str
    # None for a field of a struct.
    data_type: str | None


@dataclass(frozen=True)
class Relation:
    """A table with the filters of one check."""

    source: Source
    identity: Hashable
    name: str
    table_sql: str
    column_types: Mapping[str, str]
    filters: tuple[str, ...] = ()

    def add_filter(self, condition: str | None) -> Relation:
        return replace(self, filters=(*self.filters, condition)) if condition else self

    def remove_filters(self) -> Relation:
        return replace(self, filters=())

    @property
    def sql(self) -> str:
        """The table's name or a subquery, without an alias."""
        sql = self.table_sql
        for condition in self.filters:
            sql = f"(SELECT * FROM {self._add_alias(sql)} WHERE {condition})"
        return sql

    @property
    def aliased_sql(self) -> str:
        """SQL that can follow `FROM`, under which the table's name qualifies its columns."""
        return self._add_alias(self.sql)

    def _add_alias(self, sql: str) -> str:
        return f"{sql} {self.source.quote_identifier(self.name)}" if sql.startswith("(") else sql

    def resolve_column(self, reference: str) -> Column:
        """Return the column as quoted SQL. Without quotes, `user` or `current_date` would be valid expressions."""
        reference = unquote_name(reference)
        if name := find_name(reference, self.column_types):
            return Column(self.source.quote_identifier(name), self.column_types[name])
        root, *fields = split_name(reference) if "." in reference else [reference]
        if fields and (name := find_name(root, self.column_types)):
            return Column(".".join(map(self.source.quote_identifier, [name, *fields])), None)
        hint = format_suggestion(reference, self.column_types, f"It has: {format_list(self.column_types)}.")
        raise OdpError(f"{self.name} has no column {reference}. {hint}")


def resolve_relation(source: Source, table_name: str, where: str | None) -> Relation:
    name_parts = split_name(table_name)
    relation = Relation(source, source.identify_table(name_parts), name_parts[-1], *source.describe_table(name_parts))
    return relation.add_filter(where and resolve_expression(where, source))


def resolve_query(sql: str, source: Source, checked_relation: Relation | None) -> str:
    """Return the query in parentheses, with its table names resolved as the check file's headers are."""
    return format_subquery(_replace_table_names(sql, source, checked_relation))


def resolve_expression(sql: str, source: Source, checked_relation: Relation | None = None) -> str:
    """Return the expression in parentheses, with the table names of its subqueries resolved."""
    return _replace_table_names(wrap_expression(sql), source, checked_relation).removeprefix("SELECT ")


def _replace_table_names(sql: str, source: Source, checked_relation: Relation | None) -> str:
    def get_relation_sql(name_parts: tuple[str, ...]) -> str:
        if checked_relation and checked_relation.identity == source.identify_table(name_parts):
            return checked_relation.sql
        return source.describe_table(name_parts).sql

    return replace_tables(sql, get_relation_sql, source.dialect)
