"""−2 log-likelihood of a generalised model by Laplace's approximation, with any quadrature, and its exact gradient.

The parameters are x = (φ, θ): those of the random terms, and the coefficients of `FamilyRows`. Rows have the score
s = ∂ℓ/∂η and the weight w = −∂²ℓ/∂η², and K = (G⁻¹ + ZᵀWZ)⁻¹. See docs/methods/generalised.md.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.covariance.parameters import CovarianceParameters
from linmix.engine.generalised.mode import WorkingModels, find_mode
from linmix.engine.generalised.quadrature import correct
from linmix.engine.generalised.rows import FamilyRows
from linmix.engine.layout import RandomLayout
from linmix.engine.objectives.protocols import QuadraticModel, in_batches
from linmix.engine.objectives.term_derivatives import changes_times, complete_terms, term_gradients

DIFFERENCE_STEP = 1e-4  # in standard errors
EXACT = 1e-13  # what may be left to gain at a mode whose gradient is to be differenced
LOOSE = 1e-11  # and for each row of a large model, at one that only guides the search


@dataclass(frozen=True, eq=False)
class LaplaceObjective:
    """An `Objective` of x. `quadratic_model` keeps its `working` models up to date, and nothing else changes them."""

    rows: FamilyRows
    parameters: CovarianceParameters
    working: WorkingModels  # where the searches for the mode start
    nodes: Ints  # (responses,): of the quadrature, along each axis; one is Laplace's approximation

    @property
    def layout(self) -> RandomLayout:
        return self.rows.products.layout

    @property
    def nobs(self) -> int:
        return self.rows.size

    @cached_property
    def memory(self) -> int:
        rows, columns = self.rows, self.rows.count + self.parameters.count
        return rows.products.unweighted.memory + (10 + 3 * len(rows.extras)) * rows.size + columns * self.layout.size

    @cached_property
    def work(self) -> float:
        return 2 * self.rows.products.unweighted.work + 1000 * (self.memory - self.rows.products.unweighted.memory)

    def at(self, x: Floats, members: Ints, tolerance: float = EXACT) -> LaplacePoint:
        return LaplacePoint(self, x, members, tolerance)

    def quadratic_model(self, phi: Floats, members: Ints, tolerance: float | None = None) -> QuadraticModel:
        def evaluate(x: Floats, members: Ints) -> QuadraticModel:
            point = self.at(x, members, tolerance or LOOSE * (self.nobs if self.nobs > 10_000 else 10))
            self.working.update(members, point.working_models())
            return point.quadratic_model

        return QuadraticModel(*in_batches(self, evaluate, phi, members))

    def newton_model(self, x: Floats, members: Ints) -> QuadraticModel:
        """The same with the Hessian itself, which costs an evaluation for each parameter."""
        model = self.quadratic_model(x, members, EXACT)
        return model._replace(hessian=self.hessian(x, members, model))

    def hessian(self, x: Floats, members: Ints, model: QuadraticModel) -> Floats:
        """By differences of the gradient, along the axes of the `model`, where it is near 2I."""
        count, size = x.shape
        if not size:
            return model.hessian
        units = np.nan_to_num(model.units[:, None], nan=1)
        curvatures, vectors = np.linalg.eigh(np.nan_to_num(model.hessian * units * units.mT))
        lengths = np.sqrt(2 / np.maximum(curvatures, 2))[..., None]
        points = (x[:, None] + DIFFERENCE_STEP * vectors.mT * lengths * units).reshape(-1, size)
        (gradients,) = in_batches(self, lambda *at: [self.at(*at).gradient], points, members.repeat(size))
        differences = (gradients.reshape(count, size, size) - model.gradient[:, None]) / DIFFERENCE_STEP
        on_axes = differences * units @ vectors * lengths.mT
        inverse = vectors / lengths.mT / units.mT
        return inverse @ (on_axes + on_axes.mT) @ inverse.mT / 2


class LaplacePoint:
    """The criterion's `value` (B,) and `gradient` at a batch of x, and on demand a stand-in for its Hessian."""

    def __init__(self, objective: LaplaceObjective, x: Floats, members: Ints, tolerance: float) -> None:
        rows, layout, parameters = objective.rows, objective.layout, objective.parameters
        self.objective, self.x, self.members, self.theta = objective, x, members, x[:, parameters.count :]
        products, covs = rows.products, layout.join(parameters.term_covs(x))
        self.densities = densities = rows.at(self.theta, members)
        self.mode = mode = find_mode(densities, self.theta, covs, objective.working[members], tolerance)
        self._by_extras = by_extras = densities.by_extras(mode.eta)

        # What is added to the penalised deviance, and its derivatives while the mode stands still.
        factorization = mode.factorization
        self.variances = products.variances(factorization)
        added, by_cov, by_weight = factorization.logdet, factorization.traces, self.variances
        by_eta, direct = -by_weight * mode.third, [-2 * each[0] for each in by_extras]
        if (nodes := objective.nodes[members]).max() > 1:
            correction = correct(densities, mode, by_extras, covs, nodes)
            added, by_weight = added + correction.value, by_weight + correction.by_weight
            by_eta = correction.by_eta - by_weight * mode.third
            by_cov = [own + more for own, more in zip(by_cov, correction.by_cov, strict=True)]
            direct = [own + more for own, more in zip(direct, correction.by_extras, strict=True)]

        # One solve carries those through the mode, whatever the parameter that moves it.
        v, c = (each[:, 0] for each in factorization.solve(products.project(by_eta)[:, None]))
        moved = products.times(v - 2 * mode.step)
        self.value = mode.penalised + added + np.vecdot(v, mode.residual) - 2 * densities.constant[0].sum(1)
        for f, level_cov in enumerate(layout.level_covs):
            a, other = (level_cov.root_project(layout.part(each, f)) for each in (mode.a, c - mode.a))
            by_cov = [*by_cov[:f], by_cov[f] + (a @ other.mT + other @ a.mT) / 2, *by_cov[f + 1 :]]
        self._by_cov, self._jacobians = layout.split_terms(by_cov), parameters.jacobians(x)
        by_theta = np.empty(self.theta.shape)
        by_theta[:, rows.fixed.span] = rows.fixed.project(by_eta - 2 * mode.score - mode.weight * moved)
        for extra, own, (_, of_score, of_curvature) in zip(rows.extras, direct, by_extras, strict=True):
            by_theta[:, extra.span] = extra.project(own - by_weight * of_curvature + moved * of_score)
        self._by_weight, self._moved = by_weight, moved
        self.gradient = np.hstack([*term_gradients(self._jacobians, self._by_cov), by_theta])

    @cached_property
    def _row_products(self) -> tuple[Floats, Floats, Floats]:
        """With the mode held: −Σ ∂²ℓ/∂θ², (B, C, C); −Zᵀ ∂s/∂θ, (B, C, q); and roughly ∂² logdet/∂θ² for the extras.

        Where a dispersion nears its bound, that last all but cancels the first.
        """
        rows, mode, count = self.objective.rows, self.mode, len(self.x)
        gram, of_logdet = np.zeros((2, count, rows.count, rows.count))
        cross = np.empty((count, rows.count, mode.b.shape[1]))
        for predictor, weight in zip(rows.predictors, [mode.weight, *(-e[1] for e in self._by_extras)], strict=True):
            cross[:, predictor.span], block = rows.cross_products(predictor, weight)
            gram[:, predictor.span, rows.fixed.span], gram[:, rows.fixed.span, predictor.span] = block, block.mT
        for k, extra in enumerate(rows.extras):
            twice = self.densities.by_extras_twice(mode.eta, self._by_extras, k)
            for other, each in zip(rows.extras, twice, strict=True):
                gram[:, extra.span, other.span] = -other.project(each[0][:, None] * extra.columns)
            change = np.abs(self._by_extras[k][2])
            squared = 2 * change * change / (np.abs(mode.weight) + change + 1e-300)  # near (∂w)²/w, and bounded
            own = self._moved * twice[k][1] - self._by_weight * (twice[k][2] + squared)
            of_logdet[:, extra.span, extra.span] = extra.project(own[:, None] * extra.columns)
        return (gram + gram.mT) / 2, cross, of_logdet

    def working_models(self) -> WorkingModels:
        mode, products, cross = self.mode, self.objective.rows.products, self._row_products[1]
        random = mode.eta - self.objective.rows.fixed.at(self.theta)
        response = products.project(mode.weight * random + mode.score) + (self.theta[:, None] @ cross)[:, 0]
        return WorkingModels(response, cross, mode.solver.ztz, self.value, mode.solver)

    @cached_property
    def _solved(self) -> tuple[Floats, Floats]:
        return self.mode.factorization.solve(self._row_products[1])

    @property
    def mode_slopes(self) -> Floats:
        """(B, C, q): how far the mode falls as each coefficient rises."""
        return self._solved[0]

    @cached_property
    def coefficient_information(self) -> Floats:
        """(B, C, C): half the Hessian by θ of the penalised deviance at the mode. For the fixed effects, XᵀH⁻¹X."""
        gram, cross, _ = self._row_products
        return gram - self.mode_slopes @ cross.mT

    @cached_property
    @np.errstate(all="ignore")
    def quadratic_model(self) -> QuadraticModel:
        """Its Hessian is the information of the working linear mixed model, with the average information for φ."""
        objective, mode, size = self.objective, self.mode, self.objective.parameters.count
        information, own = np.empty((*self.x.shape, self.x.shape[1])), self.coefficient_information
        variates = changes_times(objective.layout, self._jacobians, mode.a)
        between = variates @ self._solved[1].mT
        information[:, size:, size:], information[:, :size, size:] = 2 * own, 2 * between
        information[:, size:, :size] = 2 * between.mT
        # With this last part, what is left for φ once the fixed effects are profiled out is as in a linear model.
        fixed = objective.rows.fixed.span
        on_fixed, ridge = between[..., fixed], 1e-8 * np.eye(fixed.stop - fixed.start)
        explained = on_fixed @ np.linalg.solve(np.nan_to_num(own[:, fixed, fixed]) + ridge, on_fixed.mT)
        information[:, :size, :size] = variates @ mode.factorization.project(variates).mT + explained
        units = np.empty(self.x.shape)
        for predictor in objective.rows.predictors:
            # A step in proportion to the coefficients lets those that a separation drives off get there soon.
            length = np.linalg.norm(self.theta[:, predictor.span], axis=1, keepdims=True)
            units[:, size:][:, predictor.span] = np.hypot(1, length / 4)
        model = QuadraticModel(self.value, self.gradient, information.copy(), units, information, np.zeros(len(units)))
        model.hessian[:, size:, size:] += self._row_products[2]
        complete_terms(model, objective.layout, objective.parameters, self.x, self._by_cov, mode.factorization.traces)
        return model
