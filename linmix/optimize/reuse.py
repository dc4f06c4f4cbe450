"""The evaluations of a search, which reuse what a short step has not changed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.engine.objectives.protocols import QuadraticModel, in_batches
from linmix.engine.pls import PLSSolution
from linmix.optimize.trust_region import SHORT_STEP


class _Point(NamedTuple):
    phi: Floats
    members: Ints

    def is_within(self, distance: Floats, phi: Floats, members: Ints) -> bool:
        return np.array_equal(members, self.members) and bool((np.abs(phi - self.phi) <= distance).all())


class ReusingObjective:
    """The two evaluations of a `GaussianObjective` that a search makes."""

    def __init__(self, objective: GaussianObjective) -> None:
        self._objective = objective
        self._solution: tuple[_Point, PLSSolution] | None = None
        self._model: tuple[_Point, QuadraticModel] | None = None

    def at(self, phi: Floats, members: Ints) -> PLSSolution:
        """The last solution again, if only rounding has moved φ."""
        rounding = 1e-12 * np.abs(phi)
        if self._solution is None or not self._solution[0].is_within(rounding, phi, members):
            self._solution = None  # so that two large factorisations are never held at once
            self._solution = _Point(phi.copy(), members), self._objective.at(phi, members)
        return self._solution[1]

    def quadratic_model(self, phi: Floats, members: Ints) -> QuadraticModel:
        """After a short step, only the value and the gradient are new."""
        return QuadraticModel(*in_batches(self._objective, self._model_of_batch, phi, members))

    def _model_of_batch(self, phi: Floats, members: Ints) -> list[Floats]:
        solution = self.at(phi, members)
        if self._model is not None and self._model[0].is_within(SHORT_STEP * self._model[1].units, phi, members):
            gradient = self._objective.gradient(phi, solution)
            model = self._model[1]._replace(value=solution.value, gradient=gradient, error=solution.value_error)
        else:
            model = self._objective.model_at(phi, solution)
            self._model = _Point(phi.copy(), members), model
        return [np.copy(each) for each in model]  # the search adds its penalties in place
