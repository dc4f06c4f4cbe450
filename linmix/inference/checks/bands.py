"""The confidence bands of fitted lines, on the scale of the linear predictor. See docs/methods/prediction.md."""

from __future__ import annotations

import numpy as np
import pandas as pd
import scipy

from linmix.arrays import Floats
from linmix.design import NewRows
from linmix.distributions import many_t_quantiles
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fit import Fit
from linmix.inference.fixed.testers import Tester
from linmix.inference.prediction.intervals import population_intervals
from linmix.inference.prediction.linear_functions import Coefficients
from linmix.inference.prediction.linearised import all_parameters
from linmix.inference.prediction.predict import part_columns
from linmix.inference.prediction.response_means import MeanCategory, ResponseMean


def half_widths(fit: Fit, tester: Tester, alpha: float, new: NewRows, data: pd.DataFrame) -> Floats:
    """(n,): those of the population's intervals at the rows `new`, which are from `data`.

    The error of any thresholds or zero inflation counts as that of η which would move the mean as far.
    """
    if fit.family is None or (mean := ResponseMean.of(fit.family, "response", False)) is None:
        return population_intervals(tester, new, alpha)[1]
    if mean.categories is None:
        (inflation,) = mean.parts
        X, offset = part_columns(inflation, new, None, data)
        others = -scipy.special.expit(X @ inflation.coefficients + offset)[:, None] * X @ inflation.jacobian
    else:
        others = _by_thresholds(fit.family, new.rows.X @ fit.beta + (0 if new.offset is None else new.offset))
    joint = all_parameters(fit, fit.family, Coefficients.of(tester))
    (se,), (df,) = joint.method.t_test(np.c_[new.rows.X.toarray(), others] @ joint.working)
    return many_t_quantiles(df, alpha) * se


def _by_thresholds(estimates: FamilyEstimates, eta: Floats) -> Floats:
    """(n, length of x): minus a mean of the thresholds' gradients, weighted by what each does to the mean category."""
    mean = MeanCategory.of(estimates)
    densities = np.maximum(mean.link.slope(mean.thresholds - eta[:, None]), 1e-300) * np.diff(mean.categories)
    return -densities / densities.sum(1, keepdims=True) @ estimates.threshold_gradients
