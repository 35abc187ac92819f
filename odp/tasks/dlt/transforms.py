"""A harvest's `transforms`, applied to rows whether the source gives dicts or Arrow batches."""

import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any

from dlt.extract import DltResource
from dlt.sources.helpers import transform as helpers

from odp.tasks import user_code
from odp.tasks.frames import is_frame, to_arrow_table


def add_transforms(resource: DltResource, transforms: list[dict[str, dict[str, Any]]]) -> None:
    for entry in transforms:
        [(name, arguments)] = entry.items()
        if name.endswith("_first"):
            resource.add_yield_map(_create_row_limiter(name, int(arguments["max_items"])))
        elif name == "add_row_hash_to_table":
            resource.add_yield_map(_create_row_mapper(_create_row_hasher(arguments["row_hash_column_name"])))
        elif name == "filter":
            resource.add_yield_map(
                _create_row_mapper(_create_row_filter(user_code.load_reference(arguments["function"])))
            )
        else:
            function = (
                user_code.load_reference(arguments["function"])
                if name == "map"
                else getattr(helpers, name)(**arguments)
            )
            resource.add_yield_map(_create_row_mapper(function))


def _create_row_limiter(name: str, count: int) -> Callable[[Any], Iterator[Any]]:
    """dlt's own helpers count an Arrow batch as one row."""
    row_count = 0

    def limit_rows(item: Any) -> Iterator[Any]:
        nonlocal row_count
        remaining_count, rows = max(count - row_count, 0), to_arrow_table(item) if is_frame(item) else [item]
        row_count += len(rows)
        selected_rows = rows[:remaining_count] if name == "take_first" else rows[remaining_count:]
        yield from [selected_rows] if is_frame(item) else selected_rows

    return limit_rows


def _create_row_mapper(function: Callable[[Any], Any]) -> Callable[[Any], Iterator[Any]]:
    def map_rows(item: Any) -> Iterator[Any]:
        for row in to_arrow_table(item).to_pylist() if is_frame(item) else [item]:
            if (result := function(row)) is not None:
                yield result

    return map_rows


def _create_row_filter(predicate: Callable[[Any], object]) -> Callable[[Any], Any]:
    return lambda row: row if predicate(row) else None


def _create_row_hasher(column: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    def add_hash(row: dict[str, Any]) -> dict[str, Any]:
        # A field that is absent and one that is null are the same row in a table.
        content = json.dumps(
            {key: value for key, value in row.items() if value is not None}, sort_keys=True, default=str
        )
        return {**row, column: hashlib.blake2b(content.encode(), digest_size=12).hexdigest()}

    return add_hash
