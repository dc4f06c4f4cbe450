"""Tests of the fixed effects."""

from __future__ import annotations

import pandas as pd
from scipy import special

from linmix.inference import blups
from linmix.inference.hypotheses import TermSpaces
from linmix.results.estimates import Estimates


class Tests(Estimates):
    def coef_table(self) -> pd.DataFrame:
        table = pd.DataFrame({"estimate": self.params, "se": self.bse, "t": self.tvalues})
        if self._fit.problem.least_squares:
            table.insert(2, "df", float(self.df_resid))
            table["p"] = 2 * special.stdtr(self.df_resid, -table.t.abs())
        return table

    def blups(self, kind: str = "deviation", se: str = "conditional", alpha: float = 0.05) -> pd.DataFrame:
        return blups.blups(self._fit, kind, se, alpha)

    @property
    def pvalues(self) -> pd.Series:
        return self.coef_table().p

    def anova(self, type: int = 2) -> pd.DataFrame:
        fit = self._fit
        rows = {
            name: (float(((L @ fit.state.gamma[0]) ** 2).sum()), len(L))
            for name, L in TermSpaces(fit.design, fit.basis).hypotheses(type).items()
        }
        table = pd.DataFrame.from_dict(
            rows | {"Residual": (self.ssr, self.df_resid)}, "index", columns=["sum_sq", "num_df"]
        )
        table.insert(1, "mean_sq", table.sum_sq / table.num_df)
        table["den_df"] = [*[float(self.df_resid)] * len(rows), None]
        table["F"] = table.mean_sq.iloc[:-1] / fit.scale
        table["p"] = special.fdtrc(table.num_df, table.den_df, table.F)
        return table
