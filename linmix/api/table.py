"""`table`: several fits, side by side."""

from __future__ import annotations

from collections.abc import Sequence

from linmix.api.compare import fit_names
from linmix.arguments import check_alpha, check_flag
from linmix.report.side_by_side import SideBySide
from linmix.results import Results


def table(
    *fits: Results,
    names: Sequence[str] | None = None,
    ddf: str | None = None,
    intervals: bool = False,
    alpha: float = 0.05,
    progress: bool | None = None,
) -> SideBySide:
    """Fits side by side, as a paper shows them: print it, or call `as_text`, `as_html` or `as_latex`.

    Estimates, standard errors and tests are each fit's own. Where REML criteria cannot be compared, the
    log-likelihood, AIC and BIC alone come from a refit by ML, and the table says so.

    Parameters
    ----------
    *fits : Results
        One or more.
    names : list of str, optional
        The columns' titles.
    ddf
        The tests behind the stars and the intervals, as in `Results.coef_table`.
    intervals : bool
        Whether each coefficient's confidence interval stands under its standard error.
    alpha : float
        The intervals cover 1 − α.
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

    labels = fit_names("table", fits, names, 1)
    check_flag("intervals", intervals)
    check_alpha(alpha)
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
        if len({fit._fit.problem.family and fit._fit.problem.family.name for fit in fits}) > 1:
            notes.append("Nor can they between a family of continuous responses and one of discrete responses.")
    if len({call.quadrature for fit in fits if (call := fit._fit.problem.family) and fit._fit.spec.random}) > 1:
        notes.append("The fits differ in quadrature=. linmix.compare puts their likelihoods on one approximation.")
    criteria = {name: (fit.llf, fit.aic, fit.bic) for name, fit in by_ml.items()}
    shares = {name: _shares(fit) for name, fit in given.items() if fit._fit.spec.random}
    summaries = [fit.summary(ddf) for fit in fits]
    return SideBySide(summaries, labels, notes, criteria, shares, alpha if intervals else None)


def _shares(fit: Results) -> dict[str, float]:
    """The shares of the variance that a paper reports of a mixed model."""
    r2 = fit.r2()
    return {"Marginal R-squared": r2["marginal"], "Conditional R-squared": r2["conditional"], "ICC": fit.icc().iloc[0]}
