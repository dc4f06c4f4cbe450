"""Fitted lines over the data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, patheffects, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from linmix.arguments import factor_named, need_rows
from linmix.arrays import Flags, Floats
from linmix.design.levels import describe_point
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.checks import partial_residuals
from linmix.inference.checks.partial_residuals import Curve, Curves, default_group
from linmix.report.plots import canvas


def plot_fit(fit: Fit, x: str, group: str | None, by: str | None, levels: Any, at: Any, ax: Axes | None) -> Figure:
    """Draw a panel for each level of the grouping factor, or one panel for all if there are many."""
    need_rows(fit.design, "plot_fit")
    if not (fit.spec.variables or fit.spec.random):
        raise InputError(f"plot_fit draws the fit along a predictor, and {fit.spec.formula!r} has none.")
    if not isinstance(x, str):
        raise InputError(f"x must be the name of a column that the model uses, not this {type(x).__name__}.")
    if not isinstance(at, Mapping | None) or not all(map(_is_value, (at or {}).values())):
        raise InputError(f"at must be a dict with one value for each column that it names, not {at!r}.")
    f = default_group(fit.spec, x) if group is None else factor_named(fit.spec, group)
    curves = partial_residuals.curves(fit, x, f, by, levels, at or {})
    count = len(curves.levels)
    panel_per_level = ax is None and 1 < count <= canvas.MAX_PANELS and curves.x_name != curves.group
    y_name = curves.y_name + (f"\nadjusted to {describe_point(curves.held)}" if curves.held else "")
    if not panel_per_level:
        figure, (panel,) = canvas.panels(1, ax, (5.8 if count or curves.by_name else 4.6, 3.9))
        line_styles = _draw_all_levels(panel, curves)
        canvas.label(panel, curves.x_name, y_name)
        _add_legend(panel, curves, line_styles, **canvas.beside(ax))
        return figure
    size = (2.3, 2.1) if count <= 6 else (1.45, 1.5)
    figure, axes = canvas.panels(count, None, size, columns=3 if count <= 6 else 6, share=True)
    # With several colours in a panel, the population's lines would crowd it.
    with_population = sum(line.level >= 0 for line in curves.lines) == count
    for level, panel in enumerate(axes):
        _draw_level(panel, curves, level, with_population)
        _x_axis(panel, curves, int(size[0] * 10))
        title = curves.levels[level] if count > 6 else f"{curves.group} {curves.levels[level]}"
        panel.set_title(canvas.short(title, int(size[0] * 11)), fontsize="medium", pad=3, **canvas.PLAIN)
    figure.supxlabel(canvas.wrapped(curves.x_name, figure.get_figwidth()), fontsize="medium", **canvas.PLAIN)
    figure.supylabel(canvas.wrapped(y_name, figure.get_figheight()), fontsize="medium", ma="center", **canvas.PLAIN)
    styles = [(str(curves.group), _LEVEL), ("Population", _POPULATION)] if with_population else []
    _add_legend(figure, curves, styles, loc="outside upper center", ncols=6)
    return figure


_LEVEL: dict[str, Any] = {"linewidth": 1.6}
_POPULATION: dict[str, Any] = {"linewidth": 1.1, "linestyle": "--"}


def _draw_level(ax: Axes, curves: Curves, level: int, with_population: bool) -> None:
    rows = curves.level == level
    _draw_data(ax, curves, rows, 1.0)
    own = [line for line in curves.lines if line.level == level]
    for line in own:
        _draw_line(ax, curves, line, _LEVEL | {"markerfacecolor": "none", "markeredgewidth": 0.7})
    for line in curves.lines:
        if with_population and line.level < 0 and line.by == own[0].by:
            _draw_line(
                ax, curves, line, _POPULATION | ({} if curves.by_name else {"color": canvas.GREY}) | {"marker": ""}
            )


def _draw_all_levels(ax: Axes, curves: Curves) -> list[tuple[str, dict[str, Any]]]:
    """Draw every level in one panel, and return the legend's name and style for each kind of line."""
    count = len(curves.levels)
    _draw_data(ax, curves, np.ones(len(curves.x), dtype=bool), 0.55 if count else 0.9)
    own: dict[str, Any] = {"linewidth": 0.8, "alpha": 0.7 if count < 30 else 0.5, "markersize": 3}
    population: dict[str, Any] = {"linewidth": 2.2, "zorder": 3}
    if not curves.by_name:
        population["color"] = rcParams["text.color"]
        if curves.x_levels is not None and not count:  # a line would only suggest an order among the levels
            population |= {"linestyle": "", "markersize": 7}
    if curves.x_name == curves.group:  # a level's line is one point
        own = {"linestyle": "", "color": "C1", "markersize": 6 if count < 30 else 3, "zorder": 4}
        population |= _POPULATION | {"marker": ""}
    halo = {
        "path_effects": [patheffects.withStroke(linewidth=population["linewidth"] + 1.6, foreground=ax.get_facecolor())]
    }
    for line in curves.lines:
        _draw_line(ax, curves, line, population | halo if line.level < 0 else own)
    _x_axis(ax, curves, 45)
    some = "" if count == curves.n_levels else f"\u00a0({count} of {curves.n_levels:,})"
    return [(f"{curves.group}{some}", own), ("Population", population)] if count else []


def _dodged(curves: Curves, x: Floats, by: Any) -> Floats:
    """Within a factor's level, the levels of `by` stand side by side."""
    count = len(curves.by_levels)
    return x if curves.x_levels is None else x + (by - (count - 1) / 2) * 0.6 / count


def _draw_data(ax: Axes, curves: Curves, rows: Flags, opacity: float) -> None:
    x, y, by = _dodged(curves, curves.x[rows], curves.by[rows]), curves.y[rows], curves.by[rows]
    if curves.x_levels is not None:
        width = (0.2 if len(x) > 100 else 0.08) / len(curves.by_levels)
        x = x + np.random.default_rng(0).uniform(-width, width, len(x))
    if len(x) > canvas.MAX_POINTS:  # counts in several colours would hide each other
        canvas.points(ax, x, y, canvas.GREY, 0.8)
        return
    for i in np.unique(by):
        canvas.points(ax, x[by == i], y[by == i], f"C{i}", opacity)


def _draw_line(ax: Axes, curves: Curves, line: Curve, style: dict[str, Any]) -> None:
    marks = {"marker": "D", "markersize": 4.5} if curves.x_levels is not None or len(line.x) == 1 else {}
    ax.plot(_dodged(curves, line.x, line.by), line.y, **{"color": f"C{line.by}", **marks, **style})


def _x_axis(ax: Axes, curves: Curves, room: int) -> None:
    if curves.x_levels is not None:
        canvas.tick_levels(ax.xaxis, curves.x_levels, room)
    elif curves.x_is_date:
        locator = dates.AutoDateLocator(minticks=2, maxticks=max(4, room // 6))  # type: ignore[no-untyped-call]
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _add_legend(owner: Axes | Figure, curves: Curves, styles: list[tuple[str, dict[str, Any]]], **options: Any) -> None:
    entries = []
    if curves.by_name:
        for i, name in enumerate(curves.by_levels):
            entries.append((f"{curves.by_name} = {name}", Line2D([], [], color=f"C{i}", marker="o", markersize=4)))
    for name, style in styles:
        colour = canvas.GREY if curves.by_name or style is _POPULATION else "C0"
        marker = {"marker": "D"} if style.get("linestyle") == "" else {}
        entries.append((name, Line2D([], [], **{"color": colour, **marker, **style})))
    if entries:
        canvas.legend(owner, entries, **options)


def _is_value(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and not pd.isna(value)
