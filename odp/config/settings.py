"""The project's root, its environment, and the settings in `dagster_config`."""

import importlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import BaseModel, Field

from odp.config import documents
from odp.config.validation import Model, Names, Node, validate_node
from odp.runtime import secrets, templates
from odp.runtime.errors import Diagnostics, InvalidCommand, OdpError, SourceLocation, format_suggestion
from odp.runtime.project_scope import ProjectScope, Registry, get_project_scope

SUFFIXES = (".yaml", ".yml", ".json")
_UNSUPPORTED_RESOURCE_HINTS = {
    "dbt": "Write its models as duckdb_transform assets, or run dbt with shell_command.",
    "bigquery": "Use a dlt asset with destination: bigquery, or a task of your own.",
    "gcs": "Give a gs:// URI wherever a path goes, with gcsfs installed.",
}

RESOURCES = Registry[BaseModel]()


def register_resource_model[M: type[BaseModel]](resource_kind: str) -> Any:
    def register_model(model: M) -> M:
        RESOURCES.register_class(resource_kind, model)
        return model

    return register_model


@register_resource_model("duckdb")
class DuckDBResource(Model):
    database_path: str = Field("data/warehouse.duckdb", description="The warehouse file.")
    memory_limit: str | None = Field(
        None, pattern=r"(?i)^[0-9.]+ ?[KMGT]i?B$", description="Such as `2GB`. Past it DuckDB works on disk."
    )
    threads: int | None = Field(None, ge=1, description="DuckDB's threads. Default: one for each core.")
    lock_timeout: float = Field(3600, ge=0, description="Seconds to wait while another process holds the file.")


@register_resource_model("soda")
class SodaResource(Model):
    project_dir: str = Field("soda", description="The directory of `configuration.yml`.")
    checks_dir: str | None = Field("scans", description="The directory of the check files, within `project_dir`.")
    samples_limit: int = Field(10, ge=0, le=1000, description="Failing rows shown for each check; 0 for none.")


@register_resource_model("dlt")
class DltResource(Model):
    project_dir: str = Field(".", description="Where `source_module` code lives.")


@register_resource_model("storage")
class StorageResource(Model):
    base: str | None = Field(None, description="The directory or URI at which relative data paths start.")
    storage_options: dict[str, Any] = Field({}, description="Arguments of the fsspec file system.")


@register_resource_model("catalog")
class CatalogResource(Model, extra="allow"):
    type: str = Field(description="`local`, `s3`, `azure`, or the name of an installed catalog.")


class ResourceEntry(Model):
    resource_kind: str
    params: dict[str, Any] | None = None


class Execution(Model):
    executor: Literal["threads", "multiprocess", "celery"] = Field("threads", description="What runs the steps.")
    max_concurrent: int = Field(8, ge=1, description="Steps at once, for `threads` and `multiprocess`.")
    broker: str | None = Field(None, description="The Redis URL, for `celery`.")
    visibility_timeout: int = Field(
        3600, ge=1, description="Seconds after which Celery gives a lost worker's step to another."
    )


class Options(Model):
    resources: Any = Field(None, description="A list of `resource_kind` and `params`.")
    execution: Execution = Field(default_factory=Execution, description="How steps run.")
    plugins: Names = Field([], description="Modules to import first, from the project's root.")
    webhook: str | None = Field(
        None, pattern="^https?://", description="A URL that is notified of each failed step, check or run."
    )
    previews: bool = Field(True, description="Whether the UI shows each table's first rows.")


