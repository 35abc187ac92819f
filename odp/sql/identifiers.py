"""SQL identifiers and literals."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from odp.runtime.errors import OdpError

STATE_SCHEMA = "_odp"
NESTING = "__"

_RESERVED_CHARACTERS = frozenset("\"`;()'")


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_identifiers(names: Iterable[str]) -> str:
    return ", ".join(map(quote_identifier, names))


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def split_name(text: str) -> tuple[str, ...]:
    """Split a dotted name, whose parts may be in quotes."""
    parts, rest = [], f".{text}"
    while rest:
        part, remainder = _split_first_part(rest[1:])
        if rest[0] != "." or not part:
            raise OdpError(f"{text} is not a name. Write name or schema.name, with double quotes around unusual parts.")
        parts.append(part)
        rest = remainder
    return tuple(parts)


def _split_first_part(text: str) -> tuple[str, str]:
    """Return the identifier at the start of `text`, which is empty if it is invalid, and the text after it."""
    if (delimiter := text[:1]) not in ('"', "`"):
        part = text.partition(".")[0]
        is_valid = _RESERVED_CHARACTERS.isdisjoint(part) and part.split() == [part]
        return part if is_valid else "", text[len(part) :]
    end = text.find(delimiter, 1)
    while end > 0 and text.startswith('""', end):
        end = text.find(delimiter, end + 2)
    return (text[1:end].replace('""', '"'), text[end + 1 :]) if end > 0 else ("", "")


def find_name(name: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that `name` resolves to, ignoring case."""
    matches = [other for other in names if other.lower() == name.lower()]
    return name if name in matches else next(iter(matches), None)


@dataclass(frozen=True)
class TableId:
    """A table's schema and name, which compare without regard to case, as in DuckDB."""

    schema: str = field(compare=False)
    name: str = field(compare=False)
    folded: tuple[str, str] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "folded", (self.schema.lower(), self.name.lower()))

    @classmethod
    def from_parts(cls, parts: Iterable[str], schema: str = "main") -> TableId:
        return cls(*(schema, *parts)[-2:])

    @classmethod
    def from_string(cls, text: str) -> TableId:
        return cls.from_parts(split_name(text))

    @property
    def sql(self) -> str:
        return f"{quote_identifier(self.schema)}.{quote_identifier(self.name)}"

    def get_nested_table(self, path: str) -> TableId:
        return TableId(self.schema, f"{self.name}{NESTING}{path}")

    def get_ancestors(self) -> list[TableId]:
        """Return the tables that this one could be nested in, nearest first."""
        parts = self.name.split(NESTING)
        return [TableId(self.schema, NESTING.join(parts[:end])) for end in range(len(parts) - 1, 0, -1)]

    def __str__(self) -> str:
        return ".".join(part if part.isidentifier() else quote_identifier(part) for part in (self.schema, self.name))
