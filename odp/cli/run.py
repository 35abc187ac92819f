"""`odp run`, `odp check` and `odp worker`."""

import functools
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, TextIO

from odp.cli.inspect import find_asset, load_project
from odp.cli.json_output import format_json
from odp.cli.progress import open_progress
from odp.compiler.manifest import Manifest
from odp.execution.plan import RunOptions, RunPlan, create_run_plan
from odp.execution.results import AssetResult, ResultSink, summarize_result
from odp.execution.scheduler import RunExecutor, execute_plan
from odp.orchestration import partitions
from odp.runtime.errors import InvalidCommand, OdpError
from odp.tasks.base import Writing


def run_assets(arguments: Namespace) -> int:
    results = execute_command(
        arguments, changed=arguments.changed, full_refresh=arguments.full_refresh, accept=arguments.accept
    )
    return int(not all(result.is_success for result in results))


def check_assets(arguments: Namespace) -> int:
    if arguments.suggest:
        return _write_suggested_checks(load_project(arguments), arguments.suggest)
    results = execute_command(arguments, checks_only=True)
    outcomes = {check.outcome for result in results for _, check in result.checks}
    return int(bool(outcomes & {"fail", "error"}) or not all(result.is_success for result in results))


@contextmanager
def _open_progress_stream(arguments: Namespace) -> Iterator[TextIO]:
    """Yield the stream for progress. With --json, all other output, a child process's too, goes to standard error."""
    if not arguments.json:
        yield sys.stdout
        return
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield sys.stderr
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def execute_command(arguments: Namespace, **flags: Any) -> list[AssetResult]:
    start_time = time.perf_counter()
    with _open_progress_stream(arguments) as stream:
        manifest = load_project(arguments)
        options = RunOptions(
            arguments.selection, arguments.job, arguments.partition, arguments.first, arguments.last, **flags
        )
        plan = create_run_plan(manifest, options, partitions)
        with ExitStack() as stack:
            stack.callback(manifest.project.settings.scope.cache.write_file)
            stack.callback(manifest.catalog.release_locks)
            progress = stack.enter_context(open_progress(stream, plan))
            execute_run = _create_dagster_executor(manifest, plan, [progress], stack)
            results = list(map(summarize_result, execute_plan(manifest, plan, execute_run, [progress])))
        progress.print_summary(results, time.perf_counter() - start_time)
    if arguments.json:
        print(format_json(results))
    return results


def _create_dagster_executor(
    manifest: Manifest, plan: RunPlan, sinks: Sequence[ResultSink], stack: ExitStack
) -> RunExecutor:
    """Dagster is imported by the first run, so a plan whose assets are all unchanged does not import it."""

    @functools.cache
    def create_runner() -> RunExecutor:
        from odp.orchestration.runner import DagsterRunner, open_instance

        instance = stack.enter_context(open_instance(manifest.project.settings))
        return DagsterRunner(manifest, plan, instance, sinks).execute_run

    return lambda run: create_runner()(run)


def _write_suggested_checks(manifest: Manifest, key: str) -> int:
    from odp.checks.suggestions import suggest_checks

    asset, settings = find_asset(manifest, key), manifest.project.settings
    if not asset.table:
        raise InvalidCommand(f"{key} is not a table, so there is nothing to profile.")
    with manifest.catalog.open_reader() as draft:
        if not (columns := draft.columns(asset.table)):
            raise OdpError(f"the table {asset.table} does not exist yet. First: odp run {key}")
        writing = asset.task if isinstance(asset.task, Writing) else Writing()
        # Several rows share a `delete_insert` key.
        unique_key = writing.unique_key if writing.strategy != "delete_insert" else []
        text = suggest_checks(draft.connection, asset.table, columns, unique_key, is_incremental=writing.is_incremental)
    directories = settings.list_check_directories()
    directories[0].mkdir(parents=True, exist_ok=True)
    stem = key.rpartition("/")[2]
    names = (f"{stem}{f'_{number}' if number > 1 else ''}.yml" for number in range(1, 1000))
    path = next(directories[0] / name for name in names if not any((parent / name).exists() for parent in directories))
    path.write_text(text, encoding="utf-8")
    print(f"Wrote {settings.format_path(path)}. To use it, add this under soda_checks in {asset.location.file}:\n")
    print(f"  - asset_key: {key}\n    check_file_path: {path.name}")
    return 0


def start_worker(arguments: Namespace) -> None:
    from odp.orchestration.worker import run_worker

    run_worker(load_project(arguments).project.settings, arguments.concurrency, arguments.name)
