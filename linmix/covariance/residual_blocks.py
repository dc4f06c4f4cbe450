"""Which residuals are correlated: groups that are each observed at some times, and the sparse pattern they make."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.covariance.correlations import CorrelationStructure, SeparableAutoregressive
from linmix.covariance.residual_correlation import (
    BlockCorrelation,
    GroupsOfOneSize,
    MarkovCorrelation,
    PrecisionPattern,
)
from linmix.covariance.separable import Grid, SeparableCorrelation
from linmix.linalg.limits import RESIDUAL, reserve


@dataclass(frozen=True, eq=False)
class ResidualBlocks:
    """Groups of correlated rows. Each group is in an arm, which has times and correlation parameters of its own."""

    groups: Ints  # (n,): from zero, with none empty
    arms: Ints  # (n,)
    times: Ints  # (n,): positions among the times of the row's arm; no group has one twice
    structures: tuple[CorrelationStructure, ...]  # per arm
    order: Ints  # (n,): the rows by group, and then by time

    @cached_property
    def most_times(self) -> int:
        """K: the most times that an arm has."""
        return max(structure.size for structure in self.structures)

    @cached_property
    def group_sizes(self) -> Ints:
        return np.bincount(self.groups)

    @cached_property
    def cells(self) -> Ints:
        """(n,): each row's place in a table of arms by K times."""
        return self.arms * self.most_times + self.times

    @cached_property
    def _later(self) -> Ints:
        """The places in `order` of the rows that are not the first of their group."""
        return np.flatnonzero(np.diff(self.groups[self.order]) == 0) + 1

    @property
    def neighbours(self) -> tuple[Ints, Ints]:
        """The rows that are not the first of their group, and the row before each."""
        return self.order[self._later], self.order[self._later - 1]

    @cached_property
    def pattern(self) -> PrecisionPattern:
        patterns = {"blocks": self._block_diagonal, "markov": self._tridiagonal, "grid": self._separable}
        return patterns[self.structures[0].sparsity]()

    def _table(self, first: Ints, second: Ints) -> tuple[list[Floats], Ints]:
        """Per arm the distinct keys of some pairs of rows, and where each pair stands among them all."""
        times = self.times
        return self._tabulate(
            self.arms[first], lambda structure, at: structure.keys(times[first[at]], times[second[at]])
        )

    def _tabulate(
        self, arms: Ints, keys_of: Callable[[CorrelationStructure, Ints], Floats]
    ) -> tuple[list[Floats], Ints]:
        """As `_table`, for pairs in these `arms`. `keys_of` gives the keys of those at some positions."""
        keys: list[Floats] = []
        places = np.empty(len(arms), dtype=np.intp)
        for structure, at in zip(self.structures, _split_by(arms, len(self.structures)), strict=True):
            distinct, positions = np.unique(keys_of(structure, at), return_inverse=True)
            places[at] = positions + sum(map(len, keys))
            keys.append(distinct)
        return keys, places

    def _tridiagonal(self) -> PrecisionPattern:
        return _markov_pattern(self.order, self._later, *self._table(*self.neighbours))

    def _separable(self) -> PrecisionPattern:
        """Each group has a grid of its own: the values that it has along one axis, by those along the other."""
        arms, groups = self.arms[self.order], self.groups[self.order]
        starts = np.cumsum([0, *(structure.size for structure in self.structures)])
        places = np.vstack([structure.times for structure in self.structures])[starts[arms] + self.times[self.order]]
        lines = [np.unique(np.c_[groups, axis], axis=0, return_inverse=True) for axis in places.T]
        counts = np.array([np.bincount(distinct[:, 0].astype(np.intp)) for distinct, _ in lines])  # (2, groups)
        sizes, first_lines = counts.prod(0), counts.cumsum(1) - counts
        reserve(200.0 * sizes.sum(), [RESIDUAL])
        own = [line.ravel() - first[groups] for (_, line), first in zip(lines, first_lines, strict=True)]
        observed = (sizes.cumsum() - sizes)[groups] + own[0] * counts[1, groups] + own[1]
        cell_groups = np.arange(len(sizes)).repeat(sizes)
        positions = np.divmod(np.arange(sizes.sum()) - (sizes.cumsum() - sizes)[cell_groups], counts[1, cell_groups])
        orders = [np.lexsort((positions[axis], positions[1 - axis], cell_groups)) for axis in range(2)]
        laters, keys = [np.flatnonzero(positions[axis][orders[axis]]) for axis in range(2)], []
        for axis, (order, later) in enumerate(zip(orders, laters, strict=True)):
            coordinates = lines[axis][0][first_lines[axis, cell_groups] + positions[axis], 1]
            lags = np.outer(np.diff(coordinates[order])[later - 1], np.eye(2)[axis])
            keys.append(SeparableAutoregressive.key_of(lags))
        cell_arms = arms[groups.searchsorted(cell_groups)]
        step_arms = np.concatenate([cell_arms[order[later]] for order, later in zip(orders, laters, strict=True)])
        table, steps = self._tabulate(step_arms, lambda _, at: np.concatenate(keys)[at])
        down, across = map(_markov_pattern, orders, laters, [table] * 2, np.split(steps, [len(laters[0])]))
        grid, order = Grid((down, across), len(cell_groups), np.sort(observed)), self.order[observed.argsort()]
        return PrecisionPattern(order, grid.first, grid.second, table, partial(SeparableCorrelation, grid))

    def _block_diagonal(self) -> PrecisionPattern:
        sizes = self.group_sizes
        reserve(12 * (sizes**2.0).sum(), [RESIDUAL])
        starts = sizes.cumsum() - sizes
        members, counts, examples = [], [], []  # per size: the groups' rows; how many share each block; one that has it
        for size in np.unique(sizes):
            rows = self.order[starts[sizes == size, None] + np.arange(size)]
            ranked, heads = sort_equal_rows(self.cells[rows])
            members.append(rows[ranked])
            counts.append(np.diff(heads, append=len(rows)))
            examples.append(members[-1][heads])
        keys, places = self._table(*_pairs(examples))
        by_size, positions, row, place = [], [], 0, 0
        for rows, count in zip(members, counts, strict=True):
            shape = len(count), rows.shape[1], rows.shape[1]
            own = places[place:][: np.prod(shape)].reshape(shape)
            by_size.append(GroupsOfOneSize(slice(row, row + rows.size), count, own))
            positions.append(np.arange(row, row + rows.size).reshape(rows.shape))
            row, place = row + rows.size, place + own.size
        order = np.concatenate([rows.ravel() for rows in members])
        return PrecisionPattern(order, *_pairs(positions), keys, partial(BlockCorrelation, by_size))


def _markov_pattern(order: Ints, later: Ints, keys: list[Floats], places: Ints) -> PrecisionPattern:
    each = np.arange(len(order))
    first, second = np.concatenate([each, later, later - 1]), np.concatenate([each, later - 1, later])
    return PrecisionPattern(order, first, second, keys, partial(MarkovCorrelation, len(each), later, places))


def sort_equal_rows(codes: Ints) -> tuple[Ints, Ints]:
    """An order in which equal rows of `codes` stand together, and the places in it where a new one begins."""
    ranked = np.lexsort(codes.T)
    return ranked, np.flatnonzero(np.diff(codes[ranked], axis=0, prepend=-1).any(1))


def _split_by(codes: Ints, size: int) -> list[Ints]:
    return np.split(codes.argsort(kind="stable"), np.bincount(codes, minlength=size).cumsum()[:-1])


def _pairs(groups: list[Ints]) -> tuple[Ints, Ints]:
    """All the ordered pairs within each row of some arrays."""
    first = np.concatenate([each.repeat(each.shape[1]) for each in groups])
    return first, np.concatenate([np.tile(each, each.shape[1]).ravel() for each in groups])
