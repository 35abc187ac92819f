"""A file of function results, which are found by the content of their arguments.

Arguments can contain secrets, such as SQL with its templates rendered, and results repeat them. Each result is
therefore encrypted with a key derived from its arguments, which are never stored.
"""

import os
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256, shake_256
from importlib.util import find_spec
from pathlib import Path

MAX_ENTRIES = 30_000
_NONCE_LENGTH = 16


class ResultCache:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: dict[bytes, bytes] = {}
        self._is_modified = False

    def read_file(self) -> None:
        self._entries = {}
        with suppress(OSError):
            content = self._path.read_bytes()
            if content[:32] == sha256(_get_code_version() + content[32:]).digest():
                self._entries = pickle.loads(content[32:])
            else:
                # Another version of odp wrote it, possibly with secrets in plain text, or was killed while writing it.
                for stale_path in [self._path, *self._path.parent.glob(f"{self._path.name}.[0-9]*-[0-9]*")]:
                    stale_path.unlink(missing_ok=True)

    def write_file(self) -> None:
        if not self._is_modified:
            return
        self._is_modified = False
        content = pickle.dumps(dict(list(self._entries.items())[-MAX_ENTRIES:]))
        temporary_path = self._path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        # A project in a read-only directory still loads.
        with suppress(OSError):
            self._path.parent.mkdir(exist_ok=True)
            temporary_path.touch(0o600)
            temporary_path.write_bytes(sha256(_get_code_version() + content).digest() + content)
            temporary_path.replace(self._path)

    def get_or_compute[R](self, call: bytes, compute: Callable[[], R]) -> R:
        """Return the stored result of `call`, which names a function and its arguments, or store `compute`'s."""
        key = sha256(call).digest()
        if (stored := self._entries.get(key)) is not None:
            result: R = pickle.loads(_apply_keystream(stored[_NONCE_LENGTH:], stored[:_NONCE_LENGTH] + call))
            return result
        result, nonce = compute(), os.urandom(_NONCE_LENGTH)
        self._entries[key] = nonce + _apply_keystream(pickle.dumps(result), nonce + call)
        self._is_modified = True
        return result


@cache
def _get_code_version() -> bytes:
    """Return a hash that changes with odp's code and with the libraries whose results are cached."""
    files = sorted(Path(__file__).parents[1].glob("*/**/*.py"))
    for library in ("duckdb", "sqlglot", "dagster"):
        if spec := find_spec(library):
            files += map(Path, spec.submodule_search_locations or ())
    return sha256(repr([(status.st_mtime_ns, status.st_size) for status in map(os.stat, files)]).encode()).digest()


def _apply_keystream(data: bytes, key: bytes) -> bytes:
    """Encrypt or decrypt `data`, by XOR with the SHAKE-256 output for `key`."""
    return (int.from_bytes(data) ^ int.from_bytes(shake_256(key).digest(len(data)))).to_bytes(len(data))
