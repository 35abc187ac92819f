"""Fetches a bounded sample of a check's failing rows."""

from odp.checks.plans import FailingRows
from odp.checks.reader import TableReader
from odp.checks.results import Sample
from odp.runtime.errors import OdpError
from odp.runtime.secrets import get_lookahead_length, truncate_text
from odp.sql.identifiers import find_name

MAX_CELL_LENGTH = 200


def fetch_sample(failing_rows: FailingRows, reader: TableReader) -> Sample | None:
    """Return the rows as truncated text, or None if there are none or their query fails."""
    source = reader.get_source(failing_rows.source)
    sql = f"{failing_rows.sql}\nLIMIT {failing_rows.limit}"
    if source.dialect == "duckdb":
        fetch_length = MAX_CELL_LENGTH + get_lookahead_length()
        sql = f"SELECT left(CAST(COLUMNS(*) AS VARCHAR), {fetch_length}) AS '\\0' FROM ({sql})"
    try:
        columns, rows = source.run_query(sql)
    except OdpError:
        return None
    selection = failing_rows.columns
    indexes = [index for index, name in enumerate(columns) if not selection or find_name(name, selection)]
    cells = [
        [None if row[index] is None else truncate_text(str(row[index]), MAX_CELL_LENGTH) for index in indexes]
        for row in rows
    ]
    return Sample([columns[index] for index in indexes], cells) if indexes and rows else None
