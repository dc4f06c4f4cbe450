"""BLAS runs on one thread inside the engine, except for its few large calls.

NumPy and SciPy each bundle a BLAS whose threads spin for a while after a call. Alternating between the two on small
matrices then waits for the scheduler at every turn, which costs many times the arithmetic.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

WORTH_THREADS = 1e8  # floating-point operations in one call

_lock = threading.Lock()
_entered: list[list[int]] = []  # for each open `one_thread`, in any thread: the user's own thread counts


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _use(counts: list[int] | None) -> None:
    for i, library in enumerate(_libraries()):
        library.set_num_threads(1 if counts is None else counts[i])


@contextmanager
def one_thread() -> Iterator[None]:
    """The counts belong to the process, so the last to leave restores them, whichever thread it is in."""
    with _lock:
        _entered.append(_entered[0] if _entered else [library.num_threads for library in _libraries()])
        if len(_entered) == 1:
            _use(None)
    try:
        yield
    finally:
        with _lock:
            counts = _entered.pop()
            if not _entered:
                _use(counts)


@contextmanager
def threads_for(operations: float) -> Iterator[None]:
    """Use the user's own thread counts if the work is large, and otherwise one."""
    with one_thread():
        if operations < WORTH_THREADS:
            yield
            return
        _use(_entered[0])
        try:
            yield
        finally:
            _use(None)
