"""How much of the response a least-squares fit explains."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from linmix.arrays import Rows
from linmix.engine.responses import Totals, weigh
from linmix.inference.fitted import Fitted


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
        return float(special.fdtrc(self.df_model, self.df_resid, self.fvalue))


def squares(fit: Fitted) -> Squares:
    explained, ones = fit.state.gamma[0], fit.basis.ones
    if ones is not None:
        explained = explained - ones * (ones @ explained) / (ones @ ones)
    df_model = fit.p - (ones is not None)
    return Squares(float(explained @ explained) * bool(df_model), float(fit.state.rss[0]), df_model, fit.state.df)


def _moments(chunks: Iterable[Rows], centre: float) -> Totals:
    powers = (weigh(rows, (rows.y - centre) ** np.arange(3)[:, None]).sum(1) for rows in chunks)
    return sum((Totals((each,)) for each in powers), Totals())


def centered_tss(fit: Fitted) -> float:
    if fit.basis.ones is not None:
        return sum(squares(fit)[:2])
    weight, total, _ = fit.design.fold(partial(_moments, centre=0.0)).arrays[0]
    return float(fit.design.fold(partial(_moments, centre=total / weight)).arrays[0][2])
