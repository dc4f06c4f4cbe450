"""One column of data, of whatever dtype, as numbers or as codes."""

from __future__ import annotations

import datetime
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmix.arrays import Flags, Floats, Ints
from linmix.design.levels import Coded, factorise, spell
from linmix.exceptions import InputError, some

MAX_NUMERIC_LABELS = 20
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_NUMBER_WITH_COMMAS = re.compile(r"\s*[-+]?\d[\d.]*(,[\d.]+)+\s*")
_DAY = pd.Timedelta(days=1)

Column = NDArray[Any] | Coded


@dataclass(frozen=True, eq=False)
class Basis:
    """A variable of several numeric columns, such as `poly(x, 2)`."""

    values: NDArray[Any]  # (k, n), of any numeric dtype
    labels: tuple[str, ...]

    def __len__(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, rows: Ints) -> Basis:
        return Basis(self.values[:, rows], self.labels)


def all_finite(values: Floats) -> bool:
    return bool(np.isfinite(values).all())


def as_list(values: Any) -> list[Any]:
    """An argument that may be one value or several."""
    return list(values) if pd.api.types.is_list_like(values) else [values]


def read_column(series: pd.Series, *, grouping: bool = False) -> tuple[Column, Flags | None]:
    """A private copy of a column, and which of its values are missing. None says that all are there and finite."""
    dtype = series.dtype
    if dtype.kind in "iuf":
        if isinstance(dtype, np.dtype):
            values, missing = series.to_numpy(), None
        else:
            plain = {"i": np.int64, "u": np.uint64, "f": getattr(dtype, "numpy_dtype", np.float64)}[dtype.kind]
            values, missing = series.to_numpy(dtype=plain, na_value=0), series.isna().to_numpy()
        if dtype.kind != "f":
            return factorise(values) if grouping and missing is None else values.copy(), missing
        values = values.astype(np.float32 if values.itemsize <= 4 else np.float64)
        if not all_finite(values):
            missing = np.isnan(values) if missing is None else missing | np.isnan(values)
        return values, missing
    coded = _code(series.astype(object) if dtype.kind == "S" else series)
    missing = coded.codes < 0
    if not coded.is_factor and coded.levels.dtype.kind in "iuf":
        return coded.levels.to_numpy()[coded.codes], missing
    if missing.any():
        return coded, missing
    return coded if coded.declared is None else coded[np.arange(len(coded))], None


def _code(series: pd.Series) -> Coded:
    if isinstance(series.dtype, pd.ArrowDtype) and str(series.dtype).startswith("dictionary"):
        series = series.array.__arrow_array__().to_pandas()
    if isinstance(series.dtype, pd.CategoricalDtype):
        if not (categories := _plain(series.dtype.categories)).is_unique:
            raise InputError(f"several of its categories are spelled {categories[categories.duplicated()][0]!r}")
        declared = pd.CategoricalDtype(categories, series.dtype.ordered)
        return Coded(series.cat.codes.to_numpy().astype(np.intp), declared.categories, declared=declared)
    try:
        codes, distinct = series.array.factorize()
    except (TypeError, NotImplementedError) as error:
        raise InputError("it holds lists or other compound values") from error
    if distinct.dtype.kind == "c":
        raise InputError("it holds complex numbers")
    if isinstance(distinct.dtype, pd.StringDtype) and distinct.dtype.na_value is not pd.NA:  # already plain
        order = distinct.argsort()
        ranks, levels = order.argsort(), pd.Index(distinct[order], copy=False)
    else:  # making the values plain may merge some, such as 1 and "1"
        ranks, levels = pd.factorize(_plain(pd.Index(distinct, dtype=series.dtype)), sort=True)
    return Coded(np.append(ranks, -1).take(codes), levels, is_factor=levels.dtype.kind not in "iufMm")


