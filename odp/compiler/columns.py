"""Infers column names from SQL at load time, and validates the references to them."""

from odp.compiler.project import Asset, Project
from odp.runtime.errors import Diagnostics, SourceLocation, format_list, format_suggestion
from odp.sql.binding import bind_query
from odp.sql.identifiers import TableId, find_name


def infer_known_columns(project: Project, diagnostics: Diagnostics) -> dict[TableId, list[str]]:
    """Return the columns of each table that SQL alone determines, and report references to unknown columns."""
    columns_by_table: dict[TableId, list[str]] = {}
    changed_tables = {table for asset in project.assets.values() for table in asset.io.changes}
    for asset in project.assets.values():
        io = asset.io
        if not io.query or not io.query_location:
            continue
        reads = dict.fromkeys(table for table, _ in io.reads)
        binding = bind_query(io.query, {table: columns_by_table[table] for table in reads if table in columns_by_table})
        names = binding.columns
        if binding.unknown_column:
            name, line = binding.unknown_column
            input_columns = list(dict.fromkeys(column for table in reads for column in columns_by_table.get(table, ())))
            location = SourceLocation(io.query_location.file, io.query_location.line + line - 1)
            diagnostics.report_error(
                location,
                f"{asset.key} uses the unknown column {name}. "
                f"{format_suggestion(name, input_columns, 'Correct it.')} There are: {format_list(input_columns)}.",
            )
        # An incremental table may have columns that its SQL no longer returns.
        elif names and not (
            getattr(asset.task, "is_incremental", False) or asset.partitioning or "{{" in (io.sql or "")
        ):
            _validate_column_settings(asset, names, diagnostics)
            if asset.table and asset.table not in changed_tables:
                columns_by_table[asset.table] = names
    return columns_by_table


def _validate_column_settings(asset: Asset, names: list[str], diagnostics: Diagnostics) -> None:
    entry = asset.entry
    references = [
        ((key, name), name)
        for key in ("example", "column_descriptions", "column_lineage")
        for name in getattr(entry, key)
    ]
    references += [
        (("charts", index), name)
        for index, chart in enumerate(entry.charts)
        for name in (chart.x, chart.y, chart.color)
        if name
    ]
    for path, name in references:
        if not find_name(name, names):
            diagnostics.report_error(
                asset.node.get_location(*path), f"{asset.key} has no column {name}. There are: {format_list(names)}."
            )


def get_declared_lineage(asset: Asset, diagnostics: Diagnostics) -> dict[str, list[tuple[str, str]]]:
    """Return `column_lineage` as asset keys and column names."""
    lineage: dict[str, list[tuple[str, str]]] = {}
    for column, sources in asset.entry.column_lineage.items():
        lineage[column] = []
        for source in sources:
            key, _, name = source.partition(".")
            if key not in asset.parents or not name:
                parents = format_list(asset.parents) or "none; add depends_on"
                hint = f"Write PARENT.column, where PARENT is one of: {parents}."
                diagnostics.report_error(
                    asset.node.get_location("column_lineage", column), f"{source} is not a parent's column. {hint}"
                )
            lineage[column].append((key, name))
    return lineage
