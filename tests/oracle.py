"""The model's likelihood and estimates by the textbook's dense formulas: slow, and obviously right."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag


@dataclass
class Dense:
    """y ~ N(Xβ, V) with V = ZGZᵀ + R. G and R are in the data's units, so σ² is in R."""

    X: np.ndarray
    y: np.ndarray
    Z: np.ndarray
    G: np.ndarray
    R: np.ndarray

    def __post_init__(self):
        self.V = self.Z @ self.G @ self.Z.T + self.R
        self.W = np.linalg.inv(self.V)
        self.cov_beta = np.linalg.inv(self.X.T @ self.W @ self.X)
        self.beta = self.cov_beta @ self.X.T @ self.W @ self.y
        self.P = self.W - self.W @ self.X @ self.cov_beta @ self.X.T @ self.W
        self.b = self.G @ self.Z.T @ self.P @ self.y
        self.conditional_cov = self.G - self.G @ self.Z.T @ self.W @ self.Z @ self.G

    def deviance(self, reml):
        n, p = self.X.shape
        logdet = np.linalg.slogdet(self.V)[1] - reml * np.linalg.slogdet(self.cov_beta)[1]
        return logdet + self.y @ self.P @ self.y + (n - reml * p) * np.log(2 * np.pi)

    def slope(self, change, reml):
        """The derivative of the deviance as V moves by `change`."""
        e = self.P @ self.y
        return np.sum((self.P if reml else self.W) * change) - e @ change @ e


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
