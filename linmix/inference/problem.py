"""A design with the rest of its model, ready to be fitted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Ints
from linmix.covariance.correlations import Autoregressive, Exchangeable
from linmix.covariance.terms import Compound, Diagonal, Scaled, Structure, Unstructured
from linmix.design import Design, RandomTerm, StructureCall
from linmix.design.repeated import Repeats
from linmix.engine.criterion import Criterion
from linmix.engine.layout import Layout, Term
from linmix.engine.products import Products, cross_products
from linmix.engine.related import in_units_of_related
from linmix.engine.saturated import with_bounds
from linmix.engine.search import Optimum, optimum
from linmix.engine.visits import with_errors
from linmix.inference.refusals import check_bounded, check_counts, in_users_words
from linmix.inference.relatives import Known, with_relatives
from linmix.inference.structured import ErrorModel
from linmix.pickling import PicklesWithoutCache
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
class Problem(PicklesWithoutCache):
    """Use `dataclasses.replace` for the same model on other rows."""

    design: Design
    sigma: float | None = None  # the residual SD, if it is known
    residual: StructureCall | None = None
    variance: Design | None = None  # of that formula, on these rows or on more
    cov: Mapping[str, Known] = field(default_factory=dict)  # by the name of the factor
    weights_name: str | None = None

    def __post_init__(self) -> None:
        if self.cov:
            object.__setattr__(self, "design", with_relatives(self.design, self.cov))

    def __getstate__(self) -> dict[str, Any]:
        """A Dask frame's cross-products are kept, so that its fit can be loaded without reading the rows."""
        keep = not self.design.in_memory and "_products" in vars(self)
        return super().__getstate__() | ({"_products": self._products} if keep else {})

    @property
    def least_squares(self) -> bool:
        return not self.design.recipe.random and self.sigma is None and self.independent_errors

    @property
    def independent_errors(self) -> bool:
        """Whether R is the diagonal matrix that the weights give, with no parameters of its own."""
        return self.residual is None and self.variance is None

    @cached_property
    def error_model(self) -> ErrorModel | None:
        if self.independent_errors:
            return None
        return ErrorModel(self.design, self.residual, self.variance, centred=self.sigma is None)

    @property
    def repeats(self) -> Repeats | None:
        return None if self.error_model is None else self.error_model.repeats

    @property
    def groups(self) -> dict[str, tuple[Ints, pd.Index]]:
        """The rows' codes and the labels of each grouping factor, and of the groups of `residual=`, by name."""
        pairs = zip(self.design.recipe.factors, self.design.rows.codes, strict=True)
        found = {factor.name: (codes, factor.levels) for factor, codes in pairs}
        if (repeats := self.repeats) is not None:
            found.setdefault(repeats.group_name, (repeats.groups, repeats.group_cells.labels))
        return found

    @cached_property
    def layout(self) -> Layout:
        recipe = self.design.recipe
        terms = [Term(term.factor, _structure(term)) for term in recipe.random]
        coupled = frozenset() if self.error_model is None else self.error_model.coupled()
        related = {f: self.cov[at.name].among(at.levels) for f, at in enumerate(recipe.factors) if at.name in self.cov}
        return Layout([factor.size for factor in recipe.factors], terms, coupled, related)

    @cached_property
    def _products(self) -> Products:
        return cross_products(self.design, self.layout)

    @cached_property
    def _criterion(self) -> Criterion:
        with in_users_words(self.design, self.error_model):
            products = self._products
            check_counts(self.design, products.p, self.sigma is not None and self.independent_errors)
            if self.cov:
                products = in_units_of_related(products)
            scale = None if self.sigma is None else self.sigma**2
            if self.error_model is not None:
                return with_errors(products, scale, self.design.rows, self.error_model.errors)
            found = Criterion.of(products, True, scale)
            roomy = any(products.n <= k * m for k, m in zip(self.layout.widths, self.layout.levels, strict=True))
            return with_bounds(found, self.design.rows) if roomy and scale is None and self.design.in_memory else found

    def criterion(self, reml: bool) -> Criterion:
        """Least squares is always restricted: its tests use RSS/(n − p) whatever `reml` says."""
        return self._criterion if reml or self.least_squares else replace(self._criterion, reml=False)

    def optimum(self, reml: bool, progress: bool | None = False) -> Optimum:
        criterion = self.criterion(reml)
        with in_users_words(self.design, self.error_model), Progress(progress, "Fitting", "steps") as tick:
            found = optimum(criterion, self.design, tick)
        if self.error_model is not None:
            check_bounded(self.error_model, found)
        return found
