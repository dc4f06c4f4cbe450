"""How the fixed effects' covariance depends on the variances: what Kenward and Roger's formulas need of a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.errors import InputError
from linmix.inference.corrected import matrix_roots
from linmix.inference.fitted import Fitted
from linmix.inference.sensitivity import CHEAP, difference_step, inverse_curvature


class Expansion(NamedTuple):
    """In coefficients with the covariance I, and in parameters θ that are independent with a variance of one.

    With X for those coefficients and Vᵢ = ∂V/∂θᵢ, Pᵢ = XᵀV⁻¹VᵢV⁻¹X and Qᵢ = XᵀV⁻¹VᵢV⁻¹VᵢV⁻¹X.
    """

    slopes: Floats  # (parameters, p, p): the Pᵢ
    inflation: Floats  # (p, p): Σᵢ (Qᵢ − PᵢPᵢ)


def expansion(fit: Fitted) -> Expansion:
    """The coefficients are those of `State.cov_root`."""
    if not fit.problem.independent_errors:
        raise InputError("Kenward-Roger's method is not available with residual= or variance=.")
    state, p = fit.state, fit.p
    directions = _directions(fit)
    moves = _moves(fit, directions)
    scores = state.scores[0, :p]
    slopes, inflation = np.empty((len(moves), p, p)), np.zeros((p, p))
    for slope, move in zip(slopes, moves, strict=True):
        changes = [np.tensordot(move[:-1], each, 1)[None, None] for each in directions]
        moved = state.along(changes, scores).sum(1)
        slope[...] = moved @ scores.T
        inflation += moved @ state.factor.project(moved[None])[0].T - slope @ slope
        slope += move[-1] * np.eye(p)  # V itself has P = I, and adds nothing to the inflation
    return Expansion(slopes, (inflation + inflation.T) / 2)


def _metrics(fit: Fitted) -> list[tuple[Floats, Floats]]:
    """Per term, (k, k): the matrix that brings a change of Σ to about its size in standard errors, and the inverse."""
    layout = fit.layout
    pairs = zip(layout.terms, layout.split_terms(fit.state.traces), strict=True)
    return [matrix_roots(trace[0] / layout.levels[term.factor] ** 0.5) for term, trace in pairs]


def _directions(fit: Fitted) -> list[Floats]:
    """Per term, (D, k, k): its part of D changes of the covariances, each about a standard error of one term."""
    own = []
    tangents = fit.criterion.directions(fit.optimum.phi)
    for term, tangent, (root, inverse) in zip(fit.layout.terms, tangents, _metrics(fit), strict=True):
        span = term.structure.span()
        # The span, unlike the tangents, keeps every direction at a singular fit.
        scaled = (root @ (span if len(span) == term.structure.count else tangent[0]) @ root).reshape(-1, root.size)
        lengths = np.linalg.norm(scaled, axis=1, keepdims=True)
        _, sizes, rows = np.linalg.svd(scaled / np.where(lengths > 0, lengths, 1), full_matrices=False)
        own.append(inverse @ rows[sizes > 1e-13].reshape(-1, *root.shape) @ inverse)
    ends = np.cumsum([len(each) for each in own])
    return [
        np.pad(each, [(end - len(each), ends[-1] - end), (0, 0), (0, 0)]) for each, end in zip(own, ends, strict=True)
    ]


def _moves(fit: Fitted, directions: Sequence[Floats]) -> Floats:
    """Independent errors of one SD, as rows of multiples of the `directions` and last of V, by expected information."""
    state, size = fit.state, len(directions[0])
    traces = _along(directions, fit.layout.split_terms(state.logdet_slopes()))[0]
    information = np.zeros((size + 1, size + 1))
    information[:size, :size] = _second_traces(fit, directions, traces)
    unit = state.df**-0.5  # of V
    if fit.problem.sigma is None:
        information[size] = information[:, size] = np.r_[traces * unit, 1]
    return inverse_curvature(information) * np.r_[np.ones(size), unit]


def _along(directions: Sequence[Floats], slopes: Sequence[Floats]) -> Floats:
    """(B, D): derivatives along the `directions`, from those in each term's Σ, (B, k, k)."""
    return np.sum([np.einsum("ikl,bkl->bi", each, slope) for each, slope in zip(directions, slopes, strict=True)], 0)


def _second_traces(fit: Fitted, directions: Sequence[Floats], traces: Floats) -> Floats:
    """(D, D): tr(PVᵢPVⱼ), which is minus the derivative of `traces` = tr(PVᵢ) along Vⱼ.

    A singular Σ can only grow, so each direction is split into two that are positive semi-definite.
    """
    criterion, size = fit.criterion, len(traces)
    parts = []
    for each, (root, inverse) in zip(directions, _metrics(fit), strict=True):
        values, vectors = np.linalg.eigh(root @ each @ root)
        vectors = inverse @ vectors
        parts.append(np.concatenate([(vectors * np.maximum(s * values, 0)[:, None]) @ vectors.mT for s in (1, -1)]))
    used = np.flatnonzero(np.any([part.any((1, 2)) for part in parts], axis=0))
    step = float(difference_step(fit.state)[0])
    # One-sided differences, of second order where that costs little or the step is long.
    stencil = {1: 2.0, 2: -0.5} if criterion.work < CHEAP or step > 1e-3 else {1: 1.0}
    covs = criterion.term_covs(fit.optimum.phi)

    def at(lengths: Floats, which: Ints) -> list[Floats]:
        moved = [cov + lengths[:, None, None] * part[which] for cov, part in zip(covs, parts, strict=True)]
        slopes = criterion.state(moved, criterion.products.border).logdet_slopes()
        return [_along(directions, fit.layout.split_terms(slopes)) - traces]

    falls = np.zeros((2 * size, size))
    if len(used):
        (changes,) = criterion.map(at, step * np.repeat(list(stencil), len(used)), np.tile(used, len(stencil)))
        falls[used] = -np.tensordot(list(stencil.values()), changes.reshape(-1, len(used), size), 1) / step
    return falls[:size] - falls[size:]
