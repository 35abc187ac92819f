"""The params that control how data files are parsed."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from odp.config.validation import FieldError, Model, Names
from odp.sql import engine
from odp.sql.identifiers import find_name


def _normalize_type(name: str) -> str:
    if name.strip().lower() in ("decimal", "numeric"):
        return "DECIMAL"
    if not (data_type := engine.normalize_type(name)):
        raise ValueError(f"{name} is not a DuckDB type. Use text, bigint, decimal(12,2), double, date or another type.")
    return data_type


def _normalize_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name} is not an encoding. Use a name such as utf-8, cp1252 or utf-16.") from None
    return codecs.lookup(name).name


def _parse_delimiter(text: str) -> str:
    if len(character := {"tab": "\t", "\\t": "\t"}.get(text, text)) != 1 or character in '"\r\n':
        raise ValueError("delimiter must be one character, or the word tab.")
    return character


def _validate_column_names(names: list[str]) -> list[str]:
    for index, name in enumerate(names):
        if not name.strip():
            raise ValueError(f"entry {index + 1} of column_names is empty.")
        if find_name(name, names[:index]):
            raise ValueError(f"column_names lists {name} more than once. Column names are case-insensitive.")
    return names


ColumnTypes = dict[str, Annotated[str, AfterValidator(_normalize_type)]]


class ReadOptions(Model):
    columns: ColumnTypes = Field({}, description="DuckDB types by column name. A value that does not fit is an error.")
    required_columns: Names = Field([], description="Columns that every file must have.")
    format: Literal["csv", "json", "parquet", "xlsx"] | None = Field(
        None, description="Default: by the file extension, else CSV."
    )
    delimiter: Annotated[str, AfterValidator(_parse_delimiter)] | None = Field(
        None, description="Default: comma, semicolon, tab or bar, if exactly one fits."
    )
    encoding: Annotated[str, AfterValidator(_normalize_encoding)] = Field(
        "utf-8", description="The text encoding. It is never detected."
    )
    skip_rows: int | None = Field(None, ge=0, description="Lines above the header. Default: the title rows.")
    header: bool | None = Field(
        None, description="Whether the first row is a header. Default: it is, and one that looks like data is an error."
    )
    column_names: Annotated[Names, AfterValidator(_validate_column_names)] = Field(
        [], description="The column names, in order. Requires `header`. With `header: true` they replace the header."
    )
    hive_partitioning: bool = Field(True, description="Whether a `name=value` directory in the path adds a column.")
    date_format: Names = Field([], description="One or more `strptime` formats, such as `%d/%m/%Y`.")
    decimal_separator: Literal[".", ","] | None = Field(
        None, description="The other character is then the thousands separator."
    )
    null_values: Names = Field([], description="Strings that are read as NULL. A blank cell always is.")
    sheet: str | None = Field(None, description="The xlsx sheet's name. Required if several sheets contain data.")

    @model_validator(mode="after")
    def _validate_read_options(self) -> Self:
        if self.column_names and self.header is None:
            raise FieldError(
                "column_names",
                "column_names requires header. Set header: false if the first row is data, "
                "or header: true to replace the names in the first row.",
            )
        if self.format and (names := self.list_unsupported_options({self.format, "hive"})):
            raise FieldError(names[0], f"{names[0]} does not apply to {self.format} files. Remove it.")
        return self

    def list_unsupported_options(self, formats: set[str]) -> list[str]:
        """Return the options that are set and would have no effect on any of `formats`; `hive` is directory names."""
        supported_formats = {
            "delimiter": (self.delimiter, {"csv"}),
            "sheet": (self.sheet, {"xlsx"}),
            "skip_rows": (self.skip_rows, {"csv", "xlsx"}),
            "column_names": (self.column_names, {"csv", "xlsx"}),
            "header": (self.header is False, {"csv", "xlsx"}),
            "encoding": (self.encoding != "utf-8", {"csv", "json"}),
            "date_format": (self.date_format, {"csv", "xlsx", "json", "hive"}),
            "null_values": (self.null_values, {"csv", "xlsx", "json", "hive"}),
            "decimal_separator": (self.decimal_separator == ",", {"csv", "xlsx", "json", "hive"}),
        }
        return [name for name, (is_set, supported) in supported_formats.items() if is_set and not supported & formats]
