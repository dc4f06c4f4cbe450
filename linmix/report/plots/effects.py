"""Caterpillar plots of the BLUPs, and plots of their shrinkage from each level's own least-squares estimate."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from linmix.arguments import check_choice, factor_named, need_rows
from linmix.arrays import Flags, Floats, Ints
from linmix.design import ModelSpec
from linmix.design.levels import as_text
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.checks.diagnostics import evenly
from linmix.inference.checks.shrinkage import Shrinkage, shrinkage
from linmix.report.plots import canvas

MAX_INTERVALS = 150
MAX_ARROWS = 100
_HINT = "Choose one with group= and term=."


def _height(levels: Sequence[int]) -> float:
    """The height of a panel in inches, with a line of text for each level that is named."""
    return max(max(2.6, 1.2 + 0.17 * count) if count <= canvas.MAX_LABELS else 3.6 for count in levels)


def _left_out(far: int, unknown: int) -> str:
    parts = [f"{count:,} {why}" for count, why in ((far, "far out"), (unknown, "with none")) if count]
    return f"\n(not shown: {', '.join(parts)})" if parts else ""


def plot_blups(
    fit: Fit,
    group: str | None,
    term: str | None,
    kind: str,
    alpha: float,
    ax: Axes | None,
    table_of_blups: Callable[[], pd.DataFrame],
) -> Figure:
    """A panel per term. `table_of_blups` gives that of `Results.blups`, for the same `kind` and `alpha`."""
    chosen, blups = _chosen(fit.spec, "plot_blups", group, term), table_of_blups()
    repeat = blups.groupby(["group", "term", "level"], sort=False).cumcount()  # two terms may share a column
    blocks = blups.groupby(["group", "term", repeat], sort=False)
    tables = [rows for (name, column, _), rows in blocks if column in chosen.get(str(name), ())]
    centres = dict(zip(fit.names, fit.params, strict=True)) if kind == "total" else {}
    quantity = f"{'Deviation' if kind == 'deviation' else 'Fixed + random'}, with {100 * (1 - alpha):g}% interval"
    size = 3.7 if len(tables) > 1 else 4.8, _height([len(table) for table in tables])
    figure, axes = canvas.panels(len(tables), ax, size, _HINT)
    orders: dict[str, Ints] = {}
    for table, panel in zip(tables, axes, strict=True):
        group, term, count = table["group"].iloc[0], table["term"].iloc[0], len(table)
        order, named = table["estimate"].to_numpy().argsort(kind="stable"), count <= canvas.MAX_LABELS
        if named:  # a factor's panels have one order, so that a level can be followed across them
            order = orders.setdefault(group, order)
            canvas.tick_levels(panel.yaxis, as_text(pd.Index(table["level"].tolist())[order], trim=True))
            panel.tick_params(axis="y", labelsize="small")
        else:
            panel.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        estimate, lower, upper = table[["estimate", "lower", "upper"]].to_numpy()[order].T
        places, shown = np.arange(count) + (not named), evenly(count, MAX_INTERVALS)
        panel.axvline(centres.get(term, 0.0), **canvas.GUIDE)
        bars = panel.hlines(places[shown], lower[shown], upper[shown], color="C0")
        bars.set(linewidth=1.3 if named else 0.7, alpha=1 if named else 0.4)
        (dots,) = panel.plot(estimate, places, color="C0", marker="o", linestyle="", markeredgewidth=0)
        dots.set(markersize=5 if named else 2.5, rasterized=count > 1000)
        rank = f"{group}, by rank" + f"\n(intervals for {len(shown)} of {count:,})" * (len(shown) < count)
        canvas.label(panel, quantity, group if named else rank, term)
    return figure


def plot_shrinkage(fit: Fit, group: str | None, term: str | None, ax: Axes | None) -> Figure:
    """A panel for each term, or pair of terms, of a grouping factor."""
    need_rows(fit.design, "plot_shrinkage")
    parts: list[tuple[Shrinkage, list[str]]] = []
    for name, terms in _chosen(fit.spec, "plot_shrinkage", group, term).items():
        levels = shrinkage(fit, factor_named(fit.spec, name))
        known = [each for each in terms if levels.own[each].notna().any()]
        paired = len(known) == 2 and levels.own[known].notna().all(axis=1).any()
        parts += [(levels, known)] if paired else [(levels, [each]) for each in known]
    if not parts:
        raise InputError(
            "plot_shrinkage starts from each level's own estimates, and no level has rows enough, or varied "
            "enough, to give them. See plot_blups()."
        )
    height = max(_height([len(part.own)]) if len(terms) == 1 else 4.2 for part, terms in parts)
    figure, axes = canvas.panels(len(parts), ax, (4.2 if len(parts) > 1 else 5.2, height + 0.3), _HINT, columns=2)
    for (part, terms), panel in zip(parts, axes, strict=True):
        if len(terms) == 2:
            _two_terms(panel, part, terms)
        elif len(part.own) <= canvas.MAX_LABELS:
            _one_term_by_level(panel, part, terms[0])
        else:
            _one_term_scatter(panel, part, terms[0])
    return figure


def _chosen(spec: ModelSpec, caller: str, group: str | None, term: str | None) -> dict[str, list[str]]:
    """The columns of `ranef` that `group` and `term` select, by grouping factor."""
    if not spec.random:
        raise InputError(f"{caller} shows random effects, and {spec.formula!r} has no random terms.")
    wanted = range(len(spec.factors)) if group is None else [factor_named(spec, group)]
    columns = {spec.factors[f].name: list(dict.fromkeys(spec.effect_names(f))) for f in wanted}
    if term is None:
        return columns
    check_choice("term", term, (None, *dict.fromkeys(name for names in columns.values() for name in names)))
    return {name: [term] for name, names in columns.items() if term in names}


def _ranges(own: pd.DataFrame, blups: pd.DataFrame) -> Floats:
    both = np.vstack([own, blups])
    ranges = np.nanmax(both, 0) - np.nanmin(both, 0)
    return np.where(ranges > 0, ranges, 1)


def _arrows(ax: Axes, own: pd.DataFrame, blups: pd.DataFrame, centre: tuple[str, object], size: float = 5.5) -> None:
    """Draw an arrow from each level's own estimate to its BLUP. Both frames have two columns, for x and y."""
    style = {"arrowstyle": "-|>", "color": canvas.GREY, "linewidth": 0.8, "mutation_scale": 8}
    starts, ends = own.to_numpy(), blups.to_numpy()
    visible = np.hypot(*((starts - ends) / _ranges(own, blups)).T) > 0.02  # the markers would hide a shorter one
    for start, end in zip(starts[visible], ends[visible], strict=True):
        ax.annotate("", end, start, arrowprops=style | {"shrinkA": size / 2, "shrinkB": size / 2}, zorder=1.8)
    (rings,) = ax.plot(*own.to_numpy().T, "o", color="C1", markerfacecolor="none", markersize=size + 1)
    (dots,) = ax.plot(*blups.to_numpy().T, "o", color="C0", markersize=size, markeredgewidth=0)
    entries = [("Own estimate", rings), ("BLUP", dots), centre]
    canvas.legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1)


