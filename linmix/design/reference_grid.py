"""The reference grid of marginal means: every combination of the predictors' values, averaged without being built.

A term's columns depend on a few predictors only, so each term is averaged over its own small part of the grid.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design.bound_formula import columns_of
from linmix.design.columns import Column, as_list, read_column, to_series, value_kind
from linmix.design.derived import with_group_means_as_columns
from linmix.design.design import Design
from linmix.design.expressions import Expression, coerced_columns, evaluate_numbers
from linmix.design.levels import CodedColumn, cell_codes, enclosing_levels, match
from linmix.design.model_frame import ModelFrame
from linmix.design.predictor_summary import CovariateSummary, PredictorSummary
from linmix.exceptions import InputError, some, suggestion

MAX_CELLS = 2_000_000  # in the part of the grid that one term needs

Points = dict[str, Ints]  # per column, (cells,): a position among its axis's values


@dataclass(frozen=True, eq=False)
class Axis:
    """The values that a column of the data takes in the grid."""

    values: pd.Series
    codes: Ints | None = None  # for a factor: each observed combination's position in `values`, or −1

    @cached_property
    def column(self) -> Column:
        return read_column(self.values)[0]

    @property
    def labels(self) -> pd.Index:
        return pd.Index(self.values.tolist())


def _listed(name: str, values: Any) -> pd.Series:
    try:
        listed = pd.Series(as_list(values))
        usable = len(listed) and not listed.isna().any() and listed.is_unique
    except TypeError:
        usable = False
    if not usable:
        raise InputError(f"at= needs one or more distinct values of {name!r}, none of them missing, not {values!r}.")
    return listed


def _factor_axis(name: str, coded: CodedColumn, wanted: pd.Series | None) -> Axis:
    chosen = np.arange(len(coded.levels))
    if wanted is not None:
        chosen = match(coded.levels, pd.Index(wanted))
        if (chosen < 0).any():
            raise InputError(
                f"at= asks for {some(wanted[chosen < 0].tolist())}, but the levels of {name!r} are "
                f"{some(coded.levels.tolist(), 10)}."
            )
    places = np.full(len(coded.levels), -1)
    places[chosen] = np.arange(len(chosen))
    return Axis(to_series(replace(coded, codes=chosen)), coded.codes if wanted is None else places[coded.codes])


def _covariate_axis(name: str, covariate: CovariateSummary, wanted: pd.Series | None, is_named: bool) -> Axis:
    if wanted is None:  # an indicator that is named takes both its values
        return Axis(covariate.ends if is_named and covariate.only_ends else covariate.mean)
    kind = value_kind(covariate.ends.dtype)
    try:
        if covariate.is_time and wanted.dtype.kind == "O":
            wanted = pd.to_datetime(wanted) if covariate.ends.dtype.kind == "M" else pd.to_timedelta(wanted)
        elif wanted.dtype.kind == "O":
            wanted = pd.to_numeric(wanted)
        usable = value_kind(wanted.dtype) == kind and (covariate.is_time or np.isfinite(wanted).all())
    except (TypeError, ValueError):
        usable = False
    if not usable or wanted.dtype.kind == "b":
        raise InputError(
            f"{name!r} is a covariate, so at= needs {'' if covariate.is_time else 'finite '}{kind} for it, "
            f"not {some(wanted.tolist())}."
        )
    return Axis(wanted)


def _summarise(
    columns: Sequence[str], coerced: set[str], trials: Expression | None, model_frame: ModelFrame
) -> PredictorSummary:
    if trials is not None:
        weights = evaluate_numbers(trials, model_frame) * (1 if model_frame.weights is None else model_frame.weights)
        model_frame = replace(model_frame, weights=weights)
    return PredictorSummary.of(columns, coerced, model_frame)


def look_up(points: Points, others: Points, names: Sequence[str], sizes: tuple[int, int]) -> tuple[Ints, Ints]:
    """Common codes for the combinations of `names` in two sets of cells, whose `sizes` are given."""
    both = cell_codes((np.concatenate([points[name], others[name]]) for name in names), sum(sizes))
    return both[: sizes[0]], both[sizes[0] :]


class ReferenceGrid:
    """Factors at their levels and covariates at their means, unless `at` says otherwise.

    A factor that is nested in others, by the data or by the formula, is combined with them only as it was observed.

    Parameters
    ----------
    names, by
        The predictors that the means are for. With the factors that they are nested in, they make up `targets`.
    at
        Per predictor, the values to use.
    proportional
        Whether cells are weighted by their share of the data, and not equally. Each trial counts as a row.
    further
        The designs of other formulas that the means depend on, such as a zero inflation's. Their columns join the grid.
    """

    def __init__(
        self,
        design: Design,
        names: list[Any],
        by: list[Any],
        at: Mapping[str, Any],
        proportional: bool,
        further: Sequence[Design] = (),
    ) -> None:
        design = with_group_means_as_columns(design)
        self.design, self.proportional = design, proportional
        self._specs = [design.spec, *(with_group_means_as_columns(each).spec for each in further)]
        formulas = [spec.bound_formula for spec in self._specs]
        self._variables = {name: each.variables[name] for each in formulas for name in each.formula.fixed.variables}
        self.columns = columns_of(
            [*self._variables.values(), *(offset for each in formulas for offset in each.offsets)]
        )
        if further:  # a group mean that only they use stays at its average
            self.columns = tuple(name for name in self.columns if name in design.model_frame.columns)
        named = [self.column_named(name) for name in names + by]
        if len(set(named)) < len(named):
            raise InputError(f"Name each predictor once, not {some(names + by, 10)}.")
        wanted = {self.column_named(name): _listed(name, values) for name, values in at.items()}
        self.chosen = tuple(wanted)  # the columns that `at` names
        coerced = set(coerced_columns(self._variables.values()))
        self.summary = summary = design.fold_model_frames(
            partial(_summarise, self.columns, coerced, formulas[0].trials)
        )
        self.axes: dict[str, Axis] = {}
        levels: Points = {}
        for name in self.columns:
            if name in summary.factors:
                coded = self._ordered(name, summary.factors[name])
                self.axes[name], levels[name] = _factor_axis(name, coded, wanted.get(name)), coded.codes
            else:
                self.axes[name] = _covariate_axis(name, summary.covariates[name], wanted.get(name), name in named)
        self._codes = {name: axis.codes for name, axis in self.axes.items() if axis.codes is not None}
        self.parents = self._nesting(levels)
        outer = {name for parents in self.parents.values() for name in parents}
        self.nested = [name for name in self.columns if self.parents[name] or name in outer]
        own, within = named[: len(names)], named[len(names) :]
        self.by = self._with_parents(within)
        self.names = [name for name in self._with_parents(own) if name not in self.by]
        self.targets = self.names + self.by

    def _with_parents(self, names: list[str]) -> list[str]:
        return list(dict.fromkeys([*names, *(up for name in names for up in self.parents[name])]))

    def column_named(self, name: Any) -> str:
        """A predictor's column, from its own name or from a call such as `factor(k)` that wraps it alone."""
        if isinstance(name, str):
            if name in self.columns:
                return name
            if name in self._variables and len(wrapped := coerced_columns([self._variables[name]])) == 1:
                return wrapped[0]
            for formula in (spec.bound_formula for spec in self._specs):
                if name in (quoted := formula.bare_columns(formula.formula.fixed.variables)):
                    return quoted[name]
            alike = [each for each in self.columns if "(" in each and each.replace(" ", "") == name.replace(" ", "")]
            if len(alike) == 1:
                return alike[0]
        known = f"Those are {some(self.columns, 10)}." if self.columns else "It has none."
        raise InputError(
            f"{name!r} is not a column that the fixed part of the model uses. {known}"
            f"{suggestion(str(name), self.columns)}"
        )

    def _ordered(self, name: str, coded: CodedColumn) -> CodedColumn:
        """A column's levels in the order that the model has them in, as after `relevel`."""
        for label, expression in self._variables.items():
            levels = next(spec.variables[label].levels for spec in self._specs if label in spec.variables)
            is_its_factor = name in (label, *coerced_columns([expression]))
            if is_its_factor and levels is not None and len(levels) == len(coded.levels):
                order = match(coded.levels, levels)
                if (order >= 0).all() and (np.diff(order) < 0).any():
                    return replace(coded, codes=order.argsort()[coded.codes], levels=coded.levels[order])
        return coded

    def _nesting(self, codes: Points) -> dict[str, list[str]]:
        """Per column, all the factors that it is nested in."""
        terms = [set(columns_of(self._variables[v] for v in t.variables)) for spec in self._specs for t in spec.terms]
        within = set()
        for inner, outer in permutations(codes, 2):
            by_formula = all(outer in term for term in terms if inner in term)
            if by_formula or enclosing_levels(codes[inner], codes[outer]) is not None:
                within.add((inner, outer))
        for middle in codes:
            within |= {(a, b) for a, b in permutations(codes, 2) if {(a, middle), (middle, b)} <= within}
        return {a: [b for b in codes if (a, b) in within and (b, a) not in within] for a in self.columns}

    @cached_property
    def _observed(self) -> tuple[Points, Floats]:
        """The combinations of the factors that have rows and are in the grid, and the weight of those rows."""
        inside = np.all([each >= 0 for each in self._codes.values()], axis=0)
        return {name: each[inside] for name, each in self._codes.items()}, self.summary.weights[inside]

    def _frequencies(self, points: Points, names: Sequence[str], size: int) -> Floats:
        """Per cell, the total weight of the rows that agree with it on the factors `names`."""
        observed, weights = self._observed
        mine, theirs = look_up(points, observed, names, (size, len(weights)))
        return np.bincount(theirs, weights, minlength=mine.max(initial=0) + 1)[mine].astype(np.float64)

    def cells(self, columns: Iterable[str]) -> tuple[Points, Floats]:
        """The part of the grid that some columns need, and its cells' weights among those that agree on the targets."""
        needed = set(columns)
        if self.proportional or needed & set(self.nested):
            needed |= set(self.nested)
        points: Points = {}
        weights = np.ones(1)
        for name in sorted((name for name in self.columns if name in needed), key=lambda name: len(self.parents[name])):
            count = len(self.axes[name].values)
            if len(weights) * count > MAX_CELLS:
                raise InputError(
                    f"The means need {len(weights) * count:,} combinations of {some([*points, name], 10)}, and the "
                    f"limit is {MAX_CELLS:,}. Choose fewer values with at=."
                )
            before, own = np.divmod(np.arange(len(weights) * count), count)
            points = {**{other: each[before] for other, each in points.items()}, name: own}
            if self.parents[name]:
                seen = self._frequencies(points, [name, *self.parents[name]], len(own)) > 0
                points, before = {other: each[seen] for other, each in points.items()}, before[seen]
            weights = weights[before] / (1 if name in self.targets else np.bincount(before)[before])
        averaged = [name for name in points if name in self._codes and name not in self.targets]
        if self.proportional and averaged:
            given = {up for name in averaged for up in self.parents[name] if up in self.targets}
            weights = self._frequencies(points, [*averaged, *given], len(weights))
        return points, weights

    @cached_property
    def rows(self) -> Points:
        """The cells that the means are for. The first target varies fastest."""
        points, weights = self.cells(self.targets)
        if not len(weights):
            raise InputError(f"No combination of {some(self.nested, 10)} that at= asks for occurs in the data.")
        codes = cell_codes((points[name] for name in reversed(self.targets)), len(weights))
        first = np.unique(codes, return_index=True)[1]
        return {name: points[name][first] for name in self.targets}

    @property
    def size(self) -> int:
        return len(self.rows[self.targets[0]]) if self.targets else 1
