"""Reads the data sources in Soda's `configuration.yml`."""

import re
from importlib.util import find_spec
from typing import Any

from odp.checks.models import DataSource
from odp.config import documents
from odp.config.settings import Settings, read_mapping, render_env_templates
from odp.config.validation import Node
from odp.runtime import templates
from odp.runtime.errors import Diagnostics

WAREHOUSE = DataSource("warehouse")
_HEADER = re.compile(r"data_source\s+(?P<name>\S+)")
_ENVIRONMENT_VARIABLE = re.compile(r"\$\{\s*(?:env_var\(.)?(\w+)(?:.\))?\s*\}")


def read_data_sources(settings: Settings, diagnostics: Diagnostics) -> dict[str, DataSource]:
    path = settings.path(settings.soda.project_dir, "configuration.yml")
    if not path.exists():
        return {WAREHOUSE.name: WAREHOUSE}
    root = read_mapping(path, settings.format_path(path), diagnostics)
    sources = {}
    for header in root.value:
        node = root.get_child(header)
        if not (match := _HEADER.fullmatch(header)):
            hint = "odp sends nothing to Soda's cloud. Remove it." if "cloud" in header else "Write data_source NAME."
            diagnostics.report_error(node.get_location(), f"unknown section {header}. {hint}")
        elif not isinstance(node.value, dict) or not isinstance(node.value.get("type"), str):
            diagnostics.report_error(node.get_location(), f"{header} needs a type, such as duckdb.")
        else:
            sources[match["name"]] = _parse_data_source(match["name"], node, settings, diagnostics)
    return sources


def _parse_data_source(name: str, node: Node, settings: Settings, diagnostics: Diagnostics) -> DataSource:
    _convert_variables_to_templates(node.value)
    properties: dict[str, Any] = documents.to_builtin(render_env_templates(node, diagnostics).value)
    _flatten_section(properties, "connection")
    if "sampler" in properties:
        diagnostics.report_error(
            node.get_location("sampler"), "odp takes its own samples. Use samples_limit and samples_columns."
        )
    source_type, schema = properties["type"], properties.get("schema") or properties.get("schema_name")
    if source_type != "duckdb":
        if not _has_adapter(source_type):
            command = f"pip install soda-core-{source_type}==3.5.6"
            diagnostics.report_error(
                node.get_location("type"), f"Soda's adapter for {source_type} is not installed. Run: {command}"
            )
        return DataSource(name, source_type, str(schema or ""), False, properties)
    _flatten_section(properties, "connection_parameters")
    file_name = properties.get("path") or properties.get("database")
    path = settings.path(str(file_name)) if file_name else settings.database
    is_warehouse = path.resolve() == settings.database.resolve()
    return DataSource(name, "duckdb", str(schema or "main"), is_warehouse, {"path": path})


def _convert_variables_to_templates(properties: Any) -> None:
    """Replace `${NAME}` with `{{env.NAME}}` in place, which retains the source locations."""
    for key_path, text in list(templates.iterate_strings(properties)):
        parent = properties
        for key in key_path[:-1]:
            parent = parent[key]
        parent[key_path[-1]] = _ENVIRONMENT_VARIABLE.sub(r"{{env.\1}}", text)


def _flatten_section(properties: dict[str, Any], key: str) -> None:
    if isinstance(section := properties.pop(key, None), dict):
        properties.update(section)


def _has_adapter(source_type: str) -> bool:
    try:
        return find_spec(f"soda.data_sources.{source_type}_data_source") is not None
    except ModuleNotFoundError:
        return False
