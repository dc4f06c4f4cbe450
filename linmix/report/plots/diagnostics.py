"""Panels that check a fit's assumptions."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linmix.arguments import check_choice, need_rows
from linmix.arrays import Floats
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.checks.diagnostics import quantiles, standardised_effects, tilt, trend
from linmix.inference.checks.residuals import residuals as residuals_of
from linmix.report.plots.canvas import GUIDE, label, legend, panels, points

MAX_EFFECTS = 10


def plot_diagnostics(fit: Fit, panel: str | None, ax: Axes | None) -> Figure:
    """Draw the named `panel`, or all that apply."""
    check_choice("panel", panel, (None, "residuals", "scale", "qq", "effects"))
    need_rows(fit.design, "plot_diagnostics")
    blups = standardised_effects(fit) if panel in (None, "effects") else {}
    if panel == "effects" and not blups:
        raise InputError(f"panel='effects' shows random effects, and {fit.spec.formula!r} has none that vary.")
    names = [panel] if panel else ["residuals", "scale", "qq", "effects"][: 3 + bool(blups)]
    if fit.family is None:
        kind, x_name = "scaled" if fit.problem.residual_model is None else "whitened", "Fitted value"
        fitted, residuals = fit.design.response - fit.residuals, fit.scaled_residuals
    else:
        kind, x_name = "quantile", "Fitted linear predictor"
        fitted, residuals = fit.family.eta[0] - fit.family.shift[0], residuals_of(fit, "quantile", 0)
    size = (3.7, 3.0) if len(names) > 1 else (4.8, 3.6)
    figure, axes = panels(len(names), ax, size, "Choose one with panel=.")
    for name, subplot in zip(names, axes, strict=True):
        if name == "residuals":
            subplot.axhline(0, **GUIDE)
            _against_fitted(subplot, fitted, residuals)
            slope = tilt(fit, fitted, residuals)  # that shrinkage alone would give
            if abs(slope) * np.ptp(fitted) > 0.05 * np.ptp(residuals):  # a smaller one cannot be seen
                _shrinkage_slope(subplot, fitted, residuals, slope)
            label(subplot, x_name, f"{kind.capitalize()} residual", "Residuals against fitted values")
        elif name == "scale":
            _against_fitted(subplot, fitted, np.sqrt(np.abs(residuals)))
            label(subplot, x_name, f"√|{kind} residual|", "Spread against fitted values")
        elif name == "qq":
            qq = quantiles(residuals)
            subplot.plot(qq.normal, qq.observed, "o", color="C0", markersize=3.5, markeredgewidth=0, alpha=0.8)
            subplot.axline((0, qq.line[0]), slope=qq.line[1], **GUIDE)
            label(subplot, "Normal quantile", f"{kind.capitalize()} residual", "Normal Q-Q of residuals")
        else:
            _random_effects_qq(subplot, blups)
    return figure


def _against_fitted(ax: Axes, fitted: Floats, values: Floats) -> None:
    points(ax, fitted, values)
    ax.plot(*trend(fitted, values), color="C1", linewidth=1.6, marker="o", markersize=2.5)
    ax.locator_params(axis="x", nbins=6)


def _shrinkage_slope(ax: Axes, fitted: Floats, residuals: Floats, slope: float) -> None:
    ends = np.array([fitted.min(), fitted.max()])
    (line,) = ax.plot(ends, residuals.mean() + slope * (ends - fitted.mean()), ":", color=rcParams["text.color"])
    ax.set_ymargin(0.12)
    legend(ax, [("Tilt due to shrinkage", line)], loc="upper left", borderaxespad=0)


def _random_effects_qq(ax: Axes, effects: Mapping[str, Floats]) -> None:
    entries = []
    for i, (name, values) in enumerate(list(effects.items())[:MAX_EFFECTS]):
        qq = quantiles(values)
        (dots,) = ax.plot(qq.normal, qq.observed, "os^Dv"[i % 5], color=f"C{i}", alpha=0.8)
        dots.set(markersize=4.5 if len(values) < 100 else 3, markeredgewidth=0)
        entries.append((name, dots))
    ax.axline((0, 0), slope=1, **GUIDE)
    low, high = ax.get_ylim()
    ax.set_ylim(top=high + (high - low) * 0.12 * max(len(entries) - 2, 0))  # room for a long legend
    title = f"The first {MAX_EFFECTS} of {len(effects)}" if len(effects) > MAX_EFFECTS else None
    legend(ax, entries, title, loc="upper left", handletextpad=0.1, borderaxespad=0.1)
    label(ax, "Normal quantile", "Standardised BLUP", "Normal Q-Q of random effects")
