"""Responses with missing rows of their own, fitted as one batch on the whole design with those rows weighted by zero.

That is the fit on the observed rows, provided that these would have given the same columns and no refusal.
"""

from __future__ import annotations

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.design.expressions import may_read_other_rows
from linmix.engine.responses import observed_grams
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.fitting.refits import Reader, Readings, chunk_width
from linmix.linalg.blocks import sum_by
from linmix.optimize.identifiability import informs_all
from linmix.optimize.moments import first_start

MIN_BATCH = 30  # responses in a chunk, below which the model is so large that a design for each costs little more
MAX_WORK = 4e6  # likewise, the operations of one response's XᵀX above which it is
MIN_OBSERVED_SHARE = 1e-3  # of the sum of squares of any combination of X's columns, for X to keep its rank safely


def takes_gaps(template: Fit) -> bool:
    """Whether a model is small, has independent residuals and levels, and has columns that no other row affects."""
    problem, formula = template.problem, template.design.stored.bound_formula
    return (
        problem.family is None
        and problem.residual_model is None
        and not (problem.cov or template.batch.flat.count)
        and not any(map(may_read_other_rows, formula.with_offsets(formula.variables)))
        and chunk_width(problem) >= MIN_BATCH
        and problem.design.nobs * problem.p**2 <= MAX_WORK
    )


def _levels_seen(codes: Ints, observed: Flags) -> Ints:
    return np.count_nonzero(sum_by(observed.astype(np.float64), codes, codes.max() + 1), axis=1)


def observed_levels(template: Fit, observed: Flags) -> Ints:
    """(B, factors): how many levels of each grouping factor are among the `observed` rows (B, n)."""
    counts = [_levels_seen(codes, observed) for codes in template.design.rows.codes]
    return np.array(counts, dtype=np.intp).reshape(-1, len(observed)).T


def keeps_design(template: Fit, observed: Flags) -> Flags:
    """(B,): whether the `observed` rows (B, n) keep X's rank and every predictor's levels, and leave a residual."""
    problem, values = template.problem, template.design.stored.encoded.values
    keeps = observed.sum(1) > problem.p + problem.layout.size
    keeps &= (observed_levels(template, observed) > 1).all(1)
    for name, variable in problem.spec.variables.items():
        if variable.levels is not None:
            keeps &= _levels_seen(values[name], observed) == len(variable.levels)
    shares = np.linalg.eigvalsh(observed_grams(problem.basis, problem.design.rows, observed))
    return np.logical_and(keeps, (shares > MIN_OBSERVED_SHARE).all(1))


def fit_with_gaps(template: Fit, responses: Floats, read: Reader, places: Ints) -> Readings:
    """As `fit_batch`, for responses with the same number of NaNs, each of which `keeps_design`.

    Those that the batch cannot settle, or whose rows may not determine every variance, are left out of the result.
    """
    problem, reml = template.problem, template.reml
    estimates = problem.likelihood.fit_batch(reml, responses, template.batch.flat)
    fits, settled = Fits.of(problem, reml, estimates, responses), estimates.is_settled
    objective = fits.linear_objective
    if problem.parameters.count:
        with np.errstate(all="ignore"):
            model = objective.quadratic_model(first_start(objective), fits.members)
        settled = settled & informs_all(model, objective.nobs)
    return Readings.of_settled(fits, settled, read, places)
