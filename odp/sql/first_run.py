"""Substitution of an empty relation for a query's target, the table that it writes, before that has rows."""

from collections.abc import Mapping

import duckdb
from sqlglot import exp

from odp.runtime.errors import OdpError
from odp.sql import engine
from odp.sql.analysis import analyze_sql, format_subquery
from odp.sql.identifiers import TableId
from odp.sql.resolver import RelationResolver, format_empty_relation, render_query
from odp.sql.scopes import parse_query

_PLACEHOLDER = "_odp_target"
_SYSTEM_COLUMNS = {"_valid_from": "TIMESTAMP", "_valid_to": "TIMESTAMP", "_partition": "VARCHAR"}


def substitute_empty_target(connection: duckdb.DuckDBPyConnection, sql: str, target: TableId, original_sql: str) -> str:
    """Return `sql` with an empty relation for `target`, whose columns are those that `original_sql` returns."""
    tree = parse_query(_replace_target(original_sql, target))
    names = _find_target_columns(tree)
    unfiltered_sql = _remove_filters(tree).sql("duckdb")
    try:
        try:
            columns = engine.describe_columns(connection, _define_placeholder(unfiltered_sql, dict.fromkeys(names)))
        except duckdb.Error:
            # An untyped NULL does not bind in an expression such as `max(day) - INTERVAL 1 DAY`.
            input_types = _describe_inputs(connection, original_sql, target) | _SYSTEM_COLUMNS
            # A column may also be read through a CTE that selects `*` from the target.
            referenced_names = (column.name.lower() for column in tree.find_all(exp.Column))
            names += [name for name in referenced_names if name in input_types]
            typed_sql = _define_placeholder(unfiltered_sql, {name: input_types.get(name) for name in names})
            columns = engine.describe_columns(connection, typed_sql)
    except duckdb.Error as error:
        raise OdpError(
            f"the columns of {target} cannot be determined before its first run: {engine.format_error(error)}"
        ) from error
    output_names = {name.lower() for name in columns}
    columns |= {name: _SYSTEM_COLUMNS[name] for name in _SYSTEM_COLUMNS if name in names and name not in output_names}
    return _define_placeholder(_replace_target(sql, target), columns)


def _replace_target(sql: str, target: TableId) -> str:
    return render_query(sql, RelationResolver({target: f"(SELECT * FROM {_PLACEHOLDER})"}))


def _define_placeholder(sql: str, columns: Mapping[str, str | None]) -> str:
    return f"WITH {_PLACEHOLDER} AS {format_empty_relation(columns)} FROM {format_subquery(sql)}"


def _describe_inputs(connection: duckdb.DuckDBPyConnection, sql: str, target: TableId) -> dict[str, str]:
    """Return the column types of the other tables that `sql` reads, by lower-case name."""
    tables = dict.fromkeys(TableId.from_parts(reference.parts) for reference in analyze_sql(sql, "duckdb").reads)
    return {
        name.lower(): data_type
        for table in tables
        if table != target
        for name, data_type in engine.describe_columns(connection, f"FROM {table.sql}").items()
    }


def _reads_placeholder(node: exp.Expr) -> bool:
    return any(table.name == _PLACEHOLDER for table in node.find_all(exp.Table))


def _find_target_columns(tree: exp.Expr) -> list[str]:
    """Return the columns that the query references in the selects that read the target directly."""
    names: list[str] = []
    for table in tree.find_all(exp.Table):
        source = table.find_ancestor(exp.Subquery) if table.name == _PLACEHOLDER else None
        if source and (select := source.parent_select):
            joins = select.args.get("joins") or []
            names += [name.name for join in joins for name in join.args.get("using") or ()]
            for column in select.find_all(exp.Column):
                is_unqualified = not column.table and not joins and column.parent_select is select
                if not column.is_star and (is_unqualified or column.table.lower() == source.alias.lower()):
                    names.append(column.name)
    return list(dict.fromkeys(name.lower() for name in names))


def _remove_filters(tree: exp.Expr) -> exp.Expr:
    """Return a copy of the query without the clauses that affect only its rows, not its columns."""
    tree = tree.copy()
    for select in list(tree.find_all(exp.Select)):
        for clause in ("where", "having", "qualify"):
            select.set(clause, None)
        for join in select.args.get("joins") or ():
            if join.args.get("on") and join.method != "ASOF":
                join.set("on", exp.true())

    def remove_exclusion(node: exp.Expr) -> exp.Expr:
        is_exclusion = isinstance(node, exp.Except) and _reads_placeholder(node.expression) and not node.ctes
        return node.this if is_exclusion else node

    unfiltered: exp.Expr = tree.transform(remove_exclusion)
    return unfiltered
