"""The variance parameters as functions of φ and σ² that need no factorisation, and their sampling covariance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmix.arrays import Floats
from linmix.fitting.fits import Fits
from linmix.fitting.parameter_covariance import delta_method
from linmix.fitting.problem import Problem


@dataclass(frozen=True, eq=False)
class Variances:
    """A batch of values of all the variance parameters."""

    problem: Problem
    phi: Floats  # (B, P)
    reported_scale: Floats  # (B,): σ²

    @classmethod
    def of(cls, fits: Fits) -> Variances:
        return cls(fits.problem, fits.phi, fits.reported_scale)

    @cached_property
    def covs(self) -> list[Floats]:
        """As `Fits.covs`."""
        pairs = zip(self.problem.basis.random, self.problem.parameters.term_covs(self.phi), strict=True)
        return [change @ cov @ change.T * self.reported_scale[:, None, None] for change, cov in pairs]

    @property
    def psi(self) -> Floats:
        return self.phi[:, self.problem.parameters.residual_span]


def sampling_covariance(fits: Fits, read: Callable[[Variances], Floats]) -> Floats:
    """(c, c): for one fit, the covariance of the estimates that `read` gives as (B, c), by the observed information."""
    (with_phi,) = delta_method(fits, lambda each: [read(Variances.of(each))]).changes
    step = 1e-5  # of log σ²
    ahead, behind = read(Variances(fits.problem, fits.phi.repeat(2, 0), fits.reported_scale * np.exp([step, -step])))
    changes = np.vstack([with_phi[0], (ahead - behind) / (2 * step) * np.sqrt(2 / fits.scale_df)])
    return changes.T @ changes
