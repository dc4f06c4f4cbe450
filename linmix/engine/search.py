"""From a criterion to its optimum: the starts, Newton's method, and the boundary."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from linmix.arrays import Flags, Floats, Ints, Source
from linmix.engine.criterion import Criterion
from linmix.engine.identify import flat_directions, informative
from linmix.engine.newton import Local, Minimum, minimise
from linmix.engine.responses import anchored_border
from linmix.engine.starts import starts
from linmix.engine.state import State
from linmix.engine.threads import one_thread

Tick = Callable[[], object]

CHEAP = 3e7  # operations per evaluation below which one more Newton step costs next to nothing
CANCELLATION = 1e6  # beyond this the rows are read again


class PerfectFitError(Exception):
    """The likelihood grows without bound as σ goes to zero."""


@dataclass(frozen=True, eq=False)
class Optimum:
    """The fit of one response. Arrays keep their batch axis, of length one."""

    criterion: Criterion
    phi: Floats
    state: State
    converged: bool
    flat: dict[int, Floats]  # see `flat_directions`
    noiseless: bool = False  # the optimum is at σ = 0, and was approached as far as it matters


class Optima(NamedTuple):
    """The fits of a batch of responses."""

    phi: Floats  # (B, P)
    converged: Flags  # (B,): False also for a response that only `optimum` can fit, or refuse, from its rows


def _descend(criterion: Criterion, points: Floats, first: Local | None, tick: Tick) -> Minimum:
    """The best minimum for each response, from `points` (S, responses, P)."""
    _, count, size = points.shape
    members, points = np.tile(np.arange(count), len(points)), points.reshape(-1, size)
    tolerance = 1e-12 if criterion.work < CHEAP else 1e-6
    found = minimise(criterion.local, points, first or criterion.local(points, members), members, tolerance, tick)
    if len(points) == count:
        return found
    # An earlier start wins a tie, so that rounding does not choose among the points of a flat ridge.
    values = found.value.reshape(-1, count)
    best = (values <= values.min(0) + 1e-6).argmax(0) * count + np.arange(count)
    return Minimum(*(each[best] for each in found))


def _settle(criterion: Criterion, found: Minimum, value: Callable[[Floats, Ints], Floats]) -> Floats:
    """Take the last step, and put what is next to the boundary on it, as far as neither does harm."""
    phi, todo = found.phi.copy(), np.arange(len(found.phi))
    for step, negligible in ((1, 1e-3), (1, 1e-6), (0, 1e-3), (0, 0)):
        phi[todo] = criterion.snap(found.phi[todo] + step * found.step[todo], negligible * found.units[todo])
        bound = found.value[todo] + 1e-8 + 1e-13 * np.abs(found.value[todo])
        todo = todo[~(value(phi[todo], todo) <= bound)]
        if not len(todo):
            break
    return phi


@one_thread()
@np.errstate(all="ignore")
def optima(criterion: Criterion, tick: Tick = lambda: None) -> Optima:
    """Fit every response of the criterion's border, for a design that `optimum` has accepted."""
    count = len(criterion.products.border)
    sound = np.empty(count, dtype=bool)

    def read(phi: Floats, members: Ints) -> list[Floats]:
        state = criterion.at(phi, members)
        sound[members] = (state.cancellation < CANCELLATION) & ~_exact(state)
        return [state.value]

    if not criterion.count:
        criterion.map(read, phi := np.empty((count, 0)), np.arange(count))
        return Optima(phi, sound)
    found = _descend(criterion, starts(criterion), None, tick)
    phi = _settle(criterion, found, lambda phi, members: criterion.map(read, phi, members)[0])
    return Optima(phi, found.converged & sound)


@one_thread()
@np.errstate(all="ignore")
def optimum(criterion: Criterion, source: Source, tick: Tick = lambda: None) -> Optimum:
    """Fit the one response of the criterion. The rows are read again only for a doubtful design or a tiny σ."""
    if criterion.known_scale is None and not criterion.products.border.gram[0, -1, -1] > 0:
        raise PerfectFitError
    if not criterion.count:
        phi = np.empty((1, 0))
        return Optimum(criterion, phi, criterion.at(phi), True, {})
    points = starts(criterion)
    first: Local | None = criterion.local(points[:, 0], np.zeros(len(points), dtype=np.intp))
    flat = {} if first and informative(first, criterion.products.n) else flat_directions(criterion, source)
    for attempt in range(5):
        phi, state, converged = _one(criterion, points, first, tick)
        if state.cancellation[0] < CANCELLATION or (attempt and _exact(state)[0]):
            break
        criterion = criterion.with_border(anchored_border(criterion.products, source, state.sweep[0], state.U[0]))
        points, first = phi[None], None
    noiseless = False
    if criterion.known_scale is None and (attempt or not converged):
        # How fast the criterion still falls as σ² shrinks against the other variances, and the df left for σ².
        covs = criterion.products.layout.join(criterion.term_covs(phi))
        falling, used = (sum(map(np.vdot, covs, slopes)) for slopes in (state.slopes(), state.logdet_slopes()))
        if _exact(state)[0] or (attempt and falling < -0.5):
            raise PerfectFitError
        noiseless = state.df - used < 1e-3
    return Optimum(criterion, phi, state, converged, flat, noiseless)


def _one(criterion: Criterion, points: Floats, first: Local | None, tick: Tick) -> tuple[Floats, State, bool]:
    found = _descend(criterion, points, first, tick)
    last: list[State] = []

    def value(phi: Floats, members: Ints) -> Floats:
        last.clear()
        last.append(criterion.at(phi))
        return last[0].value

    phi = _settle(criterion, found, value)
    return phi, last[0], bool(found.converged[0])


def _exact(state: State) -> Flags:
    """Whether the residuals are no more than the rounding of the response."""
    border, ones = state.border, state.products.basis.ones
    whole = border.effects if ones is None else border.effects + border.level[:, None] * ones
    squares = (whole * whole).sum(1) + border.gram[:, -1, -1] + (state.b * state.b).sum(1)
    return ~(state.scale * state.df > 1e-29 * squares)
