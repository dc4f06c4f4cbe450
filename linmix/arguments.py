"""Checks of what several methods are given."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np

from linmix.design import Design, ModelSpec
from linmix.exceptions import InputError

MIN_ALPHA = 1e-15
MAX_SIGMA = 1e100  # and its inverse: far beyond, the square is no float


def check_alpha(alpha: float) -> None:
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise InputError(f"alpha must be between 0 and 1, such as 0.05, not {alpha!r}.")
    if alpha < MIN_ALPHA:
        raise InputError(
            f"alpha must be at least {MIN_ALPHA:g}, below which quantiles lose their digits, not {alpha!r}."
        )


def check_choice(name: str, value: object, choices: tuple[str | int | None, ...]) -> None:
    if isinstance(value, bool) or not isinstance(value, str | Integral | None) or value not in choices:
        raise InputError(f"{name} must be {', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}, not {value!r}.")


def anova_type(type: int | str | None) -> int | None:
    """The user's `type` of sums of squares as a number. R also takes "III" and "3"."""
    spellings = {"I": 1, "II": 2, "III": 3, "1": 1, "2": 2, "3": 3}
    if isinstance(type, str) and type.upper() in spellings:
        return spellings[type.upper()]
    check_choice("type", type, (None, 1, 2, 3))
    return None if type is None else int(type)


def need_rows(design: Design, what: str) -> None:
    """Refuse, by its name, something that a fit to a Dask frame cannot give."""
    if not design.in_memory:
        raise InputError(
            f"{what} needs all the rows, and those of a Dask frame are not at hand. "
            "Fit data.compute() if memory allows."
        )


def factor_named(spec: ModelSpec, name: object) -> int:
    """The position of a grouping factor."""
    names = [factor.name for factor in spec.factors]
    if not isinstance(name, str) or name not in names:
        known = f"its grouping factors are {', '.join(names)}" if names else "it has no random terms"
        raise InputError(f"{name!r} is not a grouping factor of the model: {known}.")
    return names.index(name)


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")


def check_sigma(sigma: float | None) -> None:
    if sigma is not None and (isinstance(sigma, bool) or not isinstance(sigma, Real) or not 0 < sigma < np.inf):
        raise InputError(f"sigma must be a positive number, not {sigma!r}. For an SD per row, use weights=1/variance.")
    if sigma is not None and not 1 / MAX_SIGMA <= sigma <= MAX_SIGMA:
        raise InputError(
            f"sigma must be between {1 / MAX_SIGMA:g} and {MAX_SIGMA:g}, not {sigma!r}. Choose other units."
        )


def random_generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise InputError(f"seed must be a whole number from zero up, or a NumPy Generator, not {seed!r}.") from error
