"""Sensor kinds: the base class for plugins, and the built-in file sensor."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import Field, PrivateAttr, field_validator

from odp.config.settings import Settings
from odp.config.workflow import Partitioning
from odp.orchestration.partitions import list_partition_keys
from odp.runtime.errors import format_list
from odp.storage.files import SourceFile, list_files
from odp.tasks.registry import SENSORS, Kind, create_register_decorator

# A local file that changed more recently than this may still be being written.
MIN_FILE_AGE_SECONDS = 2


class BaseSensor(Kind):
    """A sensor kind. Its fields are the YAML `sensor_params`."""

    _context: Any = PrivateAttr()
    _cursor: str | None = PrivateAttr()
    _resources: Mapping[str, Any] = PrivateAttr()
    _settings: Settings = PrivateAttr()
    _partitioning: Partitioning | None = PrivateAttr(None)

    def _validate_job(self, partitioning: Partitioning | None) -> str | None:
        """Return an error message if the sensor cannot start a job with `partitioning`. The compiler calls it."""
        return None

    def run(self) -> Any:
        """Yield a RunRequest for each run to start, or a SkipReason."""
        raise NotImplementedError


def odp_sensor(sensor_type: str, required_resources: Sequence[str] | None = None) -> Callable[[type], Any]:
    """Register a subclass of `BaseSensor` as a `sensor_kind`."""
    return create_register_decorator(
        SENSORS, sensor_type, BaseSensor, required_resources=tuple(required_resources or ())
    )


@odp_sensor("file_sensor")
class FileSensor(BaseSensor):
    """Starts one run for each new or changed file, and gives it `{{sensor.file_uri}}`."""

    uri: str = Field(description="A path, glob, directory or fsspec URI.")
    partition_pattern: str | None = Field(
        None,
        description="For a partitioned job: a regular expression whose first group finds the key in a file's path.",
    )

    @field_validator("partition_pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern is None or re.compile(pattern).groups:
                return pattern
        except re.error:
            pass
        raise ValueError(r"partition_pattern must be a regular expression with one group, such as (\d{4}-\d\d-\d\d).")

    def _validate_job(self, partitioning: Partitioning | None) -> str | None:
        if bool(partitioning) != bool(self.partition_pattern):
            return "a file_sensor needs partition_pattern if its job is partitioned, and only then."
        return None

    def run(self) -> Iterator[Any]:
        from dagster import RunRequest, SkipReason

        sequence, previous_versions = _parse_cursor(self._cursor)
        get_valid_keys = cache(lambda: set(list_partition_keys(self._partitioning) if self._partitioning else ()))
        versions: dict[str, str | None] = {}
        requests: list[Any] = []
        deferred_names = []
        for file in list_files(self.uri, self._settings) or list_files(self.uri, self._settings, is_directory=True):
            versions[file.name] = previous_versions.get(file.name)
            if versions[file.name] == file.version or _is_being_written(file):
                continue
            match = re.search(self.partition_pattern, file.name) if self.partition_pattern else None
            if match and match[1] not in get_valid_keys():
                deferred_names.append(file.name)
                continue
            versions[file.name] = file.version
            if match or not self.partition_pattern:
                values = {"sensor_context_config": {"file_uri": file.uri}}
                # Dagster launches a run key only once, and a file can return to an earlier version.
                run_key = f"{file.name} {file.version} {sequence}"
                config = {"resources": {"sensor_context": {"config": values}}}
                requests.append(RunRequest(run_key, config, partition_key=match[1] if match else None))
        self._context.update_cursor(json.dumps([sequence + bool(requests), versions]))
        reason = "No new or changed files."
        if deferred_names:
            reason = f"Deferred until their keys are partitions of the job: {format_list(deferred_names, 10)}."
            self._context.log.warning(reason)
        yield from requests or [SkipReason(reason)]


def _parse_cursor(cursor: str | None) -> tuple[int, dict[str, str | None]]:
    """Return the count of ticks that requested runs, and each file's version. Earlier releases stored no count."""
    document = json.loads(cursor or "{}")
    return (0, document) if isinstance(document, dict) else (document[0], document[1])


def _is_being_written(file: SourceFile) -> bool:
    try:
        return bool(file.local and 0 <= time.time() - file.local.stat().st_mtime < MIN_FILE_AGE_SECONDS)
    except FileNotFoundError:
        return True
