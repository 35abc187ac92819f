"""Column names that follow from a query's syntax tree and from those of its input tables that are known."""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from odp.sql import scopes
from odp.sql.identifiers import TableId, find_name

type TableColumns = Mapping[TableId, list[str]]


def infer_query_columns(query: exp.Expr, inputs: TableColumns) -> list[str] | None:
    """Return the names of the query's columns, or None if they depend on data or on an unknown table."""
    query = scopes.unwrap_query(query)
    if isinstance(query, exp.SetOperation):
        left = infer_query_columns(query.this, inputs)
        if not query.args.get("by_name"):
            return left
        right = infer_query_columns(query.expression, inputs)
        return left and right and [*left, *(name for name in right if not find_name(name, left))]
    if not isinstance(query, exp.Select) or query.args.get("pivots"):
        return None
    names: list[str] = []
    for projection in query.expressions:
        if projection.find(exp.Columns, exp.Unnest, exp.Explode):
            return None
        if isinstance(projection, exp.Star | exp.Column) and projection.is_star:
            if (star_names := _expand_star(query, projection, inputs)) is None:
                return None
            names += star_names
        elif isinstance(projection, exp.Alias | exp.Column) and not isinstance(projection.this, exp.Star):
            names.append(projection.alias_or_name)
        else:
            return None
    # DuckDB renames duplicates.
    return names if names and len({name.lower() for name in names}) == len(names) else None


def _infer_source_columns(source: exp.Expr, inputs: TableColumns) -> list[str] | None:
    join = scopes.get_join(source)
    if source.args.get("pivots") or (join and join.args.get("pivots")):
        return None
    if table := scopes.get_table_id(source):
        names = inputs.get(table)
    else:
        names = infer_query_columns(query, inputs) if (query := scopes.get_query(source)) else None
    for aliased in filter(None, [scopes.find_cte(source), source]):
        names = names and [*aliased.alias_column_names, *names[len(aliased.alias_column_names) :]]
    return names


def _expand_star(select: exp.Select, projection: exp.Expr, inputs: TableColumns) -> list[str] | None:
    qualifier, star = projection.text("table").lower(), projection.find(exp.Star)
    assert star
    names: list[str] = []
    for source in scopes.get_sources(select):
        join = scopes.get_join(source)
        if qualifier not in ("", source.alias_or_name.lower()) or (join and join.kind in ("SEMI", "ANTI")):
            continue
        if (source_names := _infer_source_columns(source, inputs)) is None:
            return None
        merged_names: list[str] = []
        if join and not qualifier:
            merged_names = names if join.method == "NATURAL" else [name.name for name in join.args.get("using") or ()]
        names = [*names, *(name for name in source_names if not find_name(name, merged_names))]
    excluded = star.args.get("except_") or ()
    if not names or star.args.get("ilike") or any(column.text("table") for column in excluded):
        return None
    excluded_names = [column.name for column in excluded]
    new_names = {alias.this.name.lower(): alias.alias for alias in star.args.get("rename") or ()}
    return [new_names.get(name.lower(), name) for name in names if not find_name(name, excluded_names)]


def find_unknown_columns(tree: exp.Expr, inputs: TableColumns) -> Iterator[exp.Identifier]:
    """Yield the names in `table.name`, EXCLUDE, REPLACE and USING that their sources lack.

    DuckDB's errors for these do not carry the name as a field.
    """
    for select in tree.find_all(exp.Select):
        sources = scopes.get_sources(select)
        source_columns = [_infer_source_columns(source, inputs) for source in sources]
        if None in source_columns:
            continue
        columns = {
            source.alias_or_name.lower(): names or [] for source, names in zip(sources, source_columns, strict=True)
        }
        all_names = [name for names in source_columns for name in names or ()]
        references: list[tuple[exp.Expr, list[str]]] = []
        for node in select.find_all(exp.Column, exp.Star, exp.Join):
            if node.parent_select is not select:
                continue
            if isinstance(node, exp.Star):
                references += [(column.this, all_names) for column in node.args.get("except_") or ()]
                references += [(alias.args["alias"], all_names) for alias in node.args.get("replace") or ()]
            elif isinstance(node, exp.Join):
                right_index = next((index for index, source in enumerate(sources) if source is node.this), None)
                if right_index is not None:
                    left_names = [name for names in source_columns[:right_index] for name in names or ()]
                    sides = left_names, source_columns[right_index] or []
                    references += [(name, side) for name in node.args.get("using") or () for side in sides]
            # A qualifier that is also a column may mean a struct.
            elif (qualifier := node.text("table").lower()) in columns and not (
                node.text("db") or find_name(qualifier, all_names)
            ):
                references.append((node.this, [*columns[qualifier], "rowid"]))
        for reference, names in references:
            if (identifier := reference.find(exp.Identifier)) and not find_name(identifier.name, names):
                yield identifier
