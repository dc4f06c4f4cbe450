"""Descents from several starts and then onto the boundary, for any objective and a batch of responses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.engine.objectives.protocols import Objective, QuadraticModel
from linmix.optimize.trust_region import Minimum

Tick = Callable[[], object]  # called at every step, for a progress bar


class Surface(Protocol):
    """An objective, with what the search must know of its kind."""

    @property
    def objective(self) -> Objective: ...

    @property
    def has_slow_ends(self) -> bool:
        """Whether a descent's last digits can take so many steps that only the best of the further ones gets them."""

    def descend(
        self, starts: Floats, members: Ints, first: QuadraticModel | None = None, rough: bool = False
    ) -> Minimum:
        """By Newton's method. `first` is the model at the starts, if it is at hand."""

    def values(self, phi: Floats, members: Ints) -> Floats:
        """(B,): the objective at points that may be final."""

    def is_proper(self, phi: Floats) -> Flags:
        """(B,): False where a descent was only running towards a point at which the likelihood has no bound."""

    def further_starts(self, phi: Floats, converged: Flags) -> tuple[Ints, Floats]:
        """The responses that may have a better optimum than their `phi`, and starts for them, (S, responses, P)."""


def settle(surface: Surface, minimum: Minimum, members: Ints) -> Floats:
    """Take the last step, and put what is next to the boundary on it, where neither does harm."""
    phi, todo = minimum.phi.copy(), np.arange(len(members))
    for step, negligible in ((1, 1e-3), (1, 1e-6), (0, 1e-3), (0, 0)):
        stepped = minimum.phi[todo] + step * minimum.step[todo]
        phi[todo] = surface.objective.parameters.snap(stepped, negligible * minimum.units[todo])
        value = surface.values(phi[todo], members[todo])
        todo = todo[~(value <= minimum.value[todo] + 1e-8 + 1e-13 * np.abs(minimum.value[todo]))]
        if not len(todo):
            break
    return phi


def final_values(surface: Surface, minima: Minimum) -> Floats:
    """Those of true optima, and infinity for the other descents."""
    return np.where(minima.converged & surface.is_proper(minima.phi), minima.value, np.inf)


def best_optima(surface: Surface, start: Floats, first: QuadraticModel) -> tuple[Floats, Flags]:
    """Descend from `start` (responses, P), and from further starts where that may not be enough."""
    members, rough = np.arange(len(start)), surface.has_slow_ends
    minimum = surface.descend(start, members, first)
    phi = settle(surface, minimum, members)
    doubtful, points = surface.further_starts(phi, minimum.converged)
    if len(doubtful):
        others = surface.descend(points.reshape(-1, phi.shape[1]), np.tile(doubtful, len(points)), rough=rough)
        values = final_values(surface, others).reshape(len(points), -1)
        # The first start wins a tie, so that rounding does not choose among the points of a flat ridge.
        better = values.min(0) < minimum.value[doubtful] + np.where(minimum.converged[doubtful], -1e-6, 1e-3)
        if better.any():
            best, winners = (values.argmin(0) * len(doubtful) + np.arange(len(doubtful)))[better], doubtful[better]
            ends = surface.descend(others.phi[best], winners) if rough else Minimum(*(each[best] for each in others))
            phi[winners] = settle(surface, ends, winners)
            minimum.converged[winners] = True
    return phi, minimum.converged
