"""The likelihood of a generalised model, from the user's columns to the engine's rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from linmix.arrays import Floats, Ints, Rows, Sum, probe_stream
from linmix.covariance.parameters import CovarianceParameters
from linmix.design import Design, ModelSpec
from linmix.design.model_frame import check_room
from linmix.engine.basis import WorkingBasis
from linmix.engine.cross_products import CrossProducts, cross_products
from linmix.engine.generalised.products import RowProducts
from linmix.engine.generalised.quadrature import node_limits
from linmix.engine.generalised.rows import FamilyRows, LinearPredictor
from linmix.engine.layout import RandomLayout
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.engine.objectives.known_weights import KnownWeights
from linmix.engine.objectives.laplace import LaplaceObjective
from linmix.engine.objectives.profiled_laplace import LaplaceOptimum, ProfiledLaplace
from linmix.engine.solvers import choose_solver
from linmix.exceptions import InputError
from linmix.families.protocols import Family
from linmix.families.zero_inflation import ZeroInflated
from linmix.fitting.family_call import FamilyCall
from linmix.fitting.family_response import FamilyResponse
from linmix.fitting.known_covariance import KnownCovariance
from linmix.fitting.likelihood import Estimates
from linmix.fitting.refusals import in_users_words
from linmix.optimize.identifiability import FlatDirections, flat_directions, informs_all
from linmix.optimize.laplace_search import LaplaceSearch
from linmix.optimize.multistart import Tick

MAX_EXTRA_COLUMNS = 500  # of dispersion= or zero_inflation=


class ExtraModel(NamedTuple):
    """How one of the family's extras depends on the rows."""

    part: str  # as in `Family.extras`
    spec: ModelSpec | None  # of its formula; None where all rows share one value
    to_user: Floats  # (columns of its formula, c): from its working coefficients to the user's
    kept: Ints  # (c,): the columns that the earlier ones do not explain
    predictor: LinearPredictor


class _HeldRows(NamedTuple):
    """A `Source`."""

    rows: Rows

    def fold(self, summarise: Callable[[Iterable[Rows]], Sum]) -> Sum:
        return summarise([self.rows])


