"""dlt's private names for dispositions, pipeline state and extracted files. `pyproject.toml` bounds dlt to 1.34.

odp has dlt extract, and then reads the extracted files with DuckDB. dlt's own normalizer goes row by row in
Python, drops columns that are all NULL, reads "007" as 7 after a number, and moves other values to variant columns.
"""

import importlib
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakSet

import dlt
from dlt.common import json, libs
from dlt.extract import DltResource, decorators, hints


class _DefaultDisposition(str):
    """The `append` that dlt reports for a resource that declares no disposition. Only its type differs."""


def _get_imported_module(name: str) -> ModuleType | None:
    """Return an imported module, after waiting for any thread that is still executing it."""
    return importlib.import_module(name) if name in sys.modules else None


DEFAULT_DISPOSITION = _DefaultDisposition("append")
for _module in (decorators, hints):
    vars(_module)["DEFAULT_WRITE_DISPOSITION"] = DEFAULT_DISPOSITION
# dlt takes these from `sys.modules`, where another harvest's thread may have put one half imported.
for _name in ("pyarrow", "pandas", "polars"):
    vars(libs)[f"get_{_name}_module"] = partial(_get_imported_module, _name)
_modules_imported_earlier = WeakSet(module for module in list(sys.modules.values()) if type(module) is ModuleType)


def is_declared_disposition(disposition: object) -> bool:
    return disposition is not None and not isinstance(disposition, _DefaultDisposition)


def reload_if_imported_earlier(module_name: str) -> None:
    """Reload a source's module that a plugin or a host imported before the default disposition was marked."""
    if (module := sys.modules.get(module_name)) is not None and module in _modules_imported_earlier:
        _modules_imported_earlier.discard(module)
        importlib.reload(module)


def list_resource_chain(resource: DltResource) -> list[str]:
    """Return the names of the resource and of each one that feeds it, nearest first."""
    pipe, names = resource._pipe, []
    while pipe is not None:
        names.append(pipe.name)
        pipe = pipe.parent
    return names


def parse_source_states(text: str) -> dict[str, Any]:
    states: dict[str, Any] = json.typed_loads(text)
    return states


def set_source_states(pipeline: dlt.Pipeline, states: dict[str, Any]) -> None:
    with pipeline.managed_state() as state:
        state["sources"] = states


def dump_source_states(states: Mapping[str, Any]) -> str | None:
    """Return the states as text, or None if they hold no value."""
    return json.typed_dumps(states, sort_keys=True) if _has_values(states) else None


def _has_values(value: object) -> bool:
    return any(map(_has_values, value.values())) if isinstance(value, Mapping) else True


def list_extracted_files(directory: Path) -> dict[str, list[Path]]:
    """Return each table's files, in order: Parquet, or lines that each hold a JSON array of typed rows."""
    tables: dict[str, list[Path]] = {}
    paths = directory.glob("*/normalize/extracted/*/new_jobs/*")
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        if not path.name.startswith(("_dlt_", ".")) and path.stat().st_size:
            tables.setdefault(path.name.partition(".")[0], []).append(path)
    return tables


def mark_table_as_existing(schema: dlt.Schema, table_name: str, parent: str | None, resource_name: str) -> None:
    """Keep a contract from rejecting a stored table as new. Each harvest starts with an empty dlt schema."""
    table: Any = {
        "name": table_name,
        "columns": {"_dlt_load_id": {"name": "_dlt_load_id", "data_type": "text"}},
        "x-normalizer": {"evolve-columns-once": True},
        **({"parent": parent} if parent else {"resource": resource_name}),
    }
    schema.update_table(table, normalize_identifiers=False)
