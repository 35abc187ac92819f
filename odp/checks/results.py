"""The results of checks."""

from dataclasses import dataclass, field
from typing import Literal

type Outcome = Literal["pass", "warn", "fail", "error", "pending"]


@dataclass(frozen=True)
class Sample:
    columns: list[str]
    rows: list[list[str | None]]


@dataclass
class CheckResult:
    line: int
    name: str
    outcome: Outcome
    value: float | int | None = None
    threshold: str = ""
    message: str = ""
    sample: Sample | None = None


@dataclass
class CheckSuiteResult:
    """The results of one asset check: a SodaCL file, or a Python health check."""

    name: str
    file: str
    blocking: bool
    results: list[CheckResult] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return not self.results or any(result.outcome in ("fail", "error") for result in self.results)

    @property
    def warned(self) -> bool:
        return any(result.outcome == "warn" for result in self.results)

    @property
    def blocks(self) -> bool:
        return self.blocking and self.failed
