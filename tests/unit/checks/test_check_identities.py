"""Hashes that are stored in users' state. A different value resets a baseline or repeats an append."""

from check_support import FIXTURES, create_context, parse_suite, run_checks

from odp.execution.fingerprints import _hash_checks

CHECK_FILE = FIXTURES / "identities.yml"
SETUP_SQL = "CREATE TABLE t AS SELECT 1 AS n, 'a' AS s, DATE '2026-01-01' AS d"
STORED_IDENTITIES = [
    "a3586bb85584c25698109c2cc1e46525",
    "8f18134264e3df276d1055f9ca5c944f",
    "cc90ca7f72f0810922d3be201faf1f28",
    "9ac50c73a68fe9b5c38c92af6ca7aaf6",
    "b95976bea61db05a7a7aaf114ab4bca6",
    "e2c1725ab87d6483f3aa83dc2a500bf2",
    "8219a334c499f13fa3f21ffb639c8b03",
    "3a933099fcf1b0827371a9796aa2d4aa",
    "72832817f88234b98ebb544472f89a3e",
    "6172642d444705a77e5470716cc2e0fa",
    "d1183db18f29fd57d8d732aba75d44d2",
    "277cafd201b055a916f4b3688085bb79",
    "496e952e4f40b0de8bcbe851c1414693",
]
# The series of checks whose SQL is not in its normal form move to these identities.
NORMALIZED_IDENTITIES = {
    "e2c1725ab87d6483f3aa83dc2a500bf2": "abbdebdb626f5fab0fa6ea555be36b30",
    "3a933099fcf1b0827371a9796aa2d4aa": "b9026aef9a166d6484ba689228843cdb",
    "d1183db18f29fd57d8d732aba75d44d2": "5cfd7ac9348d12e1004502656100db6d",
}


def test_stored_series_continue_under_stable_identities():
    first_series = {}
    run_checks(CHECK_FILE, create_context(SETUP_SQL), first_series)
    series = dict(zip(STORED_IDENTITIES, first_series.values(), strict=True))
    results = run_checks(CHECK_FILE, create_context(SETUP_SQL), series)

    assert list(first_series) == [NORMALIZED_IDENTITIES.get(identity, identity) for identity in STORED_IDENTITIES]
    assert (series.keys(), [result.name for result in results if result.outcome == "pending"]) == (
        first_series.keys(),
        [],
    )


def test_fingerprint_hashes_are_stable():
    suite = parse_suite(CHECK_FILE)

    assert suite.file.format_1_hash == "e1a35e36dcfd9d71fb56fe6574690993"
    assert _hash_checks(suite) == "9aed419389e56c1d1e4111536e367bfc"
