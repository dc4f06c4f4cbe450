"""Ordered categories: the cumulative link model P(y ≤ k) = F(threshold_k − η)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linmix.arrays import Floats
from linmix.families.derivatives import Derivatives
from linmix.families.links import ProbabilityLink
from linmix.families.protocols import Extras, Outcomes

FAR = 1e8  # stands for the infinite thresholds at the two ends


@dataclass(frozen=True)
class Ordinal:
    """The categories are numbered from zero. The first threshold is zero, since η has an intercept in its place.

    The other thresholds are the extras. Where they are out of order the log-density is NaN.
    """

    link: ProbabilityLink
    categories: int

    @property
    def extras(self) -> tuple[str, ...]:
        return ("thresholds",) * (self.categories - 2)

    def _threshold(self, above: Floats, extras: Extras) -> Floats:
        """(B, n): the threshold above each of some categories, which may start from −1."""
        table = np.hstack(np.broadcast_arrays(np.array([[-FAR]]), 0.0, *extras, FAR))
        return np.take_along_axis(table, above.astype(np.intp) + 1, 1)

    def _parts(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> tuple[Floats, Derivatives, Derivatives]:
        """log P, and for the upper and the lower threshold ∂P/∂threshold with its derivatives by η, all over P."""
        link, ends = self.link, [self._threshold(y.values - step, extras) - eta for step in (0, 1)]
        below, above = ([side(end, 0)[0] for end in ends] for side in (link.log_cdf, link.log_survival))
        is_low = below[0] < above[1]  # the difference is taken in the nearer tail
        larger, smaller = np.where(is_low, below[0], above[1]), np.where(is_low, below[1], above[0])
        value, ratios = larger + np.log(-np.expm1(smaller - larger)), []
        for end, sign in zip(ends, (1, -1), strict=True):
            log_pdf, first, second = link.log_pdf(end)
            ratio = sign * np.exp(log_pdf - value)
            ratios.append([ratio, -ratio * first, ratio * (first * first + second)] if order > 1 else [ratio])
        return value, ratios[0], ratios[1]

    def kernel(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> Derivatives:
        value, upper, lower = self._parts(y, eta, extras, order)
        m = [-(one + other) for one, other in zip(upper, lower, strict=True)]  # P′/P, P″/P and P‴/P
        higher = [m[1] - m[0] ** 2, m[2] - m[0] * (3 * m[1] - 2 * m[0] ** 2)] if order > 1 else []
        return [value, m[0], *higher][: order + 1]

    def kernel_by_extras(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> list[Derivatives]:
        _, upper, lower = self._parts(y, eta, extras, order + 1)
        if order:
            first, second = -(upper[0] + lower[0]), -(upper[1] + lower[1])
            for each in (upper, lower):
                each[1] = each[1] - first * each[0]
                each[2] = each[2] - second * each[0] - 2 * first * each[1]
        return [
            [(y.values == k) * upper[i] + (y.values == k + 1) * lower[i] for i in range(order + 1)]
            for k in range(1, self.categories - 1)
        ]

    def constant(self, y: Outcomes, extras: Extras) -> list[Floats]:
        return [np.zeros((1, 1))] * (self.categories - 1)

    def start(self, y: Outcomes) -> tuple[Floats, list[Floats]]:
        first, *others = (self.link((y.values <= k).mean(1, keepdims=True)) for k in range(self.categories - 1))
        return np.broadcast_to(-first, y.values.shape), [threshold - first for threshold in others]

    def probabilities(self, eta: Floats, extras: Extras) -> Floats:
        """(categories, ...): the probability of each."""
        return np.exp([self._parts(Outcomes(np.full((1, 1), k)), eta, extras, 0)[0] for k in range(self.categories)])

    def mean(self, eta: Floats, extras: Extras) -> Floats:
        """The expected number of the category."""
        return np.tensordot(np.arange(self.categories), self.probabilities(eta, extras), 1)

    def variance(self, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        squares = np.tensordot(np.arange(self.categories) ** 2, self.probabilities(eta, extras), 1)
        return np.maximum(squares - self.mean(eta, extras) ** 2, 0)

    def cdf(self, y: Outcomes, eta: Floats, extras: Extras) -> Floats:
        return self.link.inverse(self._threshold(y.values, extras) - eta)

    def draw(self, rng: np.random.Generator, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        latent = eta + self.link(rng.random(eta.shape))
        return np.sum([latent > 0, *(latent > threshold for threshold in extras)], axis=0, dtype=np.float64)
