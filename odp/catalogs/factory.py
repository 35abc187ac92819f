"""The catalog that a project's settings name."""

from typing import Any

from odp.catalogs.base import Catalog
from odp.config.documents import Mapping
from odp.config.settings import Settings, validate_params
from odp.config.validation import Node
from odp.runtime.errors import Diagnostics, format_suggestion

ENTRY_POINTS = "odp.catalogs"


def create_catalog(settings: Settings, diagnostics: Diagnostics) -> Catalog | None:
    if not settings.has_catalog:
        from odp.catalogs.warehouse import get_warehouse

        return get_warehouse(settings)
    if "catalog" not in settings.resources:
        return None
    from importlib.metadata import entry_points

    node, installed = settings.nodes["catalog"], entry_points(group=ENTRY_POINTS)
    name = node.value["type"]
    if name not in installed.names:
        diagnostics.report_error(
            node.get_location("type"), f"unknown catalog type {name}. {format_suggestion(name, installed.names)}"
        )
        return None
    try:
        catalog_class: Any = installed[name].load()
    except Exception as error:
        diagnostics.report_error(
            node.get_location("type"), f"the catalog {name} cannot be imported: {type(error).__name__}: {error}"
        )
        return None
    params = Mapping({key: value for key, value in node.value.items() if key != "type"})
    vars(params).update(vars(node.value))
    config = validate_params(catalog_class.Config, Node(params, node.file, node.line), diagnostics)
    catalog: Catalog | None = None if config is None else catalog_class(config, settings)
    return catalog
