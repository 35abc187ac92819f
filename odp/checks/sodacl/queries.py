"""Builds the SQL of a `Rule`: its metric, and the rows that violate it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from odp.checks.plans import (
    Aggregate,
    Difference,
    DistinctValues,
    GroupRows,
    Metric,
    Percentage,
    RowPredicate,
    ScalarQuery,
    TableSchema,
)
from odp.checks.soda_models import ColumnMetric
from odp.checks.sodacl.column_rules import FLOAT_TYPES, render_column_rules
from odp.checks.sodacl.grammar import PERCENT_METRICS, get_sql_role
from odp.checks.sodacl.relations import Column, Relation, resolve_expression, resolve_query
from odp.checks.sodacl.rules import Rule
from odp.checks.sources import Source

DEFAULT_GROUP_LIMIT = 1000


@dataclass(frozen=True)
class CheckQueries:
    metric: Metric
    row_predicate: RowPredicate | None = None
    failing_rows_sql: str | None = None
    # Whether only the first row of `failing_rows_sql` is known to violate the check.
    is_first_row_only: bool = False


def build_queries(rule: Rule, source: Source, relation: Relation | None, other: Relation | None) -> CheckQueries:
    """`relation` is the checked table if the rule has one, and `other` is its `other_table`."""
    user_sql = {
        key: (resolve_query if role == "query" else resolve_expression)(sql, source, relation)
        for key, sql in rule.options.items()
        if (role := get_sql_role(key))
    }
    if not rule.needs_table:
        queries = _build_user_query(rule, source.name, user_sql)
    else:
        assert relation
        queries = _build_table_queries(rule, relation.add_filter(user_sql.get("filter")), other, user_sql)
    if subquery := user_sql.get("failed rows query"):
        return replace(queries, failing_rows_sql=f"SELECT * FROM {subquery} failing")
    return queries


def _build_user_query(rule: Rule, source: str, user_sql: Mapping[str, str]) -> CheckQueries:
    match rule.kind:
        case "group by":
            max_group_count = rule.options.get("group_limit") or DEFAULT_GROUP_LIMIT
            return CheckQueries(GroupRows(source, user_sql["query"], max_group_count))
        case "group evolution":
            return CheckQueries(DistinctValues(source, user_sql["query"]))
        case "failed rows":
            failing_rows = f"{user_sql['fail query']} failing"
            metric = ScalarQuery(source, f"SELECT count(*) FROM {failing_rows}")
            return CheckQueries(metric, failing_rows_sql=f"SELECT * FROM {failing_rows}")
    return CheckQueries(ScalarQuery(source, f"SELECT * FROM {user_sql[f'{rule.metric} query']} measured"))


def _build_table_queries(
    rule: Rule, relation: Relation, other: Relation | None, user_sql: Mapping[str, str]
) -> CheckQueries:
    columns = [relation.resolve_column(name).sql for name in rule.columns]
    match rule.kind:
        case "schema":
            column_types = tuple((name, data_type.lower()) for name, data_type in relation.column_types.items())
            return CheckQueries(TableSchema(relation.source.name, column_types))
        case "freshness":
            return CheckQueries(_create_aggregate(relation, f"max({columns[0]})"))
        case "failed rows":
            return _build_violation_count(relation, user_sql["fail condition"])
        case "row counts":
            assert other
            return CheckQueries(Difference(_count_rows(relation), _count_rows(other)))
        case "reference":
            assert other
            return _build_reference(rule, relation, other)
    if expression := user_sql.get(f"{rule.metric} expression"):
        return CheckQueries(_create_aggregate(relation, expression))
    if rule.metric == "row_count":
        return CheckQueries(_count_rows(relation))
    if rule.metric.startswith("duplicate"):
        queries = _build_duplicate_count(relation, columns)
    else:
        queries = _build_column_metric(rule, relation)
    if rule.metric in PERCENT_METRICS:
        assert isinstance(queries.metric, Aggregate | ScalarQuery)
        return replace(queries, metric=Percentage(queries.metric, _count_rows(relation)))
    return queries


def _build_column_metric(rule: Rule, relation: Relation) -> CheckQueries:
    """Return the queries of a metric on one column. For a percentage, they are those of its count."""
    metric = rule.metric.replace("_percent", "_count")
    column = relation.resolve_column(rule.columns[0])
    column_rules = render_column_rules(rule.column_rules, rule.columns[0], column.data_type, relation.source)
    sql = relation.source.generate_metric_sql(ColumnMetric(metric, column.sql, column_rules, rule.fraction))
    match metric:
        case "missing_count" | "invalid_count":
            return _build_violation_count(relation, f"({sql})")
        case "valid_count":
            return CheckQueries(_count_rows(relation, sql))
        case "min" | "max":
            order = f"{column.sql} {'DESC' if metric == 'max' else 'ASC'}"
            rows_sql = f"SELECT * FROM {relation.aliased_sql} WHERE {column.sql} IS NOT NULL ORDER BY {order}"
            return CheckQueries(_create_aggregate(relation, sql), failing_rows_sql=rows_sql, is_first_row_only=True)
    return CheckQueries(_create_aggregate(relation, sql))


def _build_violation_count(relation: Relation, condition: str) -> CheckQueries:
    return CheckQueries(
        _count_rows(relation, condition),
        _create_predicate(relation, condition),
        f"SELECT * FROM {relation.aliased_sql} WHERE {condition}",
    )


def _build_duplicate_count(relation: Relation, columns: list[str]) -> CheckQueries:
    """Count the repeated keys. As in Soda, a key that contains a NULL is never a duplicate."""
    key = ", ".join(columns)
    is_complete = " AND ".join(f"{column} IS NOT NULL" for column in columns)
    groups = f"FROM {relation.aliased_sql} WHERE {is_complete} GROUP BY {key} HAVING count(*) > 1"
    metric = ScalarQuery(relation.source.name, f"SELECT count(*) FROM (SELECT 1 AS marker {groups}) duplicates")
    condition = f"({key}) IN (SELECT {key} {groups})"
    return replace(_build_violation_count(relation, condition), metric=metric)


def _build_reference(rule: Rule, relation: Relation, other: Relation) -> CheckQueries:
    """Count the rows whose key is absent from `other`, or their matches if the rule is negated.

    As in Soda, a key is exempt only if all of its values are NULL.
    """
    keys = [
        (relation.resolve_column(name), other.resolve_column(other_name))
        for name, other_name in zip(rule.columns, rule.other_columns, strict=True)
    ]
    source = relation.source
    columns = [_format_key("", left, right, source) for left, right in keys]
    pairs = [
        (_format_key("source.", left, right, source), _format_key("target.", right, left, source))
        for left, right in keys
    ]
    join_condition = " AND ".join(f"{left} = {right}" for left, right in pairs)
    null_test = "IS NOT NULL" if rule.is_negated else "IS NULL"
    is_violation = " OR ".join(f"({left} IS NOT NULL AND {right} {null_test})" for left, right in pairs)
    rows = f"FROM {relation.sql} source LEFT JOIN {other.sql} target ON {join_condition} WHERE {is_violation}"
    condition = f"({', '.join(columns)}) IN (SELECT {', '.join(right for _, right in pairs)} FROM {other.sql} target)"
    if not rule.is_negated:
        condition = f"({' OR '.join(f'{column} IS NOT NULL' for column in columns)}) AND ({condition}) IS NOT TRUE"
    return CheckQueries(
        ScalarQuery(relation.source.name, f"SELECT count(*) {rows}"),
        _create_predicate(relation, condition),
        f"SELECT source.* {rows}",
    )


def _format_key(qualifier: str, column: Column, other_column: Column, source: Source) -> str:
    """Return `column` for comparison with `other_column`. An implicit cast would round text such as `1.4` to 1."""
    sql, other_type = qualifier + column.sql, other_column.data_type
    if not (column.data_type and other_type) or source.classify_type(column.data_type) != "text":
        return sql
    if other_type.lower() == "date":
        return f"CAST({sql} AS TIMESTAMP)"
    is_exact_number = source.classify_type(other_type) == "numeric" and other_type.lower() not in FLOAT_TYPES
    return f"CAST({sql} AS DECIMAL(38, 18))" if is_exact_number else sql


def _create_aggregate(relation: Relation, expression: str) -> Aggregate:
    return Aggregate(relation.source.name, relation.aliased_sql, expression)


def _count_rows(relation: Relation, condition: str | None = None) -> Aggregate:
    return _create_aggregate(relation, f"count(CASE WHEN {condition} THEN 1 END)" if condition else "count(*)")


def _create_predicate(relation: Relation, condition: str) -> RowPredicate:
    # Unlike AND, CASE does not evaluate a condition that may raise on the rows that a filter excludes.
    for filter_condition in reversed(relation.filters):
        condition = f"CASE WHEN {filter_condition} THEN {condition} END"
    return RowPredicate(relation.remove_filters().aliased_sql, condition)
