"""Errors of predicted effects that allow for the variances being estimated. See docs/methods/blups.md."""

from __future__ import annotations

import numpy as np
import scipy

from linmix.arrays import Floats, Ints
from linmix.engine.criterion import Criterion
from linmix.engine.state import State
from linmix.inference.sensitivity import Reader, satterthwaite_df, sensitivity
from linmix.linalg.roots import matrix_roots

FAR = 6  # standard errors from zero, beyond which the boundary does not matter
HALF_NORMAL = np.pi / 2 - 1  # its variance over its squared mean


def corrected_errors(
    criterion: Criterion, phi: Floats, members: Ints, state: State, read: Reader
) -> tuple[Floats, Floats]:
    """The corrected error variances of some predictions, and their df, at the optima `phi` (B, P) of `state`.

    `read` gives two arrays of one shape for any batch of states: the predictions, and their error variances, with σ²
    in them, were that state's variances known. It must not zero anything because this fit's variance is zero.
    """
    estimate, known = read(state)
    found = sensitivity(criterion, phi, members, state, read)
    wobble, spread = (np.square(change).sum(1) for change in found.changes)
    lifted = _lift(criterion, phi, state)
    variance = known
    if lifted is not phi:
        moved, raised = read(criterion.at(lifted, members))
        variance = np.maximum(raised, known)
        # The derivatives in φ vanish at zero, so on the way there they give way to what the lift itself does.
        share = known / np.where(variance > 0, variance, 1)
        wobble = share * wobble + (moved - estimate) ** 2
        spread = share * spread + HALF_NORMAL * (variance - known) ** 2
    return variance + wobble, np.maximum(satterthwaite_df(variance + wobble, spread, found.df), 1)


def _lift(criterion: Criterion, phi: Floats, state: State) -> Floats:
    """φ with each variance at the mean of its normal sampling distribution, cut off at zero."""
    layout, lifted = criterion.products.layout, phi
    traces = layout.split_terms(state.traces) if layout.terms else []
    for term, span, cov, trace in zip(layout.terms, criterion.spans, criterion.term_covs(phi), traces, strict=False):
        identity = np.eye(term.structure.size)
        if term.structure.invariance != "basis":
            variances = trace.diagonal(0, 1, 2)
            variances = variances if term.structure.invariance == "scales" else variances.mean(1, keepdims=True)
            trace = identity * variances[:, None]
        # A level's own estimate has a variance near m / trace, so Σ's standard error is near √(2/m) of that.
        root, inverse = matrix_roots(trace / np.sqrt(2 * layout.levels[term.factor]))
        z, vectors = np.linalg.eigh(root @ cov @ root)
        if z.min() < FAR:
            lift = np.sqrt(2 / np.pi) / scipy.special.erfcx(-np.minimum(z, 2 * FAR) / np.sqrt(2))
            vectors = inverse @ vectors
            lifted = lifted.copy()
            lifted[:, span] = term.structure.nearest(cov + (vectors * lift[:, None]) @ vectors.mT)
    return lifted
