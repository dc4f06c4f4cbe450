"""The user's own functions in a formula, and the test of whether one treats each row on its own."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design.columns import Basis, Column, all_finite, read_column, to_series
from linmix.design.levels import CodedColumn
from linmix.exceptions import InputError

_COPIES = 500  # of one row, beside which a few other rows are outliers by any rule


@dataclass(frozen=True)
class UserFunction:
    """A function written for pandas: it is given Series, and may return a column, a matrix or a summary."""

    function: Callable[..., Any]

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.function(*args, **options)


@dataclass(frozen=True)
class SeriesAttribute:
    """An attribute of a column, such as `x.dt.year`, or a method, such as `x.mean()`."""

    path: str
    is_method: bool

    def __call__(self, column: pd.Series, *args: Any, **options: Any) -> Any:
        attribute = operator.attrgetter(self.path)(column)
        return attribute(*args, **options) if self.is_method else attribute


def to_pandas(value: Column | Basis) -> pd.Series | Floats:
    """A copy of a column that a user's function may do anything with."""
    if isinstance(value, Basis):
        return value.values.T.copy()
    series = to_series(value)
    return series.astype(np.float64) if series.dtype == np.float32 else series


def from_pandas(result: Any) -> Column | Basis:
    """What a user's function returned for the rows, as a column. A missing number becomes NaN."""
    if np.ndim(result) == 2:
        values = np.array(result, dtype=float).T
        labels = result.columns if isinstance(result, pd.DataFrame) else range(len(values))
        return Basis(values, tuple(map(str, labels)))
    column, missing = read_column(pd.Series(result))
    if missing is None or not missing.any():
        return column
    if isinstance(column, CodedColumn):
        raise InputError(f"it is missing or undefined in {missing.sum():,} of the rows")
    return np.where(missing, np.nan, column)


def check_row_order(result: Any) -> None:
    """Refuse a result whose index says that the rows were shuffled, as `groupby().apply()` shuffles them."""
    if isinstance(result, pd.Series | pd.DataFrame):
        index = result.index.get_level_values(-1)
        is_permutation = index.dtype.kind == "i" and index.sort_values().equals(pd.RangeIndex(len(index)))
        if is_permutation and not index.is_monotonic_increasing:
            raise InputError("it returns the rows in another order. Return them in the order that they were given")


def same_values(first: Column | Basis, second: Column | Basis) -> bool:
    """Whether two columns are equal, up to rounding."""
    a, b = (each if isinstance(each, np.ndarray) else np.asarray(to_pandas(each)) for each in (first, second))
    if np.array_equal(a, b):
        return True
    is_float = a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f"
    # A matrix product rounds differently for other numbers of rows, so a zero may come out as 1e-17.
    return is_float and np.allclose(a, b, 1e-9, 1e-14 * np.abs(b[np.isfinite(b)]).max(initial=0), equal_nan=True)


def _sort_key(column: Column | Basis) -> Floats:
    first = column.values[0] if isinstance(column, Basis) else column
    key = np.asarray(first.codes if isinstance(first, CodedColumn) else first, dtype=np.float64)
    return key if all_finite(key) else np.nan_to_num(key, posinf=0, neginf=0)


def extreme_rows(columns: Sequence[Column | Basis]) -> Ints:
    """The first and last rows, and those in which some column is smallest or largest."""
    extremes = [row for key in map(_sort_key, columns) for row in (key.argmin(), key.argmax())]
    return np.unique([0, len(columns[0]) - 1, *extremes])


def trial_samples(arguments: Sequence[Column | Basis], extremes: Ints) -> Iterator[Ints]:
    """Samples of the rows in which a function that looks at other rows would give some row another value.

    Each extreme row stands alone. For each argument, the rows above its mean are parted from the others and both are
    reversed, which changes every row's neighbours, ranks and summaries. Then copies of the smallest or the largest row
    make the other extremes outliers, which shows a rule for outliers even where the data have none.
    """
    yield from extremes[:, None]
    for key in map(_sort_key, arguments):
        is_high = key > key.mean()
        yield from (np.flatnonzero(half)[::-1] for half in (is_high, ~is_high) if half.any())
        for row in (key.argmin(), key.argmax()):
            neighbours = np.array([row - 1, row + 1]) % len(key)  # likely to be in its group, for a rule within groups
            yield np.concatenate([np.full(_COPIES, row), neighbours, extremes])
