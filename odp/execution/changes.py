"""What one write did to a table."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class RowChanges:
    added: int = 0
    updated: int = 0
    removed: int = 0
    added_columns: list[str] = field(default_factory=list)
