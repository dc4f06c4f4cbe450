"""A model specification with its data: the rows of y, X and Z that the engine reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmix.arrays import Columns, Floats, Rows, Sum
from linmix.design.bound_formula import BoundFormula, bind_formula
from linmix.design.columns import all_finite, to_series
from linmix.design.frames import InputFrame, is_partitioned
from linmix.design.labels import column_name
from linmix.design.make_spec import design_notes, make_spec, read_contrasts
from linmix.design.model_frame import ModelFrame, no_rows
from linmix.design.model_spec import EncodedVariables, ModelSpec, NewRows
from linmix.design.outcomes import ResponseReader, read_plain
from linmix.design.variables import evaluate
from linmix.exceptions import InputError
from linmix.pickling import PicklesWithoutCache

if TYPE_CHECKING:
    from linmix.design.dask import DaskData


@dataclass(frozen=True, eq=False)
class InMemoryData:
    """The data of a design that is in memory, with what is needed to rebuild the design on a subset of the rows."""

    model_frame: ModelFrame
    encoded: EncodedVariables
    bound_formula: BoundFormula  # before its transforms were fitted
    contrasts: Any  # as `read_contrasts` gives them
    has_own_response: bool = False  # the response was given as values, in place of the formula's

    def map(self, change: Callable[[ModelFrame], ModelFrame]) -> InMemoryData:
        """The same data, with a change to the columns of its model frame."""
        return replace(self, model_frame=change(self.model_frame))


@dataclass(frozen=True, eq=False)
class Design(PicklesWithoutCache):
    """A model specification and a private copy of the data that it was made from. `build` makes one."""

    spec: ModelSpec
    nobs: int
    n_dropped: int  # rows with missing values
    n_zero_weight: int
    data: InMemoryData | DaskData = field(repr=False)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.data, InMemoryData)

    @property
    def missing_predictors(self) -> dict[str, int]:
        """The number of missing values in each incomplete column but the response. A Dask frame's are not counted."""
        counts, response = self.model_frame.n_missing if self.in_memory else {}, self.spec.bound_formula.response
        return {name: count for name, count in counts.items() if response is None or name not in response.columns}

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return tuple(design_notes(self.spec))

    def fold(self, summarise: Callable[[Iterable[Rows]], Sum]) -> Sum:
        """Sum `summarise` over the rows of y, X and Z, which are built a chunk at a time."""
        if self.in_memory and self.nobs <= self.spec.chunk_rows:
            return summarise([self.rows])
        spec = self.spec
        return self._total(lambda encoded: summarise(spec.rows(encoded, r) for r in spec.chunks(encoded.size)))

    def fold_pair(self, other: ModelSpec, summarise: Callable[[Iterable[tuple[Rows, Columns]]], Sum]) -> Sum:
        """As `fold`, with each chunk paired with its X under another coding of the same terms."""
        spec = self.spec

        def pairs(encoded: EncodedVariables) -> Iterator[tuple[Rows, Columns]]:
            for at in spec.chunks(encoded.size):
                yield spec.rows(encoded, at), other.layout.columns(encoded.values, at, at.stop - at.start)

        return self._total(lambda encoded: summarise(pairs(encoded)))

    def fold_model_frames(self, summarise: Callable[[ModelFrame], Sum]) -> Sum:
        """Sum `summarise` over the model frames: the one in memory, or one for each Dask partition."""
        return summarise(self.data.model_frame) if isinstance(self.data, InMemoryData) else self.data.total(summarise)

    def _total(self, summarise: Callable[[EncodedVariables], Sum]) -> Sum:
        if isinstance(self.data, InMemoryData):
            return summarise(self.data.encoded)
        spec = self.spec
        total, nobs = self.data.total(
            lambda model_frame: (summarise(spec.encode(evaluate(spec.bound_formula, model_frame))), len(model_frame)),
            lambda first, second: (first[0] + second[0], first[1] + second[1]),
        )
        if nobs != self.nobs:
            raise InputError(
                f"The Dask frame had {self.nobs:,} usable rows, and now has {nobs:,}. It is read more than once, so "
                "its files must stay as they are, and a random sample of it needs a seed."
            )
        return total

    @property
    def stored(self) -> InMemoryData:
        if not isinstance(self.data, InMemoryData):
            raise InputError(
                "The rows of a Dask frame are not at hand, and this needs them. Fit data.compute() if memory allows."
            )
        return self.data

    @cached_property
    def rows(self) -> Rows:
        """The response, X and Z on all the rows used."""
        return self.spec.all_rows(self.stored.encoded)

    @property
    def as_new(self) -> NewRows:
        """The rows used, in the form that prediction takes new rows in."""
        return NewRows(self.spec, self.stored.encoded, self.stored.model_frame)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The model frame in pandas: the columns that the model reads, on the rows used."""
        columns = {name: to_series(column) for name, column in self.stored.model_frame.columns.items()}
        return pd.DataFrame(columns, index=pd.RangeIndex(self.nobs))

    @property
    def model_frame(self) -> ModelFrame:
        """The model frame, with factors as codes."""
        return self.stored.model_frame

    @property
    def index(self) -> pd.Index:
        """The input's index, with the rows that were dropped."""
        return self.stored.model_frame.index

    @property
    def response(self) -> Floats:
        """The response on the rows used, with any offset still in it; zeros if the formula has none."""
        response = self.stored.encoded.response
        return np.zeros(self.nobs) if response is None else response

    @property
    def offset(self) -> Floats | None:
        return self.stored.encoded.offset

    @property
    def weights(self) -> Floats | None:
        return self.stored.encoded.weights

    def align(self, values: Any) -> pd.Series:
        """Values of the rows used on the input's index, with NaN for the others."""
        return self.stored.model_frame.align(values)

    def with_response(self, y: Any) -> Design:
        """The same design with another response: a finite number per row used, on the scale of the formula's."""
        stored, response = self.stored, np.array(y, dtype=np.float64)
        if not all_finite(response):
            rows = stored.model_frame.where(~np.isfinite(response))
            raise InputError(f"The new response is missing or infinite in {rows}.")
        encoded = replace(stored.encoded, response=response)
        design = replace(self, data=replace(stored, encoded=encoded, has_own_response=True))
        if "rows" in vars(self):  # share X and Z, which are already built
            vars(design)["rows"] = replace(self.rows, y=encoded.y(slice(0, self.nobs)))
        return design

    def subset(self, positions: Any) -> Design:
        """The design of some rows, with levels and transforms as if the others had missing values."""
        stored, positions = self.stored, np.arange(self.nobs)[positions]
        design = from_model_frame(stored.bound_formula, stored.model_frame.take(positions), stored.contrasts)
        return design.with_response(self.response[positions]) if stored.has_own_response else design


