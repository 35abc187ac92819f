"""Each harvest resolves dlt's configuration from its own files."""

import os

import pytest

SOURCE = """
    import dlt
    import barrier

    @dlt.resource(parallelized=True)
    def orders(account=dlt.secrets.value, region=dlt.config.value):
        barrier.BOTH_STARTED.wait(60)
        yield {
            "account": account,
            "region": region,
            "from_pool": dlt.secrets["sources.shop.account"],
            "eu_only": dlt.secrets.get("eu_only") or "unset",
            "shared": dlt.secrets["shared"],
        }
"""


def add_harvest(project, package, source, secrets):
    project.write_file(f"{package}/__init__.py", "")
    project.write_file(f"{package}/shop.py", source)
    project.write_file(f"{package}/.dlt/secrets.toml", secrets)
    project.add_asset(f"{package}/orders", "dlt", source_module=f"{package}.shop.orders")


def test_concurrent_harvests_see_only_their_own_files(project):
    project.write_file("barrier.py", "import threading\nBOTH_STARTED = threading.Barrier(2)\n")
    project.write_file(".dlt/secrets.toml", 'shared = "root-dummy"\n[sources.shop]\naccount = "root-account"\n')
    add_harvest(project, "eu", SOURCE, 'eu_only = "eu-extra"\n[sources.shop]\naccount = "eu-dummy"\n')
    add_harvest(project, "us", SOURCE, 'SOURCES__SHOP__ACCOUNT = "ignored"\n[sources.shop]\naccount = "us-dummy"\n')
    for package in ("eu", "us"):
        project.write_file(f"{package}/.dlt/config.toml", f'[SOURCES.SHOP]\nREGION = "{package}"\n')
    project.add_asset(
        "environment", "shell_command", {"depends_on": ["eu/orders", "us/orders"]}, command="env > env.txt"
    )
    project.run_assets().assert_success()

    columns = "account, region, from_pool, eu_only, shared"
    assert project.fetch_rows("eu.orders", columns) == [("eu-dummy", "eu", "eu-dummy", "eu-extra", "root-dummy")]
    assert project.fetch_rows("us.orders", columns) == [("us-dummy", "us", "us-dummy", "unset", "root-dummy")]
    variables = (project.root / "env.txt").read_text().splitlines()
    assert [line for line in variables if line.startswith(("SOURCES__", "SHARED", "EU_ONLY", "ODP_HARVEST"))] == []


def test_environment_wins_and_an_edited_file_is_read_again(project, monkeypatch):
    source = """
        import dlt

        @dlt.resource
        def orders(account=dlt.secrets.value):
            yield {"account": account}
    """
    for account in ("first-dummy", "second-dummy"):
        add_harvest(project, "eu", source, f'[sources.shop]\naccount = "{account}"\n')
        project.run_assets().assert_success()
        assert project.fetch_rows("eu.orders", "account") == [(account,)]
    monkeypatch.setenv("SOURCES__SHOP__ACCOUNT", "environment-dummy")
    project.run_assets().assert_success()

    assert project.fetch_rows("eu.orders", "account") == [("environment-dummy",)]


def test_missing_secret_is_named_in_the_error(project):
    source = "import dlt\n@dlt.resource\ndef orders(account=dlt.secrets.value):\n    yield {}\n"
    add_harvest(project, "eu", source, 'other = "eu-dummy"\n')
    error = project.run_assets().get_error("eu/orders")

    assert "Missing 1 field(s) in configuration `OrdersConfiguration`: `account`" in error
    assert str(project.root / "eu/.dlt/secrets.toml") in error


def test_secret_is_redacted_in_a_run_without_its_harvest(project):
    add_harvest(project, "eu", "orders = []", 'account = "eu-dummy"\n')
    project.add_asset("show", "shell_command", command="cat eu/.dlt/secrets.toml; false")

    assert project.run_assets("show").get_error("show") == 'the command exited with status 1.\naccount = "***"'


@pytest.mark.parametrize("field", ["text", "number", "items", "section", "section.flag", "section.other", "absent"])
def test_documents_resolve_like_dlts_own_toml_provider(tmp_path, field):
    import tomllib

    import dlt
    from dlt.common.configuration.providers import SecretsTomlProvider

    from odp.tasks.dlt.configuration_internals import use_documents

    path = tmp_path / "secrets.toml"
    path.write_text('text = "dummy"\nnumber = 7\nitems = ["a", "b"]\n[section]\nflag = true\n')
    *sections, key = field.split(".")
    expected, _ = SecretsTomlProvider(str(tmp_path)).get_value(key, object, None, *sections)
    environment = dict(os.environ)

    with use_documents({}, {path: tomllib.loads(path.read_text())}):
        assert dlt.secrets.get(field) == expected
        with dlt.config.values({"temporary": 1}):
            assert dlt.config["temporary"] == 1
    assert (dlt.secrets.get(field), dict(os.environ)) == (None, environment)
