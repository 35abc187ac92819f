"""The pipeline for one asset: run its task, stage the output, check it, then commit or roll back."""

import random
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import duckdb

from odp.catalogs.base import Conflict, Draft
from odp.checks.results import CheckSuiteResult
from odp.checks.sources import TransactionAbortedError
from odp.execution import staging
from odp.execution.asset_checks import create_check_context, get_health_results, run_suites
from odp.execution.attempt import Attempt, RunContext, start_attempt
from odp.execution.fingerprints import Fingerprint, compute_fingerprint, is_unchanged
from odp.execution.metadata import collect_metadata, collect_notes, unwrap_value
from odp.execution.nested_tables import list_nested_tables
from odp.execution.profiling import TableProfile, profile_table
from odp.execution.publications import create_publication
from odp.execution.results import AssetResult, Status
from odp.execution.row_staging import RowWrite, stage_rows, validate_script
from odp.execution.staging import StagedOutput
from odp.execution.stored_state import open_draft, read_state
from odp.runtime.errors import OdpError
from odp.sql.errors import format_error
from odp.sql.identifiers import find_name
from odp.state.asset_state import AssetState, MetricSeries
from odp.state.models import PartitionRecord
from odp.storage.cache import compute_hash
from odp.storage.files import list_files
from odp.tasks import frames, user_code
from odp.tasks.base import ExternalLoad, File, Rows, Script

MAX_WRITE_ATTEMPTS = 200
MAX_RECORDED_COMMITS = 20

type TaskOutput = Rows | Script | File | ExternalLoad | Mapping[str, Any] | None


@dataclass(frozen=True)
class _CheckedOutput:
    """Staged output that has passed its blocking checks."""

    output: TaskOutput
    staged: StagedOutput
    suite_results: list[CheckSuiteResult]
    metric_series: MetricSeries
    profile: TableProfile | None
    # The partition's record from before staging, which deletes it if it recreates the table.
    previous: PartitionRecord


def publish_asset(context: RunContext) -> AssetResult:
    project, catalog, asset = context.project, context.catalog, context.asset
    if message := _find_blocked_parent(context):
        return create_result(context, "skipped", message=message)
    for _ in range(MAX_WRITE_ATTEMPTS):
        with start_attempt(context) as attempt:
            fingerprint = compute_fingerprint(project, catalog, asset, context.values)
            if context.only_changed and is_unchanged(project, catalog, asset, attempt.partition_key, fingerprint):
                return _retry_in_draft(attempt, lambda draft: _check_published(attempt, draft, "unchanged"))
            if result := _build_asset(attempt, fingerprint):
                return result
        context.log("A concurrent run published this asset. Restarting from its current inputs and checkpoint.")
    raise OdpError(f"concurrent runs published this asset {MAX_WRITE_ATTEMPTS} times. Run fewer at once.")


def check_published_asset(context: RunContext) -> AssetResult:
    with start_attempt(context, checks_only=True) as attempt:
        return _retry_in_draft(attempt, lambda draft: _check_published(attempt, draft, "unchanged"))


def create_result(
    context: RunContext, status: Status, suite_results: Sequence[CheckSuiteResult] = (), *, message: str = ""
) -> AssetResult:
    return AssetResult(
        key=context.asset.key,
        partition_key=context.partition.key if context.partition else None,
        status=status,
        message=message,
        suite_results=list(suite_results),
    )


def _add_output(
    result: AssetResult, staged: StagedOutput, profile: TableProfile | None, version: str | None
) -> AssetResult:
    metadata = collect_metadata(staged, profile)
    row_count = unwrap_value(metadata.get("row_count"))
    return replace(
        result,
        row_count=row_count if isinstance(row_count, int) else None,
        changes=staged.changes,
        notes=collect_notes(staged, profile),
        data_version=version,
        metadata=metadata,
        profile=profile,
    )


def _find_blocked_parent(context: RunContext) -> str | None:
    """Return an error message if a parent that odp cannot stage has failed a blocking check."""
    for parent in context.project.list_parents(context.asset):
        if parent.io.has_side_effects and parent.suites:
            state = read_state(context.catalog, parent)
            partition = context.partition if parent.partitioning == context.asset.partitioning else None
            for key in [partition.key] if partition else state.get_partition_keys():
                if state.get_partition(key).is_blocking:
                    return (
                        f"upstream asset {parent.key} failed a blocking check. Fix its data, then run: "
                        f"odp run {parent.key}{f' --partition {key}' if key else ''}"
                    )
    return None


