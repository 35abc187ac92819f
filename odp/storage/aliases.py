"""One fsspec file system over files of several stores, since DuckDB registers one file system for each protocol."""

from datetime import UTC, datetime
from typing import Any

import fsspec

from odp.storage.directories import Directory


class AliasFileSystem(fsspec.AbstractFileSystem):  # type: ignore[misc]
    protocol = "odp"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[str, tuple[Directory, str, int]] = {}

    def add_file(self, directory: Directory, name: str, size: int) -> str:
        """Return the URI at which this file system serves the file."""
        self._files[alias := str(len(self._files))] = directory, name, size
        return f"{self.protocol}://{alias}"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if (alias := self._strip_protocol(path)) not in self._files:
            raise FileNotFoundError(path)
        return {"name": alias, "size": self._files[alias][2], "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, mode: str = "rb", *_: Any, **__: Any) -> Any:
        directory, name, _size = self._files[self._strip_protocol(path)]
        return directory.fs.open(directory.get_path(name), "rb", block_size=2**20)
