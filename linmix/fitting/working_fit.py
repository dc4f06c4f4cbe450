"""The weighted linear model that matches a generalised fit at its estimates. See docs/methods/checking.md."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from linmix.exceptions import InputError
from linmix.families.forms import FAMILY_FORMS
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.fitting.problem import Problem

SMALLEST_WEIGHT = 1e-100  # that of a row so far out on the link that its variance underflows


def working_fit(fit: Fit, what: str) -> Fit:
    """A linear fit itself. Otherwise one to Fisher scoring's responses and weights, at σ = 1 and the fit's variances.

    Where there is no such model, `what` needs it is refused.
    """
    if (estimates := fit.family) is None:
        return fit
    model, eta, stored = estimates.model, estimates.eta, fit.design.stored
    if not model.call.form.is_exponential or "zero_inflation" in model.call.formulas:
        names = ", ".join(name for name, form in FAMILY_FORMS.items() if form.is_exponential)
        cause = "zero_inflation=" if model.call.form.is_exponential else model.call.text
        raise InputError(
            f"{what} rests on the weighted linear model that matches a fit, and with {cause} none does. It is for "
            f"these families, without zero inflation: {names}."
        )
    if fit.params_run_off.any():
        raise InputError(f"{what} needs finite estimates, and there is separation. Merge or drop the levels concerned.")
    with np.errstate(all="ignore"):
        weights = model.family.link.slope(eta) ** 2 / model.family.variance(
            eta, estimates.extras, model.response.trials
        )
    weights = np.fmax(np.nan_to_num(weights[0], posinf=0), SMALLEST_WEIGHT)
    weights = weights if model.response.weights is None else weights * model.response.weights
    encoded = replace(stored.encoded, response=eta[0] + estimates.scores_and_weights[0][0] / weights, weights=weights)
    problem = Problem(replace(fit.design, data=replace(stored, encoded=encoded)), sigma=1.0, cov=fit.problem.cov)
    changes = map(np.linalg.solve, problem.basis.random, fit.roots)
    phi = problem.parameters.with_term_covs(
        fit.batch.phi[:, : problem.parameters.count], [T[None] @ T.T for T in changes]
    )
    status = fit.batch.converged, fit.batch.sigma_is_zero, fit.batch.flat
    return Fit(Fits(problem, True, phi, np.arange(1), None, *status, None))
