"""Several fits together: tested against each other, or side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from linmix.exceptions import InputError
from linmix.inference.arguments import check_choice, need_rows
from linmix.report.side_by_side import SideBySide, side_by_side
from linmix.results import Results


def _names(caller: str, fits: Sequence[object], names: Sequence[str] | None, fewest: int) -> list[str]:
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


def compare(
    *fits: Results,
    method: str = "lrt",
    names: Sequence[str] | None = None,
    n: int = 1000,
    seed: Any = None,
    executor: Any = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Order fits of the same data by size, and test each against the one before.

    REML fits are refitted by ML unless all have the same X. The table's corner says which likelihood it shows.

    Parameters
    ----------
    *fits : Results
        Two or more, with the same rows, response and weights.
    method : {"lrt", "bootstrap"}
        Where the p-value comes from: a χ² or a mixture of two, and between least-squares fits an F; or the likelihood
        ratios of responses simulated from the smaller model.
    names : list of str, optional
        The rows' labels. By default "model 1" is the first that was given.
    n, seed, executor, progress
        As in `Results.bootstrap`.

    Returns
    -------
    DataFrame
        `npar`, `aic`, `bic`, `llf`, `deviance`, `statistic`, `df`, `p`, and in words the `test`, or why there is none.

    Examples
    --------
    >>> import linmix
    >>> data = linmix.datasets.load("sleepstudy")
    >>> flat = linmix.fit("Reaction ~ (Days | Subject)", data)
    >>> sloped = linmix.fit("Reaction ~ Days + (Days | Subject)", data)
    >>> linmix.compare(flat, sloped)[["npar", "aic", "statistic", "test"]].round(2).tail(1)
    refitted by ML  npar      aic  statistic     test
    model 2            6  1763.94      23.54  chi2(1)
    """
    from linmix.inference.likelihood import compare as comparing

    labels = _names("compare", fits, names, 2)
    check_choice("method", method, ("lrt", "bootstrap"))
    for fit in fits:
        need_rows(fit._fit.design, "compare")
    simulation = comparing.Simulation(n, seed, executor, progress) if method == "bootstrap" else None
    return comparing.compare([fit._fit for fit in fits], labels, simulation, progress)


def table(*fits: Results, names: Sequence[str] | None = None, progress: bool | None = None) -> SideBySide:
    """Fits side by side, as a paper shows them: print it, or call `as_text`, `as_html` or `as_latex`.

    REML fits of the same data are refitted by ML unless all have the same X, and a note says so.

    Parameters
    ----------
    *fits : Results
        One or more.
    names : list of str, optional
        The columns' titles.
    progress : bool, optional
        As in `fit`.

    Examples
    --------
    >>> import linmix
    >>> data = linmix.datasets.load("sleepstudy")
    >>> flat = linmix.fit("Reaction ~ (1 | Subject)", data)
    >>> sloped = linmix.fit("Reaction ~ Days + (1 | Subject)", data)
    >>> "Refitted by ML" in linmix.table(flat, sloped).as_text()
    True
    """
    from linmix.inference.likelihood import compare as comparing

    labels = _names("table", fits, names, 1)
    given = dict(zip(labels, fits, strict=True))
    groups: dict[str, list[str]] = {}  # of the fits to the same data, under the first one's name
    for name, fit in given.items():
        first = next((first for first in groups if comparing.same_data(given[first]._fit, fit._fit)), name)
        groups.setdefault(first, []).append(name)
    mixed = [group for group in groups.values() if not comparing.share_likelihood([given[name]._fit for name in group])]
    refitted = {
        name: Results(comparing.by_ml(fit._fit, progress))
        for name, fit in given.items()
        if fit.reml and any(name in group for group in mixed)
    }
    notes = []
    if refitted:
        notes.append(
            f"Refitted by ML: {', '.join(refitted)}. REML criteria can be compared only with each other, and only "
            "under the same fixed effects."
        )
    if len(groups) > 1:
        notes.append("Between fits whose rows, responses or weights differ, logLik, AIC and BIC cannot be compared.")
    return side_by_side([fit.summary() for fit in (given | refitted).values()], labels, notes)
