"""`Model` and `fit`: where a formula, data and options come in."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from linmix.arguments import check_choice, check_flag, check_sigma, need_rows
from linmix.arrays import Floats
from linmix.design import build
from linmix.design.outcomes import read_plain
from linmix.design.residual_options import read_options
from linmix.design.side_formulas import side_design
from linmix.exceptions import InputError
from linmix.fitting.family_call import read_family
from linmix.fitting.fit import Fit
from linmix.fitting.known_covariance import read_cov
from linmix.fitting.pedigree import Pedigree
from linmix.fitting.problem import Problem
from linmix.pickling import PicklesWithVersion
from linmix.results.results import Results, with_warnings


def callers_names(context: Mapping[str, Any] | None = None) -> Mapping[str, Any]:
    """The names of the nearest caller outside linmix, which a formula's calls may use, with `context` before them."""
    if not isinstance(context, Mapping | None):
        raise InputError(f"context must be a dict from names to values, not this {type(context).__name__}.")
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__package__") == "linmix.api":
        frame = frame.f_back
    return ChainMap(dict(context or {}), frame.f_locals, frame.f_globals)


class Model(PicklesWithVersion):
    """A formula applied to data, not yet fitted.

    Parameters
    ----------
    formula, data, family, link, zero_inflation, dispersion, quadrature
        As in `linmix.fit`.
    weights, contrasts, residual, variance, cov, sigma, solver, context
        As in `linmix.fit`.

    Attributes
    ----------
    X : ndarray
        The matrix of the fixed effects.
    Z : scipy.sparse.csr_array
        The matrix of the random effects.
    y : ndarray
        The response.

    Examples
    --------
    >>> import linmix
    >>> model = linmix.Model("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
    >>> model.X.shape, model.Z.shape
    ((180, 2), (180, 36))
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        family: str = "gaussian",
        link: str | None = None,
        zero_inflation: str | None = None,
        dispersion: str | None = None,
        quadrature: int | None = None,
        weights: Any = None,
        contrasts: str | Mapping[str, Any] | None = None,
        residual: Any = None,
        variance: str | None = None,
        cov: Mapping[str, pd.DataFrame | Pedigree] | None = None,
        sigma: float | None = None,
        context: Mapping[str, Any] | None = None,
        solver: str | None = None,
    ) -> None:
        check_sigma(sigma)
        check_choice("solver", solver, (None, "exact", "iterative"))
        if solver == "iterative" and not (residual is None and variance is None and cov is None):
            raise InputError("The iterative solver takes no residual=, variance= or cov=. Leave out solver=.")
        names = callers_names(context)
        formulas = {"dispersion": dispersion, "zero_inflation": zero_inflation}
        gaussian_options = {"residual": residual, "variance": variance, "sigma": sigma}
        gaussian_options["solver"] = None if solver == "exact" else solver
        call = read_family(family, link, quadrature, formulas, gaussian_options, data, names)
        options = read_options(residual, variance, weights, data, names)
        extra, read = (options.columns, read_plain) if call is None else (call.columns, call.read_response)
        design = build(
            formula, data, weights=options.weights, contrasts=contrasts, context=names, extra=extra, read_response=read
        )
        self._problem = Problem(
            design,
            None if sigma is None else float(sigma),
            options.residual,
            None if variance is None else side_design(variance, design, names),
            read_cov(cov, design),
            weights if isinstance(weights, str | None) else "given as values",
            solver,
            family=call and call.on(design, names),
        )

    @property
    def X(self) -> Floats:
        """The fixed effects' matrix on the rows used, with any collinear columns still in it."""
        need_rows(self._problem.design, "Model.X")
        return self._problem.design.rows.X.toarray().copy()

    @property
    def Z(self) -> sparse.csr_array:
        """The random effects' matrix: term by term, and within a term level by level, as in lme4."""
        need_rows(self._problem.design, "Model.Z")
        layout = self._problem.layout
        pairs = zip(layout.terms, layout.columns, strict=True)
        places = [layout.places(t.factor, np.arange(layout.levels[t.factor]))[at].T.ravel() for t, at in pairs]
        return self._problem.Z.tocsr()[:, np.concatenate([np.empty(0, dtype=np.intp), *places])]

    @property
    def y(self) -> Floats:
        """The response on the rows used."""
        need_rows(self._problem.design, "Model.y")
        return self._problem.design.response.copy()

    def fit(self, reml: bool | None = None, *, progress: bool | None = None) -> Results:
        """Fit the model. It can be fitted again, and by the other method.

        Parameters
        ----------
        reml, progress : bool, optional
            As in `linmix.fit`.

        Returns
        -------
        Results
            The fitted model.

        Examples
        --------
        >>> import linmix
        >>> model = linmix.Model("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> round(model.fit().deviance, 1), round(model.fit(reml=False).deviance, 1)
        (1743.6, 1751.9)
        """
        reml = chosen_reml(self._problem, reml)
        if self._problem.design.spec.response is None:
            raise InputError(f"The formula {self._problem.design.spec.formula!r} needs a response, left of the ~.")
        return with_warnings(Fit.of(self._problem, reml, progress))


