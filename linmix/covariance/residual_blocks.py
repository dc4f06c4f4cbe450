"""Which residuals are correlated: groups that are each observed at some times, and the sparse pattern they make."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.covariance.correlations import CorrelationStructure
from linmix.covariance.residual_correlation import (
    BlockCorrelation,
    GroupsOfOneSize,
    MarkovCorrelation,
    PrecisionPattern,
)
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
        return self._tridiagonal() if self.structures[0].is_markov else self._block_diagonal()

    def _table(self, first: Ints, second: Ints) -> tuple[list[Floats], Ints]:
        """Per arm the distinct keys of some pairs of rows, and where each pair stands among them all."""
        keys: list[Floats] = []
        places = np.empty(len(first), dtype=np.intp)
        for structure, at in zip(self.structures, _split_by(self.arms[first], len(self.structures)), strict=True):
            own = structure.keys(self.times[first[at]], self.times[second[at]])
            distinct, positions = np.unique(own, return_inverse=True)
            places[at] = positions + sum(map(len, keys))
            keys.append(distinct)
        return keys, places

    def _tridiagonal(self) -> PrecisionPattern:
        later, each = self._later, np.arange(len(self.order))
        keys, places = self._table(*self.neighbours)
        first, second = np.concatenate([each, later, later - 1]), np.concatenate([each, later - 1, later])
        return PrecisionPattern(self.order, first, second, keys, partial(MarkovCorrelation, len(each), later, places))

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
