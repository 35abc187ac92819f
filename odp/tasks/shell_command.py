import os
import signal
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from pydantic import Field

from odp.runtime import secrets
from odp.runtime.errors import OdpError
from odp.tasks.base import BaseTask, odp_task
from odp.tasks.shell_templates import render_shell

if TYPE_CHECKING:
    from subprocess import Popen

_LINES_IN_ERROR = 10
_MAX_LINE = 10_000
# Reads a process group id, then kills the group unless a second line arrives. The pipe closes however odp ends.
_WATCHDOG_SCRIPT = 'read group && { read _ || kill -s KILL -- "-$group"; }'
# Sends its own id to the watchdog, so that the command never runs unwatched.
_LAUNCH_SCRIPT = 'echo $$ >&0 && exec /bin/sh -c "$1" < /dev/null'


def _read_lines(output: IO[str]) -> Iterator[str]:
    """Yield each line without its newline, split after about `_MAX_LINE` characters and never inside a secret."""
    buffer = ""
    while chunk := output.readline(_MAX_LINE):
        buffer += chunk
        while len(buffer) > _MAX_LINE + secrets.get_lookahead_length():
            yield (piece := secrets.truncate_text(buffer, _MAX_LINE))
            buffer = buffer[len(piece) :]
        if buffer.endswith("\n"):
            yield buffer[:-1]
            buffer = ""
    if buffer:
        yield buffer


@contextmanager
def _start_process(command: str, directory: Path, environment: Mapping[str, str]) -> Iterator[Popen[str]]:
    """Start `command` in a new process group, which is killed if the block or this process ends before the command."""
    from subprocess import DEVNULL, PIPE, STDOUT, Popen

    with Popen(
        ["/bin/sh", "-c", _WATCHDOG_SCRIPT], 0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
    ) as watchdog:
        assert watchdog.stdin
        process = Popen(
            ["/bin/sh", "-c", _LAUNCH_SCRIPT, "sh", command],
            cwd=directory,
            env=environment,
            stdin=watchdog.stdin,
            stdout=PIPE,
            stderr=STDOUT,
            errors="replace",
            start_new_session=True,
        )
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            with suppress(BrokenPipeError):
                watchdog.stdin.write(b"\n")


@odp_task("shell_command", compute_kind="shell")
class ShellCommand(BaseTask):
    """A command for `/bin/sh`. Its checks run afterwards, and a failure blocks downstream assets."""

    code_params = ("command",)

    command: str = Field(description="The command. Templates reach it as values, never as code.")
    env_vars: dict[str, str] | None = Field(None, description="Variables to add to its environment.")
    working_dir: str | None = Field(None, description="Where it runs. Default: the project's root.")
    timeout: float = Field(3600, gt=0, description="Seconds after which it is killed, with all that it started.")

    def run(self) -> dict[str, Any]:
        import subprocess

        step = self._step
        command, values = render_shell(self.command, step.lookup)
        directory = step.settings.path(self.working_dir or ".")
        if not directory.is_dir():
            raise OdpError(f"working_dir {step.settings.format_path(directory)} does not exist.")
        step.release()
        last_lines: deque[str] = deque(maxlen=_LINES_IN_ERROR)
        log_errors: list[Exception] = []

        def forward_output(output: IO[str]) -> None:
            with output:
                for line in _read_lines(output):
                    last_lines.append(line)
                    try:
                        if not log_errors:
                            step.log(line)
                    except Exception as error:
                        # The pipe must still be drained, or the command would block or receive SIGPIPE.
                        log_errors.append(error)

        with _start_process(command, directory, os.environ | (self.env_vars or {}) | values) as process:
            reader = threading.Thread(target=forward_output, args=[process.stdout], daemon=True)
            reader.start()
            try:
                code = process.wait(self.timeout)
                failure = code and f"the command exited with status {code}"
            except subprocess.TimeoutExpired:
                failure = f"the command was killed after its timeout of {self.timeout:g} s"
        # A background process of the command may keep the pipe open indefinitely.
        reader.join(5)
        if log_errors:
            raise log_errors[0]
        if failure:
            raise OdpError("\n".join([f"{failure}.", *last_lines]))
        return {"command": self.command, "return_code": 0}
