"""`TableReader`: access to the data sources that checks read."""

from collections.abc import Mapping

from odp.checks.models import DataSource
from odp.checks.sources import CheckContext, DuckDBFileSource, DuckDBSource, Source


class TableReader:
    """Opens each data source on first use. A warehouse source reads through `check_context`."""

    def __init__(self, data_sources: Mapping[str, DataSource], check_context: CheckContext) -> None:
        self._data_sources = data_sources
        self._check_context = check_context
        self._open_sources: dict[str, Source] = {}

    def get_source(self, name: str) -> Source:
        if name not in self._open_sources:
            self._open_sources[name] = self._open_source(self._data_sources[name])
        return self._open_sources[name]

    def close(self) -> None:
        for source in self._open_sources.values():
            source.close()

    def _open_source(self, data_source: DataSource) -> Source:
        if data_source.is_warehouse:
            return DuckDBSource(data_source, self._check_context)
        if data_source.type == "duckdb":
            return DuckDBFileSource(data_source)
        # This imports Soda.
        from odp.checks.external_source import ExternalSource

        return ExternalSource(data_source)
