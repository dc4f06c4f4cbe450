"""The registry: every family that `family=` can name, other than the Gaussian."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from linmix.families.binomial import BetaBinomial, Binomial
from linmix.families.continuous import Beta, Gamma
from linmix.families.counts import NegativeBinomial, Poisson
from linmix.families.links import PROBABILITY_LINKS, Link, Log
from linmix.families.ordinal import Ordinal
from linmix.families.protocols import Family

Support = Literal["successes", "counts", "positive", "unit interval", "categories"]


class FamilyForm(NamedTuple):
    build: Callable[..., Family]  # from a link, and for categories their number
    support: Support  # the values that a response may have
    links: Sequence[Link]  # the default first
    dispersion: str | None = None  # the name of the parameter whose logarithm `dispersion=` models
    limit: str | None = None  # the family that it becomes as that parameter grows without bound
    is_exponential: bool = False  # whether its score is the residual times ∂μ/∂η over the variance, as in a GLM

    @property
    def is_discrete(self) -> bool:
        return self.support not in ("positive", "unit interval")


FAMILY_FORMS = {
    "binomial": FamilyForm(Binomial, "successes", PROBABILITY_LINKS, is_exponential=True),
    "beta_binomial": FamilyForm(BetaBinomial, "successes", PROBABILITY_LINKS, "precision φ", "binomial"),
    "poisson": FamilyForm(Poisson, "counts", [Log()], is_exponential=True),
    "negative_binomial": FamilyForm(NegativeBinomial, "counts", [Log()], "θ", "poisson", is_exponential=True),
    "gamma": FamilyForm(Gamma, "positive", [Log()], "shape", is_exponential=True),
    "beta": FamilyForm(Beta, "unit interval", PROBABILITY_LINKS, "precision φ"),
    "ordinal": FamilyForm(Ordinal, "categories", PROBABILITY_LINKS),
}
