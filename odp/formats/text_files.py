"""Decompression and decoding of data files, and access to the start and end of a text file."""

import gzip
import os
import shutil
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path

from odp.runtime.errors import OdpError

HEAD_CHARACTERS = 250_000

type DirectoryFactory = Callable[[], Path]


def decompress_file(name: str, path: Path, get_temp_directory: DirectoryFactory) -> Path:
    """Return `path`, or a decompressed copy of a .gz file. DuckDB's own gzip reader does not verify the checksum."""
    if path.suffix.lower() != ".gz":
        return path
    copy = get_temp_directory() / uuid.uuid4().hex
    try:
        with gzip.open(path) as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise OdpError(f"{name} is truncated or is not a valid gzip file: {error}.") from error
    return copy


def create_encoding_error(name: str, path: Path, encoding: str) -> OdpError:
    with path.open(encoding=encoding, errors="replace") as text:
        line = next((number for number, content in enumerate(text, 1) if "\ufffd" in content or "\0" in content), 1)
    return OdpError(f"{name}: line {line} is not {encoding} text. Set encoding, for example to cp1252 or utf-16.")


def convert_to_utf8(name: str, path: Path, encoding: str, get_temp_directory: DirectoryFactory) -> Path:
    if encoding in ("utf-8", "utf-8-sig"):
        return path
    copy = get_temp_directory() / uuid.uuid4().hex
    try:
        with path.open(encoding=encoding, newline="") as source, copy.open("w", encoding="utf-8", newline="") as target:
            shutil.copyfileobj(source, target)
    except UnicodeError as error:
        raise create_encoding_error(name, path, encoding) from error
    return copy


def read_head(name: str, path: Path) -> str:
    """Return the first `HEAD_CHARACTERS` characters of a UTF-8 file. Raise if it is blank or is not text."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as text:
            head = text.read(HEAD_CHARACTERS)
    except UnicodeDecodeError as error:
        raise create_encoding_error(name, path, "utf-8") from error
    if "\0" in head[:1000]:
        raise create_encoding_error(name, path, "utf-8")
    if not head.strip():
        raise OdpError(f"{name} is empty. A file with no rows still needs its header.")
    return head


def read_tail(path: Path, size: int) -> bytes:
    """Return up to `size` bytes from the end of the file, not counting trailing whitespace."""
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END)
        while end:
            start = file.seek(max(end - size, 0))
            block = file.read(end - start)
            if not block[-1:].isspace():
                return block
            end = start + len(block.rstrip())
    return b""


def find_last_line(path: Path) -> int:
    """Return the number of the last line that is not blank."""
    with path.open(encoding="utf-8", errors="replace") as text:
        return max((number for number, content in enumerate(text, 1) if content.strip()), default=1)
