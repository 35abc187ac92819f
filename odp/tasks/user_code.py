"""A project's Python code: validating references to it, importing it, and formatting its errors."""

import ast
import importlib
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from odp.config.documents import Key
from odp.runtime.errors import OdpError
from odp.runtime.secrets import redact_text
from odp.runtime.streams import redact_output
from odp.storage.cache import cache_result
from odp.tasks.registry import CompileContext

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


def split_reference(reference: str) -> tuple[str, str]:
    module, _, name = reference.rpartition(":" if ":" in reference else ".")
    if not (name.isidentifier() and all(part.isidentifier() for part in module.split("."))):
        raise OdpError(f"{reference} does not name a function. Write module:name, as in steps.scoring:score.")
    return module, name


def validate_reference(context: CompileContext, reference: str, *path: Key, directory: Path | None = None) -> None:
    """Report a reference whose module or attribute does not exist, without importing the module."""
    try:
        module, name = split_reference(context.render_template(reference))
    except OdpError as error:
        return context.report_error(str(error), *path)
    search_path, spec = [str(directory or context.settings.root), *sys.path], None
    for part in module.split("."):
        if not (spec := PathFinder.find_spec(part, search_path)):
            # An editable install is found by a hook, not by path.
            if module.partition(".")[0] != part or not importlib.util.find_spec(part):
                context.report_error(
                    f"there is no module {module}. Modules are found from "
                    f"{context.settings.format_path(directory or 'the project root')}.",
                    *path,
                )
            return None
        search_path = list(getattr(spec.submodule_search_locations, "_path", spec.submodule_search_locations) or ())
    if (
        spec
        and spec.origin
        and spec.origin.endswith(".py")
        and not _may_define_name(Path(spec.origin).read_bytes(), name)
    ):
        context.report_error(f"{module} has no {name}.", *path)
    return None


@cache_result
def _may_define_name(source: bytes, name: str) -> bool:
    """Return whether a module with this source can have the attribute `name`."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError, ValueError:
        return True  # The import reports it, with a traceback.
    # A string may be a key of `globals()`.
    identifiers = (getattr(node, field, None) for node in nodes for field in ("name", "id", "asname"))
    strings = (node.value for node in nodes if isinstance(node, ast.Constant))
    return bool({name, "*", "__getattr__"} & set(identifiers)) or name in strings


def load_reference(reference: str) -> Any:
    with wrap_user_errors():
        return pkgutil.resolve_name(":".join(split_reference(reference)))


def import_libraries(modules: Iterable[str]) -> None:
    """Import libraries before steps run concurrently. dlt fails on a partially imported one in `sys.modules`."""
    module_names = dict.fromkeys(modules)
    if "pyarrow" in module_names and any("dlt" in name for name in module_names):
        # Arrow imports pandas, where it is installed, the first time that it converts a Python value.
        module_names["pandas"] = None
    for name in module_names:
        with suppress(ImportError):
            importlib.import_module(name)


def format_user_error(error: BaseException) -> str:
    """Return the exception with only the frames that are the user's own."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_PACKAGE_DIRECTORY, sys.prefix, sys.base_prefix, "<"))
    ]
    stack = "".join(traceback.format_list(frames)).replace(f"{Path.cwd()}/", "")
    return f"{''.join(traceback.format_exception_only(error)).strip()}\n{stack}".rstrip()


def call_redacted[R](function: Callable[[], R]) -> R:
    """Call user code outside a step, such as a sensor, with its output and its error redacted."""
    try:
        with redact_output():
            return function()
    except Exception as error:
        message = redact_text(str(error) if isinstance(error, OdpError) else format_user_error(error))
    # Raised outside the handler, so that the original error is not its context.
    raise OdpError(message)


@contextmanager
def wrap_user_errors() -> Iterator[None]:
    try:
        yield
    except OdpError:
        raise
    except (Exception, SystemExit) as error:
        raise OdpError(format_user_error(error)) from error
