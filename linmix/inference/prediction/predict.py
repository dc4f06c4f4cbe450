"""Predictions for any rows, on the scale that is asked for."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linmix.arguments import check_flag, factor_named, need_rows
from linmix.arrays import Flags, Floats, Rows
from linmix.design import ModelSpec, NewRows, is_partitioned
from linmix.design.bound_formula import columns_of
from linmix.design.frames import InputFrame
from linmix.exceptions import InputError, warn
from linmix.fitting.fit import Fit
from linmix.inference.prediction.estimable import NullSpace
from linmix.inference.prediction.response_means import Part, omitted_variances, response_scale

_ROWS = 2**14  # predicted at once, so that they stay in the cache


def chosen_factors(spec: ModelSpec, re: Any) -> tuple[int, ...]:
    """The grouping factors whose BLUPs `re` asks for."""
    if isinstance(re, bool | np.bool_):
        return tuple(range(len(spec.factors) * bool(re)))
    if not isinstance(re, str) and not pd.api.types.is_list_like(re):
        raise InputError(f"re must be True, False or a list of grouping factors, not {re!r}.")
    return tuple(sorted({factor_named(spec, name) for name in ([re] if isinstance(re, str) else re)}))


class Predictor:
    """All that a prediction needs of a fit. It holds none of the fitted rows, so it is cheap to send to a worker."""

    def __init__(
        self,
        fit: Fit,
        null: NullSpace,
        re: Any,
        allow_new_levels: bool,
        type: str | None = None,
        marginal: bool = False,
    ) -> None:
        check_flag("allow_new_levels", allow_new_levels)
        self.factors = chosen_factors(fit.spec, re)  # those whose BLUPs count
        self.spec, self.basis, self.beta, self.b = fit.spec, fit.basis, fit.beta, fit.batch.working_blups
        self.null, self.allow_new_levels = null, allow_new_levels
        self.back, self.mean = response_scale(fit, type, marginal)
        self.marginal, self.covs = bool(marginal) and self.mean is not None, fit.covs

    def read(self, data: Any) -> NewRows:
        if self.marginal:
            check_slopes(self.spec, data)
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
                values[at][~self.null.estimability(rows.X).estimable] = np.nan
        if self.null.slack.size and np.isnan(values).any():
            warn(
                f"The prediction is not estimable, and so is NaN, for {new.model_frame.where(np.isnan(values))}: it "
                "depends on a column that was dropped as empty or collinear. The summary names those columns."
            )
        return values if new.offset is None else values + new.offset

    def omitted(self, rows: Rows) -> list[Flags]:
        """Per grouping factor, the rows whose means average over its effects."""
        return [(codes < 0) & self.marginal for codes in rows.codes]

    def arguments(self, new: NewRows, own: pd.DataFrame | None, data: Any) -> tuple[list[Floats], list[Floats]]:
        """Those of `mean`, and its parts' model matrices. `new` is from `data`, or else is the fit's `own` frame."""
        assert self.mean is not None
        variances = omitted_variances(self.basis.layout, self.covs, new.rows.Z, self.omitted(new.rows))
        matrices = [part_columns(part, new, own, data) for part in self.mean.parts]
        return self.mean.arguments(self.values(new), variances, matrices), [X for X, _ in matrices]

    def aligned(self, new: NewRows, values: Floats) -> pd.Series | pd.DataFrame:
        """`values` (1 or categories, n) on the index of the input."""
        if self.mean is None or self.mean.categories is None:
            return new.align(values[0])
        columns = {str(i): each for i, each in enumerate(values)}
        return new.model_frame.align_all(columns).set_axis(self.mean.categories.view(), axis=1)

    def _predictions(self, new: NewRows, own: pd.DataFrame | None, data: Any) -> pd.Series | pd.DataFrame:
        linked = self.values(new)[None] if self.mean is None else self.mean.values(self.arguments(new, own, data)[0])
        with np.errstate(over="ignore", invalid="ignore"):
            return self.aligned(new, self.back.value(linked))

    def predict(self, fit: Fit, data: Any) -> Any:
        """The predictions for `data`, or if that is None for the rows of `fit`."""
        if data is None:
            return self._predictions(self.fitted_rows(fit), None if self.mean is None else fit.design.frame, None)
        return self.lazily(data) if is_partitioned(data) else self(data)

    def __call__(self, data: Any) -> pd.Series | pd.DataFrame:
        return self._predictions(self.read(data), None, data)

    def lazily(self, data: Any) -> Any:
        """For a Dask frame. A missing column is refused now, and an unseen level when its partition is computed."""
        meta, keys, bound_formula = self(data._meta), InputFrame(data).keys, self.spec.bound_formula
        # Dask merges small Parquet partitions by the columns read, and cannot align a whole frame's with a column's.
        names = [*columns_of([*bound_formula.variables.values(), *bound_formula.offsets])]
        names += [] if self.mean is None else self.mean.columns
        used = [keys[name] for name in dict.fromkeys(names) if name in keys]
        return data[used].map_partitions(self, meta=meta)


def part_columns(part: Part, new: NewRows, own: pd.DataFrame | None, data: Any) -> tuple[Floats, Floats]:
    """`Part.columns` on the complete rows of `new`, which is from `data`, or else is the fit's `own` frame."""
    if own is not None:
        return part.columns(own, len(own))
    X, offset = part.columns(data, len(new.index))
    return X[new.model_frame.places], offset[new.model_frame.places]


def check_slopes(spec: ModelSpec, data: Any) -> None:
    """The variance of the random effects needs the columns of every random term, whether its BLUPs count or not."""
    frame = InputFrame(data)
    for term in spec.random:
        frame.require(spec.slope_columns(term), "The new data", f"The variance of {term.text} needs it.")
