"""Errors are reported at load, together, each at its line."""

import json

import jsonschema
import pytest
import yaml

from odp.config import documents
from odp.runtime.errors import Diagnostics

FILE = "odp_config/workflows/main.yaml"


def list_errors(project, text):
    project.write_file(FILE, text)
    result = project.run_command("validate")
    assert result.code == 2
    return result.err.replace(f"{FILE}:", "").splitlines()


def test_all_errors_are_reported_together(project):
    project.write_file("soda/scans/sales.yml", "checks for raw.sales:\n  - row_count > 0\n")
    errors = list_errors(
        project,
        """
        assets:
          - asset_key: raw/sales
            task_type: file_to_duckdb
            params: {source_file_uri: "{{contxt.run_id}}.csv"}
          - asset_key: a
            task_type: duckdb_transfrom
          - asset_key: b
            task_type: duckdb_transform
            descripton: x
            params: {sql: SELECT 1, stratgy: merge}
          - asset_key: c
            task_type: duckdb_transform
            depends_on: [raw/sails]
            params:
              sql: |
                SELECT *
                FROM raw.sale JOIN b USING (id)
          - asset_key: raw/sales
            task_type: external
          - asset_key: d
            task_type: duckdb_transform
            params: {sql: SELECT 1, destination_table_id: RAW.sales}
          - asset_key: e
            task_type: duckdb_transform
            params:
              sql: |
                SELECT 1
                FROM FROM x
          - asset_key: f
            task_type: duckdb_transform
            params: {sql_file: nowhere.sql}
        soda_checks:
          - {asset_key: raw/sales, check_file_path: sale.yml}
          - {asset_key: raw/sales, check_file_path: sales.yml, data_source: warehose}
        jobz: []
    """,
    )

    assert errors == [
        "4: unknown template name contxt.run_id. Did you mean context.run_id?",
        "6: unknown task_type duckdb_transfrom. Did you mean duckdb_transform?",
        "9: unknown key descripton. Did you mean description?",
        "10: unknown key stratgy. Did you mean strategy?",
        "13: unknown asset raw/sails. Did you mean raw/sales?",
        "17: c reads raw.sale, which no asset produces. Did you mean raw.sales?",
        "18: the asset raw/sales is repeated (first at 2). Rename one.",
        "22: d: raw/sales (2) also produces RAW.sales. Set destination_table_id.",
        '28: e: Parser Error: syntax error at or near "FROM".',
        "31: f: the file nowhere.sql does not exist.",
        "33: the file soda/scans/sale.yml does not exist. Did you mean sales.yml?",
        "34: unknown data source warehose. Did you mean warehouse?",
        "35: unknown key jobz. Did you mean jobs?",
    ]
    assert not (project.root / "data").exists()


def test_cycle_is_shown_with_its_path(project):
    for key, parent in ("ab", "bc", "ca"):
        project.add_transform(key, f"FROM {parent}")

    assert "cycle: a -> c -> b -> a." in project.run_command("validate").err


@pytest.mark.parametrize(
    ("sql", "parents"),
    [
        ("WITH a AS (FROM a) FROM a", "a"),
        ("WITH b AS (SELECT 1) FROM b", ""),
        ("WITH RECURSIVE a AS (SELECT 1 n UNION ALL SELECT n + 1 FROM a WHERE n < 3) FROM a", ""),
        ("FROM (WITH b AS (SELECT 1) FROM b), b", "b"),
        ("PIVOT a ON x USING sum(y)", "a"),
        ('SELECT (SELECT max(x) FROM MAIN."B") FROM range(3); -- done', "b"),
        ("FROM warehouse.main.a, read_csv('x.csv'), 'y.parquet', information_schema.tables", "a"),
        ("FROM {{b.destination_table_id}}", "b"),
    ],
)
def test_dependencies_come_from_the_sql(project, sql, parents):
    project.add_asset("a", "external")
    project.add_asset("b", "external")
    project.add_transform("c", sql)

    assert project.run_command("list").assert_success().out.splitlines()[-1].split()[3:] == parents.split()


