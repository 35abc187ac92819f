"""A template's value is never parsed as code."""

import random
import subprocess

import duckdb
import pytest

from odp.runtime.errors import OdpError
from odp.runtime.templates import render_text
from odp.sql.templates import render_sql
from odp.tasks.shell_templates import render_shell

PIECES = [
    "'",
    '"',
    "\\",
    ";",
    "--",
    "/*",
    "*/",
    "\n",
    "$(echo x)",
    "`echo x`",
    "$HOME",
    " ",
    "a",
    "{{x}}",
    "&",
    "<",
    "*",
    ") OR (1",
]


@pytest.mark.parametrize("seed", range(40))
def test_any_text_is_rendered_unchanged(seed):
    value = "".join(random.Random(seed).choices(PIECES, k=6))
    sql = render_sql("SELECT '{{v}}' AS \"{{v}}\", {{v}} /* {{v}} ' */, e'\\'{{{v}}}' -- {{v}}", lambda _: value)
    result = duckdb.execute(sql)
    assert (result.description[0][0], result.fetchall()) == (value, [(value, value, f"'{value}")])
    command, variables = render_shell("printf '%s|' {{v}} \"a{{v}}\" 'b{{v}}'", lambda _: value)

    assert (
        subprocess.run(command, shell=True, env=variables, capture_output=True, text=True).stdout
        == f"{value}|a{value}|b{value}|"
    )


def test_sql_values_keep_their_types():
    values = {"n": -3, "digits": "12", "code": "007", "flag": True, "none": None, "part": "2026_01", "bad": "x; DROP"}
    assert (
        render_sql("1-{{n}} {{digits}} {{code}} {{flag}} {{none}} t_{{part}} '{{1,2},{3,4}}'", values.get)
        == "1-(-3) 12 '007' true NULL t_2026_01 '{{1,2},{3,4}}'"
    )

    with pytest.raises(OdpError, match="cannot be part of a name"):
        render_sql("FROM t_{{bad}}", values.get)


def test_date_helper_rejects_an_ambiguous_date():
    assert render_text("{{#date}}2024-03|%Y/%m/%d{{/date}} {{#date}}13-03-2024|%b{{/date}}", str) == "2024/03/01 Mar"

    with pytest.raises(OdpError, match="both day/month and month/day"):
        render_text("{{#date}}02-03-2024|%m{{/date}}", str)


def test_run_values(project):
    project.add_transform("raw/a", "FROM range(3)")
    project.write_file(
        "b.sql",
        """
        SELECT count(*) + {{raw_a.row_count}} AS n, '{{#date}}{{context.partition_key}}|%B %Y{{/date}}' AS month,
        '{{context.partition_window_end}}' AS stop, '{{resource.duckdb.database_path}}' AS path
        FROM {{raw_a.destination_table_id}}
    """,
    )
    project.add_asset("b", "duckdb_transform", sql_file="b.sql")
    project.add_asset(
        "c",
        "shell_command",
        command="echo {{b.row_count}} $ADDED $(basename $PWD) | tr a-z A-Z > ../output",
        env_vars={"ADDED": "x"},
        working_dir="odp_config",
        timeout="{{raw_a.row_count}}0",
    )
    project.add_partitions("b", "c", start="01-01-2026", fmt="%d-%m-%Y", schedule_type="DAILY", timezone="Europe/Oslo")
    project.add_checks(
        "b", ["max(n) > {{raw_a.row_count}}", {"row_count = 1": {"filter": "_partition = '{{context.partition_key}}'"}}]
    )
    project.run_assets("--partition", "02-03-2026").assert_success()

    assert project.fetch_rows("b") == [
        (6, "March 2026", "2026-03-03T00:00:00+01:00", "data/warehouse.duckdb", "02-03-2026")
    ]
    assert (project.root / "output").read_text() == "1 X ODP_CONFIG\n"


def test_unknown_metadata_is_an_error(project):
    project.add_transform("a", "SELECT 1")
    project.add_transform("b", "SELECT {{a.row_cont}}")
    assert "a has not been published" in project.run_assets("b").get_error("b")

    assert project.run_assets().get_error("b") == "a has no metadata row_cont. Did you mean row_count?"


def test_shell_output_is_streamed_and_a_timeout_kills(project):
    project.add_asset("t", "shell_command", command="echo out; echo err >&2; sleep 600", timeout=1)
    reply = project.run_assets()

    assert reply.get_error("t") == "the command was killed after its timeout of 1 s.\nout\nerr"
    assert "t | out\n" in reply.err
