"""The result of SQL analysis, as plain data."""

from dataclasses import dataclass, field
from typing import Literal

from odp.sql.identifiers import TableId
from odp.sql.statements import Statement


@dataclass(frozen=True)
class Reference:
    """A table name and its position in the SQL text."""

    parts: tuple[str, ...]
    line: int = 1
    # The name's character range. None if the name is a function argument, as in `query_table('name')`.
    span: tuple[int, int] | None = None
    # The alias that a subquery in its position needs. None if the SQL has one.
    implicit_alias: str | None = None


@dataclass(frozen=True)
class ObjectName:
    """The lower-case name of a function or a type."""

    object_type: Literal["function", "type"]
    schema: str
    name: str


@dataclass
class Analysis:
    # The line and the message of the error that makes the SQL invalid.
    fault: tuple[int, str] | None = None
    statements: list[Statement] = field(default_factory=list)
    reads: list[Reference] = field(default_factory=list)
    creates: list[TableId] = field(default_factory=list)
    changes: list[TableId] = field(default_factory=list)
    # The members of `creates` and `changes` that are views.
    views: list[TableId] = field(default_factory=list)
    files_read: list[str] = field(default_factory=list)
    files_written: list[str] = field(default_factory=list)
    # The macros and types that it stores in the database, and the functions and types that it uses and does not define.
    objects_defined: list[ObjectName] = field(default_factory=list)
    objects_used: list[ObjectName] = field(default_factory=list)
    # The lines of `query_table` and `query` calls whose argument is not a literal.
    dynamic_read_lines: list[int] = field(default_factory=list)
    is_query: bool = False
    # Whether sqlglot parsed it. If not, the lists of tables and files are empty.
    understood: bool = True
    # Whether the result can change while the tables and files that it reads do not.
    volatile: bool = False
    has_side_effects: bool = False
    # Whether it creates or drops views, macros or other objects that only a database can store.
    defines_objects: bool = False
