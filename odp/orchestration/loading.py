"""Compiles a project with Dagster's selection syntax and the built-in sensors. It does not import Dagster."""

from pathlib import Path

from odp.compiler.manifest import Manifest, compile_project
from odp.orchestration import sensors  # noqa: F401 - registers file_sensor
from odp.orchestration.selection import Selector


def load_manifest(config_dir: Path) -> Manifest:
    return compile_project(config_dir, lambda project: Selector(project).select_assets)
