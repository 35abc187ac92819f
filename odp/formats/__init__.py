"""CSV, JSON, Excel and Parquet readers and writers, and type inference."""
