"""Extracted files to flat tables: objects become `a__b` columns, and lists become nested tables."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from odp.formats.json_records import FieldPath, Records, iterate_fields
from odp.formats.options import ReadOptions
from odp.formats.type_inference import AmbiguousTypeError, Column, infer_column_type
from odp.formats.value_patterns import count_shapes
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.identifiers import NESTING, quote_identifier, quote_literal
from odp.sql.types import is_integer_type, is_temporal_type
from odp.tasks.base import NESTED_HASH_COLUMN
from odp.tasks.dlt.naming import format_column_name, list_distinct_names

# The path of the root table. A nested table's path is what follows the root's name and `__`.
ROOT = ""
# One line holds up to 5,000 of a source's rows.
_MAX_LINE_BYTES = 2**30
_LINK_COLUMNS = ("_dlt_id", "_dlt_root_id", "_dlt_parent_id", "_dlt_list_idx")


@dataclass
class Flattener:
    connection: duckdb.DuckDBPyConnection
    directory: Path
    resource_name: str
    # The DuckDB types that dlt's hints give, by table path and column name.
    hinted_types: Mapping[str, Mapping[str, str]]
    # The types that the YAML gives to the root table's columns.
    declared_types: Mapping[str, str]
    # The columns that a SQL source gives as text only to keep their digits.
    numeric_text: frozenset[str] = frozenset()
    max_nesting: int = 1000
    # Whether a change in a nested row must show in its root row, as scd2 needs.
    stores_nested_hash: bool = False
    # Whether the write compares rows that have the same key.
    is_keyed: bool = False
    # A query for each table, parents first, and each nested table's parent.
    selects: dict[str, str] = field(default_factory=dict)
    parents: dict[str, str] = field(default_factory=dict)

    def flatten_files(self, files: list[Path]) -> None:
        frames = [path for path in files if path.suffix == ".parquet"]
        lines = [path for path in files if path.suffix != ".parquet"]
        self.selects[ROOT] = ""
        try:
            selects = [self._select_frames(frames) if frames else None, self._select_records(lines) if lines else None]
        except AmbiguousTypeError as error:
            message = str(error).replace(", or list it in null_values", "")
            raise OdpError(f"{self.resource_name}: {message}") from None
        if root := " UNION ALL BY NAME ".join(filter(None, selects)):
            self.selects[ROOT] = root
        else:
            del self.selects[ROOT]

    def _select_frames(self, files: list[Path]) -> str:
        source = f"read_parquet({engine.format_path_list(files)}, union_by_name = true, hive_partitioning = false)"
        columns = engine.describe_columns(self.connection, f"FROM {source}")
        values = []
        for (field_name, data_type), name in zip(
            columns.items(), list_distinct_names((n,) for n in columns), strict=True
        ):
            value, target_type = quote_identifier(field_name), self._get_frame_type(name, data_type)
            if data_type == "VARCHAR" and target_type == "JSON":
                value = f"CAST({value} AS JSON)"
            elif data_type == "VARCHAR" and (name in self.numeric_text or target_type not in (None, "VARCHAR")):
                shapes = count_shapes(self.connection, source, {name: value})[name]
                column = Column(
                    name, shapes, self.connection, source, value, ReadOptions(), target_type or "DECIMAL", "typed"
                )
                value = infer_column_type(column).convert(value)
            elif target_type in ("DOUBLE", "FLOAT", "VARCHAR"):
                value = f"CAST({value} AS {target_type})"
            elif target_type not in (None, "DECIMAL"):
                value = engine.format_exact_cast(
                    value, data_type, str(target_type), name, "Change its type in columns."
                )
            values.append(f"{value} AS {quote_identifier(name)}")
        return f"SELECT {', '.join(values)} FROM {source}"

    def _get_frame_type(self, name: str, data_type: str) -> str | None:
        """Return the type to cast a frame's column to. Its own width and zone are more exact than dlt's hint."""
        hinted_type = self.hinted_types.get(ROOT, {}).get(name)
        is_same_family = hinted_type and (
            (is_integer_type(data_type) and hinted_type == "BIGINT")
            or (is_temporal_type(data_type) and data_type != "DATE" and hinted_type.startswith("TIMESTAMP"))
        )
        return self.declared_types.get(name) or (None if is_same_family else hinted_type)

    def _select_records(self, files: list[Path]) -> str | None:
        longest_line = max(_measure_longest_line(path) for path in files)
        lines = (
            f"read_json_objects({engine.format_path_list(files)}, format = 'newline_delimited', "
            f"maximum_object_size = {longest_line + 1024})"
        )
        source = f"(SELECT unnest(json_extract(json, '$[*]')) AS item FROM {lines})"
        source = f"(SELECT if(json_type(item) = 'OBJECT', item, json_object('value', item)) AS json FROM {source})"
        records = Records(source, self.resource_name, ReadOptions(), self.directory, lenient=True)
        records.read_records(self.connection, keeps_json=self._is_json_field)
        if not records.tree:
            return None
        records.choose_types(self.connection, self._get_field_type)
        row_id = f"{quote_literal(uuid.uuid4().hex[:12])} || file_row_number"
        source = f"(SELECT record AS item, {row_id} AS id, {row_id} AS root FROM {records.stored})"
        return self._select_table(records, records.tree, source, ROOT, [f"'{time.time():.6f}' AS _dlt_load_id"])

    def _get_field_type(self, path: FieldPath) -> str | None:
        """Return a field's declared or hinted type. None in a path marks a list, whose items are a nested table."""
        names, keys = [], list[str]()
        for key in path:
            if key is None:
                names.append(format_column_name(keys) if keys else "list")
            keys = [] if key is None else [*keys, key]
        table_path, name = NESTING.join(names), format_column_name(keys)
        declared_type = self.declared_types.get(name) if table_path == ROOT else None
        return declared_type or self.hinted_types.get(table_path, {}).get(name)

    def _is_json_field(self, path: FieldPath) -> bool:
        return sum(key is not None for key in path) > self.max_nesting or self._get_field_type(path) == "JSON"

    def _select_table(self, records: Records, node: Any, source: str, table_path: str, links: list[str]) -> str:
        table_fields = [entry for entry in iterate_fields(node, "item") if entry[0] != ("_dlt_load_id",)]
        names = list_distinct_names(path for path, _, _ in table_fields)
        values, lists, row_id = [], [], "id"
        for (path, child, value), name in zip(table_fields, names, strict=True):
            if name in (_LINK_COLUMNS if table_path else ["_dlt_id"]):
                if table_path or any(isinstance(other, list) for _, other, _ in table_fields):
                    raise OdpError(
                        f"the source's rows have their own {name}, which odp uses to link nested tables. "
                        "Rename it with a map transform."
                    )
                row_id = f"coalesce(CAST({records.format_typed_value(child, value)} AS VARCHAR), id)"
            elif isinstance(child, list):
                lists.append(value)
                self._add_nested_table(records, child[0], value, source, table_path, name if path else "list")
            else:
                values.append(f"{records.format_typed_value(child, value)} AS {quote_identifier(name)}")
        if table_path == ROOT and lists and self.stores_nested_hash:
            links = [*links, f"md5({_format_list_content(lists)}) AS _dlt_nested_hash"]
        elif table_path == ROOT and lists and self.is_keyed:
            links = [*links, f"hash({', '.join(lists)}) AS {NESTED_HASH_COLUMN}"]
        return f"SELECT {', '.join([*values, *links])}, {row_id} AS _dlt_id FROM {source}"

    def _add_nested_table(self, records: Records, node: Any, value: str, source: str, parent: str, name: str) -> None:
        table_path = f"{parent}{NESTING}{name}" if parent else name
        items = (
            f"SELECT unnest({value}) AS item, unnest(range(len({value}))) AS position, id AS parent, root FROM {source}"
        )
        rows = f"(SELECT *, parent || '.{len(self.parents)}.' || position AS id FROM ({items}))"
        self.selects[table_path], self.parents[table_path] = "", parent
        links = ["root AS _dlt_root_id", "parent AS _dlt_parent_id", "position AS _dlt_list_idx"]
        self.selects[table_path] = self._select_table(records, node, rows, table_path, links)


def _format_list_content(lists: list[str]) -> str:
    """Return a canonical text of a row's lists, whichever fields and lists the rest of its batch has."""
    entries = "FROM json_tree(to_json({0})) WHERE atom NOTNULL AND type <> 'NULL'"
    parts = " UNION ALL ".join(
        f"SELECT {quote_literal(value)} || fullkey || '=' || atom AS entry {entries.format(value)}" for value in lists
    )
    return f"(SELECT string_agg(entry, ',' ORDER BY entry) FROM ({parts}))"


def _measure_longest_line(path: Path) -> int:
    with path.open("rb") as file:
        return min(max(map(len, file), default=0), _MAX_LINE_BYTES)