def test_unknown_column_is_reported_where_the_sql_gives_the_columns(project):
    project.add_asset("raw", "external")
    project.add_transform("a", "SELECT id, price * 2 AS total, {'w': 1} AS size FROM raw")
    project.add_transform("fine", "SELECT size.w, total.abs() AS t, t + 1, [x for x in [id]], COLUMNS('id') FROM a")
    project.add_transform("b", "SELECT * EXCLUDE (size) FROM a")
    project.add_transform("c", "SELECT totl FROM b")

    [line] = project.run_command("validate").err.splitlines()
    assert line.endswith("c uses the unknown column totl. Did you mean total? There are: id, total.")


@pytest.mark.parametrize(
    ("task_type", "params", "message"),
    [
        ("duckdb_transform", {"sql": "SELECT 1", "strategy": "merge"}, "strategy merge needs unique_key"),
        ("duckdb_transform", {"sql": "SELECT 1", "unique_key": "id"}, "unique_key has no effect"),
        ("duckdb_transform", {"sql": "FROM t"}, "reads its own table"),
        ("duckdb_transform", {"sql": "SELECT 1; SELECT 2"}, "must be one query"),
        ("duckdb_transform", {"sql": "SELECT '{{env.NOT_SET_ANYWHERE}}'"}, "NOT_SET_ANYWHERE is not set"),
        ("duckdb_transform", {"sql": "SELECT '{{#each}}'"}, "is not a template"),
        ("duckdb_transform", {"sql": "SELECT 1", "partition_column": "day"}, "no partitions entry lists"),
        ("duckdb_transform", {"sql": "SELECT 1", "file_format": "csv"}, "needs a catalog"),
        ("duckdb_query", {"query": "SELECT 1; COMMIT; SELECT 2"}, "Remove BEGIN, COMMIT"),
        ("dlt", {"source": "sql_database", "cursor": "id"}, "needs a strategy that keeps the old"),
        ("dlt", {"source": "sql_database", "transforms": [{"take_frist": 1}]}, "Did you mean take_first?"),
        ("dlt", {"source_module": "nowhere.source"}, "there is no module nowhere"),
        ("file_to_duckdb", {"source_file_uri": "a.csv", "columns": {"a": "intger"}}, "not a DuckDB type"),
        ("file_to_duckdb", {"source_file_uri": "a.csv", "encoding": "ansii"}, "not an encoding"),
        (
            "file_to_duckdb",
            {"source_file_uri": "*.csv", "strategy": "scd2", "unique_key": "id", "close_missing": True},
            "Remove close_missing",
        ),
        ("duckdb_table_to_file", {"source_table_id": "t", "destination_file_uri": "a.doc"}, "names no format"),
        ("python", {"function": "json:no_such_function"}, "json has no no_such_function"),
        ("shell_command", {}, "command is missing"),
        ("dbt", {}, "Write each model as a duckdb_transform"),
    ],
)
def test_invalid_params_are_rejected(project, task_type, params, message):
    project.add_asset("t", task_type, **params)
    result = project.run_command("run")

    assert (result.code, result.out) == (2, "")
    assert result.err.startswith(FILE)
    assert message in result.err


def test_text_settings_keep_the_text_as_typed(project):
    project.write_file(
        FILE,
        """
        x-shared: &shared {task_type: shell_command, description: old}
        assets:
          - <<: *shared
            asset_key: 0420
            description: 1.10
            params:
              command: echo $A $B $C $D $E $F $on > output
              env_vars: {A: NO, B: 0420, C: 14:45, D: 2026-01-31, E: 1.10, F: true, on: 1e3}
    """,
    )
    project.run_assets("0420").assert_success()

    assert (project.root / "output").read_text() == "NO 0420 14:45 2026-01-31 1.10 true 1e3\n"


