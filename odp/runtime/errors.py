"""Errors that users can act on, and their source locations."""

from collections.abc import Iterable
from dataclasses import dataclass


class OdpError(Exception):
    """Base class of the errors that odp reports by their message, without a traceback."""


class InvalidCommand(OdpError):
    """Raised when a command is invalid for the project, before any asset runs."""


@dataclass(frozen=True, order=True)
class SourceLocation:
    file: str
    line: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class LocatedError(OdpError):
    """An error that a line of a project file causes."""

    def __init__(self, location: SourceLocation, message: str) -> None:
        super().__init__(location, message)
        self.location, self.message = location, message

    def __str__(self) -> str:
        return f"{self.location}: {self.message}"


@dataclass(frozen=True, order=True)
class Diagnostic:
    location: SourceLocation
    message: str

    def __str__(self) -> str:
        return f"{self.location}: {self.message}"


class InvalidProject(InvalidCommand):
    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = sorted(set(diagnostics))
        super().__init__("\n".join(map(str, self.diagnostics)))


class Diagnostics(list[Diagnostic]):
    """Errors collected while loading, to be reported together."""

    def report_error(self, location: SourceLocation, message: str) -> None:
        self.append(Diagnostic(location, message))

    def raise_any(self) -> None:
        if self:
            raise InvalidProject(self)


def format_suggestion(word: object, choices: Iterable[str], fallback: str = "") -> str:
    """Return a sentence with the nearest choice, else `fallback`, else the choices."""
    from difflib import get_close_matches

    choices_by_lower = {choice.lower(): choice for choice in choices}
    lower_word = str(word).lower()
    matches = [
        choice for choice in choices_by_lower if choice.endswith((f".{lower_word}", f"/{lower_word}"))
    ] or get_close_matches(lower_word, choices_by_lower, 1, 0.65)
    if matches:
        return f"Did you mean {choices_by_lower[matches[0]]}?"
    return fallback or (
        f"Choose from: {format_list(sorted(choices_by_lower.values()))}." if choices_by_lower else "There are none."
    )


def format_list(names: Iterable[object], max_count: int = 30) -> str:
    texts = [str(name) for name in names]
    return ", ".join(texts[:max_count]) + (f" and {len(texts) - max_count} more" if len(texts) > max_count else "")


def create_missing_extra_error(feature: str, extra: str) -> OdpError:
    return OdpError(f"{feature} needs odp's {extra} extra. In odp's checkout, run: pip install '.[{extra}]'")
