"""Template rendering in SQL, where a value is quoted or escaped to suit its position."""

import re

from odp.runtime.errors import OdpError
from odp.runtime.templates import SLOT, Lookup, PartitionKey, Pending, TemplateError, extract_values, format_value
from odp.sql.identifiers import TableId, quote_literal
from odp.sql.tokens import Token, tokenize_sql

_WORD = re.compile(r"\w+")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def render_sql(text: str, lookup: Lookup) -> str:
    if "{{" not in text:
        return text
    slotted_text, values = extract_values(text, lookup)
    # An underscore is valid in every token that a template can be in, and starts no quoted token.
    tokens = tokenize_sql(slotted_text.replace(SLOT, "_"))
    first_part, *parts = slotted_text.split(SLOT)
    output, index = [first_part], len(first_part)
    for (value, line_offset), part in zip(values, parts, strict=True):
        token = next(token for token in reversed(tokens) if token.start <= index)
        try:
            output += [_format_slot(value, token, slotted_text, index), part]
        except OdpError as error:
            raise TemplateError(str(error), line_offset) from error
        index += 1 + len(part)
    return "".join(output)


def _format_slot(value: object, token: Token, slotted_text: str, index: int) -> str:
    text, prefix = format_value(value), slotted_text[token.start : index]
    if token.token_type == "comment":
        return " "
    if prefix.startswith('"'):
        return text.replace('"', '""')
    if prefix.startswith("$") and token.token_type == "string_const":
        if "$" in text:
            raise OdpError("a value that contains $ cannot be rendered in a $$ string. Use single quotes.")
        return text
    if prefix.startswith(("e'", "E'")):
        if (len(prefix) - len(prefix.rstrip("\\"))) % 2:
            raise OdpError("a template in an E'' string cannot follow a backslash. Write two backslashes.")
        return text.replace("\\", "\\\\").replace("'", "''")
    if token.token_type == "string_const":
        return text.replace("'", "''")
    if isinstance(value, TableId):
        return value.sql
    neighbors = slotted_text[max(index - 1, 0) : index] + slotted_text[index + 1 : index + 2]
    if any(character.isalnum() or character in f"_.{SLOT}" for character in neighbors):
        if not _WORD.fullmatch(text):
            raise OdpError(f"the value {text!r} cannot be part of a name. Put the whole name in double quotes.")
        return text
    return _format_literal(value)


def _format_literal(value: object) -> str:
    text = format_value(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_format_literal, value))}]"
    if value is None or isinstance(value, bool):
        return "NULL" if value is None else text
    if not isinstance(value, Pending | PartitionKey) and _NUMBER.fullmatch(text):
        return f"({text})" if text[0] == "-" else text
    return quote_literal(text)
