"""The tables in which the DuckDB file stores odp's state."""

import json

from duckdb import DuckDBPyConnection as Connection

from odp.sql.identifiers import STATE_SCHEMA, quote_literal
from odp.state.asset_state import Records, diff_records
from odp.state.migrations import STATE_FORMAT

RECORDS_TABLE = f"{STATE_SCHEMA}.records"
FORMAT_TABLE = f"{STATE_SCHEMA}.format"


def read_states(database: Connection) -> dict[str, Records]:
    states: dict[str, Records] = {}
    for state_key, name, value in database.execute(f"FROM {RECORDS_TABLE}").fetchall():
        states.setdefault(state_key, {})[name] = json.loads(value)
    return states


def create_state_tables(database: Connection, stored_version: int | None) -> None:
    """Create the current format's tables. A format 1 document keeps its asset key, with one record for each field."""
    statements = [
        f"CREATE SCHEMA IF NOT EXISTS {STATE_SCHEMA}",
        f"CREATE OR REPLACE TABLE {FORMAT_TABLE} AS SELECT {STATE_FORMAT} AS version",
        f"CREATE TABLE {RECORDS_TABLE} (state_key VARCHAR, name VARCHAR, value VARCHAR)",
    ]
    if stored_version == 1:
        for asset_key, document in database.execute(f"FROM {STATE_SCHEMA}.state").fetchall():
            statements += format_record_changes(asset_key, {}, json.loads(document))
        statements.append(f"DROP TABLE {STATE_SCHEMA}.state")
    database.execute("; ".join(["BEGIN", *statements, "COMMIT"]))


def format_record_changes(state_key: str, old: Records, new: Records) -> list[str]:
    changes, key_literal, statements = diff_records(old, new), quote_literal(state_key), []
    if names := ", ".join(quote_literal(name) for name in changes if name in old):
        statements.append(f"DELETE FROM {RECORDS_TABLE} WHERE state_key = {key_literal} AND name IN ({names})")
    rows = ", ".join(
        f"({key_literal}, {quote_literal(name)}, {quote_literal(json.dumps(value))})"
        for name, value in changes.items()
        if value is not None
    )
    return [*statements, f"INSERT INTO {RECORDS_TABLE} VALUES {rows}"] if rows else statements
