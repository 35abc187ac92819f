"""Downloads over HTTP that detect a truncated body."""

import gzip
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import quote

from odp.runtime.errors import OdpError


def is_http(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def encode_url(uri: str) -> str:
    """Escape the characters that are invalid in an HTTP URL, and keep existing escapes."""
    return quote(uri, safe="%/:?#[]@!$&'()*+,;=") if is_http(uri) else uri


def create_status_error(name: str, status: int, reason: str | None) -> OdpError:
    return OdpError(f"{name} cannot be downloaded: the server returned HTTP {f'{status} {reason or ""}'.strip()}.")


def download_http(fs: Any, uri: str, path: Path, *, name: str, listed_size: int | None) -> None:
    """Download `uri` to `path`, or raise if the body is incomplete. `name` is the file's name in messages."""
    from aiohttp import ClientPayloadError, ClientResponse

    headers: dict[str, str] = {}

    async def check_response(response: ClientResponse) -> None:
        # fsspec accepts any status below 400, including 206 Partial Content.
        if response.status not in (200, 203):
            response.release()
            raise create_status_error(name, response.status, response.reason)
        headers.update({key.lower(): value.lower() for key, value in response.headers.items()})

    truncation_error = OdpError(f"{name} is truncated: the connection closed before the download was complete.")
    request_headers = {"Accept-Encoding": "identity", **fs.kwargs.get("headers", {})}
    try:
        # aiohttp's own decompression accepts a truncated gzip stream.
        fs.get_file(
            encode_url(uri),
            str(path),
            raise_for_status=check_response,
            auto_decompress=False,
            headers=request_headers,
        )
    except ClientPayloadError as error:
        raise truncation_error from error
    encoding = headers.get("content-encoding", "identity")
    if encoding == "identity":
        # Without these headers, the body ends wherever the connection closes.
        is_delimited = "content-length" in headers or "transfer-encoding" in headers
        if not is_delimited and path.stat().st_size < (listed_size or 0):
            raise truncation_error
    elif encoding not in ("gzip", "x-gzip"):
        raise OdpError(f"{name} cannot be downloaded: the Content-Encoding {encoding} is not supported.")
    elif path.suffix != ".gz":
        compressed_path = path.rename(path.with_name(f"{path.name}.gz"))
        try:
            with gzip.open(compressed_path) as source, path.open("wb") as target:
                shutil.copyfileobj(source, target)
        except EOFError as error:
            raise truncation_error from error
