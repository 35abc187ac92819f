"""Predicates on the target's watermark, executed by DuckDB for an empty target and for an empty partition."""

import pytest

from odp.sql import engine
from odp.sql.first_run import substitute_empty_target
from odp.sql.identifiers import TableId
from odp.sql.watermarks import rewrite_watermarks

TARGET = TableId("main", "t")
ALL_IDS = [1, 2, 3, 4]
# `$rows` is the target, or its partition.
MAX = "(SELECT max(id) FROM $rows)"
LAST = "WITH last AS (SELECT max(id) AS upto FROM $rows)"
TOP = "WITH last AS (FROM $rows ORDER BY id DESC LIMIT 1)"
KEYED = "(SELECT k, max(id) AS upto FROM $rows GROUP BY k) w"
CASES = [
    (f"FROM s WHERE id > {MAX}", ALL_IDS),
    (f"FROM s WHERE id BETWEEN {MAX} AND 3", [1, 2, 3]),
    (f"FROM s WHERE id NOT BETWEEN 0 AND {MAX}", ALL_IDS),
    (f"FROM s WHERE id NOT BETWEEN (SELECT min(id) FROM $rows) AND {MAX}", ALL_IDS),
    (f"FROM s WHERE NOT (id <= {MAX}) AND k = 1", [1, 3]),
    (f"FROM s WHERE NOT (id <= {MAX} OR k = 1)", [2, 4]),
    (f"FROM s WHERE NOT NOT (id > {MAX})", ALL_IDS),
    (f"FROM s WHERE id = {MAX} + 1", ALL_IDS),
    (f"FROM s WHERE id <> {MAX}", ALL_IDS),
    (f"FROM s WHERE id IS DISTINCT FROM {MAX}", ALL_IDS),
    (f"FROM s WHERE id IS NOT DISTINCT FROM {MAX}", ALL_IDS),
    (f"FROM s WHERE (id > {MAX}) IS TRUE", ALL_IDS),
    (f"FROM s WHERE (id <= {MAX}) IS NOT TRUE", ALL_IDS),
    (f"FROM s WHERE id IN {MAX}", ALL_IDS),
    (f"FROM s WHERE id NOT IN {MAX}", ALL_IDS),
    (f"FROM s WHERE id IN (0, {MAX})", ALL_IDS),
    (f"FROM s WHERE id > ALL {MAX}", ALL_IDS),
    (f"FROM s WHERE id > ANY {MAX}", ALL_IDS),
    ("FROM s WHERE (k, id) IN (SELECT k, max(id) FROM $rows GROUP BY k)", ALL_IDS),
    (f"FROM s WHERE CASE WHEN id > {MAX} THEN true ELSE false END", ALL_IDS),
    (f"FROM s WHERE CASE WHEN id <= {MAX} THEN 0 ELSE 1 END = 1", ALL_IDS),
    (f"FROM s WHERE CASE WHEN k = 1 THEN id > {MAX} ELSE id > 2 END", [1, 3, 4]),
    (f"FROM s WHERE id > CASE WHEN k = 1 THEN {MAX} ELSE 2 END", [1, 3, 4]),
    (f"FROM s WHERE if(id > {MAX}, true, false)", ALL_IDS),
    (f"FROM s WHERE abs(id - {MAX}) < 2", ALL_IDS),
    (f"FROM s WHERE id::TEXT NOT LIKE {MAX} || '%'", ALL_IDS),
    (f"FROM s WHERE coalesce(id > {MAX}, false)", ALL_IDS),
    (f"FROM s WHERE {MAX} IS NOT NULL AND id > {MAX}", ALL_IDS),
    ("FROM s WHERE date_diff('day', (SELECT max(day) - INTERVAL 1 DAY FROM $rows), day) > 0", ALL_IDS),
    ("FROM s WHERE id > (SELECT id FROM $rows ORDER BY id DESC LIMIT 1)", ALL_IDS),
    ("FROM s WHERE (k, id) > (SELECT (k, id) FROM $rows ORDER BY k DESC, id DESC LIMIT 1)", ALL_IDS),
    ("FROM s WHERE (day, id) > (SELECT (max(day), max(id)) FROM $rows)", ALL_IDS),
    ("FROM s WHERE id > (SELECT arg_max(id, day) FROM $rows)", ALL_IDS),
    ("FROM s WHERE id > (SELECT max(t.id) FROM $rows WHERE t.k = s.k)", ALL_IDS),
    ("FROM s WHERE NOT list_contains((SELECT list(id) FROM $rows), id)", ALL_IDS),
    (f"FROM s WHERE id = (SELECT min(id) FROM s WHERE id > {MAX})", [1]),
    (f"FROM s WHERE id = (SELECT min(id) FROM s WHERE id > {MAX} AND id > 9)", []),
    (f"SELECT id FROM s GROUP BY id HAVING id > {MAX} AND id < 4", [1, 2, 3]),
    (f"FROM s QUALIFY max(id) OVER (PARTITION BY k) > {MAX}", ALL_IDS),
    ("SELECT s.* FROM s LEFT JOIN $rows USING (k) GROUP BY s.id, s.k, s.day HAVING s.id > max(t.id)", ALL_IDS),
    ("SELECT s.* FROM s LEFT JOIN $rows USING (k) QUALIFY s.id > max(t.id) OVER ()", ALL_IDS),
    ("FROM s WHERE EXISTS (SELECT 1 FROM $rows HAVING s.id > max(t.id))", ALL_IDS),
    (f"{LAST} FROM s WHERE id BETWEEN (FROM last) AND 3", [1, 2, 3]),
    (f"{LAST} SELECT s.* FROM s JOIN last ON NOT s.id <= last.upto AND k = 0", [2, 4]),
    (f"{LAST}, next AS (SELECT upto + 1 AS low FROM last) SELECT s.* FROM s, next WHERE id = low", ALL_IDS),
    (f"{LAST}, joined AS (FROM s, last) SELECT id FROM joined WHERE id > upto", ALL_IDS),
    (f"{LAST} FROM s SEMI JOIN last ON id > upto", ALL_IDS),
    (f"{LAST} FROM s ANTI JOIN last ON id <= upto", ALL_IDS),
    (f"{LAST} SELECT s.* FROM s LEFT JOIN last ON id <= upto WHERE last.upto IS NULL", ALL_IDS),
    (f"{LAST} FROM s WHERE EXISTS (FROM last WHERE id > upto)", ALL_IDS),
    (f"{LAST} FROM s WHERE NOT EXISTS (FROM last WHERE id <= upto)", ALL_IDS),
    ("WITH last(upto) AS (SELECT max(id) FROM $rows) SELECT s.* FROM s, last WHERE id <> upto", ALL_IDS),
    (
        "WITH last AS (SELECT max(day) - INTERVAL 1 DAY AS since, date_trunc('month', max(day)) FROM $rows) "
        "SELECT s.* FROM s, last WHERE day >= since",
        ALL_IDS,
    ),
    (f"{TOP} SELECT s.* FROM s, last WHERE s.id > last.id", ALL_IDS),
    (f"{TOP} SELECT s.* FROM last JOIN s ON s.day > last.day AND s.k = 1", [1, 3]),
    (f"{TOP} FROM s WHERE EXISTS (FROM last WHERE s.id > last.id)", ALL_IDS),
    ("SELECT s.* FROM s, (SELECT id AS upto FROM $rows ORDER BY 1 DESC LIMIT 1) WHERE id > upto", ALL_IDS),
    (f"SELECT s.* FROM s, (FROM $rows WHERE id = {MAX}) w WHERE s.id > w.id", ALL_IDS),
    ("SELECT s.* FROM s, LATERAL (SELECT max(t.id) AS upto FROM $rows WHERE t.k = s.k) w WHERE id > upto", ALL_IDS),
    (f"SELECT s.* FROM s LEFT JOIN {KEYED} USING (k) WHERE id > upto", ALL_IDS),
    (f"SELECT s.* FROM s JOIN {KEYED} USING (k) WHERE id > upto UNION ALL FROM s ANTI JOIN $rows USING (k)", ALL_IDS),
    (f"FROM s EXCEPT FROM s WHERE id <= {MAX}", ALL_IDS),
    (f"WITH old AS (FROM s WHERE id <= {MAX}) FROM s WHERE id NOT IN (SELECT id FROM old)", ALL_IDS),
    (f"WITH old AS (FROM s WHERE id <= {MAX}) SELECT s.* FROM s LEFT JOIN old USING (id) WHERE old.k IS NULL", ALL_IDS),
    (f"SELECT id, {MAX} AS upto FROM s WHERE id > upto", ALL_IDS),
    (f"{LAST} FROM s JOIN last ON id > upto SELECT s.*", ALL_IDS),
    (f"{TOP} FROM last JOIN s ON s.id > last.id SELECT s.*", ALL_IDS),
    (f"{TOP} SELECT s.* FROM (s JOIN last ON s.id > last.id)", ALL_IDS),
    (f"SELECT s.* FROM s LEFT JOIN $rows USING (id) WHERE s.id > {MAX} OR t.k IS NOT NULL", ALL_IDS),
    (f"FROM s WHERE k = 0 AND id > {MAX} UNION ALL FROM s WHERE k = 1 AND ({MAX} IS NULL OR id > {MAX})", ALL_IDS),
    (f"FROM s WHERE id > {MAX} UNION ALL SELECT 9, 0, NULL WHERE NOT EXISTS (FROM $rows)", [*ALL_IDS, 9]),
    (f"(FROM s WHERE id > {MAX} ORDER BY id LIMIT 2)", [1, 2]),
    (f"FROM s WHERE {MAX} < 3", ALL_IDS),
    (f"FROM s WHERE [id, 0] > [{MAX}, 0]", ALL_IDS),
    (f"FROM s WHERE id > ({MAX} + 1)::INT // 2 AND 'a''b' ^@ 'a'", ALL_IDS),
    ("FROM s WHERE id > (FROM $rows SELECT id.max())", ALL_IDS),
    ("FROM s WHERE id > (SELECT max(id) FILTER (k = 1) FROM $rows)", ALL_IDS),
    ("FROM s WHERE id > (SELECT max(id) FROM (FROM $rows))", ALL_IDS),
    ("WITH own AS (FROM $rows) FROM s WHERE id > (SELECT max(id) FROM own)", ALL_IDS),
    ("WITH own AS (FROM $rows), w AS (SELECT max(id) m FROM own) SELECT s.* FROM s, w WHERE id > m", ALL_IDS),
    ("WITH w AS (SELECT t.id.max() m FROM $rows) SELECT s.* FROM s, w WHERE id > m", ALL_IDS),
    ("WITH w AS (SELECT max(id) AS id FROM $rows) SELECT s.* FROM s, w WHERE s.id > w.id", ALL_IDS),
    ("WITH w AS (SELECT max(id) m FROM $rows GROUP BY ALL) SELECT s.* FROM s, w WHERE id > m", ALL_IDS),
    ("WITH w AS (SELECT DISTINCT max(id) OVER () m FROM $rows) SELECT s.* FROM s, w WHERE id > m", ALL_IDS),
    (
        "WITH w AS (FROM $rows QUALIFY rank() OVER (ORDER BY id DESC) = 1) SELECT s.* FROM s, w WHERE s.id > w.id",
        ALL_IDS,
    ),
    ("WITH w AS (SELECT max(id) m, count(*) n FROM $rows) SELECT s.* FROM s, w WHERE n = 0 OR id > m", ALL_IDS),
    ("WITH w AS (SELECT max(day) - 1 AS m FROM $rows) SELECT s.* FROM s, w WHERE day > m", ALL_IDS),
    ("WITH w AS (SELECT coalesce(max(id), 2) m FROM $rows) SELECT s.* FROM s, w WHERE id > m", [3, 4]),
    # The user's own handling of the empty target is kept.
    ("FROM s WHERE id > (SELECT coalesce(max(id), 2) FROM $rows)", [3, 4]),
    (f"FROM s WHERE nullif(id, 4) > ifnull({MAX}, 2)", [3]),
    (f"FROM s WHERE id > greatest({MAX}, 2)", [3, 4]),
    (f"FROM s WHERE coalesce(id > {MAX}, id > 2)", [3, 4]),
    (f"FROM s WHERE ({MAX} IS NULL AND id > 2) OR id > {MAX}", [3, 4]),
    (f"FROM s WHERE CASE WHEN {MAX} IS NULL THEN id > 2 ELSE id > {MAX} END", [3, 4]),
    (f"FROM s WHERE id > {MAX} UNION ALL FROM s WHERE NOT EXISTS (FROM $rows)", ALL_IDS),
    ("FROM s WHERE id > (SELECT count(*) + 2 FROM $rows)", [3, 4]),
    ("FROM s WHERE id NOT IN (SELECT id FROM $rows)", ALL_IDS),
    ("WITH t AS (SELECT NULL::INT AS id) FROM s WHERE id > (SELECT max(id) FROM t)", []),
]


