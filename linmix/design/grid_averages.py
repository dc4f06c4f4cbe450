"""The rows of X that give marginal means, or marginal slopes, by averaging over a reference grid."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Flags, Floats, Ints
from linmix.design.bound_formula import columns_of
from linmix.design.columns import Basis, Column, as_numbers, read_column
from linmix.design.expressions import Expression, check_rowwise, evaluate_numbers
from linmix.design.levels import match
from linmix.design.model_frame import ModelFrame
from linmix.design.model_matrix import ColumnLayout
from linmix.design.reference_grid import Points, ReferenceGrid, look_up
from linmix.design.variables import evaluate
from linmix.exceptions import InputError, some

MAX_NUMBERS = 50_000_000  # in the rows of X behind one set of means


def check_size(rows: int, columns: int, what: str) -> None:
    if rows * max(columns, 250) > MAX_NUMBERS:
        raise InputError(
            f"That makes {rows:,} {what}, and the limit for a model of {columns:,} fixed columns is "
            f"{MAX_NUMBERS // max(columns, 250):,}. Choose fewer levels with at=."
        )


@dataclass(frozen=True)
class Trend:
    """A central difference along a column, or along a variable such as `log(x)`, which needs no steps."""

    name: str
    below: Column | None = None  # the column's values in the grid, a small step down and up
    above: Column | None = None

    @classmethod
    def of(cls, grid: ReferenceGrid, name: Any) -> Trend:
        spec = grid.design.spec
        if isinstance(name, str) and name not in grid.columns and name in spec.bound_formula.formula.fixed.variables:
            variable = spec.variables[name]
            if not variable.categorical and len(variable.suffixes) == 1:
                return cls(name)
        name = grid.column_named(name)
        if (axis := grid.axes[name]).codes is not None:
            raise InputError(f"var={name!r} is a factor, and has no slope. Compare its levels with emmeans.")
        (low, high), here = grid.summary.covariates[name].limits, as_numbers(axis.column)
        step = np.full(len(here), 1e-5 * (high - low or abs(low) or 1))
        if low > 0:  # a log or a root bends most near zero
            step = np.where(here > 0, np.minimum(step, 1e-4 * here), step)
        moves = pd.to_timedelta(step, unit="D") if axis.values.dtype.kind in "Mm" else step
        return cls(name, read_column(axis.values - moves)[0], read_column(axis.values + moves)[0])

    def sides(self, model_frame: ModelFrame, points: Points) -> tuple[ModelFrame, ModelFrame, Floats | float]:
        """The grid's cells a step below and a step above, and the distance between them."""
        if self.below is None or self.above is None or self.name not in points:
            return model_frame, model_frame, 1.0
        low, high = self.below[points[self.name]], self.above[points[self.name]]
        below, above = (replace(model_frame, columns={**model_frame.columns, self.name: each}) for each in (low, high))
        return below, above, as_numbers(high) - as_numbers(low)


class _GridFrame(ModelFrame):
    """Cells of a grid, which a message names by their values."""

    def where(self, flags: Any) -> str:
        return f"the reference grid, at the values of {some(list(self.columns))} (see at=)"


def _grid_frame(grid: ReferenceGrid, expressions: Sequence[Expression]) -> tuple[Points, Floats, ModelFrame]:
    """The cells of the grid that some expressions need, their weights, and a model frame with a row for each."""
    for expression in expressions:
        check_rowwise(expression)
    columns = columns_of(expressions)
    points, weights = grid.cells(columns)
    values = {name: grid.axes[name].column[points[name]] for name in columns}
    return points, weights, _GridFrame(values, pd.RangeIndex(len(weights)))


def _average(
    grid: ReferenceGrid, points: Points, weights: Floats, entries: Floats, places: Ints | int = 0, width: int = 1
) -> Floats:
    """(rows of the grid, `width`): the means of columns in which each cell has the `entries` (r, cells) at `places`.

    A mean without any weight is NaN.
    """
    targets = [name for name in grid.targets if name in points]
    keys, rows = look_up(points, grid.rows, targets, (len(weights), grid.size))
    count = max(keys.max(initial=0), rows.max()) + 1
    totals = np.bincount(keys, weights, minlength=count)
    shares = weights / np.where(totals > 0, totals, 1)[keys]
    means = np.bincount((keys * width + places).ravel(), (shares * entries).ravel(), count * width).reshape(-1, width)
    return np.where(totals[:, None] > 0, means, np.nan)[rows]


