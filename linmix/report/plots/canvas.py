"""What all figures share: panels, labels that show the user's text literally, and scatter plots of any size."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_rgba
from matplotlib.figure import Figure

from linmix.arrays import Floats, Ints
from linmix.exceptions import InputError
from linmix.inference.checks.diagnostics import evenly

MAX_POINTS = 5_000  # more are drawn as counts in a grid
MAX_LABELS = 40  # of levels along a vertical axis
MAX_PANELS = 24
GREY = "0.5"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' text is never markup
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": "--", "zorder": 2.1}


class Plot(Figure):
    """A figure that a notebook shows once, whether or not it is the value of its cell."""

    def _repr_mimebundle_(self, **_: object) -> None:
        # It is about to be shown, and the inline backend would show it again at the cell's end if it were open.
        if "inline" in plt.get_backend():
            plt.close(self)


def panels(
    count: int, ax: Axes | None, size: tuple[float, float], hint: str = "", columns: int = 3, share: bool = False
) -> tuple[Figure, list[Axes]]:
    """The user's axes, or a new figure whose panels each have a `size` in inches. `hint` says how to get fewer."""
    if ax is not None:
        if not isinstance(ax, Axes):
            raise InputError(f"ax must be one matplotlib Axes, not this {type(ax).__name__}.")
        if count > 1:
            raise InputError(f"This plot has {count} panels, and ax= takes one. {hint}")
        figure: Any = ax.figure.figure  # the whole, if the axes are in a subfigure
        return figure, [ax]
    if count > MAX_PANELS:
        raise InputError(f"This plot would have {count:,} panels, and the limit is {MAX_PANELS}. {hint}")
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    margin = 0.6 * share  # for the labels that all panels have in common
    inches = size[0] * columns + margin, size[1] * rows + margin
    figure = plt.figure(FigureClass=Plot, figsize=inches, layout="constrained")
    axes = list(figure.subplots(rows, columns, sharex=share, sharey=share, squeeze=False).flat)
    for i in range(count, len(axes)):
        axes[i].remove()
        axes[i - columns].xaxis.set_tick_params(labelbottom=True)
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    if share and count > 6 and not plt.rcParams["axes.grid"]:  # inner ticks would take most of the time of rendering
        for i, each in enumerate(axes[:count]):
            each.xaxis.set_visible(i + columns >= count)
            each.yaxis.set_visible(i % columns == 0)
    return figure, axes[:count]


@contextmanager
def scaled_once(axes: Sequence[Axes]) -> Iterator[None]:
    """While drawing in panels that share their axes. Otherwise matplotlib rescales them all for each thing drawn."""
    for ax in axes:
        ax.set_autoscale_on(False)
    yield
    for ax in axes:
        ax.set_autoscale_on(True)
    axes[0].autoscale_view()


def short(text: object, width: int = 32) -> str:
    """A label on one line, without its middle if it is long."""
    text = " ".join(str(text).split())
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"


def wrapped(text: str, inches: float) -> str:
    """A label in lines that fit along a side of that length."""
    width = max(20, int(inches * 13))
    text = re.sub(r" = |with \S+ interval", lambda phrase: phrase[0].replace(" ", "\xa0"), text)  # these stay whole
    lines = (textwrap.fill(line, width, max_lines=3, placeholder=" …") for line in text.splitlines())
    return "\n".join(lines).replace("\xa0", " ")


def label(ax: Axes, x: str, y: str, title: str = "") -> None:
    width, height = np.divide(ax.bbox.size, ax.figure.dpi)
    ax.set_xlabel(wrapped(x, width), **PLAIN)
    ax.set_ylabel(wrapped(y, height), **PLAIN)
    if title:
        ax.set_title(wrapped(title, width), loc="left", fontsize="medium", **PLAIN)


def label_panels(figure: Figure, axes: Sequence[Axes], x: str, y: str, titles: Sequence[str]) -> None:
    """Label one panel, or several that share their axes."""
    if len(axes) == 1:
        label(axes[0], x, y, titles[0])
        return
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(short(title, int(ax.bbox.width / figure.dpi * 14)), fontsize="medium", pad=3, y=1, **PLAIN)
    figure.supxlabel(wrapped(x, figure.get_figwidth()), fontsize="medium", **PLAIN)
    figure.supylabel(wrapped(y, figure.get_figheight()), fontsize="medium", ma="center", **PLAIN)


def tick_dates(ax: Axes, room: int) -> None:
    """Label an x axis of days since 1970, which has `room` for that many characters."""
    locator = dates.AutoDateLocator(minticks=2, maxticks=max(4, room // 6))  # type: ignore[no-untyped-call]
    ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def tick_levels(axis: Axis, labels: Sequence[object], room: int = 45) -> None:
    """Label the positions 0, 1, …, or some of them. On the x axis, labels over `room` characters in all are slanted."""
    across = axis is axis.axes.xaxis
    places = evenly(len(labels), room // 2 if across else MAX_LABELS)
    texts = [short(labels[i]) for i in places]
    crowded = across and len(texts) * (max(map(len, texts)) + 1) > room
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(places, texts, **PLAIN, **slant)
    (axis.axes.set_xlim if across else axis.axes.set_ylim)(-0.6, len(labels) - 0.4)


def beside(ax: Axes | None) -> dict[str, Any]:
    """Where a legend goes: beside a panel of ours, and within the user's `ax`, which may have no room beside it."""
    return {"loc": "upper left", "bbox_to_anchor": (1, 1)} if ax is None else {"loc": "best"}


def legend(owner: Axes | Figure, entries: Sequence[tuple[str, Any]], title: str | None = None, **options: Any) -> None:
    # The texts are set afterwards, since matplotlib hides a label that starts with an underscore.
    handles = [handle for _, handle in entries]
    box = owner.legend(handles, [" "] * len(entries), frameon=False, fontsize="small", alignment="left", **options)
    for text, (name, _) in zip(box.get_texts(), entries, strict=True):
        text.set(text=short(name, 40), **PLAIN)
    if title:
        box.set_title(short(title))
        box.get_title().set(fontsize="small", **PLAIN)


def band(ax: Axes, x: Floats, lower: Floats, upper: Floats, colour: Any) -> None:
    """Draw a confidence band."""
    ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)


def _equal_bins(values: Floats, count: int) -> tuple[Floats, Ints]:
    """The edges of equal bins, and each value's bin. `np.histogram2d` would search for it, which is far slower."""
    edges = np.histogram_bin_edges(values, count)
    return edges, np.minimum((values - edges[0]) * (count / (edges[-1] - edges[0])), count - 1).astype(np.intp)


def points(ax: Axes, x: Floats, y: Floats, colour: Any = "C0", opacity: float = 1.0) -> None:
    """Draw a scatter plot or, for many points, a 2-D histogram on a log scale. Either way a lone outlier shows."""
    if len(x) <= MAX_POINTS:
        size, alpha = (np.interp(np.log(len(x) + 1), np.log([50, MAX_POINTS]), ends) for ends in ([16, 4], [0.8, 0.3]))
        ax.scatter(x, y, s=size, color=colour, alpha=alpha * opacity, linewidths=0)
        return
    (across, column), (up, row) = _equal_bins(x, 140), _equal_bins(y, 110)
    counts = np.bincount(column * 110 + row, minlength=140 * 110).reshape(140, 110)
    shades = LinearSegmentedColormap.from_list("", [to_rgba(colour, 0.2), to_rgba(colour, opacity)])
    mesh = ax.pcolormesh(across, up, np.ma.masked_equal(counts.T, 0), cmap=shades, norm=LogNorm(1), rasterized=True)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()
