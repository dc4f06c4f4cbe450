"""What the user should know about a fit, in plain sentences."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from linmix.arrays import Floats
from linmix.design import RandomTerm
from linmix.design.columns import some
from linmix.inference.fitted import Fitted
from linmix.inference.residuals import error_notes


def notes(fit: Fitted) -> Iterator[str]:
    recipe, optimum = fit.recipe, fit.optimum
    if not optimum.converged:
        yield "The fit did not converge: these numbers may not be the optimum."
    yield from fit.design.notes
    kept = set(fit.names)
    if dropped := [name for name in recipe.x_names if name not in kept]:
        yield f"Dropped from the fixed effects, being empty or collinear with earlier columns: {some(dropped, 20)}."
    for t, term in enumerate(recipe.random):
        if t in optimum.flat:
            yield _flat(term, fit.basis.random[t], optimum.flat[t])
        elif fixed := _constant_slopes(fit, t):
            yield (
                f"In {term.text}, no level has a slope of its own on {some(fixed)}, which is constant within each. The "
                "term only lets the levels' variance change with it, so its variances mean nothing alone."
            )
        if fit.ranks[t] < len(term.names):
            yield _singular(term, fit.covs[t], fit.ranks[t])
    yield from error_notes(fit)
    if optimum.noiseless:
        yield "The fit is singular: the residual variance is estimated as zero, and the figure shown is only near it."


def _constant_slopes(fit: Fitted, t: int) -> list[str]:
    """The slopes that never vary within a level. With three or more values the likelihood is not flat in them."""
    term, layout = fit.recipe.random[t], fit.layout
    if term.structure != "us" or term.names[0] != "Intercept" or len(term.names) == 1 or term.factor in layout.related:
        return []
    own = fit.state.products.own[term.factor][layout.columns[t], layout.columns[t]]  # (k, k, m)
    within = (own[1:, 1:] - own[1:, :1] * own[:1, 1:] / own[0, 0]).sum(2)
    spreads, directions = np.linalg.eigh(within)
    shares = np.abs(fit.basis.random[t][1:, 1:] @ directions[:, spreads < 1e-12 * fit.design.nobs]).sum(1)
    sizes = np.linalg.norm(fit.basis.random[t][1:], axis=1)
    return [name for name, share, size in zip(term.names[1:], shares, sizes, strict=True) if share > 1e-6 * size]


def _singular(term: RandomTerm, cov: Floats, rank: int) -> str:
    zero = [name for name, variance in zip(term.names, cov.diagonal(), strict=True) if variance == 0]
    if not rank:
        cause = (
            f"the variance{'s' * (len(zero) > 1)} of {term.text} {'are' if len(zero) > 1 else 'is'} estimated as zero"
        )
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
