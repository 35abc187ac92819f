"""Which tables `--full-refresh` rebuilds."""

from typing import Literal

from odp.compiler.project import Asset, Project
from odp.tasks.base import Writing

# `requested`: the command names the asset, so its stored rows may be deleted.
# `rebuildable`: its parents keep every row that it was built from.
# `if_lossless`: it is rebuilt only if the result has every stored key or, with no key, every stored row.
type RefreshMode = Literal["none", "requested", "rebuildable", "if_lossless"]


def is_refreshable(asset: Asset) -> bool:
    """Return whether a `--full-refresh` that does not name the asset may rebuild it."""
    if not isinstance(asset.task, Writing):
        return True
    if asset.io.query:
        return asset.task.strategy != "scd2"
    # A dlt source may declare a strategy that keeps rows.
    return asset.task.strategy == "replace" or not (asset.task.strategy or asset.io.has_nested_tables)


def get_unnamed_refresh_mode(project: Project, asset: Asset) -> RefreshMode:
    """Return the mode of a refreshable asset in a `--full-refresh` that does not name it."""
    task = asset.task
    if not (isinstance(task, Writing) and task.is_incremental):
        return "none"
    reads_own_table = any(table == asset.table for table, _ in asset.io.reads)
    is_non_idempotent_append = task.strategy == "append" and not reads_own_table
    return "rebuildable" if not is_non_idempotent_append and _has_complete_inputs(project, asset, {}) else "if_lossless"


def _has_complete_inputs(project: Project, asset: Asset, visited: dict[str, bool]) -> bool:
    """Return whether the asset is a deterministic query on tables that never lose a row."""
    if asset.key not in visited:
        parents = [project.get_producer(table) for table, _ in asset.io.reads if table != asset.table]
        visited[asset.key] = (
            bool(asset.io.query and asset.io.is_deterministic and parents)
            and not asset.io.files_read
            and "{{" not in (asset.io.sql or "")
            and all(parent and _keeps_all_rows(project, parent, visited) for parent in parents)
        )
    return visited[asset.key]


def _keeps_all_rows(project: Project, asset: Asset, visited: dict[str, bool]) -> bool:
    task = asset.task
    if not isinstance(task, Writing) or asset.key in project.shared:
        return False
    if task.strategy == "append":
        return getattr(task, "on_file_change", None) != "replace" and not asset.partitioning
    return not task.is_incremental and _has_complete_inputs(project, asset, visited)
