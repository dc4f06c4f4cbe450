"""The distribution of the responses given their linear predictors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from linmix.arrays import Floats
from linmix.covariance.residual import ResidualCovariance, ResidualStructure
from linmix.families.protocols import Family
from linmix.fitting.family_response import FamilyResponse
from linmix.fitting.fit import Fit


class RowDistribution(Protocol):
    def draw(self, rng: np.random.Generator, shape: tuple[int, int], predictors: Callable[[], Floats]) -> Floats:
        """(B, n): responses on the scale of `Design.response`. `predictors` draws Xβ + Zb, with any offset."""


@dataclass(frozen=True, eq=False)
class NormalResiduals:
    structure: ResidualStructure
    psi: Floats  # (1, its parameters)
    scale: float  # σ²

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], predictors: Callable[[], Floats]) -> Floats:
        noise = self.structure.apply(ResidualCovariance.unwhiten, self.psi, rng.standard_normal(shape))
        return noise * self.scale**0.5 + predictors()


@dataclass(frozen=True, eq=False)
class FamilyDraws:
    family: Family
    response: FamilyResponse
    extras: Sequence[Floats]  # each (1, n) or (1, 1)
    shift: float = 0.0  # as in `FamilyEstimates`

    def draw(self, rng: np.random.Generator, shape: tuple[int, int], predictors: Callable[[], Floats]) -> Floats:
        values = self.family.draw(rng, predictors() + self.shift, self.extras, self.response.trials)
        return self.response.responses(values)


def estimated_distribution(fit: Fit) -> RowDistribution:
    """At a fit's estimates."""
    if (estimates := fit.family) is None:
        return NormalResiduals(fit.problem.residual_structure, fit.batch.psi, fit.scale)
    return FamilyDraws(estimates.model.family, estimates.model.response, estimates.extras, float(estimates.shift[0]))
