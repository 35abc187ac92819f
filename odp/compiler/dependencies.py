"""The producer of each table and file, and each asset's parents."""

import re
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

from odp.compiler.entries import Entries
from odp.config.settings import Settings
from odp.config.workflow import Partitioning
from odp.runtime import secrets
from odp.runtime.errors import Diagnostics, SourceLocation, format_suggestion
from odp.sql.identifiers import STATE_SCHEMA, TableId
from odp.sql.models import ObjectName
from odp.tasks.registry import CompileContext


class DependencyGraph:
    def __init__(self, settings: Settings, entries: Entries, diagnostics: Diagnostics) -> None:
        self.settings, self.entries, self.diagnostics = settings, entries, diagnostics
        self.keys = {*entries.assets, *entries.broken}
        # The assets whose table another asset changes.
        self.shared: set[str] = set()
        self.contexts: dict[str, CompileContext] = {}
        self.producers: dict[TableId, str] = {}
        self.parents: dict[str, dict[str, SourceLocation]] = {key: {} for key in entries.assets}
        # The (child, parent) edges that only a check file requires.
        self.check_edges: dict[tuple[str, str], SourceLocation] = {}
        # The (child, parent) edges to a macro's or a type's definer, or to the input of a view.
        self.indirect_edges: set[tuple[str, str]] = set()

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
                    context.report_error(
                        f"{first_writer} writes {self.settings.format_path(uri)} too. Choose another path."
                    )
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
        hint = format_suggestion(name, self.keys, "Declare it, with task_type: external if odp does not produce it.")
        self.diagnostics.report_error(location, f"unknown asset {name}. {hint}")
        return None

    def add_dependency(self, key: str, name: str, location: SourceLocation) -> None:
        if parent := self.resolve_asset_key(name, location):
            self.parents[key].setdefault(parent, location)

    def require_producer(self, reader: str, table: TableId, location: SourceLocation) -> str | None:
        producer = self.find_producer(table)
        names = {table, *table.get_ancestors()}
        if producer is None and not any(names & self.list_invalid_asset_tables(key) for key in self.entries.broken):
            hint = format_suggestion(
                str(table).removeprefix("main."),
                map(str, self.producers),
                "If it is produced outside odp, declare it with task_type: external.",
            )
            self.diagnostics.report_error(location, f"{reader} reads {table}, which no asset produces. {hint}")
        return producer

    def list_invalid_asset_tables(self, key: str) -> set[TableId]:
        params = self.entries.broken[key].value.get("params")
        table_name = params.get("destination_table_id") if isinstance(params, dict) else None
        return {TableId.from_parts(key.split("/")), TableId.from_parts(str(table_name).split("."))}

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
                path = secrets.redact_text(self.settings.format_path(uri), include_settings=False)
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
            self.diagnostics.report_error(self.parents[child].pop(parent), message)
            graph[child].remove(parent)
