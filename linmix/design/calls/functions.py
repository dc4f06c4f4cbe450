"""The operators, functions and constants that a formula can use, with R's values."""

from __future__ import annotations

import inspect
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.design.calls.factors import dummy, factor, interaction, paste, relevel, with_contrast
from linmix.design.calls.group_means import GroupMeans
from linmix.design.calls.stateful import FORMULAIC_TRANSFORMS
from linmix.design.calls.transforms import STATEFUL_TRANSFORMS
from linmix.design.calls.user_functions import UserFunction, from_pandas, to_pandas
from linmix.design.columns import Basis, as_factor, as_list, as_numbers, to_series
from linmix.design.contrasts import CONTRAST_NAMES, CONTRAST_SPELLINGS, NamedContrast
from linmix.design.labels import tidy
from linmix.design.levels import CodedColumn, match
from linmix.exceptions import InputError
from linmix.formula.terms import LOGICALS

MAX_RANGE = 10_000
_R_ARGUMENTS = {
    name.lower().replace(".", "_"): name
    for name in ("Boundary.knots", "how.many", "include.lowest", "lex.order", "levelsToKeep", "na.rm")
}


@dataclass(frozen=True)
class Arithmetic:
    """A function of numbers. Its arguments become float64 first, so that integers cannot overflow."""

    function: Callable[..., Any]
    propagates_nan: bool = True  # False for logic, where NumPy takes NaN for true

    def __call__(self, *args: Any, **options: Any) -> Any:
        # NumPy would take one argument too many as the place to write its result.
        if isinstance(self.function, np.ufunc) and (options or len(args) != self.function.nin):
            raise InputError(f"it takes {self.function.nin} unnamed argument{'s' * (self.function.nin > 1)}")
        return call_builtin(self.function, *map(as_numbers, args), **options)


class ColumnSummary(UserFunction):
    """One of R's summaries of a column, such as `mean`. Its arguments must be finite, since pandas skips NaN."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        options.pop("na.rm", None)  # rows with missing values are already gone
        return call_builtin(self.function, *args, **options)


def call_builtin(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call one of the formula's own functions. If the arguments do not fit it, the error lists those that do."""
    try:
        return function(*args, **options)
    except TypeError:
        if isinstance(function, np.ufunc):
            raise
        signature = inspect.signature(function)
        try:
            signature.bind(*args, **options)
        except TypeError as error:
            parameters = signature.parameters.values()
            names = ("..." if each.kind is each.VAR_POSITIONAL else each.name for each in parameters)
            listed = ", ".join(_R_ARGUMENTS.get(name, name) for name in names)
            reason = re.sub(r"'(\w+)'", lambda name: repr(_R_ARGUMENTS.get(name[1], name[1])), str(error))
            raise InputError(f"{reason}. Its arguments are ({listed})") from None
        raise


def argument_name(typed: str) -> str:
    """The name in the code of a keyword argument of a built-in function, as R or patsy spells it."""
    return "intercept" if typed == "include_intercept" else typed.lower().replace(".", "_")


def _identity(x: Any) -> Any:
    return x


def _add(*parts: Any) -> Any:
    return sum(parts[1:], parts[0])


def _log(x: Any, base: Any = None) -> Any:
    if base is None:
        return np.log(x)
    # Exact at the powers of 2 and 10, so that floor(log(1000, 10)) is 3.
    return np.where(base == 10, np.log10(x), np.log2(x) / np.log2(base))[()]


def _round(x: Any, digits: Any = 0) -> Any:
    """The nearer of the two candidates in floating point, or the even one. NumPy's rounds 0.15 up, and R's down."""
    unit = 10.0 ** math.floor(digits + 0.5)
    floor = np.floor(x * unit)
    down, up = floor / unit, np.ceil(x * unit) / unit
    is_down = (x - down < up - x) | ((x - down == up - x) & (floor % 2 == 0))
    return np.where(is_down, down, up) + 0.0  # no label shows a negative zero


def cbind(*columns: Any, **named: Any) -> Any:
    """A binomial family reads the two columns itself, so this is called only where the pair has no meaning."""
    raise InputError("cbind(successes, failures) can only be the response under family='binomial' or 'beta_binomial'")


def _concatenate(*items: Any) -> list[Any]:
    if any(isinstance(item, CodedColumn | Basis) for item in items):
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
    return (match(pd.Index(as_list(values)).unique(), coded.levels) >= 0)[coded.codes]


def _as_numeric(x: Any) -> Any:
    if isinstance(x, CodedColumn) and x.is_factor and (x.levels.dtype.kind != "b" or x.declared is not None):
        raise InputError("R would number the levels of a factor or read its text. Make the column you mean in the data")
    return as_numbers(x)


def _as_integer(x: Any) -> Any:
    return np.trunc(_as_numeric(x)) + 0.0  # no label shows a negative zero


