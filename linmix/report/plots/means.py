"""Marginal means with their intervals."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linmix.arrays import Ints
from linmix.design.levels import as_text
from linmix.exceptions import InputError
from linmix.inference.checks.partial_residuals import MAX_COLOURS
from linmix.report.plots.canvas import beside, label, legend, panels, tick_levels


def _cells(index: pd.Index, names: Sequence[str]) -> tuple[Ints, list[str]]:
    """Each row's combination of some levels of the index, in the table's order, and the combinations' labels."""
    words = [as_text(index.get_level_values(name), trim=True) for name in names]
    codes, cells = pd.MultiIndex.from_arrays(words or [[""] * len(index)]).factorize()
    return codes, [", ".join(cell) for cell in cells]


def draw(table: pd.DataFrame, quantity: str, alpha: float, ax: Axes | None) -> Figure:
    """The first level of the index runs along x, and each combination of the others has a colour."""
    index = table.index
    names = [str(name) for name in index.names if name is not None]
    along, series = names[:1], names[1:]
    colour, colours = _cells(index, series)
    if len(colours) > MAX_COLOURS:
        raise InputError(
            f"The plot gives a colour to each level of {' and '.join(series)}, and tells at most {MAX_COLOURS} apart, "
            f"not {len(colours):,}. Put the factor with most levels first, or choose levels with at=."
        )
    legend_position = beside(ax)
    figure, (ax,) = panels(1, ax, (5.6 if series else 4.4, 3.4))
    place, ticks = _cells(index, along)
    x, step = place.astype(np.float64), 1.0
    if numeric := len(ticks) > 1 and index.get_level_values(0).dtype.kind in "iuf":
        x = index.get_level_values(0).to_numpy(np.float64)
        step = np.diff(values := np.unique(x)).min()
        if len(values) <= 8 and step > np.ptp(values) / 12:
            ax.set_xticks(values, [f"{value:.6g}" for value in values])
    else:
        tick_levels(ax.xaxis, ticks)
    x = x + (colour - (len(colours) - 1) / 2) * step * min(0.08, 0.5 / len(colours))
    estimate, lower, upper = table[["estimate", "lower", "upper"]].to_numpy().T
    few, entries = len(ticks) <= 30, []
    for i, name in enumerate(colours):
        rows = np.flatnonzero(colour == i)
        rows = rows[x[rows].argsort()]
        ax.vlines(x[rows], lower[rows], upper[rows], color=f"C{i}", linewidth=1.4 if few else 0.7)
        (dots,) = ax.plot(x[rows], estimate[rows], "os^Dv"[i % 5], color=f"C{i}", markersize=5.5 if few else 2.5)
        dots.set(linestyle="-" if numeric or series else "", linewidth=0.9)
        entries.append((name, dots))
    if series:
        legend(ax, entries, ", ".join(series), **legend_position)
    label(ax, "".join(along), f"{quantity}, with {100 * (1 - alpha):g}% interval")
    return figure
