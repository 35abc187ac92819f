"""The only importer of Soda. It uses private names of soda-core 3.5.6, which `pyproject.toml` pins.

Soda parses thresholds and schema rules, generates the SQL of column metrics, and connects to external data sources.
No Soda object leaves this module. Soda's `Scan` is not used: it shares one log between all scans of a process, loads
`.env` over the environment, and stops at the first SQL error.
"""

import inspect
import sys
import threading
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from odp.checks.assertions import (
    SEVERITIES,
    Baseline,
    ChangeType,
    GroupEvolutionAssertion,
    GroupRules,
    Interval,
    SchemaAssertion,
    SchemaRules,
    ThresholdAssertion,
)
from odp.checks.numeric_text import NumberExpression, convert_to_decimal, remove_group_separators
from odp.checks.soda_models import ColumnMetric, ParsedMetricCheck
from odp.runtime.errors import OdpError


def _disable_telemetry() -> None:
    """Replace Soda's telemetry module, which starts an exporter and writes `~/.soda` when it is imported."""
    telemetry = SimpleNamespace(
        set_attribute=lambda *_: None, set_attributes=lambda *_: None, obtain_datasource_hash=str
    )
    module = ModuleType("soda.telemetry.soda_telemetry")
    vars(module)["SodaTelemetry"] = SimpleNamespace(get_instance=lambda *_: telemetry)
    sys.modules[module.__name__] = module


_disable_telemetry()

from soda.execution.data_source import DataSource, FormatHelper  # noqa: E402
from soda.execution.metric.numeric_query_metric import NumericQueryMetric  # noqa: E402
from soda.sodacl import sodacl_parser  # noqa: E402
from soda.sodacl.check_cfg import CheckCfg  # noqa: E402
from soda.sodacl.location import Location  # noqa: E402
from soda.sodacl.missing_and_valid_cfg import MissingAndValidCfg  # noqa: E402

FORMAT_PATTERNS: dict[str, str] = FormatHelper.build_default_formats()
FORMAT_PATTERNS["email"] = FORMAT_PATTERNS["email"].replace("{2,4}$", "{2,}$")
FORMAT_PATTERNS["credit card number"] = f"^({FORMAT_PATTERNS['credit card number'][1:-1]})$"
FORMAT_PATTERNS["ipv4 address"] = FORMAT_PATTERNS["ipv4 address"].replace(
    "[0-9]{1,3}", "(25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9])"
)
FORMAT_PATTERNS["money point"] = FORMAT_PATTERNS["money point"].replace(r"(.\d+)", r"(\.\d+)")

# The parser computes the same signature 17 times for each check.
sodacl_parser.inspect = SimpleNamespace(signature=cache(inspect.signature))
# The ANTLR parser shares mutable tables between threads.
_parser_lock = threading.Lock()


class _RaisingLogs:
    """Raises the errors that Soda would log before it continues without the invalid rule."""

    def _raise_error(self, message: str, *_: object, **__: object) -> None:
        raise OdpError(" ".join(str(message).split()))

    def _ignore_message(self, *_: object, **__: object) -> None: ...

    error = _raise_error
    warning = info = debug = log_message_present = _ignore_message


@lru_cache(maxsize=4096)
def _parse_grammar_rule(text: str, rule_name: str) -> sodacl_parser.AntlrParser:
    parser = sodacl_parser.AntlrParser(text, lambda antlr_parser: getattr(antlr_parser, rule_name)())
    if not parser.is_ok():
        raise OdpError(f"Soda cannot read {text!r}. See docs/checks.md for the syntax of a check.")
    if trailing_text := text[parser.result.stop.stop + 1 :].strip():
        raise OdpError(
            f"Soda would ignore {trailing_text!r} at the end of {text!r}. Remove it, or write a second check."
        )
    return parser


class _StrictParser(sodacl_parser.SodaCLParser):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(SimpleNamespace(scan=SimpleNamespace(_variables={})), _RaisingLogs(), "", "")
        self.path_stack.create_location = lambda _key: Location()

    def antlr_parse_check(self, text: str) -> sodacl_parser.AntlrParser:
        return _parse_grammar_rule(text, "check")

    def antlr_parse_threshold(self, text: str) -> sodacl_parser.AntlrParser:
        return _parse_grammar_rule(text, "threshold")

    def _resolve_jinja(self, value: str, variables: object = None) -> str:
        return value


