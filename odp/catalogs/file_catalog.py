"""What a draft needs from a catalog that stores tables as files."""

from abc import abstractmethod

from odp.catalogs.base import Catalog
from odp.catalogs.formats import FileFormat
from odp.catalogs.journal import Entry, Journal
from odp.sql.identifiers import TableId
from odp.storage.directories import Directory


class FileCatalog(Catalog):
    @abstractmethod
    def list_tables(self, schema: str | None) -> list[TableId]:
        """Return the tables of one schema, or of all."""

    @abstractmethod
    def get_file_format(self, table: TableId) -> FileFormat: ...

    @abstractmethod
    def open_directory(self, table: TableId, *, read_only: bool) -> Directory: ...

    @abstractmethod
    def open_journal(self, state_key: str, *, read_only: bool) -> Journal: ...

    @abstractmethod
    def apply_entry(self, entry: Entry) -> None:
        """Apply the entry's commits to the tables that do not contain them yet."""

    @abstractmethod
    def recover_journal(self, state_key: str) -> Journal:
        """Return the journal, after applying its latest entry if that entry's writer has not."""