@dataclass(frozen=True)
class Settings:
    root: Path
    config_dir: Path
    options: Options
    resources: Mapping[str, BaseModel] = field(default_factory=dict)
    nodes: Mapping[str, Node] = field(default_factory=dict)

    def _get_resource[M: Model](self, resource_kind: str, model: type[M]) -> M:
        return cast(M, self.resources[resource_kind] if resource_kind in self.resources else model.model_construct())

    @property
    def duckdb(self) -> DuckDBResource:
        return self._get_resource("duckdb", DuckDBResource)

    @property
    def soda(self) -> SodaResource:
        return self._get_resource("soda", SodaResource)

    def list_check_directories(self) -> list[Path]:
        """Return the directories in which a `check_file_path` is looked up, `checks_dir` first."""
        soda = self.soda
        directories = [self.path(soda.project_dir, soda.checks_dir or "")]
        # Earlier releases read from `project_dir` if the resource was declared without `checks_dir`.
        if "soda" in self.resources and "checks_dir" not in soda.model_fields_set:
            directories.append(self.path(soda.project_dir))
        return directories

    @property
    def dlt(self) -> DltResource:
        return self._get_resource("dlt", DltResource)

    @property
    def storage(self) -> StorageResource:
        return self._get_resource("storage", StorageResource)

    @property
    def has_catalog(self) -> bool:
        return "catalog" in self.nodes

    @property
    def scope(self) -> ProjectScope:
        return get_project_scope(self.root)

    @property
    def home(self) -> Path:
        return self.root / ".odp"

    @property
    def database(self) -> Path:
        return self.path(self.duckdb.database_path)

    def path(self, *parts: str) -> Path:
        """Return the absolute path of `parts` under the root. Catalogs created from the template call this."""
        return Path(os.path.normpath(self.root / os.path.expanduser(os.path.join(*parts))))

    def format_path(self, path: Path | str) -> str:
        """Return the path for messages: relative to the root, if it is under it."""
        return str(path).removeprefix(f"{self.root}{os.sep}")

    def resolve_uri(self, path: str) -> str:
        """Return the full URI, or the full local path, of a data path."""
        path = os.path.expanduser(path.removeprefix("file://"))
        if "://" not in path and not os.path.isabs(path) and self.storage.base:
            path = f"{self.storage.base.removeprefix('file://').rstrip('/')}/{path.removeprefix('./')}"
        return path if "://" in path else str(self.path(path))

    def get_resource_values(self) -> dict[str, object]:
        models = {"duckdb": self.duckdb, "soda": self.soda, **self.resources}
        return {
            f"resource.{resource_kind}.{key}": value for resource_kind, model in models.items() for key, value in model
        }


def find_config_dir(project: str | Path | None = None) -> Path:
    if project is None and (config_path := os.environ.get("ODP_CONFIG_PATH")):
        if not Path(config_path).is_dir():
            raise InvalidCommand(f"ODP_CONFIG_PATH is {config_path}, which is not a directory.")
        return Path(config_path).resolve()
    start = Path(project or ".").resolve()
    for directory in [start] if project else [start, *start.parents]:
        if (directory / "odp_config").is_dir():
            return directory / "odp_config"
    raise InvalidCommand(f"{start} is not in an odp project: no odp_config directory. Start one with: odp init DIR")


def get_env_value(name: str) -> str:
    """Return the value of `env.NAME`, and register it for redaction."""
    if not name.startswith("env."):
        raise OdpError(f"{{{{{name}}}}} cannot be used here: only {{{{env.NAME}}}} can.")
    if (value := os.environ.get(name[4:])) is None:
        raise OdpError(f"the environment variable {name[4:]} is not set. Set it, or add it to .env.")
    secrets.register_variable(name[4:], value)
    return value


def render_env_templates(node: Node, diagnostics: Diagnostics) -> Node:
    """Render a node's `{{env.NAME}}` templates, in place so that it keeps its lines."""
    for path, text in list(templates.iterate_strings(node.value)):
        if "{{" in text and path:
            container = node.value
            for key in path[:-1]:
                container = container[key]
            try:
                container[path[-1]] = templates.render_text(text, get_env_value)
            except OdpError as error:
                diagnostics.report_error(node.get_location(*path), str(error))
    secrets.register_nested_secrets(node.value)
    return node


