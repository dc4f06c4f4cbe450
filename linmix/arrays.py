"""Rows of a model as plain arrays: what the design layer hands to the engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]


def probe_stream() -> np.random.Generator:
    """The same draws in every call, unrelated to the data: under a seed such as 0 they are a simulated column."""
    return np.random.default_rng(0x6C696E6D6978)


@dataclass(frozen=True)
class Columns:
    """A model matrix X, n × p, kept so that a factor with many levels never becomes dense dummies.

    X = [denseᵀ, wide] @ coding. Without a wide factor, `wide` and `coding` are None and X = denseᵀ.
    """

    dense: Floats  # (d, n): one row per column of X
    wide: sparse.csr_array | None = None  # (n, s): indicators of cells, times any covariates
    coding: sparse.csr_array | None = None  # (d + s, p)

    @property
    def shape(self) -> tuple[int, int]:
        return self.dense.shape[1], self.dense.shape[0] if self.coding is None else self.coding.shape[1]

    def __matmul__(self, coefficients: Floats) -> Floats:
        """X @ coefficients, for a vector or a p × c matrix."""
        if self.wide is None or self.coding is None:
            return self.dense.T @ coefficients
        raw = self.coding @ coefficients
        return self.dense.T @ raw[: len(self.dense)] + self.wide @ raw[len(self.dense) :]

    def project(self, values: Floats) -> Floats:
        """Xᵀ @ values, for a vector or an n × c matrix."""
        if self.wide is None or self.coding is None:
            return self.dense @ values
        return self.coding.T @ np.concatenate([self.dense @ values, self.wide.T @ values])

    def toarray(self) -> Floats:
        return self.dense.T if self.wide is None else self @ np.eye(self.shape[1])


@dataclass(frozen=True)
class Rows:
    """Some consecutive rows of a model, all finite. The arrays may be views: nobody writes to them."""

    X: Columns
    y: Floats  # (n,): the response less any offset; zeros where the formula or the data has no response
    weights: Floats | None  # (n,): positive
    codes: tuple[Ints, ...]  # per grouping factor, (n,): each row's level
    Z: tuple[Floats, ...]  # per random term, (k, n): the columns left of its bar

    def weigh(self, values: Floats) -> Floats:
        """`values` (..., n) times the rows' weights."""
        return values if self.weights is None else values * self.weights


class Addable(Protocol):
    def __add__(self, other: Self, /) -> Self: ...


Sum = TypeVar("Sum", bound=Addable)


class Source(Protocol):
    """All the rows of a model, wherever they are kept."""

    def fold(self, summarise: Callable[[Iterable[Rows]], Sum]) -> Sum:
        """Summarise the rows. A source may split them into parts, summarise each one elsewhere and add up."""
        ...


@dataclass(frozen=True)
class Totals:
    """Arrays that add over chunks of rows. There are none before the first chunk."""

    arrays: tuple[Floats, ...] = ()

    def __add__(self, other: Totals) -> Totals:
        if not (self.arrays and other.arrays):
            return self if self.arrays else other
        return Totals(tuple(mine + theirs for mine, theirs in zip(self.arrays, other.arrays, strict=True)))


def add_up(source: Source, summarise: Callable[[Rows], tuple[Floats, ...]]) -> tuple[Floats, ...]:
    """The sums, over all chunks of rows, of the arrays that `summarise` gives for one."""
    return source.fold(partial(_add_chunks, summarise)).arrays


def _add_chunks(summarise: Callable[[Rows], tuple[Floats, ...]], chunks: Iterable[Rows]) -> Totals:
    return sum((Totals(summarise(rows)) for rows in chunks), Totals())
