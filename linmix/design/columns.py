"""One column of data, of whatever dtype, as numbers or as codes."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmix.arrays import Flags, Floats, Ints
from linmix.design.labels import MARKS_AMONG_NUMBERS, is_text, tidy, to_list, why_text
from linmix.design.levels import Coded, factorise, spell
from linmix.exceptions import InputError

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
    if isinstance(series.dtype, pd.ArrowDtype):
        series = _decode_arrow(series)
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
    if not coded.is_factor and coded.levels.dtype.kind in "iuf" and len(coded.levels):
        return coded.levels.to_numpy()[coded.codes], missing
    if missing.any():
        return coded, missing
    return coded if coded.declared is None else coded[np.arange(len(coded))], None


def _decode_arrow(series: pd.Series) -> pd.Series:
    """An Arrow column in a type that pandas can factorise. Only a dictionary marked as ordered keeps its order."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def supported(kind: Any) -> Any:
        if pa.types.is_decimal(kind) and kind.bit_width < 128:
            return pa.decimal128(kind.precision, kind.scale)
        return pa.large_string() if kind == "string_view" else kind

    values = series.array.__arrow_array__()
    if not pa.types.is_dictionary(values.type):
        return pd.Series(pd.arrays.ArrowExtensionArray(values.cast(supported(values.type))))
    kind = supported(values.type.value_type)
    dictionaries = [chunk.dictionary.cast(kind) for chunk in values.chunks]
    decoded = pa.chunked_array([d.take(c.indices) for d, c in zip(dictionaries, values.chunks, strict=True)], kind)
    if not values.type.ordered and kind in (pa.string(), pa.large_string()):
        return pd.Series(pd.arrays.ArrowExtensionArray(decoded))
    categories = pa.chunked_array(dictionaries, kind).unique()
    categories = categories.filter(pc.invert(categories.is_null(nan_is_null=True)))
    codes = pc.index_in(decoded, categories).fill_null(-1).to_numpy()
    factor = pd.Categorical.from_codes(codes, categories.to_pandas(), ordered=values.type.ordered)
    return pd.Series(factor if factor.ordered else factor.reorder_categories(factor.categories.sort_values()))


def _code(series: pd.Series) -> Coded:
    """Code a column that is not plainly numeric. Blank text is missing, and gets the code -1."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        categories, ordered = series.dtype.categories, bool(series.dtype.ordered)
        is_sorted = not ordered and categories.is_monotonic_increasing
        positions, levels, _ = _clean_levels(categories, sort=is_sorted)
        # R sorts a factor's labels without regard to case.
        incidental = is_sorted or (not ordered and is_text(levels) and levels.str.lower().is_monotonic_increasing)
        codes = np.append(positions, -1).take(series.array.codes)
        return Coded(codes, levels, declared=pd.CategoricalDtype(levels, ordered), order_is_incidental=incidental)
    try:
        codes, distinct = series.array.factorize()
    except (TypeError, NotImplementedError) as error:
        raise InputError("it holds lists or other compound values") from error
    if distinct.dtype.kind == "c":
        raise InputError("it holds complex numbers")
    positions, levels, marks = _clean_levels(pd.Index(distinct, dtype=series.dtype, copy=False), sort=True)
    is_factor = levels.dtype.kind not in "iufMm"
    return Coded(np.append(positions, -1).take(codes), levels, is_factor=is_factor, missing_marks=marks)


def _clean_levels(distinct: pd.Index, *, sort: bool) -> tuple[Ints, pd.Index, frozenset[str]]:
    """Each distinct value's position among the levels, those levels, and the marks of missing values among them.

    Values that differ only in their type or spacing, such as 1, "1" and "1 ", are one level. A blank has position -1.
    """
    filled, marks = np.ones(len(distinct), dtype=bool), frozenset[str]()
    if distinct.dtype.kind in "OU":
        labels = tidy(given := to_list(distinct))
        marks = MARKS_AMONG_NUMBERS.intersection(labels)
        if "" in marks or labels != given:
            filled = np.array([label != "" for label in labels])
            distinct = pd.Index(labels, dtype=object, tupleize_cols=False)[filled]
        elif isinstance(distinct.dtype, pd.StringDtype) and distinct.dtype.na_value is not pd.NA:  # clean already
            order = distinct.array.argsort() if sort else np.arange(len(distinct))
            return order.argsort(), distinct[order], marks
    positions = np.full(len(filled), -1)
    positions[filled], levels = pd.factorize(_plain(distinct), sort=sort)
    return positions, levels, marks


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
        return pd.Index([str(item).removesuffix(".0" * isinstance(item, float)) for item in items])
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
        raise InputError(f"it holds text where numbers are needed: {why_text(spell(levels))}")
    return levels.to_numpy(dtype=np.float64)
