"""The columns whose values get a colour or a panel each, in a plot of the fitted lines."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design.columns import as_list
from linmix.design.rounded_labels import rounded_labels
from linmix.exceptions import InputError

MAX_COLOURS = 10


def sorted_codes(column: pd.Series) -> tuple[Ints, pd.Index]:
    """Each row's position among the column's sorted values, and those values."""
    codes, levels = pd.factorize(column, sort=True)
    return codes, pd.Index(levels.tolist())


@dataclass(frozen=True)
class Moderator:
    """A column's levels or, for a continuous one, a few `values`, with each row given to the nearest."""

    name: str | None
    labels: list[str]
    codes: Ints  # per row
    values: Floats | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str | None, is_discrete: bool, at: Any) -> Moderator:
        """`at` holds the values that the user chose, or None. A `name` of None leaves the rows together."""
        if name is None:
            return cls(None, [""], np.zeros(len(frame), np.intp))
        column = frame[name]
        is_number = column.dtype.kind in "iuf" and not is_discrete
        if at is None and not (is_number and column.nunique() > MAX_COLOURS):
            codes, levels = sorted_codes(column)
            return cls(name, rounded_labels(levels), codes)
        if not is_number:
            raise InputError(f"Every level of {name!r} is drawn, so at= cannot hold it. Leave it out of one of them.")
        numbers = column.to_numpy(np.float64)
        if at is None:
            at = (numbers.mean() + numbers.std(ddof=1) * np.array([-1, 0, 1])).clip(numbers.min(), numbers.max())
            at[np.abs(at) < 1e-9 * np.ptp(at)] = 0  # the mean of a centred column
        values = np.unique(pd.to_numeric(pd.Series(as_list(at), dtype=object), errors="coerce").to_numpy(np.float64))
        if not len(values) or not np.isfinite(values).all():
            raise InputError(f"at= needs one or more finite numbers for {name!r}, not {at!r}.")
        return cls(
            name, rounded_labels(pd.Index(values)), np.searchsorted((values[1:] + values[:-1]) / 2, numbers), values
        )

    def moved_to(self, codes: Ints) -> dict[str, Floats]:
        """The column of some rows that stand at those values. A factor's rows need no moving."""
        return {} if self.name is None or self.values is None else {self.name: self.values[codes]}

    def spread(self, rows: Ints) -> Ints:
        """The codes at which a line is drawn for some rows of one level: for a continuous column, all."""
        return self.codes[rows[:1]] if self.values is None else np.arange(len(self.values))
