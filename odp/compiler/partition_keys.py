"""Rejects a key format that gives two time windows the same partition key."""

from datetime import datetime, timedelta

from odp.compiler.entries import Entries
from odp.config.workflow import Partitioning
from odp.runtime.errors import Diagnostics
from odp.storage.cache import cache_result

# More than a year of daily windows, so that a format with no year repeats.
_SAMPLE_SIZE = 400


def validate_partition_keys(entries: Entries, diagnostics: Diagnostics) -> None:
    for entry, node in entries.partitions:
        partitioning = entry.params
        if not (partitioning.cron_schedule or partitioning.fmt):
            continue
        if duplicate := _find_duplicate_key(partitioning.model_dump_json(exclude_unset=True)):
            key, first_start, second_start = duplicate
            diagnostics.report_error(
                node.get_location("params", "fmt" if partitioning.fmt else "cron_schedule"),
                f"the windows that start at {first_start} and {second_start} have the same key, {key}. "
                'Set a fmt that distinguishes them, such as "%Y-%m-%d-%H:%M".',
            )


@cache_result
def _find_duplicate_key(partitioning_json: str) -> tuple[str, datetime, datetime] | None:
    """Return a key and the start times of two windows that have it."""
    from croniter import croniter

    partitioning = Partitioning.model_validate_json(partitioning_json)
    start, end = (
        partitioning.parse_timestamp(text).replace(tzinfo=None) if text else datetime.max
        for text in (partitioning.start, partitioning.end)
    )
    windows = croniter(partitioning.window_cron_schedule, start - timedelta(seconds=1))
    start_times: dict[str, datetime] = {}
    for _ in range(_SAMPLE_SIZE):
        if (start_time := windows.get_next(datetime)) >= end:
            break
        key = start_time.strftime(partitioning.key_format)
        if start_times.setdefault(key, start_time) != start_time:
            return key, start_times[key], start_time
    return None
