"""Parsed check files and their data sources, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from odp.config.workflow import CheckEntry
from odp.sql.identifiers import TableId
from odp.sql.models import ObjectName

# sqlglot's dialect for each of Soda's data source types.
_DIALECTS = {
    **{name: name for name in ("duckdb", "postgres", "mysql", "snowflake", "bigquery", "redshift", "trino", "spark")},
    "oracle": "oracle",
    "sqlserver": "tsql",
    "spark_df": "spark",
    "athena": "trino",
}


@dataclass(frozen=True)
class DataSource:
    name: str
    type: str = "duckdb"
    schema: str = "main"
    is_warehouse: bool = True
    properties: Mapping[str, Any] = field(default_factory=dict)

    @property
    def dialect(self) -> str:
        return _DIALECTS.get(self.type, "")


@dataclass(frozen=True)
class DatasetPatterns:
    """The table name patterns of a `for each dataset` section."""

    alias: str
    include: tuple[str, ...]
    exclude: tuple[str, ...]

    def select_tables(self, tables: Mapping[TableId, bool]) -> tuple[list[TableId], list[str]]:
        """Return the selected tables, and the included names without a wildcard that match no table.

        `tables` has for each table whether an unqualified pattern applies to it.
        """

        def find_matches(pattern: str) -> set[TableId]:
            glob = pattern.lower().replace("%", "*")
            if "." in glob:
                return {table for table in tables if fnmatchcase(".".join(table.folded), glob)}
            return {table for table in tables if tables[table] and fnmatchcase(table.folded[1], glob)}

        matches = {pattern: find_matches(pattern) for pattern in self.include}
        selected = set[TableId]().union(*matches.values()).difference(*map(find_matches, self.exclude))
        unmatched_names = [name for name in self.include if not matches[name] and {"%", "*"}.isdisjoint(name)]
        return sorted(selected, key=str), unmatched_names


@dataclass(frozen=True)
class Check:
    """One SodaCL check, with the settings that it inherits from its file. Its strings may contain templates."""

    line: int
    text: str
    options: Mapping[str, Any] = field(default_factory=dict)
    table: str | None = None
    where: str | None = None
    # The filter on the other table of `row_count same as`.
    other_where: str | None = None
    datasets: DatasetPatterns | None = None


@dataclass(frozen=True)
class CheckFile:
    checks: tuple[Check, ...] = ()
    # The names that the file references, each with its line.
    table_names: tuple[tuple[str, int], ...] = ()
    template_names: tuple[tuple[str, int], ...] = ()
    source_names: tuple[tuple[str, int], ...] = ()
    # Whether the results can change while the warehouse's tables do not.
    is_volatile: bool = False
    format_1_hash: str = ""
    # The functions and types that its SQL uses.
    objects_used: tuple[ObjectName, ...] = ()


@dataclass(frozen=True)
class Suite:
    """A `soda_checks` entry, which is one Dagster asset check."""

    name: str
    path: str
    entry: CheckEntry
    source: DataSource
    file: CheckFile


def resolve_table(name_parts: tuple[str, ...], own_tables: Sequence[TableId], default_schema: str) -> TableId:
    """Resolve a table name in a check file. An unqualified name prefers `own_tables` and their nested tables."""
    if len(name_parts) == 1:
        for table in own_tables:
            candidate = TableId(table.schema, name_parts[0])
            if candidate == table or table in candidate.get_ancestors():
                return candidate
    return TableId.from_parts(name_parts, default_schema)