def test_free_form_values_are_typed_as_json_would_be():
    value = documents.parse_document(
        "[NO, 0420, 1.10, 14:45, true, null, 2026-01-31, -3, '7', 1_000, .5]", "f", Diagnostics()
    )

    assert value == ["NO", "0420", 1.1, "14:45", True, None, "2026-01-31", -3, "7", "1_000", ".5"]


EXPONENTIAL_ALIASES = "x-0: &a0 [a, a]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("assets: []\njobs: []\nassets: []\n", "3: assets is repeated (first on line 1)"),
        (EXPONENTIAL_ALIASES, "over the limit of 500,000 values"),
        ("x-a: " + "[" * 100_000, "nested past the limit of 64"),
        ("# " + "x" * 5_000_000, "over the limit of 5,000,000 bytes"),
        ("x-a: &a [*a]", "names no anchor above it"),
        ("assets:\n\t- a", "Indent with spaces"),
        ("x-a: {{env.A}}", "put it in quotes"),
        ("x-a: !!python/object:os.system x", "tags such as"),
        ("assets: []\n---\njobs: []", "a second YAML document"),
        ("- a", "must be a mapping"),
        ("assets: [3]", "must be a mapping"),
        ("x-a: Köln".encode("cp1252"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_yaml_gets_one_clear_error(project, text, message):
    [error] = list_errors(project, text)

    assert message in error


def test_files_of_each_kind_are_read_from_subdirectories(project):
    entry = {"task_type": "external"}
    project.write_file(
        "odp_config/workflows/a/b.json", json.dumps({"assets": [{"asset_key": "a", **entry}]}, indent="\t")
    )
    project.write_file(
        "odp_config/workflows/c.yml", b"\xef\xbb\xbfassets:\r\n- {asset_key: b, task_type: external}\r\n"
    )
    project.write_file("odp_config/workflows/empty.yaml", "# nothing yet\n")

    assert (
        project.run_command("validate")
        .assert_success()
        .out.startswith("The project is valid: 2 assets, 0 checks, 0 jobs.\nNote: there is no dagster.yaml")
    )


def test_stale_or_damaged_cache_changes_nothing(example):
    listed, cache = example.run_command("list").assert_success().out, example.root / ".odp/cache"
    content = cache.read_bytes()
    for damaged in (b"", content[:-9], content.replace(b"artists", b"artistz")):
        cache.write_bytes(damaged)
        assert example.run_command("list").assert_success().out == listed
    example.write_file("soda/scans/sales.yml", "checks for sales:\n  - rowcount > 0\n")

    assert "Did you mean row_count?" in example.run_command("validate").err


def test_schema_accepts_the_example_and_rejects_a_typo(example):
    schema = example.run_command("schema").assert_success().json
    for path in example.root.glob("odp_config/workflows/*"):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    jsonschema.validate(
        yaml.safe_load((example.root / "odp_config/dagster_config.yaml").read_text()),
        example.run_command("schema", "config").json,
    )

    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            {"assets": [{"asset_key": "a", "task_type": "duckdb_transform", "params": {"sqll": "x"}}]}, schema
        )


def test_keys_that_are_reserved_in_dagster_or_sql(project):
    keys = ["main/input", "my-table", "json", "select/from", "a/b", "a_b", "2026/1", "x/y/z"]
    for key in keys:
        project.add_transform(key, "SELECT 1 AS n", strategy="append")
    project.add_transform("last", "SELECT 1", {"depends_on": keys})
    project.add_checks("my-table", ["row_count = 1"], name="type")

    assert set(project.run_assets().assert_success().statuses) == {*keys, "last"}
    project.add_transform("type", "SELECT 1")
    project.add_transform("a__b", "SELECT 1")
    assert [line.partition(": ")[2] for line in project.run_command("validate").err.splitlines()] == [
        "Dagster reserves the name type. Write it as main/type.",
        "a__b and a/b have the same Dagster op name. Rename one.",
    ]
