"""Stateful transforms, which remember the fitted rows: formulaic's own, and those that users write for it or patsy."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats
from linmix.design.calls.transforms import Sample, Transform, whole_number
from linmix.design.calls.user_functions import UserFunction, from_pandas


def user_function(function: Callable[..., Any]) -> UserFunction:
    """A function of the user's, which formulaic's or patsy's `stateful_transform` may have made."""
    if patsy_class := getattr(function, "__patsy_stateful_transform__", None):
        return StatefulTransform(patsy_class)
    return StatefulTransform(function) if hasattr(function, "__is_stateful_transform__") else UserFunction(function)


class StatefulTransform(UserFunction):
    """A function for formulaic, or a class for patsy. Called on the fitted rows, it returns the function for any."""

    def __call__(self, *args: Any, **options: Any) -> UserFunction:
        if isinstance(self.function, type):
            transform = self.function()
            transform.memorize_chunk(*args, **options)
            transform.memorize_finish()
            return UserFunction(transform.transform)
        state: dict[str, Any] = {}
        self.function(*args, _state=state, **options)
        return UserFunction(partial(_with_state, self.function, state))


def _with_state(function: Callable[..., Any], state: dict[str, Any], *args: Any, **options: Any) -> Any:
    """Run a transform of formulaic's on a copy of its state, and unwrap what it returns into NumPy or pandas."""
    result = function(*args, _state=copy.deepcopy(state), **options)
    values, metadata = getattr(result, "__wrapped__", result), getattr(result, "__formulaic_metadata__", None)
    if isinstance(values, Mapping):
        return pd.DataFrame({key: np.asarray(each) for key, each in values.items() if not str(key).startswith("__")})
    if metadata is not None and metadata.kind.value == "categorical":
        return pd.Categorical(values)
    if metadata is not None and metadata.column_names and np.ndim(values) == 2:
        return pd.DataFrame(np.asarray(values), columns=list(metadata.column_names))
    return values


def standardize(x: Sample, center: bool = True, rescale: bool = True, ddof: int = 0) -> Transform:
    """patsy's standardisation, whose SD has n degrees of freedom where that of `scale` has n − 1."""
    return _fit("standardize", x.values("write scale()"), center=center, rescale=rescale, ddof=ddof)


def _cubic_spline(
    name: str,
    x: Sample,
    df: Any = None,
    knots: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
    constraints: Any = None,
    extrapolation: str = "extend",
) -> Transform:
    """mgcv's cubic regression splines: natural (`cr`) or cyclic (`cc`)."""
    df = None if df is None else whole_number("df", df)
    x.reserve(df or whole_number("the number of knots", np.size(knots), 0) + 2)
    options = {"lower_bound": lower_bound, "upper_bound": upper_bound, "extrapolation": extrapolation}
    return _fit(name, x.values("write ns() with knots"), df=df, knots=knots, constraints=constraints, **options)


def _fit(name: str, x: Floats, **options: Any) -> Transform:
    state: dict[str, Any] = {}
    _formulaic(name)(x, _state=state, **options)
    return partial(_apply, name, state, options)


def _apply(name: str, state: dict[str, Any], options: dict[str, Any], x: Floats) -> Any:
    """The transform is looked up by its name, since formulaic's splines do not pickle."""
    return from_pandas(_with_state(_formulaic(name), state, x, **options))


def _formulaic(name: str) -> Callable[..., Any]:
    return importlib.import_module("formulaic.transforms").TRANSFORMS[name]


FORMULAIC_TRANSFORMS: dict[str, Callable[..., Transform]] = {
    "standardize": standardize,
    **{name: partial(_cubic_spline, name) for name in ("cr", "cc")},
}
