"""Lanczos quadrature (Golub and Meurant 2010) from the coefficients of conjugate gradients."""

from __future__ import annotations

import numpy as np
from scipy.linalg import eigh_tridiagonal

from linmix.arrays import Floats
from linmix.linalg.conjugate_gradients import Iterations


def log_quadrature(iterations: Iterations) -> Floats:
    """(c,): zᵀ(log A − A + I)z / zᵀz, for each right-hand side z of some `iterations` with the matrix A.

    The Lanczos matrix is that of Saad (2003), section 6.7.3. Its eigenvalues are the nodes of a Gaussian quadrature,
    and the squares of its eigenvectors' first entries are the weights.
    """
    values = np.full(iterations.solutions.shape[1], np.nan)
    for column in np.flatnonzero(np.isfinite(iterations.solutions[0])):
        taken = iterations.step_lengths[:, column] > 0
        lengths, ratios = iterations.step_lengths[taken, column], iterations.residual_ratios[taken, column][:-1]
        diagonal = 1 / lengths + np.r_[0, ratios / lengths[:-1]]
        nodes, vectors = eigh_tridiagonal(diagonal, np.sqrt(ratios) / lengths[:-1])
        values[column] = vectors[0] ** 2 @ (np.log(nodes) - nodes + 1)
    return values
