"""Standard errors and Wald statistics, from a covariance of the fixed effects."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linmix.arrays import Floats


@dataclass(frozen=True)
class Wald:
    """For a batch of fits, the covariance rootᵀ `adjusted` root of γ. Hypotheses are rows L (c, p) over γ."""

    root: Floats  # (B, p, p): `Fits.gamma_root`
    adjusted: Floats | None = None  # (B, p, p): by default I, which gives the model's own covariance

    def _adjust(self, rows: Floats) -> Floats:
        return rows if self.adjusted is None else rows @ self.adjusted

    def cov(self, L: Floats) -> Floats:
        """(B, c, c): the covariance of the estimates Lγ."""
        rows = L @ self.root.mT
        return self._adjust(rows) @ rows.mT

    def se(self, L: Floats) -> Floats:
        """(B, c): their standard errors."""
        rows = L @ self.root.mT
        return np.sqrt(np.maximum(np.vecdot(self._adjust(rows), rows), 0))

    def orthonormal(self, L: Floats) -> Floats:
        """(B, c, p): orthonormal rows that span `L @ root.mT`, in which the model's covariance of Lγ is I."""
        return np.linalg.qr(self.root @ L.T).Q.mT

    def statistic(self, L: Floats, values: Floats) -> Floats:
        """(B,): the Wald statistic over its number of rows, for estimates that are `values` (B, c) off the null."""
        columns, triangle = np.linalg.qr(self.root @ L.T)
        whitened = np.linalg.solve(triangle.mT, values[..., None])
        return (whitened * np.linalg.solve(self._adjust(columns.mT) @ columns, whitened)).mean((1, 2))
