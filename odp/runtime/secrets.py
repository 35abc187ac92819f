"""The registry of secret values, and their redaction from rendered text.

The registry covers the whole process on purpose: projects that share a process share its streams and its logs.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote

from odp.runtime.errors import Diagnostic, InvalidProject
from odp.runtime.secret_patterns import (
    MIN_FRAGMENT_LENGTH,
    FragmentPattern,
    NormalizedText,
    find_occurrences,
    get_sensitive_part,
    is_delimited,
    is_distinctive,
    list_base64_encodings,
    list_encodings,
)

# A shorter value would match all over ordinary text.
MIN_LENGTH = 4
MASK = "***"
# The metadata entry that lists the keys whose values `restore_env_values` cannot restore.
REDACTED_KEYS = "odp/redacted_keys"

_CREDENTIAL_NAME = re.compile(
    r"passw(or)?d|passphrase|secret|token(?!s|iz)|(api|account|access|private)[_-]?key$|authorization|connection_str"
    r"|[_-](pass|pwd)$|salt$",
    re.IGNORECASE,
)
# Variables with these names hold a secret or an ordinary setting, such as SIGNING_KEY and SORT_KEY.
_POSSIBLE_CREDENTIAL_NAME = re.compile(r"(key|auth|credentials?|dsn|tokens)$", re.IGNORECASE)
_LOCATION_NAME = re.compile(r"_(file|path|dir)$", re.IGNORECASE)
_ENV_LABEL = re.compile(r"\{\{env\.(\w+)\}\}")
_URL_PASSWORD = re.compile(r"(?<=://)([^\s/:@]*:)([^\s/]+)(?=@)")


@dataclass(frozen=True)
class _Secret:
    label: str
    is_credential: bool
    # Whether it is redacted inside a longer identifier too.
    is_distinctive: bool


class _Match(NamedTuple):
    start: int
    end: int
    label: str


_registered: set[tuple[str, bool]] = set()
_secrets_by_encoding: dict[str, _Secret] = {}
_patterns_by_ngram: dict[str, set[FragmentPattern]] = {}
_labels: set[str] = set()
_public_texts: set[str] = set()


def register_secret(value: str, label: str = MASK, *, is_credential: bool = True) -> None:
    """Redact `value` as `label` from now on. Without `is_credential`, it may be an ordinary setting such as `prod`."""
    if len(value.strip()) < MIN_LENGTH:
        return
    if label != MASK:
        _labels.add(label)
        register_public_text(label)
    if (value, is_credential) in _registered:
        return
    secret = _Secret(label, is_credential, is_distinctive(value, is_credential=is_credential))
    for encoding in list_encodings(value):
        previous = _secrets_by_encoding.setdefault(encoding, secret)
        if is_credential and not previous.is_credential:
            _secrets_by_encoding[encoding] = _Secret(previous.label, is_credential, secret.is_distinctive)
    sensitive_part = get_sensitive_part(value)
    base64_encodings = list_base64_encodings(sensitive_part) if is_credential or secret.is_distinctive else []
    for encoding in [*list_encodings(sensitive_part), *base64_encodings]:
        pattern = FragmentPattern.from_text(encoding, is_credential=is_credential)
        for ngram in pattern.list_ngrams():
            _patterns_by_ngram.setdefault(ngram, set()).add(pattern)
    _registered.add((value, is_credential))
    # Logs are redacted one line at a time.
    for line in value.splitlines():
        if line.strip() != value:
            register_secret(line.strip(), is_credential=is_credential)
    for _, password in _URL_PASSWORD.findall(value):
        register_secret(password)
        register_secret(unquote(password))


def register_variable(name: str, value: str) -> None:
    """Redact the value of the environment variable `name` as its template."""
    register_secret(value, f"{{{{env.{name}}}}}", is_credential=bool(_CREDENTIAL_NAME.search(name)))


def register_environment_secrets(environment: Mapping[str, str], dotenv_names: Collection[str]) -> None:
    """Register the secrets that a shell command or a library can read from `environment` without a template."""
    for name, value in environment.items():
        if _LOCATION_NAME.search(name) or value.lower() in ("true", "false", "none", "null"):
            continue
        is_candidate = name in dotenv_names or _POSSIBLE_CREDENTIAL_NAME.search(name)
        if _CREDENTIAL_NAME.search(name) or (is_candidate and is_distinctive(value, is_credential=True)):
            register_variable(name, value)
        elif is_candidate:
            for _, password in _URL_PASSWORD.findall(value):
                register_secret(password)


def register_nested_secrets(settings: object, *, everything: bool = False) -> None:
    """Register the values under keys that name a credential; with `everything`, all other strings too."""

    def register_values(value: object, is_credential: bool) -> None:
        if isinstance(value, Mapping):
            for key, item in value.items():
                # The keys of `columns` are the data's names, and its values are types.
                if key != "columns":
                    register_values(item, is_credential or bool(_CREDENTIAL_NAME.search(str(key))))
        elif isinstance(value, list):
            for item in value:
                register_values(item, is_credential)
        elif isinstance(value, str) and (everything or (is_credential and not _is_template(value))):
            register_secret(value, is_credential=is_credential)
        elif is_credential and type(value) is int:
            register_secret(str(value))

    register_values(settings, False)


def _is_template(value: str) -> bool:
    return "{{" in value and value.endswith("}}")


def register_public_text(text: str) -> None:
    """Never redact part of `text`: a name that the project's files state literally, such as an asset key."""
    if len(text) >= MIN_LENGTH:
        _public_texts.add(text)


