"""A function with its first few derivatives, and the rules of calculus on them."""

from __future__ import annotations

from math import comb

import numpy as np
import scipy

from linmix.arrays import Floats

Derivatives = list[Floats]  # the value, and then the derivatives up to some order, which is at most three

STIRLING_FROM = 100.0  # the argument from which three terms of Stirling's series give log Γ to rounding


def chain(outer: Derivatives, inner: Derivatives) -> Derivatives:
    """Those of f(g(x)), from those of f at g(x) and those of g, by Faà di Bruno's formula. `inner` sets the order."""
    result = [outer[0]]
    if len(inner) > 1:
        result.append(outer[1] * inner[1])
    if len(inner) > 2:
        result.append(outer[2] * inner[1] ** 2 + outer[1] * inner[2])
    if len(inner) > 3:
        result.append((outer[3] * inner[1] ** 2 + 3 * outer[2] * inner[2]) * inner[1] + outer[1] * inner[3])
    return result


def add(first: Derivatives, second: Derivatives) -> Derivatives:
    return [one + other for one, other in zip(first, second, strict=True)]


def multiply(first: Derivatives, second: Derivatives) -> Derivatives:
    """Those of a product, by Leibniz's rule."""
    return [
        sum((comb(k, i) * first[i] * second[k - i] for i in range(k)), first[k] * second[0]) for k in range(len(first))
    ]


def by_logarithm(derivatives: Derivatives, x: Floats) -> Derivatives:
    """The derivatives by log x, from those by x."""
    return chain(derivatives, [x] * len(derivatives))


def log_gamma(x: Floats, order: int) -> Derivatives:
    """log Γ(x), by x."""
    special = scipy.special
    return [special.gammaln(x), *(special.polygamma(k, x) if k else special.digamma(x) for k in range(order))]


def log_rising(a: Floats, count: Floats, order: int) -> Derivatives:
    """log[Γ(a + count) / (Γ(a) · a^count)], by log a. It tends to zero as a grows, and keeps its digits there."""
    if not (is_large := a >= STIRLING_FROM).any():
        return _rising_by_gamma(a, count, order)
    series = _rising_by_series(np.maximum(a, STIRLING_FROM), count, order)
    if is_large.all():
        return series
    pairs = zip(series, _rising_by_gamma(np.minimum(a, STIRLING_FROM), count, order), strict=True)
    return [np.where(is_large, *pair) for pair in pairs]


def _rising_by_gamma(a: Floats, count: Floats, order: int) -> Derivatives:
    pairs = zip(log_gamma(a + count, order), log_gamma(a, order), strict=True)
    ratio = by_logarithm([top - bottom for top, bottom in pairs], a)
    return [
        each - power for each, power in zip(ratio, [count * np.log(a), count, np.zeros(1), np.zeros(1)], strict=False)
    ]


def _rising_by_series(a: Floats, count: Floats, order: int) -> Derivatives:
    total, log_ratio = a + count, np.log1p(count / a)
    share = count / total
    leading = [
        (total - 0.5) * log_ratio - count,
        a * log_ratio - count + share / 2,
        a * log_ratio - (a + 0.5 - share / 2) * share,
        a * log_ratio - a * share * (1 + share) + share * (1 - share) * (0.5 - share),
    ]
    rest = [top - bottom for top, bottom in zip(_stirling(total, order), _stirling(a, order), strict=True)]
    return add(leading[: order + 1], by_logarithm(rest, a))


def _stirling(x: Floats, order: int) -> Derivatives:
    """The first three terms of log Γ(x) − (x − ½) log x + x − ½ log 2π, by x."""
    factors, powers, square = np.array([1 / 12, -1 / 360, 1 / 1260]), np.array([-1, -3, -5]), x**-2
    result = []
    for k in range(order + 1):
        result.append((factors[0] + (factors[1] + factors[2] * square) * square) * x ** (-1 - k))
        factors = factors * (powers - k)
    return result
