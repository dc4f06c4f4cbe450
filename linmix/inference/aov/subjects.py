"""Who was measured in which cell: the subjects and the within-subject factors that `Error()` names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design import Design
from linmix.design.bound_formula import columns_of
from linmix.design.columns import Column, as_factor
from linmix.design.levels import Cells, CodedColumn, cross, describe_point
from linmix.exceptions import InputError, some
from linmix.formula import Term


def is_constant_within(column: Column, codes: Ints) -> bool:
    """Whether a column has one value in each level of a factor."""
    values = column.codes if isinstance(column, CodedColumn) else column
    own = np.empty(codes.max() + 1, dtype=values.dtype)
    own[codes] = values
    return np.array_equal(own[codes], values)


def crossed(design: Design, names: Sequence[str]) -> tuple[Ints, Cells]:
    """Each row's combination of some columns, and the combinations that occur."""
    if not names:
        return np.zeros(design.nobs, dtype=np.intp), Cells(())
    return cross([as_factor(design.model_frame.columns[name]) for name in names])


@dataclass(frozen=True, eq=False)
class CellMeans:
    """Each subject's mean in each cell."""

    means: Floats  # (subjects, cells)
    rows: Ints  # (subjects, cells): one of the rows behind each mean
    factors: dict[str, Ints]  # per within-subject factor, its level in each cell
    fewest: int  # rows behind a mean
    most: int

    def notes(self) -> Iterator[str]:
        if self.fewest < self.most:
            yield f"Each subject's rows in a cell, from {self.fewest:,} to {self.most:,} of them, were averaged."
        elif self.most > 1:
            yield f"Each subject's {self.most:,} rows in a cell were averaged. The sums of squares count them all."


@dataclass(frozen=True, eq=False)
class Subjects:
    """The subjects, or the blocks or plots that take their place, and how each predictor varies among them."""

    names: Term  # the columns that identify a subject
    codes: Ints  # (n,)
    levels: Cells
    between: Term  # the predictors that are constant within each subject
    within: Term  # the others that Error() names: their combinations are the cells
    unnamed: Term  # the rest

    @classmethod
    def of(cls, design: Design, errors: Sequence[Term]) -> Self:
        """A subject is a level of the first error term, or of any later column in Error() that is not a predictor."""
        bound = design.spec.bound_formula
        predictors = columns_of([*(bound.variables[name] for name in bound.predictors), *bound.offsets])
        named = dict.fromkeys(name for term in errors for name in term)
        names = tuple(name for name in named if name in errors[0] or name not in predictors)
        codes, levels = crossed(design, names)
        between = tuple(name for name in predictors if is_constant_within(design.model_frame.columns[name], codes))
        within = tuple(name for name in named if name in predictors and name not in between)
        return cls(names, codes, levels, between, within, tuple(n for n in predictors if n not in between + within))

    @property
    def name(self) -> str:
        return ":".join(self.names)

    @property
    def nesting(self) -> str:
        """As Error() spells these subjects and the factors within them: "id / (a * b)"."""
        cells = " * ".join(self.within)
        return self.name + (f" / ({cells})" if len(self.within) > 1 else f" / {cells}" * bool(cells))

    def cells(self, design: Design, errors: Sequence[Term], mixed_formula: Callable[[], str]) -> CellMeans:
        """Average each subject's rows in each cell. A subject that lacks a cell is refused."""
        codes, cells = crossed(design, self.within)
        size, count = int(codes.max()) + 1, len(self.levels)
        places = self.codes * size + codes
        if count * size <= design.nobs and (counts := np.bincount(places, minlength=count * size)).all():
            rows = np.empty(count * size, dtype=np.intp)
            rows[places] = np.arange(design.nobs)
            level = design.response[rows]  # sums about it keep their digits
            means = level + np.bincount(places, design.response - level[places]) / counts
            factors = {name: part.codes for name, part in zip(self.within, cells.parts, strict=True)}
            if size < math.prod(len(part.levels) for part in cells.parts):
                self._check_crossed(factors, design, errors, mixed_formula)
            return CellMeans(means.reshape(count, size), rows.reshape(count, size), factors, counts.min(), counts.max())
        lacking = np.flatnonzero(np.bincount(np.unique(places) // size) < size)
        cell = np.setdiff1d(np.arange(size), codes[self.codes == lacking[0]])[0]
        point = {name: part.levels[part.codes[cell]] for name, part in zip(self.within, cells.parts, strict=True)}
        first, *others = self.levels.labels[lacking].tolist()
        raise InputError(
            f"{self.name} {first} has no row for {describe_point(point)}"
            f"{', once rows with missing values are dropped' * bool(design.n_dropped)}"
            f"{f'; cells are also missing for {some(others)}' * bool(others)}. "
            f"Error() needs every {self.name} in every cell. A mixed model uses all the data:\n"
            f"    linmix.fit({mixed_formula()!r}, data)"
        )

    def _check_crossed(
        self, factors: dict[str, Ints], design: Design, errors: Sequence[Term], mixed: Callable[[], str]
    ) -> None:
        """Refuse factors that Error() crosses, if nobody has some combination of them: their strata would overlap."""
        for first, second in combinations([[name for name in self.within if name in term] for term in errors], 2):
            if set(first) <= set(second) or set(second) <= set(first):
                continue
            frame = pd.DataFrame({name: factors[name] for name in (*first, *second)})
            own, other = frame[first].drop_duplicates(), frame[second].drop_duplicates()
            wanted = own.merge(other, "cross" if set(first).isdisjoint(second) else "inner")
            absent = wanted.merge(frame.drop_duplicates(), "left", indicator=True)["_merge"] == "left_only"
            if absent.any():
                cell = wanted.iloc[absent.to_numpy().argmax()]
                point = {
                    name: as_factor(design.model_frame.columns[name]).levels[cell[name]] for name in first + second
                }
                raise InputError(
                    f"No {self.name} has a row for {describe_point(point)}, and Error() crosses these factors. Combine "
                    f"them into one, or fit a mixed model:\n    linmix.fit({mixed()!r}, data)"
                )

    def notes(self, design: Design, errors: Sequence[Term]) -> Iterator[str]:
        """Two ways in which Error() may not say what was meant."""
        if apart := [":".join(term) for term in errors if set(term) <= set(self.within)]:
            yield (
                f"Error() has {apart[0]} outside {self.name}, so its stratum is the effect itself, with no error. "
                f"For repeated measures, write Error({self.nesting})."
            )
        columns = (each.columns for each in design.spec.variables.values() if each.categorical)
        factors = {name for names in columns for name in names}
        if varying := [name for name in self.unnamed if name in factors]:
            yield (
                f"{' and '.join(varying)} {'are' if len(varying) > 1 else 'is'} tested within {self.name}, as in a "
                f"split plot. If the same {self.name} label means another {self.name} at each level of {varying[0]}, "
                f"write Error({varying[0]}:{self.nesting})."
            )
