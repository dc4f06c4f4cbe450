"""What the optimiser and a fit need of an objective, and how an objective evaluates a long batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.covariance.parameters import CovarianceParameters
from linmix.engine.basis import WorkingBasis
from linmix.engine.solvers.protocols import Factorization
from linmix.engine.ztz import ZtZ
from linmix.linalg.core_space import CoreSpace
from linmix.linalg.threads import one_thread
from linmix.linalg.tiny import eigh

BATCH_MEMORY = 2**18  # floats in one batch's arrays: enough to spread Python's cost, few enough to stay in the cache


class QuadraticModel(NamedTuple):
    """A function near each of a batch of points. Where the value is not finite the point is refused."""

    value: Floats  # (B,)
    gradient: Floats  # (B, P)
    hessian: Floats  # (B, P, P): an approximation, which may be indefinite
    units: Floats  # (B, P): a large but sensible step in each parameter
    information: Floats  # (B, P, P): the part of `hessian` that comes from the data and not from the parametrisation
    error: Floats  # (B,): the standard error of a `value` that is only an estimate; else zero

    def error_axes(self) -> tuple[Floats, Floats]:
        """The Hessian's eigenvalues in `units`, (B, P), and its axes, (B, P, P), each one standard error long.

        No axis is longer than a unit.
        """
        units = self.units[:, None]
        curvatures, vectors = eigh(np.nan_to_num(self.hessian * units * units.mT))
        return curvatures, vectors.mT * np.sqrt(2 / np.maximum(curvatures, 2))[..., None] * units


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


class Solution(Protocol):
    """The estimates at a batch of φ, in the working basis: a `PLSSolution` or a `LaplaceSolution`."""

    @property
    def basis(self) -> WorkingBasis: ...

    @property
    def value(self) -> Floats:
        """(B,): the objective."""

    @property
    def scale(self) -> Floats:
        """(B,): σ², to which all covariances are relative. It is one where the family has none."""

    @property
    def gamma(self) -> Floats:
        """(B, p): the coefficients of Q."""

    @property
    def level(self) -> Floats:
        """(B,): the part of the intercept that is kept apart from γ."""

    @property
    def core(self) -> CoreSpace:
        """The directions of γ outside which its covariance is σ²I at any φ. Usually they are all."""

    @property
    def cov_root(self) -> Floats:
        """(B, p, p), or condensed to the `core`: F with FᵀF = Var(γ)/σ²."""

    @property
    def runaway_gamma(self) -> Floats:
        """(B, r, p): rows that span the directions in which γ has no finite estimate. Some may be zero."""

    @property
    def b(self) -> Floats:
        """(B, q): the BLUPs."""

    @property
    def blup_slopes(self) -> Floats:
        """(B, p, q), or with γ condensed to the `core`: how far the BLUPs fall as each of γ rises."""

    @property
    def ztz(self) -> ZtZ: ...

    @property
    def factorization(self) -> Factorization: ...

    @property
    def cancellation(self) -> Floats:
        """(B,): the factor by which rounding is magnified."""


class FittedObjective(Objective, Protocol):
    """An objective as a fit reads it, at and near the optimum. Each takes back only its own kind of `Solution`."""

    def at(self, phi: Floats, members: Ints) -> Solution: ...

    def gradient(self, phi: Floats, solution: Any) -> Floats: ...

    def model_at(self, phi: Floats, solution: Any) -> QuadraticModel: ...

    def checkpoint(self, members: Ints) -> Any:
        """What a pickle must keep of the search, beside φ, for some responses to have the same solutions again."""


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
