"""Incremental file loads, as files arrive, grow, move and are rewritten."""

import json
import os
import random

import pytest

MERGE = {"strategy": "merge", "unique_key": "id"}


def add_file_load(project, path="in/**/*.*", **params):
    project.add_asset("t", "file_to_duckdb", source_file_uri=path, **{"strategy": "append"} | params)


def write_ids(project, name, ids):
    is_json = name.endswith(".json")
    return project.write_file(
        name, json.dumps([{"id": id} for id in ids]) if is_json else "".join(f"{id}\n" for id in ["id", *ids])
    )


def load_ids(project, name, ids):
    write_ids(project, name, ids)
    return project.run_assets()


def fetch_ids(project):
    return [id for (id,) in project.fetch_rows("t", "id")]


@pytest.mark.parametrize("name", ["in/log.csv", "in/log.json"])
def test_file_that_grew_adds_its_new_rows(stored_project, name):
    add_file_load(project := stored_project)
    load_ids(project, name, [1, 2]).assert_success()
    assert "2 added, 0 updated, 0 removed" in load_ids(project, name, [1, 2, 2, 3]).assert_success().err
    assert "1 added, 0 updated, 0 removed" in load_ids(project, name, [4, 3, 2, 2, 1]).assert_success().err

    assert fetch_ids(project) == [1, 2, 2, 3, 4]


def test_rewritten_file_fails_until_on_file_change_is_set(project):
    add_file_load(project)
    load_ids(project, "in/today.csv", [1, 2, 3]).assert_success()

    assert load_ids(project, "in/today.csv", [3, 4]).get_error("t") == (
        "in/today.csv changed after it was loaded, and no longer holds 2 of the 3 rows stored from it. "
        "Set on_file_change to replace (delete those rows) or append (keep them)."
    )
    assert fetch_ids(project) == [1, 2, 3]
    add_file_load(project, on_file_change="replace")
    assert "1 added, 0 updated, 2 removed" in project.run_assets().assert_success().err
    assert fetch_ids(project) == [3, 4]


@pytest.mark.parametrize("name", ["in/today.csv", "in/today.json"])
def test_on_file_change_append_keeps_each_content(stored_project, name):
    add_file_load(project := stored_project, on_file_change="append")
    for ids in ([1, 2], [2, 3], [2, 3, 4], [2, 3, 4], [5]):
        load_ids(project, name, ids).assert_success()

    assert fetch_ids(project) == [1, 2, 2, 3, 4, 5]


def test_on_file_change_needs_append(project):
    add_file_load(project, on_file_change="replace", **MERGE)

    assert "on_file_change has no effect here" in project.run_command("validate").err


@pytest.mark.parametrize("params", [{"on_file_change": "replace"}, {"strategy": "replace"}])
def test_same_size_rewrite_with_the_old_mtime_is_detected(project, params):
    add_file_load(project, **params)
    project.add_transform("child", "SELECT id FROM t")
    status = write_ids(project, "in/a.csv", [1]).stat()
    project.run_assets().assert_success()
    os.utime(write_ids(project, "in/a.csv", [2]), ns=(status.st_atime_ns, status.st_mtime_ns))
    project.run_assets("--changed").assert_success()

    assert project.fetch_rows("child") == [(2,)]


def test_moved_file_keeps_its_rows_and_frees_its_name(stored_project):
    add_file_load(project := stored_project)
    load_ids(project, "in/today.csv", [1]).assert_success()
    (project.root / "in/today.csv").rename(project.root / "in/monday.csv")
    assert "in/monday.csv is in/today.csv, moved" in load_ids(project, "in/today.csv", [2]).assert_success().err
    load_ids(project, "in/monday.csv", [1, 3]).assert_success()
    (project.root / "in").rename(project.root / "archive")
    add_file_load(project, "archive/*.csv")
    project.run_assets().assert_success()

    assert project.fetch_rows("t") == [(1, "archive/monday.csv"), (2, "archive/today.csv"), (3, "archive/monday.csv")]


def test_file_moved_over_a_loaded_file_keeps_the_rows_of_both(project):
    add_file_load(project)
    write_ids(project, "in/old.csv", [1])
    load_ids(project, "in/new.csv", [2]).assert_success()
    (project.root / "in/new.csv").rename(project.root / "in/old.csv")
    project.run_assets().assert_success()
    load_ids(project, "in/old.csv", [2, 3]).assert_success()

    assert fetch_ids(project) == [1, 2, 3]


def test_equal_files_that_both_exist_are_both_loaded(project):
    add_file_load(project)
    for name in ("in/1.csv", "in/2.csv"):
        load_ids(project, name, [7]).assert_success()

    assert fetch_ids(project) == [7, 7]


