"""The configuration and secrets that dlt sees during one harvest."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from odp.config.settings import Settings
from odp.runtime import secrets
from odp.runtime.errors import OdpError
from odp.tasks.base import Step

if TYPE_CHECKING:
    from odp.tasks.dlt.params import DltParams

PIPELINE_NAME = "odp_harvest"
# For this pipeline only: names stay as the source gives them, and files stay as DuckDB reads them fastest.
_SETTINGS = {
    # As a section, `schema` would be injected into any source argument of that name.
    "schema__naming": "direct",
    "data_writer__disable_compression": True,
    "restore_from_destination": False,
}


@contextmanager
def use_harvest_configuration(task: DltParams, step: Step) -> Iterator[None]:
    """Make dlt resolve values from the environment, then from this harvest's `.dlt` files, in this context only."""
    # Loading a project imports this module, and must not import dlt.
    from odp.tasks.dlt import configuration_internals

    directories = [*_list_directories(task, step.settings), configuration_internals.get_global_directory()]
    with configuration_internals.use_documents({PIPELINE_NAME: _SETTINGS}, _read_documents(directories, step.settings)):
        yield


def register_harvest_secrets(task: DltParams, settings: Settings) -> None:
    """Register the harvest's secrets at load, since steps in other processes can log them too."""
    # The harvest reports an unreadable file when it runs.
    with suppress(OdpError, OSError):
        _read_documents(_list_directories(task, settings), settings)


def _list_directories(task: DltParams, settings: Settings) -> list[Path]:
    """Return the harvest's `.dlt` directories, highest precedence first."""
    project_directory = settings.path(settings.dlt.project_dir)
    package = (task.source_module or "").replace(":", ".").split(".")[:-2]
    return [parent / ".dlt" for parent in (project_directory.joinpath(*package), project_directory, settings.root)]


def _read_documents(directories: list[Path], settings: Settings) -> dict[Path, dict[str, Any]]:
    """Parse the TOML files in `directories`, in order, and register their secrets."""
    documents = {}
    for directory in dict.fromkeys(directories):
        for name in ("secrets.toml", "config.toml"):
            if (path := directory / name).is_file():
                try:
                    documents[path] = tomllib.loads(path.read_text("utf-8-sig"))
                except ValueError as error:
                    raise OdpError(f"{settings.format_path(path)} is not valid TOML: {error}") from error
                secrets.register_nested_secrets(documents[path], everything=name == "secrets.toml")
    return documents
