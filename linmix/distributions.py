"""P-values and quantiles of t and F, whose df may be infinite."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import ArrayLike

from linmix.arrays import Floats


def t_pvalues(t: Floats, df: Floats) -> Floats:
    """Two-sided."""
    return 2 * scipy.special.stdtr(df, -np.abs(t))


def t_quantiles(df: Floats | float, alpha: float) -> Floats:
    """The half-widths of 1 − α intervals, in standard errors."""
    return -scipy.special.stdtrit(df, alpha / 2)


def t_bounds(estimate: ArrayLike, se: ArrayLike, df: ArrayLike, alpha: float) -> Floats:
    """(c, 2): the lower and upper bounds of 1 − α intervals."""
    return np.asarray(estimate)[:, None] + np.outer(t_quantiles(np.asarray(df), alpha) * np.asarray(se), [-1, 1])


def f_pvalues(F: Floats | float, num_df: int, den_df: Floats | float) -> Floats:
    """An infinite `den_df` gives the χ² test."""
    known = np.isinf(den_df)
    return np.where(
        known, scipy.special.chdtrc(num_df, F * num_df), scipy.special.fdtrc(num_df, np.where(known, 1, den_df), F)
    )


def many_t_quantiles(df: Floats, alpha: float) -> Floats:
    """`t_quantiles`, which takes microseconds a value, by interpolation when there are many."""
    known = df[~np.isnan(df)]
    if len(known) < 10_000 or known.min() < 1:
        return t_quantiles(df, alpha)
    nodes = np.linspace(1 / known.max(), 1 / known.min(), 4096)
    with np.errstate(divide="ignore"):
        return np.exp(np.interp(1 / df, nodes, np.log(t_quantiles(1 / nodes, alpha))))


def smoothly(function: Callable[[Floats], Floats], x: Floats, degree: int = 48) -> Floats:
    """A slow but smooth function at many x, by a Chebyshev series. At a few distinct x, the function itself."""
    distinct, places = np.unique(x, return_inverse=True)
    if len(distinct) <= 2 * degree:
        return function(distinct)[places]
    return np.polynomial.Chebyshev.interpolate(function, degree, domain=[np.nanmin(x), np.nanmax(x)])(x)
