"""Directions in which the likelihood rises for ever: a separation, a dispersion at its bound, no zero inflation."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats
from linmix.engine.generalised.mode import Mode
from linmix.engine.generalised.rows import FamilyRows

PERFECT_FIT = 1e-4  # the sum of the scores and weights of the rows that count as fitted perfectly
FLAT = 1e-3  # the curvature of −2 log L, over a change of one in a typical row, below which an extra has run off


def runaway_directions(rows: FamilyRows, mode: Mode, variances: Floats | float, hessian: Floats) -> Floats:
    """(B, C, C): the projector onto those directions of θ, at the end of a search.

    `variances` are the rows' conditional ones, through which a weight enters the determinant. `hessian` is that by θ.
    """
    projectors, fixed = np.zeros(hessian.shape), rows.fixed
    activities = np.abs(mode.score) + np.abs(mode.weight) * (1 + variances)
    if rows.weights is not None:
        activities = activities / min(rows.weights.mean(), 1)
    # The fixed effects run off in whatever way leaves the rows that are not fitted perfectly as they are.
    for member in np.flatnonzero(activities.min(1) < PERFECT_FIT):
        activity = activities[member]
        small = np.flatnonzero(activity < PERFECT_FIT)
        small = small[activity[small].argsort()]
        others = np.ones((1, rows.size))
        others[0, small[activity[small].cumsum() < PERFECT_FIT]] = 0
        values, vectors = np.linalg.eigh(rows.cross_products(fixed, others)[1][0] / rows.size)
        null = vectors[:, values < 1e-13]
        projectors[member, fixed.span, fixed.span] = null @ null.T
    if rows.extras:
        rest = np.eye(rows.count) - projectors
        values, vectors = np.linalg.eigh(rest @ np.nan_to_num(hessian) @ rest + projectors)
        is_flat = (np.abs(values) < FLAT) & (np.square(vectors[:, fixed.span]).sum(1) < 1 - 1e-4)
        # What such a direction has of the other coefficients is only a trace of where the search stopped.
        null = vectors * is_flat[:, None] * (np.abs(vectors) > 1e-3)
        projectors += null @ null.mT
    return projectors
