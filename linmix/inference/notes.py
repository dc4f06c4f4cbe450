"""What the user should know about a fit, in plain sentences."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from linmix.arrays import Floats
from linmix.design import RandomTerm
from linmix.engine.identify import RESIDUAL
from linmix.exceptions import some
from linmix.inference.fitted import Fitted
from linmix.inference.fixed.few_groups import corrected_rows


def doubts(fit: Fitted) -> Iterator[str]:
    """The notes that put some of the numbers in doubt. A call that hands the user a new fit also warns of them."""
    if not fit.optimum.converged:
        yield "The fit did not converge: these numbers may not be the optimum."
    if fit.optimum.noiseless:
        yield "The fit is singular: the residual variance is estimated as zero, and the figure shown is only near it."
    yield from unidentified(fit)


def unidentified(fit: Fitted) -> Iterator[str]:
    """The notes on variance parameters that the design does not determine, whatever the response."""
    flat, model = fit.optimum.flat, fit.problem.error_model
    for t, term in enumerate(fit.recipe.random):
        if t in flat:
            yield _flat(term, fit.basis.random[t], flat[t])
    if model is not None and len(flat.get(RESIDUAL, ())) > model.unseen:
        yield f"The data determine only part of {model.text}. Other values fit as well, so some mean nothing alone."


def notes(fit: Fitted) -> Iterator[str]:
    """All the notes of the summary, with the doubts first."""
    yield from doubts(fit)
    yield from fit.design.notes
    if dropped := fit.dropped:
        yield f"Dropped from the fixed effects, being empty or collinear with earlier columns: {some(dropped, 20)}."
    for t, term in enumerate(fit.recipe.random):
        if t not in fit.optimum.flat and (fixed := _constant_slopes(fit, t)):
            yield (
                f"In {term.text}, no level has a slope of its own on {some(fixed)}, which is constant within each. The "
                "term only lets the levels' variance change with it, so its variances mean nothing alone."
            )
        if fit.ranks[t] < len(term.names):
            yield _singular(term, fit.covs[t], fit.ranks[t])
    yield from _error_notes(fit)
    yield from _test_notes(fit)


def _test_notes(fit: Fitted) -> Iterator[str]:
    corrected = corrected_rows(fit, fit.basis.fixed[fit.basis.kept])
    if corrected.any():
        names = [name for name, flag in zip(fit.names, corrected, strict=True) if flag]
        yield (
            f"The groups are too few for Satterthwaite's test of {some(names)}, so the table has Kenward-Roger's "
            f"standard error{'' if fit.reml else ', from the REML variances,'} and lowered df there. "
            "bse holds the uncorrected standard errors."
        )
    if fit.singular_terms and not corrected.all():
        yield "Satterthwaite's df take a variance of zero, or a correlation of ±1, as known, which raises them."


def _constant_slopes(fit: Fitted, t: int) -> list[str]:
    """The slopes that never vary within a level. With three or more values the likelihood is not flat in them."""
    term, layout = fit.recipe.random[t], fit.layout
    if term.structure != "us" or term.names[0] != "Intercept" or len(term.names) == 1 or term.factor in layout.related:
        return []
    own = fit.criterion.products.own[term.factor][layout.columns[t], layout.columns[t]]  # (k, k, m)
    within = (own[1:, 1:] - own[1:, :1] * own[:1, 1:] / own[0, 0]).sum(2)
    spreads, directions = np.linalg.eigh(within)
    shares = np.abs(fit.basis.random[t][1:, 1:] @ directions[:, spreads < 1e-12 * fit.design.nobs]).sum(1)
    sizes = np.linalg.norm(fit.basis.random[t][1:], axis=1)
    return [name for name, share, size in zip(term.names[1:], shares, sizes, strict=True) if share > 1e-6 * size]


def _singular(term: RandomTerm, cov: Floats, rank: int) -> str:
    zero = [name for name, variance in zip(term.names, cov.diagonal(), strict=True) if variance == 0]
    if not rank:
        subject = f"variances of {term.text} are" if len(zero) > 1 else f"variance of {term.text} is"
        cause = f"the {subject} estimated as zero"
    elif len(zero) + rank == len(cov):
        cause = f"in {term.text}, the variance of {' and of '.join(zero)} is estimated as zero"
    else:
        cause = f"the covariance of {term.text} has rank {rank}, not {len(cov)}"
        cause += ", so the correlation is ±1" if len(cov) == 2 else ""
    return f"The fit is singular: {cause}."


def _flat(term: RandomTerm, change: Floats, directions: Floats) -> str:
    size = np.linalg.norm(change, axis=1)
    scaled = change / np.where(size > 0, size, 1)[:, None]
    moved = np.abs(scaled @ directions @ scaled.T).max(0) > 1e-6 * np.abs(directions).max()
    moved |= (size == 0) | (size == 0)[:, None]
    entries = [
        f"the variance of {term.names[i]}" if i == j else f"the covariance of {term.names[j]} with {term.names[i]}"
        for i, j in zip(*np.nonzero(np.tril(moved)), strict=True)
    ]
    listed = "; ".join(entries[:6]) + (f"; and {len(entries) - 6} more" if len(entries) > 6 else "")
    return (
        f"The data determine only part of {term.text}, as when a slope is on something constant within each level. "
        f"Other values fit equally well, so these mean nothing alone: {listed}."
    )


def _error_notes(fit: Fitted) -> Iterator[str]:
    model = fit.problem.error_model
    if model is None:
        return
    if fit.singular_errors:
        bound = model.errors.at_bound(fit.psi).any()
        cause = "a correlation is at its bound" if bound else "the variance of some rows is estimated as zero"
        yield f"The fit is singular: under {model.text}, {cause}."
    if model.unseen:
        assert model.repeats is not None
        yield (
            f"No level of {model.repeats.group_name} has both of some pairs of times or lags, so {model.unseen} of the "
            f"correlations of {model.repeats.text} cannot be estimated. They are left out, also of AIC's count."
        )
    if model.residual is not None and model.residual.name == "sp_exp":
        pairs = zip(model.errors.correlations(fit.psi), model.errors.pattern.keys, strict=True)
        if any(family.at(r, keys[keys > 0]).max() < 1e-4 for (family, r), keys in pairs):
            yield "The residuals show no positive correlation: any range as short as the one shown fits equally well."
    if model.variance is not None:
        recipe = model.variance.recipe
        if len(model.kept) < len(recipe.x_names) - 1:
            yield "Some columns of variance= are left out, since the others or residual= already give their variances."
        if model.centres.any() or (fit.recipe.random and model.residual is None):
            base = "mean" if model.centred else "zero"
            terms = [term for term in recipe.terms if term.variables]
            places = [f"the {base if term.numeric else 'reference level'} of {term.name}" for term in terms]
            yield f"The residual SD is that at {' and '.join(places)}."
    if fit.recipe.random and model.repeats is not None and (model.by_time or model.repeats.call.outer):
        places = [*model.repeats.call.outer, *([model.repeats.time_name] * model.by_time)]
        yield f"The residual variance among the random effects is that of the first {' and '.join(places)}."
