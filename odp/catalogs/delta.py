"""Delta Lake tables: DuckDB writes the Parquet files and `deltalake` commits them."""

import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import unquote

from odp.catalogs.base import TableVersion
from odp.catalogs.delta_types import create_field, get_field_type, widen_type
from odp.catalogs.formats import LOG_DIRECTORY, FileFormat, UnsupportedSchemaError, VacuumResult, create_format_error
from odp.catalogs.snapshots import Commit, DataFile, Snapshot
from odp.runtime.errors import OdpError, create_missing_extra_error
from odp.storage.directories import Directory

try:
    from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction
    from deltalake.exceptions import DeltaError, TableNotFoundError
    from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions
except ImportError as error:
    raise create_missing_extra_error("file_format: delta", "delta") from error

_APP_ID = "odp"
_MAX_COMMIT_ATTEMPTS = 20


class DeltaFormat(FileFormat):
    name = "delta"

    def get_stored_type(self, data_type: str) -> str | None:
        return widen_type(data_type)

    def read_snapshot(self, directory: Directory, version: int | None = None) -> Snapshot | None:
        if not (table := _open_table(directory, version)):
            return None
        metadata, fields = table.metadata(), json.loads(table.schema().to_json())["fields"]
        features = {"deletionVectors", "columnMapping"} & set(table.protocol().reader_features or ())
        if metadata.partition_columns or features or table.protocol().min_reader_version == 2:
            raise OdpError(
                f"{directory.uri} uses Delta partitions, deletion vectors or column mapping, which odp does not read."
            )
        files = {}
        if table.file_uris():
            actions = table.get_add_actions()
            columns = (actions.column(name).to_pylist() for name in ("path", "size_bytes", "num_records"))
            files = {
                unquote(path): DataFile(size=size, row_count=row_count or 0)
                for path, size, row_count in zip(*columns, strict=True)
            }
        return Snapshot(
            version=table.version(),
            token=_get_token(table),
            columns={field["name"]: get_field_type(field) for field in fields},
            files=files,
            description=metadata.description,
            comments={
                field["name"]: field["metadata"]["comment"] for field in fields if "comment" in field["metadata"]
            },
        )

    def validate_schema(self, snapshot: Snapshot, temporary_path: Path) -> None:
        # `deltalake` applies some of its rules only when it commits, so an empty local table is created.
        try:
            create_table_with_add_actions(str(temporary_path), Schema.from_json(_format_schema(snapshot)), [])
        except OSError, UnsupportedSchemaError:
            raise
        except Exception as error:  # `deltalake` raises a plain Exception for some schema errors.
            raise UnsupportedSchemaError(
                f"a Delta table cannot hold these columns: {str(error).splitlines()[0]}. Rename or cast them."
            ) from error

    def apply_commit(self, directory: Directory, commit: Commit) -> None:
        for attempt_number in range(1, _MAX_COMMIT_ATTEMPTS + 1):
            table = _open_table(directory)
            if table and _get_token(table) >= commit.table.token:
                return
            try:
                _write_commit(directory, table, commit)
                return
            except DeltaError, FileExistsError:
                # Another process may be applying the same commit.
                if attempt_number == _MAX_COMMIT_ATTEMPTS:
                    raise
                time.sleep(0.05)

    def list_versions(self, directory: Directory) -> list[TableVersion]:
        return _list_versions(table) if (table := _open_table(directory)) else []

    def vacuum_table(self, directory: Directory, keep_hours: int) -> VacuumResult:
        if not (table := _open_table(directory)):
            return VacuumResult()
        now, retained_versions = datetime.now(UTC), []
        for version in _list_versions(table):
            retained_versions.append(version)
            # This version was current at the start of the period. One with no token may only repeat an older one.
            if version.token and (now - version.timestamp) / timedelta(hours=1) >= keep_hours:
                break
        # A checkpoint omits tombstones older than a week, so `deltalake` alone takes their files for orphans.
        deleted_paths = table.vacuum(
            keep_hours,
            dry_run=False,
            enforce_retention_duration=False,
            full=keep_hours > 0,
            keep_versions=[version.number for version in retained_versions],
        )
        return VacuumResult(len(deleted_paths), frozenset(version.token for version in retained_versions))


def _open_table(directory: Directory, version: int | None = None) -> DeltaTable | None:
    try:
        if not directory.is_local or directory.fs.isdir(directory.uri):
            return DeltaTable(directory.uri, version, directory.options or None)
    except TableNotFoundError:
        pass
    if directory.list_names(LOG_DIRECTORY):
        raise create_format_error(directory, "parquet, csv or ndjson", "delta")
    return None


def _get_token(table: DeltaTable) -> int:
    return table.transaction_version(_APP_ID) or 0


def _list_versions(table: DeltaTable) -> list[TableVersion]:
    return [
        TableVersion(
            commit["version"],
            datetime.fromtimestamp(commit["timestamp"] / 1000, UTC),
            commit.get("odp.kind") or commit["operation"].lower(),
            int(commit.get("odp.token", 0)),
        )
        for commit in table.history()
    ]


def _format_schema(snapshot: Snapshot) -> str:
    fields = [
        create_field(name, data_type, snapshot.comments.get(name)) for name, data_type in snapshot.columns.items()
    ]
    return json.dumps({"type": "struct", "fields": fields})


def _write_commit(directory: Directory, table: DeltaTable | None, commit: Commit) -> None:
    snapshot, timestamp = commit.table, int(time.time() * 1000)
    schema = Schema.from_json(schema_json := _format_schema(snapshot))
    add_actions = [
        AddAction(name, file.size, {}, timestamp, True, json.dumps({"numRecords": file.row_count}))
        for name, file in snapshot.files.items()
    ]
    properties = CommitProperties(
        {"odp.kind": commit.write_kind, "odp.token": str(snapshot.token)}, 0, [Transaction(_APP_ID, snapshot.token)]
    )
    if table is None:
        create_table_with_add_actions(
            directory.uri,
            schema,
            add_actions,
            description=snapshot.description,
            storage_options=directory.options or None,
            commit_properties=properties,
        )
        return
    if '"timestamp_ntz"' in schema_json and "timestampNtz" not in (table.protocol().reader_features or ()):
        table.alter.add_feature(TableFeatures.TimestampWithoutTimezone, allow_protocol_versions_increase=True)
    if snapshot.description and snapshot.description != table.metadata().description:
        table.alter.set_table_description(snapshot.description)
    if not commit.is_overwrite:
        for field in table.schema().fields:
            if (comment := snapshot.comments.get(field.name)) and comment != field.metadata.get("comment"):
                table.alter.set_column_metadata(field.name, {"comment": comment})
    if _get_token(table) < snapshot.token:
        remove_actions = [
            RemoveAction(name, True, timestamp) for name in commit.removed_files if not commit.is_overwrite
        ]
        mode = "overwrite" if commit.is_overwrite else "append"
        table.create_write_transaction([*add_actions, *remove_actions], mode, schema, commit_properties=properties)
