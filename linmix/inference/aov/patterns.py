"""A few rows that stand for all the rows of X, so that least squares costs little more than a pass over the data.

Rows that agree on every predictor have one pattern. Rows that differ only in q covariates, in which X is linear, are
combinations of q + 1 patterns. These are chosen to have the rows' own means and cross-products.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import helmert, qr

from linmix.arrays import Floats, Ints
from linmix.design import ModelSpec
from linmix.design.model_matrix import Values, indicator_rows

MIN_ROWS = 50  # per pattern, with fewer of which it is no quicker to combine rows than to keep them


def linear_covariates(spec: ModelSpec) -> list[str]:
    """The numeric variables that no term multiplies by another."""
    products = {name for term in spec.terms if len(term.numeric) > 1 for name in term.numeric}
    return list(dict.fromkeys(name for term in spec.terms for name in term.numeric if name not in products))


@dataclass(frozen=True, eq=False)
class Patterns:
    """X is `matrix` times the patterns' rows of X. The columns of `matrix` are orthogonal, and its rows sum to one."""

    places: Ints  # (k, n): the patterns that each row is a combination of
    shares: Floats  # (k, n): its coefficients
    covariates: Values  # (columns, m) each: the patterns' values, where they are not those of their `examples`

    @classmethod
    def of(cls, codes: Ints) -> Self:
        """A pattern for each level of `codes`."""
        return cls(codes[None], np.ones((1, len(codes))), {})

    @classmethod
    def spanning(cls, codes: Ints, covariates: Values) -> Self | None:
        """For rows that within each level of `codes` differ only in some `covariates`. None if that would not pay."""
        n, k, counts = len(codes), 1 + sum(map(len, covariates.values())), np.bincount(codes)
        if k == 1 or len(counts) * k * MIN_ROWS > n:
            return None
        values, shares, points = np.vstack(list(covariates.values())), np.zeros((k, n)), []
        for rows in np.split(codes.argsort(kind="stable"), counts.cumsum()[:-1]):
            own = values[:, rows]
            mean = own.mean(1, keepdims=True)
            basis = qr(np.vstack([np.ones(len(rows)), own - mean]).T, mode="economic", check_finite=False)[0]
            width = basis.shape[1]
            size = len(rows) / width
            # The rotation gives every pattern an equal part of the constant column.
            rotated = basis @ helmert(width, full=True) * np.copysign(size**0.5, basis[0, 0])
            shares[:width, rows] = rotated.T
            points.append(mean + (own - mean) @ rotated / size)
        ends = np.minimum(counts, k).cumsum()
        places = np.minimum(np.r_[0, ends[:-1]][codes] + np.arange(k)[:, None], ends[codes] - 1)
        parts = np.split(np.hstack(points), np.cumsum([len(each) for each in covariates.values()])[:-1])
        return cls(places, shares, dict(zip(covariates, parts, strict=True)))

    def in_cells(self, rows: Ints) -> Patterns:
        """From the patterns of subjects, those of their `rows` (subjects, cells). The cell varies fastest."""
        size, shape = rows.shape[1], (len(self.places), rows.size)
        places, shares = np.empty(shape, dtype=np.intp), np.empty(shape)
        places[:, rows], shares[:, rows] = self.places[..., None] * size + np.arange(size), self.shares[..., None]
        return Patterns(places, shares, {name: each.repeat(size, axis=1) for name, each in self.covariates.items()})

    @cached_property
    def sizes(self) -> Floats:
        """(m,): how many rows each pattern stands for, which is also the sum of squares of its column of `matrix`."""
        return np.bincount(self.places.ravel(), self.shares.ravel()).astype(np.float64)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """(n, m)."""
        return indicator_rows(self.places, self.shares, len(self.sizes))

    @cached_property
    def examples(self) -> Ints:
        """(m,): one of the rows that each pattern stands for."""
        examples = np.empty(len(self.sizes), dtype=np.intp)
        examples[self.places] = np.arange(self.places.shape[1])
        return examples
