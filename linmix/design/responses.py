"""Responses that come from outside the formula, lined up with the rows of the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.design.columns import read_numbers
from linmix.design.design import Design, build
from linmix.design.frames import InputFrame, is_partitioned
from linmix.design.outcomes import ResponseReader
from linmix.exceptions import InputError, some


def read_response(design: Design, y: Any, is_ordinal: bool = False) -> Floats:
    """(n,): `y` on the design's rows, NaN where it is missing. It has a value per input row or per row used.

    If the design's own response has labels, `y` has them too. A yes/no response may be 0/1 instead.
    """
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    index, kept = design.index, design.model_frame.kept
    if kept is not None and np.shape(y) == kept.shape:
        index, kept = index[kept], None
    series = InputFrame(pd.DataFrame(index=index)).line_up(y, "y")
    series, labels = series if kept is None else series.iloc[kept], design.spec.bound_formula.response_labels
    if labels is None or (
        not is_ordinal and series.dropna().isin([0, 1]).all() and not series.dropna().isin(labels).all()
    ):
        return read_numbers(series, "y")
    places = labels.get_indexer(pd.Index(series.astype(object)))
    if (unknown := (places < 0) & series.notna().to_numpy()).any():
        raise InputError(
            f"y has {some(series[unknown].unique().tolist())}, but the response's labels are {some(labels.tolist())}."
        )
    return np.where(places < 0, np.nan, places)


@dataclass(frozen=True, eq=False)
class Responses:
    """A private copy of the responses of `fit_many`."""

    names: pd.Index  # (B,)
    values: Floats  # (B, n), on a design's rows, with NaN where one is missing
    unreadable: dict[int, str]  # by a response's position, why it cannot be read
    labels: dict[int, pd.Index] = field(default_factory=dict)  # likewise, those whose positions its values are


def read_responses(design: Design, data: Any, Y: Any, read_labels: ResponseReader | None = None) -> Responses:
    """Read Y: a frame or a matrix with a row for each of `data`, or some names of its columns.

    With `read_labels`, a response that is not numbers is read as `fit` reads it under a family that takes labels.
    """
    frame = InputFrame(data)
    source, keys = _as_frame(frame, Y)
    names = pd.Index(keys, tupleize_cols=False, name="response")
    if not len(names):
        raise InputError("Y has no responses.")
    if not names.is_unique:
        raise InputError(f"Y has several responses named {some(names[names.duplicated()].unique().tolist())}.")
    if len(source.index) != len(frame.index) == len(names):
        raise InputError(
            f"Y has {len(source.index):,} rows and {len(names):,} columns, and the data has {len(frame.index):,} rows. "
            "Each response must be a column: pass Y.T."
        )
    rows, has_own_index = np.arange(len(source.index)), source.is_pandas and source is not frame
    rows = frame.line_up(pd.Series(rows, source.index) if has_own_index else rows, "Y").to_numpy()
    rows = rows[design.model_frame.places]
    if has_own_index and all(dtype.kind in "iuf" for dtype in set(source.data.dtypes)):
        whole = source.data.to_numpy(np.float64, na_value=np.nan)
        return Responses(names, whole.T.take(rows, axis=1), {})
    values, unreadable, labels = np.full((len(names), len(rows)), np.nan), {}, {}
    for i, key in enumerate(keys):
        try:
            column = source[str(key)]
            if read_labels is None or column.dtype.kind in "iuf":
                values[i] = read_numbers(column, key)[rows]
                continue
            name = str(key).replace("`", "'")
            own = build(f"`{name}` ~ 1", column.iloc[rows].to_frame(name), read_response=read_labels)
            values[i, own.model_frame.places] = own.response
            if own.spec.bound_formula.response_labels is not None:
                labels[i] = own.spec.bound_formula.response_labels
        except InputError as error:
            unreadable[i] = str(error)
    return Responses(names, values, unreadable, labels)


def lists_names(Y: Any) -> bool:
    """Whether Y names columns of the data, and does not hold values."""
    return np.ndim(Y[:1]) == 1 if isinstance(Y, list | tuple) else isinstance(Y, pd.Index | np.ndarray) and Y.ndim == 1


def _as_frame(frame: InputFrame, Y: Any) -> tuple[InputFrame, list[Any]]:
    """The frame that holds the responses, and their names in it."""
    if lists_names(Y):
        frame.require(map(str, Y), why="A list given as Y names columns of the data.")
        return frame, list(Y)
    if isinstance(Y, np.ndarray) and Y.ndim == 2:
        rows = frame.index if len(Y) == len(frame.index) else None
        Y = pd.DataFrame(Y, index=rows, copy=False)
        if rows is None and Y.shape[1] != len(frame.index):
            raise InputError(f"Y has {len(Y):,} rows, and the data has {len(frame.index):,}.")
    if isinstance(Y, Mapping):
        Y = InputFrame({name: frame.line_up(values, repr(name)).array for name, values in Y.items()}).data
        Y = Y.set_axis(frame.index) if Y.shape[1] else Y
    if is_partitioned(Y) or not hasattr(Y, "columns"):
        raise InputError(
            f"Y must be a frame in memory, a 2-D array or a list of the data's columns, not this {type(Y).__name__}."
        )
    source = InputFrame(Y)
    return source, Y.columns.tolist() if source.is_pandas else list(source.keys)
