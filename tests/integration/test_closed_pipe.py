"""A reader that closes its pipe changes neither what a command does nor its exit status."""

import os

import pytest


def run_with_closed_pipe(project, *arguments):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "w") as pipe:
        return project.start_command(*arguments, stdout=pipe, stderr=pipe).wait(120)


@pytest.mark.parametrize("options", [[], ["--json"]])
@pytest.mark.parametrize(("check", "expected_status"), [("row_count = 1", 0), ("row_count = 0", 1)])
def test_run_finishes_with_its_own_status(project, options, check, expected_status):
    project.write_file("steps.py", "def build():\n    print('x' * 100_000, flush=True)\n    return [{'n': 1}]\n")
    project.add_asset("a", "python", function="steps:build")
    project.add_transform("b", "FROM a")
    project.add_transform("c", "FROM b")
    project.add_checks("c", [check])

    assert run_with_closed_pipe(project, "run", *options) == expected_status
    assert project.fetch_rows("b") == [(1,)]
    assert run_with_closed_pipe(project, "check", *options) == expected_status


def test_invalid_project_keeps_status_2(project):
    project.add_transform("a", "FROM absent")

    assert run_with_closed_pipe(project, "validate") == 2


@pytest.mark.parametrize("output_format", ["csv", "json"])
def test_query_stops_fetching(project, output_format):
    project.add_transform("a", "SELECT 1")
    project.run_assets().assert_success()

    assert run_with_closed_pipe(project, "query", "--format", output_format, "FROM range(100_000_000_000)") == 0
