"""Parses a SodaCL file to self-contained `Check`s, and reports each error at its line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from odp.checks.models import Check, CheckFile, DatasetPatterns, DataSource, resolve_table
from odp.checks.sodacl.column_rules import COLUMN_RULE_KEYS, affects_metric
from odp.checks.sodacl.grammar import ROW_COUNT_COMPARISON, get_sql_role, split_item, validate_length, wrap_expression
from odp.checks.sodacl.identities import compute_format_1_hash
from odp.checks.sodacl.rules import Rule, parse_rule
from odp.config import documents
from odp.config.documents import format_scalar
from odp.config.validation import Node
from odp.runtime import templates
from odp.runtime.errors import Diagnostic, Diagnostics, OdpError, SourceLocation
from odp.sql.analysis import analyze_sql
from odp.sql.identifiers import TableId, split_name
from odp.sql.models import ObjectName
from odp.sql.templates import render_sql
from odp.storage.cache import cache_result

_HEADER = re.compile(r"(checks for|filter|configurations for|for each (?:dataset|table))\s+(.+?)(?:\s+\[([^\]]+)\])?")
_UNSUPPORTED_HEADER = re.compile(
    r"(discover|sample) (datasets|tables)|profile columns|automated monitoring|reconciliation|templates"
)
_VARIABLE = re.compile(r"\$\{([^{}]*+)\}")
_TIME_VARIABLE = re.compile(r"freshness(?:\([^,]+,| using \S+ with)\s*(\w+)")
_METRIC_CALL = re.compile(r'(?P<metric>\w+)\s*\(\s*"?(?P<column>[^,)"]+?)"?\s*[,)]')
_PLACEHOLDER_TABLE = TableId("main", "_odp_placeholder")


@dataclass(frozen=True)
class _FileContext:
    """All that the result of parsing depends on, other than the file's text."""

    file_name: str
    directory: Path
    source_name: str
    dialect: str
    # An unqualified table name resolves to one of `own_tables`, else to `default_schema`.
    own_tables: tuple[TableId, ...]
    # Empty if it depends on the connection.
    default_schema: str

    def is_same_table(self, name: str, other_name: str | None) -> bool:
        if other_name is None:
            return False
        try:
            table, other = (
                resolve_table(split_name(text), self.own_tables, self.default_schema) for text in (name, other_name)
            )
        except OdpError:
            return name.lower() == other_name.lower()
        return table == other if table.schema and other.schema else table.folded[1] == other.folded[1]


@dataclass
class _ColumnConfiguration:
    """The rules for one column in a `configurations for` section."""

    location: SourceLocation
    rules: dict[str, Any]
    is_used: bool = False


def read_check_file(
    path: Path, file_name: str, source: DataSource, own_tables: Sequence[TableId], diagnostics: Diagnostics
) -> CheckFile:
    if (text := documents.read_text(path, file_name, diagnostics)) is None:
        return CheckFile()
    tables = tuple(own_tables) if source.is_warehouse else ()
    context = _FileContext(file_name, path.parent, source.name, source.dialect, tables, source.schema)
    # The cache key does not include the SQL files that a check file names.
    parse_text = _parse_check_file if "sql_file" in text else cache_result(_parse_check_file)
    check_file, file_diagnostics = parse_text(text, context)
    diagnostics.extend(file_diagnostics)
    return check_file


def _parse_check_file(text: str, context: _FileContext) -> tuple[CheckFile, list[Diagnostic]]:
    parser = _FileParser(context)
    return parser.parse_file(text), list(parser.diagnostics)


