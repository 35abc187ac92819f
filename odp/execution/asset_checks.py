"""Runs an asset's checks on its staged or published tables."""

from collections.abc import Mapping

from odp.catalogs.base import Columns, Conflict, Draft
from odp.checks.history import MetricHistory
from odp.checks.results import CheckResult, CheckSuiteResult
from odp.checks.runner import run_suite
from odp.checks.sources import CheckContext
from odp.execution.attempt import Attempt
from odp.execution.staging import StagedOutput
from odp.sql.identifiers import TableId
from odp.state.asset_state import AssetState, MetricSeries


def create_check_context(
    attempt: Attempt, draft: Draft, staged: StagedOutput, views: Mapping[TableId, str]
) -> CheckContext:
    def get_columns(table: TableId) -> Columns | None:
        return staged.columns if staged.columns and table == staged.tables[0] else draft.columns(table)

    draft.create_savepoint()
    own_tables = staged.tables or [TableId.from_parts(attempt.context.asset.key.split("/"))]
    return CheckContext(
        draft.connection,
        get_columns,
        draft.tables,
        own_tables,
        {**staged.views, **views},
        attempt.fatal_queries,
        draft.recover_writes,
    )


def run_suites(attempt: Attempt, draft: Draft, staged: StagedOutput) -> tuple[list[CheckSuiteResult], MetricSeries]:
    """Return each check file's results, and the check history to store if the data is published."""
    context, project = attempt.context, attempt.context.project
    series, results, histories = AssetState(draft.state).get_metric_series(), [], []
    for suite in context.asset.suites:
        partition = attempt.partition if suite.entry.scope == "partition" else None
        partition_key, window_start = (partition.key, partition.start) if partition else ("", None)
        # The whole table is not comparable with the measurements of its partitions.
        has_baselines = bool(partition) or not context.asset.partitioning or suite.entry.scope == "table"
        history = MetricHistory(
            series if has_baselines else {}, partition_key, window_start, resets_baselines=context.accept
        )
        check_context = create_check_context(attempt, draft, staged, staged.partition_views if partition else {})
        samples_limit = project.settings.soda.samples_limit
        results.append(run_suite(suite, project.sources, check_context, context.values, history, samples_limit))
        histories.append(history)
    if any(result.failed for result in results) and draft.is_outdated():
        raise Conflict
    for history in histories:
        history.save_measurements()
    return results, series


def get_health_results(attempt: Attempt) -> list[CheckSuiteResult]:
    location, suite_results = attempt.context.asset.node.get_location("params", "health_checks"), []
    for name, outcome in attempt.task._step.health.items():
        if isinstance(outcome, str):
            result = CheckResult(location.line, name, "error", message=outcome)
        else:
            result = CheckResult(location.line, name, "pass" if outcome else "fail")
        suite_results.append(CheckSuiteResult(name, location.file, True, [result]))
    return suite_results
