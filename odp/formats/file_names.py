"""The internal column that identifies each row's source file."""

from collections.abc import Mapping
from pathlib import Path

from odp.sql import engine
from odp.sql.identifiers import quote_literal

FILE_COLUMN = "_odp_file"


def build_scan_sql(function: str, paths: Mapping[str, Path], *arguments: str) -> str:
    """Return a subquery that calls `function` on `paths`, with each row's key in `paths` as `FILE_COLUMN`."""
    names = ", ".join(f"{quote_literal(str(path))}: {quote_literal(name)}" for name, path in paths.items())
    all_arguments = [
        engine.format_path_list(paths.values()),
        *arguments,
        "hive_partitioning = false",
        f"filename = '{FILE_COLUMN}'",
    ]
    return (
        f"(SELECT * REPLACE (MAP {{{names}}}[{FILE_COLUMN}] AS {FILE_COLUMN}) "
        f"FROM {function}({', '.join(all_arguments)}))"
    )
