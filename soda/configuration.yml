data_source warehouse:
  type: duckdb