@dataclass(frozen=True, eq=False)
class FamilyModel:
    """A `Likelihood`. The `products` are those of a linear model, which give the working basis and check the design."""

    design: Design
    call: FamilyCall
    products: CrossProducts
    parameters: CovarianceParameters
    cov: Mapping[str, KnownCovariance]

    @cached_property
    def response(self) -> FamilyResponse:
        return FamilyResponse(self.design, self.call)

    @property
    def has_thresholds(self) -> bool:
        return self.call.form.support == "categories"

    @cached_property
    def family(self) -> Family:
        family = self.call.form.build(self.call.link, *([len(self.response.categories)] if self.has_thresholds else []))
        return ZeroInflated(family) if "zero_inflation" in self.call.formulas else family

    @cached_property
    def basis(self) -> WorkingBasis:
        """An intercept whose place the thresholds take is one of γ, but it is reported as zero."""
        basis = self.products.basis
        if not self.has_thresholds:
            return basis
        if not self.design.spec.bound_formula.formula.fixed.intercept:
            raise InputError(
                f"Under {self.call.text} the thresholds take the place of the intercept, so it cannot be removed. "
                "Leave out the 0 or the -1."
            )
        fixed = basis.fixed * (np.arange(len(basis.fixed)) > 0)[:, None]
        return replace(basis, kept=basis.kept[1:], fixed=fixed, constant=0 * basis.constant)

    @property
    def gamma_unit(self) -> float:
        """The length of a column of ones under the weights, and so of each working column of X."""
        return float(self.design.nobs if self.design.weights is None else self.design.weights.sum()) ** 0.5

    @property
    def laplace_factors(self) -> list[int]:
        """The grouping factors whose effects quadrature cannot integrate."""
        return [f for f, limit in enumerate(node_limits(self.products.layout)) if limit == 1]

    def _extra_model(self, part: str) -> ExtraModel:
        if (design := self.call.designs.get(part)) is None:
            one = np.ones((1, 1))
            return ExtraModel(part, None, one, np.zeros(1, dtype=np.intp), LinearPredictor(one, slice(0)))
        if (width := len(design.spec.x_names)) > MAX_EXTRA_COLUMNS:
            raise InputError(
                f"{part}= has {width:,} columns, and the limit is {MAX_EXTRA_COLUMNS}. Is a number in it read as text?"
            )
        new = design.as_new if design.nobs == self.design.nobs else design.spec.apply(self.design.frame)
        with in_users_words(design):
            basis = cross_products(_HeldRows(new.rows), RandomLayout([], [])).basis
        to_user = basis.fixed * self.design.nobs**0.5
        predictor = LinearPredictor(_dense_columns(new.rows, to_user), slice(0), new.offset)
        return ExtraModel(part, design.spec, to_user, basis.kept, predictor)

    @cached_property
    def extras(self) -> list[ExtraModel]:
        """In θ, a dispersion stands before the fixed effects, and the other extras after them."""
        models = [self._extra_model(part) for part in self.family.extras]
        ends = accumulate(len(each.kept) for each in models)
        stops = [end + self.products.p * (each.part != "dispersion") for each, end in zip(models, ends, strict=True)]
        return [
            each._replace(predictor=replace(each.predictor, span=slice(stop - len(each.kept), stop)))
            for each, stop in zip(models, stops, strict=True)
        ]

    @property
    def extra_count(self) -> int:
        return sum(len(each.kept) for each in self.extras)

    @cached_property
    def rows(self) -> FamilyRows:
        """With the design's own response."""
        design, basis, response = self.design, self.products.basis, self.response
        first = sum(len(each.kept) for each in self.extras if each.part == "dispersion")
        columns = _dense_columns(design.rows, basis.fixed * self.gamma_unit)
        fixed = LinearPredictor(columns, slice(first, first + self.products.p), design.offset)
        outcomes, extras = response.outcomes(design.response[None]), [each.predictor for each in self.extras]
        with in_users_words(design, cov=self.cov):
            return FamilyRows(self.family, outcomes, response.weights, fixed, extras, RowProducts(basis.Z(design.rows)))

    def _with_responses(self, responses: Floats | None) -> FamilyRows:
        return self.rows if responses is None else replace(self.rows, outcomes=self.response.outcomes(responses))

    def _check_terms(self) -> None:
        design, layout = self.design, self.products.layout
        for term in design.spec.random:
            factor = design.spec.factors[term.factor]
            if factor.size == design.nobs and term.factor not in layout.related and self.response.is_one_draw:
                raise InputError(
                    f"{term.text} has no variance to estimate: {factor.name} has one row per level, and a single "
                    "yes/no or ordinal response cannot show that its row differs from others. Remove the term."
                )

    def _flat_directions(self) -> FlatDirections:
        """They depend on the design alone, so a linear model with a known σ has the same."""
        products = self.products
        weighting = KnownWeights(choose_solver(products.layout, products.ztz), products.log_weights)
        return flat_directions(GaussianObjective(products, self.parameters, weighting, True, 1.0), self.design)

    def fit(self, reml: bool, tick: Tick) -> Estimates:
        self.response.check()
        self._check_terms()
        with in_users_words(self.design, cov=self.cov):
            search = LaplaceSearch(self.rows, self.parameters, tick)
            is_proven = not self.parameters.count or informs_all(search.model_of_terms(), self.design.nobs)[0]
            estimates = self._estimates(search, FlatDirections() if is_proven else self._flat_directions())
        if not np.isfinite(search.latest[0]):
            raise InputError(
                f"The likelihood under {self.call.text} could not be evaluated near any estimates. Check the units of "
                "any offset, which is on the scale of the link, as in offset(log(exposure))."
            )
        return estimates

    def fit_batch(self, reml: bool, responses: Floats | None, flat: FlatDirections) -> Estimates:
        responses = self.design.response[None] if responses is None else responses
        valid = self.response.is_like_own(responses)  # the others go through the batch as the design's own response
        rows = self._with_responses(np.where(valid[:, None], responses, self.design.response))
        estimates = self._estimates(LaplaceSearch(rows, self.parameters, lambda: None), flat)
        return estimates._replace(is_settled=estimates.converged & valid)

    def _estimates(self, search: LaplaceSearch, flat: FlatDirections) -> Estimates:
        optimum, converged = search.run(self.call.quadrature)
        objective = ProfiledLaplace(
            search.objective, optimum, self.basis, self.gamma_unit, [search.last] if search.last else []
        )
        phi, no = optimum.x[:, : objective.size], np.zeros(len(converged), dtype=bool)
        return Estimates(objective, phi, converged, converged, no, flat, None)

    def resume(self, reml: bool, responses: Floats | None, checkpoint: LaplaceOptimum) -> ProfiledLaplace:
        laplace = LaplaceObjective(
            self._with_responses(responses), self.parameters, checkpoint.working, checkpoint.nodes
        )
        return ProfiledLaplace(laplace, checkpoint, self.basis, self.gamma_unit)

    def noise(self) -> Floats:
        """An ordinal response keeps the categories of the design's own, in another order."""
        rng = probe_stream()
        if self.has_thresholds:
            return rng.permutation(self.design.response)[None]
        eta = np.zeros((3, self.design.nobs))
        drawn = self.family.draw(rng, eta, [eta[:, :1]] * len(self.family.extras), self.response.trials)
        return self.response.responses(drawn)


def _dense_columns(rows: Rows, change: Floats) -> Floats:
    """(c, n): the columns of X @ change."""
    check_room(len(rows.y), 3 * change.shape[1])
    return change.T @ rows.X.dense if rows.X.wide is None else np.ascontiguousarray((rows.X @ change).T)
