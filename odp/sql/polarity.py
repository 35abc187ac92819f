"""Whether the rows that pass a filter are added to a query's result or removed from it."""

from dataclasses import dataclass, replace

from sqlglot import exp

from odp.sql import scopes


@dataclass(frozen=True)
class Usage:
    # False under an odd number of negations: NOT, the right side of EXCEPT, and anti joins.
    is_positive: bool = True
    # Whether the result is empty if the node has no rows, or is false.
    is_required: bool = True


def get_usage(node: exp.Expr) -> Usage:
    """Return how the root query uses `node`. A CTE with several references is positive if any of them is."""
    parent = node.parent
    if parent is None:
        return Usage()
    if isinstance(parent, exp.CTE):
        usages = [
            get_usage(table)
            for table in parent.root().find_all(exp.Table)
            if scopes.find_cte(table) is parent and not scopes.is_descendant(table, parent)
        ]
        return Usage(
            is_positive=any(usage.is_positive for usage in usages),
            is_required=any(usage.is_positive and usage.is_required for usage in usages),
        )
    usage = get_usage(parent)
    if (
        isinstance(parent, exp.Not)
        or (isinstance(parent, exp.Except) and node.arg_key == "expression")
        or (isinstance(parent, exp.Join) and _is_anti_join(parent))
    ):
        return Usage(not usage.is_positive, is_required=False)
    is_optional = (
        isinstance(parent, exp.Or | exp.Union | exp.Case | exp.If | exp.Coalesce)
        or (isinstance(parent, exp.Join) and bool(parent.side))
        or (isinstance(parent, exp.Select) and node.arg_key == "expressions")
    )
    return replace(usage, is_required=False) if is_optional and node.arg_key != "with_" else usage


def _is_anti_join(join: exp.Join) -> bool:
    """Return whether `join` is an ANTI JOIN, or a LEFT JOIN whose matches the WHERE clause removes."""
    where = join.parent.args.get("where") if join.parent and join.side == "LEFT" else None
    return join.kind == "ANTI" or any(
        isinstance(conjunct, exp.Is)
        and isinstance(conjunct.expression, exp.Null)
        and not conjunct.args.get("negate")
        and conjunct.this.text("table").lower() == join.this.alias_or_name.lower()
        for conjunct in (scopes.split_conjuncts(where.this) if where else ())
    )
