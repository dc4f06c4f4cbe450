"""No Wald test of what has no finite estimate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linmix.arrays import Floats
from linmix.fitting.fits import Fits
from linmix.inference.fixed.testers import Method


@dataclass(frozen=True)
class UnderSeparation:
    """Another `Method`, in which a hypothesis that runs off has an infinite standard error and no F."""

    fits: Fits
    method: Method

    def describe(self, L: Floats) -> str:
        return self.method.describe(L)

    def cov(self, L: Floats) -> Floats:
        return self.method.cov(L)

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        runs_off, (se, df) = self.fits.runs_off(L), self.method.t_test(L)
        return np.where(runs_off, np.inf, se), np.where(runs_off, np.inf, df)

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        wald, F, df = np.where(self.fits.runs_off(L).any(1), np.nan, self.method.f_test(L, values))
        return wald, F, df
