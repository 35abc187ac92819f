"""Column lineage: the source columns of each column of a query. Columns that cannot be traced are omitted."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from odp.sql.identifiers import TableId
from odp.storage.cache import cache_result

if TYPE_CHECKING:
    from sqlglot import exp


@dataclass(frozen=True)
class ColumnOrigin:
    sources: frozenset[tuple[TableId, str]] = frozenset()
    # Whether the values are one source column's, unchanged.
    is_copy: bool = False


type Outputs = list[tuple[str, ColumnOrigin | None]]


@cache_result
def trace_columns(sql: str, inputs: Mapping[TableId, list[str]], columns: list[str] | None) -> dict[str, ColumnOrigin]:
    """Return the origins by column. `columns` are the result's actual names, where they are known."""
    try:
        outputs = _Tracer(inputs).trace_query(sql)
    except Exception:
        # sqlglot raises many exception types on SQL that it does not support.
        return {}
    names = [name for name, _ in outputs]
    if columns is not None and len(columns) == len(outputs) and "*" not in names:
        return {name: origin for name, (_, origin) in zip(columns, outputs, strict=True) if origin}
    original_names = {name.lower(): name for name in columns or names}
    unique = [(name, origin) for name, origin in outputs if names.count(name) == 1 and not name.startswith("_col_")]
    return (
        {}
        if "*" in names
        else {original_names[name]: origin for name, origin in unique if origin and name in original_names}
    )


