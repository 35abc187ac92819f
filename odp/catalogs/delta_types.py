"""Converts between DuckDB's types and the JSON types of a Delta schema."""

from typing import Any

from duckdb.sqltypes import DuckDBPyType

from odp.catalogs.column_types import NESTED_TYPE_IDS, collect_type_names, get_children, parse_type, replace_types
from odp.catalogs.formats import UnsupportedSchemaError
from odp.sql import engine
from odp.sql.identifiers import quote_identifier

_DELTA_TYPES = {
    "BOOLEAN": "boolean",
    "TINYINT": "byte",
    "SMALLINT": "short",
    "INTEGER": "integer",
    "BIGINT": "long",
    "FLOAT": "float",
    "DOUBLE": "double",
    "VARCHAR": "string",
    "BLOB": "binary",
    "DATE": "date",
    "TIMESTAMP": "timestamp_ntz",
    "TIMESTAMP WITH TIME ZONE": "timestamp",
}
_DUCKDB_TYPES = {delta_type: duckdb_type for duckdb_type, delta_type in _DELTA_TYPES.items()}
# Types that Delta lacks, and the ones that hold all their values. A column's metadata keeps the original.
_WIDER_TYPES = {
    "utinyint": "SMALLINT",
    "usmallint": "INTEGER",
    "uinteger": "BIGINT",
    "ubigint": "DECIMAL(20,0)",
    "hugeint": "DECIMAL(38,0)",
    "uhugeint": "DECIMAL(38,0)",
    "timestamp_s": "TIMESTAMP",
    "timestamp_ms": "TIMESTAMP",
    **dict.fromkeys(["uuid", "json", "enum", "interval", "bit", "bignum"], "VARCHAR"),
    **dict.fromkeys(["time", "time with time zone", "time_ns", "timestamp_ns", "timestamptz_ns"], "VARCHAR"),
}


def widen_type(data_type: str) -> str | None:
    """Return a type that Delta has and that holds all values of `data_type`, or None if there is none."""
    if collect_type_names(parse_type(data_type)) & {"union", "tuple", "variant", "geometry"}:
        return None
    return replace_types(data_type, _WIDER_TYPES, arrays_as_lists=True)


def create_field(name: str, data_type: str, comment: str | None) -> dict[str, Any]:
    stored_type = widen_type(data_type) or data_type
    metadata = ({"odp.type": data_type} if stored_type != data_type else {}) | ({"comment": comment} if comment else {})
    return {"name": name, "type": _convert_to_delta(parse_type(stored_type)), "nullable": True, "metadata": metadata}


def get_field_type(field: dict[str, Any]) -> str:
    """Return the DuckDB type of a field of a Delta schema."""
    if original_type := field["metadata"].get("odp.type"):
        return str(original_type)
    data_type = _convert_to_duckdb(field["type"])
    return data_type if isinstance(field["type"], str) else engine.normalize_type(data_type) or data_type


def _convert_to_delta(data_type: DuckDBPyType) -> Any:
    if data_type.id not in NESTED_TYPE_IDS and str(data_type) in _DELTA_TYPES:
        return _DELTA_TYPES[str(data_type)]
    children = {name: _convert_to_delta(child) for name, child in get_children(data_type)}
    match data_type.id:
        case "list":
            return {"type": "array", "elementType": children["child"], "containsNull": True}
        case "map":
            key_type, value_type = children.values()
            return {"type": "map", "keyType": key_type, "valueType": value_type, "valueContainsNull": True}
        case "struct":
            fields = [
                {"name": name, "type": child, "nullable": True, "metadata": {}} for name, child in children.items()
            ]
            return {"type": "struct", "fields": fields}
        case "decimal":
            return str(data_type).lower()
    raise UnsupportedSchemaError(f"a Delta table cannot hold the type {data_type}. Cast the column.")


def _convert_to_duckdb(delta_type: Any) -> str:
    if isinstance(delta_type, str):
        return _DUCKDB_TYPES.get(delta_type, delta_type.upper())
    if delta_type["type"] == "array":
        return f"{_convert_to_duckdb(delta_type['elementType'])}[]"
    if delta_type["type"] == "map":
        return f"MAP({_convert_to_duckdb(delta_type['keyType'])}, {_convert_to_duckdb(delta_type['valueType'])})"
    fields = (
        f"{quote_identifier(field['name'])} {_convert_to_duckdb(field['type'])}" for field in delta_type["fields"]
    )
    return f"STRUCT({', '.join(fields)})"
