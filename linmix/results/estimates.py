"""The estimates of a fit."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from linmix.arguments import check_alpha, check_choice, need_rows
from linmix.exceptions import InputError
from linmix.fitting import components
from linmix.fitting.fit import Fit
from linmix.inference.estimates import blups, groups, least_squares


class _OnlyLeastSquaresError(InputError, AttributeError):
    """An `AttributeError` too, so that `hasattr` and tab completion work on a mixed fit."""


class Estimates:
    """Estimates, fit statistics and rows. Every pandas object handed out is the caller's own."""

    _fit: Fit

    def __init__(self, fit: Fit) -> None:
        vars(self)["_fit"] = fit

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A fit is immutable: {name} cannot be set.")

    @property
    def formula(self) -> str:
        """The formula, as it was typed."""
        return self._fit.spec.formula

    @property
    def reml(self) -> bool:
        """Whether `llf` is a restricted likelihood."""
        return self._fit.restricted

    @cached_property
    def _labels(self) -> pd.Index:
        return pd.Index(self._fit.names)

    def _by_coefficient(self, values: Any) -> pd.Series:
        return pd.Series(values, index=self._labels.view())

    @property
    def params(self) -> pd.Series:
        """The fixed effects. A column that was dropped as collinear has no entry."""
        return self._by_coefficient(self._fit.params)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of the fixed effects."""
        return self._by_coefficient(np.linalg.norm(self._fit.params_root, axis=1))

    @property
    def tvalues(self) -> pd.Series:
        """`params / bse`."""
        return self.params / self.bse

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the fixed effects."""
        root = self._fit.params_root
        return pd.DataFrame(root @ root.T, index=self._labels.view(), columns=self._labels.view())

    @property
    def deviance(self) -> float:
        """−2 `llf`, which under REML is the REML criterion."""
        return self._fit.deviance

    @property
    def llf(self) -> float:
        """The log-likelihood: restricted under REML, and the ML value for least squares."""
        return -self.deviance / 2

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts σ as a parameter, as R does."""
        return self._fit.problem.aic(self.deviance)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the log of `nobs`."""
        return self._fit.problem.bic(self.deviance)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fit.design.nobs

    @property
    def df_resid(self) -> int:
        """n − p for least squares; otherwise n less all parameters."""
        return self.nobs - (self._fit.p if self._fit.problem.least_squares else self._fit.problem.npar)

    @property
    def scale(self) -> float:
        """The residual variance σ²."""
        return float(self._fit.batch.reported_scale[0])

    @property
    def sigma(self) -> float:
        """The residual standard deviation."""
        return self.scale**0.5

    @property
    def converged(self) -> bool:
        """Whether the search ended at an optimum, which may be on the boundary."""
        return self._fit.converged

    @property
    def is_singular(self) -> bool:
        """Whether a variance is zero, a correlation ±1, or a term's covariance otherwise short of full rank."""
        return bool(self._fit.batch.is_singular[0])

    @property
    def fittedvalues(self) -> pd.Series:
        """Xβ + Zb and any offset, on the input's index, with NaN where a row was dropped."""
        need_rows(self._fit.design, "fittedvalues")
        return self._fit.design.align(self._fit.design.response - self._fit.residuals)

    @property
    def resid(self) -> pd.Series:
        """The response less `fittedvalues`, not weighted."""
        need_rows(self._fit.design, "resid")
        return self._fit.design.align(self._fit.residuals.copy())

    @property
    def varcorr(self) -> pd.DataFrame:
        """A row per variance and covariance: `group`, `term1`, `term2`, `vcov`, and `sdcor` (SD or correlation)."""
        return components.varcorr(self._fit)

    def marginal_cov(self, level: Any, group: str | None = None) -> pd.DataFrame:
        """Var(y) among the rows of one level. Name the `group` if several factors have that level."""
        need_rows(self._fit.design, "marginal_cov")
        return groups.marginal_cov(self._fit, level, group)

    @property
    def ngroups(self) -> dict[str, int]:
        """The number of levels of each grouping factor that have rows, and of the groups of `residual=`."""
        return groups.groupings(self._fit)

    def group_sizes(self) -> pd.DataFrame:
        """Per grouping factor: its `levels`, their `smallest` and `largest` numbers of rows, and Demidenko's `rule`.

        The rule of thumb is "fixed" with fewer levels than any has rows, "random" with more levels than any has rows,
        and otherwise "either". It is "random" whenever fixing the levels would absorb a predictor.
        """
        return groups.group_sizes(self._fit)

    def ranef(self) -> dict[str, pd.DataFrame]:
        """The BLUPs: for each grouping factor a frame of levels by terms."""
        return blups.ranef(self._fit)

    def coef(self) -> dict[str, pd.DataFrame]:
        """Each level's own coefficients, fixed plus random: for each grouping factor a frame of levels by terms."""
        return blups.coef(self._fit)

    def blups(self, kind: str = "deviation", se: str = "corrected", alpha: float = 0.05) -> pd.DataFrame:
        """A row per random effect: `group`, `level`, `term`, `estimate`, `se`, `lower`, `upper`, `n` and `weight`.

        `n` counts the level's rows. `weight` is how far its own data count: 1 − conditional / prior variance.

        Parameters
        ----------
        kind : {"deviation", "total"}
            The values of `ranef`, or those of `coef`, which have the fixed effect of the same name in them.
        se : {"corrected", "prediction", "conditional"}
            "conditional" is lme4's, which takes β and the variances as known. "prediction" allows for the error of β,
            and "corrected" for that of the variances too, with a t interval. An effect whose variance is estimated
            as zero always gets the corrected interval, since the others would call it exact.
        alpha : float
            The intervals cover 1 − α.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (1 | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.blups(se="conditional")[["level", "estimate", "se", "n", "weight"]].head(2).round(2)
           level  estimate    se   n  weight
        0    308     40.78  9.48  10    0.93
        1    309    -77.85  9.48  10    0.93
        """
        check_choice("kind", kind, ("deviation", "total"))
        check_choice("se", se, ("corrected", "prediction", "conditional"))
        check_alpha(alpha)
        return blups.blups(self._fit, kind, se, alpha)

    def _plain(self, wanted: str) -> Fit:
        if not self._fit.problem.least_squares:
            raise _OnlyLeastSquaresError(f"Only a least-squares fit has {wanted}. See r2() and anova().")
        return self._fit

    @property
    def rsquared(self) -> float:
        """R², about the mean whenever the model can fit a constant. Least squares only, as are the next six."""
        return least_squares.squares(self._plain("rsquared")).rsquared

    @property
    def rsquared_adj(self) -> float:
        """R², adjusted for the degrees of freedom."""
        return least_squares.squares(self._plain("rsquared_adj")).rsquared_adj

    @property
    def fvalue(self) -> float:
        """The F statistic of all terms together; NaN if there are none."""
        return least_squares.squares(self._plain("fvalue")).fvalue

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return least_squares.squares(self._plain("f_pvalue")).f_pvalue

    @property
    def ess(self) -> float:
        """The explained sum of squares."""
        return least_squares.squares(self._plain("ess")).ess

    @property
    def ssr(self) -> float:
        """The residual sum of squares."""
        return least_squares.squares(self._plain("ssr")).ssr

    @property
    def centered_tss(self) -> float:
        """The total sum of squares about the mean."""
        return least_squares.centered_tss(self._plain("centered_tss"))
