"""Residuals of each kind, on the rows used. See docs/methods/checking.md."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from linmix.arguments import random_generator
from linmix.arrays import Floats
from linmix.exceptions import InputError
from linmix.families.protocols import Outcomes
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fit import Fit

SMALLEST_TAIL = 1e-15  # of a distribution function, below which one near 1 has no digits


def response_residuals(fit: Fit) -> Floats:
    """(n,): the response less its fitted mean, under any family that is not ordinal."""
    return fit.residuals if fit.family is None else fit.design.response - fit.family.means[0]


def residuals(fit: Fit, kind: str, seed: Any) -> Floats:
    """(n,): those of `Results.residuals`."""
    rng, family = random_generator(seed), fit.family
    if family is None:
        return fit.residuals / (1 if kind == "response" else np.sqrt(fit.residual_variances))
    if kind == "quantile":
        return _quantile_residuals(family, rng)
    if family.model.has_thresholds:
        raise InputError(
            f"The categories of an ordinal response have no differences, and so no {kind} residuals. "
            "Use kind='quantile'."
        )
    return response_residuals(fit) if kind == "response" else family.pearson_residuals[0]


def _quantile_residuals(estimates: FamilyEstimates, rng: np.random.Generator) -> Floats:
    """Dunn and Smyth's (1996). A discrete response gets a uniform place within the step of its distribution."""
    family, y = estimates.model.family, estimates.outcomes
    if y.trials is not None and estimates.model.response.has_single_trials:
        y = Outcomes(y.values / y.trials)
    with np.errstate(all="ignore"):
        places = family.cdf(y, estimates.eta, estimates.extras)[0]
        if estimates.model.call.form.is_discrete:
            below = family.cdf(y._replace(values=y.values - 1), estimates.eta, estimates.extras)[0]
            places = below + rng.random(len(places)) * (places - below)
    return scipy.special.ndtri(places.clip(SMALLEST_TAIL, 1 - SMALLEST_TAIL))
