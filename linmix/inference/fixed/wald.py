"""Standard errors and Wald statistics, from a covariance of the fixed effects."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats


class Wald:
    """What every `Method` is built on: for a batch of fits, the covariance rootᵀ `adjusted` root of γ.

    `root` (B, p, p) is `Fits.gamma_root`. `adjusted` (B, p, p) is by default I, which gives the model-based covariance.
    Hypotheses are rows L (c, p) over γ.
    """

    def __init__(self, root: Floats, adjusted: Floats | None = None) -> None:
        self.root, self._adjusted = root, adjusted

    def _adjust(self, rows: Floats) -> Floats:
        return rows if self._adjusted is None else rows @ self._adjusted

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
        """(B,): the Wald statistic over its number of rows, for `values` (B, c), the estimates less their nulls."""
        columns, triangle = np.linalg.qr(self.root @ L.T)
        whitened = np.linalg.solve(triangle.mT, values[..., None])
        return (whitened * np.linalg.solve(self._adjust(columns.mT) @ columns, whitened)).mean((1, 2))


class Exact(Wald):
    """The classical t and F tests, for a model with no variance but σ². `df` is infinite if σ is known."""

    def __init__(self, root: Floats, df: float) -> None:
        super().__init__(root)
        self._df = df

    def describe(self, L: Floats) -> str:
        return ""

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        return self.se(L), np.full((len(self.root), len(L)), self._df)

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        F = self.statistic(L, values)
        return F, F, np.full(len(F), self._df)
