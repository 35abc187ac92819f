"""Every use of Dagster's private names. Written for Dagster 1.13; `pyproject.toml` bounds the version.

Dagster has no executor that runs steps concurrently in one process, which is what lets them share a DuckDB file,
and no public way to run a job with its own executor without loading the project again.
"""

import contextvars
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import dagster
from antlr4.Recognizer import Recognizer
from dagster._core.definitions.assets.graph.asset_graph import AssetGraph
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.definitions.reconstruct import ReconstructableRepository
from dagster._core.events import EngineEventData
from dagster._core.execution.api import ExecuteRunWithPlanIterable, create_execution_plan, job_execution_iterator
from dagster._core.execution.context_creation_job import (
    PlanExecutionContextManager,
    PlanOrchestrationContextManager,
    orchestration_context_event_generator,
)
from dagster._core.execution.plan.execute_plan import _trigger_hook, dagster_event_sequence_for_step
from dagster._core.execution.plan.instance_concurrency_context import InstanceConcurrencyContext
from dagster._core.execution.retries import RetryMode

from odp.orchestration.event_log_internals import optimize_event_log

# Soda holds ANTLR at 4.11, and Dagster's selection parser would print that on standard output at each use.
Recognizer.checkVersion = lambda _self, _version: None

_POLL_SECONDS = 0.1

# The asset keys and check keys to execute. None selects every check of those assets.
type Subset = tuple[frozenset[Any], frozenset[Any] | None]


def create_asset_graph(specs: Sequence[dagster.AssetSpec]) -> Any:
    """Return a graph to select from. Its assets must seem runnable, or `*key` would leave them out."""
    return AssetGraph.from_assets(
        [dagster.multi_asset(name=f"op_{index}", specs=[spec])(lambda: None) for index, spec in enumerate(specs)]
    )


def report_engine_event(context: Any, message: str, metadata: Mapping[str, str]) -> None:
    context.instance.report_engine_event(message, context.run, EngineEventData(metadata), step_key=context.op_def.name)


@dataclass
class ThreadExecutor(dagster.Executor):
    max_concurrent: int
    # Given the run id and the step keys, returns a context manager that encloses the steps.
    wrap_run: Callable[[str, Sequence[str]], AbstractContextManager[None]]

    def create_definition(self) -> dagster.ExecutorDefinition:
        return dagster.ExecutorDefinition("threads", executor_creation_fn=lambda _: self)

    @property
    def retries(self) -> Any:
        return RetryMode.ENABLED

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[Any]:
        manager = PlanExecutionContextManager(
            job=plan_context.job,
            retry_mode=self.retries,
            execution_plan=execution_plan,
            run_config=plan_context.run_config,
            dagster_run=plan_context.dagster_run,
            instance=plan_context.instance,
            raise_on_error=False,
            output_capture=plan_context.output_capture,
        )
        with (
            self.wrap_run(plan_context.run_id, execution_plan.step_keys_to_execute),
            optimize_event_log(plan_context.instance),
        ):
            yield from ExecuteRunWithPlanIterable(execution_plan, self._execute_steps, manager)

    def _execute_steps(self, job_context: Any, execution_plan: Any) -> Iterator[Any]:
        finished: queue.SimpleQueue[tuple[Any, list[Any]] | BaseException] = queue.SimpleQueue()

        def execute_step(step_context: Any) -> None:
            events: list[Any] = []
            try:
                events.extend(dagster_event_sequence_for_step(step_context))
            except BaseException as error:
                # Dagster converts a step's errors to events, so this one comes from the event log or is an interrupt.
                finished.put(error)
            else:
                finished.put((step_context, events))

        with (
            InstanceConcurrencyContext(job_context.instance, job_context.dagster_run) as pools,
            execution_plan.start(
                self.retries, max_concurrent=self.max_concurrent, instance_concurrency_context=pools
            ) as active,
        ):
            while not _is_complete(active):
                for step in active.get_steps_to_execute():
                    step_context = job_context.for_step(step, active.get_known_state())
                    threading.Thread(
                        target=contextvars.copy_context().run, args=(execute_step, step_context), daemon=True
                    ).start()
                try:
                    outcome = finished.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    outcome = None
                if active.check_for_interrupts():
                    raise dagster.DagsterExecutionInterruptedError
                if isinstance(outcome, BaseException):
                    raise outcome
                if outcome:
                    step_context, events = outcome
                    for event in events:
                        yield event
                        active.handle_event(event)
                    active.verify_complete(job_context, step_context.step.key)
                    yield from _trigger_hook(step_context, events)
                yield from active.plan_events_iterator(job_context)


def execute_job(
    job: dagster.JobDefinition,
    instance: dagster.DagsterInstance,
    run_id: str,
    tags: Mapping[str, str],
    on_log: Callable[[Any], None],
    subset: Subset | None,
    reload_directory: str | None,
) -> Iterator[Any]:
    """Run a job with its own executor, and yield its events. Other processes load odp in `reload_directory`."""
    runnable: Any = InMemoryJob(job)
    if reload_directory:
        runnable = ReconstructableRepository.for_module("odp", "defs", reload_directory).get_reconstructable_job(
            job.name
        )
    selection: dict[str, Any] = {"asset_selection": subset[0], "asset_check_selection": subset[1]} if subset else {}
    if subset:
        runnable = runnable.get_subset(**selection)
    # Dagster would otherwise print each event.
    config = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    tags = {**job.run_tags, **tags}
    plan = create_execution_plan(runnable, config, tags=tags)
    with optimize_event_log(instance):
        run = instance.create_run_for_job(
            runnable.get_definition(),
            plan,
            run_id=run_id,
            run_config=config,
            tags=tags,
            asset_selection=subset[0] if subset else None,
            job_code_origin=runnable.get_python_origin() if reload_directory else None,
        )
        if subset and subset[1] is not None:
            run = run._replace(asset_check_selection=subset[1])
        instance.add_event_listener(run.run_id, on_log)
        manager = PlanOrchestrationContextManager(
            context_event_generator=orchestration_context_event_generator,
            job=runnable,
            execution_plan=plan,
            dagster_run=run,
            instance=instance,
            run_config=config,
            raise_on_error=False,
            executor_defs=None,
            output_capture=None,
        )
        yield from ExecuteRunWithPlanIterable(plan, job_execution_iterator, manager)


def _is_complete(active: Any) -> bool:
    """This is a property in Dagster 1.13.27, which the Celery extra needs, and a method in 1.13.33."""
    return bool(active.is_complete() if callable(active.is_complete) else active.is_complete)
