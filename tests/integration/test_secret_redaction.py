"""Secrets reach no output of a run, and redaction changes no result."""

import json
import sqlite3
import zlib
from contextlib import closing

import pytest

import odp
from odp.runtime import secrets
from odp.runtime.errors import InvalidProject

TOKEN = "LEAKa1b2c3d4e5f6"


@pytest.fixture(autouse=True)
def clear_registry():
    secrets.clear_secrets()


def list_leaks(project, *texts):
    """Return the names of the files under `.odp`, and the `texts`, that contain the start of a dummy secret."""
    contents = {text: text.encode() for text in texts}
    for path in (project.root / ".odp").rglob("*"):
        if path.is_file():
            contents[path.name] = path.read_bytes()
    for path in (project.root / ".odp").rglob("runs.db"):
        with closing(sqlite3.connect(path)) as connection:
            snapshots = connection.execute("SELECT snapshot_body FROM snapshots").fetchall()
        contents["snapshots"] = b"".join(zlib.decompress(body) for (body,) in snapshots)
    return [name for name, content in contents.items() if b"LEAK" in content or b"leaka1" in content]


@pytest.mark.parametrize("executor", ["threads", "multiprocess"])
def test_split_truncated_and_escaped_secrets_reach_no_output(project, api, monkeypatch, executor):
    monkeypatch.setenv("PEM", "-----BEGIN KEY-----\nLEAKpem123\n-----END KEY-----")
    monkeypatch.setenv("JWT", "LEAKlong" + "x" * 300)
    monkeypatch.setenv("PW", "LEAKrepr'a\"b")
    monkeypatch.setenv("SALT", TOKEN)
    project.config |= {"webhook": api.url, "execution": {"executor": executor}}
    project.write_file("steps.py", "def look_up(key):\n    return {}[key]\n")
    project.add_asset("lines", "shell_command", command="echo {{env.PEM}}; false")
    project.add_asset("long_line", "shell_command", command="printf '%9995s %s\\n' . {{env.SALT}} | tr -d '\\n'")
    project.add_transform("preview", "SELECT '{{env.JWT}}' AS whole, repeat(' ', 196) || '{{env.SALT}}' AS cut")
    project.add_transform("names", "SELECT md5('{{env.SALT}}' || 'a'), 1 AS id_{{env.SALT}}, {'{{env.SALT}}': 1} AS s")
    project.add_transform("child", "FROM names")
    project.add_transform("samples", "SELECT *, 1 AS id_{{env.SALT}} FROM preview")
    project.add_checks("samples", [{"invalid_count(cut) = 0": {"valid values": ["${PW}"], "name": "not ${SALT}"}}])
    project.add_asset("escaped", "python", function="steps:look_up", arguments={"key": "{{env.PW}}"})
    result = project.wait_for_command(project.start_command("run", "--json"))

    assert result.statuses == {
        **dict.fromkeys(["long_line", "preview", "names", "child"], "published"),
        "lines": "failed",
        "escaped": "failed",
        "samples": "blocked",
    }
    assert result.get_error("escaped").startswith("KeyError: '{{env.PW}}'")
    assert result.json["checks"][0]["name"] == "not {{env.SALT}}"
    assert len(api.posts) == 3
    assert list_leaks(project, result.out, result.err, json.dumps(api.posts)) == []
    assert list_leaks(project, project.run_command("list", "--columns", "child").assert_success().out) == []


def test_dotenv_secret_without_a_template_is_redacted(project):
    project.write_file(".env", f"DB_PASSWORD=LEAKED\nPEPPER={TOKEN}\nLOG_LEVEL=info\n")
    project.add_asset("dump", "shell_command", command="echo $DB_PASSWORD $PEPPER $LOG_LEVEL; false")
    result = project.run_assets()

    assert result.get_error("dump") == "the command exited with status 1.\n{{env.DB_PASSWORD}} {{env.PEPPER}} info"
    assert list_leaks(project, result.err) == []


