"""Rewriting of predicates on a watermark, such as the target's `max`, so that they pass all rows while it is NULL.

Otherwise `WHERE id > (SELECT max(id) FROM target)` would keep an empty target empty on every run.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from sqlglot import exp

from odp.sql import scopes
from odp.sql.identifiers import TableId
from odp.sql.polarity import get_usage
from odp.sql.target_lineage import Origin, TargetLineage, get_branches, is_null_test

_COALESCE_HINT = "Give it a start value, as in coalesce(max(x), 0)."


@dataclass(frozen=True)
class Rewrite:
    sql: str
    # The one-based line and the message for each use of a watermark that cannot be rewritten.
    errors: list[tuple[int, str]]


class _Shape(Enum):
    """What a relation is while the target is empty."""

    # Its rows do not depend on stored rows, or it is an aggregate with one row.
    POPULATED = auto()
    # It has no rows, and one row of NULLs is an equivalent of its watermark.
    EMPTY = auto()
    # It has no rows, and would have one for each key.
    KEYED = auto()


def rewrite_watermarks(sql: str, target: TableId, *, is_partitioned: bool) -> Rewrite:
    """Return `sql` for an empty `target` or, with `is_partitioned`, for one in which any partition may be empty."""
    tree = scopes.parse_query(sql)
    rewriter = _Rewriter(target, is_partitioned)
    rewriter.analyze_tree(tree)
    return Rewrite(tree.sql("duckdb") if rewriter.apply_changes() else sql, sorted(set(rewriter.errors)))


class _Rewriter:
    def __init__(self, target: TableId, is_partitioned: bool) -> None:
        self.target, self.is_partitioned = target, is_partitioned
        self.lineage = TargetLineage(target)
        self.errors: list[tuple[int, str]] = []
        # Each predicate, the value that passes rows, and its watermarks.
        self.predicates: list[tuple[exp.Expr, bool, list[exp.Expr]]] = []
        self.padded_sources: list[exp.Expr] = []

    def analyze_tree(self, tree: exp.Expr) -> None:
        for node in tree.walk():
            if isinstance(node, exp.Where | exp.Having | exp.Qualify):
                self._analyze_condition(node.this)
            elif isinstance(node, exp.Join) and node.args.get("on"):
                self._analyze_condition(node.args["on"])
            elif isinstance(node, exp.GT | exp.GTE | exp.LT | exp.LTE) and _is_projected(node):
                self._add_predicate(node, passing_value=True)
            elif isinstance(node, exp.GenerateSeries) and self.lineage.get_origin(node) >= Origin.WATERMARK:
                self._report_error(node, "a series has no rows if its bound is NULL", _COALESCE_HINT)
        for select in tree.find_all(exp.Select):
            self._analyze_sources(select)

    def _report_error(self, node: exp.Expr, cause: str, hint: str) -> None:
        message = f"the query would return no rows while {self.target} is empty, because {cause}. {hint}"
        self.errors.append((scopes.get_line(node), message))

    def _analyze_condition(self, node: exp.Expr) -> None:
        lineage = self.lineage
        if isinstance(node, exp.And | exp.Or | exp.Not | exp.Paren):
            for operand in node.iter_expressions():
                self._analyze_condition(operand)
        elif isinstance(node, exp.Coalesce):
            if isinstance(node.this.unnest(), exp.Predicate | exp.Connector | exp.Not):
                self._analyze_coalesced_condition(node)
        elif isinstance(node, exp.Case | exp.If) and not any(map(lineage.get_origin, get_branches(node)[0])):
            for result in get_branches(node)[1] if lineage.get_origin(node) else ():
                self._analyze_condition(result)
        elif (lineage.get_origin(node) or is_null_test(node)) and not self._has_empty_branch(node):
            is_positive = get_usage(node).is_positive
            if not is_null_test(node):
                self._add_predicate(node, is_positive)
            elif is_positive == bool(node.args.get("negate")) and isinstance(node.this, exp.Subquery):
                # `(SELECT max(x) …) IS NOT NULL`, with no alternative for the empty target.
                self._add_predicate(node, is_positive, self._find_watermarks(node.this))

    def _analyze_coalesced_condition(self, node: exp.Coalesce) -> None:
        default = node.expressions[-1] if node.expressions else None
        if isinstance(default, exp.Boolean) and default.this != get_usage(node).is_positive:
            self._analyze_condition(node.this)

    def _has_empty_branch(self, node: exp.Expr) -> bool:
        """Return whether another operand of an enclosing OR or UNION selects the rows for the empty target."""
        while parent := node.parent:
            if isinstance(parent, exp.Or | exp.Union) and node.arg_key != "with_":
                other = parent.expression if node is parent.this else parent.this
                # A branch that reads other tables does not replace this one.
                is_alternative = isinstance(parent, exp.Or) or self._find_inputs(node) & self._find_inputs(other)
                if is_alternative and any(map(self._selects_if_empty, self._get_alternatives(other, parent))):
                    return True
            node = parent
        return False

    def _get_alternatives(self, branch: exp.Expr, parent: exp.Expr) -> Iterator[exp.Expr]:
        """Yield the nodes of `branch`. In a UNION, an OR handles the empty target only for its own branch."""
        return branch.walk(prune=lambda child: isinstance(parent, exp.Union) and isinstance(child, exp.Or))

    def _selects_if_empty(self, node: exp.Expr) -> bool:
        is_negated = isinstance(node.parent, exp.Not) or node.args.get("negate")
        return self.lineage.is_emptiness_test(node) and not (is_null_test(node) and is_negated)

    def _find_inputs(self, query: exp.Expr) -> set[TableId | str]:
        """Return the tables and the names of the CTEs that `query` reads, apart from those derived from the target."""
        tables = (table for table in query.find_all(exp.Table) if not self._has_watermark(table))
        return {scopes.get_table_id(table) or table.name.lower() for table in tables} - {self.target}

    def _add_predicate(self, node: exp.Expr, passing_value: bool, watermarks: list[exp.Expr] | None = None) -> None:
        watermarks = self._find_watermarks(node) if watermarks is None else watermarks
        if (join := _get_enclosing_join(node)) and (join.side or join.kind == "ANTI"):
            # An outer join keeps the rows that do not match its watermark relation.
            watermarks = [value for value in watermarks if all(s is not join.this for s in self._get_sources(value))]
        if not watermarks:
            return
        if any(scopes.is_recursive_reference(source) for value in watermarks for source in self._get_sources(value)):
            self._report_error(node, "the recursion starts from NULL", _COALESCE_HINT)
        elif join and join.method == "ASOF":
            self._report_error(node, "an ASOF JOIN does not match NULL", _COALESCE_HINT)
        elif self.is_partitioned and any(self.lineage.get_origin(value) == Origin.PREDICATE for value in watermarks):
            message = (
                f"the filter uses the result of a comparison with {self.target}, which has no value in an empty "
                f"partition. Move the comparison into the WHERE clause."
            )
            self.errors.append((scopes.get_line(node), message))
        else:
            self.predicates.append((node, passing_value, watermarks))

    def _find_watermarks(self, node: exp.Expr) -> list[exp.Expr]:
        """Return the operands of `node`, at any depth, that are NULL if the target has no rows for them."""
        origin = self.lineage.get_origin(node)
        if origin < Origin.WATERMARK:
            return []
        is_conditional_value = (
            isinstance(node, exp.Case | exp.If)
            and origin == Origin.WATERMARK
            and not any(map(self.lineage.get_origin, get_branches(node)[0]))
        )
        is_value = isinstance(node, exp.Column | exp.Query | exp.AggFunc | exp.Window | exp.Filter)
        if is_value or is_conditional_value or (isinstance(node, exp.Coalesce) and origin == Origin.WATERMARK):
            return [node]
        return [value for child in node.iter_expressions() for value in self._find_watermarks(child)]

    def _get_sources(self, watermark: exp.Expr) -> Iterator[exp.Expr]:
        for node in watermark.walk(prune=lambda child: isinstance(child, exp.Query)):
            if isinstance(node, exp.Column):
                source, origin = self.lineage.resolve_column(node)
                if source and origin:
                    yield source

    def _analyze_sources(self, select: exp.Select) -> None:
        """Pad or report each inner-joined relation that would remove all rows before a predicate is evaluated."""
        sources, usage = scopes.get_sources(select), get_usage(select)
        is_joined = any(self._get_shape(source) == _Shape.POPULATED for source in sources)
        is_exists = isinstance(select.parent, exp.Exists)
        if not usage.is_positive or not (is_joined or is_exists) or self._has_empty_branch(select):
            return
        compared = [
            source
            for predicate, _, watermarks in self.predicates
            if not _is_projected(predicate)
            for value in watermarks
            for source in self._get_sources(value)
        ]
        for source in sources:
            if scopes.is_nullable_source(source, select):
                continue
            shape, is_compared = self._get_shape(source), any(source is other for other in compared)
            if shape == _Shape.EMPTY and self._has_watermark(source):
                if is_joined or is_compared:
                    self.padded_sources.append(source)
            elif shape != _Shape.POPULATED and is_compared and usage.is_required:
                if is_joined:
                    self._report_error(source, "an inner join with its rows matches nothing", "Use LEFT JOIN.")
                elif select.args.get("group") or not _is_aggregate(select):
                    self._report_error(source, "EXISTS finds none of its rows", "Use NOT EXISTS, or compare with max.")
                continue
            if usage.is_required and self._joins_watermark_by_name(source, select):
                self._report_error(source, "USING and NATURAL do not match NULL", "Write the condition with ON.")

    def _has_watermark(self, source: exp.Expr) -> bool:
        return (self.lineage.get_source_origin(source, None) or Origin.NONE) >= Origin.WATERMARK

    def _joins_watermark_by_name(self, source: exp.Expr, select: exp.Select) -> bool:
        own_join = scopes.get_join(source)
        joins = [own_join] if own_join else (select.args.get("joins") or [])[:1]
        return any(
            (join.method == "NATURAL" and self._has_watermark(source))
            or any(
                self.lineage.get_source_origin(source, name.name.lower()) == Origin.WATERMARK
                for name in join.args.get("using") or ()
            )
            for join in joins
            if not join.side and join.kind != "ANTI"
        )

    def _get_shape(self, source: exp.Expr) -> _Shape:
        if self.lineage.is_target(source):
            return _Shape.EMPTY
        select = scopes.get_query(source)
        if not isinstance(select, exp.Select):
            return _Shape.POPULATED
        sources = [inner for inner in scopes.get_sources(select) if not scopes.is_nullable_source(inner, select)]
        shapes = [self._get_shape(inner) for inner in sources]
        if _Shape.POPULATED in shapes:
            # The padded relations no longer remove rows.
            shapes = [
                shape
                for inner, shape in zip(sources, shapes, strict=True)
                if not (shape == _Shape.EMPTY and self._has_watermark(inner))
            ]
        if set(shapes) <= {_Shape.POPULATED}:
            return _Shape.POPULATED
        if select.args.get("limit") and not _is_aggregate(select):
            return _Shape.EMPTY
        if _has_keys(select):
            return _Shape.EMPTY if select.args.get("limit") else _Shape.KEYED
        if _is_aggregate(select):
            return _Shape.EMPTY if select.args.get("having") else _Shape.POPULATED
        return _Shape.KEYED if _Shape.KEYED in shapes else _Shape.EMPTY

    def apply_changes(self) -> bool:
        """Modify the tree, and return whether it changed. `self.lineage` is invalid afterwards."""
        opaque_ids = {
            id(value)
            for _, _, watermarks in self.predicates
            for value in watermarks
            if self.lineage.get_origin(value) == Origin.PREDICATE
        }
        nodes = [*self.padded_sources, *(predicate for predicate, _, _ in self.predicates)]
        predicates = {id(node): (passing_value, watermarks) for node, passing_value, watermarks in self.predicates}
        # Inner nodes come first, because the replacement of an outer node contains copies of them.
        for node in sorted({id(node): node for node in nodes}.values(), key=lambda node: -node.depth):
            if id(node) in predicates:
                passing_value, watermarks = predicates[id(node)]
                node.replace(_guard_predicate(node, passing_value, watermarks, opaque_ids))
            else:
                node.replace(_pad_source(node))
        return bool(nodes)


def _guard_predicate(node: exp.Expr, passing_value: bool, watermarks: list[exp.Expr], opaque_ids: set[int]) -> exp.Expr:
    def add_guard(predicate: exp.Expr, operands: list[exp.Expr]) -> exp.Expr:
        tests = [
            exp.true() if id(value) in opaque_ids else _create_null_test(value)
            for value in watermarks
            if any(scopes.is_descendant(value, operand) for operand in operands)
        ]
        return (
            exp.case().when(exp.or_(*tests), exp.Boolean(this=passing_value)).else_(predicate) if tests else predicate
        )

    if not isinstance(node, exp.Between):
        return add_guard(node.copy(), [node])
    # A bound that is not a watermark still filters.
    value, low, high = node.this, node.args["low"], node.args["high"]
    return exp.paren(
        exp.and_(
            add_guard(exp.GTE(this=exp.paren(value), expression=exp.paren(low)), [value, low]),
            add_guard(exp.LTE(this=exp.paren(value), expression=exp.paren(high)), [value, high]),
        )
    )


def _create_null_test(watermark: exp.Expr) -> exp.Expr:
    is_compared_set = watermark.arg_key == "query" or isinstance(watermark.parent, exp.Any | exp.All)
    if not isinstance(watermark, exp.Query) or (len(watermark.selects) == 1 and not is_compared_set):
        is_null = exp.paren(watermark).is_(exp.null())
        if isinstance(watermark, exp.Query) and isinstance(row := watermark.selects[0].unalias(), exp.Tuple):
            # Over no rows, `(max(a), max(b))` is a row of NULLs, which is not NULL.
            null_row = exp.Tuple(expressions=[exp.null() for _ in row.expressions])
            return exp.or_(is_null, exp.NullSafeEQ(this=exp.paren(watermark), expression=null_row))
        return is_null
    rows = exp.Subquery(this=scopes.unwrap_query(watermark).copy())
    has_values = exp.Columns(this=exp.Star()).is_(exp.null()).not_()
    return exp.not_(exp.Exists(this=exp.select("1").from_(rows).where(has_values)))


def _pad_source(source: exp.Expr) -> exp.Expr:
    """Return a relation with the rows of `source`, or with one row of NULLs if it has none."""
    name = source.alias_or_name or f"_odp_watermark_{source.depth}_{scopes.get_line(source)}"
    relation = source.copy()
    if not source.alias_or_name:
        relation.set("alias", exp.TableAlias(this=exp.to_identifier(name)))
    padded = exp.select(exp.Column(this=exp.Star(), table=exp.to_identifier(name, quoted=True))).from_("(SELECT 1)")
    padded.append("joins", exp.Join(this=relation, side="LEFT", on=exp.true()))
    return padded.subquery(exp.to_identifier(name, quoted=True))


def _get_clause(node: exp.Expr) -> exp.Expr | None:
    return node.find_ancestor(exp.Where, exp.Having, exp.Qualify, exp.Join, exp.Select)


def _is_projected(node: exp.Expr) -> bool:
    return isinstance(_get_clause(node), exp.Select)


def _get_enclosing_join(node: exp.Expr) -> exp.Join | None:
    return clause if isinstance(clause := _get_clause(node), exp.Join) else None


def _is_aggregate(select: exp.Select) -> bool:
    return bool(select.args.get("having")) or any(map(scopes.contains_aggregate, select.expressions))


def _has_keys(select: exp.Select) -> bool:
    """Return whether `select` returns one row for each value of some columns."""
    group, distinct = select.args.get("group"), select.args.get("distinct")
    if group:
        return not group.args.get("all") or not all(map(scopes.contains_aggregate, select.expressions))
    windows = (window for window in select.find_all(exp.Window) if window.parent_select is select)
    return bool(distinct and distinct.args.get("on")) or any(window.args.get("partition_by") for window in windows)
