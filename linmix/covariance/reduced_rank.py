"""The covariance of a random term that a few latent factors make up, as for genotypes in many environments."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.covariance.terms import TermStructure, Unstructured


class ReducedRank(TermStructure):
    """Σ = ΛΛᵀ. The parameters are the loadings Λ (k, d) on and below the diagonal, which fixes their rotation."""

    invariance = "scales"  # any basis would do, but that name is kept for a structure that holds every matrix
    has_several_optima = True

    def __init__(self, size: int, rank: int) -> None:
        self.size, self._rank = size, rank
        self._rows, self._columns = np.tril_indices(size, 0, rank)
        self.count = len(self._rows)

    @property
    def full_rank(self) -> int:
        return self._rank

    def _loadings(self, phi: Floats) -> Floats:
        loadings = np.zeros((len(phi), self.size, self._rank))
        loadings[:, self._rows, self._columns] = phi
        return loadings

    def _rotated(self, loadings: Floats) -> Floats:
        """(B, P): the parameters of any loadings."""
        upper = np.asarray(np.linalg.qr(loadings.mT, mode="r"), np.float64)
        upper *= np.where(upper.diagonal(0, 1, 2) < 0, -1, 1)[..., None]
        return upper[:, self._columns, self._rows]

    def cov(self, phi: Floats) -> Floats:
        loadings = self._loadings(phi)
        return loadings @ loadings.mT

    def jacobian(self, phi: Floats) -> Floats:
        half = np.eye(self.size)[self._rows, :, None] * self._loadings(phi).mT[:, self._columns, None]
        return half + half.mT

    def curvature(self, phi: Floats, gradient: Floats) -> Floats:
        """With its negative part halved. That part does not vanish at the optimum, where a further factor would gain.

        The average information falls short by up to half of it, so the whole would make a minimum look like a saddle.
        """
        values, vectors = np.linalg.eigh(np.nan_to_num(gradient))
        gradient = gradient - (vectors * np.minimum(values, 0)[:, None] / 2) @ vectors.mT
        return 2 * gradient[:, self._rows[:, None], self._rows] * (self._columns[:, None] == self._columns)

    def nearest(self, cov: Floats) -> Floats:
        # Among equal eigenvalues, as the identity has, a trace of correlation picks factors that load on every column.
        sds, lags = np.sqrt(np.abs(cov.diagonal(0, 1, 2))), np.abs(np.subtract(*np.indices(cov.shape[1:])))
        values, vectors = np.linalg.eigh(cov + 1e-10 * 0.9**lags * sds[:, None] * sds[..., None])
        return self._rotated((vectors * np.sqrt(np.abs(values))[:, None])[..., -self._rank :])

    def units(self, sd_units: Floats) -> Floats:
        return sd_units[:, self._rows]

    def snap(self, phi: Floats, negligible: Floats) -> Floats:
        scales = self._loadings(negligible)[..., :1]
        loadings = self._loadings(phi)
        _, sizes, turn = np.linalg.svd(np.nan_to_num(loadings / scales.clip(1e-100)), full_matrices=False)
        return self._rotated(loadings @ turn.mT * (sizes >= 1)[:, None])

    def span(self) -> Floats:
        return Unstructured(self.size).span()

    def rank(self, phi: Floats) -> Ints:
        return np.minimum(super().rank(phi), self._rank)
