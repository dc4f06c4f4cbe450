"""The deviance that is profiled: a function of x = (φ, t), the covariance parameters and one more.

The fit eliminates σ² and the fixed effects in closed form. A profile needs one of them as a parameter, and that is t.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.engine.objectives.protocols import QuadraticModel, in_batches
from linmix.engine.pls import PLSSolution
from linmix.optimize.zero_sigma import rss_ratio

_STEP = 1e-4  # of the finite differences in t, which has no units


class ExtraParameter(Protocol):
    """The parameter t. It may be another one for each of the `targets` (B,), the quantities that are profiled."""

    def fix(self, solution: PLSSolution, t: Floats, targets: Ints) -> tuple[PLSSolution, Floats]:
        """The solution with the parameter fixed at t (B,), and the deviance's derivative in t."""

    def estimate(self, solution: PLSSolution, targets: Ints) -> Floats:
        """(B,): the t that minimises the deviance at the solution's φ."""

    def step(self, t: Floats) -> Floats:
        """(B,): a large but sensible change from t."""


class LogScale:
    """t = log σ². Where σ is known the deviance does not depend on t."""

    def fix(self, solution: PLSSolution, t: Floats, targets: Ints) -> tuple[PLSSolution, Floats]:
        return (
            (solution.at_scale(np.exp(t)), solution.df - solution.rss / np.exp(t))
            if solution.is_profiled
            else (solution, 0 * t)
        )

    def estimate(self, solution: PLSSolution, targets: Ints) -> Floats:
        return np.log(solution.scale)

    def step(self, t: Floats) -> Floats:
        return np.ones(len(t))


class StandardizedCoefficient:
    """t = (β − β̂) / se(β̂), for the coefficient β that a row of `L` (targets, p) makes of the engine's γ."""

    def __init__(self, optimum: PLSSolution, L: Floats) -> None:
        self.se = np.linalg.norm(optimum.core.condense(L) @ optimum.cov_root[0].T, axis=1) * np.sqrt(optimum.scale[0])
        self._L = L / self.se[:, None]
        self._origins = self._L @ optimum.gamma[0]

    def fix(self, solution: PLSSolution, t: Floats, targets: Ints) -> tuple[PLSSolution, Floats]:
        return solution.holding(self._L[targets], self._origins[targets] + t)

    def estimate(self, solution: PLSSolution, targets: Ints) -> Floats:
        return (self._L[targets] * solution.gamma).sum(1) - self._origins[targets]

    def step(self, t: Floats) -> Floats:
        return np.hypot(3, t)


class ProfileDeviance:
    """The REML or ML criterion less its `minimum`. It is NaN past `max_ratio`, where rounding makes false optima."""

    def __init__(self, objective: GaussianObjective, minimum: float, max_ratio: float, extra: ExtraParameter) -> None:
        self._objective, self._minimum, self._max_ratio, self._extra = objective, minimum, max_ratio, extra
        self.lowest, self.lowest_phi = (
            0.0,
            np.empty((0, objective.parameters.count)),
        )  # of all the points evaluated so far

    def __call__(self, x: Floats, targets: Ints) -> QuadraticModel:
        model = QuadraticModel(*in_batches(self._objective, self._derivatives, x, targets))
        if (lower := model.value < self.lowest).any():
            i = np.where(lower, model.value, 0).argmin()
            self.lowest, self.lowest_phi = float(model.value[i]), x[i : i + 1, :-1].copy()
        return model

    def _derivatives(self, x: Floats, targets: Ints) -> QuadraticModel:
        objective, phi, t = self._objective, x[:, :-1], x[:, -1]
        free = objective.at(phi)
        (solution, slope), (shifted, shifted_slope) = (self._extra.fix(free, each, targets) for each in (t, t + _STEP))
        gradient, units, hessian = np.empty(x.shape), np.empty(x.shape), np.empty((*x.shape, x.shape[1]))
        gradient[:, -1], units[:, -1], hessian[:, -1, -1] = slope, self._extra.step(t), (shifted_slope - slope) / _STEP
        model = objective.model_at(phi, solution)
        gradient[:, :-1], units[:, :-1], hessian[:, :-1, :-1] = model.gradient, model.units, model.hessian
        # Both solutions share one factorisation, so this difference costs next to nothing.
        hessian[:, -1, :-1] = hessian[:, :-1, -1] = (objective.gradient(phi, shifted) - model.gradient) / _STEP
        return QuadraticModel(solution.value - self._offset(free), gradient, hessian, units, hessian, model.error)

    def of_phi(self, phi: Floats, targets: Ints) -> QuadraticModel:
        """As a function of φ alone, with t at its estimate."""

        def read(phi: Floats, _: Ints) -> QuadraticModel:
            solution = self._objective.at(phi)
            return self._objective.model_at(phi, solution)._replace(value=solution.value - self._offset(solution))

        return QuadraticModel(*in_batches(self._objective, read, phi, targets))

    def points(self, phi: Floats, targets: Ints) -> Floats:
        """(B, P + 1): the rows of `phi` with t at its estimate there."""
        if not len(phi):
            return np.empty((0, phi.shape[1] + 1))
        (t,) = in_batches(
            self._objective, lambda phi, at: [self._extra.estimate(self._objective.at(phi), at)], phi, targets
        )
        return np.c_[phi, t]

    def _offset(self, solution: PLSSolution) -> Floats:
        return np.where(rss_ratio(solution) < self._max_ratio, self._minimum, np.nan)
