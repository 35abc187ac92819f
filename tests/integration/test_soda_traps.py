"""Inputs that stock Soda passes incorrectly have the correct outcome in odp, or are rejected at load."""

from pathlib import Path

import pytest

ORDERS = """
    FROM (VALUES
      (1, 'O''Brien', 'a@b.museum', 'ABC', 10.50, DATE '2020-01-01', 'NO', 'a\\b'),
      (2, 'Lee', 'nope', 'xABCx', -1.00, DATE '2020-01-02', 'SE', NULL),
      (2, NULL, NULL, '007', 3.25, DATE '2020-01-03', 'SE', 'c')
    ) t(id, name, email, code, price, day, country, "order")
"""
STALE_TIMESTAMP = "SELECT TIMESTAMP '2020-01-01' AS ts"
RECENT_TIMESTAMP = "SELECT now()::TIMESTAMP - INTERVAL 90 MINUTE AS ts"
EMPTY_TABLE = "SELECT 1 AS x, 'a' AS s, DATE '2020-01-01' AS d WHERE false"
ERROR = ("error", None)

# Each case has the table's SQL, its checks, and each check's expected outcome and value.
OUTCOME_CASES = {
    "empty table": (
        EMPTY_TABLE,
        """
        - min(x) > 0
        - sum(x) = 0
        - max_length(s) < 5
        - missing_percent(x) = 0
        - missing_count(x) = 0
        - freshness(d): {warn: when > 1d}
        - group by: {query: "SELECT s, count(*) n FROM t GROUP BY s", fields: [s], checks: [n > 0]}
    """,
        [ERROR, ERROR, ERROR, ERROR, ("pass", 0), ERROR, ERROR],
    ),
    "null and nan": (
        "SELECT unnest([1, 'nan'::DOUBLE]) AS x",
        """
        - avg(x) between 0 and 5
        - max(x) < 5
        - sum(x) = 3
        - custom = 0: {custom expression: max(NULL)}
    """,
        [ERROR] * 4,
    ),
    "small percentage": (
        "SELECT nullif(i, 0) AS x, greatest(i, 1) AS y FROM range(90000) t(i)",
        """
        - missing_percent(x) = 0
        - invalid_percent(y) = 0: {valid max: 89998}
        - duplicate_percent(y) = 0 %
    """,
        [("fail", 100 / 90000)] * 3,
    ),
    "similar checks are measured separately": (
        ORDERS,
        """
        - invalid_count(country) = 0: {invalid values: [DK]}
        - invalid_count(country) = 0: {invalid values: [SE]}
        - invalid_count(code) = 0: {invalid regex: Z}
        - invalid_count(code) = 0: {invalid regex: B}
        - custom = 1: {custom expression: min(id)}
        - custom = 1: {custom expression: max(id)}
        - values in (id) must exist in t (id)
        - values in (name) must not exist in t (name)
    """,
        [("pass", 0), ("fail", 2), ("pass", 0), ("fail", 2), ("pass", 1), ("fail", 2), ("pass", 0), ("fail", 2)],
    ),
    "literal values": (
        ORDERS,
        """
        - invalid_count(name) = 0: {valid values: [O'Brien, Lee]}
        - invalid_count(name) = 0: {valid regex: "O'.*|Lee"}
        - invalid_count(country) = 0: {valid values: [NO, null]}
        - invalid_count(order) = 0: {invalid values: ['a\\b']}
        - invalid_count(code) = 0: {valid values: [ABC, xABCx, 7]}
        - invalid_count(id) = 0: {valid values: [1, 1.5]}
        - invalid_count(day) = 0: {valid min: 2020-01-02}
        - invalid_count(code) = 0: {valid min: 1}
    """,
        [("pass", 0), ("pass", 0), ("fail", 2), ("fail", 1), ("fail", 1), ("fail", 2), ("fail", 1), ERROR],
    ),
    "patterns": (
        ORDERS,
        """
        - invalid_count(code) = 0: {valid regex: "[A-Z]{3}"}
        - invalid_count(code) = 0: {valid regex: "^[Ax0]"}
        - invalid_count(email) = 0: {valid format: email}
        - invalid_count(id) = 0: {valid format: integer}
    """,
        [("fail", 2), ("pass", 0), ("fail", 1), ("pass", 0)],
    ),
    "column names that are SQL keywords": (
        ORDERS,
        """
        - missing_count(user) = 0
        - missing_count(current_date) = 0
        - missing_count(t) = 0
        - missing_count([phone]) = 0
        - missing_count(order) = 0
        - missing_count("ID") = 0
        - row_count>2
    """,
        [ERROR, ERROR, ERROR, ERROR, ("fail", 1), ("pass", 0), ("pass", 3)],
    ),
    "an error affects only its check": (
        ORDERS,
        """
        - max(id) = 2
        - avg(name) > 0
        - invalid_percent(id) = 0: {valid values: [x]}
        - failed rows: {fail condition: "code::INT > 0"}
        - values in (id) must exist in t (absent)
        - missing_percent(name) < 50
    """,
        [("pass", 2), ERROR, ERROR, ERROR, ERROR, ("pass", 100 / 3)],
    ),
    "user-defined metrics": (
        ORDERS,
        """
        - custom = 1: {custom query: "SELECT 1, 2"}
        - custom = 1: {custom query: SELECT id FROM t}
        - custom = 1: {custom expression: id}
        - custom = 3: {custom query: SELECT count(*) FROM t; -- all}
        - custom = 2: {custom expression: count(*), filter: id = 2}
        - failed rows: {fail query: FROM t WHERE price < 0}
        - failed rows: {fail condition: id = 2, filter: price > 0, identity: x, column: id, warn: when > 0}
        - row_count > 0: {warn: when > 2}
    """,
        [ERROR, ERROR, ERROR, ("pass", 3), ("pass", 2), ("fail", 1), ("warn", 1), ("warn", 3)],
    ),
    "schema": (
        ORDERS,
        """
        - schema: {fail: {when forbidden column present: [EMAIL]}}
        - schema: {fail: {when forbidden column present: [ord]}}
        - schema: {fail: {when forbidden column present: [ord%]}}
        - schema: {fail: {when wrong column type: {ID: int, name: text, price: decimal, day: date}}}
        - schema: {warn: {when wrong column type: {price: "decimal(9,2)"}, when wrong column index: {id: 1}}}
        - schema: {fail: {when required column missing: [absent], when schema changes: any}}
    """,
        [("fail", 1), ("pass", 0), ("fail", 1), ("pass", 0), ("warn", 2), ("fail", 1)],
    ),
    "groups": (
        ORDERS,
        """
        - group by:
            query: SELECT country, count(*) AS n FROM t GROUP BY 1 ORDER BY 1
            fields: [country]
            checks:
              - n: {warn: when > 1}
        - group evolution: {query: SELECT country FROM t, fail: {when required group missing: [NO, DK]}}
    """,
        [("pass", 1), ("warn", 2), ("fail", 1)],
    ),
    "large integers": ("SELECT 9007199254740992 AS id", "- max(id) = 9007199254740993", [("fail", 9007199254740992)]),
}


