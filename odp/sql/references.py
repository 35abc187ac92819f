"""Collects the tables and files that sqlglot's syntax trees read and write."""

from pathlib import PureWindowsPath

from sqlglot import exp
from sqlglot.errors import SqlglotError

from odp.runtime.errors import OdpError
from odp.sql import scopes
from odp.sql.identifiers import TableId, split_name
from odp.sql.models import Analysis, Reference
from odp.sql.parser import parse_statements

_SYSTEM_SCHEMAS = ("information_schema", "pg_catalog")
_DETERMINISTIC_TABLE_FUNCTIONS = ("generate_series", "unnest", "repeat", "repeat_row", "json_each", "json_tree")
_FILE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")


class ReferenceCollector:
    """Adds the references of a script's statements, in order, to an `Analysis`."""

    def __init__(self, analysis: Analysis, dialect: str) -> None:
        self._analysis, self._dialect = analysis, dialect
        # Temporary tables and attached databases, which no asset produces.
        self._local_names = {"temp"}

    def add_statement(self, tree: exp.Expr) -> None:
        analysis = self._analysis
        if isinstance(tree, exp.Attach):
            self._local_names.add((tree.this.alias or PureWindowsPath(tree.this.name).name.split(".")[0]).lower())
            analysis.volatile = True
            analysis.has_side_effects |= not any(map(_is_read_only_option, tree.expressions))
            return
        if isinstance(tree, exp.Create | exp.Drop) and tree.kind not in ("TABLE", "VIEW"):
            analysis.defines_objects |= tree.kind != "SCHEMA" and not tree.find(exp.TemporaryProperty)
            if tree.kind in ("MACRO", "FUNCTION") and tree.expression:
                self._add_tables(tree.expression)
            return
        analysis.volatile |= isinstance(tree, exp.Command) or bool(tree.find(exp.TableSample))
        if isinstance(tree, exp.Copy):
            paths = [file.name for file in tree.args.get("files") or ()]
            (analysis.files_read if tree.args.get("kind") else analysis.files_written).extend(paths)
            analysis.has_side_effects |= not tree.args.get("kind")
        self._add_tables(tree)

    def _add_tables(self, tree: exp.Expr) -> None:
        writers = {id(table): statement for statement in tree.walk() for table in _get_targets(statement)}
        for table in tree.find_all(exp.Table):
            parts = tuple(part.name for part in table.parts)
            if not isinstance(table.this, exp.Identifier):
                self._add_table_function(table)
            elif table.this.quoted and len(parts) == 1 and _is_file_path(parts[0]):
                self._analysis.files_read.append(parts[0])
            elif not self._is_stored_table(parts) or scopes.find_cte(table):
                continue
            elif writer := writers.get(id(table)):
                self._add_write(writer, parts)
            else:
                first, last = table.parts[0].meta, table.parts[-1].meta
                span = first.get("start", 0), last.get("end", -1) + 1
                alias = None if table.alias else table.this.sql(self._dialect, identify=self._dialect == "duckdb")
                self._analysis.reads.append(Reference(parts, first.get("line", 1), span, alias))

    def _is_stored_table(self, parts: tuple[str, ...]) -> bool:
        """Return whether an asset can produce the table. A system table makes the analysis volatile."""
        first_part = parts[0].lower()
        if TableId.from_parts(parts).folded[0] in _SYSTEM_SCHEMAS or first_part.startswith(
            ("duckdb_", "sqlite_master")
        ):
            self._analysis.volatile = True
            return False
        return first_part not in self._local_names

    def _add_write(self, statement: exp.Expr, parts: tuple[str, ...]) -> None:
        analysis, is_create = self._analysis, isinstance(statement, exp.Create | exp.AlterRename)
        if is_create and statement.find(exp.TemporaryProperty):
            self._local_names.add(parts[-1].lower())
            return
        analysis.defines_objects |= is_create and statement.args.get("kind") == "VIEW"
        tables = analysis.creates if is_create and not statement.args.get("exists") else analysis.changes
        if (table := TableId.from_parts(parts)) not in tables:
            tables.append(table)
        definition = statement.parent if isinstance(statement, exp.AlterRename) else statement
        if is_create and definition and definition.args.get("kind") == "VIEW":
            analysis.views.append(table)
        elif is_create or isinstance(statement, exp.Drop):
            analysis.views = [view for view in analysis.views if view != table]

    def _add_table_function(self, table: exp.Table) -> None:
        name = _get_function_name(table.this)
        argument = next(iter(table.this.iter_expressions()), None) if table.this else None
        values = argument.expressions if isinstance(argument, exp.Array) else [argument]
        literals = [value.name for value in values if isinstance(value, exp.Literal)]
        if name in ("query_table", "query"):
            self._add_indirect_reads(table, name, values)
        elif name.startswith(("read_", "parquet_scan")) and len(literals) == len(values):
            self._analysis.files_read += literals
        elif name not in _DETERMINISTIC_TABLE_FUNCTIONS:
            self._analysis.volatile = True

    def _add_indirect_reads(self, table: exp.Table, function_name: str, values: list[exp.Expr | None]) -> None:
        analysis, line = self._analysis, table.this.meta.get("line", 1)
        statement = table.root()
        is_in_macro = isinstance(statement, exp.Create) and statement.kind in ("MACRO", "FUNCTION")
        for value in values:
            # Outside a macro, DuckDB converts a bare name to a string.
            is_name = isinstance(value, exp.Column) and not is_in_macro
            text = value.sql("duckdb") if value and is_name else value.name if isinstance(value, exp.Literal) else None
            names = None if text is None else self._parse_argument(function_name, text)
            if names is None:
                analysis.volatile = True
                analysis.dynamic_read_lines += [] if is_in_macro else [line]
            for parts in names or ():
                if self._is_stored_table(parts) and not (len(parts) == 1 and scopes.find_named_cte(table, parts[0])):
                    analysis.reads.append(Reference(parts, line))

    def _parse_argument(self, function_name: str, text: str) -> list[tuple[str, ...]] | None:
        """Return the tables that a literal argument of `query_table` or `query` names, or None if it is invalid."""
        try:
            if function_name == "query":
                collector = ReferenceCollector(inner := Analysis(), self._dialect)
                for tree in parse_statements(text):
                    collector.add_statement(tree)
                self._analysis.volatile = True
                self._analysis.files_read += inner.files_read
                return [reference.parts for reference in inner.reads]
            if _is_file_path(text):
                self._analysis.files_read.append(text)
                return []
            return [split_name(text)]
        except OdpError, SqlglotError:
            return None


def _get_targets(statement: exp.Expr) -> list[exp.Expr]:
    if isinstance(statement, exp.TruncateTable):
        return statement.expressions
    if isinstance(statement, exp.Drop):
        return statement.args.get("tables") or [statement.this]
    writes = exp.Create | exp.Insert | exp.Update | exp.Delete | exp.Merge | exp.Alter | exp.AlterRename | exp.Into
    if isinstance(statement, writes) or (isinstance(statement, exp.Copy) and statement.args.get("kind")):
        return [statement.this.this if isinstance(statement.this, exp.Schema) else statement.this]
    return []


def _get_function_name(call: exp.Expr | None) -> str:
    if isinstance(call, exp.Anonymous):
        return call.name.lower()
    return call.sql_name().lower() if isinstance(call, exp.Func) else ""


def _is_read_only_option(option: exp.Expr) -> bool:
    value = option.expression.sql().strip("'").lower() if option.expression else "true"
    return option.name.lower() == "read_only" and value in ("true", "1")


def _is_file_path(name: str) -> bool:
    return "/" in name or name.lower().removesuffix(".gz").removesuffix(".zst").endswith(_FILE_SUFFIXES)
