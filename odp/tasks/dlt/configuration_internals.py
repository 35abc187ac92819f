"""Uses of dlt's undocumented configuration classes. Written for dlt 1.34; `pyproject.toml` bounds the version.

dlt has one list of configuration providers for the process, and its public API can only append to that list.
`PluggableRunContext.use_providers` is thread-local, so parallelized resources, which run on dlt's thread pool, would
not see it. The pool copies `contextvars`, so odp installs a provider list that depends on a context variable.
"""

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dlt.common.configuration.container import Container
from dlt.common.configuration.providers import ConfigProvider, EnvironProvider
from dlt.common.configuration.providers.doc import CustomLoaderDocProvider
from dlt.common.configuration.providers.toml import SettingsTomlProvider
from dlt.common.configuration.specs.config_providers_context import ConfigProvidersContainer
from dlt.common.configuration.specs.pluggable_run_context import PluggableRunContext
from dlt.common.utils import update_dict_nested

from odp.storage.cache import compute_hash

type Document = dict[str, Any]

_harvest_providers: ContextVar[list[ConfigProvider] | None] = ContextVar("harvest_providers", default=None)
_lock = threading.Lock()
# Harvests with the same files share providers, because a module that assigns to `dlt.secrets` is imported only once.
_providers_by_hash: dict[str, list[ConfigProvider]] = {}


class _DocumentProvider(CustomLoaderDocProvider):
    """A TOML document whose keys also match as environment variables do: in any case, with `__` between sections."""

    def __init__(self, name: str, document: Document, locations: list[str]) -> None:
        super().__init__(name, lambda: document, locations=locations)
        self._values_by_variable = dict(_flatten_document(document))

    def get_value(self, key: str, hint: type[Any], pipeline_name: str | None, *sections: str) -> tuple[Any, str]:
        pipeline_name = pipeline_name or ""
        value, full_key = super().get_value(key, hint, pipeline_name, *sections)
        if value is None:
            value = self._values_by_variable.get(EnvironProvider.get_key_name(key, pipeline_name, *sections))
        return value, full_key


class _ContextProviders(ConfigProvidersContainer):
    """The current harvest's providers, or the process's own outside a harvest."""

    def __init__(self, process_container: ConfigProvidersContainer) -> None:
        self._process_providers = process_container.providers
        self.context_provider = process_container.context_provider

    @property
    def providers(self) -> list[ConfigProvider]:  # type: ignore[override]
        if (harvest_providers := _harvest_providers.get()) is None:
            return self._process_providers
        # Vaults and providers from `dlt.config.register_provider` apply to every harvest.
        return harvest_providers + [
            provider
            for provider in self._process_providers
            if not isinstance(provider, EnvironProvider | SettingsTomlProvider)
        ]

    def add_provider(self, provider: ConfigProvider) -> None:
        ConfigProvidersContainer(self._process_providers).add_provider(provider)


def _flatten_document(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _flatten_document(value, f"{prefix}{key.upper()}__")
        else:
            yield f"{prefix}{key.upper()}", value


def _create_providers(overrides: Document, documents: Mapping[Path, Document]) -> list[ConfigProvider]:
    merged: Document = {}
    for document in reversed([overrides, *documents.values()]):
        update_dict_nested(merged, copy.deepcopy(document))
    return [
        EnvironProvider(),
        # `dlt.config[key] = value` writes to the first provider that does not support secrets.
        CustomLoaderDocProvider("dlt.config", dict, supports_secrets=False, locations=[]),
        _DocumentProvider("secrets.toml and config.toml", merged, list(map(str, documents))),
    ]


def get_global_directory() -> Path:
    """Return the directory of the user's own dlt files, `~/.dlt` by default."""
    return Path(Container()[PluggableRunContext].context.global_dir)


@contextmanager
def use_documents(overrides: Document, documents: Mapping[Path, Document]) -> Iterator[None]:
    """Resolve dlt's configuration from the environment, then `overrides`, then `documents` in order."""
    key = compute_hash(overrides, documents)
    with _lock:
        run_context = Container()[PluggableRunContext]
        if not isinstance(run_context.providers, _ContextProviders):
            run_context.providers = _ContextProviders(run_context.providers)
        if key not in _providers_by_hash:
            providers = _providers_by_hash[key] = _create_providers(overrides, documents)
            # The `providers` section enables vaults.
            if any("providers" in document for document in documents.values()):
                with _harvest_providers.set(providers):
                    ConfigProvidersContainer(providers).add_extras()
    with _harvest_providers.set(_providers_by_hash[key]):
        yield
