"""JSON records as typed columns, structs and lists, without loss of precision."""

import json
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from odp.formats.options import ReadOptions
from odp.formats.type_inference import Column, ColumnConversion, infer_column_type
from odp.formats.value_patterns import count_shapes
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import quote_identifier, quote_literal

MAX_DEPTH = 24
# An object with more keys than this is a map of data, not a record, and stays JSON.
MAX_NESTED_KEYS = 200
MAX_COLUMNS = 5000
# dlt starts a string with one of eight private characters to tag it as a decimal, a time, bytes and so on.
DECIMAL_MARK, BYTES_MARK = "\uf026", "\uf02b"
_MARKS = "[\uf026-\uf02d]"
_LONG_NUMBER = r"-?[0-9][0-9.]{16,}(?:[eE][-+]?[0-9]+)?"

type FieldPath = tuple[str | None, ...]


@dataclass
class _Leaf:
    json_type: str
    conversion: ColumnConversion | None = None


class Records:
    """Reads a query's `json` column, and any `extra` columns, into a Parquet file of text, then types each field."""

    def __init__(self, source: str, name: str, options: ReadOptions, directory: Path, *, lenient: bool = False) -> None:
        self.source, self.name, self.options, self.lenient = source, name, options, lenient
        self.path = directory / f"{uuid.uuid4().hex}.parquet"
        self.tree: dict[str, Any] = {}

    @property
    def stored(self) -> str:
        return (
            f"read_parquet({engine.format_path_list([self.path])}, file_row_number = true, hive_partitioning = false)"
        )

    def read_records(
        self, connection: duckdb.DuckDBPyConnection, extra: str = "", *, keeps_json: Callable[[FieldPath], bool]
    ) -> None:
        self._keeps_json = keeps_json
        # The records that are compared are all in memory at once, so only the first of each shape is.
        # JSON in a shape denotes a mix of types or an empty object, so those records all count.
        # dlt serializes dictionaries, which cannot have duplicate keys.
        keys = "NULL::VARCHAR[]" if self.lenient else "json_keys(json)"
        structure, has_long_number, duplicate_keys = connection.execute(rf"""
            SELECT json_structure(to_json(list(json ORDER BY row_index))) -> 0, bool_or(has_long_number),
                first(keys) FILTER (len(keys) > list_unique(keys))
            FROM (
                SELECT arg_min(json, row_index) AS json, min(row_index) AS row_index, arg_max(keys, len(keys)) AS keys,
                    bool_or(regexp_matches(json, '[:,\[]\s*{_LONG_NUMBER}')) AS has_long_number
                FROM (
                    SELECT json, json_structure(json) AS shape, {keys} AS keys, row_number() OVER () AS row_index
                    FROM {self.source})
                GROUP BY shape, CASE WHEN contains(shape, '"JSON"') THEN json END)""").fetchall()[0]
        if duplicate_keys:
            [(key, _)] = Counter(duplicate_keys).most_common(1)
            raise OdpError(f"{self.name}: a record has the field {key} more than once. Remove one at the source.")
        try:
            shape = json.loads(structure or "{}")
        except RecursionError:
            raise OdpError(f"{self.name}: its arrays or objects are nested too deeply to parse.") from None
        if not isinstance(shape, dict):
            count = engine.fetch_scalar(
                connection, f"SELECT count_if(json_type(json) NOT IN ('OBJECT', 'NULL')) FROM {self.source}"
            )
            if count:
                raise OdpError(
                    f"{self.name}: {count} of its records are not JSON objects. "
                    f"Provide an array of objects, or one object on each line."
                )
            shape = {}
        if len(shape) > MAX_COLUMNS:
            raise OdpError(f"{self.name} has {len(shape):,} fields, over the limit of {MAX_COLUMNS:,}.")
        self.tree = self._build_record(shape, ())
        text = "json"
        if has_long_number:
            # DuckDB would round these to doubles, so they become marked strings. JSON cannot hold chr(1) or chr(2).
            pattern = rf"""("(?:[^"\\]|\\.)*")|({_LONG_NUMBER})"""
            tokens = rf"""regexp_replace(json, '{pattern}', '\1' || chr(1) || '\2' || chr(2), 'g')"""
            text = (
                f"""replace(replace(replace({tokens}, chr(1) || chr(2), ''), chr(1), '"{DECIMAL_MARK}'), chr(2), '"')"""
            )
        record = (
            f"json_transform({text}, {quote_literal(json.dumps(_build_text_structure(self.tree)))})"
            if self.tree
            else "NULL"
        )
        connection.execute(
            f"COPY (SELECT {record} AS record{extra} FROM {self.source}) TO {quote_literal(str(self.path))} (FORMAT "
            f"parquet, ROW_GROUP_SIZE 20000)"
        )

    def _build_record(self, shape: dict[str, Any], path: FieldPath) -> dict[str, Any]:
        keys_by_lowercase: dict[str, str] = {}
        for key in shape:
            if not key or keys_by_lowercase.setdefault(key.lower(), key) != key:
                cause = (
                    f"the fields {keys_by_lowercase[key.lower()]} and {key} differ only in case, which SQL ignores"
                    if key
                    else "a field has no name"
                )
                raise OdpError(f"{self.name}: {cause}. Rename it at the source.")
        return {key: self._build_node(value, (*path, key)) for key, value in shape.items()}

    def _build_node(self, shape: Any, path: FieldPath) -> Any:
        if isinstance(shape, str):
            return _Leaf("MIXED" if shape == "JSON" else shape)
        if len(path) >= MAX_DEPTH or self._keeps_json(path):
            return _Leaf("JSON")
        if isinstance(shape, list):
            return [self._build_node(shape[0], (*path, None))]
        is_record = (
            0 < len(shape) <= MAX_NESTED_KEYS and "" not in shape and len({key.lower() for key in shape}) == len(shape)
        )
        return self._build_record(shape, path) if is_record else _Leaf("JSON")

    def choose_types(self, connection: duckdb.DuckDBPyConnection, declared: Callable[[FieldPath], str | None]) -> None:
        for source, leaves in _iterate_levels(self.tree, "record", f"(FROM {self.stored})", ()):
            texts = {str(index): self._build_text_sql(leaf, value) for index, (_, leaf, value) in enumerate(leaves)}
            shapes = count_shapes(connection, source, texts)
            tests = [
                f"[bool_or({_build_container_test(leaf, v)}), "
                f"bool_or({_build_scalar_sql(leaf, v)} ^@ '{DECIMAL_MARK}'), "
                f"bool_or({_build_scalar_sql(leaf, v)} ^@ '{BYTES_MARK}')]"
                for _, leaf, v in leaves
            ]
            flags = connection.execute(f"SELECT {', '.join(tests)} FROM {source}").fetchall()[0] if tests else ()
            for (path, leaf, _), key, (has_containers, has_decimals, has_bytes) in zip(
                leaves, texts, flags, strict=True
            ):
                declared_type = declared(path)
                if leaf.json_type == "JSON" or (has_containers and declared_type in (None, "JSON")):
                    leaf.json_type = "JSON"
                elif has_bytes and declared_type in (None, "BLOB"):
                    leaf.conversion = ColumnConversion("BLOB", lambda v: f"from_base64({v})")
                elif leaf.json_type == "VARCHAR" and not shapes[key] and not declared_type:
                    leaf.conversion = ColumnConversion("VARCHAR", str)
                else:
                    name = ".".join(filter(None, path))
                    column = Column(
                        name,
                        shapes[key],
                        connection,
                        source,
                        texts[key],
                        self.options,
                        declared_type,
                        is_lenient=self.lenient,
                    )
                    column.origin = "quoted" if leaf.json_type == "VARCHAR" and not has_decimals else "typed"
                    if leaf.json_type not in ("VARCHAR", "MIXED"):
                        # `decimal_separator` applies to strings. A JSON number always has a point.
                        column.decimal_separator = "."
                    leaf.conversion = infer_column_type(column)

    def _build_text_sql(self, leaf: _Leaf, value: str) -> str:
        text = f"regexp_replace({_build_scalar_sql(leaf, value)}, '^{_MARKS}', '')"
        if leaf.json_type == "MIXED" and self.options.decimal_separator == ",":
            # The numbers of a field that also has strings take the strings' separator, so that one conversion fits.
            is_number = f"json_type({value}) = 'DOUBLE' OR {_build_scalar_sql(leaf, value)} ^@ '{DECIMAL_MARK}'"
            text = f"if({is_number}, replace({text}, '.', ','), {text})"
        nulls = self.options.null_values
        return f"if({text} IN ({', '.join(map(quote_literal, nulls))}), NULL, {text})" if nulls else text

    def format_typed_value(self, node: Any, value: str, depth: int = 0) -> str:
        """Return SQL for a node of the tree with its inferred types."""
        if isinstance(node, dict):
            fields = ", ".join(
                f"{quote_identifier(key)} := "
                f"{self.format_typed_value(child, f'{value}.{quote_identifier(key)}', depth)}"
                for key, child in node.items()
            )
            return f"CASE WHEN {value} NOTNULL THEN struct_pack({fields}) END"
        if isinstance(node, list):
            item = self.format_typed_value(node[0], f"item{depth}", depth + 1)
            return f"list_transform({value}, lambda item{depth}: {item})"
        if node.conversion:
            return str(node.conversion.convert(self._build_text_sql(node, value)))
        with_numbers = rf"""regexp_replace({value}, '"{DECIMAL_MARK}([-+0-9.eE]+)"', '\1', 'g')"""
        unmarked = f"""regexp_replace({with_numbers}, '"{_MARKS}', '"', 'g')"""
        return f"CAST({unmarked} AS JSON)"


