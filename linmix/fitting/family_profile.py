"""Profiles of a generalised fit's likelihood, over all its parameters x = (φ, θ). See docs/methods/profiles.md."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.generalised.quadrature import node_limits
from linmix.engine.objectives.laplace import LaplaceObjective
from linmix.engine.objectives.protocols import QuadraticModel, in_batches
from linmix.fitting.components import Component
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fit import Fit
from linmix.fitting.profile_targets import ComponentTarget, FunctionTarget, LinearTarget, checked, component_bounds
from linmix.fitting.variance_parameters import Variances
from linmix.optimize.laplace_search import FEW_LEVELS, NODES
from linmix.optimize.profile_bounds import Bounds, Target, profile_bounds
from linmix.optimize.starts import CHEAP_WORK

SETTLED_RISE = 0.01  # the change in a bound's rise of −2 log L, with more nodes, below which there are enough
TOLERANCE = 1e-6  # as a share of the cutoff
RANDOM_STARTS = 5  # for each bound of a small model with few levels


@dataclass(frozen=True, eq=False)
class FamilyProfile:
    """A bound is where −2 log L has risen by `cutoff`."""

    fit: Fit
    estimates: FamilyEstimates
    cutoff: float
    tick: Callable[[], object]

    def _objective(self, nodes: int) -> LaplaceObjective:
        """With working models of its own, so that a search leaves the fit as it was."""
        laplace = self.estimates.solution.objective.laplace
        return replace(laplace, working=laplace.working[np.arange(1)], nodes=np.array([nodes]))

    @cached_property
    def interior(self) -> Floats:
        """(1, P + C): a point near the optimum at which no variance is zero."""
        problem, solution = self.fit.problem, self.estimates.solution
        x, traces = solution.x.copy(), problem.layout.split_terms(solution.factorization.traces)
        for t, (structure, span) in enumerate(problem.parameters):
            levels = problem.layout.levels[problem.layout.terms[t].factor]
            floor = min(0.5 * levels**0.5 / max(traces[t][0].diagonal().max(), 1e-10), 0.1)  # a third of its error
            values, vectors = np.linalg.eigh(self.fit.batch.working_covs[t])
            if values.min() < floor:
                x[:, span] = structure.nearest((vectors * np.maximum(values, floor)[:, None]) @ vectors.mT)
        return x

    def of_coefficients(self) -> Floats:
        """A coefficient that runs off has no finite interval."""
        fit, model, x = self.fit, self.estimates.model, self.estimates.solution.x[0]
        L, finite = np.zeros((len(fit.names), len(x))), ~fit.params_run_off
        L[:, self.estimates.fixed_span] = fit.basis.to_params * model.gamma_unit
        bounds = np.tile([-np.inf, np.inf], (len(L), 1))
        if finite.any():
            target = LinearTarget(L[finite], x, np.linalg.norm(fit.params_root[finite], axis=1))
            bounds[finite] = target.bounds(self._search(target))
        return bounds

    def of_components(self) -> Floats:
        problem = self.fit.problem

        def search(rows: list[Component], lowest_sds: Floats) -> Floats:
            target = ComponentTarget(problem, self.interior[0], rows, lowest_sds)
            return target.bounds(self._search(target))

        return component_bounds(problem, search)

    def of_functions(self, functions: Callable[[Variances], Floats]) -> Floats:
        problem, count = self.fit.problem, self.fit.problem.parameters.count
        model = self._objective(1).quadratic_model(self.interior, np.arange(1))

        def at(x: Floats) -> Floats:
            return functions(Variances(problem, x[:, :count], np.ones(len(x))))

        def snap(x: Floats) -> Floats:
            return problem.parameters.snap(x[:, :count], 1e-2 * model.units[:, :count].repeat(len(x), 0))

        target = FunctionTarget(at, self.interior[0], model.error_axes()[1][0], snap)
        return target.bounds(self._search(target))

    def _search(self, target: Target) -> Bounds:
        """A large variance may need more nodes than the estimate did, so they are added until the bounds stand."""
        nodes, limit = int(self.estimates.nodes.max(initial=1)), max(node_limits(self.fit.layout), default=1)
        if len(starts := self._random_starts(target.count)) and nodes > 1:
            starts = self._bounds(target, 1, starts).x.reshape(2 * target.count, -1)  # without the cost of quadrature
        bounds = self._bounds(target, nodes, starts)
        for more in (each for each in NODES if nodes < each <= limit and self.estimates.model.call.quadrature is None):
            points = bounds.x.reshape(2 * target.count, -1)
            change = np.abs(self._rises(points, more) - self._rises(points, nodes)).max()
            if change < SETTLED_RISE or not bounds.converged.all():
                break
            nodes = more
            bounds = self._bounds(target, nodes, starts)
        return checked(bounds)

    def _random_starts(self, count: int) -> Floats:
        """(starts · 2 `count`, P + C). With few levels the region may have several locally extreme points."""
        layout, size, rng = self.fit.layout, self.fit.problem.parameters.count, np.random.default_rng(0)
        has_few_levels = any(m < FEW_LEVELS * k for k, m in zip(layout.widths, layout.observed, strict=True))
        is_wanted = has_few_levels and size > 1 and self._objective(1).work < CHEAP_WORK
        starts = self.interior.repeat(2 * count * RANDOM_STARTS * is_wanted, 0)
        starts[:, :size] = np.exp(rng.uniform(-2, 1, (len(starts), 1))) * rng.standard_normal((len(starts), size))
        return starts

    def _rises(self, points: Floats, nodes: int) -> Floats:
        objective, x = self._objective(nodes), np.vstack([self.estimates.solution.x, points])
        (values,) = in_batches(objective, lambda *at: [objective.at(*at).value], x, np.zeros(len(x), dtype=np.intp))
        return values[1:] - values[0]

    def _bounds(self, target: Target, nodes: int, starts: Floats) -> Bounds:
        objective = self._objective(nodes)
        minimum = objective.at(self.estimates.solution.x, np.arange(1)).value[0]

        def deviance(x: Floats, targets: Ints) -> QuadraticModel:
            model = objective.quadratic_model(x, np.zeros_like(targets))
            return model._replace(value=model.value - minimum)

        centres = self.interior.repeat(2 * target.count, 0)
        return profile_bounds(deviance, target, centres, starts, self.cutoff, TOLERANCE, self.tick)
