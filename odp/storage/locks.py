"""Inspects POSIX record locks, which DuckDB takes on a database file."""

import fcntl
import os
import struct
import sys
from pathlib import Path


def find_lock_owner(path: Path, *, is_shared: bool) -> int | None:
    """Return the PID of a process whose lock on `path` conflicts with a shared or an exclusive lock, or None.

    The caller must hold no lock on `path`: closing any descriptor of a file releases the process's locks on it.
    """
    if sys.platform == "linux":
        layout, fields = "hhqqi4x", ("type", "whence", "start", "length", "pid")
    else:
        layout, fields = "qqihh", ("start", "length", "pid", "type", "whence")
    request = dict.fromkeys(fields, 0) | {"type": fcntl.F_RDLCK if is_shared else fcntl.F_WRLCK, "whence": os.SEEK_SET}
    try:
        with path.open("rb") as file:
            response = fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(layout, *request.values()))
    except OSError:
        return None
    lock = dict(zip(fields, struct.unpack(layout, response), strict=True))
    return None if lock["type"] == fcntl.F_UNLCK else int(lock["pid"])
