"""The products with Z that a generalised model repeats under new row weights, from sparse maps that are built once."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from linmix.arrays import Floats
from linmix.engine.random_matrix import RandomMatrix
from linmix.engine.solvers import choose_solver
from linmix.engine.solvers.protocols import Factorization, Solver
from linmix.engine.ztz import ZtZMap
from linmix.linalg.batched import sparse_times

LONG = 4096  # entries of a vector, from which a sparse product is quicker one at a time than on their transpose


def _times(matrix: sparse.sparray, vectors: Floats) -> Floats:
    if max(matrix.shape) < LONG or vectors.size == vectors.shape[-1]:
        return np.ascontiguousarray(sparse_times(matrix, vectors))
    products = [matrix @ each for each in vectors.reshape(-1, vectors.shape[-1])]
    return np.reshape(products, (*vectors.shape[:-1], matrix.shape[0]))


class RowProducts:
    """Z on all the rows of a model. Every array has any leading axes."""

    def __init__(self, Z: RandomMatrix) -> None:
        self.Z, self.layout = Z, Z.layout
        self._matrix = Z.tocsr()
        self._transposed = self._matrix.T
        rows = np.arange(Z.size)
        self._ztz = ZtZMap(Z, rows, rows)
        self.unweighted = choose_solver(Z.layout, self._ztz(np.ones((1, Z.size))), will_reweight=True)

    def times(self, effects: Floats) -> Floats:
        """(..., n): Z b."""
        return _times(self._matrix, effects)

    def project(self, values: Floats) -> Floats:
        """(..., q): Zᵀv."""
        return _times(self._transposed, values)

    def solver(self, weights: Floats) -> Solver:
        """For ZᵀWZ, with the `weights` (B, n)."""
        return self.unweighted.reweighted(self._ztz(weights))

    def variances(self, factorization: Factorization) -> Floats | float:
        """(B, n): the diagonal of ZKZᵀ, the conditional variance of each row's η."""
        within = [factorization.level_covariances(f) for f in range(len(self.layout.levels))]
        return self._ztz.at_pairs(within, factorization.link_covariances())
