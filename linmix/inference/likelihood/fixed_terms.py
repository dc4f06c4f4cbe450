"""A likelihood-ratio test of each fixed term, by maximum likelihood."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from linmix.arrays import Floats
from linmix.exceptions import some, warn
from linmix.fitting.fit import Fit
from linmix.inference.likelihood.compare import by_ml
from linmix.inference.likelihood.likelihood_ratio import MISSED, TIE
from linmix.progress import Progress


def ratio_tests(fit: Fit, pairs: Mapping[str, tuple[Floats, Floats]], title: str) -> pd.DataFrame:
    """Per term, `pairs` holds the orthonormal rows L of Lγ = 0 in the model without it and in that with it."""
    whole = by_ml(fit, None)
    fitted = [(np.empty((0, fit.p)), whole.deviance, whole.converged)]  # several terms share their larger model

    def deviance(L: Floats) -> tuple[float, bool]:
        for other, value, converged in fitted:
            if len(other) == len(L) and np.allclose(L @ other.T @ other, L, rtol=0, atol=1e-9):
                return value, converged
        span = np.linalg.qr(L.T, mode="complete")[0][:, len(L) :].T
        refitted = Fit.of(replace(whole.problem, subspace=span), False)
        fitted.append((L, refitted.deviance, refitted.converged))
        return refitted.deviance, refitted.converged

    rows, failed = [], []
    with Progress(None, "Testing", "terms", len(pairs)) as tick:
        for name, pair in pairs.items():
            df, statistic = len(pair[0]) - len(pair[1]), np.nan
            if df:
                (without, converged), (with_it, also_converged) = map(deviance, pair)
                if converged and also_converged and without > with_it - MISSED:
                    statistic = (without - with_it) * (without - with_it > TIE)
                else:
                    failed.append(name)
            rows.append((statistic, df, scipy.special.chdtrc(df, statistic)))
            tick()
    if failed:
        warn(f"A refit missed its optimum, so there is no test of {some(failed)}.")
    return pd.DataFrame(rows, pd.Index(list(pairs)), pd.Index(["statistic", "df", "p"], name=title))
