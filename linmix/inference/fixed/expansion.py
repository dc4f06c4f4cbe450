"""How the fixed effects' covariance depends on the variances: what Kenward and Roger's formulas need of a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.correlated import Correlated, RowState
from linmix.engine.state import State
from linmix.inference.fitted import Fitted
from linmix.inference.sensitivity import CHEAP, difference_step, inverse_curvature, sensitivity
from linmix.linalg.roots import matrix_roots
from linmix.linalg.threads import one_thread


class Expansion(NamedTuple):
    """In coefficients with the covariance I, and in parameters θ that are independent with a variance of one.

    With X for those coefficients and Vᵢ = ∂V/∂θᵢ, Pᵢ = XᵀV⁻¹VᵢV⁻¹X and Qᵢ = XᵀV⁻¹VᵢV⁻¹VᵢV⁻¹X.
    """

    slopes: Floats  # (parameters, p, p): the Pᵢ
    inflation: Floats  # (p, p): Σᵢ (Qᵢ − PᵢPᵢ)


@one_thread()
def expansion(fit: Fitted) -> Expansion:
    """The coefficients are those of `State.cov_root`."""
    criterion, p = fit.criterion, fit.p
    state = criterion.row_state(fit.optimum.phi) if isinstance(criterion, Correlated) else fit.state
    if fit.problem.residual is None:
        directions = _directions(fit)
        moves = _moves(fit, directions)
    else:
        directions, moves = _observed(fit)
    scores = state.scores[0, :p]
    slopes, inflation = np.empty((len(moves), p, p)), np.zeros((p, p))
    for slope, move in zip(slopes, moves, strict=True):
        changes = [np.tensordot(move[:-1], each, 1)[None, None] for each in directions]
        moved = state.along(changes, scores).sum(1)
        if isinstance(state, RowState):
            rows = state.R.along(move[None, -1 - fit.psi.size : -1], state.solved_scores[:, :p])
            among, _, overlaps = state.against(rows + state.sample.z_times(moved[None]))
            slope[...], square = overlaps[0, :, :p], among[0]
        else:
            slope[...], square = moved @ scores.T, moved @ state.factor.project(moved[None])[0].T
        inflation += square - slope @ slope
        slope += move[-1] * np.eye(p)  # V itself has P = I, and adds nothing to the inflation
    return Expansion(slopes, (inflation + inflation.T) / 2)


def _observed(fit: Fitted) -> tuple[list[Floats], Floats]:
    """As `_directions` and `_moves`, along the parameters φ and by observed information."""
    criterion, phi = fit.criterion, fit.optimum.phi
    found = sensitivity(*fit.as_batch, lambda state: [np.log(state.scale)])
    moves = np.zeros((criterion.count + 1,) * 2)
    moves[:-1, :-1], moves[:-1, -1], moves[-1, -1] = found.moves[0], found.changes[0][0], (2 / found.df) ** 0.5
    return _apart([each[0] for each in criterion.directions(phi)], fit.psi.size), moves


def _apart(own: Sequence[Floats], further: int) -> list[Floats]:
    """Each term's `own` directions among those of all, with zeros for the others' and for some `further` ones."""
    ends = np.cumsum([len(each) for each in own])
    return [
        np.pad(each, [(end - len(each), ends[-1] - end + further), (0, 0), (0, 0)])
        for each, end in zip(own, ends, strict=True)
    ]


def _metrics(fit: Fitted) -> list[tuple[Floats, Floats]]:
    """Per term, (k, k): the matrix that brings a change of Σ to about its size in standard errors, and the inverse."""
    layout = fit.layout
    pairs = zip(layout.terms, layout.split_terms(fit.state.traces), strict=True)
    return [matrix_roots(trace[0] / layout.levels[term.factor] ** 0.5) for term, trace in pairs]


def _directions(fit: Fitted) -> list[Floats]:
    """Per term, (D, k, k): its part of D changes of the covariances, each about a standard error of one term.

    The last are for the parameters of `variance=`, and change no term.
    """
    own = []
    tangents = fit.criterion.directions(fit.optimum.phi)
    for term, tangent, (root, inverse) in zip(fit.layout.terms, tangents, _metrics(fit), strict=True):
        span = term.structure.span()
        # The span, unlike the tangents, keeps every direction at a singular fit.
        scaled = (root @ (span if len(span) == term.structure.count else tangent[0]) @ root).reshape(-1, root.size)
        lengths = np.linalg.norm(scaled, axis=1, keepdims=True)
        _, sizes, rows = np.linalg.svd(scaled / np.where(lengths > 0, lengths, 1), full_matrices=False)
        own.append(inverse @ rows[sizes > 1e-13].reshape(-1, *root.shape) @ inverse)
    return _apart(own, fit.psi.size)


def _moves(fit: Fitted, directions: Sequence[Floats]) -> Floats:
    """Independent errors of one SD, as rows of multiples of the `directions` and last of V, by expected information."""
    traces = _Traces(fit, directions)
    size, unit = len(traces.units), fit.state.df**-0.5  # of V
    information = np.zeros((size + 1, size + 1))
    information[:size, :size] = _second_traces(fit, directions, traces)
    if fit.problem.sigma is None:
        information[size] = information[:, size] = np.r_[traces.here * unit, 1]
    return inverse_curvature(information) * np.r_[traces.units, unit]


class _Traces:
    """tr(PVᵢ) for the fit's own Vᵢ, as P moves. Each Vᵢ is `units` of its direction, or of its parameter of R."""

    def __init__(self, fit: Fitted, directions: Sequence[Floats]) -> None:
        self._fit, self._directions, criterion = fit, directions, fit.criterion
        self.units = np.ones(len(directions[0]) if directions else fit.psi.size)
        self._tail = slice(len(self.units) - fit.psi.size, None)
        if isinstance(criterion, Correlated):
            self.units[self._tail] = 1 / np.linalg.norm(criterion.errors.columns, axis=1)
            self.here = self.at(criterion.term_covs(fit.optimum.phi), np.zeros((1, len(self.units))))[0]
        else:
            self.here = self._of_terms(fit.state)[0]

    def _of_terms(self, state: State) -> Floats:
        found = np.zeros((len(state.scale), len(self.units)))
        for each, slope in zip(self._directions, self._fit.layout.split_terms(state.logdet_slopes()), strict=True):
            found += np.einsum("ikl,bkl->bi", each, slope)
        return found

    def at(self, covs: Sequence[Floats], steps: Floats) -> Floats:
        """(B, D): at the terms' `covs`, and with R's parameters moved by their part of `steps` (B, D)."""
        criterion = self._fit.criterion
        if not isinstance(criterion, Correlated):
            return self._of_terms(criterion.state(covs, criterion.products.border))
        errors, change = criterion.errors, (steps * self.units)[:, self._tail]
        state = criterion.state_under(covs, errors.at(self._fit.psi + change))
        found, shares = self._of_terms(state), 1 - state.entry_slopes(slice(-1)) * state.R.entries  # the diagonal of PR
        found[:, self._tail] = shares * np.exp(-change @ errors.columns) @ errors.columns.T * self.units[self._tail]
        return found


