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

    @property
    def is_discrete(self) -> bool:
        return self.support not in ("positive", "unit interval")


FAMILY_FORMS = {
    "binomial": FamilyForm(Binomial, "successes", PROBABILITY_LINKS),
    "beta_binomial": FamilyForm(BetaBinomial, "successes", PROBABILITY_LINKS, "precision φ", "binomial"),
    "poisson": FamilyForm(Poisson, "counts", [Log()]),
    "negative_binomial": FamilyForm(NegativeBinomial, "counts", [Log()], "θ", "poisson"),
    "gamma": FamilyForm(Gamma, "positive", [Log()], "shape"),
    "beta": FamilyForm(Beta, "unit interval", PROBABILITY_LINKS, "precision φ"),
    "ordinal": FamilyForm(Ordinal, "categories", PROBABILITY_LINKS),
}
