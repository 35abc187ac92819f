"""Compiles and evaluates one check file."""

from collections.abc import Mapping
from contextlib import closing

from odp.checks.evaluation import evaluate_checks
from odp.checks.history import MetricHistory
from odp.checks.models import DataSource, Suite
from odp.checks.reader import TableReader
from odp.checks.results import CheckSuiteResult
from odp.checks.sodacl.compiler import compile_suite
from odp.checks.sources import CheckContext
from odp.runtime import templates


def run_suite(
    suite: Suite,
    data_sources: Mapping[str, DataSource],
    check_context: CheckContext,
    lookup: templates.Lookup,
    history: MetricHistory,
    default_samples_limit: int,
) -> CheckSuiteResult:
    with closing(TableReader({**data_sources, suite.source.name: suite.source}, check_context)) as reader:
        plans = compile_suite(suite, reader, lookup, default_samples_limit)
        results = evaluate_checks(plans, reader, history)
    return CheckSuiteResult(suite.name, suite.path, suite.entry.blocking, results)
