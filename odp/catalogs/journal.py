"""The numbered commits of one state key in a store.

Creating the next entry is the commit point: the entry holds the state changes and each table's files, and only one
writer can create it. That writer then applies it to the tables; after a crash, the next reader of the journal does.

An entry stores its state as the difference from an earlier entry, its base. The base of entry `n` is `n` with its
lowest set bit cleared, so a read needs O(log n) entries and each record is stored O(log n) times.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from odp.catalogs.snapshots import Commit, StoredDocument, decode_document
from odp.sql.identifiers import TableId
from odp.state.asset_state import Records, apply_changes, diff_records
from odp.storage.directories import Directory

# A state with at most this many records is stored whole, so that reading it takes one request.
_MAX_INLINE_RECORDS = 16


class _StoredEntry(StoredDocument):
    token: int
    base: int | None = None
    state: Records
    commits: list[tuple[tuple[str, str], Commit]]
    dropped: list[tuple[str, str]]


@dataclass
class Entry:
    number: int = 0
    token: int = 0
    state: Records = field(default_factory=dict)
    commits: dict[TableId, Commit] = field(default_factory=dict)
    dropped: list[TableId] = field(default_factory=list)
    base: Entry | None = None

    def iterate_chain(self) -> Iterator[Entry]:
        """Yield this entry and each earlier one that its state depends on."""
        entry: Entry | None = self
        while entry:
            yield entry
            entry = entry.base

    def create_successor(self, token: int, state: Records) -> Entry:
        number = self.number + 1
        bases = (entry for entry in self.iterate_chain() if 0 < entry.number <= number & (number - 1))
        return Entry(number, token, state, base=next(bases, None) if len(state) > _MAX_INLINE_RECORDS else None)


class Journal:
    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self.names = set(directory.list_names())
        self._entries: dict[int, Entry] = {}

    @property
    def numbers(self) -> list[int]:
        return sorted(int(name[:-5]) for name in self.names if name.endswith(".json"))

    @property
    def latest_number(self) -> int:
        return max(self.numbers, default=0)

    def read_latest(self) -> Entry:
        return self.read_entry(number) if (number := self.latest_number) else Entry()

    def read_entry(self, number: int) -> Entry:
        if number not in self._entries:
            stored = decode_document(_StoredEntry, self.directory.read_file(f"{number:020}.json"), self.directory.uri)
            commits = {TableId(*table): commit for table, commit in stored.commits}
            base = self.read_entry(stored.base) if stored.base else None
            state = apply_changes(base.state if base else {}, stored.state)
            dropped = [TableId(*table) for table in stored.dropped]
            self._entries[number] = Entry(number, stored.token, state, commits, dropped, base)
        return self._entries[number]

    def append_entry(self, entry: Entry) -> bool:
        """Create the entry, and return False if another writer created one with its number first."""
        stored = _StoredEntry(
            token=entry.token,
            base=entry.base.number if entry.base else None,
            state=diff_records(entry.base.state if entry.base else {}, entry.state),
            commits=[(table.folded, commit) for table, commit in entry.commits.items()],
            dropped=[table.folded for table in entry.dropped],
        )
        return self.directory.create_file(f"{entry.number:020}.json", stored.encode_json())

    def find_unapplied_entry(self) -> Entry | None:
        """Return the latest entry if it is not marked as applied. All earlier ones are applied or rolled back."""
        if f"{self.latest_number:020}.done" in self.names or self.is_applied(entry := self.read_latest()):
            return None
        return entry

    def is_applied(self, entry: Entry) -> bool:
        return not (entry.commits or entry.dropped) or f"{entry.number:020}.done" in self.names

    def mark_applied(self, entry: Entry) -> None:
        self.directory.create_file(f"{entry.number:020}.done", b"done")

    def remove_entry(self, number: int) -> None:
        for suffix in ("json", "done"):
            self.directory.remove_file(f"{number:020}.{suffix}")
