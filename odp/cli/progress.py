"""The progress lines and the summary of `odp run` and `odp check`."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from odp.checks.results import CheckResult
from odp.cli.tables import escape_controls, format_count, format_table, is_terminal, measure_width, pad_text
from odp.execution.plan import RunPlan
from odp.execution.results import AssetResult, summarize_result
from odp.runtime.errors import format_list

if TYPE_CHECKING:
    from rich.live import Live

STATUSES_BY_SEVERITY = ("failed", "blocked", "skipped", "published", "unchanged")
_STYLES = {
    **dict.fromkeys(["published", "pass"], "green"),
    **dict.fromkeys(["warn", "skipped"], "yellow"),
    **dict.fromkeys(["blocked", "failed", "fail", "error"], "red"),
    "pending": "cyan",
}

# A status or outcome, which a terminal shows in color, and the rest of the line.
type Line = tuple[str, str]


@contextmanager
def open_progress(stream: TextIO, plan: RunPlan) -> Iterator[Progress]:
    live = None
    if is_terminal(stream):
        from rich.console import Console
        from rich.live import Live

        console = Console(file=stream)
        live = Live(
            "", console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        live.start()
        # A killed process could not show the cursor again.
        console.show_cursor()
    try:
        progress = Progress(stream, plan, live)
        progress.print_lines(*(("", note) for note in plan.notes))
        yield progress
    finally:
        if live:
            live.stop()


class Progress:
    """A result sink that prints a line for each asset and, on a terminal, a status line with the running assets."""

    def __init__(self, stream: TextIO, plan: RunPlan, live: Live | None) -> None:
        self._stream, self._live, self._checks_only = stream, live, plan.options.checks_only
        labels = [
            _format_label(key, run.partition.key if run.partition else None) for run in plan.runs for key in run.keys
        ]
        self._total_count, self._label_width = len(labels), max(map(measure_width, labels))
        self._finished_count = 0
        self._running_labels: dict[str, None] = {}
        self._lock = threading.Lock()

    def print_lines(self, *lines: Line) -> None:
        with self._lock:
            if not self._live:
                self._stream.write("".join(f"{status}{text}\n" for status, text in lines))
                self._stream.flush()
                return
            from rich.text import Text

            labels = ", ".join(list(self._running_labels))
            status_line = f"[{self._finished_count}/{self._total_count}] {labels}" if labels else ""
            self._live.update(Text(status_line, no_wrap=True, overflow="ellipsis"), refresh=not lines)
            for status, text in lines:
                self._live.console.print(Text.assemble((status, _STYLES.get(status.strip(), "")), text), soft_wrap=True)

    def report_start(self, key: str, partition_key: str | None) -> None:
        self._running_labels[_format_label(key, partition_key)] = None
        self.print_lines()

    def report_log(self, key: str, partition_key: str | None, line: str) -> None:
        self.print_lines(("", f"{'':10} {_format_label(key, partition_key)} | {escape_controls(line)}"))

    def report_result(self, result: AssetResult) -> None:
        result, label = summarize_result(result), _format_label(result.key, result.partition_key)
        self._running_labels.pop(label, None)
        self._finished_count += 1
        status: str = result.status
        if self._checks_only and (outcomes := [check.outcome for _, check in result.checks]):
            status = min(outcomes, key=["error", "fail", "warn", "pending", "pass"].index)
        rows = "" if result.row_count is None else format_count(result.row_count, "row")
        seconds = "" if result.seconds is None else f"{result.seconds:.2f} s"
        details = "; ".join(filter(None, [_format_changes(result), _format_check_counts([result])]))
        text = f" {pad_text(label, self._label_width)}  {rows:>14}  {seconds:>8}  {details}"
        self.print_lines((f"{status:<10}", text.rstrip()))
        if self._live:
            self.print_lines()

    def print_summary(self, results: list[AssetResult], seconds: float) -> None:
        """Print the notes, errors and totals of `results`, which `summarize_result` has redacted."""
        for result in results:
            if lines := _format_details(result):
                self.print_lines(("", ""), *lines)
        counts = Counter[str](() if self._checks_only else (result.status for result in results))
        assets = ", ".join(f"{counts[status]} {status}" for status in STATUSES_BY_SEVERITY if counts[status])
        if row_count := sum(result.row_count or 0 for result in results if result.status == "published"):
            assets += f" ({format_count(row_count, 'row')})"
        totals = "; ".join(filter(None, [assets, _format_check_counts(results), f"{seconds:.1f} s"]))
        self.print_lines(("", ""), ("", totals))


def _format_label(key: str, partition_key: str | None) -> str:
    return f"{key} [{partition_key}]" if partition_key else key


def _format_details(result: AssetResult) -> list[Line]:
    label = _format_label(result.key, result.partition_key)
    lines = [("note ", f" {label}: {escape_controls(note)}") for note in result.notes]
    if result.message:
        first_line, *other_lines = escape_controls(result.message).split("\n")
        lines += [(f"{result.status:<5}", f" {label}: {first_line}"), *(("", f"      {line}") for line in other_lines)]
    for file, check in result.checks:
        if check.outcome in ("warn", "fail", "error"):
            lines.append((f"{check.outcome:<5}", f" {file}:{check.line}: {label}: {escape_controls(check.name)}"))
            lines += [("", f"      {line}") for line in _format_check(check)]
    return lines


def _format_check(check: CheckResult) -> list[str]:
    threshold = "" if check.threshold in check.name else check.threshold
    if threshold[:1] in tuple("<>=!bn"):
        threshold = f"needs {threshold}"
    parts = [f"value {check.value}" if check.value is not None else "", threshold, check.message]
    lines = escape_controls("; ".join(filter(None, parts))).splitlines()
    return lines + (format_table(check.sample.columns, check.sample.rows) if check.sample else [])


def _format_changes(result: AssetResult) -> str:
    if not (changes := result.changes):
        return ""
    text = f"{changes.added:,} added, {changes.updated:,} updated, {changes.removed:,} removed"
    if names := changes.added_columns:
        text += f"; added column{'s' * (len(names) > 1)} {escape_controls(format_list(names, 10))}"
    return text


def _format_check_counts(results: list[AssetResult]) -> str:
    counts = Counter[str](check.outcome for result in results for _, check in result.checks)
    parts = [f"{counts[name]} {name}" for name in ("fail", "error", "warn", "pending", "pass") if counts[name]]
    return f"checks: {', '.join(parts)}" if parts else ""
