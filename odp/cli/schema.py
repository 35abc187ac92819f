"""`odp schema`: the JSON Schema of the YAML files, with the params of each registered kind."""

import json
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from odp.config.settings import RESOURCES, Options, ResourceEntry, find_config_dir, load_settings
from odp.config.workflow import Workflow
from odp.runtime.errors import Diagnostics, InvalidCommand
from odp.tasks import register_built_in
from odp.tasks.registry import TASKS


def build_json_schema(file: str) -> dict[str, Any]:
    registry: Mapping[str, type[BaseModel]]
    root, entry, label, registry = (
        (Workflow, "AssetEntry", "task_type", TASKS)
        if file == "workflow"
        else (Options, "ResourceEntry", "resource_kind", RESOURCES)
    )
    references, schema = models_json_schema(
        [(model, "validation") for model in (root, ResourceEntry, *registry.values())]
    )
    models = schema["$defs"]
    models[entry]["properties"][label]["enum"] = sorted(registry)
    models[entry]["allOf"] = [
        {
            "if": {"properties": {label: {"const": name}}, "required": [label]},
            "then": {"properties": {"params": references[model, "validation"]}},
        }
        for name, model in registry.items()
    ]
    root_schema = models.pop(root.__name__)
    if root is Options:
        root_schema["properties"]["resources"] = {"type": ["array", "null"], "items": {"$ref": f"#/$defs/{entry}"}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root_schema,
        "patternProperties": {"^x-": {}},
        "$defs": _relax_types(models),
    }


def _relax_types(node: Any) -> Any:
    """Make the schema accept what odp does: a number or a boolean for a string, and a template for any scalar."""
    if isinstance(node, list):
        return [_relax_types(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _relax_types(value) for key, value in node.items()}
    if node.get("type") == "string" and "enum" not in node and "const" not in node:
        node["type"] = ["string", "number", "boolean"]
    elif node.get("type") in ("integer", "number", "boolean"):
        node |= {"type": [node["type"], "string"], "pattern": r"\{\{"}
    return node


def print_schema(arguments: Namespace) -> None:
    register_built_in()
    # Inside a project, its plugins add their own kinds.
    with suppress(InvalidCommand):
        load_settings(find_config_dir(arguments.project), Diagnostics())
    print(json.dumps(build_json_schema(arguments.file), indent=2))
