"""An asset's metadata: what a step produces, and its redacted form."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

from odp.formats.formulas import format_escaped_count
from odp.runtime.secrets import REDACTED_KEYS, redact_text, restore_env_values
from odp.sql.identifiers import TableId

if TYPE_CHECKING:
    from odp.execution.profiling import TableProfile
    from odp.execution.staging import StagedOutput

# Templates and Dagster read these keys, so they are not redacted even if a variable has the same value.
_BUILT_IN_KEYS = (
    *("seconds", "unchanged", "notes", "row_count", "dagster/row_count", "dagster/partition_row_count"),
    *("rows_added", "rows_updated", "rows_removed", "columns_added"),
)


def collect_metadata(staged: StagedOutput, profile: TableProfile | None) -> dict[str, Any]:
    metadata: dict[str, Any] = dict(profile.stats) if profile else {}
    if staged.row_count is not None:
        metadata["dagster/partition_row_count" if staged.partition_views else "dagster/row_count"] = staged.row_count
        metadata["row_count"] = staged.row_count
    if changes := staged.changes:
        metadata |= {"rows_added": changes.added, "rows_updated": changes.updated, "rows_removed": changes.removed}
        if changes.added_columns:
            metadata["columns_added"] = changes.added_columns
    if staged.tables and not staged.views and not staged.file:
        metadata["destination_table_id"] = staged.tables[0]
    notes = collect_notes(staged, profile)
    return metadata | staged.metadata | ({"notes": notes} if notes else {})


def collect_notes(staged: StagedOutput, profile: TableProfile | None) -> list[str]:
    notes = [*staged.notes, *(profile.notes if profile else ())]
    if escaped_count := staged.metadata.get("formulas_escaped"):
        notes.append(f"{format_escaped_count(escaped_count)} To turn this off, set escape_formulas: false.")
    return notes


def is_dagster_object(value: object) -> bool:
    return type(value).__module__.partition(".")[0] == "dagster"


def unwrap_value(value: Any) -> Any:
    """Return the content of a `MetadataValue` that a plugin's task returned, or `value` itself."""
    return getattr(value, "value", value) if is_dagster_object(value) else value


def redact_names(names: Iterable[str]) -> list[str]:
    """Return the redacted `names`, with a number after each that would repeat an earlier one."""
    unique_names: dict[str, None] = {}
    for name in map(redact_text, names):
        candidates = (name if number == 1 else f"{name} ({number})" for number in count(1))
        unique_names[next(candidate for candidate in candidates if candidate not in unique_names)] = None
    return list(unique_names)


def redact_value(value: Any) -> Any:
    """Return `value` redacted, in JSON types."""
    match value:
        case dict():
            return dict(zip(redact_names(map(str, value)), map(redact_value, value.values()), strict=True))
        case int() | None:
            return value
        case list() | tuple():
            return [redact_value(item) for item in value]
        case float() if math.isfinite(value):
            return value
    return redact_text(str(value))


def redact_metadata(metadata: Mapping[str, Any], render_value: Callable[[Any], Any] = redact_value) -> dict[str, Any]:
    """Return redacted `metadata`. Its `REDACTED_KEYS` entry lists the values that cannot be restored."""
    rendered = {
        key if key in _BUILT_IN_KEYS else redact_text(key): render_value(value) for key, value in metadata.items()
    }
    texts = {key: str(value) for key, value in metadata.items() if isinstance(value, str | TableId)}
    if redacted_keys := [
        key for key, text in texts.items() if restore_env_values(redact_text(text)) != restore_env_values(text)
    ]:
        rendered[REDACTED_KEYS] = redact_value(redacted_keys)
    return rendered
