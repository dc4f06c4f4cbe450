"""A design with the rest of its model, ready to be fitted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linmix.design import Design, RandomTerm
from linmix.engine.correlations import Autoregressive, Exchangeable
from linmix.engine.criterion import Criterion
from linmix.engine.layout import Layout, Term
from linmix.engine.products import cross_products
from linmix.engine.search import Optimum, optimum
from linmix.engine.structures import Compound, Diagonal, Scaled, Structure, Unstructured
from linmix.inference.refusals import check_counts, in_users_words
from linmix.progress import Progress


def _structure(term: RandomTerm) -> Structure:
    size = len(term.names)
    if size == 1 or term.structure == "diag":
        return Diagonal(size, term.hom)
    if term.structure == "us":
        return Unstructured(size)
    if term.structure == "cs" and term.hom:
        return Compound(size)
    family = Exchangeable if term.structure == "cs" else Autoregressive
    return Scaled(family(np.arange(float(size))[:, None]), term.hom)


@dataclass(frozen=True, eq=False)
class Problem:
    """Use `dataclasses.replace` for the same model on other rows."""

    design: Design
    sigma: float | None = None  # the residual SD, if it is known

    @property
    def least_squares(self) -> bool:
        return not self.design.recipe.random and self.sigma is None

    @property
    def independent_errors(self) -> bool:
        """Whether R is the diagonal matrix that the weights give, with no parameters of its own."""
        return True

    @cached_property
    def layout(self) -> Layout:
        recipe = self.design.recipe
        terms = [Term(term.factor, _structure(term)) for term in recipe.random]
        return Layout([factor.size for factor in recipe.factors], terms)

    @cached_property
    def _criterion(self) -> Criterion:
        with in_users_words(self.design):
            products = cross_products(self.design, self.layout)
            check_counts(self.design, products.p, self.sigma is not None)
            return Criterion.of(products, True, None if self.sigma is None else self.sigma**2)

    def criterion(self, reml: bool) -> Criterion:
        """Least squares is always restricted: its tests use RSS/(n − p) whatever `reml` says."""
        return self._criterion if reml or self.least_squares else replace(self._criterion, reml=False)

    def optimum(self, reml: bool, progress: bool | None = False) -> Optimum:
        criterion = self.criterion(reml)
        with in_users_words(self.design), Progress(progress, "Fitting", "steps") as tick:
            return optimum(criterion, self.design, tick)
