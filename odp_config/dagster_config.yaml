resources:
  - resource_kind: duckdb
    params: {database_path: data/warehouse.duckdb}
  - resource_kind: soda
    params: {project_dir: soda, checks_dir: scans}
