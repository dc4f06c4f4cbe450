"""Data in a Dask frame: every summary is taken per partition, on the user's scheduler, and added up."""

from __future__ import annotations

import operator
import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import pandas as pd

from linmix.design.bound_formula import BoundFormula
from linmix.design.frames import InputFrame
from linmix.design.labels import ISO_DATE, NUMBER, as_factor_call, to_list
from linmix.design.levels import CodedColumn
from linmix.design.model_frame import ModelFrame, T, no_rows
from linmix.exceptions import InputError

_FAN_IN = 4  # summaries added in one task


@dataclass(frozen=True, eq=False)
class DaskData:
    """The used columns of a Dask frame, and how to read a model frame from each partition."""

    source: Any  # the frame, or its pickle
    read: Callable[[pd.DataFrame], ModelFrame]

    def __reduce__(self) -> tuple[Any, ...]:
        """A frame's graph may hold lambdas. It is loaded on first use, so a saved fit prints without its files."""
        import cloudpickle

        pickled = self.source if isinstance(self.source, bytes) else cloudpickle.dumps(self.source)
        return DaskData, (pickled, self.read)

    @cached_property
    def data(self) -> Any:
        return pickle.loads(self.source) if isinstance(self.source, bytes) else self.source

    @classmethod
    def of(cls, frame: InputFrame, bound_formula: BoundFormula, names: Sequence[str], weights: Any) -> DaskData:
        if weights is not None and not isinstance(weights, str):
            raise InputError("With a Dask frame, weights must be the name of one of its columns.")
        used = dict.fromkeys(names if weights is None else [*names, weights])
        data = frame.data[[frame.keys[name] for name in used]]
        unknown = [str(key) for key, dtype in data.dtypes.items() if dtype == "category" and not data[key].cat.known]
        return cls(data, partial(_read, partial(bound_formula.read, names=names, weights=weights), unknown))

    def map(self, change: Callable[[ModelFrame], ModelFrame]) -> DaskData:
        """The same data, with a change to the columns of each model frame."""
        read = self.read
        return DaskData(self.data, lambda partition: change(read(partition)))

    def total(self, summarise: Callable[[ModelFrame], T], combine: Callable[[T, T], T] = operator.add) -> T:
        return self.count(summarise, combine)[0]

    def count(
        self, summarise: Callable[[ModelFrame], T], combine: Callable[[T, T], T] = operator.add
    ) -> tuple[T, int, int]:
        """The total, and how many rows were left out for missing values and for zero weights."""
        from dask.delayed import delayed

        # What `summarise` holds may be large: as a task of its own, it is sent to each worker once.
        work = delayed(partial(_summarise, self.read, summarise), pure=False, traverse=False)
        tasks = [delayed(operator.call)(work, partition) for partition in self.data.to_delayed()]
        add = delayed(partial(_add, combine))
        while len(tasks) > 1:
            tasks = [add(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        total, n_dropped, n_zero_weight = tasks[0].compute()
        if total is None:
            raise no_rows(n_dropped + n_zero_weight, {})
        return total, n_dropped, n_zero_weight


def check_not_converted(predictors: Collection[str], labels: Mapping[str, CodedColumn]) -> None:
    """Refuse a predictor that may have held Decimals or dates: Dask turns columns of Python objects into text."""
    for name, coded in labels.items():
        if name in predictors and coded.declared is None:
            levels = to_list(coded.levels)
            if all(map(NUMBER.fullmatch, levels)) or all(map(ISO_DATE.fullmatch, levels)):
                raise InputError(
                    f"{name!r} is text such as {levels[0]!r}, which is also what Dask makes of Decimals, dates and "
                    "other Python objects. Convert it with dask.dataframe.to_numeric or to_datetime, or write "
                    f"{as_factor_call(name)} if these are categories."
                )


def _read(read: Callable[[InputFrame], ModelFrame], unknown_categories: list[str], part: pd.DataFrame) -> ModelFrame:
    """A partition's model frame. Categories that Dask does not know come in whatever order it met them."""
    model_frame = read(InputFrame(part))
    columns = dict(model_frame.columns)
    for name in unknown_categories:
        if isinstance(column := columns.get(name), CodedColumn) and column.declared and not column.declared.ordered:
            columns[name] = replace(column, order_is_incidental=True)
    return replace(model_frame, columns=columns)


def _summarise(
    read: Callable[[pd.DataFrame], ModelFrame], summarise: Callable[[ModelFrame], T], partition: pd.DataFrame
) -> tuple[T | None, int, int]:
    model_frame = read(partition)
    return summarise(model_frame) if len(model_frame) else None, model_frame.n_dropped, model_frame.n_zero_weight


def _add(combine: Callable[[T, T], T], *parts: tuple[T | None, int, int]) -> tuple[T | None, int, int]:
    totals, dropped, zero_weight = zip(*parts, strict=True)
    nonempty = [total for total in totals if total is not None]
    return reduce(combine, nonempty) if nonempty else None, sum(dropped), sum(zero_weight)
