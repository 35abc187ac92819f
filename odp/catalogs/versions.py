"""Lists, restores and deletes the earlier versions of tables of files."""

import time
import uuid
from collections.abc import Iterable

from odp.catalogs.base import NoVersionsError, TableVersion
from odp.catalogs.file_catalog import FileCatalog
from odp.catalogs.file_draft import FileDraft
from odp.catalogs.snapshots import Snapshot
from odp.runtime.errors import InvalidCommand
from odp.sql.identifiers import TableId
from odp.state.asset_state import AssetState, Records
from odp.state.migrations import migrate_format_1


def list_versions(catalog: FileCatalog, table: TableId) -> list[TableVersion]:
    if state_key := catalog.find_state_key(table):
        catalog.recover_journal(state_key)
    versions = catalog.get_file_format(table).list_versions(catalog.open_directory(table, read_only=True))
    if versions is None:
        raise NoVersionsError(table)
    return versions


def restore_version(
    catalog: FileCatalog, asset_key: str, state_key: str, table: TableId, version: int, *, has_nested_tables: bool
) -> None:
    if version not in [table_version.number for table_version in list_versions(catalog, table)]:
        raise InvalidCommand(f"{asset_key} has no version {version}. See: odp history {asset_key}")
    vacuum_error = InvalidCommand(f"version {version} of {asset_key} was cleared by vacuum.")

    def read_snapshot(source: TableId, number: int) -> Snapshot:
        directory = catalog.open_directory(source, read_only=True)
        snapshot = catalog.get_file_format(source).read_snapshot(directory, number)
        if not snapshot or snapshot.files.keys() - set(directory.list_names()):
            raise vacuum_error
        return snapshot

    snapshot = read_snapshot(table, version)
    # A version that format 1 wrote is in the journal of the asset key.
    records = _find_state(catalog, state_key, snapshot.token) or migrate_format_1(
        _find_state(catalog, asset_key, snapshot.token)
    )
    if not records:
        raise vacuum_error
    catalog.recover_journal(asset_key)
    with catalog.draft(state_key) as draft:
        assert isinstance(draft, FileDraft)
        draft.replace(table, draft.format_snapshot_query(table, snapshot))
        for child in draft.tables(table.schema) if has_nested_tables else ():
            if table in child.get_ancestors():
                select = f"FROM {child.sql} LIMIT 0"
                for child_version in list_versions(catalog, child):
                    if 0 < child_version.token <= snapshot.token:
                        select = draft.format_snapshot_query(child, read_snapshot(child, child_version.number))
                        break
                draft.replace(child, select)
        draft.state, data_version = dict(records), uuid.uuid4().hex
        state = AssetState(draft.state)
        state.update_table(data_version=data_version)
        for partition_key in state.get_partition_keys():
            state.update_partition(partition_key, fingerprint=None, data_version=data_version)
        draft.commit("restore")


def _find_state(catalog: FileCatalog, state_key: str, token: int) -> Records:
    journal = catalog.open_journal(state_key, read_only=True)
    entries = map(journal.read_entry, reversed(journal.numbers))
    return next((entry.state for entry in entries if entry.token == token), {})


def vacuum_versions(catalog: FileCatalog, state_keys: Iterable[str], keep_hours: int) -> int:
    # A running step may still need the last hour's journal entries.
    cutoff_token = time.time_ns() - max(keep_hours, 1) * 3600 * 10**9
    entries_by_key = {}
    for state_key in state_keys:
        journal = catalog.recover_journal(state_key)
        entries_by_key[state_key] = [journal.read_entry(number) for number in journal.numbers]
    tables = {table for entries in entries_by_key.values() for entry in entries for table in entry.commits}
    results = [
        catalog.get_file_format(table).vacuum_table(catalog.open_directory(table, read_only=False), keep_hours)
        for table in tables
    ]
    # Restoring a version needs the state in the entry that committed it, however old that entry is.
    retained_tokens = {token for result in results for token in result.retained_tokens}
    for state_key, entries in entries_by_key.items():
        retained = [entry for entry in entries if entry.token >= cutoff_token or entry.token in retained_tokens]
        required_numbers = {base.number for entry in [*retained, *entries[-1:]] for base in entry.iterate_chain()}
        journal = catalog.open_journal(state_key, read_only=False)
        # Newest first, so that an interrupted vacuum leaves no entry without its base.
        for entry in reversed(entries):
            if entry.number not in required_numbers:
                journal.remove_entry(entry.number)
    return sum(result.deleted_file_count for result in results)
