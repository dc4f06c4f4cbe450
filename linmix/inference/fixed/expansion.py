"""How the fixed effects' covariance depends on the variances: what Kenward and Roger's formulas need of a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.correlated import Correlated, RowState
from linmix.inference.sensitivity import CHEAP, difference_step, inverse_curvature, sensitivity
from linmix.inference.simulation.batch import Fits
from linmix.linalg.roots import matrix_roots
from linmix.linalg.threads import one_thread


class VarianceErrors(NamedTuple):
    """The sampling error of the variances, as independent errors of one SD along D directions."""

    directions: list[Floats]  # per term, (B, D, k, k): the change of its covariance
    moves: Floats  # (B, errors, D + 1): each error as multiples of the directions, and last of V itself


@one_thread()
def expansion(fits: Fits, errors: VarianceErrors) -> tuple[Floats, Floats]:
    """The derivatives Pᵢ, (B, parameters, p, p), and the bias of the covariance, Σᵢ (Qᵢ − PᵢPᵢ), (B, p, p).

    The coefficients are those of `State.cov_root`, whose covariance is I. The parameters θ are the variances'
    `errors`. With Vᵢ = ∂V/∂θᵢ, Pᵢ = XᵀV⁻¹VᵢV⁻¹X and Qᵢ = XᵀV⁻¹VᵢV⁻¹VᵢV⁻¹X.
    """
    criterion, count, p = fits.criterion, len(fits.phi), fits.like.p
    state = criterion.row_state(fits.phi, fits.members) if isinstance(criterion, Correlated) else fits.state
    directions, moves = errors
    layout, scores = fits.like.layout, state.scores[:, :p]
    derivatives, bias = np.empty((count, moves.shape[1], p, p)), np.zeros((count, p, p))
    for derivative, move in zip(derivatives.swapaxes(0, 1), moves.swapaxes(0, 1), strict=True):
        moved = np.zeros(scores.shape)  # GᵢZᵀV⁻¹X, where Gᵢ is the change of the random effects' covariance
        for term, columns, each in zip(layout.terms, layout.columns, directions, strict=True):
            change = np.einsum("bi,bikl->bkl", move[:, :-1], each)[:, None]
            layout.part(moved, term.factor)[:, :, columns] = change @ layout.relate(scores, term.factor)[:, :, columns]
        if isinstance(state, RowState):
            rows = state.R.along(move[:, -1 - _residual_count(fits) : -1], state.solved_scores[:, :p])
            square, _, overlaps = state.against(rows + state.sample.z_times(moved))
            derivative[...] = overlaps[..., :p]
        else:
            derivative[...], square = moved @ scores.mT, moved @ state.factor.project(moved).mT
        bias += square - derivative @ derivative
        derivative += move[:, -1, None, None] * np.eye(p)  # V itself has P = I, and adds nothing to the bias
    return derivatives, (bias + bias.mT) / 2


def _residual_count(fits: Fits) -> int:
    """How many parameters `residual=` and `variance=` have. They are the last."""
    return fits.criterion.errors.count if isinstance(fits.criterion, Correlated) else 0


def _among_all(own: Sequence[Floats], fits: Fits) -> list[Floats]:
    """Per term, (B, D, k, k): its `own` directions, with zeros for the other terms' and the residual parameters'."""
    ends = np.cumsum([each.shape[1] for each in own])
    padded = [np.zeros((len(each), ends[-1] + _residual_count(fits), *each.shape[2:])) for each in own]
    for whole, each, end in zip(padded, own, ends, strict=True):
        whole[:, end - each.shape[1] : end] = each
    return padded


def level_count_errors(fits: Fits, variance: float) -> VarianceErrors:
    """Were each term's covariance `variance` times I, and a Wishart matrix on its levels less the fixed effects."""
    layout = fits.like.layout
    df = [max(layout.levels[term.factor] - fits.like.p, 1) for term in layout.terms]
    own = [term.structure.span()[None] * variance * (2 / nu) ** 0.5 for term, nu in zip(layout.terms, df, strict=True)]
    size = sum(each.shape[1] for each in own)
    return VarianceErrors(_among_all(own, fits), np.eye(size, size + 1)[None])


def observed_errors(fits: Fits) -> VarianceErrors:
    """By the observed information, with the parameters φ as the directions."""
    criterion, phi = fits.criterion, fits.phi
    log_scale = sensitivity(criterion, phi, fits.members, fits.state, lambda state: [np.log(state.scale)])
    moves = np.zeros((len(phi), criterion.count + 1, criterion.count + 1))
    moves[:, :-1, :-1], moves[:, :-1, -1] = log_scale.moves, log_scale.changes[0]
    moves[:, -1, -1] = (2 / log_scale.df) ** 0.5
    return VarianceErrors(_among_all(criterion.directions(phi), fits), moves)


