"""The tables of intervals for the variance parameters, by each method, with their notes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from linmix.arguments import check_alpha, check_choice
from linmix.arrays import Floats
from linmix.distributions import t_bounds
from linmix.exceptions import warn
from linmix.fitting.components import components
from linmix.fitting.fit import Fit
from linmix.inference.estimates.derived import Derived
from linmix.inference.estimates.variance_intervals import profile_intervals, variance_estimates, wald_intervals
from linmix.inference.notes import unidentified
from linmix.inference.simulation.bootstrap import function_percentiles
from linmix.report.result_table import ResultTable, coverage_note
from linmix.results.bootstrap import Bootstrap

METHODS = {"profile": "the profile likelihood", "wald": "Wald's method", "bootstrap": "a parametric bootstrap"}
MAX_PROFILED = 60  # of the residuals' own parameters


def varcorr_int(
    fit: Fit, alpha: float, method: str, n: int, seed: Any, executor: Any, progress: bool | None
) -> pd.DataFrame:
    notes = interval_notes(alpha, method)
    if method == "bootstrap":
        return ResultTable.of(Bootstrap(fit, n, seed, None, executor, progress).varcorr_int(alpha), notes)
    table = variance_estimates(fit)
    n_own = len(table) - len(components(fit.problem))
    bounds = wald_intervals(fit, table, alpha)
    if method == "profile":
        if n_own > MAX_PROFILED:
            notes.append(f"Those of the residuals' {n_own} own parameters are Wald's. derived() profiles any of them.")
        profiled = profile_intervals(fit, alpha, 0 < n_own <= MAX_PROFILED, progress)
        bounds[: len(profiled)] = profiled
    return _with_bounds(table, bounds, notes)


def derived(
    fit: Fit, expressions: Any, alpha: float, method: str, n: int, seed: Any, executor: Any, progress: bool | None
) -> pd.DataFrame:
    from linmix.fitting import profile

    notes, functions = interval_notes(alpha, method), Derived(fit, expressions)
    warn(*unidentified(fit))
    table = functions.estimates()
    if method == "profile":
        bounds = profile.function_intervals(fit, functions, alpha, progress)
    elif method == "bootstrap":
        bounds = function_percentiles(fit, functions, alpha, n, seed, executor, progress)
    else:
        bounds = t_bounds(table["estimate"], table["se"], np.inf, alpha)
    return _with_bounds(table, bounds, notes)


def interval_notes(alpha: float, method: str) -> list[str]:
    """Check the arguments, and say under a table of intervals what they cover and how they were made."""
    check_choice("method", method, tuple(METHODS))
    check_alpha(alpha)
    return [f"{coverage_note(alpha)} They come from {METHODS[method]}."]


def _with_bounds(table: pd.DataFrame, bounds: Floats, notes: list[str]) -> pd.DataFrame:
    if table.se.isna().any():
        notes = [*notes, "A parameter that is on its boundary, or not determined, gives no standard error."]
    return ResultTable.of(table.assign(lower=bounds[:, 0], upper=bounds[:, 1]), notes)
