"""The delta method for means that are no function of a linear predictor alone. See docs/methods/prediction.md.

Such are those under zero inflation, the probabilities of categories, and averages over random effects. Gradients are by
all the parameters x of the fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import sparse

from linmix.arrays import Flags, Floats
from linmix.design.grid_averages import averages, random_averages
from linmix.design.reference_grid import Points, ReferenceGrid, look_up
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fit import Fit
from linmix.inference.fixed.testers import Method
from linmix.inference.prediction.estimable import Estimability
from linmix.inference.prediction.linear_functions import Coefficients, LinearFunctions
from linmix.inference.prediction.response_means import Part, ResponseMean, omitted_variances
from linmix.linalg.roots import symmetric_root

RUNAWAY_SLOPE = 0.01  # of a mean on its link's scale; where a zero inflation vanishes, the search leaves far less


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


def runs_off(gradients: Floats, runaway: Floats) -> Flags:
    """Which means move with a parameter that runs off, as one does whose zeros are all taken to be extra.

    A mean does not move with a zero inflation of nothing, or with a dispersion.
    """
    return np.linalg.norm(gradients @ runaway, axis=-1) > RUNAWAY_SLOPE


@dataclass(frozen=True)
class AllParameters:
    """A `Method` for rows over γ and then the other parameters. `fixed` gives the df, from their part on γ."""

    fixed: Method
    root: Floats  # (parameters, r): its rows' inner products are the covariances
    runaway: Floats  # (parameters after γ, r): as `FamilyEstimates.runaway_extras`
    p: int

    def describe(self, L: Floats) -> str:
        return self.fixed.describe(L[:, : self.p])

    def cov(self, L: Floats) -> Floats:
        return (L @ self.root @ (L @ self.root).T)[None]

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        se, df = self.fixed.t_test(L[:, : self.p])
        return np.where(
            np.isinf(se) | runs_off(L[:, self.p :], self.runaway), np.inf, np.linalg.norm(L @ self.root, axis=1)
        ), df

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        F = np.vecdot(values, values @ np.linalg.pinv(self.cov(L)[0], hermitian=True)) / len(L)
        F = np.where(runs_off(L[:, self.p :], self.runaway).any(), np.nan, F)
        _, lengths, rows = np.linalg.svd(L[:, : self.p], full_matrices=False)
        if not len(rows := rows[lengths > 1e-8]):
            return F, F, np.full(len(F), np.inf)
        wald, _, df = self.fixed.f_test(rows, np.ones((len(F), len(rows))))
        F = np.where(np.isnan(wald), np.nan, F)  # as under separation
        return F, F, df


def _inflation_on_grid(estimates: FamilyEstimates, part: Part, grid: ReferenceGrid) -> tuple[Floats, Floats]:
    """For each row of the grid, a row of the zero inflation's model matrix and an offset, as a tangent of its logit.

    What is averaged over cells is log(1 − π), which adds to η. The logit itself is −∞ in a cell with no extra zeros.
    """
    design = estimates.model.call.designs["zero_inflation"]
    columns = [name for name in ReferenceGrid(design, [], [], {}, False).columns if name in grid.axes]
    every = ReferenceGrid(design, columns, [], {name: grid.axes[name].values for name in columns}, False)
    (points, weights), (X, offset) = grid.cells(columns), averages(every)
    own = _matches(every.rows, points, columns, (every.size, len(weights)))
    targets = [name for name in grid.targets if name in points]
    logits = X @ part.coefficients + offset
    values = own.T @ np.c_[np.ones(len(X)), np.logaddexp(0, logits), scipy.special.expit(logits)[:, None] * X]
    sums = _matches(grid.rows, points, targets, (grid.size, len(weights))) @ (weights[:, None] * values)
    with np.errstate(invalid="ignore"):  # a row of the grid may have no cell
        loss, slopes = np.maximum(sums[:, 1] / sums[:, 0], 1e-300), sums[:, 2:] / sums[:, :1]
    share = -np.expm1(-loss)
    rows = slopes / share[:, None]
    return rows, np.log(share) + loss - rows @ part.coefficients


def _matches(points: Points, others: Points, names: Sequence[str], sizes: tuple[int, int]) -> sparse.csr_array:
    """An indicator of the pairs of cells, one from each set, that agree on `names`."""
    codes = look_up(points, others, names, sizes)
    count = max(each.max(initial=0) for each in codes) + 1
    first, second = (sparse.eye_array(count, format="csr")[each] for each in codes)
    return sparse.csr_array(first @ second.T)


def linearised_means(
    fit: Fit, mean: ResponseMean, grid: ReferenceGrid, linear: LinearFunctions, marginal: bool
) -> LinearFunctions:
    """The tangents of `mean.values` at the estimates, from the grid's `linear` predictors. Categories vary slowest."""
    estimates, coefficients = fit.family, linear.coefficients
    assert estimates is not None
    Z = random_averages(grid) if marginal else [np.zeros((len(term.names), 1)) for term in fit.spec.random]
    omitted = [marginal] * len(fit.spec.factors)
    matrices = [
        part.columns(None, grid.size) if part.spec is None else _inflation_on_grid(estimates, part, grid)
        for part in mean.parts
    ]
    eta = np.where(linear.estimable, linear.X @ coefficients.values + linear.offset, np.nan)
    arguments = mean.arguments(eta, omitted_variances(fit.layout, fit.covs, Z, omitted), matrices)
    values, derivatives = mean.values(arguments).ravel(), mean.derivatives(arguments)
    slopes = variance_slopes(fit, estimates, Z, omitted)
    others = other_gradients(estimates, mean, derivatives, slopes, [X for X, _ in matrices])
    X = np.concatenate([derivatives[0][..., None] * linear.X, others], axis=2).reshape(len(values), -1)
    joint = all_parameters(fit, estimates, coefficients)
    return LinearFunctions(joint, X, values - X @ joint.values, Estimability(*np.zeros((2, len(X), 0))))


def latent_means(fit: Fit, estimates: FamilyEstimates, linear: LinearFunctions) -> LinearFunctions:
    """An ordinal fit's linear predictors less its mean threshold, which no choice of a reference level changes."""
    value, gradient = estimates.mean_threshold
    X = np.hstack([linear.X, np.tile(-gradient, (len(linear.X), 1))])
    return LinearFunctions(
        all_parameters(fit, estimates, linear.coefficients), X, linear.offset - value, linear.estimability
    )


def all_parameters(fit: Fit, estimates: FamilyEstimates, coefficients: Coefficients) -> Coefficients:
    """β, and then the errors of x, whose estimates are zero."""
    # The tests know the fixed effects as γ, and after them the rest of x.
    size, span, unit = len(estimates.cov), estimates.fixed_span, estimates.model.gamma_unit
    order, units = np.r_[span, np.delete(np.arange(size), span)], np.r_[np.full(fit.p, unit), np.ones(size - fit.p)]
    working = np.vstack([np.pad(coefficients.working, ((0, 0), (0, size - fit.p))), np.eye(size)[:, order] / units])
    method = AllParameters(
        coefficients.method,
        symmetric_root(estimates.cov)[order] * units[:, None],
        estimates.runaway_extras[order[fit.p :]],
        fit.p,
    )
    return Coefficients(np.r_[coefficients.values, np.zeros(size)], fit.basis.kept, fit.names, working, method)
