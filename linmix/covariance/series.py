"""Which rows are correlated: groups, each observed at some times, and the sparse pattern that they make."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.covariance.correlations import Correlation
from linmix.covariance.row_correlation import Blocks, Bucket, Chain, Independent, Pattern
from linmix.linalg.limits import reserve

ERRORS = -1  # stands for the residual structure among the numbers of factors


@dataclass(frozen=True, eq=False)
class Series:
    """Groups of correlated rows. Each group is in an arm, which has times and a family of correlations of its own."""

    groups: Ints  # (n,): from zero, with none empty
    arms: Ints  # (n,)
    times: Ints  # (n,): positions among the times of the arm's family; no group has one twice
    families: tuple[Correlation, ...]
    order: Ints  # (n,): the rows by group, and then by time

    @cached_property
    def width(self) -> int:
        """K: the most times that an arm has."""
        return max(family.size for family in self.families)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.groups)

    @cached_property
    def cells(self) -> Ints:
        """(n,): each row's place in a table of arms by K times."""
        return self.arms * self.width + self.times

    @cached_property
    def later(self) -> Ints:
        """The places in `order` of the rows that are not the first of their group."""
        return np.flatnonzero(np.diff(self.groups[self.order]) == 0) + 1

    @cached_property
    def pattern(self) -> Pattern:
        return self._chain() if self.families[0].markov else self._blocks()

    def _table(self, first: Ints, second: Ints) -> tuple[list[Floats], Ints]:
        """Per family the distinct keys of some pairs of rows, and where each pair stands among them all."""
        keys: list[Floats] = []
        places = np.empty(len(first), dtype=np.intp)
        for family, at in zip(self.families, _split_by(self.arms[first], len(self.families)), strict=True):
            distinct, found = np.unique(family.keys(self.times[first[at]], self.times[second[at]]), return_inverse=True)
            places[at] = found + sum(map(len, keys))
            keys.append(distinct)
        return keys, places

    def _chain(self) -> Pattern:
        order, later, each = self.order, self.later, np.arange(len(self.order))
        keys, places = self._table(order[later], order[later - 1])
        first, second = np.concatenate([each, later, later - 1]), np.concatenate([each, later - 1, later])
        return Pattern(order, first, second, keys, partial(Chain, len(order), later, places))

    def _blocks(self) -> Pattern:
        reserve(12 * (self.sizes**2.0).sum(), [ERRORS])
        starts = self.sizes.cumsum() - self.sizes
        members, counts, examples = [], [], []
        for size in np.unique(self.sizes):
            rows = self.order[starts[self.sizes == size, None] + np.arange(size)]
            ranked, heads = rank_rows(self.cells[rows])
            members.append(rows[ranked])
            counts.append(np.diff(heads, append=len(rows)))
            examples.append(members[-1][heads])
        keys, places = self._table(*_pairs(examples))
        buckets, positions, row, place = [], [], 0, 0
        for rows, count in zip(members, counts, strict=True):
            shape = len(count), rows.shape[1], rows.shape[1]
            buckets.append(Bucket(slice(row, row + rows.size), count, places[place:][: np.prod(shape)].reshape(shape)))
            positions.append(np.arange(row, row + rows.size).reshape(rows.shape))
            row, place = row + rows.size, place + buckets[-1].places.size
        order = np.concatenate([rows.ravel() for rows in members])
        return Pattern(order, *_pairs(positions), keys, partial(Blocks, buckets))


def independent(n: int) -> Pattern:
    return Pattern(slice(None), np.arange(n), np.arange(n), [], partial(Independent, n))


def rank_rows(codes: Ints) -> tuple[Ints, Ints]:
    """An order in which equal rows of `codes` stand together, and the places in it where a new one begins."""
    ranked = np.lexsort(codes.T)
    return ranked, np.flatnonzero(np.diff(codes[ranked], axis=0, prepend=-1).any(1))


def _split_by(codes: Ints, size: int) -> list[Ints]:
    return np.split(codes.argsort(kind="stable"), np.bincount(codes, minlength=size).cumsum()[:-1])


def _pairs(groups: list[Ints]) -> tuple[Ints, Ints]:
    """All the ordered pairs within each row of some arrays."""
    first = np.concatenate([each.repeat(each.shape[1]) for each in groups])
    return first, np.concatenate([np.tile(each, each.shape[1]).ravel() for each in groups])
