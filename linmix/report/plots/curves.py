"""Fitted lines over the data."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import dates, patheffects, rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from linmix.arrays import Flags, Floats
from linmix.design.levels import describe
from linmix.inference.checks.curves import Curve, Curves
from linmix.report.plots.canvas import (
    GREY,
    MAX_PANELS,
    MAX_POINTS,
    PLAIN,
    beside,
    label,
    legend,
    panels,
    points,
    short,
    tick_levels,
    wrapped,
)


def draw(found: Curves, ax: Axes | None) -> Figure:
    """A panel for each of a few levels, and otherwise one for all."""
    count = len(found.levels)
    apart = ax is None and 1 < count <= MAX_PANELS and found.x_name != found.group
    y_name = found.y_name + (f"\nadjusted to {describe(found.held)}" if found.held else "")
    if not apart:
        figure, (panel,) = panels(1, ax, (5.8 if count or found.by_name else 4.6, 3.9))
        kinds = _together(panel, found)
        label(panel, found.x_name, y_name)
        _key(panel, found, kinds, **beside(ax))
        return figure
    size = (2.3, 2.1) if count <= 6 else (1.45, 1.5)
    figure, axes = panels(count, None, size, columns=3 if count <= 6 else 6, share=True)
    # With several colours in a panel, the population's lines would crowd it.
    with_population = sum(line.level >= 0 for line in found.lines) == count
    for level, panel in enumerate(axes):
        _alone(panel, found, level, with_population)
        _x_axis(panel, found, int(size[0] * 10))
        title = found.levels[level] if count > 6 else f"{found.group} {found.levels[level]}"
        panel.set_title(short(title, int(size[0] * 11)), fontsize="medium", pad=3, **PLAIN)
    figure.supxlabel(wrapped(found.x_name, figure.get_figwidth()), fontsize="medium", **PLAIN)
    figure.supylabel(wrapped(y_name, figure.get_figheight()), fontsize="medium", ma="center", **PLAIN)
    styles = [(str(found.group), _OWN), ("Population", _POPULATION)] if with_population else []
    _key(figure, found, styles, loc="outside upper center", ncols=6)
    return figure


_OWN: dict[str, Any] = {"linewidth": 1.6}
_POPULATION: dict[str, Any] = {"linewidth": 1.1, "linestyle": "--"}


def _alone(ax: Axes, found: Curves, level: int, with_population: bool) -> None:
    rows = found.level == level
    _data(ax, found, rows, 1.0)
    own = [line for line in found.lines if line.level == level]
    for line in own:
        _line(ax, found, line, _OWN | {"markerfacecolor": "none", "markeredgewidth": 0.7})
    for line in found.lines:
        if with_population and line.level < 0 and line.by == own[0].by:
            _line(ax, found, line, _POPULATION | ({} if found.by_name else {"color": GREY}) | {"marker": ""})


def _together(ax: Axes, found: Curves) -> list[tuple[str, dict[str, Any]]]:
    """Returns the kinds of line that were drawn."""
    count = len(found.levels)
    _data(ax, found, np.ones(len(found.x), dtype=bool), 0.55 if count else 0.9)
    own: dict[str, Any] = {"linewidth": 0.8, "alpha": 0.7 if count < 30 else 0.5, "markersize": 3}
    population: dict[str, Any] = {"linewidth": 2.2, "zorder": 3}
    if not found.by_name:
        population["color"] = rcParams["text.color"]
        if found.x_levels is not None and not count:  # a line would only suggest an order among the levels
            population |= {"linestyle": "", "markersize": 7}
    if found.x_name == found.group:  # a level's line is one point
        own = {"linestyle": "", "color": "C1", "markersize": 6 if count < 30 else 3, "zorder": 4}
        population |= _POPULATION | {"marker": ""}
    halo = {
        "path_effects": [patheffects.withStroke(linewidth=population["linewidth"] + 1.6, foreground=ax.get_facecolor())]
    }
    for line in found.lines:
        _line(ax, found, line, population | halo if line.level < 0 else own)
    _x_axis(ax, found, 45)
    some = "" if count == found.n_levels else f"\u00a0({count} of {found.n_levels:,})"
    return [(f"{found.group}{some}", own), ("Population", population)] if count else []


def _dodged(found: Curves, x: Floats, by: Any) -> Floats:
    """Within a factor's level, the levels of `by` stand side by side."""
    count = len(found.by_levels)
    return x if found.x_levels is None else x + (by - (count - 1) / 2) * 0.6 / count


def _data(ax: Axes, found: Curves, rows: Flags, strength: float) -> None:
    x, y, by = _dodged(found, found.x[rows], found.by[rows]), found.y[rows], found.by[rows]
    if found.x_levels is not None:
        width = (0.2 if len(x) > 100 else 0.08) / len(found.by_levels)
        x = x + np.random.default_rng(0).uniform(-width, width, len(x))
    if len(x) > MAX_POINTS:  # counts in several colours would hide each other
        points(ax, x, y, GREY, 0.8)
        return
    for i in np.unique(by):
        points(ax, x[by == i], y[by == i], f"C{i}", strength)


def _line(ax: Axes, found: Curves, line: Curve, style: dict[str, Any]) -> None:
    marks = {"marker": "D", "markersize": 4.5} if found.x_levels is not None or len(line.x) == 1 else {}
    ax.plot(_dodged(found, line.x, line.by), line.y, **{"color": f"C{line.by}", **marks, **style})


def _x_axis(ax: Axes, found: Curves, room: int) -> None:
    if found.x_levels is not None:
        tick_levels(ax.xaxis, found.x_levels, room)
    elif found.x_is_date:
        locator = dates.AutoDateLocator(minticks=2, maxticks=max(4, room // 6))  # type: ignore[no-untyped-call]
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _key(owner: Axes | Figure, found: Curves, styles: list[tuple[str, dict[str, Any]]], **options: Any) -> None:
    entries = []
    if found.by_name:
        for i, name in enumerate(found.by_levels):
            entries.append((f"{found.by_name} = {name}", Line2D([], [], color=f"C{i}", marker="o", markersize=4)))
    for name, style in styles:
        colour = GREY if found.by_name or style is _POPULATION else "C0"
        marker = {"marker": "D"} if style.get("linestyle") == "" else {}
        entries.append((name, Line2D([], [], **{"color": colour, **marker, **style})))
    if entries:
        legend(owner, entries, **options)
