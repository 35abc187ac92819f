"""Carries an `AssetResult` from a step's process to `odp run`. The event log is the only channel that Celery has."""

from typing import Any

import dagster

from odp.execution.results import AssetResult, deserialize_result, serialize_result
from odp.orchestration.dagster_internals import report_engine_event

SEND_RESULTS_TAG = "odp/send_results"
_PAYLOAD_KEY = "odp/result"


def send_result(context: Any, result: AssetResult) -> None:
    report_engine_event(context, f"{result.key}: {result.status}", {_PAYLOAD_KEY: serialize_result(result)})


class ResultReceiver:
    def __init__(self, instance: dagster.DagsterInstance, run_id: str) -> None:
        self._instance, self._run_id = instance, run_id
        self._cursor: str | None = None
        self._results: dict[str, AssetResult] = {}

    def fetch_result(self, key: str) -> AssetResult | None:
        """Return the result of a finished step, or None if it sent none."""
        # PostgreSQL can commit events out of id order, so an event may be behind the cursor.
        for cursor in (self._cursor, None):
            if key not in self._results:
                self._read_events(cursor)
        return self._results.get(key)

    def _read_events(self, cursor: str | None) -> None:
        page = self._instance.get_records_for_run(self._run_id, cursor, dagster.DagsterEventType.ENGINE_EVENT)
        self._cursor = page.cursor
        for record in page.records:
            if payload := record.event_log_entry.get_dagster_event().engine_event_data.metadata.get(_PAYLOAD_KEY):
                result = deserialize_result(str(payload.value))
                self._results[result.key] = result
