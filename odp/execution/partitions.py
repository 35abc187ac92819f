"""Which rows of a table belong to a partition."""

from collections.abc import Mapping
from datetime import time

from odp.runtime.errors import OdpError, format_list
from odp.sql.identifiers import find_name, quote_identifier, quote_literal
from odp.sql.types import is_temporal_type
from odp.tasks.base import Partition

PARTITION = "_partition"


def format_partition_condition(partition: Partition, column: str | None, columns: Mapping[str, str]) -> str:
    if not (name := find_name(column or PARTITION, columns)):
        if column is None:
            raise OdpError(
                "the table was not written in partitions. Set partition_column, or rebuild it with --full-refresh."
            )
        raise OdpError(f"partition_column {column} is not a column. There are: {format_list(columns)}.")
    if column is None or partition.start is None or partition.end is None:
        return f"CAST({quote_identifier(name)} AS VARCHAR) = {quote_literal(partition.key)}"
    data_type, bounds = columns[name], (partition.start, partition.end)
    # Where summer time skips midnight, a day starts at one o'clock.
    if data_type == "DATE" and (
        bounds[0].date() == bounds[1].date() or min(bound.time() for bound in bounds) != time()
    ):
        raise OdpError(
            f"partition_column {column} holds dates, and the partitions do not start at midnight. Use a time column."
        )
    # A value without a zone is interpreted in the partitions' time zone, as DuckDB compares it with their bounds.
    cast = (
        "TIMESTAMPTZ"
        if data_type in ("TIMESTAMP WITH TIME ZONE", "VARCHAR")
        else "DATE"
        if data_type == "DATE"
        else "TIMESTAMP"
    )
    if data_type != "VARCHAR" and not is_temporal_type(data_type):
        raise OdpError(f"partition_column {column} is {data_type}, not a date or a time.")
    start, end = (f"{cast} {quote_literal(bound.isoformat())}" for bound in bounds)
    value = f"TRY_CAST({quote_identifier(name)} AS {cast})" if data_type == "VARCHAR" else quote_identifier(name)
    return f"{value} >= {start} AND {value} < {end}"
