"""How far anything read from a fit would move, were its variances off by their own standard errors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.criterion import Criterion
from linmix.engine.state import State
from linmix.linalg.threads import one_thread

Reader = Callable[[State], Sequence[Floats]]

CHEAP = 1e7  # operations per evaluation below which differences of second order cost little more than those of first
FLAT = 1e-6  # a direction with less curvature, over a large but sensible step, is one that the data do not determine


@dataclass(frozen=True)
class Sensitivity:
    """The sampling error of the variances of a batch of fits, as P independent errors and that of σ² given them.

    Along the profile, where σ² follows φ, the criterion's Hessian has no terms between φ and what is left of log σ².

    Attributes
    ----------
    moves
        (B, P, P): each row moves φ by one standard error, so that Var(φ) = movesᵀ moves. A flat direction's is zero.
    changes
        For each array that was read, (B, P, ...): what each move does to it, to first order.
    df
        Given φ, Var(log σ²) = 2 / df. It is infinite when σ is known.
    """

    moves: Floats
    changes: list[Floats]
    df: float


def satterthwaite_df(variances: Floats, spread: Floats, df: float) -> Floats:
    """The df of estimated `variances`, which are proportional to σ² and whose changes have the squares `spread`."""
    with np.errstate(divide="ignore"):
        return 1 / (spread / (2 * np.where(variances > 0, variances, 1) ** 2) + 1 / df)


def difference_step(state: State) -> Floats:
    """(B,): the step of a finite difference in standard errors, which is longer where rounding is magnified."""
    return np.clip(np.cbrt(1e-16 * state.cancellation), 1e-4, 0.1)


def inverse_curvature(hessian: Floats) -> Floats:
    """Rows whose outer products add up to twice the pseudo-inverse of each well-scaled `hessian` (..., P, P)."""
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian + hessian.mT) / 2)
    return vectors.mT * np.sqrt(2 / np.where(values > FLAT, values, np.inf))[..., None]


@one_thread()
def sensitivity(criterion: Criterion, phi: Floats, members: Ints, state: State, read: Reader) -> Sensitivity:
    """Differentiate the gradient, and whatever `read` returns, at the optima `phi` (B, P) whose `state` is given.

    `read` is called on neighbouring states in batches of any length, and returns arrays with that leading axis.
    """
    df = float(state.df) if criterion.known_scale is None else np.inf
    count, size = phi.shape
    if not size:
        return Sensitivity(np.empty((count, 0, 0)), [each[:, None][:, :0] for each in read(state)], df)

    # Along the axes of the approximate Hessian the true one is near 2I, however closely the parameters are tied.
    with np.errstate(divide="ignore"):  # a column of zeros in Z has no information, and `local` bounds its step
        local = criterion.local(phi, members, state)
    units = local.units[:, None]
    curvatures, vectors = np.linalg.eigh(np.nan_to_num(local.hessian * units * units.mT))
    axes = vectors.mT * np.sqrt(2 / np.maximum(curvatures, 2))[..., None] * units
    step = difference_step(state)

    def at(points: Floats, members: Ints) -> list[Floats]:
        there = criterion.at(points, members)
        return [criterion.gradient(points, there), *read(there)]

    central = criterion.work < CHEAP or curvatures.min() < 2 or step.max() > 1e-3
    offsets = (np.concatenate([axes, -axes], axis=1) if central else axes) * step[:, None, None]
    found = criterion.map(at, (phi[:, None] + offsets).reshape(-1, size), members.repeat(offsets.shape[1]))
    flat = [each.reshape(count, offsets.shape[1], -1) for each in found]
    if central:
        differences = [(each[:, :size] - each[:, size:]) / 2 for each in flat]
    else:
        bases = [local.gradient, *read(state)]
        differences = [each - base.reshape(count, 1, -1) for each, base in zip(flat, bases, strict=True)]
    mix = inverse_curvature(differences[0] @ axes.mT / step[:, None, None])
    changes = [
        (mix / step[:, None, None] @ difference).reshape(count, size, *each.shape[1:])
        for difference, each in zip(differences[1:], found[1:], strict=True)
    ]
    return Sensitivity(mix @ axes, changes, df)
