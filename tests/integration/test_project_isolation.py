"""Projects mounted in one process keep their own modules, plugins and variables, and leave the host unchanged."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dagster
import pytest

import odp
from odp.runtime import secrets
from odp.testing import Project

PLUGIN = """
    import odp

    @odp.odp_task("{task_type}")
    class Greeting(odp.TableTask):
        def run(self):
            return [{{"project": "{name}"}}]
"""
STEP = """
    import os, time

    def create_rows():
        time.sleep(0.2)
        from isolated_steps import constants
        return [{"module": constants.NAME, "variable": os.environ["PROJECT_NAME"]}]
"""


@pytest.fixture(autouse=True)
def clear_registered_secrets():
    yield
    secrets.clear_secrets()


def create_project(root, name, task_type="greeting"):
    project = Project(root / name)
    project.write_file(".env", f"PROJECT_NAME={name}\n")
    project.write_file("isolated_steps/constants.py", f"NAME = {name!r}\n")
    project.write_file("isolated_steps/rows.py", STEP)
    project.write_file("isolated_plugin.py", PLUGIN.format(name=name, task_type=task_type))
    project.config["plugins"] = ["isolated_plugin"]
    project.add_asset("step", "python", function="isolated_steps.rows:create_rows")
    project.add_asset("plugin", "greeting")
    project.add_transform("template", "SELECT {{env.PROJECT_NAME}} AS name")
    return project


def test_concurrent_projects_are_isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    projects = {name: create_project(tmp_path, name) for name in ("first", "second")}
    path, environment = list(sys.path), dict(os.environ)
    jobs = [
        odp.build_definitions(project.root / "odp_config").resolve_implicit_global_asset_job_def()
        for project in projects.values()
    ]

    def run_job(job):
        return job.execute_in_process().success

    assert [run_job(job) for job in jobs] == [True, True]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run_job, jobs)) == [True, True]
    assert (sys.path, dict(os.environ)) == (path, environment)
    for name, project in projects.items():
        assert project.fetch_query("FROM step, plugin, template") == [(name, name, name, name)]


def test_task_type_of_another_project_is_unknown(tmp_path):
    odp.build_definitions(create_project(tmp_path, "first").root / "odp_config")

    with pytest.raises(odp.OdpError, match="unknown task_type greeting"):
        odp.build_definitions(create_project(tmp_path, "second", "other").root / "odp_config")


def test_redacted_parent_metadata_is_restored_with_the_same_project_value(tmp_path):
    projects = {name: Project(tmp_path / name) for name in ("first", "second")}
    for name, project in projects.items():
        project.write_file(".env", f"EXPORT_NAME={name}-export\n")
        project.add_transform("t", f"SELECT '{name}' AS name")
        uri = "{{env.EXPORT_NAME}}.csv"
        project.add_asset("out", "duckdb_table_to_file", source_table_id="t", destination_file_uri=uri)
        uri = "{{out.destination_file_uri}}"
        project.add_asset("copy", "file_to_duckdb", {"depends_on": ["out"]}, source_file_uri=uri)
        project.run_assets("t", "out").assert_success()
    definitions = [odp.build_definitions(project.root / "odp_config") for project in projects.values()]
    for project_definitions in definitions:
        job = project_definitions.resolve_implicit_global_asset_job_def()
        assert job.execute_in_process(asset_selection=[dagster.AssetKey("copy")]).success

    assert [project.fetch_rows("copy") for project in projects.values()] == [[("first",)], [("second",)]]


def test_mounted_project_turns_telemetry_off_without_changing_the_host(project, api):
    api.routes["/items"] = [{"id": 1}]
    source_params = {"client": {"base_url": api.url}, "resources": ["items"]}
    project.add_asset("items", "dlt", source="rest_api", source_params=source_params)
    script = (
        "import os; before = dict(os.environ); import odp\n"
        "odp.build_definitions('odp_config').resolve_implicit_global_asset_job_def().execute_in_process()\n"
        "assert dict(os.environ) == before"
    )
    variables = {"RUNTIME__DLTHUB_TELEMETRY": "true", "RUNTIME__DLTHUB_TELEMETRY_ENDPOINT": f"{api.url}/telemetry"}
    subprocess.run([sys.executable, "-c", script], cwd=project.root, env=os.environ | variables, check=True)

    assert (project.fetch_rows("items", "id"), api.posts) == ([(1,)], [])


def test_project_modules_replace_those_of_the_host_only_while_it_runs(project, tmp_path):
    host = Project(tmp_path / "host")
    for name, owner in (("host", host), ("project", project)):
        for path in ("imported.py", "later.py", "namespace/values.py"):
            owner.write_file(path, f"NAME = {name!r}")
    project.write_file(
        "work.py",
        """
        import imported, later, namespace.values

        def run():
            return [{"name": module.NAME} for module in (imported, later, namespace.values)]
        """,
    )
    project.add_asset("t", "python", function="work:run")
    script = (
        "import sys, imported, namespace.values, odp\n"
        "odp.build_definitions(sys.argv[1]).resolve_implicit_global_asset_job_def().execute_in_process()\n"
        "import imported, later, namespace.values; print(imported.NAME, later.NAME, namespace.values.NAME)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, project.root / "odp_config"], cwd=host.root)

    assert (project.fetch_rows("t"), output.split()) == ([("project",)] * 3, [b"host"] * 3)


def test_paths_that_are_not_module_names_are_ignored(project):
    for path in (".soda/config.yml", "soda/configuration.yml", "old.soda.py", "my notes/a.py"):
        project.write_file(path, "")
    project.add_values("t", "n", [(1,)])

    assert project.wait_for_command(project.start_command("run", "--json")).statuses == {"t": "published"}