def _find_complete_matches(text: str, include_settings: bool) -> Iterator[_Match]:
    for encoding, secret in list(_secrets_by_encoding.items()):
        if encoding in text and (include_settings or secret.is_credential or secret.is_distinctive):
            for start, end in find_occurrences(text, encoding):
                if secret.is_distinctive or is_delimited(text, start, end):
                    yield _Match(start, end, secret.label)


def _find_partial_matches(text: str) -> Iterator[_Match]:
    normalized, start = NormalizedText(text), 0
    while start + MIN_FRAGMENT_LENGTH <= len(normalized.characters):
        patterns = _patterns_by_ngram.get(normalized.characters[start : start + MIN_FRAGMENT_LENGTH])
        length = max(pattern.match_length(normalized, start) for pattern in list(patterns)) if patterns else 0
        if length:
            yield _Match(*normalized.get_original_span(start, start + length), MASK)
        # The next fragment may overlap this one.
        start += max(length - MIN_FRAGMENT_LENGTH + 1, 1)


def _find_matches(text: str, include_settings: bool = True) -> list[_Match]:
    """Return the disjoint spans of `text` to redact, in order."""
    if not _secrets_by_encoding:
        return []
    matches = [*_find_complete_matches(text, include_settings), *_find_partial_matches(text)]
    public_spans = [span for name in (list(_public_texts) if matches else ()) for span in find_occurrences(text, name)]
    merged: list[_Match] = []
    for match in sorted(matches, key=lambda match: (match.start, -match.end)):
        if any(start <= match.start and match.end <= end for start, end in public_spans):
            continue
        if not merged or match.start >= merged[-1].end:
            merged.append(match)
        elif match.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=match.end)
    return merged


def redact_text(text: str, *, include_settings: bool = True) -> str:
    """Return `text` with each secret replaced. Without `include_settings`, values such as `prod` are kept."""
    pieces, offset = [], 0
    for match in _find_matches(text, include_settings):
        pieces += [text[offset : match.start], match.label]
        offset = match.end
    return _URL_PASSWORD.sub(rf"\1{MASK}", "".join(pieces) + text[offset:])


def redact_error(error: Exception) -> str:
    """Return the redacted message of `error`, with the source locations of its diagnostics unchanged."""
    return str(redact_diagnostics(error)) if isinstance(error, InvalidProject) else redact_text(str(error))


def redact_diagnostics(error: InvalidProject) -> InvalidProject:
    return InvalidProject(Diagnostic(item.location, redact_text(item.message)) for item in error.diagnostics)


def get_lookahead_length() -> int:
    """Return how many characters past `limit` the text given to `truncate_text` needs."""
    return max([256, *map(len, list(_secrets_by_encoding))])


def truncate_text(text: str, limit: int) -> str:
    """Return the first `limit` characters, and the rest of a secret that `limit` would split and leave unredacted."""
    if len(text) <= limit:
        return text
    text = text[: limit + get_lookahead_length()]
    spans = [(match.start, match.end) for match in _find_matches(text)]
    # A URL's password is recognized by the `@` after it.
    spans += [(match.start(2), match.end() + 1) for match in _URL_PASSWORD.finditer(text)]
    return text[: max([limit, *(end for start, end in spans if start < limit)])]


def restore_env_values(text: str) -> str:
    """Undo `redact_text` for environment values, so that a path in a parent's metadata can be opened."""
    # The environment holds the active project's value. Another project may have a variable with the same name.
    return _ENV_LABEL.sub(lambda match: os.environ.get(match[1], match[0]) if match[0] in _labels else match[0], text)


def clear_secrets() -> None:
    for registry in (_registered, _secrets_by_encoding, _patterns_by_ngram, _labels, _public_texts):
        registry.clear()
