"""Roots of covariance matrices that may be singular."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats


def symmetric_root(cov: Floats) -> Floats:
    """The root of a positive semi-definite matrix that does not depend on the signs of its eigenvectors."""
    values, vectors = np.linalg.eigh(cov)
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T


def matrix_roots(matrices: Floats) -> tuple[Floats, Floats]:
    """The symmetric roots of positive semi-definite `matrices` (..., k, k), and their pseudo-inverses."""
    values, vectors = np.linalg.eigh(matrices)
    seen = values > 1e-14 * values[..., -1:]
    roots = np.sqrt(np.where(seen, values, 1))
    return (vectors * (seen * roots)[..., None, :]) @ vectors.mT, (vectors * (seen / roots)[..., None, :]) @ vectors.mT
