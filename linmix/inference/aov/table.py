"""From sums of squares and their errors to the table's F tests and effect sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from linmix.arrays import Floats

TableColumns = dict[str, NDArray[Any]]


class SourceOfVariation(NamedTuple):
    """A source of variation, with the error that it is tested against."""

    stratum: str
    sum_sq: float
    num_df: int
    error_sum_sq: float
    den_df: float


@dataclass(frozen=True, eq=False)
class Analysis:
    """An analysis of variance. The last two frames are for random terms only."""

    rows: tuple[str, ...]
    columns: TableColumns
    title: str
    notes: tuple[str, ...]
    errors: tuple[str, ...] = ()  # the strata whose error has df
    expected_mean_squares: pd.DataFrame | None = None
    varcorr: pd.DataFrame | None = None

    @cached_property
    def table(self) -> pd.DataFrame:
        table = pd.DataFrame(self.columns, index=pd.Index(list(self.rows)))
        table.columns.name = self.title
        return table


def f_columns(sources: Mapping[str, SourceOfVariation], all_errors: float) -> TableColumns:
    """The columns that every analysis has. `all_errors` is the sum of squares of all the random sources together."""
    sum_sq, num_df, error_sum_sq, den_df = np.array([each[1:] for each in sources.values()], float).reshape(-1, 4).T
    squares = np.where(num_df > 0, sum_sq, np.nan)
    # An error that is only rounding would give any F at all.
    error = np.where(error_sum_sq > 1e-24 * (sum_sq.sum() + all_errors), error_sum_sq, np.nan)
    F = squares / num_df * den_df / error
    return {
        "stratum": np.array([each.stratum for each in sources.values()], dtype=object),
        "sum_sq": sum_sq,
        "mean_sq": squares / num_df,
        "num_df": num_df.astype(int),
        "error_sum_sq": error_sum_sq,
        "den_df": den_df,
        "F": F,
        "p": scipy.special.fdtrc(num_df, den_df, F),
        "partial_eta_sq": squares / (squares + error),
        "generalized_eta_sq": squares / (squares + (all_errors or np.nan)),
    }


def corrected_p(columns: TableColumns, epsilon: Floats) -> Floats:
    """The p-values of the table's F, with both df multiplied by ε."""
    return scipy.special.fdtrc(columns["num_df"] * epsilon, columns["den_df"] * epsilon, columns["F"])
