"""The model's own covariance, with Satterthwaite's degrees of freedom. See docs/methods/satterthwaite.md."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats
from linmix.fitting.fits import Fits
from linmix.fitting.parameter_covariance import delta_method
from linmix.inference.fixed.wald import Wald
from linmix.linalg.subspaces import left_singular

LARGEST_DF = 1e10  # more come only from the rounding of a difference that is zero


def satterthwaite_df(variances: Floats, uncertainty: Floats, scale_df: float) -> Floats:
    """2v² / Var(v) for estimated `variances` v that are proportional to σ², which has `scale_df`.

    `uncertainty` is the part of Var(v) that comes from the other covariance parameters.
    """
    with np.errstate(divide="ignore"):
        df = 1 / (uncertainty / (2 * np.where(variances > 0, variances, 1) ** 2) + 1 / scale_df)
    return np.where(df > LARGEST_DF, np.inf, df)


class Satterthwaite(Wald):
    """The df of an estimate with variance v are 2v² / Var(v), with Var(v) by the delta method, as in lmerTest."""

    def __init__(self, fits: Fits) -> None:
        super().__init__(fits.core, fits.gamma_root)
        # Differences of the covariance itself would lose twice the digits of its root's when σ is tiny.
        (self._root_changes,) = delta_method(fits, lambda each: [each.gamma_root]).changes
        self._residual_df = fits.scale_df

    def describe(self, L: Floats) -> str:
        return "Satterthwaite's df"

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        """The standard errors and df, (B, c) each. L is (c, p), or (B, c, p) with rows of its own for each fit."""
        L = self.core.condense(L)
        rows = L @ self.root.mT
        variances = np.vecdot(rows, rows)
        changes = 2 * np.vecdot(L[..., None, :, :] @ self._root_changes.mT, rows[:, None])
        return np.sqrt(variances), satterthwaite_df(variances, np.square(changes).sum(1), self._residual_df)

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        """F is the mean square of the t statistics of uncorrelated rows, and its df match that mean."""
        rows, values = self.core.fewest_rows(L, values)
        vectors, se = left_singular(self._whitened(rows))
        F = np.square((values[:, None] @ vectors)[:, 0] / se).sum(1) / len(L)
        df = self.t_test(vectors.mT @ rows)[1]
        if left_out := len(L) - len(rows):
            df = np.hstack([df, self.t_test(rows[-1:])[1].repeat(left_out, 1)])
        with np.errstate(divide="ignore"):
            matched = 2 + 1 / (1 / np.maximum(df - 2, 0)).mean(1)
        # With 2 df or fewer there is no mean to match. This goes on continuously, and is exact when all df are equal.
        return F, F, np.minimum(matched, df.mean(1))
