"""Links entries into the asset graph: the producer of each table and file, and each asset's parents."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from odp.checks.data_sources import WAREHOUSE, read_data_sources
from odp.checks.models import CheckFile, DataSource, Suite, resolve_table
from odp.compiler.entries import Entries
from odp.compiler.project import Asset, Project, template_prefix
from odp.config import secrets, templates
from odp.config.errors import Diagnostics, OdpError, SourceLocation, suggest
from odp.config.settings import Settings, env_value
from odp.config.validation import Node, format_validator_error
from odp.config.workflow import CheckEntry, Partitioning
from odp.sql.identifiers import STATE_SCHEMA, TableId, split_name
from odp.sql.models import ObjectName
from odp.tasks.registry import CompileContext, TaskModel

type ReadChecks = Callable[[Path, str, DataSource, list[TableId], Diagnostics], CheckFile]

_RUN_TIME_TEMPLATE_NAMES = (
    "context.run_id",
    "context.partition_key",
    "context.partition_window_start",
    "context.partition_window_end",
    "utils.now",
)


def link(settings: Settings, entries: Entries, read_checks: ReadChecks, diagnostics: Diagnostics) -> Project:
    return _Linker(settings, entries, diagnostics).build_project(read_checks)


def _register_public_names(context: CompileContext) -> None:
    """Exempt the asset's key, file and table from redaction, unless a template names the table."""
    secrets.register_public_text(context.key)
    secrets.register_public_text(context.node.file)
    literal_names = [text for _, text in templates.texts_in(context.node.value) if "{{" not in text]
    if context.table == TableId.of(context.key.split("/")) or str(context.table) in literal_names:
        secrets.register_public_text(str(context.table))


