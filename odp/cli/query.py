"""`odp query`."""

import csv
import io
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from itertools import chain
from typing import Any

import duckdb

from odp.catalogs.base import Catalog
from odp.catalogs.factory import create_catalog
from odp.cli.tables import format_count, print_table
from odp.config.settings import find_config_dir, load_settings
from odp.formats.formulas import FormulaEscaper, format_escaped_count
from odp.runtime.errors import Diagnostics, InvalidCommand
from odp.runtime.streams import PipeSafeStream
from odp.sql import engine
from odp.sql.analysis import analyze_sql, format_subquery
from odp.sql.identifiers import TableId
from odp.sql.statements import is_read_only, split_statements

MAX_TABLE_ROWS = 1000
_BATCH_SIZE = 10_000


def _load_catalog(arguments: Namespace) -> Catalog:
    """Return the catalog. The DuckDB file needs only the settings, so a broken workflow does not prevent a query."""
    config_dir, diagnostics = find_config_dir(arguments.project), Diagnostics()
    os.chdir(config_dir.parent)
    if (settings := load_settings(config_dir, diagnostics)).has_catalog:
        from odp.orchestration.loading import load_manifest

        return load_manifest(config_dir).catalog
    catalog = create_catalog(settings, diagnostics)
    diagnostics.raise_any()
    assert catalog
    return catalog


def run_query(arguments: Namespace) -> None:
    catalog, sql = _load_catalog(arguments), arguments.sql
    try:
        with catalog.open_reader() as draft:
            connection = draft.connection
            statements = split_statements(sql)
            if len(statements) != 1 or not is_read_only(statements[0]):
                raise InvalidCommand("odp query takes one statement that only reads.")
            if catalog.settings.has_catalog:
                analysis = analyze_sql(sql, "duckdb")
                is_plain = analysis.understood and not analysis.volatile and analysis.reads
                draft.open([TableId.from_parts(read.parts) for read in analysis.reads] if is_plain else draft.tables())
            if statements[0].statement_type == "EXPLAIN":
                _run_interruptibly(_print_plan, connection, sql)
            else:
                print_rows = {"table": _print_table, "csv": _print_csv, "json": _print_json}[arguments.format]
                _run_interruptibly(print_rows, connection, f"FROM {format_subquery(sql)}")
    except duckdb.Error as error:
        raise InvalidCommand(engine.format_error(error)) from error


def _run_interruptibly(
    print_result: Callable[[duckdb.DuckDBPyConnection, str], None], connection: duckdb.DuckDBPyConnection, sql: str
) -> None:
    """Run the query on another thread, since DuckDB does not check for Ctrl-C during a long task."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(copy_context().run, print_result, connection, sql)
        try:
            # A timeout lets the main thread handle a signal that another thread received.
            while not wait([future], timeout=0.1).done:
                pass
        except KeyboardInterrupt:
            # An interrupt before the query starts has no effect.
            while not wait([future], timeout=0.1).done:
                connection.interrupt()
            raise
    future.result()


def _print_plan(connection: duckdb.DuckDBPyConnection, sql: str) -> None:
    print(*(row[-1] for row in connection.execute(sql).fetchall()), sep="\n")


def _execute_as_text(connection: duckdb.DuckDBPyConnection, select: str) -> list[str]:
    connection.execute(f"SELECT CAST(COLUMNS(*) AS VARCHAR) AS '\\0' {select}")
    return [column[0] for column in connection.description]


def _print_table(connection: duckdb.DuckDBPyConnection, select: str) -> None:
    names = _execute_as_text(connection, select)
    rows = connection.fetchmany(MAX_TABLE_ROWS + 1)
    numeric = [
        index for index in range(len(names)) if all(re.fullmatch(r"-?[\d.]+", row[index] or "0") for row in rows)
    ]
    print_table(names, rows[:MAX_TABLE_ROWS], right=numeric)
    print(
        f"(the first {MAX_TABLE_ROWS:,} rows; --format csv gives all)"
        if len(rows) > MAX_TABLE_ROWS
        else f"({format_count(len(rows), 'row')})"
    )


def _fetch_batches(connection: duckdb.DuckDBPyConnection) -> Iterator[list[Any]]:
    """Yield the current result's rows until they end or the reader of standard output closes the pipe."""
    while not _is_pipe_closed() and (rows := connection.fetchmany(_BATCH_SIZE)):
        yield rows


def _is_pipe_closed() -> bool:
    return isinstance(sys.stdout, PipeSafeStream) and sys.stdout.is_pipe_closed


def _print_csv(connection: duckdb.DuckDBPyConnection, select: str) -> None:
    escaper = FormulaEscaper(connection)
    rows = [_execute_as_text(connection, f"FROM ({escaper.rewrite_query(select)})")]
    for batch in chain([rows], _fetch_batches(connection)):
        csv.writer(buffer := io.StringIO(), lineterminator="\n").writerows(batch)
        sys.stdout.write(buffer.getvalue())
    if not _is_pipe_closed() and (escaped_count := escaper.fetch_escaped_count()):
        print(f"Note: {format_escaped_count(escaped_count)} --format json prints them unchanged.", file=sys.stderr)


def _print_json(connection: duckdb.DuckDBPyConnection, select: str) -> None:
    values = engine.format_json_projection(engine.describe_columns(connection, select))
    connection.execute(f"SELECT to_json(_odp_row) FROM (SELECT {values} {select}) AS _odp_row")
    start = "["
    for rows in _fetch_batches(connection):
        sys.stdout.write(start + ",\n ".join(row[0] for row in rows))
        start = ",\n "
    print("[]" if start == "[" else "]")
