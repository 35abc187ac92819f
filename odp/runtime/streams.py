"""Wrappers for standard output, standard error and logging."""

import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, BinaryIO, TextIO, cast

from odp.runtime.secrets import redact_text


class _TransformingBuffer:
    """The binary layer of a text stream. Bytes that are not UTF-8 pass through unchanged."""

    def __init__(self, buffer: BinaryIO, transform: Callable[[str], str]) -> None:
        self._buffer, self._transform = buffer, transform

    def __getattr__(self, name: str) -> Any:
        return getattr(self._buffer, name)

    def write(self, content: bytes) -> int:
        text = self._transform(str(content, "utf-8", "surrogateescape"))
        self._buffer.write(text.encode("utf-8", "surrogateescape"))
        return len(content)

    def writelines(self, lines: Iterable[bytes]) -> None:
        self.write(b"".join(lines))


class PipeSafeStream:
    """A text stream that discards its output once the reader has closed the pipe, and raises nothing."""

    def __init__(self, stream: TextIO, transform: Callable[[str], str] | None = None) -> None:
        self._stream, self._transform = stream, transform
        self.is_pipe_closed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> BinaryIO:
        buffer = self._stream.buffer
        return cast(BinaryIO, _TransformingBuffer(buffer, self._transform)) if self._transform else buffer

    def write(self, text: str) -> int:
        try:
            self._stream.write(self._transform(text) if self._transform and isinstance(text, str) else text)
        except BrokenPipeError:
            self._redirect_to_null_device()
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            self._redirect_to_null_device()

    def _redirect_to_null_device(self) -> None:
        self.is_pipe_closed = True
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), self._stream.fileno())


@contextmanager
def wrap_standard_streams(transform: Callable[[str], str] | None = None) -> Iterator[None]:
    """Replace `sys.stdout` and `sys.stderr` with `PipeSafeStream`s that write `transform(text)`."""
    stdout, stderr = (cast(TextIO, PipeSafeStream(stream, transform)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


@contextmanager
def _redact_log_records() -> Iterator[None]:
    create_record = logging.getLogRecordFactory()

    def create_redacted_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = create_record(*args, **kwargs)
        try:
            text = record.getMessage()
        except Exception:
            # The handler reports invalid format arguments on standard error.
            return record
        if record.exc_info and record.exc_info[1]:
            text += "\n" + "".join(traceback.format_exception(record.exc_info[1])).rstrip()
        if (redacted := redact_text(text)) != text:
            record.msg, record.args, record.exc_info = redacted, (), None
        return record

    logging.setLogRecordFactory(create_redacted_record)
    try:
        yield
    finally:
        logging.setLogRecordFactory(create_record)


_lock = threading.Lock()
_installed_wrappers = ExitStack()
_active_count = 0


@contextmanager
def redact_output() -> Iterator[None]:
    """Redact what Python code prints or logs. Concurrent steps share the wrappers, and the last one removes them."""
    global _active_count
    with _lock:
        if not _active_count:
            _installed_wrappers.enter_context(wrap_standard_streams(redact_text))
            _installed_wrappers.enter_context(_redact_log_records())
        _active_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_count -= 1
            if not _active_count:
                _installed_wrappers.close()