def _plain(values: pd.Index) -> pd.Index:
    """Distinct values in the dtype that a clean column of them would have."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind != "O":
        return values
    kind = pd.api.types.infer_dtype(values)
    if kind in ("string", "empty"):
        return values.astype(str)
    items = values.tolist()
    kind = pd.api.types.infer_dtype(items)
    if kind in ("decimal", "mixed", "mixed-integer") and all(map(_is_number, items)):
        rounded = pd.Index(list(map(float, items)))
        # Long identifiers, as a database hands them over, must stay apart.
        is_long = np.abs(rounded).max() >= 2**53 and all_finite(rounded.to_numpy())
        return pd.Index(list(map(int, items))) if is_long and all(item == int(item) for item in items) else rounded
    if kind == "date":
        return pd.DatetimeIndex(items)
    if kind.startswith("mixed") and kind != "mixed-integer-float":
        return pd.Index(spell(values))
    return pd.Index(items)


def _is_number(item: object) -> bool:
    return isinstance(item, Real | Decimal) and not isinstance(item, bool)


def to_series(column: Column) -> pd.Series:
    """The values that a column was read from."""
    if not isinstance(column, Coded):
        # Narrow integers would overflow in whatever is done with them next.
        is_narrow = column.dtype.kind in "iu" and column.itemsize < 8
        return pd.Series(column, dtype=np.int64 if is_narrow else None, copy=True)
    if column.declared is None:
        return pd.Series(column.levels.take(column.codes))
    codes = column.declared.categories.get_indexer(column.levels)[column.codes]
    return pd.Series(pd.Categorical.from_codes(codes, dtype=column.declared))


def measure(dtype: Any) -> str:
    """What the values of a dtype are, in words. Unlike measures become unlike numbers, so they must not be mixed."""
    if dtype.kind == "M":
        return "dates with a time zone" if isinstance(dtype, pd.DatetimeTZDtype) else "dates"
    return "durations" if dtype.kind == "m" else "numbers" if dtype.kind in "biuf" else "text"


def as_factor(column: object) -> Coded:
    if isinstance(column, np.ndarray):
        column = factorise(column)
    if not isinstance(column, Coded):
        raise InputError("a factor is made of one column")
    return column if column.is_factor else replace(column, is_factor=True)


def as_numbers(value: Any) -> Floats:
    """A column or a constant in float64. Times count days, dates from 1970-01-01."""
    if isinstance(value, Basis):
        raise InputError("it has several columns where one is needed")
    if isinstance(value, Coded):
        return _level_numbers(value.levels)[value.codes]
    if isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        return _level_numbers(_plain(pd.Index([value])))[0]
    if value is None or isinstance(value, str):
        raise InputError(f"{value!r} is not a number")
    return np.asarray(value, dtype=np.float64)


def read_numbers(series: pd.Series) -> Floats:
    """A column as numbers, with NaN for every kind of missing value."""
    column, missing = read_column(series)
    if missing is None:
        return as_numbers(column)
    return np.full(len(series), np.nan) if missing.all() else np.where(missing, np.nan, as_numbers(column))


def _level_numbers(levels: pd.Index) -> Floats:
    if isinstance(levels, pd.DatetimeIndex):
        levels = levels - pd.Timestamp(0, unit="s", tz=levels.tz)
    if isinstance(levels, pd.TimedeltaIndex):
        return (levels / _DAY).to_numpy()
    if levels.dtype.kind not in "biuf" and len(levels):
        raise InputError(f"it holds text where numbers are needed: {_offenders(spell(levels))}")
    return levels.to_numpy(dtype=np.float64)


def _offenders(labels: list[str]) -> str:
    if odd := [label for label in labels if not _NUMBER.fullmatch(label)]:
        return some(odd)
    return f"every value, such as {labels[0]!r}, is a number stored as text"


def check_not_measurement(name: str, levels: pd.Index) -> None:
    """Refuse text that is most likely a measurement read badly."""
    if len(levels) <= MAX_NUMERIC_LABELS or levels.dtype.kind != "O":
        return
    labels = spell(levels)
    count = sum(1 for label in labels if _NUMBER.fullmatch(label) or _NUMBER_WITH_COMMAS.fullmatch(label))
    if count > MAX_NUMERIC_LABELS:
        raise InputError(
            f"{name!r} is text, but {count:,} of its distinct values look like numbers. What keeps it text: "
            f"{_offenders(labels)}. Convert it with pandas.to_numeric, or write factor({name}) if these are categories."
        )


def check_time_order(name: str, levels: pd.Index) -> None:
    """Refuse sorted text whose numbers run in another order, such as `week 10` before `week 2`."""
    if levels.dtype.kind != "O":
        return
    labels = spell(levels)
    pattern = re.compile(r"((?:(?<![^\s])-)?\d+(?:\.\d+)?)")
    keys = [[float(word) if i % 2 else word for i, word in enumerate(pattern.split(label))] for label in labels]
    for i in range(len(labels) - 1):
        if keys[i] > keys[i + 1]:
            raise InputError(
                f"The order of {name!r} matters here, and as text {labels[i]!r} comes before {labels[i + 1]!r}. "
                "Make it a number, or a Categorical with its categories in order."
            )
