"""Values as they stand in a legend or in the label of a contrast."""

from __future__ import annotations

import numpy as np
import pandas as pd

from linmix.design.levels import as_text

_DIGITS = 4
_TYPED_DIGITS = 6  # a number with no more than these is shown in full


def _rounded(value: float, digits: int) -> str:
    if float(f"{value:.{_TYPED_DIGITS}g}") != value and np.isfinite(value):
        value = float(round(value)) if 10**digits <= abs(value) < 1e15 else float(f"{value:.{digits}g}")
    return str(value + 0.0).removesuffix(".0")


def rounded_labels(values: pd.Index) -> list[str]:
    """The values as text. Numbers get four significant digits, or as many more as tell them apart."""
    if values.dtype.kind != "f":
        return as_text(values, trim=True)
    distinct, places = np.unique(values.to_numpy(np.float64), return_inverse=True)
    for digits in range(_DIGITS, 18):
        labels = [_rounded(value, digits) for value in distinct.tolist()]
        if len(set(labels)) == len(labels):
            break
    return [labels[place] for place in places]
