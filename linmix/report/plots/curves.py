"""Fitted lines over the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib import patheffects, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from linmix.arguments import need_rows
from linmix.arrays import Flags, Floats
from linmix.design.levels import describe_point
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.checks import bands, partial_residuals
from linmix.inference.checks.partial_residuals import Curve, CurveOptions, Curves
from linmix.inference.fixed.testers import Tester
from linmix.inference.prediction.back_transforms import BackTransform
from linmix.inference.prediction.response_means import MeanCategory
from linmix.report.plots import canvas


def plot_fit(
    fit: Fit, options: CurveOptions, back: BackTransform, tester: Tester | None, alpha: float, ax: Axes | None
) -> Figure:
    """Draw a panel for each level of the grouping factor, or all its levels together. `tester` gives the bands."""
    need_rows(fit.design, "plot_fit")
    if not (fit.spec.variables or fit.spec.random):
        raise InputError(f"plot_fit draws the fit along a predictor, and {fit.spec.formula!r} has none.")
    if not isinstance(options.x, str):
        raise InputError(f"x must be the name of a column that the model uses, not this {type(options.x).__name__}.")
    if not isinstance(options.at, Mapping):
        raise InputError(f"at must be a dict with one value for each column that it names, not {options.at!r}.")
    if fit.family is not None and fit.family.model.has_thresholds:
        back = MeanCategory.of(fit.family)
    half_widths = None if tester is None else partial(bands.half_widths, fit, tester, alpha)
    curves = partial_residuals.curves(fit, options, half_widths)
    curves = replace(
        curves, y=curves.y if fit.family else back.value(curves.y), lines=[line.through(back) for line in curves.lines]
    )
    count = len(curves.levels)
    together = (
        ax is not None or curves.panels.name or not 1 < count <= canvas.MAX_PANELS or curves.x_name == curves.group
    )
    # With several colours in a level's panel, the population's lines would crowd it.
    with_population = bool(together) or len([line for line in curves.lines if line.level >= 0]) == count
    y_name = back.response + f", with {100 * (1 - alpha):g}% interval" * (tester is not None and with_population)
    are_points_moved = fit.problem.family is None or fit.problem.family.link.name == "log"
    y_name += f"\n{'adjusted to' if are_points_moved else 'lines at'} {describe_point(curves.held)}" * bool(curves.held)
    return _levels_together(curves, y_name, ax) if together else _panel_per_level(curves, y_name, with_population)


def _levels_together(curves: Curves, y_name: str, ax: Axes | None) -> Figure:
    """One panel, or one for each value of `panels`."""
    panels, single = curves.panels, len(curves.panels.labels) == 1
    size = (5.8 if curves.levels or curves.by.name else 4.6, 3.9) if single else (3.0, 2.9)
    figure, axes = canvas.panels(len(panels.labels), ax, size, "Leave out panels=.", share=not single)
    for panel, each in enumerate(axes):
        line_styles = _draw_all_levels(each, curves, panel)
        _x_axis(each, curves, 45 if single else 30)
    titles = [f"{panels.name} = {label}" if panels.name else "" for label in panels.labels]
    canvas.label_panels(figure, axes, curves.x_name, y_name, titles)
    _add_legend(axes[0] if single else figure, curves, line_styles, **(canvas.beside(ax) if single else _ABOVE))
    return figure


def _panel_per_level(curves: Curves, y_name: str, with_population: bool) -> Figure:
    count = len(curves.levels)
    size = (2.3, 2.1) if count <= 6 else (1.45, 1.5)
    figure, axes = canvas.panels(count, None, size, columns=3 if count <= 6 else 6, share=True)
    with canvas.scaled_once(axes):
        for level, panel in enumerate(axes):
            _draw_level(panel, curves, level, with_population)
    for panel in axes:
        _x_axis(panel, curves, int(size[0] * 10))
    titles = [level if count > 6 else f"{curves.group} {level}" for level in curves.levels]
    canvas.label_panels(figure, axes, curves.x_name, y_name, titles)
    styles = [(str(curves.group), _LEVEL), ("Population", _POPULATION)] if with_population else []
    _add_legend(figure, curves, styles, **_ABOVE)
    return figure


_ABOVE: dict[str, Any] = {"loc": "outside upper center", "ncols": 6}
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
                ax, curves, line, _POPULATION | ({} if curves.by.name else {"color": canvas.GREY}) | {"marker": ""}
            )


def _draw_all_levels(ax: Axes, curves: Curves, panel: int) -> list[tuple[str, dict[str, Any]]]:
    """Draw every level in one panel, and return the legend's name and style for each kind of line."""
    count = len(curves.levels)
    _draw_data(ax, curves, curves.panels.codes == panel, 0.55 if count or curves.by.name else 0.9)
    own: dict[str, Any] = {"linewidth": 0.8, "alpha": 0.7 if count < 30 else 0.5, "markersize": 3}
    population: dict[str, Any] = {"linewidth": 2.2, "zorder": 3}
    if not curves.by.name:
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
        if line.panel == panel:
            _draw_line(ax, curves, line, population | halo if line.level < 0 else own)
    some = "" if count == curves.n_levels else f"\u00a0({count} of {curves.n_levels:,})"
    return [(f"{curves.group}{some}", own), ("Population", population)] if count else []


