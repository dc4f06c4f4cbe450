"""One interface to pandas, polars, Arrow and Dask frames, and to dicts of columns."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from linmix.exceptions import InputError, some, suggestion


def is_partitioned(data: object) -> bool:
    """Whether this is a Dask frame. If Dask was never imported, it cannot be."""
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(data, module.DataFrame)


def check_at_hand(data: object, what: str, advice: str = "Pass data.compute() if memory allows.") -> None:
    """Refuse a Dask frame that was given to `what`."""
    if is_partitioned(data):
        raise InputError(f"{what} needs all the rows, and those of a Dask frame are not at hand. {advice}")


class InputFrame:
    """The user's data, read a column at a time so that unused columns cost nothing."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            try:
                data = pd.DataFrame(dict(data), copy=False)
            except (ValueError, TypeError) as error:
                raise InputError(
                    f"The dict of columns does not make a frame: {error}. Each needs a list, all of one length."
                ) from error
        self.is_pandas = isinstance(data, pd.DataFrame)
        if self.is_pandas or is_partitioned(data):
            self.data, keys = data, data.columns.tolist()
            self.index: pd.Index = data.index if self.is_pandas else pd.RangeIndex(0)
        else:
            import narwhals

            try:
                self.data = narwhals.from_native(data, eager_only=True)
            except TypeError as error:
                raise InputError(
                    f"The data must be a pandas, polars, Arrow or Dask frame or a dict of columns, not "
                    f"{type(data).__name__}. Read a file, or collect a lazy frame, first."
                ) from error
            except narwhals.exceptions.DuplicateError as error:
                raise InputError(f"Some columns of the data share a name. Rename all but one. {error}") from error
            keys, self.index = self.data.columns, pd.RangeIndex(len(self.data))
        self._names = list(map(str, keys))
        self.keys: dict[str, Any] = dict(zip(self._names, keys, strict=True))
        self.vectors: dict[str, pd.Series] = {}  # the caller's own, which a formula uses as columns

    def __getitem__(self, name: str) -> pd.Series:
        if name in self.vectors:
            return self.vectors[name]
        if len(self.keys) < len(self._names) and (count := self._names.count(name)) > 1:
            raise InputError(f"The data has {count} columns named {name!r}. Rename all but one.")
        column = self.data[self.keys[name]]
        return column if self.is_pandas else _from_narwhals(column)

    def lacks(self, name: str, subject: str = "The data") -> str:
        """The message for a column that is not there."""
        if self.is_pandas and name in self.index.names:
            return f"{subject} has {name!r} in its index, not as a column. Call reset_index() first."
        hint = suggestion(name, self.keys) or f" Its columns are {some([key[:60] for key in self.keys], 8) or 'none'}."
        return f"{subject} has no column {name!r}.{hint}"

    def require(self, names: Iterable[str], subject: str = "The data", why: str = "") -> None:
        for name in names:
            if name not in self.keys:
                raise InputError(f"{self.lacks(name, subject)} {why}".rstrip())

    def weights(self, weights: Any) -> pd.Series | None:
        """The user's `weights=`: a column's name, a value per row, or None."""
        if weights is None:
            return None
        return self[weights] if isinstance(weights, str) else self.line_up(weights, "weights").rename("weights")

    def line_up(self, values: Any, name: str) -> pd.Series:
        """A value per row from outside the frame. A Series is matched by its index, anything else by position."""
        if isinstance(values, pd.Series) and self.is_pandas and not values.index.equals(self.index):
            if not values.index.is_unique or not self.index.isin(values.index).all():
                raise InputError(
                    f"The index of {name} does not match the data's. Pass an array to match rows by position."
                )
            return values.reindex(self.index)
        shape = (len(values),) if isinstance(values, list | tuple) else np.shape(values)
        if not all(isinstance(size, int) for size in shape):
            raise InputError(f"The values of {name} are not at hand. Compute them first.")
        if shape != self.index.shape:
            raise InputError(f"Expected a value of {name} for each of {len(self.index):,} rows, not the shape {shape}.")
        return pd.Series(values)


def _from_narwhals(column: Any) -> pd.Series:
    """A polars or Arrow column. `to_pandas` would need pyarrow for polars, and round large integers beside nulls."""
    import narwhals

    if column.implementation.is_pyarrow():
        return pd.Series(pd.arrays.ArrowExtensionArray(column.to_native()))
    if column.dtype == narwhals.Enum:  # it has an order, which a polars Categorical has not
        return pd.Series(pd.Categorical(column.to_numpy(), categories=column.dtype.categories, ordered=True))
    if column.dtype in (narwhals.Int128, narwhals.UInt128):
        return pd.Series(column.to_list(), dtype=object)
    if column.dtype.is_integer() and column.null_count():
        return pd.Series(pd.array(column.to_list()))
    values = column.to_numpy()
    if column.dtype == narwhals.Datetime and column.dtype.time_zone:  # NumPy has no zones, and gets UTC
        return pd.Series(values).dt.tz_localize("UTC").dt.tz_convert(column.dtype.time_zone)
    return pd.Series(values if values.ndim == 1 else list(values), copy=False)
