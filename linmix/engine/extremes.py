"""The largest value of a function where a deviance stays below a cutoff, for a batch of functions.

That is one end of a profile interval. It is found by an augmented Lagrangian, which never strays far from the
confidence region, needs no way to hold the function constant, and treats an end on the boundary like any other.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.engine.newton import Local, minimise

ROUNDS = 14
NARROWING = 3.0  # of the penalty's margin, from one round to the next


class Goal(NamedTuple):
    """A function to be made large, on a scale where it has no units and the deviance grows at least linearly."""

    value: Floats  # (B,)
    gradient: Floats  # (B, P)
    hessian: Floats  # (B, P, P)


class Region(Protocol):
    """Points x (B, P), each for one of the `members` (B,) of the batch."""

    def deviance(self, x: Floats, members: Ints) -> Local:
        """The deviance less its minimum."""
        ...

    def goal(self, x: Floats, members: Ints) -> Goal: ...


class Extremes(NamedTuple):
    x: Floats  # (B, P)
    value: Floats  # (B,): the goal's, carried on to where the deviance is exactly the cutoff
    inside: Flags  # (B,): the goal can grow no further, although the deviance is below the cutoff
    converged: Flags  # (B,)
    prices: Floats  # (B,): the profile's slope, deviance per unit of the goal


def first_guess(region: Region, x: Floats, here: Local, members: Ints, cutoff: float) -> tuple[Floats, Floats]:
    """The extremes and the prices, were the deviance quadratic about `x`, where it is `here`, and the goals linear."""
    units = here.units
    curvatures, axes = np.linalg.eigh(here.hessian * units[:, None] * units[:, :, None])
    slopes = ((region.goal(x, members).gradient * units)[:, None] @ axes)[:, 0]
    reach = slopes / np.maximum(curvatures, 2 * cutoff)  # so that no step is longer than a unit
    prices = np.sqrt(2 * cutoff / np.maximum((reach * slopes).sum(1), 1e-12))
    return x + prices[:, None] * (axes @ reach[..., None])[..., 0] * units, prices


def extremes(
    region: Region,
    start: Floats,
    prices: Floats,
    members: Ints,
    cutoff: float,
    tolerance: float,
    tick: Callable[[], object],
) -> Extremes:
    """Climb from each row of `start`. `tolerance` is in deviance, as a share of the cutoff."""
    x, prices, todo = start.copy(), prices.copy(), np.arange(len(start))
    value = region.goal(x, members).value
    ends, inside, converged = value.copy(), np.zeros(len(x), dtype=bool), np.zeros(len(x), dtype=bool)
    margin = cutoff / 2
    for done_before in range(ROUNDS):
        merit = partial(_merit, region, members, value.copy(), prices, cutoff, margin)
        rough = tolerance if done_before else max(tolerance, 1e-5)
        found = minimise(merit, x[todo], merit(x[todo], todo), todo, rough * cutoff, tick)
        x[todo] = found.phi
        gained = region.goal(found.phi, members[todo]).value - value[todo]
        value[todo] += gained
        # The penalty's slope, which is one where the deviance is the cutoff.
        pressure = np.sqrt(np.maximum(2 * (found.value + prices[todo] * gained) / margin, 0))
        short = margin * (1 - pressure)
        crossed = (np.abs(short) < np.sqrt(tolerance) * cutoff) & (pressure > 0.5) & (rough == tolerance)
        inside[todo] = (pressure < 0.01) & (np.abs(gained) < 1e-6) & (done_before > 0)
        prices[todo] /= np.maximum(pressure, 0.1)
        ends[todo] = value[todo] + np.where(crossed, short / prices[todo], 0)
        converged[todo] = crossed | inside[todo]
        todo = todo[~converged[todo] & np.isfinite(found.value)]
        if not len(todo):
            break
        margin /= NARROWING
    return Extremes(x, ends, inside, converged, prices)


def _merit(
    region: Region, members: Ints, origins: Floats, prices: Floats, cutoff: float, margin: float, x: Floats, at: Ints
) -> Local:
    """(deviance − cutoff + margin)₊² / (2 margin) − price · goal, whose every minimum lies on the profile."""
    deviance, goal, price = region.deviance(x, members[at]), region.goal(x, members[at]), prices[at]
    pressure = np.maximum((deviance.value - cutoff) / margin + 1, 0)
    slope = deviance.gradient
    hessian = (
        pressure[:, None, None] * deviance.hessian
        + (pressure > 0)[:, None, None] * slope[:, None] * slope[:, :, None] / margin
        - price[:, None, None] * goal.hessian
    )
    # Within the margin nothing else tells a step how small the region is.
    width = np.sqrt(8 * cutoff / np.abs(deviance.hessian.diagonal(0, 1, 2)))
    return Local(
        margin * pressure**2 / 2 - price * (goal.value - origins[at]),
        pressure[:, None] * slope - price[:, None] * goal.gradient,
        hessian,
        np.minimum(deviance.units, width),
        hessian,
    )