def _one_term_by_level(ax: Axes, part: Shrinkage, term: str) -> None:
    order = np.lexsort([part.blups[term], part.own[term].fillna(part.blups[term])])
    own, blups = (frame[[term]].iloc[order].copy() for frame in (part.own, part.blups))
    for frame in (own, blups):
        frame.insert(1, None, np.arange(len(order)))
    _arrows(ax, own, blups, ("Population", ax.axvline(part.centre[term], **canvas.GUIDE)))
    names = as_text(own.index, trim=True)
    canvas.tick_levels(
        ax.yaxis, [f"{canvas.short(name, 20)} ({n:,})" for name, n in zip(names, part.sizes[order], strict=True)]
    )
    ax.tick_params(axis="y", labelsize="small")
    canvas.label(ax, term, f"{part.group} (rows)")


def _outlying(part: Shrinkage, terms: Sequence[str]) -> Flags:
    """Flag the levels, among many, whose own estimate is too extreme to share the axes with the others."""
    own, blups = ((frame - part.centre)[list(terms)].abs() for frame in (part.own, part.blups))
    limit = np.maximum(2 * blups.max(), 3 * own.quantile(0.9))
    return (own > limit).any(axis=1).to_numpy() & (len(own) > canvas.MAX_LABELS)


def _two_terms(ax: Axes, part: Shrinkage, terms: Sequence[str]) -> None:
    count, far = len(part.own), _outlying(part, terms)
    shown = np.flatnonzero(~far)[evenly(count - far.sum(), MAX_ARROWS)]
    own, blups = (frame[list(terms)].iloc[shown] for frame in (part.own, part.blups))
    (cross,) = ax.plot(*part.centre[list(terms)], "+", color="C3", markersize=12, markeredgewidth=1.6, zorder=4)
    _arrows(ax, own, blups, ("Population", cross), 5.5 if count <= canvas.MAX_LABELS else 4)
    if count <= canvas.MAX_LABELS:
        _name_points(ax, own, blups)
    levels = f"{len(shown):,} of {count:,} levels" if len(shown) < count else "each level"
    canvas.label(ax, f"{terms[0]}, in {levels} of {part.group}{_left_out(far.sum(), 0)}", terms[1])


def _name_points(ax: Axes, own: pd.DataFrame, blups: pd.DataFrame) -> None:
    """Name the levels from the outermost inwards, leaving out those whose name would cover another."""
    starts, ends = np.where(own.isna().to_numpy().any(1, keepdims=True), blups, own), blups.to_numpy()
    names = [canvas.short(name, 16) for name in as_text(own.index, trim=True)]
    up = starts[:, 1] >= ends[:, 1]  # on the side away from the arrow
    places = (starts - ends.mean(0)) / _ranges(own, blups) + np.outer(2 * up - 1, [0, 0.03])
    room, named = np.array([0.018 * (max(map(len, names)) + 1), 0.04]), np.zeros(len(names), dtype=bool)
    for i in np.argsort(-np.hypot(*places.T)):
        if not (np.abs(places[named] - places[i]) < room).all(1).any():
            named[i] = True
            text = ax.annotate(names[i], starts[i], (0, 4 if up[i] else -5), textcoords="offset points", **canvas.PLAIN)
            text.set(fontsize="x-small", ha="center", va="bottom" if up[i] else "top")
    ax.margins(0.07)


def _one_term_scatter(ax: Axes, part: Shrinkage, term: str) -> None:
    own, centre, far = part.own[term].to_numpy(), part.centre[term], _outlying(part, [term])
    shown = ~np.isnan(own) & ~far
    canvas.points(ax, own[shown], part.blups[term].to_numpy()[shown])
    identity = ax.axline((centre, centre), slope=1, color="C1", linewidth=0.8, zorder=3)
    entries = [("No shrinkage", identity), ("Population", ax.axhline(centre, **canvas.GUIDE))]
    canvas.legend(ax, entries, loc="upper left")
    canvas.label(ax, f"Own estimate{_left_out(far.sum(), np.isnan(own).sum())}", "BLUP", f"{part.group}: {term}")
