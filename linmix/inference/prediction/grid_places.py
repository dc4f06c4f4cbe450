"""Which rows of the data stand where a mean or a contrast does, such as those of its visit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from linmix.arrays import Floats, Ints
from linmix.design import Design
from linmix.design.columns import as_factor
from linmix.design.levels import match
from linmix.design.reference_grid import Points, ReferenceGrid, look_up


@dataclass(frozen=True, eq=False)
class GridPlaces:
    """Where some means stand in their reference grid, and the contrasts that have been made of them."""

    values: Mapping[str, pd.Series]  # those in the grid, of the factors and of the covariates that the user chose
    factors: frozenset[str]
    targets: Points  # each mean's position among the `values`
    size: int
    contrasts: tuple[sparse.csr_array, ...] = ()  # each of the rows before it

    @classmethod
    def of(cls, grid: ReferenceGrid) -> Self:
        factors = frozenset(name for name, axis in grid.axes.items() if axis.codes is not None)
        values = {name: grid.axes[name].values for name in (*factors, *grid.targets, *grid.chosen)}
        return cls(values, factors, grid.rows, grid.size)

    def combined(self, C: sparse.csr_array) -> Self:
        return replace(self, contrasts=(*self.contrasts, C))

    def shares(self, design: Design, names: Iterable[str], cells: Ints) -> sparse.csr_array:
        """(means, cells): each cell's part in the rows that agree with a mean on some columns.

        `cells` (n,) holds the rows' own. The parts are counts over the rows' total weight. A mean with which no row
        agrees gets all the rows.
        """
        inside, own = np.ones(design.nobs, dtype=bool), {}
        for name in self.values.keys() & names:
            column = as_factor(design.model_frame.columns[name])
            own[name] = match(pd.Index(self.values[name].tolist()), column.levels)[column.codes]
            inside &= own[name] >= 0
        rows, means = look_up(
            own, self.targets, [name for name in own if name in self.targets], (design.nobs, self.size)
        )
        count = max(rows.max(), means.max()) + 1  # it also stands for all the rows
        keys, at = np.r_[rows[inside], np.full(design.nobs, count)], np.r_[np.flatnonzero(inside), : design.nobs]
        totals = np.bincount(keys, None if design.weights is None else design.weights[at])
        return sparse.csr_array((1 / totals[keys], (keys, cells[at])))[np.where(totals[means] > 0, means, count)]

    def of_contrasts(self, values: Any) -> Floats:
        """From `values` (means, ·), their average in each contrast, weighted by the sizes of its coefficients."""
        for C in self.contrasts:
            values = abs(C) @ values / abs(C).sum(1)[:, None]
        return np.asarray(values, np.float64)
