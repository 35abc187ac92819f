"""Executes one asset with its retries and webhook events. Every expected outcome is returned as an `AssetResult`."""

import time
import traceback
from collections.abc import Callable, Collection
from dataclasses import replace

import duckdb

from odp.config.workflow import Retries
from odp.execution.attempt import RunContext
from odp.execution.pipeline import check_published_asset, create_result, publish_asset
from odp.execution.results import AssetResult, format_check_failures
from odp.execution.webhook import EventType, WebhookEvent, post_event
from odp.runtime.errors import OdpError
from odp.runtime.secrets import redact_text
from odp.runtime.streams import redact_output
from odp.sql import engine


def execute_asset(context: RunContext) -> AssetResult:
    """Run the asset's task, then stage, check and commit its output."""
    if context.asset.partitioning and not context.partition:
        message = "it is partitioned, and the run has no single partition key. Launch one run for each partition."
        return _notify_webhook(context, create_result(context, "failed", message=message))
    return _notify_webhook(context, _run_with_retries(context, publish_asset))


def check_asset(context: RunContext, suite_names: Collection[str] | None = None) -> AssetResult:
    """Run the checks on the published data, and report those in `suite_names`; by default, all."""
    result = _run_with_retries(context, check_published_asset)
    if result.status != "failed":
        suites = [suite for suite in result.suite_results if suite_names is None or suite.name in suite_names]
        result = create_result(context, "blocked" if any(suite.blocks for suite in suites) else "unchanged", suites)
    return _notify_webhook(context, result)


def compute_retry_delay(retries: Retries, retry_index: int) -> float:
    """Return the seconds to wait before a retry. The first has `retry_index` 0."""
    factor: int = {"exponential": 2**retry_index, "linear": retry_index + 1, "none": 1}[retries.backoff]
    return retries.delay * factor


def format_step_error(error: Exception) -> str:
    """Return the redacted message of `error`, with a traceback only if its type is unexpected."""
    match error:
        case OdpError():
            message = str(error)
        case duckdb.Error():
            message = engine.format_error(error)
        case OSError():
            message = f"{type(error).__name__}: {error}"
        case _:
            message = "".join(traceback.format_exception(error, limit=-4, chain=False)).strip()
    return redact_text(message)


def _run_with_retries(context: RunContext, run_pipeline: Callable[[RunContext], AssetResult]) -> AssetResult:
    retries, retry_index = context.asset.entry.retries, 0
    while True:
        start_time = time.perf_counter()
        try:
            with context.project.settings.scope.activate_project(), redact_output():
                result = run_pipeline(context)
        except Exception as error:
            message = format_step_error(error)
            if not retries or retry_index >= retries.max_retries or isinstance(error, duckdb.InterruptException):
                return create_result(context, "failed", message=message)
        else:
            return replace(result, seconds=round(time.perf_counter() - start_time, 3)) if result.is_success else result
        delay = compute_retry_delay(retries, retry_index)
        retry_index += 1
        context.log(f"Attempt {retry_index} failed; retrying in {delay:g} s: {message}")
        time.sleep(delay)


def _notify_webhook(context: RunContext, result: AssetResult) -> AssetResult:
    event_type: EventType = "step_failed" if result.status == "failed" else "check_failed"
    lines = [result.message] if result.status == "failed" else format_check_failures(result.suite_results)
    if lines:
        partition = context.values.partition
        event = WebhookEvent(
            event_type=event_type,
            asset_key=result.key,
            message="\n".join(lines),
            job_name=context.job_name,
            partition_key=partition.key if partition else None,
            run_id=context.values.run_id,
        )
        post_event(context.project.settings, event, context.log)
    return result
