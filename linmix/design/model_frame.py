"""The model frame: a snapshot of the used columns on the rows that are complete."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linmix.arrays import Flags, Floats, Ints
from linmix.design.columns import Column, all_finite, errors_name, read_column, read_numbers, value_kind
from linmix.design.labels import is_text
from linmix.design.levels import CodedColumn
from linmix.exceptions import InputError, some

MAX_VALUES = 2**30  # in columns that are built for all rows at once: 8 GiB

T = TypeVar("T")


class ModelFrames(Protocol):
    """Data as one model frame, or as one for each partition."""

    def total(self, summarise: Callable[[ModelFrame], T], combine: Callable[[T, T], T] = ...) -> T:
        """Summarise each model frame that has rows, and add up the results."""
        ...


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """The model's columns on the rows used, and the positions of those rows in the input."""

    columns: Mapping[str, Column]
    index: pd.Index  # of the input
    kept: Ints | None = None  # positions in the input; None for all
    weights: Floats | None = None
    n_zero_weight: int = 0
    n_missing: Mapping[str, int] = field(default_factory=dict)  # in the input, for each column that has missing values

    def __len__(self) -> int:
        return len(self.index if self.kept is None else self.kept)

    @property
    def places(self) -> Ints | slice:
        """The indexer that selects the rows used from the input's."""
        return slice(None) if self.kept is None else self.kept

    @property
    def labels(self) -> pd.Index:
        """The input's index on the rows used."""
        return self.index if self.kept is None else self.index[self.kept]

    @property
    def n_dropped(self) -> int:
        return len(self.index) - len(self) - self.n_zero_weight

    @property
    def value_kinds(self) -> dict[str, str]:
        """Per column, what it holds."""
        values = {name: c.levels if isinstance(c, CodedColumn) else c for name, c in self.columns.items()}
        return {name: value_kind(each.dtype) for name, each in values.items()}

    @property
    def text_levels(self) -> dict[str, CodedColumn]:
        """The levels, without the rows, of each text column."""
        return {
            name: replace(column, codes=column.codes[:0])
            for name, column in self.columns.items()
            if isinstance(column, CodedColumn) and is_text(column.levels)
        }

    def total(self, summarise: Callable[[ModelFrame], T], combine: Any = None) -> T:
        return summarise(self)

    def take(self, rows: Ints) -> ModelFrame:
        """The model frame of some of the rows."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, columns=columns, kept=rows if self.kept is None else self.kept[rows], weights=weights)

    def where(self, flags: ArrayLike) -> str:
        """The flagged rows, named by the input's index, for a message."""
        labels = self.labels[np.flatnonzero(flags)]
        return f"row{'s' * (len(labels) > 1)} {some(labels.tolist())}"

    def align(self, values: Any) -> pd.Series:
        """Values of the rows used on the input's index, with NaN for the others."""
        full = np.full(len(self.index), np.nan)
        full[self.places] = values
        return pd.Series(full, index=self.index.view(), copy=False)

    def align_all(self, columns: Mapping[str, Floats]) -> pd.DataFrame:
        """`align` for several columns, which the frame may keep as its own."""
        if self.kept is not None:
            columns = {name: self.align(values).to_numpy(copy=True) for name, values in columns.items()}
        return pd.DataFrame(columns, index=self.index.view(), copy=False)


def check_room(rows: int, columns: int) -> None:
    """Refuse to build a dense matrix that would not fit in memory."""
    if rows * columns > MAX_VALUES:
        raise InputError(
            f"{columns:,} columns of {rows:,} rows would take {rows * columns / 2**27:,.1f} GiB at once, and the limit "
            f"is {MAX_VALUES // 2**27} GiB. Use fewer of either."
        )


def read_model_frame(
    series: Mapping[str, pd.Series], index: pd.Index, weights: pd.Series | None = None, as_codes: Collection[str] = ()
) -> ModelFrame:
    """Copy the columns, and drop every row that has a missing value or a weight of zero.

    `as_codes` names the columns that are used as categories even if they hold numbers.
    """
    columns: dict[str, Column] = {}
    gaps: dict[str, Flags] = {}
    for name, values in series.items():
        with errors_name(name):
            columns[name], missing = read_column(values, as_codes=name in as_codes)
        if missing is not None:
            gaps[name] = missing
    n_missing = {name: int(missing.sum()) for name, missing in gaps.items() if missing.any()}
    # The index is a view, which stays as it is if the user's index is renamed.
    model_frame = ModelFrame(columns, index.view(), n_missing=n_missing)
    if gaps or weights is not None:
        model_frame = _choose_rows(model_frame, gaps.values(), weights)
    for name, column in columns.items():
        if model_frame.kept is not None:
            column = columns[name] = column[model_frame.kept]  # in place, so that only one column is ever held twice
        if name in gaps and isinstance(column, np.ndarray) and not all_finite(column):
            raise InputError(
                f"{name!r} is infinite in {model_frame.where(np.isinf(column))}. Correct those values, or set them to "
                "NaN to leave the rows out."
            )
    return model_frame


def _choose_rows(model_frame: ModelFrame, gaps: Iterable[Flags], weights: pd.Series | None) -> ModelFrame:
    """Decide which rows are used, and read their weights. The columns are left for the caller to subset."""
    keep = ~reduce(np.logical_or, gaps, np.zeros(len(model_frame), dtype=bool))
    if weights is not None:
        values = read_numbers(weights, name := str(weights.name))
        if (bad := keep & ((values < 0) | np.isinf(values))).any():
            rows = model_frame.where(bad)
            raise InputError(f"Weights must be finite and not negative, but {name!r} is not, in {rows}.")
        model_frame = replace(model_frame, n_zero_weight=int(np.count_nonzero(keep & (values == 0))))
        keep &= values > 0
        model_frame = replace(model_frame, weights=values[keep])
    return replace(model_frame, kept=None if keep.all() else keep.nonzero()[0])


def no_rows(size: int, missing: Mapping[str, int]) -> InputError:
    """The error for data of which no row is left; `missing` counts each column's missing values."""
    if not size:
        return InputError("The data has no rows.")
    counts = ", ".join(f"{count:,} in {name!r}" for name, count in missing.items() if count)
    detail = f" Missing values: {counts}." if counts else ""
    return InputError(f"None of the {size:,} rows is left: each has a missing value or a weight of zero.{detail}")
