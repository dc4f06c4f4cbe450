"""The sampling error of the covariance parameters, and by the delta method that of anything read from a fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from linmix.arrays import Floats, Ints
from linmix.engine.objectives.protocols import in_batches
from linmix.engine.objectives.residual_expansion import ResidualExpansion, gains_by_expansion
from linmix.fitting.fits import Fits
from linmix.linalg.roots import matrix_roots, sampling_root
from linmix.linalg.threads import one_thread
from linmix.optimize.zero_sigma import rounding_power

CENTRAL_WORK = 1e7  # operations per evaluation, below which differences of second order cost little more than of first
FAR_FROM_ZERO = 6  # standard errors, beyond which the boundary does not matter to a variance


@dataclass(frozen=True)
class DeltaMethod:
    """The sampling error of φ as P independent errors of one SD, and what each does to some quantities.

    σ² follows φ as in the profiled criterion. What is left of log σ² is independent of φ, with the variance 2 / df for
    the df of `Fits.scale_df`.
    """

    moves: Floats  # (B, P, P): each row moves φ, so that Var(φ) = movesᵀ moves. That of a flat direction is zero.
    changes: list[Floats]  # for each array that was read, (B, P, ...): its change under each move, to first order


def difference_step(fits: Fits) -> Floats:
    """(B,): the step of a finite difference in standard errors, which is longer where solves leave fewer digits."""
    shortest = np.where(fits.solution.factorization.logdet_error > 0, 1e-3, 1e-4)
    return np.clip(np.cbrt(1e-16 * fits.solution.cancellation ** rounding_power(fits.problem.products)), shortest, 0.1)


def _to_first_order(fits: Fits) -> Fits:
    """The same fits, on an objective that need only be right to first order about them, where one is much quicker."""
    if len(fits) > 1 or not gains_by_expansion(fits.problem.parameters) or fits.pls.weighted.block.nearby is not None:
        return fits
    expanded = replace(fits.linear_objective, weighting=ResidualExpansion.at_solution(fits.pls))
    return replace(fits, known_objective=expanded)


@one_thread()
def delta_method(fits: Fits, read: Callable[[Fits], Sequence[Floats]]) -> DeltaMethod:
    """By the observed information: difference the criterion's gradient, and with it the arrays that `read` returns.

    `read` is called on neighbouring fits in batches of any length, and returns arrays with that leading axis.
    """
    objective, (count, size) = fits.objective, fits.phi.shape
    if not size:
        return DeltaMethod(np.empty((count, 0, 0)), [each[:, None][:, :0] for each in read(fits)])
    # Along the axes of the approximate Hessian the true one is near 2I, however closely the parameters are tied.
    with np.errstate(divide="ignore"):  # a column of zeros in Z has no information, and its unit is bounded instead
        model = objective.model_at(fits.phi, fits.solution)
    (curvatures, axes), step = model.error_axes(), difference_step(fits)
    local = _to_first_order(fits)

    def evaluate(phi: Floats, members: Ints) -> list[Floats]:
        neighbours = local.at(phi, members)
        return [objective.gradient(phi, neighbours.solution), *read(neighbours)]

    central = local is not fits or objective.work < CENTRAL_WORK or curvatures.min() < 2 or step.max() > 1e-3
    offsets = (np.concatenate([axes, -axes], axis=1) if central else axes) * step[:, None, None]
    points = (fits.phi[:, None] + offsets).reshape(-1, size)
    with fits.solution.factorization.differencing():
        arrays = in_batches(local.objective, evaluate, points, fits.members.repeat(offsets.shape[1]))
    moved = [each.reshape(count, offsets.shape[1], -1) for each in arrays]
    if central:
        differences = [(each[:, :size] - each[:, size:]) / 2 for each in moved]
    else:
        bases = [model.gradient, *read(fits)]
        differences = [each - base.reshape(count, 1, -1) for each, base in zip(moved, bases, strict=True)]
    root = sampling_root(differences[0] @ axes.mT / step[:, None, None])
    changes = [
        (root / step[:, None, None] @ difference).reshape(count, size, *each.shape[1:])
        for difference, each in zip(differences[1:], arrays[1:], strict=True)
    ]
    return DeltaMethod(root @ axes, changes)


def off_boundary(fits: Fits) -> Fits:
    """The fits with each variance at the mean of its normal sampling distribution, truncated at zero.

    They are returned as they are if every variance is far from zero.
    """
    layout, phi = fits.problem.layout, fits.phi.copy()
    traces = layout.split_terms(fits.solution.factorization.traces)
    for t, (structure, span) in enumerate(fits.problem.parameters):
        trace, cov = traces[t], fits.working_covs[t]
        if structure.invariance != "basis":
            variances = trace.diagonal(0, 1, 2)
            variances = variances if structure.invariance == "scales" else variances.mean(1, keepdims=True)
            trace = np.eye(structure.size) * variances[:, None]
        # A level's own estimate has a variance near m / trace, so Σ's standard error is near √(2/m) of that.
        root, inverse = matrix_roots(trace / np.sqrt(2 * layout.observed[layout.terms[t].factor]))
        z, vectors = np.linalg.eigh(root @ cov @ root)
        if z.min() < FAR_FROM_ZERO:
            rise = np.sqrt(2 / np.pi) / scipy.special.erfcx(-np.minimum(z, 2 * FAR_FROM_ZERO) / np.sqrt(2))
            vectors = inverse @ vectors
            phi[:, span] = structure.nearest(cov + (vectors * rise[:, None]) @ vectors.mT)
    return fits if np.array_equal(phi, fits.phi) else fits.at(phi, fits.members)
