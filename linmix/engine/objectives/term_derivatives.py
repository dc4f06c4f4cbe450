"""From derivatives by the random terms' covariances Σ to derivatives by their parameters φ, for any objective."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from linmix.arrays import Floats
from linmix.covariance.parameters import CovarianceParameters
from linmix.engine.layout import RandomLayout
from linmix.engine.objectives.protocols import QuadraticModel
from linmix.linalg.tiny import matmul


def term_gradients(jacobians: Sequence[Floats], by_cov: Sequence[Floats]) -> list[Floats]:
    """Per term, (B, Pₜ): the gradient by its parameters, from that by its Σ."""
    return [np.einsum("bikl,bkl->bi", *pair) for pair in zip(jacobians, by_cov, strict=True)]


def changes_times(layout: RandomLayout, directions: Sequence[Floats], vectors: Floats) -> Floats:
    """(B, P, q): Gᵢ @ `vectors` (B, q), where each Gᵢ changes one term's Σ by one of its `directions`.

    Those are per term, (B, Pₜ, k, k).
    """
    count, start = sum(each.shape[1] for each in directions), 0
    changed = np.zeros_like(vectors[:, None], shape=(len(vectors), count, layout.size))
    for term, columns, each in zip(layout.terms, layout.columns, directions, strict=True):
        level_cov = layout.level_covs[term.factor]
        part = level_cov.root_times(level_cov.root_project(layout.part(vectors, term.factor)[:, None, columns]))
        layout.part(changed, term.factor)[:, start : start + each.shape[1], columns] = matmul(each, part)
        start += each.shape[1]
    return changed


def complete_terms(
    model: QuadraticModel,
    layout: RandomLayout,
    parameters: CovarianceParameters,
    phi: Floats,
    by_cov: Sequence[Floats],
    traces: Sequence[Floats],
) -> None:
    """Add the curvature of the terms' parametrisation to a model's Hessian, and fill in their units.

    `by_cov` is the gradient by each term's Σ, and `traces` are those of the `Factorization`.
    """
    for t, ((structure, span), trace) in enumerate(zip(parameters, layout.split_terms(traces), strict=True)):
        model.hessian[:, span, span] += structure.curvature(phi[:, span], by_cov[t])
        # A level's own estimate has the variance Σ + noise, which is about m / trace.
        noisy = layout.levels[layout.terms[t].factor] / np.abs(trace.diagonal(0, 1, 2))
        variances = structure.cov(phi[:, span]).diagonal(0, 1, 2)
        model.units[:, span] = structure.units(np.sqrt(variances + np.minimum(noisy, 1e3 * (1 + variances))))
