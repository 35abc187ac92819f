"""Name resolution in a sqlglot syntax tree, without the tables' schemas."""

from collections.abc import Iterator

from sqlglot import exp

from odp.sql.identifiers import TableId
from odp.sql.parser import parse_statements


def parse_query(sql: str) -> exp.Expr:
    """Parse one query, and give DuckDB's alternative syntax the tree of the standard syntax."""
    tree = parse_statements(sql)[0]
    _hoist_joins(tree)
    _expand_chained_extremes(tree)
    return tree


def _expand_chained_extremes(tree: exp.Expr) -> None:
    """Replace `x.max()` with `max(x)`, and likewise `min`."""
    for call in list(tree.find_all(exp.Dot)):
        function = {"max": exp.Max, "min": exp.Min}.get(call.expression.name.lower())
        if function and isinstance(call.expression, exp.Anonymous) and not call.expression.expressions:
            operand = call.this
            names = list(operand.flatten()) if isinstance(operand, exp.Dot) else [operand]
            if len(names) <= 2 and all(isinstance(name, exp.Identifier) for name in names):
                operand = exp.Column(this=names[-1], table=names[0] if len(names) == 2 else None)
            call.replace(function(this=operand))


def _hoist_joins(tree: exp.Expr) -> None:
    """Move joins to their select. sqlglot attaches those of `FROM a JOIN b` to `a` if no SELECT precedes."""
    for select in list(tree.find_all(exp.Select)):
        while from_clause := select.args.get("from_"):
            relation = from_clause.this
            if joins := relation.args.get("joins"):
                relation.set("joins", None)
                select.set("joins", [*joins, *(select.args.get("joins") or ())])
            elif _is_parenthesized_join(relation):
                from_clause.set("this", relation.this)
            else:
                break


def _is_parenthesized_join(relation: exp.Expr) -> bool:
    is_plain = isinstance(relation, exp.Subquery) and not any(map(relation.args.get, ("alias", "pivots", "sample")))
    return is_plain and isinstance(relation.this, exp.Table | exp.Subquery) and bool(relation.this.args.get("joins"))


def get_sources(select: exp.Select) -> list[exp.Expr]:
    """Return the relations in the FROM clause and the joins of `select`."""
    from_clause = select.args.get("from_")
    relations = [*([from_clause.this] if from_clause else []), *(join.this for join in select.args.get("joins") or ())]
    return [source for relation in relations for source in _flatten_joins(relation)]


def _flatten_joins(relation: exp.Expr) -> Iterator[exp.Expr]:
    if _is_parenthesized_join(relation):
        yield from _flatten_joins(relation.this)
    else:
        yield relation
    for join in relation.args.get("joins") or ():
        yield from _flatten_joins(join.this)


def get_join(source: exp.Expr) -> exp.Join | None:
    return source.parent if isinstance(source.parent, exp.Join) and source.arg_key == "this" else None


def is_nullable_source(source: exp.Expr, select: exp.Select) -> bool:
    """Return whether an outer or anti join lets `select` return rows while `source` has none."""
    join = get_join(source)
    if join and (join.side in ("LEFT", "FULL") or join.kind == "ANTI"):
        return True
    later_joins = (select.args.get("joins") or [])[(join.index or 0) + 1 if join else 0 :]
    return any(later_join.side in ("RIGHT", "FULL") for later_join in later_joins)


def find_cte(table: exp.Expr) -> exp.CTE | None:
    """Return the CTE that `table` names. Inside a CTE that is not recursive, its own name is a stored table."""
    if not isinstance(table, exp.Table) or table.db:
        return None
    return find_named_cte(table, table.name)


def find_named_cte(node: exp.Expr, name: str) -> exp.CTE | None:
    """Return the CTE called `name` that is visible at `node`."""
    while node.parent:
        child, node = node, node.parent
        if isinstance(node, exp.With):
            visible = node.expressions if node.recursive else node.expressions[: child.index]
        else:
            clause = node.args.get("with_")
            visible = clause.expressions if clause and clause is not child else []
        if cte := next((cte for cte in visible if cte.alias.lower() == name.lower()), None):
            assert isinstance(cte, exp.CTE)
            return cte
    return None


def is_recursive_reference(source: exp.Expr) -> bool:
    return (cte := find_cte(source)) is not None and is_descendant(source, cte)


def is_descendant(node: exp.Expr, ancestor: exp.Expr) -> bool:
    while node is not ancestor and node.parent:
        node = node.parent
    return node is ancestor


def get_table_id(source: exp.Expr) -> TableId | None:
    """Return the stored table that `source` names."""
    if not isinstance(source, exp.Table) or not isinstance(source.this, exp.Identifier) or find_cte(source):
        return None
    return TableId.from_parts([part.name for part in source.parts])


def get_query(source: exp.Expr) -> exp.Expr | None:
    """Return the query of a derived table or a CTE reference. For a recursive reference, return the anchor."""
    if cte := find_cte(source):
        query = unwrap_query(cte.this)
        if not is_descendant(source, cte):
            return query
        is_anchored = isinstance(query, exp.SetOperation) and not is_descendant(source, query.this)
        return unwrap_query(query.this) if is_anchored else None
    return unwrap_query(source.this) if isinstance(source, exp.Subquery | exp.Lateral) else None


def unwrap_query(query: exp.Expr) -> exp.Expr:
    while isinstance(query, exp.Subquery | exp.Paren):
        query = query.this
    return query


def get_column_aliases(source: exp.Expr) -> list[str]:
    """Return the lower-case names in the column list of `source`, as in `AS name(a, b)`, or of its CTE."""
    cte = find_cte(source)
    return [name.lower() for name in source.alias_column_names or (cte.alias_column_names if cte else [])]


def get_enclosing_selects(node: exp.Expr) -> Iterator[exp.Select]:
    """Yield the selects whose sources `node` can refer to, innermost first."""
    is_visible = True
    while node.parent:
        node = node.parent
        if isinstance(node, exp.Select):
            if is_visible:
                yield node
            is_visible = True
        elif isinstance(node, exp.With | exp.From):
            is_visible = False


def get_line(node: exp.Expr) -> int:
    """Return the one-based line of the first identifier in `node`."""
    lines = [int(name.meta["line"]) for name in node.find_all(exp.Identifier) if "line" in name.meta]
    return min(lines, default=1)


def split_conjuncts(condition: exp.Expr) -> list[exp.Expr]:
    condition = condition.unnest() if isinstance(condition, exp.Paren) else condition
    if isinstance(condition, exp.And):
        return [*split_conjuncts(condition.this), *split_conjuncts(condition.expression)]
    return [condition]


def contains_aggregate(node: exp.Expr) -> bool:
    nodes = node.walk(prune=lambda child: isinstance(child, exp.Query | exp.Window))
    return any(isinstance(child, exp.AggFunc) for child in nodes)
