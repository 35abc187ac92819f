"""Runs a project in a child process that records the fault-injection points it reaches, and can die at one."""

import multiprocessing
import os
import signal
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from odp.catalogs.fault_points import FaultPoint, fault_handlers
from odp.cli.main import main
from odp.testing.project import CommandResult, Project

_TIMEOUT_SECONDS = 600
# The fork server imports these once, which saves each child several seconds. It skips one that is not installed.
_PRELOADED_MODULES = [
    __name__,
    "odp.cli.run",
    "odp.orchestration.runner",
    "odp.tasks.dlt.harvest",
    "pyarrow.parquet",
    "deltalake",
    "s3fs",
    "adlfs",
]


class ForkedRun:
    """`odp run`. With `kill_index`, the process gets SIGKILL at the fault-injection point with that index."""

    def __init__(self, project: Project, *arguments: str, kill_index: int | None = None) -> None:
        self._output_directory = project.root.parent / f"run-{uuid.uuid4().hex}"
        self._output_directory.mkdir()
        for name in ("stdout", "stderr", "points"):
            (self._output_directory / name).touch()
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED_MODULES)
        self._process = context.Process(
            target=_run_child, args=(project.root, arguments, dict(os.environ), self._output_directory, kill_index)
        )
        self._process.start()

    def wait_for_result(self) -> CommandResult:
        self._process.join(_TIMEOUT_SECONDS)
        if (exit_code := self._process.exitcode) is None:
            self._process.kill()
            raise TimeoutError(f"odp run did not exit within {_TIMEOUT_SECONDS} s.")
        return CommandResult(exit_code, *((self._output_directory / name).read_text() for name in ("stdout", "stderr")))

    @property
    def reached_points(self) -> list[FaultPoint]:
        return [FaultPoint(name) for name in (self._output_directory / "points").read_text().split()]


def _run_child(
    root: Path, arguments: Sequence[str], environment: Mapping[str, str], output_directory: Path, kill_index: int | None
) -> None:
    os.chdir(root)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(output_directory / name, os.O_WRONLY), descriptor)
    points: list[FaultPoint] = []

    def handle_fault_point(point: FaultPoint) -> None:
        points.append(point)
        (output_directory / "points").write_text(" ".join(points))
        if len(points) - 1 == kill_index:
            os.kill(os.getpid(), signal.SIGKILL)

    fault_handlers.append(handle_fault_point)
    sys.exit(main(["run", *arguments]))
