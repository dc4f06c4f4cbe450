"""A separable correlation on a grid, C = C₁ ⊗ C₂, at the cells that have a row. See docs/methods/structures.md.

On the whole grid the precision Q = C₁⁻¹ ⊗ C₂⁻¹ joins each cell to its eight neighbours. Among the observed cells (o) it
is Qₒₒ − Qₒₘ Qₘₘ⁻¹ Qₘₒ, so each hole, a connected set of missing cells (m), also joins all the cells on its rim.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints
from linmix.covariance.residual_correlation import PrecisionPattern
from linmix.linalg.blocks import sum_by
from linmix.linalg.dense import inverse_root, log_diagonal
from linmix.linalg.limits import RESIDUAL, reserve


class Holes(NamedTuple):
    """The h holes that have s missing cells and t cells on their rim. Where Q has no entry, its place is −1."""

    cells: Ints  # (h, s)
    within: Ints  # (h, s, s): the places of Qₘₘ among Q's entries
    to_rim: Ints  # (h, s, t): those of Qₘₒ
    pairs: Ints  # (h, t, t): the places of the rim's pairs among those of the pattern


class Grid:
    """What stays the same from one table of correlations to the next.

    Parameters
    ----------
    axes
        For each of the two directions, the pattern of the correlation along it, with all the grid's cells as its rows.
    observed
        (n,), ascending: the cell of each row.
    """

    def __init__(self, axes: tuple[PrecisionPattern, PrecisionPattern], size: int, observed: Ints) -> None:
        self.axes, self.size, self.observed, n = axes, size, observed, len(observed)
        # An entry of Q is a step along the first axis times a step along the second from where that one ends.
        (start, middle), (turn, end) = (np.arange(size)[axis.order][[axis.first, axis.second],] for axis in axes)
        self.factors = (_incidence(middle, size) @ _incidence(turn, size).T).nonzero()
        first, second = start[self.factors[0]], end[self.factors[1]]
        row = np.full(size, -1)
        row[observed] = np.arange(n)
        self.kept = np.flatnonzero((row[first] >= 0) & (row[second] >= 0))  # the entries of Qₒₒ
        entries = sparse.csr_array((np.arange(1, len(first) + 1), (first, second)), shape=(size, size))

        def places(left: Ints, right: Ints) -> Ints:
            left, right = np.broadcast_arrays(left[:, :, None], right[:, None])
            return np.reshape(entries[left.ravel(), right.ravel()] - 1, left.shape)

        holes = _holes(entries, row < 0)
        keys = [row[first[self.kept]] * n + row[second[self.kept]]]
        keys += [row[rim][:, :, None] * n + row[rim][:, None] for _, rim in holes]
        distinct = np.unique(np.concatenate([each.ravel() for each in keys]))
        self.first, self.second = np.divmod(distinct, n)
        self.kept_pairs, *pairs = (np.asarray(distinct.searchsorted(each)) for each in keys)
        self.holes = [
            Holes(cells, places(cells, cells), places(cells, rim), own)
            for (cells, rim), own in zip(holes, pairs, strict=True)
        ]
        self.mirror = distinct.searchsorted(self.second * n + self.first)  # where each pair's reverse stands


def _incidence(cells: Ints, size: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(cells)), (np.arange(len(cells)), cells)), shape=(len(cells), size))


def _holes(neighbours: sparse.csr_array, is_missing: Any) -> list[tuple[Ints, Ints]]:
    """For each shape of hole, the cells of those holes, (h, s), and of their rims, (h, t)."""
    from scipy.sparse.csgraph import connected_components

    missing, size = np.flatnonzero(is_missing), len(is_missing)
    if not len(missing):
        return []
    hole = connected_components(neighbours[missing][:, missing], directed=False)[1].astype(np.intp)
    inner, outer = neighbours[missing].nonzero()
    rim_hole, rim = np.divmod(np.unique((hole[inner] * size + outer)[~is_missing[outer]]), size)
    shapes = np.array([np.bincount(hole), np.bincount(rim_hole)])
    reserve(24.0 * np.square(shapes.sum(0)).sum(), [RESIDUAL])
    cells, starts = missing[hole.argsort(kind="stable")], shapes.cumsum(1) - shapes
    return [
        (cells[starts[0, alike, None] + np.arange(s)], rim[starts[1, alike, None] + np.arange(t)])
        for s, t in np.unique(shapes, axis=1).T
        for alike in [(shapes[0] == s) & (shapes[1] == t)]
    ]


@dataclass(frozen=True, eq=False)
class SeparableCorrelation:
    """A `ResidualCorrelation`. Both axes read the same table."""

    grid: Grid
    table: Floats

    @cached_property
    def _axes(self) -> list[Any]:
        return [axis.correlation(self.table) for axis in self.grid.axes]

    @cached_property
    def _factors(self) -> list[Floats]:
        """Per axis, (B, entries of Q): its factor in each."""
        return [axis.precision.take(at, 1) for axis, at in zip(self._axes, self.grid.factors, strict=True)]

    @cached_property
    def _entries(self) -> Floats:
        """(B, entries of Q + 1): with a zero at the end."""
        return np.pad(self._factors[0] * self._factors[1], [(0, 0), (0, 1)])

    @cached_property
    def _inverse_roots(self) -> list[Floats]:
        """Per shape of hole, (B, h, s, s): L⁻¹ for Qₘₘ = LLᵀ."""
        blocks = (self._entries.take(holes.within, 1) for holes in self.grid.holes)
        return [inverse_root(each.reshape(-1, *each.shape[2:])).reshape(each.shape) for each in blocks]

    @cached_property
    def _whitened_rims(self) -> list[Floats]:
        """Per shape of hole, (B, h, s, t): L⁻¹Qₘₒ."""
        pairs = zip(self.grid.holes, self._inverse_roots, strict=True)
        return [root @ self._entries.take(holes.to_rim, 1) for holes, root in pairs]

    @property
    def logdet(self) -> Floats:
        logs = (log_diagonal(root.reshape(-1, *root.shape[2:])).reshape(len(root), -1) for root in self._inverse_roots)
        return self._axes[0].logdet + self._axes[1].logdet - 2 * sum(each.sum(1) for each in logs)

    @cached_property
    def precision(self) -> Floats:
        grid = self.grid
        values = [self._entries.take(grid.kept, 1), *(-(rim.mT @ rim) for rim in self._whitened_rims)]
        return _add_up(values, [grid.kept_pairs, *(holes.pairs for holes in grid.holes)], len(grid.first))

    def _on_grid(self, vectors: Floats) -> Floats:
        whole = np.zeros((max(len(vectors), len(self.table)), vectors.shape[1], self.grid.size))
        whole[..., self.grid.observed] = vectors
        return whole

    def _along_axes(self, whole: Floats, inverse: bool) -> Floats:
        """C or Q applied to vectors on the whole grid."""
        for pattern, axis in zip(self.grid.axes, self._axes, strict=True):
            changed, whole = (axis.solve if inverse else axis.times)(whole[..., pattern.order]), np.empty(whole.shape)
            whole[..., pattern.order] = changed
        return whole

    def times(self, vectors: Floats) -> Floats:
        return self._along_axes(self._on_grid(vectors), inverse=False).take(self.grid.observed, 2)

    def solve(self, vectors: Floats) -> Floats:
        whole = self._on_grid(vectors)
        solved = self._along_axes(whole, inverse=True)
        if self.grid.holes:  # each missing cell takes its expected value given the others
            for holes, root in zip(self.grid.holes, self._inverse_roots, strict=True):
                whole[..., holes.cells] = -(solved.take(holes.cells, 2).swapaxes(1, 2) @ root.mT @ root).swapaxes(1, 2)
            solved = self._along_axes(whole, inverse=True)
        return solved.take(self.grid.observed, 2)

    @cached_property
    def _whiteners(self) -> list[tuple[sparse.csr_array, Any]]:
        """Per member, L⁻¹ and its solver. It is the Cholesky factor of C⁻¹ with the rows taken backwards."""
        from scipy.sparse.linalg import splu

        n, in_order = len(self.grid.observed), {"permc_spec": "NATURAL", "diag_pivot_thresh": 0}
        backwards, whiteners = (
            tuple((n - 1 - each).astype(np.int32) for each in (self.grid.first, self.grid.second)),
            [],
        )
        for values in self.precision:
            upper = sparse.csr_array(splu(sparse.csc_array((values, backwards), shape=(n, n)), **in_order).U)
            lower = (sparse.diags_array(upper.diagonal() ** -0.5) @ upper)[::-1, ::-1]
            whiteners.append((lower, splu(lower.tocsc(), **in_order)))
        return whiteners

    def whiten(self, vectors: Floats) -> Floats:
        return np.stack([(each @ vectors[i % len(vectors)].T).T for i, (each, _) in enumerate(self._whiteners)])

    def unwhiten(self, vectors: Floats) -> Floats:
        return np.stack([each.solve(vectors[i % len(vectors)].T).T for i, (_, each) in enumerate(self._whiteners)])

    def pair_products(self, vectors: Floats) -> Floats:
        products = np.zeros((len(vectors), len(self.grid.first)))
        for vector in vectors.swapaxes(0, 1):
            products += vector.take(self.grid.first, 1) * vector.take(self.grid.second, 1)
        return products

    def gradient_wrt_table(self, by_precision: Floats) -> Floats:
        grid = self.grid
        by_precision = (by_precision + by_precision.take(grid.mirror, 1)) / 2
        values, places = [by_precision.take(grid.kept_pairs, 1)], [grid.kept]
        for holes, root, rim in zip(grid.holes, self._inverse_roots, self._whitened_rims, strict=True):
            regression = root.mT @ rim  # Qₘₘ⁻¹Qₘₒ
            half = regression @ by_precision.take(holes.pairs, 1)
            values += [root.mT @ root + half @ regression.mT, -2 * half]
            places += [holes.within, holes.to_rim]
        by_entry = _add_up(values, places, self._entries.shape[1])[:, :-1]
        steps = zip(self._axes, grid.factors, self._factors[::-1], strict=True)
        first, second = (
            axis.gradient_wrt_table(sum_by(by_entry * other, at, axis.precision.shape[1])) for axis, at, other in steps
        )
        return first + second


def _add_up(values: list[Floats], places: list[Ints], size: int) -> Floats:
    """(B, size): the sums of some arrays (B, ...) by their `places`, of which −1 is the last."""
    flat = np.hstack([each.reshape(len(each), -1) for each in values])
    return sum_by(flat, np.concatenate([each.ravel() for each in places]) % size, size)
