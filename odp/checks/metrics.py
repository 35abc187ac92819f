"""Runs the metric queries of `CheckPlan`s."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

from odp.checks.plans import (
    Aggregate,
    Difference,
    DistinctValues,
    GroupRows,
    Metric,
    Percentage,
    ScalarQuery,
    TableSchema,
)
from odp.checks.reader import TableReader
from odp.checks.sources import QueryResult
from odp.runtime.errors import OdpError

MAX_AGGREGATES_PER_QUERY = 500
MAX_DISTINCT_VALUES = 100_000


class MetricReader:
    """Computes the values of `metrics` on demand. The aggregates of one relation share one query."""

    def __init__(self, reader: TableReader, metrics: Iterable[Metric]) -> None:
        self._reader = reader
        self._pending_aggregates: dict[tuple[str, str], list[Aggregate]] = defaultdict(list)
        self._values: dict[Aggregate, Any] = {}
        self._errors: dict[Aggregate, OdpError] = {}
        for aggregate in dict.fromkeys(aggregate for metric in metrics for aggregate in _list_aggregates(metric)):
            self._pending_aggregates[aggregate.source, aggregate.relation].append(aggregate)

    def read_value(self, metric: Metric) -> Any:
        """Return the value of one of the metrics. Raises `OdpError` if its query fails."""
        match metric:
            case Aggregate():
                return self._read_aggregate(metric)
            case ScalarQuery():
                return next(iter(self._fetch_column(metric.source, metric.sql, 1)), None)
            case Percentage():
                denominator, numerator = self.read_value(metric.denominator), self.read_value(metric.numerator)
                return numerator * 100 / denominator if denominator else None
            case Difference():
                return self.read_value(metric.left) - self.read_value(metric.right)
            case DistinctValues():
                sql = f"SELECT DISTINCT * FROM {metric.subquery} measured"
                values = self._fetch_column(metric.source, sql, MAX_DISTINCT_VALUES)
                return sorted(str(value) for value in values if value is not None)
            case GroupRows():
                return self._fetch_groups(metric)
            case TableSchema():
                return metric

    def _read_aggregate(self, aggregate: Aggregate) -> Any:
        pending_aggregates = self._pending_aggregates.pop((aggregate.source, aggregate.relation), [])
        for batch in batched(pending_aggregates, MAX_AGGREGATES_PER_QUERY, strict=False):
            self._compute_batch(batch)
        if aggregate in self._errors:
            raise self._errors[aggregate]
        return self._values[aggregate]

    def _compute_batch(self, batch: Sequence[Aggregate]) -> None:
        """Compute `batch` in one query. After an error, bisect it to isolate the aggregates that raise."""
        sql = f"SELECT {', '.join(aggregate.expression for aggregate in batch)} FROM {batch[0].relation}"
        try:
            rows = self._reader.get_source(batch[0].source).run_query(sql).rows
            if len(rows) != 1:
                raise OdpError("the expression is not an aggregate. Wrap it in an aggregate function such as sum().")
        except OdpError as error:
            if len(batch) == 1:
                self._errors[batch[0]] = error
            else:
                self._compute_batch(batch[: len(batch) // 2])
                self._compute_batch(batch[len(batch) // 2 :])
        else:
            self._values.update(zip(batch, rows[0], strict=True))

    def _fetch_column(self, source: str, sql: str, max_row_count: int) -> list[Any]:
        columns, rows = self._reader.get_source(source).run_query(f"{sql}\nLIMIT {max_row_count + 1}")
        if len(columns) != 1:
            raise OdpError(f"the query returns {len(columns)} columns, and must return one.")
        if len(rows) > max_row_count:
            raise OdpError(f"the query returns more than {max_row_count:,} row{'s' * (max_row_count > 1)}.")
        return [row[0] for row in rows]

    def _fetch_groups(self, metric: GroupRows) -> QueryResult:
        sql = f"SELECT * FROM {metric.subquery} grouped\nLIMIT {metric.max_group_count + 1}"
        groups = self._reader.get_source(metric.source).run_query(sql)
        if not groups.rows:
            raise OdpError("there are no groups to check.")
        if len(groups.rows) > metric.max_group_count:
            raise OdpError(f"there are more than {metric.max_group_count} groups. Increase group_limit.")
        return groups


def _list_aggregates(metric: Metric) -> list[Aggregate]:
    match metric:
        case Aggregate():
            return [metric]
        case Percentage():
            return [metric.denominator, *_list_aggregates(metric.numerator)]
        case Difference():
            return [metric.left, metric.right]
    return []
