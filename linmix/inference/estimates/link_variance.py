"""What stands for the residual variance of a generalised fit, on its link's scale. See docs/methods/checking.md."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from linmix.families.links import PROBABILITY_LINKS
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fit import Fit
from linmix.inference.prediction.response_means import omitted_variances

_LATENT_VARIANCES = {link.name: link.latent_variance for link in PROBABILITY_LINKS}


def link_variance(fit: Fit, estimates: FamilyEstimates) -> float:
    """As in Nakagawa, Johnson and Schielzeth (2017).

    Successes and categories have the variance of the latent variable. The log link has log(1 + Var/μ²) at the overall
    mean μ, and a beta distribution the delta method's variance there.
    """
    model = estimates.model
    family, link, support, weights = model.family, model.call.link, model.call.form.support, model.response.counts
    extras = [np.average(each + 0 * weights, axis=1, weights=weights, keepdims=True) for each in estimates.extras]
    if link.name == "log":
        eta = np.log([[_overall_mean(fit)]])
        return float(np.log1p(family.variance(eta, extras, None) / family.mean(eta, extras) ** 2)[0, 0])
    total = 0.0 if support == "unit interval" else _LATENT_VARIANCES[link.name]
    if model.call.form.dispersion:
        mean = np.average(fit.design.response, weights=weights, keepdims=True)
        total += float((mean * (1 - mean) / (1 + np.exp(extras[0][0])) / link.slope(link(mean)) ** 2)[0])
    return total


def _overall_mean(fit: Fit) -> float:
    """The mean over the rows and the random effects, before any zero inflation, of the model with no predictors."""
    ones = fit.problem.span.ones
    if ones is not None and fit.p > 1:
        fit = Fit.of(replace(fit.problem, subspace=ones[None] / np.linalg.norm(ones)), False)
    rows, offset = fit.design.rows, fit.design.offset
    variances = omitted_variances(fit.layout, fit.covs, rows.Z, [True] * len(rows.codes))
    eta = rows.X @ fit.beta + (0 if offset is None else offset) + variances / 2
    return float(np.average(np.exp(eta), weights=fit.design.weights))
