"""Parses one check's line and options to a `Rule`, and rejects the input that Soda would ignore or misread."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from odp.checks.assertions import (
    EQUALS_ZERO,
    Assertion,
    FreshnessAssertion,
    GroupByAssertion,
    GroupCheck,
    ThresholdAssertion,
)
from odp.checks.soda_cache import parse_group_evolution_check, parse_schema_check
from odp.checks.sodacl.column_rules import COLUMN_RULE_KEYS, parse_column_rules
from odp.checks.sodacl.grammar import (
    METRIC_CHECK,
    METRICS,
    PERCENT_METRICS,
    REFERENCE_CHECK,
    ROW_COUNT_COMPARISON,
    CheckKind,
    match_check,
    split_item,
    split_names,
    validate_length,
)
from odp.checks.sodacl.options import validate_options
from odp.checks.sodacl.thresholds import THRESHOLD_KEYS, format_thresholds, parse_age_thresholds, parse_thresholds
from odp.config.documents import format_scalar
from odp.runtime.errors import OdpError, format_suggestion
from odp.sql import engine

_UNSUPPORTED_CHECK = re.compile(r"anomaly\b|distribution_difference|\$")
_FRESHNESS_USING = re.compile(r"^freshness using (\S+)(?: with (\S+))?")
_FRACTION = re.compile(r"0?\.\d+|0|1(\.0+)?")


@dataclass(frozen=True)
class Rule:
    """A parsed check, whose table and column names are not resolved yet."""

    kind: CheckKind
    options: Mapping[str, Any]
    assertion: Assertion
    threshold_text: str = ""
    metric: str = ""
    columns: tuple[str, ...] = ()
    column_rules: Mapping[str, Any] = field(default_factory=dict)
    # The second argument of `percentile` and `percentile_disc`.
    fraction: float | None = None
    # The second argument of `freshness`.
    time_variable: str | None = None
    other_table: str | None = None
    other_columns: tuple[str, ...] = ()
    other_source: str | None = None
    # Whether a reference check says `must not exist`.
    is_negated: bool = False

    @property
    def needs_table(self) -> bool:
        return self.kind not in ("query", "group by", "group evolution") and "fail query" not in self.options


def parse_rule(text: str, options: Mapping[str, Any], dialect: str) -> Rule:
    """Parse a check whose templates are rendered. Raises `OdpError` if it is invalid."""
    validate_length(text, "check")
    for key in THRESHOLD_KEYS:
        if isinstance(options.get(key), str):
            validate_length(options[key], f"{key} threshold")
    text = text.strip()
    if _UNSUPPORTED_CHECK.match(text):
        raise OdpError(
            "this check needs Soda's cloud or its scientific package, which odp does not use. Try change … for."
        )
    match text:
        case "failed rows":
            return _parse_failed_rows(options)
        case "schema":
            return _parse_schema(options, dialect)
        case "group evolution":
            return _parse_group_evolution(options)
        case "group by":
            return _parse_group_by(options, dialect)
    if text.startswith("values "):
        return _parse_reference(text, options)
    if re.match(r"row_count\s+same\b", text):
        return _parse_row_count_comparison(text, options)
    text = _FRESHNESS_USING.sub(lambda match: f"freshness({', '.join(filter(None, match.groups()))})", text)
    match = match_check(METRIC_CHECK, text, "metric(column) > number")
    if match["metric"] == "freshness" and not match["change"]:
        return _parse_freshness(match, options)
    return _parse_metric(match, options, dialect)


def _parse_metric(match: re.Match[str], options: Mapping[str, Any], dialect: str) -> Rule:
    metric, inline_threshold = match["metric"], match["threshold"].strip()
    query_key, expression_key = f"{metric} query", f"{metric} expression"
    kind: CheckKind = "query" if query_key in options else "metric"
    if query_key in options or expression_key in options:
        validate_options(kind, options, query_key if kind == "query" else expression_key, "failed rows query")
        if key := next((key for key in options if key in COLUMN_RULE_KEYS), None):
            raise OdpError(f"{key} has no effect on a user-defined metric. Put the condition in its SQL.")
        columns, fraction, column_rules = tuple[str, ...](), None, {}
    elif metric in METRICS:
        validate_options(kind, options, expression_key)
        columns, fraction = _parse_arguments(metric, split_names(match["arguments"]))
        column_rules = parse_column_rules(metric, options, dialect)
    else:
        hint = format_suggestion(metric, METRICS, f"Define it with the key '{expression_key}' or '{query_key}'.")
        raise OdpError(f"unknown metric {metric}. {hint}")
    if not (threshold_text := format_thresholds(inline_threshold, options)):
        raise OdpError(f"{match[0]} has no threshold. Add one, such as {match[0]} > 0, or a warn or fail key.")
    change = " ".join((match["change"] or "").split())
    # Soda's grammar rejects some valid metric and column names, so it parses placeholders.
    subject = f"{change} {metric if metric in METRICS else 'metric'}{'(col)' * bool(columns)}".strip()
    allows_percent = metric in PERCENT_METRICS or "percent" in change
    assertion = parse_thresholds(subject, inline_threshold, options, allows_percent=allows_percent)
    return Rule(kind, options, assertion, threshold_text, metric, columns, column_rules, fraction)


def _parse_arguments(metric: str, arguments: tuple[str, ...]) -> tuple[tuple[str, ...], float | None]:
    """Return the columns of a built-in metric, and its fraction if it is a percentile."""
    if metric.startswith("percentile"):
        if len(arguments) != 2 or not _FRACTION.fullmatch(arguments[1]):
            raise OdpError(f"write {metric}(column, 0.95), with a fraction from 0 to 1.")
        return arguments[:1], float(arguments[1])
    if metric == "row_count":
        if arguments:
            raise OdpError("row_count takes no column. Use valid_count(column), or a filter.")
    elif not arguments or (len(arguments) > 1 and not metric.startswith("duplicate")):
        raise OdpError(f"{metric} takes one column. Write one check for each: {metric}(column).")
    return arguments, None


def _parse_freshness(match: re.Match[str], options: Mapping[str, Any]) -> Rule:
    validate_options("freshness", options)
    arguments, inline_threshold = split_names(match["arguments"]), match["threshold"]
    threshold_text = format_thresholds(inline_threshold, options)
    if len(arguments) not in (1, 2) or not threshold_text or (inline_threshold and "fail" in options):
        raise OdpError("write freshness(column) < 1d, or give it warn and fail keys such as: fail: when > 1d")
    assertion = FreshnessAssertion(arguments[0], parse_age_thresholds(inline_threshold, options))
    time_variable = arguments[1] if len(arguments) == 2 else None
    return Rule(
        "freshness", options, assertion, threshold_text, "freshness", arguments[:1], time_variable=time_variable
    )


def _parse_reference(text: str, options: Mapping[str, Any]) -> Rule:
    match = match_check(REFERENCE_CHECK, text, "values in (column) must exist in TABLE (column)")
    validate_options("reference", options)
    columns, other_columns = split_names(match["columns"]), split_names(match["other_columns"])
    if len(columns) != len(other_columns):
        raise OdpError("the two lists of columns differ in length.")
    return Rule(
        "reference",
        options,
        EQUALS_ZERO,
        "= 0",
        columns=columns,
        other_table=match["table"],
        other_columns=other_columns,
        is_negated=bool(match["not"]),
    )


def _parse_row_count_comparison(text: str, options: Mapping[str, Any]) -> Rule:
    match = match_check(ROW_COUNT_COMPARISON, text, "row_count same as TABLE")
    validate_options("row counts", options)
    return Rule("row counts", options, EQUALS_ZERO, other_table=match["table"], other_source=match["source"])


def _parse_failed_rows(options: Mapping[str, Any]) -> Rule:
    validate_options("failed rows", options)
    if ("fail condition" in options) == ("fail query" in options):
        raise OdpError("failed rows needs exactly one of fail condition and fail query.")
    if "fail query" in options and "filter" in options:
        raise OdpError("filter has no effect on a fail query. Put the condition in the query.")
    return Rule(
        "failed rows", options, parse_thresholds("row_count", "", options), format_thresholds("", options) or "= 0"
    )


def _parse_schema(options: Mapping[str, Any], dialect: str) -> Rule:
    rule_sets = _parse_rule_sets("schema", options)
    for rules in rule_sets.values():
        if rules.keys() >= {"when wrong column type", "when mismatching columns"}:
            raise OdpError("Soda would ignore when wrong column type beside when mismatching columns. Keep one.")
        column_types = rules.get("when wrong column type") or rules.get("when mismatching columns")
        if dialect == "duckdb" and isinstance(column_types, dict):
            for data_type in filter(None, column_types.values()):
                if not engine.normalize_type(str(data_type)):
                    raise OdpError(f"{data_type} is not a DuckDB type.")
    return Rule("schema", options, parse_schema_check(rule_sets))


def _parse_group_evolution(options: Mapping[str, Any]) -> Rule:
    rule_sets = _parse_rule_sets("group evolution", options)
    if "query" not in options:
        raise OdpError("group evolution needs a query that returns the groups.")
    return Rule("group evolution", options, parse_group_evolution_check({**rule_sets, "query": "placeholder"}))


def _parse_rule_sets(kind: CheckKind, options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the mappings under `warn` and `fail`, with the items of their lists as text."""
    validate_options(kind, options)
    rule_sets = {key: options[key] for key in THRESHOLD_KEYS if key in options}
    if not rule_sets or not all(
        isinstance(rules, dict) and rules and all(rules.values()) for rules in rule_sets.values()
    ):
        raise OdpError(f"this {kind} check has a rule with nothing in it, or no rule. Put rules under warn or fail.")
    return {
        severity: {
            key: list(map(format_scalar, value)) if isinstance(value, list) else value for key, value in rules.items()
        }
        for severity, rules in rule_sets.items()
    }


def _parse_group_by(options: Mapping[str, Any], dialect: str) -> Rule:
    validate_options("group by", options)
    has_lists = all(isinstance(options.get(key), list) and options[key] for key in ("fields", "checks"))
    if "query" not in options or not has_lists:
        raise OdpError("group by needs a query, a list of fields and a list of checks.")
    if not isinstance(options.get("group_limit", 0), int):
        raise OdpError("group_limit must be an integer.")
    checks = tuple(_parse_group_check(*split_item(item), dialect) for item in options["checks"])
    return Rule("group by", options, GroupByAssertion(tuple(map(str, options["fields"])), checks))


def _parse_group_check(text: str, options: Mapping[str, Any], dialect: str) -> GroupCheck:
    match = match_check(METRIC_CHECK, text, "column > number")
    if not (match["change"] or match["arguments"]):
        # The column of the group's query is equivalent to a user-defined metric.
        rule = parse_rule(text, {**options, f"{match['metric']} query": "placeholder"}, dialect)
        if isinstance(rule.assertion, ThresholdAssertion):
            return GroupCheck(str(options.get("name", text)), rule.metric, rule.assertion, rule.threshold_text)
    raise OdpError(f"a check within group by compares one of the query's columns with a number, unlike {text}.")
