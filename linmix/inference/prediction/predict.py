"""Predictions for any rows, and their intervals. See docs/methods/prediction.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.arguments import check_choice, check_flag, factor_named, need_rows
from linmix.arrays import Flags, Floats, Rows
from linmix.design import ModelSpec, NewRows, is_partitioned
from linmix.design.bound_formula import columns_of
from linmix.design.frames import InputFrame
from linmix.distributions import many_t_quantiles, t_quantiles
from linmix.exceptions import InputError, warn
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.inference.estimates.kackar_harville import corrected_variances
from linmix.inference.fixed.testers import Tester
from linmix.inference.prediction.back_transforms import back_transform, back_transformed
from linmix.inference.prediction.estimable import NullSpace
from linmix.inference.prediction.residual_variance import ResidualVariance

_ROWS = 2**14  # predicted at once, so that they stay in the cache
_BATCH_FLOATS = 2**22  # floats in the predictions at all the perturbed parameters of the delta method


def chosen_factors(spec: ModelSpec, re: Any) -> tuple[int, ...]:
    """The grouping factors whose BLUPs `re` asks for."""
    if isinstance(re, bool | np.bool_):
        return tuple(range(len(spec.factors) * bool(re)))
    if not isinstance(re, str) and not pd.api.types.is_list_like(re):
        raise InputError(f"re must be True, False or a list of grouping factors, not {re!r}.")
    return tuple(sorted({factor_named(spec, name) for name in ([re] if isinstance(re, str) else re)}))


class Predictor:
    """All that a prediction needs of a fit. It holds none of the fitted rows, so it is cheap to send to a worker."""

    def __init__(self, fit: Fit, null: NullSpace, re: Any, allow_new_levels: bool, type: str | None = None) -> None:
        check_flag("allow_new_levels", allow_new_levels)
        self.factors = chosen_factors(fit.spec, re)  # those whose BLUPs count
        self.spec, self.basis, self.beta, self.b = fit.spec, fit.basis, fit.beta, fit.batch.working_blups
        self.null, self.allow_new_levels = null, allow_new_levels
        check_choice("type", type, (None, "link", "response"))
        self.back = back_transform(fit.spec, None if fit.family else type)
        self.scale = fit.family.response_scale() if fit.family and type != "link" else None

    def read(self, data: Any) -> NewRows:
        return self.spec.apply(data, factors=self.factors, allow_new_levels=self.allow_new_levels)

    def fitted_rows(self, fit: Fit) -> NewRows:
        need_rows(fit.design, "Predicting without new rows")
        own = fit.design.as_new
        codes = tuple(each if f in self.factors else np.full_like(each, -1) for f, each in enumerate(own.encoded.codes))
        return replace(own, encoded=replace(own.encoded, codes=codes))

    def values(self, new: NewRows) -> Floats:
        """On the scale of the fit, for the complete rows, with NaN and a warning for any that is not estimable."""
        values = np.empty(new.encoded.size)
        for at, rows in new.chunks(min(_ROWS, self.spec.chunk_rows)):
            values[at] = rows.X @ self.beta
            if self.factors:
                values[at] += self.basis.Z(rows).times(self.b)[0]
            if self.null.slack.size:
                values[at][~self.null.gaps(rows.X).estimable] = np.nan
        if self.null.slack.size and np.isnan(values).any():
            warn(
                f"The prediction is not estimable, and so is NaN, for {new.model_frame.where(np.isnan(values))}: it "
                "depends on a column that was dropped as empty or collinear. The summary names those columns."
            )
        return values if new.offset is None else values + new.offset

    def predict(self, fit: Fit, data: Any) -> Any:
        """The predictions for `data`, or if that is None for the rows of `fit`."""
        if data is None:
            rows = self.fitted_rows(fit)
            linear = self.back.value(self.values(rows))
            if self.scale is None:
                return rows.align(linear)
            places = np.arange(len(rows.index))
            means = self.scale(pd.Series(linear, places[rows.model_frame.places]), fit.design.frame)
            return means.reindex(places).set_axis(rows.index.view())
        return self.lazily(data) if is_partitioned(data) else self(data)

    def __call__(self, data: Any) -> pd.Series | pd.DataFrame:
        new = self.read(data)
        linear = new.align(self.back.value(self.values(new)))
        return linear if self.scale is None else self.scale(linear, data)

    def lazily(self, data: Any) -> Any:
        """For a Dask frame. A missing column is refused now, and an unseen level when its partition is computed."""
        meta, keys, bound_formula = self(data._meta), InputFrame(data).keys, self.spec.bound_formula
        # Dask merges small Parquet partitions by the columns read, and cannot align a whole frame's with a column's.
        names = [*columns_of([*bound_formula.variables.values(), *bound_formula.offsets])]
        names += [] if self.scale is None else self.scale.columns
        used = [keys[name] for name in dict.fromkeys(names) if name in keys]
        return data[used].map_partitions(self, meta=meta)


def check_slopes(spec: ModelSpec, data: Any) -> None:
    """The variance of a new observation needs the columns of every random term, whether its BLUPs count or not."""
    frame = InputFrame(data)
    for term in spec.random:
        frame.require(spec.slope_columns(term), "The new data", f"The variance of {term.text} needs it.")


@dataclass(frozen=True)
class Predictand:
    """What is predicted: the rows' means or, with `residual`, new observations on them."""

    new: NewRows
    drawn: tuple[int, ...]  # the factors for which a code of −1 is a new level, whose effect is part of the predictand
    residual: ResidualVariance | None

    def predictions(self, fits: Fits, span: slice, beta_known: bool = False) -> tuple[Floats, Floats]:
        """(B, rows of `span`) each: the predictions up to a constant, and their error variances at known variances."""
        basis, values, unseen = fits.problem.basis, [], []
        beta = basis.fixed @ fits.gamma.T  # without the level of a large response, which would spoil the differences

        def chunks() -> Iterator[Rows]:
            for at, rows in self.new.chunks(fits.conditional.chunk_rows, span):
                Z = basis.Z(rows)
                values.append((rows.X @ beta).T + Z.times(fits.working_blups))
                unseen.append(np.broadcast_to(self._unseen_variance(fits, at, rows, Z.columns), values[-1].shape))
                yield rows

        variances = fits.conditional.row_variances(chunks(), beta_known) + np.hstack(unseen)
        return np.hstack(values), np.maximum(variances, 0) * fits.scale[:, None]

    def _unseen_variance(self, fits: Fits, at: slice, rows: Rows, Z: Sequence[Floats]) -> Floats | float:
        """The variance, over σ², of what the fitted rows say nothing about: new levels, and the residual."""
        total, layout = 0.0 if self.residual is None else self.residual.variances(fits, at), fits.problem.layout
        for f in self.drawn:
            if (is_new := rows.codes[f] < 0).any():
                typical = layout.level_covs[f].variances.mean()  # one, except under cov=
                total = total + ((layout.join(fits.working_covs)[f] @ Z[f]) * Z[f]).sum(1) * is_new * typical
        return total

    def spans(self, fit: Fit) -> Iterator[slice]:
        step = _BATCH_FLOATS // (2 * fit.problem.parameters.count + 1)
        return (slice(start, start + step) for start in range(0, self.new.encoded.size, step))


