"""How much of the response a least-squares fit explains."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from linmix.arrays import Floats, Rows, add_up
from linmix.fitting.fit import Fit


class Squares(NamedTuple):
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
    """(p,): the engine's coefficients of Xβ, less its mean if X spans a constant."""
    gamma, ones = fit.batch.gamma[0], fit.basis.ones
    return gamma if ones is None else gamma - ones * (ones @ gamma) / (ones @ ones)


def squares(fit: Fit) -> Squares:
    explained, df_model = about_mean(fit), fit.p - (fit.basis.ones is not None)
    return Squares(
        float(explained @ explained) * bool(df_model), float(fit.batch.rss[0]), df_model, int(fit.batch.scale_df)
    )


def _moments(centre: float, rows: Rows) -> tuple[Floats]:
    return (rows.weigh((rows.y - centre) ** np.arange(3)[:, None]).sum(1),)


def centered_tss(fit: Fit) -> float:
    if fit.basis.ones is not None:
        return sum(squares(fit)[:2])
    weight, total, _ = add_up(fit.design, partial(_moments, 0.0))[0]
    return float(add_up(fit.design, partial(_moments, total / weight))[0][2])
