"""Fitted lines along one column of the data, with the partial residuals about them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd

from linmix.arguments import factor_named
from linmix.arrays import Floats, Ints
from linmix.design import Design, ModelSpec, NewRows
from linmix.design.bound_formula import columns_of
from linmix.design.columns import as_list, as_numbers, read_column
from linmix.design.derived import with_group_means_as_columns
from linmix.design.levels import cell_codes, describe_point, enclosing_levels, match
from linmix.design.rounded_labels import rounded_labels
from linmix.exceptions import InputError, some, suggestion
from linmix.fitting.fit import Fit
from linmix.inference.checks.diagnostics import evenly
from linmix.inference.checks.moderators import MAX_COLOURS, Moderator, sorted_codes
from linmix.inference.checks.shrinkage import random_part
from linmix.inference.prediction.back_transforms import BackTransform, back_transformed
from linmix.inference.prediction.estimable import NullSpace
from linmix.inference.prediction.response_means import response_scale

MAX_LINES = 60  # of the levels of a grouping factor
_STEPS = 100  # along a line
_MAX_TICKS = 50  # a numeric column with more values than this stays a number, whatever factor is made of it


@dataclass(frozen=True)
class Curve:
    """One fitted line."""

    x: Floats
    y: Floats
    band: Floats | None  # (2, points): the lower and upper confidence limits
    level: int  # its position in `Curves.levels`, or −1 for the population
    by: int
    panel: int

    def through(self, back: BackTransform) -> Curve:
        """The line on another scale."""
        lower, upper = (self.y, self.y) if self.band is None else self.band
        shown = back_transformed(back, {"estimate": self.y, "se": self.y * 0, "lower": lower, "upper": upper})
        band = None if self.band is None else np.array([shown["lower"], shown["upper"]])
        return replace(self, y=shown["estimate"], band=band)


@dataclass(frozen=True)
class Curves:
    """Points and lines. A factor's levels stand at 0, 1, …, and dates at their days since 1970."""

    x_name: str
    x: Floats
    y: Floats
    x_levels: list[str] | None
    x_is_date: bool
    group: str | None
    n_levels: int  # that could have had a line
    levels: list[str]  # that have one
    level: Ints  # per point, its position in `levels` or −1
    by: Moderator  # with a code per point
    panels: Moderator
    lines: list[Curve]
    held: dict[str, Any]  # the values that the other columns were moved to


def default_group(spec: ModelSpec, x: object) -> int | None:
    """The grouping factor that is `x` itself, or else the first with a slope on it, or else that of fewest levels."""
    factors = spec.factors
    itself = (f for f, factor in enumerate(factors) if factor.name == x)
    sloped = (term.factor for term in spec.random if x in spec.slope_columns(term))
    return next(chain(itself, sloped), min(range(len(factors)), key=lambda f: factors[f].size, default=None))


@dataclass(frozen=True)
class CurveOptions:
    """The arguments of `Results.plot_fit` that choose the lines."""

    x: str
    group: str | bool | None
    by: str | None
    panels: str | None
    levels: Any
    at: Mapping[str, Any]


