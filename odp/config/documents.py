"""YAML and JSON files as built-in values that retain their line numbers and source text."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from odp.runtime.errors import Diagnostic, Diagnostics, InvalidProject, SourceLocation

MAX_BYTES = 5_000_000
MAX_VALUES = 500_000
MAX_DEPTH = 64

type Key = str | int

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_DEPTH_LIMIT_MESSAGE = f"values are nested past the limit of {MAX_DEPTH} levels."
_KEYWORD_VALUES = {"true": True, "false": False, "null": None, "": None, "~": None}


class Mapping(dict[str, Any]):
    line: int
    lines: dict[Key, int]
    # A block scalar starts on the line below its key.
    text_lines: dict[Key, int]


class LocatedList(list[Any]):
    line: int
    lines: dict[Key, int]
    text_lines: dict[Key, int]


class Number(float):
    """A number that retains its source text, since `1.10` as text is not `1.1`."""

    text: str


def format_scalar(value: object) -> str:
    if isinstance(value, Number):
        return value.text
    return str(value).lower() if isinstance(value, bool) else "null" if value is None else str(value)


def to_builtin(value: Any) -> Any:
    """Return a copy made of built-in types only."""
    if isinstance(value, dict):
        return {key: to_builtin(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_builtin(item) for item in value]
    return float(value) if isinstance(value, Number) else value


def find_line(node: Any, path: Sequence[Key], default: int, *, text: bool = False) -> int:
    """Return the line of the deepest part of `path` that exists in `node`."""
    line = default
    for key in path:
        if key in getattr(node, "lines", ()):
            line = (node.text_lines if text else node.lines)[key]
            node = node[key]
    return line


def read_text(path: Path, name: str, diagnostics: Diagnostics) -> str | None:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) <= MAX_BYTES:
            return content.decode("utf-8-sig").replace("\r\n", "\n")
        diagnostics.report_error(SourceLocation(name), f"the file is over the limit of {MAX_BYTES:,} bytes. Split it.")
    except UnicodeDecodeError as error:
        diagnostics.report_error(
            SourceLocation(name, content.count(b"\n", 0, error.start) + 1), "the text is not UTF-8. Save it as UTF-8."
        )
    except OSError as error:
        diagnostics.report_error(SourceLocation(name), f"the file cannot be read: {error.strerror}.")
    return None


def parse_document(text: str, name: str, diagnostics: Diagnostics) -> Any:
    """Return the document's value, or None if it is empty or cannot be read."""
    try:
        return _DocumentBuilder(text, name, diagnostics).build_document()
    except InvalidProject as error:
        diagnostics.extend(error.diagnostics)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        message = f"this is not valid YAML: {error.problem}. {_get_syntax_hint(text, line)}"
        diagnostics.report_error(
            SourceLocation(name, line + 1), _DEPTH_LIMIT_MESSAGE if "nesting depth" in message else message
        )
    except yaml.YAMLError as error:
        diagnostics.report_error(SourceLocation(name), f"this is not valid YAML: {str(error).splitlines()[0]}.")
    return None


def _get_syntax_hint(text: str, line: int) -> str:
    source = "".join(text.split("\n")[line : line + 1])
    if "\t" in source:
        return "Indent with spaces, not tabs."
    return "Check the indentation, and put quotes around a value that holds ': ' or starts with a symbol."


