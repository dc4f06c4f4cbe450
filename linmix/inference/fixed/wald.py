"""Standard errors and Wald statistics, from a covariance of the fixed effects."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats
from linmix.linalg.core_space import CoreSpace, condensed_product


class Wald:
    """What every `Method` is built on: for a batch of fits, the covariance rootᵀ `adjusted` root of γ.

    `root` (B, p, p) is `Fits.gamma_root`. `adjusted` (B, p, p) is by default I, which gives the model-based covariance.
    Both are condensed to the `core`. Hypotheses are rows L (c, p) over γ.
    """

    def __init__(self, core: CoreSpace, root: Floats, adjusted: Floats | None = None) -> None:
        self.core, self.root, self._adjusted = core, root, adjusted

    def _whitened(self, L: Floats) -> Floats:
        """(B, c, ·): the rows in coefficients whose covariance under the model is I."""
        return condensed_product(self.core.split(L), self.root.mT)

    def _adjust(self, rows: Floats) -> Floats:
        return rows if self._adjusted is None else condensed_product(rows, self._adjusted)

    def cov(self, L: Floats) -> Floats:
        """(B, c, c): the covariance of the estimates Lγ."""
        rows = self._whitened(L)
        return self._adjust(rows) @ rows.mT

    def se(self, L: Floats) -> Floats:
        """(B, c): their standard errors."""
        rows = self.core.condense(L) @ self.root.mT
        return np.sqrt(np.maximum(np.vecdot(self._adjust(rows), rows), 0))

    def orthonormal(self, L: Floats) -> Floats:
        """(B, c, ·): orthonormal rows that span the whitened ones, in which the model's covariance of Lγ is I."""
        return np.linalg.qr(self._whitened(L).mT).Q.mT

    def statistic(self, L: Floats, values: Floats) -> Floats:
        """(B,): the Wald statistic over its number of orthonormal rows, whose estimates less nulls are `values`."""
        rows, values = self.core.fewest_rows(L, values)
        columns, triangle = np.linalg.qr(self._whitened(rows).mT)
        whitened = np.linalg.solve(triangle.mT, values[..., None])
        return (whitened * np.linalg.solve(self._adjust(columns.mT) @ columns, whitened)).sum((1, 2)) / len(L)


class Exact(Wald):
    """The classical t and F tests, for a model with no variance but σ². `df` is infinite if σ is known."""

    def __init__(self, core: CoreSpace, root: Floats, df: float) -> None:
        super().__init__(core, root)
        self._df = df

    def describe(self, L: Floats) -> str:
        return ""

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        return self.se(L), np.full((len(self.root), len(L)), self._df)

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        F = self.statistic(L, values)
        return F, F, np.full(len(F), self._df)
