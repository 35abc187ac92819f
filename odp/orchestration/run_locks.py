"""Detects runs whose process was killed. Dagster would keep them as started, and count them against its queue limit.

A run's process holds a lock on a file named by the run id. The operating system releases it when the process ends.
"""

import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster
from filelock import FileLock, Timeout

from odp.config.settings import Settings

# The file of a run that this instance does not have is kept this long, for the instance that has it.
_RETENTION_SECONDS = 30 * 24 * 3600


def _get_directory(settings: Settings) -> Path:
    return settings.home / "run_locks"


@contextmanager
def hold_run_lock(settings: Settings, run_id: str) -> Iterator[None]:
    """Mark the run as alive. After an exception the marker stays, since the run's status may not have been stored."""
    directory = _get_directory(settings)
    marker = directory / f"{run_id}.run"
    if marker.exists():
        # `odp run` took the lock before it started the executor.
        yield
        return
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(marker.with_suffix(".lock"), thread_local=False):
        marker.touch()
        yield
        marker.unlink(missing_ok=True)
    marker.with_suffix(".lock").unlink(missing_ok=True)


def exit_with_parent_process() -> None:
    """End this step's process when the process of its run ends, which `multiprocessing` does not do after a kill."""
    if parent := multiprocessing.parent_process():

        def wait_and_exit() -> None:
            parent.join()
            os._exit(1)

        threading.Thread(target=wait_and_exit, daemon=True).start()


def fail_killed_runs(settings: Settings, instance: dagster.DagsterInstance) -> list[str]:
    """Mark each unfinished run whose process has ended as failed, and return the run ids."""
    run_ids = []
    for marker in _get_directory(settings).glob("*.run"):
        with suppress(Timeout, FileNotFoundError):
            with FileLock(marker.with_suffix(".lock"), timeout=0):
                age = time.time() - marker.stat().st_mtime
                run = instance.get_run_by_id(marker.stem)
                if run and not run.is_finished:
                    instance.report_run_failed(run, "The run's process ended before the run finished.")
                    run_ids.append(run.run_id)
                if run or age > _RETENTION_SECONDS:
                    marker.unlink()
            if not marker.exists():
                marker.with_suffix(".lock").unlink(missing_ok=True)
    return run_ids
