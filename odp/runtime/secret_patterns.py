"""Locating one secret in text, where it may be escaped, encoded, wrapped or truncated."""

import base64
import html
import json
import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, quote_plus

# Lengths of a partial match, in letters and digits. Ordinary words need a longer match than random characters.
MIN_FRAGMENT_LENGTH = 8
MIN_WORDS_FRAGMENT_LENGTH = 16

_ALPHANUMERIC_RUN = re.compile(r"[^\W_]+")
_WORD = re.compile(r".{1,3}|[^\W\dA-Z]{1,15}|[A-Z]{1,15}|[A-Z][^\W\dA-Z]{1,14}|\d{1,8}")
# Such as `sales2026`, `myBucket` and the `01T00` of a timestamp.
_COMPOUND_WORD = re.compile(r"\d{0,8}(?:[a-z]{1,15}|[A-Z]{1,15}|[a-z]{0,15}(?:[A-Z][a-z]{2,14})+)\d{0,8}")
_URL_AUTHORITY = re.compile(r"[\w+.-]+://[^/?\s]*")
# Escape sequences end with a letter or digit, and do not continue an identifier: `\n`, `%3D`, a terminal colour.
_ESCAPE_SUFFIX = re.compile(r"(?:\\[nrt]|%[0-9A-Fa-f]{2}|\[[0-9;]*m)\Z")

type Span = tuple[int, int]


class NormalizedText:
    """A text's letters and digits in lower case, which quoting, wrapping and name normalization do not change."""

    def __init__(self, original: str) -> None:
        self.original = original
        # U+0130 is the only character whose lower case has two code points, which would shift the offsets.
        self.characters = "".join(_ALPHANUMERIC_RUN.findall(original)).replace("\u0130", "i").lower()

    @cached_property
    def offsets(self) -> list[int]:
        return [offset for run in _ALPHANUMERIC_RUN.finditer(self.original) for offset in range(*run.span())]

    def get_original_span(self, start: int, end: int) -> Span:
        return self.offsets[start], self.offsets[end - 1] + 1


@dataclass(frozen=True)
class FragmentPattern:
    """One encoding of a secret, normalized, for partial matches."""

    characters: str
    # For each of `characters`, "1" if it is in a token that is not an ordinary word, else "0".
    random_mask: str

    @classmethod
    def from_text(cls, text: str, *, is_credential: bool) -> FragmentPattern:
        mask = "".join(
            ("0" if _is_word(run, is_credential=is_credential) else "1") * len(run)
            for run in _ALPHANUMERIC_RUN.findall(text)
        )
        return cls(NormalizedText(text).characters, mask)

    def list_ngrams(self) -> set[str]:
        return {
            self.characters[start : start + MIN_FRAGMENT_LENGTH]
            for start in range(len(self.characters) - MIN_FRAGMENT_LENGTH + 1)
        }

    def match_length(self, text: NormalizedText, start: int) -> int:
        """Return the length of the longest fragment at `start` in `text.characters`, or 0 if it is not significant."""
        lengths = range(1, min(len(self.characters), len(text.characters) - start) + 1)
        length = bisect_left(lengths, True, key=lambda n: text.characters[start : start + n] not in self.characters)
        offset = self.characters.find(text.characters[start : start + length])
        if self.random_mask.count("1", offset, offset + length) >= 3:
            return length
        is_significant = length >= MIN_WORDS_FRAGMENT_LENGTH and is_delimited(
            text.original, *text.get_original_span(start, start + length)
        )
        return length if is_significant else 0


def _is_word(run: str, *, is_credential: bool) -> bool:
    return bool(_WORD.fullmatch(run) or (not is_credential and _COMPOUND_WORD.fullmatch(run)))


def get_sensitive_part(value: str) -> str:
    """Return `value` without the part that other URLs or paths share: a scheme and host, or a whole local path."""
    if authority := _URL_AUTHORITY.match(value):
        return value[authority.end() :]
    top_directory = value[1:].partition("/")[0]
    return "" if value.startswith("/") and top_directory and os.path.isdir(f"/{top_directory}") else value


def is_distinctive(value: str, *, is_credential: bool) -> bool:
    """Return whether `value` is unlikely to occur by chance inside an unrelated identifier, as `prod` would."""
    runs = _ALPHANUMERIC_RUN.findall(get_sensitive_part(value))
    if is_credential and runs and len(value) >= 12:
        return True
    return not all(_is_word(run, is_credential=is_credential) for run in runs)


def is_delimited(text: str, start: int, end: int) -> bool:
    """Return whether `text[start:end]` is not part of a longer identifier."""

    def is_joined(index: int) -> bool:
        return 0 < index < len(text) and text[index - 1 : index + 1].replace("_", "a").isalnum()

    return not is_joined(end) and (not is_joined(start) or bool(_ESCAPE_SUFFIX.search(text, max(start - 12, 0), start)))


def list_encodings(value: str) -> list[str]:
    """Return `value` as Python, JSON, SQL, CSV, a shell, HTML and URLs escape it."""
    encoded = os.fsencode(value)
    # A trailing double quote makes `repr` escape single quotes.
    escaped = [repr(value)[1:-1], repr(f'{value}"')[1:-2], repr(encoded)[2:-1], json.dumps(value)[1:-1]]
    escaped.append(json.dumps(value, ensure_ascii=False)[1:-1])
    encodings = [
        value,
        *escaped,
        *(repr(text)[1:-1] for text in escaped),
        *(json.dumps(text)[1:-1] for text in escaped),
        *(value.replace("'", replacement) for replacement in ("''", "'\\''", "'\"'\"'")),
        value.replace('"', '""'),
        " ".join(value.split()),
        html.escape(value),
        quote(encoded),
        quote(encoded, safe=""),
        quote_plus(encoded),
    ]
    return list(dict.fromkeys(encodings))


def list_base64_encodings(value: str) -> list[str]:
    """Return the Base64 text that `value` alone determines, at each alignment, as in a Basic authorization header."""
    encoded = os.fsencode(value)
    return [
        base64.b64encode(bytes(padding) + encoded).decode()[-(-padding * 4 // 3) : (padding + len(encoded)) * 4 // 3]
        for padding in range(3)
    ]


def find_occurrences(text: str, substring: str) -> Iterator[Span]:
    start = text.find(substring)
    while start >= 0:
        yield start, start + len(substring)
        start = text.find(substring, start + 1)
