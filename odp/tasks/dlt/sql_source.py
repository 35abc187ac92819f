"""dlt's `sql_table`, set up so that every value keeps its digits."""

import inspect
import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dlt
import sqlalchemy
from dlt.extract import DltResource
from dlt.sources.sql_database import sql_table

from odp.runtime.errors import OdpError, format_suggestion
from odp.tasks.dlt.naming import find_source_name, to_snake_case
from odp.tasks.dlt.sql_internals import CastToText, NumericAsText


@dataclass
class TextColumns:
    """The columns that are read as text because dlt or the driver would alter their values, by column name."""

    numeric: set[str] = field(default_factory=set)
    # The DuckDB type of each other one.
    types: dict[str, str] = field(default_factory=dict)


def create_sql_resource(params: dict[str, Any], name: str, text_columns: TextColumns | None) -> DltResource:
    """Return the resource for one table. Without `text_columns` to fill in, every column keeps dlt's own type."""
    params = {key: value for key, value in params.items() if key not in ("table_names", "include_views")}
    name, accepted = params.pop("table", name), inspect.signature(sql_table).parameters
    for key in params.keys() - accepted.keys():
        raise OdpError(f"sql_database takes no {key}. {format_suggestion(key, accepted)}")
    if (credentials := params.get("credentials")) is None:
        credentials = params["credentials"] = dlt.secrets.get("sources.sql_database.credentials") or dlt.secrets.value
    if isinstance(credentials, str):
        params["credentials"] = _create_engine(credentials, params.pop("engine_kwargs", {}))
        name = _find_table(params["credentials"], params.get("schema"), name)
    is_sqlite = str(credentials).startswith("sqlite")

    def adapt_table(table: Any) -> None:
        for column in table.columns if text_columns else ():
            assert text_columns
            data_type = column.type
            is_decimal = isinstance(data_type, sqlalchemy.Numeric) and not isinstance(data_type, sqlalchemy.Float)
            # SQLite does not enforce a scale.
            if is_decimal and (is_sqlite or not 0 < (data_type.precision or 0) <= 38):
                column.type = NumericAsText()
                text_columns.numeric.add(to_snake_case(column.name))
            elif isinstance(data_type, sqlalchemy.JSON) or (
                isinstance(data_type, sqlalchemy.Time) and data_type.timezone
            ):
                column.type = CastToText()
                is_json = isinstance(data_type, sqlalchemy.JSON)
                text_columns.types[to_snake_case(column.name)] = "JSON" if is_json else "TIME WITH TIME ZONE"

    defaults: dict[str, Any] = {
        "backend": "pyarrow",
        "reflection_level": "full_with_precision",
        "table_adapter_callback": adapt_table,
    }
    return sql_table(table=name, **defaults | params)


def _create_engine(credentials: str, options: dict[str, Any]) -> sqlalchemy.Engine:
    driver = "psycopg" if find_spec("psycopg") else "psycopg2"
    url = sqlalchemy.make_url(re.sub("^postgres(ql)?:", f"postgresql+{driver}:", credentials))
    # SQLite would create a file that is not there.
    if url.get_backend_name() == "sqlite" and not url.query and not Path(url.database or "").is_file():
        raise OdpError(f"the SQLite file {url.database} does not exist.")
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, **options)


def _find_table(engine: sqlalchemy.Engine, schema: str | None, name: str) -> str:
    inspector = sqlalchemy.inspect(engine)
    names = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
    if engine.dialect.name in ("postgresql", "oracle"):
        names += inspector.get_materialized_view_names(schema)
    if not (table_name := find_source_name(name, names)):
        raise OdpError(f"the database has no table {name}. {format_suggestion(name, names)}")
    return table_name
