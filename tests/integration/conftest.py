import json

import pytest

from odp.testing import Project


@pytest.fixture(params=[None, {"type": "local", "root": "lake"}], ids=["duckdb", "delta"])
def stored_project(request, tmp_path):
    """A project on the DuckDB file, and one on a Delta catalog."""
    return Project(tmp_path / "project", request.param)


@pytest.fixture
def harvest(project):
    """Runs `raw/items` from a dlt resource with the given decorator arguments and signature, on a batch of rows."""

    def run_harvest(rows, hints="", signature="", body="yield ROWS", arguments=(), **params):
        project.write_file("batch.json", json.dumps(rows))
        project.write_file(
            "feed.py",
            "import json, decimal, dlt, pyarrow\nROWS = json.load(open('batch.json'))\n"
            f"@dlt.resource({hints})\ndef items({signature}):\n    {body}\n",
        )
        project.add_asset("raw/items", "dlt", source_module="feed.items", **params)
        return project.run_assets(*arguments)

    return run_harvest
