"""From the objective of a linear model to its optimum, for a batch of responses."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linmix.arrays import Flags, Floats, Ints, Source
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.engine.objectives.protocols import QuadraticModel, in_batches
from linmix.engine.pls import PLSSolution
from linmix.linalg.threads import one_thread
from linmix.optimize import singular_residual, zero_sigma
from linmix.optimize.identifiability import FlatDirections, flat_directions, informs_all
from linmix.optimize.moments import first_start
from linmix.optimize.multistart import Tick, best_optima, final_values, settle
from linmix.optimize.reuse import ReusingObjective
from linmix.optimize.starts import CHEAP_WORK, further_starts, may_have_another
from linmix.optimize.trust_region import ERROR_MARGIN, Minimum, minimise

MAX_REREADINGS = 5  # of the rows, when σ is tiny
TOTAL_CANCELLATION = 1e14  # at which rounding leaves no digit
NEGLIGIBLE_STEP = 1e-5  # in `QuadraticModel.units`: a last step that is not worth a costly evaluation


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
    """A `Surface`, which remembers what it last evaluated."""

    def __init__(self, objective: GaussianObjective, tick: Tick, penalise: bool = True) -> None:
        self.objective, self._tick, self._penalise = objective, tick, penalise
        self._is_precise = np.empty(len(objective.products.block), dtype=bool)
        self._rss = np.empty(len(self._is_precise))
        self._is_costly = objective.work >= CHEAP_WORK
        self._evaluations = ReusingObjective(objective)
        self._last: tuple[Floats, PLSSolution] | None = None
        self._scaling: Flags | None = None  # the terms' SDs, where the residuals have several variances
        parameters = objective.parameters
        if parameters.terms and parameters.residual is not None and len(parameters.residual.variance_columns):
            self._scaling = np.zeros(parameters.count, dtype=bool)
            for term, span in parameters:
                self._scaling[span] = not term.ends_with_angle
        self.has_slow_ends = self._scaling is not None  # as next to a singular R

    def model(self, phi: Floats, members: Ints) -> QuadraticModel:
        model = self._evaluations.quadratic_model(phi, members)
        model = zero_sigma.under_ceilings(self.objective, phi, model)
        return singular_residual.penalised(self.objective, phi, model) if self._penalise else model

    def descend(
        self, starts: Floats, members: Ints, first: QuadraticModel | None = None, rough: bool = False
    ) -> Minimum:
        tolerance = 1e-6 if rough or self._is_costly else 1e-12
        # No variance has more information than all the rows give. The angle of a very long, thin covariance does.
        stiff = 2 * self.objective.nobs
        first = first or self.model(starts, members)
        ends = minimise(self.model, starts, first, members, tolerance, self._tick, stiff=stiff, scaling=self._scaling)
        if self._is_costly and (np.abs(ends.step) < NEGLIGIBLE_STEP * ends.units).all():
            ends.step[...] = 0
        return ends

    def _evaluate(self, phi: Floats, members: Ints) -> list[Floats]:
        self._last = None  # so that two large factorisations are never held at once
        solution = self._evaluations.at(phi, members)
        self._last = phi.copy(), solution
        self._is_precise[members] = (solution.cancellation < zero_sigma.MAX_CANCELLATION) & ~zero_sigma.is_exact(
            solution
        )
        self._rss[members] = solution.rss
        return [solution.value - ERROR_MARGIN * solution.value_error]  # an estimate gets the benefit of the doubt

    def values(self, phi: Floats, members: Ints) -> Floats:
        return in_batches(self.objective, self._evaluate, phi, members)[0]

    def is_proper(self, phi: Floats) -> Flags:
        parameters = self.objective.parameters
        if parameters.residual is None:
            return np.ones(len(phi), dtype=bool)
        return np.logical_not(parameters.residual.at_bound(phi[:, parameters.residual_span]).any(1))

    def further_starts(self, phi: Floats, converged: Flags) -> tuple[Ints, Floats]:
        singular = self.objective.parameters.residual_is_singular(phi)
        doubtful = np.flatnonzero(may_have_another(self.objective, phi, self._rss) | singular | ~converged)
        return doubtful, further_starts(self.objective, phi[doubtful], doubtful) if len(doubtful) else phi[None, :0]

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
        flat = FlatDirections() if informs_all(first, objective.nobs)[0] else flat_directions(objective, source)
    return search.optima(*best_optima(search, start, first), flat)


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
        start, parameters = optima.phi, objective.parameters
        if not solution.cancellation[0] < TOTAL_CANCELLATION:  # then go back to where some digits are left
            start = parameters.with_term_covs(start, [cov / 100 for cov in parameters.term_covs(start)])
        search, passes = _Search(objective.near(start, source), tick, penalise=False), passes + 1
        minimum = search.descend(start, member)
        optima = search.optima(settle(search, minimum, member), minimum.converged, optima.flat)
    if objective.known_scale is None and (passes or not optima.converged[0]):
        optima.sigma_is_zero[0] |= zero_sigma.tends_to_zero(objective, optima.phi, solution)
    return optima


def local_optima(objective: GaussianObjective, phi: Floats, tick: Tick) -> Floats:
    """(optima, P): the distinct optima of the one response that any start leads to, `phi` (1, P) among them."""
    search, further = _Search(objective, tick), further_starts(objective, phi, np.zeros(1, dtype=np.intp))
    starts = np.vstack([phi, first_start(objective), *further])
    minima = search.descend(starts, np.zeros(len(starts), dtype=np.intp))
    values = final_values(search, minima)
    order = values.argsort()[: np.isfinite(values).sum()]
    return minima.phi[order[np.diff(values[order], prepend=-np.inf) > 1e-4]]
