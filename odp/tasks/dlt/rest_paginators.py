"""Paginators: dlt's, as configured, or one that is inferred from the first page."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, urljoin, urlsplit

from dlt.common.jsonpath import find_values
from dlt.sources.helpers.rest_client import paginators
from dlt.sources.helpers.rest_client.exceptions import IgnoreResponseException
from requests import Request

from odp.runtime.errors import OdpError
from odp.tasks.dlt.rest_envelope import Field, parse_integer
from odp.tasks.dlt.rest_pages import Page, PageHistory, Scope
from odp.tasks.dlt.rest_responses import create_response_error


class Paginator:
    """Requests no further page. Subclasses override `advance_request`."""

    hint = "Set the endpoint's paginator; single_page takes only the first page."
    # Whether the API supplies each URL, so that it cannot have ignored a parameter that odp chose.
    follows_links = False

    def annotate_page(self, page: Page) -> Page:
        """Return `page` with the envelope fields that only the paginator's configuration identifies."""
        return page

    def advance_request(self, request: Request, page: Page, history: PageHistory) -> bool:
        """Change `request` to ask for the page after `page`, and return whether there is one."""
        return False

    def get_scope(self, last_page: Page, history: PageHistory) -> Scope | None:
        """Return what the pages must cover, or `None` if the user's limit ended them."""
        return Scope(is_unverified=history.page_count == 1)


class ConfiguredPaginator(Paginator):
    def __init__(self, paginator: paginators.BasePaginator, request: Request, *, adjusts_offset: bool) -> None:
        self.paginator = deepcopy(paginator)
        self.paginator.init_request(request)
        self.adjusts_offset = adjusts_offset
        self.follows_links = isinstance(paginator, paginators.BaseNextUrlPaginator)
        is_zero_based = isinstance(paginator, paginators.PageNumberPaginator) and paginator.base_index == 0
        self.hint = "Correct the endpoint's paginator." + " If the first page is 1, set base_page: 1." * is_zero_based

    def annotate_page(self, page: Page) -> Page:
        envelope = page.envelope
        total = parse_integer(self._find_value("total_path", page))
        is_known = envelope.total_rows or envelope.total_pages
        is_row_total = isinstance(self.paginator, paginators.OffsetPaginator)
        if total is not None and (not is_known or (is_row_total and not envelope.total_rows)):
            envelope = replace(envelope, total_rows=Field("value at total_path", "total", total))
        if not envelope.more_flag and self._find_value("has_more_path", page) in (True, "true"):
            envelope = replace(envelope, more_flag=Field("value at has_more_path", "hasmore", True))
        return replace(page, envelope=envelope)

    def _find_value(self, option: str, page: Page) -> object:
        path = getattr(self.paginator, option, None)
        return next(iter(find_values(path, page.response.json())), None) if path and page.response.content else None

    def advance_request(self, request: Request, page: Page, history: PageHistory) -> bool:
        paginator = self.paginator
        if isinstance(paginator, paginators.OffsetPaginator) and self.adjusts_offset:
            self._adjust_step(paginator, page, history)
        # A page whose records the selector filtered out is not the end.
        rows = page.rows or [None] * (page.record_count or 0)
        try:
            paginator.update_state(page.response, rows)
        except ValueError:
            # dlt's message contains the whole response body.
            message = (
                "the paginator's total_path or has_more_path matches no valid value. Correct it or set it to null."
            )
            raise create_response_error(page.response, message) from None
        if not paginator.has_next_page:
            return False
        paginator.update_request(request)
        return bool(request.url)

    def _adjust_step(self, paginator: paginators.OffsetPaginator, page: Page, history: PageHistory) -> None:
        """Advance by the rows received: dlt advances by `limit`, which skips rows if the API caps the page size."""
        if history.is_overlapping and paginator.value_step != paginator.limit:
            message = f"the API returns pages that overlap and whose size is not the limit, {paginator.limit}."
            raise create_response_error(page.response, f"{message} {self.hint}")
        paginator.value_step = page.record_count or paginator.limit

    def get_scope(self, last_page: Page, history: PageHistory) -> Scope | None:
        paginator = self.paginator
        has_end_flag = getattr(paginator, "has_more_path", None) is not None
        if isinstance(paginator, paginators.SinglePagePaginator):
            return None
        if isinstance(paginator, paginators.JSONResponseCursorPaginator):
            has_cursor = history.page_count > 1 or self._find_value("cursor_path", last_page) is not None
            return Scope(has_end_flag=has_end_flag, is_unverified=not has_cursor)
        if not isinstance(paginator, paginators.RangePaginator):
            return Scope()
        if paginator.maximum_value is not None and paginator.current_value >= paginator.maximum_value:
            return None
        if not isinstance(paginator, paginators.PageNumberPaginator):
            return Scope(skipped_rows=paginator.initial_value, has_end_flag=has_end_flag)
        # `page: 1` with the default `base_page: 0` is no limit: dlt then omits the last page of a one-based API.
        skipped_pages = paginator.initial_value - paginator.base_index if paginator.initial_value > 1 else 0
        return Scope(
            skipped_rows=None if skipped_pages else 0,
            skipped_pages=skipped_pages,
            total_may_count_pages=paginator.total_path is not None,
            has_end_flag=has_end_flag,
        )


