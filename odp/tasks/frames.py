"""Converts between DuckDB and the frames of Arrow, Polars, pandas and Spark, each imported only when used."""

import importlib
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from odp.runtime.errors import OdpError, create_missing_extra_error
from odp.sql import engine
from odp.sql.identifiers import quote_literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

FRAME_LIBRARIES = {
    "polars": "polars",
    "polars_lazy": "polars",
    "pandas": "pandas",
    "spark": "pyspark",
    "arrow": None,
    "duckdb": None,
}


def _import_library(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra = module.partition(".")[0].removeprefix("py")
        raise create_missing_extra_error(f"as: {extra}", extra) from error


def fetch_frame(
    connection: Connection,
    select: str,
    frame_type: str,
    get_temporary_directory: Callable[[], Path],
    get_step_connection: Callable[[], Connection],
) -> Any:
    """Return the rows as a frame independent of `connection`. DuckDB relations belong to `get_step_connection()`."""
    if frame_type in ("arrow", "polars", "pandas"):
        table = connection.sql(select).to_arrow_table()
        if frame_type == "pandas":
            return table.to_pandas(types_mapper=_import_library("pandas").ArrowDtype)
        return _import_library("polars").from_arrow(table, rechunk=False) if frame_type == "polars" else table
    path = str(get_temporary_directory() / f"{uuid.uuid4().hex}.parquet")
    select_list = engine.format_parquet_projection(engine.describe_columns(connection, select))
    connection.execute(f"COPY (SELECT {select_list} FROM ({select})) TO {quote_literal(path)}")
    if frame_type == "spark":
        builder = _import_library("pyspark.sql").SparkSession.builder
        for setting, value in {
            "ui.enabled": "false",
            "driver.host": "127.0.0.1",
            "driver.bindAddress": "127.0.0.1",
            "sql.session.timeZone": "UTC",
        }.items():
            builder = builder.config(f"spark.{setting}", value)
        return builder.getOrCreate().read.parquet(path)
    return (
        get_step_connection().read_parquet(path)
        if frame_type == "duckdb"
        else _import_library("polars").scan_parquet(path, glob=False)
    )


def is_frame(value: object) -> bool:
    return type(value).__module__.partition(".")[0].lstrip("_") in ("pyarrow", "polars", "pandas", "duckdb", "pyspark")


def to_arrow_table(frame: Any) -> Any:
    import pyarrow

    return pyarrow.table(frame)


def materialize_frame(value: Any, get_temporary_directory: Callable[[], Path]) -> Any:
    """Return a frame or a list of dicts as an Arrow table, or as a query if it is computed straight to a file."""
    library, path = (
        type(value).__module__.partition(".")[0].lstrip("_"),
        get_temporary_directory() / f"{uuid.uuid4().hex}.parquet",
    )
    if library == "duckdb":
        value.project(
            engine.format_parquet_projection(dict(zip(value.columns, map(str, value.types), strict=True)))
        ).write_parquet(str(path))
    elif hasattr(value, "sink_parquet"):
        value.sink_parquet(path)
    elif library == "pyspark":
        value = value.toArrow()
    if path.exists():
        return f"FROM read_parquet({engine.format_path_list([path])}, hive_partitioning = false)"
    import pyarrow

    if library == "pandas":
        return pyarrow.Table.from_pandas(value.reset_index() if any(value.index.names) else value, preserve_index=False)
    if isinstance(value, list):
        if not all(isinstance(row, dict) for row in value):
            raise OdpError("a list that becomes a table must hold dicts. For other lists set output.")
        return pyarrow.Table.from_struct_array(pyarrow.array(value)) if value else None
    return pyarrow.table(value)
