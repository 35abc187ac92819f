"""A `partitions` entry as Dagster's definition. Dagster is imported only for time windows."""

from datetime import datetime
from functools import cache
from typing import Any

from odp.config.workflow import Partitioning
from odp.tasks.base import Partition


def get_partitions_definition(partitioning: Partitioning | None) -> Any:
    return _create_definition(partitioning.model_dump_json(exclude_unset=True)) if partitioning else None


@cache
def _create_definition(spec: str) -> Any:
    import dagster

    partitioning = Partitioning.model_validate_json(spec)
    if partitioning.values:
        return dagster.StaticPartitionsDefinition(partitioning.values)
    start, end = (
        text and partitioning.parse_timestamp(text).strftime(partitioning.key_format)
        for text in (partitioning.start, partitioning.end)
    )
    return dagster.TimeWindowPartitionsDefinition(
        start=str(start),
        end=end,
        fmt=partitioning.key_format,
        timezone=partitioning.timezone,
        end_offset=partitioning.end_offset,
        cron_schedule=partitioning.window_cron_schedule,
    )


def get_partition(partitioning: Partitioning | None, key: str) -> Partition:
    if partitioning is None or partitioning.values:
        return Partition(key)
    window = get_partitions_definition(partitioning).time_window_for_partition_key(key)
    return Partition(key, window.start, window.end)


def list_partition_keys(partitioning: Partitioning) -> list[str]:
    return list(partitioning.values or get_partitions_definition(partitioning).get_partition_keys())


def list_due_keys(partitioning: Partitioning, timestamp: datetime) -> list[str]:
    """Return the keys that a schedule runs at `timestamp`: the last complete window, or every static partition."""
    if partitioning.values:
        return list(partitioning.values)
    # A positive `end_offset` adds windows that are still open.
    complete_windows = partitioning.model_copy(update={"end_offset": min(partitioning.end_offset, 0)})
    return list(get_partitions_definition(complete_windows).get_partition_keys(current_time=timestamp)[-1:])