def _second_traces(fit: Fitted, directions: Sequence[Floats], traces: _Traces) -> Floats:
    """(D, D): tr(PVᵢPVⱼ), which is minus the derivative of tr(PVᵢ) as P moves along Vⱼ.

    A singular Σ can only grow, so each direction is split into two that are positive semi-definite.
    """
    criterion, size = fit.criterion, len(traces.units)
    parts = []
    for each, (root, inverse) in zip(directions, _metrics(fit), strict=True):
        values, vectors = np.linalg.eigh(root @ each @ root)
        vectors = inverse @ vectors
        parts.append(np.concatenate([(vectors * np.maximum(s * values, 0)[:, None]) @ vectors.mT for s in (1, -1)]))
    steps = np.eye(2 * size, size) * (np.arange(size) >= size - fit.psi.size)
    used = np.flatnonzero(np.any([steps.any(1), *(part.any((1, 2)) for part in parts)], axis=0))
    step = float(difference_step(fit.state)[0])
    # One-sided differences, of second order where that costs little or the step is long.
    stencil = {1: 2.0, 2: -0.5} if criterion.work < CHEAP or step > 1e-3 else {1: 1.0}
    covs = criterion.term_covs(fit.optimum.phi)

    def at(lengths: Floats, which: Ints) -> list[Floats]:
        moved = [cov + lengths[:, None, None] * part[which] for cov, part in zip(covs, parts, strict=True)]
        return [traces.at(moved, lengths[:, None] * steps[which]) - traces.here]

    falls = np.zeros((2 * size, size))
    if len(used):
        (changes,) = criterion.map(at, step * np.repeat(list(stencil), len(used)), np.tile(used, len(stencil)))
        falls[used] = -np.tensordot(list(stencil.values()), changes.reshape(-1, len(used), size), 1) / step
    return falls[:size] - falls[size:]
