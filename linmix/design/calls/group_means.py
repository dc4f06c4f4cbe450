"""Means within groups, for `ave(x, g)` and `center(x, by = g)`. New rows get the fitted groups' means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.design.columns import as_factor, as_numbers
from linmix.design.levels import Cells, concatenate, cross
from linmix.design.model_frame import ModelFrame, ModelFrames
from linmix.exceptions import InputError, some

_ROUNDING = 1e-14  # a mean that is this small beside the mean absolute value is zero


@dataclass(frozen=True, eq=False)
class _GroupSums:
    """Sums of some quantities for each group. They add over the partitions of a Dask frame."""

    groups: Cells
    sums: Floats  # (quantities, groups)

    @classmethod
    def of(cls, factors: Sequence[Any], quantities: Sequence[Floats] | Floats) -> _GroupSums:
        codes, groups = cross(list(map(as_factor, factors)))
        return cls(groups, np.array([np.bincount(codes, each, len(groups)) for each in quantities]))

    def __add__(self, other: _GroupSums) -> _GroupSums:
        factors = list(map(concatenate, self.groups.parts, other.groups.parts))
        return _GroupSums.of(factors, np.hstack([self.sums, other.sums]))


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """The function that gives each row its group's mean or, with `subtract`, its deviation from that mean."""

    subtract: bool
    groups: Cells | None = None  # None until it is fitted
    means: Floats | None = None

    def fit(self, parts: ModelFrames, read: Callable[[ModelFrame], Sequence[Any]]) -> GroupMeans:
        """Take the means from the data. `read` gives the numbers and then the grouping columns.

        A second pass corrects the first one's rounding error. Otherwise a column that is constant within groups would
        be centred to noise, and get a slope.
        """

        def first_pass(model_frame: ModelFrame) -> _GroupSums:
            x, *factors = read(model_frame)
            return _GroupSums.of(factors, [np.ones(len(x)), x, np.abs(x)])

        totals = parts.total(first_pass)
        counts, sums, absolute_sums = totals.sums

        def second_pass(model_frame: ModelFrame) -> Floats:
            x, *factors = read(model_frame)
            codes = _positions(totals.groups, factors)
            return np.bincount(codes, x - (sums / counts)[codes], len(counts)).astype(np.float64)

        means = sums / counts + parts.total(second_pass) / counts
        means[np.abs(means) < _ROUNDING * absolute_sums / counts] = 0
        return GroupMeans(self.subtract, totals.groups, means)

    def __call__(self, x: Any, *factors: Any) -> Floats:
        assert self.groups is not None and self.means is not None
        means = self.means[_positions(self.groups, factors)]
        return as_numbers(x) - means if self.subtract else means


def _positions(groups: Cells, factors: Sequence[Any]) -> Ints:
    """Each row's position among the fitted groups."""
    codes, cells = cross(list(map(as_factor, factors)))
    if ((positions := groups.find(cells)) < 0).any():
        raise InputError(
            f"the fit has no mean for the new groups {some(cells.labels[positions < 0].tolist())}. To predict for new "
            "groups, make the groups' means and the centred values columns of the data, and fit those"
        )
    return positions[codes]
