"""`CheckPlan`: a compiled check as immutable, picklable data, independent of the language that declared it."""

from dataclasses import dataclass

from odp.checks.assertions import Assertion
from odp.runtime.errors import SourceLocation


@dataclass(frozen=True)
class Aggregate:
    """An aggregate expression. All aggregates with the same `source` and `relation` are computed by one query."""

    source: str
    # SQL that can follow `FROM`.
    relation: str
    expression: str


@dataclass(frozen=True)
class ScalarQuery:
    """A query that must return one column and at most one row."""

    source: str
    sql: str


@dataclass(frozen=True)
class Percentage:
    numerator: Aggregate | ScalarQuery
    denominator: Aggregate


@dataclass(frozen=True)
class Difference:
    left: Aggregate
    right: Aggregate


@dataclass(frozen=True)
class DistinctValues:
    """The sorted, distinct, non-NULL values of a subquery's only column, as text."""

    source: str
    subquery: str


@dataclass(frozen=True)
class GroupRows:
    """The rows of a subquery that returns one row for each group."""

    source: str
    subquery: str
    max_group_count: int


@dataclass(frozen=True)
class TableSchema:
    """A table's column names and types, which are known without a query."""

    source: str
    columns: tuple[tuple[str, str], ...]


type Metric = Aggregate | ScalarQuery | Percentage | Difference | DistinctValues | GroupRows | TableSchema


@dataclass(frozen=True)
class RowPredicate:
    """A condition that is true for exactly the rows of a table that violate a check, and else false or NULL."""

    # The unfiltered table, as SQL that can follow `FROM`. `condition` includes the check's filters.
    relation: str
    condition: str


@dataclass(frozen=True)
class FailingRows:
    """The query for the rows that are shown when a check fails or warns."""

    source: str
    sql: str
    limit: int
    # The names of the columns to show. If it is empty, all are shown.
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class CheckPlan:
    location: SourceLocation
    name: str
    metric: Metric
    assertion: Assertion
    # The threshold as its file states it, for display.
    threshold_text: str = ""
    row_predicate: RowPredicate | None = None
    failing_rows: FailingRows | None = None
    # The key of the check's series in the metric history.
    identity: str = ""
    # The key under which odp 0.1.0 stored that series, if it differs.
    previous_identity: str | None = None


@dataclass(frozen=True)
class InvalidCheck:
    """A check that did not compile, for example because a column does not exist. Its outcome is `error`."""

    location: SourceLocation
    name: str
    message: str
    threshold_text: str = ""