class _DocumentBuilder:
    """Builds values from parser events, so that limits apply before any alias is expanded."""

    def __init__(self, text: str, name: str, diagnostics: Diagnostics) -> None:
        self.events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)
        self.name = name
        self.diagnostics = diagnostics
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.value_count = 0
        self.max_depth = 0

    def build_document(self) -> Any:
        root_value = None
        for event in self.events:
            if (
                isinstance(event, yaml.DocumentStartEvent)
                and (value := self.build_value(next(self.events), 0)) is not None
            ):
                if root_value is not None:
                    raise self.create_error(
                        event, "a second YAML document starts here. Remove the --- or use another file."
                    )
                root_value = value
        return root_value

    def create_error(self, event: Any, message: str) -> InvalidProject:
        return InvalidProject([Diagnostic(SourceLocation(self.name, event.start_mark.line + 1), message)])

    def enforce_limits(self, event: Any, value_count: int, depth: int) -> None:
        self.value_count += value_count
        self.max_depth = max(self.max_depth, depth)
        if self.value_count > MAX_VALUES:
            raise self.create_error(
                event, f"with its aliases expanded the file is over the limit of {MAX_VALUES:,} values."
            )
        if depth > MAX_DEPTH:
            raise self.create_error(event, _DEPTH_LIMIT_MESSAGE)

    def build_value(self, event: Any, depth: int) -> Any:
        event_type = type(event)
        if event_type is yaml.AliasEvent:
            if event.anchor not in self.anchors:
                raise self.create_error(
                    event, f"*{event.anchor} names no anchor above it. If it is text, put it in quotes."
                )
            value, value_count, height = self.anchors[event.anchor]
            self.enforce_limits(event, value_count, depth + height)
            return value
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise self.create_error(event, f"YAML tags such as {event.tag} are not read. Write the value without it.")
        initial_count, outer_max_depth, self.max_depth = self.value_count, self.max_depth, 0
        if event_type is yaml.ScalarEvent:
            # A long string counts as several values, so that the limit also bounds its expansion through aliases.
            self.enforce_limits(event, 1 + len(event.value) // 64, depth)
            value = event.value if event.style or event.tag else _parse_scalar(event.value)
        else:
            self.enforce_limits(event, 1, depth)
            value = Mapping() if event_type is yaml.MappingStartEvent else LocatedList()
            value.line, value.lines, value.text_lines = event.start_mark.line + 1, {}, {}
            self.fill_mapping(value, depth + 1) if isinstance(value, Mapping) else self.fill_items(value, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value, self.value_count - initial_count, self.max_depth - depth
        self.max_depth = max(self.max_depth, outer_max_depth)
        return value

    def fill_items(self, items: LocatedList, depth: int) -> None:
        while type(event := next(self.events)) is not yaml.SequenceEndEvent:
            items.lines[len(items)] = event.start_mark.line + 1
            items.text_lines[len(items)] = _get_text_line(event)
            items.append(self.build_value(event, depth))

    def fill_mapping(self, mapping: Mapping, depth: int) -> None:
        merge_sources: list[Any] = []
        while type(start := next(self.events)) is not yaml.MappingEndEvent:
            if type(start) is not yaml.ScalarEvent:
                raise self.create_error(start, "a key must be text. If this value starts with {{, put it in quotes.")
            key, line, event = start.value, _get_text_line(start), next(self.events)
            value = self.build_value(event, depth)
            if key == "<<" and not start.style:
                merge_sources += value if isinstance(value, list) else [value]
                if not all(isinstance(source, Mapping) for source in merge_sources):
                    raise self.create_error(start, "<< merges mappings only.")
            elif key in mapping:
                first_line = mapping.lines[key]
                self.diagnostics.report_error(
                    SourceLocation(self.name, line), f"{key} is repeated (first on line {first_line}). Keep one."
                )
            else:
                mapping[key], mapping.lines[key], mapping.text_lines[key] = value, line, _get_text_line(event)
        for source in merge_sources:
            for key in source:
                if key not in mapping:
                    mapping[key], mapping.lines[key] = source[key], source.lines[key]
                    mapping.text_lines[key] = source.text_lines[key]


def _get_text_line(event: Any) -> int:
    return int(event.start_mark.line) + (2 if getattr(event, "style", None) in ("|", ">") else 1)


def _parse_scalar(text: str) -> object:
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    if not (match := _NUMBER.fullmatch(text)):
        return text
    if match.lastindex == 1 and text != "-0":
        return int(text)
    number = Number(text)
    number.text = text
    return number
