"""odp: a Dagster code location written in YAML.

Exports are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module

_EXPORTS = {
    "build_definitions": "orchestration.definitions",
    "odp_task": "tasks.base",
    "BaseTask": "tasks.base",
    "TableTask": "tasks.base",
    "Rows": "tasks.base",
    "odp_resource": "orchestration.resources",
    "odp_sensor": "orchestration.sensors",
    "BaseSensor": "orchestration.sensors",
    "Catalog": "catalogs.base",
    "Conflict": "catalogs.base",
    "Draft": "catalogs.base",
    "Write": "catalogs.base",
    "StorageCatalog": "catalogs.storage",
    "StorageConfig": "catalogs.storage",
    "TableId": "sql.identifiers",
    "OdpError": "runtime.errors",
}
__all__ = list(_EXPORTS)


def __dir__() -> list[str]:
    # `dagster dev -m odp` looks through these for the project's definitions.
    return [*_EXPORTS, "defs"]


def __getattr__(name: str) -> object:
    if name == "defs":
        globals()[name] = import_module("odp.orchestration.definitions").load_code_location()
    elif name in _EXPORTS:
        globals()[name] = getattr(import_module(f"odp.{_EXPORTS[name]}"), name)
    else:
        raise AttributeError(f"module 'odp' has no attribute {name!r}")
    return globals()[name]
