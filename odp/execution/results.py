"""The outcome of one asset as plain data, and the interface of those that receive it."""

import json
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Protocol

from pydantic import TypeAdapter

from odp.checks.results import CheckResult, CheckSuiteResult, Sample
from odp.execution.changes import RowChanges
from odp.execution.metadata import redact_names, redact_value
from odp.runtime.secrets import redact_text

if TYPE_CHECKING:
    from odp.execution.profiling import TableProfile
else:
    # That module imports Soda, which a run of unchanged assets does not need. A profile is never serialized.
    TableProfile = Any

type Status = Literal["published", "blocked", "failed", "skipped", "unchanged"]


@dataclass(frozen=True, kw_only=True)
class AssetResult:
    key: str
    partition_key: str | None = None
    status: Status
    # The redacted reason for `failed` or `skipped`.
    message: str = ""
    suite_results: list[CheckSuiteResult] = field(default_factory=list)
    row_count: int | None = None
    changes: RowChanges | None = None
    seconds: float | None = None
    notes: list[str] = field(default_factory=list)
    data_version: str | None = None
    # What the task returned, with the row counts and stats.
    metadata: dict[str, Any] = field(default_factory=dict)
    profile: TableProfile | None = None

    @property
    def is_success(self) -> bool:
        return self.status in ("published", "unchanged")

    @property
    def checks(self) -> list[tuple[str, CheckResult]]:
        """Return each check's file and result."""
        return [(suite.file, check) for suite in self.suite_results for check in suite.results]


class ResultSink(Protocol):
    """Receives the progress of a plan. Any thread may call it."""

    def report_start(self, key: str, partition_key: str | None) -> None: ...

    def report_log(self, key: str, partition_key: str | None, line: str) -> None: ...

    def report_result(self, result: AssetResult) -> None: ...


def format_check_failures(suite_results: list[CheckSuiteResult]) -> list[str]:
    """Return a redacted line for each check that failed or raised an error."""
    return [
        f"{suite.file}:{check.line}: " + redact_text(f"{check.name}: {check.message or f'value {check.value}'}")
        for suite in suite_results
        for check in suite.results
        if check.outcome in ("fail", "error")
    ]


def summarize_result(result: AssetResult) -> AssetResult:
    """Return a copy to print or store: its free text is redacted, and it has no `metadata` or `profile`."""
    changes = result.changes
    return replace(
        result,
        suite_results=[
            replace(suite, results=list(map(_redact_check, suite.results))) for suite in result.suite_results
        ],
        changes=changes and replace(changes, added_columns=list(map(redact_text, changes.added_columns))),
        notes=list(map(redact_text, result.notes)),
        metadata={},
        profile=None,
    )


def _redact_check(check: CheckResult) -> CheckResult:
    sample = check.sample and Sample(redact_names(check.sample.columns), redact_value(check.sample.rows))
    name, threshold, message = map(redact_text, (check.name, check.threshold, check.message))
    return replace(check, name=name, threshold=threshold, message=message, sample=sample)


def serialize_result(result: AssetResult) -> str:
    return json.dumps(asdict(summarize_result(result)))


def deserialize_result(text: str) -> AssetResult:
    return _create_adapter().validate_python(json.loads(text))


@cache
def _create_adapter() -> TypeAdapter[AssetResult]:
    return TypeAdapter(AssetResult)
