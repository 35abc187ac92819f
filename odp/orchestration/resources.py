"""The resources of a plugin's tasks and sensors."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import dagster

from odp.catalogs.base import Catalog
from odp.compiler.project import Project
from odp.config.settings import register_resource_model


def odp_resource(resource_type: str) -> Callable[[type], Any]:
    """Register a subclass of Dagster's `ConfigurableResource` as a `resource_kind`."""

    def register_resource(resource_class: type) -> Any:
        if not (isinstance(resource_class, type) and issubclass(resource_class, dagster.ConfigurableResource)):
            raise TypeError(f"{resource_type} must be a subclass of dagster.ConfigurableResource")
        return register_resource_model(resource_type)(resource_class)

    return register_resource


class DuckDBAccess:
    def __init__(self, project: Project, catalog: Catalog) -> None:
        self._project, self._catalog = project, catalog
        self.database_path = str(project.settings.database)

    @contextmanager
    def get_connection(self) -> Iterator[Any]:
        """Yield a connection to the warehouse. With a catalog it is read-only: return `Rows` to write."""
        with self._catalog.open_connection(self._project.producers) as connection:
            yield connection


def create_dagster_resources(project: Project) -> dict[str, Any]:
    values = dagster.Field({str: str}, default_value={})
    sensor_context = dagster.ResourceDefinition(
        lambda init: _SensorContext(init.resource_config["sensor_context_config"]), {"sensor_context_config": values}
    )
    plugin_resources = {
        name: model
        for name, model in project.settings.resources.items()
        if isinstance(model, dagster.ConfigurableResource)
    }
    return {"sensor_context": sensor_context, **plugin_resources}


class _SensorContext:
    def __init__(self, values: dict[str, str]) -> None:
        self.sensor_context_config = values


def get_dagster_resource_keys(project: Project, names: Iterable[str]) -> set[str]:
    """Return those of the resources that Dagster must set up."""
    models = project.settings.resources
    return {
        name for name in names if name == "sensor_context" or isinstance(models.get(name), dagster.ConfigurableResource)
    }


def get_resources(project: Project, catalog: Catalog, context: Any, names: Iterable[str]) -> dict[str, Any]:
    managed = get_dagster_resource_keys(project, names := list(names))
    return {
        name: getattr(context.resources, name)
        if name in managed
        else DuckDBAccess(project, catalog)
        if name == "duckdb"
        else project.settings.resources[name]
        for name in names
    }