def _roles(
    design: Design, options: CurveOptions, further: Sequence[str]
) -> tuple[int | None, _Axis, Moderator, Moderator, dict[str, Any]]:
    """The grouping factor, the x axis, the colours, the panels, and the values at which the other columns are held.

    The mean also depends on the `further` columns, which are those of a zero inflation.
    """
    spec, frame, x, by, at = design.spec, design.frame, options.x, options.by, options.at
    predictors = columns_of(
        [*(spec.bound_formula.variables[name] for name in spec.variables), *spec.bound_formula.offsets]
    )
    predictors = tuple(dict.fromkeys([*predictors, *further]))
    f = default_group(spec, x) if options.group is None or options.group is False else factor_named(spec, options.group)
    groups = () if f is None else spec.factors[f].columns
    discrete = {name for variable in spec.variables.values() if variable.categorical for name in variable.columns}
    discrete |= {name for name in further if frame[name].dtype.kind not in "iufMm"}
    discrete |= set(groups) - set(predictors)
    _check_column("x", x, [*predictors, *groups])
    if options.panels is not None:
        _check_column("panels", options.panels, [name for name in predictors if name not in (x, by)])
    if by is None:
        factors = (name for name in predictors if name in discrete and name not in (x, options.panels, *at))
        by = next((name for name in factors if frame[name].nunique() <= MAX_COLOURS), None)
    else:
        _check_column("by", by, [name for name in predictors if name != x])
    for name, value in at.items():
        _check_column("at", name, [name for name in predictors if name != x])
        if name not in (by, options.panels) and (not pd.api.types.is_scalar(value) or pd.isna(value)):
            raise InputError(
                f"at must be a dict with one value for each column that it names, not {at!r}. "
                f"For a line at each of several values, pass by={name!r} too."
            )
    others = [name for name in predictors if name not in (x, by, options.panels)]
    held = {name: at[name] if name in at else _typical(frame[name], name in discrete) for name in others}
    colours, panels = (Moderator.of(frame, name, name in discrete, at.get(name or "")) for name in (by, options.panels))
    if (count := len(colours.labels)) > MAX_COLOURS:
        raise InputError(f"by={by!r} has {count:,} values, and a plot tells at most {MAX_COLOURS} apart.")
    # A level's rows would be split among a continuous moderator's values, so by default it gets no lines.
    is_moderated = colours.values is not None or panels.values is not None
    if options.group is False or (is_moderated and options.group is None and options.levels is None):
        f = None
    return f, _Axis(frame[x], x in discrete), colours, panels, held


def curves(fit: Fit, options: CurveOptions, half_widths: Callable[[NewRows, pd.DataFrame], Floats] | None) -> Curves:
    """Lines for the levels of a grouping factor and for the population, at fixed values of the other columns.

    The points are partial residuals: each is moved by what the model says that those values would do to it. A level's
    line has the effects of the factors that it is nested in, and those of any other factor stay in the points.
    `half_widths` gives those of the population's intervals at some rows and their data, if its lines are to have bands.
    """
    design = with_group_means_as_columns(fit.design)
    spec, frame, x, codes = design.spec, design.frame, options.x, fit.design.rows.codes
    mean = response_scale(fit, None)[1]
    inflation = None if mean is None or mean.categories is not None else mean.parts[0]
    f, axis, by, panels, held = _roles(design, options, [] if mean is None else mean.columns)
    enclosing = [g for g, outer in enumerate(codes) if f is not None and enclosing_levels(codes[f], outer) is not None]
    chosen, shown, level = _choose_levels(fit, f, options.levels)
    null = NullSpace(fit)

    def changed(rows: Ints, columns: Mapping[str, Any]) -> pd.DataFrame:
        """Some rows with other values in `columns` and in those that are held."""
        return frame.iloc[rows].assign(**columns, **held)

    def moved(rows: Ints, columns: Mapping[str, Any], factors: Sequence[int]) -> NewRows:
        """The same, ready to be predicted with the effects of some `factors`."""
        data = changed(rows, columns)
        new = spec.apply(data, factors=factors, allow_new_levels=True)
        # A row stays in its own levels, even if a column that defines them is held.
        kept = rows[new.model_frame.places]
        own = tuple(codes[g][kept] if g in factors else each for g, each in enumerate(new.encoded.codes))
        offset = new.offset
        if inflation is not None:  # on the scale of the log link, it is an offset of log(1 − π)
            logits = inflation.values(data, len(rows))[new.model_frame.places]
            offset = (0 if offset is None else offset) - np.logaddexp(0, logits)
        return replace(new, encoded=replace(new.encoded, codes=own, offset=offset))

    def predict(new: NewRows) -> Floats:
        """The predictions, with NaN where they are not estimable."""
        rows = new.rows
        fitted = fit.batch.predict(rows)[0] + (0 if new.offset is None else new.offset)
        return new.align(np.where(null.estimability(rows.X).estimable, fitted, np.nan)).to_numpy()

    y, nearest = fit.design.response[shown], by.moved_to(by.codes[shown]) | panels.moved_to(panels.codes[shown])
    if (family := fit.family) is not None:
        # Points stay on the response's scale, where only under the log link can they be moved with their means.
        if (held or nearest) and family.model.call.link.name == "log":
            others = random_part(fit, set(range(len(codes))) - set(enclosing))
            y = y * np.exp(predict(moved(shown, nearest, enclosing)) - (np.log(family.means[0]) - others)[shown])
    elif held or nearest:
        residuals = fit.residuals + random_part(fit, set(range(len(codes))) - set(enclosing))
        y = predict(moved(shown, nearest, enclosing)) + residuals[shown]
        if np.isnan(y).any():
            raise InputError(
                f"plot_fit holds {describe_point(held) or ' and '.join(nearest)}, and there the model has no estimate "
                f"for {np.isnan(y).sum():,} rows: it needs an empty cell or a collinear column. Choose other values "
                "with at=, or drop that term."
            )

    def lines(spans: Sequence[tuple[Ints, int, int, int]], factors: Sequence[int], with_bands: bool) -> list[Curve]:
        """Per line, `spans` holds the rows that it spans, and its level, colour and panel."""
        if not spans:
            return []
        grids = [axis.grid(rows) for rows, *_ in spans]
        sizes = [len(places) for places, _ in grids]
        firsts, colour, panel = np.repeat([(rows[0], c, p) for rows, _, c, p in spans], sizes, axis=0).T
        columns = {x: pd.concat([values for _, values in grids]).array} | by.moved_to(colour) | panels.moved_to(panel)
        new, ends = moved(firsts, columns, factors), np.cumsum(sizes)[:-1]
        fitted = predict(new)
        bands: Sequence[Floats | None] = [None] * len(spans)
        if with_bands and half_widths is not None:
            halves = new.align(half_widths(new, changed(firsts, columns)))
            bands = np.split(fitted + np.outer([-1, 1], halves), ends, axis=1)
        parts = zip(spans, grids, np.split(fitted, ends), bands, strict=True)
        return [Curve(places, part, band, *span[1:]) for span, (places, _), part, band in parts]

    of_levels = [
        (rows, level[rows[0]], by.codes[rows[0]], panels.codes[rows[0]])
        for rows in _cells(shown[level[shown] >= 0], [level, by.codes, panels.codes])
    ]
    of_population = [
        (rows, -1, colour, panel)
        for rows in _cells(shown, [each.codes for each in (by, panels) if each.values is None])
        for colour, panel in product(by.spread(rows), panels.spread(rows))
    ]
    return Curves(
        x_name=x,
        x=axis.places[shown],
        y=y,
        x_levels=axis.labels,
        x_is_date=axis.labels is None and frame[x].dtype.kind == "M",
        group=None if f is None else spec.factors[f].name,
        n_levels=len(chosen) if f is None or options.levels is not None else spec.factors[f].size,
        levels=[] if f is None else rounded_labels(spec.factors[f].levels[chosen]),
        level=level[shown],
        by=replace(by, codes=by.codes[shown]),
        panels=replace(panels, codes=panels.codes[shown]),
        lines=[*lines(of_levels, enclosing, False), *lines(of_population, [], True)],
        held=held | dict.fromkeys(nearest, "nearest"),
    )


