"""Reads files with `FileReader` and a real DuckDB connection, without running an asset."""

import pytest

from odp.formats.options import ReadOptions
from odp.formats.reader import FileReader
from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.storage.files import SourceFile


def read_table(directory, contents, **options):
    """Return the column types and the rows, as text, of `contents`: one CSV file's content, or contents by name."""
    files = []
    for name, content in (contents if isinstance(contents, dict) else {"in.csv": contents}).items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        files.append(SourceFile(str(path), name, "1", local=path, directories=tuple(name.split("/")[:-1])))
    with engine.open_connection() as connection:
        reader = FileReader(files, ReadOptions(**options), lambda: directory)
        reader.read_into(connection, lambda query: connection.execute(f"CREATE TABLE t AS {query}"))
        rows = connection.execute("SELECT COLUMNS(*)::VARCHAR FROM t").fetchall()
        return engine.describe_columns(connection, "t"), rows


def read_error(directory, contents, **options):
    with pytest.raises(OdpError) as raised:
        read_table(directory, contents, **options)
    return str(raised.value)


def format_test_id(value):
    return repr(value)[:40] if isinstance(value, str) else ""
