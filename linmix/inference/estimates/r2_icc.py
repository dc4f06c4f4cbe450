"""Nakagawa's R² and the intraclass correlation, from the parts of the variance. See docs/methods/checking.md."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Rows, add_up
from linmix.exceptions import InputError, warn
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fit import Fit
from linmix.inference.estimates.least_squares import about_mean, squares
from linmix.inference.estimates.link_variance import link_variance
from linmix.inference.notes import confounded


def _sums(beta: Floats, terms: list[tuple[int, Floats, Floats]], rows: Rows) -> tuple[Floats, Floats]:
    """The weighted sums of 1, Xβ and (Xβ)², and per term that of the variance it gives a row.

    Per term, `terms` holds its factor, its `Fit.roots` and its levels' relative variances.
    """
    weights, fixed = rows.weigh(np.ones(len(rows.y))), rows.X @ beta
    pairs = zip(rows.Z, terms, strict=True)
    random = [np.square(root.T @ z).sum(0) @ (weights * own[rows.codes[f]]) for z, (f, root, own) in pairs]
    return np.array([weights.sum(), weights @ fixed, weights @ fixed**2]), np.array(random)


def variance_parts(fit: Fit) -> tuple[float, Floats, float]:
    """The variances of the fixed part, of each grouping factor and of the residuals: weighted means over rows."""
    warn(*confounded(fit))
    layout, design = fit.layout, fit.design
    beta = fit.basis.fixed @ about_mean(fit)  # the mean would swamp the squares
    factors = np.array([term.factor for term in layout.terms], dtype=np.intp)
    terms = [(f, root, layout.level_covs[f].variances) for f, root in zip(factors.tolist(), fit.roots, strict=True)]
    if fit.family is not None:
        return _parts_on_link_scale(fit, fit.family, beta, terms)
    (weight, first, second), random = add_up(design, partial(_sums, beta, terms))
    fixed = max(second / weight - (first / weight) ** 2, 0) * design.nobs / max(design.nobs - 1, 1)
    residual = fit.scale * design.nobs / weight
    if fit.problem.residual_model is not None:
        residual = np.average(fit.residual_variances, weights=design.weights)
    return float(fixed), np.bincount(factors, random) / weight, float(residual)


def _parts_on_link_scale(
    fit: Fit, family: FamilyEstimates, beta: Floats, terms: list[tuple[int, Floats, Floats]]
) -> tuple[float, Floats, float]:
    """Each trial counts as a row. A random effect for each row is overdispersion, and so part of the residual."""
    (count, first, second), by_term = _sums(beta, terms, replace(fit.design.rows, weights=family.model.response.counts))
    size = max(count, fit.design.nobs)
    fixed = max(second / count - (first / count) ** 2, 0) * size / max(size - 1, 1)
    if fit.params_run_off.any():
        warn("Under separation the fixed effects have no finite variance, so any share that rests on it is NaN.")
        fixed = np.nan
    random = np.bincount(np.array([f for f, *_ in terms], dtype=np.intp), by_term) / count
    per_row = [m == fit.design.nobs and f not in fit.layout.related for f, m in enumerate(fit.layout.levels)]
    residual = link_variance(fit, family.model)(fit.batch)[0] + random @ per_row
    return float(fixed), np.where(per_row, 0, random), float(residual)


def r2(fit: Fit) -> pd.Series:
    """The shares of the variance that the fixed effects explain (marginal), and all effects (conditional)."""
    if fit.problem.least_squares:
        return pd.Series(squares(fit).rsquared, index=["marginal", "conditional"])
    fixed, random, residual = variance_parts(fit)
    return pd.Series({"marginal": fixed, "conditional": fixed + random.sum()}) / (fixed + random.sum() + residual)


def icc(fit: Fit) -> pd.Series:
    """The random effects' share of the variance: without and with the fixed part, and then by grouping factor."""
    if not fit.spec.random:
        hint = " For the correlation of its residuals, see residual_params()." * (fit.problem.residual is not None)
        raise InputError(f"icc needs a random term, and {fit.spec.formula!r} has none.{hint}")
    fixed, random, residual = variance_parts(fit)
    shares = random / (random.sum() + residual)
    return pd.Series(
        [shares.sum(), random.sum() / (fixed + random.sum() + residual), *shares],
        index=["adjusted", "unadjusted", *(factor.name for factor in fit.spec.factors)],
    )