def read_mapping(path: Path, name: str, diagnostics: Diagnostics) -> Node:
    """Return the file's top-level mapping without its `x-*` keys; an empty one if it cannot be read."""
    value = documents.parse_document(documents.read_text(path, name, diagnostics) or "", name, diagnostics)
    if not isinstance(value, dict):
        if value is not None:
            diagnostics.report_error(SourceLocation(name), "the file must be a mapping of keys to values.")
        return Node({}, name)
    for key in [key for key in value if key.startswith("x-")]:
        del value[key]
    return Node(value, name)


def _read_dotenv(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    from dotenv.main import DotEnv

    # Without `override`, `${NAME}` in a value resolves to the real environment first.
    values = DotEnv(path, encoding="utf-8-sig", override=False).dict()
    return {name: value for name, value in values.items() if value is not None}


def load_settings(config_dir: Path, diagnostics: Diagnostics) -> Settings:
    root = config_dir.parent
    file_values = _read_dotenv(root / ".env")
    get_project_scope(root).apply_variables(file_values)
    # The file's value is a secret even where the real environment overrides it.
    secrets.register_environment_secrets(file_values, set(file_values))
    secrets.register_environment_secrets(os.environ, set(file_values))
    secrets.register_public_text(str(root))
    files = [path for suffix in SUFFIXES if (path := config_dir / f"dagster_config{suffix}").exists()]
    for duplicate_file in files[1:]:
        diagnostics.report_error(
            SourceLocation(str(duplicate_file.relative_to(root))), f"{files[0].name} exists too. Keep one of them."
        )
    node = read_mapping(files[0], str(files[0].relative_to(root)), diagnostics) if files else Node({}, config_dir.name)
    options = validate_node(Options, render_env_templates(node, diagnostics), diagnostics) or Options()
    for index, module in enumerate(options.plugins):
        try:
            importlib.import_module(module)
        except Exception as error:
            diagnostics.report_error(
                node.get_location("plugins", index), f"{module} cannot be imported: {type(error).__name__}: {error}"
            )
    resources: dict[str, BaseModel] = {}
    nodes: dict[str, Node] = {}
    for item in node.list_items("resources", diagnostics):
        if entry := validate_node(ResourceEntry, item, diagnostics):
            resource_kind = entry.resource_kind
            if resource_kind in nodes:
                diagnostics.report_error(
                    item.get_location(),
                    f"the resource {resource_kind} is repeated (first at {nodes[resource_kind].get_location()}).",
                )
            elif resource_kind not in RESOURCES:
                hint = _UNSUPPORTED_RESOURCE_HINTS.get(resource_kind) or format_suggestion(resource_kind, RESOURCES)
                diagnostics.report_error(
                    item.get_location("resource_kind"), f"unknown resource_kind {resource_kind}. {hint}"
                )
            else:
                nodes[resource_kind] = item.get_child("params")
                if (model := validate_params(RESOURCES[resource_kind], nodes[resource_kind], diagnostics)) is not None:
                    resources[resource_kind] = model
    _validate_executor(options.execution, "catalog" in nodes, node.get_location("execution", "executor"), diagnostics)
    return Settings(root, config_dir, options, resources, nodes)


def validate_params[M: BaseModel](model: type[M], node: Node, diagnostics: Diagnostics) -> M | None:
    """Validate with a model that may be a user's, and so may ignore unknown keys."""
    if model.model_config.get("extra") in (None, "ignore"):
        for key in (node.value or {}).keys() - model.model_fields.keys():
            diagnostics.report_error(
                node.get_location(key), f"unknown key {key}. {format_suggestion(key, model.model_fields)}"
            )
    return validate_node(model, node, diagnostics)


def _validate_executor(
    execution: Execution, has_catalog: bool, location: SourceLocation, diagnostics: Diagnostics
) -> None:
    if execution.executor == "celery" and not has_catalog:
        diagnostics.report_error(
            location, "Celery workers cannot share the DuckDB file. Add a catalog resource, or use threads."
        )
    if execution.executor == "celery" and not execution.broker:
        diagnostics.report_error(location, "celery needs execution.broker, such as redis://localhost:6379/0.")
