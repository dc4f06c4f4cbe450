"""A design with the rest of its model, ready to be fitted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.covariance.forms import term_structure
from linmix.covariance.parameters import CovarianceParameters
from linmix.covariance.residual import ResidualStructure
from linmix.design import Design, ModelSpec
from linmix.design.repeated_measures import RepeatedMeasures
from linmix.design.residual_options import ResidualArgument
from linmix.engine.basis import WorkingBasis
from linmix.engine.cross_products import CrossProducts, cross_products
from linmix.engine.layout import RandomLayout, StructuredTerm
from linmix.engine.random_matrix import RandomMatrix
from linmix.exceptions import InputError
from linmix.fitting.family_call import FamilyCall
from linmix.fitting.family_model import FamilyModel
from linmix.fitting.gaussian_model import GaussianModel
from linmix.fitting.known_covariance import KnownCovariance, level_covariances, with_unobserved_levels
from linmix.fitting.likelihood import Likelihood
from linmix.fitting.refusals import check_counts, in_users_words
from linmix.fitting.residual_model import ResidualModel
from linmix.fitting.residual_parameters import ResidualParameters
from linmix.pickling import PicklesWithoutCache


@dataclass(frozen=True, eq=False)
class Problem(PicklesWithoutCache):
    """Everything about a model that does not depend on its estimates. `dataclasses.replace` gives it other rows."""

    design: Design
    sigma: float | None = None  # the residual SD, if it is known
    residual: ResidualArgument | None = None
    variance: Design | None = None  # of that formula, on these rows or on more
    cov: Mapping[str, KnownCovariance] = field(default_factory=dict)  # by the name of the grouping factor
    weights_name: str | None = None
    solver: str | None = None  # "exact" or "iterative", if the choice is not automatic
    family: FamilyCall | None = None  # None is the Gaussian
    # Orthonormal rows (k, p) to whose span γ is confined, for a test. The coefficients then have no names.
    subspace: Floats | None = None

    def __post_init__(self) -> None:
        if self.cov:
            object.__setattr__(self, "design", with_unobserved_levels(self.design, self.cov))

    def __getstate__(self) -> dict[str, Any]:
        """A Dask frame's cross-products are kept, so that its fit can be loaded without reading the rows."""
        keep = not self.design.in_memory and "products" in vars(self)
        return super().__getstate__() | ({"products": self.products} if keep else {})

    @property
    def spec(self) -> ModelSpec:
        return self.design.spec

    @property
    def least_squares(self) -> bool:
        return not self.spec.random and self.estimates_sigma and self.residual_model is None

    @property
    def estimates_sigma(self) -> bool:
        return self.sigma is None and self.family is None

    @property
    def is_ordinal(self) -> bool:
        return self.family is not None and self.family.form.support == "categories"

    def need_gaussian(self, what: str, why: str = "It rests on normal residuals.") -> None:
        """Refuse, by its name, something that a generalised model cannot give."""
        if self.family is not None:
            raise InputError(f"{what} is for Gaussian models, and this one has {self.family.text}. {why}")

    @cached_property
    def gaussian_model(self) -> GaussianModel:
        self.need_gaussian("This")
        return GaussianModel(
            self.design,
            self.products,
            self.parameters,
            self.cov,
            self.sigma,
            self.residual_model,
            self.least_squares,
            self.solver,
        )

    @cached_property
    def family_model(self) -> FamilyModel | None:
        if self.family is None:
            return None
        return FamilyModel(self.design, self.family, self.products, self.parameters, self.cov)

    @property
    def likelihood(self) -> Likelihood:
        return self.family_model or self.gaussian_model

    @cached_property
    def residual_model(self) -> ResidualModel | None:
        """None where R is the diagonal matrix that the weights give, with no parameters of its own."""
        if self.residual is None and self.variance is None:
            return None
        return ResidualModel(self.design, self.residual, self.variance, centred=self.sigma is None)

    @cached_property
    def residual_structure(self) -> ResidualStructure:
        """The form of R for any model, which needs the rows at hand."""
        if self.residual_model is None:
            return ResidualStructure.independent(self.design.nobs, self.design.weights)
        return self.residual_model.structure

    @cached_property
    def residual_parameters(self) -> ResidualParameters | None:
        return None if self.residual_model is None else ResidualParameters(self.residual_model)

    @property
    def repeats(self) -> RepeatedMeasures | None:
        return None if self.residual_model is None else self.residual_model.repeats

    @property
    def groups(self) -> dict[str, tuple[Ints, pd.Index]]:
        """The rows' codes and the labels of each grouping factor, and of the groups of `residual=`, by name."""
        pairs = zip(self.spec.factors, self.design.rows.codes, strict=True)
        groups = {factor.name: (codes, factor.levels) for factor, codes in pairs}
        if (repeats := self.repeats) is not None:
            groups.setdefault(repeats.group_name, (repeats.groups, repeats.group_cells.labels))
        return groups

    @cached_property
    def layout(self) -> RandomLayout:
        terms = [
            StructuredTerm(t.factor, term_structure(t.structure, len(t.names), t.hom, t.rank)) for t in self.spec.random
        ]
        coupled = frozenset() if self.residual_model is None else self.residual_model.coupled_factors()
        return RandomLayout(
            [factor.size for factor in self.spec.factors], terms, coupled, level_covariances(self.design, self.cov)
        )

    @property
    def Z(self) -> RandomMatrix:
        """The random effects' model matrix on the rows used, in the user's own columns."""
        return RandomMatrix.of(self.layout, self.design.nobs, self.design.rows.codes, self.design.rows.Z)

    @cached_property
    def parameters(self) -> CovarianceParameters:
        residual = None if self.residual_model is None else self.residual_model.structure
        return CovarianceParameters([term.structure for term in self.layout.terms], residual)

    @cached_property
    def products(self) -> CrossProducts:
        with in_users_words(self.design, self.residual_model):
            products = cross_products(self.design, self.layout)
        check_counts(self.design, products.p, not self.estimates_sigma and self.residual_model is None)
        return products if self.subspace is None else products.within(self.subspace)

    @property
    def basis(self) -> WorkingBasis:
        """Well-conditioned columns for X and Z, for whatever would lose digits in the user's own."""
        return self.likelihood.basis

    @property
    def span(self) -> WorkingBasis:
        """The same with all of X's columns, among them an intercept whose place an ordinal model's thresholds take."""
        return self.products.basis

    @property
    def p(self) -> int:
        """The rank of X."""
        return self.products.p

    @property
    def log_weights(self) -> float:
        """The sum of the logs of the rows' weights."""
        return self.products.log_weights

    def level_crossproducts(self, factor: int) -> Floats:
        """(k, k, m): ZᵀWZ within each level of a grouping factor, in the working columns."""
        return self.products.ztz.diagonal[factor][0]

    @cached_property
    def names(self) -> list[str]:
        """Those of the columns of X that were kept."""
        return [self.spec.x_names[i] for i in self.basis.kept.tolist()]

    @cached_property
    def dropped(self) -> list[str]:
        """The names of the other columns, which are empty or collinear with earlier ones."""
        kept = set(self.span.kept.tolist())
        return [name for i, name in enumerate(self.spec.x_names) if i not in kept]
