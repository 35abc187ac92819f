"""Dagster's selection strings to asset keys."""

import re
import warnings
from functools import cached_property
from typing import Any

from odp.compiler.project import Project
from odp.runtime.errors import InvalidCommand, format_suggestion
from odp.storage.cache import cache_result, compute_hash


class Selector:
    def __init__(self, project: Project) -> None:
        self.project = project

    def select_assets(self, text: str) -> set[str]:
        """Return the assets that the string selects and that odp can run."""
        assets = self.project.assets
        # The key of a nested table selects its harvest.
        text = re.sub(
            r"([\w/-]+?)__[\w-]+",
            lambda match: match[1] if match[0] not in assets and match[1] in assets else match[0],
            text.strip(),
        )
        keys = [text] if text in assets else list(assets) if text == "*" else _resolve_selection(text, self)
        if keys is None:
            name = text.strip("*+")
            hint = (
                "For keys that start alike, write key:raw/*."
                if name.endswith("/")
                else format_suggestion(name, assets, "See: odp list")
            )
            raise InvalidCommand(f"{text} is not an asset or a selection. {hint}")
        if not (runnable_keys := {key for key in keys if key in assets and assets[key].is_runnable}):
            raise InvalidCommand(f"{text} selects no asset that odp can run. See: odp list")
        return runnable_keys

    @cached_property
    def _graph_hash(self) -> str:
        return compute_hash(
            [
                (
                    asset.key,
                    asset.parents,
                    asset.entry.group_name,
                    asset.entry.tags,
                    asset.entry.owners,
                    asset.task.dagster_kinds,
                )
                for asset in self.project.assets.values()
            ]
        )

    def __repr__(self) -> str:
        return self._graph_hash

    @cached_property
    def graph(self) -> Any:
        from odp.orchestration.dagster_internals import create_asset_graph
        from odp.orchestration.specs import create_asset_spec, create_external_specs

        assets = self.project.assets.values()
        return create_asset_graph(
            [
                *(create_asset_spec(self.project, asset, for_selection=True) for asset in assets),
                *create_external_specs(self.project),
            ]
        )


@cache_result
def _resolve_selection(text: str, selector: Selector) -> list[str] | None:
    import dagster

    graph = selector.graph

    with warnings.catch_warnings(action="ignore"):
        try:
            keys = dagster.AssetSelection.from_string(text, include_sources=True).resolve(graph)
        except dagster.DagsterError:
            return None
    return [key.to_user_string() for key in keys]
