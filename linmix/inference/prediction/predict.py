"""Predictions for any rows, and their intervals. See docs/methods/prediction.md."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Flags, Floats, Rows
from linmix.design import NewRows, Recipe
from linmix.design.frames import Frame
from linmix.design.plan import columns_of
from linmix.engine.layout import Layout
from linmix.engine.products import Basis
from linmix.engine.responses import z_times
from linmix.engine.state import State
from linmix.exceptions import InputError
from linmix.inference.arguments import check_flag, factor_named
from linmix.inference.distributions import many_t_quantiles, t_quantiles
from linmix.inference.estimates.corrected import corrected_errors
from linmix.inference.fitted import Fitted, coefficients
from linmix.inference.fixed.testers import Tester
from linmix.inference.prediction.conditional import Conditional, chunk_rows
from linmix.inference.prediction.estimable import NullSpace
from linmix.inference.prediction.noise import Noise

_ROWS = 2**14  # predicted at once, so that they stay in the cache
_NUMBERS = 2**22  # in what is read from all the neighbouring states at once


def chosen_factors(recipe: Recipe, re: Any) -> tuple[int, ...]:
    """The grouping factors whose BLUPs `re` asks for."""
    if isinstance(re, bool | np.bool_):
        return tuple(range(len(recipe.factors) * bool(re)))
    if not isinstance(re, str) and not pd.api.types.is_list_like(re):
        raise InputError(f"re must be True, False or a list of grouping factors, not {re!r}.")
    return tuple(sorted({factor_named(recipe, name) for name in ([re] if isinstance(re, str) else re)}))


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that a prediction needs of a fit. It holds none of the fitted rows, so it is cheap to send to a worker."""

    recipe: Recipe
    layout: Layout
    basis: Basis
    beta: Floats
    b: Floats  # (1, q)
    null: NullSpace
    factors: tuple[int, ...]  # those whose BLUPs count
    allow_new_levels: bool

    @classmethod
    def of(cls, fit: Fitted, null: NullSpace, re: Any, allow_new_levels: bool) -> Predictor:
        check_flag("allow_new_levels", allow_new_levels)
        factors = chosen_factors(fit.recipe, re)
        return cls(fit.recipe, fit.layout, fit.basis, fit.beta, fit.state.b, null, factors, allow_new_levels)

    def read(self, data: Any) -> NewRows:
        return self.recipe.apply(data, factors=self.factors, allow_new_levels=self.allow_new_levels)

    def fitted_rows(self, fit: Fitted) -> NewRows:
        own = fit.design.as_new
        codes = tuple(each if f in self.factors else np.full_like(each, -1) for f, each in enumerate(own.encoded.codes))
        return replace(own, encoded=replace(own.encoded, codes=codes))

    def values(self, new: NewRows) -> Floats:
        """For the rows that are complete, with NaN and a warning for any that is not estimable."""
        values = np.empty(new.encoded.size)
        for at, rows in new.chunks(min(_ROWS, self.recipe.chunk_rows)):
            values[at] = rows.X @ self.beta
            if self.factors:
                values[at] += z_times(self.layout, self.basis, rows, self.b)[0]
            if self.null.slack.size:
                values[at][~self.null.gaps(rows.X).estimable] = np.nan
        if self.null.slack.size and np.isnan(values).any():
            warnings.warn(
                f"The prediction is not estimable, and so is NaN, for {new.table.where(np.isnan(values))}: it depends "
                "on a column that was dropped as empty or collinear. The summary names those columns.",
                stacklevel=3,
            )
        return values if new.offset is None else values + new.offset

    def __call__(self, data: Any) -> pd.Series:
        new = self.read(data)
        return new.align(self.values(new))

    def lazily(self, data: Any) -> Any:
        """For a Dask frame. A missing column is refused now, and an unseen level when its partition is computed."""
        meta, keys, plan = self(data._meta), Frame(data).keys, self.recipe.plan
        # Dask merges small Parquet partitions by the columns read, and cannot align a whole frame's with a column's.
        used = [keys[name] for name in columns_of([*plan.variables.values(), *plan.offsets]) if name in keys]
        return data[used].map_partitions(self, meta=meta)


