"""Local, S3 and HTTP files, loaded by real runs."""

import gzip
import socketserver
import threading
import tomllib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from odp.testing import Project

CSV = b"id\n1\n2\n"
OK = b"HTTP/1.0 200 OK\r\n"


def load_uri(project, uri, **params):
    project.add_asset("t", "file_to_duckdb", source_file_uri=uri, **params)
    return project.run_assets()


@pytest.fixture
def raw_server():
    """A server that answers each HTTP method with the exact bytes in `responses`, then closes the connection."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            method, target, _ = self.rfile.readline().decode().split()
            while self.rfile.readline().strip():
                pass
            server.targets.append(target)
            self.wfile.write(server.responses.get(method, b"HTTP/1.0 405 Method Not Allowed\r\n\r\n"))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.responses, server.targets = f"http://127.0.0.1:{server.server_address[1]}", {}, []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_http_client_is_a_required_dependency():
    dependencies = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["dependencies"]

    assert any(dependency.startswith("aiohttp") for dependency in dependencies)


@pytest.mark.parametrize(
    ("target", "response"),
    [
        ("/in.csv", OK + b"\r\n" + CSV),
        ("/export?name=a%2Fb%3D&ids[]=1&q=*.json", OK + b"\r\n" + CSV),
        ("/in.jsonl?v=2", OK + b'\r\n{"id": 1}\n{"id": 2}\n'),
        (
            "/in.csv",
            b"HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n7\r\n" + CSV + b"\r\n0\r\n\r\n",
        ),
        ("/in.csv", OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(CSV)),
        ("/in.csv.gz", OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(CSV)),
    ],
    ids=["plain", "query", "json", "chunked", "content encoding", "gzip file"],
)
def test_server_without_head_or_content_length(project, raw_server, target, response):
    raw_server.responses["GET"] = response
    load_uri(project, raw_server.url + target).assert_success()

    assert project.fetch_rows("t") == [(1,), (2,)]
    assert set(raw_server.targets) == {target}


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        ({"GET": OK + b"Content-Length: 7\r\n\r\nid\n1\n"}, "is truncated"),
        ({"GET": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nid\n1\n\r\n"}, "is truncated"),
        ({"HEAD": OK + b"Content-Length: 7\r\n\r\n", "GET": OK + b"\r\nid\n1\n"}, "is truncated"),
        ({"GET": OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(CSV)[:-8]}, "is truncated"),
        ({"GET": b"HTTP/1.0 206 Partial Content\r\n\r\nid\n1\n"}, "returned HTTP 206 Partial Content."),
        ({"GET": b"HTTP/1.0 403 Forbidden\r\n\r\nid\n1\n"}, "returned HTTP 403 Forbidden."),
        ({"GET": b"HTTP/1.0 404 Not Found\r\n\r\nid\n1\n"}, "matches no file. The server returned HTTP 404"),
        ({"HEAD": OK + b"Content-Length: 5\r\n\r\n", "GET": b"HTTP/1.0 500 Error\r\n\r\nid\n1\n"}, "HTTP 500 Error."),
        ({"GET": b"not HTTP\r\n\r\n"}, "cannot be"),
    ],
    ids=["length", "chunked", "head length", "gzip", "206", "403", "404", "500", "protocol"],
)
def test_failed_download_preserves_the_table(project, raw_server, responses, message):
    uri = f"{raw_server.url}/in.csv?token=dummy-signature"
    raw_server.responses = {"GET": OK + b"\r\n" + CSV}
    load_uri(project, uri).assert_success()
    raw_server.responses = responses

    error = load_uri(project, uri).get_error("t")

    assert message in error
    assert "dummy-signature" not in error
    assert project.fetch_rows("t") == [(1,), (2,)]


def test_http_glob_follows_the_links_of_an_index_page(project, api):
    links = b'<a href="a%20b.csv">a</a> <a href="c.csv">c</a> <a href="notes.txt">notes</a>'
    api.routes["/in/"] = (200, {"Content-Type": "text/html"}, links)
    api.routes["/in/a%20b.csv"], api.routes["/in/c.csv"] = CSV, b"id\n3\n"
    load_uri(project, f"{api.url}/in/*.csv").assert_success()

    assert project.fetch_rows("t") == [(1,), (2,), (3,)]


def test_http_uri_with_a_password_and_a_space(project, api):
    api.routes["/K%C3%B6ln%20sales.csv"] = CSV
    load_uri(project, f"{api.url.replace('://', '://ann:dummy@')}/Köln sales.csv", strategy="append").assert_success()

    assert project.fetch_rows("t") == [(1, f"{api.url}/Köln sales.csv"), (2, f"{api.url}/Köln sales.csv")]
    assert {headers["Authorization"] for _, _, headers in api.requests} == {"Basic YW5uOmR1bW15"}


def test_hive_columns_come_only_from_the_data_path(tmp_path):
    project = Project(tmp_path / "env=test" / "project")
    table = pa.table({"region": ["north/east", None], "amount": [1, 2]})
    pq.write_to_dataset(table, project.root / "in", partition_cols=["region"])
    pq.write_to_dataset(table, project.root.parent / "outside", partition_cols=["region"])

    for uri in ("in/*/*.parquet", f"{project.root}/in/**", "../outside/*/*.parquet"):
        load_uri(project, uri).assert_success()

        assert project.fetch_records("FROM t ORDER BY amount") == [
            {"amount": 1, "region": "north/east"},
            {"amount": 2, "region": None},
        ]


def test_hive_columns_are_appended_with_the_source_file(project):
    for month in ("09", "10"):
        project.write_file(f"in/month={month}/a.csv", "id\n1\n")
        load_uri(project, "in/*/*.csv", strategy="append").assert_success()

    assert project.fetch_rows("t", "id, month, _source_file") == [
        (1, "09", "in/month=09/a.csv"),
        (1, "10", "in/month=10/a.csv"),
    ]


def test_remote_hive_columns(project, api, bucket, s3_endpoint):
    api.routes["/city%3DNew%2520York/in.csv"] = CSV
    bucket[1].pipe(f"{bucket[0]}/env=test/in/city=New%20York/a.csv", CSV)
    storage = {"base": f"{bucket[0]}/env=test", "storage_options": {"endpoint_url": s3_endpoint}}
    project.config["resources"] = [{"resource_kind": "storage", "params": storage}]
    project.add_asset("web", "file_to_duckdb", source_file_uri=f"{api.url}/city%3DNew%2520York/in.csv?a=b/c")
    load_uri(project, "in/*/*.csv").assert_success()

    assert project.fetch_rows("web") == project.fetch_rows("t") == [(1, "New York"), (2, "New York")]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
def test_checks_read_an_export_as_it_was_written(project, suffix):
    project.add_transform("t", 'SELECT 5 AS "1", 6 AS k')
    project.add_asset("out", "duckdb_table_to_file", source_table_id="t", destination_file_uri=f"k=7/out.{suffix}")
    project.add_checks("out", ["row_count = 1", "max(k) = 6"])
    project.run_assets().assert_success()

    assert project.run_command("check", "--json", "out").assert_success().outcomes == [("pass", 1), ("pass", 6)]


def test_merge_orders_by_timestamps_with_a_space_before_the_zone(project):
    project.write_file("in.csv", "id,state,changed\n1,old,2026-10-25 02:50:00 +0200\n1,new,2026-10-25 02:10:00 +0100\n")
    load_uri(project, "in.csv", strategy="merge", unique_key="id", updated_at="changed").assert_success()

    assert project.fetch_rows("t", "state") == [("new",)]
