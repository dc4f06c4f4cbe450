"""Fitted lines along one column of the data, with the partial residuals about them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design import ModelSpec
from linmix.design.bound_formula import columns_of
from linmix.design.columns import as_list, as_numbers, read_column
from linmix.design.levels import as_text, describe_point, enclosing_levels, match
from linmix.exceptions import InputError, some, suggestion
from linmix.fitting.fit import Fit
from linmix.inference.checks.diagnostics import evenly
from linmix.inference.checks.shrinkage import random_part
from linmix.inference.prediction.estimable import NullSpace

MAX_LINES = 60  # of the levels of a grouping factor, or of `by`
MAX_COLOURS = 10
_STEPS = 100  # along a line
_MAX_TICKS = 50  # a numeric column with more values than this stays a number, whatever factor is made of it


@dataclass(frozen=True)
class Curve:
    """One fitted line."""

    x: Floats
    y: Floats
    level: int  # its position in `Curves.levels`, or −1 for the population
    by: int


@dataclass(frozen=True)
class Curves:
    """Points and lines. A factor's levels stand at 0, 1, …, and dates at their days since 1970."""

    x_name: str
    y_name: str
    x: Floats
    y: Floats
    x_levels: list[str] | None
    x_is_date: bool
    group: str | None
    n_levels: int  # that could have had a line
    levels: list[str]  # that have one
    level: Ints  # per point, its position in `levels` or −1
    by_name: str | None
    by_levels: list[str]
    by: Ints  # per point
    lines: list[Curve]
    held: dict[str, Any]  # the values that the other columns were moved to


def default_group(spec: ModelSpec, x: object) -> int | None:
    """The grouping factor that is `x` itself, or else the first with a slope on it, or else that of fewest levels."""
    factors = spec.factors
    itself = (f for f, factor in enumerate(factors) if factor.name == x)
    sloped = (term.factor for term in spec.random if x in spec.slope_columns(term))
    return next(chain(itself, sloped), min(range(len(factors)), key=lambda f: factors[f].size, default=None))


def curves(fit: Fit, x: str, f: int | None, by: str | None, levels: Any, at: Mapping[str, Any]) -> Curves:
    """Lines for the levels of grouping factor `f` and for the population, at fixed values of the other columns.

    The points are partial residuals: each is moved by what the model says that those values would do to it. A level's
    line has the effects of the factors that it is nested in, and those of any other factor stay in the points.
    """
    spec, frame = fit.spec, fit.design.frame
    predictors = columns_of(
        [*(spec.bound_formula.variables[name] for name in spec.variables), *spec.bound_formula.offsets]
    )
    groups = () if f is None else spec.factors[f].columns
    discrete = {name for variable in spec.variables.values() if variable.categorical for name in variable.columns}
    discrete |= set(groups) - set(predictors)
    _check_column("x", x, [*predictors, *groups])
    if by is None:
        factors = (name for name in predictors if name in discrete and name not in (x, *at))
        by = next((name for name in factors if frame[name].nunique() <= MAX_COLOURS), None)
    else:
        _check_column("by", by, [name for name in predictors if name != x])
    others = [name for name in predictors if name not in (x, by)]
    for name in at:
        _check_column("at", name, others)
    held = {name: at[name] if name in at else _typical(frame[name], name in discrete) for name in others}

    by_codes, by_levels = (np.zeros(len(frame), np.intp), pd.Index([""])) if by is None else _codes(frame[by])
    if len(by_levels) > MAX_COLOURS:
        raise InputError(f"by={by!r} has {len(by_levels):,} values, and a plot tells at most {MAX_COLOURS} apart.")
    codes = fit.design.rows.codes
    enclosing = [g for g, outer in enumerate(codes) if f is not None and enclosing_levels(codes[f], outer) is not None]
    chosen, shown, level = _choose_levels(fit, f, levels)
    axis = _Axis(frame[x], x in discrete)

    null = NullSpace(fit)

    def predict(rows: Ints, values: Any, factors: Sequence[int]) -> Floats:
        """The predictions for some rows with x set to `values`, and NaN where they are not estimable."""
        new = spec.apply(frame.iloc[rows].assign(**{x: values}, **held), factors=factors, allow_new_levels=True)
        # A row stays in its own levels, even if a column that defines them is held.
        kept = rows[new.model_frame.places]
        own = tuple(codes[g][kept] if g in factors else each for g, each in enumerate(new.encoded.codes))
        moved = replace(new, encoded=replace(new.encoded, codes=own)).rows
        fitted = fit.batch.predict(moved)[0] + (0 if new.offset is None else new.offset)
        return new.align(np.where(null.gaps(moved.X).estimable, fitted, np.nan)).to_numpy()

    y = fit.design.response[shown]
    if held:
        residuals = fit.residuals + random_part(fit, set(range(len(codes))) - set(enclosing))
        y = predict(shown, frame[x].array[shown], enclosing) + residuals[shown]
        if np.isnan(y).any():
            raise InputError(
                f"plot_fit holds {describe_point(held)}, and there the model has no estimate for {np.isnan(y).sum():,} "
                "rows: it needs an empty cell or a collinear column. Choose other values with at=, or drop that term."
            )

    def lines(rows: Ints, owner: Ints, factors: Sequence[int]) -> list[Curve]:
        members = pd.Series(rows).groupby(owner * len(by_levels) + by_codes[rows]).indices
        if not members:
            return []
        grids = [axis.grid(rows[part]) for part in members.values()]
        sizes = [len(places) for places, _ in grids]
        firsts = np.repeat([rows[part[0]] for part in members.values()], sizes)
        fitted = predict(firsts, pd.concat([values for _, values in grids]).array, factors)
        parts = zip(members, grids, np.split(fitted, np.cumsum(sizes)[:-1]), strict=True)
        return [Curve(places, part, *divmod(int(key), len(by_levels))) for key, (places, _), part in parts]  # type: ignore[call-overload]

    drawn = level[shown] >= 0
    population = lines(shown, np.full(len(shown), -1), [])
    return Curves(
        x_name=x,
        y_name=spec.response or "",
        x=axis.places[shown],
        y=y,
        x_levels=axis.labels,
        x_is_date=axis.labels is None and frame[x].dtype.kind == "M",
        group=None if f is None else spec.factors[f].name,
        n_levels=len(chosen) if f is None or levels is not None else spec.factors[f].size,
        levels=[] if f is None else as_text(spec.factors[f].levels[chosen], trim=True),
        level=level[shown],
        by_name=by,
        by_levels=as_text(by_levels, trim=True),
        by=by_codes[shown],
        lines=[*lines(shown[drawn], level[shown][drawn], enclosing), *population],
        held=held,
    )


