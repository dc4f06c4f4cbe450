"""The limit on the memory that a fit may take."""

from __future__ import annotations

from collections.abc import Iterable

MEMORY_LIMIT = 8 * 2**30


class TooLargeError(Exception):
    """A model needs more than `MEMORY_LIMIT`. `factors` are the cause; none means the fixed part."""

    def __init__(self, size: float, factors: Iterable[int]) -> None:
        self.size, self.factors = size, tuple(factors)
        super().__init__(self.size, self.factors)


def reserve(numbers: float, factors: Iterable[int]) -> None:
    """Refuse a step that would hold too many floats."""
    if 8 * numbers > MEMORY_LIMIT:
        raise TooLargeError(8 * numbers, factors)
