"""CSV and TSV cells that a spreadsheet would evaluate."""

import csv
import gzip

import pytest

FORMULAS = ["=1+1", "=", "+SUM(A1)", "-2+3+cmd|' /C x'!A0", "@SUM(A1)", "-a\nb!c"]
OTHER_TEXTS = ["-5", "+44 20 7946", "@handle", "a=b(c)", "'quoted"]
NOTE = "added a leading apostrophe to {} that a spreadsheet would evaluate."


def add_table(project):
    texts = ", ".join("'" + text.replace("'", "''") + "'" for text in FORMULAS + OTHER_TEXTS)
    project.add_transform("t", f'SELECT unnest([{texts}]) AS "=text", -1.5 AS amount, NULL::TEXT AS empty')


def list_expected_rows(prefix):
    texts = [prefix + text for text in FORMULAS] + OTHER_TEXTS
    return [[f"{prefix}=text", "amount", "empty"], *([text, "-1.5", ""] for text in texts)]


def read_rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        return list(csv.reader(file, delimiter="\t" if ".tsv" in path.name else ","))


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.tsv.gz"])
def test_export_escapes_formulas_and_reports_the_count(project, name):
    add_table(project)
    project.add_asset("out", "duckdb_table_to_file", source_table_id="t", destination_file_uri=name)
    project.add_transform("reported", "SELECT {{out.formulas_escaped}} AS n")

    assert f"note  out: {NOTE.format('7 cells')}" in project.run_command("run").assert_success().out
    assert read_rows(project.root / name) == list_expected_rows("'")
    assert project.fetch_rows("reported") == [(7,)]


def test_escape_formulas_false_writes_text_unchanged(project):
    add_table(project)
    project.add_asset(
        "out", "duckdb_table_to_file", source_table_id="t", destination_file_uri="a.csv", escape_formulas=False
    )

    assert "apostrophe" not in project.run_command("run").assert_success().out
    assert read_rows(project.root / "a.csv") == list_expected_rows("")


def test_checks_see_unescaped_values_before_and_after_publishing(project):
    add_table(project)
    project.add_asset("out", "duckdb_table_to_file", source_table_id="t", destination_file_uri="a.csv")
    project.add_checks("out", [{'invalid_count("=text") = 0': {"valid values": FORMULAS + OTHER_TEXTS}}])

    assert project.run_assets().outcomes == project.run_command("check", "--json").outcomes == [("pass", 0)]


def test_count_and_order_are_exact_for_a_large_random_export(project):
    project.add_transform("t", "FROM range(300_000) AS r(n)")
    select = ["n", "if(random() < 0.5, '=1', 'a')::ENUM('=1', 'a') AS text"]
    project.add_asset("out", "duckdb_table_to_file", source_table_id="t", select=select, destination_file_uri="a.csv")
    output = project.run_command("run").assert_success().out
    numbers, texts = zip(*read_rows(project.root / "a.csv")[1:], strict=True)

    assert (list(map(int, numbers)), set(texts)) == (list(range(300_000)), {"'=1", "a"})
    assert NOTE.format(f"{len(texts) - texts.count('a'):,} cells") in output


@pytest.mark.parametrize("result", ["pyarrow.table({'text': ['=1']})", "[{'text': '=1'}]"])
@pytest.mark.parametrize(("options", "expected"), [({}, "'=1"), ({"escape_formulas": False}, "=1")])
def test_python_output_escapes_formulas(project, result, options, expected):
    project.write_file("steps.py", f"import pyarrow\ndef build():\n    return {result}\n")
    project.add_asset("out", "python", function="steps:build", output={"path": "a.csv", **options})

    assert (NOTE.format("1 cell") in project.run_command("run").assert_success().out) == (not options)
    assert read_rows(project.root / "a.csv") == [["text"], [expected]]


def test_query_escapes_formulas_and_reports_on_standard_error(project):
    add_table(project)
    project.run_assets().assert_success()
    reply = project.run_command("query", "--format", "csv", "FROM t").assert_success()

    assert list(csv.reader(reply.out.splitlines(keepends=True))) == list_expected_rows("'")
    assert reply.err == f"Note: {NOTE.format('7 cells')} --format json prints them unchanged.\n"
    reply = project.run_command("query", "--format", "csv", "SELECT -1 AS n, 'a' AS n").assert_success()
    assert (reply.out, reply.err) == ("n,n_1\n-1,a\n", "")
