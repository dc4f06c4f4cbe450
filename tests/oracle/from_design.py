"""The dense model from the design of a fit, for the tests that do not yet pass their data to `DenseFit`."""

import numpy as np
from scipy.linalg import block_diag

from tests.oracle.algebra import Dense


def random_matrix(design):
    """Z, term by term and within a term level by level."""
    parts = [np.empty((design.nobs, 0))]
    for term, z in zip(design.recipe.random, design.rows.Z, strict=True):
        indicators = np.eye(design.recipe.factors[term.factor].size)[design.rows.codes[term.factor]]
        parts.append((indicators[:, :, None] * z.T[:, None, :]).reshape(design.nobs, -1))
    return np.hstack(parts)


def random_cov(design, covs):
    """G for `random_matrix`, from each term's covariance."""
    sizes = [design.recipe.factors[term.factor].size for term in design.recipe.random]
    return block_diag(np.empty((0, 0)), *(np.kron(np.eye(m), cov) for m, cov in zip(sizes, covs, strict=True)))


def dense(res, covs=None, scale=None):
    """The dense model of a fit with independent errors, at its estimates or at others."""
    fit = res._fit
    rows, covs, scale = fit.design.rows, fit.covs if covs is None else covs, fit.scale if scale is None else scale
    R = np.diag(scale / (np.ones(len(rows.y)) if rows.weights is None else rows.weights))
    return Dense(
        rows.X.toarray()[:, fit.basis.kept], rows.y, random_matrix(fit.design), random_cov(fit.design, covs), R
    )
