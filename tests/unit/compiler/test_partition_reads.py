"""Load errors for a partitioned transform that reads a partitioned parent."""

import pytest

KEY = "'{{context.partition_key}}'"
START, END = "'{{context.partition_window_start}}'", "'{{context.partition_window_end}}'"
DAILY = {"start": "2026-01-01", "schedule_type": "DAILY"}
PARENT_SQL = f"SELECT 1 AS id, 10 AS v, {KEY}::DATE AS day"
CURRENT = f"(FROM parent WHERE _partition = {KEY})"


def validate_child(project, sql):
    project.add_transform("parent", PARENT_SQL)
    project.add_transform("dim", "SELECT 1 AS id, DATE '2026-01-01' AS day")
    project.add_transform("child", sql, strategy="append")
    project.add_partitions("parent", "child", **DAILY)
    return project.run_command("validate")


@pytest.mark.parametrize(
    "sql",
    [
        f"FROM parent WHERE _partition = {KEY}",
        "FROM {{parent.destination_table_id}} WHERE _partition = {{context.partition_key}}",
        f"FROM parent WHERE day >= {START} AND day < {END}",
        f"SELECT sum(v) FROM parent WHERE day < {END}",
        f"FROM parent WHERE day BETWEEN DATE {KEY} - INTERVAL 7 DAY AND {KEY}",
        "FROM parent WHERE year(day) = {{#date}}{{context.partition_window_start}}|%Y{{/date}}",
        f"SELECT *, sum(v) OVER (ORDER BY day) FROM parent QUALIFY _partition = {KEY}",
        f"SELECT day, sum(v) FROM parent GROUP BY day HAVING day = {KEY}",
        f"SELECT sum(v) FILTER (day = {KEY}), sum(v) FROM parent",
        f"SELECT sum(CASE WHEN day = {KEY} THEN v END) FROM parent",
        f"WITH all_rows AS (FROM parent UNION ALL FROM parent) FROM all_rows WHERE day = {KEY}",
        f"WITH p AS (SELECT {KEY}::DATE AS d) SELECT parent.* FROM parent, p WHERE day = d",
        f"WITH p AS (SELECT {KEY}::DATE AS day) FROM parent JOIN p USING (day)",
        f"WITH p(d) AS (VALUES ({KEY})) FROM parent WHERE day = (SELECT d FROM p)",
        f"SELECT *, day = {KEY} AS is_current FROM parent WHERE is_current",
        f"FROM {CURRENT} c JOIN parent USING (id)",
        f"FROM {CURRENT} c LEFT JOIN parent USING (id)",
        f"FROM parent RIGHT JOIN {CURRENT} c USING (id)",
        f"FROM {CURRENT} c, (SELECT sum(v) FROM parent)",
        f"FROM dim JOIN parent USING (id) WHERE dim.day = {KEY}",
        f"FROM dim LEFT JOIN parent p ON p.id = dim.id AND p._partition = {KEY}",
        f"FROM parent WHERE id IN (SELECT id FROM {CURRENT})",
        f"FROM parent, (SELECT max(day) AS d FROM dim WHERE day <= {KEY}) WHERE day = d",
        f"FROM range({START}::TIMESTAMP, {END}::TIMESTAMP, INTERVAL 1 HOUR) r(h) LEFT JOIN parent ON day = h",
        f"FROM (SELECT unnest(range({START}::DATE, {END}::DATE, INTERVAL 1 DAY)) AS d) JOIN parent ON day = d",
        f"PIVOT {CURRENT} ON id USING sum(v)",
        "FROM parent WHERE _partition = (SELECT max(_partition) FROM parent)",
        "FROM dim WHERE id IN (SELECT id FROM parent)",
        "FROM dim",
        "SELECT sum(v) AS total FROM parent",
    ],
)
def test_restricted_query_loads(project, sql):
    validate_child(project, sql).assert_success()


@pytest.mark.parametrize(
    "sql",
    [
        "FROM parent",
        "FROM {{parent.destination_table_id}}",
        "FROM parent WHERE v > 0 -- {{context.partition_key}}",
        "FROM parent WHERE day < '{{utils.now}}'",
        f"SELECT *, {KEY} AS label FROM parent",
        f"SELECT {KEY} AS day, sum(v) FROM parent",
        f"SELECT {KEY} AS day, v FROM parent WHERE v > 0",
        f"WITH unused AS {CURRENT} FROM parent",
        f"FROM parent, (SELECT {KEY} AS d)",
        f"FROM {CURRENT} UNION ALL FROM parent",
        f"FROM parent LEFT JOIN {CURRENT} c USING (id)",
        f"FROM parent p LEFT JOIN dim ON dim.id = p.id AND dim.day = {KEY}",
        "FROM dim LEFT JOIN parent USING (id)",
        "FROM parent a JOIN parent b ON a._partition = b._partition",
        f"FROM parent WHERE id > (SELECT max(id) FROM child WHERE _partition = {KEY})",
        f"SELECT p.* FROM parent p LEFT JOIN child c ON c.id = p.id AND c._partition = {KEY} WHERE c.id IS NULL",
        "PIVOT parent ON id USING sum(v)",
        "SELECT day, sum(v) FROM parent GROUP BY ALL",
        "SELECT sum(v) OVER () FROM parent",
        "FROM (FROM dim) JOIN parent USING (id)",
        "SELECT * FROM dim JOIN (dim d JOIN parent USING (id)) USING (id)",
    ],
)
def test_unrestricted_query_is_a_load_error(project, sql):
    result = validate_child(project, sql)

    assert (result.code, result.err.partition(": ")[2].strip()) == (
        2,
        "child: the query would copy every partition of main.parent into each of its own partitions. "
        f"Add: WHERE _partition = {KEY}",
    )
