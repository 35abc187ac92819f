"""Task and sensor types at load time: their params, and what each asset reads and writes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from odp.config import documents
from odp.config.documents import Key
from odp.config.settings import Settings
from odp.config.validation import Model, Node
from odp.runtime import secrets, templates
from odp.runtime.errors import Diagnostics, OdpError, SourceLocation
from odp.runtime.project_scope import Registry
from odp.sql.analysis import analyze_sql
from odp.sql.identifiers import TableId
from odp.sql.models import Analysis, ObjectName
from odp.sql.templates import render_sql


@dataclass
class TaskIO:
    """What an asset reads and writes, as far as its YAML shows."""

    reads: list[tuple[TableId, SourceLocation]] = field(default_factory=list)
    assets_read: list[tuple[str, SourceLocation]] = field(default_factory=list)
    files_read: list[str] = field(default_factory=list)
    files_written: list[str] = field(default_factory=list)
    creates: list[TableId] = field(default_factory=list)
    changes: list[TableId] = field(default_factory=list)
    # The task's SQL as written, and the query whose result is the asset, with load-time values rendered.
    sql: str | None = None
    query: str | None = None
    query_location: SourceLocation | None = None
    health_checks: list[str] = field(default_factory=list)
    # An asset, outside the project, that the data comes from.
    origin: str | None = None
    has_nested_tables: bool = False
    # Whether the same inputs give the same result.
    is_deterministic: bool = False
    # Whether it writes where odp cannot stage, so that checks can only follow.
    has_side_effects: bool = False
    # Whether files that it reads and no asset writes show as external assets.
    has_external_file_assets: bool = False
    # The members of `creates` and `changes` that are views.
    views: list[TableId] = field(default_factory=list)
    # Whether the file that it publishes has an apostrophe before each formula cell.
    escapes_formulas: bool = False
    # The macros and types that its SQL stores in the database, and the functions and types that it uses.
    objects_defined: list[ObjectName] = field(default_factory=list)
    objects_used: list[ObjectName] = field(default_factory=list)
    # Where its SQL reads a table whose name is computed at run time.
    dynamic_reads: list[SourceLocation] = field(default_factory=list)


@dataclass
class CompileContext:
    """One asset's entry while the project loads."""

    key: str
    node: Node
    settings: Settings
    diagnostics: Diagnostics
    # Returns a template name's value if it is known at load, and records the parents that it references.
    lookup: templates.Lookup
    table: TableId | None = None
    partitioned: bool = False
    io: TaskIO = field(default_factory=TaskIO)

    def report_error(self, message: str, *path: Key) -> None:
        self.diagnostics.report_error(self.node.get_location(*path), f"{self.key}: {message}")

    def render_template(self, template: str) -> str:
        try:
            return templates.render_text(template, self.lookup)
        except OdpError:
            return template  # `validate_templates` reports it.

    def render_uri(self, template: str) -> str:
        """Return a data path in full, with `*` for each value that is known only at run time."""
        # The query string of a URL may hold a token.
        for part in templates.list_literal_parts(template.partition("?")[0]):
            if "/" in part or "." in part:
                secrets.register_public_text(part.removeprefix("./"))
        try:
            return self.settings.resolve_uri(templates.render_text(template, self.lookup, pending="*"))
        except OdpError:
            return template

    def validate_templates(self, template: str, location: SourceLocation) -> bool:
        """Report each invalid template in the text that starts at `location`. Return whether all are valid."""
        errors = list(templates.find_template_errors(template, self.lookup))
        for error in errors:
            self._report_template_error(error, location)
        return not errors

    def _report_template_error(self, error: templates.TemplateError, location: SourceLocation) -> None:
        self.diagnostics.report_error(SourceLocation(location.file, location.line + error.line_offset), str(error))

    def read_sql(self, param: str, text: str, *, is_file: bool = False) -> Analysis | None:
        """Record what the SQL in a param, or in the file that it names, reads and writes."""
        location = self.node.get_location(param, text=True)
        if is_file:
            if self.render_uri(text) != self.settings.resolve_uri(self.render_template(text)):
                return None  # The path is known only at run time.
            path = self.settings.path(self.render_template(text))
            if not path.is_file():
                self.report_error(f"the file {self.settings.format_path(path)} does not exist.", param)
                return None
            location = SourceLocation(self.settings.format_path(path))
            text = documents.read_text(path, location.file, self.diagnostics) or ""
        if not self.validate_templates(text, location):
            return None
        io = self.io
        try:
            rendered_sql = render_sql(text, self.lookup)
        except templates.TemplateError as error:
            self._report_template_error(error, location)
            return None
        analysis = analyze_sql(rendered_sql, "duckdb")
        if analysis.fault:
            line, message = analysis.fault
            self.diagnostics.report_error(
                SourceLocation(location.file, location.line + line - 1), f"{self.key}: {message}."
            )
            return None
        io.sql = text
        if analysis.is_query:
            io.query, io.query_location = rendered_sql, location
        io.reads += [
            (TableId.from_parts(reference.parts), SourceLocation(location.file, location.line + reference.line - 1))
            for reference in analysis.reads
        ]
        io.files_read += [path if "://" in path else str(self.settings.path(path)) for path in analysis.files_read]
        io.objects_defined += analysis.objects_defined
        io.objects_used += analysis.objects_used
        io.dynamic_reads += [
            SourceLocation(location.file, location.line + line - 1) for line in analysis.dynamic_read_lines
        ]
        io.is_deterministic = not analysis.volatile and not any("://" in path for path in analysis.files_read)
        return analysis


class Kind(Model):
    """The params of a registered task or sensor type."""

    required_resources: ClassVar[tuple[str, ...]] = ()


class TaskModel(Kind):
    dagster_kinds: ClassVar[tuple[str, ...]] = ()
    # Params that the task renders itself, since they are code and not plain text.
    code_params: ClassVar[tuple[str, ...]] = ()

    def get_table(self, key: str) -> TableId | None:
        """Return the asset's table."""
        table_name = getattr(self, "destination_table_id", None)
        return TableId.from_string(table_name) if table_name else None

    def describe_io(self, context: CompileContext) -> None:
        """Populate `context.io`, and report invalid params."""
        context.io.has_side_effects = True


TASKS = Registry[TaskModel]()
SENSORS = Registry[Kind]()


def create_register_decorator[K: Kind](
    registry: Registry[K], name: str, base: type[K], **settings: object
) -> Callable[..., type]:
    def register_model(model: type[K]) -> type[K]:
        if not (isinstance(model, type) and issubclass(model, base)):
            raise TypeError(f"{name} must be a subclass of odp.{base.__name__}")
        for setting, value in settings.items():
            setattr(model, setting, value)
        registry.register_class(name, model)
        return model

    return register_model
