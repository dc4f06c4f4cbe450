"""Successes out of trials: the binomial and beta-binomial families."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from linmix.arrays import Floats
from linmix.families.derivatives import Derivatives, add, chain, log_rising
from linmix.families.links import ProbabilityLink, bounded_exp
from linmix.families.protocols import Extras, Outcomes

PRIOR_TRIALS = 8  # at the overall proportion, which are added to a row's own for its start
MAX_SUMMED = 100  # successes, beyond which the beta-binomial's distribution function is integrated
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)


def _trials(trials: Floats | None) -> Floats:
    return np.ones(1) if trials is None else trials


def _log_choose(y: Outcomes) -> Floats:
    if y.trials is None:
        return np.zeros((1, 1))
    return -np.log1p(y.trials) - scipy.special.betaln(y.values + 1, y.trials - y.values + 1)


def _start(link: ProbabilityLink, y: Outcomes) -> Floats:
    trials = _trials(y.trials)
    overall = (y.values.sum(1, keepdims=True) + 0.5) / (trials.mean() * y.values.shape[1] + 1)
    return link((y.values + PRIOR_TRIALS * overall) / (trials + PRIOR_TRIALS))


@dataclass(frozen=True)
class Binomial:
    link: ProbabilityLink
    extras = ()

    def kernel(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> Derivatives:
        return self.link.log_chance(eta, y.values, y.trials, order)

    def kernel_by_extras(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> list[Derivatives]:
        return []

    def constant(self, y: Outcomes, extras: Extras) -> list[Floats]:
        return [_log_choose(y)]

    def start(self, y: Outcomes) -> tuple[Floats, list[Floats]]:
        return _start(self.link, y), []

    def mean(self, eta: Floats, extras: Extras) -> Floats:
        return self.link.inverse(eta)

    def variance(self, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        return np.exp(self.link.log_cdf(eta, 0)[0] + self.link.log_survival(eta, 0)[0]) / _trials(trials)

    def cdf(self, y: Outcomes, eta: Floats, extras: Extras) -> Floats:
        failures, chance = _trials(y.trials) - y.values, self.link.inverse(eta)
        inside = scipy.special.betaincc(np.maximum(y.values, 0) + 1, np.maximum(failures, 1), chance)
        return np.where(y.values < 0, 0.0, np.where(failures > 0, inside, 1.0))

    def draw(self, rng: np.random.Generator, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        return rng.binomial(_trials(trials).astype(np.int64), self.link.inverse(eta)).astype(np.float64)


@dataclass(frozen=True)
class BetaBinomial:
    """Each row's chance is beta with the shapes μφ and (1 − μ)φ. The extra is log φ, and φ = ∞ is the binomial."""

    link: ProbabilityLink
    extras = ("dispersion",)

    def _departure(self, y: Outcomes, eta: Floats, log_precision: Floats, order: int, by_extra: int) -> Derivatives:
        """What the successes and the failures add to the binomial kernel, or with `by_extra` its derivative."""
        failures = _trials(y.trials) - y.values
        sides = (self.link.log_cdf(eta, order), y.values), (self.link.log_survival(eta, order), failures)
        of_successes, of_failures = (
            chain(log_rising(_shape(log_share[0] + log_precision), count, order + by_extra)[by_extra:], log_share)
            for log_share, count in sides
        )
        return add(of_successes, of_failures)

    def kernel(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> Derivatives:
        return add(self.link.log_chance(eta, y.values, y.trials, order), self._departure(y, eta, extras[0], order, 0))

    def kernel_by_extras(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> list[Derivatives]:
        return [self._departure(y, eta, extras[0], order, 1)]

    def constant(self, y: Outcomes, extras: Extras) -> list[Floats]:
        value, slope = log_rising(_shape(extras[0]), _trials(y.trials), 1)
        return [_log_choose(y) - value, -slope]

    def start(self, y: Outcomes) -> tuple[Floats, list[Floats]]:
        return _start(self.link, y), [np.full((len(y.values), 1), np.log(10))]

    def mean(self, eta: Floats, extras: Extras) -> Floats:
        return self.link.inverse(eta)

    def variance(self, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        inflation = 1 + (_trials(trials) - 1) / (1 + bounded_exp(extras[0]))
        return Binomial(self.link).variance(eta, (), trials) * inflation

    def cdf(self, y: Outcomes, eta: Floats, extras: Extras) -> Floats:
        if y.values.max() > MAX_SUMMED:
            return self._integrated_cdf(y, eta, extras)
        total = np.zeros(np.broadcast_shapes(y.values.shape, eta.shape))
        for count in range(int(y.values.max()) + 1):
            at = Outcomes(np.minimum(count, _trials(y.trials))[None], y.trials)
            total += (count <= y.values) * np.exp(self.kernel(at, eta, extras, 0)[0] + self.constant(at, extras)[0])
        return np.minimum(total, 1)

    def _integrated_cdf(self, y: Outcomes, eta: Floats, extras: Extras) -> Floats:
        """Y ≤ y just if the row's chance is below the (y + 1)th least of its trials' uniforms, which is beta too.

        The quadrature runs over the quantiles of whichever is the narrower.
        """
        failures = _trials(y.trials) - y.values
        of_order, of_chance = (np.maximum(y.values, 0) + 1, np.maximum(failures, 1)), self._shapes(eta, extras)
        is_narrower = 1 / of_chance[0] + 1 / of_chance[1] < 1 / of_order[0] + 1 / of_order[1]
        shapes = [each[is_narrower] for each in np.broadcast_arrays(*of_order, *of_chance)]
        total = np.zeros(is_narrower.shape)
        for level, weight in zip(scipy.special.ndtr(_NODES), _WEIGHTS / _WEIGHTS.sum(), strict=True):
            below = scipy.special.betainc(*of_chance, scipy.special.betaincinv(*of_order, level))
            below[is_narrower] = 1 - scipy.special.betainc(*shapes[:2], scipy.special.betaincinv(*shapes[2:], level))
            total += weight * below
        return np.where(y.values < 0, 0.0, np.where(failures > 0, total, 1.0))

    def _shapes(self, eta: Floats, extras: Extras) -> list[Floats]:
        return [_shape(side(eta, 0)[0] + extras[0]) for side in (self.link.log_cdf, self.link.log_survival)]

    def draw(self, rng: np.random.Generator, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        first, second = self._shapes(eta, extras)
        return rng.binomial(_trials(trials).astype(np.int64), rng.beta(first, second)).astype(np.float64)


def _shape(logarithm: Floats) -> Floats:
    """A beta distribution's shape. The bound keeps the derivatives of log Γ finite."""
    return bounded_exp(np.maximum(logarithm, -150))
