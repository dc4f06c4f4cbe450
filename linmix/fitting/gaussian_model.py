"""The likelihood of a linear model, from a design's cross-products to the engine's objective."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linmix.arrays import Floats
from linmix.covariance.parameters import CovarianceParameters
from linmix.design import Design
from linmix.engine.basis import WorkingBasis
from linmix.engine.cross_products import CrossProducts, FixedResponseBlock
from linmix.engine.objectives.gaussian import GaussianObjective, Weighting
from linmix.engine.objectives.known_weights import KnownWeights
from linmix.engine.objectives.pattern_sums import PatternSums
from linmix.engine.objectives.residual_rows import ResidualRows
from linmix.engine.responses import block_with_gaps, noise
from linmix.engine.solvers import choose_solver
from linmix.fitting.known_covariance import KnownCovariance
from linmix.fitting.likelihood import Estimates
from linmix.fitting.refusals import check_bounded, in_users_words
from linmix.fitting.residual_model import ResidualModel
from linmix.optimize.identifiability import FlatDirections
from linmix.optimize.multistart import Tick
from linmix.optimize.search import Optima, find_optima, refine
from linmix.optimize.zero_sigma import PerfectFitError, ceilings

NOISE_TRIALS = 10  # responses of noise that must all be refused before their design is
LARGEST_VALUE = 1e150  # of a response whose squares can be added up


@dataclass(frozen=True, eq=False)
class GaussianModel:
    """A `Likelihood`."""

    design: Design
    products: CrossProducts
    parameters: CovarianceParameters
    cov: Mapping[str, KnownCovariance]
    sigma: float | None
    residual_model: ResidualModel | None
    least_squares: bool
    solver: str | None

    @property
    def basis(self) -> WorkingBasis:
        return self.products.basis

    @property
    def extra_count(self) -> int:
        return int(self.sigma is None)

    @cached_property
    def _weighting(self) -> Weighting:
        products, residual = self.products, self.parameters.residual
        with in_users_words(self.design, self.residual_model, self.cov):
            if residual is None:
                vectors = products.p + 1 + self.parameters.count
                solver = choose_solver(products.layout, products.ztz, kind=self.solver, vectors=vectors)
                return KnownWeights.of(products, solver)
            return PatternSums.where_quicker(products, ResidualRows.of(products, self.design.rows, residual))

    def objective(self, reml: bool) -> GaussianObjective:
        """Least squares is always restricted: its tests use RSS/(n − p) whatever `reml` says."""
        objective = GaussianObjective(self.products, self.parameters, self._weighting, reml or self.least_squares)
        if self.sigma is not None:
            return replace(objective, known_scale=self.sigma**2)
        return replace(objective, ceilings=ceilings(self.products, self.parameters, reml))

    def fit(self, reml: bool, tick: Tick) -> Estimates:
        objective = self.objective(reml)
        with in_users_words(self.design, self.residual_model):
            if self.sigma is None and not self.products.block.gram[0, -1, -1] > 0:
                raise PerfectFitError
            optimum = refine(find_optima(objective, self.design, tick=tick), self.design, tick)
        if self.residual_model is not None:
            check_bounded(self.residual_model, optimum)
        return _estimates(optimum)

    def fit_batch(self, reml: bool, responses: Floats | None, flat: FlatDirections) -> Estimates:
        """An infinite response goes through the batch as zeros, and is left to be refused on its own."""
        finite = np.ones(1, dtype=bool) if responses is None else np.fmax.reduce(np.abs(responses), 1) < LARGEST_VALUE
        if responses is not None and not finite.all():
            responses = np.where(finite[:, None] | np.isnan(responses), responses, 0)
        estimates = _estimates(find_optima(self.resume(reml, responses, None), self.design, flat))
        return estimates._replace(is_settled=estimates.is_settled & finite)

    def resume(self, reml: bool, responses: Floats | None, checkpoint: FixedResponseBlock | None) -> GaussianObjective:
        objective, offset = self.objective(reml), None if responses is None else self.design.offset
        if responses is not None:
            return self._with_responses(objective, responses if offset is None else responses - offset)
        return objective if checkpoint is None else objective.with_block(checkpoint, objective.weighting)

    def _with_responses(self, objective: GaussianObjective, responses: Floats) -> GaussianObjective:
        """The responses may each have NaN in the same number of rows; see `fitting.gaps`."""
        rows, observed = self.design.rows, ~np.isnan(responses)
        if observed.all():
            return objective.with_responses(rows, responses)
        products = replace(
            self.products, n=int(observed[0].sum()), block=block_with_gaps(self.products, rows, responses)
        )
        return replace(objective, products=products, weighting=KnownWeights.on_observed(self.products, rows, observed))

    def noise(self) -> Floats:
        # With few groups, the likelihood of a residual structure is unbounded for some responses and not for others.
        draws = noise(self.design.rows, 1 if self.residual_model is None else NOISE_TRIALS) * (self.sigma or 1)
        return draws if self.design.offset is None else draws + self.design.offset


def _estimates(optima: Optima) -> Estimates:
    is_settled = optima.converged & optima.is_precise & ~optima.objective.parameters.residual_is_singular(optima.phi)
    status = optima.converged, is_settled, optima.sigma_is_zero, optima.flat
    return Estimates(optima.objective, optima.phi, *status, optima.solution)