@pytest.fixture
def connection():
    with engine.open_connection(threads=1) as connection:
        connection.execute(
            "CREATE TABLE s AS SELECT id, id % 2 AS k, DATE '2026-01-01' + id::INT AS day FROM range(1, 5) r(id)"
        )
        yield connection


def fetch_ids(connection, sql):
    return [row[0] for row in connection.execute(f"SELECT id FROM ({sql}) ORDER BY id").fetchall()]


def rewrite_query(sql, *, is_partitioned):
    rewrite = rewrite_watermarks(sql, TARGET, is_partitioned=is_partitioned)
    assert rewrite.errors == []
    return rewrite.sql


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        *CASES,
        (f"SELECT id FROM (SELECT id, id <= {MAX} AS is_old FROM s) WHERE NOT is_old", ALL_IDS),
        (f"SELECT id, CASE WHEN id > {MAX} THEN 'new' ELSE 'old' END AS age FROM s WHERE age = 'new'", ALL_IDS),
    ],
)
def test_empty_target(connection, sql, expected):
    sql = sql.replace("$rows", "t")
    sql = substitute_empty_target(connection, rewrite_query(sql, is_partitioned=False), TARGET, sql)

    assert fetch_ids(connection, sql) == expected


@pytest.mark.parametrize(("sql", "expected"), CASES)
def test_empty_partition_and_unchanged_result_for_a_populated_partition(connection, sql, expected):
    connection.execute("CREATE TABLE t AS SELECT *, 'a' AS _partition FROM s WHERE id <= 2")
    empty_sql, populated_sql = (
        sql.replace("$rows", f"(SELECT id, k, day FROM t WHERE _partition = '{key}') t") for key in "ba"
    )

    assert fetch_ids(connection, rewrite_query(empty_sql, is_partitioned=True)) == expected
    assert fetch_ids(connection, rewrite_query(populated_sql, is_partitioned=True)) == fetch_ids(
        connection, populated_sql
    )