@one_thread()
def expected_errors(fits: Fits) -> VarianceErrors:
    """By the expected information."""
    criterion, layout, own, rising, falling = fits.criterion, fits.like.layout, [], [], []
    traces = layout.split_terms(fits.state.traces)
    for term, tangents, trace in zip(layout.terms, criterion.directions(fits.phi), traces, strict=True):
        # Between two of these roots, a change of the term's covariance is about its size in standard errors.
        root, inverse = matrix_roots(trace[:, None] / layout.levels[term.factor] ** 0.5)
        span = term.structure.span()  # unlike the tangents, it keeps every direction at a singular fit
        scaled = root @ (span if len(span) == term.structure.count else tangents) @ root
        flat = scaled.reshape(*scaled.shape[:2], -1)
        lengths = np.linalg.norm(flat, axis=2, keepdims=True)
        _, sizes, rows = np.linalg.svd(flat / np.where(lengths > 0, lengths, 1), full_matrices=False)
        # A singular covariance can only grow, so each direction is split into two that are positive semi-definite.
        values, vectors = np.linalg.eigh((rows * (sizes > 1e-13)[..., None]).reshape(scaled.shape))
        vectors = inverse @ vectors
        rising.append((vectors * np.maximum(values, 0)[:, :, None]) @ vectors.mT)
        falling.append((vectors * np.maximum(-values, 0)[:, :, None]) @ vectors.mT)
        own.append(rising[-1] - falling[-1])
    directions = _among_all(own, fits)
    parts = [np.hstack(pair) for pair in zip(_among_all(rising, fits), _among_all(falling, fits), strict=True)]
    units = np.ones(criterion.count + 1)  # about a standard error of each direction, and of V
    units[-1] = fits.state.df**-0.5
    if isinstance(criterion, Correlated):
        units[:-1][criterion.tail] = 1 / np.linalg.norm(criterion.errors.columns, axis=1)
    return VarianceErrors(directions, inverse_curvature(_information(fits, directions, parts, units)) * units)


def _information(fits: Fits, directions: Sequence[Floats], parts: Sequence[Floats], units: Floats) -> Floats:
    """(B, D + 1, D + 1): tr(PVᵢPVⱼ), where P is the REML projection and Vᵢ is `units` of a direction, or of V.

    It is minus the derivative of tr(PVᵢ) as P moves along Vⱼ, which is differenced along the directions' rising and
    falling `parts`, (B, 2D, k, k) for each term.
    """
    criterion, (count, size) = fits.criterion, fits.phi.shape
    tail, covs = slice(size - _residual_count(fits), size), criterion.term_covs(fits.phi)
    residual_steps = (np.eye(2 * size, size) * units[:-1])[:, tail]
    step = difference_step(fits.state)

    def of_terms(gradients: list[Floats], fit: Ints) -> Floats:
        pairs = zip(directions, fits.like.layout.split_terms(gradients), strict=True)
        return sum((np.einsum("bikl,bkl->bi", each[fit], by_cov) for each, by_cov in pairs), np.zeros((len(fit), size)))

    def traces(lengths: Floats, places: Ints) -> list[Floats]:
        """tr(PVᵢ) after steps of some `lengths`. Each of the `places` numbers a fit and one of its parts."""
        fit, part = np.divmod(places, 2 * size)
        moved = [cov[fit] + lengths[:, None, None] * each[fit, part] for cov, each in zip(covs, parts, strict=True)]
        if not isinstance(criterion, Correlated):
            return [of_terms(criterion.state(moved, criterion.products.border[fits.members[fit]]).logdet_slopes(), fit)]
        errors, change = criterion.errors, lengths[:, None] * residual_steps[part]
        state = criterion.state_under(moved, errors.at(fits.phi[fit, tail] + change), fits.members[fit])
        values = of_terms(state.logdet_slopes(), fit)
        diagonal = 1 - state.entry_slopes(slice(-1)) * state.R.entries  # of PR
        values[:, tail] = diagonal * np.exp(-change @ errors.columns) @ errors.columns.T * units[tail]
        return [values]

    if isinstance(criterion, Correlated):
        (here,) = criterion.map(traces, np.zeros(count), 2 * size * np.arange(count))
    else:
        here = of_terms(fits.state.logdet_slopes(), np.arange(count))
    used = np.flatnonzero(sum(each.any((2, 3)) for each in parts) + np.tile(residual_steps.any(1), (count, 1)))
    fit, falls = used // (2 * size), np.zeros((count * 2 * size, size))
    # One-sided differences, of second order where that costs little or the step is long.
    stencil = {1: 2.0, 2: -0.5} if criterion.work < CHEAP or step.max() > 1e-3 else {1: 1.0}
    if len(used):
        (there,) = criterion.map(traces, np.outer(list(stencil), step[fit]).ravel(), np.tile(used, len(stencil)))
        changes = there.reshape(-1, len(used), size) - here[fit]
        falls[used] = -np.tensordot(list(stencil.values()), changes, 1) / step[fit, None]
    information = np.zeros((count, size + 1, size + 1))
    information[:, :-1, :-1] = np.subtract(*falls.reshape(count, 2, size, size).swapaxes(0, 1))
    if criterion.known_scale is None:
        information[:, -1] = information[:, :, -1] = np.c_[here * units[-1], np.ones(count)]
    return information
