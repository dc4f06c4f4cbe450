"""The REML or ML criterion of a linear mixed model, as a function of the covariance parameters φ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from linmix.arrays import Floats, Ints, Rows, Source
from linmix.covariance.parameters import CovarianceParameters
from linmix.engine.cross_products import CrossProducts, FixedResponseBlock
from linmix.engine.objectives.protocols import QuadraticModel, in_batches
from linmix.engine.objectives.term_derivatives import complete_terms, term_gradients
from linmix.engine.pls import PLSSolution, WeightedProducts
from linmix.engine.responses import block_near, block_of


class Weighting(Protocol):
    """How the residuals' covariance R enters the cross-products: `KnownWeights`, `ResidualRows` or `PatternSums`."""

    @property
    def memory(self) -> int:
        """As in `Objective`, for this part and the solver's."""

    @property
    def work(self) -> float: ...

    @property
    def general(self) -> Weighting:
        """The same weighting without shortcuts, which can also work from a nearby fit."""

    def at(self, block: FixedResponseBlock, psi: Floats, members: Ints | slice) -> WeightedProducts:
        """At ψ, for the `members` of the responses whose `block` under the weights alone is given."""

    def level_blocks(self, psi: Floats) -> list[Floats]:
        """Per grouping factor, (B or 1, k, k, m): each level's own block of ZᵀR⁻¹Z."""

    @property
    def residuals(self) -> Floats:
        """(responses, n): the least-squares residuals in the data's order, or none if the rows are not kept."""

    def with_responses(self, block: FixedResponseBlock, responses: Floats) -> Weighting:
        """For other `responses` (B, n), whose `block` is given."""

    def noise(self, products: CrossProducts, source: Source, count: int) -> tuple[FixedResponseBlock, Weighting]:
        """The block and the weighting of `count` responses that are pure noise."""


@dataclass(frozen=True)
class GaussianObjective:
    """A `FittedObjective`, with β and any unknown σ² profiled out."""

    products: CrossProducts  # under the weights alone, which fix the working basis and give the starts
    parameters: CovarianceParameters
    weighting: Weighting
    reml: bool
    known_scale: float | None = None  # σ², if it is not estimated
    ceilings: Floats | None = None  # (P,): the sizes of the parameters at which σ counts as zero, if there are any

    @property
    def nobs(self) -> int:
        return self.products.n

    @cached_property
    def memory(self) -> int:
        columns = self.products.p + 1
        return self.weighting.memory + (columns + self.parameters.count) * self.products.layout.size + columns * columns

    @cached_property
    def work(self) -> float:
        return self.weighting.work + (100 + 4 * (self.products.p + 1)) * self.memory

    def with_block(self, block: FixedResponseBlock, weighting: Weighting) -> GaussianObjective:
        """The same model for the responses whose cross-products and weighting are given."""
        weighting = weighting if block.nearby is None else weighting.general
        return replace(self, products=replace(self.products, block=block), weighting=weighting)

    def checkpoint(self, members: Ints) -> FixedResponseBlock | None:
        """For a tiny σ, the cross-products that were formed near the optimum."""
        return self.products.block if self.products.block.nearby else None

    def with_responses(self, rows: Rows, responses: Floats) -> GaussianObjective:
        """The same model for a batch of `responses` (B, n) on all its rows, less any offset."""
        block = block_of(self.products, rows, responses)
        return self.with_block(block, self.weighting.with_responses(block, responses))

    def with_noise(self, source: Source, count: int) -> GaussianObjective:
        """The same model for responses that are pure noise."""
        return self.with_block(*self.weighting.noise(self.products, source, count))

    def near(self, phi: Floats, source: Source) -> GaussianObjective:
        """The same objective of one response, read from the rows again so as to keep its digits near φ (1, P)."""
        solution = replace(self, weighting=self.weighting.general).at(phi)
        return self.with_block(block_near(self.products, source, solution.sweep[0], solution.U[0]), self.weighting)

    def at(self, phi: Floats, members: Ints | slice = slice(None), scale: Floats | None = None) -> PLSSolution:
        """The solution at φ, and at σ² = `scale` if that is not to be profiled out."""
        return self.at_covariances(
            self.parameters.term_covs(phi), phi[:, self.parameters.residual_span], members, scale
        )

    def at_covariances(
        self, covs: Sequence[Floats], psi: Floats, members: Ints | slice = slice(None), scale: Floats | None = None
    ) -> PLSSolution:
        """As `at`, for any covariances of the terms, (B, k, k), which need not have their structure."""
        if scale is None and self.known_scale is not None:
            scale = np.array([self.known_scale])
        weighted = self.weighting.at(self.products.block, psi, members)
        return PLSSolution.solve(self.products, weighted, self.products.layout.join(covs), self.reml, scale)

    def gradient(self, phi: Floats, solution: PLSSolution) -> Floats:
        """(B, P): the gradient at φ, whose solution is given."""
        return _gradient(self.parameters.jacobians(phi), solution.gradient_wrt_cov(), solution)

    def quadratic_model(self, phi: Floats, members: Ints) -> QuadraticModel:
        def evaluate(phi: Floats, members: Ints) -> QuadraticModel:
            return self.model_at(phi, self.at(phi, members))

        return QuadraticModel(*in_batches(self, evaluate, phi, members))

    def model_at(self, phi: Floats, solution: PLSSolution) -> QuadraticModel:
        """The quadratic model at φ, whose solution is given. Its Hessian is the information plus φ's own curvature."""
        layout, parameters = self.products.layout, self.parameters
        jacobians, by_cov = parameters.jacobians(phi), solution.gradient_wrt_cov()
        gradient = _gradient(jacobians, by_cov, solution)
        information, with_scale = solution.weighted.information(solution, jacobians)
        if solution.is_profiled:
            information -= with_scale[:, :, None] * with_scale[:, None] / solution.df
        hessian, units = information.copy(), np.empty(phi.shape)
        model = QuadraticModel(solution.value, gradient, hessian, units, information, solution.value_error)
        complete_terms(model, layout, parameters, phi, by_cov, solution.factorization.traces)
        if (residual := parameters.residual) is not None:
            span = parameters.residual_span
            units[:, span], own = residual.units(phi[:, span]), np.arange(parameters.count)[span]
            hessian[:, own, own] += residual.curvature(phi[:, span], gradient[:, span])
        return model


def _gradient(jacobians: Sequence[Floats], by_cov: Sequence[Floats], solution: PLSSolution) -> Floats:
    return np.concatenate([*term_gradients(jacobians, by_cov), solution.weighted.gradient(solution)], axis=1)
