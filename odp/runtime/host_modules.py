"""Gives a project's own modules precedence over a host's modules of the same names."""

import os
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


def find_shadowed_names(directories: Sequence[str], project_roots: Collection[Path]) -> set[str]:
    """Return the top-level modules in `directories` that would be imported from the host's code instead.

    Installed libraries keep their precedence, since a project has directories such as `soda`.
    """

    def is_host_path(path: Path) -> bool:
        if "site-packages" in path.parts or any(parent in project_roots for parent in path.parents):
            return False
        roots = map(os.path.realpath, (*directories, sys.prefix, sys.base_prefix))
        return not any(map(path.is_relative_to, roots))

    return {
        path.stem
        for directory in directories
        for path in Path(directory).glob("*")
        if path.suffix in ("", ".py")
        and path.stem.isidentifier()
        and path.stem not in ("odp", "__main__")
        and (host_path := _find_module_path(path.stem))
        and is_host_path(host_path)
        and (path.suffix or any(path.glob("*.py")))
    }


def _find_module_path(name: str) -> Path | None:
    spec = getattr(sys.modules.get(name), "__spec__", None) or PathFinder.find_spec(name)
    location = spec and (spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None))
    return Path(os.path.realpath(location)) if location else None


@contextmanager
def override_modules(
    names: Collection[str], directories: Sequence[str], project_modules: dict[str, ModuleType]
) -> Iterator[None]:
    """Import `names` from `directories` until the block exits. `project_modules` retains them between blocks."""
    finder = _ProjectFinder(names, directories)
    host_modules = _remove_modules(names)
    sys.modules.update(project_modules)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        project_modules.update(_remove_modules(names))
        sys.modules.update(host_modules)


def _remove_modules(package_names: Collection[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in package_names}


class _ProjectFinder:
    def __init__(self, names: Collection[str], directories: Sequence[str]) -> None:
        self._names, self._directories = names, directories

    def find_spec(self, name: str, _path: object = None, _target: object = None, /) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, self._directories) if name in self._names else None
        if spec and spec.submodule_search_locations:
            # The path of a namespace package would follow `sys.path`, where the host comes first.
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec
