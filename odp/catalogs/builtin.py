"""The built-in catalogs of files: a directory for each schema under one root, and one for each table within."""

from collections.abc import Mapping

from pydantic import Field, SecretStr

from odp.catalogs.storage import StorageCatalog, StorageConfig
from odp.sql.identifiers import TableId
from odp.storage.directories import Directory


class LocalConfig(StorageConfig):
    root: str = Field("lake", description="The directory of the tables.")


class S3Config(StorageConfig):
    root: str = Field(pattern="^s3://.", description="`s3://bucket/prefix`.")
    endpoint_url: str | None = Field(None, description="For a store other than AWS.")
    region: str | None = Field(None, description="The bucket's region.")
    access_key_id: SecretStr | None = Field(None, description="Default: AWS's own search for credentials.")
    secret_access_key: SecretStr | None = Field(None, description="Goes with `access_key_id`.")
    session_token: SecretStr | None = Field(None, description="For temporary credentials.")


class AzureConfig(StorageConfig):
    root: str = Field(pattern="^(az|abfss?)://.", description="`az://container/prefix`.")
    account_name: str = Field(description="The storage account.")
    account_key: SecretStr | None = Field(None, description="Default: Azure's own search for credentials.")
    sas_token: SecretStr | None = Field(None, description="Instead of `account_key`.")
    endpoint_url: str | None = Field(None, description="For an emulator or a private cloud.")


class LocalCatalog(StorageCatalog):
    Config = LocalConfig

    def table_uri(self, table: TableId) -> str:
        return f"{self.config.root.rstrip('/')}/{table.schema}/{table.name}"

    def list_tables(self, schema: str | None) -> list[TableId]:
        uri = self.config.root if "://" in self.config.root else str(self.settings.path(self.config.root))
        options = self.storage_options(TableId(schema or "", ""), read_only=True)
        root = Directory(uri, options, self.filesystem(uri, options))
        return [
            TableId(schema_name, name)
            for schema_name in ([schema] if schema else root.list_names())
            for name in root.list_names(schema_name)
            if not name.startswith(".")
        ]

    def _get_options(self, **fields: str) -> dict[str, str]:
        values = {option: getattr(self.config, name) for option, name in fields.items()}
        options = {
            key: value.get_secret_value() if isinstance(value, SecretStr) else value
            for key, value in values.items()
            if value
        }
        return options | ({"allow_http": "true"} if (self.config.endpoint_url or "").startswith("http:") else {})


class S3Catalog(LocalCatalog):
    Config = S3Config  # type: ignore[assignment]

    def storage_options(self, table: TableId, *, read_only: bool) -> Mapping[str, str]:
        names = ("endpoint_url", "region", "access_key_id", "secret_access_key", "session_token")
        options = self._get_options(**{f"aws_{name}": name for name in names})
        # Without a region the client would ask a metadata service for one.
        return {"aws_region": "us-east-1"} | options if self.config.endpoint_url else options


class AzureCatalog(LocalCatalog):
    Config = AzureConfig  # type: ignore[assignment]

    def storage_options(self, table: TableId, *, read_only: bool) -> Mapping[str, str]:
        names = ("account_name", "account_key", "sas_token")
        return self._get_options(
            azure_storage_endpoint="endpoint_url", **{f"azure_storage_{name}": name for name in names}
        )
