"""Roots of covariance matrices that may be singular."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Flags, Floats
from linmix.linalg.tiny import eigh

FLAT_CURVATURE = 1e-6  # over a large but sensible step; a direction with less is one that the data do not determine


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


def sampling_root(hessian: Floats) -> Floats:
    """Rows whose outer products add up to twice the pseudo-inverse of each well-scaled `hessian` (..., P, P)."""
    values, vectors = eigh(np.nan_to_num(hessian + hessian.mT) / 2)
    return vectors.mT * np.sqrt(2 / np.where(values > FLAT_CURVATURE, values, np.inf))[..., None]


def leans_on(rows: Floats, directions: Floats) -> Flags:
    """(B, c): which `rows` (c, k) are not orthogonal to all the `directions` (B, r, k), each of length one or less."""
    sizes = np.abs(rows).max(-1, keepdims=True, initial=1e-300)
    return (np.abs(rows / sizes @ directions.mT) > 1e-5).any(2)
