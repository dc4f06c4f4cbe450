"""Counts: the Poisson and negative binomial families, with the log link."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from linmix.arrays import Floats
from linmix.families.derivatives import Derivatives, log_rising
from linmix.families.links import Log, bounded_exp
from linmix.families.protocols import Extras, Outcomes

PRIOR_COUNT = 2  # the shape of a gamma distribution about the overall mean, which shrinks a row's start
LARGEST_RATE = 1e18  # from which NumPy can draw


def _start(y: Outcomes) -> Floats:
    overall = (y.values.sum(1, keepdims=True) + 0.5) / y.values.shape[1]
    return np.log((y.values + PRIOR_COUNT) / (1 + PRIOR_COUNT / overall))


def _tabulated(function: Callable[[Floats], list[Floats]], counts: Floats) -> list[Floats]:
    """A costly `function` of the `counts` (B, n) and of nothing else in a row, from a table where that is shorter."""
    if (largest := counts.max()) > counts.shape[1] / 4:
        return function(counts)
    places, tables = counts.astype(np.intp), function(np.arange(largest + 1)[None])
    if len(tables[0]) > 1:
        places = places + tables[0].shape[1] * np.arange(len(tables[0]))[:, None]
    return [table.take(places) for table in tables]


def _log1p(odds: Floats, log_theta: Floats) -> Floats:
    """log(1 + odds). The plain logarithm is three times as fast, and loses nothing unless θ magnifies its rounding."""
    return np.log(1 + odds) if log_theta.max() < 4 else np.log1p(odds)


def _draw(rng: np.random.Generator, rates: Floats) -> Floats:
    return rng.poisson(np.minimum(rates, LARGEST_RATE)).astype(np.float64)


@dataclass(frozen=True)
class Poisson:
    link: Log
    extras = ()

    def kernel(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> Derivatives:
        curvature = -bounded_exp(eta)
        return [y.values * eta + curvature, y.values + curvature, curvature, curvature][: order + 1]

    def kernel_by_extras(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> list[Derivatives]:
        return []

    def constant(self, y: Outcomes, extras: Extras) -> list[Floats]:
        return _tabulated(lambda counts: [-scipy.special.gammaln(counts + 1)], y.values)

    def start(self, y: Outcomes) -> tuple[Floats, list[Floats]]:
        return _start(y), []

    def mean(self, eta: Floats, extras: Extras) -> Floats:
        return np.exp(eta)

    def variance(self, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        return np.exp(eta)

    def cdf(self, y: Outcomes, eta: Floats, extras: Extras) -> Floats:
        return scipy.special.gammaincc(np.maximum(y.values, 0) + 1, np.exp(eta)) * (y.values >= 0)

    def draw(self, rng: np.random.Generator, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        return _draw(rng, bounded_exp(eta))


@dataclass(frozen=True)
class NegativeBinomial:
    """Var = μ + μ²/θ. The extra is log θ, and θ = ∞ is the Poisson family."""

    link: Log
    extras = ("dispersion",)

    def kernel(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> Derivatives:
        odds, total = bounded_exp(eta - extras[0]), y.values + bounded_exp(extras[0])  # μ/θ and y + θ
        q = 1 / (1 + odds)
        expected = total * odds * q
        result = [y.values * eta - total * _log1p(odds, extras[0]), y.values - expected]
        if order > 1:
            result.append(-expected * q)
        if order > 2:
            result.append(result[2] * (2 * q - 1))
        return result[: order + 1]

    def kernel_by_extras(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> list[Derivatives]:
        odds, theta = bounded_exp(eta - extras[0]), bounded_exp(extras[0])
        q = 1 / (1 + odds)
        p = odds * q
        expected = (y.values + theta) * p
        result = [expected - theta * _log1p(odds, extras[0])]
        if order:
            score = y.values - expected
            result += [p * score, p * q * (score - expected)]
        return [result[: order + 1]]

    def constant(self, y: Outcomes, extras: Extras) -> list[Floats]:
        def at(counts: Floats) -> list[Floats]:
            value, slope = log_rising(bounded_exp(extras[0]), counts, 1)
            return [value - scipy.special.gammaln(counts + 1), slope]

        return _tabulated(at, y.values) if extras[0].shape[1] == 1 else at(y.values)

    def start(self, y: Outcomes) -> tuple[Floats, list[Floats]]:
        """Half of the counts' excess variance is put down to the predictors and the random effects."""
        mean, variance = y.values.mean(1, keepdims=True), y.values.var(1, keepdims=True)
        excess = np.maximum(variance - mean, 0.1 * mean) + 1e-10
        return _start(y), [np.log(np.maximum(2 * mean**2 / excess, 0.5))]

    def mean(self, eta: Floats, extras: Extras) -> Floats:
        return np.exp(eta)

    def variance(self, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        return np.exp(eta) * (1 + np.exp(eta - extras[0]))

    def cdf(self, y: Outcomes, eta: Floats, extras: Extras) -> Floats:
        p = scipy.special.expit(eta - extras[0])
        return scipy.special.betaincc(np.maximum(y.values, 0) + 1, bounded_exp(extras[0]), p) * (y.values >= 0)

    def draw(self, rng: np.random.Generator, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        return _draw(rng, rng.gamma(bounded_exp(extras[0]), bounded_exp(eta - extras[0])))
