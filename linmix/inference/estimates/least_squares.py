"""How much of the response a least-squares fit explains."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from linmix.arrays import Floats, add_up
from linmix.fitting.fit import Fit


class SumsOfSquares(NamedTuple):
    """Sums of squares: about the mean if X spans a constant, under any coding, and otherwise about zero."""

    ess: float
    ssr: float
    df_model: int
    df_resid: int

    @property
    def rsquared(self) -> float:
        return self.ess / (self.ess + self.ssr)

    @property
    def rsquared_adj(self) -> float:
        return 1 - (1 - self.rsquared) * (self.df_model + self.df_resid) / self.df_resid

    @property
    def fvalue(self) -> float:
        return self.ess / self.df_model / (self.ssr / self.df_resid) if self.df_model else np.nan

    @property
    def f_pvalue(self) -> float:
        return float(scipy.special.fdtrc(self.df_model, self.df_resid, self.fvalue))


def about_mean(fit: Fit) -> Floats:
    """(p,): the working coefficients of Xβ, less its mean if X spans a constant."""
    gamma, ones = fit.batch.gamma[0], fit.basis.ones
    return gamma if ones is None else gamma - ones * (ones @ gamma) / (ones @ ones)


def squares(fit: Fit) -> SumsOfSquares:
    explained, df_model = about_mean(fit), fit.p - (fit.basis.ones is not None)
    return SumsOfSquares(
        float(explained @ explained) * bool(df_model), float(fit.batch.rss[0]), df_model, int(fit.batch.scale_df)
    )


def centered_tss(fit: Fit) -> float:
    """The weighted sum of squares of the response about its mean."""
    if fit.basis.ones is not None:
        return sum(squares(fit)[:2])
    weight, total = add_up(fit.design, lambda rows: (rows.weigh(rows.y ** np.arange(2)[:, None]).sum(1),))[0]
    return float(add_up(fit.design, lambda rows: (rows.weigh((rows.y - total / weight) ** 2).sum(),))[0])
