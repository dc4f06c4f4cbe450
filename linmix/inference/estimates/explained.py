"""How the variance of the response divides among the parts of the model. See docs/methods/checking.md."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Rows
from linmix.engine.responses import add_up
from linmix.exceptions import InputError
from linmix.inference.estimates.least_squares import about_mean, squares
from linmix.inference.fitted import Fitted


class Parts(NamedTuple):
    """Variances, each a mean over the rows under their weights."""

    fixed: float
    random: Floats  # (factors,)
    residual: float

    @property
    def total(self) -> float:
        return self.fixed + float(self.random.sum()) + self.residual


def _sums(beta: Floats, terms: list[tuple[int, Floats, Floats | None]], rows: Rows) -> tuple[Floats, Floats]:
    """Per term, `terms` holds its factor, its `Fitted.roots` and, under `cov=`, its levels' relative variances."""
    weights, fixed = np.ones(len(rows.y)) if rows.weights is None else rows.weights, rows.X @ beta
    random = [
        np.square(root.T @ z).sum(0) @ (weights if own is None else weights * own[rows.codes[f]])
        for z, (f, root, own) in zip(rows.Z, terms, strict=True)
    ]
    return np.array([weights.sum(), weights @ fixed, weights @ fixed**2]), np.array(random)


def variance_parts(fit: Fitted) -> Parts:
    layout, design = fit.layout, fit.design
    beta = fit.basis.fixed @ about_mean(fit)  # the mean would swamp the squares
    factors = np.array([term.factor for term in layout.terms], dtype=np.intp)
    terms = [
        (f, root, layout.level_variances(f) if f in layout.related else None)
        for f, root in zip(factors.tolist(), fit.roots, strict=True)
    ]
    (weight, first, second), random = add_up(design, partial(_sums, beta, terms))
    fixed = max(second / weight - (first / weight) ** 2, 0) * design.nobs / max(design.nobs - 1, 1)
    residual = fit.scale * design.nobs / weight
    if not fit.problem.independent_errors:
        residual = np.average(fit.error_variances, weights=design.weights)
    return Parts(float(fixed), np.bincount(factors, random) / weight, float(residual))


def r2(fit: Fitted) -> pd.Series:
    if fit.problem.least_squares:
        return pd.Series(squares(fit).rsquared, index=["marginal", "conditional"])
    parts = variance_parts(fit)
    return pd.Series({"marginal": parts.fixed, "conditional": parts.fixed + parts.random.sum()}) / parts.total


def icc(fit: Fitted) -> pd.Series:
    if not fit.recipe.random:
        hint = " For the correlation of its errors, see residual_params()." * (fit.problem.residual is not None)
        raise InputError(f"icc needs a random term, and {fit.recipe.formula!r} has none.{hint}")
    parts = variance_parts(fit)
    shares = parts.random / (parts.random.sum() + parts.residual)
    return pd.Series(
        [shares.sum(), parts.random.sum() / parts.total, *shares],
        index=["adjusted", "unadjusted", *(factor.name for factor in fit.recipe.factors)],
    )
