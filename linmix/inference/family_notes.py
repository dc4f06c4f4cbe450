"""What the user should know about a generalised fit, in plain sentences."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from linmix.arrays import Floats
from linmix.exceptions import some
from linmix.families.forms import FAMILY_FORMS
from linmix.fitting.family_call import FamilyCall
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fit import Fit

CLEAR_Z = 4.0  # of the score test, beyond which overdispersion is named
HUGE_SD = 10.0  # which puts most levels' probabilities at 0 or 1, where too few nodes can make a false optimum
CLEAR_RATIO = 1.1  # of the variance to the family's, below which it does little harm


def family_doubts(fit: Fit, is_robust: bool) -> Iterator[str]:
    """The notes that put some of the numbers in doubt. Robust tests allow for overdispersion."""
    if (estimates := fit.family) is None:
        return
    names = [name for name, flag in zip(fit.names, fit.params_run_off, strict=True) if flag]
    if "thresholds" in estimates.parts:
        names += _running_off(estimates, "thresholds")
    if names:
        yield (
            f"There is separation: some rows' responses are predicted perfectly, as when a level has only zeros, so "
            f"there is no finite estimate of {some(names, 20)}. The figures shown are only where the search stopped, "
            "and they have no Wald test or finite interval. The other coefficients and likelihood ratios stand."
        )
    if not estimates.has_enough_nodes[0]:
        yield (
            f"The estimates did not settle as nodes were added to the quadrature, up to {estimates.nodes.max()}. A "
            "variance may be infinite, as it is when the responses never vary within a group or events are very few."
        )
    elif terms := _huge_terms(fit, estimates):
        yield (
            f"The random effects of {some(terms)} have an SD of over {HUGE_SD:g} on the scale of the link. It may be "
            "infinite, as it is when the responses never vary within a group or events are very few."
        )
    if not is_robust and (ratio := overdispersion(estimates)[0]) > 1:
        yield overdispersion_note(estimates.model.call, ratio)


def _huge_terms(fit: Fit, estimates: FamilyEstimates) -> list[str]:
    """The random terms with huge effects on an average row, unless adding nodes has confirmed their size."""
    model = estimates.model
    parts = zip(fit.spec.random, fit.roots, fit.design.rows.Z, strict=True)
    return [
        term.text
        for term, root, z in parts
        if (model.call.quadrature is not None or term.factor in model.laplace_factors)
        and np.square(root.T @ z).sum(0).mean() * fit.layout.level_covs[term.factor].variances.mean() > HUGE_SD**2
    ]


def _running_off(estimates: FamilyEstimates, part: str) -> list[str]:
    return [name for name, flags in estimates.runs_off(part).items() if flags[0]]


def _wider_families(call: FamilyCall) -> list[str]:
    return [name for name, form in FAMILY_FORMS.items() if form.limit == call.name]


def overdispersion_note(call: FamilyCall, ratio: float) -> str:
    return (
        f"The response is overdispersed: it varies about {ratio:.2g} times as much as {call.text} allows, so the "
        f"standard errors and p-values are too small. Use family={_wider_families(call)[0]!r}."
    )


def overdispersion(estimates: FamilyEstimates) -> Floats:
    """(B,): the ratio of a response's variance to its family's where that is clearly too large, and otherwise one.

    It is by Dean's (1992) score test, in which a row of large variance counts no more than a moderate one.
    """
    model, trials = estimates.model, estimates.model.response.trials
    has_trials = model.call.form.support == "successes"
    if not _wider_families(model.call) or (has_trials and trials is None):
        return np.ones(len(estimates.shift))
    family, eta, extras, size = model.family, estimates.eta, estimates.extras, 1.0 if trials is None else trials
    mean = family.link.inverse(eta)
    variance = size * mean * (1 - mean * has_trials)
    residual = estimates.outcomes.values - size * mean
    pairs = (1 - has_trials / size) * np.ones(eta.shape)  # a single trial cannot be overdispersed
    excess = residual * (residual - 1 + 2 * mean * has_trials) - variance
    excess += pairs * estimates.eta_variances * np.square(size * family.link.slope(eta))  # what the BLUPs took
    weights = (1 if model.response.weights is None else np.minimum(model.response.weights, 1)) / (variance + 1)
    if extras:  # a zero counts as far as it is not an inflated one
        odds = np.exp(np.minimum(extras[-1] + mean, 300))
        weights = weights / (1 + odds * (estimates.outcomes.values == 0))
    total, spread = (weights * excess).sum(1), np.sqrt(2 * (pairs * np.square(weights * variance)).sum(1))
    ratio = 1 + total / (weights * variance).sum(1)
    is_clear = (total > CLEAR_Z * spread) & (ratio > CLEAR_RATIO)
    return np.where(is_clear & ~model.response.is_tally(estimates.outcomes), ratio, 1)


def family_notes(fit: Fit) -> Iterator[str]:
    """The other notes, among them one for a linear fit that may have been meant as a generalised one."""
    if (estimates := fit.family) is None:
        if fit.design.in_memory and ((fit.design.response == 0) | (fit.design.response == 1)).all():
            yield "The response is only ever 0 or 1. For a logistic model of its probability, pass family='binomial'."
        return
    model, call = estimates.model, estimates.model.call
    labels = fit.spec.bound_formula.response_labels
    if model.has_thresholds and labels is not None and len(empty := labels.difference(model.response.category_labels)):
        yield f"Dropped from the categories of {fit.spec.response}, having no rows: {some(empty.tolist())}."
    for part in estimates.parts:
        if part in _BOUNDARIES and (names := _running_off(estimates, part)):
            is_shared = part not in call.designs
            yield _boundary(part, estimates) if is_shared else _BOUNDARIES[part].format(names=some(names))
    for extra in model.extras:
        if extra.spec is not None and (dropped := np.delete(extra.spec.x_names, extra.kept).tolist()):
            yield f"Dropped from {extra.part}=, being empty or collinear with earlier columns: {some(dropped)}."
    if call.quadrature != 1 and (left := [fit.spec.factors[f].name for f in model.laplace_factors]):
        yield (
            f"The effects of {' and '.join(left)} stay with Laplace's approximation, since quadrature needs "
            "independent levels of at most three effects each. Their variances may be biased if each level has only a "
            "few yes/no rows or small counts."
        )


_BOUNDARIES = {
    "dispersion": "The fit is on a boundary: some rows show no overdispersion, so in dispersion= there is no finite "
    "estimate of {names}.",
    "zero_inflation": "The fit is on a boundary: some rows show no excess of zeros, or nothing but zeros, so in "
    "zero_inflation= there is no finite estimate of {names}.",
}


def _boundary(part: str, estimates: FamilyEstimates) -> str:
    form = estimates.model.call.form
    if part == "zero_inflation":
        return "The fit is on a boundary: there is no excess of zeros, so it is the fit without zero_inflation=."
    if form.limit is None:
        return f"The fit is on a boundary: the data do not determine the {form.dispersion}."
    return (
        f"The fit is on a boundary: there is no overdispersion, so the estimate of {form.dispersion} is infinite, and "
        f"the fit is that of family={form.limit!r}."
    )
