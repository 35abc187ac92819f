"""Decoding of HTTP responses, and their description in error messages."""

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

from dlt.sources.helpers.rest_client.redaction import sanitize_url
from requests import Response

from odp.runtime.errors import OdpError
from odp.runtime.secrets import redact_text

MAX_EXCERPT_LENGTH = 500
# A float represents every decimal of up to 15 significant digits.
_FLOAT_DIGITS = 15


class _PositionalDecimal(Decimal):
    """A number that was written without an exponent. dlt serializes it with `str`, which would add one below 1e-6."""

    def __str__(self) -> str:
        return format(self, "f")


def parse_integer_literal(text: str) -> int | Decimal:
    """Return a JSON integer as a `Decimal` if it exceeds the 64 bits that dlt can serialize."""
    number = int(text)
    return number if -(2**63) <= number < 2**64 else Decimal(text)


def parse_fraction(text: str) -> float | Decimal:
    """Return a JSON number as a float if `repr` of the float has the same value, else as a `Decimal`."""
    has_exponent = "e" in text or "E" in text
    number = float(text)
    if len(text) <= _FLOAT_DIGITS and not has_exponent:
        return number
    exact = Decimal(text) if has_exponent else _PositionalDecimal(text)
    # From 1e16 a float is serialized with an exponent, which would prevent a DECIMAL column.
    return number if Decimal(repr(number)) == exact and (has_exponent or abs(number) < 1e16) else exact


def _decode_text(response: Response) -> str:
    """Decode strictly. `Response.text` replaces invalid bytes, and assumes Latin-1 for a `text/*` with no charset."""
    encodings = [json.detect_encoding(response.content), response.encoding]
    if "charset" in response.headers.get("Content-Type", "").lower():
        encodings.reverse()
    for encoding in filter(None, encodings):
        with suppress(UnicodeDecodeError, LookupError):
            return response.content.decode(encoding).removeprefix("\ufeff")
    raise create_response_error(response, "the response is neither UTF-8 nor in a charset that its Content-Type names.")


def decode_body(response: Response) -> Any:
    """Return the JSON body, and make `response.json()` return it, so that dlt's paginators do not parse it again."""
    text = _decode_text(response)
    try:
        body = json.loads(text, parse_float=parse_fraction, parse_int=parse_integer_literal)
    except ValueError:
        raise create_response_error(response, "the response is not valid JSON.") from None
    vars(response)["json"] = lambda **_: body
    return body


def create_status_error(response: Response) -> OdpError:
    status = f"{response.status_code} {response.reason or ''}".strip()
    return create_response_error(response, f"the API returned HTTP status {status}.")


def create_response_error(response: Response, message: str) -> OdpError:
    """Return an error with `message`, the request's URL and the start of the response body."""
    # Truncation or whitespace normalization before redaction would leave a part of a secret that no longer matches.
    text = " ".join(_redact_text(response, response.content.decode(errors="replace")).split())
    excerpt = text[:MAX_EXCERPT_LENGTH] + ("…" if len(text) > MAX_EXCERPT_LENGTH else "")
    summary = _redact_text(response, f"{message}\n  {response.request.method} {sanitize_url(response.url)}")
    return OdpError(f"{summary}\n  Response: {excerpt or '(empty)'}")


def _redact_text(response: Response, text: str) -> str:
    """Redact registered secrets, and the request's credential, which OAuth or basic authentication derives."""
    credential = str(response.request.headers.get("Authorization", "")).rpartition(" ")[2]
    text = redact_text(text)
    return text.replace(credential, "***") if len(credential) >= 8 else text
