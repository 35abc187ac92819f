"""The values of template names during a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from odp.compiler.project import Asset, Project, get_template_prefix
from odp.config.settings import get_env_value
from odp.execution.publications import MetadataReader
from odp.runtime.errors import OdpError, format_suggestion
from odp.runtime.secrets import REDACTED_KEYS, restore_env_values
from odp.runtime.templates import PartitionKey
from odp.sql.identifiers import TableId
from odp.tasks.base import Partition


@dataclass
class RunValues:
    project: Project
    asset: Asset
    run_id: str | None = None
    partition: Partition | None = None
    sensor: Mapping[str, str] = field(default_factory=dict)
    read_parent_metadata: MetadataReader = lambda _parent: None
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    def __call__(self, name: str) -> object:
        prefix, _, item = name.partition(".")
        if prefix == "env":
            return get_env_value(name)
        if prefix == "resource":
            return self.project.settings.get_resource_values()[name]
        if name == "utils.now":
            return self.now.isoformat()
        if name == "context.run_id" and self.run_id:
            return PartitionKey(self.run_id[:8])
        if prefix == "context":
            return self._get_partition_value(item)
        if prefix == "sensor":
            if item not in self.sensor:
                raise OdpError(
                    f"{{{{{name}}}}} has no value, since no sensor set it. "
                    f"{format_suggestion(item, self.sensor, 'Let the sensor start the job.')}"
                )
            return self.sensor[item]
        return self._get_parent_value(prefix, item)

    def _get_partition_value(self, item: str) -> object:
        partition = self.partition
        if partition and item == "partition_key":
            key = PartitionKey(partition.key)
            key.start = partition.start
            return key
        if not (
            bound := partition
            and {"partition_window_start": partition.start, "partition_window_end": partition.end}.get(item)
        ):
            raise OdpError(
                f"{{{{context.{item}}}}} has no value in this run. "
                f"List the asset in a partitions entry with time windows."
            )
        return bound.isoformat()

    def _get_parent_value(self, prefix: str, item: str) -> object:
        parent = next(
            (
                asset
                for asset in [self.asset, *self.project.list_parents(self.asset)]
                if get_template_prefix(asset.key) == prefix
            ),
            None,
        )
        if parent is None:
            raise OdpError(f"{prefix} is not a parent of {self.asset.key}. Add it to depends_on.")
        if item == "destination_table_id" and parent.table and "{{" not in str(getattr(parent.task, item, "")):
            return parent.table
        if (metadata := self.read_parent_metadata(parent)) is None:
            raise OdpError(
                f"{{{{{prefix}.{item}}}}} has no value, since {parent.key} has not been published. Run it first."
            )
        metadata = {restore_env_values(key): value for key, value in metadata.items()}
        if item in metadata.get(REDACTED_KEYS, ()):
            raise OdpError(
                f"{{{{{prefix}.{item}}}}} contains a secret, which metadata does not store. "
                "Put the secret in an environment variable, and use {{env.NAME}}."
            )
        value = metadata.get(item, metadata.get(f"dagster/{item}"))
        if value is None:
            raise OdpError(f"{parent.key} has no metadata {item}. {format_suggestion(item, metadata)}")
        value = restore_env_values(value) if isinstance(value, str) else value
        return TableId.from_string(value) if item.endswith("table_id") and isinstance(value, str) else value