class LinkPaginator(Paginator):
    follows_links = True

    def advance_request(self, request: Request, page: Page, history: PageHistory) -> bool:
        if not page.envelope.next_link or page.envelope.is_last or (page.is_empty and history.has_reached_total()):
            return False
        request.url, request.params = urljoin(page.response.url, page.envelope.next_link.value), {}
        return True


@dataclass
class TokenPaginator(Paginator):
    parameter: str

    def advance_request(self, request: Request, page: Page, history: PageHistory) -> bool:
        if not page.envelope.next_token or page.envelope.is_last:
            return False
        _set_parameter(request, self.parameter, page.envelope.next_token.value)
        return True


@dataclass
class NumberPaginator(Paginator):
    page_number: int
    first_number: int

    def advance_request(self, request: Request, page: Page, history: PageHistory) -> bool:
        stated_number, total = page.envelope.page_number, page.envelope.total_pages or history.total_pages
        if stated_number not in (None, self.page_number) and not page.is_empty:
            message = f"the API returned page {stated_number} for page={self.page_number}. {self.hint}"
            raise create_response_error(page.response, message)
        assert total
        last_number = total.value if total.name == "lastpage" else total.value - 1 + self.first_number
        if self.page_number >= last_number or page.is_empty:
            return False
        self.page_number += 1
        _set_parameter(request, "page", self.page_number)
        return True


def infer_paginator(request: Request, page: Page, fetch_page: Callable[[Request], Page]) -> Paginator:
    """Return the paginator that the first page suggests. `fetch_page` is called if it states no page number."""
    envelope = page.envelope
    if envelope.next_link:
        return LinkPaginator()
    total, page_number = envelope.total_pages, envelope.page_number
    if total and total.value > (0 if total.name == "lastpage" and page_number == 0 else 1):
        if page_number is None:
            page_number = _find_page_number(request, page, fetch_page)
        return NumberPaginator(page_number, first_number=min(page_number, 1))
    if (token := envelope.next_token) and not isinstance(token.value, bool | dict):
        is_number = parse_integer(token.value) is not None
        parameters = {"nextpage": "page", "nextoffset": "offset"} if is_number else {}
        return TokenPaginator(parameters.get(token.name, "cursor"))
    return Paginator()


def find_unrequested_page(request: Request, page: Page, fetch_page: Callable[[Request], Page]) -> str | None:
    """Return a parameter, as `name=value`, that gives other rows than a full `page` that states no end."""
    envelope, parameters = page.envelope, get_parameters(request)
    if not envelope.is_full or envelope.is_last or envelope.total_rows or envelope.total_pages:
        return None
    # `page=1` is the second page of a zero-based API.
    for name, value in (("page", 2), ("page", 1), ("offset", len(page.rows))):
        probe = _probe_parameter(request, name, value, fetch_page) if parameters.get(name) != value else None
        if probe and not set(probe.row_hashes) <= set(page.row_hashes):
            return f"{name}={value}"
    return None


def _probe_parameter(request: Request, name: str, value: int, fetch_page: Callable[[Request], Page]) -> Page | None:
    """Return the page for a copy of `request` with the parameter set, or `None` if the API rejects that request."""
    probe = copy(request)
    probe.params, probe.json, probe.data = deepcopy((request.params, request.json, request.data))
    _set_parameter(probe, name, value)
    try:
        return fetch_page(probe)
    except OdpError, IgnoreResponseException:
        return None


def _find_page_number(request: Request, first_page: Page, fetch_page: Callable[[Request], Page]) -> int:
    """Return the value of the `page` parameter that returns the rows of `first_page`."""
    requested = parse_integer(get_parameters(request).get("page"))
    if requested is not None:
        return requested
    for page_number in (1, 0):
        probe = _probe_parameter(request, "page", page_number, fetch_page)
        if probe and probe.row_hashes == first_page.row_hashes:
            return page_number
    message = f"the response states more pages, and neither page=1 nor page=0 returns its rows. {Paginator.hint}"
    raise create_response_error(first_page.response, message)


def get_parameters(request: Request) -> dict[str, object]:
    """Return the parameters of the URL and of the top level of the request body."""
    parameters: dict[str, object] = dict(parse_qsl(urlsplit(str(request.url)).query))
    for values in (request.params, request.data, request.json):
        parameters |= values if isinstance(values, dict) else {}
    return parameters


def _set_parameter(request: Request, name: str, value: object) -> None:
    """Set a parameter in the request body if the body has it, else in the query string."""
    bodies = [body for body in (request.json, request.data) if isinstance(body, dict) and name in body]
    parameters = bodies[0] if bodies else request.params
    assert isinstance(parameters, dict)
    parameters[name] = value
