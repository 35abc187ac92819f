"""SQL assets: dependencies, `--changed`, and errors at load time and at run time."""

import pytest

WORKFLOW = "odp_config/workflows/main.yaml"


def validate_workflow(project, text):
    project.write_file(WORKFLOW, text)
    result = project.run_command("validate")
    assert result.code == 2
    return result.err.replace(f"{WORKFLOW}:", "").splitlines()


def test_changed_follows_views_to_their_tables_and_files(project):
    project.write_file("base.csv", "n\n1\n")
    project.write_file("extra.csv", "n\n10\n")
    project.add_asset("base", "file_to_duckdb", source_file_uri="base.csv")
    project.add_asset("v", "duckdb_query", query="CREATE OR REPLACE VIEW v AS FROM base UNION ALL FROM 'extra.csv'")
    project.add_asset("w", "duckdb_query", query="CREATE OR REPLACE VIEW w AS FROM v")
    project.add_transform("total", "SELECT sum(n) AS n FROM w")
    project.run_assets().assert_success()
    assert project.run_assets("total", "--changed").statuses == {"total": "unchanged"}

    project.write_file("base.csv", "n\n22\n")
    project.run_assets("base", "total", "--changed").assert_success()
    assert project.fetch_rows("total") == [(32,)]

    project.write_file("extra.csv", "n\n100\n")
    project.run_assets("total", "--changed").assert_success()
    assert project.fetch_rows("total") == [(122,)]


def test_comment_in_a_check_file_rebuilds_nothing(project):
    project.add_transform("a", "SELECT 1 AS n", strategy="append")
    project.add_transform("b", "FROM a")
    project.add_checks("a", "checks for a:\n  - row_count > 0\n")
    project.run_assets().assert_success()
    project.add_checks("a", "# a comment\nchecks for a:\n\n  - row_count > 0  # another\n")

    assert project.run_assets("--changed").statuses == {"a": "unchanged", "b": "unchanged"}


def test_macros_and_types_are_dependencies(project):
    project.add_transform("t", "SELECT with_tax(100) AS a, (1).with_tax() AS b, 'ok'::mood AS c")
    project.add_asset("types", "duckdb_query", query="CREATE TYPE IF NOT EXISTS mood AS ENUM ('ok')")
    project.add_asset("macros", "duckdb_query", query="CREATE OR REPLACE MACRO with_tax(x) AS x * 2")
    assert set(project.run_assets("*t").assert_success().statuses) == {"t", "types", "macros"}
    project.add_asset("macros", "duckdb_query", query="CREATE OR REPLACE MACRO with_tax(x) AS x * 3")
    project.run_assets("macros", "t", "--changed").assert_success()

    assert project.fetch_rows("t") == [(300, 3, "ok")]


def test_descendant_may_redefine_a_macro(project):
    definition = "CREATE OR REPLACE MACRO twice(x) AS x * 2"
    project.add_asset("first", "duckdb_query", query=definition)
    project.add_transform("t", "SELECT twice(1) AS n")
    project.add_asset("last", "duckdb_query", query=f"{definition}; CREATE TABLE last AS SELECT twice(n) FROM t")
    project.run_assets().assert_success()

    assert project.fetch_rows("last") == [(4,)]


def test_query_table_is_a_dependency(project):
    project.add_transform("r/a", "SELECT 1 AS n")
    project.add_transform("t", "FROM query_table('r.a')")
    assert project.run_assets("r/a*").statuses == {"r/a": "published", "t": "published"}

    project.add_transform("t", "FROM query_table('r.' || 'a')")
    assert project.run_command("validate").err.partition(": ")[2] == (
        "t reads a table whose name is computed at run time. "
        "Pass a string literal, or list the table's asset in depends_on.\n"
    )
    project.add_transform("t", "FROM query_table('r.' || 'a')", {"depends_on": "r/a"})
    project.run_assets().assert_success()


def test_pivot_without_a_value_list(stored_project):
    project, pivot = stored_project, "PIVOT a ON month USING sum(n)"
    project.add_values("a", "area, month, n", [("north", "jan", 1), ("north", "feb", 2)])
    project.add_transform("replaced", f"{pivot}; -- don't change")
    project.add_transform("merged", f"WITH p AS ({pivot}) FROM p", strategy="merge", unique_key="area")
    project.add_asset("script", "duckdb_query", query=f"CREATE OR REPLACE TABLE script AS {pivot}")
    project.add_asset("report", "duckdb_query", query=pivot)
    project.run_assets().assert_success()
    project.run_assets().assert_success()

    for table in ("replaced", "merged", "script"):
        assert project.fetch_rows(table, "area, jan, feb") == [("north", 1, 2)]


