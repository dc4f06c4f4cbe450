"""From sums of squares and their errors to the table's F tests and effect sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy


class Source(NamedTuple):
    """A source of variation, with the error that it is tested against."""

    stratum: str
    sum_sq: float
    num_df: int
    error_sum_sq: float
    den_df: float


@dataclass(frozen=True, eq=False)
class Analysis:
    """An analysis of variance. The last two frames are for random terms only."""

    table: pd.DataFrame
    notes: tuple[str, ...]
    errors: tuple[str, ...] = ()  # the strata whose error has df
    expected_mean_squares: pd.DataFrame | None = None
    varcorr: pd.DataFrame | None = None


def f_table(sources: Mapping[str, Source], all_errors: float, title: str) -> pd.DataFrame:
    """The columns that every analysis has. `all_errors` is the sum of squares of all the random sources together."""
    table = pd.DataFrame(list(sources.values()), index=pd.Index(list(sources)), columns=Source._fields)
    table = table.astype({"sum_sq": float, "num_df": int, "error_sum_sq": float, "den_df": float})
    squares = table["sum_sq"].where(table["num_df"] > 0)
    # An error that is only rounding would give any F at all.
    error = table["error_sum_sq"].where(table["error_sum_sq"] > 1e-24 * (squares.sum() + all_errors))
    table.insert(2, "mean_sq", squares / table["num_df"])
    table["F"] = table["mean_sq"] / (error / table["den_df"])
    table["p"] = corrected_p(table, 1.0)
    table["partial_eta_sq"] = squares / (squares + error)
    table["generalized_eta_sq"] = squares / (squares + (all_errors or np.nan))
    return table.rename_axis(columns=title)


def corrected_p(table: pd.DataFrame, epsilon: pd.Series | float) -> pd.Series:
    """The p-values of the table's F, with both df multiplied by ε."""
    return scipy.special.fdtrc(table["num_df"] * epsilon, table["den_df"] * epsilon, table["F"])
