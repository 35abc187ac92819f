"""Which source files an incremental table has yet to load, from the records in its checkpoint."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from odp.runtime.errors import format_list
from odp.state.asset_state import dump_record
from odp.state.models import FileRecord
from odp.storage.files import SourceFile

_RECORD_PREFIX = "file/"
_CHUNK_BYTES = 2**20
_LINE_ORIENTED_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson")

# `extended`: the old bytes are a prefix of the new. `rewritten`: they are not, in a format that grows by adding bytes.
# `changed`: only the rows can show whether it grew. `reloaded`: the same bytes, with other reading options.
type FileChange = Literal["new", "extended", "rewritten", "changed", "reloaded"]


@dataclass
class FileBatch:
    """The files of one incremental load."""

    # The files to read, in load order.
    changes: dict[str, FileChange] = field(default_factory=dict)
    # New names by old name.
    moves: dict[str, str] = field(default_factory=dict)
    # The record of every file that the table has loaded, this batch included.
    records: dict[str, FileRecord] = field(default_factory=dict)
    on_file_change: Literal["fail", "replace", "append"] = "fail"
    # For each file that only grew, the number of leading rows that an earlier run merged.
    merged_row_counts: dict[str, int] = field(default_factory=dict)
    # Whether the batch holds every row that the recorded files ever contained.
    is_complete: bool = False
    notes: list[str] = field(default_factory=list)


def dump_file_records(records: Mapping[str, FileRecord]) -> dict[str, Any]:
    return {_RECORD_PREFIX + name: dump_record(record) for name, record in records.items()}


def load_file_records(checkpoint: Mapping[str, Any]) -> dict[str, FileRecord]:
    return {
        name.removeprefix(_RECORD_PREFIX): FileRecord.model_validate(value)
        for name, value in checkpoint.items()
        if name.startswith(_RECORD_PREFIX)
    }


@dataclass(frozen=True)
class FileTracker:
    stored: Mapping[str, FileRecord]
    strategy: str
    options_hash: str
    get_temporary_directory: Callable[[], Path]
    # Says whether a recorded file that this run's path does not match is still one of the asset's sources.
    is_unlisted_source: Callable[[str], bool]

    def plan_batch(self, files: list[SourceFile]) -> FileBatch:
        files = sorted(files, key=lambda file: _get_natural_sort_key(file.name))
        current = {file.name: self._inspect_file(file) for file in files}
        moves = self._find_moves({name: record for name, (record, _) in current.items()})
        for old_name, file in self._find_extended_moves(files, current, moves):
            moves[old_name], current[file.name] = file.name, (current[file.name][0], "extended")
        records = {name: record for name, record in self.stored.items() if name not in moves}
        records |= {new_name: self.stored[old_name] for old_name, new_name in moves.items()}
        batch = FileBatch(moves=moves, records=records)
        batch.notes += [
            f"{new} is {old}, moved, so its stored rows are not loaded again." for old, new in moves.items()
        ]
        sequence = max((record.sequence for record in records.values()), default=0)
        for name, (record, change) in current.items():
            previous = records.get(name)
            if previous and previous.content_hash == record.content_hash:
                options_hash = previous.options_hash or self.options_hash
                records[name] = previous.model_copy(update={"version": record.version, "options_hash": options_hash})
                continue
            sequence += 1
            batch.changes[name] = change if previous else "new"
            if previous and previous.row_count and change == "extended" and previous.options_hash == self.options_hash:
                batch.merged_row_counts[name] = previous.row_count
            records[name] = record.model_copy(
                update={
                    "sequence": sequence,
                    "is_rewritten": bool(previous and (previous.is_rewritten or change != "extended")),
                    "earlier_row_count": previous.earlier_row_count if previous else 0,
                }
            )
        self._add_reloads(batch, list(current))
        return batch

    def _inspect_file(self, file: SourceFile) -> tuple[FileRecord, FileChange]:
        """Hash the file unless its version is the recorded one, and compare it with the file recorded at its name."""
        previous = self.stored.get(file.name)
        if previous and previous.version == file.strict_version:
            return previous, "changed"
        path = file.fetch_local_path(self.get_temporary_directory)
        content_hash, prefix_hashes = _hash_file(path, [previous.size] if previous and previous.size else [])
        record = FileRecord(
            version=file.strict_version,
            content_hash=content_hash,
            size=path.stat().st_size,
            options_hash=self.options_hash,
        )
        if previous and previous.content_hash in prefix_hashes:
            return record, "extended"
        return record, "rewritten" if path.suffix.lower() in _LINE_ORIENTED_SUFFIXES else "changed"

    def _find_moves(self, current: Mapping[str, FileRecord]) -> dict[str, str]:
        """Match content that appeared at one name with the same content that disappeared from another."""
        appeared = {
            name: record
            for name, record in current.items()
            if name not in self.stored or self.stored[name].content_hash != record.content_hash
        }
        hashes = {record.content_hash for record in appeared.values()}
        origins: dict[str, list[str]] = {}
        for name, record in self.stored.items():
            if record.content_hash in hashes and (
                name in appeared or (name not in current and not self.is_unlisted_source(name))
            ):
                origins.setdefault(record.content_hash, []).append(name)
        moves = {}
        for name, record in appeared.items():
            candidates = origins.get(record.content_hash, [])
            if old_name := next((other for other in candidates if self._is_move(other, name, record)), None):
                candidates.remove(old_name)
                moves[old_name] = name
        # A file that was moved over another loaded file takes its name, so the other's rows need a name of their own.
        return moves | {
            name: f"{name}~{self.stored[name].sequence}"
            for name in moves.values()
            if name in self.stored and name not in moves
        }

    def _find_extended_moves(
        self, files: list[SourceFile], current: Mapping[str, tuple[FileRecord, FileChange]], moves: Mapping[str, str]
    ) -> Iterator[tuple[str, SourceFile]]:
        """Yield each file that begins with content which disappeared from another name, as a rotated log does."""
        origins = {
            record.content_hash: name
            for name, record in self.stored.items()
            if record.size
            and name not in moves
            and (
                name not in current
                or (current[name][0].content_hash != record.content_hash and current[name][1] != "extended")
            )
        }
        for file in files if origins and self.strategy == "append" else ():
            if file.name in self.stored or file.name in moves.values():
                continue
            sizes = [self.stored[name].size or 0 for name in origins.values()]
            for content_hash in reversed(_hash_file(file.fetch_local_path(self.get_temporary_directory), sizes)[1]):
                name = origins.get(content_hash)
                is_removed = name and (name in current or not self.is_unlisted_source(name))
                if name and is_removed and self._is_move(name, file.name, current[file.name][0]):
                    yield origins.pop(content_hash), file
                    break

    def _is_move(self, old_name: str, new_name: str, record: FileRecord) -> bool:
        old_path, new_path = PurePosixPath(old_name), PurePosixPath(new_name)
        # Hive directories hold column values, so the same bytes under other values are other rows.
        if [part for part in old_path.parent.parts if "=" in part] != [p for p in new_path.parent.parts if "=" in p]:
            return False
        if self.strategy == "append" or old_path.name == new_path.name or "://" in new_name:
            return True
        # Under a key, a new file may restore earlier values. Unlike a moved file, it has a new mtime.
        return self.stored[old_name].version.split(":")[:2] == record.version.split(":")[:2]

    def _add_reloads(self, batch: FileBatch, listed_names: list[str]) -> None:
        """Add the files that were read with other options, unless reading them again would overwrite newer rows."""
        records, listed = batch.records, set(listed_names)
        outdated = [name for name in listed_names if records[name].options_hash != self.options_hash]
        if not outdated and all(
            self.stored[name].options_hash in (None, self.options_hash) for name in batch.changes if name in self.stored
        ):
            return
        batch.is_complete = self.strategy != "scd2" and all(
            name in listed and not record.is_rewritten for name, record in records.items()
        )
        if self.strategy == "append":
            reloadable = [name for name in outdated if not records[name].earlier_row_count]
        else:
            # A reload of any scd2 file but the last would record its old values as a new version.
            fixed = [name for name in records if name not in batch.changes and name not in outdated]
            older = sorted(records[name].sequence for name in outdated)[:-1] if self.strategy == "scd2" else []
            boundary = max([*(records[name].sequence for name in fixed), *older], default=-1)
            reloadable = [name for name in outdated if records[name].sequence > boundary]
        if skipped := [name for name in outdated if name not in set(reloadable)]:
            batch.notes.append(
                f"the reading options changed, but {format_list(skipped, 5)} cannot be reloaded without losing rows "
                "that were loaded from other content. To reload every file, name the asset with --full-refresh."
            )
        for name in outdated:
            records[name] = records[name].model_copy(update={"options_hash": self.options_hash})
        if batch.is_complete:
            batch.merged_row_counts.clear()
        reloads: dict[str, FileChange] = dict.fromkeys(listed_names if batch.is_complete else reloadable, "reloaded")
        batch.changes = dict(sorted((reloads | batch.changes).items(), key=lambda item: records[item[0]].sequence))


def _hash_file(path: Path, prefix_sizes: list[int]) -> tuple[str, list[str]]:
    """Return the file's hash, and that of each prefix of the given sizes that ends at a line break."""
    content_hash, prefix_hashes, last_byte = hashlib.sha256(), [], b""
    with path.open("rb") as content:
        for size in sorted(set(prefix_sizes)):
            while chunk := content.read(min(_CHUNK_BYTES, size - content.tell())):
                content_hash.update(chunk)
                last_byte = chunk[-1:]
            if content.tell() == size and {last_byte, content.peek(1)[:1]} & {b"\n", b"\r"}:
                prefix_hashes.append(content_hash.hexdigest()[:32])
        hashlib.file_digest(content, lambda: content_hash)
    return content_hash.hexdigest()[:32], prefix_hashes


def _get_natural_sort_key(name: str) -> list[tuple[int, str]]:
    """Return a key that sorts `day_9.csv` before `day_10.csv`."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,100})", name)]
