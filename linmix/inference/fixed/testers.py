"""The t and F tests of a batch of fits, by any method. A single fit is a batch of one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import solve_triangular

from linmix.arrays import Floats
from linmix.distributions import f_pvalues, t_pvalues
from linmix.fitting.fits import Fits

T_COLUMNS = ["estimate", "se", "df", "t", "p"]
F_COLUMNS = ["sum_sq", "mean_sq", "num_df", "den_df", "F", "p"]


class Method(Protocol):
    """A way to test rows L (c, p) over the working coefficients γ. A row l over X's is `l @ basis.fixed`."""

    def describe(self, L: Floats) -> str:
        """What the rows' t tests use, such as "Satterthwaite's df". It is empty for the classical tests."""

    def cov(self, L: Floats) -> Floats:
        """(B, c, c): the covariance of the estimates Lγ."""

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        """The standard error and the df of each row, (B, c) each."""

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        """The Wald F, the F after any scaling, and its denominator df, (B,) each.

        The rows are orthonormal, and `values` (B, c) are their estimates less the null values.
        """


@dataclass(frozen=True)
class Tester:
    """Turns a `Method`'s standard errors and df into the rows of the tables of t and F tests."""

    fits: Fits
    method: Method

    def t_tests(self, L: Floats, estimate: Floats, null: Floats | float = 0) -> Floats:
        """(B, c, `T_COLUMNS`): the test of each row, whose `estimate` is (c,) or (B, c)."""
        lengths = np.linalg.norm(L, axis=1)  # in a covariate's extreme units, a squared variance would overflow
        se, df = self.method.t_test(L / np.where(lengths > 0, lengths, 1)[:, None])
        with np.errstate(divide="ignore", invalid="ignore"):  # a robust standard error is zero if the residuals are
            t = np.where(np.isinf(se), np.nan, estimate - null) / (se * lengths)
        return np.stack(np.broadcast_arrays(estimate, se * lengths, df, t, t_pvalues(t, df)), axis=2)

    def coefficients(self) -> Floats:
        """(B, p, `T_COLUMNS`): the test of each coefficient."""
        return self.t_tests(self.fits.problem.basis.to_params, self.fits.params)

    def f_test(self, L: Floats, values: Floats) -> Floats:
        """(B, `F_COLUMNS`): the joint test of independent rows, whose estimates less their null values are (B, c)."""
        if not len(L):
            return self.f_tests([L])[:, 0]
        columns, triangle = np.linalg.qr(L.T)
        return self._f_columns(
            len(L), *self.method.f_test(columns.T, solve_triangular(triangle, values.T, trans="T").T)
        )

    def f_tests(self, hypotheses: list[Floats]) -> Floats:
        """(B, hypotheses, `F_COLUMNS`): the test of Lγ = 0 for each L, whose rows are orthonormal."""
        fits = self.fits
        tests = np.tile([0, np.nan, 0, np.nan, np.nan, np.nan], (len(fits), len(hypotheses), 1))
        # The F of a single row is its t², and t tests are made all at once.
        if single := [i for i, L in enumerate(hypotheses) if len(L) == 1]:
            rows = np.vstack([hypotheses[i] for i in single])
            _, _, df, t, _ = self.t_tests(rows, fits.estimates(rows)).T
            tests[:, single] = self._f_columns(1, t**2, t**2, np.where(np.isnan(t), np.nan, df)).swapaxes(0, 1)
        for i, L in enumerate(hypotheses):
            if len(L) > 1:
                tests[:, i] = self._f_columns(len(L), *self.method.f_test(L, fits.estimates(L)))
        return tests

    def _f_columns(self, q: int, wald: Floats, F: Floats, df: Floats) -> Floats:
        """(..., B, `F_COLUMNS`). A mixed model has no partition of squares: `mean_sq` is σ² times the Wald F, as in
        lmerTest."""
        mean_sq = wald * self.fits.scale
        return np.stack(np.broadcast_arrays(q * mean_sq, mean_sq, q, df, F, f_pvalues(F, q, df)), axis=-1)
