"""The output of `--json`."""

import json
from typing import Any

from odp.cli.progress import STATUSES_BY_SEVERITY
from odp.execution.results import AssetResult


def format_json(results: list[AssetResult]) -> str:
    """Over several partitions, an asset has its worst status and the sum of its rows."""
    assets: dict[str, dict[str, Any]] = {}
    for result in results:
        entry = assets.setdefault(result.key, {"status": result.status, "rows": None})
        entry["status"] = min(entry["status"], result.status, key=STATUSES_BY_SEVERITY.index)
        if result.row_count is not None:
            entry["rows"] = (entry["rows"] or 0) + result.row_count
        if result.message:
            entry.setdefault("error", result.message)
    checks = [
        {
            "asset": result.key,
            "file": file,
            "line": check.line,
            "name": check.name,
            "outcome": check.outcome,
            "value": check.value,
        }
        | ({"partition": result.partition_key} if result.partition_key else {})
        | ({"message": check.message} if check.outcome != "pass" and check.message else {})
        for result in results
        for file, check in result.checks
    ]
    return json.dumps({"assets": assets, "checks": checks})
