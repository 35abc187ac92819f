"""Which values of a query derive from its target, the table that it writes."""

from collections.abc import Iterator
from enum import IntEnum

from sqlglot import exp

from odp.sql import scopes
from odp.sql.identifiers import TableId


class Origin(IntEnum):
    """How a value depends on the target. An expression has the largest origin of its operands."""

    NONE = 0
    # A column of a stored row.
    STORED = 1
    # A summary of the stored rows, such as `max(x)`, which is NULL if there are none.
    WATERMARK = 2
    # The result of a predicate on a watermark, from which a NULL watermark cannot be detected.
    PREDICATE = 3


def is_null_test(node: exp.Expr) -> bool:
    return isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)


def get_branches(node: exp.Case | exp.If) -> tuple[list[exp.Expr], list[exp.Expr]]:
    """Return the conditions and the results of a CASE or an `if`."""
    if isinstance(node, exp.If):
        conditions, results = [node.this], [node.args.get("true"), node.args.get("false")]
    else:
        conditions = [node.this, *(branch.this for branch in node.args["ifs"])]
        results = [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default")]
    return list(filter(None, conditions)), list(filter(None, results))


class TargetLineage:
    """The origins of the nodes of one syntax tree, which must not change while this is in use."""

    def __init__(self, target: TableId) -> None:
        self.target = target
        self._origins: dict[int, Origin] = {}
        self._output_origins: dict[tuple[int, str | None], Origin | None] = {}

    def is_target(self, source: exp.Expr) -> bool:
        return scopes.get_table_id(source) == self.target

    def reads_target(self, node: exp.Expr) -> bool:
        return any(
            self.is_target(table)
            or (
                (cte := scopes.find_cte(table)) is not None
                and not scopes.is_descendant(table, cte)
                and self.reads_target(cte)
            )
            for table in node.find_all(exp.Table)
        )

    def get_origin(self, node: exp.Expr) -> Origin:
        if id(node) not in self._origins:
            # The placeholder ends the recursion through an alias that has the name of its own operand.
            self._origins[id(node)] = Origin.NONE
            self._origins[id(node)] = self._compute_origin(node)
        return self._origins[id(node)]

    def _compute_origin(self, node: exp.Expr) -> Origin:
        if isinstance(node, exp.Column):
            return self.resolve_column(node)[1]
        if isinstance(node, exp.Query):
            origin = self.get_output_origin(scopes.unwrap_query(node), None) or Origin.NONE
            return Origin.WATERMARK if origin == Origin.STORED else origin
        if isinstance(node, exp.Count | exp.Exists) or is_null_test(node):
            return Origin.NONE
        if isinstance(node, exp.Window | exp.Filter):
            return self.get_origin(node.this)
        if isinstance(node, exp.In | exp.Any | exp.All) and (query := self._get_compared_query(node)):
            # A comparison with every stored value is well defined if there are none.
            origins = [self.get_output_origin(query, None) or Origin.NONE]
            origins += [self.get_origin(node.this)] if isinstance(node, exp.In) else []
        else:
            origins = [self.get_origin(child) for child in node.iter_expressions()]
        origin = max(origins, default=Origin.NONE)
        if isinstance(node, exp.Coalesce | exp.Greatest | exp.Least) and origin != Origin.PREDICATE:
            return min(origins)
        conditions = get_branches(node)[0] if isinstance(node, exp.Case | exp.If) else []
        if any(self.is_emptiness_test(child) for condition in conditions for child in condition.walk()):
            return Origin.NONE
        if isinstance(node, exp.AggFunc) and origin == Origin.STORED:
            return Origin.WATERMARK
        is_predicate = isinstance(node, exp.Predicate) and not isinstance(node, exp.Any | exp.All)
        return Origin.PREDICATE if is_predicate and origin == Origin.WATERMARK else origin

    def _get_compared_query(self, node: exp.Expr) -> exp.Expr | None:
        query = node.args.get("query") if isinstance(node, exp.In) else node.this
        return scopes.unwrap_query(query) if isinstance(query, exp.Query) else None

    def is_emptiness_test(self, node: exp.Expr) -> bool:
        """Return whether `node` is the user's own test for missing stored rows."""
        if isinstance(node, exp.Exists):
            return isinstance(node.parent, exp.Not) and self.reads_target(node)
        if isinstance(node, exp.Count) and node.parent_select:
            sources = scopes.get_sources(node.parent_select)
            return bool(sources) and all(map(self.reads_target, sources))
        return is_null_test(node) and bool(self.get_origin(node.this))

    def resolve_column(self, column: exp.Column) -> tuple[exp.Expr | None, Origin]:
        """Return the source of `column`, where the text determines it, and the column's origin."""
        name = column.name.lower()
        for select in scopes.get_enclosing_selects(column):
            sources = [source for source in scopes.get_sources(select) if not scopes.is_descendant(column, source)]
            if column.table:
                for source in sources:
                    if source.alias_or_name.lower() == column.table.lower():
                        return source, self.get_source_origin(source, name) or Origin.NONE
                continue
            if resolved := self._resolve_name(sources, name):
                return resolved
            for projection in select.expressions:
                is_alias = isinstance(projection, exp.Alias) and projection.alias.lower() == name
                if is_alias and not scopes.is_descendant(column, projection):
                    return None, self.get_origin(projection)
        return None, Origin.NONE

    def _resolve_name(self, sources: list[exp.Expr], name: str) -> tuple[exp.Expr, Origin] | None:
        matches = [
            (source, origin) for source in sources if (origin := self.get_source_origin(source, name)) is not None
        ]
        # The target matches any name, so next to another table its match is no evidence.
        if len(matches) < len(sources) and any(map(scopes.get_table_id, sources)):
            matches = [(source, origin) for source, origin in matches if origin != Origin.STORED]
        return max(matches, key=lambda match: match[1], default=None)

    def get_source_origin(self, source: exp.Expr, name: str | None) -> Origin | None:
        """Return the origin of the column `name` of `source`, or `None` if the text does not show such a column.

        If `name` is `None`, return the largest origin of all its columns.
        """
        if self.is_target(source):
            return Origin.STORED
        if (query := scopes.get_query(source)) is None:
            return None
        aliases = scopes.get_column_aliases(source)
        if name in aliases and isinstance(query, exp.Query):
            projections = query.selects
            if len(projections) >= len(aliases) and not any(projection.is_star for projection in projections):
                select = projections[0].parent_select
                assert select and name
                return self._promote_origin(select, self.get_origin(projections[aliases.index(name)]))
            name = None
        return self.get_output_origin(query, name)

    def get_output_origin(self, query: exp.Expr, name: str | None) -> Origin | None:
        if (key := (id(query), name)) not in self._output_origins:
            self._output_origins[key] = max(self._find_output_origins(query, name), default=None)
        return self._output_origins[key]

    def _find_output_origins(self, query: exp.Expr, name: str | None) -> Iterator[Origin]:
        origins: list[Origin | None] = []
        if isinstance(query, exp.SetOperation):
            branches = [query.this, query.expression] if isinstance(query, exp.Union) else [query.this]
            origins = [self.get_output_origin(scopes.unwrap_query(branch), name) for branch in branches]
        elif isinstance(query, exp.Values):
            origins = [self.get_origin(query)]
        elif isinstance(query, exp.Select):
            for projection in query.expressions:
                if projection.is_star and not isinstance(projection, exp.Query):
                    origins += self._find_star_origins(query, projection, name)
                elif name is None or projection.alias_or_name.lower() == name:
                    origins.append(self.get_origin(projection))
        return (self._promote_origin(query, origin) for origin in origins if origin is not None)

    def _find_star_origins(self, select: exp.Select, star: exp.Expr, name: str | None) -> list[Origin | None]:
        qualifier = star.text("table").lower()
        sources = [
            source
            for source in scopes.get_sources(select)
            if qualifier in ("", source.alias_or_name.lower())
            if not ((join := scopes.get_join(source)) and join.kind in ("SEMI", "ANTI"))
        ]
        if name is None:
            return [self.get_source_origin(source, None) for source in sources]
        return [resolved[1]] if (resolved := self._resolve_name(sources, name)) else []

    def _promote_origin(self, query: exp.Expr, origin: Origin) -> Origin:
        """Return `WATERMARK` for a stored column of the top rows, as in `ORDER BY x DESC LIMIT 1`."""
        if origin != Origin.STORED:
            return origin
        where, distinct = query.args.get("where"), query.args.get("distinct")
        selects_top_rows = (
            query.args.get("limit")
            or query.args.get("qualify")
            or (distinct and distinct.args.get("on"))
            or (where and self.get_origin(where) == Origin.PREDICATE)
        )
        return Origin.WATERMARK if selects_top_rows else origin
