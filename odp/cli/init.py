"""`odp init`."""

import shlex
import shutil
from argparse import Namespace
from pathlib import Path

from odp.runtime.errors import InvalidCommand, format_list

# The repository's own project. `pyproject.toml` puts the same paths in the wheel.
EXAMPLE_PATHS = ("odp_config", "soda", "steps", "data/input", "dagster.yaml")
_IGNORED = "__pycache__/\n.odp/\n.env\n.tmp_dagster_home*/\ndata/output/\n*.duckdb\n*.duckdb.wal\n"


def init_project(arguments: Namespace) -> None:
    package, target = Path(__file__).parents[1], Path(arguments.directory)
    source = package / "example" if (package / "example").is_dir() else package.parent
    if target.exists() and not target.is_dir():
        raise InvalidCommand(f"{target} is a file. Name a directory.")
    if existing_names := [name for name in EXAMPLE_PATHS if (target / name).exists()]:
        raise InvalidCommand(f"{target} already has {format_list(existing_names)}. Name an empty directory.")
    target.mkdir(parents=True, exist_ok=True)
    for name in EXAMPLE_PATHS:
        if (source / name).is_dir():
            shutil.copytree(
                source / name,
                target / name,
                ignore=shutil.ignore_patterns("__pycache__"),
                copy_function=shutil.copyfile,
            )
        else:
            shutil.copyfile(source / name, target / name)
    if not (target / ".gitignore").exists():
        (target / ".gitignore").write_text(_IGNORED)
    print(f"Wrote the example project. Next:\n\n  cd {shlex.quote(str(target))}\n  odp run\n  dagster dev -m odp")
