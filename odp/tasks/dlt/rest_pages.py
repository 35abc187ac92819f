"""A page of a REST endpoint, and verification that a sequence of pages is complete."""

from dataclasses import dataclass, field
from typing import Any

from requests import Response

from odp.tasks.dlt.rest_envelope import Envelope, Field


@dataclass(frozen=True)
class Page:
    response: Response
    rows: list[Any]
    record_count: int | None
    envelope: Envelope
    # Computed before the rows are yielded, because later steps modify them.
    row_hashes: tuple[int, ...]

    @property
    def is_empty(self) -> bool:
        return not (self.rows if self.record_count is None else self.record_count)


@dataclass
class PageHistory:
    """The counts and hashes of the pages received for one request. It retains no rows."""

    page_count: int = 0
    nonempty_page_count: int = 0
    record_count: int = 0
    # The smallest stated values, because rows may be added or deleted between requests.
    total_rows: Field | None = None
    total_pages: Field | None = None
    max_total_rows: int = 0
    # Whether the latest page, or any page, starts with a row of the page before it.
    is_overlapping: bool = False
    has_overlap: bool = False
    _page_hashes: set[int] = field(default_factory=set)
    _previous_row_hashes: tuple[int, ...] = ()

    def contains_page(self, page: Page) -> bool:
        return not page.is_empty and bool(page.rows) and hash(page.row_hashes) in self._page_hashes

    def add_page(self, page: Page) -> None:
        self.page_count += 1
        self.nonempty_page_count += not page.is_empty
        self.record_count += page.record_count or 0
        self.is_overlapping = bool(page.row_hashes) and page.row_hashes[0] in self._previous_row_hashes
        self.has_overlap |= self.is_overlapping
        self._page_hashes.add(hash(page.row_hashes))
        self._previous_row_hashes = page.row_hashes
        if page.record_count is not None:
            self.total_rows = _get_minimum(self.total_rows, page.envelope.total_rows, page)
            if page.envelope.total_rows:
                self.max_total_rows = max(self.max_total_rows, page.envelope.total_rows.value)
        self.total_pages = _get_minimum(self.total_pages, page.envelope.total_pages, page)

    def has_reached_total(self) -> bool:
        """Return whether the rows received equal a stated total. `count` is excluded, as it may be the page size."""
        total = self.total_rows
        return total is not None and total.name != "count" and total.value == self.record_count == self.max_total_rows


def is_past_end(history: PageHistory, repeated_page: Page) -> bool:
    """Return whether a page repeats only because all rows have been received."""
    envelope = repeated_page.envelope
    states_more = envelope.more_flag or envelope.next_link or envelope.next_token or envelope.total_pages
    # After one page, a total that equals the row count may be the page size.
    return history.has_reached_total() and (history.nonempty_page_count > 1 or not states_more)


def _get_minimum(previous: Field | None, current: Field | None, page: Page) -> Field | None:
    # An API that computes the total from the page's rows states 0 on an empty page.
    if previous and (not current or previous.value <= current.value or (page.is_empty and current.value == 0)):
        return previous
    return current


@dataclass(frozen=True)
class Scope:
    """The part of the collection that a paginator requests, and how it determines the end."""

    skipped_rows: int | None = 0
    skipped_pages: int = 0
    # Whether `total` may be a number of pages, as in dlt's `page_number` paginator.
    total_may_count_pages: bool = False
    # Whether the paginator ended on the flag at its `has_more_path`.
    has_end_flag: bool = False
    # Whether nothing shows that the paginator would have recognized a next page.
    is_unverified: bool = False


def find_incompleteness(history: PageHistory, last_page: Page, scope: Scope) -> str | None:
    """Return the evidence that rows are missing or duplicated after `last_page`, if there is any."""
    envelope, total_rows, total_pages = last_page.envelope, history.total_rows, history.total_pages
    # An empty collection may be stated as one page.
    page_count = max(history.page_count - last_page.is_empty, 1) + scope.skipped_pages
    if total_rows and total_rows.name == "total" and scope.total_may_count_pages and not total_pages:
        exceeds_total = history.record_count > history.max_total_rows > 0 and not history.has_overlap
        if exceeds_total or (total_rows.value == page_count and not last_page.is_empty):
            total_rows, total_pages = None, total_rows
    if total_rows and scope.skipped_rows is not None:
        row_count = history.record_count + scope.skipped_rows
        is_duplicated = history.has_overlap and total_rows.name != "count" and row_count > history.max_total_rows
        if row_count < total_rows.value or is_duplicated:
            return f"the response's {total_rows.label} is {total_rows.value}, and the pages held {row_count} rows"
    # Some APIs count a final empty page.
    if total_pages and page_count + (last_page.is_empty and history.has_reached_total()) < total_pages.value:
        return f"the response's {total_pages.label} is {total_pages.value}, and the rows ended after page {page_count}"
    if history.has_reached_total() and history.nonempty_page_count > 1:
        return None
    if envelope.more_flag:
        return f"the response's {envelope.more_flag.label} indicates more pages"
    if envelope.is_last or last_page.is_empty or scope.has_end_flag or total_pages:
        return None
    reference = envelope.next_link or envelope.next_token
    if not reference and scope.is_unverified and not history.has_reached_total():
        reference = envelope.other_token
    is_contradicted = history.has_reached_total() and not scope.is_unverified
    return f"the response's {reference.label} indicates more pages" if reference and not is_contradicted else None
