"""BLAS runs on one thread inside the engine, except for its few large calls.

NumPy and SciPy each bundle a BLAS whose threads spin for a while after a call. Alternating between the two on small
matrices then waits for the scheduler at every turn, which costs many times the arithmetic.

A thread count belongs to the process in some builds of BLAS, and to the calling thread in others. So one call at a time
lowers the counts, and that same call restores them, in its own thread. Calls that overlap with it change nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, wraps
from threading import get_ident
from typing import Any, ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

WORTH_THREADS = 1e8  # floating-point operations in one call

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# The limit in force, if any. Taking it and recording who did are one step, which Ctrl-C cannot split as with a lock.
_active: dict[str, _Limit] = {}


@cache
def _controllers() -> tuple[Any, Any]:
    """A controller of every BLAS that is loaded, and a controller of no library."""
    loaded = ThreadpoolController()
    return loaded.select(user_api="blas"), loaded.select(user_api=[])


class _Limit:
    """One call's limit of BLAS to a single thread."""

    def __init__(self) -> None:
        self.thread = get_ident()
        self.user_counts: dict[Any, int] = {}  # by library, for those that were lowered

    def impose(self) -> None:
        if _active.setdefault("limit", self) is self:
            for library in _controllers()[0].lib_controllers:
                if (count := library.num_threads or 1) > 1:
                    self.user_counts[library] = count
                    library.set_num_threads(1)
                    if library.num_threads > 1:  # another of the user's threads controls this library
                        del self.user_counts[library]

    def set_counts(self, single: bool) -> None:
        if _active.get("limit") is self:
            for library, count in self.user_counts.items():
                library.set_num_threads(1 if single else count)

    def lift(self) -> None:
        if _active.get("limit") is self:
            self.set_counts(single=False)
            _active.clear()


def one_thread() -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Decorate a function to run with BLAS on one thread.

    This is not a context manager, because Ctrl-C during a matrix product is often raised on entering `__exit__`.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def limited(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            if _active:
                return function(*args, **kwargs)
            limit = _Limit()
            # In threadpoolctl 3.8 the first thread to set OpenBLAS's count locks out all others, until it leaves a
            # `with limit()` block. This block does only that: a real one would restore counts that it did not set.
            with _controllers()[1].limit():
                try:
                    limit.impose()
                    return function(*args, **kwargs)
                finally:
                    try:
                        limit.lift()
                    finally:  # Ctrl-C may have cut the first attempt short
                        limit.lift()

        return limited

    return decorate


def threads_for(operations: float) -> AbstractContextManager[None]:
    """Within a function under `one_thread`, use the user's own thread counts if the work is large."""
    limit = _active.get("limit")
    if operations < WORTH_THREADS or limit is None or limit.thread != get_ident():
        return nullcontext()
    return _without(limit)


@contextmanager
def _without(limit: _Limit) -> Iterator[None]:
    try:
        limit.set_counts(single=False)
        yield
    finally:
        limit.set_counts(single=True)
