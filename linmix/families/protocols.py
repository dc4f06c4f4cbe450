"""What a family offers.

Its parameters other than η are its *extras*, each on a scale without bounds: the logarithm of a dispersion, the logit
of a zero inflation, a threshold. η is (..., B, n), and each extra is (B, n), or (B, 1) where all rows share it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from linmix.arrays import Floats
from linmix.families.derivatives import Derivatives
from linmix.families.links import Link

Extras = Sequence[Floats]


class Outcomes(NamedTuple):
    """A batch of responses. Those of the binomial families are numbers of successes."""

    values: Floats  # (B or 1, n)
    trials: Floats | None = None  # (n,): None where each row is one trial, or the family has none


class Family(Protocol):
    """The log-density of a row is the sum of its `kernel` and its `constant`, which does not depend on η."""

    @property
    def link(self) -> Link: ...

    @property
    def extras(self) -> tuple[str, ...]:
        """For each extra, the part of the model that gives it: "dispersion", "zero_inflation" or "thresholds"."""

    def kernel(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> Derivatives:
        """The kernel, with its derivatives by η up to `order`."""

    def kernel_by_extras(self, y: Outcomes, eta: Floats, extras: Extras, order: int) -> list[Derivatives]:
        """For each extra, the derivatives by it of what `kernel` returns. `order` is at most two."""

    def constant(self, y: Outcomes, extras: Extras) -> list[Floats]:
        """The rest of the log-density, and then its derivative by each extra."""

    def start(self, y: Outcomes) -> tuple[Floats, list[Floats]]:
        """A finite η near each row's own response, and a rough value of each extra, (B, 1)."""

    def mean(self, eta: Floats, extras: Extras) -> Floats:
        """The expected response, which for the binomial families is a proportion."""

    def variance(self, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        """The variance of the response, on the scale of `mean`."""

    def cdf(self, y: Outcomes, eta: Floats, extras: Extras) -> Floats:
        """P(Y ≤ y). For a discrete family `y` may be one less than the least possible value."""

    def draw(self, rng: np.random.Generator, eta: Floats, extras: Extras, trials: Floats | None) -> Floats:
        """Random values of `Outcomes`, in the shape of η."""
