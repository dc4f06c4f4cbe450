"""Tests of means under the multivariate linear model, in which each contrast among the cells has its own error."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats
from linmix.exceptions import InputError
from linmix.inference.fixed.wald import Exact
from linmix.linalg.core_space import WHOLE_SPACE


class Multivariate(Exact):
    """A `Method` for estimates γ = Σₖ loadingsₖᵀ yₖ, where the yₖ are independent with one covariance of the cells.

    `loadings` are (between-subject columns, cells, p), and `residuals` (·, cells) have the cells' residual
    cross-products, on `df`.
    """

    def __init__(self, loadings: Floats, residuals: Floats, df: int) -> None:
        if df < 1:
            raise InputError("The means have no standard errors: the between-subject terms leave no df for the error.")
        self._cell_root = np.linalg.qr(residuals, mode="r") / df**0.5
        root = (self._cell_root @ loadings).reshape(-1, loadings.shape[2])
        super().__init__(WHOLE_SPACE, np.asarray(np.linalg.qr(root, mode="r"))[None], float(df))
        self._loadings = loadings

    def total_sd(self, shares: Floats) -> tuple[Floats, Floats]:
        """The roots of the cells' variances as averaged by each row of `shares`, and their Satterthwaite df."""
        cov = self._cell_root.T @ self._cell_root
        variances = shares @ cov.diagonal()
        return variances**0.5, self._df * variances**2 / np.vecdot(shares @ np.square(cov), shares)

    def describe(self, L: Floats) -> str:
        return "each row's own error, as in a multivariate model"

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Hotelling's T², or for several contrasts of both subjects and cells the Hotelling-Lawley trace."""
        weights = np.hstack(list(self._loadings @ L.T))  # (cells, ·)
        d = np.linalg.matrix_rank(weights, 1e-8)  # the number of contrasts among the cells
        s = min(d, -(-len(L) // d))
        df = s * (self._df - d - 1) + 2
        if self._df < d or df <= 0:
            return np.full(1, np.nan), np.full(1, np.nan), np.full(1, np.nan)
        wald = self.statistic(L, values)
        return wald, wald * df / (s * self._df), np.full(1, float(df))