def _parse_check(text: str, options: Mapping[str, object]) -> CheckCfg:
    try:
        with _parser_lock:
            return _StrictParser()._SodaCLParser__parse_table_check_str("", text, dict(options) or None)
    except OdpError:
        raise
    except Exception as error:
        raise OdpError(f"Soda cannot read {text!r} with these keys ({type(error).__name__}: {error}).") from error


def parse_metric_check(text: str, options: Mapping[str, object]) -> ParsedMetricCheck | None:
    """Return the thresholds of a metric check, or None if one of them is not a number."""
    config, intervals = _parse_check(text, options), {}
    for severity in SEVERITIES:
        if threshold := getattr(config, f"{severity}_threshold_cfg"):
            bounds = {name: getattr(threshold, name) for name in ("gt", "gte", "lt", "lte")}
            if not all(isinstance(bound, float | None) for bound in bounds.values()):
                return None
            intervals[severity] = Interval(**bounds, is_split=threshold.is_split_zone)
    thresholds = ThresholdAssertion(intervals.get("fail"), intervals.get("warn"))
    if not (change := getattr(config, "change_over_time_cfg", None)):
        return ParsedMetricCheck(thresholds)
    if change.same_day_last_week:
        return ParsedMetricCheck(thresholds, Baseline(is_same_day_last_week=True), change.percent)
    return ParsedMetricCheck(thresholds, Baseline(change.last_measurements, change.last_aggregation), change.percent)


def parse_schema_check(options: Mapping[str, object]) -> SchemaAssertion:
    config = _parse_check("schema", options)
    return SchemaAssertion(
        tuple(
            SchemaRules(
                severity,
                required_columns=tuple(rules.required_column_names or ()),
                column_types=tuple((rules.required_column_types or {}).items()),
                column_indexes=tuple((rules.required_column_indexes or {}).items()),
                forbidden_patterns=tuple(rules.forbidden_column_names or ()),
                optional_columns=tuple(rules.optional_columns or ()),
                allows_other_columns=rules.other_columns_allowed,
                forbidden_changes=_select_changes(
                    ("added", rules.is_column_addition_forbidden),
                    ("deleted", rules.is_column_deletion_forbidden),
                    ("changed type", rules.is_column_type_change_forbidden),
                    ("moved", rules.is_column_index_change_forbidden),
                ),
            )
            for severity in SEVERITIES
            if (rules := getattr(config, f"{severity}_validations"))
        )
    )


def parse_group_evolution_check(options: Mapping[str, object]) -> GroupEvolutionAssertion:
    config = _parse_check("group evolution", options)
    return GroupEvolutionAssertion(
        tuple(
            GroupRules(
                severity,
                required_groups=tuple(rules.required_group_names or ()),
                forbidden_patterns=tuple(rules.forbidden_group_names or ()),
                forbidden_changes=_select_changes(
                    ("added", rules.is_group_addition_forbidden), ("deleted", rules.is_group_deletion_forbidden)
                ),
            )
            for severity in SEVERITIES
            if (rules := getattr(config, f"{severity}_validations"))
        )
    )


def _select_changes(*flags: tuple[ChangeType, bool]) -> tuple[ChangeType, ...]:
    return tuple(change_type for change_type, is_forbidden in flags if is_forbidden)


class _CorrectedDataSource(DataSource):  # type: ignore[misc]
    """Overrides that apply to every adapter."""

    DEFAULT_FORMATS = FORMAT_PATTERNS

    def literal_list(self, literals: Iterable[str]) -> str:
        """Join values that are already SQL literals. Soda would convert decimals to floats."""
        return f"({', '.join(literals)})"

    def expr_count_conditional(self, condition: str) -> str:
        """Return `condition` itself, which the caller needs both to count rows and to select them."""
        return condition

    def cast_text_to_number(self, column_name: str, validity_format: str) -> str:
        return NumberExpression.from_sql(self.build_number_cast(column_name, validity_format), column_name)

    def build_number_cast(self, text_sql: str, format_name: str) -> str:
        return str(super().cast_text_to_number(remove_group_separators(text_sql, format_name), format_name))

    def get_metric_sql_aggregation_expression(self, metric_name: str, metric_args: list[object], expr: str) -> str:
        if metric_name.endswith("_length") and isinstance(expr, NumberExpression):
            expr = expr.text_sql
        return str(super().get_metric_sql_aggregation_expression(metric_name, metric_args, expr))


