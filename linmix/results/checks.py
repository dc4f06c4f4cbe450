"""How much a fit explains, and which rows it leans on."""

from __future__ import annotations

import pandas as pd

from linmix.arguments import need_rows
from linmix.inference.estimates import r2_icc as explained
from linmix.results.estimates import Estimates


class Checks(Estimates):
    def r2(self) -> pd.Series:
        """The share of the variance that the fixed effects explain (`marginal`), and with the random (`conditional`).

        For least squares both are `rsquared`.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.r2().round(3).to_dict()
        {'marginal': 0.279, 'conditional': 0.799}
        """
        return explained.r2(self._fit)

    def icc(self) -> pd.Series:
        """The random terms' share of the variance that the fixed effects leave (`adjusted`), and of all (`unadjusted`).

        Then comes each grouping factor's part of `adjusted`. A slope's variance counts as its mean over the rows.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.icc().round(3).to_dict()
        {'adjusted': 0.722, 'unadjusted': 0.521, 'Subject': 0.722}
        """
        return explained.icc(self._fit)

    def influence(self, groups: str | None = None) -> pd.DataFrame:
        """`hat`, `student_resid` and `cooks_d` for each row, or for each level. The variances stay as estimated.

        For rows they are R's `hatvalues`, `rstudent` and `cooks.distance`, on the input's index. Cook's distance is
        per fixed effect, and NaN in a model that has none.

        Parameters
        ----------
        groups : str, optional
            A grouping factor, or a column that the model uses. Each level gets its rows' number `n` and summed `hat`,
            the studentised shift of its mean, and Cook's distance of the fixed effects without its rows. The last two
            are NaN for a level without which some fixed effect cannot be estimated.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> int(res.influence().cooks_d.idxmax())
        59
        """
        from linmix.inference.checks import level_influence as deletion
        from linmix.inference.checks import row_influence as influence

        need_rows(self._fit.design, "influence")
        return influence.of_rows(self._fit) if groups is None else deletion.of_levels(self._fit, groups)
