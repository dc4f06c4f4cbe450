"""What a formula can call or name without the caller's help."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.design.columns import Basis, Column, as_factor, as_numbers, read_column, to_series
from linmix.design.contrasts import NAMES, Named
from linmix.design.levels import Coded, cross, match, spell
from linmix.exceptions import InputError, some
from linmix.formula.terms import TRUTHS

MAX_RANGE = 10_000


@dataclass(frozen=True)
class Arithmetic:
    """A function of numbers. Its arguments become float64 first, so that integers cannot overflow."""

    function: Callable[..., Any]

    def __call__(self, *args: Any, **options: Any) -> Any:
        # NumPy would take one argument too many as the place to write its result.
        if isinstance(self.function, np.ufunc) and (options or len(args) != self.function.nin):
            raise InputError(f"it takes {self.function.nin} unnamed argument{'s' * (self.function.nin > 1)}")
        return self.function(*map(as_numbers, args), **options)


@dataclass(frozen=True)
class Foreign:
    """A function written for pandas: it is given Series, and may return a column, a matrix or a summary."""

    function: Callable[..., Any]
    by_row: bool = False  # known to work on each row alone

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.function(*args, **options)


def exported(value: Column | Basis) -> pd.Series | Floats:
    """A copy of a column that a foreign function may do anything with."""
    if isinstance(value, Basis):
        return value.values.T.copy()
    series = to_series(value)
    return series.astype(np.float64) if series.dtype == np.float32 else series


def imported(result: Any) -> Column | Basis:
    """What a foreign function returned for the rows, as a column. A missing value in it becomes NaN."""
    if np.ndim(result) == 2:
        values = np.array(result, dtype=float).T
        labels = result.columns if isinstance(result, pd.DataFrame) else range(len(values))
        return Basis(values, tuple(map(str, labels)))
    column, missing = read_column(pd.Series(result))
    return np.where(missing, np.nan, 0.0) if missing is not None and missing.any() else column


@dataclass(frozen=True)
class Attribute:
    """`x.dt.year` of a column, or with `called`, a method such as `x.mean()`."""

    path: str
    called: bool

    def __call__(self, column: pd.Series, *args: Any, **options: Any) -> Any:
        found = operator.attrgetter(self.path)(column)
        return found(*args, **options) if self.called else found


def _identity(x: Any) -> Any:
    return x


def _add(*parts: Any) -> Any:
    return sum(parts[1:], parts[0])


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _round(x: Any, digits: Any = 0) -> Any:
    return np.round(x, int(digits))


def _concatenate(*items: Any) -> list[Any]:
    if any(isinstance(item, Coded | Basis) for item in items):
        raise InputError("a list holds constants, not columns")
    return [value for item in items for value in (item if np.ndim(item) else [item])]


def _list(*items: Any) -> list[Any]:
    return list(items)


def _range(first: Any, last: Any) -> list[int]:
    if np.ndim(first) or np.ndim(last) or first % 1 or last % 1 or abs(last - first) > MAX_RANGE:
        raise InputError(f"inside a call, ':' counts between two whole numbers, at most {MAX_RANGE:,} apart")
    step = 1 if last >= first else -1
    return list(range(int(first), int(last) + step, step))


def _is_in(x: Any, values: Any) -> Any:
    coded = as_factor(x)
    return (match(pd.Index(_concatenate(values)).unique(), coded.levels) >= 0)[coded.codes]


def _as_numeric(x: Any) -> Any:
    if isinstance(x, Coded) and x.is_factor and x.levels.dtype.kind != "b":
        raise InputError("R would number the levels of a factor or read its text. Make the column you mean in the data")
    return as_numbers(x)


def _as_integer(x: Any) -> Any:
    return np.trunc(_as_numeric(x)) + 0.0  # no negative zero, which would be a level of its own


def _factor(x: Any, levels: Any = None, labels: Any = None, ordered: bool = False) -> Coded:
    coded = replace(as_factor(x), contrast=Named("poly")) if ordered else as_factor(x)
    if levels is None:
        if labels is not None:
            raise InputError("labels need levels to say which is which")
        return coded
    listed = pd.Index(_concatenate(levels))
    names = listed if labels is None else pd.Index(_concatenate(labels))
    if not listed.is_unique or not names.is_unique or len(names) != len(listed):
        raise InputError("levels and labels must each be distinct, and equal in number")
    if ((positions := match(listed, coded.levels)) < 0).any():
        raise InputError(f"the levels leave out {some(coded.levels[positions < 0].tolist())}")
    declared = pd.CategoricalDtype(names, bool(ordered))
    contrast = coded.contrast if ordered else None
    return Coded(positions[coded.codes], names, declared=declared, contrast=contrast)[np.arange(len(coded))]


def _with_contrast(x: Any, contrasts: Any = None, *, contr: Any = None, levels: Any = None, base: Any = None) -> Coded:
    contrast = contr if contrasts is None else contrasts
    if base is not None:
        if contrast is not None and getattr(contrast, "name", contrast) != "treatment":
            raise InputError("only treatment coding has a base level")
        contrast = Named("treatment", base)
    return replace(_factor(x, levels), contrast=contrast)


def _relevel(x: Any, ref: Any) -> Coded:
    return replace(as_factor(x), reference=ref)


def _interaction(*factors: Any) -> Coded:
    codes, cells = cross([as_factor(factor) for factor in factors])
    return as_factor(read_column(pd.Series(cells.labels))[0])[codes]


def _paste(*parts: Any, sep: str = " ") -> Coded:
    """Unlike those of `a:b`, combinations that join alike are one level."""
    size = max((len(part) for part in parts if isinstance(part, Coded | np.ndarray)), default=1)
    codes, cells = cross([as_factor(np.full(size, part) if np.isscalar(part) else part) for part in parts])
    words = [np.array(_words(part.levels), dtype=object)[part.codes] for part in cells.parts]
    return as_factor(read_column(pd.Series(list(map(sep.join, zip(*words, strict=True))), dtype=object))[0])[codes]


def _words(levels: pd.Index) -> list[str]:
    return [word.upper() if levels.dtype.kind == "b" else word for word in spell(levels, trim=True)]


def _quantile(x: pd.Series, probs: Any = (0, 0.25, 0.5, 0.75, 1)) -> Any:
    return np.quantile(x, probs)


def _sd(x: pd.Series) -> float:
    return x.std()


def _extreme(pick: Callable[..., Any], *parts: Any) -> Any:
    """Among all the arguments, as in R. NumPy would take a second one for an axis."""
    if not parts:
        raise InputError("it needs an argument")
    return pick(pd.Series([pick(part) for part in parts]))


def _compare(sign: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Compare as pandas does, which knows dates and ordered categories. Text against a number is a mistake."""
    sides = [to_series(side) if isinstance(side, Coded | np.ndarray) else side for side in (left, right)]
    kinds = {
        side.levels.dtype.kind if isinstance(side, Coded) else np.asarray(side).dtype.kind for side in (left, right)
    }
    if kinds & set("OU") and kinds & set("biuf"):
        raise InputError("it compares text with a number")
    result = sign(*sides)
    return result.to_numpy(dtype=bool) if isinstance(result, pd.Series) else result


