"""What the user should know about a fit, in plain sentences."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from linmix.arrays import Floats
from linmix.design import RandomTerm
from linmix.exceptions import some
from linmix.fitting.fit import Fit
from linmix.inference.family_notes import family_doubts, family_notes
from linmix.inference.fixed.few_groups import corrected_rows
from linmix.linalg.limits import RESIDUAL


def doubts(fit: Fit, is_robust: bool = False) -> Iterator[str]:
    """The notes that put some of the numbers in doubt. A call that hands the user a new fit also warns of them."""
    if not fit.converged:
        yield "The fit did not converge: these numbers may not be the optimum."
    if fit.batch.sigma_is_zero[0] and (model := fit.problem.residual_model) is not None:
        yield (
            f"The fit is singular: under {model.text}, the residual variance of some rows, or of a combination of "
            "them, is estimated as zero, and the figures shown are only near it."
        )
    elif fit.batch.sigma_is_zero[0]:
        yield "The fit is singular: the residual variance is estimated as zero, and the figure shown is only near it."
    yield from unidentified(fit)
    yield from family_doubts(fit, is_robust)


def confounded(fit: Fit) -> Iterator[str]:
    """The note on terms that trade variance with each other or with the residual, if there are any."""
    flat, model = fit.batch.flat, fit.problem.residual_model
    if flat.confounded:
        residual = "the residual variance" if model is None else model.text
        parts = [residual if t == RESIDUAL else fit.spec.random[t].text for t in flat.confounded]
        entries = [
            f"{entry} in {fit.spec.random[t].text}"
            for t in flat.confounded
            if t != RESIDUAL
            for entry in _unidentified_entries(fit, t)
        ]
        entries += [f"the matching part of {residual}"] * (RESIDUAL in flat.confounded)
        yield (
            f"The data cannot divide some variance between {' and '.join(parts)}. The fixed effects and their tests "
            f"stand, but other values fit equally well, so these mean nothing alone, nor do their bootstrap intervals "
            f"or the BLUPs, ICCs, conditional R² and predictions for groups that rest on them: {_listed(entries)}."
        )


def unidentified(fit: Fit) -> Iterator[str]:
    """The notes on variance parameters that the design does not determine, whatever the response."""
    flat, model = fit.batch.flat, fit.problem.residual_model
    yield from confounded(fit)
    for t in flat.terms:
        if t not in flat.confounded:
            yield (
                f"The data determine only part of {fit.spec.random[t].text}, as when a slope is on something "
                "constant within each level. Other values fit equally well, so these mean nothing alone: "
                f"{_listed(_unidentified_entries(fit, t))}."
            )
    if model is not None and flat.residual > model.unobserved and RESIDUAL not in flat.confounded:
        yield f"The data determine only part of {model.text}. Other values fit as well, so some mean nothing alone."


def notes(fit: Fit, ddf: str | None = None, robust: str | None = None) -> Iterator[str]:
    """All the notes of the summary, with the doubts first. `ddf` and `robust` name its tests."""
    yield from doubts(fit, robust is not None)
    yield from fit.design.notes
    if dropped := fit.problem.dropped:
        yield f"Dropped from the fixed effects, being empty or collinear with earlier columns: {some(dropped, 20)}."
    for t, term in enumerate(fit.spec.random):
        if t not in fit.batch.flat.terms and (fixed := _constant_slopes(fit, t)):
            yield (
                f"In {term.text}, no level has a slope of its own on {some(fixed)}, which is constant within each. The "
                "term only lets the levels' variance change with it, so its variances mean nothing alone."
            )
        if fit.batch.ranks[t][0] < fit.layout.terms[t].structure.full_rank:
            yield _singular_note(term, fit.covs[t], fit.batch.ranks[t][0])
    if fit.deviance_error:
        yield (
            f"The likelihood is an estimate, from the iterative solver: logLik has a standard error of "
            f"{np.format_float_positional(fit.deviance_error / 2, 2, fractional=False, trim='-')}."
        )
    yield from _residual_notes(fit)
    yield from family_notes(fit)
    if robust is None and ddf in (None, "satterthwaite"):
        yield from _test_notes(fit, is_default=ddf is None)


def _test_notes(fit: Fit, is_default: bool) -> Iterator[str]:
    corrected = corrected_rows(fit.problem, fit.basis.to_params) & is_default
    if corrected.any():
        names = [name for name, flag in zip(fit.names, corrected, strict=True) if flag]
        yield (
            f"The groups are too few for Satterthwaite's test of {some(names)}, so the table has Kenward-Roger's "
            f"standard error{'' if fit.reml else ', from the REML variances,'} and lowered df there. "
            "bse holds the uncorrected standard errors."
        )
    if fit.batch.has_singular_term[0] and not corrected.all():
        yield "Satterthwaite's df take a variance of zero, or a correlation of ±1, as known, which raises them."


def _constant_slopes(fit: Fit, t: int) -> list[str]:
    """The slopes that never vary within a level. With three or more values the likelihood is not flat in them."""
    term, layout = fit.spec.random[t], fit.layout
    if layout.terms[t].structure.invariance != "basis" or term.names[0] != "Intercept" or term.factor in layout.related:
        return []
    own = fit.problem.level_crossproducts(term.factor)[layout.columns[t], layout.columns[t]]  # (k, k, m)
    within = (own[1:, 1:] - own[1:, :1] * own[:1, 1:] / own[0, 0]).sum(2)
    spreads, directions = np.linalg.eigh(within)
    shares = np.abs(fit.basis.random[t][1:, 1:] @ directions[:, spreads < 1e-12 * fit.design.nobs]).sum(1)
    sizes = np.linalg.norm(fit.basis.random[t][1:], axis=1)
    return [name for name, share, size in zip(term.names[1:], shares, sizes, strict=True) if share > 1e-6 * size]


def _singular_note(term: RandomTerm, cov: Floats, rank: int) -> str:
    zero = [name for name, variance in zip(term.names, cov.diagonal(), strict=True) if variance == 0]
    if not rank:
        subject = f"variances of {term.text} are" if len(zero) > 1 else f"variance of {term.text} is"
        cause = f"the {subject} estimated as zero"
    elif len(zero) + rank == len(cov):
        cause = f"in {term.text}, the variance of {' and of '.join(zero)} is estimated as zero"
    else:
        cause = f"the covariance of {term.text} has rank {rank}, not {term.rank or len(cov)}"
        cause += ", so the correlation is ±1" if len(cov) == 2 else ""
    return f"The fit is singular: {cause}."


def _unidentified_entries(fit: Fit, t: int) -> list[str]:
    """The variances and covariances of a term that can change without changing the likelihood."""
    term, change, directions = fit.spec.random[t], fit.basis.random[t], fit.batch.flat.terms[t]
    size = np.linalg.norm(change, axis=1)
    scaled = change / np.where(size > 0, size, 1)[:, None]
    moved = np.abs(scaled @ directions @ scaled.T).max(0) > 1e-6 * np.abs(directions).max()
    moved |= (size == 0) | (size == 0)[:, None]
    return [
        f"the variance of {term.names[i]}" if i == j else f"the covariance of {term.names[j]} with {term.names[i]}"
        for i, j in zip(*np.nonzero(np.tril(moved)), strict=True)
    ]


def _listed(entries: list[str]) -> str:
    return "; ".join(entries[:6]) + (f"; and {len(entries) - 6} more" if len(entries) > 6 else "")


def _residual_notes(fit: Fit) -> Iterator[str]:
    model, parameters = fit.problem.residual_model, fit.problem.residual_parameters
    if model is None or parameters is None:
        return
    if fit.batch.has_singular_residual[0] and not fit.batch.sigma_is_zero[0]:
        bound = model.structure.at_bound(fit.batch.psi).any()
        cause = "a correlation is at its bound" if bound else "the variance of some rows is estimated as zero"
        yield f"The fit is singular: under {model.text}, {cause}."
    if model.unobserved:
        assert model.repeats is not None
        yield (
            f"No level of {model.repeats.group_name} has both of some pairs of times or lags, so {model.unobserved} "
            f"of the correlations of {model.repeats.text} cannot be estimated. They are left out, also of AIC's count."
        )
    if model.residual is not None and model.residual.call.form.correlation.low_is_independence:
        pairs = zip(model.structure.correlations(fit.batch.psi), model.structure.pattern.keys, strict=True)
        if any(structure.correlations(r, keys[keys > 0]).max() < 1e-4 for (structure, r), keys in pairs):
            yield "The residuals show no positive correlation: any range as short as the one shown fits equally well."
    if model.variance is not None:
        spec = model.variance.spec
        if len(model.kept) < len(spec.x_names) - 1:
            yield "Some columns of variance= are left out, since the others or residual= already give their variances."
        if parameters.has_coefficients and (model.centres.any() or model.residual is None):
            base = "mean" if model.centred else "zero"
            terms = [term for term in spec.terms if term.variables]
            places = [f"the {base if term.numeric else 'reference level'} of {term.name}" for term in terms]
            yield f"The residual SD is that at {' and '.join(places)}."