def _cells(rows: Ints, codes: Sequence[Ints]) -> list[Ints]:
    """Some rows, split by the combinations of `codes`."""
    cells = cell_codes((each[rows] for each in codes), len(rows))
    return np.split(rows[cells.argsort(kind="stable")], np.bincount(cells).cumsum())[:-1]


def _check_column(argument: str, name: object, known: Sequence[str]) -> None:
    if not isinstance(name, str) or name not in known:
        choices = f"one of the model's columns {some(list(dict.fromkeys(known)), 10)}" if known else "a further column"
        raise InputError(f"{argument} must name {choices}, not {name!r}.{suggestion(str(name), known)}")


def _typical(column: pd.Series, discrete: bool) -> Any:
    """The value at which a column is held: its mean, or its mode if it is not numeric."""
    return column.mode().iloc[0] if discrete or column.dtype.kind not in "iufMm" else column.mean()


def _choose_levels(fit: Fit, f: int | None, levels: Any) -> tuple[Ints, Ints, Ints]:
    """The levels that get a line, the rows that are shown, and each row's position among those levels or −1."""
    rows = np.arange(fit.design.nobs)
    if f is None:
        if levels is not None:
            raise InputError(
                "levels= chooses among the levels of a grouping factor, and here there is none: the model has no "
                "random terms, or group is False."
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
            codes, levels = sorted_codes(column)
            self.places, self.labels = codes.astype(np.float64), rounded_labels(levels)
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
