"""Tests of the fixed effects."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import pandas as pd

from linmix.arguments import check_alpha, check_choice, need_rows
from linmix.arrays import Floats
from linmix.distributions import t_quantiles
from linmix.exceptions import InputError
from linmix.inference.fixed import anova
from linmix.inference.fixed.anova_types import TermSpaces
from linmix.inference.fixed.clusters import clusters
from linmix.inference.fixed.ddf import check_ddf, model_tester
from linmix.inference.fixed.restrictions import Restrictions, independent, restrictions
from linmix.inference.fixed.sandwich import CR2, HC3
from linmix.inference.fixed.testers import F_COLUMNS, T_COLUMNS, Tester
from linmix.results.estimates import Estimates


class Tests(Estimates):
    """Tables of tests. Each method of testing is worked out once for a fit, when it is first used."""

    @cached_property
    def _testers(self) -> dict[tuple[str | None, str | None, str | None], Tester]:
        return {}

    def _tester(self, ddf: str | None = None, robust: str | None = None, cluster: Any = None) -> Tester:
        check_ddf(ddf)
        check_choice("robust", robust, (None, "CR2", "HC3"))
        if not isinstance(cluster, str | None):
            return self._new_tester(ddf, robust, cluster)
        if (ddf, robust, cluster) not in self._testers:
            self._testers[ddf, robust, cluster] = self._new_tester(ddf, robust, cluster)
        return self._testers[ddf, robust, cluster]

    def _new_tester(self, ddf: str | None, robust: str | None, cluster: Any) -> Tester:
        fit = self._fit
        if cluster is not None and robust != "CR2":
            raise InputError("cluster= is for cluster-robust errors. Pass robust='CR2' with it.")
        if robust is None:
            return model_tester(fit.batch, ddf)
        if ddf == "kenward-roger":
            raise InputError(f"robust={robust!r} has its own df, and does not combine with ddf={ddf!r}. Choose one.")
        if fit.problem.cov:
            raise InputError(f"robust={robust!r} is not available with cov=, whose levels are not independent.")
        need_rows(fit.design, f"robust={robust!r}")
        if robust == "CR2":
            return Tester(fit.batch, CR2(fit, clusters(fit.problem, cluster)))
        if fit.spec.random or fit.problem.residual:
            cause = "random terms" if fit.spec.random else "residual="
            raise InputError(f"robust='HC3' is for independent rows, and this model has {cause}. Use 'CR2'.")
        return Tester(fit.batch, HC3(fit))

    def coef_table(self, ddf: str | None = None, robust: str | None = None, cluster: Any = None) -> pd.DataFrame:
        """A t test of each fixed effect: `estimate`, `se`, `df`, `t` and `p`.

        Parameters
        ----------
        ddf : {None, "satterthwaite", "kenward-roger"}
            "satterthwaite" is lmerTest's test. "kenward-roger" also widens the standard errors, and needs a REML fit.
            The default is Satterthwaite's test, except for a row that has too few groups for it to hold its level,
            which gets Kenward-Roger's standard error and lowered df. For least squares all are the exact test.
        robust : {None, "CR2", "HC3"}
            Errors that hold when the model's variances are wrong: within clusters, or for least squares row by row.
        cluster : str or array, optional
            For CR2: a grouping factor, a column that the model uses, or a label for each row of the data.
            By default it is the outermost grouping factor or group of `residual=`, and where there is none the row.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.coef_table().round(3)
                   estimate     se    df       t    p
        Intercept   251.405  6.825  17.0  36.838  0.0
        Days         10.467  1.546  17.0   6.771  0.0
        """
        tests = self._tester(ddf, robust, cluster).coefficients()[0]
        return pd.DataFrame(tests, index=self._labels.view(), columns=T_COLUMNS)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, from the default t tests of `coef_table`."""
        return self._by_coefficient(self.coef_table()["p"].to_numpy(copy=True))

    def _restrictions(self, caller: str, hypothesis: Any) -> tuple[Restrictions, Floats, Floats]:
        """The user's hypothesis, its rows in the engine's basis, and their estimates."""
        fit, kept = self._fit, self._fit.basis.kept
        if not fit.p:
            raise InputError(f"{caller} tests fixed effects, and {self.formula!r} has none.")
        stated = restrictions(hypothesis, fit.names, fit.problem.dropped)
        return stated, stated.matrix @ fit.basis.fixed[kept], stated.matrix @ fit.params

    def t_test(
        self,
        hypothesis: Any,
        ddf: str | None = None,
        robust: str | None = None,
        cluster: Any = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Test each row of a linear hypothesis: `coef_table`'s columns, and the interval `lower`, `upper`.

        Parameters
        ----------
        hypothesis : str, list of str, matrix, frame or dict
            Equations in the labels of `params`, between commas, such as ``"a - b = 0, 2 * c = 1"``; or multiples of
            the coefficients, by position or by label; or a tuple of those and their values under the null.
            `estimate` is of the terms that hold coefficients, left side less right; `t` is its distance from the null.
        ddf, robust, cluster
            As in `coef_table`.
        alpha : float
            The intervals cover 1 − α.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("distance ~ age * Sex + (age | Subject)", linmix.datasets.load("Orthodont"))
        >>> res.t_test("age + age:Sex[T.Male] = 0.5").round(3)
                                     estimate     se    df      t      p  lower  upper
        age + age:Sex[T.Male] = 0.5     0.784  0.086  25.0  3.307  0.003  0.607  0.961
        """
        check_alpha(alpha)
        stated, L, estimate = self._restrictions("t_test", hypothesis)
        tests = self._tester(ddf, robust, cluster).t_tests(L, estimate, stated.null)[0]
        columns = dict(zip(T_COLUMNS, tests.T, strict=True))
        half = t_quantiles(columns["df"], alpha) * columns["se"]
        return pd.DataFrame(columns | {"lower": estimate - half, "upper": estimate + half}, index=stated.labels)

    def f_test(
        self, hypothesis: Any, ddf: str | None = None, robust: str | None = None, cluster: Any = None
    ) -> pd.Series:
        """Test all rows of a linear hypothesis at once: `num_df`, `den_df`, `F` and `p`.

        The arguments are those of `t_test`. Rows that the others imply are not counted.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("weight ~ 0 + group", linmix.datasets.load("PlantGrowth"))
        >>> res.f_test("group[ctrl] = group[trt1] = group[trt2]").round(3).to_dict()
        {'num_df': 2.0, 'den_df': 27.0, 'F': 4.846, 'p': 0.016}
        """
        stated, L, estimate = self._restrictions("f_test", hypothesis)
        keep = independent(stated.matrix, stated.null)
        test = self._tester(ddf, robust, cluster).f_test(L[keep], (estimate - stated.null)[None, keep])
        return pd.Series(test[0, 2:], index=F_COLUMNS[2:])

    @cached_property
    def _term_spaces(self) -> TermSpaces:
        return TermSpaces(self._fit)

    def anova(self, type: int | None = None, ddf: str | None = None) -> pd.DataFrame:
        """An F test of each fixed term: `sum_sq`, `mean_sq`, `num_df`, `den_df`, `F` and `p`.

        No coding of the factors changes it. A term that adds nothing to the others has `num_df` 0 and no test.

        Parameters
        ----------
        type : {1, 2, 3}, optional
            Each term is tested after the earlier ones (1), after those that do not contain it (2), or after all
            others and where the covariates that it interacts with are zero (3). The table's corner says which.
            The default is a type II that no covariate's origin changes, as car's. On a mixed fit `type=2` is
            lmerTest's, which differs in one thing: it too tests a term where its covariates are zero, unless they are
            `scale`, `poly` or splines.
        ddf
            As in `coef_table`.

        Examples
        --------
        >>> import linmix
        >>> linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth")).anova().round(3)
        Type II   sum_sq  mean_sq  num_df  den_df      F      p
        group      3.766    1.883       2    27.0  4.846  0.016
        Residual  10.492    0.389      27     NaN    NaN    NaN
        """
        return anova.anova(self._tester(ddf), *anova.hypotheses(self._fit, self._term_spaces, type))
