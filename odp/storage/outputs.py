"""Atomic replacement of an asset's output file or directory."""

import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from odp.config.settings import Settings
from odp.runtime.secrets import redact_text
from odp.storage.filesystems import create_data_filesystem, wrap_remote_errors


@contextmanager
def create_staging_path(uri: str, get_temporary_directory: Callable[[], Path]) -> Iterator[Path]:
    """Yield a hidden path for an output, on the same device as a local `uri`, and delete what is left there."""
    directory = get_temporary_directory()
    if "://" not in uri:
        Path(uri).parent.mkdir(parents=True, exist_ok=True)
        if Path(uri).parent.stat().st_dev != directory.stat().st_dev:
            directory = Path(uri).parent
    path = directory / f".odp-{uuid.uuid4().hex}"
    try:
        yield path
    finally:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def list_directory(uri: str, settings: Settings) -> list[str]:
    """Return the relative path of each file and symbolic link below a directory, hidden ones included."""
    if "://" not in uri:
        return sorted(str((parent / name).relative_to(uri)) for parent, _, names in Path(uri).walk() for name in names)
    fs = create_data_filesystem(uri, settings)
    with wrap_remote_errors(redact_text(uri)):
        prefix = f"{fs.unstrip_protocol(uri).rstrip('/')}/"
        return sorted(fs.unstrip_protocol(path).removeprefix(prefix) for path in fs.find(uri) if path[-1] != "/")


def replace_file(path: Path, uri: str, settings: Settings) -> None:
    if "://" in uri:
        with wrap_remote_errors(redact_text(uri)):
            create_data_filesystem(uri, settings).put_file(str(path), uri)
        return
    with path.open("rb") as file:
        os.fsync(file.fileno())
    os.replace(path, uri)


def replace_directory(path: Path, uri: str, settings: Settings, owned_paths: Collection[str]) -> None:
    """Publish the files of `path` at `uri`. Of the other files there, delete only those in `owned_paths`."""
    new_paths, owned = list_directory(str(path), settings), set(owned_paths)
    other_paths = set(list_directory(uri, settings)).difference(new_paths)
    if "://" in uri:
        fs = create_data_filesystem(uri, settings)
        with wrap_remote_errors(redact_text(uri)):
            for name in new_paths:
                fs.put_file(str(path / name), f"{uri.rstrip('/')}/{name}")
            for name in other_paths & owned:
                fs.rm_file(f"{uri.rstrip('/')}/{name}")
    elif other_paths - owned:
        # Swapping the directory would put files that are not odp's at risk, so each file is replaced on its own.
        for name in new_paths:
            Path(uri, name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(path / name, Path(uri, name))
        for name in other_paths & owned:
            Path(uri, name).unlink()
    elif os.path.isdir(uri):
        os.rename(directory := os.path.realpath(uri), old_path := path.with_name(f"{path.name}-old"))
        os.rename(path, directory)
        shutil.rmtree(old_path)
    else:
        os.replace(path, uri)
