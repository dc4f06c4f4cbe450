"""What the optimiser needs of an objective, and how an objective evaluates a long batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.covariance.parameters import CovarianceParameters
from linmix.linalg.threads import one_thread

BATCH_MEMORY = 2**19  # floats in one batch's arrays: enough to spread Python's cost, few enough to stay in the cache


class QuadraticModel(NamedTuple):
    """A function near each of a batch of points. Where the value is not finite the point is refused."""

    value: Floats  # (B,)
    gradient: Floats  # (B, P)
    hessian: Floats  # (B, P, P): an approximation, which may be indefinite
    units: Floats  # (B, P): a large but sensible step in each parameter
    information: Floats  # (B, P, P): the part of `hessian` that comes from the data and not from the parametrisation


class Objective(Protocol):
    """−2 log-likelihood of one model for some responses. `members` (B,) says which response each row of φ is for."""

    @property
    def parameters(self) -> CovarianceParameters: ...

    @property
    def nobs(self) -> int: ...

    @property
    def memory(self) -> int:
        """The floats that one member's evaluation holds, roughly."""

    @property
    def work(self) -> float:
        """The floating-point operations for one member's value and derivatives, roughly."""

    def quadratic_model(self, phi: Floats, members: Ints) -> QuadraticModel: ...


@one_thread()
def in_batches(
    objective: Objective, evaluate: Callable[[Floats, Ints], Sequence[Floats]], phi: Floats, members: Ints
) -> Sequence[Floats]:
    """The arrays of evaluate(phi, members), computed for a bounded number of members at a time."""
    width = max(1, BATCH_MEMORY // objective.memory)
    if len(phi) <= width:
        return evaluate(phi, members)
    parts = [evaluate(phi[i : i + width], members[i : i + width]) for i in range(0, len(phi), width)]
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
