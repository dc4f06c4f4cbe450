"""The parametric bootstrap: what is kept of each replicate, and the percentile intervals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from linmix.arguments import check_alpha
from linmix.arrays import Floats
from linmix.exceptions import InputError
from linmix.fitting.components import component_values
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.fitting.variance_parameters import Variances
from linmix.inference.estimates.variance_intervals import VarianceParameters
from linmix.inference.simulation.simulate import Truth, replicate

Statistic = Callable[[Fit], Any]


def replicate_estimates(fits: Fits, statistic: Statistic | None, labels: pd.Index | None) -> list[Any]:
    """What a bootstrap keeps of a batch of replicates."""
    values = np.empty((len(fits), 0 if labels is None else len(labels)))
    if statistic is not None and labels is not None:
        for i in range(len(values)):
            numbers = as_series(statistic(Fit(fits.member(i))))
            if not numbers.index.equals(labels):
                raise InputError(
                    "statistic must return the same number of values, with the same labels, for every fit."
                )
            values[i] = numbers
    rows = VarianceParameters(fits.problem).rows(Variances.of(fits))
    runs_off = fits.runs_off(fits.problem.basis.to_params)
    return [fits.params, component_values(fits)[0], rows, fits.is_singular, runs_off, values]


def function_percentiles(
    fit: Fit,
    functions: Callable[[Variances], Floats],
    alpha: float,
    n: int,
    seed: Any,
    executor: Any,
    progress: bool | None,
) -> Floats:
    """(count, 2): percentile intervals of any `functions` of the variance parameters, which give (B, count)."""
    truth = Truth.of(fit if fit.reml or fit.family else Fit.of(fit.problem, True, progress))
    (values,) = replicate(truth, partial(_at_variances, functions), n, seed, executor, progress, "Bootstrap").values
    return percentiles(values, alpha, None).to_numpy()


def _at_variances(functions: Callable[[Variances], Floats], fits: Fits) -> list[Any]:
    return [functions(Variances.of(fits))]


def as_series(value: Any) -> pd.Series:
    """What the user's `statistic` returned, as labelled numbers."""
    if isinstance(value, Real | np.bool_) or getattr(value, "ndim", None) == 0:
        value = {"statistic": value}
    try:
        if value is not None:
            return pd.Series(value, dtype=np.float64)
    except (TypeError, ValueError):
        pass
    raise InputError("statistic must return a number, or a list, dict or Series of numbers.")


def percentiles(values: Floats, alpha: float, index: Any) -> pd.DataFrame:
    """`lower` and `upper`, for each column of `values`."""
    check_alpha(alpha)
    largest = np.finfo(float).max / 4  # stands for infinity, between which and a number nothing can be interpolated
    bounds = pd.DataFrame(values).clip(-largest, largest).quantile([alpha / 2, 1 - alpha / 2]).to_numpy()
    bounds = np.where(np.abs(bounds) > 1e290, np.copysign(np.inf, bounds), bounds)
    return pd.DataFrame(bounds.T, index=index, columns=["lower", "upper"])
