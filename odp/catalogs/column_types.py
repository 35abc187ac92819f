"""Inspects and rewrites DuckDB column types, including those nested in lists, maps and structs."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from odp.sql import engine
from odp.sql.identifiers import quote_identifier

NESTED_TYPE_IDS = frozenset({"list", "array", "map", "struct", "tuple", "union"})


@cache
def parse_type(data_type: str) -> DuckDBPyType:
    return engine.get_parser_connection().sqltype(data_type)


def get_children(data_type: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    """Return the names and types of a nested type's elements or fields."""
    children: list[Any] = data_type.children if data_type.id in NESTED_TYPE_IDS else []
    return [(name, child) for name, child in children if isinstance(child, DuckDBPyType)]


def get_type_name(data_type: DuckDBPyType) -> str:
    """Return the type's id, or `json` for that alias of `varchar`."""
    return "json" if str(data_type) == "JSON" else data_type.id


def collect_type_names(data_type: DuckDBPyType) -> set[str]:
    """Return the name of the type and of each type nested in it."""
    return {get_type_name(data_type)}.union(*(collect_type_names(child) for _, child in get_children(data_type)))


def replace_types(data_type: str, replacements: Mapping[str, str], *, arrays_as_lists: bool = False) -> str:
    """Return `data_type` with each scalar type that `replacements` names replaced, at any depth."""

    def rewrite_type(node: DuckDBPyType) -> str:
        if node.id not in NESTED_TYPE_IDS or node.id == "union":
            return replacements.get(get_type_name(node), str(node))
        return _format_nested_type(node, rewrite_type, arrays_as_lists=arrays_as_lists)

    parsed = parse_type(data_type)
    is_changed = collect_type_names(parsed) & {*replacements, *["array"] * arrays_as_lists}
    return rewrite_type(parsed) if is_changed else data_type


def _format_nested_type(
    data_type: DuckDBPyType, format_child: Callable[[DuckDBPyType], str], *, arrays_as_lists: bool
) -> str:
    children = [(name, format_child(child)) for name, child in get_children(data_type)]
    if data_type.id in ("list", "array"):
        size = "" if arrays_as_lists else dict(data_type.children).get("size", "")
        return f"{children[0][1]}[{size}]"
    fields = (f"{quote_identifier(name)} {child}" if data_type.id == "struct" else child for name, child in children)
    return f"{data_type.id.upper()}({', '.join(fields)})"
