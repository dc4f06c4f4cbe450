"""Newton's method in a trust region, for a batch of independent problems."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.engine.objectives.protocols import QuadraticModel
from linmix.linalg.tiny import eigh, matmul

MAX_STEPS = 500
FIRST_RADIUS, LARGEST_RADIUS = 0.5, 4.0  # in `QuadraticModel.units`
SHORT_STEP = 0.01  # in those units, over which the Hessian changes less than its approximation errs
NEAR_GAIN = 0.3  # a step that promises less than this is near the optimum
ERROR_MARGIN = 5  # standard errors, within which estimated values may be equal


class Minimum(NamedTuple):
    phi: Floats  # (B, P)
    step: Floats  # (B, P): a last step, too small to have been tried
    value: Floats  # (B,): infinite where the start was refused
    units: Floats  # (B, P)
    converged: Flags  # (B,)


def minimise(
    function: Callable[[Floats, Ints], QuadraticModel],
    start: Floats,
    here: QuadraticModel,
    members: Ints,
    tolerance: float,
    tick: Callable[[], object] = lambda: None,
    steps: int = MAX_STEPS,
    stiff: float = np.inf,
    scaling: Flags | None = None,
) -> Minimum:
    """Descend from each row of `start` until less than `tolerance` is left to gain.

    `function` is called with the points that are still moving, and with their entries of `members`.
    `here` is its result at the start. The region is narrowed along any direction whose information, over one unit, is
    more than `stiff`. It would otherwise shrink as a whole, and the other directions would crawl. Parameters
    marked in `scaling` (P,) grow together on a log scale; see `_moved`.
    """
    count, size = start.shape
    minimum = Minimum(
        start.copy(), np.zeros(start.shape), np.full(count, np.inf), np.ones(start.shape), np.zeros(count, dtype=bool)
    )
    usable = _is_finite(here)
    index, phi, here = np.flatnonzero(usable), start[usable], QuadraticModel(*(each[usable] for each in here))
    radius, secant = np.full(len(index), FIRST_RADIUS), np.zeros((len(index), size, size))
    earlier = np.zeros(len(index))  # what the step before promised, if it was taken
    for remaining in reversed(range(steps if len(index) else 0)):
        tick()
        step, gain, length = _propose(here, secant, radius, stiff)
        # The last step is taken unseen, so what counts is the gain that it leaves, judging by the progress so far.
        left_to_gain = gain * np.maximum(10 * gain / np.maximum(earlier, 10 * gain + 1e-300), 1e-3)
        moving = (left_to_gain > tolerance) & (remaining > 0)
        if not moving.all():
            done = index[~moving]
            for kept, values in zip(minimum, (phi, step, here.value, here.units), strict=False):
                kept[done] = values[~moving]
            # A region that has shrunk to nothing promises nothing: that is only an optimum if rounding shrank it.
            promised = gain if radius.min() > 0.1 else _propose(here, secant, np.maximum(radius, 0.1), stiff)[1]
            minimum.converged[done] = promised[~moving] < 1e-3
            if not moving.any():
                break
            index, phi, radius, secant = index[moving], phi[moving], radius[moving], secant[moving]
            step, gain, length = step[moving], gain[moving], length[moving]
            here = QuadraticModel(*(each[moving] for each in here))

        moved = phi + step if scaling is None else _moved(phi, step, here.units, scaling)
        there = function(moved, members[index])
        rounding = 1e-13 * np.abs(here.value) + 1e-11
        # When σ is tiny, rounding can hide a small fall of the value, which the gradients still show. So can the
        # error of a value that is an estimate.
        fall, by_gradients = here.value - there.value, -((here.gradient + there.gradient) * step).sum(1) / 2
        hidden = 1e-3 * (length < SHORT_STEP) + ERROR_MARGIN * (here.error + there.error)
        fall = np.where(np.abs(fall - by_gradients) < hidden, by_gradients, fall)
        ratio = np.where(_is_finite(there), (fall + rounding) / (gain + rounding), -1)
        radius = np.where(ratio < 0.25, length / 3, np.where(ratio > 0.55, np.maximum(radius, 2 * length), radius))
        radius = np.minimum(radius, LARGEST_RADIUS)
        better = ratio > 0
        earlier = gain * better
        secant = _secant_update(secant, here, there, step, better & ((gain < NEAR_GAIN) | (length < SHORT_STEP)))
        if better.all():
            phi, here = moved, there
        else:
            phi = np.where(better[:, None], moved, phi)
            here = QuadraticModel(*(np.where(better, new.T, old.T).T for new, old in zip(there, here, strict=True)))
    return minimum


def _moved(phi: Floats, step: Floats, units: Floats, scaling: Flags) -> Floats:
    """φ after a step, in which the common growth of the `scaling` parameters is compounded unless they are near zero.

    As σ shrinks, SDs over σ grow as the exponentials of log variances over σ². Straight steps would crawl there.
    """
    sizes = scaling * phi / units
    square = (sizes * sizes).sum(1, keepdims=True)
    growth = scaling * (sizes * step / units).sum(1, keepdims=True) * square / (square * square + 0.03)
    return (phi + step - growth * phi) * np.exp(growth)


def _is_finite(model: QuadraticModel) -> Flags:
    return np.isfinite(model.value + model.gradient.sum(1) + model.hessian.sum((1, 2)) + model.units.sum(1))


def _propose(here: QuadraticModel, secant: Floats, radius: Floats, stiff: float) -> tuple[Floats, Floats, Floats]:
    """The best step of the quadratic model within a box on its own axes; the gain that it promises; and its length."""
    units = here.units
    squares = units[:, None] * units[:, :, None]
    hessian, information = (here.hessian + secant) * squares, here.information * squares
    if information.max() > stiff:
        values, vectors = eigh(information)
        shrink = (vectors / np.sqrt(np.maximum(values / stiff, 1))[:, None]) @ vectors.mT
        curvatures, axes = eigh(shrink @ hessian @ shrink)
        axes = shrink @ axes
    else:
        curvatures, axes = eigh(hessian)
    gradient = matmul((here.gradient * units)[:, None], axes)[:, 0]
    # Along an axis that the data do not inform, the sign of the curvature is noise.
    flat = 0.01 * np.abs(gradient).max(1, keepdims=True) + 1e-11 * np.abs(curvatures[:, -1:]) + 1e-12
    newton = np.where(curvatures > -flat, np.abs(gradient) / np.maximum(curvatures, flat), np.inf)
    sizes = np.minimum(newton, radius[:, None])
    gain = (sizes * (np.abs(gradient) - curvatures * sizes / 2)).sum(1)
    return matmul(axes, np.copysign(sizes, -gradient)[..., None])[..., 0] * units, gain, sizes.max(1)


def _secant_update(secant: Floats, here: QuadraticModel, there: QuadraticModel, step: Floats, near: Flags) -> Floats:
    """The correction of the approximate Hessian, updated from the change of the gradient as in the DFP formula.

    Away from the optimum the Hessian's error changes too fast to be tracked, and the correction is dropped.
    """
    if not near.any():
        return np.zeros(secant.shape)
    column = step[..., None]
    expected = ((here.hessian + there.hessian) / 2 + secant) @ column
    surprise = (there.gradient - here.gradient)[..., None] - expected
    curvature = column.mT @ expected
    toward = expected / np.where(curvature > 0, curvature, np.inf)
    half = (surprise - toward * (column.mT @ surprise / 2)) * toward.mT
    # A correction that has made the curvature along the step negative would never be mended, so it is dropped.
    return np.where(near[:, None, None] & (curvature > 0), secant + half + half.mT, 0.0)
