"""The `dlt` task type: what it reads and writes, and which settings it rejects at load."""

from odp.runtime.errors import format_suggestion
from odp.tasks import user_code
from odp.tasks.base import ExternalLoad, Rows, odp_task
from odp.tasks.dlt.configuration import register_harvest_secrets
from odp.tasks.dlt.params import DltParams
from odp.tasks.registry import CompileContext

_RUN_PARAMS = (
    *("write_disposition", "primary_key", "merge_key", "columns", "schema_contract"),
    *("table_name", "loader_file_format"),
)
_EXTERNAL_RUN_PARAMS = (*_RUN_PARAMS, "table_format", "refresh")
_PIPELINE_PARAMS = ("dataset_name", "pipeline_name", "progress")


@odp_task("dlt", compute_kind="dlt")
class Dlt(DltParams):
    """A table, and its nested tables, from one dlt resource."""

    def describe_io(self, context: CompileContext) -> None:
        super().describe_io(context)
        register_harvest_secrets(self, context.settings)
        destination_params = {
            key: context.render_template(value) if isinstance(value, str) else value
            for key, value in self.destination_params.items()
        }
        is_external = self.model_copy(update={"destination_params": destination_params}).is_external(context.settings)
        context.io.has_nested_tables, context.io.has_side_effects = True, is_external
        if self.schema_file_path:
            context.io.origin = context.key.rpartition("/")[0] or None
        self._validate_references(context)
        allowed = _EXTERNAL_RUN_PARAMS if is_external else _RUN_PARAMS
        for key in self.run_params.keys() - set(allowed):
            context.report_error(f"{key} has no effect here. {format_suggestion(key, allowed)}", "run_params", key)
        if is_external:
            self._validate_external_load(context)
            return
        for key in self.pipeline_params.keys() - set(_PIPELINE_PARAMS):
            context.report_error(f"{key} has no effect on the warehouse. Remove it.", "pipeline_params", key)

    def _validate_references(self, context: CompileContext) -> None:
        directory = context.settings.path(context.settings.dlt.project_dir)
        if self.source_module:
            user_code.validate_reference(context, self.source_module, "source_module", directory=directory)
        for index, transform in enumerate(self.transforms):
            if function := next(iter(transform.values())).get("function"):
                user_code.validate_reference(context, function, "transforms", index, directory=directory)
        if self.source == "rest_api":
            entries = self.source_params.get("config", self.source_params)["resources"]
            names = [str(entry.get("name") if isinstance(entry, dict) else entry) for entry in entries]
            if (name := self.get_resource_name(context.key)) not in names and "{{" not in f"{name}{names}":
                context.report_error(
                    f"resources has no {name}. Set resource to one of: {', '.join(names)}.",
                    "source_params",
                    "resources",
                )

    def _validate_external_load(self, context: CompileContext) -> None:
        """Reject the settings that only odp's own write applies."""
        hints = {
            "columns": "Give dlt's column hints in run_params.columns.",
            "on_schema_change": "Give dlt a schema_contract in run_params.",
            "partition_column": "Remove it.",
            "file_format": "Set table_format or loader_file_format in run_params.",
            "location": "Give the destination's location in destination_params.",
        }
        for name, hint in hints.items():
            if getattr(self, name) != type(self).model_fields[name].default:
                context.report_error(f"{name} has no effect with an external destination. {hint}", name)
        if "pipelines_dir" in self.pipeline_params:
            context.report_error(
                "with pipelines_dir, dlt would load a failed run's rows later. Remove it.",
                "pipeline_params",
                "pipelines_dir",
            )
        if self.strategy == "scd2" and self.updated_at:
            context.report_error("dlt's scd2 does not read updated_at. Name the column in row_version.", "updated_at")
        if len(self.row_version) > 1:
            context.report_error("dlt's scd2 compares one row_version column, or all columns.", "row_version")
        is_keyed = self.strategy in ("merge", "delete_insert", "scd2") and not self.close_missing
        if context.partitioned and not is_keyed:
            context.report_error(
                "dlt cannot replace one partition of an external table. Use merge or delete_insert with a unique_key, "
                "or remove the partitions.",
                "destination",
            )

    def list_slow_imports(self) -> list[str]:
        source_modules = {"sql_database": ["pyarrow", "odp.tasks.dlt.sql_source"], "rest_api": ["odp.tasks.dlt.rest"]}
        return ["odp.tasks.dlt.harvest", *source_modules.get(self.source or "", [])]

    def run(self) -> Rows | ExternalLoad:
        from odp.tasks.dlt.harvest import run_harvest

        table = self.get_table(self._step.key)
        assert table
        return run_harvest(self, self._step, table)
