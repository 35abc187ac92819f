"""Parquet files as one query. Where their column types differ, the common type must represent every value exactly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import duckdb
from duckdb import DuckDBPyConnection as Connection
from duckdb.sqltypes import DuckDBPyType as DataType

from odp.formats.file_names import FILE_COLUMN, build_scan_sql
from odp.formats.text_files import read_tail
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import find_name, quote_identifier

_MAX_PRECISION = 38
# The minimum and maximum of each integer type, narrowest first.
_INTEGER_RANGES = {
    f"{prefix}{name}": (0, 2**bits - 1) if prefix else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    for name, bits in (("tinyint", 8), ("smallint", 16), ("integer", 32), ("bigint", 64), ("hugeint", 128))
    for prefix in ("", "u")
}
_EXACT_TYPES = {*_INTEGER_RANGES, "decimal"}
_FLOAT_TYPES = {"float", "double"}
_NAIVE_TIME_TYPES = {"date", "timestamp_s", "timestamp_ms", "timestamp", "timestamp_ns"}
_LIST_TYPES = {"list", "array"}
_NESTED_TYPES = {*_LIST_TYPES, "struct", "map"}


@dataclass(frozen=True)
class _SchemaGroup:
    """Files with identical schemas."""

    paths: dict[str, Path]
    columns: dict[str, DataType]
    wide_decimal_columns: list[str]

    @property
    def scan(self) -> str:
        return build_scan_sql("read_parquet", self.paths)


@dataclass(frozen=True)
class _Field:
    """A column or a nested field in one group of files. `query` returns its values as `v`, and `FILE_COLUMN`."""

    data_type: DataType
    query: str
    file_name: str

    def select_child(self, data_type: DataType, expression: str) -> _Field:
        return replace(self, data_type=data_type, query=f"(SELECT {expression} AS v, {FILE_COLUMN} FROM {self.query})")


class ParquetTable:
    def __init__(self, connection: Connection, paths: Mapping[str, Path]) -> None:
        for name, path in paths.items():
            if read_tail(path, 4) not in (b"PAR1", b"PARE"):
                raise OdpError(f"{name} is truncated or is not a Parquet file: it has no Parquet footer.")
        schemas = dict(
            connection.execute(
                "SELECT file_name, list((name, type, repetition_type, num_children, precision, duckdb_type) "
                f"ORDER BY column_id)::VARCHAR "
                f"FROM parquet_schema({engine.format_path_list(paths.values())}) GROUP BY 1"
            ).fetchall()
        )
        paths_by_schema: dict[str, dict[str, Path]] = {}
        for name, path in paths.items():
            paths_by_schema.setdefault(schemas[str(path)], {})[name] = path
        self._groups = []
        for group_paths in paths_by_schema.values():
            relation = connection.sql(
                f"SELECT * EXCLUDE ({FILE_COLUMN}) FROM {build_scan_sql('read_parquet', group_paths)}"
            )
            columns = dict(zip(relation.columns, relation.types, strict=True))
            wide_decimal_columns = _list_wide_decimal_columns(connection, next(iter(group_paths.values())))
            self._groups.append(_SchemaGroup(group_paths, columns, wide_decimal_columns))

    def get_names_by_file(self) -> dict[str, list[str]]:
        return {name: list(group.columns) for group in self._groups for name in group.paths}

    def build_query(self, connection: Connection, declared_types: Mapping[str, str], extra_columns: list[str]) -> str:
        select_lists: list[list[str]] = [[] for _ in self._groups]
        for name in _merge_names([group.columns for group in self._groups]):
            source_types = [group.columns.get(find_name(name, group.columns) or "") for group in self._groups]
            declared_type = declared_types.get(find_name(name, declared_types) or "")
            for group, source_type in zip(self._groups, source_types, strict=True):
                if find_name(name, group.wide_decimal_columns) and declared_type != str(source_type):
                    raise OdpError(
                        f"{next(iter(group.paths))}: column {name} has decimals of over {_MAX_PRECISION} digits, which "
                        f"DuckDB rounds to doubles. To accept that, declare it as {source_type} in columns."
                    )
            if declared_type and declared_type != "DECIMAL":
                values = [_build_declared_cast(name, source_type, declared_type) for source_type in source_types]
            else:
                fields = [
                    _Field(
                        source_type,
                        f"(SELECT {quote_identifier(name)} AS v, {FILE_COLUMN} FROM {group.scan})",
                        next(iter(group.paths)),
                    )
                    for group, source_type in zip(self._groups, source_types, strict=True)
                    if source_type is not None
                ]
                common_type = _find_common_type(connection, name, fields)
                values = [
                    _build_conversion(quote_identifier(name), source_type, common_type) for source_type in source_types
                ]
            for select_list, value in zip(select_lists, values, strict=True):
                select_list.append(f"{value} AS {quote_identifier(name)}")
        selects = [
            f"SELECT {', '.join([*select_list, *extra_columns])} FROM {group.scan}"
            for group, select_list in zip(self._groups, select_lists, strict=True)
        ]
        return f"SELECT * FROM ({' UNION ALL '.join(selects)})"


def _list_wide_decimal_columns(connection: Connection, path: Path) -> list[str]:
    """Return the top-level columns that contain a decimal wider than DuckDB's."""
    elements = connection.execute(
        "SELECT name, num_children, precision "
        f"FROM parquet_schema({engine.format_path_list([path])}) ORDER BY column_id"
    ).fetchall()
    # The elements are a depth-first traversal of the schema, starting with its root.
    names, column, pending_count = [], "", 0
    for name, child_count, precision in elements[1:]:
        if not pending_count:
            column, pending_count = name, 1
        pending_count += (child_count or 0) - 1
        if (precision or 0) > _MAX_PRECISION:
            names.append(column)
    return names


