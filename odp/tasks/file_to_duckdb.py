"""The `file_to_duckdb` task type."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from odp.config.validation import FieldError
from odp.formats.options import ReadOptions
from odp.runtime import templates
from odp.storage.cache import compute_hash
from odp.storage.files import SourceFile, find_files, is_pattern, list_files
from odp.tasks.base import BATCH_FILE_COLUMN, SOURCE_FILE_COLUMN, Rows, TableTask, odp_task
from odp.tasks.file_tracking import FileBatch, FileTracker, dump_file_records, load_file_records
from odp.tasks.registry import CompileContext


@odp_task("file_to_duckdb", compute_kind="duckdb")
class FileToDuckDB(ReadOptions, TableTask):
    """A table from CSV, TSV, JSON, JSON Lines, Parquet or xlsx files."""

    source_file_uri: str = Field(description="A path, glob or fsspec URI.")
    on_file_change: Literal["fail", "replace", "append"] = Field(
        "fail", description="For `append`: what happens when a loaded file no longer holds all of its stored rows."
    )

    @model_validator(mode="after")
    def _validate_on_file_change(self) -> Self:
        if "on_file_change" in self.model_fields_set and self.strategy != "append":
            raise FieldError("on_file_change", "on_file_change has no effect here. Set strategy to append.")
        return self

    def describe_io(self, context: CompileContext) -> None:
        super().describe_io(context)
        context.io.files_read.append(context.render_uri(self.source_file_uri))
        context.io.is_deterministic = True
        if self.close_missing and is_pattern(context.render_template(self.source_file_uri)):
            context.report_error(
                "each file of a glob is loaded once, so no batch shows which keys were deleted. Remove close_missing.",
                "close_missing",
            )

    def list_input_files(self) -> list[str]:
        return [self.source_file_uri]

    def run(self) -> Rows:
        from odp.formats.reader import FileReader

        step, files = self._step, find_files(self.source_file_uri, self._step.settings)
        metadata: dict[str, Any] = {"source_file_uri": self.source_file_uri}
        rows, file_column = Rows(None, metadata), None
        if self.is_incremental:
            rows.files, files_by_name = self._plan_batch(files), {file.name: file for file in files}
            files = [files_by_name[name] for name in rows.files.changes]
            rows.increment_source, rows.notes = "files", rows.files.notes
            rows.checkpoint = dump_file_records(rows.files.records)
            rows.declared_columns = self.columns
            file_column = SOURCE_FILE_COLUMN if self.strategy == "append" else BATCH_FILE_COLUMN
        metadata["files_read"] = len(files)
        if files:
            table = self.get_table(step.key) if self.is_incremental else None
            reader = FileReader(files, self, step.get_temporary_directory, file_column, table)
            rows.data, rows.recover = reader.build_query, reader.prepare_retry
        else:
            rows.writing = self.model_copy(update={"close_missing": False})
        return rows

    def _plan_batch(self, files: list[SourceFile]) -> FileBatch:
        step = self._step
        template_names = [name for name, _ in templates.list_template_names(str(step.params["source_file_uri"]))]
        # If each run names its own file, an unlisted file counts as deleted only if it does not exist.
        is_dynamic_path = any(not name.startswith(("env.", "resource.")) for name in template_names)

        def is_unlisted_source(name: str) -> bool:
            uri = name if "://" in name else str(step.settings.path(name))
            return is_dynamic_path and bool(list_files(uri, step.settings))

        option_names = ReadOptions.model_fields.keys() - {"required_columns"}
        options_hash = compute_hash(sorted(self.model_dump(include=option_names, exclude_defaults=True).items()))
        records = load_file_records(step.checkpoint)
        if self.close_missing:
            # Each file is a full snapshot, so one that equals an earlier snapshot must still be loaded.
            records = {name: record for name, record in records.items() if name == files[0].name}
        tracker = FileTracker(
            records, str(self.strategy), options_hash, step.get_temporary_directory, is_unlisted_source
        )
        batch = tracker.plan_batch(files)
        batch.on_file_change = self.on_file_change
        if self.close_missing:
            batch.merged_row_counts.clear()
        return batch
