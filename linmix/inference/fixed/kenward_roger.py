"""Kenward and Roger's adjusted covariance and scaled F. See docs/methods/kenward-roger.md."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats
from linmix.exceptions import InputError
from linmix.inference.fitted import Fitted
from linmix.inference.fixed.expansion import expansion
from linmix.inference.fixed.testers import FTest, Tester, estimates


class KenwardRoger(Tester):
    def __init__(self, fit: Fitted) -> None:
        if not fit.reml:
            raise InputError(
                "Kenward-Roger's method needs a REML fit, and this one is by maximum likelihood. "
                "Fit with reml=True, or use ddf='satterthwaite'."
            )
        super().__init__(fit)
        self._slopes, inflation = expansion(fit)
        self.adjusted = np.eye(fit.p) + 2 * inflation

    def df(self, L: Floats) -> Floats:
        rows = L @ self.root.T
        spread = np.square(((rows @ self._slopes) * rows).sum(2)).sum(0)
        variances = (rows * rows).sum(1)
        return np.divide(2 * variances**2, spread, out=np.full(len(L), np.inf), where=spread > 0)

    def unscaled(self, L: Floats, test: FTest) -> float:
        return self._wald(L, estimates(self.fit.state, L)[0])[0] if len(L) else test.F

    def _joint(self, L: Floats, values: Floats) -> tuple[float, float]:
        wald, rows = self._wald(L, values)
        slopes = rows @ self._slopes @ rows.T
        scale, df = scaled_f(len(L), np.square(slopes.trace(0, 1, 2)).sum(), np.square(slopes).sum())
        return scale * wald, df


def scaled_f(q: int, A1: float, A2: float) -> tuple[float, float]:
    """The factor λ and the df m with which λ times a Wald F of q rows is near F(q, m)."""
    if A2 < 1e-12:
        return 1.0, np.inf
    B = (A1 + 6 * A2) / (2 * q)
    g = ((q + 1) * A1 - (q + 4) * A2) / ((q + 2) * A2)
    c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
    inverse_mean = 1 - A2 / q
    if min(inverse_mean, 1 - c2 * B) > 0.05:
        top, bottom = inverse_mean**2 * (1 + c1 * B), (1 - c2 * B) ** 2 * (1 - c3 * B)  # their ratio is qρ
        m = 4 + (q + 2) * bottom / (top - bottom) if top > bottom else 0
        if m * inverse_mean < 1.1 * (m - 2) and m > 2:
            return float(m * inverse_mean / (m - 2)), float(m)
    # Near 2 df the moments that are matched do not exist, and λ runs away. Go between the two exact cases instead:
    # Hotelling's T² in d dimensions, with d = 1 if A1 = q A2, as in a balanced ANOVA, and q if A1 = 2 A2 / (q + 1).
    d = 1.0 if q == 1 else float(np.interp(A2 / max(A1, 1e-12), [1 / q, (q + 1) / 2], [1, q]))
    nu = q * (d + 1) / A2
    m = max(nu - d + 1, min(nu, 1))
    return float(m / nu), float(m)
