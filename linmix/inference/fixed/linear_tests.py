"""The t and F tests of a linear hypothesis that the user states."""

from __future__ import annotations

from typing import Any

import pandas as pd

from linmix.arrays import Floats
from linmix.distributions import t_quantiles
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.fixed.restrictions import Restrictions, independent, restrictions
from linmix.inference.fixed.testers import F_COLUMNS, T_COLUMNS, Tester


def t_test(fit: Fit, tester: Tester, hypothesis: Any, alpha: float) -> pd.DataFrame:
    """The test and the interval of each row of the hypothesis."""
    stated, L, estimate = _read(fit, "t_test", hypothesis)
    tests = pd.DataFrame(tester.t_tests(L, estimate, stated.null)[0], index=stated.labels, columns=T_COLUMNS)
    half = t_quantiles(tests["df"].to_numpy(), alpha) * tests["se"].to_numpy()
    return tests.assign(lower=estimate - half, upper=estimate + half)


def f_test(fit: Fit, tester: Tester, hypothesis: Any) -> pd.Series:
    """The joint test of the rows of the hypothesis that no others imply."""
    stated, L, estimate = _read(fit, "f_test", hypothesis)
    keep = independent(stated.matrix, stated.null)
    return pd.Series(tester.f_test(L[keep], (estimate - stated.null)[None, keep])[0, 2:], index=F_COLUMNS[2:])


def _read(fit: Fit, caller: str, hypothesis: Any) -> tuple[Restrictions, Floats, Floats]:
    """The user's hypothesis, its rows in the working basis, and their estimates."""
    if not fit.p:
        raise InputError(f"{caller} tests fixed effects, and {fit.spec.formula!r} has none.")
    stated = restrictions(hypothesis, fit.names, fit.problem.dropped)
    return stated, stated.matrix @ fit.basis.fixed[fit.basis.kept], stated.matrix @ fit.params