class _Tracer:
    def __init__(self, inputs: Mapping[TableId, list[str]]) -> None:
        self.inputs = {table: {name.lower(): name for name in names} for table, names in inputs.items()}
        self.scopes: dict[int, Any] = {}
        self.outputs_by_scope: dict[int, Outputs | None] = {}

    def trace_query(self, sql: str) -> Outputs:
        from sqlglot import exp
        from sqlglot.optimizer.qualify import qualify
        from sqlglot.optimizer.scope import traverse_scope

        from odp.sql.parser import parse_statements

        tree = parse_statements(sql)[0]
        if tree.find(exp.Pivot, exp.PositionalColumn):
            return []
        schema: dict[str, Any] = {}
        for table, names in self.inputs.items():
            schema.setdefault(table.folded[0], {})[table.folded[1]] = dict.fromkeys(names, "unknown")
        for table_node in tree.find_all(exp.Table):
            table_node.set("catalog", None)
        self.convert_chained_calls(tree)
        tree = qualify(
            tree, dialect="duckdb", db="main", schema=schema, validate_qualify_columns=False, quote_identifiers=False
        )
        scopes = traverse_scope(tree)
        self.scopes = {id(scope.expression): scope for scope in scopes}
        return self.get_outputs(scopes[-1]) or []

    def convert_chained_calls(self, tree: exp.Expr) -> None:
        """Make the `name` of `name.trim()` a column, which sqlglot leaves as a bare identifier."""
        from sqlglot import exp

        for dot in list(tree.find_all(exp.Dot)):
            if isinstance(dot.expression, exp.Func):
                parts = dot.this.parts if isinstance(dot.this, exp.Dot) else [dot.this]
                if all(isinstance(part, exp.Identifier) for part in parts) and not dot.find_ancestor(exp.Lambda):
                    dot.set("this", exp.column(*(part.name for part in reversed(parts))))

    def get_outputs(self, scope: Any) -> Outputs | None:
        key = id(scope.expression)
        if key not in self.outputs_by_scope:
            self.outputs_by_scope[key] = None  # Ends the recursion of a recursive CTE.
            outputs = self.compute_outputs(scope)
            aliases = [name.lower() for name in scope.outer_columns]
            self.outputs_by_scope[key] = outputs and [
                (aliases[index] if index < len(aliases) else name, origin)
                for index, (name, origin) in enumerate(outputs)
            ]
        return self.outputs_by_scope[key]

    def compute_outputs(self, scope: Any) -> Outputs | None:
        from sqlglot import exp

        node = scope.expression
        if isinstance(node, exp.SetOperation):
            left, right = (self.get_outputs(self.scopes[id(side.unnest())]) for side in (node.this, node.expression))
            if not isinstance(node, exp.Union) or not (left and right):
                return left if isinstance(node, exp.Except) or (left and right) else None
            if node.args.get("by_name"):
                sides = dict(left), dict(right)
                return [
                    (name, _merge_origins([side[name] for side in sides if name in side]))
                    for name in sides[0] | sides[1]
                ]
            return [
                (name, _merge_origins([left_origin, right_origin]))
                for (name, left_origin), (_, right_origin) in zip(left, right, strict=True)
            ]
        if isinstance(node, exp.Subquery | exp.Lateral) and isinstance(inner := node.this.unnest(), exp.Query):
            return self.get_outputs(self.scopes[id(inner)])
        if isinstance(node, exp.Select):
            return [pair for item in node.selects for pair in self.expand_projection(item, scope)]
        origin = self.trace_expression(node, scope)
        return [(name.lower(), origin and ColumnOrigin(origin.sources)) for name in node.alias_column_names]

    def expand_projection(self, item: exp.Expr, scope: Any) -> Outputs:
        from sqlglot import exp

        if not (star := item.find(exp.Columns)):
            return [("*" if item.is_star else item.alias_or_name.lower(), self.trace_expression(item.unalias(), scope))]
        sources = [source for _, source in scope.selected_sources.values()]
        available = self.get_source_columns(sources[0]) if len(sources) == 1 else None
        if available is None or star.args.get("unpack") or len(list(item.find_all(exp.Columns, exp.Column))) > 1:
            return [("*", None)]
        if star.this.is_string and star.this.name == star.this.name.lower():
            selected = [pair for pair in available if re.search(star.this.name, _get_original_name(*pair))]
        elif isinstance(star.this, exp.Star) and not any(star.this.args.values()):
            selected = available
        else:
            return [("*", None)]
        return [
            (name, origin and ColumnOrigin(origin.sources, origin.is_copy and item.unalias() is star))
            for name, origin in selected
        ]

    def get_source_columns(self, source: Any) -> Outputs | None:
        from sqlglot import exp

        if not isinstance(source, exp.Table):
            return self.get_outputs(self.scopes.get(id(source.expression), source))
        table = TableId(source.db, source.name)
        if table not in self.inputs:
            return None
        aliases = [name.lower() for name in source.alias_column_names]
        return [
            (aliases[index] if index < len(aliases) else name, ColumnOrigin(frozenset([(table, original_name)]), True))
            for index, (name, original_name) in enumerate(self.inputs[table].items())
        ]

    def trace_expression(self, node: exp.Expr, scope: Any) -> ColumnOrigin | None:
        from sqlglot import exp

        origins: list[ColumnOrigin | None] = []
        for part in node.walk(prune=lambda part: id(part) in self.scopes and part is not scope.expression):
            if isinstance(part, exp.Column):
                origins.append(self.trace_column(part, scope))
            elif isinstance(part, exp.TableColumn):
                origins.append(None)
            elif id(part) in self.scopes and part is not scope.expression and not isinstance(part.parent, exp.Exists):
                origins += [origin for _, origin in self.get_outputs(self.scopes[id(part)]) or [("", None)]]
        merged = _merge_origins(origins)
        return merged and ColumnOrigin(merged.sources, merged.is_copy and isinstance(node.unnest(), exp.Column))

    def trace_column(self, column: exp.Column, scope: Any) -> ColumnOrigin | None:
        while scope and column.table not in scope.sources:
            scope = scope.parent
        return (
            dict(self.get_source_columns(scope.sources[column.table]) or ()).get(column.name.lower()) if scope else None
        )


def _get_original_name(name: str, origin: ColumnOrigin | None) -> str:
    return (
        next((original_name for _, original_name in origin.sources if original_name.lower() == name), name)
        if origin
        else name
    )


def _merge_origins(origins: list[ColumnOrigin | None]) -> ColumnOrigin | None:
    if None in origins:
        return None
    sources = frozenset(source for origin in origins if origin for source in origin.sources)
    return ColumnOrigin(sources, len(sources) == 1 and all(origin and origin.is_copy for origin in origins))
