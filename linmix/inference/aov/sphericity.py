"""Mauchly's test of sphericity, and the corrections of Greenhouse and Geisser and of Huynh and Feldt."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from linmix.arrays import Floats


class Sphericity(NamedTuple):
    """The figures of one stratum. NaN stands for what cannot be estimated."""

    mauchly_w: float = np.nan
    mauchly_p: float = np.nan
    epsilon_gg: float = np.nan
    epsilon_hf: float = np.nan


def sphericity(products: Floats, df: int) -> Sphericity:
    """From the residual cross-products (d, d) of orthonormal contrasts among the cells, and their `df`."""
    d = len(products)
    if d == 1:
        return Sphericity(epsilon_gg=1.0, epsilon_hf=1.0)
    if not df or not products.trace() > 0:
        return Sphericity()
    relative = np.linalg.eigvalsh(products * (d / products.trace()))  # their mean is one
    gg = d / np.square(relative).sum()
    with np.errstate(divide="ignore"):  # with Lecoutre's (1991) correction for several groups
        hf = ((df + 1) * d * gg - 2) / (d * np.maximum(df - d * gg, 0)) if df > 1 else np.nan
    if df < d or relative[0] < 1e-12:
        return Sphericity(epsilon_gg=gg, epsilon_hf=hf)
    log_w = min(np.log(relative).sum(), 0)
    return Sphericity(np.exp(log_w), _mauchly_p(log_w, d, df), gg, hf)


def _mauchly_p(log_w: float, d: int, df: int) -> float:
    """Box's (1949) expansion of the distribution of log W, to second order."""
    multiplier = df - (2 * d**2 + d + 2) / (6 * d)
    weight = (d + 2) * (d - 1) * (d - 2) * (2 * d**3 + 6 * d**2 + 3 * d + 2) / (288 * (d * multiplier) ** 2)
    first, second = scipy.special.chdtrc(d * (d + 1) / 2 - 1 + np.array([0, 4]), -multiplier * log_w)
    return float(min(first + weight * (second - first), 1))
