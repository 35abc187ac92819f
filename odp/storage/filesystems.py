"""Creates fsspec file systems. fsspec is imported on first use, since local paths do not need it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from odp.config.settings import Settings
from odp.runtime.errors import OdpError, create_missing_extra_error
from odp.runtime.secrets import redact_text
from odp.storage.http import is_http

_HTTP_CONNECT_TIMEOUT_SECONDS = 30
_HTTP_READ_TIMEOUT_SECONDS = 300
_S3_ARGUMENTS = {
    "aws_access_key_id": "key",
    "aws_secret_access_key": "secret",
    "aws_session_token": "token",
    "aws_endpoint_url": "endpoint_url",
}
_AZURE_ARGUMENTS = ("account_name", "account_key", "sas_token", "client_id", "client_secret", "tenant_id")


@contextmanager
def wrap_remote_errors(name: str) -> Iterator[None]:
    """Convert the client-specific exceptions of a file system to `OdpError`."""
    try:
        yield
    except OdpError:
        raise
    except Exception as error:
        raise OdpError(f"{name} cannot be reached: {type(error).__name__}: {error}") from error


def create_data_filesystem(uri: str, settings: Settings) -> Any:
    """Return the file system of a data path, with the options of the `storage` resource."""
    import fsspec

    base = settings.storage.base or ""
    matches_base = "://" not in base or base.partition("://")[0] == uri.partition("://")[0]
    options = settings.storage.storage_options if matches_base and (base or not is_http(uri)) else {}
    with wrap_remote_errors(redact_text(uri)):
        if not is_http(uri):
            return fsspec.url_to_fs(uri, **{"use_listings_cache": False, **options})[0]
        from aiohttp import ClientTimeout

        # aiohttp's default limits a whole download to five minutes.
        timeout = ClientTimeout(sock_connect=_HTTP_CONNECT_TIMEOUT_SECONDS, sock_read=_HTTP_READ_TIMEOUT_SECONDS)
        # Without `encoded`, aiohttp rewrites the escapes in a query string, which invalidates a signed URL.
        defaults = {"use_listings_cache": False, "encoded": True, "timeout": timeout}
        return fsspec.filesystem("http", **defaults | dict(options))


def create_catalog_filesystem(uri: str, storage_options: Mapping[str, str]) -> Any:
    """Return the file system of a table. `storage_options` has `deltalake`'s key names."""
    import fsspec

    options = {key.lower(): value for key, value in storage_options.items()}
    protocol = uri.partition("://")[0] if "://" in uri else "file"
    if protocol in ("s3", "s3a"):
        extra, arguments = "s3", _get_s3_arguments(options)
    elif protocol in ("az", "abfs", "abfss"):
        extra, arguments = "azure", _get_azure_arguments(options)
    else:
        return fsspec.filesystem(protocol, use_listings_cache=False)
    try:
        return fsspec.filesystem(protocol, use_listings_cache=False, **arguments)
    except ImportError as error:
        raise create_missing_extra_error(f"A catalog on {protocol}://", extra) from error


def _get_s3_arguments(options: Mapping[str, str]) -> dict[str, Any]:
    arguments = {name: options[key] for key, name in _S3_ARGUMENTS.items() if key in options}
    return {**arguments, "client_kwargs": {"region_name": options.get("aws_region")}}


def _get_azure_arguments(options: Mapping[str, str]) -> dict[str, Any]:
    arguments = {name: options[key] for name in _AZURE_ARGUMENTS if (key := f"azure_storage_{name}") in options}
    if endpoint := options.get("azure_storage_endpoint"):
        account_key, sas_token = arguments.get("account_key"), arguments.get("sas_token")
        credential = f"AccountKey={account_key}" if account_key else f"SharedAccessSignature={sas_token}"
        arguments = {
            "connection_string": f"AccountName={arguments.get('account_name')};{credential};BlobEndpoint={endpoint}"
        }
    return {**arguments, "anon": False}
