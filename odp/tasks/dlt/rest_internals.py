"""Every use of the private names of dlt's REST source. Written for dlt 1.34; `pyproject.toml` bounds the version.

`rest_api_source` creates one `RESTClient` for each resource and has no parameter for its class. Its hooks see neither
the selected rows nor the end of the pagination, so odp replaces `paginate` on those instances, and on no other.
"""

from collections.abc import Callable, Iterator
from typing import Any

from dlt.extract import DltResource
from dlt.sources.helpers.rest_client.client import RESTClient
from requests import Request, Response


def get_client(resource: DltResource) -> RESTClient:
    """Return the client that dlt bound to the `client` parameter of the resource's generator."""
    client: RESTClient = resource.explicit_args["client"]
    return client


def replace_paginate(client: RESTClient, paginate: Callable[..., Iterator[list[Any]]]) -> None:
    vars(client)["paginate"] = paginate


def create_request(client: RESTClient, path: str, **arguments: Any) -> Request:
    """Return the mutable request that paginators update. The public `RESTClient.request` does not expose it."""
    return client._create_request(path_or_url=path, **arguments)


def send_request(client: RESTClient, request: Request) -> Response:
    """Send `request` with the client's authentication, retries and timeout."""
    return client._send_request(request)
