"""Newton's method in a trust region, for a batch of independent problems."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linmix.arrays import Flags, Floats, Ints

STEPS = 500
FIRST_RADIUS, LARGEST_RADIUS = 0.5, 4.0  # in `Local.units`
NEAR = 0.3  # a step that promises less than this is near the optimum


class Local(NamedTuple):
    """A function near a point. Where the value is not finite the point is refused."""

    value: Floats  # (B,)
    gradient: Floats  # (B, P)
    hessian: Floats  # (B, P, P): an approximation, which may be indefinite
    units: Floats  # (B, P): a large but sensible step in each parameter
    information: Floats  # (B, P, P): the part of `hessian` that comes from the data and not from the parametrisation


class Minimum(NamedTuple):
    phi: Floats  # (B, P)
    step: Floats  # (B, P): a last step, too small to have been tried
    value: Floats  # (B,): infinite where the start was refused
    units: Floats  # (B, P)
    converged: Flags  # (B,)


def minimise(
    function: Callable[[Floats, Ints], Local],
    start: Floats,
    here: Local,
    members: Ints,
    tolerance: float,
    tick: Callable[[], object] = lambda: None,
    steps: int = STEPS,
    stiff: float = np.inf,
) -> Minimum:
    """Descend from each row of `start` until less than `tolerance` is left to gain.

    `function` is called with the points that are still moving, and with their entries of `members`.
    `here` is its result at the start. The region is narrowed along any direction whose information, over one unit, is
    more than `stiff`. It would otherwise shrink as a whole, and the other directions would crawl.
    """
    count, size = start.shape
    found = Minimum(
        start.copy(), np.zeros(start.shape), np.full(count, np.inf), np.ones(start.shape), np.zeros(count, dtype=bool)
    )
    usable = _finite(here)
    index, phi, here = np.flatnonzero(usable), start[usable], Local(*(each[usable] for each in here))
    radius, secant = np.full(len(index), FIRST_RADIUS), np.zeros((len(index), size, size))
    earlier = np.zeros(len(index))  # what the step before promised, if it was taken
    for remaining in reversed(range(steps if len(index) else 0)):
        tick()
        step, gain, length = _propose(here, secant, radius, stiff)
        # The last step is taken unseen, so what counts is what it leaves, judging by the progress so far.
        left = gain * np.maximum(10 * gain / np.maximum(earlier, 10 * gain + 1e-300), 1e-3)
        moving = (left > tolerance) & (remaining > 0)
        if not moving.all():
            done = index[~moving]
            for kept, values in zip(found, (phi, step, here.value, here.units), strict=False):
                kept[done] = values[~moving]
            # A region that has shrunk to nothing promises nothing: that is only an optimum if rounding shrank it.
            promised = gain if radius.min() > 0.1 else _propose(here, secant, np.maximum(radius, 0.1), stiff)[1]
            found.converged[done] = promised[~moving] < 1e-3
        if not moving.any():
            break
        if not moving.all():
            index, phi, radius, secant = index[moving], phi[moving], radius[moving], secant[moving]
            step, gain, length, here = step[moving], gain[moving], length[moving], Local(*(x[moving] for x in here))
        there = function(phi + step, members[index])
        rounding = 1e-13 * np.abs(here.value) + 1e-11
        ratio = np.where(_finite(there), (here.value - there.value + rounding) / (gain + rounding), -1)
        radius = np.where(ratio < 0.25, length / 3, np.where(ratio > 0.55, np.maximum(radius, 2 * length), radius))
        radius = np.minimum(radius, LARGEST_RADIUS)
        better = ratio > 0
        earlier = gain * better
        secant = _correct(secant, here, there, step, better & (gain < NEAR))
        if better.all():
            phi, here = phi + step, there
        else:
            phi = phi + step * better[:, None]
            here = Local(*(np.where(better, new.T, old.T).T for new, old in zip(there, here, strict=True)))
    return found


def _finite(local: Local) -> Flags:
    return np.isfinite(local.value + local.gradient.sum(1) + local.hessian.sum((1, 2)) + local.units.sum(1))


def _propose(here: Local, secant: Floats, radius: Floats, stiff: float) -> tuple[Floats, Floats, Floats]:
    """The best step of the quadratic model within a box on its own axes; what it promises; and its length."""
    units = here.units
    squares = units[:, None] * units[:, :, None]
    hessian, information = (here.hessian + secant) * squares, here.information * squares
    if information.max() > stiff:
        values, vectors = np.linalg.eigh(information)
        shrink = (vectors / np.sqrt(np.maximum(values / stiff, 1))[:, None]) @ vectors.mT
        curvatures, axes = np.linalg.eigh(shrink @ hessian @ shrink)
        axes = shrink @ axes
    else:
        curvatures, axes = np.linalg.eigh(hessian)
    slopes = ((here.gradient * units)[:, None] @ axes)[:, 0]
    # Along an axis that the data do not inform, the sign of the curvature is noise.
    flat = 0.01 * np.abs(slopes).max(1, keepdims=True) + 1e-11 * np.abs(curvatures[:, -1:]) + 1e-12
    reach = np.where(curvatures > -flat, np.abs(slopes) / np.maximum(curvatures, flat), np.inf)
    sizes = np.minimum(reach, radius[:, None])
    gain = (sizes * (np.abs(slopes) - curvatures * sizes / 2)).sum(1)
    return (axes @ np.copysign(sizes, -slopes)[..., None])[..., 0] * units, gain, sizes.max(1)


def _correct(secant: Floats, here: Local, there: Local, step: Floats, near: Flags) -> Floats:
    """Learn the Hessian's error from the change of the gradient, by the least update in the model's own metric.

    Away from the optimum the error changes too fast to be learnt, and is forgotten.
    """
    if not near.any():
        return np.zeros(secant.shape)
    column = step[..., None]
    expected = ((here.hessian + there.hessian) / 2 + secant) @ column
    miss = (there.gradient - here.gradient)[..., None] - expected
    curvature = column.mT @ expected
    toward = expected / np.where(curvature > 0, curvature, np.inf)
    half = (miss - toward * (column.mT @ miss / 2)) * toward.mT
    # A correction that has made the curvature along the step negative would never be mended, so it is dropped.
    return np.where(near[:, None, None] & (curvature > 0), secant + half + half.mT, 0.0)
