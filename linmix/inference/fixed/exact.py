"""Tests whose degrees of freedom are known, as they are when σ is the only variance to estimate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linmix.arrays import Floats
from linmix.inference.fixed.wald import Wald


@dataclass(frozen=True)
class Exact:
    wald: Wald
    df: float  # the residual df, or infinity if σ is known

    def describe(self, L: Floats) -> str:
        return ""

    def cov(self, L: Floats) -> Floats:
        return self.wald.cov(L)

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        se = self.wald.se(L)
        return se, np.full(se.shape, self.df)

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        F = self.wald.statistic(L, values)
        return F, F, np.full(len(F), self.df)
