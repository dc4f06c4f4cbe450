"""The residual variance of new observations: their weights, and what `residual=` and `variance=` say of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design import NewRows
from linmix.design.columns import as_factor
from linmix.design.frames import InputFrame
from linmix.design.levels import Cells, cross
from linmix.design.model_frame import ModelFrame, read_model_frame
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.fitting.residual_model import ResidualModel


def _on_new_rows(new: NewRows, model_frame: ModelFrame, values: Any) -> Floats:
    """Values of a model frame's rows, on the rows of `new`, with NaN for those that it lacks."""
    return model_frame.align(values).to_numpy()[new.model_frame.places]


def new_weights(fit: Fit, new: NewRows, data: Any, weights: Any) -> Floats:
    """(n,): the weights of new observations: those given, or else from the column that the fit took its own from."""
    if weights is None and data is None:
        return np.ones(new.encoded.size) if new.encoded.weights is None else new.encoded.weights
    frame, column = InputFrame(pd.DataFrame(index=new.index) if data is None else data), fit.spec.bound_formula.weights
    if weights is None and column not in frame.keys:
        if column is None and not (fit.design.in_memory and fit.design.weights is not None):
            return np.ones(new.encoded.size)
        raise InputError(
            "The fit is weighted, so a prediction interval needs the weight of each new observation. "
            f"Pass weights={'' if column is None else f', or give the new data a column {column!r}'}."
        )
    weights = column if weights is None else weights
    if isinstance(weights, str):
        frame.require([weights], "The new data")
    elif not isinstance(weights, list | tuple) and np.ndim(weights) == 0:
        weights = np.full(len(new.index), weights)
    model_frame = read_model_frame({}, new.index, frame.weights(weights))
    # A row whose weight is missing or zero has no interval.
    return _on_new_rows(new, model_frame, model_frame.weights)


def _cells(fit: Fit, model: ResidualModel, new: NewRows, frame: InputFrame) -> Floats:
    """(n,): each row's cell of arm and time, or NaN. The time counts only where each has a variance of its own."""
    repeats, blocks = model.repeats, model.blocks
    if repeats is None or blocks is None:
        return np.zeros(new.encoded.size)
    call = repeats.call
    names = [*call.outer, *(call.variables if model.by_time else ())]
    frame.require(names, "The new data", f"The variance under {model.text} needs it.")
    model_frame = read_model_frame({name: frame[name] for name in names}, frame.index)
    fit.spec.check_value_kinds(model_frame)

    def find(known: Cells | None, columns: Iterable[str]) -> Ints:
        if known is None or not len(model_frame):
            return np.zeros(len(model_frame), dtype=np.intp)
        own, cells = cross([as_factor(model_frame.columns[name]) for name in columns])
        return known.find(cells)[own]

    arms = find(repeats.arm_cells, call.outer)
    times = find(repeats.time_cells if model.by_time else None, call.variables)
    cells = np.full((len(blocks.structures) + 1, len(repeats.time_cells) + 1), -1)  # a code of −1 finds −1
    cells[repeats.arms, repeats.times * model.by_time] = blocks.cells
    if (unseen := cells[arms, times] < 0).any():
        raise InputError(
            f"{model.text} estimated no variance for the {' and '.join(names)} of {model_frame.where(unseen)} of "
            "the new data, so there is no prediction interval. Use kind='confidence' for the mean."
        )
    return _on_new_rows(new, model_frame, cells[arms, times])


class ResidualVariance:
    """The residual variances of the rows `new`, which were read from `data`, or with None are the fitted rows.

    A row's log variance, over σ², is ψ times its cell's column of `_by_cell` and its own of `_by_row`, less the log of
    its weight. The weight is NaN for a row that lacks what its variance needs.
    """

    def __init__(self, fit: Fit, new: NewRows, data: Any, weights: Any) -> None:
        model, self._weights = fit.problem.residual_model, new_weights(fit, new, data, weights)
        self._by_row = np.empty((0, new.encoded.size))
        if model is not None and data is None:
            self._cells, self._by_cell = model.structure.cells, model.structure.variance_columns
        elif model is not None:
            cells = _cells(fit, model, new, InputFrame(data))
            if model.variance is not None:
                needed = model.variance.spec.bound_formula.columns()
                InputFrame(data).require(needed, "The new data", f"The variance under {model.text} needs it.")
                own = model.variance.spec.apply(data)
                columns = (own.rows.X.toarray() - model.centres).T[model.kept]
                self._by_row = np.vstack([self._by_row, *(_on_new_rows(new, own.model_frame, c) for c in columns)])
            self._weights = np.where(np.isnan(cells), np.nan, self._weights)
            self._cells, self._by_cell = np.nan_to_num(cells).astype(np.intp), model.cell_columns

    def variances(self, fits: Fits, at: slice) -> Floats:
        """The residual variances over σ² of the rows `at`: (B, rows), or (rows,) if all fits share them."""
        if fits.problem.residual_model is None:
            return 1 / self._weights[at]
        columns = np.vstack([self._by_cell[:, self._cells[at]], self._by_row[:, at]])
        return np.exp(fits.psi[:, fits.psi.shape[1] - len(columns) :] @ columns) / self._weights[at]
