"""`Results`, whose methods check their arguments and delegate. The mathematics is in `linmix.inference`.

What few calls use is imported in those calls, which keeps `import linmix` quick.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from linmix.arguments import anova_type, check_alpha, check_choice, check_flag, need_rows
from linmix.design.grid_averages import Trend
from linmix.design.responses import read_response
from linmix.distributions import t_bounds
from linmix.exceptions import InputError, NoSuchAttributeError, warn
from linmix.fitting import components
from linmix.fitting.fit import Fit
from linmix.fitting.refits import on_rows, refit
from linmix.fitting.working_fit import working_fit
from linmix.inference.estimates import blups, family_parts, groups, least_squares, r2_icc, residual_covariance
from linmix.inference.estimates.variance_intervals import cov_varcorr, need_variances
from linmix.inference.fixed import linear_tests
from linmix.inference.fixed.anova_types import TermSpaces
from linmix.inference.fixed.choice import choose_tester
from linmix.inference.fixed.testers import Tester
from linmix.inference.notes import doubts, notes
from linmix.inference.prediction.back_transforms import Unchanged
from linmix.inference.prediction.effect_size import total_sd
from linmix.inference.prediction.estimable import NullSpace
from linmix.inference.prediction.intervals import predict_interval
from linmix.inference.prediction.linear_functions import Coefficients
from linmix.inference.prediction.model_matrix import model_matrix
from linmix.inference.prediction.predict import Predictor
from linmix.inference.prediction.response_means import response_scale
from linmix.inference.simulation import power
from linmix.inference.simulation.simulate import simulate
from linmix.pickling import PicklesWithVersion
from linmix.report.result_table import ResultTable, coverage_note
from linmix.report.summary import Summary
from linmix.results import tables, variances
from linmix.results.bootstrap import Bootstrap
from linmix.results.marginal_means import fitted_means, further_designs, marginal_means, reference_grid
from linmix.results.means import Means, Names
from linmix.results.summary import summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Results(PicklesWithVersion):
    """A fitted model, as `linmix.fit` returns it.

    It is immutable, and computes each table when it is asked for. Every pandas object that it returns is your own
    copy.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
        The fixed effects, their standard errors under the model, the ratios of the two, and the p-values of
        `coef_table`.
    varcorr : DataFrame
        The variances and covariances of the random effects, and the residual variance.
    sigma, scale : float
        The residual standard deviation and variance.
    llf, deviance, aic, bic : float
        The log-likelihood, −2 times it, and Akaike's and Schwarz's criteria.
    llf_error : float
        The standard error of an `llf` that is estimated, which is zero for an exact fit.
    formula : str
        The formula, as it was typed.
    reml : bool
        Whether `llf` is a restricted likelihood.
    converged, is_singular : bool
        Whether the search ended at an optimum, and whether that is on the boundary.
    notes : list of str
        The sentences under the summary.
    nobs, df_resid : int
        The number of rows used, and the residual degrees of freedom.
    ngroups : dict
        The number of levels of each grouping factor.
    fittedvalues, resid : Series
        Xβ + Zb with any offset, and the response less that, on the input's index.
    rsquared, rsquared_adj, fvalue, f_pvalue : float
        For least squares only: R², adjusted R², and the F test of all terms.
    ess, ssr, centered_tss : float
        For least squares only: the explained, residual and total sums of squares.

    Examples
    --------
    >>> import linmix
    >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
    >>> res.nobs, res.ngroups, round(res.sigma, 2)
    (180, {'Subject': 18}, 25.59)
    """

    _fit: Fit

    def __init__(self, fit: Fit) -> None:
        vars(self)["_fit"] = fit

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A fit is immutable: {name} cannot be set.")

    # Estimates

    @property
    def formula(self) -> str:
        """The formula, as it was typed."""
        return self._fit.spec.formula

    @property
    def reml(self) -> bool:
        """Whether `llf` is a restricted likelihood."""
        return self._fit.restricted

    @property
    def params(self) -> pd.Series:
        """The fixed effects. A column that was dropped as collinear has no entry."""
        return self._by_coefficient(self._fit.params)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of the fixed effects. One that separation leaves with no finite estimate has infinity."""
        fit = self._fit
        return self._by_coefficient(np.where(fit.params_run_off, np.inf, np.linalg.norm(fit.params_root, axis=1)))

    @property
    def tvalues(self) -> pd.Series:
        """`params / bse`."""
        return self.params / self.bse.replace(np.inf, np.nan)

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the fixed effects.

        Returns
        -------
        DataFrame
            A row and a column for each of `params`.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.cov_params().round(2)
                   Intercept  Days
        Intercept      46.57 -1.45
        Days           -1.45  2.39
        """
        root, runs_off = self._fit.params_root, self._fit.params_run_off
        cov = np.where(runs_off | runs_off[:, None], np.nan, root @ root.T)
        cov[runs_off, runs_off] = np.inf
        return ResultTable.of(pd.DataFrame(cov, index=self._labels.view(), columns=self._labels.view()))

    @property
    def deviance(self) -> float:
        """−2 `llf`, which under REML is the REML criterion."""
        return self._fit.deviance

    @property
    def llf(self) -> float:
        """The log-likelihood: restricted under REML, and the ML value for least squares."""
        return -self.deviance / 2

    @property
    def llf_error(self) -> float:
        """The standard error of `llf` where the iterative solver has estimated it, and zero for an exact fit."""
        return self._fit.deviance_error / 2

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts σ as a parameter, as R does."""
        return self._fit.batch.aic(self.deviance)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the log of `nobs`."""
        return self._fit.batch.bic(self.deviance)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._fit.design.nobs

    @property
    def df_resid(self) -> int:
        """n − p for least squares; otherwise n less all parameters."""
        return self.nobs - (self._fit.p if self._fit.problem.least_squares else self._fit.batch.npar)

    @property
    def scale(self) -> float:
        """The residual variance σ²."""
        if (family := self._fit.problem.family) is not None:
            raise NoSuchAttributeError(f"A fit with {family.text} has no residual variance. See coef_table(part=).")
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
    def fittedvalues(self) -> Any:
        """`predict()`: the mean of each row given its BLUPs, on the input's index, with NaN where a row was dropped."""
        need_rows(self._fit.design, "fittedvalues")
        design = self._fit.design
        return self.predict() if self._fit.family else design.align(design.response - self._fit.residuals)

    @property
    def resid(self) -> pd.Series:
        """The response less `fittedvalues`, not weighted. A binomial response counts as a proportion."""
        from linmix.inference.checks.residuals import response_residuals

        need_rows(self._fit.design, "resid")
        if self._fit.problem.is_ordinal:
            raise NoSuchAttributeError("The categories of an ordinal response have no differences, and so no resid.")
        return self._fit.design.align(response_residuals(self._fit))

    @property
    def varcorr(self) -> pd.DataFrame:
        """A row per variance and covariance: `group`, `term1`, `term2`, `vcov`, and `sdcor` (SD or correlation)."""
        return ResultTable(components.varcorr(self._fit), copy=False)

    def marginal_cov(self, level: Any, group: str | None = None) -> pd.DataFrame:
        """The covariance matrix of the response among the rows of one level.

        Parameters
        ----------
        level : scalar
            A level of a grouping factor.
        group : str, optional
            The grouping factor, which is needed if several have that level.

        Returns
        -------
        DataFrame
            A row and a column for each row of the level.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.marginal_cov(308).iloc[:2, :2].round(1)
                0       1
        0  1267.0   621.7
        1   621.7  1321.3
        """
        self._fit.problem.need_gaussian("marginal_cov")
        need_rows(self._fit.design, "marginal_cov")
        return ResultTable.of(groups.marginal_cov(self._fit, level, group))

    @property
    def ngroups(self) -> dict[str, int]:
        """The number of levels of each grouping factor that have rows, and of the groups of `residual=`."""
        return groups.groupings(self._fit)

    def group_sizes(self) -> pd.DataFrame:
        """Per grouping factor: its `levels`, their `smallest` and `largest` numbers of rows, and Demidenko's `rule`.

        The rule of thumb is "fixed" with fewer levels than any has rows, "random" with more levels than any has rows,
        and otherwise "either". It is "random" whenever fixing the levels would absorb a predictor.

        Returns
        -------
        DataFrame
            A row per grouping factor, with the columns `levels`, `smallest`, `largest` and `rule`.

        References
        ----------
        Demidenko (2013). Mixed Models: Theory and Applications with R, 2nd edition. Wiley.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.group_sizes().loc["Subject"].to_dict()
        {'levels': 18, 'smallest': 10, 'largest': 10, 'rule': 'random'}
        """
        return ResultTable.of(groups.group_sizes(self._fit))

    def ranef(self) -> dict[str, pd.DataFrame]:
        """The best linear unbiased predictions (BLUPs) of the random effects.

        Returns
        -------
        dict of DataFrame
            For each grouping factor, a frame of levels by terms.

        References
        ----------
        Henderson (1975). Best linear unbiased estimation and prediction under a selection model. Biometrics 31,
        423-447.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.ranef()["Subject"].loc[308].round(2).to_dict()
        {'Intercept': 2.26, 'Days': 9.2}
        """
        return {name: ResultTable.of(table, by_name=False) for name, table in blups.ranef(self._fit).items()}

    def coef(self) -> dict[str, pd.DataFrame]:
        """Each level's own coefficients: the fixed effects plus its BLUPs.

        Returns
        -------
        dict of DataFrame
            For each grouping factor, a frame of levels by terms.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.coef()["Subject"].loc[308].round(2).to_dict()
        {'Intercept': 253.66, 'Days': 19.67}
        """
        return {name: ResultTable.of(table, by_name=False) for name, table in blups.coef(self._fit).items()}

    def blups(self, kind: str = "deviation", se: str = "corrected", alpha: float = 0.05) -> pd.DataFrame:
        """The BLUPs, with their standard errors and intervals.

        Parameters
        ----------
        kind : {"deviation", "total"}
            The values of `ranef`, or those of `coef`, which have the fixed effect of the same name in them.
        se : {"corrected", "prediction", "conditional"}
            "conditional" is lme4's, which takes β and the variances as known. "prediction" allows for estimating β,
            and "corrected" for estimating the variances too, with a t interval. An effect whose variance is estimated
            as zero always gets the corrected interval, since the others would call it exact.
        alpha : float
            The intervals cover 1 − α.

        Returns
        -------
        DataFrame
            A row per random effect: `group`, `level`, `term`, `estimate`, `se`, `lower`, `upper`, `n` and `weight`. `n`
            counts the level's rows. `weight` is how far its own data count: 1 − conditional / prior variance.

        References
        ----------
        Henderson (1975). Best linear unbiased estimation and prediction under a selection model. Biometrics 31,
        423-447.

        Kackar and Harville (1984). Approximations for standard errors of estimators of fixed and random effects in
        mixed linear models. Journal of the American Statistical Association 79, 853-862.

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
        return ResultTable.of(blups.blups(self._fit, kind, se, alpha), [coverage_note(alpha)])

    def blup_cov(self, group: str, levels: Any = None) -> pd.DataFrame:
        """The covariance of the prediction errors of a grouping factor's BLUPs.

        It allows for estimating β and takes the variances as known, so its diagonal is the square of the standard
        errors of ``blups(se="prediction")``. Cullis's heritability and the reliability of a contrast come from it.

        Parameters
        ----------
        group : str
            The grouping factor.
        levels : list, optional
            Some of its levels, in the order wanted. By default all, of which there may be 10,000 random effects.

        Returns
        -------
        DataFrame
            Labelled by level or, where a level has several random effects, by level and term.

        References
        ----------
        Henderson (1975). Best linear unbiased estimation and prediction under a selection model. Biometrics 31,
        423-447.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (1 | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.blup_cov("Subject", [308, 309]).to_numpy().round(1).tolist()
        [[161.4, 71.6], [71.6, 161.4]]
        """
        return ResultTable.of(blups.blup_cov(self._fit, group, levels))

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

    def residual_cov(self, level: Any = None) -> pd.DataFrame:
        """The covariance of the residuals, as `residual=` and `variance=` estimated it.

        Parameters
        ----------
        level : optional
            A group of `residual=`, for the matrix among its own rows, with their weights and variances.

        Returns
        -------
        DataFrame
            Times by times, for a weight of one, with a block of rows for each arm. It includes `variance=` where arm
            and time determine that. With `variance=` alone: the `variance` at each value of its columns.

        Examples
        --------
        >>> import linmix
        >>> data = linmix.datasets.load("Orthodont")
        >>> res = linmix.fit("distance ~ age * Sex", data, residual="cs(age | Subject)")
        >>> res.residual_cov().loc[8].round(2).to_dict()
        {8: 5.22, 10: 3.3, 12: 3.3, 14: 3.3}
        """
        self._fit.problem.need_gaussian("residual_cov")
        return ResultTable.of(residual_covariance.residual_cov(self._fit, level))

    def residual_params(self) -> pd.Series:
        """The parameters of `residual=` and `variance=`: SDs, correlations or a range, and log-variance coefficients.

        Returns
        -------
        Series
            The estimates, by name.

        Examples
        --------
        >>> import linmix
        >>> data = linmix.datasets.load("Orthodont")
        >>> linmix.fit("distance ~ age * Sex", data, residual="cs(age | Subject)").residual_params().round(2).to_dict()
        {'sd': 2.28, 'rho': 0.63}
        """
        self._fit.problem.need_gaussian("residual_params")
        return residual_covariance.residual_params(self._fit)

    # Tests and intervals

    def coef_table(
        self, ddf: str | None = None, robust: str | None = None, cluster: Any = None, *, part: str | None = None
    ) -> pd.DataFrame:
        """A t test of each fixed effect.

        Parameters
        ----------
        ddf : {None, "satterthwaite", "kenward-roger", "asymptotic"}
            "asymptotic" takes the df as infinite, so that t is z, and F times its `num_df` is χ².
            "satterthwaite" is lmerTest's test. "kenward-roger" also widens the standard errors, and needs a REML fit.
            The default is Satterthwaite's test, except for a row that has too few groups for it to hold its level,
            which gets Kenward-Roger's standard error and lowered df. For least squares all are the exact test.
        robust : {None, "CR2", "HC3"}
            Standard errors that hold when the model's variances are wrong: within clusters, or for least squares
            row by row.
        cluster : str or array, optional
            For CR2: a grouping factor, a column that the model uses, or a label for each row of the data.
            By default it is the outermost grouping factor or group of `residual=`, and where there is none the row.
        part : {None, "zero_inflation", "dispersion", "thresholds"}
            For a generalised fit, z tests of those parameters in place of the fixed effects.

        Returns
        -------
        DataFrame
            A row per coefficient: `estimate`, `se`, `df`, `t` and `p`.

        References
        ----------
        Satterthwaite (1946). An approximate distribution of estimates of variance components. Biometrics Bulletin 2,
        110-114.

        Kenward and Roger (1997). Small sample inference for fixed effects from restricted maximum likelihood.
        Biometrics 53, 983-997.

        Bell and McCaffrey (2002). Bias reduction in standard errors for linear regression with multi-stage samples.
        Survey Methodology 28, 169-181.

        MacKinnon and White (1985). Some heteroskedasticity-consistent covariance matrix estimators with improved finite
        sample properties. Journal of Econometrics 29, 305-325.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.coef_table().round(3)
                   estimate     se    df       t    p
        Intercept   251.405  6.825  17.0  36.838  0.0
        Days         10.467  1.546  17.0   6.771  0.0
        """
        if part is not None:
            if not (ddf in (None, "asymptotic") and robust is None and cluster is None):
                raise InputError(f"part={part!r} has z tests, and does not combine with ddf=, robust= or cluster=.")
            return ResultTable.of(family_parts.part_table(self._fit, part))
        return tables.coefficients(self._tester(ddf, robust, cluster), self._labels.view())

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, from the default t tests of `coef_table`."""
        return self._by_coefficient(self.coef_table()["p"].to_numpy(copy=True))

    def t_test(
        self,
        hypothesis: Any,
        ddf: str | None = None,
        robust: str | None = None,
        cluster: Any = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """A t test of each row of a linear hypothesis.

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

        Returns
        -------
        DataFrame
            A row per equation: the columns of `coef_table`, and the interval `lower`, `upper`.

        References
        ----------
        Satterthwaite (1946). An approximate distribution of estimates of variance components. Biometrics Bulletin 2,
        110-114.

        Kenward and Roger (1997). Small sample inference for fixed effects from restricted maximum likelihood.
        Biometrics 53, 983-997.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("distance ~ age * Sex + (age | Subject)", linmix.datasets.load("Orthodont"))
        >>> res.t_test("age + age:Sex[T.Male] = 0.5").round(3)
                                     estimate     se    df      t      p  lower  upper
        age + age:Sex[T.Male] = 0.5     0.784  0.086  25.0  3.307  0.003  0.607  0.961
        """
        check_alpha(alpha)
        return ResultTable.of(
            linear_tests.t_test(self._fit, self._tester(ddf, robust, cluster), hypothesis, alpha),
            [coverage_note(alpha)],
        )

    def f_test(
        self, hypothesis: Any, ddf: str | None = None, robust: str | None = None, cluster: Any = None
    ) -> pd.Series:
        """One F test of all the rows of a linear hypothesis.

        Parameters
        ----------
        hypothesis : str, list of str, matrix, frame or dict
            As in `t_test`. Rows that the others imply are not counted.
        ddf, robust, cluster
            As in `coef_table`.

        Returns
        -------
        Series
            `num_df`, `den_df`, `F` and `p`.

        References
        ----------
        Fai and Cornelius (1996). Approximate F-tests of multiple degree of freedom hypotheses in generalized least
        squares analyses of unbalanced split-plot experiments. Journal of Statistical Computation and Simulation 54,
        363-378.

        Kenward and Roger (1997). Small sample inference for fixed effects from restricted maximum likelihood.
        Biometrics 53, 983-997.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("weight ~ 0 + group", linmix.datasets.load("PlantGrowth"))
        >>> res.f_test("group[ctrl] = group[trt1] = group[trt2]").round(3).to_dict()
        {'num_df': 2.0, 'den_df': 27.0, 'F': 4.846, 'p': 0.016}
        """
        return linear_tests.f_test(self._fit, self._tester(ddf, robust, cluster), hypothesis)

    def anova(
        self,
        type: int | str | None = None,
        ddf: str | None = None,
        robust: str | None = None,
        cluster: Any = None,
        *,
        method: str = "wald",
    ) -> pd.DataFrame:
        """An F test of each fixed term, or a likelihood-ratio test.

        No coding of the factors changes it. A term that adds nothing to the others has `num_df` 0 and no test.

        Parameters
        ----------
        type : {1, 2, 3, "I", "II", "III"}, optional
            Each term is tested after the earlier ones (1), after those that do not contain it (2), or after all
            others and where the covariates that it interacts with are zero (3). The table's corner says which.
            The default is a type II that no covariate's origin changes, as car's. On a mixed fit `type=2` is
            lmerTest's, which differs in one thing: it too tests a term where its covariates are zero, unless they are
            `scale`, `poly` or splines.
        ddf, robust, cluster
            As in `coef_table`.
        method : {"wald", "lrt"}
            "lrt" refits the model by maximum likelihood without each term, and refers the ratio to χ². Its table has
            `statistic`, `df` and `p`, and its type II is car's.

        Returns
        -------
        DataFrame
            A row per term: `sum_sq`, `mean_sq`, `num_df`, `den_df`, `F` and `p`. Least squares adds the row `Residual`.
            A generalised fit has no squares.
            Robust tests have no sums of squares, and no such row.

        References
        ----------
        Fai and Cornelius (1996). Approximate F-tests of multiple degree of freedom hypotheses in generalized least
        squares analyses of unbalanced split-plot experiments. Journal of Statistical Computation and Simulation 54,
        363-378.

        Kuznetsova, Brockhoff and Christensen (2017). lmerTest package: tests in linear mixed effects models. Journal of
        Statistical Software 82(13).

        Examples
        --------
        >>> import linmix
        >>> linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth")).anova().round(3)
        Type II   sum_sq  mean_sq  num_df  den_df      F      p
        group      3.766    1.883       2    27.0  4.846  0.016
        Residual  10.492    0.389      27     NaN    NaN    NaN
        """
        check_choice("method", method, ("wald", "lrt"))
        if method == "lrt":
            from linmix.inference.likelihood.fixed_terms import ratio_tests

            if ddf is not None or robust is not None or cluster is not None:
                raise InputError("method='lrt' has its own χ² test, and takes none of the options of the F tests.")
            note = "Likelihood ratios by ML, referred to χ². With few groups they reject too often."
            return ResultTable.of(ratio_tests(self._fit, *self._term_spaces.restrictions(type)), [note])
        return tables.anova(self._tester(ddf, robust, cluster), self._term_spaces, type, robust)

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
            bounds = t_bounds(tests["estimate"], tests["se"], tests["df"], alpha)
        elif ddf is not None or robust is not None or cluster is not None:
            raise InputError(f"ddf=, robust= and cluster= are for method='wald', and do not combine with {method!r}.")
        elif method == "profile":
            from linmix.fitting import profile

            bounds = profile.coefficient_intervals(self._fit, alpha, progress)
        else:
            bounds = self.bootstrap(n, seed=seed, executor=executor, progress=progress).conf_int(alpha).to_numpy()
        table = pd.DataFrame(bounds, index=self._labels.view(), columns=["lower", "upper"])
        return ResultTable.of(table, variances.interval_notes(alpha, method))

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
        """The SDs and correlations, with their standard errors and confidence intervals.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 − α.
        method : {"profile", "wald", "bootstrap"}
            From the profile of the fit's own likelihood, REML or ML, which least squares replaces by the exact χ²
            interval; from the standard errors, on the log of an SD and on Fisher's z of a correlation; or from the
            percentiles of a parametric bootstrap.
        n, seed, executor, progress
            As in `bootstrap`.

        Returns
        -------
        DataFrame
            The rows of `varcorr`, and then the parameters of `residual=` and `variance=`. The columns are `group`,
            `term1`, `term2`, `estimate`, `se`, `lower` and `upper`. A profile that reaches the boundary ends on it.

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
        need_variances(self._fit.problem, "varcorr_int")
        return variances.varcorr_int(self._fit, alpha, method, n, seed, executor, progress)

    def cov_varcorr(self) -> pd.DataFrame:
        """The covariance of the estimated variance parameters, from the observed information.

        Returns
        -------
        DataFrame
            Square, over the variances and covariances of `varcorr` and the parameters of `residual=` and `variance=`.
            Its labels are the names that `derived` takes. A parameter on its boundary has NaN.

        References
        ----------
        Searle, Casella and McCulloch (1992). Variance Components. Wiley.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> list(res.cov_varcorr())
        ['Subject[Intercept]', 'Subject[Days]', 'Subject[Intercept, Days]', 'Residual']
        """
        need_variances(self._fit.problem, "cov_varcorr")
        return ResultTable.of(cov_varcorr(self._fit))

    def derived(
        self,
        expressions: Mapping[str, str] | str,
        method: str = "profile",
        alpha: float = 0.05,
        *,
        n: int = 1000,
        seed: Any = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Functions of the variance parameters, such as a heritability, with standard errors and intervals.

        Parameters
        ----------
        expressions : dict or str
            From each name to an expression in the labels of `cov_varcorr`, with numbers, ``+ - * / ^``, `sqrt`, `log`
            and `exp`. A label that is not a plain name goes in backticks.
        method : {"profile", "wald", "bootstrap"}
            As in `varcorr_int`. Wald's interval is symmetric about the estimate.
        alpha : float
            The intervals cover 1 − α.
        n, seed, executor, progress
            As in `bootstrap`.

        Returns
        -------
        DataFrame
            A row per expression: `estimate`, `se` by the delta method, `lower` and `upper`.

        References
        ----------
        Venzon and Moolgavkar (1988). A method for computing profile-likelihood-based confidence intervals. Applied
        Statistics 37, 87-94.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (1 | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.derived({"icc": "Subject / (Subject + Residual)"}).round(3)
             estimate     se  lower  upper
        icc     0.589  0.093  0.413  0.765
        """
        need_variances(self._fit.problem, "derived")
        return variances.derived(self._fit, expressions, alpha, method, n, seed, executor, progress)

    def ranova(self, *, progress: bool | None = None) -> pd.DataFrame:
        """A likelihood-ratio test of each random term, by the fit's own method.

        Parameters
        ----------
        progress : bool, optional
            As in `linmix.fit`.

        Returns
        -------
        DataFrame
            A row for each model without something: a slope and its covariances, or a term that has nothing less to
            lose. The columns are those of `linmix.compare`, up to `test`.

        References
        ----------
        Stram and Lee (1994). Variance components testing in the longitudinal mixed effects model. Biometrics 50,
        1171-1177.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.ranova()[["statistic", "test"]].round(2)
        REML                      statistic                      test
        Days in (Days | Subject)      42.84  chi2(1), chi2(2) mixture
        """
        from linmix.inference.likelihood.ranova import ranova

        return ResultTable.of(ranova(self._fit, progress))

    # Predictions and marginal means

    def predict(
        self,
        new: Any = None,
        re: bool | Names = True,
        allow_new_levels: bool = False,
        *,
        type: str | None = None,
        marginal: bool = False,
    ) -> Any:
        """Predict the mean response, from Xβ + Zb and any offset.

        A row with a missing value gets NaN. So does one that is not estimable, with a warning.

        Parameters
        ----------
        new : frame, optional
            It needs no response, nor the grouping columns that `re` leaves out. By default, the fitted rows.
        re : bool or list of str
            The grouping factors whose BLUPs count: all, none, or those named.
        allow_new_levels : bool
            Whether a group that the fit has not seen gets the population's mean, in place of an error.
        type : {"link", "response"}, optional
            "response" undoes a transform in the formula, such as `log(y)`, and so predicts the median of y.
            A generalised fit predicts the mean response, with any zero inflation, unless `type` is "link". For an
            ordinal fit that is a frame, with a probability for each category.
        marginal : bool
            For a generalised fit, whether to average over the random effects that `re` leaves out and over those of
            unseen levels, in place of setting them to zero.

        Returns
        -------
        Series
            The predictions, on the index of `new`. It is lazy if `new` is a Dask frame.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.predict({"Days": [5, 5], "Subject": [308, 999]}, allow_new_levels=True).round(1).tolist()
        [352.0, 303.7]
        """
        return Predictor(self._fit, self._null_space, re, allow_new_levels, type, marginal).predict(self._fit, new)

    def model_matrix(self, new: Any = None) -> pd.DataFrame:
        """The matrix X of the fixed effects for any rows, under the fit's contrasts and transforms.

        A row with a missing value gets NaN. So does one whose mean is not estimable, with a warning.

        Parameters
        ----------
        new : frame, optional
            It needs only the columns that the fixed terms use. By default, the fitted rows.

        Returns
        -------
        DataFrame
            On the index of `new`, with a column for each of `params`.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ center(Days) + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.model_matrix({"Days": [0, 9]})
           Intercept  center(Days)
        0        1.0          -4.5
        1        1.0           4.5
        """
        return model_matrix(self._fit, self._null_space, new)

    def predict_interval(
        self,
        new: Any = None,
        kind: str = "confidence",
        se: str = "corrected",
        *,
        re: bool | Names = True,
        allow_new_levels: bool = False,
        weights: Any = None,
        alpha: float = 0.05,
        type: str | None = None,
        marginal: bool = False,
    ) -> pd.DataFrame:
        """Predictions with their standard errors and intervals.

        Parameters
        ----------
        new, re, allow_new_levels
            As in `predict`. An unseen level adds its variance.
        kind : {"confidence", "prediction"}
            For the row's mean, or for a new observation. That adds the residual variance, and the variance of the
            grouping factors that `re` leaves out.
        se : {"corrected", "prediction", "conditional"}
            As in `blups`. For least squares all three give the exact t interval.
        weights : str, number or array, optional
            Of the new observations, whose residual variance is σ²/w. By default, the column that the fit used.
            Under a binomial family they are the trials.
        alpha : float
            The intervals cover 1 − α.
        type : {"link", "response"}, optional
            As in `predict`. The limits are transformed back, and `se` is the delta method's.
        marginal : bool
            As in `predict`.

        Returns
        -------
        DataFrame
            `estimate`, `se`, `lower` and `upper`, on the index of `new`. For an ordinal fit's probabilities, each has a
            column for every category.

        References
        ----------
        Henderson (1975). Best linear unbiased estimation and prediction under a selection model. Biometrics 31,
        423-447.

        Kackar and Harville (1984). Approximations for standard errors of estimators of fixed and random effects in
        mixed linear models. Journal of the American Statistical Association 79, 853-862.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.predict_interval({"Days": [1], "Subject": [308]}, se="prediction").round(2)
           estimate     se   lower   upper
        0    273.33  10.54  252.67  293.99
        """
        check_choice("kind", kind, ("confidence", "prediction"))
        check_choice("se", se, ("corrected", "prediction", "conditional"))
        check_alpha(alpha)
        predictor = Predictor(self._fit, self._null_space, re, allow_new_levels, type, marginal)
        if kind == "prediction" and type == "link":
            self._fit.problem.need_gaussian("kind='prediction' with type='link'", "A response has no link's scale.")
        return predict_interval(self._fit, predictor, new, kind, se, weights, alpha, self._tester)

    def emmeans(
        self,
        names: Names = None,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        weights: str = "equal",
        ddf: str | None = None,
        robust: str | None = None,
        alpha: float = 0.05,
        *,
        cluster: Any = None,
        type: str = "link",
        marginal: bool = False,
    ) -> Means:
        """Estimated marginal means: the population's predictions, averaged over the factors that are not named.

        Parameters
        ----------
        names : str or list of str, optional
            The columns whose levels get a mean each, or a formula such as "~ a | b". With none there is one overall
            mean.
        by : str or list of str, optional
            Further columns, within whose levels the means are compared.
        at : dict, optional
            Values for covariates, which otherwise stand at their means, or some of a factor's levels.
        weights : {"equal", "proportional"}
            Whether the levels that are averaged over count alike, or as often as they occur in the data.
        ddf, robust, cluster
            As in `coef_table`.
        alpha : float
            The intervals cover 1 − α.
        type : {"link", "response"}
            "response" undoes a log, a square root or 1/y in the formula. Differences of logs become ratios. For a
            generalised fit it gives probabilities or rates, whose contrasts are odds ratios or rate ratios.
        marginal : bool
            For a generalised fit, whether to average over the random effects, in place of setting them to zero.

        Returns
        -------
        Means
            The means in `table`, with calls such as `pairs`, `contrast` and `test` to follow them up.

        References
        ----------
        Searle, Speed and Milliken (1980). Population marginal means in the linear model: an alternative to least
        squares means. The American Statistician 34, 216-221.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Postwt ~ Prewt + Treat", linmix.datasets.load("anorexia"))
        >>> res.emmeans("Treat").table["estimate"].round(2).to_dict()
        {'CBT': 85.57, 'Cont': 81.48, 'FT': 90.14}
        """
        check_choice("type", type, ("link", "response"))
        grid = reference_grid(self._fit.design, names, by, at, weights, further_designs(self._fit, type))
        return fitted_means(
            self._fit, grid, self._null_space, self._tester(ddf, robust, cluster), type, marginal, alpha
        )

    def emtrends(
        self,
        names: Names = None,
        var: str | None = None,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        weights: str = "equal",
        ddf: str | None = None,
        robust: str | None = None,
        alpha: float = 0.05,
        *,
        cluster: Any = None,
    ) -> Means:
        """The slopes of the marginal means along a covariate.

        A curve's slope is taken at the covariate's mean, or where `at` says.

        Parameters
        ----------
        names : str or list of str, optional
            The columns whose levels get a slope each. With none there is one overall slope.
        var : str
            The covariate whose slope is wanted.
        by, at, weights, ddf, robust, alpha, cluster
            As in `emmeans`.

        Returns
        -------
        Means
            The slopes in `table`. `test` tests each against zero, and `pairs` compares them.

        References
        ----------
        Searle, Speed and Milliken (1980). Population marginal means in the linear model: an alternative to least
        squares means. The American Statistician 34, 216-221.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("distance ~ age * Sex + (age | Subject)", linmix.datasets.load("Orthodont"))
        >>> res.emtrends("Sex", var="age").table["estimate"].round(3).to_dict()
        {'Female': 0.48, 'Male': 0.784}
        """
        if not self._fit.p:
            raise InputError(f"emtrends gives slopes of the fixed part, and {self.formula!r} has none.")
        if var is None:
            raise InputError("emtrends needs var=, the covariate whose slope is wanted.")
        grid = reference_grid(self._fit.design, names, by, at, weights)
        trend = Trend.of(grid, var)
        scale = Unchanged(f"slope of {response_scale(self._fit, 'link')[0].response} on {trend.name}")
        coefficients, unit = Coefficients.of(self._tester(ddf, robust, cluster)), partial(total_sd, self._fit)
        return marginal_means(grid, trend, self._null_space, coefficients, scale, unit, alpha)

    # Simulation

    def simulate(self, n: int = 1, *, seed: Any = None) -> pd.DataFrame:
        """New responses from the fitted model, each with new random effects and new residuals.

        They are on the scale of the formula's response, so those of ``log(y) ~ x`` are logarithms. Binomial ones
        are 0/1, or proportions of the same trials.

        Parameters
        ----------
        n : int
            How many.
        seed : int or numpy.random.Generator, optional
            With the same `n` and seed, `bootstrap` fits these very responses.

        Returns
        -------
        DataFrame
            A column per replicate, on the input's index, with NaN where a row was dropped.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.simulate(3, seed=1).shape
        (180, 3)
        """
        need_rows(self._fit.design, "simulate")
        return simulate(self._fit, n, seed)

    def refit(self, y: Any, *, progress: bool | None = None) -> Results:
        """The same model, on the same rows, fitted to another response.

        Parameters
        ----------
        y : Series or array
            On the scale of the formula's response, with a value per row of the input or per row used. A Series is
            matched by its index. Rows where it is missing are dropped too.
        progress : bool, optional
            As in `fit`.

        Returns
        -------
        Results
            The new fit.

        Examples
        --------
        >>> import linmix
        >>> data = linmix.datasets.load("sleepstudy")
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", data)
        >>> res.refit(data.Reaction / 1000).params.round(4).to_dict()
        {'Intercept': 0.2514, 'Days': 0.0105}
        """
        need_rows(self._fit.design, "refit")
        response = read_response(self._fit.design, y, self._fit.problem.is_ordinal)
        observed = ~np.isnan(response)
        return with_warnings(refit(on_rows(self._fit.problem, observed), self._fit.reml, response[observed], progress))

    def bootstrap(
        self,
        n: int = 1000,
        *,
        seed: Any = None,
        statistic: Callable[[Results], Any] | None = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """The parametric bootstrap: simulate `n` responses, and fit the model to each.

        Parameters
        ----------
        n : int
            The number of replicates.
        seed : int or numpy.random.Generator, optional
            A seed gives the same replicates with any executor and any number of workers.
        statistic : callable, optional
            Takes a replicate's result, and returns a number, or a list, dict or Series of numbers.
        executor : concurrent.futures.Executor or distributed.Client, optional
            Where chunks of replicates are fitted. By default, in this process.
        progress : bool, optional
            As in `fit`.

        Returns
        -------
        Bootstrap
            With `params`, `varcorr` and `statistic`; their intervals `conf_int()`, `varcorr_int()` and
            `statistic_int()`; `is_singular` and `failures`.

        References
        ----------
        Efron and Tibshirani (1993). An Introduction to the Bootstrap. Chapman and Hall.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> boot = res.bootstrap(200, seed=1)
        >>> boot.params.shape, list(boot.conf_int().columns)
        ((200, 2), ['lower', 'upper'])
        """
        need_rows(self._fit.design, "bootstrap")
        if statistic is not None and not callable(statistic):
            raise InputError(f"statistic must be a function of a fit, not {statistic!r}.")
        of_fit = None if statistic is None else partial(_on_result, statistic)
        return Bootstrap(self._fit, n, seed, of_fit, executor, progress)

    def power(
        self,
        design: Any,
        *,
        params: Any = None,
        varcorr: Any = None,
        sigma: float | None = None,
        dispersion: float | None = None,
        weights: Any = None,
        cov: Any = None,
        n: int = 1000,
        seed: Any = None,
        alpha: float = 0.05,
        type: int | str | None = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """The power of each term's test in a planned study, taking this pilot's estimates as the truth.

        The groups of `design` are new ones, whatever their labels. Its factors are coded, and `poly` and `scale`
        computed, as in the pilot. A pilot's `residual=` and `variance=` carry over to a design with the same times
        and levels.

        Parameters
        ----------
        design : frame
            The planned rows, with every column that the formula uses but the response.
        params, varcorr, sigma, dispersion
            True values, given as to `linmix.power`. They replace the estimates that they name.
        weights, cov
            Those of the planned study, given as to `linmix.fit`.
        n, seed, alpha, type, executor, progress
            As in `linmix.power`.

        Returns
        -------
        DataFrame
            A row per term, with the columns of `linmix.power`.

        References
        ----------
        Clopper and Pearson (1934). The use of confidence or fiducial limits illustrated in the case of the binomial.
        Biometrika 26, 404-413.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> design = {"Subject": [i // 10 for i in range(300)], "Days": list(range(10)) * 30}
        >>> bool(0.6 < res.power(design, params={"Days": 3}, seed=1).power["Days"] < 0.72)
        True
        """
        template = power.planned_fit(self._fit, design, weights, cov, sigma)
        truth = power.stated_truth(template, params, varcorr, sigma, dispersion, self._fit)
        return ResultTable.of(power.power(truth, n, seed, alpha, anova_type(type), executor, progress))

    # Checks of the model

    def r2(self) -> pd.Series:
        """The share of the variance that the model explains.

        Returns
        -------
        Series
            `marginal` is the share of the fixed effects, and `conditional` that of the fixed and random effects
            together. For least squares both are `rsquared`. A generalised fit's are on the scale of its link.

        References
        ----------
        Nakagawa and Schielzeth (2013). A general and simple method for obtaining R² from generalized linear
        mixed-effects models. Methods in Ecology and Evolution 4, 133-142.

        Johnson (2014). Extension of Nakagawa & Schielzeth's R²GLMM to random slopes models. Methods in Ecology and
        Evolution 5, 944-946.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.r2().round(3).to_dict()
        {'marginal': 0.279, 'conditional': 0.799}
        """
        return r2_icc.r2(self._fit)

    def icc(self) -> pd.Series:
        """The intraclass correlation: the random terms' share of the variance.

        A slope's variance counts as its mean over the rows.

        Returns
        -------
        Series
            `adjusted` is the share of the variance that the fixed effects leave, and `unadjusted` that of all the
            variance. Then comes each grouping factor's part of `adjusted`.

        References
        ----------
        Johnson (2014). Extension of Nakagawa & Schielzeth's R²GLMM to random slopes models. Methods in Ecology and
        Evolution 5, 944-946.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.icc().round(3).to_dict()
        {'adjusted': 0.722, 'unadjusted': 0.521, 'Subject': 0.722}
        """
        return r2_icc.icc(self._fit)

    def residuals(self, kind: str = "response", *, seed: Any = None) -> pd.Series:
        """The residuals, given the BLUPs.

        Parameters
        ----------
        kind : {"response", "pearson", "quantile"}
            The response less its fitted mean; that over the row's SD under the model; or the normal quantile of the
            response's place in its fitted distribution, which is near standard normal under any family that is right.
            For a Gaussian fit the last two are the same.
        seed : int or numpy.random.Generator, optional
            The quantile residual of a discrete response is drawn at random within its step.

        Returns
        -------
        Series
            On the input's index, with NaN where a row was dropped.

        References
        ----------
        Dunn and Smyth (1996). Randomized quantile residuals. Journal of Computational and Graphical Statistics 5,
        236-244.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"), family="gamma")
        >>> res.residuals("quantile").head(2).round(1).tolist()
        [-0.3, -0.6]
        """
        from linmix.inference.checks.residuals import residuals

        check_choice("kind", kind, ("response", "pearson", "quantile"))
        need_rows(self._fit.design, "residuals")
        return self._fit.design.align(residuals(self._fit, kind, seed))

    def check_dispersion(
        self, n: int = 500, *, seed: Any = 0, executor: Any = None, progress: bool | None = None
    ) -> pd.DataFrame:
        """Test a generalised fit for too much or too little spread, and for too many zeros.

        Each statistic is set against those of `n` responses that are simulated from the fit and fitted in turn.

        Parameters
        ----------
        n, seed, executor, progress
            As in `bootstrap`. The default seed makes the table the same in every call.

        Returns
        -------
        DataFrame
            The row `dispersion` is for the mean squared Pearson residual, with a two-sided test. A discrete response
            also has the row `zeros`, for their number, with a one-sided test. The columns are `observed`, `expected`,
            their `ratio`, and `p`.

        References
        ----------
        Davison and Hinkley (1997). Bootstrap Methods and their Application, chapter 4. Cambridge University Press.

        Examples
        --------
        >>> import linmix
        >>> counts = {"y": [0, 0, 0, 9, 1, 14, 0, 7, 0, 11] * 3}
        >>> linmix.fit("y ~ 1", counts, family="negative_binomial").check_dispersion(100).index.tolist()
        ['dispersion', 'zeros']
        """
        from linmix.inference.checks.dispersion import check_dispersion

        table = check_dispersion(self._fit, n, seed, executor, progress)
        note = f"Against {n:,} simulated and refitted responses. A ratio above 1 is an excess, and one below 1 a lack."
        return ResultTable.of(table, [note])

    def influence(self, groups: str | None = None) -> pd.DataFrame:
        """`hat`, `student_resid` and `cooks_d` for each row, or for each level. The variances stay as estimated.

        For rows they are R's `hatvalues`, `rstudent` and `cooks.distance`, on the input's index. Cook's distance is
        per fixed effect, and NaN in a model that has none. A generalised fit has those of its matching weighted
        linear model, in which `student_resid` is the standardised Pearson residual.

        Parameters
        ----------
        groups : str, optional
            A grouping factor, or a column that the model uses. Each level gets its rows' number `n` and summed `hat`,
            the studentised shift of its mean, and Cook's distance of the fixed effects without its rows. The last two
            are NaN for a level without which some fixed effect cannot be estimated.

        Returns
        -------
        DataFrame
            `hat`, `student_resid` and `cooks_d`, on the input's index. With `groups` there is a row per level, and the
            column `n` too.

        References
        ----------
        Cook (1977). Detection of influential observation in linear regression. Technometrics 19, 15-18.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> int(res.influence().cooks_d.idxmax())
        59
        """
        from linmix.inference.checks import level_influence, row_influence

        need_rows(self._fit.design, "influence")
        fit = working_fit(self._fit, "influence")
        return ResultTable.of(row_influence.of_rows(fit) if groups is None else level_influence.of_levels(fit, groups))

    # Figures and reports

    def plot_diagnostics(self, panel: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Check the assumptions: residuals against fitted values, and normal Q-Q plots.

        The residuals are scaled by σ and any weights. Under `residual=` or `variance=` they are whitened. A
        generalised fit has its quantile residuals, under `seed=0`.
        Shrinkage tilts them against the fitted values even when the model is right, and a dotted line shows how far.

        Parameters
        ----------
        panel : {"residuals", "scale", "qq", "effects"}, optional
            One panel alone: the residuals, or the roots of their sizes, against the fitted values; or the Q-Q plot of
            the residuals, or of the standardised BLUPs.
        ax : matplotlib.axes.Axes, optional
            Where to draw that panel.

        Returns
        -------
        matplotlib.figure.Figure
            A new figure, or that of `ax`.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> len(res.plot_diagnostics().axes)
        4
        """
        from linmix.report.plots import diagnostics

        return diagnostics.plot_diagnostics(self._fit, panel, ax)

    def plot_blups(
        self,
        group: str | None = None,
        term: str | None = None,
        *,
        kind: str = "deviation",
        se: str = "corrected",
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Figure:
        """The BLUPs in order, with their intervals: a panel for each term of each grouping factor.

        Parameters
        ----------
        group, term : str, optional
            One grouping factor, and one column of `ranef`.
        kind, se, alpha
            As in `blups`.
        ax : matplotlib.axes.Axes, optional
            Where to draw, if there is one panel.

        Returns
        -------
        matplotlib.figure.Figure
            A new figure, or that of `ax`.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> [ax.get_title("left") for ax in res.plot_blups().axes]
        ['Intercept', 'Days']
        """
        from linmix.report.plots import effects

        return effects.plot_blups(self._fit, group, term, kind, alpha, ax, partial(self.blups, kind, se, alpha))

    def plot_shrinkage(self, group: str | None = None, term: str | None = None, *, ax: Axes | None = None) -> Figure:
        """How far each level is pulled from its own mean, or own line, to its BLUP.

        A level's own estimate is by least squares on its rows, with the rest of the model held at its estimates.
        A factor with two columns, such as an intercept and a slope, is drawn in their plane.

        Parameters
        ----------
        group, term : str, optional
            One grouping factor, and one column of `ranef`.
        ax : matplotlib.axes.Axes, optional
            Where to draw, if there is one panel.

        Returns
        -------
        matplotlib.figure.Figure
            A new figure, or that of `ax`.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.plot_shrinkage().axes[0].get_ylabel()
        'Days'
        """
        from linmix.report.plots import effects

        return effects.plot_shrinkage(self._fit, group, term, ax)

    def plot_fit(
        self,
        x: str,
        group: str | bool | None = None,
        *,
        by: str | None = None,
        panels: str | None = None,
        levels: Any = None,
        at: Mapping[str, Any] | None = None,
        band: bool = True,
        alpha: float = 0.05,
        type: str | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Fitted lines over the data: one for each level of a grouping factor, and one for the population.

        Any other covariates are held fixed, the points are adjusted to those values, and the axis says so.

        Parameters
        ----------
        x : str
            A column of the data that the model uses: a number, a date or a factor.
        group : str or False, optional
            The grouping factor, or False for the population's lines alone. By default the first with a random slope
            on `x`, or else the outermost; but none beside a continuous moderator.
        by : str, optional
            A column whose values get a colour and lines each. By default the first fixed factor of up to 10 levels.
            A number with more values is a continuous moderator, and is drawn at its mean and one SD to each side.
        panels : str, optional
            A further column, whose values get a panel each in the same way.
        levels : list, optional
            The levels to show. Up to 24 get a panel each, unless `ax` is given. Of more than 60, 60 get a line.
        at : dict, optional
            Where to hold other columns. By default a number is at its mean, and a factor at its commonest level.
            A numeric `by` or `panels` takes a list of values.
        band : bool
            Whether the population's lines get pointwise confidence bands, which are those of `predict_interval`.
        alpha : float
            The bands cover 1 − α.
        type : {"link", "response"}, optional
            As in `predict`, for the points, the lines and the bands.
        ax : matplotlib.axes.Axes, optional
            Where to draw all the lines together.

        Returns
        -------
        matplotlib.figure.Figure
            A new figure, or that of `ax`.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> [ax.get_title() for ax in res.plot_fit("Days", levels=[308, 309]).axes]
        ['Subject 308', 'Subject 309']
        """
        from linmix.inference.checks.partial_residuals import CurveOptions
        from linmix.report.plots import curves

        check_flag("band", band)
        check_alpha(alpha)
        options = CurveOptions(x, group, by, panels, levels, {} if at is None else at)
        back = response_scale(self._fit, type)[0]
        if type == "link":
            self._fit.problem.need_gaussian("plot_fit(type='link')", "Its responses have no place on that scale.")
        return curves.plot_fit(self._fit, options, back, self._tester() if band else None, alpha, ax)

    def summary(self, ddf: str | None = None, robust: str | None = None, cluster: Any = None) -> Summary:
        """The fit as lmer or lm prints it.

        Parameters
        ----------
        ddf, robust, cluster
            The tests of the fixed effects, as in `coef_table`.

        Returns
        -------
        Summary
            A report to print, with `as_text`, `as_html` and `as_latex`.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.summary().as_text().splitlines()[0]
        'Linear mixed model fit by REML'
        """
        return summarise(self, self._fit, self._tester(ddf, robust, cluster), ddf, robust)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    @property
    def notes(self) -> list[str]:
        """The sentences under the summary. Those that put the numbers in doubt were also issued as a `FitWarning`."""
        return list(notes(self._fit))

    # What the methods share

    @cached_property
    def _labels(self) -> pd.Index:
        return pd.Index(self._fit.names)

    def _by_coefficient(self, values: Any) -> pd.Series:
        return pd.Series(values, index=self._labels.view())

    def _plain(self, wanted: str) -> Fit:
        if not self._fit.problem.least_squares:
            raise NoSuchAttributeError(f"Only a least-squares fit has {wanted}. See r2() and anova().")
        return self._fit

    @cached_property
    def _testers(self) -> dict[tuple[Any, ...], Tester]:
        return {}

    def _tester(self, ddf: str | None = None, robust: str | None = None, cluster: Any = None) -> Tester:
        """Each method of testing is worked out once for a fit, unless its clusters are given as values."""
        options = ddf, robust, cluster
        if not all(isinstance(option, str | None) for option in options):
            return choose_tester(self._fit, *options)
        if options not in self._testers:
            self._testers[options] = choose_tester(self._fit, *options)
        return self._testers[options]

    @cached_property
    def _term_spaces(self) -> TermSpaces:
        return TermSpaces(self._fit)

    @cached_property
    def _null_space(self) -> NullSpace:
        return NullSpace(self._fit)


def with_warnings(fit: Fit) -> Results:
    """The result of a fit that is new to the user, with a `FitWarning` if some of its numbers are in doubt."""
    warn(*doubts(fit))
    return Results(fit)


def _on_result(statistic: Callable[[Results], Any], fit: Fit) -> Any:
    return statistic(Results(fit))