@pytest.mark.parametrize("name", OUTCOME_CASES)
def test_check_has_expected_outcome(project, name):
    sql, checks, expected = OUTCOME_CASES[name]
    project.add_transform("t", sql)
    project.add_checks("t", f"checks for t:\n{checks}")

    assert project.run_assets().outcomes == expected


@pytest.mark.parametrize(
    ("sql", "check", "outcome"),
    [
        (STALE_TIMESTAMP, "freshness(ts) < 30s", "fail"),
        (STALE_TIMESTAMP, "freshness(ts) < 1w", "fail"),
        (STALE_TIMESTAMP, "freshness using ts < 1H", "fail"),
        (RECENT_TIMESTAMP, "freshness(ts) < 1h31m", "pass"),
        (RECENT_TIMESTAMP, "freshness(ts) < 1h29m", "fail"),
        (RECENT_TIMESTAMP, "freshness(ts): {warn: when > 1h, fail: when > 2h}", "warn"),
        (STALE_TIMESTAMP, "freshness(ts, THEN) < 2d", "pass"),
        ("SELECT now()::TIMESTAMP + INTERVAL 4 HOUR AS ts", "freshness(ts) < 1h", "error"),
        ("SELECT 'infinity'::TIMESTAMP AS ts", "freshness(ts) < 1h", "error"),
        ("SELECT 'infinity'::TIMESTAMPTZ AS ts", "freshness(ts) < 1h", "error"),
        ("SELECT current_date - 1 AS ts", "freshness(ts) < 24h", "fail"),
        ("SELECT current_date AS ts", "freshness(ts) < 25h", "pass"),
        ("SELECT now() AS ts", "freshness(ts) < 1h", "pass"),
    ],
)
def test_freshness(project, sql, check, outcome):
    project.add_transform("t", sql)
    project.add_checks("t", f"variables: {{THEN: 2020-01-02T00:00:00}}\nchecks for t:\n  - {check}\n")

    assert project.run_assets().outcomes[0][0] == outcome


