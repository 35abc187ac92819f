"""SQL identifiers, analysis, lineage and DuckDB connections."""
