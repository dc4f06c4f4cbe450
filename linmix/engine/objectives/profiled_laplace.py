"""A generalised model at and near its optimum, in the form that inference reads of a linear one.

Here φ holds the variance parameters: those of the random terms, and the coefficients of any dispersion. The other
coefficients, the *locations*, follow φ along the likelihood's ridge, to first order.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.covariance.parameters import CovarianceParameters
from linmix.engine.basis import WorkingBasis
from linmix.engine.generalised.mode import WorkingModels
from linmix.engine.generalised.runaway import runaway_directions
from linmix.engine.objectives.laplace import LaplaceObjective, LaplacePoint
from linmix.engine.objectives.protocols import QuadraticModel, in_batches
from linmix.engine.solvers.protocols import Factorization
from linmix.engine.ztz import ZtZ
from linmix.linalg.core_space import WHOLE_SPACE, CoreSpace
from linmix.linalg.dense import inverse_root
from linmix.linalg.roots import sampling_root
from linmix.linalg.threads import one_thread

RUNAWAY_VARIANCE = 1e8  # stands for an infinite one, wherever a coefficient that runs off is not set apart


class LaplaceOptimum(NamedTuple):
    """What the search leaves of each response, from which all else is computed again."""

    x: Floats  # (responses, P + C)
    nodes: Ints  # (responses,)
    has_enough_nodes: Flags  # (responses,): False where the estimates did not settle as more were added
    working: WorkingModels


class Curvature(NamedTuple):
    """What the Hessian at the optimum gives. L is the number of locations."""

    cov: Floats  # (B, P + C, P + C): that of x, with the directions that run off held still
    ridge: Floats  # (B, length of φ, L): how the locations follow φ
    excess: Floats  # (B, L, L): their covariance, less that of the working linear model
    runaway: Floats  # (B, C, C): as in `LaplaceSolution`


@dataclass(frozen=True, eq=False)
class ProfiledLaplace:
    """An `Objective` of φ, which is exact at the `optimum` and right to second order about it."""

    laplace: LaplaceObjective
    optimum: LaplaceOptimum
    basis: WorkingBasis
    gamma_unit: float  # γ over the fixed effects' part of θ
    known: list[LaplacePoint] = field(default_factory=list)  # the last that was evaluated at some responses' optima
    _curvatures: dict[int, tuple[Floats, ...]] = field(default_factory=dict)  # by response, as they are needed
    reml = False

    @property
    def parameters(self) -> CovarianceParameters:
        return self.laplace.parameters

    @property
    def nobs(self) -> int:
        return self.laplace.nobs

    @property
    def memory(self) -> int:
        return self.laplace.memory

    @property
    def work(self) -> float:
        return self.laplace.work

    @property
    def size(self) -> int:
        """The length of φ."""
        return self.parameters.count + self.laplace.rows.first_location

    def checkpoint(self, members: Ints) -> LaplaceOptimum:
        x, nodes, has_enough_nodes, working = self.optimum
        return LaplaceOptimum(x[members], nodes[members], has_enough_nodes[members], working[members])

    def at(self, phi: Floats, members: Ints) -> LaplaceSolution:
        x = self.optimum.x[members]
        if (change := phi - x[:, : self.size]).any():
            x = np.hstack([phi, x[:, self.size :] + (change[:, None] @ self.curvature(members).ridge)[:, 0]])
        return LaplaceSolution(self, x, members)

    def point(self, x: Floats, members: Ints) -> LaplacePoint:
        for known in self.known:
            if np.array_equal(known.members, members) and np.array_equal(known.x, x):
                return known
        point = self.laplace.at(x, members)
        if np.array_equal(x, self.optimum.x[members]):
            self.known[:] = [point]
        return point

    def gradient(self, phi: Floats, solution: LaplaceSolution) -> Floats:
        return (self._along_ridge(solution.members) @ solution.point.gradient[..., None])[..., 0]

    def model_at(self, phi: Floats, solution: LaplaceSolution) -> QuadraticModel:
        model, along = solution.point.quadratic_model, self._along_ridge(solution.members)
        hessian, information = along @ model.hessian @ along.mT, along @ model.information @ along.mT
        return QuadraticModel(
            model.value, self.gradient(phi, solution), hessian, model.units[:, : self.size], information, model.error
        )

    def quadratic_model(self, phi: Floats, members: Ints) -> QuadraticModel:
        return self.model_at(phi, self.at(phi, members))

    def _along_ridge(self, members: Ints) -> Floats:
        """(B, length of φ, P + C): ∂x/∂φ."""
        identity = np.broadcast_to(np.eye(self.size), (len(members), self.size, self.size))
        return np.concatenate([identity, self.curvature(members).ridge], axis=2)

    def curvature(self, members: Ints) -> Curvature:
        if len(new := np.setdiff1d(members, list(self._curvatures))):
            arrays = in_batches(self, self._curvature, self.optimum.x[new], new)
            self._curvatures.update(zip(new.tolist(), zip(*arrays, strict=True), strict=True))
        return Curvature(*map(np.array, zip(*(self._curvatures[i] for i in members.tolist()), strict=True)))

    @np.errstate(all="ignore")
    def _curvature(self, x: Floats, members: Ints) -> Curvature:
        solution, size, first = LaplaceSolution(self, x, members), self.size, self.parameters.count
        model, held = solution.point.quadratic_model, np.zeros((*x.shape, x.shape[1]))
        held[:, first:, first:] = solution.runaway
        hessian = _holding(self.laplace.hessian(x, members, model), held)
        root = inverse_root(hessian[:, size:, size:].copy())
        ridge = -hessian[:, :size, size:] @ root.mT @ root
        profiled, units = hessian[:, :size, :size] + ridge @ hessian[:, size:, :size], model.units[:, None, :size]
        moves = sampling_root(profiled * units * units.mT) * units
        moves = np.concatenate([moves, moves @ ridge], axis=2)
        cov = moves.mT @ moves
        cov[:, size:, size:] += 2 * root.mT @ root
        return Curvature(cov, ridge, cov[:, size:, size:] - solution.working_cov, solution.runaway)


def _holding(matrix: Floats, held: Floats) -> Floats:
    """A Hessian in which the directions of the projector `held` are cut off from the others."""
    rest = np.eye(held.shape[1]) - held
    return rest @ matrix @ rest + held


@dataclass(frozen=True, eq=False)
class LaplaceSolution:
    """A `Solution`, of which each part is computed when it is first read. The random effects are their modes."""

    objective: ProfiledLaplace
    x: Floats
    members: Ints

    @cached_property
    @one_thread()
    @np.errstate(all="ignore")
    def point(self) -> LaplacePoint:
        return self.objective.point(self.x, self.members)

    @property
    def basis(self) -> WorkingBasis:
        return self.objective.basis

    @property
    def value(self) -> Floats:
        return self.point.value

    @property
    def scale(self) -> Floats:
        return np.ones(len(self.x))

    @property
    def level(self) -> Floats:
        return np.zeros(len(self.x))

    @property
    def cancellation(self) -> Floats:
        return np.ones(len(self.x))

    @property
    def theta(self) -> Floats:
        """(B, C): the coefficients of all the linear predictors."""
        return self.x[:, self.objective.parameters.count :]

    @property
    def _fixed(self) -> slice:
        return self.objective.laplace.rows.fixed.span

    @property
    def gamma(self) -> Floats:
        return self.theta[:, self._fixed] * self.objective.gamma_unit

    @property
    def b(self) -> Floats:
        return self.point.mode.b

    @property
    def core(self) -> CoreSpace:
        return WHOLE_SPACE

    @property
    def blup_slopes(self) -> Floats:
        return self.point.mode_slopes[:, self._fixed] / self.objective.gamma_unit

    @property
    def factorization(self) -> Factorization:
        return self.point.mode.factorization

    @property
    def ztz(self) -> ZtZ:
        return self.point.mode.solver.ztz

    @cached_property
    def runaway(self) -> Floats:
        """(B, C, C): the projector onto the directions of θ that run off, judged at the optimum."""
        objective, first = self.objective, self.objective.parameters.count
        if not np.array_equal(self.x, objective.optimum.x[self.members]):
            return objective.curvature(self.members).runaway
        hessian = self.point.quadratic_model.hessian[:, first:, first:]
        return runaway_directions(objective.laplace.rows, self.point.mode, self.point.variances, hessian)

    @property
    def runaway_gamma(self) -> Floats:
        return self.runaway[:, :, self._fixed]

    @property
    def working_cov(self) -> Floats:
        """(B, L, L): the locations' covariance in the working linear model, at given variances."""
        own = slice(self._fixed.start, None)
        information = _holding(self.point.coefficient_information, self.runaway)[:, own, own]
        return np.linalg.pinv(np.nan_to_num(information), hermitian=True)

    @property
    def theta_cov(self) -> Floats:
        """(B, C, C): the covariance of θ at the optimum, with the directions that run off held still."""
        first = self.objective.parameters.count
        return self.objective.curvature(self.members).cov[:, first:, first:]

    @cached_property
    def cov_root(self) -> Floats:
        """At the optimum it is from the observed information of all parameters. It moves as the working model's."""
        p = self._fixed.stop - self._fixed.start
        cov = (self.objective.curvature(self.members).excess + self.working_cov)[:, :p, :p]
        root = (cov @ inverse_root(cov.copy()).mT).mT
        if (runaway := self.runaway_gamma).any():
            root = np.linalg.qr(np.concatenate([root, RUNAWAY_VARIANCE**0.5 * runaway], axis=1)).R
            root *= np.sign(root.diagonal(0, 1, 2))[..., None]
        return root * self.objective.gamma_unit
