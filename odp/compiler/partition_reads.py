"""The load error for a partitioned transform that would copy a parent's whole table into each partition."""

from datetime import UTC, datetime

from odp.compiler.project import Asset, Project, get_template_prefix
from odp.config.settings import get_env_value
from odp.runtime.errors import Diagnostics, OdpError, SourceLocation
from odp.runtime.templates import PartitionKey, Pending
from odp.sql.identifiers import TableId, quote_identifier, quote_literal
from odp.sql.templates import render_sql
from odp.storage.cache import cache_result
from odp.tasks.base import TableTask

# They differ in every field that a date format can show.
_SAMPLE_STARTS = (datetime(1998, 2, 3, 4, 5, 6, tzinfo=UTC), datetime(2013, 11, 23, 17, 28, 39, tzinfo=UTC))
_KEY = "'{{context.partition_key}}'"
_START, _END = "'{{context.partition_window_start}}'", "'{{context.partition_window_end}}'"


def validate_partition_reads(project: Project, diagnostics: Diagnostics) -> None:
    for asset in project.assets.values():
        location = asset.io.query_location
        if not (asset.partitioning and isinstance(asset.task, TableTask) and asset.table and location):
            continue
        parents = {
            table: parent
            for table, _ in asset.io.reads
            if (parent := project.get_producer(table)) and parent is not asset and _stores_partitions(parent)
        }
        if not parents:
            continue
        try:
            sql, other_sql = (_render_for_partition(project, asset, start) for start in _SAMPLE_STARTS)
        except OdpError:
            # The sample values do not fit the templates, so the query cannot be analyzed.
            continue
        for table, line in _find_unrestricted_reads(sql, other_sql, asset.table, list(parents)):
            diagnostics.report_error(
                SourceLocation(location.file, location.line + line - 1),
                f"{asset.key}: the query would copy every partition of {table} into each of its own partitions. "
                f"{_format_hint(asset, parents[table], table)}",
            )


def _stores_partitions(asset: Asset) -> bool:
    """Return whether odp accumulates the asset's partitions in one table. A script may replace its table instead."""
    return bool(asset.partitioning) and isinstance(asset.task, TableTask)


@cache_result
def _find_unrestricted_reads(
    sql: str, other_sql: str, target: TableId, tables: list[TableId]
) -> list[tuple[TableId, int]]:
    from odp.sql.partition_filters import find_unrestricted_reads

    return find_unrestricted_reads(sql, other_sql, target, tables)


def _render_for_partition(project: Project, asset: Asset, start: datetime) -> str:
    """Render the query with a value derived from `start` for each template that may differ between partitions."""
    key = PartitionKey(start.strftime("%Y%m%d"))
    key.start = start
    resource_values = project.settings.get_resource_values()
    assets = {get_template_prefix(other.key): other for other in (asset, *project.list_parents(asset))}

    def get_value(name: str) -> object:
        prefix, _, field = name.partition(".")
        if prefix == "env":
            return get_env_value(name)
        if name in resource_values:
            return resource_values[name]
        other = assets.get(prefix)
        if other and other.table and field == "destination_table_id":
            return other.table
        varies = name.startswith(("context.partition_", "sensor.")) or (other and other.partitioning)
        return key if varies else Pending()

    return render_sql(asset.io.sql or "", get_value)


def _format_hint(asset: Asset, parent: Asset, table: TableId) -> str:
    predicate = _format_predicate(asset, parent)
    if predicate is None:
        return (
            f"Filter its rows by {_KEY}. To copy the whole table on purpose, read it through an asset that is not "
            f"partitioned."
        )
    if table != parent.table:
        predicate = f"_dlt_root_id IN (SELECT _dlt_id FROM {parent.table} WHERE {predicate})"
    return f"Add: WHERE {predicate}"


def _format_predicate(asset: Asset, parent: Asset) -> str | None:
    assert asset.partitioning and parent.partitioning and isinstance(parent.task, TableTask)
    partitioning, parent_partitioning, column = asset.partitioning, parent.partitioning, parent.task.partition_column
    value = "_partition" if column is None else column if column.isidentifier() else quote_identifier(column)
    if partitioning.values or parent_partitioning.values:
        shares_keys = set(partitioning.values or ()) & set(parent_partitioning.values or ())
        return f"{value} = {_KEY}" if shares_keys else None
    if column:
        return f"{value} >= {_START} AND {value} < {_END}"
    date_range = {"start", "end", "end_offset"}
    if partitioning.model_dump(exclude=date_range) == parent_partitioning.model_dump(exclude=date_range):
        return f"{value} = {_KEY}"
    value = f"strptime({value}, {quote_literal(parent_partitioning.key_format)})"
    return f"{value} >= {_START} AND {value} < {_END}"
