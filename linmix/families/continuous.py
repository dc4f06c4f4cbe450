"""Skewed measurements: the gamma family for positive numbers, and the beta family for those between 0 and 1."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from linmix.arrays import Floats
from linmix.families.derivatives import Derivatives, add, by_logarithm, chain, log_gamma
from linmix.families.links import Log, ProbabilityLink, bounded_exp
from linmix.families.protocols import Extras, Outcomes

SMALLEST = np.finfo(np.float64).tiny  # a draw that would underflow to the edge of the support stays inside it


@dataclass(frozen=True)
class Gamma:
    """Var = μ²/shape. The extra is the logarithm of the shape."""

    link: Log
    extras = ("dispersion",)

    def kernel(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> Derivatives:
        shape, log_ratio = bounded_exp(extras[0]), np.log(y.values) - eta
        ratio = bounded_exp(log_ratio)
        weight = shape * ratio
        return [shape * (log_ratio - (ratio - 1)), weight - shape, -weight, weight][: order + 1]

    def kernel_by_extras(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> list[Derivatives]:
        return [self.kernel(y, eta, extras, order)]

    def constant(self, y: Outcomes, extras: Extras) -> list[Floats]:
        shape = bounded_exp(extras[0])
        value, slope = log_gamma(shape, 1)
        return [shape * (extras[0] - 1) - value - np.log(y.values), shape * (extras[0] - slope)]

    def start(self, y: Outcomes) -> tuple[Floats, list[Floats]]:
        eta = np.log(y.values)
        variance = eta.var(1, keepdims=True) + 1e-12  # near 1/shape + 1/shape², without predictors
        return eta, [np.log((1 + np.sqrt(1 + 4 * variance)) / (2 * variance))]

    def mean(self, eta: Floats, extras: Extras) -> Floats:
        return np.exp(eta)

    def variance(self, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        return np.exp(2 * eta - extras[0])

    def cdf(self, y: Outcomes, eta: Floats, extras: Extras) -> Floats:
        return scipy.special.gammainc(np.exp(extras[0]), y.values * np.exp(extras[0] - eta))

    def draw(self, rng: np.random.Generator, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        return np.maximum(rng.gamma(np.exp(extras[0]), np.exp(eta - extras[0])), SMALLEST)


@dataclass(frozen=True)
class Beta:
    """The shapes are μφ and (1 − μ)φ, so that Var = μ(1 − μ)/(1 + φ). The extra is log φ."""

    link: ProbabilityLink
    extras = ("dispersion",)

    def _kernel(self, y: Outcomes, eta: Floats, log_precision: Floats, order: int, by_extra: int) -> Derivatives:
        def side(log_share: Derivatives, log_value: Floats) -> Derivatives:
            """shape · log_value − log Γ(shape), for one of the two shapes."""
            shape = bounded_exp(log_share[0] + log_precision)
            of_gamma, linear = by_logarithm(log_gamma(shape, order + by_extra), shape), shape * log_value
            return chain([linear - each for each in of_gamma[by_extra:]], log_share)

        return add(
            side(self.link.log_cdf(eta, order), np.log(y.values)),
            side(self.link.log_survival(eta, order), np.log1p(-y.values)),
        )

    def kernel(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> Derivatives:
        value, *derivatives = self._kernel(y, eta, extras[0], order, 0)
        # log Γ(φ) cancels most of the rest row by row, which keeps the digits of their sum.
        return [value + scipy.special.gammaln(bounded_exp(extras[0])), *derivatives]

    def kernel_by_extras(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> list[Derivatives]:
        (value, *derivatives), precision = self._kernel(y, eta, extras[0], order, 1), bounded_exp(extras[0])
        return [[value + precision * scipy.special.digamma(precision), *derivatives]]

    def constant(self, y: Outcomes, extras: Extras) -> list[Floats]:
        return [-np.log(y.values) - np.log1p(-y.values), np.zeros((1, 1))]

    def start(self, y: Outcomes) -> tuple[Floats, list[Floats]]:
        mean, variance = y.values.mean(1, keepdims=True), y.values.var(1, keepdims=True)
        precision = mean * (1 - mean) / (variance + 1e-12 * mean * (1 - mean))
        return self.link(0.9 * y.values + 0.1 * mean), [np.log(precision)]

    def mean(self, eta: Floats, extras: Extras) -> Floats:
        return self.link.inverse(eta)

    def _shapes(self, eta: Floats, extras: Extras) -> tuple[Floats, Floats]:
        first, second = self.link.log_cdf(eta, 0)[0], self.link.log_survival(eta, 0)[0]
        return bounded_exp(first + extras[0]), bounded_exp(second + extras[0])

    def variance(self, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        first, second = self._shapes(eta, extras)
        return first * second / ((first + second) ** 2 * (first + second + 1))

    def cdf(self, y: Outcomes, eta: Floats, extras: Extras) -> Floats:
        return scipy.special.betainc(*self._shapes(eta, extras), y.values)

    def draw(self, rng: np.random.Generator, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        return np.clip(rng.beta(*self._shapes(eta, extras)), SMALLEST, np.nextafter(1, 0))
