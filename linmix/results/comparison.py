"""Several fits together: tested against each other, or side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from linmix.arguments import check_choice, need_rows
from linmix.exceptions import InputError
from linmix.report.side_by_side import Criteria, SideBySide, side_by_side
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
    method: str | None = None,
    names: Sequence[str] | None = None,
    n: int = 1000,
    seed: Any = None,
    executor: Any = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Order fits of the same data by size, and test each against the one before.

    The criteria of REML fits are refitted by ML unless all have the same X. The table's corner says which they are.

    Parameters
    ----------
    *fits : Results
        Two or more, with the same rows, response and weights.
    method : {None, "lrt", "bootstrap"}
        By default, fits that differ only in fixed effects get the larger one's F test, under REML, and others a
        likelihood ratio, which is bootstrapped where its χ² would reject too often. "lrt" refers the ratio of the
        table's likelihoods to a χ² or a mixture of two, and "bootstrap" to the ratios of responses simulated from
        the smaller model.
    names : list of str, optional
        The rows' labels. By default "model 1" is the first that was given.
    n, seed, executor, progress
        As in `Results.bootstrap`.

    Returns
    -------
    DataFrame
        `npar`, `aic`, `bic`, `llf`, `deviance`, `statistic`, `df`, `p`, and in words the `test`, or why there is none;
        then `aicc`, and the Akaike `weight` that it gives each fit.

    References
    ----------
    Stram and Lee (1994), Biometrics 50, 1171–1177, for the mixtures.
    Hurvich and Tsai (1989), Biometrika 76, 297–307, for AICc.

    Examples
    --------
    >>> import linmix
    >>> data = linmix.datasets.load("sleepstudy")
    >>> flat = linmix.fit("Reaction ~ (Days | Subject)", data)
    >>> sloped = linmix.fit("Reaction ~ Days + (Days | Subject)", data)
    >>> linmix.compare(flat, sloped)[["npar", "aic", "statistic", "test"]].round(2).tail(1)
    refitted by ML  npar      aic  statistic               test
    model 2            6  1763.94      45.85  F(1, 17), by REML
    """
    from linmix.inference.likelihood import compare as comparing

    labels = _names("compare", fits, names, 2)
    check_choice("method", method, (None, "lrt", "bootstrap"))
    for fit in fits:
        need_rows(fit._fit.design, "compare")
    # The default test must be the same in every call, also where it is simulated.
    simulation = comparing.Simulation(n, 0 if method is None and seed is None else seed, executor, progress)
    return comparing.compare([fit._fit for fit in fits], labels, method, simulation, progress)


def table(*fits: Results, names: Sequence[str] | None = None, progress: bool | None = None) -> SideBySide:
    """Fits side by side, as a paper shows them: print it, or call `as_text`, `as_html` or `as_latex`.

    Estimates, standard errors and tests are each fit's own. Where REML criteria cannot be compared, the
    log-likelihood, AIC and BIC alone come from a refit by ML, and the table says so.

    Parameters
    ----------
    *fits : Results
        One or more.
    names : list of str, optional
        The columns' titles.
    progress : bool, optional
        As in `fit`.

    Returns
    -------
    SideBySide
        A report with a column for each fit.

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
    by_ml = {
        name: Results(comparing.by_ml(fit._fit, progress))
        for name, fit in given.items()
        if fit._fit.restricted and any(name in group for group in mixed)
    }
    notes = [f"{name}: The refit by ML did not converge." for name, fit in by_ml.items() if not fit.converged]
    if by_ml:
        notes.append(
            f"Refitted by ML for logLik, AIC and BIC alone: {', '.join(by_ml)}. REML criteria can be compared only "
            "with each other, and only under the same fixed effects."
        )
    if len(groups) > 1:
        notes.append("Between fits whose rows, responses or weights differ, logLik, AIC and BIC cannot be compared.")
    criteria = {name: Criteria("ML", fit.llf, fit.aic, fit.bic) for name, fit in by_ml.items()}
    return side_by_side([fit.summary() for fit in fits], labels, notes, criteria)
