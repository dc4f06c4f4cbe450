"""The largest value of a function where a deviance stays below a cutoff, for a batch of functions.

That is one end of a profile interval. It is found by an augmented Lagrangian, which never strays far from the
confidence region, needs no way to hold the function constant, and treats an end on the boundary like any other.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.optimize.trust_region import Local, minimise

ROUNDS, STEPS = 20, 80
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


def first_guess(region: Region, x: Floats, here: Local, members: Ints, cutoff: float) -> tuple[Floats, Floats]:
    """The extremes, were the goals linear and the deviance quadratic about `x`, where it is `here`.

    Also their prices (B,): the slopes of the profiles there, in deviance per unit of the goal.
    """
    units = here.units
    curvatures, axes = np.linalg.eigh(here.hessian * units[:, None] * units[:, :, None])
    slopes = ((region.goal(x, members).gradient * units)[:, None] @ axes)[:, 0]
    reach = slopes / np.maximum(curvatures, 2 * cutoff)  # so that no step is longer than a unit
    prices = np.sqrt(2 * cutoff / np.maximum((reach * slopes).sum(1), 1e-12))
    return x + prices[:, None] * (axes @ reach[..., None])[..., 0] * units, prices


def extremes(
    region: Region,
    start: Floats,
    home: Floats,
    prices: Floats,
    members: Ints,
    cutoff: float,
    tolerance: float,
    tick: Callable[[], object],
) -> Extremes:
    """Climb from each row of `start`, or failing that from `home` (P,), which is well within the region.

    `tolerance` is in deviance, as a share of the cutoff.
    """
    x, todo, near = start.copy(), np.arange(len(start)), np.sqrt(tolerance) * cutoff
    merit = _Merit(region, members, region.goal(x, members).value, prices.copy(), cutoff, cutoff / 2)
    ends, inside, converged = np.zeros(len(x)), np.zeros(len(x), dtype=bool), np.zeros(len(x), dtype=bool)
    deviance, excess = region.deviance(x, members), np.full(len(x), np.inf)
    for attempt in range(ROUNDS):
        found = minimise(merit, x[todo], merit.of(deviance, x[todo], todo), todo, tolerance * cutoff, tick, STEPS)
        x[todo] = found.phi + found.step
        deviance = region.deviance(x[todo], members[todo])
        harmed = ~(merit.of(deviance, x[todo], todo).value <= found.value + tolerance * cutoff)
        _move(region, x, deviance, members, todo, harmed, found.phi[harmed])

        value, over = region.goal(x[todo], members[todo]).value, deviance.value - cutoff
        pressure = merit.pressure(deviance.value)
        crossed = (np.abs(over) < near) & (found.converged | (attempt > 8))
        inside[todo] = (pressure < 0.01) & (np.abs(value - merit.origins[todo]) < 1e-6) & (attempt > 0)
        merit.prices[todo] /= np.clip(np.nan_to_num(pressure, nan=1), 0.1, 10)
        merit.origins[todo], ends[todo] = value, value - np.where(crossed, over / merit.prices[todo], 0)
        converged[todo] = crossed | inside[todo]

        # A wide margin can let a member slip into a hollow outside the region, which no price will get it out of.
        lost = ~converged[todo] & ~(over < 0.7 * excess[todo])
        excess[todo] = np.where((over > 0) & ~lost, over, np.inf)
        _move(region, x, deviance, members, todo, lost, home)

        deviance, todo = Local(*(each[~converged[todo]] for each in deviance)), todo[~converged[todo]]
        if not len(todo):
            break
        merit = replace(merit, margin=max(merit.margin / NARROWING, 2 * near))
    return Extremes(x, ends, inside, converged)


def _move(region: Region, x: Floats, deviance: Local, members: Ints, todo: Ints, which: Flags, to: Floats) -> None:
    """Change some of x[todo], and the `deviance` with them."""
    if which.any():
        x[todo[which]] = to
        for kept, new in zip(deviance, region.deviance(x[todo[which]], members[todo[which]]), strict=True):
            kept[which] = new


@dataclass(frozen=True)
class _Merit:
    """(deviance − cutoff + margin)₊² / (2 margin) − price · goal, whose every minimum lies on the profile."""

    region: Region
    members: Ints
    origins: Floats  # of the goals, so that the value stays small and keeps its digits
    prices: Floats
    cutoff: float
    margin: float

    def pressure(self, deviance: Floats) -> Floats:
        """The penalty's slope, which is one at the cutoff. At a minimum the profile's slope is price / pressure."""
        return np.maximum((deviance - self.cutoff) / self.margin + 1, 0)

    def __call__(self, x: Floats, at: Ints) -> Local:
        return self.of(self.region.deviance(x, self.members[at]), x, at)

    def of(self, deviance: Local, x: Floats, at: Ints) -> Local:
        goal, price = self.region.goal(x, self.members[at]), self.prices[at]
        pressure, slope = self.pressure(deviance.value), deviance.gradient
        hessian = (
            pressure[:, None, None] * deviance.hessian
            + (pressure > 0)[:, None, None] * slope[:, None] * slope[:, :, None] / self.margin
            - price[:, None, None] * goal.hessian
        )
        # Where there is no pressure, nothing else tells a step how small the region is.
        width = np.sqrt(8 * self.cutoff / np.abs(deviance.hessian.diagonal(0, 1, 2)))
        return Local(
            self.margin * pressure**2 / 2 - price * (goal.value - self.origins[at]),
            pressure[:, None] * slope - price[:, None] * goal.gradient,
            hessian,
            np.minimum(deviance.units, width),
            hessian,
        )