def _merge_names(mappings: Sequence[Mapping[str, DataType]]) -> list[str]:
    names: dict[str, str] = {}
    for mapping in mappings:
        for name in mapping:
            names.setdefault(name.lower(), name)
    return list(names.values())


def _get_children(data_type: DataType) -> dict[str, DataType]:
    return cast(dict[str, DataType], dict(data_type.children))


def _build_declared_cast(name: str, source_type: DataType | None, declared_type: str) -> str:
    if source_type is None or source_type.id == "null":
        return f"NULL::{declared_type}"
    return engine.format_exact_cast(
        quote_identifier(name), str(source_type), declared_type, name, "Change its type in columns."
    )


def _find_common_type(connection: Connection, path: str, fields: list[_Field]) -> DataType:
    """Return a type that represents every value of `fields` exactly, or raise. `path` is the dotted field name."""
    if len({str(field.data_type) for field in fields}) == 1:
        return fields[0].data_type
    type_ids = {field.data_type.id for field in fields}
    if type_ids == {"struct"}:
        children = [_get_children(field.data_type) for field in fields]
        member_types = {}
        for name in _merge_names(children):
            members = [
                field.select_child(types[key], f"v.{quote_identifier(key)}")
                for field, types in zip(fields, children, strict=True)
                if (key := find_name(name, types))
            ]
            member_types[name] = _find_common_type(connection, f"{path}.{name}", members)
        return duckdb.struct_type(member_types, connection=connection)

    def find_child_type(child: str, expression: str) -> DataType:
        items = [field.select_child(_get_children(field.data_type)[child], expression) for field in fields]
        return _find_common_type(connection, path, items)

    if type_ids <= _LIST_TYPES:
        return connection.list_type(find_child_type("child", "unnest(v)"))
    if type_ids == {"map"}:
        key_type = find_child_type("key", "unnest(map_keys(v))")
        return connection.map_type(key_type, find_child_type("value", "unnest(map_values(v))"))
    # Writers give an arbitrary type to a column of NULLs.
    non_null_fields = [
        field
        for field in fields
        if engine.fetch_scalar(connection, f"SELECT EXISTS (FROM {field.query} WHERE v NOTNULL)")
    ]
    if len(non_null_fields) < len(fields) and not type_ids <= _EXACT_TYPES:
        typed_fields = [field for field in fields if field.data_type.id != "null"]
        return _find_common_type(connection, path, non_null_fields or typed_fields[:1])
    return _find_common_scalar_type(connection, path, fields)


def _find_common_scalar_type(connection: Connection, path: str, fields: list[_Field]) -> DataType:
    examples = []
    for candidate in map(connection.sqltype, _list_candidate_types([field.data_type for field in fields])):
        if not (example := _find_inexact_value(connection, fields, candidate)):
            return candidate
        examples.append(f" {candidate} cannot represent {example[0]} in {example[1]}.")
    files_by_type = {str(field.data_type): field.file_name for field in reversed(fields)}
    types = " and ".join(f"{data_type} in {name}" for data_type, name in reversed(files_by_type.items()))
    raise OdpError(
        f"column {path} is {types}, which have no lossless common type.{''.join(examples[:1])} "
        "Declare the column's type in columns, for example as text."
    )


