"""From an objective to its optimum, for a batch of responses: descents from several starts, and then the boundary."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from linmix.arrays import Flags, Floats, Ints, Source
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.engine.objectives.protocols import QuadraticModel, in_batches
from linmix.engine.pls import PLSSolution
from linmix.linalg.threads import one_thread
from linmix.optimize import singular_residual, zero_sigma
from linmix.optimize.identifiability import FlatDirections, flat_directions, is_informative
from linmix.optimize.moments import first_start
from linmix.optimize.starts import CHEAP_WORK, further_starts, may_have_another
from linmix.optimize.trust_region import Minimum, minimise

Tick = Callable[[], object]  # called at every step, for a progress bar
MAX_REREADINGS = 5  # of the rows, when σ is tiny


@dataclass(frozen=True, eq=False)
class Optima:
    """Where the search ended for each of an objective's responses."""

    objective: GaussianObjective
    phi: Floats  # (B, P)
    converged: Flags  # (B,)
    is_precise: Flags  # (B,): False where rounding took too many digits, as when σ is tiny; see `refine`
    sigma_is_zero: Flags  # (B,): the optimum is at σ = 0, and was approached as far as it matters
    flat: FlatDirections
    solution: PLSSolution | None  # at `phi`, if the last evaluation was of all the responses there


class _Search:
    """The steps of the search, which remember what they last evaluated."""

    def __init__(self, objective: GaussianObjective, tick: Tick, penalise: bool = True) -> None:
        self.objective, self._tick, self._penalise = objective, tick, penalise
        self._is_precise = np.empty(len(objective.products.block), dtype=bool)
        self._last: tuple[Floats, PLSSolution] | None = None
        self._scaling: Flags | None = None  # the terms' SDs, where the residuals have several variances
        parameters = objective.parameters
        if parameters.terms and parameters.residual is not None and len(parameters.residual.variance_columns):
            kinds = [not term.ends_with_angle for term in parameters.terms]
            self._scaling = np.repeat(
                [*kinds, False], [each.count for each in (*parameters.terms, parameters.residual)]
            )

    def model(self, phi: Floats, members: Ints) -> QuadraticModel:
        model = self.objective.quadratic_model(phi, members)
        model = zero_sigma.under_ceilings(self.objective, phi, model)
        return singular_residual.penalised(self.objective, phi, model) if self._penalise else model

    def descend(
        self, starts: Floats, members: Ints, first: QuadraticModel | None = None, rough: bool = False
    ) -> Minimum:
        """By Newton's method. `first` is the model at the starts, if it is at hand."""
        tolerance = 1e-6 if rough or self.objective.work >= CHEAP_WORK else 1e-12
        # No variance has more information than all the rows give. The angle of a very long, thin covariance does.
        stiff = 2 * self.objective.nobs
        first = first or self.model(starts, members)
        return minimise(self.model, starts, first, members, tolerance, self._tick, stiff=stiff, scaling=self._scaling)

    def _evaluate(self, phi: Floats, members: Ints) -> list[Floats]:
        self._last = None  # so that two large factorisations are never held at once
        solution = self.objective.at(phi, members)
        self._last = phi.copy(), solution
        self._is_precise[members] = (solution.cancellation < zero_sigma.MAX_CANCELLATION) & ~zero_sigma.is_exact(
            solution
        )
        return [solution.value, solution.rss]

    def settle(self, minimum: Minimum, members: Ints) -> tuple[Floats, Floats]:
        """Take the last step, and put what is next to the boundary on it, where neither does harm: φ and rss."""
        phi, rss, todo = minimum.phi.copy(), np.empty(len(members)), np.arange(len(members))
        for step, negligible in ((1, 1e-3), (1, 1e-6), (0, 1e-3), (0, 0)):
            stepped = minimum.phi[todo] + step * minimum.step[todo]
            phi[todo] = self.objective.parameters.snap(stepped, negligible * minimum.units[todo])
            value, rss[todo] = in_batches(self.objective, self._evaluate, phi[todo], members[todo])
            todo = todo[~(value <= minimum.value[todo] + 1e-8 + 1e-13 * np.abs(minimum.value[todo]))]
            if not len(todo):
                break
        return phi, rss

    def values(self, minima: Minimum) -> Floats:
        """Those of true optima, and infinity for a descent that was running towards σ = 0 or a correlation's bound."""
        parameters, ended = self.objective.parameters, minima.converged
        if parameters.residual is not None:
            ended = ended & ~parameters.residual.at_bound(minima.phi[:, parameters.residual_span]).any(1)
        return np.where(ended, minima.value, np.inf)

    def best(self, start: Floats, first: QuadraticModel) -> tuple[Floats, Flags]:
        """Descend from `start` (responses, P), and from further starts where that may not be enough."""
        members = np.arange(len(start))
        minimum = self.descend(start, members, first)
        phi, rss = self.settle(minimum, members)
        singular = self.objective.parameters.residual_is_singular(phi)
        doubtful = np.flatnonzero(may_have_another(self.objective, phi, rss) | singular | ~minimum.converged)
        if len(doubtful):
            points = further_starts(self.objective, phi[doubtful], doubtful)
            rough = self._scaling is not None  # the last digits next to a singular R take hundreds of steps
            others = self.descend(points.reshape(-1, phi.shape[1]), np.tile(doubtful, len(points)), rough=rough)
            values = self.values(others).reshape(len(points), -1)
            # The first start wins a tie, so that rounding does not choose among the points of a flat ridge.
            better = values.min(0) < minimum.value[doubtful] + np.where(minimum.converged[doubtful], -1e-6, 1e-3)
            if better.any():
                best, winners = (values.argmin(0) * len(doubtful) + np.arange(len(doubtful)))[better], doubtful[better]
                ends = self.descend(others.phi[best], winners) if rough else Minimum(*(each[best] for each in others))
                phi[winners] = self.settle(ends, winners)[0]
                minimum.converged[winners] = True
        return phi, minimum.converged

    def optima(self, phi: Floats, converged: Flags, flat: FlatDirections) -> Optima:
        if self._last is None:
            in_batches(self.objective, self._evaluate, phi, np.arange(len(phi)))
        assert self._last is not None
        solution = self._last[1] if np.array_equal(self._last[0], phi, equal_nan=True) else None
        singular, held_back = singular_residual.judge(self.objective, phi)
        at_zero = singular | zero_sigma.at_ceiling(self.objective, phi)
        precise = singular | (self._is_precise & ~(held_back & self._penalise))
        return Optima(self.objective, phi, converged, precise, at_zero, flat, solution)


