"""Hashes of checks that are stored in an asset's state.

A change to a hashed value, its order or its Python type resets users' baselines or repeats an append.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from odp.checks.assertions import ChangeAssertion
from odp.checks.models import Check
from odp.checks.sodacl.grammar import get_sql_role
from odp.checks.sodacl.rules import Rule
from odp.sql.tokens import list_code_tokens
from odp.storage.cache import compute_hash

_EXCLUDED_KEYS = ("name", "warn", "fail", "attributes", "samples limit", "samples columns", "collect failed rows")


def compute_identities(suite_name: str, check: Check, rule: Rule) -> tuple[str, str | None]:
    """Return the key of the check's series in the history, and its key in odp 0.1.0 if that differs."""
    previous_identity = _hash_metric(suite_name, check, rule, str, str)
    identity = _hash_metric(suite_name, check, rule, _normalize_name, _normalize_sql)
    if rule.fraction is not None and isinstance(rule.assertion, ChangeAssertion) and not rule.options.get("identity"):
        identity = compute_hash(identity, rule.fraction)
    return identity, None if previous_identity == identity else previous_identity


def _hash_metric(
    suite_name: str, check: Check, rule: Rule, format_name: Callable[[str], str], format_sql: Callable[[str], str]
) -> str:
    table = check.table and format_name(check.table)
    if explicit_identity := rule.options.get("identity"):
        return compute_hash(suite_name, table, explicit_identity)
    options = {
        key: format_sql(value) if get_sql_role(key) else value
        for key, value in check.options.items()
        if key not in _EXCLUDED_KEYS
    }
    columns, where = list(map(format_name, rule.columns)), check.where and format_sql(check.where)
    return compute_hash(suite_name, table, (rule.kind, rule.metric, columns, where, options))


def _normalize_name(name: str) -> str:
    return name if '"' in name else name.lower()


def _normalize_sql(sql: str) -> str:
    """Return `sql` without comments, with single spaces, and in lower case outside quotes."""
    pieces, end = list[str](), 0
    for token in list_code_tokens(sql):
        is_quoted = token.token_type == "string_const" or token.text.startswith('"')
        pieces.append(" " * bool(pieces and token.start > end) + (token.text if is_quoted else token.word))
        end = token.end
    return "".join(pieces)


@dataclass(frozen=True, repr=False)
class _Verbatim:
    """Passes `text` to `compute_hash` without quotes."""

    text: str

    def __repr__(self) -> str:
        return self.text


def compute_format_1_hash(checks: Iterable[Check]) -> str:
    """Return the hash of a check file in the fingerprints of odp 0.1.0, which hashed the `repr` of its classes."""
    return compute_hash(tuple(_Verbatim(_format_check(check)) for check in checks))


def _format_check(check: Check) -> str:
    datasets = "None"
    if patterns := check.datasets:
        datasets = f"Datasets(alias={patterns.alias!r}, include={patterns.include!r}, exclude={patterns.exclude!r})"
    return (
        f"Check(line={check.line!r}, text={check.text!r}, options={check.options!r}, table={check.table!r}, "
        f"where={check.where!r}, other_where={check.other_where!r}, datasets={datasets})"
    )