class _FileParser:
    def __init__(self, context: _FileContext) -> None:
        self.context = context
        self.diagnostics = Diagnostics()
        self.variables: dict[str, str] = {}
        # Keyed by the lower-case table name and the filter's name.
        self.filters: dict[tuple[str, str], str] = {}
        # Keyed by the lower-case table and column names.
        self.configurations: dict[tuple[str, str], _ColumnConfiguration] = {}
        self.checks: list[Check] = []
        self.table_names: list[tuple[str, int]] = []
        self.template_names: list[tuple[str, int]] = []
        self.source_names: list[tuple[str, int]] = []
        self.objects_used: list[ObjectName] = []
        self.is_volatile = False

    def parse_file(self, text: str) -> CheckFile:
        file_name = self.context.file_name
        root = Node(documents.parse_document(text, file_name, self.diagnostics) or {}, file_name)
        if not isinstance(root.value, dict):
            self.diagnostics.report_error(
                root.get_location(), "a check file starts with a line such as: checks for orders:"
            )
        elif "dataset" in root.value or "columns" in root.value:
            self.diagnostics.report_error(
                root.get_location(), "this is a Soda 4 contract. odp reads SodaCL, which starts: checks for orders:"
            )
        else:
            for header in sorted(root.value, key=_get_section_order):
                try:
                    self.parse_section(header, root.get_child(header))
                except OdpError as error:
                    self.diagnostics.report_error(root.get_location(header), str(error))
        for (table, column), configuration in self.configurations.items():
            if not configuration.is_used and not self.diagnostics:
                self.diagnostics.report_error(
                    configuration.location,
                    f"no check on {table} uses the column {column}. Correct its name, or remove this.",
                )
        if not self.checks and not self.diagnostics:
            self.diagnostics.report_error(
                root.get_location(), "the file checks nothing. Add checks, or remove its soda_checks entry."
            )
        checks = tuple(sorted(self.checks, key=lambda check: check.line))
        return CheckFile(
            checks,
            tuple(self.table_names),
            tuple(self.template_names),
            tuple(self.source_names),
            self.is_volatile,
            compute_format_1_hash(checks),
            tuple(self.objects_used),
        )

    def substitute_variables(self, value: Any) -> Any:
        """Replace `${NAME}` in every string and key of `value`."""
        if isinstance(value, dict):
            return {self.substitute_variables(key): self.substitute_variables(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.substitute_variables(item) for item in value]
        if isinstance(value, str):
            return _VARIABLE.sub(lambda match: self.resolve_variable(match[1].strip()), value)
        return value

    def resolve_variable(self, name: str) -> str:
        """Return the value of a variable that the file defines, else a template that reads the environment."""
        if not name.isidentifier():
            raise OdpError(f"${{{name}}} is not a variable. Write ${{NAME}}, with nothing else in the braces.")
        return self.variables.get(name, "{{utils.now}}" if name == "NOW" else f"{{{{env.{name}}}}}")

    def parse_section(self, header: str, node: Node) -> None:
        if header == "variables":
            for name, value in _require_mapping(header, node).items():
                self.variables[name] = self.substitute_variables(format_scalar(value))
            return
        if header == "checks":
            self.parse_checks(node, Check(node.line, ""))
            return
        if _UNSUPPORTED_HEADER.match(header):
            raise OdpError(f"{header} checks nothing, or needs Soda's cloud. Remove it.")
        resolved_header = self.substitute_variables(header)
        validate_length(resolved_header, "section header")
        if not (match := _HEADER.fullmatch(resolved_header.strip())):
            raise OdpError(
                f"unknown section {header}. Write: checks for TABLE, filter, configurations for, for each dataset."
            )
        section_type, table, filter_name = match.groups()
        if section_type == "filter":
            where = _require_mapping(header, node).get("where")
            if not filter_name or not isinstance(where, str) or len(node.value) > 1:
                raise OdpError("write filter TABLE [name]: with one key, where.")
            self.filters[table.lower(), filter_name] = self.substitute_variables(where)
        elif section_type == "configurations for":
            self.parse_configurations(table, node)
        elif section_type == "checks for":
            self.table_names.append((table, node.line))
            self.add_template_names(table, node.line)
            self.parse_checks(node, Check(node.line, "", table=table, where=self.find_filter(table, filter_name)))
        else:
            self.parse_for_each(table, node)

    def find_filter(self, table: str, filter_name: str | None) -> str | None:
        if not filter_name:
            return None
        conditions = [
            where
            for (filter_table, name), where in self.filters.items()
            if name == filter_name and self.context.is_same_table(filter_table, table)
        ]
        if not conditions:
            raise OdpError(f"there is no section: filter {table} [{filter_name}]. Add it.")
        return self.filters.get((table.lower(), filter_name), conditions[0])

    def parse_configurations(self, table: str, node: Node) -> None:
        for key, value in _require_mapping("configurations", node).items():
            rule_key, _, column = key.partition(" for ")
            location = node.get_location(key)
            if rule_key not in COLUMN_RULE_KEYS or not column:
                self.diagnostics.report_error(
                    location, f"unknown key {key}. Write, for example: valid values for COLUMN"
                )
                continue
            column_key = table.lower(), column.strip(' "').lower()
            configuration = self.configurations.setdefault(column_key, _ColumnConfiguration(location, {}))
            configuration.rules[rule_key] = self.substitute_variables(value)

    def parse_for_each(self, alias: str, node: Node) -> None:
        section = _require_mapping("for each dataset", node)
        items = section.get("datasets") or section.get("tables")
        if not isinstance(items, list) or len(section) != 2 or "checks" not in section:
            raise OdpError("for each dataset has two keys, each a list: datasets and checks.")
        include: list[str] = []
        exclude: list[str] = []
        for item in items:
            text = self.substitute_variables(format_scalar(item)).removeprefix("include ")
            pattern = text.removeprefix("exclude ").removeprefix(f"{self.context.source_name}.")
            (exclude if text.startswith("exclude ") else include).append(pattern.replace('"', "").strip())
        self.variables[alias] = "{{dataset}}"
        datasets = DatasetPatterns(alias, tuple(include or ["%"]), tuple(exclude))
        self.parse_checks(node.get_child("checks"), Check(node.line, "", datasets=datasets))
        del self.variables[alias]

    def parse_checks(self, node: Node, section_defaults: Check) -> None:
        if not isinstance(node.value, list) or not node.value:
            raise OdpError("this section has no list of checks. Start each check with a dash.")
        for index, item in enumerate(node.value):
            line = node.get_location(index).line
            try:
                text, options = split_item(self.substitute_variables(item))
                if text != "attributes":
                    options = self.inline_sql_files(dict(options))
                    self.add_check(replace(section_defaults, line=line, text=text, options=options))
            except OdpError as error:
                self.diagnostics.report_error(SourceLocation(self.context.file_name, line), str(error))

    def inline_sql_files(self, options: dict[str, Any]) -> dict[str, Any]:
        """Replace each `sql_file` key of `options` with a `query` key."""
        for key in [key for key in options if key.endswith("sql_file")]:
            path = self.context.directory / format_scalar(options.pop(key))
            if not path.is_file():
                raise OdpError(f"the file {path.name} does not exist in the check file's directory.")
            sql = documents.read_text(path, path.name, self.diagnostics)
            options[key.removesuffix("sql_file") + "query"] = self.substitute_variables(sql)
        return options

    def add_check(self, check: Check) -> None:
        check = self.apply_configuration(check)
        if match := ROW_COUNT_COMPARISON.fullmatch(check.text):
            check = replace(check, other_where=self.find_filter(match["table"], match["filter"]))
        if match := _TIME_VARIABLE.match(check.text):
            check = replace(check, options={**check.options, "attributes": {"now": self.resolve_variable(match[1])}})
        for _, text in templates.iterate_strings([check.text, dict(check.options), check.where, check.other_where]):
            self.add_template_names(text, check.line)
        rule = _parse_with_placeholders(check, self.context.dialect)
        if rule.needs_table and not (check.table or check.datasets):
            raise OdpError("this check needs a table. Put it under: checks for TABLE:")
        self.is_volatile |= check.text.startswith("freshness")
        if rule.other_source and rule.other_source != self.context.source_name:
            self.source_names.append((rule.other_source, check.line))
            self.is_volatile = True
        elif rule.other_table and "{{" not in check.text:
            self.table_names.append((rule.other_table, check.line))
        for key, sql in check.options.items():
            if role := get_sql_role(key):
                self.analyze_query(key, sql if role == "query" else wrap_expression(sql), check.line)
        for where in filter(None, (check.where, check.other_where)):
            self.analyze_query("where", wrap_expression(where), check.line)
        self.checks.append(check)

    def apply_configuration(self, check: Check) -> Check:
        """Add the rules that `configurations for` declares for the check's column. Lists are concatenated."""
        if not (match := _METRIC_CALL.search(check.text)):
            return check
        configurations = (
            configuration
            for (table, column), configuration in self.configurations.items()
            if self.context.is_same_table(table, check.table) and column == match["column"].lower()
        )
        if not (configuration := next(configurations, None)):
            return check
        configuration.is_used = True
        options = dict(check.options)
        for key, default in configuration.rules.items():
            if affects_metric(key, match["metric"]):
                if isinstance(options.get(key), list) and isinstance(default, list):
                    options[key] = options[key] + default
                else:
                    options.setdefault(key, default)
        return replace(check, options=options)

    def add_template_names(self, text: str, line: int) -> None:
        self.template_names += [(name, line) for name, _ in templates.list_template_names(text) if name != "dataset"]

    def analyze_query(self, key: str, sql_template: str, line: int) -> None:
        """Validate the SQL of the option `key`, and record the tables that it reads."""
        analysis = analyze_sql(render_sql(sql_template, _get_sql_placeholder), self.context.dialect)
        if analysis.fault:
            raise OdpError(f"the SQL in {key} does not parse: {analysis.fault[1]}.")
        if not analysis.understood:
            raise OdpError(f"odp cannot determine which tables the SQL in {key} reads. Simplify it.")
        if not analysis.is_query:
            raise OdpError(f"the SQL in {key} must be one query that only reads.")
        self.is_volatile |= analysis.volatile or bool(analysis.files_read)
        self.objects_used += analysis.objects_used
        for reference in analysis.reads:
            if _PLACEHOLDER_TABLE.name not in reference.parts:
                self.table_names.append((".".join(f'"{part}"' for part in reference.parts), line))


def _get_section_order(header: str) -> int:
    """Order the sections so that definitions precede their uses."""
    if header == "variables":
        return 0
    return 1 if header.startswith(("filter", "config")) else 2


def _require_mapping(header: str, node: Node) -> dict[str, Any]:
    if not isinstance(node.value, dict):
        raise OdpError(f"{header} must be a mapping of keys to values, with no dashes.")
    return node.value


def _get_sql_placeholder(name: str) -> object:
    return _PLACEHOLDER_TABLE if name == "dataset" or name.endswith("table_id") else templates.Pending()


def _parse_with_placeholders(check: Check, dialect: str) -> Rule:
    """Parse `check` with a placeholder for each template, whose value is known only at run time."""

    def render_placeholders(key: str, value: Any) -> Any:
        if isinstance(value, str) and "{{" in value:
            if key.endswith("length"):
                return 1
            # A template at the end of an age limit may include the unit.
            if check.text.startswith("freshness") and key in ("", "warn", "fail") and value.rstrip().endswith("}}"):
                value += "d"
        return templates.render_all(value, lambda _name: templates.Pending())

    options = {key: render_placeholders(key, value) for key, value in check.options.items()}
    return parse_rule(render_placeholders("", check.text), options, dialect)
