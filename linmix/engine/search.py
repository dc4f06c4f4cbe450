"""From a criterion to its optimum: the starts, Newton's method, and the boundary."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from linmix.arrays import Flags, Floats, Ints, Source
from linmix.engine.criterion import Criterion
from linmix.engine.identify import flat_directions, informative
from linmix.engine.responses import anchored_border
from linmix.engine.saturated import noiseless
from linmix.engine.starts import CHEAP, first_start, further_starts, may_have_another
from linmix.engine.state import State
from linmix.linalg.threads import one_thread
from linmix.optimize.trust_region import Local, Minimum, minimise

Tick = Callable[[], object]

CANCELLATION = 1e6  # beyond this the rows are read again
# Two factors whose variances are both this many times that of a level's mean error cancel to fewer than four digits.
RESOLUTION = 2e11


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


Read = Callable[[Floats, Ints], Sequence[Floats]]  # from φ and members to the value and the rss there


def _descend(criterion: Criterion, points: Floats, members: Ints, tick: Tick, first: Local | None = None) -> Minimum:
    tolerance = 1e-12 if criterion.work < CHEAP else 1e-6
    first = first or criterion.local(points, members)
    # No variance has more information than all the rows give. The angle of a very long, thin covariance does.
    return minimise(criterion.local, points, first, members, tolerance, tick, stiff=2 * criterion.products.n)


def _settle(criterion: Criterion, found: Minimum, members: Ints, read: Read) -> tuple[Floats, Floats]:
    """Take the last step, and put what is next to the boundary on it, where neither does harm. Returns φ and rss."""
    phi, rss, todo = found.phi.copy(), np.empty(len(members)), np.arange(len(members))
    for step, negligible in ((1, 1e-3), (1, 1e-6), (0, 1e-3), (0, 0)):
        phi[todo] = criterion.snap(found.phi[todo] + step * found.step[todo], negligible * found.units[todo])
        value, rss[todo] = read(phi[todo], members[todo])
        todo = todo[~(value <= found.value[todo] + 1e-8 + 1e-13 * np.abs(found.value[todo]))]
        if not len(todo):
            break
    return phi, rss


def _search(criterion: Criterion, start: Floats, first: Local | None, read: Read, tick: Tick) -> Optima:
    """Descend from `start` (responses, P), and from further starts where that may not be enough.

    The last call of `read` for each response is at the φ that is returned.
    """
    members = np.arange(len(start))
    found = _descend(criterion, start, members, tick, first)
    phi, rss = _settle(criterion, found, members, read)
    doubtful = np.flatnonzero(may_have_another(criterion, phi, rss) | ~found.converged)
    if len(doubtful):
        points = further_starts(criterion, phi[doubtful])
        others = _descend(criterion, points.reshape(-1, criterion.count), np.tile(doubtful, len(points)), tick)
        # A descent that does not end is running towards σ = 0, where the likelihood may have no bound.
        ended = others.converged & ~criterion.degenerate(others.phi)
        values = np.where(ended, others.value, np.inf).reshape(len(points), -1)
        # The first start wins a tie, so that rounding does not choose among the points of a flat ridge.
        better = values.min(0) < found.value[doubtful] + np.where(found.converged[doubtful], -1e-6, 1e-3)
        if better.any():
            best = (values.argmin(0) * len(doubtful) + np.arange(len(doubtful)))[better]
            winners = doubtful[better]
            phi[winners] = _settle(criterion, Minimum(*(each[best] for each in others)), winners, read)[0]
            found.converged[winners] = True
    return Optima(phi, found.converged)


@one_thread()
@np.errstate(all="ignore")
def optima(criterion: Criterion, tick: Tick = lambda: None) -> Optima:
    """Fit every response of the criterion's border, for a design that `optimum` has accepted."""
    count = len(criterion.products.border)
    sound = np.empty(count, dtype=bool)

    def read(phi: Floats, members: Ints) -> list[Floats]:
        state = criterion.at(phi, members)
        sound[members] = (state.cancellation < CANCELLATION) & ~_exact(state)
        return [state.value, state.rss]

    if not criterion.count:
        criterion.map(read, phi := np.empty((count, 0)), np.arange(count))
        return Optima(phi, sound)
    phi, converged = _search(criterion, first_start(criterion), None, partial(criterion.map, read), tick)
    return Optima(phi, converged & sound & ~criterion.degenerate(phi))