def model_intervals(fit: Fit, predictand: Predictand, se: str, alpha: float) -> tuple[Floats, Floats]:
    """(n,) each: the standard errors, and the half-widths of the intervals."""
    ses, half_widths = np.empty((2, predictand.new.encoded.size))
    for span in predictand.spans(fit):
        predict = partial(predictand.predictions, span=span)
        wanted: Flags | bool = True
        if se != "corrected":
            ses[span] = np.sqrt(predict(fit.batch, beta_known=se == "conditional")[1][0])
            half_widths[span] = t_quantiles(np.inf, alpha) * ses[span]
            # An interval that takes β and a zero variance as known would have no width.
            wanted = ses[span] <= 1e-9 * fit.scale**0.5
        if np.any(wanted):
            variance, df = corrected_variances(fit.batch, predict)
            half_widths[span] = np.where(
                wanted, many_t_quantiles(df[0], alpha) * np.sqrt(variance[0]), half_widths[span]
            )
            if se == "corrected":
                ses[span] = np.sqrt(variance[0])
    return ses, half_widths


def population_intervals(tester: Tester, new: NewRows, alpha: float) -> tuple[Floats, Floats]:
    """The same for the population's mean, whose interval is that of a t test."""
    ses, df = np.empty((2, new.encoded.size))
    for at, rows in new.chunks(tester.fits.conditional.chunk_rows):
        ses[at], df[at] = np.vstack(tester.method.t_test(rows.X @ tester.fits.problem.basis.fixed))
    return ses, many_t_quantiles(df, alpha) * ses


def predict_interval(
    fit: Fit,
    predictor: Predictor,
    new: Any,
    kind: str,
    se: str,
    weights: Any,
    alpha: float,
    tester: Callable[[], Tester],
) -> pd.DataFrame:
    """The table of `Results.predict_interval`. Only the population's mean needs the default tests of `tester`."""
    if is_partitioned(new):
        raise InputError("predict_interval needs the new rows at hand. Compute the Dask frame first.")
    rows = predictor.fitted_rows(fit) if new is None else predictor.read(new)
    se = "corrected" if not fit.problem.parameters.count else se
    if kind == "prediction":
        if new is not None:
            check_slopes(fit.spec, new)
        predictand = Predictand(rows, tuple(range(len(fit.spec.factors))), ResidualVariance(fit, rows, new, weights))
        ses, half_widths = model_intervals(fit, predictand, se, alpha)
    elif weights is not None:
        raise InputError("weights= is for kind='prediction': the interval of a mean does not depend on them.")
    elif predictor.factors or se != "corrected":
        ses, half_widths = model_intervals(fit, Predictand(rows, predictor.factors, None), se, alpha)
    else:
        ses, half_widths = population_intervals(tester(), rows, alpha)
    estimate = predictor.values(rows)
    columns = {"estimate": estimate, "se": np.where(np.isnan(estimate), np.nan, ses)}
    columns |= {"lower": estimate - half_widths, "upper": estimate + half_widths}
    return rows.model_frame.align_all(back_transformed(predictor.back, columns))