EXPECTED_LOAD_ERRORS = {
    "freshness(ts) < 24": "not an age limit",
    "freshness(ts) < 1h30": "not an age limit",
    "freshness(ts) > 1h": "not an age limit",
    "freshness(ts): {fail: when < 1h}": "not an age limit",
    "freshness(ts): {fail: when > 90}": "not an age limit",
    "freshness(ts) < ${UNSET_NAME}": "UNSET_NAME is not set",
    "row_count > 0: {filter: \"x = '${UNSET_NAME}'\"}": "UNSET_NAME is not set",
    "row_count > 0: {fail: when > 5}": "Keep one",
    "row_count: {fail: when < 1 or > 2}": "would ignore 'or > 2'",
    "row_count: {fail: 'when > 1,000'}": "would ignore ',000'",
    "row_count > 0 and missing_count(x) = 0": "Soda cannot read",
    "row_count > many": "not a number",
    "row_count": "has no threshold",
    "values in (a) must exist in t (a) or else": "would ignore 'or else'",
    "missing_count(x) < 10%": "would ignore the % sign",
    "{row_count > 0: null, row_count > 1: null}": "would ignore row_count > 1",
    "row_count > 0: {condition: x > 1}": "Did you mean filter?",
    "custom = 0: {custom query: SELECT 0, filter: x > 1}": "filter has no effect",
    "schema: {name: x}": "no rule",
    "schema: {fail: {when required columns missing: [a]}}": "when required column missing",
    "schema: {fail: {when required column missing: []}}": "nothing in it",
    "invalid_count(x) = 0": "has no rule",
    "invalid_count(x) = 0: {valid values: []}": "is empty",
    "invalid_count(x) = 0: {valid valus: [a]}": "Did you mean valid values?",
    "invalid_count(x) = 0: {valid format: emial}": "Did you mean email?",
    "invalid_count(x) = 0: {valid regex: '(?=a)'}": "not a pattern that DuckDB can run",
    "missing_count(x) = 0: {valid values: [a]}": "has no effect",
    "missing_count(a, b) = 0": "takes one column",
    "rowcount > 0": "Did you mean row_count?",
    "median(x) > 0": "unknown metric",
    "anomaly detection for row_count": "needs Soda's cloud",
    "distribution_difference(x) > 0.1": "scientific package",
    "custom = 0: {custom query: DELETE FROM t}": "only reads",
    "custom = 0: {custom query: 'WITH d AS (DELETE FROM t RETURNING 1) SELECT 0'}": "only reads",
    "custom = 0: {custom query: 'SELECT 0; DROP TABLE t'}": "only reads",
    "row_count > 0: {filter: 'true); DROP TABLE t; SELECT (1'}": "only reads",
    "failed rows: {fail condition: x >}": "does not parse",
    "values in (a) must exist in absent (a)": "which no asset produces",
    "values in (a) must exist in child (a)": "Put the check on child",
    "row_count same as t in undeclared": "unknown data source",
}


@pytest.mark.parametrize("check", EXPECTED_LOAD_ERRORS)
def test_invalid_check_is_rejected_at_its_line(project, check):
    project.add_transform("t", "SELECT 1 AS a")
    project.add_transform("child", "FROM t")
    project.add_checks("t", f"checks for t:\n  - row_count > 0\n  - {check}\n")
    reply = project.run_command("validate")

    assert (reply.code, reply.err[:19]) == (2, "soda/scans/t.yml:3:")
    assert EXPECTED_LOAD_ERRORS[check] in reply.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "checks nothing"),
        ("# later\n", "checks nothing"),
        ("checks for t: []\n", "no list of checks"),
        ("check for t:\n  - row_count > 0\n", "unknown section"),
        ("checks for t:\n  - row_count > 0\nchecks for t:\n  - row_count > 1\n", "is repeated"),
        ("checks for t [daily]:\n  - row_count > 0\n", "there is no section: filter"),
        ("checks:\n  - row_count > 0\n", "needs a table"),
        ("for each dataset D:\n  datasets: [zz%]\n  checks: [row_count > 0]\n", "no table matches"),
        ("configurations for t:\n  valid min for aa: 1\nchecks for t:\n  - min(a) > 0\n", "uses the column aa"),
        ("profile columns:\n  columns: [t.a]\n", "checks nothing"),
        ("dataset: warehouse/main/t\ncolumns:\n  - name: a\n", "Soda 4 contract"),
    ],
)
def test_invalid_file_is_rejected(project, text, message):
    project.add_transform("t", "SELECT 1 AS a")
    project.add_checks("t", text)

    assert message in project.run_command("validate").err


