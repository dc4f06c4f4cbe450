"""The optimum of a generalised model: Laplace's first, and then with more nodes until the estimates stand still."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.covariance.parameters import CovarianceParameters
from linmix.engine.generalised.quadrature import node_limits
from linmix.engine.generalised.rows import FamilyRows
from linmix.engine.objectives.laplace import LaplaceObjective, LaplacePoint
from linmix.engine.objectives.profiled_laplace import LaplaceOptimum
from linmix.engine.objectives.protocols import QuadraticModel, in_batches
from linmix.linalg.threads import one_thread
from linmix.optimize.laplace_start import first_start
from linmix.optimize.multistart import Tick, best_optima, settle
from linmix.optimize.starts import CHEAP_WORK
from linmix.optimize.trust_region import Minimum, minimise

NODES = (5, 7, 11, 17, 27, 41, 65, 101, 151, 201)  # three would leave an error of the same order as Laplace's
SETTLED_MOVE = 0.01  # of the estimates, in standard errors
SETTLED_VALUE = 0.01, 1e-6  # a change of −2 log L: absolute, and relative
QUICK_STEPS, NEWTON_STEPS = 10, 100  # on the working model's information, and then on the Hessian itself
SUSPECT_VARIANCE = 25.0  # beyond which an optimum may be only an error of too few nodes
HOPELESS_VARIANCE, HOPELESS_NODES = 900.0, 17  # if so many nodes leave such a variance, none will settle it
INFINITE_VARIANCE = 1e6  # a search that gets this far has no optimum to reach, wherever it stops
FEW_EVENTS = 10  # the sum of the rows' weights, below which Laplace's approximation may prefer a huge variance
FEW_LEVELS = 8  # for each effect of a level, below which a term often has several optima


class LaplaceSearch:
    """The search for a batch of responses. It is its own `Surface`, and remembers what it last evaluated."""

    has_slow_ends = True  # as under separation

    @one_thread()
    @np.errstate(all="ignore")
    def __init__(self, rows: FamilyRows, parameters: CovarianceParameters, tick: Tick) -> None:
        self._start, working = first_start(rows, parameters)
        self._tick, self._members = tick, np.arange(len(self._start))
        self.objective = LaplaceObjective(rows, parameters, working, np.ones(len(self._start), dtype=np.intp))
        self._wants_laplace = False
        self.last: LaplacePoint | None = None
        self.latest = np.full(len(self._start), np.inf)  # each response's value where it was last settled
        self._first = self.objective.quadratic_model(self._start, self._members)

    def model_of_terms(self) -> QuadraticModel:
        """At the start, as a function of the random terms' parameters alone."""
        first, own = self._first, slice(self.objective.parameters.count)
        information, rest = np.nan_to_num(first.information), slice(own.stop, None)
        inverse = np.linalg.pinv(information[:, rest, rest], hermitian=True)
        left = information[:, own, own] - information[:, own, rest] @ inverse @ information[:, rest, own]
        return QuadraticModel(first.value, first.gradient[:, own], left, first.units[:, own], left, first.error)

    def descend(
        self, starts: Floats, members: Ints, first: QuadraticModel | None = None, rough: bool = False
    ) -> Minimum:
        objective, is_cheap = self.objective, self.objective.work < CHEAP_WORK
        tolerance, steps = 1e-10 if is_cheap and not rough else 1e-6, QUICK_STEPS + (not is_cheap) * 3 * starts.shape[1]
        moving = [np.arange(len(starts))]

        def model(x: Floats, places: Ints) -> QuadraticModel:
            moving.append(places)
            return objective.quadratic_model(x, members[places])

        first = first or objective.quadratic_model(starts, members)
        minimum = minimise(model, starts, first, moving[0], tolerance, self._tick, steps)
        if len(moving) == steps:  # few rows, or large variances, make the information a poor guide
            x, slow = minimum.phi[moving[-1]], members[moving[-1]]
            here = objective.newton_model(x, slow)
            ends = minimise(objective.newton_model, x, here, slow, tolerance, self._tick, NEWTON_STEPS)
            is_finite = np.isfinite(ends.value)
            for values, later in zip(minimum, ends, strict=True):
                values[moving[-1][is_finite]] = later[is_finite]
        return minimum

    def _evaluate(self, x: Floats, members: Ints) -> list[Floats]:
        self.last = None  # so that two large factorisations are never held at once
        self.last = self.objective.at(x, members)
        self.latest[members] = self.last.value
        return [self.last.value]

    def values(self, phi: Floats, members: Ints) -> Floats:
        return in_batches(self.objective, self._evaluate, phi, members)[0]

    def is_proper(self, phi: Floats) -> Flags:
        return np.ones(len(phi), dtype=bool)

    def _may_have_another(self, phi: Floats) -> Flags:
        """Where the terms often have several optima: with few levels, or short of rank."""
        layout, parameters = self.objective.layout, self.objective.parameters
        doubtful = np.zeros(len(phi), dtype=bool)
        for term, rank in zip(layout.terms, parameters.ranks(phi), strict=True):
            structure = term.structure
            is_short = (rank < structure.full_rank) | (layout.observed[term.factor] < FEW_LEVELS * structure.size)
            doubtful |= structure.has_several_optima | structure.ends_with_angle | (is_short & (parameters.count > 1))
        return doubtful

    def further_starts(self, phi: Floats, converged: Flags) -> tuple[Ints, Floats]:
        """Large variances, small ones, and some in fixed random axes. A costly model gets only the first."""
        objective, layout, parameters = self.objective, self.objective.layout, self.objective.parameters
        doubtful, has_few_events, count = ~converged, np.zeros(len(phi), dtype=bool), 1
        if objective.work < CHEAP_WORK:
            if self._wants_laplace and layout.terms:
                has_few_events = objective.working.ztz.diagonal[0].trace(0, 1, 2).sum(1) < FEW_EVENTS * layout.widths[0]
            doubtful = doubtful | has_few_events | self._may_have_another(phi)
            count = min(2 * parameters.count + 1, 13) + 3 * bool(has_few_events.any())
        members = np.flatnonzero(doubtful)
        points, rng = np.tile(phi[members], (count, 1, 1)), np.random.default_rng(0)
        for structure, span in parameters if len(members) else ():
            axes = np.linalg.qr(rng.normal(size=(count, structure.size, structure.size)))[0]
            values = 10 ** rng.uniform(-2, 1.5, size=(count, 1, structure.size))
            values[:1], values[1:2] = 4, 0.05
            points[..., span] = structure.nearest((axes * values) @ axes.mT)[:, None]
        points[-3:, has_few_events[members]] *= 8
        # A descent can stick where zero inflation gives the random effects a second mode.
        stuck, coefficients = ~converged[members], slice(parameters.count, None)
        points[1::2, stuck, coefficients] = self._start[members[stuck], coefficients]
        return members, points

    @one_thread()
    @np.errstate(all="ignore")
    def run(self, nodes: int | None) -> tuple[LaplaceOptimum, Flags]:
        """With so many `nodes`, or if that is None with as many as each response needs; and which converged."""
        objective, members, self._wants_laplace = self.objective, self._members, nodes == 1
        if self._start.size:
            x, converged = best_optima(self, self._start, self._first)
        else:
            x, converged = self._start, np.isfinite(self.values(self._start, members))
        limit = max(node_limits(objective.layout), default=1)
        steps = [each for each in (NODES if nodes is None else [min(nodes, limit)]) if 1 < each <= limit]
        if nodes is None and set(objective.layout.widths) == {1}:
            steps = steps[1:]  # along one axis, two more nodes cost less than one more descent
        has_enough_nodes, moving = np.full(len(x), nodes is not None or not steps), members[np.isfinite(self.latest)]
        for more in steps:
            if not len(moving):
                break
            before, fewer = self.latest[moving], objective.nodes[moving]
            objective.nodes[moving], objective.working.value[moving] = more, np.inf
            model = objective.quadratic_model(x[moving], moving)
            if nodes is None:
                # The error of few nodes can crease the criterion near a singular Σ, and so keep a descent from ending.
                has_ended = converged[moving] | (more >= HOPELESS_NODES)
                has_enough_nodes[moving] = enough = has_ended & _stands_still(x[moving], model, before)
                objective.nodes[moving[enough]] = fewer[enough]
                moving, model = moving[~enough], QuadraticModel(*(each[~enough] for each in model))
            if len(moving):
                x[moving], converged[moving] = self._descend_again(x[moving], converged[moving], moving, model)
                moving = moving[(self._largest_variances(x[moving]) < HOPELESS_VARIANCE) | (more < HOPELESS_NODES)]
        optimum = LaplaceOptimum(x, objective.nodes, has_enough_nodes, objective.working)
        return optimum, converged & np.isfinite(self.latest) & (self._largest_variances(x) < INFINITE_VARIANCE)

    def _largest_variances(self, x: Floats) -> Floats:
        totals = [cov.trace(0, 1, 2) for cov in self.objective.parameters.term_covs(x)]
        return np.max([np.zeros(len(x)), *totals], axis=0)

    def _descend_again(self, x: Floats, converged: Flags, members: Ints, model: QuadraticModel) -> tuple[Floats, Flags]:
        """From the optimum `x` under fewer nodes; or from the first start, where that optimum is suspect."""
        if (suspect := ~converged | (self._largest_variances(x) > SUSPECT_VARIANCE)).any():
            self.objective.working.value[members] = np.inf
            minimum = self.descend(np.where(suspect[:, None], self._start[members], x), members)
        else:
            minimum = self.descend(x, members, model)
        return settle(self, minimum, members), minimum.converged


def _stands_still(x: Floats, model: QuadraticModel, before: Floats) -> Flags:
    """Whether a `model` with more nodes agrees with the optimum `x`, whose value it was `before`."""
    step = minimise(lambda *_: model, x, model, np.arange(len(x)), np.inf, steps=1).step
    squared_distance = -np.vecdot(model.gradient, step) / 2
    absolute, relative = SETTLED_VALUE
    return (squared_distance < SETTLED_MOVE**2) & (
        np.abs(model.value - before) < np.maximum(absolute, relative * np.abs(before))
    )
