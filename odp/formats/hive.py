"""Columns from Hive partition directories, such as `region=north`."""

from collections.abc import Mapping, Sequence
from urllib.parse import unquote

from duckdb import DuckDBPyConnection as Connection
from duckdb.sqltypes import DuckDBPyType as DataType

from odp.formats.file_names import FILE_COLUMN
from odp.formats.options import ReadOptions
from odp.formats.type_inference import TEXT, AmbiguousTypeError, Column, ColumnConversion, infer_column_type
from odp.formats.value_patterns import count_shapes
from odp.runtime.errors import OdpError
from odp.sql.identifiers import find_name, quote_identifier, quote_literal
from odp.storage.files import SourceFile

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_DISABLE_HINT = "Set hive_partitioning: false to ignore directory names."


class HiveColumns:
    def __init__(self, files: Sequence[SourceFile], options: ReadOptions) -> None:
        self._options = options
        # By column name, then by file name.
        self.values: dict[str, dict[str, str | None]] = {}
        for file in files if options.hive_partitioning else ():
            for directory in file.directories:
                self._add_directory(file.name, directory)

    def _add_directory(self, file_name: str, directory: str) -> None:
        escaped_name, equals_sign, escaped_value = directory.partition("=")
        if not (escaped_name and equals_sign):
            return
        try:
            name, text = unquote(escaped_name, errors="strict"), unquote(escaped_value, errors="strict")
        except UnicodeDecodeError:
            raise OdpError(
                f"{file_name}: the directory {directory} is not URL-escaped UTF-8. {_DISABLE_HINT}"
            ) from None
        value = None if escaped_value in ("", _NULL_PARTITION) or text in self._options.null_values else text
        if self.values.setdefault(find_name(name, self.values) or name, {}).setdefault(file_name, value) != value:
            raise OdpError(f"{file_name}: two directories give column {name} different values. {_DISABLE_HINT}")

    def get_names(self, file_name: str) -> list[str]:
        return [name for name, values in self.values.items() if file_name in values]

    def add_columns(
        self, connection: Connection, query: str, declared_types: Mapping[str, str], extra_columns: list[str]
    ) -> str:
        """Return `query` with the directory columns and `extra_columns` instead of its `FILE_COLUMN`."""
        relation = connection.sql(query)
        file_types = dict(zip(relation.columns, relation.types, strict=True))
        values = {name: quote_identifier(name) for name in file_types if name != FILE_COLUMN}
        for name, texts in self.values.items():
            if file_column := find_name(name, values):
                values[file_column] = _merge_with_file_column(file_column, file_types[file_column], texts)
            else:
                declared_type = declared_types.get(find_name(name, declared_types) or "")
                conversion = self._infer_type(connection, name, declared_type)
                values[name] = conversion.convert(_build_lookup_sql(texts))
        select_list = [f"{value} AS {quote_identifier(name)}" for name, value in values.items()]
        return f"SELECT {', '.join([*select_list, *extra_columns])} FROM ({query})"

    def _infer_type(self, connection: Connection, name: str, declared_type: str | None) -> ColumnConversion:
        texts = sorted({text for text in self.values[name].values() if text is not None})
        source = f"(SELECT unnest([{', '.join(map(quote_literal, texts))}]::VARCHAR[]) AS text)"
        shapes = count_shapes(connection, source, {name: "text"})[name]
        column = Column(name, shapes, connection, source, "text", self._options, declared_type, is_lenient=True)
        if not self._options.decimal_separator:
            # Programs write these names, with a decimal point and no thousands separator.
            if not declared_type and any("," in shape and ":" not in shape for shape in shapes):
                return TEXT
            column.decimal_separator = "."
        try:
            conversion = infer_column_type(column)
        except AmbiguousTypeError as error:
            file_names = (file for file, text in self.values[name].items() if text and text.strip() == error.value)
            location = error.format_with_location("in a directory name")
            raise OdpError(f"{next(file_names, next(iter(self.values[name])))}: {location}") from None
        # Different directories, such as version=1.1 and version=1.10, must give different values.
        if not declared_type and column.fetch_aggregates(f"count(DISTINCT {conversion.convert('v')})")[0] < len(texts):
            return TEXT
        return conversion


def _build_lookup_sql(texts: Mapping[str, str | None]) -> str:
    entries = ", ".join(
        f"{quote_literal(file_name)}: {quote_literal(text)}" for file_name, text in texts.items() if text is not None
    )
    return f"MAP {{{entries}}}[{FILE_COLUMN}]" if entries else "NULL::VARCHAR"


def _merge_with_file_column(name: str, data_type: DataType, texts: Mapping[str, str | None]) -> str:
    """Return SQL for a column that both the files and the directories have. It raises if they disagree."""
    file_value, text = quote_identifier(name), _build_lookup_sql(texts)
    directory_value = f"TRY_CAST({text} AS {data_type})"
    is_exact = "true"
    # A cast to these types rounds or truncates.
    if data_type.id == "decimal" or data_type.id.endswith(("int", "integer")):
        is_exact = f"TRY_CAST({text} AS DOUBLE) = {directory_value}::VARCHAR::DOUBLE"
    elif data_type.id == "date":
        is_exact = f"TRY_CAST({text} AS TIMESTAMP) = {directory_value}"
    null_files = ", ".join(quote_literal(file_name) for file_name, value in texts.items() if value is None)
    is_null_partition = f"{FILE_COLUMN} IN ({null_files})" if null_files else "false"
    message = (
        f"concat({quote_literal(f'column {name} is ')}, "
        f"coalesce({file_value}::VARCHAR, {quote_literal(str(data_type))}), "
        f"' in ', {FILE_COLUMN}, ' but ', coalesce({text}, 'NULL'), {quote_literal(f' in its path. {_DISABLE_HINT}')})"
    )
    return (
        f"CASE WHEN {text} IS NULL AND NOT ({is_null_partition} AND {file_value} NOTNULL) THEN {file_value} "
        f"WHEN {is_exact} AND coalesce({file_value}, {directory_value}) = {directory_value} THEN {directory_value} "
        f"ELSE error({message}) END"
    )
