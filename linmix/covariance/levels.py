"""The covariance K among the levels of a grouping factor, whose effects then have the covariance Σ ⊗ K."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints

MAX_CONDITION = 1e6  # of a dense K whose inverse is used, which loses as many digits


class Spectrum(NamedTuple):
    """Of the positive eigenvalues of a matrix: how many there are, a lower bound of them, and their sum."""

    rank: int
    least: float
    total: float

    @classmethod
    def of(cls, eigenvalues: Floats) -> Self:
        positive = eigenvalues[eigenvalues > 1e-11 * eigenvalues.max()]
        return cls(len(positive), positive.min(initial=np.inf), positive.sum())


class Precision(NamedTuple):
    """K⁻¹, and log|K|."""

    matrix: sparse.csr_array | Floats
    logdet: float


class LevelCovariance(Protocol):
    """K among m levels, of which the first `observed` have rows. Among those at least, K = LLᵀ with r columns in L.

    The last axis of every array runs over the levels, or over L's columns.
    """

    @property
    def observed(self) -> int: ...

    @property
    def rank(self) -> int:
        """r, the number of columns of L."""

    @property
    def variances(self) -> Floats:
        """(m,): the diagonal of K."""

    @property
    def precision(self) -> Precision | None:
        """None where K has no inverse that can be relied on, or it is the identity."""

    @property
    def dense(self) -> DenseLevels | None:
        """Itself, if K is held as a matrix."""

    def root_times(self, independent: Floats) -> Floats:
        """(..., m): L u. For standard normal u it is a draw."""

    def root_project(self, vectors: Floats) -> Floats:
        """(..., r): Lᵀv, whose inner products are those of the `vectors` under K."""

    def among(self, levels: Ints) -> Floats:
        """The rows and columns of K at some levels, which may repeat."""

    def weighted_spectrum(self, weights: Floats) -> Spectrum:
        """That of Lᵀ diag(weights) L, for `weights` (m,)."""


@dataclass(frozen=True)
class IndependentLevels:
    """K = I."""

    rank: int
    precision = dense = None

    @property
    def observed(self) -> int:
        return self.rank

    @property
    def variances(self) -> Floats:
        return np.ones(self.rank)

    def root_times(self, independent: Floats) -> Floats:
        return independent

    def root_project(self, vectors: Floats) -> Floats:
        return vectors

    def among(self, levels: Ints) -> Floats:
        return 1.0 * (levels[:, None] == levels)

    def weighted_spectrum(self, weights: Floats) -> Spectrum:
        return Spectrum.of(weights)


@dataclass(frozen=True, eq=False)
class DenseLevels:
    """A known dense K, such as a genomic relationship matrix. It may be singular.

    Only its part among the levels with rows is decomposed, and L is zero at the other levels.
    """

    matrix: Floats  # K, in any order and perhaps with further levels
    places: Ints  # (m,): where each level stands in `matrix`
    root: Floats  # (observed, r): L, with orthogonal columns

    @property
    def observed(self) -> int:
        return len(self.root)

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    @property
    def dense(self) -> Self:
        return self

    def rows(self, levels: Ints) -> Floats:
        """(levels, m): some rows of K."""
        return self.matrix[self.places[levels]].take(self.places, 1)

    @cached_property
    def with_unobserved(self) -> Floats:
        """(observed, m − observed): K between the levels that have rows and the others."""
        return self.matrix[self.places[: self.observed]].take(self.places[self.observed :], 1)

    @cached_property
    def variances(self) -> Floats:
        return self.matrix.diagonal()[self.places]

    @cached_property
    def _eigenvalues(self) -> Floats:
        return np.einsum("mr,mr->r", self.root, self.root)

    @cached_property
    def dual(self) -> Floats:
        """(observed, r): with Lᵀ dual = I."""
        return self.root / self._eigenvalues

    @cached_property
    def precision(self) -> Precision | None:
        if self.rank < len(self.places) or self._eigenvalues.max() > MAX_CONDITION * self._eigenvalues.min():
            return None
        return Precision(self.dual @ self.dual.T, np.log(self._eigenvalues).sum())

    def root_times(self, independent: Floats) -> Floats:
        effects = np.zeros((*independent.shape[:-1], len(self.places)))
        effects[..., : self.observed] = np.tensordot(independent, self.root.T, 1)
        return effects

    def root_project(self, vectors: Floats) -> Floats:
        return np.tensordot(vectors[..., : self.observed], self.root, 1)

    def among(self, levels: Ints) -> Floats:
        return self.matrix[np.ix_(self.places[levels], self.places[levels])]

    def weighted_spectrum(self, weights: Floats) -> Spectrum:
        weights = weights[: self.observed]
        if np.ptp(weights) <= 1e-12 * weights[0]:
            return Spectrum.of(weights[0] * self._eigenvalues)
        return Spectrum.of(np.asarray(np.linalg.eigvalsh((self.root.T * weights) @ self.root), np.float64))
