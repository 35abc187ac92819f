"""Content hashes, and the caching of slow pure functions in the current project's cache."""

import threading
from collections.abc import Callable
from functools import wraps
from hashlib import sha256

from odp.runtime.project_scope import get_current_scope

# The libraries behind the cached functions have lazy, circular imports, which are not thread-safe.
_compute_lock = threading.RLock()


def compute_hash(*values: object) -> str:
    return sha256(repr(values).encode()).hexdigest()[:32]


def cache_result[*A, R](function: Callable[[*A], R]) -> Callable[[*A], R]:
    """Cache the function's results. The `repr` of its arguments must contain their whole value."""

    @wraps(function)
    def get_result(*arguments: *A) -> R:
        def compute_result() -> R:
            with _compute_lock:
                return function(*arguments)

        if (scope := get_current_scope()) is None:
            return compute_result()
        return scope.cache.get_or_compute(repr((function.__qualname__, arguments)).encode(), compute_result)

    return get_result
