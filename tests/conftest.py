import os
import shutil
import uuid
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from servers import (
    AZURE_ACCOUNT,
    AZURE_KEY,
    Api,
    require_dependency,
    serve_azurite,
    serve_postgres,
    serve_redis,
    serve_s3,
)

from odp.runtime.project_scope import TELEMETRY_OFF
from odp.testing import Project

REPO = Path(__file__).parents[1]

# Spawned commands start a second sooner with compiled modules, and no client may look for real credentials.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.pop("DAGSTER_HOME", None)
os.environ.update(TELEMETRY_OFF)
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ACCESS_KEY_ID="dummy-id", AWS_SECRET_ACCESS_KEY="dummy-secret")


def pytest_collection_modifyitems(items):
    """Mark each test as `unit`, `integration` or `system`, by its directory."""
    for item in items:
        item.add_marker(item.path.relative_to(REPO / "tests").parts[0])


@pytest.fixture(scope="session", autouse=True)
def cache_migration_scripts():
    """Dagster loads all its migration scripts for each new database, which is a quarter of a small test's time."""
    load_directory, directories = ScriptDirectory.from_config, {}

    def get_directory(config):
        if (location := config.get_main_option("script_location")) not in directories:
            directories[location] = load_directory(config)
        return directories[location]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ScriptDirectory, "from_config", get_directory)
        yield


@pytest.fixture(scope="session")
def empty_run_history(tmp_path_factory):
    """The directory of a new Dagster instance. Copying it is much faster than creating its databases."""
    import dagster

    directory = tmp_path_factory.mktemp("dagster")
    dagster.DagsterInstance.local_temp(str(directory), {"telemetry": {"enabled": False}}).dispose()
    return directory


@pytest.fixture
def project(tmp_path, empty_run_history):
    shutil.copytree(empty_run_history, tmp_path / "project/.odp/dagster")
    return Project(tmp_path / "project")


@pytest.fixture
def example(tmp_path):
    project = Project(tmp_path / "outer")
    project.run_command("init", str(tmp_path / "gallery")).assert_success()
    project.root = tmp_path / "gallery"
    return project


@pytest.fixture(scope="session")
def shared():
    directory = REPO.parent / "shared"
    require_dependency(directory.is_dir(), "../shared is not there")
    return directory


@pytest.fixture
def api():
    with Api() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_port():
    yield from serve_postgres()


@pytest.fixture
def database(postgres_port):
    """A new PostgreSQL database: its URL, and a function that runs SQL in it."""
    import psycopg2

    def run(sql, name):
        connection = psycopg2.connect(host="127.0.0.1", port=postgres_port, user="odp", dbname=name)
        connection.autocommit = True
        with connection.cursor() as cursor:
            cursor.execute(sql)
            rows = cursor.fetchall() if cursor.description else None
        connection.close()
        return rows

    run(f"CREATE DATABASE {(name := f'db_{uuid.uuid4().hex}')}", "postgres")
    return f"postgresql://odp:hunter22@127.0.0.1:{postgres_port}/{name}", lambda sql: run(sql, name)


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    yield from serve_redis(tmp_path_factory.mktemp("redis"))


@pytest.fixture(scope="session")
def s3_endpoint():
    yield from serve_s3()


@pytest.fixture(scope="session")
def azure_endpoint(tmp_path_factory):
    yield from serve_azurite(tmp_path_factory.mktemp("azurite"))


@pytest.fixture
def bucket(s3_endpoint):
    """A new bucket: its URI and its file system."""
    import s3fs

    fs = s3fs.S3FileSystem(key="dummy-id", secret="dummy-secret", endpoint_url=s3_endpoint, use_listings_cache=False)
    fs.mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}", fs


@pytest.fixture
def s3_catalog(s3_endpoint, bucket):
    keys = {"access_key_id": "dummy-id", "secret_access_key": "dummy-secret"}
    return {"type": "s3", "root": f"{bucket[0]}/lake", "endpoint_url": s3_endpoint, **keys}


@pytest.fixture
def azure_catalog(azure_endpoint):
    from azure.storage.blob import BlobServiceClient

    client = BlobServiceClient(azure_endpoint, {"account_name": AZURE_ACCOUNT, "account_key": AZURE_KEY})
    client.create_container(name := uuid.uuid4().hex)
    keys = {"account_name": AZURE_ACCOUNT, "account_key": AZURE_KEY}
    return {"type": "azure", "root": f"az://{name}/lake", "endpoint_url": azure_endpoint, **keys}


@pytest.fixture
def materialize(monkeypatch):
    """Runs a project's assets through Dagster's own API."""
    import dagster

    from odp import build_definitions

    def run(project, selection=None, **options):
        monkeypatch.chdir(project.root)
        job = dagster.define_asset_job("all_assets", selection)
        merged = dagster.Definitions.merge(
            build_definitions(project.root / "odp_config"), dagster.Definitions(jobs=[job])
        )
        return merged.resolve_job_def("all_assets").execute_in_process(raise_on_error=False, **options)

    return run
