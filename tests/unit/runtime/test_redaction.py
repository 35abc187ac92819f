import base64
import io
import json
import shlex
import sys
from urllib.parse import quote_plus

import pytest

from odp.runtime import secrets
from odp.runtime.secrets import redact_text, register_secret, register_variable, truncate_text
from odp.runtime.streams import redact_output

PASSWORD = "dU'mmy\"Zq7 pä\\ss/W0rd"
TOKEN = "dummyT0kenA1b2C3d4E5f6G7h8"


@pytest.fixture(autouse=True)
def clear_registry():
    secrets.clear_secrets()
    yield
    secrets.clear_secrets()


@pytest.mark.parametrize(
    ("encode", "expected"),
    [
        (str, "***"),
        (repr, "'***'"),
        (json.dumps, '"***"'),
        (shlex.quote, "'***'"),
        (quote_plus, "***"),
        (lambda value: repr(value.encode()), "b'***'"),
        (lambda value: json.dumps(repr(value)), "\"'***'\""),
        (lambda value: value.replace("'", "''"), "***"),
        (lambda value: value.replace('"', '""'), "***"),
        (str.lower, "***"),
    ],
)
def test_escaped_secret_is_redacted(encode, expected):
    register_secret(PASSWORD)

    assert redact_text(f"got {encode(PASSWORD)}.") == f"got {expected}."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"'{TOKEN[:12]}...'", "'***...'"),
        (f"{TOKEN[:10]}...{TOKEN[-10:]}", "***...***"),
        (f"{TOKEN[:5]}\n{TOKEN[5:]}", "***"),
        (f"column_{TOKEN}_1", "column_{{env.SALT}}_1"),
        ("dummy_t0ken_a1b2_c3d4_e5f6_g7h8", "***"),
        ("a dummy value", "a dummy value"),
    ],
)
def test_truncated_split_or_embedded_secret_is_redacted(text, expected):
    register_variable("SALT", TOKEN)

    assert redact_text(text) == expected


@pytest.mark.parametrize(("user", "expected"), [("me", "bWU6***g="), ("you", "eW91Om***"), ("them", "dGhlbTp***A==")])
def test_basic_authorization_header_is_redacted(user, expected):
    register_secret(TOKEN)

    assert redact_text(base64.b64encode(f"{user}:{TOKEN}".encode()).decode()) == expected


def test_each_line_of_a_secret_is_redacted():
    register_variable("PEM", "-----BEGIN KEY-----\nabc12\n-----END KEY-----")

    assert [redact_text(line) for line in ("+ echo -----BEGIN KEY-----", "abc12")] == ["+ echo ***", "***"]


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("STAGE", "prod", "products prod_orders nonprod prod2"),
        ("STAGE", "production", "production_orders preproduction"),
        ("SCHEMA", "sales2026", "sales2026_q1"),
        ("TABLE", "customer_orders_archive", "customer_orders_archive_2020 customer_orders customer_id"),
        ("DB_PASSWORD", "postgres", "postgresql://localhost"),
        ("START", "2026-01-01T00:00:00", "2026-01-01T00:30:00"),
        ("LAKE", "s3://bucket8a7f3c/lake", "s3://bucket8a7f3c/other"),
        ("DATA", "/tmp/tmp.X8aB3kq9/data", "/tmp/tmp.X8aB3kq9/other"),
    ],
)
def test_longer_identifier_is_unchanged(name, value, text):
    register_variable(name, value)

    assert redact_text(f"{text} {value}") == f"{text} {{{{env.{name}}}}}"


@pytest.mark.parametrize(("name", "value"), [("SALT", "hunter2"), ("DB_PASSWORD", "dummypassword")])
def test_credential_inside_an_identifier_is_redacted(name, value):
    register_variable(name, value)

    assert redact_text(f"id_{value}") == f"id_{{{{env.{name}}}}}"


def test_word_after_an_escape_sequence_is_redacted():
    register_secret("swordfish")

    assert redact_text(r"a\nswordfish p%3Dswordfish") == r"a\n*** p%3D***"


def test_public_text_and_labels_are_unchanged():
    register_variable("STAGE", "prod")
    register_variable("LABEL", "STAGE")
    secrets.register_public_text("prod/orders")

    assert redact_text(redact_text("prod/orders read prod")) == "prod/orders read {{env.STAGE}}"


def test_truncation_never_splits_a_secret():
    register_secret(TOKEN)

    assert truncate_text("abcdefgh", 4) == "abcd"
    assert redact_text(truncate_text(f"abc {TOKEN} def", 6)) == "abc ***"
    assert redact_text(truncate_text("db://me:unregistered@host/name", 12)) == "db://me:***@"


def test_environment_secrets_are_recognized_by_name_or_by_value():
    environment = {
        "PGPASSWORD": "swordfish",
        "SIGNING_KEY": "a1b2c3d4e5",
        "PEPPER": "z9y8x7w6v5",
        "DATABASE": "postgresql://me:tunafish@localhost/shop",
        "LOG_LEVEL": "info",
        "SORT_KEY": "name",
        "MAX_TOKENS": "4096",
        "TOKEN_FILE": "token.txt",
        "USE_SECRETS": "true",
    }
    secrets.register_environment_secrets(environment, {"PEPPER", "LOG_LEVEL", "DATABASE"})

    assert redact_text("swordfish a1b2c3d4e5 z9y8x7w6v5 tunafish info name 4096 token.txt true") == (
        "{{env.PGPASSWORD}} {{env.SIGNING_KEY}} {{env.PEPPER}} *** info name 4096 token.txt true"
    )


def test_binary_output_is_redacted(capfdbinary):
    register_secret(TOKEN)
    with redact_output():
        sys.stdout.buffer.write(b"\xff " + TOKEN.encode() + b"\n")
        sys.stdout.buffer.flush()
        wrapper = io.TextIOWrapper(sys.stderr.buffer, write_through=True)
        wrapper.write(f"text {TOKEN}\n")
        wrapper.detach()

    assert tuple(capfdbinary.readouterr()) == (b"\xff ***\n", b"text ***\n")