def _check_column(argument: str, name: object, known: Sequence[str]) -> None:
    if not isinstance(name, str) or name not in known:
        choices = f"one of the model's columns {some(list(dict.fromkeys(known)), 10)}" if known else "a further column"
        raise InputError(f"{argument} must name {choices}, not {name!r}.{suggestion(str(name), known)}")


def _codes(column: pd.Series) -> tuple[Ints, pd.Index]:
    codes, levels = pd.factorize(column, sort=True)
    return codes, pd.Index(levels.tolist())


def _typical(column: pd.Series, discrete: bool) -> Any:
    """The value at which a column is held: its mean, or its mode if it is not numeric."""
    return column.mode().iloc[0] if discrete or column.dtype.kind not in "iufMm" else column.mean()


def _choose_levels(fit: Fit, f: int | None, levels: Any) -> tuple[Ints, Ints, Ints]:
    """The levels that get a line, the rows that are shown, and each row's position among those levels or −1."""
    rows = np.arange(fit.design.nobs)
    if f is None:
        if levels is not None:
            raise InputError(
                "levels= chooses among the levels of a grouping factor, and the model has no random terms."
            )
        return rows[:0], rows, np.full(len(rows), -1)
    factor = fit.spec.factors[f]
    chosen = evenly(factor.size, MAX_LINES)
    if levels is not None:
        listed = as_list(levels)
        if not all(map(pd.api.types.is_hashable, listed)):
            raise InputError(f"levels= takes a plain list of levels of {factor.name}, not one of lists.")
        labels = pd.Index(listed).unique()
        if not 0 < len(labels) <= MAX_LINES:
            raise InputError(f"levels= takes 1 to {MAX_LINES} levels of {factor.name}, not {len(labels):,}.")
        if ((chosen := match(factor.levels, labels)) < 0).any():
            raise InputError(f"These are not levels of {factor.name}: {some(labels[chosen < 0].tolist())}.")
    positions = np.full(factor.size, -1)
    positions[chosen] = np.arange(len(chosen))
    level = positions[fit.design.rows.codes[f]]
    return chosen, rows if levels is None else rows[level >= 0], level


class _Axis:
    """Where a column's values stand along x."""

    def __init__(self, column: pd.Series, discrete: bool) -> None:
        self.column, self.labels = column, None
        is_number = column.dtype.kind in "iuf"
        self.is_smooth = is_number and not discrete  # whether the model has a value between any two of the data's
        if column.dtype.kind not in "iufMm" or (discrete and column.nunique() <= _MAX_TICKS):
            codes, levels = _codes(column)
            self.places, self.labels = codes.astype(np.float64), as_text(levels, trim=True)
        else:
            self.places = as_numbers(read_column(column)[0])

    def grid(self, rows: Ints) -> tuple[Floats, pd.Series]:
        """The places of a line that spans some rows, and the column's values there."""
        own = self.places[rows]
        if self.is_smooth:
            places = np.unique(np.linspace(own.min(), own.max(), _STEPS))
            return places, pd.Series(places)
        places, firsts = np.unique(own, return_index=True)
        kept = evenly(len(places), _STEPS if self.labels is None else len(places))
        return places[kept], self.column.iloc[rows[firsts[kept]]]
