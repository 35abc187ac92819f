"""Which changes of write settings would delete or duplicate accumulated rows, whatever the rows are."""

from odp.runtime.errors import OdpError
from odp.state.models import WriteSettings


class IncompatibleWriteError(OdpError):
    """Raised before a write that would delete or duplicate accumulated rows."""

    def __init__(self, asset_key: str, cause: str, *, is_partitioned: bool) -> None:
        command = f"odp run {asset_key} --full-refresh{' --from FIRST --to LAST' * is_partitioned}"
        super().__init__(f"{cause}. Undo the change, or delete the stored rows and rebuild the table: {command}")


def find_settings_conflict(old: WriteSettings, new: WriteSettings, *, is_restarted: bool) -> str | None:
    """Return the cause of a conflict, if there is one. `is_restarted` means that a cursor had no stored value."""
    if cause := _find_partitioning_conflict(old, new):
        return cause
    if old.source_table != new.source_table and not old.is_migrated:
        before, after = (settings.source_table or "its own table" for settings in (old, new))
        return f"the resource writes several tables: {before} in earlier runs, and {after} now"
    if old.effective_strategy == "replace":
        return None
    change = f"strategy changed from {old.strategy} to {new.strategy}"
    if new.effective_strategy == "replace" and old.strategy != new.strategy:
        return f"{change}, which would delete the accumulated rows"
    if "scd2" in (old.strategy, new.strategy):
        if old.strategy != new.strategy:
            return f"{change}, which cannot continue the stored versions"
        if old.unique_key != new.unique_key and not old.is_migrated:
            return "unique_key changed, so new versions would not close the stored ones"
    if new.deletes_missing and not old.deletes_missing and not old.is_migrated:
        return "the merge strategy changed to cdc, which would delete the accumulated rows that a batch lacks"
    if new.strategy != "append":
        return None
    if old.strategy != "append":
        return f"{change}, which would duplicate stored rows"
    if is_restarted or (old.source != new.source and new.source != "query"):
        before, after = map(_describe_increments, (old, new))
        after += " of another resource" * (before == after)
        return f"new rows were selected by {before} and now by {after}, so append would duplicate or delete stored rows"
    return None


def _find_partitioning_conflict(old: WriteSettings, new: WriteSettings) -> str | None:
    if not old.partitioning:
        if new.partitioning and old.strategy != "replace":
            return "partitions were added, and a partition's run would delete or duplicate the accumulated rows"
        return None
    if not new.partitioning:
        return "the partitions were removed, which would delete or duplicate their rows"
    if old.is_migrated:
        return None
    if old.partition_column != new.partition_column:
        before, after = (settings.partition_column or "none" for settings in (old, new))
        return f"partition_column changed from {before} to {after}, which would delete or duplicate stored rows"
    # Time windows of any length overwrite the same rows if a column assigns each row to its window.
    is_rewindowed = (
        new.partition_column
        and "static" not in (old.partitioning, new.partitioning)
        and "append" not in (old.effective_strategy, new.effective_strategy)
    )
    if old.partitioning != new.partitioning and not is_rewindowed:
        return (
            f"the partitions changed from {old.partitioning} to {new.partitioning}, which would duplicate stored rows"
        )
    return None


def _describe_increments(settings: WriteSettings) -> str:
    if settings.cursor:
        return f"the cursor {settings.cursor}"
    descriptions = {"files": "file", "dlt": "the source's state", "query": "a query on the table", None: "nothing"}
    return descriptions[settings.source]