@one_thread()
@np.errstate(all="ignore")
def optimum(criterion: Criterion, source: Source, tick: Tick = lambda: None) -> Optimum:
    """Fit the one response of the criterion. The rows are read again only for a doubtful design or a tiny σ."""
    if criterion.known_scale is None and not criterion.products.border.gram[0, -1, -1] > 0:
        raise PerfectFitError
    if not criterion.count:
        phi = np.empty((1, 0))
        return Optimum(criterion, phi, criterion.at(phi), True, {})
    member, start = np.zeros(1, dtype=np.intp), first_start(criterion)
    first = criterion.local(start, member)
    flat = {} if informative(first, criterion.products.n) else flat_directions(criterion, source)
    last: list[State] = []

    def read(phi: Floats, members: Ints) -> list[Floats]:
        last.clear()
        last.append(criterion.at(phi))
        return [last[0].value, last[0].rss]

    phi, converged = _search(criterion, start, first, read, tick)
    passes = 0
    while not last[0].cancellation[0] < CANCELLATION and passes < 5 and not (passes and _exact(last[0])[0]):
        criterion = criterion.with_border(anchored_border(criterion.products, source, last[0].sweep[0], last[0].U[0]))
        found = _descend(criterion, phi, member, tick)
        phi, converged, passes = _settle(criterion, found, member, read)[0], found.converged, passes + 1
    doubtful = criterion.known_scale is None and (passes > 0 or not converged[0])
    zero = (doubtful and _noiseless(criterion, phi, last[0])) or bool(noiseless(criterion, phi)[0])
    return Optimum(criterion, phi, last[0], bool(converged[0]), flat, zero)


def local_optima(criterion: Criterion, phi: Floats, tick: Tick) -> Floats:
    """(optima, P): the distinct optima of the one response that any start leads to, `phi` (1, P) among them."""
    starts = np.vstack([phi, first_start(criterion), *further_starts(criterion, phi)])
    minima = _descend(criterion, starts, np.zeros(len(starts), dtype=np.intp), tick)
    order = minima.value.argsort()
    order = order[(minima.converged & ~criterion.degenerate(minima.phi))[order]]
    return minima.phi[order[np.diff(minima.value[order], prepend=-np.inf) > 1e-4]]


def _noiseless(criterion: Criterion, phi: Floats, state: State) -> bool:
    """Whether the criterion has a finite optimum at σ = 0. Refuses one that has no bound there, or is too near."""
    layout = criterion.products.layout
    if _exact(state)[0]:
        raise PerfectFitError
    if not layout.size:
        return False
    # How fast the criterion still falls as σ² shrinks against the other variances, and the df that those use up.
    covs = layout.join(criterion.term_covs(phi))
    falling, used = (sum(map(np.vdot, covs, slopes)) for slopes in (state.slopes(), state.logdet_slopes()))
    if state.df - used < 1e-3:
        return True
    ratios = np.array([cov.max() for cov in covs]) * criterion.products.n / layout.levels
    if (ratios.max() > CANCELLATION and falling < -0.5) or (ratios > RESOLUTION).sum() > 1:
        raise PerfectFitError
    return False


def _exact(state: State) -> Flags:
    """Whether the residuals are no more than the rounding of the response."""
    border, ones = state.border, state.products.basis.ones
    whole = border.effects if ones is None else border.effects + border.level[:, None] * ones
    squares = (whole * whole).sum(1) + border.gram[:, -1, -1] + (state.b * state.b).sum(1)
    return ~(state.scale * state.df > 1e-29 * squares)
