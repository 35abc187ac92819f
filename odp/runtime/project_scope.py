"""Isolates the Python modules, `.env` variables, registered classes and caches of projects that share a process.

Project code imports its own modules by their plain names and reads `os.environ`, so both must be process-wide while
it runs. One project is therefore active at a time: its steps run concurrently, and those of another project wait.
"""

import os
import sys
import threading
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from odp.runtime.errors import OdpError
from odp.runtime.host_modules import find_shadowed_names, override_modules
from odp.runtime.result_cache import ResultCache

TELEMETRY_OFF = {"DAGSTER_DISABLE_TELEMETRY": "1", "RUNTIME__DLTHUB_TELEMETRY": "false"}

_condition = threading.Condition()
_scopes: dict[Path, ProjectScope] = {}
# The scope that was activated last, whose modules are in `sys.modules`.
_current_scope: ProjectScope | None = None
_enclosing_scope: ContextVar[ProjectScope | None] = ContextVar("enclosing_scope", default=None)


def get_project_scope(root: Path) -> ProjectScope:
    return _scopes.setdefault(root, ProjectScope(root))


def get_current_scope() -> ProjectScope | None:
    return _current_scope


class ProjectScope:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.cache = ResultCache(root / ".odp" / "cache")
        self._directories = [str(root)]
        self._variables: Mapping[str, str] = {}
        # Its modules whose names another project has imported since.
        self._displaced_modules: dict[str, ModuleType] = {}
        # Its modules whose names the host has too, and those names while they are overridden.
        self._shadowed_modules: dict[str, ModuleType] = {}
        self._overridden_names: set[str] = set()
        self._activation_count = 0
        self._cleanup = ExitStack()

    @contextmanager
    def activate_project(self) -> Iterator[None]:
        """Put the project's directories on `sys.path` and its variables in `os.environ` until the block exits."""
        if (enclosing := _enclosing_scope.get()) and enclosing is not self and enclosing._activation_count:
            raise OdpError(f"the project {self.root} cannot be loaded or run from the code of {enclosing.root}.")
        with _condition:
            _condition.wait_for(lambda: _current_scope is self or not _is_any_scope_active())
            self._activation_count += 1
            if self._activation_count == 1:
                self._apply_changes()
        token = _enclosing_scope.set(self)
        try:
            yield
        finally:
            _enclosing_scope.reset(token)
            with _condition:
                self._activation_count -= 1
                if not self._activation_count:
                    self._cleanup.close()
                    _condition.notify_all()

    def apply_variables(self, variables: Mapping[str, str]) -> None:
        """Set the project's `.env` variables, and apply the scope.

        Within `activate_project`, the changes end with it. Otherwise the caller owns the process, and they stay.
        """
        self._variables = variables
        with self.activate_project(), _condition:
            self._apply_changes()
            if self._activation_count == 1:
                self._cleanup.pop_all()

    def add_directory(self, directory: Path) -> None:
        """Make the modules in `directory` importable whenever this scope is active, which it must be now."""
        with _condition:
            if str(directory) not in self._directories:
                self._directories.append(str(directory))
                self._displace_other_modules()
                self._apply_changes()

    def owns_module(self, name: str) -> bool:
        """Return whether the module's top-level package was imported from one of the project's directories."""
        package_name = name.partition(".")[0]
        return self._owns_files(package_name, _list_package_files(package_name))

    def _owns_files(self, package_name: str, files: list[str]) -> bool:
        prefixes = tuple(
            os.path.join(directory, package_name) + end for directory in self._directories for end in (os.sep, ".")
        )
        return package_name != "odp" and bool(files) and all(file.startswith(prefixes) for file in files)

    def _apply_changes(self) -> None:
        global _current_scope
        if _current_scope is not self:
            _current_scope = self
            self._displace_other_modules()
            sys.modules.update(self._displaced_modules)
            self._displaced_modules = {}
        if names := find_shadowed_names(self._directories, _scopes.keys()) - self._overridden_names:
            self._overridden_names |= names
            self._cleanup.callback(self._overridden_names.clear)
            self._cleanup.enter_context(override_modules(names, self._directories, self._shadowed_modules))
        for directory in self._directories:
            if directory not in sys.path:
                sys.path.insert(self._get_path_index(), directory)
                self._cleanup.callback(_remove_path_entry, directory)
        for name, value in self._variables.items():
            if name not in os.environ:
                os.environ[name] = value
                self._cleanup.callback(os.environ.pop, name, None)
        for name, value in TELEMETRY_OFF.items():
            self._cleanup.callback(_restore_variable, name, os.environ.get(name))
            os.environ[name] = value

    def _get_path_index(self) -> int:
        """Return the end of `sys.path`, or the index of another project's root if the host has put that there."""
        roots = (Path(entry).absolute() for entry in sys.path)
        return next((index for index, root in enumerate(roots) if root != self.root and root in _scopes), len(sys.path))

    def _displace_other_modules(self) -> None:
        """Remove from `sys.modules` the other projects' modules whose names this project has too."""
        paths = [path for directory in self._directories for path in Path(directory).glob("*")]
        for name in {path.stem for path in paths if path.suffix in ("", ".py")} & sys.modules.keys():
            files = _list_package_files(name)
            owner = next((scope for scope in [self, *_scopes.values()] if scope._owns_files(name, files)), self)
            if owner is not self:
                for module_name in _list_package_modules(name):
                    owner._displaced_modules[module_name] = sys.modules.pop(module_name)


def _list_package_modules(package_name: str) -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] == package_name]


def _list_package_files(package_name: str) -> list[str]:
    # A namespace package has no file, and its `__path__` follows `sys.path`, so its submodules decide.
    names = [package_name] if _get_module_file(package_name) else _list_package_modules(package_name)
    return [os.path.abspath(file) for file in map(_get_module_file, names) if file]


def _get_module_file(name: str) -> str | None:
    return getattr(sys.modules.get(name), "__dict__", {}).get("__file__")


def _is_any_scope_active() -> bool:
    return bool(_current_scope and _current_scope._activation_count)


def _restore_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _remove_path_entry(directory: str) -> None:
    with suppress(ValueError):
        sys.path.remove(directory)


class Registry[T](Mapping[str, type[T]]):
    """Classes by name. One that a project's own module defines is visible only to that project."""

    def __init__(self) -> None:
        self._shared_classes: dict[str, type[T]] = {}
        self._project_classes: dict[ProjectScope | None, dict[str, type[T]]] = {}

    def register_class(self, name: str, model: type[T]) -> None:
        if _current_scope and _current_scope.owns_module(model.__module__):
            self._project_classes.setdefault(_current_scope, {})[name] = model
        else:
            self._shared_classes[name] = model

    @property
    def _visible_classes(self) -> Mapping[str, type[T]]:
        return ChainMap(self._project_classes.get(_current_scope, {}), self._shared_classes)

    def __getitem__(self, name: str) -> type[T]:
        return self._visible_classes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._visible_classes)

    def __len__(self) -> int:
        return len(self._visible_classes)
