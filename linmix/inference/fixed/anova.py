"""The table of F tests, a row per fixed term."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from linmix.arguments import check_choice
from linmix.arrays import Floats
from linmix.design import ModelSpec
from linmix.fitting.fit import Fit
from linmix.inference.fixed.anova_types import TermSpaces
from linmix.inference.fixed.testers import F_COLUMNS, Tester


def anova(tester: Tester, terms: Mapping[str, Floats], title: str) -> pd.DataFrame:
    """The table of a single fit, which for least squares ends with the residual."""
    fits, labels, rows = tester.fits, list(terms), tester.f_tests(list(terms.values()))[0]
    if fits.problem.least_squares:
        labels.append("Residual")
        rows = np.vstack([rows, [fits.rss[0], fits.scale[0], fits.scale_df, np.nan, np.nan, np.nan]])
    table = pd.DataFrame(rows, index=pd.Index(labels), columns=pd.Index(F_COLUMNS, name=title))
    return table.astype({"num_df": int})


def _is_matrix(spec: ModelSpec, name: str) -> bool:
    """Whether R holds a numeric variable as a matrix, which lmerTest's type II does not take for a covariate."""
    calls = (node.value for node in spec.bound_formula.variables[name].node.walk() if node.kind == "call")
    return spec.variables[name].suffixes != ("",) or "scale" in calls


def hypotheses(fit: Fit, spaces: TermSpaces, type: int | None) -> tuple[dict[str, Floats], str]:
    """Each term's rows, and a title: the type, with any covariates at whose zero some term is tested.

    R's type II is car's for least squares, and otherwise lmerTest's, which depends on the covariates' origins.
    Without a `type` it is car's for every model.
    """
    check_choice("type", type, (None, 1, 2, 3))
    at_zero = {name for term in fit.spec.terms for name in term.numeric}
    if type != 3:
        is_lmertest = type == 2 and not fit.problem.least_squares
        at_zero = {name for name in at_zero if is_lmertest and not _is_matrix(fit.spec, name)}
    covariates = {
        name: None
        for term in fit.spec.terms
        for other in fit.spec.terms
        if term.variables and set(term.variables) < set(other.variables)
        for name in other.numeric
        if name in at_zero and name not in term.variables
    }
    title = f"Type {'I' * (type or 2)}" + (f" at {' = '.join(covariates)} = 0" if covariates else "")
    return spaces.hypotheses(type or 2, at_zero), title
