"""The macros and types that SQL defines and uses. Tokens supply the names, because sqlglot renames functions."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from odp.sql.identifiers import TableId
from odp.sql.models import ObjectName
from odp.sql.tokens import Token, skip_words


def find_definition(tokens: Sequence[Token]) -> tuple[ObjectName, bool] | None:
    """Return the macro or type that a statement creates, and whether it is temporary."""
    rest = skip_words(tokens, "create", "or", "replace", "temp", "temporary")
    if tokens[0].word != "create" or rest[0].word not in ("macro", "function", "type"):
        return None
    is_temporary = tokens[len(tokens) - len(rest) - 1].word in ("temp", "temporary")
    name_tokens, schema = skip_words(rest[1:], "if", "not", "exists"), "main"
    while len(name_tokens) > 2 and name_tokens[1].text == ".":
        schema, name_tokens = name_tokens[0].name, name_tokens[2:]
    return ObjectName("type" if rest[0].word == "type" else "function", schema, name_tokens[0].name), is_temporary


def find_calls(tokens: Sequence[Token], trees: Sequence[exp.Expr]) -> Iterator[ObjectName]:
    """Yield the functions called. `x.f()` yields both `x.f` and `main.f`, since `x` may be a schema or an argument."""
    # A table, a CTE or an alias may also precede a bracket.
    identifier_starts = {
        identifier.meta.get("start")
        for tree in trees
        for identifier in tree.find_all(exp.Identifier)
        if not isinstance(identifier.parent, exp.Anonymous) or identifier.arg_key != "this"
    }
    for index, token in enumerate(tokens[:-1]):
        is_name = token.token_type in ("identifier", "keyword") and token.start not in identifier_starts
        if is_name and tokens[index + 1].text == "(":
            yield ObjectName("function", "main", token.name)
            if index > 1 and tokens[index - 1].text == ".":
                yield ObjectName("function", tokens[index - 2].name, token.name)


def find_user_types(trees: Sequence[exp.Expr]) -> Iterator[ObjectName]:
    for tree in trees:
        for data_type in tree.find_all(exp.DataType):
            if name := data_type.args.get("kind"):
                parts = (
                    name.split(".") if isinstance(name, str) else [part.name for part in name.find_all(exp.Identifier)]
                )
                yield ObjectName("type", *TableId.from_parts(parts).folded)