def _dtype_kind(x: Any) -> str:
    return x.levels.dtype.kind if isinstance(x, CodedColumn) else np.asarray(x).dtype.kind


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    """Row by row, `yes` or `no`. Only the value that is chosen need be defined, but the test must always be."""
    if np.isnan(condition := as_numbers(test)).any():
        raise InputError(f"its condition is undefined in {np.isnan(condition).sum():,} of the rows")
    has_factor = any(isinstance(x, CodedColumn) and x.declared is not None for x in (yes, no))
    if has_factor and any(_dtype_kind(x) in "biuf" for x in (yes, no)):
        raise InputError("R would number the levels of a factor. Make the column you mean in the data")
    chosen = np.where(condition, *(to_pandas(x) if isinstance(x, CodedColumn | Basis) else x for x in (yes, no)))
    return from_pandas(chosen) if chosen.ndim else chosen[()]


def _series_method(name: str, x: Any) -> Any:
    return getattr(pd.Series(x), name)()


def _quantile(x: pd.Series, probs: Any = (0, 0.25, 0.5, 0.75, 1)) -> Any:
    return np.quantile(x, probs)


def _extreme(pick: Callable[..., Any], *parts: Any) -> Any:
    """The smallest or largest among all the arguments, as in R. NumPy would take a second one for an axis."""
    if not parts:
        raise InputError("it needs an argument")
    return pick(pd.Series([pick(part) for part in parts]))


def _compare(sign: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Compare as pandas does, which knows dates and ordered categories. Text against a number is a mistake."""
    sides = [to_series(side) if isinstance(side, CodedColumn | np.ndarray) else side for side in (left, right)]
    kinds = {_dtype_kind(left), _dtype_kind(right)}
    if kinds & set("OU") and kinds & set("biuf"):
        raise InputError("it compares text with a number")
    result = sign(*tidy(sides))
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
    **dict.fromkeys(("%%", "%"), Arithmetic(np.mod)),
    **dict.fromkeys(("%/%", "//"), Arithmetic(np.floor_divide)),
    "&": Arithmetic(np.logical_and, propagates_nan=False),
    "|": Arithmetic(np.logical_or, propagates_nan=False),
    "!": Arithmetic(np.logical_not, propagates_nan=False),
    ":": _range,
    "%in%": _is_in,
    **{sign: partial(_compare, getattr(operator, name)) for sign, name in _COMPARISONS.items()},
}

_CONTRAST_CALLS = {
    **{f"contr.{spelling}": NamedContrast(name) for spelling, name in CONTRAST_SPELLINGS.items()},
    **{name.capitalize(): NamedContrast(name, from_patsy=True) for name in CONTRAST_NAMES if name != "SAS"},
}

# These mean the same whatever the caller has imported or defined.
RESERVED: dict[str, Callable[..., Any]] = {
    "I": _identity,
    "factor": factor,
    "as.factor": as_factor,
    "C": with_contrast,
    "relevel": relevel,
    "log": Arithmetic(_log),
    **{name: Arithmetic(getattr(np, name)) for name in ("log2", "log10", "exp", "sqrt", "sin", "cos")},
    **STATEFUL_TRANSFORMS,
    **_CONTRAST_CALLS,
}

# The caller's own names come before these.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: Arithmetic(getattr(np, name)) for name in ("abs", "tan", "tanh", "log1p", "expm1", "floor", "sign")},
    **{name: Arithmetic(getattr(np, f"arc{name[1:]}")) for name in ("asin", "acos", "atan")},
    "cbind": cbind,
    "ceiling": Arithmetic(np.ceil),
    "round": Arithmetic(_round),
    "pmin": Arithmetic(np.minimum),
    "pmax": Arithmetic(np.maximum),
    "as.numeric": _as_numeric,
    "as.integer": _as_integer,
    "as.character": paste,
    "paste": paste,
    "paste0": partial(paste, sep=""),
    "droplevels": factor,
    **dict.fromkeys(("ordered", "as.ordered"), partial(factor, ordered=True)),
    "ifelse": ifelse,
    "interaction": interaction,
    "dummy": dummy,
    "ave": GroupMeans(subtract=False),
    **FORMULAIC_TRANSFORMS,
    "c": _concatenate,
    **{name: ColumnSummary(partial(_series_method, name)) for name in ("mean", "median", "var")},
    "sd": ColumnSummary(partial(_series_method, "std")),
    **{name: ColumnSummary(partial(_extreme, getattr(np, name))) for name in ("min", "max")},
    "quantile": ColumnSummary(_quantile),
}
# The functions that make a factor of a column's own values, the others that read them as labels, and the calls
# whose arguments after the first are constants.
FACTOR_CALLS = ("factor", "as.factor", "C", "relevel", "interaction", "ordered", "as.ordered", "droplevels")
LABEL_CALLS = ("dummy", "as.character", "paste", "paste0")
ONE_COLUMN_CALLS = (*STATEFUL_TRANSFORMS, *FORMULAIC_TRANSFORMS, "dummy", "factor", "ordered", "C", "relevel")
# These would find nothing to act on, since rows with missing values are dropped first.
MISSING_VALUE_FUNCTIONS = ("is.na", "isna", "isnull", "notna", "notnull", "isnan", "fillna", "nan_to_num", "ffill")
CONSTANTS: dict[str, Any] = {**LOGICALS, "NULL": None, "None": None, "pi": np.pi, "Inf": np.inf, "np": np}
CONTRASTS: dict[str, Any] = {**{name: NamedContrast(name) for name in CONTRAST_NAMES}, **_CONTRAST_CALLS}  # inside C()
