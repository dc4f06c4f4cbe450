"""Confidence intervals, and tests of the random terms."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmix.arguments import check_alpha, check_choice
from linmix.distributions import t_quantiles
from linmix.exceptions import InputError
from linmix.fitting.components import component_keys
from linmix.results.resampling import Resampling

_BOUNDS = ["lower", "upper"]


class Intervals(Resampling):
    def conf_int(
        self,
        alpha: float = 0.05,
        method: str = "wald",
        *,
        ddf: str | None = None,
        robust: str | None = None,
        cluster: Any = None,
        n: int = 1000,
        seed: Any = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Confidence intervals of the fixed effects.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 − α.
        method : {"wald", "profile", "bootstrap"}
            From the t of `coef_table`; from the profile of the fit's own likelihood, REML or ML, which least squares
            replaces by the exact t interval; or from the percentiles of a parametric bootstrap.
        ddf, robust, cluster
            For "wald", as in `coef_table`.
        n, seed, executor, progress
            As in `bootstrap`.

        Returns
        -------
        DataFrame
            `lower` and `upper`, with a row per coefficient.

        References
        ----------
        Venzon and Moolgavkar (1988). A method for computing profile-likelihood-based confidence intervals.
        Applied Statistics 37, 87-94.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.conf_int(method="profile").round(2)
                    lower   upper
        Intercept  237.24  265.57
        Days         7.26   13.68
        """
        check_alpha(alpha)
        check_choice("method", method, ("wald", "profile", "bootstrap"))
        if method == "wald":
            tests = self.coef_table(ddf, robust, cluster)
            half = t_quantiles(tests["df"].to_numpy(), alpha) * tests["se"].to_numpy()
            bounds = tests[["estimate"]].to_numpy() + np.outer(half, [-1, 1])
        elif ddf is not None or robust is not None or cluster is not None:
            raise InputError(f"ddf=, robust= and cluster= are for method='wald', and do not combine with {method!r}.")
        elif method == "profile":
            from linmix.fitting import profile

            bounds = profile.coefficient_intervals(self._fit, alpha, progress)
        else:
            return self.bootstrap(n, seed=seed, executor=executor, progress=progress).conf_int(alpha)
        return pd.DataFrame(bounds, index=self._labels.view(), columns=_BOUNDS)

    def varcorr_int(
        self,
        alpha: float = 0.05,
        method: str = "profile",
        *,
        n: int = 1000,
        seed: Any = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Confidence intervals of the SDs and correlations.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 − α.
        method : {"profile", "bootstrap"}
            From the profile of the fit's own likelihood, REML or ML, which least squares replaces by the exact χ²
            interval; or from the percentiles of a parametric bootstrap.
        n, seed, executor, progress
            As in `bootstrap`.

        Returns
        -------
        DataFrame
            The columns `group`, `term1` and `term2` of `varcorr`, with `lower` and `upper`. A profile that reaches the
            boundary ends exactly on it.

        References
        ----------
        Bates, Mächler, Bolker and Walker (2015). Fitting linear mixed-effects models using lme4. Journal of
        Statistical Software 67(1).

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.varcorr_int()[["lower", "upper"]].round(2).to_numpy().tolist()
        [[15.03, 39.52], [3.93, 9.15], [-0.5, 0.67], [22.9, 28.86]]
        """
        from linmix.fitting import profile

        check_choice("method", method, ("profile", "bootstrap"))
        check_alpha(alpha)
        if method == "bootstrap":
            return self.bootstrap(n, seed=seed, executor=executor, progress=progress).varcorr_int(alpha)
        bounds = profile.component_intervals(self._fit, alpha, progress)
        return pd.DataFrame({**component_keys(self._fit.spec), **dict(zip(_BOUNDS, bounds.T, strict=True))})

    def ranova(self, *, progress: bool | None = None) -> pd.DataFrame:
        """A likelihood-ratio test of each random term, by the fit's own method, with the columns of `linmix.compare`.

        A row is the model without something: a slope and its covariances, or a term that has nothing less to lose.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.ranova()[["statistic", "test"]].round(2)
        REML                      statistic                      test
        Days in (Days | Subject)      42.84  chi2(1), chi2(2) mixture
        """
        from linmix.inference.likelihood.ranova import ranova

        return ranova(self._fit, progress)
