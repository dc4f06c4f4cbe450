"""The tables of t and F tests: of a linear hypothesis that the user states, and of each fixed term."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.distributions import t_bounds
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.fixed.restrictions import Restrictions, independent, restrictions
from linmix.inference.fixed.testers import F_COLUMNS, T_COLUMNS, Tester


def t_test(fit: Fit, tester: Tester, hypothesis: Any, alpha: float) -> pd.DataFrame:
    """The test and the interval of each row of the hypothesis."""
    stated, L, estimate = _working_rows(fit, "t_test", hypothesis)
    tests = pd.DataFrame(tester.t_tests(L, estimate, stated.null)[0], index=stated.labels, columns=T_COLUMNS)
    lower, upper = t_bounds(estimate, tests["se"], tests["df"], alpha).T
    return tests.assign(lower=lower, upper=upper)


def f_test(fit: Fit, tester: Tester, hypothesis: Any) -> pd.Series:
    """The joint test of the rows of the hypothesis that no others imply."""
    stated, L, estimate = _working_rows(fit, "f_test", hypothesis)
    keep = independent(stated.matrix, stated.null)
    return pd.Series(tester.f_test(L[keep], (estimate - stated.null)[None, keep])[0, 2:], index=F_COLUMNS[2:])


def anova(tester: Tester, terms: Mapping[str, Floats], title: str) -> pd.DataFrame:
    """The table of a single fit, which for least squares ends with the residual."""
    fits, labels, rows = tester.fits, list(terms), tester.f_tests(list(terms.values()))[0]
    if fits.problem.least_squares:
        labels.append("Residual")
        rows = np.vstack([rows, [fits.rss[0], fits.scale[0], fits.scale_df, np.nan, np.nan, np.nan]])
    table = pd.DataFrame(rows, index=pd.Index(labels), columns=pd.Index(F_COLUMNS, name=title))
    return table.astype({"num_df": int})


def _working_rows(fit: Fit, caller: str, hypothesis: Any) -> tuple[Restrictions, Floats, Floats]:
    """The user's hypothesis, its rows in the working basis, and their estimates."""
    if not fit.p:
        raise InputError(f"{caller} tests fixed effects, and {fit.spec.formula!r} has none.")
    stated = restrictions(hypothesis, fit.names, fit.problem.dropped)
    return stated, stated.matrix @ fit.basis.to_params, stated.matrix @ fit.params
