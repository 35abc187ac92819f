"""Typed access to an asset's state, which a catalog stores as a flat mapping of record names to JSON values."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from odp.state.models import PartitionRecord, Record, TableRecord

type Records = dict[str, Any]
# Each series is a list of `[time, day, value]`, oldest first.
type MetricSeries = dict[str, list[Any]]

_TABLE = "table"


def diff_records(old: Mapping[str, Any], new: Mapping[str, Any]) -> Records:
    """Return the records that `new` adds or changes, and None for each one that it deletes."""
    changed = {name: value for name, value in new.items() if old.get(name) != value}
    return changed | dict.fromkeys(old.keys() - new.keys())


def apply_changes(records: Mapping[str, Any], changes: Mapping[str, Any]) -> Records:
    return {name: value for name, value in {**records, **changes}.items() if value is not None}


def dump_record(record: Record) -> dict[str, Any]:
    return record.model_dump(mode="json", exclude_defaults=True)


def _format_name(*parts: str) -> str:
    *prefix, last = parts
    return "/".join([*(quote(part, safe=" ") for part in prefix), last])


class AssetState:
    """A view of `records`. A setter replaces a record's value and never mutates it, since catalogs share the values.

    The partition key of a table with no partitions is the empty string.
    """

    def __init__(self, records: Records) -> None:
        self.records = records

    @property
    def table(self) -> TableRecord:
        return TableRecord.model_validate(self.records.get(_TABLE, {}))

    def update_table(self, **fields: Any) -> None:
        self.records[_TABLE] = dump_record(self.table.model_copy(update=fields))

    def get_partition_keys(self) -> list[str]:
        return [key for key, _ in self._iterate_group("partition")]

    def get_partition(self, key: str) -> PartitionRecord:
        return PartitionRecord.model_validate(self.records.get(_format_name("partition", key), {}))

    def set_partition(self, key: str, record: PartitionRecord) -> None:
        self.records[_format_name("partition", key)] = dump_record(record)

    def update_partition(self, key: str, **fields: Any) -> None:
        self.set_partition(key, self.get_partition(key).model_copy(update=fields))

    def get_checkpoint(self, partition_key: str) -> dict[str, Any]:
        """Return what the task stored with the partition's rows, such as a cursor. Each key is one record."""
        return dict(self._iterate_group("checkpoint", partition_key))

    def set_checkpoint(self, partition_key: str, checkpoint: Mapping[str, Any]) -> None:
        self._replace_group(checkpoint, "checkpoint", partition_key)

    def clear_partitions(self) -> None:
        """Delete every partition record and checkpoint. Check history stays."""
        self._replace_group({}, "partition")
        self._replace_group({}, "checkpoint")

    def get_metric_series(self) -> MetricSeries:
        series: MetricSeries = {}
        for name, (day, value) in sorted(self._iterate_group("measurement")):
            identity, _, timestamp = name.partition("/")
            series.setdefault(unquote(identity), []).append([timestamp, day, value])
        return series

    def set_metric_series(self, series: MetricSeries) -> None:
        measurements = {
            _format_name(identity, timestamp): [day, value]
            for identity, entries in series.items()
            for timestamp, day, value in entries
        }
        self._replace_group(measurements, "measurement")

    def get_output_files(self, directory: str) -> list[str] | None:
        """Return the relative paths that odp wrote in an output directory, or None if it never wrote there."""
        paths: list[str] | None = self.records.get(_format_name("output", directory))
        return paths

    def set_output_files(self, directory: str, paths: list[str]) -> None:
        self.records[_format_name("output", directory)] = paths

    def _iterate_group(self, *group: str) -> Iterator[tuple[str, Any]]:
        prefix = _format_name(*group, "")
        return ((name[len(prefix) :], value) for name, value in self.records.items() if name.startswith(prefix))

    def _replace_group(self, values: Mapping[str, Any], *group: str) -> None:
        prefix = _format_name(*group, "")
        for name in dict(self._iterate_group(*group)).keys() - values.keys():
            del self.records[prefix + name]
        self.records.update({prefix + name: value for name, value in values.items()})
