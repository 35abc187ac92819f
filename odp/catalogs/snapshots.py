"""The JSON models of a table's files and commits. Their field names and aliases are part of the stored format."""

import json

from pydantic import BaseModel, ConfigDict, Field

from odp.catalogs.base import Columns
from odp.state.migrations import STATE_FORMAT, check_format


class StoredModel(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class StoredDocument(StoredModel):
    """A JSON file. It is encoded by `json`, since pydantic's encoder changes NaN and rejects lone surrogates."""

    format: int = STATE_FORMAT

    def encode_json(self) -> bytes:
        return json.dumps(self.model_dump()).encode()


def decode_document[D: StoredDocument](model: type[D], content: bytes, uri: str) -> D:
    document = json.loads(content)
    check_format(document["format"], uri)
    return model.model_validate(document)


class DataFile(StoredModel):
    size: int
    row_count: int = Field(alias="rows")


class Snapshot(StoredModel):
    """A table's schema and files at one version."""

    version: int = -1
    # Identifies the last odp commit that the table contains. Tokens increase monotonically.
    token: int = 0
    columns: Columns = {}
    files: dict[str, DataFile] = {}
    description: str | None = None
    comments: dict[str, str] = {}


class Commit(StoredModel):
    """One draft's change to one table: it adds `table.files`, and removes `removed_files` or, to overwrite, all."""

    table: Snapshot
    removed_files: list[str] = Field(alias="removed")
    is_overwrite: bool = Field(alias="whole")
    write_kind: str = Field(alias="kind")
