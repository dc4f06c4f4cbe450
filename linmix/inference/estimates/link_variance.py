"""What stands for the residual variance of a generalised fit, on its link's scale. See docs/methods/checking.md."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linmix.arrays import Floats
from linmix.families.links import PROBABILITY_LINKS
from linmix.fitting.family_model import FamilyModel
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.inference.prediction.response_means import omitted_variances

_LATENT_VARIANCES = {link.name: link.latent_variance for link in PROBABILITY_LINKS}


def link_variance(fit: Fit, model: FamilyModel) -> Callable[[Fits], Floats]:
    """A function that gives it, (B,), for the fit or its neighbours. As in Nakagawa, Johnson and Schielzeth (2017).

    Successes and categories have the variance of the latent variable. The log link has log(1 + Var/μ²) at the overall
    mean μ, and a beta distribution the delta method's variance there.
    """
    family, link, form, weights = model.family, model.call.link, model.call.form, model.response.counts
    mean = np.full(
        (1, 1), _overall_mean(fit) if link.name == "log" else np.average(fit.design.response, weights=weights)
    )

    def variance(fits: Fits) -> Floats:
        assert fits.family is not None
        extras = [np.average(each + 0 * weights, axis=1, weights=weights, keepdims=True) for each in fits.family.extras]
        total = np.zeros((len(fits), 1))
        if link.name == "log":
            eta = np.log(mean).repeat(len(fits), 0)
            return np.log1p(family.variance(eta, extras, None) / family.mean(eta, extras) ** 2)[:, 0]
        if form.dispersion:
            total += mean * (1 - mean) / (1 + np.exp(extras[0])) / link.slope(link(mean)) ** 2
        return total[:, 0] + (0 if form.support == "unit interval" else _LATENT_VARIANCES[link.name])

    return variance


def _overall_mean(fit: Fit) -> float:
    """The mean over the rows and the random effects, before any zero inflation, of the model with no predictors."""
    ones = fit.problem.span.ones
    if ones is not None and fit.p > 1:
        fit = Fit.of(replace(fit.problem, subspace=ones[None] / np.linalg.norm(ones)), False)
    rows, offset = fit.design.rows, fit.design.offset
    variances = omitted_variances(fit.layout, fit.covs, rows.Z, [True] * len(rows.codes))
    eta = rows.X @ fit.beta + (0 if offset is None else offset) + variances / 2
    return float(np.average(np.exp(eta), weights=fit.design.weights))
