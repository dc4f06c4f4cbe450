"""Predictions and marginal means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from linmix.arguments import check_alpha, check_choice, need_rows
from linmix.design import NewRows, is_partitioned
from linmix.design.columns import as_list
from linmix.design.grid_averages import Trend
from linmix.design.reference_grid import ReferenceGrid
from linmix.exceptions import InputError
from linmix.inference.prediction import predict
from linmix.inference.prediction.estimable import NullSpace
from linmix.inference.prediction.predict import Predictor, Target
from linmix.inference.prediction.residual_variance import Noise
from linmix.results.means import Means, marginal_means
from linmix.results.tests import Tests

Names = str | Sequence[str] | None


def _listed(names: Any) -> list[Any]:
    return [] if names is None else as_list(names)


class Predictions(Tests):
    """What a fit says about new rows and about means."""

    @cached_property
    def _null_space(self) -> NullSpace:
        return NullSpace.of(self._fit)

    def _rows_to_predict(self, predictor: Predictor, new: Any) -> NewRows:
        if new is not None:
            return predictor.read(new)
        need_rows(self._fit.design, "Predicting without new rows")
        return predictor.fitted_rows(self._fit)

    def predict(self, new: Any = None, re: bool | Names = True, allow_new_levels: bool = False) -> Any:
        """Xβ + Zb and any offset: a Series on the index of `new`, which is lazy if that is a Dask frame.

        A row with a missing value gets NaN. So does one that is not estimable, with a warning.

        Parameters
        ----------
        new : frame, optional
            It needs no response, nor the grouping columns that `re` leaves out. By default, the fitted rows.
        re : bool or list of str
            The grouping factors whose BLUPs count: all, none, or those named.
        allow_new_levels : bool
            Whether a group that the fit has not seen gets the population's mean, in place of an error.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.predict({"Days": [5, 5], "Subject": [308, 999]}, allow_new_levels=True).round(1).tolist()
        [352.0, 303.7]
        """
        predictor = Predictor.of(self._fit, self._null_space, re, allow_new_levels)
        if is_partitioned(new):
            return predictor.lazily(new)
        rows = self._rows_to_predict(predictor, new)
        return rows.align(predictor.values(rows))

    def predict_interval(
        self,
        new: Any = None,
        kind: str = "confidence",
        se: str = "corrected",
        *,
        re: bool | Names = True,
        allow_new_levels: bool = False,
        weights: Any = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Predictions with their errors: `estimate`, `se`, `lower` and `upper`, on the index of `new`.

        Parameters
        ----------
        new, re, allow_new_levels
            As in `predict`. An unseen level adds its variance.
        kind : {"confidence", "prediction"}
            For the row's mean, or for a new observation. That adds the residual variance, and the variance of the
            grouping factors that `re` leaves out.
        se : {"corrected", "prediction", "conditional"}
            As in `blups`. For least squares all three give the exact t interval.
        weights : str, number or array, optional
            Of the new observations, whose residual variance is σ²/w. By default, the column that the fit used.
        alpha : float
            The intervals cover 1 − α.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
        >>> res.predict_interval({"Days": [1], "Subject": [308]}, se="prediction").round(2)
           estimate     se   lower   upper
        0    273.33  10.54  252.67  293.99
        """
        check_choice("kind", kind, ("confidence", "prediction"))
        check_choice("se", se, ("corrected", "prediction", "conditional"))
        check_alpha(alpha)
        if is_partitioned(new):
            raise InputError("predict_interval needs the new rows at hand. Compute the Dask frame first.")
        fit = self._fit
        predictor = Predictor.of(fit, self._null_space, re, allow_new_levels)
        rows = self._rows_to_predict(predictor, new)
        se = "corrected" if not fit.problem.parameters.count else se
        if kind == "prediction":
            if new is not None:
                predict.check_slopes(fit.spec, new)
            everyone = tuple(range(len(fit.spec.factors)))
            target = Target(rows, everyone, Noise.of(fit, rows, new, weights))
            errors = predict.model_errors(fit, target, se, alpha)
        elif weights is not None:
            raise InputError("weights= is for kind='prediction': the interval of a mean does not depend on them.")
        elif predictor.factors or se != "corrected":
            errors = predict.model_errors(fit, Target(rows, predictor.factors, None), se, alpha)
        else:
            errors = predict.fixed_errors(self._tester(), rows, alpha)
        return predict.interval_table(rows, predictor.values(rows), *errors)

    def _means(
        self,
        names: Names,
        by: Names,
        at: Mapping[str, Any] | None,
        weights: str,
        testing: tuple[str | None, str | None, Any],
        alpha: float,
        *,
        var: Any = None,
        back: bool = False,
    ) -> Means:
        check_choice("weights", weights, ("equal", "proportional"))
        check_alpha(alpha)
        if not isinstance(at, Mapping | None):
            raise InputError(f"at must be a dict from columns to values, such as {{'dose': [1, 2]}}, not {at!r}.")
        grid = ReferenceGrid(self._fit.design, _listed(names), _listed(by), at or {}, weights == "proportional")
        trend = None if var is None else Trend.of(grid, var)
        return marginal_means(grid, trend, self._null_space, self._tester(*testing), alpha, back)

    def emmeans(
        self,
        names: Names = None,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        weights: str = "equal",
        ddf: str | None = None,
        robust: str | None = None,
        alpha: float = 0.05,
        *,
        cluster: Any = None,
        type: str = "link",
    ) -> Means:
        """Estimated marginal means: the population's predictions, averaged over the factors that are not named.

        Parameters
        ----------
        names : str or list of str, optional
            The columns whose levels get a mean each. With none there is one overall mean.
        by : str or list of str, optional
            Further columns, within whose levels the means are compared.
        at : dict, optional
            Values for covariates, which otherwise stand at their means, or some of a factor's levels.
        weights : {"equal", "proportional"}
            Whether the levels that are averaged over count alike, or as often as they occur in the data.
        ddf, robust, cluster
            As in `coef_table`.
        alpha : float
            The intervals cover 1 − α.
        type : {"link", "response"}
            "response" undoes a log or a square root around the response. Differences of logs become ratios.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("Postwt ~ Prewt + Treat", linmix.datasets.load("anorexia"))
        >>> res.emmeans("Treat").table["estimate"].round(2).to_dict()
        {'CBT': 85.57, 'Cont': 81.48, 'FT': 90.14}
        """
        check_choice("type", type, ("link", "response"))
        return self._means(names, by, at, weights, (ddf, robust, cluster), alpha, back=type == "response")

    def emtrends(
        self,
        names: Names = None,
        var: str | None = None,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        weights: str = "equal",
        ddf: str | None = None,
        robust: str | None = None,
        alpha: float = 0.05,
        *,
        cluster: Any = None,
    ) -> Means:
        """The slopes of the marginal means along the covariate `var`. The other arguments are those of `emmeans`.

        A curve's slope is taken at the covariate's mean, or where `at` says.

        Examples
        --------
        >>> import linmix
        >>> res = linmix.fit("distance ~ age * Sex + (age | Subject)", linmix.datasets.load("Orthodont"))
        >>> res.emtrends("Sex", var="age").table["estimate"].round(3).to_dict()
        {'Female': 0.48, 'Male': 0.784}
        """
        if not self._fit.p:
            raise InputError(f"emtrends gives slopes of the fixed part, and {self.formula!r} has none.")
        if var is None:
            raise InputError("emtrends needs var=, the covariate whose slope is wanted.")
        return self._means(names, by, at, weights, (ddf, robust, cluster), alpha, var=var)
