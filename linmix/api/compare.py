"""`compare`: several fits, tested against each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from linmix.arguments import check_choice, need_rows
from linmix.exceptions import InputError
from linmix.inference.estimates.family_parts import family_settings
from linmix.inference.estimates.residual_covariance import settings
from linmix.report.cells import numbered
from linmix.report.result_table import ResultTable
from linmix.results import Results


def compare(
    *fits: Results,
    method: str | None = None,
    names: Sequence[str] | None = None,
    n: int = 1000,
    seed: Any = None,
    executor: Any = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Order fits of the same data by size, and test each against the one before.

    The criteria of REML fits are refitted by ML unless all have the same X. The table's corner says which they are.
    Generalised fits are refitted if their approximations differ, and by default all get a likelihood ratio.

    Parameters
    ----------
    *fits : Results
        Two or more, with the same rows, response and weights.
    method : {None, "lrt", "bootstrap"}
        By default, fits that differ only in fixed effects get the larger one's F test, under REML, and others a
        likelihood ratio, which is taken by REML or bootstrapped where ML's χ² would reject too often. "lrt" refers
        the ratio of the table's likelihoods to a χ² or a mixture of two, and "bootstrap" to the ratios of responses
        simulated from the smaller model.
    names : list of str, optional
        The rows' labels. By default they are the formulas, with any options that tell the fits apart. Where the
        options alone do that, the one formula stands under the table.
    n, seed, executor, progress
        As in `Results.bootstrap`.

    Returns
    -------
    DataFrame
        `npar`, `aic`, `bic`, `llf`, `deviance`, `statistic`, `df`, `p`, and in words the `test`, or why there is none;
        then `aicc`, and the Akaike `weight` that it gives each fit.

    References
    ----------
    Stram and Lee (1994). Variance components testing in the longitudinal mixed effects model. Biometrics 50, 1171-1177.

    Hurvich and Tsai (1989). Regression and time series model selection in small samples. Biometrika 76, 297-307.

    Examples
    --------
    >>> import linmix
    >>> data = linmix.datasets.load("sleepstudy")
    >>> flat = linmix.fit("Reaction ~ (Days | Subject)", data)
    >>> sloped = linmix.fit("Reaction ~ Days + (Days | Subject)", data)
    >>> linmix.compare(flat, sloped)[["npar", "aic", "statistic", "p", "test"]]
     refitted by ML                      npar      aic  statistic        p      test
     Reaction ~ (Days | Subject)            5  1785.48
     Reaction ~ Days + (Days | Subject)     6  1763.94      45.85  3.3e-06 ***  F(1, 17), by REML
    Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1
    """
    from linmix.inference.likelihood import compare as comparing

    labels, notes = fit_names("compare", fits, names, 2), list[str]()
    if names is None:
        labels, notes = _labels(fits)
    check_choice("method", method, (None, "lrt", "bootstrap"))
    for fit in fits:
        need_rows(fit._fit.design, "compare")
    # The default test must be the same in every call, also where it is simulated.
    simulation = comparing.Simulation(n, 0 if method is None and seed is None else seed, executor, progress)
    table = comparing.compare([fit._fit for fit in fits], labels, method, simulation, progress)
    return ResultTable.of(table, notes)


def _labels(fits: Sequence[Results]) -> tuple[list[str], list[str]]:
    """Each fit's formula, with the settings that not all fits share, and any note. A label that repeats is numbered."""
    formulas = [" ".join(map(str.strip, fit.formula.strip().splitlines())) for fit in fits]
    own = [(family_settings(fit._fit) | settings(fit._fit)).items() for fit in fits]
    differing = [
        [
            f"{name.lower()}: {text}"
            for name, text in items
            if name != "Times" and any((name, text) not in each for each in own)  # the times follow from residual=
        ]
        for items in own
    ]
    is_shared = len(set(formulas)) == 1 and all(differing)
    labels = []
    for formula, parts in zip(formulas, differing, strict=True):
        labels.append("; ".join(parts if is_shared else [formula, *parts]))
    return list(numbered(labels)), [f"Formula: {formulas[0]}"] if is_shared else []


def fit_names(caller: str, fits: Sequence[object], names: Sequence[str] | None, fewest: int) -> list[str]:
    """Check the fits that `caller` was given, and return a name for each."""
    for fit in fits:
        if not isinstance(fit, Results):
            hint = f"{caller}(*fits)" if isinstance(fit, list | tuple) else f"{caller}(a, b)"
            raise InputError(f"{caller} takes results of linmix.fit, as in {hint}, not this {type(fit).__name__}.")
    if len(fits) < fewest:
        raise InputError(f"{caller} needs {fewest} or more fits, and was given {len(fits)}.")
    if names is None:
        return [f"model {i + 1}" for i in range(len(fits))]
    labels = [str(name) for name in names] if pd.api.types.is_list_like(names) else []
    if len(labels) != len(fits) or len(set(labels)) != len(fits):
        raise InputError(f"names must be a list of {len(fits)} different names, one for each fit, not {names!r}.")
    return labels
