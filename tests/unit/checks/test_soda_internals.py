"""Compares odp's replacements for parts of Soda with Soda's own behaviour."""

from itertools import product

import pytest

from odp.checks import soda_internals
from odp.checks.sodacl.column_rules import COLUMN_RULE_KEYS


def test_column_rule_keys_match_soda():
    from soda.sodacl.missing_and_valid_cfg import CFG_MISSING_VALID_ALL

    assert sorted(COLUMN_RULE_KEYS) == sorted(CFG_MISSING_VALID_ALL)


@pytest.mark.parametrize(
    "threshold",
    [
        *(f"{operator} 2" for operator in ("<", "<=", "=", "!=", ">=", ">")),
        *map("".join, product(("", "not "), ("between ", "between ("), ("1 and 3", "1 and 3)"))),
    ],
)
def test_interval_matches_soda_threshold(threshold):
    arguments = f"row_count {threshold}", {}
    interval = soda_internals.parse_metric_check(*arguments).thresholds.fail
    soda_threshold = soda_internals._parse_check(*arguments).fail_threshold_cfg

    assert [value in interval for value in range(5)] == [soda_threshold.is_bad(value) for value in range(5)]