def test_merge_ignores_a_moved_file_and_loads_a_new_one_with_old_content(project):
    add_file_load(project, **MERGE)
    for name, value in (("1", "a"), ("2", "b")):
        project.write_file(f"in/{name}.csv", f"id,v\n1,{value}\n")
        project.run_assets().assert_success()
    (project.root / "in/1.csv").rename(project.root / "in/9.csv")
    project.run_assets().assert_success()
    assert project.fetch_rows("t", "v") == [("b",)]
    (project.root / "in/9.csv").unlink()
    project.write_file("in/3.csv", "id,v\n1,a\n")
    project.run_assets().assert_success()

    assert project.fetch_rows("t", "v") == [("a",)]


@pytest.mark.parametrize("params", [{}, MERGE])
def test_changed_reading_options_reload_the_files(project, params):
    project.write_file("in/1.csv", "id,day,n\n1,03/04/2026,none\n")
    project.write_file("in/2.csv", "id,day,n\n2,05/04/2026,5\n")
    add_file_load(project, date_format="%m/%d/%Y", **params)
    project.run_assets().assert_success()
    add_file_load(project, date_format="%d/%m/%Y", null_values="none", **params)
    project.run_assets().assert_success()

    assert project.fetch_rows("t", "id, day, n") == [(1, "2026-04-03", None), (2, "2026-04-05", 5)]
    assert "0 added, 0 updated, 0 removed" in project.run_assets().assert_success().err


@pytest.mark.parametrize(
    ("params", "expected"),
    [({}, [(1, "2026-03-04"), (1, "2026-06-04"), (2, "2026-04-05")]), (MERGE, [(1, "2026-06-04"), (2, "2026-04-05")])],
)
def test_reload_keeps_the_rows_of_deleted_files(project, params, expected):
    for name, row in (("1", "1,04/03/2026"), ("2", "1,06/04/2026"), ("3", "2,05/04/2026")):
        project.write_file(f"in/{name}.csv", f"id,day\n{row}\n")
    add_file_load(project, date_format="%m/%d/%Y", **params)
    project.run_assets().assert_success()
    (project.root / "in/2.csv").unlink()
    add_file_load(project, date_format="%d/%m/%Y", **params)
    project.run_assets().assert_success()

    assert project.fetch_rows("t", "id, day") == expected


@pytest.mark.parametrize("updated_at", [None, "day"])
@pytest.mark.parametrize("strategy", ["merge", "delete_insert", "scd2"])
def test_several_files_in_one_run_equal_one_run_for_each(stored_project, strategy, updated_at):
    project, generator = stored_project, random.Random(f"{strategy} {updated_at}")
    for key in ("each", "once"):
        project.add_asset(
            key, "file_to_duckdb", source_file_uri="in/*.csv", strategy=strategy, unique_key="id", updated_at=updated_at
        )
    for number in range(7, 12):
        ids = (generator.choices if strategy == "delete_insert" else generator.sample)(range(5), k=3)
        lines = [f"{id},{generator.choice('ab')},2026-01-0{generator.randint(1, 3)}\n" for id in ids]
        project.write_file(f"in/day_{number}.csv", "".join(["id,v,day\n", *lines]))
        project.run_assets(*(["each"] if number not in (7, 11) else [])).assert_success()
    columns = "id, v, day"
    if strategy == "scd2":
        columns += ", _valid_to IS NULL, row_number() OVER (PARTITION BY id ORDER BY _valid_from, _valid_to)"

    assert project.fetch_rows("once", columns) == project.fetch_rows("each", columns)


def test_rotated_log_adds_only_its_new_rows(project):
    add_file_load(project)
    load_ids(project, "in/log.csv", [1]).assert_success()
    write_ids(project, "in/log_1.csv", [1, 2])
    load_ids(project, "in/log.csv", [3]).assert_success()

    assert project.fetch_rows("t") == [(1, "in/log_1.csv"), (2, "in/log_1.csv"), (3, "in/log.csv")]


def test_last_line_that_changes_is_not_growth(project):
    add_file_load(project)
    for content, code in (("id\n2", 0), ("id\n2\n3", 0), ("id\n2\n30", 1)):
        project.write_file("in/a.csv", content)

        assert project.run_assets().code == code


@pytest.mark.parametrize("strategy", ["merge", "scd2"])
def test_older_file_that_grew_does_not_revert_newer_values(project, strategy):
    add_file_load(project, strategy=strategy, unique_key="id")
    project.write_file("in/2.csv", "id,v\n1,new\n")
    for content in ("id,v\n1,old\n", "id,v\n1,old\n2,late\n"):
        project.write_file("in/1.csv", content)
        project.run_assets().assert_success()

    assert project.fetch_rows("t WHERE _valid_to IS NULL" if strategy == "scd2" else "t", "id, v") == [
        (1, "new"),
        (2, "late"),
    ]