@pytest.mark.parametrize(
    ("sql", "hint"),
    [
        (f"SELECT s.* FROM s\nJOIN {KEYED} ON w.k = s.k AND id > upto", "Use LEFT JOIN."),
        ("SELECT s.id FROM s,\nt GROUP BY s.id HAVING s.id > max(t.id)", "Use LEFT JOIN."),
        (f"FROM s WHERE EXISTS (\nFROM {KEYED} WHERE id > upto)", "Use NOT EXISTS, or compare with max."),
        ("FROM s\nJOIN (SELECT max(id) AS id FROM t) USING (id)", "Write the condition with ON."),
        (f"SELECT range AS id FROM\nrange({MAX}, 9)", "as in coalesce(max(x), 0)."),
        (f"SELECT\nunnest(generate_series({MAX}, 9)) AS id", "as in coalesce(max(x), 0)."),
        (
            "WITH RECURSIVE r(id) AS (SELECT max(id) FROM t UNION ALL\nSELECT id + 1 FROM r WHERE id < 9) FROM r",
            "as in coalesce(max(x), 0).",
        ),
        (f"SELECT id, id > {MAX} AS is_new FROM s\nWHERE is_new", "Move the comparison into the WHERE clause."),
    ],
)
def test_unsupported_watermark_is_reported(sql, hint):
    [(line, message)] = rewrite_watermarks(sql.replace("$rows", "t"), TARGET, is_partitioned=True).errors

    assert (line, message[-len(hint) :]) == (2, hint)
