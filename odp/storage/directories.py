"""A directory on a disk or in an object store, with atomic file creation."""

import os
import random
import shutil
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

MAX_CREATE_ATTEMPTS = 8


class Directory:
    def __init__(self, uri: str, options: Mapping[str, str], fs: Any) -> None:
        self.uri = uri.removeprefix("file://").rstrip("/")
        self.options = dict(options)
        self.fs = fs
        self.is_local = "://" not in self.uri

    def get_path(self, name: str = "") -> str:
        return f"{self.uri}/{name}" if name else self.uri

    def list_names(self, subdirectory: str = "") -> list[str]:
        try:
            paths = self.fs.ls(self.get_path(subdirectory), detail=False)
        except FileNotFoundError, NotADirectoryError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def read_file(self, name: str) -> bytes:
        return bytes(self.fs.cat_file(self.get_path(name)))

    def create_file(self, name: str, content: bytes) -> bool:
        """Write a file atomically unless it exists. Return whether it now holds `content`."""
        try:
            if self.is_local:
                _create_local_file(Path(self.get_path(name)), content)
            else:
                _create_remote_file(self.fs, self.get_path(name), content)
        except FileExistsError:
            # A request that the client retried fails on the file that its first attempt created.
            return self.read_file(name) == content
        return True

    def upload_file(self, source: Path, name: str) -> None:
        if self.is_local:
            target = Path(self.get_path(name))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, target)
            with target.open("rb") as file:
                os.fsync(file.fileno())
        else:
            self.fs.put_file(str(source), self.get_path(name))

    def rename_file(self, old_name: str, new_name: str) -> None:
        if self.is_local:
            os.rename(self.get_path(old_name), self.get_path(new_name))
        else:
            self.fs.cp_file(self.get_path(old_name), self.get_path(new_name))
            self.remove_file(old_name)

    def remove_file(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.get_path(name))


def _create_local_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.link(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _create_remote_file(fs: Any, path: str, content: bytes) -> None:
    for attempt_number in range(1, MAX_CREATE_ATTEMPTS + 1):
        try:
            fs.pipe_file(path, content, mode="create")
            return
        except OSError as error:
            status = _get_s3_status(error)
            # s3fs raises FileExistsError only if the response names the failed condition, which not all stores do.
            if status == HTTPStatus.PRECONDITION_FAILED:
                raise FileExistsError(path) from error
            # S3 returns 409 while another conditional write to the key is in progress. Either write may yet fail.
            if status != HTTPStatus.CONFLICT or attempt_number == MAX_CREATE_ATTEMPTS:
                raise
        time.sleep(random.uniform(0, 0.025 * 2**attempt_number))


def _get_s3_status(error: OSError) -> int | None:
    """Return the HTTP status of the botocore error that s3fs translated to `error`, if there is one."""
    response = getattr(error.__cause__, "response", None)
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
