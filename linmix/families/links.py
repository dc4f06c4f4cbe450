"""Links between the linear predictor η and a mean: the logarithm, and inverses of distribution functions F."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np
import scipy

from linmix.arrays import Floats
from linmix.families.derivatives import Derivatives

LARGEST_EXPONENT = 230.0  # so that even the cube of an exponential is finite


def bounded_exp(x: Floats) -> Floats:
    return np.exp(np.clip(x, -LARGEST_EXPONENT, LARGEST_EXPONENT))


class Link(Protocol):
    @property
    def name(self) -> str: ...

    def __call__(self, mean: Floats) -> Floats:
        """η at a mean."""

    def inverse(self, eta: Floats) -> Floats:
        """The mean at η."""

    def slope(self, eta: Floats) -> Floats:
        """The derivative of `inverse`."""


class Log:
    name = "log"

    def __call__(self, mean: Floats) -> Floats:
        return np.log(mean)

    def inverse(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def slope(self, eta: Floats) -> Floats:
        return np.exp(eta)


class ProbabilityLink(ABC):
    """A link whose inverse is a distribution function F. Logarithms keep the digits of both tails."""

    name: str
    latent_variance: float  # that of F's distribution

    @abstractmethod
    def __call__(self, mean: Floats) -> Floats: ...

    @abstractmethod
    def log_cdf(self, eta: Floats, order: int) -> Derivatives:
        """log F."""

    @abstractmethod
    def log_pdf(self, eta: Floats) -> Derivatives:
        """log F′, with two derivatives."""

    def log_survival(self, eta: Floats, order: int) -> Derivatives:
        """log(1 − F), here for a symmetric distribution."""
        return [-each if k % 2 else each for k, each in enumerate(self.log_cdf(-eta, order))]

    def inverse(self, eta: Floats) -> Floats:
        return np.exp(self.log_cdf(eta, 0)[0])

    def slope(self, eta: Floats) -> Floats:
        return np.exp(self.log_pdf(eta)[0])

    def log_chance(self, eta: Floats, successes: Floats, trials: Floats | None, order: int) -> Derivatives:
        """successes · log F + failures · log(1 − F). With no `trials` there is one."""
        failures = (1 if trials is None else trials) - successes
        pairs = zip(self.log_cdf(eta, order), self.log_survival(eta, order), strict=True)
        return [successes * of_success + failures * of_failure for of_success, of_failure in pairs]


class Logit(ProbabilityLink):
    name, latent_variance = "logit", np.pi**2 / 3

    def __call__(self, mean: Floats) -> Floats:
        return np.log(mean) - np.log1p(-mean)

    def log_cdf(self, eta: Floats, order: int) -> Derivatives:
        value = np.minimum(eta, 0) - np.log1p(np.exp(-np.abs(eta)))
        if not order:
            return [value]
        p, q = np.exp(value), np.exp(value - eta)
        return [value, q, -p * q, p * q * (p - q)][: order + 1]

    def log_pdf(self, eta: Floats) -> Derivatives:
        value, q, curvature = self.log_cdf(eta, 2)
        return [2 * value - eta, 2 * q - 1, 2 * curvature]

    def log_chance(self, eta: Floats, successes: Floats, trials: Floats | None, order: int) -> Derivatives:
        """The same with one exponential and one logarithm: most of a logistic fit's time is spent here."""
        if not eta.max() < LARGEST_EXPONENT:
            return super().log_chance(eta, successes, trials, order)
        p = np.exp(eta)
        total = p + 1
        p /= total
        expected, log_total = (p, np.log(total)) if trials is None else (trials * p, trials * np.log(total))
        result = [successes * eta - log_total, successes - expected]
        if order > 1:
            result.append(-expected / total)
        if order > 2:
            result.append(result[2] * (1 - 2 * p))
        return result[: order + 1]


class Probit(ProbabilityLink):
    name, latent_variance = "probit", 1.0

    def __call__(self, mean: Floats) -> Floats:
        return scipy.special.ndtri(mean)

    def log_cdf(self, eta: Floats, order: int) -> Derivatives:
        value = scipy.special.log_ndtr(eta)
        if not order:
            return [value]
        mills = np.sqrt(2 / np.pi) / scipy.special.erfcx(-eta / np.sqrt(2))  # F′/F
        excess = eta + mills
        return [value, mills, -mills * excess, mills * (excess * (excess + mills) - 1)][: order + 1]

    def log_pdf(self, eta: Floats) -> Derivatives:
        return [-(eta * eta + np.log(2 * np.pi)) / 2, -eta, np.full(eta.shape, -1.0)]


class ComplementaryLogLog(ProbabilityLink):
    name, latent_variance = "cloglog", np.pi**2 / 6

    def __call__(self, mean: Floats) -> Floats:
        return np.log(-np.log1p(-mean))

    def log_cdf(self, eta: Floats, order: int) -> Derivatives:
        hazard = bounded_exp(eta)
        cdf = -np.expm1(-hazard)
        value = np.log(cdf) + np.minimum(eta + LARGEST_EXPONENT, 0)
        first = hazard * np.exp(-hazard) / cdf
        second = first * (1 - hazard - first)
        return [value, first, second, second * (1 - hazard - 2 * first) - first * hazard][: order + 1]

    def log_survival(self, eta: Floats, order: int) -> Derivatives:
        return [-bounded_exp(eta)] * (order + 1)

    def log_pdf(self, eta: Floats) -> Derivatives:
        hazard = bounded_exp(eta)
        return [eta - hazard, 1 - hazard, -hazard]


PROBABILITY_LINKS = Logit(), Probit(), ComplementaryLogLog()
