"""The covariance K among the levels of a grouping factor, whose effects then have the covariance Σ ⊗ K."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from linmix.arrays import Floats, Ints


class LevelCovariance(Protocol):
    """K = LLᵀ among m levels, of rank r. The last axis of every array runs over the levels, or over L's columns."""

    @property
    def rank(self) -> int: ...

    @property
    def variances(self) -> Floats:
        """(m,): the diagonal of K."""

    def root_times(self, independent: Floats) -> Floats:
        """(..., m): L u. For standard normal u it is a draw."""

    def root_project(self, vectors: Floats) -> Floats:
        """(..., r): Lᵀv, whose inner products are those of the `vectors` under K."""

    def among(self, levels: Ints) -> Floats:
        """The rows and columns of K at some levels, which may repeat."""

    def weighted_eigenvalues(self, weights: Floats) -> Floats:
        """(r,): the eigenvalues of Lᵀ diag(weights) L, for `weights` (m,)."""


@dataclass(frozen=True)
class IndependentLevels:
    """K = I."""

    rank: int

    @property
    def variances(self) -> Floats:
        return np.ones(self.rank)

    def root_times(self, independent: Floats) -> Floats:
        return independent

    def root_project(self, vectors: Floats) -> Floats:
        return vectors

    def among(self, levels: Ints) -> Floats:
        return 1.0 * (levels[:, None] == levels)

    def weighted_eigenvalues(self, weights: Floats) -> Floats:
        return weights


@dataclass(frozen=True, eq=False)
class DenseLevels:
    """A known dense K, such as a genomic relationship matrix. It may be singular."""

    root: Floats  # (m, r): L, with orthogonal columns

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    @cached_property
    def variances(self) -> Floats:
        return (self.root * self.root).sum(1)

    def root_times(self, independent: Floats) -> Floats:
        return np.tensordot(independent, self.root.T, 1)

    def root_project(self, vectors: Floats) -> Floats:
        return np.tensordot(vectors, self.root, 1)

    def among(self, levels: Ints) -> Floats:
        return self.root[levels] @ self.root[levels].T

    def weighted_eigenvalues(self, weights: Floats) -> Floats:
        if not np.ptp(weights):
            return weights[0] * (self.root * self.root).sum(0)
        return np.asarray(np.linalg.eigvalsh((self.root.T * weights) @ self.root), np.float64)
