"""Real servers on loopback, for as long as the tests need them."""

import base64
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

TOOLS = Path(__file__).parents[1] / ".tools"
AZURE_ACCOUNT, AZURE_KEY = "odptest", base64.b64encode(b"dummy key for the emulator").decode()


def require_dependency(result, reason):
    if not result:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, description, timeout=180):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.2)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_server(command, port=None, **options):
    output_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    process = subprocess.Popen([str(part) for part in command], start_new_session=True, **output_options | options)
    try:
        if port:
            wait_until(lambda: process.poll() is not None or is_listening(port), command[0])
            assert process.poll() is None, f"{command[0]} stopped"
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def serve_postgres():
    result = [*filter(None, [shutil.which("initdb")]), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    programs = Path(require_dependency(result, "PostgreSQL is not installed")[-1]).parent
    with tempfile.TemporaryDirectory() as directory:
        # PostgreSQL will not run as root.
        user = {"user": "nobody", "cwd": directory} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(directory, "nobody")
        create = [programs / "initdb", "-D", f"{directory}/data", "-U", "odp", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **user)
        port = find_free_port()
        with run_server(
            [programs / "postgres", "-D", f"{directory}/data", "-h", "127.0.0.1", "-p", port, "-k", directory, "-F"],
            port,
            **user,
        ):
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "odp"]
            wait_until(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")
            yield port


def serve_redis(directory):
    program, port = require_dependency(shutil.which("redis-server"), "Redis is not installed"), find_free_port()
    with run_server([program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", directory], port):
        yield f"redis://127.0.0.1:{port}/0"


def serve_s3():
    with run_server([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", (port := find_free_port())], port):
        yield f"http://127.0.0.1:{port}"


def serve_azurite(directory):
    program = require_dependency(
        shutil.which("azurite-blob", path=f"{TOOLS}/node_modules/.bin:{os.environ['PATH']}"), "Azurite is not installed"
    )
    options = [
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        (port := find_free_port()),
        "--disableTelemetry",
        "--skipApiVersionCheck",
    ]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    with run_server([program, *options, "--silent", "--inMemoryPersistence"], port, env=environment, cwd=directory):
        yield f"http://127.0.0.1:{port}/{AZURE_ACCOUNT}"


class Api(ThreadingHTTPServer):
    """Serves `routes`: by path, a JSON body or a function from the query to a body or (status, headers, body).

    For a POST, the function's argument includes the fields of the JSON body.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.routes, self.requests, self.posts = f"http://127.0.0.1:{self.server_port}", {}, [], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.requests.append((url.path, query, dict(self.headers)))
        reply = self.server.routes.get(url.path, (404, {}, {"error": "no such page"}))
        reply = reply(query) if callable(reply) else reply
        self.send_reply(*(reply if isinstance(reply, tuple) else (200, {}, reply)))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append(body)
        url = urlsplit(self.path)
        reply = self.server.routes.get(url.path, {})
        reply = reply(dict(parse_qsl(url.query)) | body) if callable(reply) else reply
        self.send_reply(*(reply if isinstance(reply, tuple) else (200, {}, reply)))

    def send_reply(self, status, headers, body):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