def _list_candidate_types(data_types: list[DataType]) -> list[str]:
    """Return the types that keep the meaning of `data_types`, in order of preference. The values may not fit them."""
    type_ids = {data_type.id for data_type in data_types}
    if type_ids <= _INTEGER_RANGES.keys():
        ranges = [_INTEGER_RANGES[type_id] for type_id in type_ids]
        minimum, maximum = min(low for low, _ in ranges), max(high for _, high in ranges)
        return [name for name, (low, high) in _INTEGER_RANGES.items() if low <= minimum and maximum <= high]
    if type_ids <= _FLOAT_TYPES:
        return ["DOUBLE"]
    if type_ids <= _EXACT_TYPES | _FLOAT_TYPES:
        exact_types = [data_type for data_type in data_types if data_type.id in _EXACT_TYPES]
        sizes = [_get_digits_and_scale(data_type) for data_type in exact_types]
        digits, scale = max(digits for digits, _ in sizes), max(scale for _, scale in sizes)
        if not type_ids & _FLOAT_TYPES:
            return [f"DECIMAL({min(digits + scale, _MAX_PRECISION)},{scale})"]
        return ["DOUBLE", *_list_candidate_types(exact_types)[:1], f"DECIMAL({_MAX_PRECISION},{max(scale, 18)})"]
    if type_ids <= _NAIVE_TIME_TYPES:
        return ["TIMESTAMP_NS", "TIMESTAMP"] if "timestamp_ns" in type_ids else ["TIMESTAMP"]
    if type_ids == {"timestamp with time zone", "timestamptz_ns"}:
        return ["TIMESTAMPTZ_NS", "TIMESTAMPTZ"]
    if type_ids == {"time", "time_ns"}:
        return ["TIME_NS"]
    if type_ids == {"varchar", "blob"}:
        return ["BLOB"]
    return ["VARCHAR"] if "varchar" in type_ids and not type_ids & {*_NESTED_TYPES, "blob"} else []


def _get_digits_and_scale(data_type: DataType) -> tuple[int, int]:
    if data_type.id != "decimal":
        return len(str(_INTEGER_RANGES[data_type.id][1])), 0
    parameters = cast(dict[str, int], dict(data_type.children))
    return parameters["precision"] - parameters["scale"], parameters["scale"]


def _find_inexact_value(connection: Connection, fields: list[_Field], target: DataType) -> tuple[str, str] | None:
    """Return a value that changes in a round trip through `target`, and its file name."""
    for field in fields:
        source = field.data_type
        if str(source) == str(target) or target.id in ("varchar", "blob"):
            continue
        round_trip = _build_scalar_cast(_build_scalar_cast("v", source, target, "TRY_CAST"), target, source, "TRY_CAST")
        query = f"SELECT v::VARCHAR, {FILE_COLUMN} FROM {field.query} WHERE {round_trip} IS DISTINCT FROM v LIMIT 1"
        if rows := connection.execute(query).fetchall():
            return rows[0][0], rows[0][1]
    return None


def _build_scalar_cast(value: str, source: DataType, target: DataType, function: str = "CAST") -> str:
    if (source.id, target.id) == ("varchar", "blob"):
        return f"encode({value})"
    type_ids = {source.id, target.id}
    if type_ids & _FLOAT_TYPES and type_ids & _EXACT_TYPES:
        # A direct cast between binary and decimal fractions changes the last digits.
        value = f"CAST({value} AS VARCHAR)"
    return f"{function}({value} AS {target})"


def _build_conversion(value: str, source: DataType | None, target: DataType, depth: int = 0) -> str:
    """Return SQL that converts `value` to the common type `target`. `source` is None if the field is absent."""
    if source is None:
        return "NULL" if target.id == "null" else f"NULL::{target}"
    if str(source) == str(target):
        return value
    item = f"item{depth}"

    def convert_child(expression: str, source_name: str | None, target_name: str) -> str:
        source_child = _get_children(source).get(source_name or "")
        return _build_conversion(expression, source_child, _get_children(target)[target_name], depth + 1)

    if source.id == target.id == "struct":
        source_members = _get_children(source)
        members = ", ".join(
            f"{quote_identifier(name)} := "
            f"{convert_child(f'({value}).{quote_identifier(name)}', find_name(name, source_members), name)}"
            for name in _get_children(target)
        )
        return f"CASE WHEN {value} NOTNULL THEN struct_pack({members}) END"
    if source.id in _LIST_TYPES and target.id == "list":
        return f"list_transform({value}, lambda {item}: {convert_child(item, 'child', 'child')})"
    if source.id == target.id == "map":
        entry = ", ".join(f"'{name}': {convert_child(f'{item}.{name}', name, name)}" for name in ("key", "value"))
        return f"map_from_entries(list_transform(map_entries({value}), lambda {item}: {{{entry}}}))"
    if {source.id, target.id} & {*_NESTED_TYPES, "null"}:
        # Such types are only combined if this field has no value.
        return _build_conversion(value, None, target)
    return _build_scalar_cast(value, source, target)
