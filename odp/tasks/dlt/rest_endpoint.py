"""The request loop of one REST resource, which replaces `RESTClient.paginate`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from dlt.sources.helpers.rest_client.client import RESTClient
from dlt.sources.helpers.rest_client.exceptions import IgnoreResponseException
from dlt.sources.helpers.rest_client.paginators import BasePaginator
from requests import HTTPError, Request, Response

from odp.runtime.errors import OdpError
from odp.tasks.dlt import rest_fields, rest_internals, rest_selectors
from odp.tasks.dlt.rest_envelope import Envelope, find_envelope_error, find_object_error, parse_integer, read_envelope
from odp.tasks.dlt.rest_fields import has_identifier, normalize_name
from odp.tasks.dlt.rest_pages import Page, PageHistory, find_incompleteness, is_past_end
from odp.tasks.dlt.rest_paginators import (
    ConfiguredPaginator,
    Paginator,
    find_unrequested_page,
    get_parameters,
    infer_paginator,
)
from odp.tasks.dlt.rest_responses import create_response_error, create_status_error, decode_body
from odp.tasks.dlt.rest_selectors import BodyPath, Selection, SelectorError


@dataclass(frozen=True)
class EndpointOptions:
    resource_name: str
    path: str
    # dlt supplies `single_page` and `$` for a path that ends in a placeholder. These record whether the user set them.
    has_paginator: bool
    has_selector: bool
    verify_pagination: bool


class EndpointReader:
    def __init__(self, client: RESTClient, options: EndpointOptions) -> None:
        self.client, self.options = client, options
        last_segment = PurePosixPath(urlsplit(options.path).path).stem
        self.resource_names = {normalize_name(options.resource_name), normalize_name(last_segment)}
        # Shared by all requests of a dependent resource, so that a response of another shape is not taken as a row.
        self.inferred_path: BodyPath | None = None

    def iterate_pages(
        self, path: str, paginator: BasePaginator | None, data_selector: str | None, **request_arguments: Any
    ) -> Iterator[list[Any]]:
        """Yield the rows of each page, then raise `OdpError` if they are incomplete.

        dlt closes the generator when it needs no more rows, as with `row_order`, and nothing is verified then.
        """
        request = rest_internals.create_request(self.client, path, **request_arguments)
        if paginator is None:
            paginator = self.client.paginator
        elif not self.options.has_paginator:
            paginator = None
        adjusts_offset = self.options.verify_pagination
        configured = ConfiguredPaginator(paginator, request, adjusts_offset=adjusts_offset) if paginator else None
        try:
            yield from self._read_pages(request, configured, data_selector)
        except IgnoreResponseException:
            return

    def _read_pages(self, request: Request, paginator: Paginator | None, selector: str | None) -> Iterator[list[Any]]:
        fetch_page = partial(self._fetch_page, selector=selector)
        is_configured = paginator is not None
        history, request_hashes = PageHistory(), {_hash_request(request)}
        while True:
            page = fetch_page(request)
            paginator = paginator or infer_paginator(request, page, fetch_page)
            page = paginator.annotate_page(page)
            if history.contains_page(page) and not (paginator.follows_links and _lacks_identifiers(page)):
                if is_past_end(history, page):
                    return
                raise _create_repetition_error(page, paginator)
            history.add_page(page)
            has_content = page.response.status_code != HTTPStatus.NO_CONTENT
            has_next_page = has_content and paginator.advance_request(request, page, history)
            yield page.rows
            if not has_next_page:
                break
            if (request_hash := _hash_request(request)) in request_hashes:
                # A feed ends with an empty page that returns the cursor that it was given.
                is_proven = is_configured or paginator.follows_links or history.nonempty_page_count > 1
                if (page.is_empty and is_proven) or is_past_end(history, page):
                    break
                raise _create_repetition_error(page, paginator)
            request_hashes.add(request_hash)
        scope = paginator.get_scope(page, history) if self.options.verify_pagination else None
        if scope and (evidence := find_incompleteness(history, page, scope)):
            override = "If the API's statement is inexact, set verify_pagination: false."
            raise create_response_error(page.response, f"{evidence}. {paginator.hint} {override}")
        if scope and scope.is_unverified and (parameter := find_unrequested_page(request, page, fetch_page)):
            message = f"the first page is full, and {parameter} returns other rows. {paginator.hint}"
            raise create_response_error(page.response, message)

    def _fetch_page(self, request: Request, selector: str | None) -> Page:
        response = self._send_request(request)
        if response.status_code == HTTPStatus.NO_CONTENT:
            return Page(response, [], 0, Envelope(), ())
        body = decode_body(response)
        try:
            selection = self._select_rows(body, selector)
        except SelectorError as error:
            field = find_object_error(body, is_declared_row=True)
            raise (
                _create_api_error(response, field) if field else create_response_error(response, str(error))
            ) from None
        if selection.path:
            field = find_envelope_error(body, selection)
        else:
            field = find_object_error(body, is_declared_row=self.options.has_selector)
        if field:
            hint = "" if selection.path or self.options.has_selector else ' If it is a row, set data_selector: "$".'
            raise _create_api_error(response, field, hint)
        envelope = read_envelope(response, body, selection, _get_page_sizes(request))
        row_hashes = tuple(hash(repr(row)) for row in selection.rows)
        return Page(response, selection.rows, selection.record_count, envelope, row_hashes)

    def _send_request(self, request: Request) -> Response:
        try:
            response = rest_internals.send_request(self.client, request)
        except HTTPError as error:
            if error.response is None:
                raise
            raise create_status_error(error.response) from None
        if not HTTPStatus.OK <= response.status_code < HTTPStatus.MULTIPLE_CHOICES:
            raise create_status_error(response)
        return response

    def _select_rows(self, body: Any, selector: str | None) -> Selection:
        if selector:
            return rest_selectors.apply_selector(body, selector, self.resource_names)
        path = self.inferred_path
        if path is None:
            path = rest_selectors.infer_path(body, self.resource_names)
        if path is None:
            return Selection([body], (), None)
        if body is not None:
            self.inferred_path = path
        return rest_selectors.select_path(body, path)


def _hash_request(request: Request) -> int:
    return hash(repr((request.url, request.params, request.json, request.data)))


def _get_page_sizes(request: Request) -> set[int]:
    values = (
        value for name, value in get_parameters(request).items() if normalize_name(name) in rest_fields.PAGE_SIZES
    )
    return {size for size in map(parse_integer, values) if size is not None}


def _lacks_identifiers(page: Page) -> bool:
    """Return whether two pages with these rows could both be correct."""
    return not (isinstance(page.rows[0], dict) and has_identifier(page.rows[0]))


def _create_repetition_error(page: Page, paginator: Paginator) -> OdpError:
    return create_response_error(page.response, f"the pagination repeats a page. {paginator.hint}")


def _create_api_error(response: Response, field: str, hint: str = "") -> OdpError:
    message = f"the response has HTTP status {response.status_code} and reports an error in {field}.{hint}"
    return create_response_error(response, message)
