"""Zero inflation of a family of counts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linmix.arrays import Floats
from linmix.families.derivatives import Derivatives, chain, multiply
from linmix.families.links import Link, Logit
from linmix.families.protocols import Extras, Family, Outcomes

LOGIT = Logit()


@dataclass(frozen=True)
class ZeroInflated:
    """With the probability π a row is zero, and otherwise it is from `counts`. The last extra is ξ = logit π.

    A zero has the log-density log(1 − π) + log(e^ξ + e^ℓ), where ℓ is the kernel of `counts`, whose constant must be
    zero there.
    """

    counts: Family

    @property
    def link(self) -> Link:
        return self.counts.link

    @property
    def extras(self) -> tuple[str, ...]:
        return *self.counts.extras, "zero_inflation"

    def _mixture(self, y: Outcomes, kernel: Floats, logit: Floats, order: int) -> Derivatives:
        """The kernel with its derivatives by ℓ. The first is the probability that the row is from `counts`."""
        log_inflated, *derivatives = LOGIT.log_survival(kernel - logit, order)
        of_zeros, of_others = [logit - log_inflated, *(-each for each in derivatives)], [kernel, *np.eye(3, 1)]
        return [np.where(y.values == 0, *pair) for pair in zip(of_zeros, of_others, strict=False)]

    def kernel(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> Derivatives:
        inner = self.counts.kernel(y, eta, extras[:-1], order)
        return chain(self._mixture(y, inner[0], extras[-1], order), inner)

    def kernel_by_extras(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> list[Derivatives]:
        inner = self.counts.kernel(y, eta, extras[:-1], order)
        share = chain(self._mixture(y, inner[0], extras[-1], order + 1)[1:], inner)
        by_own = [multiply(share, each) for each in self.counts.kernel_by_extras(y, eta, extras[:-1], order)]
        return [*by_own, [1 - share[0], *(-each for each in share[1:])]]

    def constant(self, y: Outcomes, extras: Extras) -> list[Floats]:
        value, *slopes = self.counts.constant(y, extras[:-1])
        log_rest, slope = LOGIT.log_survival(extras[-1], 1)
        return [value + log_rest, *slopes, slope]

    def start(self, y: Outcomes) -> tuple[Floats, list[Floats]]:
        """A third of the zeros are taken to be inflated. They start at the η of the other rows."""
        (eta, extras), is_zero = self.counts.start(y), y.values == 0
        share = is_zero.mean(1, keepdims=True)
        others = (eta * ~is_zero).mean(1, keepdims=True) / np.maximum(1 - share, 1e-10)
        return np.where(is_zero, (eta + others) / 2, eta), [*extras, LOGIT(0.01 + share / 3)]

    def mean(self, eta: Floats, extras: Extras) -> Floats:
        return self.counts.mean(eta, extras[:-1]) * LOGIT.inverse(-extras[-1])

    def variance(self, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        mean, variance = self.counts.mean(eta, extras[:-1]), self.counts.variance(eta, extras[:-1], trials)
        return LOGIT.inverse(-extras[-1]) * (variance + LOGIT.inverse(extras[-1]) * mean**2)

    def cdf(self, y: Outcomes, eta: Floats, extras: Extras) -> Floats:
        inflated = LOGIT.inverse(extras[-1])
        return inflated * (y.values >= 0) + (1 - inflated) * self.counts.cdf(y, eta, extras[:-1])

    def draw(self, rng: np.random.Generator, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        return self.counts.draw(rng, eta, extras[:-1], trials) * (rng.random(eta.shape) >= LOGIT.inverse(extras[-1]))
