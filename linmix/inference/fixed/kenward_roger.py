"""Kenward and Roger's adjusted covariance and scaled F. See docs/methods/kenward-roger.md."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Flags, Floats
from linmix.fitting.covariance_derivatives import (
    VarianceErrors,
    covariance_derivatives,
    expected_errors,
    observed_errors,
)
from linmix.fitting.fits import Fits
from linmix.inference.fixed.wald import Wald
from linmix.linalg.core_space import condensed_product
from linmix.linalg.dense import cholesky


class KenwardRoger(Wald):
    """Kenward and Roger's (1997) tests, for REML fits.

    The covariance of the variance parameters is by default from the expected information, as in pbkrtest, or under
    `residual=` from the observed information, as in mmrm.
    """

    def __init__(self, fits: Fits, uncertainty: VarianceErrors | None = None) -> None:
        if uncertainty is None:
            uncertainty = expected_errors(fits) if fits.problem.residual is None else observed_errors(fits)
        self._derivatives, bias = covariance_derivatives(fits, uncertainty)
        super().__init__(fits.core, fits.gamma_root, np.eye(bias.shape[1]) + 2 * bias)

    def describe(self, L: Floats) -> str:
        return "Kenward-Roger's df"

    def _unit_rows(self, L: Floats) -> Floats:
        """(B, c, p): each row in the coefficients whose covariance is I, scaled to a variance of one."""
        rows = self.core.condense(L) @ self.root.mT
        lengths = np.linalg.norm(rows, axis=2, keepdims=True)
        return rows / np.where(lengths > 0, lengths, 1)

    def inflation(self, L: Floats) -> Floats:
        """(B, c): κ, each row's adjusted variance over its variance under the model."""
        rows = self._unit_rows(L)
        return np.vecdot(self._adjust(rows), rows)

    def joint_inflation(self, L: Floats) -> Floats:
        """(B,): the largest κ of any combination of the orthonormal rows."""
        rows = self.orthonormal(self.core.fewest_rows(L)[0])
        return np.linalg.eigvalsh(self._adjust(rows) @ rows.mT).max(1)

    def is_inflation_below(self, limit: float) -> Flags:
        """(B,): whether κ is below `limit` for every hypothesis, which needs no eigenvalues."""
        identity = np.eye(self.root.shape[1])
        assert self._adjusted is not None
        with np.errstate(invalid="ignore"):
            return np.isfinite(cholesky(limit * identity - self._adjusted).logdet)

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        rows = self._unit_rows(L)[:, None]
        with np.errstate(divide="ignore"):
            return self.se(L), 2 / np.square(np.vecdot(rows @ self._derivatives, rows)).sum(1)

    def f_scaling(self, L: Floats) -> tuple[Floats, Floats]:
        """The factor λ and the denominator df of the orthonormal rows' joint test, (B,) each."""
        rows = self.orthonormal(self.core.fewest_rows(L)[0])[:, None]
        M = condensed_product(rows, self._derivatives) @ rows.mT
        left_out, last = len(L) - M.shape[-1], M[..., -1, -1]  # each of those would repeat that on the diagonal
        traces, squares = M.trace(0, 2, 3) + left_out * last, np.square(M).sum((2, 3)) + left_out * last**2
        return scaled_f(len(L), np.square(traces).sum(1), squares.sum(1))

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        wald, (scale, df) = self.statistic(L, values), self.f_scaling(L)
        return wald, scale * wald, df


@np.errstate(divide="ignore", invalid="ignore")
def scaled_f(q: int, A1: Floats, A2: Floats) -> tuple[Floats, Floats]:
    """The factor λ and the df m with which λ times a Wald F of q rows is near F(q, m)."""
    B = (A1 + 6 * A2) / (2 * q)
    g = ((q + 1) * A1 - (q + 4) * A2) / ((q + 2) * A2)
    c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
    inverse_mean = 1 - A2 / q
    top, bottom = inverse_mean**2 * (1 + c1 * B), (1 - c2 * B) ** 2 * (1 - c3 * B)  # their ratio is qρ
    m = 4 + (q + 2) * bottom / (top - bottom)
    scale = m * inverse_mean / (m - 2)
    matched = (np.minimum(inverse_mean, 1 - c2 * B) > 0.05) & (top > bottom) & (m > 2) & (scale < 1.1)
    # Near 2 df the moments that are matched do not exist, and λ runs away. Go between the two exact cases instead:
    # Hotelling's T² in d dimensions, with d = 1 if A1 = q A2, as in a balanced ANOVA, and q if A1 = 2 A2 / (q + 1).
    d = np.interp(A2 / np.maximum(A1, 1e-12), [1 / q, (q + 1) / 2], [1, q])
    nu = q * (d + 1) / A2
    hotelling = np.maximum(nu - d + 1, np.minimum(nu, 1))
    cases = [A2 < 1e-12, matched]
    return np.select(cases, [1.0, scale], hotelling / nu), np.select(cases, [np.inf, m], hotelling)
