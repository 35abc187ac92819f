"""Recognizes the rows at a cursor's value that `append` has already loaded."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any

from dlt.extract.utils import digest_dedup_value, resolve_column_value

# In a cursor's state: for each run that loaded rows at the cursor, the fields that it hashed and the rows' hashes.
_GROUPS = "odp_boundary_rows"


class BoundaryRows:
    """A row is compared on the fields that its stored hash covers, so a new field or key does not hide a match."""

    def __init__(self, state: MutableMapping[str, Any], get_primary_key: Callable[[], Any]) -> None:
        self._state, self._get_primary_key = state, get_primary_key
        self._stored = [(group, Counter(group["hashes"])) for group in state.setdefault(_GROUPS, [])]
        # Hashes that dlt itself stored, of the primary key or of the whole row.
        self._dlt_hashes = set(state["unique_hashes"])
        self._group: dict[str, Any] | None = None
        self._unmatched_fields: set[str] | None = None

    def __bool__(self) -> bool:
        return bool(self._stored or self._dlt_hashes)

    def is_loaded(self, row: Any) -> bool:
        fields = _get_fields(row)
        for group, counts in self._stored:
            if counts[row_hash := _hash_fields(fields, group["fields"])]:
                # Equal rows with no key are separate rows, so each stored hash matches once.
                counts[row_hash] -= not group["is_key"]
                return True
        if self._dlt_hashes:
            key = self._get_key(row)
            if (
                digest_dedup_value(resolve_column_value(self._get_primary_key(), row) if key else row)
                in self._dlt_hashes
            ):
                return True
        self._unmatched_fields = {*(self._unmatched_fields or ()), *fields}
        return False

    def find_removed_field(self) -> str | None:
        """Return a hashed field that the unmatched rows lack, if they may therefore be loaded rows in a new form."""
        names = [
            name for group, counts in self._stored if counts.total() and not group["is_key"] for name in group["filled"]
        ]
        return (
            None
            if self._unmatched_fields is None
            else next((n for n in names if n not in self._unmatched_fields), None)
        )

    def add_rows(self, rows: Iterable[Any]) -> None:
        for row in rows:
            fields, key = _get_fields(row), self._get_key(row)
            filled = {name for name in key or fields if fields[name] is not None}
            if self._group is None or (key and key != self._group["fields"]) or self._group["is_key"] != bool(key):
                self._group = {
                    "fields": key or list(fields),
                    "filled": sorted(filled),
                    "is_key": bool(key),
                    "hashes": [],
                }
                self._state[_GROUPS].append(self._group)
            group = self._group
            if not key and len(filled) != len(group["filled"]):
                group["filled"] = [name for name in group["filled"] if name in filled]
            if not key and list(fields) != group["fields"]:
                group["fields"] = list(dict.fromkeys([*group["fields"], *fields]))
            group["hashes"].append(_hash_fields(fields, key or fields))

    def clear_rows(self) -> None:
        """Forget the recorded rows, since the cursor has moved past them. This run still recognizes them."""
        self._state[_GROUPS], self._state["unique_hashes"], self._group = [], [], None

    def _get_key(self, row: Any) -> list[str]:
        key = self._get_primary_key()
        key = key(row) if callable(key) else key
        names = [key] if isinstance(key, str) else list(key or ())
        return names if all(name in _get_fields(row) for name in names) else []


def _get_fields(row: Any) -> Mapping[str, Any]:
    return row if isinstance(row, Mapping) else dict(row)


def _hash_fields(fields: Mapping[str, Any], names: Iterable[str]) -> str:
    """An absent field, a null and NaN hash alike, and so do 5 and 5.0, since frames convert between them."""
    values = {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name in names
        if (value := fields.get(name)) is not None and not (isinstance(value, float) and value != value)
    }
    return digest_dedup_value(values)
