"""Summaries of the predictors, from which a reference grid is built. They add over the partitions of a Dask frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.design.columns import Column, as_factor, as_numbers, read_column, to_series
from linmix.design.levels import CodedColumn, cell_codes, concatenate
from linmix.design.model_frame import ModelFrame


@dataclass(frozen=True, eq=False)
class CovariateSummary:
    """A covariate's range and sum. Dates and durations are summed in days."""

    count: int
    total: float
    ends: pd.Series  # the least and the greatest, or the one value that there is
    only_ends: bool  # whether it has no other values, as an indicator has not

    @classmethod
    def of(cls, column: Column) -> Self:
        values = as_numbers(column)
        at = np.array([values.argmin(), values.argmax()])
        only_ends = bool(((values == values[at[0]]) | (values == values[at[1]])).all())
        return cls(len(values), float(values.sum()), to_series(column[at]).drop_duplicates(), only_ends)

    def __add__(self, other: CovariateSummary) -> CovariateSummary:
        both = pd.concat([self.ends, other.ends]).drop_duplicates().sort_values()
        only_ends = self.only_ends and other.only_ends and len(both) <= 2
        ends = both.iloc[[0, -1]].drop_duplicates()
        return CovariateSummary(self.count + other.count, self.total + other.total, ends, only_ends)

    @property
    def is_time(self) -> bool:
        return self.ends.dtype.kind in "Mm"

    @property
    def limits(self) -> Floats:
        return as_numbers(read_column(self.ends)[0])[[0, -1]]

    @property
    def mean(self) -> pd.Series:
        mean = self.total / self.count
        mean = mean if abs(mean) > 1e-15 * np.abs(self.limits).max() else 0.0  # that of a centred column
        return self.ends.iloc[:1] + pd.Timedelta(days=mean - self.limits[0]) if self.is_time else pd.Series([mean])


@dataclass(frozen=True, eq=False)
class PredictorSummary:
    """The observed combinations of the factors with the total weight of their rows, and a summary of each covariate."""

    factors: Mapping[str, CodedColumn]  # (combinations,)
    weights: Floats
    covariates: Mapping[str, CovariateSummary]

    @classmethod
    def of(cls, columns: Sequence[str], coerced: set[str], model_frame: ModelFrame) -> Self:
        """Summarise some columns of a model frame. `coerced` are those that the formula makes factors of."""
        factors, covariates = {}, {}
        for name in columns:
            column = model_frame.columns[name]
            if name in coerced or (isinstance(column, CodedColumn) and column.is_factor):
                factors[name] = as_factor(column)
            else:
                covariates[name] = CovariateSummary.of(column)
        return cls(*_combinations(factors, model_frame.weights, len(model_frame)), covariates)

    def __add__(self, other: PredictorSummary) -> PredictorSummary:
        factors = {name: concatenate(mine, other.factors[name]) for name, mine in self.factors.items()}
        covariates = {name: mine + other.covariates[name] for name, mine in self.covariates.items()}
        weights = np.r_[self.weights, other.weights]
        return PredictorSummary(*_combinations(factors, weights, len(weights)), covariates)


def _combinations(
    factors: Mapping[str, CodedColumn], weights: Floats | None, size: int
) -> tuple[dict[str, CodedColumn], Floats]:
    """The distinct combinations of the factors among `size` rows, and the total weight of each."""
    if not factors:
        return {}, np.ones(1)
    cells = cell_codes((each.codes for each in factors.values()), size)
    example = np.empty(cells.max() + 1, dtype=np.intp)
    example[cells] = np.arange(size)
    distinct = {name: replace(each, codes=each.codes[example]) for name, each in factors.items()}
    return distinct, np.bincount(cells, weights).astype(np.float64)
