"""Kackar and Harville's prediction error variances for estimated Σ and σ. See docs/methods/blups.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from linmix.arrays import Floats
from linmix.fitting.fits import Fits
from linmix.fitting.parameter_covariance import delta_method, off_boundary
from linmix.inference.fixed.satterthwaite import satterthwaite_df

HALF_NORMAL = np.pi / 2 - 1  # its variance over its squared mean


def corrected_variances(fits: Fits, predict: Callable[[Fits], Sequence[Floats]]) -> tuple[Floats, Floats]:
    """The prediction error variances with Kackar and Harville's correction, and their df.

    `predict` gives two arrays of one shape for any batch of fits: the predictions, and their error variances were those
    fits' variances known. It must not zero anything because a variance of the fit itself is zero.
    """
    estimate, known = predict(fits)
    changes = delta_method(fits, lambda each: (estimate, known) if each is fits else predict(each)).changes
    of_estimate, of_variance = (np.square(change).sum(1) for change in changes)
    variance = known
    if (inside := off_boundary(fits)) is not fits:
        moved, raised = predict(inside)
        variance = np.maximum(raised, known)
        # The derivatives vanish at a zero variance, so near one the change on moving off the boundary is used.
        share = known / np.where(variance > 0, variance, 1)
        of_estimate = share * of_estimate + (moved - estimate) ** 2
        of_variance = share * of_variance + HALF_NORMAL * (variance - known) ** 2
    variance = variance + of_estimate
    return variance, np.maximum(satterthwaite_df(variance, of_variance, fits.scale_df), 1)
