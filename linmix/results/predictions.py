"""Predictions and their intervals, as tables on the index of the rows that are predicted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pandas as pd

from linmix.arguments import need_rows
from linmix.design import NewRows, is_partitioned
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.fixed.testers import Tester
from linmix.inference.prediction import predict
from linmix.inference.prediction.predict import Predictand, Predictor
from linmix.inference.prediction.residual_variance import ResidualVariance


def values(fit: Fit, predictor: Predictor, new: Any) -> Any:
    """The predictions for `new`, or if that is None for the fitted rows."""
    if is_partitioned(new):
        return predictor.lazily(new)
    rows = _rows(fit, predictor, new)
    return rows.align(predictor.values(rows))


def intervals(
    fit: Fit,
    predictor: Predictor,
    tester: Callable[[], Tester],
    new: Any,
    kind: str,
    se: str,
    weights: Any,
    alpha: float,
) -> pd.DataFrame:
    """The table of `Results.predict_interval`. Only the population's mean needs the default tests of `tester`."""
    if is_partitioned(new):
        raise InputError("predict_interval needs the new rows at hand. Compute the Dask frame first.")
    rows = _rows(fit, predictor, new)
    se = "corrected" if not fit.problem.parameters.count else se
    if kind == "prediction":
        if new is not None:
            predict.check_slopes(fit.spec, new)
        everyone = tuple(range(len(fit.spec.factors)))
        target = Predictand(rows, everyone, ResidualVariance(fit, rows, new, weights))
        spread = predict.model_intervals(fit, target, se, alpha)
    elif weights is not None:
        raise InputError("weights= is for kind='prediction': the interval of a mean does not depend on them.")
    elif predictor.factors or se != "corrected":
        spread = predict.model_intervals(fit, Predictand(rows, predictor.factors, None), se, alpha)
    else:
        spread = predict.population_intervals(tester(), rows, alpha)
    return predict.interval_table(rows, predictor.values(rows), *spread)


def _rows(fit: Fit, predictor: Predictor, new: Any) -> NewRows:
    if new is not None:
        return predictor.read(new)
    need_rows(fit.design, "Predicting without new rows")
    return predictor.fitted_rows(fit)
