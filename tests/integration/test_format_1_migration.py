"""Data and state that odp 0.1.0 wrote open without loss. `tests/fixtures/create_format_1.py` describes the projects."""

import json
import tarfile
from pathlib import Path

import pytest
import yaml

from odp.testing import Project

ARCHIVE = Path(__file__).parents[1] / "fixtures/format_1.tar.xz"
LOADS = ["raw/files", "raw/merged", "raw/events", "raw/orders"]


@pytest.fixture(params=["duckdb", "delta", "parquet"])
def project(request, tmp_path):
    project = Project(tmp_path / request.param)
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    project.config = yaml.safe_load((project.root / "odp_config/dagster_config.yaml").read_text())
    project.workflow = yaml.safe_load((project.root / "odp_config/workflows/main.yaml").read_text())
    return project


def fetch_ids(project):
    return {key: [id for (id,) in project.fetch_rows(key.replace("/", "."), "id")] for key in LOADS}


def test_cursors_files_and_baselines_survive(project):
    stored_ids = {"raw/files": [1, 2], "raw/merged": [1, 2], "raw/events": [1, 2], "raw/orders": [1]}
    assert fetch_ids(project) == stored_ids
    assert project.run_assets(*LOADS).assert_success().outcomes == [("pass", 0), ("pass", 0)]
    assert fetch_ids(project) == stored_ids

    events = json.loads((project.root / "events.json").read_text())
    project.write_file("events.json", json.dumps([*events, {"id": 3, "at": events[-1]["at"]}]))
    project.write_file("in/1.csv", "id,v\n1,a\n2,b\n3,c\n")
    assert project.run_assets(*LOADS).assert_success().outcomes == [("pass", 1), ("pass", 0)]
    assert fetch_ids(project) == {key: [1] if key == "raw/orders" else [1, 2, 3] for key in LOADS}
    assert project.fetch_rows("raw.events__tags", "value") == [("a",)]


def test_partitions_keep_their_files_and_history(project):
    project.write_file("days/2026-01-02.csv", "id\n2\n3\n")
    result = project.run_assets("daily/files", "--from", "2026-01-01", "--to", "2026-01-02").assert_success()

    assert result.outcomes == [("pending", None), ("pass", 1)]
    assert project.fetch_rows("daily.files", "id") == [(1,), (2,), (3,)]


def test_unchanged_assets_stay_unchanged(project):
    keys = ["raw/prices", "history/prices", "history/snapshots"]
    assert project.run_assets(*keys, "--changed").statuses == dict.fromkeys(keys, "unchanged")
    project.run_assets("raw/prices").assert_success()

    assert project.run_assets(*keys, "--changed").statuses == dict.fromkeys(keys, "unchanged")


def test_stored_strategy_is_guarded(project):
    project.add_transform("history/prices", "FROM raw.prices")

    assert "strategy changed from scd2 to replace" in project.run_assets("history/prices").get_error("history/prices")
    assert project.fetch_rows("history.prices", "price") == [(10,), (200,)]


def test_changed_cursor_is_guarded(project):
    project.add_asset("raw/events", "dlt", source_module="feed.events", strategy="append", cursor="id")

    assert "odp run raw/events --full-refresh" in project.run_assets("raw/events").get_error("raw/events")


def test_rename_during_the_upgrade_duplicates_nothing(project):
    for entry in [*project.workflow["assets"], *project.workflow["soda_checks"]]:
        entry["asset_key"] = f"shop/{entry['asset_key']}" if entry["asset_key"] in LOADS else entry["asset_key"]
    project.save_config()
    project.run_assets("key:shop/*")

    assert fetch_ids(project) == {"raw/files": [1, 2], "raw/merged": [1, 2], "raw/events": [1, 2], "raw/orders": [1]}


def test_failed_check_of_an_external_asset_still_blocks(project):
    assert project.run_assets("legacy/report").statuses == {"legacy/report": "skipped"}


def test_output_directory_keeps_the_files_that_format_1_did_not_list(project):
    for name in ("new.txt", "newer.txt"):
        project.write_file("name.txt", name)
        project.run_assets("out/site").assert_success()

    assert sorted(path.name for path in (project.root / "site").iterdir()) == ["newer.txt", "old.txt"]


@pytest.mark.parametrize("project", ["delta"], indirect=True)
def test_version_from_format_1_is_restored_with_its_files(project):
    project.write_file("in/2.csv", "id,v\n3,c\n")
    project.run_assets("raw/files").assert_success()
    project.run_command("vacuum").assert_success()
    project.run_command("restore", "raw/files", "0").assert_success()
    assert project.fetch_rows("raw.files", "id") == [(1,), (2,)]
    project.run_assets("raw/files").assert_success()

    assert project.fetch_rows("raw.files", "id") == [(1,), (2,), (3,)]
