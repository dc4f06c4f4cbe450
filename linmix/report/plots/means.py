"""Marginal means or their contrasts, with error bars or confidence bands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from linmix.arrays import Floats, Ints
from linmix.design.columns import as_numbers, read_column
from linmix.design.rounded_labels import rounded_labels
from linmix.exceptions import InputError
from linmix.inference.checks.moderators import MAX_COLOURS
from linmix.inference.prediction.labelled_rows import LabelledRows
from linmix.report.plots import canvas

MIN_BAND = 5  # values of a covariate. With fewer, straight edges between them would misstate the band.


def _cells(index: pd.Index, names: Sequence[str], with_names: bool = False) -> tuple[Ints, list[str]]:
    """Each row's combination of some levels of the index, in the table's order, and the combinations' labels."""
    words = [
        [f"{name} = " * with_names + word for word in rounded_labels(index.get_level_values(name))] for name in names
    ]
    codes, cells = pd.MultiIndex.from_arrays(words or [[""] * len(index)]).factorize()
    return codes, [", ".join(cell) for cell in cells]


class _XAxis:
    """Where the rows stand along x: numbers and dates at their values, and other levels at 0, 1, …"""

    def __init__(self, rows: LabelledRows, along: Sequence[str]) -> None:
        codes, self.ticks = _cells(rows.index, along)
        values = rows.index.get_level_values(along[0] if along else 0)
        self.is_numeric = len(self.ticks) > 1 and values.dtype.kind in "iufM"
        self.is_date = values.dtype.kind == "M"
        self.has_band = self.is_numeric and along[0] in rows.covariates and len(self.ticks) >= MIN_BAND
        self.places = as_numbers(read_column(pd.Series(values))[0]) if self.is_numeric else codes.astype(np.float64)
        self.step = np.diff(np.unique(self.places)).min() if self.is_numeric else 1.0

    def mark(self, ax: Axes, room: int) -> None:
        if not self.is_numeric:
            canvas.tick_levels(ax.xaxis, self.ticks, room)
        elif self.is_date:
            canvas.tick_dates(ax, room)
        elif not self.has_band and len(self.ticks) <= 8 and self.step > np.ptp(self.places) / 12:
            ax.set_xticks(pd.unique(self.places), self.ticks)


def _draw_series(ax: Axes, axis: _XAxis, x: Floats, limits: Floats, colour: int, joined: bool) -> Line2D:
    """One colour in one panel. `limits` (rows, 3) holds the estimates with their lower and upper limits."""
    (estimate, lower, upper), few = limits.T, len(axis.ticks) <= 30
    if axis.has_band:
        canvas.band(ax, x, lower, upper, f"C{colour}")
        return ax.plot(x, estimate, color=f"C{colour}", linewidth=1.8)[0]
    ax.vlines(x, lower, upper, color=f"C{colour}", linewidth=1.4 if few else 0.7)
    (dots,) = ax.plot(x, estimate, "os^Dv"[colour % 5], color=f"C{colour}", markersize=5.5 if few else 2.5)
    dots.set(linestyle="-" if joined else "", linewidth=0.9)
    return dots


def draw(
    rows: LabelledRows, limits: Floats, y_label: str, guides: Sequence[float], panels: Any, ax: Axes | None
) -> Figure:
    """The first of the index's levels runs along x, those in `panels` get panels, and the others get colours.

    `limits` (rows, 3) holds the estimates with their lower and upper limits, and `guides` the values tested against.
    """
    names = [*rows.names, *rows.by]
    panel_names = (names[2:] if ax is None else []) if panels is None else rows.checked("panels", panels)
    names = [name for name in names if name not in panel_names]
    along, series = names[:1], names[1:]
    (colour, colours), (panel, titles) = _cells(rows.index, series), _cells(rows.index, panel_names, with_names=True)
    if len(colours) > MAX_COLOURS:
        raise InputError(
            f"The plot gives a colour to each level of {' and '.join(series)}, and tells at most {MAX_COLOURS} apart, "
            f"not {len(colours):,}. Put the factor with most levels first, or choose with panels= or at=."
        )
    axis, single = _XAxis(rows, along), len(titles) == 1
    width, height = (5.6 if series else 4.4, 3.4) if single else (3.0, 2.8)
    size = width, height + 0.05 * np.clip(max(map(len, axis.ticks)) - 12, 0, 20)  # long labels are slanted
    figure, axes = canvas.panels(len(titles), ax, size, "Choose levels with at=, or pass panels=[].", share=not single)
    dodge = 0 if axis.has_band else axis.step * min(0.08, 0.5 / len(colours))
    x, joined = axis.places + (colour - (len(colours) - 1) / 2) * dodge, bool(series) and not rows.are_contrasts
    # An interval with no end runs to the edge of the plot.
    finite = np.r_[limits[np.isfinite(limits)], guides]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    edges = low - 0.15 * (high - low), high + 0.15 * (high - low)
    shown, handles = limits.clip(*edges), {}
    for p, each in enumerate(axes):
        for c in np.unique(colour[panel == p]):
            own = np.flatnonzero((panel == p) & (colour == c))
            own = own[x[own].argsort()]
            handles[c] = _draw_series(each, axis, x[own], shown[own], c, joined or axis.is_numeric)
        for value in guides:
            each.axhline(value, **canvas.GUIDE)
        axis.mark(each, 45 if single else 30)
    for each in axes:
        each.set_ylim(*(edge if end in limits else None for edge, end in zip(edges, (-np.inf, np.inf), strict=True)))
    canvas.label_panels(figure, axes, "".join(along), y_label, titles)
    if series:
        entries = [(colours[c], handles[c]) for c in sorted(handles)]
        options = canvas.beside(ax) if single else {"loc": "outside right upper"}
        canvas.legend(axes[0] if single else figure, entries, ", ".join(series), **options)
    return figure
