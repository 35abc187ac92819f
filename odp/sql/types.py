"""Classification of DuckDB types by their type objects."""

from functools import cache
from typing import TYPE_CHECKING, Any

from odp.sql import engine

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

_INTEGER_TYPE_IDS = {
    f"{sign}{name}" for sign in ("", "u") for name in ("tinyint", "smallint", "integer", "bigint", "hugeint")
}


@cache
def get_type_id(data_type: str) -> str:
    """Return DuckDB's name for the type without its parameters, such as `decimal` or `struct`."""
    return str(engine.get_parser_connection().sqltype(data_type).id)


def is_integer_type(data_type: str) -> bool:
    return get_type_id(data_type) in _INTEGER_TYPE_IDS


def is_numeric_type(data_type: str) -> bool:
    return is_integer_type(data_type) or get_type_id(data_type) in ("decimal", "float", "double")


def is_temporal_type(data_type: str) -> bool:
    """Return whether the type is a date or a timestamp."""
    return get_type_id(data_type).startswith(("date", "timestamp"))


def is_nested_type(data_type: str) -> bool:
    """Return whether the type is a struct, a list or an array."""
    return get_type_id(data_type) in ("struct", "list", "array")


def is_composite_type(data_type: str) -> bool:
    """Return whether the type has child types: a nested type, a map or a union."""
    return is_nested_type(data_type) or get_type_id(data_type) in ("map", "union")


def has_struct_elements(data_type: str) -> bool:
    """Return whether the type is a struct, or a list or an array of structs at any depth."""
    element_type: Any = engine.get_parser_connection().sqltype(data_type)
    while element_type.id in ("list", "array"):
        element_type = element_type.children[0][1]
    return bool(element_type.id == "struct")


def count_text_fields(data_type: str) -> int:
    """Return the number of VARCHAR types in the type, at any depth."""
    return _count_text_fields(engine.get_parser_connection().sqltype(data_type))


def _count_text_fields(data_type: DuckDBPyType) -> int:
    if data_type.id not in ("struct", "list", "array", "map", "union"):
        return int(data_type.id == "varchar")
    # An array's children include its size.
    return sum(_count_text_fields(child) for _, child in data_type.children if isinstance(child, type(data_type)))