def _build_scalar_sql(leaf: _Leaf, value: str) -> str:
    return f"({value} ->> '$')" if leaf.json_type in ("MIXED", "JSON") else value


def _build_container_test(leaf: _Leaf, value: str) -> str:
    return f"json_type({value}) IN ('OBJECT', 'ARRAY')" if leaf.json_type == "MIXED" else "false"


def _build_text_structure(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _build_text_structure(child) for key, child in node.items()}
    return (
        [_build_text_structure(node[0])]
        if isinstance(node, list)
        else "JSON"
        if node.json_type in ("MIXED", "JSON")
        else "VARCHAR"
    )


def iterate_fields(node: Any, value: str, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any, str]]:
    """Yield the leaves and lists in a node, through any structs, each with its path and its SQL."""
    if isinstance(node, dict):
        for key, child in node.items():
            yield from iterate_fields(child, f"{value}.{quote_identifier(key)}", (*path, key))
    else:
        yield path, node, value


def _iterate_levels(
    node: Any, value: str, source: str, path: FieldPath
) -> Iterator[tuple[str, list[tuple[FieldPath, _Leaf, str]]]]:
    """Yield a query for each level of list, and the leaves at that level. None in a path marks a list."""
    level_fields = list(iterate_fields(node, value, path))
    yield source, [field for field in level_fields if isinstance(field[1], _Leaf)]
    for list_path, child, items in level_fields:
        if isinstance(child, list):
            yield from _iterate_levels(
                child[0], "item", f"(SELECT unnest({items}) AS item FROM {source})", (*list_path, None)
            )