def build(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    contrasts: str | Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
    extra: Sequence[str] = (),
    read_response: ResponseReader = read_plain,
) -> Design:
    """Apply a formula to data.

    Parameters
    ----------
    formula : str
        In R's language. It need not have a response.
    data : frame
        pandas, polars, Arrow or Dask, or a dict of columns.
    weights : str or array, optional
        A column's name, or a weight per row.
    contrasts : str or dict, optional
        A name such as "sum" for all factors; or per factor a name, a formulaic contrast or a matrix.
    context : mapping, optional
        The caller's names. Only those that the formula uses are kept.
    extra : sequence of str
        Further columns that the model uses: their missing values drop rows too, and they appear in `Design.frame`.
        As in a formula, `factor(name)` says that a column's labels are meant.
    read_response : callable
        Turns a response of labels or of trials into numbers.

    Returns
    -------
    Design

    Examples
    --------
    >>> data = {"y": [1.0, 3.0, 2.0, None], "dose": ["low", "high", "low", "high"], "id": [7, 7, 9, 9]}
    >>> design = build("y ~ dose + (1 | id)", data)
    >>> design.spec.x_names, design.nobs, design.rows.codes
    (('Intercept', 'dose[T.low]'), 3, (array([0, 0, 1]),))
    """
    frame = InputFrame(data)
    bound_formula = bind_formula(formula, frame, context)
    meant = bound_formula.meant | {column_name(text, frame.keys) for text in extra if text not in frame.keys}
    bound_formula = replace(bound_formula, meant=meant, weights=weights if isinstance(weights, str) else None)
    contrasts = read_contrasts(contrasts, bound_formula, frame.keys)
    extra = [column_name(text, frame.keys) for text in extra]
    frame.require((*extra, weights) if isinstance(weights, str) else extra)
    names = list(dict.fromkeys((*bound_formula.columns(), *extra)))
    if is_partitioned(data):
        from linmix.design.dask import DaskData, check_not_converted

        parts = DaskData.of(frame, bound_formula, names, weights)
        fitted = bound_formula.fit_transforms(parts)
        summary, n_dropped, n_zero_weight = parts.count(lambda part: evaluate(fitted, part).level_summary())
        spec = make_spec(fitted, summary, contrasts)
        check_not_converted(set(fitted.bare_columns(fitted.predictors).values()) - meant, summary.labels)
        return Design(spec, summary.nobs, n_dropped, n_zero_weight, parts)
    model_frame = bound_formula.read(frame, names, weights)
    if not len(model_frame):
        raise no_rows(len(frame.index), {name: int(frame[name].isna().sum()) for name in names})
    return from_model_frame(*read_response(bound_formula, model_frame), contrasts)


def from_model_frame(bound_formula: BoundFormula, model_frame: ModelFrame, contrasts: Any) -> Design:
    """The design of a model frame in memory."""
    fitted = bound_formula.fit_transforms(model_frame)
    evaluated = evaluate(fitted, model_frame)
    spec = make_spec(fitted, evaluated.level_summary(), contrasts)
    stored = InMemoryData(model_frame, spec.encode(evaluated), bound_formula, contrasts)
    return Design(spec, len(model_frame), model_frame.n_dropped, model_frame.n_zero_weight, stored)
