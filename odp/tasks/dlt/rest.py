"""dlt's REST source, with verification that a harvest is complete."""

from typing import Any

from dlt.extract import DltSource
from dlt.sources.rest_api import rest_api_source

from odp.runtime.errors import OdpError
from odp.tasks.dlt import rest_internals
from odp.tasks.dlt.rest_endpoint import EndpointOptions, EndpointReader

_VERIFY_OPTION = "verify_pagination"


def create_rest_source(config: Any, options: dict[str, Any]) -> DltSource:
    """Return the source for `config`, in which each resource and its `endpoint` is a mapping."""
    defaults = config.get("resource_defaults") or {}
    default_endpoint = defaults.get("endpoint") or {}
    resources = [{**entry, "endpoint": _convert_endpoint(entry["endpoint"])} for entry in config["resources"]]
    dlt_config: Any = {**config, "resources": resources}
    if default_endpoint:
        dlt_config["resource_defaults"] = {**defaults, "endpoint": _convert_endpoint(default_endpoint)}
    source = rest_api_source(dlt_config, **options)
    for entry in config["resources"]:
        endpoint_options = _read_options(entry["name"], {**default_endpoint, **entry["endpoint"]})
        client = rest_internals.get_client(source.resources[entry["name"]])
        rest_internals.replace_paginate(client, EndpointReader(client, endpoint_options).iterate_pages)
    return source


def _read_options(resource_name: str, endpoint: dict[str, Any]) -> EndpointOptions:
    verify_pagination = endpoint.get(_VERIFY_OPTION, True)
    if not isinstance(verify_pagination, bool):
        raise OdpError(f"{_VERIFY_OPTION} is {verify_pagination!r}. Set it to true or false.")
    return EndpointOptions(
        resource_name=resource_name,
        path=endpoint.get("path") or resource_name,
        has_paginator=endpoint.get("paginator") is not None,
        has_selector=endpoint.get("data_selector") is not None,
        verify_pagination=verify_pagination,
    )


def _convert_endpoint(endpoint: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `endpoint` that contains only dlt's options."""
    converted = {key: value for key, value in endpoint.items() if key != _VERIFY_OPTION}
    if actions := endpoint.get("response_actions"):
        converted["response_actions"] = [_convert_response_action(action) for action in actions]
    return converted


def _convert_response_action(action: Any) -> Any:
    """Reject or convert the entries of `response_actions` that dlt accepts and never applies."""
    if not isinstance(action, dict):
        return action
    if isinstance(name := action.get("action"), str):
        if name != "ignore":
            raise OdpError(f"response_actions has the unknown action {name}. The only action is ignore.")
        if action.get("status_code") is None and action.get("content") is None:
            raise OdpError("an entry of response_actions matches no response. Set its status_code or content.")
    if isinstance(status_code := action.get("status_code"), str):
        if not status_code.isdecimal():
            raise OdpError(f"response_actions has the status_code {status_code}. Set it to one number, such as 404.")
        return {**action, "status_code": int(status_code)}
    return action
