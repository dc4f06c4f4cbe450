"""The least and the greatest value of each of some target functions, where a deviance is at most a cutoff.

Those are the bounds of profile intervals. They are found by an augmented Lagrangian, which never strays far from the
confidence region, needs no way to hold a target constant, and treats a bound on the boundary like any other.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.engine.objectives.protocols import QuadraticModel
from linmix.optimize.trust_region import minimise

ROUNDS, STEPS = 20, 80
NARROWING = 3.0  # of the penalty's margin, from one round to the next

# The deviance less its minimum, at points x (B, P) that are each for one target (B,).
Deviance = Callable[[Floats, Ints], QuadraticModel]


class TargetValues(NamedTuple):
    value: Floats  # (B,)
    gradient: Floats  # (B, P)
    hessian: Floats  # (B, P, P)


class Bounds(NamedTuple):
    """Arrays (targets, 2), for the lower and the upper bounds."""

    x: Floats  # (targets, 2, P): where they are reached
    value: Floats  # the target's, extrapolated to where the deviance is exactly the cutoff
    inside: Flags  # the target can go no further, although the deviance is below the cutoff
    converged: Flags


class Target(Protocol):
    """`count` functions of x, transformed so that they have no units and the deviance grows at least linearly."""

    count: int

    def __call__(self, x: Floats, targets: Ints) -> TargetValues: ...

    def bounds(self, transformed: Bounds) -> Floats:
        """(targets, 2): the bounds on the original scale."""


def profile_bounds(
    deviance: Deviance,
    target: Target,
    centres: Floats,
    others: Floats,
    cutoff: float,
    tolerance: float,
    tick: Callable[[], object],
) -> Bounds:
    """Search for each bound from several starts, and keep the furthest. `tolerance` is a share of the `cutoff`.

    Starts come in blocks of rows, with a row for the lower and then the upper bound of each target. `centres` has a
    block in each known lobe of the region, the first near the optimum. The blocks of `others` may lie anywhere.
    """
    count = 2 * target.count
    targets, signs = np.arange(count) // 2, np.resize([-1.0, 1.0], count)
    local = QuadraticModel(
        *(each.repeat(2, 0) for each in deviance(centres[::2], np.resize(targets, len(centres))[::2]))
    )

    # The first start is exact for a linear target and a quadratic deviance, but is never more than a unit away.
    units = local.units[:count]
    curvatures, axes = np.linalg.eigh(local.hessian[:count] * units[:, None] * units[:, :, None])
    slopes = ((signs[:, None] * target(centres[:count], targets).gradient * units)[:, None] @ axes)[:, 0]
    step = slopes / np.maximum(curvatures, 2 * cutoff)
    weights = np.sqrt(2 * cutoff / np.maximum((step * slopes).sum(1), 1e-12))
    first = centres[:count] + weights[:, None] * (axes @ step[..., None])[..., 0] * units

    x = np.vstack([first, centres[count:], others])
    targets, signs, weights = (np.resize(each, len(x)) for each in (targets, signs, weights))
    fallback, margins = np.vstack([centres, np.resize(centres[:count], others.shape)]), np.full(len(x), cutoff / 2)
    # A search in another lobe starts gently, so that it does not cross the ridge around a shallow one.
    depth = np.clip(1 - local.value[count:] / cutoff, 1e-3, 1)
    margins[count : len(centres)] *= depth / 2
    weights[count : len(centres)] *= np.sqrt(depth) / 3
    origins = signs * target(x, targets).value
    lagrangian = _AugmentedLagrangian(deviance, target, cutoff, targets, signs, origins, weights, margins)
    x, value, inside, converged = lagrangian.solve(x, fallback, tolerance, tick)
    reached = np.where(converged, value, -np.inf).reshape(-1, count)
    best = ((reached >= reached.max(0) - 1e-6).argmax(0) * count + np.arange(count)).reshape(-1, 2)
    return Bounds(x[best], (signs * value)[best], inside[best], converged[best])


@dataclass(frozen=True)
class _AugmentedLagrangian:
    """(deviance − cutoff + margin)₊² / (2 margin) − weight · sign · target, whose every minimum lies on the profile.

    The arrays have an entry for each search, and `solve` updates the last three from round to round.
    """

    deviance: Deviance
    target: Target
    cutoff: float
    targets: Ints
    signs: Floats  # −1 for a lower bound, and 1 for an upper one
    origins: Floats  # subtracted from sign · target, so that the value stays small and keeps its digits
    weights: Floats  # they converge to the profile's slope at the bound, in deviance per unit of the target
    margins: Floats

    def solve(self, x: Floats, fallback: Floats, tolerance: float, tick: Callable[[], object]) -> Bounds:
        """Maximise sign · target from each row of `x`, or failing that of `fallback`. The result has a row for each."""
        todo, close, tolerance = np.arange(len(x)), np.sqrt(tolerance) * self.cutoff, tolerance * self.cutoff
        bounds = Bounds(x, np.zeros(len(x)), np.zeros(len(x), dtype=bool), np.zeros(len(x), dtype=bool))
        deviance, last_excess = self.deviance(x, self.targets), np.full(len(x), np.inf)

        def move(which: Flags, points: Floats) -> None:
            if which.any():
                x[todo[which]] = points[which]
                for kept, new in zip(deviance, self.deviance(points[which], self.targets[todo[which]]), strict=True):
                    kept[which] = new

        for attempt in range(ROUNDS):
            minimum = minimise(self, x[todo], self(x[todo], todo, deviance), todo, tolerance, tick, STEPS)
            x[todo] = minimum.phi + minimum.step
            deviance = self.deviance(x[todo], self.targets[todo])
            move(~(self(x[todo], todo, deviance).value <= minimum.value + tolerance), minimum.phi)

            value = self.signs[todo] * self.target(x[todo], self.targets[todo]).value
            excess, slope = deviance.value - self.cutoff, self._penalty_slope(deviance.value, todo)
            crossed = (np.abs(excess) < close) & (minimum.converged | (attempt > 8))
            bounds.inside[todo] = (slope < 0.01) & (np.abs(value - self.origins[todo]) < 1e-6) & (attempt > 0)
            self.weights[todo] /= np.clip(np.nan_to_num(slope, nan=1), 0.1, 10)
            self.origins[todo], bounds.value[todo] = value, value - np.where(crossed, excess / self.weights[todo], 0)
            bounds.converged[todo] = done = crossed | bounds.inside[todo]

            # A wide margin can let a search fall into a local minimum outside the region, which it would never leave.
            stuck = ~done & ~(excess < 0.7 * last_excess[todo])
            last_excess[todo] = np.where((excess > 0) & ~stuck, excess, np.inf)
            move(stuck, fallback[todo])
            deviance, todo = QuadraticModel(*(each[~done] for each in deviance)), todo[~done]
            if not len(todo):
                break
            self.margins[:] = np.maximum(self.margins / NARROWING, 2 * close)
        return bounds

    def _penalty_slope(self, deviance: Floats, searches: Ints) -> Floats:
        """In the deviance; it is one at the cutoff. At a minimum the profile's own slope is the weight over this."""
        return np.maximum((deviance - self.cutoff) / self.margins[searches] + 1, 0)

    def __call__(self, x: Floats, searches: Ints, deviance: QuadraticModel | None = None) -> QuadraticModel:
        deviance = deviance or self.deviance(x, self.targets[searches])
        target, sign, margin = self.target(x, self.targets[searches]), self.signs[searches], self.margins[searches]
        weight, slope = sign * self.weights[searches], self._penalty_slope(deviance.value, searches)
        hessian = (
            slope[:, None, None] * deviance.hessian
            + ((slope > 0) / margin)[:, None, None] * deviance.gradient[:, None] * deviance.gradient[:, :, None]
            - weight[:, None, None] * target.hessian
        )
        # Where the penalty is zero, nothing else tells a step how small the region is.
        width = np.sqrt(8 * self.cutoff / np.abs(deviance.hessian.diagonal(0, 1, 2)))
        value = margin * slope**2 / 2 - weight * (target.value - sign * self.origins[searches])
        gradient = slope[:, None] * deviance.gradient - weight[:, None] * target.gradient
        return QuadraticModel(value, gradient, hessian, np.minimum(deviance.units, width), hessian, deviance.error)