def test_output_of_python_code_is_redacted(project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    project.write_file(
        "kinds.py",
        """
        import logging, os, sys
        from dagster import ConfigurableResource, MetadataValue
        from odp import BaseTask, odp_resource, odp_task

        logging.basicConfig(format="%(message)s")

        @odp_resource("client")
        class Client(ConfigurableResource):
            token: str

        @odp_task("verbose", required_resources=["client"])
        class Verbose(BaseTask):
            def run(self):
                token = self._resources["client"].token
                assert token == os.environ["API_TOKEN"]
                print("stdout", token)
                print("stderr", token, file=sys.stderr)
                logging.getLogger("kinds").warning("logging %s", token)
                self._context.log.info(f"dagster {token}")
                return {token: 1, "link": MetadataValue.url(f"http://localhost/{token}"), "map": {token: [token]}}
        """,
    )
    client = {"resource_kind": "client", "params": {"token": "{{env.API_TOKEN}}"}}
    project.config |= {"plugins": ["kinds"], "resources": [client]}
    project.add_asset("t", "verbose")
    result = project.wait_for_command(project.start_command("run", "--json")).assert_success()

    for channel in ("stdout", "stderr", "logging", "dagster"):
        assert f"{channel} {{{{env.API_TOKEN}}}}\n" in result.err
    assert list_leaks(project, result.err) == []


def test_sensor_error_is_redacted(project, monkeypatch):
    import dagster

    monkeypatch.setenv("API_TOKEN", TOKEN)
    monkeypatch.chdir(project.root)
    project.write_file(
        "failing_sensor.py",
        """
        import os
        from odp import BaseSensor, odp_sensor

        @odp_sensor("failing")
        class Failing(BaseSensor):
            def run(self):
                yield {}[os.environ["API_TOKEN"]]
        """,
    )
    project.config["plugins"] = ["failing_sensor"]
    trigger = {"trigger_id": "poll", "trigger_type": "sensor", "params": {"sensor_kind": "failing"}}
    project.workflow["jobs"] = [{"job_id": "all", "asset_selection": ["t"], "triggers": [trigger]}]
    project.add_transform("t", "SELECT 1")
    sensor = odp.build_definitions(project.root / "odp_config").resolve_sensor_def("poll")

    with pytest.raises(odp.OdpError) as raised:
        sensor(dagster.build_sensor_context())
    assert (str(raised.value).splitlines()[0], raised.value.__context__) == ("KeyError: '{{env.API_TOKEN}}'", None)


def test_load_error_is_redacted_and_keeps_its_location(project, monkeypatch):
    monkeypatch.setenv("BRANCH", "main")
    monkeypatch.setenv("SALT", TOKEN)
    project.add_transform("t", 'SELECT {{env.BRANCH}} FROM raw."{{env.SALT}}"')
    expected = "odp_config/workflows/main.yaml:5: t reads raw.{{env.SALT}}, which no asset produces."

    assert project.run_command("validate").err.startswith(expected)
    with pytest.raises(InvalidProject) as raised:
        odp.build_definitions(project.root / "odp_config")
    assert str(raised.value).startswith(expected)


def test_key_of_an_input_file_has_no_secret(project, monkeypatch):
    monkeypatch.setenv("SIGNATURE", TOKEN)
    monkeypatch.setenv("STAGE", "prod")
    project.write_file("steps.py", "def read(data): ...")
    inputs = {"data": {"path": "in/{{env.STAGE}}/{{env.SIGNATURE}}.csv"}}
    project.add_asset("t", "python", function="steps:read", inputs=inputs)

    assert project.run_command("list").assert_success().out.split()[-1] == "files/in/prod/_env_SIGNATURE_csv"


@pytest.mark.parametrize("value", ["error", "pass", "prod", "published", "scans", "seconds", "row_count"])
def test_ordinary_value_changes_no_result(project, monkeypatch, value):
    monkeypatch.setenv("SETTING", value)
    project.add_transform("prod/products", "SELECT '{{env.SETTING}}' AS setting, 1 AS product_id, NULL::INT AS error")
    project.add_checks(
        "prod/products", ["missing_count(product_id) = 0", "max(error) > 0"], name="prod", blocking=False
    )
    assert project.run_assets().assert_success().json["assets"] == {"prod/products": {"status": "published", "rows": 1}}
    result = project.run_command("check", "--json")

    assert result.code == 1
    assert [(check["asset"], check["file"], check["name"], check["outcome"]) for check in result.json["checks"]] == [
        ("prod/products", "soda/scans/prod.yml", "missing_count(product_id) = 0", "pass"),
        ("prod/products", "soda/scans/prod.yml", "max(error) > 0", "error"),
    ]


def test_child_receives_the_real_path_of_its_parent(project, monkeypatch):
    monkeypatch.setenv("STAGE", "prod")
    project.add_values("t", "n", [(1,)])
    uri = "out/sales/{{env.STAGE}}/t.csv"
    project.add_asset("export", "duckdb_table_to_file", source_table_id="t", destination_file_uri=uri)
    command = "cp {{export.destination_file_uri}} copy.csv"
    project.add_asset("copy", "shell_command", command=command, env_vars={"PASSWORD": "sales"})
    project.run_assets().assert_success()

    assert (project.root / "copy.csv").read_text() == "n\n1\n"


def test_metadata_that_lost_a_secret_is_an_error_in_a_template(project):
    project.add_transform("t", "SELECT 'db://me:dummy@host' AS url", {"stats": {"url": "max(url)"}})
    project.add_transform("child", "SELECT {{t.url}} AS url")

    assert project.run_assets().get_error("child") == (
        "{{t.url}} contains a secret, which metadata does not store. "
        "Put the secret in an environment variable, and use {{env.NAME}}."
    )
