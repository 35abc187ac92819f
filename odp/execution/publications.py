"""The record of each partition's last publication, from which `{{parent.name}}` templates take their values."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from odp.catalogs.base import Catalog
from odp.compiler.project import Asset
from odp.config.workflow import Partitioning
from odp.execution.metadata import is_dagster_object, redact_metadata, unwrap_value
from odp.execution.stored_state import read_state
from odp.state.models import Publication
from odp.tasks.base import Partition

# Returns the metadata of an asset's last publication, or None if there is none.
type MetadataReader = Callable[[Asset], Mapping[str, Any] | None]


def create_publication(metadata: Mapping[str, Any], partition: Partition | None, start_time: float) -> Publication:
    end_time = time.time()
    values: dict[str, Any] = {"seconds": round(end_time - start_time, 3)}
    # A table or a schema has no form that a template could use.
    values |= {key: value for key, item in metadata.items() if not is_dagster_object(value := unwrap_value(item))}
    return Publication(
        start_time=start_time, end_time=end_time, window=_get_window(partition), metadata=redact_metadata(values)
    )


def is_mapped(child: Partitioning | None, parent: Partitioning | None) -> bool:
    """Return whether a partition of `child` depends on only the same key, or the overlapping windows, of `parent`."""
    if not (child and parent):
        return False
    return child == parent or (not child.values and not parent.values and child.timezone == parent.timezone)


def read_parent_metadata(
    catalog: Catalog, asset: Asset, partition: Partition | None, parent: Asset
) -> Mapping[str, Any] | None:
    """Return the metadata of the last publication among the partitions of `parent` that `partition` depends on."""
    state, window = read_state(catalog, parent), None
    keys = state.get_partition_keys()
    if partition and is_mapped(asset.partitioning, parent.partitioning):
        if asset.partitioning == parent.partitioning:
            keys = [partition.key]
        else:
            window = _get_window(partition)
    publications = [
        publication
        for key in keys
        if (publication := state.get_partition(key).publication)
        and (not window or (publication.window and _is_overlapping(window, publication.window)))
    ]
    return max(publications, key=lambda publication: publication.end_time).metadata if publications else None


def _get_window(partition: Partition | None) -> tuple[float, float] | None:
    if partition and partition.start and partition.end:
        return partition.start.timestamp(), partition.end.timestamp()
    return None


def _is_overlapping(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return first[0] < second[1] and second[0] < first[1]