def check_slopes(recipe: Recipe, data: Any) -> None:
    """The variance of a new observation needs the columns of every random term, whether its BLUPs count or not."""
    frame = Frame(data)
    for term in recipe.random:
        frame.require(recipe.slope_columns(term), "The new data", f"The variance of {term.text} needs it.")


@dataclass(frozen=True)
class Target:
    """What is predicted: the rows' means or, with `noise`, new observations on them."""

    new: NewRows
    drawn: tuple[int, ...]  # the factors for which a code of −1 is a new level, whose effect is part of the target
    noise: Noise | None

    def errors(self, state: State, span: slice, beta_known: bool = False) -> tuple[Floats, Floats]:
        """(B, rows of `span`) each: the predictions less any offset, and their errors' variances at known variances."""
        basis, layout, conditional = state.products.basis, state.products.layout, Conditional(state)
        # Only differences of the predictions are used, which the level of a large response would spoil.
        beta = coefficients(basis, np.zeros(1), state.gamma)
        values, variances, columns = [], [], []
        for at, rows in self.new.chunks(chunk_rows(state), span):
            Z = basis.columns(layout, rows)
            values.append((rows.X @ beta.T).T + z_times(layout, basis, rows, state.b))
            variance = np.zeros(values[-1].shape) + conditional.within(rows.codes, Z) + self._fresh(state, at, rows, Z)
            variances.append(variance if beta_known else variance + np.square(conditional.exposures(rows, Z)).sum(1))
            columns.append(Z if len(Z) > 1 else [])
        total = np.hstack(variances)
        if columns[0]:
            codes = [each[span] for each in self.new.encoded.codes]
            total += conditional.crossed(codes, [np.hstack(each) for each in zip(*columns, strict=True)])
        return np.hstack(values), np.maximum(total, 0) * state.scale[:, None]

    def _fresh(self, state: State, at: slice, rows: Rows, Z: list[Floats]) -> Floats | float:
        """The variance, over σ², of what the fitted rows say nothing about: new levels, and the residual."""
        total = 0.0 if self.noise is None else self.noise.variances(state, at)
        for f in self.drawn:
            if (unseen := rows.codes[f] < 0).any():
                typical = state.products.layout.level_variances(f).mean()  # one, except under cov=
                total = total + ((state.factor.covs[f] @ Z[f]) * Z[f]).sum(1) * unseen * typical
        return total

    def spans(self, fit: Fitted) -> Iterator[slice]:
        step = _NUMBERS // (2 * fit.criterion.count + 1)
        return (slice(start, start + step) for start in range(0, self.new.encoded.size, step))


def model_errors(fit: Fitted, target: Target, se: str, alpha: float) -> tuple[Floats, Floats]:
    """(n,) each: the standard errors, and the half-widths of the intervals."""
    errors, halves = np.empty((2, target.new.encoded.size))
    for span in target.spans(fit):
        read = partial(target.errors, span=span)
        wanted: Flags | bool = True
        if se != "corrected":
            errors[span] = np.sqrt(read(fit.state, beta_known=se == "conditional")[1][0])
            halves[span] = t_quantiles(np.inf, alpha) * errors[span]
            # An interval that takes β and a zero variance as known would have no width.
            wanted = errors[span] <= 1e-9 * fit.scale**0.5
        if np.any(wanted):
            variance, df = corrected_errors(*fit.as_batch, read)
            halves[span] = np.where(wanted, many_t_quantiles(df[0], alpha) * np.sqrt(variance[0]), halves[span])
            if se == "corrected":
                errors[span] = np.sqrt(variance[0])
    return errors, halves


def fixed_errors(tester: Tester, new: NewRows, alpha: float) -> tuple[Floats, Floats]:
    """The same for the population's mean, whose interval is that of a t test."""
    errors, df = np.empty((2, new.encoded.size))
    for at, rows in new.chunks(chunk_rows(tester.fits.state)):
        errors[at], df[at] = np.vstack(tester.method.t_test(rows.X @ tester.fits.like.basis.fixed))
    return errors, many_t_quantiles(df, alpha) * errors


def interval_table(new: NewRows, estimate: Floats, errors: Floats, halves: Floats) -> pd.DataFrame:
    errors = np.where(np.isnan(estimate), np.nan, errors)
    columns = {"estimate": estimate, "se": errors, "lower": estimate - halves, "upper": estimate + halves}
    return new.table.align_all(columns)
