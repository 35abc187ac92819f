"""Attaches check files to assets, and adds the dependencies on the tables that they read."""

import re
from pathlib import Path

from odp.checks.data_sources import WAREHOUSE, read_data_sources
from odp.checks.models import DataSource, Suite, resolve_table
from odp.checks.sodacl.parser import read_check_file
from odp.compiler.dependencies import DependencyGraph
from odp.config.validation import Node
from odp.config.workflow import CheckEntry
from odp.runtime import secrets
from odp.runtime.errors import OdpError, SourceLocation, format_suggestion
from odp.sql.identifiers import NESTING, TableId, split_name
from odp.tasks.registry import CompileContext


class SuiteLinker:
    def __init__(self, graph: DependencyGraph) -> None:
        self.graph, self.settings, self.diagnostics = graph, graph.settings, graph.diagnostics
        self.sources = read_data_sources(self.settings, self.diagnostics)
        self.suites: dict[str, list[Suite]] = {key: [] for key in graph.entries.assets}

    def add_suite(self, entry: CheckEntry, node: Node) -> None:
        key = self.graph.resolve_asset_key(entry.asset_key, node.get_location("asset_key"))
        source = self.resolve_data_source(entry.data_source, node.get_location("data_source"))
        if not (path := self.find_check_file(entry, node)):
            return
        file_name = self.settings.format_path(path)
        file = read_check_file(
            path, file_name, source or WAREHOUSE, self.list_own_tables(key) if key else [], self.diagnostics
        )
        secrets.register_public_text(file_name)
        for check in file.checks:
            for text in (check.text, str(check.options.get("name", ""))):
                if "{{" not in text:
                    secrets.register_public_text(text)
        if not (key and source):
            return
        suite = Suite(re.sub(r"\W", "_", path.stem, flags=re.ASCII), file_name, entry, source, file)
        if suite.name in {*(other.name for other in self.suites[key]), *self.graph.contexts[key].io.health_checks}:
            self.diagnostics.report_error(
                node.get_location("check_file_path"), f"{key} has two checks named {suite.name}. Rename a file."
            )
        self.suites[key].append(suite)
        self.link_suite(self.graph.contexts[key], suite, node)

    def find_check_file(self, entry: CheckEntry, node: Node) -> Path | None:
        settings, location = self.settings, node.get_location("check_file_path")
        candidates = [
            settings.path(str(directory), entry.check_file_path) for directory in settings.list_check_directories()
        ]
        paths = [path for path in dict.fromkeys(candidates) if path.is_file()]
        if not paths:
            hint = format_suggestion(
                candidates[0].name, (other.name for other in candidates[0].parent.glob("*")), "Create it."
            )
            self.diagnostics.report_error(
                location, f"the file {settings.format_path(candidates[0])} does not exist. {hint}"
            )
        elif len(paths) > 1:
            self.diagnostics.report_error(
                location,
                f"both {settings.format_path(paths[0])} and {settings.format_path(paths[1])} exist. "
                "Set the soda resource's checks_dir to scans for the first, or to . for the second.",
            )
        return paths[0] if len(paths) == 1 else None

    def list_own_tables(self, key: str) -> list[TableId]:
        context = self.graph.contexts[key]
        return [context.table or TableId.from_parts(key.split("/")), *context.io.creates]

    def resolve_data_source(self, name: str | None, location: SourceLocation) -> DataSource | None:
        if name is None:
            return next((source for source in self.sources.values() if source.is_warehouse), WAREHOUSE)
        if name not in self.sources:
            self.diagnostics.report_error(
                location, f"unknown data source {name}. {format_suggestion(name, self.sources)}"
            )
        return self.sources.get(name)

    def link_suite(self, context: CompileContext, suite: Suite, node: Node) -> None:
        key = context.key
        for name, line in suite.file.template_names:
            context.validate_templates(f"{{{{{name}}}}}", SourceLocation(suite.path, line))
        for name, line in suite.file.source_names:
            self.resolve_data_source(name, SourceLocation(suite.path, line))
        if not suite.source.is_warehouse:
            return
        context.io.objects_used += suite.file.objects_used
        own_tables = self.list_own_tables(key)
        checked_tables = [context.table]
        dependencies: list[tuple[str | None, SourceLocation]] = []
        for name, line in suite.file.table_names:
            location = SourceLocation(suite.path, line)
            try:
                table = resolve_table(split_name(context.render_template(name)), own_tables, suite.source.schema)
            except OdpError as error:
                self.diagnostics.report_error(location, str(error))
                continue
            checked_tables.append(table)
            if table not in own_tables or not (
                context.table or context.io.files_written or context.io.has_side_effects
            ):
                dependencies.append((self.graph.require_producer("the check", table, location), location))
        for check in suite.file.checks:
            if datasets := check.datasets:
                schema, location = suite.source.schema.lower(), SourceLocation(suite.path, check.line)
                tables, unmatched_names = datasets.select_tables(
                    {
                        table: table in own_tables or table.folded[0] == schema
                        for table in {*self.graph.producers, *own_tables}
                    }
                )
                checked_tables += tables
                dependencies += [(self.graph.producers.get(table), location) for table in tables]
                if not tables and not context.io.has_nested_tables:
                    self.diagnostics.report_error(
                        location, f"no table matches {', '.join(datasets.include)}. Write it as schema.name%."
                    )
                # Nested tables are known only at run time.
                for name in (name for name in unmatched_names if tables and NESTING not in name):
                    hint = format_suggestion(name, (str(table).removeprefix("main.") for table in self.graph.producers))
                    self.diagnostics.report_error(location, f"no table matches {name}. {hint}")
        if suite.entry.blocking and (views := [view for view in context.io.views if view in checked_tables]):
            self.diagnostics.report_error(
                node.get_location(),
                f"{views[0]} is a view, which cannot be staged, so a failed check would not keep its rows from "
                "readers. Make it a table with duckdb_transform, check the tables that it reads, "
                "or set blocking: false.",
            )
        for producer, location in dependencies:
            if producer and producer != key and producer not in self.graph.parents[key]:
                self.graph.parents[key][producer] = self.graph.check_edges[key, producer] = location
