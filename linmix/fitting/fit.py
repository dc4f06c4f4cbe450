"""A single fit: a batch of one without its batch axis, and its residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linmix.arrays import Flags, Floats
from linmix.covariance.residual import ResidualCovariance
from linmix.design import Design, ModelSpec
from linmix.engine.basis import WorkingBasis
from linmix.engine.layout import RandomLayout
from linmix.fitting.family_estimates import FamilyEstimates
from linmix.fitting.fits import Fits
from linmix.fitting.problem import Problem
from linmix.fitting.refusals import needing_factorization
from linmix.linalg.roots import symmetric_root
from linmix.pickling import PicklesWithoutCache
from linmix.progress import Progress


@dataclass(frozen=True, eq=False)
class Fit(PicklesWithoutCache):
    """The fit of a design's own response. `Problem` and `Fits` describe the properties that they have too."""

    batch: Fits

    @classmethod
    def of(cls, problem: Problem, reml: bool, progress: bool | None = False) -> Fit:
        with Progress(progress, "Fitting", "steps") as tick:
            return cls(Fits.of(problem, reml, problem.likelihood.fit(reml, tick)))

    @property
    def family(self) -> FamilyEstimates | None:
        return self.batch.family

    def exactly(self, what: str, advice: str) -> Fit:
        """The same estimates on the exact solver, or a refusal of `what` needs it, with some `advice`."""
        factorization = self.batch.solution.factorization
        with needing_factorization(self.design, what, advice):
            if factorization.exact is factorization:
                return self
        problem = replace(self.problem, solver="exact")
        return Fit(replace(self.batch, problem=problem, known_objective=None, known_solution=None))

    @property
    def problem(self) -> Problem:
        return self.batch.problem

    @property
    def design(self) -> Design:
        return self.problem.design

    @property
    def spec(self) -> ModelSpec:
        return self.problem.spec

    @property
    def layout(self) -> RandomLayout:
        return self.problem.layout

    @property
    def basis(self) -> WorkingBasis:
        return self.problem.basis

    @property
    def p(self) -> int:
        return self.problem.p

    @property
    def names(self) -> list[str]:
        return self.problem.names

    @property
    def reml(self) -> bool:
        return self.batch.reml

    @property
    def restricted(self) -> bool:
        """Whether `deviance` is a REML criterion."""
        return self.reml and not self.problem.least_squares

    @property
    def converged(self) -> bool:
        return bool(self.batch.converged[0])

    @property
    def deviance(self) -> float:
        return float(self.batch.deviance[0])

    @property
    def deviance_error(self) -> float:
        return float(self.batch.deviance_error[0])

    @property
    def scale(self) -> float:
        return float(self.batch.scale[0])

    @property
    def beta(self) -> Floats:
        return self.batch.beta[0]

    @property
    def params(self) -> Floats:
        return self.batch.params[0]

    @cached_property
    def params_root(self) -> Floats:
        """(p, p): its rows' inner products are the covariances of the `params`."""
        return self.batch.loadings(self.basis.to_params)[0]

    @property
    def params_run_off(self) -> Flags:
        """(p,): which of the `params` have no finite estimate."""
        return self.batch.runs_off(self.basis.to_params)[0]

    @property
    def covs(self) -> list[Floats]:
        return [cov[0] for cov in self.batch.covs]

    @cached_property
    def roots(self) -> list[Floats]:
        """Per random term, (k, k): T with TTᵀ = Σ. At a far origin zᵀΣz loses its digits, and |Tᵀz|² does not."""
        pairs = zip(self.basis.random, self.batch.working_covs, strict=True)
        return [change @ symmetric_root(cov[0] * self.scale) for change, cov in pairs]

    @cached_property
    def residuals(self) -> Floats:
        """(n,): y − Xβ − Zb on the rows used."""
        return self.design.rows.y - self.batch.predict(self.design.rows)[0]

    @property
    def scaled_residuals(self) -> Floats:
        """(n,): the residuals made independent with unit variance, were they the true errors."""
        return self.whiten(self.residuals[None])[0] / self.scale**0.5

    @cached_property
    def residual_variances(self) -> Floats:
        """(n,): the residual variance of each row."""
        structure = self.problem.residual_structure
        variances = self.scale * np.exp(structure.log_variances(self.batch.psi)[0])[structure.cells]
        return variances if structure.weights is None else variances / structure.weights

    def whiten(self, values: Floats) -> Floats:
        """L⁻¹ applied to `values` (c, n) of the rows used, where R = LLᵀ."""
        return self.problem.residual_structure.apply(ResidualCovariance.whiten, self.batch.psi, values)

    def by_precision(self, values: Floats) -> Floats:
        """R⁻¹ applied to `values` (c, n) of the rows used."""
        return self.problem.residual_structure.apply(ResidualCovariance.solve, self.batch.psi, values)
