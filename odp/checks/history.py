"""Earlier measurements, for checks that compare with them. They are part of an asset's state."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta
from statistics import fmean
from typing import Any

from odp.checks.assertions import Aggregation, Baseline
from odp.state.asset_state import MetricSeries

# `same day last week` needs the last measurement of each of this many days.
_RETENTION_DAYS = 8
_AGGREGATIONS: dict[Aggregation, Callable[[list[float]], float]] = {"min": min, "max": max, "avg": fmean}


class MetricHistory:
    """The measurements that precede one run of one partition.

    Each series is a list of `[timestamp, day, value]`, oldest first. The timestamp of a time partition is its
    `window_start`. With `resets_baselines`, earlier measurements are ignored, and `save_measurements` deletes them.
    """

    def __init__(
        self,
        series: MetricSeries,
        partition_key: str = "",
        window_start: datetime | None = None,
        *,
        resets_baselines: bool = False,
    ) -> None:
        measured_at = window_start or datetime.now(UTC)
        self._series = series
        self._partition_key = partition_key
        self._is_time_window = window_start is not None
        self._timestamp = measured_at.astimezone(UTC).isoformat()
        self._day = measured_at.date()
        self._resets_baselines = resets_baselines
        self._new_values: dict[str, Any] = {}
        self._retention_counts: dict[str, int] = {}
        self._previous_identities: dict[str, str] = {}

    def rename_series(self, renames: Iterable[tuple[str, str]]) -> None:
        """For each `(previous_identity, identity)`, let `identity` continue the previous series if it has none.

        A series that several identities claim mixes their values, so none continues it. `save_measurements` stores
        the renames.
        """
        successors = defaultdict(set)
        for previous_identity, identity in renames:
            successors[previous_identity].add(identity)
        for previous_identity, identities in successors.items():
            if len(identities) == 1:
                self._previous_identities[identities.pop()] = previous_identity

    def get_last_value(self, identity: str) -> Any:
        entries = self._list_earlier_entries(identity)
        return entries[-1][2] if entries else None

    def get_baseline(self, identity: str, baseline: Baseline) -> float | None:
        """Return the value that `baseline` selects, or None if the series has no such measurement."""
        entries = self._list_earlier_entries(identity)
        if baseline.is_same_day_last_week:
            baseline_day = (self._day - timedelta(days=7)).isoformat()
            return next((value for _, day, value in reversed(entries) if day == baseline_day), None)
        values = [value for _, _, value in entries[-baseline.measurement_count :]]
        return _AGGREGATIONS[baseline.aggregation](values) if values else None

    def add_measurement(self, identity: str, value: object, retention_count: int = 1) -> None:
        """Buffer `value` for `save_measurements`, which retains at least the last `retention_count` entries."""
        self._new_values[identity] = value
        self._retention_counts[identity] = max(retention_count, self._retention_counts.get(identity, 1))

    def save_measurements(self) -> None:
        """Add the buffered measurements to the series. Store the series only if the data is published."""
        for identity, value in self._new_values.items():
            entries = self._list_entries(identity)
            if previous_identity := self._previous_identities.get(identity):
                self._series.pop(self._get_series_name(previous_identity), None)
            if self._resets_baselines:
                entries = [entry for entry in entries if self._is_time_window and entry[0] > self._timestamp]
            entries = [entry for entry in entries if entry[0] != self._timestamp]
            entries = sorted([*entries, [self._timestamp, self._day.isoformat(), value]], key=lambda entry: entry[0])
            if not self._is_time_window:
                entries = self._prune_entries(entries, self._retention_counts[identity])
            self._series[self._get_series_name(identity)] = entries

    def _prune_entries(self, entries: list[Any], retention_count: int) -> list[Any]:
        """Return the last `retention_count` entries, preceded by the last entry of each recent day."""
        cutoff_day = self._day - timedelta(days=_RETENTION_DAYS)
        last_by_day = {entry[1]: entry for entry in entries if date.fromisoformat(entry[1]) > cutoff_day}
        daily_entries = [entry for entry in entries[:-retention_count] if last_by_day.get(entry[1]) is entry]
        return daily_entries + entries[-retention_count:]

    def _get_series_name(self, identity: str) -> str:
        """Each static partition has its own series, and all time partitions share one."""
        return identity if self._is_time_window or not self._partition_key else f"{identity} {self._partition_key}"

    def _list_entries(self, identity: str) -> list[Any]:
        previous_name = self._get_series_name(self._previous_identities.get(identity, identity))
        return self._series.get(self._get_series_name(identity)) or self._series.get(previous_name, [])

    def _list_earlier_entries(self, identity: str) -> list[Any]:
        entries = [] if self._resets_baselines else self._list_entries(identity)
        return [entry for entry in entries if not self._is_time_window or entry[0] < self._timestamp]
