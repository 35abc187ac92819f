"""The field names that REST APIs conventionally use, in the form that `normalize_name` returns."""

from collections.abc import Mapping
from typing import Any


def normalize_name(name: str) -> str:
    """Return `name` in lower case without punctuation, so that `totalCount` equals `total_count`."""
    return "".join(filter(str.isalnum, name.lower()))


def _split_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


ROW_LISTS = _split_names(
    "data items results result entries records rows entities payload content objects values value hits edges nodes "
    "docs documents elements features list entry"
)
AUXILIARY_LISTS = _split_names("errors error warnings notices links included includes facets aggregations sort")
METADATA_OBJECTS = _split_names(
    "meta metadata pagination paging pager page pages pageinfo pageable links info cursor cursors responsemetadata "
    "resultinfo resultset next nextpage headers extras"
)
IDENTIFIERS = _split_names("id uuid guid")
LABELS = _split_names("name key slug sku login username email")

ERRORS = _split_names("error errors errormessage errormessages errormsg errmsg errorcode errcode exception fault")
SUCCESS_FLAGS = _split_names("ok success succeeded")
STATUSES = _split_names("status stat result code statuscode")
MESSAGES = _split_names("message msg detail reason note information")
RESPONSE_DETAILS = (ERRORS | SUCCESS_FLAGS | STATUSES | MESSAGES) | _split_names(
    "errorid errorname errordescription errortype erroruri description details type title instance path timestamp "
    "time requestid traceid correlationid documentationurl retryafter jsonrpc warning warnings messages meta data"
)

# In order of precedence: a response that has `total_count` may use `total` or `count` for the page size.
SPECIFIC_TOTALS = _split_names(
    "totalcount totalresults totalitems totalrecords totalrows totalentries totalelements totalsize totalhits "
    "totalitemcount totalrecordcount totalresultcount hydratotalitems odatacount numfound nbhits recordstotal "
    "recordsfiltered filteredcount totalfiltered numbermatched"
)
TOTALS = (SPECIFIC_TOTALS, frozenset({"total"}), _split_names("count recordcount resultcount itemcount"))
PAGE_TOTALS = _split_names("totalpages pagecount numpages nbpages numberofpages totalpagecount lastpage pages")
PAGE_NUMBERS = _split_names("page currentpage pagenumber pagenum pageno pageindex number")
STATED_PAGE_SIZES = _split_names("limit perpage pagesize maxresults")
PAGE_SIZES = STATED_PAGE_SIZES | _split_names("count size top")
# If one of these is false, other pages may still exist.
TRUNCATION_FLAGS = _split_names("truncated incompleteresults")
MORE_FLAGS = TRUNCATION_FLAGS | _split_names(
    "hasmore hasnext hasnextpage hasmorepages hasmoreitems hasmoreresults hasmoredata more moreresults morerecords "
    "moreavailable moreitemsincollection istruncated exceededtransferlimit"
)
LAST_FLAGS = _split_names("islast islastpage lastpage last done endofstream")
TOKENS = _split_names(
    "cursor endcursor aftercursor after continuation continuationtoken continue pagetoken paginationtoken marker "
    "bookmark scrollid offset lastevaluatedkey"
)
# These describe the pagination only next to the rows or in one of `METADATA_OBJECTS`.
GENERIC_NAMES = TOTALS[1] | TOTALS[2] | PAGE_NUMBERS | _split_names("pages more last done truncated after offset next")

_NEXT_SUFFIXES = ("page", "url", "uri", "link", "href", "cursor", "token", "offset", "marker", "start", "key", "id")
_ENVELOPE_NAMES = RESPONSE_DETAILS.union(
    *TOTALS, PAGE_TOTALS, PAGE_NUMBERS, PAGE_SIZES, MORE_FLAGS, LAST_FLAGS, TOKENS, METADATA_OBJECTS, AUXILIARY_LISTS
) | _split_names("previous prev self url object kind etag version apiversion took generatedat startat start")


def is_next_name(name: str) -> bool:
    """Return whether a normalized name refers to the next page, unlike `next_update` or `nextSyncToken`."""
    prefix, separator, suffix = name.partition("next")
    if not separator or prefix not in ("", "odata", "hydra") or "sync" in suffix:
        return False
    return not suffix or suffix.startswith("page") or suffix.endswith(_NEXT_SUFFIXES)


def is_envelope_name(name: str) -> bool:
    """Return whether a normalized name describes a response rather than a row."""
    return name in _ENVELOPE_NAMES or is_next_name(name)


def is_pagination_name(name: str) -> bool:
    """Return whether a normalized name is unlikely to be an attribute of a row."""
    is_pagination = name in SPECIFIC_TOTALS or name in PAGE_TOTALS or name in MORE_FLAGS or is_next_name(name)
    return name in ("pagination", "paging", "pageinfo") or (is_pagination and name not in GENERIC_NAMES)


def has_identifier(value: Mapping[str, Any]) -> bool:
    """Return whether an object is an entity. The `id` of a JSON-RPC response identifies the request."""
    return "jsonrpc" not in value and any(key.lower().lstrip("_") in IDENTIFIERS for key in value)