def _values(grid: ReferenceGrid, model_frame: ModelFrame, names: Iterable[str]) -> tuple[dict[str, Any], Flags]:
    """Some variables in the model's codes, and the cells where one has a level that the model does not know."""
    spec, values, unknown = grid.design.spec, {}, np.zeros(len(model_frame), dtype=bool)
    kinds = {name: spec.variables[name].categorical for name in names}
    predictors_only = replace(spec.bound_formula, response=None, offsets=())
    for name, value in evaluate(predictors_only, model_frame, categorical=kinds, factors=()).predictors.items():
        if isinstance(value, Basis):
            values[name] = value.values
        elif (levels := spec.variables[name].levels) is not None:
            codes = match(levels, value.levels)[value.codes]
            values[name], unknown = codes.clip(min=0), unknown | (codes < 0)
    return values, unknown


def _term(grid: ReferenceGrid, layout: ColumnLayout, position: int, trend: Trend | None) -> Floats:
    """(rows of the grid, columns of the term): one term's columns of a model matrix, averaged."""
    spec = grid.design.spec
    block, term = layout.blocks[position], layout.terms[position]
    points, weights, model_frame = _grid_frame(grid, [spec.bound_formula.variables[name] for name in term.variables])
    size = len(model_frame)
    values, unknown = _values(grid, model_frame, term.variables)
    places, entries = block.nonzeros(values, slice(None), size)
    if trend is not None:
        *shifted, step = trend.sides(model_frame, points)
        sides = [values | _values(grid, side, term.numeric)[0] for side in shifted]
        if trend.below is None and trend.name in values:
            sides[0][trend.name], sides[1][trend.name] = np.zeros((1, size)), np.ones((1, size))
        below, above = (block.nonzeros(side, slice(None), size)[1] for side in sides)
        entries = (above - below) / step
    width = math.prod(part.coding.size for part in block.parts)
    means = block.coded(_average(grid, points, weights, entries, places, width))
    if unknown.any():
        means[_average(grid, points, weights, unknown.astype(np.float64))[:, 0] > 0] = np.nan
    return means


def _offset(grid: ReferenceGrid, expression: Expression, trend: Trend | None) -> Floats:
    points, weights, model_frame = _grid_frame(grid, [expression])
    if trend is None:
        values = evaluate_numbers(expression, model_frame)
    else:
        below, above, step = trend.sides(model_frame, points)
        values = (evaluate_numbers(expression, above) - evaluate_numbers(expression, below)) / step
    return _average(grid, points, weights, values)[:, 0]


def _matrix(grid: ReferenceGrid, layout: ColumnLayout, trend: Trend | None) -> Floats:
    matrix = np.empty((grid.size, layout.width))
    for position, term in enumerate(layout.terms):
        matrix[:, term.columns] = _term(grid, layout, position, trend) if term.variables else trend is None
    return matrix


def random_averages(grid: ReferenceGrid) -> list[Floats]:
    """Per random term, (k, rows of the grid): its columns, averaged as those of X are."""
    spec = grid.design.spec
    for term in spec.random:
        if missing := [name for name in spec.slope_columns(term) if name not in grid.axes]:
            raise InputError(
                f"The variance of {term.text} depends on {missing[0]!r}, which is not among the fixed effects and so "
                "has no value in the means. Add it to them, or average predict(marginal=True) over rows."
            )
    return [_matrix(grid, term.layout, None).T for term in spec.random]


def averages(grid: ReferenceGrid, trend: Trend | None = None) -> tuple[Floats, Floats]:
    """The grid's rows of X, (rows, columns of X), and their offsets. A mean over a level that X lacks is NaN."""
    spec = grid.design.spec
    check_size(grid.size, spec.layout.width, "means")
    X = _matrix(grid, spec.layout, trend)
    return X, sum((_offset(grid, each, trend) for each in spec.bound_formula.offsets), np.zeros(grid.size))
