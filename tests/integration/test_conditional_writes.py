"""Atomic file creation against each response that S3 stores give to a conditional write."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from odp.storage import directories
from odp.storage.directories import Directory
from odp.storage.filesystems import create_catalog_filesystem

ERROR_CODES = {403: "AccessDenied", 409: "ConditionalRequestConflict", 412: "PreconditionFailed"}


class ScriptedStore(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        assert self.headers["If-None-Match"] == "*"
        status = self.server.statuses.pop(0)
        self.send_body(status, f"<Error><Code>{ERROR_CODES[status]}</Code></Error>".encode() if status != 200 else b"")

    def do_GET(self):
        self.send_body(200, b"theirs")

    do_HEAD = do_GET

    def send_body(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


@pytest.fixture
def store():
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedStore) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def create_entry(store, statuses):
    store.statuses = list(statuses)
    options = {
        "aws_endpoint_url": f"http://127.0.0.1:{store.server_port}",
        "aws_region": "us-east-1",
        "aws_access_key_id": "dummy-id",
        "aws_secret_access_key": "dummy-secret",
    }
    directory = Directory("s3://bucket/journal", options, create_catalog_filesystem("s3://bucket", options))
    return directory.create_file("1.json", b"ours")


@pytest.mark.parametrize(("statuses", "is_created"), [([409, 409, 200], True), ([409, 412], False)])
def test_conflict_is_retried(store, statuses, is_created):
    assert (create_entry(store, statuses), store.statuses) == (is_created, [])


@pytest.mark.parametrize(("statuses", "message"), [([409, 409], "ConditionalRequestConflict"), ([403], "AccessDenied")])
def test_persistent_error_is_raised(store, monkeypatch, statuses, message):
    monkeypatch.setattr(directories, "MAX_CREATE_ATTEMPTS", 2)

    with pytest.raises(OSError, match=message):
        create_entry(store, statuses)
    assert store.statuses == []
