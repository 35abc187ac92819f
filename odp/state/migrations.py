"""The version of the stored format, and the conversion from format 1."""

from collections.abc import Mapping
from typing import Any

from odp.runtime.errors import OdpError
from odp.state.asset_state import AssetState, Records, dump_record
from odp.state.models import FileRecord, IncrementSource, PartitionRecord, WriteSettings

STATE_FORMAT = 2


def check_format(version: int, store: object) -> None:
    if version > STATE_FORMAT:
        raise OdpError(
            f"{store} holds odp state in format {version}, and this odp reads up to {STATE_FORMAT}. Upgrade odp."
        )


def migrate_format_1(document: Mapping[str, Any]) -> Records:
    """Return the records for a format 1 document, which held all of one asset's state under its asset key."""
    state = AssetState({})
    if not document:
        return state.records
    write_settings, commits = None, document.get("runs", [])
    last_partition_key = commits[-1].partition(" ")[2] if commits else ""
    for key, partition in document.get("parts", {}).items():
        write_kind, checkpoint = partition.get("kind"), partition.get("memory", {})
        record = PartitionRecord(
            data_version=partition.get("version"),
            fingerprint=partition.get("fingerprint"),
            write_kind=write_kind,
            output_file=partition.get("file", []),
            is_blocking=partition.get("held", False),
            # Format 1 did not record whether a merged file had been rewritten.
            has_untracked_rows=write_kind != "append",
        )
        state.set_partition(key, record)
        state.set_checkpoint(key, _migrate_checkpoint(checkpoint))
        # Partition records of an earlier configuration may remain, so the last commit decides.
        if write_kind not in (None, "script", "file") and key == last_partition_key:
            source: IncrementSource | None = "files" if "files" in checkpoint else "dlt" if checkpoint else None
            write_settings = WriteSettings(
                strategy=write_kind, source=source, partitioning="unknown" if key else None, is_migrated=True
            )
    state.update_table(
        data_version=document.get("version"),
        columns=document.get("columns", {}),
        example=document.get("example", {}),
        commits=commits,
        write_settings=write_settings,
        has_unlisted_outputs=write_settings is None,
    )
    state.set_metric_series(document.get("history", {}))
    return state.records


def _migrate_checkpoint(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    if "files" not in checkpoint:
        return dict(checkpoint)
    return {
        f"file/{name}": dump_record(
            FileRecord(version=version, content_hash=content_hash, size=_parse_size(version), sequence=sequence)
        )
        for sequence, (name, (version, content_hash)) in enumerate(checkpoint["files"].items())
    }


def _parse_size(file_version: str) -> int | None:
    size, separator, _ = file_version.partition(":")
    return int(size) if separator and size.isdecimal() else None
