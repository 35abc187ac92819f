"""Parses, compiles and runs SodaCL on an in-memory database, without a project."""

from pathlib import Path

import pytest
import yaml

from odp.checks.history import MetricHistory
from odp.checks.models import DataSource, Suite
from odp.checks.reader import TableReader
from odp.checks.runner import run_suite
from odp.checks.sodacl.compiler import compile_suite
from odp.checks.sodacl.parser import read_check_file
from odp.checks.sources import CheckContext
from odp.config.workflow import CheckEntry
from odp.runtime.errors import Diagnostics
from odp.sql import engine
from odp.sql.identifiers import TableId

FIXTURES = Path(__file__).parent / "fixtures"
TABLE = TableId("main", "t")
WAREHOUSE = DataSource("warehouse")
TEMPLATE_VALUES = {"env.LIMIT": "9", "utils.now": "2026-01-01T12:00:00"}


def parametrize_cases(file_name):
    cases = yaml.safe_load((FIXTURES / file_name).read_text())
    return pytest.mark.parametrize("case", cases, ids=lambda case: (case.get("check") or case["file"])[:60])


def write_checks(directory, *checks):
    return write_file(directory, "checks for t:\n" + "".join(f"  - {check}\n" for check in checks))


def write_case(directory, case):
    """Write a fixture case, which has either one `check` on `t` or the text of a `file`."""
    return write_checks(directory, case["check"]) if "check" in case else write_file(directory, case["file"])


def write_file(directory, text):
    (path := directory / "t.yml").write_text(text)
    return path


def parse_suite(path):
    """Return the check file as a suite of the table `t`. Raises `InvalidProject` for an invalid file."""
    diagnostics = Diagnostics()
    check_file = read_check_file(path, "t.yml", WAREHOUSE, [TABLE], diagnostics)
    diagnostics.raise_any()
    return Suite("t", "t.yml", CheckEntry(asset_key="t", check_file_path="t.yml"), WAREHOUSE, check_file)


def create_context(setup_sql):
    connection = engine.open_connection(threads=1)
    connection.execute(setup_sql)
    tables = [TableId(row[1], row[2]) for row in connection.execute("SHOW ALL TABLES").fetchall()]
    columns = {table: engine.describe_columns(connection, table.sql) for table in tables}
    return CheckContext(connection, columns.get, lambda: tables, [TABLE])


def create_reader(context):
    return TableReader({WAREHOUSE.name: WAREHOUSE}, context)


def compile_checks(path, context):
    return compile_suite(parse_suite(path), create_reader(context), TEMPLATE_VALUES.get, 10)


def run_checks(path, context, series):
    """Return the file's results, and add its measurements to `series`."""
    history = MetricHistory(series)
    results = run_suite(parse_suite(path), {}, context, TEMPLATE_VALUES.get, history, 10).results
    history.save_measurements()
    return results
