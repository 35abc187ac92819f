"""The `dlt` task type. This is the only package that imports dlt."""