def chosen_reml(problem: Problem, reml: bool | None) -> bool:
    """The user's `reml`, which by default is whether the family is the Gaussian."""
    reml = problem.family is None if reml is None else reml
    check_flag("reml", reml)
    if reml:
        problem.need_gaussian("reml=True", "It is fitted by maximum likelihood. Leave out reml=.")
    return bool(reml)


def fit(
    formula: str,
    data: Any,
    *,
    reml: bool | None = None,
    family: str = "gaussian",
    link: str | None = None,
    zero_inflation: str | None = None,
    dispersion: str | None = None,
    quadrature: int | None = None,
    weights: Any = None,
    contrasts: str | Mapping[str, Any] | None = None,
    residual: Any = None,
    variance: str | None = None,
    cov: Mapping[str, pd.DataFrame | Pedigree] | None = None,
    sigma: float | None = None,
    context: Mapping[str, Any] | None = None,
    solver: str | None = None,
    progress: bool | None = None,
) -> Results:
    """Fit a linear or a generalised linear model, with any random terms.

    Parameters
    ----------
    formula : str
        In R's language, such as ``"y ~ x + (1 | group)"``. With no random term the fit is by least squares.
    data : frame
        pandas, polars, Arrow or Dask, or a dict of columns. Rows with missing values are dropped.
    reml : bool, optional
        Restricted maximum likelihood, the default for the Gaussian family, or with False maximum likelihood. The other
        families are always fitted by maximum likelihood.
    family : str
        "gaussian", "binomial", "beta_binomial", "poisson", "negative_binomial", "gamma", "beta" or "ordinal". A
        binomial response is 0/1, two labels of which the later is the success, ``cbind(successes, failures)``, or a
        proportion with its trials as `weights`. An ordinal one is whole numbers or an ordered Categorical.
    link : str, optional
        For the binomial families, the beta and the ordinal: "logit", the default, "probit" or "cloglog". The link of
        counts and of the gamma is "log".
    zero_inflation : str, optional
        For counts, a formula of fixed terms for the logit of the probability of an extra zero, such as ``"~ 1"``.
    dispersion : str, optional
        A formula of fixed terms for the logarithm of the negative binomial's θ, the gamma's shape, or the precision of
        the beta or the beta-binomial. By default all rows share one.
    quadrature : int, optional
        The nodes of the adaptive quadrature over each random effect. By default there are as many as the estimates
        need. 1 is Laplace's approximation, as in glmmTMB.
    weights : str or array, optional
        Var(eᵢ) = σ²/wᵢ. Under another family they are a proportion's trials, or else multiply each row's
        log-likelihood. A zero weight leaves the row out.
    contrasts : str or dict, optional
        A name such as ``"sum"`` for all factors; or per factor a name, a formulaic contrast or a matrix.
    residual : str or matrix, optional
        The residuals' covariance within groups, such as ``"ar1(time | subject)"``. The forms are us, cs, csh, ar1,
        ar1h, toep, toeph, ad, adh, sp_exp, sp_gau and sp_sph. With ``"us(visit | arm/subject)"`` each arm has its own.
        One field or series needs no group, and ``"ar1(row) * ar1(col)"`` is separable. A matrix, dense or sparse, is
        the known covariance of the rows over σ², for a meta-analysis with ``sigma=1``.
    variance : str, optional
        A log-linear model of the residual variance, such as ``"~ sex"`` or ``"~ log(dose)"``.
    cov : dict, optional
        Per grouping factor, the known covariance among its levels, as a frame labelled by them or a `Pedigree`.
    sigma : float, optional
        A known residual SD. With ``sigma=1, weights=1/v`` the fit is a meta-analysis.
    solver : {"exact", "iterative"}, optional
        By default the iterative solver is used where large crossed factors would make the exact one slow. It estimates
        the likelihood, with the standard error `Results.llf_error`.
    context : dict, optional
        Variables and functions for the formula's calls, besides those of the place where you call `fit`.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after two seconds in a terminal or a notebook.

    Returns
    -------
    Results
        The fitted model. Print it for its summary.

    Raises
    ------
    InputError
        For any formula, data or argument that cannot be fitted.

    Warns
    -----
    FitWarning
        If some of the numbers are in doubt, as when the fit did not converge.

    References
    ----------
    Patterson and Thompson (1971). Recovery of inter-block information when block sizes are unequal. Biometrika 58,
    545-554.

    Bates, Mächler, Bolker and Walker (2015). Fitting linear mixed-effects models using lme4. Journal of Statistical
    Software 67(1).

    Pinheiro and Chao (2006). Efficient Laplacian and adaptive Gaussian quadrature algorithms for multilevel generalized
    linear mixed models. Journal of Computational and Graphical Statistics 15, 58-81.

    Examples
    --------
    >>> import linmix
    >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
    >>> res.params.round(2).to_dict()
    {'Intercept': 251.41, 'Days': 10.47}
    """
    model = Model(
        formula,
        data,
        family=family,
        link=link,
        zero_inflation=zero_inflation,
        dispersion=dispersion,
        quadrature=quadrature,
        weights=weights,
        contrasts=contrasts,
        residual=residual,
        variance=variance,
        cov=cov,
        sigma=sigma,
        context=context,
        solver=solver,
    )
    return model.fit(reml, progress=progress)
