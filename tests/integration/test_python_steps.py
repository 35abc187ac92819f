import json
import shutil
from decimal import Decimal

import pytest
from servers import require_dependency


def add_python_step(project, source, **params):
    project.write_file("work.py", source)
    project.add_asset("result", "python", function="work:run", **params)
    return project.run_assets()


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("arrow", "rows.slice(1)"),
        ("polars", "rows.filter(rows['id'] > 1)"),
        ("polars_lazy", "rows.tail(1)"),
        ("pandas", "rows[rows.id > 1].set_index('id')"),
        ("duckdb", "rows.filter('id > 1')"),
        ("spark", "rows.where('id > 1')"),
    ],
)
def test_frames_from_assets_and_files(project, kind, body):
    require_dependency(kind != "spark" or shutil.which("java"), "Spark needs Java")
    project.write_file("in.csv", "id;code;price\n1;007;1,50\n2;008;2,25\n3;;\n")
    project.add_transform("t", "SELECT * FROM source WHERE id < 3")
    project.add_asset("source", "file_to_duckdb", source_file_uri="in.csv")
    inputs = {"rows": {"asset": "t", "as": kind}, "file": {"path": "in.csv", "as": kind, "required_columns": ["price"]}}
    project.write_file("work.py", f"def run(rows, file):\n    assert type(rows) is type(file)\n    return {body}")
    project.add_asset("result", "python", function="work:run", inputs=inputs)
    project.wait_for_command(project.start_command("run")).assert_success()

    assert project.fetch_records("FROM result") == [{"id": 2, "code": "008", "price": Decimal("2.25")}]


def test_other_inputs(project):
    project.write_file("rules.json", '\ufeff{"limit": "3"}')
    for name in "ab":
        project.write_file(f"scans/{name}.tif", name)
    add_python_step(
        project,
        """
        from pydantic import BaseModel
        class Rules(BaseModel):
            limit: int
        def run(rules, raw, lazy, paths, directory, factor):
            return {"limit": rules.limit * factor, "raw": raw, "lazy": [len(lazy), *map(bytes.decode, lazy)],
                    "paths": [path.name for path in paths], "directory": len(list(directory.iterdir()))}
    """,
        arguments={"factor": 2},
        output={"path": "out/summary.json"},
        inputs={
            "rules": {"path": "rules.json", "as": "json", "schema": "work:Rules"},
            "raw": {"path": "rules.json", "as": "json"},
            "lazy": {"path": "scans/*.tif", "as": "bytes", "many": "lazy"},
            "paths": {"path": "scans/*.tif", "as": "path", "many": "list"},
            "directory": {"path": "scans", "as": "directory"},
        },
    ).assert_success()

    assert json.loads((project.root / "out/summary.json").read_text()) == {
        "limit": 6,
        "raw": {"limit": "3"},
        "lazy": [2, "a", "b"],
        "paths": ["a.tif", "b.tif"],
        "directory": 2,
    }
    assert project.run_command("list").out.endswith("files/rules_json, files/scans/_tif, files/scans\n")


@pytest.mark.parametrize("is_remote", [False, True])
def test_file_outputs_are_dependencies_on_a_disk_or_in_a_bucket(project, request, is_remote):
    if is_remote:
        options = {"endpoint_url": request.getfixturevalue("s3_endpoint")}
        project.config["resources"] = [
            {
                "resource_kind": "storage",
                "params": {"base": request.getfixturevalue("bucket")[0], "storage_options": options},
            }
        ]
    project.write_file(
        "work.py",
        """
        def read(directory, blob):
            return [{"name": path.name, "blob": blob} for path in directory.iterdir()]
        def fill(into, name):
            (into / name).write_text("x")
        def blob():
            return b"bytes"
    """,
    )
    project.add_asset(
        "read",
        "python",
        function="work:read",
        inputs={"directory": {"path": "pages", "as": "directory"}, "blob": {"asset": "blob", "as": "bytes"}},
    )
    project.add_asset("blob", "python", function="work:blob", output={"path": "blob.bin"})
    for name in ("old", "new"):
        project.add_asset(
            "fill",
            "python",
            function="work:fill",
            arguments={"name": name},
            output={"path": "pages", "directory": "into"},
        )
        project.run_assets().assert_success()

    assert project.fetch_rows("read") == [("new", "bytes")]


@pytest.mark.parametrize(
    ("checked", "outcomes"), [("rows", [("fail", None)]), (None, [("pass", None), ("fail", None)])]
)
def test_health_checks_block(project, checked, outcomes):
    project.add_values("t", "n", [(1,)])
    source = "def run(rows): return rows\ndef yes(rows): return True\ndef no(rows): return False"
    inputs = {"rows": {"asset": "t", "health_checks": ["work:no" if checked else "work:yes"]}}
    result = add_python_step(project, source, inputs=inputs, health_checks=["work:no"])

    assert (result.statuses["result"], result.outcomes) == ("blocked", outcomes)
    assert "does not exist" in project.run_command("query", "FROM result").err


def test_input_is_the_partition_and_the_result_takes_a_strategy(project):
    project.add_transform("t", "SELECT 1 AS id")
    project.add_partitions("t", "result", values=["a", "b"])
    add_python_step(
        project,
        "def run(rows): return [{'id': 1, 'seen': len(rows)}]",
        inputs={"rows": {"asset": "t"}},
        strategy="merge",
        unique_key="id",
    )
    for _ in range(2):
        project.run_assets("--from", "a", "--to", "b").assert_success()

    assert project.fetch_rows("result") == [(1, 1, "a"), (1, 1, "b")]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "import json\ndef run():\n    json.loads('')",
            'JSONDecodeError: Expecting value: line 1 column 1 (char 0)\n  File "work.py", line 3, in run\n',
        ),
        ("def run(): return 3", "work:run returned int. Return a frame or a list of dicts, or set output."),
        ("def run(needed): pass", "missing 1 required positional argument: 'needed'"),
        ("import nowhere\nrun = 1", "No module named 'nowhere'"),
    ],
)
def test_errors_show_the_users_own_frames(project, source, message):
    error = add_python_step(project, source).get_error("result")

    assert message in error
    assert error.count('File "') <= 1


def test_directory_of_other_files_is_never_replaced(project):
    project.write_file("pages/mine.txt", "keep")

    assert "did not write" in add_python_step(
        project, "def run(into): pass", output={"path": "pages", "directory": "into"}
    ).get_error("result")
    assert (project.root / "pages/mine.txt").exists()
