"""The params of the `dlt` task type."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from odp.config.settings import Settings
from odp.config.validation import FieldError
from odp.formats.options import ColumnTypes
from odp.runtime.errors import format_suggestion
from odp.sql.identifiers import TableId
from odp.tasks.base import TableTask
from odp.tasks.dlt.naming import to_snake_case

# Each transform's arguments; the first is the one that a bare value sets.
TRANSFORMS = {
    "take_first": ("max_items",),
    "skip_first": ("max_items",),
    "pivot": ("paths", "prefix"),
    "propagate_to_nested": ("keys", "max_nesting"),
    "add_row_hash_to_table": ("row_hash_column_name",),
    "map": ("function",),
    "filter": ("function",),
}


def _parse_transform(entry: dict[str, Any]) -> dict[str, Any]:
    if len(entry) != 1:
        raise ValueError("write each transform as - name: value, or - name: {arguments}.")
    [(name, value)] = entry.items()
    if name not in TRANSFORMS:
        raise ValueError(f"unknown transform {name}. {format_suggestion(name, TRANSFORMS)}")
    first_name = TRANSFORMS[name][0]
    arguments = value if isinstance(value, dict) else {first_name: value}
    for key in arguments.keys() - set(TRANSFORMS[name]):
        raise ValueError(f"unknown argument {key} for {name}. {format_suggestion(key, TRANSFORMS[name])}")
    value = arguments.get(first_name)
    if name.endswith("_first") and not (str(value).isdecimal() or "{{" in str(value)):
        raise ValueError(f"{name} takes a number of rows.")
    if value is None and name != "pivot":
        raise ValueError(f"{name} needs {first_name}.")
    return {name: {key: item for key, item in arguments.items() if item is not None}}


class DltParams(TableTask):
    source: Literal["rest_api", "sql_database"] | None = Field(None, description="One of dlt's own sources.")
    source_module: str | None = Field(
        None, description="`module.name` of a dlt source or resource, instead of `source`."
    )
    source_params: dict[str, Any] = Field({}, description="The source's own arguments.")
    resource: str | None = Field(None, description="The resource or SQL table. Default: the key's last part.")
    cursor: str | None = Field(None, description="The field that grows, so that a run takes only newer rows.")
    cursor_lag: float | None = Field(
        None, ge=0, description="How far to look back: seconds for times, days for dates, else units."
    )
    columns: ColumnTypes = Field(
        {}, description="DuckDB types for chosen columns. A value that does not fit is an error."
    )
    transforms: list[Annotated[dict[str, Any], AfterValidator(_parse_transform)]] = Field(
        [], description="Steps applied to the rows, in order."
    )
    destination: str | None = Field(None, description="A dlt destination other than the warehouse.")
    destination_params: dict[str, Any] = Field({}, description="That destination's arguments.")
    pipeline_params: dict[str, Any] = Field(
        {}, description="Arguments of `dlt.pipeline`. `dataset_name` names the schema."
    )
    run_params: dict[str, Any] = Field({}, description="Arguments of `Pipeline.run`, such as `write_disposition`.")
    schema_file_path: str | None = Field(
        None, description="Not needed. With it, the key's prefix shows as an external parent."
    )

    @property
    def declares_strategy(self) -> bool:
        return True

    @model_validator(mode="after")
    def _validate_params(self) -> Self:
        if (self.source is None) == (self.source_module is None):
            raise ValueError("give exactly one of source and source_module.")
        disposition = self.strategy or self.run_params.get("write_disposition")
        if self.cursor and disposition in (None, "replace"):
            raise FieldError(
                "cursor", "a cursor selects only new rows, so it needs a strategy that keeps the old: append or merge."
            )
        if self.cursor and (transform := self.find_window_transform()):
            raise FieldError(
                "transforms", f"with {transform}, the cursor would pass rows that were not loaded. Remove one of them."
            )
        if self.cursor and self.close_missing:
            raise FieldError(
                "close_missing", "with a cursor no batch shows which keys were deleted. Remove close_missing."
            )
        if self.cursor_lag is not None and (not self.cursor or self.strategy == "append"):
            raise FieldError(
                "cursor_lag", "cursor_lag takes rows again, so it needs a cursor and a strategy with a unique_key."
            )
        rest_config = self.source_params.get("config", self.source_params)
        if self.source == "rest_api" and not (isinstance(rest_config, dict) and rest_config.get("resources")):
            raise FieldError("source_params", "rest_api needs source_params with client and resources.")
        return self

    def get_resource_name(self, key: str) -> str:
        return self.resource or key.rpartition("/")[2]

    def get_table(self, key: str) -> TableId | None:
        table = super().get_table(key)
        if table and not self.destination_table_id:
            name = to_snake_case(self.run_params["table_name"]) if "table_name" in self.run_params else table.name
            return TableId(self.pipeline_params.get("dataset_name", table.schema), name)
        return table

    def is_external(self, settings: Settings) -> bool:
        if self.destination != "duckdb":
            return self.destination is not None
        path = self.destination_params.get("credentials") or self.destination_params.get("database")
        return (
            bool(path) and settings.path(str(path).removeprefix("duckdb:///")).resolve() != settings.database.resolve()
        )

    def find_window_transform(self) -> str | None:
        """Return the name of a transform that selects rows by position, if there is one."""
        return next((name for entry in self.transforms for name in entry if name.endswith("_first")), None)