def _read_parent_versions(context: RunContext) -> list[str | None]:
    return [
        read_state(context.catalog, parent).table.data_version for parent in context.project.list_parents(context.asset)
    ]


def _build_asset(attempt: Attempt, fingerprint: Fingerprint | None) -> AssetResult | None:
    """Run the task and publish its output. Return None if a concurrent run has made that output stale."""
    context, asset, step = attempt.context, attempt.context.asset, attempt.task._step
    state = read_state(context.catalog, asset)
    if attempt.get_commit_id(context.values.run_id) in state.table.commits:
        return _retry_in_draft(attempt, lambda draft: _check_published(attempt, draft, "published"))
    checkpoint = state.get_checkpoint(attempt.partition_key)
    initial_publication = state.get_partition(attempt.partition_key).publication
    parent_versions = _read_parent_versions(context)
    # A checkpoint is invalid without the rows before it, and someone may have dropped the table.
    is_dropped = bool(checkpoint) and not asset.io.has_side_effects and not context.catalog.has_tables(attempt.tables)
    step.checkpoint = {} if step.full_refresh or is_dropped else checkpoint
    step.write_settings = state.table.write_settings
    if asset.io.has_side_effects and any(suite.entry.blocking for suite in asset.suites):
        _retry_in_draft(attempt, lambda draft: _commit_blocking_flag(attempt, draft, is_blocking=True))
    output = _run_task(attempt)
    if any(result is not True for result in step.health.values()):
        return create_result(context, "blocked", get_health_results(attempt))

    def is_stale(state: AssetState) -> bool:
        has_checkpoint = isinstance(output, Rows) and output.checkpoint is not None
        if has_checkpoint and state.get_checkpoint(attempt.partition_key) != checkpoint:
            return True
        publication = state.get_partition(attempt.partition_key).publication
        if not publication or publication == initial_publication or not _is_overwrite(attempt, output):
            return False
        return publication.start_time > attempt.start_time or _read_parent_versions(context) != parent_versions

    def publish_output(draft: Draft) -> AssetResult | _CheckedOutput | None:
        state = AssetState(draft.state)
        if _is_committed(attempt, output, state):
            return _check_published(attempt, draft, "published")
        return None if is_stale(state) else _publish_output(attempt, draft, output, fingerprint)

    outcome = _retry_in_draft(attempt, publish_output)
    if isinstance(outcome, _CheckedOutput):
        return _retry_in_draft(attempt, lambda draft: _commit_output(attempt, draft, outcome, fingerprint))
    return outcome


def _is_overwrite(attempt: Attempt, output: TaskOutput) -> bool:
    """Return whether publishing `output` can replace stored data with values that the task read earlier."""
    if isinstance(output, Rows):
        return attempt.get_writing(output).strategy != "append" or bool(attempt.partition)
    return isinstance(output, File)


def _run_task(attempt: Attempt) -> TaskOutput:
    with user_code.wrap_user_errors():
        output = attempt.task.run()
        if frames.is_frame(output) or isinstance(output, list):
            output = Rows(output)
        if isinstance(output, Rows) and (frames.is_frame(output.data) or isinstance(output.data, list)):
            output.data, output.is_stable = (
                frames.materialize_frame(output.data, attempt.task._step.get_temporary_directory),
                True,
            )
    if not isinstance(output, Rows | Script | File | ExternalLoad | Mapping | None):
        raise OdpError(f"the task returned {type(output).__name__}. Return a dict of metadata, Rows or a frame.")
    if isinstance(output, Rows) and not attempt.task.get_table(attempt.context.asset.key):
        raise OdpError("the task returned rows, and has no table. Make it a subclass of odp.TableTask.")
    return output