class _StandardDataSource(_CorrectedDataSource):
    """Overrides for DuckDB and PostgreSQL, in whose strings a backslash is an ordinary character."""

    def escape_string(self, value: str) -> str:
        return value.replace("'", "''")

    escape_regex = escape_string

    def build_number_cast(self, text_sql: str, format_name: str) -> str:
        return convert_to_decimal(text_sql, format_name, FORMAT_PATTERNS[format_name], is_duckdb=self.type == "duckdb")


class _DuckDBDataSource(_StandardDataSource):
    """Replaces soda-core-duckdb, which pins a DuckDB version that has no build for this Python version."""

    def expr_regexp_like(self, expr: str, regex_pattern: str) -> str:
        return f"regexp_matches(CAST({expr} AS VARCHAR), '{regex_pattern}')"

    def expr_length(self, expr: str) -> str:
        return f"length(CAST({expr} AS VARCHAR))"

    def get_metric_sql_aggregation_expression(self, metric_name: str, metric_args: list[object], expr: str) -> str:
        if metric_name.startswith(("stddev", "var")):
            return f"{metric_name}({expr})"
        if metric_name.startswith("percentile"):
            return f"quantile_disc({expr}, {metric_args[1]})"
        return super().get_metric_sql_aggregation_expression(metric_name, metric_args, expr)


@cache
def _get_data_source_class(source_type: str) -> type[DataSource]:
    if source_type == "duckdb":
        return _DuckDBDataSource
    module = import_module(f"soda.data_sources.{source_type}_data_source")
    soda_class = getattr(module, f"{DataSource.camel_case_data_source_type(source_type)}DataSource")
    overrides = _StandardDataSource if source_type == "postgres" else _CorrectedDataSource
    return type(soda_class.__name__, (overrides, soda_class), {})


class _StandaloneMetric(NumericQueryMetric):  # type: ignore[misc]
    """Has only the attributes that SQL generation reads. Soda's constructor requires a scan."""

    def __init__(self, data_source: DataSource, column_metric: ColumnMetric) -> None:
        self.data_source_scan = SimpleNamespace(data_source=data_source)
        self.name, self.column_name = column_metric.metric, column_metric.column_sql
        self.column = SimpleNamespace(column_name=self.column_name)
        self.metric_args = [self.column_name, column_metric.fraction]
        self.filter = self.aggregation = None
        self.missing_and_valid_cfg = MissingAndValidCfg() if column_metric.column_rules else None
        for key, value in column_metric.column_rules:
            setattr(self.missing_and_valid_cfg, key.replace(" ", "_"), value)


class SodaAdapter:
    """A typed interface to Soda's adapter for one data source."""

    def __init__(self, name: str, source_type: str, properties: Mapping[str, object]) -> None:
        data_source_class = _get_data_source_class(source_type)
        self._data_source = data_source_class(_RaisingLogs(), name, {**properties, "connection_type": source_type})

    def open_connection(self) -> Any:
        """Return a PEP 249 connection, or raise the driver's exception."""
        self._data_source.connect()
        return self._data_source.connection

    def roll_back(self) -> None:
        self._data_source.rollback()

    def close(self) -> None:
        self._data_source.disconnect()

    def generate_metric_sql(self, column_metric: ColumnMetric) -> str:
        """Return the condition on a row for a `_count` metric, and the aggregate expression for any other."""
        return str(_StandaloneMetric(self._data_source, column_metric).get_sql_aggregation_expression())

    def quote_identifier(self, name: str) -> str:
        return str(self._data_source.quote_column(name))

    def quote_string(self, text: str) -> str:
        return str(self._data_source.literal(text))

    def is_same_type(self, expected_type: str, actual_type: str) -> bool:
        return bool(self._data_source.is_same_type_in_schema_check(expected_type, actual_type))

    def build_tables_query(self) -> str:
        return f"SELECT table_schema, table_name FROM {self._data_source.sql_information_schema_tables()}"

    def build_columns_query(self, schema: str, table: str) -> str:
        return (
            f"SELECT column_name, data_type FROM {self._data_source.sql_information_schema_columns()} "
            f"WHERE table_schema = {self.quote_string(schema)} AND table_name = {self.quote_string(table)} "
            f"ORDER BY {self._data_source.get_ordinal_position_name()}"
        )
