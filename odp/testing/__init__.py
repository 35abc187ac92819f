"""The conformance suite that every catalog must pass, and a helper for testing projects. It needs pytest."""

import pytest

pytest.register_assert_rewrite("odp.testing.conformance", "odp.testing.project")

from odp.testing.conformance import (  # noqa: E402
    CatalogSuite,
    ChecksSuite,
    ConcurrencySuite,
    CrashSuite,
    HarvestSuite,
    PartitionSuite,
    StrategySuite,
    TableSuite,
)
from odp.testing.project import Project  # noqa: E402

__all__ = [
    "CatalogSuite",
    "ChecksSuite",
    "ConcurrencySuite",
    "CrashSuite",
    "HarvestSuite",
    "PartitionSuite",
    "Project",
    "StrategySuite",
    "TableSuite",
]
