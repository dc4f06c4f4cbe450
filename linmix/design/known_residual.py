"""`residual=V`: a known covariance of the rows. Its variances become the weights, and its correlations a structure."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from linmix.arrays import Floats, Ints
from linmix.covariance.correlations import KnownCorrelation
from linmix.design.design import Design
from linmix.design.frames import InputFrame
from linmix.design.levels import CodedColumn, cross
from linmix.design.model_frame import ModelFrame
from linmix.design.repeated_measures import RepeatedMeasures
from linmix.exceptions import InputError
from linmix.formula import StructureCall
from linmix.formula.parser import parse
from linmix.linalg.dense import inverse_root

MAX_BLOCK = 5000  # rows that V joins to each other, directly or through others
TOLERANCE = 1e-6  # of a correlation: what single precision may have done to it


@dataclass(frozen=True, eq=False)
class KnownResidual:
    """A `ResidualArgument`. The groups are the blocks of V, and each row is a time of its own."""

    matrix: sparse.csr_array  # V, on all the rows of the input
    call = StructureCall("known", ("row",), (), (), frozenset(), parse("V"))

    @classmethod
    def read(cls, given: Any, frame: InputFrame) -> Self:
        """A pandas frame is matched to the data by its labels, and anything else by position, as weights are."""
        n = len(frame.index)
        if isinstance(given, pd.DataFrame) and frame.is_pandas:
            if set(given.columns) != set(given.index):
                raise InputError("residual=V must have the same labels on its rows and columns, or be an array.")
            given = given if given.columns.equals(given.index) else given[given.index]
            places = frame.line_up(pd.Series(np.arange(len(given)), index=given.index), "V").to_numpy()
            given = given.iloc[places, places]
        try:
            matrix = sparse.csr_array(
                given if sparse.issparse(given) else np.array(given, float), dtype=float, copy=True
            )
        except (TypeError, ValueError):
            matrix = None
        if matrix is None or matrix.shape != (n, n):
            what = f"a {type(given).__name__}" if matrix is None else f"of the shape {matrix.shape}"
            raise InputError(
                "residual must be text such as 'ar1(time | subject)', or a matrix of numbers with a row and a column "
                f"for each of the data's {n:,} rows, not {what}. For variances alone, pass weights=1/v."
            )
        matrix.eliminate_zeros()
        return cls(matrix)

    @property
    def weights(self) -> Floats:
        """One over the variances. A row whose variance is missing is dropped; `repeats` refuses other faults."""
        variances = self.matrix.diagonal()
        return 1 / np.where((variances <= 0) | np.isinf(variances), 1, variances)

    def _correlations(self, rows: Ints) -> sparse.csr_array:
        scales = sparse.diags_array(np.sqrt(self.weights[rows]))
        return (scales @ self.matrix[rows][:, rows] @ scales).tocsr()

    def repeats(self, design: Design) -> RepeatedMeasures:
        from scipy.sparse.csgraph import connected_components

        frame = design.model_frame
        rows, each = np.arange(len(frame.index))[frame.places], np.arange(len(frame))
        correlations = self._correlations(rows)
        count, blocks = connected_components(correlations, directed=False)
        groups, group_cells = cross([CodedColumn(blocks.astype(np.intp), pd.RangeIndex(count))])
        order = groups.argsort(kind="stable")
        _check(correlations, groups, order, frame)
        times, time_cells = cross([CodedColumn(each, frame.labels)])
        coordinates = rows[:, None].astype(np.float64)
        return RepeatedMeasures(
            self.call, groups, group_cells, 0 * each, None, times, time_cells, coordinates, order, None
        )

    def structure(self, coordinates: Floats, gap: float) -> KnownCorrelation:
        correlations = self._correlations(coordinates[:, 0].astype(np.intp))
        symmetric = ((correlations + correlations.T) / 2).tocsr()
        symmetric.setdiag(1)
        return KnownCorrelation(symmetric)


def _check(correlations: sparse.csr_array, groups: Ints, order: Ints, frame: ModelFrame) -> None:
    """Refuse what is no covariance matrix among the rows used."""
    faults = {
        "has a variance that is not positive and finite": ~(np.abs(correlations.diagonal() - 1) < 1e-9),
        "has a missing or infinite covariance": ~np.isfinite(correlations.sum(1)),
        "is not symmetric": (abs(correlations - correlations.T) > TOLERANCE).sum(1) > 0,
    }
    for fault, rows in faults.items():
        if rows.any():
            raise InputError(f"residual=V {fault} in {frame.where(rows)}.")
    sizes = np.bincount(groups)
    if sizes.max() > MAX_BLOCK:
        raise InputError(f"residual=V joins {sizes.max():,} rows into one block, and the limit is {MAX_BLOCK:,}.")
    for size in np.unique(sizes):
        members = order[(sizes.cumsum() - sizes)[sizes == size, None] + np.arange(size)]
        blocks = correlations[members.repeat(size), np.tile(members, size).ravel()].reshape(-1, size, size)
        with np.errstate(all="ignore"):
            singular = ~(np.abs(inverse_root(blocks)).max((1, 2)) < 1e5)
        if singular.any():
            rows = np.isin(np.arange(len(groups)), members[singular.argmax()])
            raise InputError(
                f"residual=V is not positive definite among {frame.where(rows)}. Check its covariances there, and "
                "leave out a row that the others determine, such as the third contrast among three arms."
            )