@one_thread()
@np.errstate(all="ignore")
def find_optima(
    objective: GaussianObjective, source: Source, flat: FlatDirections | None = None, tick: Tick = lambda: None
) -> Optima:
    """Fit every response. Unless the design's `flat` directions are known, it is first checked on the first one."""
    search, count = _Search(objective, tick), len(objective.products.block)
    if not objective.parameters.count:
        return search.optima(np.empty((count, 0)), np.ones(count, dtype=bool), FlatDirections())
    start = first_start(objective)
    first = search.model(start, np.arange(count))
    if flat is None:
        flat = FlatDirections() if is_informative(first, objective.nobs) else flat_directions(objective, source)
    return search.optima(*search.best(start, first), flat)


@one_thread()
@np.errstate(all="ignore")
def refine(optima: Optima, source: Source, tick: Tick = lambda: None) -> Optima:
    """The optimum of the `source`'s own response, which is read again while that gains digits. Judges a zero σ."""
    member, passes = np.zeros(1, dtype=np.intp), 0
    while True:
        objective, solution = optima.objective, optima.solution
        assert solution is not None
        settled = optima.is_precise[0] or (passes and zero_sigma.is_exact(solution)[0])
        if settled or passes == MAX_REREADINGS or not objective.parameters.count:
            break
        search, passes = _Search(objective.near(solution, source), tick, penalise=False), passes + 1
        minimum = search.descend(optima.phi, member)
        optima = search.optima(search.settle(minimum, member)[0], minimum.converged, optima.flat)
    if objective.known_scale is None and (passes or not optima.converged[0]):
        optima.sigma_is_zero[0] |= zero_sigma.tends_to_zero(objective, optima.phi, solution)
    return optima


def local_optima(objective: GaussianObjective, phi: Floats, tick: Tick) -> Floats:
    """(optima, P): the distinct optima of the one response that any start leads to, `phi` (1, P) among them."""
    search, further = _Search(objective, tick), further_starts(objective, phi, np.zeros(1, dtype=np.intp))
    starts = np.vstack([phi, first_start(objective), *further])
    minima = search.descend(starts, np.zeros(len(starts), dtype=np.intp))
    values = search.values(minima)
    order = values.argsort()[: np.isfinite(values).sum()]
    return minima.phi[order[np.diff(values[order], prepend=-np.inf) > 1e-4]]