def _retry_in_draft[R](attempt: Attempt, function: Callable[[Draft], R]) -> R:
    context, asset = attempt.context, attempt.context.asset
    tables = [] if asset.io.has_side_effects and not asset.io.sql else attempt.tables
    conflict_count = abort_count = 0
    while True:
        try:
            with open_draft(context.catalog, asset, {table.schema for table in tables}) as draft:
                draft.needs_recovery = bool(asset.suites or asset.entry.stats or asset.entry.charts)
                draft.open(table for parent in context.project.list_parents(asset) for table in parent.tables)
                return function(draft)
        except TransactionAbortedError as error:
            if (abort_count := abort_count + 1) == MAX_WRITE_ATTEMPTS:
                raise OdpError(f"SQL errors aborted the transaction {abort_count} times. The last: {error}") from error
        except Conflict as error:
            if (conflict_count := conflict_count + 1) == MAX_WRITE_ATTEMPTS:
                raise OdpError(
                    f"the commit conflicted with other writers {conflict_count} times. Run fewer at once."
                ) from error
            time.sleep(random.uniform(0, min(0.01 * 2**conflict_count, 2)))


def _is_committed(attempt: Attempt, output: TaskOutput, state: AssetState) -> bool:
    """Return whether this run, or for a non-idempotent append the run that it re-executes, has already committed."""
    context, commits = attempt.context, state.table.commits
    is_non_idempotent_append = (
        isinstance(output, Rows)
        and attempt.get_writing(output).strategy == "append"
        and not (output.increment_source or attempt.partition or context.refresh == "requested")
    )
    run_ids = [context.values.run_id, *[context.root_run_id] * is_non_idempotent_append]
    return any(attempt.get_commit_id(run_id) in commits for run_id in run_ids)


def _publish_output(
    attempt: Attempt, draft: Draft, output: TaskOutput, fingerprint: Fingerprint | None
) -> AssetResult | _CheckedOutput:
    """Stage, check and commit `output`. A `_CheckedOutput` is a directory, to be committed in a new draft."""
    context, state = attempt.context, AssetState(draft.state)
    previous = state.get_partition(attempt.partition_key)
    staged = _stage_output(attempt, draft, output)
    soda_results, metric_series = run_suites(attempt, draft, staged)
    suite_results = [*get_health_results(attempt), *soda_results]
    if any(result.blocks for result in suite_results):
        if isinstance(output, ExternalLoad):
            # The destination has the rows whatever the checks say, so the record of its load is kept.
            draft.commit("script")
        return create_result(context, "blocked", suite_results)
    profile = _profile_output(attempt, draft, staged)
    checked = _CheckedOutput(output, staged, suite_results, metric_series, profile, previous)
    if staged.file and staging.reserve_output_files(staged.file, state, context.project.settings):
        # The file names are committed before the files move, so that a crash leaves none that odp does not own.
        draft.commit("script")
        return checked
    return _commit_output(attempt, draft, checked, fingerprint)


def _commit_output(
    attempt: Attempt, draft: Draft, checked: _CheckedOutput, fingerprint: Fingerprint | None
) -> AssetResult:
    context, state, staged, profile = attempt.context, AssetState(draft.state), checked.staged, checked.profile
    if staged.file:
        staging.publish_file(staged.file, state, context.project.settings)
    state.set_metric_series(checked.metric_series)
    if profile:
        state.update_table(columns=profile.columns, example=profile.followed)
    data_version = _record_commit(attempt, state, checked.previous, checked.output, staged, fingerprint)
    result = _add_output(create_result(context, "published", checked.suite_results), staged, profile, data_version)
    publication = create_publication(result.metadata, attempt.partition, attempt.start_time)
    state.update_partition(attempt.partition_key, publication=publication)
    draft.commit(staged.write_kind)
    return result


def _stage_output(attempt: Attempt, draft: Draft, output: TaskOutput) -> StagedOutput:
    context, state = attempt.context, AssetState(draft.state)
    if isinstance(output, Rows):
        writing = attempt.get_writing(output)
        write = RowWrite(draft, context.asset, attempt.tables[0], output, writing, attempt.partition, context.refresh)
        draft.discard_view(write.table)
        try:
            return stage_rows(write)
        except duckdb.Error as error:
            is_external = isinstance(error, duckdb.TransactionException | duckdb.InterruptException)
            if not output.recover or is_external or draft.is_outdated():
                raise
            output.recover(error)
            raise TransactionAbortedError(format_error(error)) from error
    if isinstance(output, Script):
        validate_script(context.asset, state, draft, context.refresh)
    load = output if isinstance(output, ExternalLoad) else None
    state.set_checkpoint(attempt.partition_key, load.checkpoint if load else {})
    state.update_table(write_settings=load and load.write_settings)
    if isinstance(output, Script):
        return staging.stage_script(draft, output, attempt.tables)
    if isinstance(output, File):
        return staging.stage_file(draft, context.asset, output, attempt.task._step, attempt.cleanup)
    staged = staging.describe_tables(draft, attempt.tables, None, None)
    staged.metadata = dict((output.metadata if isinstance(output, ExternalLoad) else output) or {})
    return staged


