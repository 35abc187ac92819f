from dataclasses import replace

import pytest

from odp.checks.results import CheckResult, CheckSuiteResult, Sample
from odp.config.workflow import Retries
from odp.execution.changes import RowChanges
from odp.execution.results import AssetResult, deserialize_result, serialize_result
from odp.execution.runner import compute_retry_delay


@pytest.mark.parametrize(
    ("backoff", "expected"), [("exponential", [3, 6, 12, 24]), ("linear", [3, 6, 9, 12]), ("none", [3, 3, 3, 3])]
)
def test_retry_delays(backoff, expected):
    retries = Retries(max_retries=4, delay=3, backoff=backoff)

    assert [compute_retry_delay(retries, index) for index in range(4)] == expected


def test_result_survives_serialization_without_its_metadata():
    checks = [
        CheckResult(2, "max(n) < 1", "fail", 2**60 + 1, "< 1", sample=Sample(["n", "text"], [["1", None]])),
        CheckResult(3, "avg(n) < 1", "warn", float("inf")),
    ]
    result = AssetResult(
        key="raw/t",
        partition_key="a",
        status="published",
        suite_results=[CheckSuiteResult("t", "t.yml", False, checks)],
        row_count=1,
        changes=RowChanges(1, 0, 0, ["n"]),
    )

    assert deserialize_result(serialize_result(replace(result, metadata={"value": object()}))) == result
