"""Column names as dlt normalizes them, except that letters outside ASCII are kept."""

import re
from collections.abc import Iterable

from odp.runtime.errors import OdpError

_SYMBOLS = str.maketrans("+-*@|", "x_xal")


def to_snake_case(name: str) -> str:
    text = re.sub(r"\W+", "_", name.strip().translate(_SYMBOLS))
    text = re.sub("([a-z0-9])([A-Z])", r"\1_\2", re.sub("([^_])([A-Z][a-z]+)", r"\1_\2", text)).lower()
    text = f"_{text}" if text[:1].isdigit() else text
    stripped = text.rstrip("_")
    return re.sub("__+", "_", stripped + "x" * (len(text) - len(stripped))) or "_empty"


def format_column_name(path: Iterable[str | None]) -> str:
    return "__".join(to_snake_case(key) for key in path if key is not None) or "value"


def to_column_name(name: str) -> str:
    """Return the column for a field, which a setting may name as in the source or as in the table."""
    return format_column_name(re.split(r"\.|(?<=[^_])__(?=[^_])", name))


def find_source_name(name: str, names: list[str]) -> str | None:
    return (
        name if name in names else next((other for other in names if to_snake_case(other) == to_snake_case(name)), None)
    )


def list_distinct_names(paths: Iterable[tuple[str | None, ...]]) -> list[str]:
    named: dict[str, str] = {}
    for path in paths:
        name, field = format_column_name(path), ".".join(filter(None, path))
        if named.setdefault(name, field) != field:
            raise OdpError(
                f"the fields {named[name]} and {field} would both be the column {name}. "
                f"Rename one with a map transform."
            )
    return list(named)