def _dodged(curves: Curves, x: Floats, by: Any) -> Floats:
    """Within a factor's level, the levels of `by` stand side by side."""
    count = len(curves.by.labels)
    return x if curves.x_levels is None else x + (by - (count - 1) / 2) * 0.6 / count


def _draw_data(ax: Axes, curves: Curves, rows: Flags, opacity: float) -> None:
    x, y, by = _dodged(curves, curves.x[rows], curves.by.codes[rows]), curves.y[rows], curves.by.codes[rows]
    if curves.x_levels is not None:
        width = (0.2 if len(x) > 100 else 0.08) / len(curves.by.labels)
        x = x + np.random.default_rng(0).uniform(-width, width, len(x))
    if len(x) > canvas.MAX_POINTS:  # counts in several colours would hide each other
        canvas.points(ax, x, y, canvas.GREY, 0.8)
        return
    for i in np.unique(by):
        canvas.points(ax, x[by == i], y[by == i], f"C{i}", opacity)


def _draw_line(ax: Axes, curves: Curves, line: Curve, style: dict[str, Any]) -> None:
    marks = {"marker": "D", "markersize": 4.5} if curves.x_levels is not None or len(line.x) == 1 else {}
    x, style = _dodged(curves, line.x, line.by), {"color": f"C{line.by}", **marks, **style}
    ax.plot(x, line.y, **style)
    if line.band is not None and marks:
        ax.vlines(x, *line.band, color=style["color"], linewidth=1.4, zorder=3)
    elif line.band is not None:
        canvas.band(ax, x, line.band[0], line.band[1], style["color"])


def _x_axis(ax: Axes, curves: Curves, room: int) -> None:
    if curves.x_levels is not None:
        canvas.tick_levels(ax.xaxis, curves.x_levels, room)
    elif curves.x_is_date:
        canvas.tick_dates(ax, room)


def _add_legend(owner: Axes | Figure, curves: Curves, styles: list[tuple[str, dict[str, Any]]], **options: Any) -> None:
    entries = []
    if curves.by.name:
        for i, name in enumerate(curves.by.labels):
            entries.append((f"{curves.by.name} = {name}", Line2D([], [], color=f"C{i}", marker="o", markersize=4)))
    for name, style in styles:
        colour = canvas.GREY if curves.by.name or style is _POPULATION else "C0"
        marker = {"marker": "D"} if style.get("linestyle") == "" else {}
        entries.append((name, Line2D([], [], **{"color": colour, **marker, **style})))
    if entries:
        canvas.legend(owner, entries, **options)