def test_filters_variables_and_configurations(project, monkeypatch):
    monkeypatch.setenv("MIN_COUNT", "999")
    monkeypatch.setenv("CUSTOMER", "O'Brien")
    project.add_transform("raw/orders", ORDERS)
    project.add_transform("raw/known", "SELECT 1 AS id, 'NO' AS country")
    project.write_file("soda/scans/count.sql", "SELECT count(*) FROM orders")
    project.add_checks(
        "raw/orders",
        """
        variables: {MIN_COUNT: 2}
        filter orders [m]:
          where: country = 'SE' AND price > 0 OR id = 1
        configurations for orders:
          invalid values for country: [SE]
        checks for orders [m]:
          - row_count = ${MIN_COUNT}
          - values in (id) must exist in raw.known (id)
          - duplicate_count(id) = 0
          - failed rows: {fail query: SELECT * FROM orders o WHERE o.id = 2}
        checks for "raw"."orders":
          - invalid_count(country) = 0
          - row_count = 1: {filter: "name = '${CUSTOMER}'"}
          - row_count same as orders [m]
          - d = 3: {d sql_file: count.sql}
        for each dataset D:
          datasets: [RAW.%, exclude raw.ord%]
          checks:
            - n = 1: {n query: "SELECT count(*) FROM ${D}"}
    """,
    )

    assert project.run_assets().outcomes == [
        ("pass", 2),
        ("fail", 1),
        ("pass", 0),
        ("fail", 1),
        ("fail", 2),
        ("pass", 1),
        ("fail", 1),
        ("pass", 3),
        ("pass", 1),
    ]


def test_schema_check_ignores_tables_in_other_schemas(project):
    project.add_transform("other/orders", "SELECT 1 AS id, 2 AS total")
    project.add_transform("raw/orders", "SELECT id FROM other.orders")
    project.add_checks(
        "raw/orders", "checks for raw.Orders:\n  - schema: {fail: {when required column missing: [total]}}\n"
    )

    assert project.run_assets().outcomes == [("fail", 1)]


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "path: data/warehouse.duckdb",
        "database: ./data/warehouse.duckdb",
        "connection_parameters: {database: data/warehouse.duckdb}",
        "connection: {path: data/warehouse.duckdb}",
        "read_only: true",
        "schema: raw",
        "schema_name: raw",
    ],
)
def test_data_source_resolves_to_the_warehouse(project, settings):
    project.write_file("soda/configuration.yml", f"data_source My-DB:\n  type: duckdb\n  {settings}\n")
    project.add_transform("raw/other", "SELECT 1")
    project.add_transform("marts/t", "FROM range(1)")
    project.add_checks(
        "marts/t", [f"row_count same as {'other' if 'raw' in settings else 'raw.other'}"], data_source="My-DB"
    )

    assert project.run_assets().outcomes == [("pass", 0)]


def test_other_duckdb_sources_are_never_created_and_can_be_read_twice(project):
    project.write_file(
        "soda/configuration.yml",
        "data_source file: {type: duckdb, path: in.csv}\ndata_source typo: {type: duckdb, path: typo.duckdb}\n",
    )
    project.write_file("in.csv", "a\n1\n")
    project.add_transform("t", "SELECT 1")
    for name, source in (("one", "file"), ("two", "file"), ("three", "typo")):
        project.add_checks("t", "checks for in:\n  - row_count = 1\n", name=name, data_source=source)

    assert project.run_assets().outcomes == [("pass", 1), ("pass", 1), ERROR]
    assert not (project.root / "typo.duckdb").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("soda_cloud: {host: cloud.example}", "sends nothing"),
        ("data_source s: {type: snowflake}", "pip install soda-core-snowflake==3.5.6"),
    ],
)
def test_invalid_configuration_is_rejected(project, text, message):
    project.write_file("soda/configuration.yml", text)

    assert message in project.run_command("validate").err


def test_soda_version_matches_soda_internals():
    import soda.__version__ as version

    assert (version.SODA_CORE_VERSION, Path(version.__file__).parent.name) == ("3.5.6", "soda")
