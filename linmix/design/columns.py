"""Reading one column of data, of whatever dtype, as numbers or as codes among its levels."""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from linmix.arrays import Flags, Floats, Ints
from linmix.design.labels import MARKS_AMONG_NUMBERS, are_clean, tidy, to_list, why_text
from linmix.design.levels import CodedColumn, as_text, factorise
from linmix.exceptions import InputError

_DAY = pd.Timedelta(days=1)

Column = NDArray[Any] | CodedColumn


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


def read_column(series: pd.Series, *, as_codes: bool = False) -> tuple[Column, Flags | None]:
    """A private copy of a column, and which of its values are missing: None if all are present and finite.

    `as_codes` is for numbers that will be used as categories: as codes, they show when a level loses all its rows.
    """
    if isinstance(series.dtype, pd.ArrowDtype):
        series = _decode_arrow(series)
    if series.dtype.kind in "iuf":
        values, missing = _read_numeric(series)
    else:
        coded = _code(series.astype(object) if series.dtype.kind == "S" else series)
        missing = coded.codes < 0
        if coded.is_factor or coded.levels.dtype.kind not in "iuf" or not len(coded.levels):
            if missing.any():
                return coded, missing
            return coded if coded.declared is None else coded.without_unused_levels(), None
        values = coded.levels.to_numpy()[coded.codes]
    if not as_codes or (missing is not None and np.isinf(values).any()):
        return values, missing
    if missing is None:
        return factorise(values), None
    coded, codes = factorise(values[~missing]), np.full(len(values), -1)
    codes[~missing] = coded.codes
    return replace(coded, codes=codes), missing


def _read_numeric(series: pd.Series) -> tuple[NDArray[Any], Flags | None]:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        values, missing = series.to_numpy(), None
    else:
        plain = {"i": np.int64, "u": np.uint64, "f": getattr(dtype, "numpy_dtype", np.float64)}[dtype.kind]
        values, missing = series.to_numpy(dtype=plain, na_value=0), series.isna().to_numpy()
    if dtype.kind != "f":
        return values.copy(), missing
    values = values.astype(np.float32 if values.itemsize <= 4 else np.float64)
    if not all_finite(values):
        missing = np.isnan(values) if missing is None else missing | np.isnan(values)
    return values, missing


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


def _code(series: pd.Series) -> CodedColumn:
    """Code a column that is not plainly numeric. Blank text is missing, and gets the code -1."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return _code_categorical(series.array.codes.astype(np.intp), series.dtype)
    try:
        codes, values = series.array.factorize()
    except (TypeError, NotImplementedError) as error:
        raise InputError("it holds lists or other compound values") from error
    if values.dtype.kind == "c":
        raise InputError("it holds complex numbers")
    distinct = pd.Index(values, dtype=series.dtype, copy=False)
    given = to_list(distinct) if distinct.dtype.kind in "OU" else []
    if _is_plain_text(distinct) and are_clean(given):
        order = values.argsort()
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order))
        return CodedColumn(np.append(positions, -1).take(codes), pd.Index(values[order], copy=False), is_clean=True)
    labels = tidy(given)
    positions, levels = _merge(distinct, labels, sort=True)
    padded = (text for text in given if isinstance(text, str) and text != text.strip())
    signs = MARKS_AMONG_NUMBERS.intersection(labels).union(islice(padded, 1))
    is_factor = levels.dtype.kind not in "iufMm"
    return CodedColumn(np.append(positions, -1).take(codes), levels, is_factor=is_factor, misread_signs=signs)


def _code_categorical(codes: Ints, dtype: pd.CategoricalDtype) -> CodedColumn:
    given = to_list(dtype.categories) if dtype.categories.dtype.kind in "OU" else []
    if not (is_clean := _is_plain_text(dtype.categories) and are_clean(given)):
        is_sorted = dtype.categories.is_monotonic_increasing and not dtype.ordered
        positions, levels = _merge(dtype.categories, tidy(given), sort=is_sorted)
        codes, dtype = np.append(positions, -1).take(codes), pd.CategoricalDtype(levels, dtype.ordered)
    incidental = False if dtype.ordered else None
    return CodedColumn(codes, dtype.categories, declared=dtype, order_is_incidental=incidental, is_clean=is_clean)


def _is_plain_text(values: pd.Index) -> bool:
    return isinstance(values.dtype, pd.StringDtype) and values.dtype.na_value is not pd.NA


def _merge(distinct: pd.Index, labels: list[Any], *, sort: bool) -> tuple[Ints, pd.Index]:
    """Each distinct value's position among the levels, or -1 for a blank, and those levels.

    `labels` are the values tidied, if they may be text. Those that differ only in type, as 1 and "1", are one level.
    """
    positions, filled = np.full(len(distinct), -1), np.ones(len(distinct), dtype=bool)
    if labels:
        distinct = pd.Index(labels, dtype=object, tupleize_cols=False)
        filled = distinct.to_numpy() != ""
    positions[filled], levels = pd.factorize(_plain(distinct[filled]), sort=sort)
    return positions, levels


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
    if not isinstance(column, CodedColumn):
        # Narrow integers would overflow in whatever is done with them next.
        is_narrow = column.dtype.kind in "iu" and column.itemsize < 8
        return pd.Series(column, dtype=np.int64 if is_narrow else None, copy=True)
    if column.declared is None:
        return pd.Series(column.levels.take(column.codes))
    codes = column.declared.categories.get_indexer(column.levels)[column.codes]
    return pd.Series(pd.Categorical.from_codes(codes, dtype=column.declared))


def value_kind(dtype: Any) -> str:
    """What a dtype holds, in words. New rows must hold the same kind: a date would be read as a number of days."""
    if dtype.kind == "M":
        return "dates with a time zone" if isinstance(dtype, pd.DatetimeTZDtype) else "dates"
    return "durations" if dtype.kind == "m" else "numbers" if dtype.kind in "biuf" else "text"


def as_factor(column: object) -> CodedColumn:
    """A column as a factor, with a level for each distinct value."""
    if isinstance(column, np.ndarray):
        column = factorise(column)
    if not isinstance(column, CodedColumn):
        raise InputError("a factor is made of one column")
    return column if column.is_factor else replace(column, is_factor=True)


def as_numbers(value: Any) -> Floats:
    """A column or a constant in float64. Durations become days, and dates days since 1970-01-01."""
    if isinstance(value, Basis):
        raise InputError("it has several columns where one is needed")
    if isinstance(value, CodedColumn):
        return _level_numbers(value.levels)[value.codes]
    if isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        return _level_numbers(_plain(pd.Index([value])))[0]
    if value is None or isinstance(value, str):
        raise InputError(f"{value!r} is not a number")
    return np.asarray(value, dtype=np.float64)


@contextmanager
def errors_name(name: object) -> Iterator[None]:
    """Name the column in whatever is refused while it is read."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use {name!r}: {error}.") from error


def read_numbers(series: pd.Series, name: object) -> Floats:
    """A column as numbers, with NaN for every kind of missing value."""
    with errors_name(name):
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
        raise InputError(f"it holds text where numbers are needed: {why_text(as_text(levels))}")
    return levels.to_numpy(dtype=np.float64)
