"""The solver for a dense known covariance K that has levels without rows, which it keeps out of the equations.

The BLUPs are b = G a, where a = ZᵀH⁻¹w is zero at those levels. So theirs take one product with a part of K.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from linmix.arrays import Floats
from linmix.covariance.levels import DenseLevels
from linmix.engine.layout import RandomLayout
from linmix.engine.solvers.protocols import ExactFactorization, Factorization, Solver
from linmix.engine.ztz import ZtZ


def observed_layout(layout: RandomLayout) -> RandomLayout:
    """The layout without those levels. Its factors stand in the same order."""
    dense = {f: replace(each, places=each.places[: each.observed]) for f, each in layout.dense.items()}
    levels = [dense[f].observed if f in dense else m for f, m in enumerate(layout.levels)]
    return RandomLayout(levels, layout.terms, layout.coupled, {**layout.related, **dense})


def observed_ztz(inner: RandomLayout, ztz: ZtZ) -> ZtZ:
    return ZtZ([own[..., :m] for own, m in zip(ztz.diagonal, inner.levels, strict=True)], ztz.off_diagonal)


@dataclass(frozen=True, eq=False)
class UnobservedLevelsSolver:
    """A `Solver`, around an `inner` one on the `observed_layout`."""

    layout: RandomLayout
    ztz: ZtZ
    inner_layout: RandomLayout
    inner: Solver

    @property
    def memory(self) -> int:
        return self.inner.memory

    @property
    def work(self) -> float:
        return self.inner.work

    @property
    def extended(self) -> Mapping[int, DenseLevels]:
        return {f: each for f, each in self.layout.dense.items() if each.observed < self.layout.levels[f]}

    def factorize(self, covs: list[Floats]) -> UnobservedLevelsFactorization:
        return UnobservedLevelsFactorization(self, covs, self.inner.factorize(covs))

    def reweighted(self, ztz: ZtZ) -> UnobservedLevelsSolver:
        return replace(self, ztz=ztz, inner=self.inner.reweighted(observed_ztz(self.inner_layout, ztz)))


def _resized(vectors: Floats, source: RandomLayout, target: RandomLayout) -> Floats:
    """`vectors` (B, c, q) without the last levels of some factors, or with zeros for further ones."""
    resized = np.zeros((*vectors.shape[:2], target.size))
    for f, m in enumerate(map(min, source.levels, target.levels)):
        target.part(resized, f)[..., :m] = source.part(vectors, f)[..., :m]
    return resized


@dataclass(frozen=True, eq=False)
class UnobservedLevelsFactorization(ExactFactorization):
    """A `Factorization`."""

    solver: UnobservedLevelsSolver
    covs: list[Floats]
    inner: Factorization

    @property
    def logdet(self) -> Floats | float:
        return self.inner.logdet

    @property
    def traces(self) -> list[Floats]:
        return self.inner.traces

    def solve(self, cross: Floats) -> tuple[Floats, Floats]:
        layout, inner = self.solver.layout, self.solver.inner_layout
        # Only the variances of predictions put anything at levels without rows. It is regressed on the other levels.
        sides = _resized(cross, layout, inner)
        passed: dict[int, tuple[Floats, Floats]] = {}
        for f, dense in self.solver.extended.items():
            own = layout.part(cross, f)[..., dense.observed :]
            if len(at := np.flatnonzero(own.any((0, 1, 2)))):
                spread = np.tensordot(own[..., at], dense.rows(dense.observed + at), 1)
                regressed = np.tensordot(np.tensordot(spread[..., : dense.observed], dense.dual, 1), dense.dual.T, 1)
                inner.part(sides, f)[...] += regressed
                passed[f] = regressed, spread[..., dense.observed :]
        b, a = (_resized(each, inner, layout) for each in self.inner.solve(sides))
        for f, dense in self.solver.extended.items():
            (regressed, spread), own, m = passed.get(f, (np.zeros(1), np.zeros(1))), layout.part(a, f), dense.observed
            own[..., :m] -= regressed
            own[..., m:] = layout.part(cross, f)[..., m:]
            related = np.tensordot(own[..., :m], dense.with_unobserved, 1) + spread
            layout.part(b, f)[..., m:] = self.covs[f][:, None] @ related
        return b, a

    def project(self, vectors: Floats) -> Floats:
        layout, inner = self.solver.layout, self.solver.inner_layout
        return _resized(self.inner.project(_resized(vectors, layout, inner)), inner, layout)

    def level_covariances(self, factor: int) -> Floats:
        own = self.inner.level_covariances(factor)
        return np.pad(own, [(0, 0)] * 3 + [(0, self.solver.layout.levels[factor] - own.shape[3])])

    def link_covariances(self) -> dict[tuple[int, int], Floats]:
        return self.inner.link_covariances()