def test_query_command_does_not_write_through_explain(project):
    path = project.write_file("keep.csv", "original")
    result = project.run_command("query", "EXPLAIN (ANALYZE) COPY (SELECT 1) TO 'keep.csv'")

    assert (result.code, result.err) == (2, "odp query takes one statement that only reads.\n")
    assert path.read_text() == "original"


def test_columns_are_validated_through_an_import_cte(project):
    errors = validate_workflow(
        project,
        """
        assets:
          - {asset_key: raw, task_type: external}
          - asset_key: staged
            task_type: duckdb_transform
            params: {sql: "WITH s AS (SELECT * FROM raw), r AS (SELECT id, price AS usd FROM s) SELECT * FROM r"}
            column_descriptions: {total: The total}
          - {asset_key: mart, task_type: duckdb_transform, params: {sql: SELECT price FROM staged}}
        """,
    )

    assert errors == [
        "6: staged has no column total. There are: id, usd.",
        "7: mart uses the unknown column price. Correct it. There are: id, usd.",
    ]


def test_description_of_an_unknown_column_is_reported_at_run_time(project):
    project.write_file("a.csv", "id\n1\n")
    project.add_asset("a", "file_to_duckdb", {"column_descriptions": {"total": "The total"}}, source_file_uri="a.csv")

    assert (
        "column_descriptions names columns that the table does not have: total."
        in project.run_assets().assert_success().err
    )


def test_each_invalid_template_is_reported_at_its_line(project):
    project.write_file("m.sql", "SELECT {{context.run_id}},\n{{oops('x')}},\n\n{{#date}}1{{/date}}\n")
    project.write_file("n.sql", "SELECT 1\nFROM t_{{resource.duckdb.database_path}}\n")
    for key in "mn":
        project.add_asset(key, "duckdb_transform", sql_file=f"{key}.sql")

    locations = [line.partition(": ")[0] for line in project.run_command("validate").err.splitlines()]
    assert locations == ["m.sql:2", "m.sql:4", "n.sql:2"]


def test_params_of_the_wrong_type_are_diagnostics(project):
    errors = validate_workflow(
        project,
        """
        assets:
          - {asset_key: a, task_type: dlt, params: {source: rest_api, source_params: {config: api.yml}}}
          - {asset_key: b, task_type: dlt, params: {source: sql_database, pipeline_params: {dataset_name: [1]}}}
        jobs:
          - job_id: j
            asset_selection: b
            triggers:
              - trigger_id: s
                trigger_type: sensor
                params: {sensor_kind: file_sensor, sensor_params: {uri: in, partition_pattern: null}}
        """,
    )

    assert errors == [
        "2: rest_api needs source_params with client and resources.",
        "3: b: validation of the params raised AttributeError: 'list' object has no attribute 'lower'. "
        "Check the type of each value.",
    ]


@pytest.mark.parametrize(
    ("expression", "line", "message"),
    [
        (
            "text::INTEGER",
            4,
            "Conversion Error: Could not convert string 'x' to INT32 when casting from source column text",
        ),
        ("no_such(text)", 4, "Catalog Error: Scalar Function with name no_such does not exist!"),
        ("error(text)", 2, "x"),
    ],
)
def test_transform_error_has_a_location_and_a_snippet(stored_project, monkeypatch, expression, line, message):
    monkeypatch.setenv("MULTILINE", "é\né\né")
    lines = ["-- header", "SELECT", "  '{{env.MULTILINE}}' AS a,", f"  {expression} AS b", "FROM a;"]
    stored_project.add_transform("a", "SELECT 'x' AS text")
    stored_project.write_file("t.sql", "\n".join(lines))
    stored_project.add_asset("t", "duckdb_transform", sql_file="t.sql")
    first_line, snippet = stored_project.run_assets().get_error("t").splitlines()

    assert first_line.startswith(f"t.sql:{line}: {message}")
    assert snippet == f"    {lines[line - 1].strip()}"


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        (
            "INSERT INTO t\nVALUES (1)",
            '8: Constraint Error: PRIMARY KEY or UNIQUE constraint violation: duplicate key "1"\n    INSERT INTO t',
        ),
        (
            "UPDATE t\nSET n = 'x'::INT",
            "9: Conversion Error: Could not convert string 'x' to INT32\n    SET n = 'x'::INT",
        ),
        ("SELECT\n'x'::INT", "9: Conversion Error: Could not convert string 'x' to INT32\n    'x'::INT"),
    ],
)
def test_script_error_has_a_location_and_a_snippet(project, statement, expected):
    lines = ["CREATE TABLE t (n INT PRIMARY KEY); -- é", "INSERT INTO t VALUES (1);", *statement.splitlines()]
    header = "assets:\n- asset_key: t\n  task_type: duckdb_query\n  params:\n    query: |\n"
    project.write_file(WORKFLOW, header + "".join(f"      {line}\n" for line in lines))

    assert project.run_assets().get_error("t") == f"{WORKFLOW}:{expected}"
