"""Resolves paths, globs and fsspec URIs to files, and downloads remote ones."""

import glob
import gzip
import os
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from odp.config.settings import Settings
from odp.runtime.errors import OdpError
from odp.runtime.secrets import redact_text
from odp.storage.filesystems import create_data_filesystem, wrap_remote_errors
from odp.storage.http import create_status_error, download_http, encode_url, is_http

_REMOTE_VERSION_KEYS = (
    "size",
    "ETag",
    "etag",
    "md5Hash",
    "generation",
    "mtime",
    "LastModified",
    "last_modified",
    "Last-Modified",
)


@dataclass
class SourceFile:
    uri: str
    # The name in messages and in the asset's state.
    name: str
    # Changes whenever the content may have changed.
    version: str
    fs: Any = None
    local: Path | None = None
    # A local file's ctime. A program can restore the mtime after a rewrite, but not this.
    change_time: int = 0
    # The directory names in the data path, without those of the project's root or of the storage base.
    directories: tuple[str, ...] = ()
    # The size in bytes that a remote file was listed with.
    listed_size: int | None = None

    @property
    def strict_version(self) -> str:
        """Return a version that also changes on a same-size rewrite with the old mtime, and on a `chmod`."""
        return f"{self.version}:{self.change_time}"

    @property
    def suffix(self) -> str:
        return get_suffix(self.uri)

    def fetch_local_path(self, get_temporary_directory: Callable[[], Path]) -> Path:
        """Return the local path. A remote file is first downloaded to a temporary directory."""
        if self.local is None:
            is_gzip = _get_lowercase_path(self.uri).endswith(".gz")
            path = get_temporary_directory() / f"{uuid.uuid4().hex}{self.suffix}{'.gz' * is_gzip}"
            with wrap_remote_errors(self.name):
                if is_http(self.uri):
                    download_http(self.fs, self.uri, path, name=self.name, listed_size=self.listed_size)
                else:
                    self.fs.get_file(self.uri, str(path))
            self.local = path
        return self.local


def _get_lowercase_path(uri: str) -> str:
    # `urlsplit` would raise for an unrendered template in the host.
    return (re.sub(r"^\w+://[^/?#]*|[?#].*", "", uri) if is_http(uri) else uri).lower()


def get_suffix(uri: str) -> str:
    return os.path.splitext(_get_lowercase_path(uri).removesuffix(".gz"))[1]


def is_pattern(uri: str) -> bool:
    return glob.has_magic(_get_lowercase_path(uri))


def open_bytes(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def list_files(path: str, settings: Settings, *, is_directory: bool = False) -> list[SourceFile]:
    """Return the files that the data path matches, sorted by name. With `is_directory`, return all files below it."""
    uri = settings.resolve_uri(path)
    if "://" in uri:
        return _list_remote_files(f"{uri.rstrip('/')}/**" if is_directory else uri, settings)
    if is_directory:
        paths = glob.glob(f"{glob.escape(uri)}/**", recursive=True)
    elif os.path.isfile(uri):
        paths = [uri]
    else:
        root = f"{settings.root}{os.sep}"
        paths = glob.glob(glob.escape(root) + uri[len(root) :] if uri.startswith(root) else uri, recursive=True)
    roots = [str(settings.root), settings.resolve_uri("")]
    files = []
    for match in sorted(paths):
        # A spreadsheet application keeps a ~$ lock file next to each open workbook.
        if os.path.isfile(match) and not os.path.basename(match).startswith("~$"):
            status = os.stat(match)
            files.append(
                SourceFile(
                    match,
                    settings.format_path(match),
                    f"{status.st_size}:{status.st_mtime_ns}",
                    local=Path(match),
                    change_time=status.st_ctime_ns,
                    directories=_list_data_directories(match, roots),
                )
            )
    return files


def _list_data_directories(uri: str, roots: list[str]) -> tuple[str, ...]:
    """Return the directory names in `uri` after the longest prefix that it shares with one of `roots`."""
    directories = _split_path(uri)[:-1]
    prefix_length = max(
        len(list(takewhile(lambda pair: pair[0] == pair[1], zip(directories, _split_path(root), strict=False))))
        for root in roots
    )
    return tuple(directories[max(prefix_length, 1) :])


def _split_path(uri: str) -> list[str]:
    """Return the scheme and host, which are empty for a local path, then each segment of the path."""
    if is_http(uri):
        url = urlsplit(uri)
        return [f"{url.scheme}://{url.hostname}", *map(unquote, url.path.split("/")[1:])]
    scheme, separator, path = uri.partition("://")
    return [scheme, *path.split("/")] if separator else uri.split(os.sep)


def _remove_credentials(uri: str) -> str:
    return re.sub(r"(?<=://)[^/@]*@|(?<=[?&])(X-Amz-\w+|sig|se|st|token)=[^&]*&?", "", uri)


def _fetch_remote_info(fs: Any, uri: str) -> dict[str, Any]:
    """Return fsspec's info for each file or directory that `uri` matches, by path."""
    try:
        if is_pattern(uri) and (is_http(uri) or not fs.isfile(uri)):
            return dict(fs.glob(encode_url(uri), detail=True))
        return {uri: fs.info(encode_url(uri))}
    except FileNotFoundError as error:
        if not is_http(uri) or not error.__cause__:
            return {}
        from aiohttp import ClientResponseError

        # fsspec reports every HTTP failure as a missing file.
        if not isinstance(cause := error.__cause__, ClientResponseError):
            raise cause from None
        if cause.status in (404, 410):
            return {}
        raise create_status_error(redact_text(_remove_credentials(uri)), cause.status, cause.message) from None


def _list_remote_files(uri: str, settings: Settings) -> list[SourceFile]:
    fs = create_data_filesystem(uri, settings)
    with wrap_remote_errors(redact_text(_remove_credentials(uri))):
        info_by_path = _fetch_remote_info(fs, uri)
    files = []
    for path, info in sorted(info_by_path.items()):
        file_uri = path if "://" in path else f"{uri.partition('://')[0]}://{path}"
        if info["type"] == "file" and not _split_path(file_uri)[-1].startswith("."):
            version_parts = [str(info[key]) for key in _REMOTE_VERSION_KEYS if info.get(key) is not None]
            # A size alone cannot show that a file is unchanged.
            version = ":".join(version_parts) if len(version_parts) > 1 else uuid.uuid4().hex
            # The state is keyed by this name, so it omits passwords and signatures, which change between runs.
            name = _remove_credentials(file_uri)
            directories = _list_data_directories(file_uri, [settings.resolve_uri("")])
            files.append(SourceFile(file_uri, name, version, fs, directories=directories, listed_size=info.get("size")))
    return files


def find_files(path: str, settings: Settings, *, is_directory: bool = False) -> list[SourceFile]:
    """Return the result of `list_files`, or raise if it is empty."""
    if files := list_files(path, settings, is_directory=is_directory):
        return files
    uri = settings.resolve_uri(path)
    if os.path.isdir(uri):
        hint = " It is a directory: add a pattern such as /*.csv."
    elif is_http(uri) and not is_pattern(uri):
        hint = " The server returned HTTP 404 or 410."
    else:
        hint = "" if "://" in uri else " Relative paths start at the project's root."
    raise OdpError(f"{_remove_credentials(settings.format_path(uri))} matches no file.{hint}")
