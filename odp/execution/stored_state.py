"""Reads an asset's state from a catalog, and opens drafts on it, migrating format 1 state on first use."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from odp.catalogs.base import Catalog, Conflict, Draft
from odp.compiler.project import Asset
from odp.execution.root_paths import set_search_path
from odp.state.asset_state import AssetState
from odp.state.migrations import migrate_format_1


def read_state(catalog: Catalog, asset: Asset) -> AssetState:
    """Return a copy of the committed state. Format 1 stored it under the asset key."""
    return AssetState(dict(catalog.state(asset.state_key)) or migrate_format_1(catalog.state(asset.key)))


@contextmanager
def open_draft(catalog: Catalog, asset: Asset, schemas: Iterable[str] = ()) -> Iterator[Draft]:
    with catalog.draft(asset.state_key, schemas) as draft:
        is_migrating = not draft.state and bool(document := catalog.state(asset.key))
        if is_migrating:
            draft.state.update(migrate_format_1(document))
        set_search_path(draft.connection, asset, catalog.settings)
        yield draft
    if is_migrating and catalog.state(asset.state_key):
        # An empty commit keeps another table from inheriting the old state, and makes a format 1 reader stop.
        with suppress(Conflict), catalog.draft(asset.key) as old_draft:
            old_draft.state.clear()
            old_draft.commit("script")
