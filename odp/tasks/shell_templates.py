"""Template rendering in POSIX shell commands. Each value is passed in a variable, so the shell never parses it."""

import re
import shlex
from dataclasses import dataclass
from typing import Literal

from odp.runtime.errors import OdpError
from odp.runtime.templates import SLOT, Lookup, extract_values, format_value

type _Quoting = Literal["double", "heredoc", "arithmetic"]

_HEREDOC_OPERATOR = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"\\])+)""")
_CASE_KEYWORD = re.compile(r"case(?=\s+\S.*?\sin\s)|esac(?![^\s;&|)`])", re.DOTALL)
_INTEGER = re.compile(r"-?[0-9]+")
_WORD_SEPARATORS = " \t\n;&|()`"


def render_shell(text: str, lookup: Lookup) -> tuple[str, dict[str, str]]:
    """Return the command, and the environment variables that it reads its values from."""
    if "{{" not in text:
        return text, {}
    slotted_text, values = extract_values(text, lookup)
    variables: dict[str, str] = {}
    rewriter = _CommandRewriter(slotted_text, [format_value(value) for value, _ in values], variables)
    rewriter.copy_command("")
    return "".join(rewriter.output), variables


@dataclass(frozen=True)
class _Heredoc:
    delimiter: str
    is_quoted: bool
    strips_tabs: bool
    # The index of its operator in the rewriter's output.
    output_index: int


class _CommandRewriter:
    """Copies a command, and replaces each slot with a variable reference that suits the quoting around it."""

    def __init__(self, text: str, values: list[str], variables: dict[str, str]) -> None:
        self._text, self._values, self._variables = text, values, variables
        self._index = 0
        self.output: list[str] = []

    def copy_command(self, terminator: str) -> None:
        """Copy unquoted text, up to and including `terminator`."""
        heredocs: list[_Heredoc] = []
        open_parentheses = open_cases = 0
        while character := self._peek_text():
            is_word_start = self._index == 0 or self._text[self._index - 1] in _WORD_SEPARATORS
            if character == terminator and (terminator == "`" or not (open_parentheses or open_cases)):
                self._copy_text(1)
                return
            if character == "#" and is_word_start:
                self._copy_literal("\n", "{}")
            elif self._peek_text(3) == "<<<":
                self._copy_text(3)
            elif operator := _HEREDOC_OPERATOR.match(self._text, self._index):
                heredocs.append(self._copy_heredoc_operator(operator))
            elif character == "\n":
                self._copy_text(1)
                while heredocs:
                    self._copy_heredoc_body(heredocs.pop(0))
            elif is_word_start and (keyword := _CASE_KEYWORD.match(self._text, self._index)):
                # The patterns of a `case` end with unbalanced parentheses.
                open_cases = max(open_cases + (1 if keyword[0] == "case" else -1), 0)
                self._copy_text(len(keyword[0]))
            else:
                open_parentheses = max(open_parentheses + (character == "(") - (character == ")"), 0)
                self._copy_word_part(is_quoted=False)

    def copy_expandable(self, quoting: _Quoting) -> None:
        """Copy text in which the shell expands variables and does not split them, up to and including its end."""
        open_parentheses = 2
        while character := self._peek_text():
            if character == SLOT:
                self._replace_slot("{}", is_arithmetic=quoting == "arithmetic")
            elif not self._copy_expansion(is_quoted=True):
                self._copy_text(1)
                open_parentheses += (character == "(") - (character == ")")
                if (quoting == "double" and character == '"') or (quoting == "arithmetic" and not open_parentheses):
                    return

    def _copy_word_part(self, *, is_quoted: bool) -> None:
        character = self._peek_text()
        if character == SLOT:
            self._replace_slot('"{}"')
        elif not self._copy_expansion(is_quoted=is_quoted):
            self._copy_text(1)
            if character == '"':
                self.copy_expandable("double")
            elif character == "'" and not is_quoted:
                self._copy_literal("'", "'\"{}\"'")
                self._copy_text(1)

    def _copy_expansion(self, *, is_quoted: bool) -> bool:
        """Copy the escape sequence or the substitution that starts here. Return whether there is one."""
        character, prefix = self._peek_text(), self._peek_text(2)
        if prefix in (f"\\{SLOT}", f"${SLOT}"):
            # Unescaped, the character would combine with the variable reference.
            self.output.append("\\")
            self._copy_text(1)
        elif character == "\\" or prefix == "$$":
            self._copy_text(2)
        elif self._peek_text(3) == "$((":
            self._copy_text(3)
            self.copy_expandable("arithmetic")
        elif prefix == "$(" or character == "`":
            self._copy_text(1 if character == "`" else 2)
            self.copy_command("`" if character == "`" else ")")
        elif prefix == "${":
            self._copy_text(2)
            while self._peek_text() not in ("", "}"):
                self._copy_word_part(is_quoted=is_quoted)
            self._copy_text(1)
        else:
            return False
        return True

    def _copy_literal(self, terminator: str, reference_format: str) -> None:
        while (character := self._peek_text()) not in ("", terminator):
            if character == SLOT:
                self._replace_slot(reference_format)
            else:
                self._copy_text(1)

    def _copy_heredoc_operator(self, operator: re.Match[str]) -> _Heredoc:
        if SLOT in operator[2]:
            raise OdpError("a template cannot be the delimiter of a here-document.")
        self._copy_text(len(operator[0]))
        delimiter = "".join(shlex.split(operator[2]))
        return _Heredoc(delimiter, delimiter != operator[2], bool(operator[1]), len(self.output) - 1)

    def _copy_heredoc_body(self, heredoc: _Heredoc) -> None:
        body, last_line = "", ""
        for line in self._text[self._index :].split("\n"):
            if (line.lstrip("\t") if heredoc.strips_tabs else line) == heredoc.delimiter:
                last_line = f"{line}\n"
                break
            body += f"{line}\n"
        if SLOT not in body:
            self._copy_text(len(body) + len(last_line))
            return
        self._index += len(body) + len(last_line)
        if heredoc.is_quoted:
            # The shell expands nothing under a quoted delimiter, so use an unquoted one and escape the body.
            delimiter = "ODP_END"
            while delimiter in body:
                delimiter += "_"
            self.output[heredoc.output_index] = f"<<{'-' * heredoc.strips_tabs}{delimiter}"
            body, last_line = body.replace("\\", "\\\\").replace("$", "\\$").replace("`", "\\`"), f"{delimiter}\n"
        rewriter = _CommandRewriter(body, self._values, self._variables)
        rewriter.copy_expandable("heredoc")
        self.output += [*rewriter.output, last_line]

    def _replace_slot(self, reference_format: str, *, is_arithmetic: bool = False) -> None:
        name, value = f"ODP_VALUE_{len(self._variables)}", self._values[len(self._variables)]
        if is_arithmetic and not _INTEGER.fullmatch(value):
            raise OdpError(f"the value {value!r} is not an integer, so it cannot be rendered in $(( )).")
        self._variables[name] = value
        self.output.append(reference_format.format(f"${{{name}}}"))
        self._index += 1

    def _peek_text(self, length: int = 1) -> str:
        return self._text[self._index : self._index + length]

    def _copy_text(self, length: int) -> None:
        self.output.append(self._peek_text(length))
        self._index += length
