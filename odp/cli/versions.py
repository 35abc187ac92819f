"""`odp history`, `odp restore` and `odp vacuum`."""

from argparse import Namespace

from odp.cli.inspect import find_asset, load_project
from odp.cli.tables import format_count, print_table
from odp.compiler.project import Asset
from odp.runtime.errors import InvalidCommand
from odp.sql.identifiers import TableId


def _get_table(asset: Asset) -> TableId:
    if not asset.table:
        raise InvalidCommand(f"{asset.key} is not a table, so it has no versions.")
    return asset.table


def print_history(arguments: Namespace) -> None:
    manifest = load_project(arguments)
    commits = manifest.catalog.list_versions(_get_table(find_asset(manifest, arguments.asset)))
    rows = [[commit.number, commit.timestamp.isoformat(timespec="seconds"), commit.write_kind] for commit in commits]
    print_table(["version", "time", "write"], rows, right=[0])


def restore_version(arguments: Namespace) -> None:
    manifest = load_project(arguments)
    asset = find_asset(manifest, arguments.asset)
    manifest.catalog.restore_version(
        asset.key,
        asset.state_key,
        _get_table(asset),
        arguments.version,
        has_nested_tables=asset.io.has_nested_tables,
    )
    print(
        f"{asset.key} now holds the rows of version {arguments.version}. "
        f"Its downstream assets keep their rows until they run."
    )


def vacuum_tables(arguments: Namespace) -> None:
    if arguments.keep_hours < 0:
        raise InvalidCommand("--keep-hours cannot be negative.")
    manifest = load_project(arguments)
    # Format 1 named a journal by its asset key.
    state_keys = [key for asset in manifest.project.assets.values() for key in (asset.key, asset.state_key)]
    file_count = manifest.catalog.vacuum_versions(state_keys, arguments.keep_hours)
    print(f"Deleted {format_count(file_count, 'file')}.")
