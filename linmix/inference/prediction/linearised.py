"""The delta method for means that are no function of a linear predictor alone. See docs/methods/prediction.md.

Such are those under zero inflation, the probabilities of categories, and averages over random effects. Gradients are by
all the parameters x of the fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from linmix.arrays import Flags, Floats
from linmix.design.grid_averages import averages, random_averages
from linmix.design.reference_grid import ReferenceGrid, look_up
from linmix.exceptions import InputError
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fit import Fit
from linmix.inference.fixed.testers import Method
from linmix.inference.prediction.estimable import Gaps
from linmix.inference.prediction.linear_functions import Coefficients, LinearFunctions
from linmix.inference.prediction.response_means import ResponseMean, omitted_variances
from linmix.linalg.roots import symmetric_root


def other_gradients(
    estimates: FamilyEstimates,
    mean: ResponseMean,
    derivatives: Sequence[Floats],
    variance_slopes: Floats,
    matrices: Sequence[Floats],
) -> Floats:
    """(1 or categories, n, length of x): the gradient of `mean.values` while Xβ + Zb stands still.

    `variance_slopes` (length of x, n) are those of the variance, and `matrices` are the parts' model matrices.
    """
    by_eta, by_variance, *by_parts = (each[..., None] for each in derivatives)
    total = by_eta * estimates.shift_gradient + by_variance * variance_slopes.T
    for by_part, part, X in zip(by_parts, mean.parts, matrices, strict=True):
        total += by_part * (X @ part.jacobian)
    return total


def variance_slopes(
    fit: Fit, estimates: FamilyEstimates, Z: Sequence[Floats], omitted: Sequence[Flags | bool]
) -> Floats:
    """(length of x, n or 1): the gradient of `omitted_variances`."""
    slopes = omitted_variances(fit.layout, estimates.cov_gradients, Z, omitted)
    return slopes + np.zeros((len(estimates.cov), 1))


@dataclass(frozen=True)
class AllParameters:
    """A `Method` for rows over γ and then the other parameters. `fixed` gives the df, from their part on γ."""

    fixed: Method
    root: Floats  # (parameters, r): its rows' inner products are the covariances
    p: int

    def describe(self, L: Floats) -> str:
        return self.fixed.describe(L[:, : self.p])

    def cov(self, L: Floats) -> Floats:
        return (L @ self.root @ (L @ self.root).T)[None]

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        se, df = self.fixed.t_test(L[:, : self.p])
        return np.where(np.isinf(se), np.inf, np.linalg.norm(L @ self.root, axis=1)), df

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        F = np.vecdot(values, values @ np.linalg.pinv(self.cov(L)[0], hermitian=True)) / len(L)
        _, lengths, rows = np.linalg.svd(L[:, : self.p], full_matrices=False)
        if not len(rows := rows[lengths > 1e-8]):
            return F, F, np.full(len(F), np.inf)
        wald, _, df = self.fixed.f_test(rows, np.ones((len(F), len(rows))))
        F = np.where(np.isnan(wald), np.nan, F)  # as under separation
        return F, F, df


def _part_on_grid(estimates: FamilyEstimates, grid: ReferenceGrid) -> tuple[Floats, Floats]:
    """The zero inflation's model matrix and offset for each row of the grid, averaged as the fixed effects' are."""
    design = estimates.model.call.designs["zero_inflation"]
    shared = [name for name in design.spec.bound_formula.columns() if name in grid.axes]
    named, at = [name for name in shared if name in grid.targets], {name: grid.axes[name].values for name in shared}
    own = ReferenceGrid(design, named, [], at, grid.proportional)
    if len(own.targets) > len(named):
        raise InputError(f"In zero_inflation=, a factor is nested in {own.targets[-1]}. Name that in the means too.")
    keys, wanted = look_up(own.rows, grid.rows, named, (own.size, grid.size))
    places = np.full(max(keys.max(), wanted.max()) + 1, own.size)
    places[keys] = np.arange(own.size)
    X, offset = averages(own)
    return np.vstack([X, np.full(X.shape[1], np.nan)])[places[wanted]], np.r_[offset, np.nan][places[wanted]]


def linearised_means(
    fit: Fit, mean: ResponseMean, grid: ReferenceGrid, linear: LinearFunctions, marginal: bool
) -> LinearFunctions:
    """The tangents of `mean.values` at the estimates, from the grid's `linear` predictors. Categories vary slowest."""
    estimates, coefficients = fit.family, linear.coefficients
    assert estimates is not None
    Z = random_averages(grid) if marginal else [np.zeros((len(term.names), 1)) for term in fit.spec.random]
    omitted = [marginal] * len(fit.spec.factors)
    matrices = [
        part.columns(None, grid.size) if part.spec is None else _part_on_grid(estimates, grid) for part in mean.parts
    ]
    eta = np.where(linear.estimable, linear.X @ coefficients.values + linear.offset, np.nan)
    arguments = mean.arguments(eta, omitted_variances(fit.layout, fit.covs, Z, omitted), matrices)
    values, derivatives = mean.values(arguments).ravel(), mean.derivatives(arguments)
    slopes = variance_slopes(fit, estimates, Z, omitted)
    others = other_gradients(estimates, mean, derivatives, slopes, [X for X, _ in matrices])
    X = np.concatenate([derivatives[0][..., None] * linear.X, others], axis=2).reshape(len(values), -1)
    joint = _all_parameters(fit, estimates, coefficients)
    return LinearFunctions(joint, X, values - X @ joint.values, Gaps(*np.zeros((2, len(X), 0))))


def latent_means(fit: Fit, estimates: FamilyEstimates, linear: LinearFunctions) -> LinearFunctions:
    """An ordinal fit's linear predictors less its mean threshold, which no choice of a reference level changes."""
    value, gradient = estimates.mean_threshold
    X = np.hstack([linear.X, np.tile(-gradient, (len(linear.X), 1))])
    return LinearFunctions(_all_parameters(fit, estimates, linear.coefficients), X, linear.offset - value, linear.gaps)


def _all_parameters(fit: Fit, estimates: FamilyEstimates, coefficients: Coefficients) -> Coefficients:
    """β, and then the errors of x, whose estimates are zero."""
    # The tests know the fixed effects as γ, and after them the rest of x.
    size, span, unit = len(estimates.cov), estimates.fixed_span, estimates.model.gamma_unit
    order, units = np.r_[span, np.delete(np.arange(size), span)], np.r_[np.full(fit.p, unit), np.ones(size - fit.p)]
    working = np.vstack([np.pad(coefficients.working, ((0, 0), (0, size - fit.p))), np.eye(size)[:, order] / units])
    method = AllParameters(coefficients.method, symmetric_root(estimates.cov)[order] * units[:, None], fit.p)
    return Coefficients(np.r_[coefficients.values, np.zeros(size)], fit.basis.kept, fit.names, working, method)
