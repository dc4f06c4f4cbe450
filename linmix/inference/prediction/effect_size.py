"""Cohen's d in units of the total SD, with its interval. See docs/methods/multiplicity.md."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from linmix.arrays import Floats, Rows, add_up
from linmix.distributions import smoothly, t_quantiles
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.fitting.parameter_covariance import delta_method
from linmix.inference.estimates.link_variance import link_variance
from linmix.inference.fixed.satterthwaite import satterthwaite_df
from linmix.inference.prediction.grid_places import GridPlaces
from linmix.inference.prediction.linear_functions import LinearEstimates

_MAX_T = 1e4  # the noncentral t is slow beyond, where its limits are proportional to t
_MAX_DF = 1e10

TotalSD = Callable[[GridPlaces], tuple[Floats, Floats]]
"""Gives the unit of Cohen's d and its df, for each of some means or contrasts."""


def _moments(terms: list[tuple[int, Floats, Floats]], rows: Rows) -> tuple[Floats, ...]:
    """The sum of the weights, and per term the weighted sum of zzᵀ in its working columns.

    Per term, `terms` holds its factor, its change of basis and its levels' relative variances.
    """
    weights, sums = rows.weigh(np.ones(len(rows.y))), []
    for z, (f, change, own) in zip(rows.Z, terms, strict=True):
        working = change.T @ z
        sums.append(working * (weights * own[rows.codes[f]]) @ working.T)
    return weights.sum(keepdims=True), *sums


def _residual_variance(fit: Fit, places: GridPlaces, weight: Floats) -> Callable[[Fits], Floats]:
    """A linear model's over σ², (B, means), in the visits and groups of each mean. `weight` is that of all the rows."""
    model = fit.problem.residual_model
    if model is None:
        return lambda _: fit.design.nobs / weight
    names = set() if model.variance is None else set(places.factors & {*model.variance.spec.bound_formula.columns()})
    if model.repeats is not None:
        names |= {*model.repeats.call.outer, *(model.repeats.call.variables if model.by_time else ())}
    shares = places.shares(fit.design, names, model.structure.cells)
    return lambda fits: np.exp(model.structure.log_variances(fits.psi))[:, : shares.shape[1]] @ shares.T


def no_total_sd(places: GridPlaces) -> tuple[Floats, Floats]:
    """The `TotalSD` of means that are not of the linear predictor."""
    raise InputError(
        "Cohen's d is a difference of the linear predictor over its SD, and these means are averages over random "
        "effects, extra zeros or probabilities of categories. Call emmeans without type='response' and marginal=True."
    )


def total_sd(fit: Fit, places: GridPlaces) -> tuple[Floats, Floats]:
    """The root of the random effects' and residual variances, averaged over the rows, and its Satterthwaite df.

    A generalised fit has both on the scale of its link, as in its R², and each trial counts as a row.
    """
    layout, model = fit.layout, fit.problem.family_model
    pairs = zip(layout.terms, fit.basis.random, strict=True)
    terms = [(term.factor, change, layout.level_covs[term.factor].variances) for term, change in pairs]
    if model is None:
        weight, *moments = add_up(fit.design, partial(_moments, terms))
        residual = _residual_variance(fit, places, weight)
    else:
        weight, *moments = _moments(terms, replace(fit.design.rows, weights=model.response.counts))
        residual = link_variance(fit, model)

    def variance(fits: Fits) -> list[Floats]:
        random = sum((cov * moment).sum((1, 2)) for cov, moment in zip(fits.working_covs, moments, strict=True))
        total = (random / weight + residual(fits).T) * fits.scale
        return [np.broadcast_to(total, (places.size, len(fits))).T]

    (estimate,), (changes,) = variance(fit.batch), delta_method(fit.batch, variance).changes
    estimate, changes = places.of_contrasts(estimate.T)[:, 0], places.of_contrasts(changes[0].T)
    return estimate**0.5, satterthwaite_df(estimate, np.square(changes).sum(1), fit.batch.scale_df)


def standardised(estimates: LinearEstimates, sd: Floats, sd_df: Floats, alpha: float) -> dict[str, Floats]:
    """The columns of `Means.effect_size`. The limits invert the noncentral t, which is exact for least squares."""
    d, se = estimates.estimate / sd, estimates.se / sd
    # The noncentral t has the SD's df. This unit makes its interval exclude zero just when the row's own t test does.
    unit = np.where((se > 0) & (se < np.inf), se, np.nan) * t_quantiles(estimates.df, alpha) / t_quantiles(sd_df, alpha)
    t = np.minimum(np.abs(d) / unit, _MAX_T)
    unit = np.maximum(unit, np.abs(d) / _MAX_T)
    near, far = limits = np.full((2, len(d)), np.nan)
    rounded = np.minimum(sd_df, _MAX_DF).astype(np.float32)  # df that differ by rounding are one
    for df in np.unique(rounded[~np.isnan(rounded)]):
        at = rounded == df
        for limit, p in zip(limits, (1 - alpha / 2, alpha / 2), strict=True):
            limit[at] = unit[at] * smoothly(partial(_noncentrality, float(df), p), np.arcsinh(t[at]))
    lower, upper = np.where(d < 0, [-far, -near], [near, far])
    return {"estimate": d, "se": np.hypot(se, d / np.sqrt(2 * sd_df)), "lower": lower, "upper": upper}


def _noncentrality(df: float, p: float, asinh_t: Floats) -> Floats:
    """That at which each t is the p quantile."""
    return scipy.special.nctdtrinc(df, p, np.sinh(asinh_t))
