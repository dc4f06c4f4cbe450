"""A frame's columns as text. A column's name says what kind of number it holds, and so which digits it shows."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.report import digits

P_VALUES = ("p", "p_gg", "p_hf", "mauchly_p")
DEGREES_OF_FREEDOM = ("df", "num_df", "den_df")
SQUARES = ("sum_sq", "mean_sq", "error_sum_sq")
IN_ONE_UNIT = ("estimate", "se", "lower", "upper")
DECIMALS = {
    **dict.fromkeys(("aic", "aicc", "bic", "llf", "deviance", "t", "z", "F", "statistic"), 2),
    **dict.fromkeys(("partial_eta_sq", "generalized_eta_sq", "mauchly_w", "epsilon_gg", "epsilon_hf", "weight"), 3),
}


class TextColumn(NamedTuple):
    title: str
    cells: Sequence[str]
    align: str  # as in `Table.align`


def numbered(labels: Iterable[str]) -> Iterator[str]:
    """Tell apart the labels that repeat, as "a", "a (2)"."""
    seen: Counter[str] = Counter()
    for label in labels:
        seen[label] += 1
        yield label if seen[label] == 1 else f"{label} ({seen[label]})"


def format_labels(frame: pd.DataFrame) -> list[TextColumn]:
    """A column for each level of the index, unless it only numbers rows that their first column labels."""
    index = frame.index
    is_labelled = frame.shape[1] and frame.dtypes.iloc[0].kind == "O"
    if (
        is_labelled
        and index.name is None
        and isinstance(index, pd.RangeIndex)
        and index.equals(pd.RangeIndex(len(index)))
    ):
        return []
    titles = [_label(name) for name in index.names]
    titles[0] = " ".join(dict.fromkeys(filter(None, [_label(frame.columns.name), titles[0]])))
    return [TextColumn(title, list(map(_label, index.get_level_values(i))), "l") for i, title in enumerate(titles)]


def format_columns(frame: pd.DataFrame, by_name: bool = True) -> list[TextColumn]:
    """The columns of a frame. A missing value is left blank, unless it is an estimate.

    Without `by_name` the columns are named by the user's terms, and a `t` or a `weight` is a number like any other.
    """
    columns = [(name if by_name else None, column) for name, column in frame.items()]
    numbers = {i: _floats(column) for i, (_, column) in enumerate(columns) if column.dtype.kind == "f"}
    shared = [i for i in numbers if columns[i][0] in IN_ONE_UNIT or frame.index.equals(frame.columns)]
    errors = [numbers[i] for i in shared if columns[i][0] == "se"]
    cells = dict(zip(shared, in_one_unit([numbers[i] for i in shared], *errors[:1]), strict=True))
    formatted = []
    for i, (name, column) in enumerate(columns):
        if i in numbers:
            own = cells[i] if i in cells else _numbers(name, numbers[i])
            own = np.where(np.isnan(numbers[i]), "NaN" if name == "estimate" else "", own).tolist()
        else:
            own = list(map(_label, column))
        formatted.append(TextColumn(_label(frame.columns[i]), own, "r" if column.dtype.kind in "fiu" else "l"))
    return formatted


def marks(frame: pd.DataFrame) -> tuple[int, list[str]]:
    """The position of the p-values that the stars follow, and each row's stars. A corrected p-value comes first."""
    position, p = 0, np.full(len(frame), np.nan)
    for wanted in ("p", "p_gg"):
        for i, (name, column) in enumerate(frame.items()):
            if name == wanted and column.dtype.kind == "f" and _are_probabilities(values := _floats(column)):
                position, p = i, np.where(np.isnan(values), p, values)
    return position, [digits.stars(value) for value in p]


def in_one_unit(columns: Sequence[Floats], errors: Floats | None = None) -> list[list[str]]:
    """Columns with the same decimals: enough for four digits of the largest number, and three of the smallest.

    With standard `errors`, the smallest of those sets the decimals, and a row that has none counts with its largest
    number. If that makes too many, each number gets four digits.

    >>> in_one_unit([np.array([251.40510, 10.467286]), np.array([6.824597, 1e-17])])
    [['251.41', '10.47'], ['6.82', '0.00']]
    """
    sizes = np.abs(np.concatenate([np.empty(0), *columns]))
    largest = sizes[np.isfinite(sizes)].max(initial=0) or 1.0
    guides = sizes
    if errors is not None and (errors > 0).any():
        guides = np.where(np.isnan(errors), np.abs(np.nan_to_num(columns, posinf=0, neginf=0)).max(0), errors)
    smallest = guides[guides > 1e-14 * largest].min(initial=largest)  # anything smaller is a rounding error
    decimals = max(int(largest < 1e6), 3 - math.floor(math.log10(largest)), 2 - math.floor(math.log10(smallest)))
    if decimals > 7 or largest >= 1e12:
        return [[digits.number(value) for value in column] for column in columns]
    return [[digits.rounded(value, decimals) for value in column] for column in columns]


def _numbers(name: object, values: Floats) -> list[str]:
    finite = values[np.isfinite(values)]
    if name in P_VALUES and _are_probabilities(values):
        return [_p_value(p) for p in values]
    if np.abs(finite).max(initial=0) >= 1e12:
        return [digits.number(value) for value in values]
    if name in DEGREES_OF_FREEDOM:
        return [digits.rounded(df, 2).removesuffix(".00") for df in values]
    if isinstance(name, str) and name in DECIMALS:
        return [digits.rounded(value, DECIMALS[name]) for value in values]
    if np.allclose(finite, finite.round(), 1e-12, 1e-12 * min(np.abs(finite).max(initial=0), 1)):
        return [digits.rounded(value, 0) for value in values]
    return _squares(values) if name in SQUARES and (finite > 0).any() else in_one_unit([values])[0]


def _squares(values: Floats) -> list[str]:
    """One that is near zero by chance, at under a hundredth of the median, sets no decimals for the others."""
    is_small = (values > 0) & (values < np.median(values[values > 0]) / 100)
    cells = in_one_unit([np.where(is_small, 0, values)])[0]
    decimals = max(len(cell.partition(".")[2]) for cell in cells)
    for i in np.flatnonzero(is_small & (values > 1e-14 * np.nanmax(values))):
        cells[i] = digits.rounded(values[i], decimals) if values[i] >= 10.0**-decimals else digits.number(values[i], 2)
    return cells


def _p_value(p: float) -> str:
    return "<2e-16" if p < sys.float_info.epsilon else f"{p:.1e}" if p < 1e-3 else f"{p:.4f}"


def _are_probabilities(values: Floats) -> bool:
    return not ((values < 0) | (values > 1)).any()


def _floats(column: pd.Series) -> Floats:
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def _label(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_label, value))
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else f"{value:.15g}" if float(value).is_integer() else f"{value:.6g}"
    return str(value)
