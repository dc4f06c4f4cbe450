"""What a solver offers. With Var(y) = σ²H and H = R + ZGZᵀ, everything is in the space of Z's q columns.

K = (G⁻¹ + ZᵀR⁻¹Z)⁻¹ is the covariance of the random effects given y and β, over σ².
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, Self

from linmix.arrays import Floats
from linmix.engine.random_matrix import RandomMatrix
from linmix.engine.ztz import ZtZ


class Factorization(Protocol):
    """H for a batch of covariances of the random effects."""

    @property
    def logdet(self) -> Floats | float:
        """(B,): log|I + GZᵀR⁻¹Z|, which is log|H| − log|R|. It may be an estimate, good enough for the search."""

    @property
    def logdet_error(self) -> Floats | float:
        """(B,): the standard error of `logdet`, which is zero if it is exact."""

    def logdet_correction(self) -> tuple[Floats | float, Floats | float]:
        """(B,) each: what makes `logdet` as accurate as a result should be, and the standard error that is left."""

    @property
    def exact(self) -> Factorization:
        """The same with nothing estimated. Raises `TooLargeError`."""

    def differencing(self) -> AbstractContextManager[None]:
        """A context for finite differences: what is factorised within it is estimated from the same probes as this."""

    def estimated_row_variances(self, Z: RandomMatrix) -> Floats | None:
        """(B, n): zᵀKz for each row of Z, or None if the blocks of `exact` give them with less work."""

    def solve(self, cross: Floats) -> tuple[Floats, Floats]:
        """From ZᵀR⁻¹w for some vectors w, (B, c, q): their BLUPs b = K ZᵀR⁻¹w, and a = ZᵀH⁻¹w, so that b = G a."""

    def project(self, vectors: Floats) -> Floats:
        """ZᵀH⁻¹Z applied to `vectors` (B, c, q)."""

    @property
    def traces(self) -> list[Floats]:
        """Per grouping factor, (B, k, k): ∂ log|H| / ∂Σ, the sum over independent levels of their blocks of ZᵀH⁻¹Z."""

    def level_covariances(self, factor: int) -> Floats:
        """(B, k, k, m): the diagonal blocks of K for the levels of a grouping factor.

        Under a dense known covariance they are left at zero for the levels without rows, where each costs a solve.
        """

    def link_covariances(self) -> dict[tuple[int, int], Floats]:
        """(B, k, l, links): the blocks of K wherever `ZtZ.off_diagonal` has one."""


class ExactFactorization:
    """The part of a `Factorization` that is the same for all that estimate nothing."""

    @property
    def logdet_error(self) -> float:
        return 0.0

    def logdet_correction(self) -> tuple[float, float]:
        return 0.0, 0.0

    @property
    def exact(self) -> Self:
        return self

    def differencing(self) -> AbstractContextManager[None]:
        return nullcontext()

    def estimated_row_variances(self, Z: RandomMatrix) -> None:
        return None


class Solver(Protocol):
    """ZᵀR⁻¹Z, prepared for many factorisations."""

    @property
    def ztz(self) -> ZtZ: ...

    @property
    def memory(self) -> int:
        """The floats that one member's factorisation holds, roughly."""

    @property
    def work(self) -> float:
        """The floating-point operations of one member's factorisation, roughly."""

    def factorize(self, covs: list[Floats]) -> Factorization:
        """At `covs`: per grouping factor, (B, k, k), the covariance of a level's effects over σ²."""

    def reweighted(self, ztz: ZtZ) -> Solver:
        """For other values on the same pattern, which may differ from member to member."""
