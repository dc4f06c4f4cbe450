"""The standard errors and intervals of predictions. See docs/methods/prediction.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Flags, Floats, Rows
from linmix.design import NewRows, is_partitioned
from linmix.distributions import many_t_quantiles, t_quantiles
from linmix.exceptions import InputError
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fit import Fit
from linmix.fitting.fits import Fits
from linmix.inference.estimates.kackar_harville import corrected_variances
from linmix.inference.fixed.testers import Tester
from linmix.inference.prediction.back_transforms import back_transformed
from linmix.inference.prediction.linearised import other_gradients, runs_off, variance_slopes
from linmix.inference.prediction.new_responses import predictive_columns
from linmix.inference.prediction.predict import Predictor, check_slopes, part_columns
from linmix.inference.prediction.residual_variance import ResidualVariance, new_weights
from linmix.inference.prediction.response_means import Part

_BATCH_FLOATS = 2**22  # floats in the predictions at all the perturbed parameters of the delta method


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
    if kind == "prediction" and fit.family is not None:
        return _new_responses(fit, fit.family, predictor, rows, new, se, weights, alpha)
    if kind == "prediction":
        if new is not None:
            check_slopes(fit.spec, new)
        predictand = Predictand(rows, tuple(range(len(fit.spec.factors))), ResidualVariance(fit, rows, new, weights))
        ses, half_widths = model_intervals(fit, predictand, se, alpha)
    elif weights is not None:
        raise InputError("weights= is for kind='prediction': the interval of a mean does not depend on them.")
    elif predictor.factors or se != "corrected":
        ses, half_widths = model_intervals(
            fit, Predictand(rows, () if predictor.marginal else predictor.factors, None), se, alpha
        )
    else:
        ses, half_widths = population_intervals(tester(), rows, alpha)
    if fit.family is not None and se != "conditional":
        ses, half_widths = np.where(_runs_off(fit, rows), np.inf, [ses, half_widths])
    if fit.family is None or predictor.mean is None:
        estimate = predictor.values(rows)
    else:
        quantiles = np.divide(
            half_widths, ses, np.full(len(ses), t_quantiles(np.inf, alpha)), where=np.isfinite(ses) & (ses > 0)
        )
        estimate, ses = _linearised(fit, fit.family, predictor, rows, new, ses, se)
        half_widths = quantiles * ses
    columns = {"estimate": estimate, "se": np.where(np.isnan(estimate), np.nan, ses)}
    columns |= {"lower": estimate - half_widths, "upper": estimate + half_widths}
    columns = back_transformed(predictor.back, columns)
    if estimate.ndim == 1:
        return rows.model_frame.align_all(columns)
    return pd.concat({name: predictor.aligned(rows, values) for name, values in columns.items()}, axis=1)


def _runs_off(fit: Fit, new: NewRows) -> Flags:
    """(n,): the rows whose linear predictor has no finite estimate."""
    if not fit.params_run_off.any():
        return np.zeros(new.encoded.size, dtype=bool)
    return fit.batch.runs_off(new.rows.X @ fit.problem.span.fixed)[0]


def _linearised(
    fit: Fit, family: FamilyEstimates, predictor: Predictor, new: NewRows, data: Any, ses: Floats, se: str
) -> tuple[Floats, Floats]:
    """`ResponseMean.values`, and their standard errors of the kind `se`, from those of Xβ + Zb."""
    mean, span = predictor.mean, family.fixed_span
    assert mean is not None
    arguments, matrices = predictor.arguments(new, fit.design.frame if data is None else None, data)
    values, derivatives = mean.values(arguments), mean.derivatives(arguments)
    with np.errstate(invalid="ignore"):
        variances = np.where(np.isinf(ses), np.inf, np.square(derivatives[0] * ses))
    for at, rows in (
        () if se == "conditional" else new.chunks(max(_BATCH_FLOATS // (8 * len(values) * len(family.cov)), 1))
    ):
        by_eta, own = derivatives[0][:, at, None], [each[:, at] for each in derivatives]
        slopes = variance_slopes(fit, family, rows.Z, predictor.omitted(rows))
        of_modes = fit.basis.Z(rows).times(family.mode_gradients).T
        # `ses` hold the part of the gradient that is `counted`: that of Xβ + Zb by γ and, if they are corrected, by the
        # variance parameters, which come before γ.
        counted, own_part = np.zeros(of_modes.shape), slice(0 if se == "corrected" else span.start, span.stop)
        counted[:, own_part], of_modes[:, own_part] = of_modes[:, own_part], 0
        counted[:, span] += rows.X @ fit.basis.fixed * family.model.gamma_unit
        direct = other_gradients(family, mean, own, slopes, [X[at] for X in matrices])
        rest = direct + by_eta * of_modes
        added = np.vecdot(rest @ family.cov, rest + 2 * by_eta * counted)
        variances[:, at] += np.where(runs_off(direct, family.runaway_extras), np.inf, added)
    shape = values.shape[mean.categories is None :]
    return values.reshape(shape), np.sqrt(np.maximum(variances, 0)).reshape(shape)


def _new_responses(
    fit: Fit,
    family: FamilyEstimates,
    predictor: Predictor,
    new: NewRows,
    data: Any,
    se: str,
    weights: Any,
    alpha: float,
) -> pd.DataFrame:
    """The mean, SD and limits of a new observation, whose η has a normal error."""
    model, own = family.model, fit.design.frame if data is None else None
    if model.has_thresholds:
        raise InputError("A new ordinal response has no interval. predict(marginal=True) gives its probabilities.")
    if data is not None:
        check_slopes(fit.spec, data)
    trials = None
    if model.call.form.support == "successes":
        trials = _new_trials(fit, model.response.trials, new, data, weights)
    elif weights is not None:
        raise InputError(f"weights= gives the trials of new observations, and {model.call.text} has none.")
    half_widths = model_intervals(fit, Predictand(new, tuple(range(len(fit.spec.factors))), None), se, alpha)[1]
    extras = []
    for extra in model.extras:
        part = Part(extra.spec, *family.coefficients(extra))
        X, offset = part_columns(part, new, own, data)
        extras.append(X @ part.coefficients + offset)
    # The SD that gives the t interval of η.
    eta, sd = predictor.values(new), np.where(_runs_off(fit, new), np.nan, half_widths / t_quantiles(np.inf, alpha))
    columns = predictive_columns(model, eta + (0 if trials is None else 0 * trials), sd, extras, trials, alpha)
    return new.model_frame.align_all(columns).assign(estimate=predictor.predict(fit, data))[["estimate", *columns]]


def _new_trials(fit: Fit, own: Floats | None, new: NewRows, data: Any, weights: Any) -> Floats | None:
    if weights is None and (own is None or data is None):
        return own
    if weights is None and fit.spec.bound_formula.trials is not None:
        raise InputError("A prediction interval needs the number of trials of each new observation. Pass weights=.")
    trials = new_weights(fit, new, data, weights)
    if (trials % 1 > 0).any():
        raise InputError("weights= gives the trials of new observations, which must be whole numbers.")
    return trials
