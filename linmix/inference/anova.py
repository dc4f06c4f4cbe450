"""The table of F tests, a row per fixed term."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.design import Recipe
from linmix.inference.testers import Tester

COLUMNS = ["sum_sq", "mean_sq", "num_df", "den_df", "F", "p"]


def anova(tester: Tester, hypotheses: Mapping[str, Floats], title: str) -> pd.DataFrame:
    """A mixed model has no partition of squares: its `mean_sq` is F σ², as lmerTest's."""
    fit = tester.fit
    labels, rows = list(hypotheses), []
    for L in hypotheses.values():
        test = tester.f_test(L)
        rows.append((test.F * fit.scale * test.num_df if test.num_df else 0.0, test.F * fit.scale, *test))
    if fit.problem.least_squares:
        labels.append("Residual")
        rows.append((float(fit.state.rss[0]), fit.scale, fit.state.df, np.nan, np.nan, np.nan))
    table = pd.DataFrame(rows, index=pd.Index(labels), columns=pd.Index(COLUMNS, name=title), dtype=float)
    return table.astype({"num_df": int})


def title(recipe: Recipe, type: int) -> str:
    """The type, and for type III the covariates at whose zero some term is tested."""
    covariates = {
        name: None
        for term in recipe.terms
        for other in recipe.terms
        if type == 3 and term.variables and set(term.variables) < set(other.variables)
        for name in other.numeric
        if name not in term.variables
    }
    return f"Type {'I' * type}" + (f" at {' = '.join(covariates)} = 0" if covariates else "")
