"""Resolves the relative paths in SQL from the project's root when a host process has another working directory."""

import os
from itertools import pairwise
from pathlib import Path

import duckdb

from odp.compiler.project import Asset
from odp.config.settings import Settings
from odp.runtime.errors import OdpError
from odp.sql.identifiers import quote_literal


def set_search_path(connection: duckdb.DuckDBPyConnection, asset: Asset, settings: Settings) -> None:
    """Make `connection` read relative paths from the root."""
    if Path.cwd() == settings.root:
        return
    # DuckDB tries the working directory before `file_search_path`.
    for path in asset.io.files_read if asset.io.sql else ():
        name = settings.format_path(path)
        if name != path and path not in (asset.io.sql or "") and os.path.isfile(name):
            raise OdpError(
                f"{name} exists in the working directory {Path.cwd()}, and DuckDB would read it instead of {path}. "
                "Use an absolute path, or start the host process in the project's root."
            )
    connection.execute(f"SET file_search_path = {quote_literal(str(settings.root))}")


def resolve_copy_target(statement: str, settings: Settings) -> str:
    """Return `statement` with an absolute path after `COPY … TO`, to which `file_search_path` does not apply."""
    if Path.cwd() == settings.root:
        return statement
    # Token offsets count bytes.
    source = statement.encode()
    offsets = [offset for offset, _ in duckdb.tokenize(statement)]
    tokens = [source[start:end] for start, end in pairwise([*offsets, len(source)])]
    if not tokens or tokens[0][:4].upper() != b"COPY":
        return statement
    depth = 0
    for offset, (previous, token) in zip(offsets[1:], pairwise(tokens), strict=True):
        depth += {b"(": 1, b")": -1}.get(previous[:1], 0)
        is_target = depth == 0 and previous.split()[0].upper() == b"TO" and token.startswith(b"'")
        if is_target and not token.startswith((b"'/", b"'~")) and b"://" not in token:
            prefix = quote_literal(f"{settings.root}/")[:-1]
            return source[:offset].decode() + prefix + source[offset + 1 :].decode()
    return statement