_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
OPERATORS: dict[str, Callable[..., Any]] = {
    "brackets": _identity,
    "list": _list,
    "sum": Arithmetic(_add),
    "+": Arithmetic(np.positive),
    "-": Arithmetic(np.negative),
    "*": Arithmetic(np.multiply),
    "/": Arithmetic(np.divide),
    "^": Arithmetic(np.power),
    "%%": Arithmetic(np.mod),
    "%/%": Arithmetic(np.floor_divide),
    "&": Arithmetic(np.logical_and),
    "|": Arithmetic(np.logical_or),
    "!": Arithmetic(np.logical_not),
    ":": _range,
    "%in%": _is_in,
    **{sign: partial(_compare, getattr(operator, name)) for sign, name in _COMPARISONS.items()},
}

_CONTRAST_CALLS = {
    **{f"contr.{name}": Named(name) for name in NAMES},
    **{name.capitalize(): Named(name, counts=False) for name in NAMES[:-1]},  # as patsy spells them
}

# These mean the same whatever the caller has imported or defined.
RESERVED: dict[str, Callable[..., Any]] = {
    "I": _identity,
    "factor": _factor,
    "as.factor": _factor,
    "C": _with_contrast,
    "relevel": _relevel,
    "log": Arithmetic(_log),
    **{name: Arithmetic(getattr(np, name)) for name in ("log2", "log10", "exp", "sqrt", "sin", "cos")},
    **_CONTRAST_CALLS,
}

# The caller's own names come before these.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: Arithmetic(getattr(np, name)) for name in ("abs", "tan", "tanh", "log1p", "expm1", "floor", "sign")},
    **{name: Arithmetic(getattr(np, f"arc{name[1:]}")) for name in ("asin", "acos", "atan")},
    "ceiling": Arithmetic(np.ceil),
    "round": Arithmetic(_round),
    "pmin": Arithmetic(np.minimum),
    "pmax": Arithmetic(np.maximum),
    "as.numeric": _as_numeric,
    "as.integer": _as_integer,
    "as.character": _paste,
    "paste": _paste,
    "paste0": partial(_paste, sep=""),
    "droplevels": as_factor,
    **dict.fromkeys(("ordered", "as.ordered"), partial(_factor, ordered=True)),
    "ifelse": Foreign(np.where, by_row=True),
    "interaction": _interaction,
    "c": _concatenate,
    **{name: Foreign(getattr(np, name)) for name in ("mean", "median")},
    **{name: Foreign(partial(_extreme, getattr(np, name))) for name in ("min", "max")},
    "quantile": Foreign(_quantile),
    "sd": Foreign(_sd),
}
# These would find nothing to act on.
SEEK_MISSING = ("is.na", "isna", "isnull", "notna", "notnull", "isnan", "fillna", "nan_to_num", "ffill")
CONSTANTS: dict[str, Any] = {**TRUTHS, "NULL": None, "None": None, "pi": np.pi, "Inf": np.inf, "np": np}
CONTRASTS: dict[str, Any] = {**{name: Named(name) for name in NAMES}, **_CONTRAST_CALLS}  # named inside C()
