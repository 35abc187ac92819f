"""Compiles the checks of a SodaCL file to `CheckPlan`s, for the current tables and template values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from odp.checks.assertions import Assertion, FreshnessAssertion
from odp.checks.models import Check, DatasetPatterns, Suite
from odp.checks.plans import CheckPlan, FailingRows, InvalidCheck
from odp.checks.reader import TableReader
from odp.checks.sodacl.grammar import get_sql_role, wrap_expression
from odp.checks.sodacl.identities import compute_identities
from odp.checks.sodacl.queries import CheckQueries, build_queries
from odp.checks.sodacl.relations import resolve_relation
from odp.checks.sodacl.rules import Rule, parse_rule
from odp.runtime import templates
from odp.runtime.errors import OdpError, SourceLocation
from odp.sql.analysis import analyze_sql
from odp.sql.identifiers import TableId
from odp.sql.templates import render_sql

MAX_SAMPLE_ROWS = 1000


def compile_suite(
    suite: Suite, reader: TableReader, lookup: templates.Lookup, default_samples_limit: int
) -> list[CheckPlan | InvalidCheck]:
    """Return a plan for each check in file order, and within `for each dataset` for each matching table."""
    samples_limit = default_samples_limit if suite.entry.samples_limit is None else suite.entry.samples_limit
    compiler = _SuiteCompiler(suite, reader, lookup, samples_limit)
    plans: list[CheckPlan | InvalidCheck] = []
    for check in suite.file.checks:
        if not check.datasets:
            plans.append(compiler.compile_check(check))
            continue
        try:
            tables = compiler.list_datasets(check.datasets)
        except OdpError as error:
            plans.append(InvalidCheck(SourceLocation(suite.path, check.line), check.text, str(error)))
        else:
            plans += [compiler.compile_check(replace(check, table=table.sql), table) for table in tables]
    return plans


@dataclass(frozen=True)
class _SuiteCompiler:
    suite: Suite
    reader: TableReader
    lookup: templates.Lookup
    samples_limit: int

    def list_datasets(self, patterns: DatasetPatterns) -> list[TableId]:
        source = self.reader.get_source(self.suite.source.name)
        tables, unmatched_names = patterns.select_tables(
            {table: source.is_schema_optional(table) for table in source.list_tables()}
        )
        if unmatched_names or not tables:
            raise OdpError(f"no table matches {', '.join(unmatched_names or patterns.include)}.")
        return tables

    def compile_check(self, check: Check, dataset: TableId | None = None) -> CheckPlan | InvalidCheck:
        def get_template_value(name: str) -> object:
            return dataset if name == "dataset" else self.lookup(name)

        location, name, threshold_text = SourceLocation(self.suite.path, check.line), check.text, ""
        try:
            text = templates.render_text(check.text, get_template_value)
            options = {key: self._render_option(key, value, get_template_value) for key, value in check.options.items()}
            name = str(options.get("name") or text)
            if dataset and "dataset}}" not in str(check.options.get("name")):
                name += f" [{dataset}]"
            rule = parse_rule(text, options, self.suite.source.dialect)
            threshold_text = rule.threshold_text
            queries = self._build_queries(check, rule, get_template_value)
            assertion = _resolve_assertion(rule)
        except OdpError as error:
            return InvalidCheck(location, name, str(error), threshold_text)
        return CheckPlan(
            location,
            name,
            queries.metric,
            assertion,
            threshold_text,
            queries.row_predicate,
            self._create_failing_rows(queries, options),
            *compute_identities(self.suite.name, check, rule),
        )

    def _render_option(self, key: str, value: Any, lookup: templates.Lookup) -> Any:
        if value is None or "{{" not in str(value):
            return value
        if not (role := get_sql_role(key)):
            rendered_value = templates.render_all(value, lookup)
            return int(rendered_value) if key.endswith("length") and str(rendered_value).isdecimal() else rendered_value
        sql = render_sql(value, lookup)
        if not analyze_sql(sql if role == "query" else wrap_expression(sql), self.suite.source.dialect).is_query:
            raise OdpError(f"with its templates rendered, the SQL in {key} is not one query that only reads.")
        return sql

    def _build_queries(self, check: Check, rule: Rule, lookup: templates.Lookup) -> CheckQueries:
        source, relation, other = self.reader.get_source(self.suite.source.name), None, None
        if check.table and (rule.needs_table or check.where):
            where = self._render_option("filter", check.where, lookup)
            relation = resolve_relation(source, templates.render_text(check.table, lookup), where)
        if rule.other_table:
            other_where = self._render_option("filter", check.other_where, lookup)
            other = resolve_relation(
                self.reader.get_source(rule.other_source or source.name), rule.other_table, other_where
            )
        return build_queries(rule, source, relation, other)

    def _create_failing_rows(self, queries: CheckQueries, options: Mapping[str, Any]) -> FailingRows | None:
        max_limit = 1 if queries.is_first_row_only else MAX_SAMPLE_ROWS
        limit = min(options.get("samples limit", self.samples_limit), max_limit)
        is_enabled = self.samples_limit and limit and options.get("collect failed rows") is not False
        if not (is_enabled and queries.failing_rows_sql):
            return None
        allowed_columns = self.suite.entry.samples_columns
        requested_columns = map(str, options.get("samples columns", ()))
        columns = [name for name in requested_columns if not allowed_columns or name in allowed_columns]
        return FailingRows(self.suite.source.name, queries.failing_rows_sql, limit, tuple(columns or allowed_columns))


def _resolve_assertion(rule: Rule) -> Assertion:
    """Return the rule's assertion, with the reference time of `freshness(column, VARIABLE)`."""
    if not (rule.time_variable and isinstance(rule.assertion, FreshnessAssertion)):
        return rule.assertion
    try:
        # The parser stores the variable's value in this attribute. An empty value means the current time.
        text = rule.options["attributes"]["now"]
        return replace(rule.assertion, reference_time=datetime.fromisoformat(text) if text else None)
    except KeyError, TypeError, ValueError:
        raise OdpError(f"the variable {rule.time_variable} is not a timestamp.") from None