class _Linker:
    def __init__(self, settings: Settings, entries: Entries, diagnostics: Diagnostics) -> None:
        self.settings, self.entries, self.diagnostics = settings, entries, diagnostics
        self.sources = read_data_sources(settings, diagnostics)
        self.resource_values = settings.resource_values()
        self.keys = {*entries.assets, *entries.broken}
        self.keys_by_prefix: dict[str, list[str]] = {}
        for key in sorted(self.keys):
            self.keys_by_prefix.setdefault(template_prefix(key), []).append(key)
        self.shared: set[str] = set()
        self.contexts: dict[str, CompileContext] = {}
        self.producers: dict[TableId, str] = {}
        self.parents: dict[str, dict[str, SourceLocation]] = {key: {} for key in entries.assets}
        self.suites: dict[str, list[Suite]] = {key: [] for key in entries.assets}
        # The (child, parent) edges that only a check file requires.
        self.check_edges: dict[tuple[str, str], SourceLocation] = {}
        # The (child, parent) edges to a macro's or a type's definer, or to the input of a view.
        self.indirect_edges: set[tuple[str, str]] = set()

    def build_project(self, read_checks: ReadChecks) -> Project:
        partitionings = self.read_partitions()
        for key, (_, task, node) in self.entries.assets.items():
            context = CompileContext(
                key, node.child("params"), self.settings, self.diagnostics, self.create_lookup(key, node)
            )
            context.partitioned = key in partitionings
            context.table = self.resolve_asset_table(task, context)
            self.contexts[key] = context
            _register_public_names(context)
        for key, (entry, task, node) in self.entries.assets.items():
            self.describe_io(task, self.contexts[key], entry.makes, node)
        self.find_producers()
        writers = self.find_writers()
        for key, (entry, _, node) in self.entries.assets.items():
            for index, name in enumerate(entry.depends_on):
                self.add_dependency(key, name, node.get_location("depends_on", index))
            self.link_reads(self.contexts[key], writers)
            for location in () if entry.depends_on else self.contexts[key].io.dynamic_reads:
                self.diagnostics.add(
                    location,
                    f"{key} reads a table whose name is computed at run time. "
                    "Pass a string literal, or list the table's asset in depends_on.",
                )
        for check, node in self.entries.checks:
            self.add_suite(check, node, read_checks)
        self.link_objects()
        self.link_view_inputs(partitionings)
        assets = {}
        for key in self.sort_assets():
            entry, task, node = self.entries.assets[key]
            context, suites = self.contexts[key], tuple(self.suites[key])
            parents = tuple(self.parents[key])
            indirect_parents = frozenset(parent for parent in parents if (key, parent) in self.indirect_edges)
            assets[key] = Asset(
                key,
                node,
                entry,
                task,
                context.table,
                context.io,
                parents,
                suites,
                partitionings.get(key),
                indirect_parents,
            )
        return Project(self.settings, assets, self.entries.jobs, self.sources, self.producers, frozenset(self.shared))

    def read_partitions(self) -> dict[str, Partitioning]:
        partitionings: dict[str, Partitioning] = {}
        for entry, node in self.entries.partitions:
            for index, key in enumerate(entry.assets):
                if key not in self.keys:
                    self.diagnostics.add(
                        node.get_location("assets", index), f"unknown asset {key}. {suggest(key, self.keys)}"
                    )
                elif key in partitionings:
                    self.diagnostics.add(
                        node.get_location("assets", index), f"{key} is in two partitions entries. Keep one."
                    )
                partitionings[key] = entry.params
        return partitionings

    def create_lookup(self, key: str, node: Node) -> templates.Lookup:
        def resolve_name(name: str) -> object:
            prefix, _, field = name.partition(".")
            if prefix == "env":
                return env_value(name)
            if name in self.resource_values:
                return self.resource_values[name]
            if name in _RUN_TIME_TEMPLATE_NAMES or (prefix == "sensor" and field):
                return templates.Pending()
            if not field or prefix not in self.keys_by_prefix:
                known_names = [
                    *_RUN_TIME_TEMPLATE_NAMES,
                    *self.resource_values,
                    *(f"{known_prefix}.{field or 'row_count'}" for known_prefix in self.keys_by_prefix),
                ]
                hint = suggest(name, known_names, "Names start with context, env, resource, sensor or a parent's key.")
                raise OdpError(f"unknown template name {name}. {hint}")
            parent, *others = self.keys_by_prefix[prefix]
            if others:
                raise OdpError(f"{{{{{name}}}}} is ambiguous between {parent} and {others[0]}. Rename one of them.")
            if parent != key:
                self.parents[key].setdefault(parent, node.get_location())
            table = self.contexts[parent].table if parent in self.contexts else None
            return table if table and field == "destination_table_id" else templates.Pending()

        return resolve_name

    def resolve_asset_table(self, task: TaskModel, context: CompileContext) -> TableId | None:
        try:
            rendered_params = {
                name: templates.render_all(value, context.lookup) for name, value in task if "{{" in str(value)
            }
        except OdpError:
            rendered_params = {}
        try:
            return (task.model_copy(update=rendered_params) if rendered_params else task).table_for(context.key)
        except OdpError as error:
            context.report_error(str(error), "destination_table_id")
        except Exception as error:
            context.report_error(format_validator_error(error))
        return None

    def describe_io(self, task: TaskModel, context: CompileContext, declared_tables: list[str], node: Node) -> None:
        for path, text in templates.texts_in(context.node.value):
            if "{{" in text:
                context.validate_templates(text, context.node.get_location(*path, text=True))
        try:
            task.describe_io(context)
        except Exception as error:
            context.report_error(format_validator_error(error))
        for index, name in enumerate(declared_tables):
            try:
                context.io.creates.append(TableId.parse(name))
            except OdpError as error:
                self.diagnostics.add(node.get_location("makes", index), str(error))
        if context.table is None and len(context.io.creates) == 1:
            context.table = context.io.creates[0]

    def find_producers(self) -> None:
        database_name = None if self.settings.has_catalog else self.settings.database.stem.lower()
        for key, context in self.contexts.items():
            for table in {*([context.table] if context.table else []), *context.io.creates}:
                if (first_producer := self.producers.setdefault(table, key)) != key:
                    location = self.entries.assets[first_producer][2].get_location()
                    context.report_error(
                        f"{first_producer} ({location}) also produces {table}. Set destination_table_id.",
                        "destination_table_id",
                    )
                if table.folded[0] in (STATE_SCHEMA, "temp", "system", database_name):
                    owner = "the DuckDB file's own name" if table.folded[0] == database_name else "reserved"
                    context.report_error(f"the schema {table.schema} is {owner}. Choose another name for one.")
        for key, context in self.contexts.items():
            for table in context.io.changes:
                if self.producers.setdefault(table, key) == key:
                    context.io.creates.append(table)
                elif self.settings.has_catalog:
                    context.report_error(
                        f"it changes {table}, which {self.producers[table]} produces. "
                        "In a catalog each table has one writer."
                    )
                else:
                    context.io.reads.append((table, context.node.get_location()))
                    self.shared.add(self.producers[table])
                    context.io.is_deterministic = False
        for table, key in self.producers.items():
            for ancestor in table.get_ancestors():
                if (owner := self.producers.get(ancestor, key)) != key and self.contexts[owner].io.has_nested_tables:
                    self.contexts[key].report_error(
                        f"{table} is reserved for the nested tables of {owner}. Choose another name."
                    )

    def find_writers(self) -> dict[str, str]:
        writers: dict[str, str] = {}
        for key, context in self.contexts.items():
            for uri in context.io.files_written:
                if (first_writer := writers.setdefault(uri, key)) != key and "*" not in uri:
                    context.report_error(f"{first_writer} writes {self.settings.name(uri)} too. Choose another path.")
        return writers

    def find_producer(self, table: TableId) -> str | None:
        if table in self.producers:
            return self.producers[table]
        owners = (self.producers[ancestor] for ancestor in table.get_ancestors() if ancestor in self.producers)
        return next((key for key in owners if self.contexts[key].io.has_nested_tables), None)

    def resolve_asset_key(self, name: str, location: SourceLocation) -> str | None:
        """Return the asset's key. The key of a nested table resolves to its harvest."""
        if name in self.keys:
            return name if name in self.contexts else None
        root_key = name.partition("__")[0]
        if root_key in self.contexts and self.contexts[root_key].io.has_nested_tables:
            return root_key
        hint = suggest(name, self.keys, "Declare it, with task_type: external if odp does not produce it.")
        self.diagnostics.add(location, f"unknown asset {name}. {hint}")
        return None

    def add_dependency(self, key: str, name: str, location: SourceLocation) -> None:
        if parent := self.resolve_asset_key(name, location):
            self.parents[key].setdefault(parent, location)

    def require_producer(self, reader: str, table: TableId, location: SourceLocation) -> str | None:
        producer = self.find_producer(table)
        names = {table, *table.get_ancestors()}
        if producer is None and not any(names & self.list_invalid_asset_tables(key) for key in self.entries.broken):
            hint = suggest(
                str(table).removeprefix("main."),
                map(str, self.producers),
                "If it is produced outside odp, declare it with task_type: external.",
            )
            self.diagnostics.add(location, f"{reader} reads {table}, which no asset makes. {hint}")
        return producer

    def list_invalid_asset_tables(self, key: str) -> set[TableId]:
        params = self.entries.broken[key].value.get("params")
        table_name = params.get("destination_table_id") if isinstance(params, dict) else None
        return {TableId.of(key.split("/")), TableId.of(str(table_name).split("."))}

    def link_reads(self, context: CompileContext, writers: dict[str, str]) -> None:
        key, io = context.key, context.io
        for table, location in io.reads:
            if (producer := self.require_producer(key, table, location)) and producer != key:
                self.parents[key].setdefault(producer, location)
        for name, location in io.assets_read:
            self.add_dependency(key, name, location)
        for uri in io.files_read:
            file_producers = [
                writer
                for path, writer in writers.items()
                if fnmatchcase(path, uri)
                or fnmatchcase(uri, path)
                or uri.startswith(f"{path}/")
                or path.startswith(f"{uri}/")
            ]
            for writer in file_producers:
                if writer != key:
                    self.parents[key].setdefault(writer, context.node.get_location())
            if io.has_external_file_assets and not file_producers:
                path = secrets.redact(self.settings.name(uri), include_settings=False)
                parts = re.sub(r"[^A-Za-z0-9/]+", "_", path.split("://")[-1].split("@")[-1]).split("/")
                self.parents[key].setdefault("/".join(["files", *filter(None, parts)]), context.node.get_location())
        if io.origin and io.origin not in self.keys:
            self.parents[key].setdefault(io.origin, context.node.get_location())

    def link_objects(self) -> None:
        """Make each asset depend on the assets that define the macros and types that it uses."""
        definers: dict[ObjectName, list[str]] = {}
        for key, context in self.contexts.items():
            for name in context.io.objects_defined:
                definers.setdefault(name, []).append(key)
        for key, context in self.contexts.items():
            for definer in (definer for name in context.io.objects_used for definer in definers.get(name, ())):
                if definer != key:
                    self.add_indirect_edge(key, definer)

    def link_view_inputs(self, partitionings: dict[str, Partitioning]) -> None:
        """Make a view's reader depend on the view's inputs, so that a run that omits the view still orders them."""
        for key, context in self.contexts.items():
            readers, visited = [context], {key}
            while readers:
                reader = readers.pop()
                for table, _ in reader.io.reads:
                    if (producer := self.find_producer(table)) is None:
                        continue
                    is_aligned = key not in partitionings or partitionings.get(producer) in (None, partitionings[key])
                    if reader is not context and producer != key and is_aligned:
                        self.add_indirect_edge(key, producer)
                    if table in self.contexts[producer].io.views and producer not in visited:
                        visited.add(producer)
                        readers.append(self.contexts[producer])

    def add_indirect_edge(self, key: str, parent: str) -> None:
        if parent not in self.parents[key]:
            self.parents[key][parent] = self.contexts[key].node.get_location()
            self.indirect_edges.add((key, parent))

    def add_suite(self, entry: CheckEntry, node: Node, read_checks: ReadChecks) -> None:
        key = self.resolve_asset_key(entry.asset_key, node.get_location("asset_key"))
        source = self.resolve_data_source(entry.data_source, node.get_location("data_source"))
        if not (path := self.find_check_file(entry, node)):
            return
        file_name = self.settings.name(path)
        file = read_checks(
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
        if suite.name in {*(other.name for other in self.suites[key]), *self.contexts[key].io.health_checks}:
            self.diagnostics.add(
                node.get_location("check_file_path"), f"{key} has two checks named {suite.name}. Rename a file."
            )
        self.suites[key].append(suite)
        self.link_suite(self.contexts[key], suite, node)

    def find_check_file(self, entry: CheckEntry, node: Node) -> Path | None:
        settings, location = self.settings, node.get_location("check_file_path")
        candidates = [
            settings.path(str(directory), entry.check_file_path) for directory in settings.list_check_directories()
        ]
        paths = [path for path in dict.fromkeys(candidates) if path.is_file()]
        if not paths:
            hint = suggest(candidates[0].name, (other.name for other in candidates[0].parent.glob("*")), "Create it.")
            self.diagnostics.add(location, f"the file {settings.name(candidates[0])} does not exist. {hint}")
        elif len(paths) > 1:
            self.diagnostics.add(
                location,
                f"both {settings.name(paths[0])} and {settings.name(paths[1])} exist. "
                "Set the soda resource's checks_dir to scans for the first, or to . for the second.",
            )
        return paths[0] if len(paths) == 1 else None

    def list_own_tables(self, key: str) -> list[TableId]:
        context = self.contexts[key]
        return [context.table or TableId.of(key.split("/")), *context.io.creates]

    def resolve_data_source(self, name: str | None, location: SourceLocation) -> DataSource | None:
        if name is None:
            return next((source for source in self.sources.values() if source.is_warehouse), WAREHOUSE)
        if name not in self.sources:
            self.diagnostics.add(location, f"unknown data source {name}. {suggest(name, self.sources)}")
        return self.sources.get(name)

    def link_suite(self, context: CompileContext, suite: Suite, node: Node) -> None:
        key = context.key
        for name, line in suite.file.template_names:
            context.validate_templates(f"{{{{{name}}}}}", SourceLocation(suite.path, line))
        for name, line in suite.file.source_names:
            self.resolve_data_source(name, SourceLocation(suite.path, line))
        if not suite.source.is_warehouse:
            return
        own_tables = self.list_own_tables(key)
        checked_tables = [context.table]
        dependencies: list[tuple[str | None, SourceLocation]] = []
        for name, line in suite.file.table_names:
            location = SourceLocation(suite.path, line)
            try:
                table = resolve_table(split_name(context.text(name)), own_tables, suite.source.schema)
            except OdpError as error:
                self.diagnostics.add(location, str(error))
                continue
            checked_tables.append(table)
            if table not in own_tables or not (
                context.table or context.io.files_written or context.io.has_side_effects
            ):
                dependencies.append((self.require_producer("the check", table, location), location))
        for check in suite.file.checks:
            if datasets := check.datasets:
                schema, location = suite.source.schema.lower(), SourceLocation(suite.path, check.line)
                tables = [
                    table
                    for table in {*self.producers, *own_tables}
                    if datasets.matches_table(
                        table, is_schema_optional=table in own_tables or table.folded[0] == schema
                    )
                ]
                checked_tables += tables
                dependencies += [(self.producers.get(table), location) for table in tables]
                if not tables and not context.io.has_nested_tables:
                    self.diagnostics.add(
                        location, f"no table matches {', '.join(datasets.include)}. Write it as schema.name%."
                    )
        if suite.entry.blocking and (views := [view for view in context.io.views if view in checked_tables]):
            self.diagnostics.add(
                node.get_location(),
                f"{views[0]} is a view, which cannot be staged, so a failed check would not keep its rows from "
                "readers. Make it a table with duckdb_transform, check the tables that it reads, "
                "or set blocking: false.",
            )
        for producer, location in dependencies:
            if producer and producer != key and producer not in self.parents[key]:
                self.parents[key][producer] = self.check_edges[key, producer] = location

    def sort_assets(self) -> list[str]:
        graph = {key: [parent for parent in parents if parent in self.parents] for key, parents in self.parents.items()}
        while True:
            try:
                return list(TopologicalSorter(graph).static_order())
            except CycleError as error:
                cycle: list[str] = error.args[1]
            edges = list(zip(cycle[1:], cycle, strict=False))
            # A descendant may define the same macro again.
            if indirect_edge := next((edge for edge in edges if edge in self.indirect_edges), None):
                child, parent = indirect_edge
                del self.parents[child][parent]
                graph[child].remove(parent)
                continue
            child, parent = next((edge for edge in edges if edge in self.check_edges), edges[0])
            path = " -> ".join(cycle)
            if (child, parent) in self.check_edges:
                message = f"a check on {child} reads {parent}, which depends on it ({path}). Put the check on {parent}."
            else:
                message = f"these assets form a dependency cycle: {path}. Remove one of the dependencies."
            self.diagnostics.add(self.parents[child].pop(parent), message)
            graph[child].remove(parent)
