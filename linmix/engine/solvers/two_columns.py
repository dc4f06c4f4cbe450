"""One grouping factor with two columns, as in `(x | g)`, where each level's inverse has a closed form.

With A a level's block of ZᵀZ and adj the adjugate, d = |I + AΣ| = 1 + tr(AΣ) + |A||Σ|. Each inverse is a sum of
products of the `_minors` of Σ with those of A, over d. No root of Σ is needed, and a singular Σ is like any other.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from linmix.arrays import Floats
from linmix.engine.layout import RandomLayout
from linmix.engine.solvers.protocols import ExactFactorization
from linmix.engine.ztz import ZtZ
from linmix.linalg.blocks import times
from linmix.linalg.tiny import along_batch, matmul

# A symmetric matrix M as a linear function of its five minors: 1 and |M|, each (5,); M and adj M, each (5, 2, 2).
_ONE, _DETERMINANT = np.eye(5)[[0, 4]]
_MATRIX = np.eye(5)[:, [[1, 2], [2, 3]]]
_ADJUGATE = np.eye(5)[:, [[3, 2], [2, 1]]] * [[1, -1], [-1, 1]]

# The coefficients of those products, (5, ..., 5): first the minors of Σ, and last those of A.
_D = np.outer(_ONE, _ONE) + np.einsum("sij,aij->sa", _MATRIX, _MATRIX) + np.outer(_DETERMINANT, _DETERMINANT)
# d (Σ⁻¹ + A)⁻¹ = Σ + |Σ| adj A
_COVARIANCE = np.einsum("sij,a->sija", _MATRIX, _ONE) + np.einsum("s,aij->sija", _DETERMINANT, _ADJUGATE)
# d (I + AΣ)⁻¹ = I + adj Σ adj A
_SHRINKAGE = np.einsum("s,ij,a->sija", _ONE, np.eye(2), _ONE) + np.einsum("sik,akj->sija", _ADJUGATE, _ADJUGATE)
# d (I + AΣ)⁻¹A = A + |A| adj Σ
_PRECISION = _COVARIANCE.swapaxes(0, 3).copy()


def has_two_columns(layout: RandomLayout) -> bool:
    """Whether there is one factor, with independent levels and two columns."""
    return layout.widths == [2] and not layout.rest


def _minors(M: Floats) -> Floats:
    """(B, 5, ...): 1, M₁₁, M₁₂, M₂₂ and |M|, for positive semi-definite M (B, 2, 2, ...)."""
    minors = np.empty((len(M), 5, *M.shape[3:]))
    minors[:, 0], minors[:, 1:3], minors[:, 3] = 1, M[:, 0], M[:, 1, 1]
    np.maximum(M[:, 0, 0] * M[:, 1, 1] - M[:, 0, 1] ** 2, 0, out=minors[:, 4])
    return minors


class TwoColumnsSolver:
    """A `Solver`."""

    def __init__(self, layout: RandomLayout, ztz: ZtZ) -> None:
        self.layout, self.ztz = layout, ztz
        self.minors = _minors(ztz.diagonal[0])  # (B or 1, 5, m)
        self.memory = ztz.diagonal[0][0].size
        self.work = 50.0 * self.memory

    def factorize(self, covs: list[Floats]) -> TwoColumnsFactorization:
        return TwoColumnsFactorization(self, covs)

    def reweighted(self, ztz: ZtZ) -> TwoColumnsSolver:
        return TwoColumnsSolver(self.layout, ztz)


class TwoColumnsFactorization(ExactFactorization):
    """A `Factorization`."""

    def __init__(self, solver: TwoColumnsSolver, covs: list[Floats]) -> None:
        self._layout, self._of_levels, self._of_cov = solver.layout, solver.minors, along_batch(_minors(covs[0]))
        d = matmul(self._forms(_D), self._of_levels)
        self.logdet, self._inverse_d = np.log(d).sum((1, 2)), 1 / d

    def _forms(self, coefficients: Floats) -> Floats:
        """(B, entries, 5): sums of products, as linear functions of the minors of A."""
        return matmul(self._of_cov[:, None], coefficients.reshape(1, 5, -1)).reshape(len(self._of_cov), -1, 5)

    def _blocks(self, coefficients: Floats) -> Floats:
        """(B, 2, 2, m): sums of products over d, for each level."""
        blocks = matmul(self._forms(coefficients), self._of_levels)
        blocks *= self._inverse_d
        return blocks.reshape(len(blocks), 2, 2, -1)

    @cached_property
    def _K(self) -> Floats:
        return self._blocks(_COVARIANCE)

    @cached_property
    def _shrinkage(self) -> Floats:
        return self._blocks(_SHRINKAGE)

    def _times(self, blocks: Floats, vectors: Floats) -> Floats:
        # Stored as the blocks are, which in a long batch is along it.
        product = np.empty_like(blocks[:, 0], shape=(max(len(blocks), len(vectors)), *vectors.shape[1:]))
        times(blocks, self._layout.part(vectors, 0), self._layout.part(product, 0))
        return product

    def solve(self, cross: Floats) -> tuple[Floats, Floats]:
        cross = along_batch(cross)
        return self._times(self._K, cross), self._times(self._shrinkage, cross)

    def project(self, vectors: Floats) -> Floats:
        return self._times(self._blocks(_PRECISION), along_batch(vectors))

    @cached_property
    def traces(self) -> list[Floats]:
        totals = matmul(self._inverse_d, self._of_levels.mT)
        return [matmul(self._forms(_PRECISION), totals.mT).reshape(-1, 2, 2)]

    def level_covariances(self, factor: int) -> Floats:
        return self._K

    def link_covariances(self) -> dict[tuple[int, int], Floats]:
        return {}
