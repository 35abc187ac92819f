"""One module for each task type: its params, what it reads, and the rows or files that it produces."""


def register_built_in() -> None:
    from odp.tasks import (  # noqa: F401
        duckdb_query,
        duckdb_table_to_file,
        duckdb_transform,
        external,
        file_to_duckdb,
        python,
        shell_command,
    )
    from odp.tasks.dlt import task  # noqa: F401
