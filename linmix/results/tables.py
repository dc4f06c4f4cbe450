"""The tables of a fit's tests, with the notes that say how they were made."""

from __future__ import annotations

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.inference.fixed import linear_tests
from linmix.inference.fixed.anova_types import TermSpaces
from linmix.inference.fixed.testers import T_COLUMNS, Tester
from linmix.report.result_table import ResultTable


def coefficients(tester: Tester, labels: pd.Index) -> ResultTable:
    """The table of `Results.coef_table`."""
    basis = tester.fits.problem.basis
    table = pd.DataFrame(tester.coefficients()[0], index=labels, columns=T_COLUMNS)
    return ResultTable.of(table, _method_notes(tester, basis.to_params))


def anova(tester: Tester, spaces: TermSpaces, type: int | str | None, robust: str | None) -> ResultTable:
    """The table of `Results.anova`."""
    terms, title = spaces.hypotheses(type)
    table = linear_tests.anova(tester, terms, title)
    if robust is not None or tester.fits.problem.family:  # such an F is no ratio of mean squares
        table = table.iloc[: len(terms)].drop(columns=["sum_sq", "mean_sq"])
    notes = _method_notes(tester, np.vstack(list(terms.values()))) if terms else []
    if not terms and tester.fits.problem.spec.random:
        notes.append(
            "The model has no fixed terms to test. ranova() tests its random terms by likelihood ratios, and "
            "linmix.aov tests random intercepts by F."
        )
    return ResultTable.of(table, notes + spaces.notes(type))


def _method_notes(tester: Tester, L: Floats) -> list[str]:
    method = tester.method.describe(L) if len(L) else ""
    notes = [f"The tests use {method}."] if method else []
    if tester.fits.problem.family and tester.fits.runs_off(L).any():
        notes.append("Under separation some estimates are infinite, and have no Wald test. Use anova(method='lrt').")
    return notes
