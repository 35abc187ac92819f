"""The keys that each kind of check accepts."""

from collections.abc import Mapping
from typing import Any

from odp.checks.sodacl.column_rules import COLUMN_RULE_KEYS
from odp.checks.sodacl.grammar import CheckKind, get_sql_role
from odp.runtime.errors import OdpError, format_suggestion

_COMMON_KEYS = ("name", "identity", "attributes", "samples limit", "samples columns", "collect failed rows", "column")
_KEYS_BY_KIND: dict[CheckKind, tuple[str, ...]] = {
    "metric": ("warn", "fail", "filter", *COLUMN_RULE_KEYS),
    "query": ("warn", "fail"),
    "freshness": ("warn", "fail", "filter"),
    "reference": ("filter",),
    "row counts": (),
    "failed rows": ("warn", "fail", "fail condition", "fail query", "filter"),
    "schema": ("warn", "fail"),
    "group by": ("query", "fields", "checks", "group_limit"),
    "group evolution": ("query", "warn", "fail"),
}


def validate_options(kind: CheckKind, options: Mapping[str, Any], *extra_keys: str) -> None:
    """Raise `OdpError` for a key that has no effect on a check of `kind`, or has no valid value."""
    allowed_keys = [*_KEYS_BY_KIND[kind], *extra_keys, *_COMMON_KEYS]
    for key, value in options.items():
        if key not in allowed_keys:
            if key == "filter":
                raise OdpError(f"filter has no effect on a {kind} check. Put the condition in its query.")
            hint = "Did you mean filter?" if key == "condition" else format_suggestion(key, allowed_keys)
            raise OdpError(f"unknown key {key} for this check. {hint}")
        if value is None or value == "" or (get_sql_role(key) and not isinstance(value, str)):
            raise OdpError(f"{key} must be SQL text." if value else f"{key} has no value.")
    limit, columns = options.get("samples limit", 0), options.get("samples columns", [])
    if not isinstance(limit, int) or limit < 0 or not isinstance(columns, list):
        raise OdpError("samples limit must be a non-negative integer, and samples columns must be a list.")