def _profile_output(attempt: Attempt, draft: Draft, staged: StagedOutput) -> TableProfile | None:
    """Return what the UI shows of the staged rows, and store the descriptions as comments."""
    if not (staged.select and staged.columns):
        return None
    context, entry = attempt.context, attempt.context.asset.entry
    check_context = create_check_context(attempt, draft, staged, {})
    profile = profile_table(
        context.project, context.catalog, draft, check_context, context.asset, staged.select, staged.columns
    )
    if staged.tables[0] in draft.written:
        comments = {
            column: text
            for name, text in entry.column_descriptions.items()
            if (column := find_name(name, staged.columns))
        }
        draft.describe(staged.tables[0], entry.description, comments)
    return profile


def _record_commit(
    attempt: Attempt,
    state: AssetState,
    previous: PartitionRecord,
    output: TaskOutput,
    staged: StagedOutput,
    fingerprint: Fingerprint | None,
) -> str:
    """Update the state for this commit, and return the partition's data version."""
    context, table = attempt.context, state.table
    data_version = uuid.uuid4().hex
    if isinstance(output, Rows) and output.data is None and output.increment_source:
        is_idle = not (output.files and output.files.moves) and not (staged.changes and staged.changes.removed)
        data_version = (is_idle and previous.data_version) or data_version
    elif fingerprint and staged.write_kind in ("replace", "file"):
        data_version = fingerprint.value
        if fingerprint.matches_record(previous) and previous.data_version:
            data_version = previous.data_version
        elif fingerprint.change_times:
            data_version = compute_hash(fingerprint.value, fingerprint.change_times)
    output_file = []
    if staged.file and fingerprint:
        output_file = [
            staged.file.uri,
            *(file.version for file in list_files(staged.file.uri, context.project.settings)),
        ]
    state.update_partition(
        attempt.partition_key,
        data_version=data_version,
        fingerprint=fingerprint and fingerprint.value,
        change_times=fingerprint and fingerprint.change_times,
        write_kind=staged.write_kind,
        output_file=output_file,
        is_blocking=False,
    )
    table_version = table.data_version
    if data_version != previous.data_version:
        table_version = compute_hash(table_version, data_version) if attempt.partition else data_version
    commits = [*table.commits, *map(attempt.get_commit_id, (context.root_run_id, context.values.run_id))]
    state.update_table(data_version=table_version, commits=list(dict.fromkeys(commits))[-MAX_RECORDED_COMMITS:])
    return data_version


def _commit_blocking_flag(attempt: Attempt, draft: Draft, *, is_blocking: bool) -> None:
    state = AssetState(draft.state)
    if state.get_partition(attempt.partition_key).is_blocking != is_blocking:
        state.update_partition(attempt.partition_key, is_blocking=is_blocking)
        draft.commit("script")


def _check_published(attempt: Attempt, draft: Draft, status: Status) -> AssetResult:
    asset, tables = attempt.context.asset, attempt.tables
    if tables and asset.io.has_nested_tables:
        tables += list_nested_tables(draft, tables[0])
    staged = staging.describe_tables(draft, tables, attempt.partition, attempt.get_writing())
    if uri := attempt.task.get_published_uri():
        staging.attach_published_file(staged, draft, asset, uri, attempt.task._step)
    suite_results, _ = run_suites(attempt, draft, staged)
    is_blocked = any(result.blocks for result in suite_results)
    if asset.io.has_side_effects and (attempt.partition or not asset.partitioning):
        _commit_blocking_flag(attempt, draft, is_blocking=is_blocked)
    if is_blocked:
        return create_result(attempt.context, "blocked", suite_results)
    data_version = AssetState(draft.state).get_partition(attempt.partition_key).data_version
    return _add_output(create_result(attempt.context, status, suite_results), staged, None, data_version)
