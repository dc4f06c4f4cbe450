"""Repeated measures with no random terms, from sums over the groups that share a pattern of times.

Once the sums are made, the criterion and its derivatives cost the same for any number of groups.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmix.arrays import Floats, Ints, Rows
from linmix.covariance.residual import Errors
from linmix.covariance.series import Series, rank_rows
from linmix.engine.correlated import Correlated
from linmix.engine.factor import Factor
from linmix.engine.products import Border, Products
from linmix.engine.state import State
from linmix.linalg.dense import inverse_root, log_diagonal

MOST_TIMES = 24


class Visits:
    """The groups laid on a grid of K times, sorted by their arm and by which of the times they have."""

    def __init__(self, series: Series, weights: Floats | None) -> None:
        self.size = size = series.width
        self._roots = 1.0 if weights is None else np.sqrt(weights)
        seen = np.zeros((len(series.sizes), size + 1), dtype=np.intp)
        seen[series.groups, series.times], seen[series.groups, size] = 1, series.arms
        ranked, heads = rank_rows(seen @ 2 ** np.arange(size + 1)[:, None])
        self._places, self._ends = ranked.argsort()[series.groups] * size + series.times, np.r_[heads, len(ranked)]
        patterns = seen[ranked[heads]]
        self.counts, self.arms = np.diff(self._ends), patterns[:, size]  # (patterns,)
        self.mask = 1.0 * patterns[:, :size, None] * patterns[:, None, :size]  # (patterns, K, K)
        self.filler = np.eye(size) * (1 - self.mask)  # a missed time is an independent one, with no data
        self.by_arm = 1.0 * (np.arange(len(series.families))[:, None] == self.arms)

    def spread(self, values: Floats) -> list[Floats]:
        """Per pattern, (..., groups, K · c): weighted `values` (..., n, c), with zeros at the missed times."""
        grid = np.zeros((*values.shape[:-2], self._ends[-1] * self.size, values.shape[-1]))
        grid[..., self._places, :] = values * np.reshape(self._roots, (-1, 1))
        grid = grid.reshape(*values.shape[:-2], self._ends[-1], -1)
        return [grid[..., start:stop, :] for start, stop in zip(self._ends[:-1], self._ends[1:], strict=True)]


class VisitState(State):
    """A state that keeps R⁻¹ for each pattern, (B, patterns, K, K), and what else its derivatives need."""

    inverse: Floats
    psi: Floats
    matrices: Floats  # (B, arms, K, K): R among all of an arm's times
    sds: Floats  # (B, arms, K)
    sums: Floats  # (B, U, p + 1): its responses' part of the sums
    jacobian: Floats | None = None


@dataclass(frozen=True, kw_only=True)
class Repeated(Correlated):
    """With U = patterns × K × K, the sums are Σ wᵢwⱼᵀ over a pattern's groups, at each pair of times i and j."""

    visits: Visits
    fixed_sums: Floats  # (U, p, p): those of Q with Q

    @cached_property
    def _response_sums(self) -> Floats:
        """(responses, U, p + 1): those of e with W."""
        visits, count = self.visits, len(self.left)
        fixed, left = visits.spread(self.sample.Q.T), visits.spread(self.left[..., None])
        with_fixed = np.stack([e.mT @ Q for e, Q in zip(left, fixed, strict=True)], axis=1)
        with_itself = np.stack([e.mT @ e for e in left], axis=1).reshape(count, -1, 1)
        return np.concatenate([with_fixed.reshape(count, visits.mask.size, self.products.p), with_itself], axis=2)

    @cached_property
    def numbers(self) -> int:
        columns, square = self.products.p + 1, self.visits.size**2
        return self.visits.mask.size * columns + columns * columns + len(self.visits.by_arm) * square * self.count

    @cached_property
    def work(self) -> float:
        return 4.0 * self.fixed_sums.size + 100 * self.numbers

    def at(self, phi: Floats, members: Ints | slice = slice(None), scale: Floats | None = None) -> State:
        visits, count, p, size = self.visits, len(phi), self.products.p, self.visits.size
        matrices = np.zeros((count, len(visits.by_arm), size, size))
        for arm, (family, r) in enumerate(self.errors.correlations(phi)):
            matrices[:, arm, : family.size, : family.size] = family.matrix(r)
        sds = np.exp(self.errors.log_variances(phi) / 2).reshape(count, -1, size)
        matrices *= sds[..., None] * sds[..., None, :]
        roots = inverse_root((matrices[:, visits.arms] * visits.mask + visits.filler).reshape(-1, size, size))
        logdet = self.products.logdet - 2 * log_diagonal(roots).sum(1).reshape(count, -1) @ visits.counts
        inverse = (roots.mT @ roots).reshape(count, *visits.mask.shape) * visits.mask
        flat, sums = inverse.reshape(count, -1), self._chosen(self._response_sums, members)
        gram = np.empty((count, p + 1, p + 1))
        gram[:, :p, :p] = (flat @ self.fixed_sums.reshape(flat.shape[1], p * p)).reshape(count, p, p)
        gram[:, p] = gram[:, :, p] = (flat[:, None] @ sums)[:, 0]
        given = self.products.border[members]
        border = Border(gram, gram[..., :0], given.level, given.effects)
        state = VisitState(self._own(logdet), Factor(self.system, []), border, self.reml, self._scale(scale))
        state.inverse, state.psi, state.matrices, state.sds, state.sums = inverse, phi, matrices, sds, sums
        return state

    def _jacobian(self, state: VisitState) -> Floats:
        """(B, P, arms, K, K): the derivatives of `matrices`."""
        if state.jacobian is None:
            errors, psi, sds = self.errors, state.psi, state.sds
            state.jacobian = found = np.zeros((*psi.shape, *state.matrices.shape[1:]))
            for arm, ((family, r), span) in enumerate(zip(errors.correlations(psi), errors.spans, strict=True)):
                k = family.size
                found[:, span, arm, :k, :k] = family.slopes(r, family.grid).reshape(len(psi), family.count, k, k)
            found[:, : errors.angles] *= errors.sine.slope(psi[:, : errors.angles])[..., None, None, None]
            found[:, : errors.angles] *= (sds[..., None] * sds[..., None, :])[:, None]
            halves = errors.columns.reshape(-1, *sds.shape[1:], 1) / 2
            found[:, errors.angles :] = (halves + halves.mT) * state.matrices[:, None]
        return state.jacobian

    def _contract(self, state: VisitState, slopes: Floats) -> Floats:
        """(B, P, c): the derivatives by ψ, from `slopes` (B, patterns, K, K, c) by each pattern's R."""
        by_arm = self.visits.by_arm @ slopes.reshape(*slopes.shape[:2], -1)
        jacobian = self._jacobian(state).reshape(*state.psi.shape, -1)
        return jacobian @ by_arm.reshape(len(slopes), jacobian.shape[2], -1)

    def _outer(self, state: VisitState, mix: Floats) -> Floats:
        """(B, patterns, K, K): R⁻¹ (Σ vvᵀ) R⁻¹, over the groups and the combinations v = `mix` (B, c, p + 1) of W."""
        form = mix.mT @ mix
        form[:, -1, :-1] *= 2
        found = form[:, :-1, :-1].reshape(len(mix), -1) @ self.fixed_sums.reshape(len(self.fixed_sums), -1).T
        found = (found + (state.sums @ form[:, -1, :, None])[..., 0]).reshape(state.inverse.shape)
        return state.inverse @ (found + found.mT) @ state.inverse / 2

    def _error_gradient(self, state: State) -> Floats:
        assert isinstance(state, VisitState)
        expected = self.visits.counts[:, None, None] * state.inverse
        return self._contract(state, expected - self._outer(state, state.blend[:, 0 if self.reml else -1 :]))[..., 0]

    def information(self, directions: Sequence[Floats], state: State) -> tuple[Floats, Floats]:
        assert isinstance(state, VisitState)
        inverse, residual, size = state.inverse, state.blend[:, -1:], self.visits.size
        count, patterns, square = len(inverse), inverse.shape[1], size * size
        outer, jacobian = self._outer(state, residual), self._jacobian(state).swapaxes(1, 2)
        # Σ over an arm's patterns of tr(Rᵢ R⁻¹ Rⱼ outer), through the Kronecker product of the two.
        left = inverse.reshape(count, 1, patterns, square) * self.visits.by_arm[:, :, None]
        kron = (left.mT @ outer.reshape(count, 1, patterns, square)).reshape(count, -1, *[size] * 4).swapaxes(3, 4)
        jacobian = jacobian.reshape(*jacobian.shape[:3], square)
        among = (jacobian @ kron.reshape(count, -1, square, square) @ jacobian.mT).sum(1)
        # Σ of the residual at time i times Q at time j, between two R⁻¹.
        mixed = (residual[:, 0, :-1] @ self.fixed_sums).swapaxes(0, 1) + residual[..., -1:] * state.sums[..., :-1]
        mixed = (inverse @ mixed.reshape(count, patterns, size, -1)).reshape(*inverse.shape, self.products.p)
        fixed = self._contract(state, inverse[:, :, None] @ mixed) @ state.cov_root.mT
        return among - fixed @ fixed.mT, self._contract(state, outer)[..., 0]


def with_errors(products: Products, known_scale: float | None, rows: Rows, errors: Errors) -> Correlated:
    """The criterion of a model whose errors have parameters: from sums where they are few, and otherwise from rows."""
    found, series, p = Correlated.on_rows(products, known_scale, rows, errors), errors.series, products.p
    if found.spans or series is None or errors.cells is not series.cells or series.width > MOST_TIMES:
        return found
    visits = Visits(series, errors.weights)
    if visits.mask.size * (p + 1) > min(8 * len(rows.y) + 2e4, 2e7 / (p + 1)):
        return found
    sums = np.stack([part.T @ part for part in visits.spread(found.sample.Q.T)])
    sums = sums.reshape(len(sums), visits.size, p, visits.size, p).swapaxes(2, 3).reshape(visits.mask.size, p, p)
    plain = products, found.system, found.reml, known_scale
    return Repeated(*plain, errors=errors, sample=found.sample, left=found.left, visits=visits, fixed_sums=sums)
