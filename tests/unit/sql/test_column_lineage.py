"""Column lineage, for the cases in `fixtures/lineage.txt`."""

from pathlib import Path

import duckdb
import pytest

from odp.sql.identifiers import TableId
from odp.sql.lineage import trace_columns

TABLES = {
    "a": "id INT, name TEXT, price INT, tags TEXT[], size STRUCT(w INT)",
    "b": "id INT, a_id INT, qty INT, Note TEXT",
}
FIXTURE = Path(__file__).parent / "fixtures/lineage.txt"
CASES = [case.splitlines() for case in FIXTURE.read_text().strip().split("\n\n")[1:]]


@pytest.mark.parametrize(("sql", "expected"), CASES, ids=[sql for sql, _ in CASES])
def test_lineage(sql, expected):
    connection = duckdb.connect()
    for name, columns in TABLES.items():
        connection.execute(f"CREATE TABLE {name} ({columns})")
    inputs = {TableId("main", name): connection.table(name).columns for name in TABLES}
    origins = trace_columns(sql, inputs, connection.sql(sql).columns)
    descriptions = (
        " ".join([f"{name}:", *sorted(f"{table.name}.{column}" for table, column in origin.sources)])
        for name, origin in origins.items()
    )

    assert ("; ".join(descriptions) or "-") == expected
