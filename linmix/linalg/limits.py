"""The limits on the memory that a fit may take, and on the size of its numbers."""

from __future__ import annotations

from collections.abc import Iterable

from linmix.arrays import Floats

MEMORY_LIMIT = 8 * 2**30
RESIDUAL = -1  # stands for the residuals among the numbers of grouping factors or of random terms
MAX_SQUARES = 1e240  # a column's weighted sum of squares, and its inverse


class TooLargeError(Exception):
    """A model needs more than `MEMORY_LIMIT`. `factors` are the cause; none means the fixed part."""

    def __init__(self, size: float, factors: Iterable[int]) -> None:
        self.size, self.factors = size, tuple(factors)
        super().__init__(self.size, self.factors)


class OutOfRangeError(Exception):
    """The squares of a `column`, counted among those of X, y and the random terms, overflow or underflow."""

    def __init__(self, column: int) -> None:
        self.column = column
        super().__init__(column)


def check_range(squares: Floats) -> None:
    if not (usable := (squares == 0) | ((squares > 1 / MAX_SQUARES) & (squares < MAX_SQUARES))).all():
        raise OutOfRangeError(int(usable.argmin()))


def within_limit(numbers: float) -> bool:
    return 8 * numbers <= MEMORY_LIMIT


def reserve(numbers: float, factors: Iterable[int]) -> None:
    """Refuse a step that would hold too many floats."""
    if not within_limit(numbers):
        raise TooLargeError(8 * numbers, factors)
