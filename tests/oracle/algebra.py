"""The likelihood and the estimates at a given covariance."""

from dataclasses import dataclass

import numpy as np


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

    def gradient_wrt_cov(self, reml):
        """(n, n): the derivative of the deviance by each entry of V."""
        e = self.P @ self.y
        return (self.P if reml else self.W) - np.outer(e, e)

    def slope(self, change, reml):
        """The derivative of the deviance as V moves by `change`."""
        return np.sum(self.gradient_wrt_cov(reml) * change)

    def prediction_variances(self, X, Z):
        """Henderson's error variances of the predictions Xβ + Zb."""
        unexplained = X - Z @ self.G @ self.Z.T @ self.W @ self.X
        return np.diag(Z @ self.conditional_cov @ Z.T + unexplained @ self.cov_beta @ unexplained.T)
