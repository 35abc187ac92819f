"""Cached calls into Soda. Soda is imported only on a cache miss.

No argument contains a table name or a filter, so another partition or staging table reuses the entries.
"""

from collections.abc import Mapping

from odp.checks.assertions import GroupEvolutionAssertion, SchemaAssertion
from odp.checks.soda_models import ColumnMetric, ParsedMetricCheck
from odp.storage.cache import cache_result


@cache_result
def list_format_names() -> tuple[str, ...]:
    from odp.checks import soda_internals

    return tuple(soda_internals.FORMAT_PATTERNS)


@cache_result
def parse_metric_check(text: str, options: Mapping[str, object]) -> ParsedMetricCheck | None:
    from odp.checks import soda_internals

    return soda_internals.parse_metric_check(text, options)


@cache_result
def parse_schema_check(options: Mapping[str, object]) -> SchemaAssertion:
    from odp.checks import soda_internals

    return soda_internals.parse_schema_check(options)


@cache_result
def parse_group_evolution_check(options: Mapping[str, object]) -> GroupEvolutionAssertion:
    from odp.checks import soda_internals

    return soda_internals.parse_group_evolution_check(options)


@cache_result
def generate_duckdb_sql(column_metric: ColumnMetric) -> str:
    from odp.checks import soda_internals

    return soda_internals.SodaAdapter("duckdb", "duckdb", {}).generate_metric_sql(column_metric)
