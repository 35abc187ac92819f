"""Temporary directories. The next process deletes those that a killed process left."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# A directory is locked just after its creation, so an unlocked one is deleted only at this age.
_GRACE_SECONDS = 10


@contextmanager
def create_temporary_directory(home: Path) -> Iterator[Path]:
    parent = home / "work"
    parent.mkdir(parents=True, exist_ok=True)
    for sibling in parent.iterdir():
        with suppress(OSError), _lock_directory(sibling):
            if sibling.stat().st_mtime < time.time() - _GRACE_SECONDS:
                shutil.rmtree(sibling)
    directory = Path(tempfile.mkdtemp(dir=parent))
    with _lock_directory(directory, wait=True):
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _lock_directory(directory: Path, *, wait: bool = False) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
