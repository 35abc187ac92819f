"""Detection of partitioned tables whose rows reach a query's result regardless of the run's partition."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.errors import SqlglotError

from odp.sql import scopes
from odp.sql.identifiers import TableId
from odp.sql.target_lineage import TargetLineage


@dataclass(frozen=True)
class _Relation:
    # Whether the choice of its rows depends on the run's partition.
    is_restricted: bool = False
    # The partitioned tables, each with its line, whose rows it contains whatever the run's partition.
    unrestricted_reads: frozenset[tuple[TableId, int]] = frozenset()


def find_unrestricted_reads(
    sql: str, other_sql: str, target: TableId, partitioned_tables: Collection[TableId]
) -> list[tuple[TableId, int]]:
    """Return the tables and one-based lines. `sql` and `other_sql` are one query, rendered for two partitions."""
    try:
        tree, other_tree = scopes.parse_query(sql), scopes.parse_query(other_sql)
    except SqlglotError, RecursionError:
        return []
    partition_values = {
        id(node)
        for node, other in zip(tree.walk(), other_tree.walk(), strict=False)
        if isinstance(node.this, str) and node.this != other.this
    }
    if not partition_values and _is_grand_total(tree):
        return []
    relation = _Analyzer(target, partitioned_tables, partition_values).analyze_query(tree)
    return sorted(relation.unrestricted_reads, key=lambda read: (read[1], str(read[0])))


class _Analyzer:
    def __init__(self, target: TableId, partitioned_tables: Collection[TableId], partition_values: set[int]) -> None:
        self.lineage = TargetLineage(target)
        self.partitioned_tables, self.partition_values = partitioned_tables, partition_values
        self._relations: dict[int, _Relation] = {}
        self._dependencies: dict[int, bool] = {}

    def analyze_query(self, query: exp.Expr) -> _Relation:
        query = scopes.unwrap_query(query)
        if id(query) not in self._relations:
            # The placeholder ends the recursion through a correlated subquery.
            self._relations[id(query)] = _Relation()
            self._relations[id(query)] = self._compute_relation(query)
        return self._relations[id(query)]

    def _compute_relation(self, query: exp.Expr) -> _Relation:
        if isinstance(query, exp.Select):
            return self._analyze_select(query)
        if isinstance(query, exp.Pivot):
            return self._analyze_source(query.this)
        if not isinstance(query, exp.SetOperation):
            return self._analyze_source(query)
        left, right = self.analyze_query(query.this), self.analyze_query(query.expression)
        if isinstance(query, exp.Union):
            return _Relation(
                left.is_restricted or right.is_restricted, left.unrestricted_reads | right.unrestricted_reads
            )
        return _Relation(is_restricted=True) if right.is_restricted else left

    def _analyze_source(self, source: exp.Expr) -> _Relation:
        if any(self._depends_on_partition(pivot) for pivot in source.args.get("pivots") or ()):
            return _Relation(is_restricted=True)
        if (table := scopes.get_table_id(source)) in self.partitioned_tables and table:
            return _Relation(unrestricted_reads=frozenset({(table, scopes.get_line(source))}))
        if query := scopes.get_query(source):
            return self.analyze_query(query)
        # A table function or a file name may take the partition as an argument.
        return _Relation(is_restricted=not isinstance(source, exp.Values) and self._depends_on_partition(source))

    def _analyze_select(self, select: exp.Select) -> _Relation:
        sources = scopes.get_sources(select)
        if not sources or all(map(self._is_target_only, sources)):
            # A filter on the target's partition does not restrict the rows that are compared with it.
            return _Relation()
        filters = [select.args.get(name) for name in ("where", "having", "qualify")]
        filters += [select.args.get("order")] if select.args.get("limit") else []
        if any(map(self._is_partition_filter, filter(None, filters))) or self._has_conditional_aggregate(select):
            return _Relation(is_restricted=True)
        relation = self._analyze_source(sources[0])
        for index, source in enumerate(sources[1:], 1):
            relation = self._analyze_join(relation, sources[:index], source)
        return relation

    def _analyze_join(self, left: _Relation, left_sources: list[exp.Expr], source: exp.Expr) -> _Relation:
        join, right = scopes.get_join(source) or exp.Join(), self._analyze_source(source)
        if self._is_target_only(source):
            return left
        names = [name.name.lower() for name in join.args.get("using") or ()]
        is_filtered = (join.args.get("on") and self._is_partition_filter(join.args["on"])) or any(
            self._has_dependent_output(joined, name)
            for joined in (*left_sources, source)
            for name in ([None] if join.method == "NATURAL" else names)
        )
        if join.side in ("LEFT", "RIGHT"):
            preserved, lookup = (left, right) if join.side == "LEFT" else (right, left)
            if is_filtered or preserved.is_restricted or lookup.is_restricted:
                is_restricted = preserved.is_restricted or not preserved.unrestricted_reads
                return _Relation(is_restricted, preserved.unrestricted_reads)
        elif join.side != "FULL" and (is_filtered or left.is_restricted or right.is_restricted):
            return _Relation(is_restricted=True)
        if join.kind in ("SEMI", "ANTI"):
            return left
        return _Relation(left.is_restricted or right.is_restricted, left.unrestricted_reads | right.unrestricted_reads)

    def _is_target_only(self, source: exp.Expr) -> bool:
        query = scopes.get_query(source)
        sources = scopes.get_sources(query) if isinstance(query, exp.Select) else []
        return self.lineage.is_target(source) or (bool(sources) and all(map(self._is_target_only, sources)))

    def _has_conditional_aggregate(self, select: exp.Select) -> bool:
        """Return whether an aggregate selects its own rows, as in `sum(x) FILTER (day = …)`."""
        return any(
            isinstance(node, exp.AggFunc | exp.Filter)
            and not isinstance(node.parent, exp.Window)
            and self._depends_on_partition(node)
            for projection in select.expressions
            for node in projection.walk(prune=lambda child: isinstance(child, exp.Query))
        )

    def _is_partition_filter(self, condition: exp.Expr) -> bool:
        nodes = condition.walk(prune=lambda child: isinstance(child, exp.Query))
        return self._depends_on_partition(condition) or any(map(_selects_fixed_partition, nodes))

    def _depends_on_partition(self, node: exp.Expr) -> bool:
        if id(node) not in self._dependencies:
            self._dependencies[id(node)] = False
            self._dependencies[id(node)] = self._compute_dependency(node)
        return self._dependencies[id(node)]

    def _compute_dependency(self, node: exp.Expr) -> bool:
        if id(node) in self.partition_values:
            return True
        if isinstance(node, exp.Query):
            return self.analyze_query(node).is_restricted or self._has_dependent_projection(node, None)
        if isinstance(node, exp.Column) and self._is_dependent_column(node):
            return True
        return any(map(self._depends_on_partition, node.iter_expressions()))

    def _is_dependent_column(self, column: exp.Column) -> bool:
        name, qualifier = column.name.lower(), column.table.lower()
        for select in scopes.get_enclosing_selects(column):
            sources = [source for source in scopes.get_sources(select) if not scopes.is_descendant(column, source)]
            if any(
                self._has_dependent_output(source, name)
                for source in sources
                if qualifier in ("", source.alias_or_name.lower())
            ):
                return True
            aliases = (item for item in select.expressions if not qualifier and item.alias.lower() == name)
            if any(map(self._depends_on_partition, aliases)):
                return True
        return False

    def _has_dependent_output(self, source: exp.Expr, name: str | None) -> bool:
        """Return whether the column `name` of `source`, or any if `name` is `None`, derives from the partition."""
        query = scopes.get_query(source)
        if query is None:
            return isinstance(source, exp.Values) and self._depends_on_partition(source)
        return self._has_dependent_projection(query, None if name in scopes.get_column_aliases(source) else name)

    def _has_dependent_projection(self, query: exp.Expr, name: str | None) -> bool:
        query = scopes.unwrap_query(query)
        if isinstance(query, exp.SetOperation):
            return any(self._has_dependent_projection(branch, name) for branch in (query.this, query.expression))
        if not isinstance(query, exp.Select):
            return self._depends_on_partition(query)
        return any(
            any(self._has_dependent_output(source, name) for source in scopes.get_sources(query))
            if projection.is_star and not isinstance(projection, exp.Query)
            else name in (None, projection.alias_or_name.lower()) and self._depends_on_partition(projection)
            for projection in query.expressions
        )


def _is_grand_total(query: exp.Expr) -> bool:
    """Return whether `query` is an aggregate without GROUP BY, which returns one row and copies none."""
    query = scopes.unwrap_query(query)
    return (
        isinstance(query, exp.Select)
        and not query.args.get("group")
        and any(map(scopes.contains_aggregate, query.expressions))
    )


def _selects_fixed_partition(node: exp.Expr) -> bool:
    """Return whether `node` is like `_partition = 'EU'` or `_partition = (SELECT max(_partition) …)`."""
    if not isinstance(node, exp.EQ | exp.In):
        return False
    nodes = node.walk(prune=lambda child: isinstance(child, exp.Query))
    return [child.name.lower() for child in nodes if isinstance(child, exp.Column)] == ["_partition"]
