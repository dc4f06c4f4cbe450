"""Profile intervals: where the fit's own criterion, REML or ML, stays within a χ² quantile of its minimum.

Least squares has exact intervals instead. See docs/methods/profiles.md.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from linmix.arrays import Floats
from linmix.distributions import t_bounds
from linmix.engine.objectives.gaussian import GaussianObjective
from linmix.engine.pls import PLSSolution
from linmix.exceptions import InputError, warn
from linmix.fitting.components import Component
from linmix.fitting.family_profile import FamilyProfile
from linmix.fitting.fit import Fit
from linmix.fitting.profile_targets import CoefficientTarget, ComponentTarget, FunctionTarget, checked, component_bounds
from linmix.fitting.variance_parameters import Variances
from linmix.linalg.threads import one_thread
from linmix.optimize.profile_bounds import Bounds, Target, profile_bounds
from linmix.optimize.profile_deviance import (
    LogScale,
    ProfileDeviance,
    StandardizedCoefficient,
)
from linmix.optimize.search import local_optima
from linmix.optimize.trust_region import minimise
from linmix.optimize.zero_sigma import max_rss_ratio, rss_ratio
from linmix.progress import Progress

SMALL_MODEL = 1e6  # operations per evaluation, below which each bound is also sought from random starts
FEW_LEVELS = 5  # a factor of k columns has few levels if they are under this times k + 1
RANDOM_STARTS = (5, 32)  # the fewest and the most for each bound
RANDOM_WORK = 1e7  # operations for one step from all the random starts
LARGE_VARIANCE = 1e4  # over σ²; from here on the data may not tell σ from zero
INFINITE_VARIANCE = 1e7  # over σ²; it stands in for σ = 0
DISTINCT = 1e-3  # the difference in deviance that tells two optima apart


class _BetterOptimumError(Exception):
    """Its argument is φ (1, P) at an optimum that is better than the one being profiled."""


def coefficient_intervals(fit: Fit, alpha: float, progress: bool | None) -> Floats:
    """(p, 2): the bounds of the coefficients that were kept."""
    if not (fit.p and (fit.problem.parameters.count or fit.family)):  # least squares, where σ may be known
        return t_bounds(fit.params, np.linalg.norm(fit.params_root, axis=1), fit.batch.scale_df, alpha)
    return _intervals(lambda profile: profile.of_coefficients(), fit, alpha, progress)


def component_intervals(fit: Fit, alpha: float, progress: bool | None) -> Floats:
    """(rows of `varcorr`, 2): the bounds of the SDs and correlations."""
    if not fit.problem.parameters.count:
        quantiles = scipy.special.chdtri(fit.design.nobs - fit.p, [[alpha / 2, 1 - alpha / 2]])
        return np.full((1, 2), fit.problem.sigma or np.sqrt(fit.batch.rss / quantiles))
    for term, change in zip(fit.spec.random, fit.basis.random, strict=True):
        if not change.any(1).all():
            raise InputError(
                f"The variances of {term.text} have no profile: its column {term.names[change.any(1).argmin()]} is "
                "zero or collinear with earlier ones. Take it out of the term."
            )
    return _intervals(lambda profile: profile.of_components(), fit, alpha, progress)


def function_intervals(
    fit: Fit, functions: Callable[[Variances], Floats], alpha: float, progress: bool | None
) -> Floats:
    """(count, 2): the bounds of any `functions` of the variance parameters, which give (B, count)."""
    if fit.problem.parameters.count:
        return _intervals(lambda profile: profile.of_functions(functions), fit, alpha, progress)
    ((lower, upper),) = component_intervals(fit, alpha, progress)
    scales = np.geomspace(lower**2, upper**2, 101)
    values = functions(Variances(fit.problem, np.empty((len(scales), 0)), scales))
    return np.column_stack([values.min(0), values.max(0)])


@np.errstate(all="ignore")
@one_thread()
def _intervals(
    compute: Callable[[_Profile | FamilyProfile], Floats], fit: Fit, alpha: float, progress: bool | None
) -> Floats:
    """The bounds that `compute` gives. If it finds a better optimum than the fit's, it starts again from there."""
    fit = fit.exactly("A profile interval", "Use method='bootstrap', or Wald intervals for the fixed effects.")
    with Progress(progress, "Profiling", "steps") as tick:
        if fit.family is not None:
            return compute(FamilyProfile(fit, fit.family, scipy.special.chdtri(1, alpha), tick))
        objective, phi = fit.batch.linear_objective, fit.batch.phi
        if fit.batch.sigma_is_zero[0]:
            # That fit's cross-products are accurate only next to σ = 0, and the profiles lead far from there.
            objective = fit.problem.gaussian_model.objective(fit.reml)
            factor = min(INFINITE_VARIANCE, max_rss_ratio(objective)) / _largest_variance(objective, phi)
            phi = _scaled(objective, phi, np.array([min(factor, 1)]))
        profile = _Profile(
            fit, objective, phi, local_optima(objective, phi, tick), scipy.special.chdtri(1, alpha), tick
        )
        for attempt in range(4):
            try:
                bounds = compute(profile)
            except _BetterOptimumError as better:
                profile = replace(profile, phi=better.args[0], optima=np.vstack([profile.optima, profile.phi]))
                continue
            if attempt:
                warn(
                    f"Profiling found a better optimum: its criterion is {profile.solution.value[0]:.4f}, and "
                    f"the fit's {fit.deviance:.4f}. The intervals are about the better one."
                )
            return bounds
    raise InputError(
        "The likelihood has no maximum to profile: it keeps growing as the residual variance shrinks. "
        "Simplify the model, or use method='bootstrap'."
    )


def _largest_variance(objective: GaussianObjective, phi: Floats) -> float:
    """The largest variance of a random effect, over σ²."""
    return max((float(cov.max()) for cov in objective.parameters.term_covs(phi)), default=0)


def _scaled(objective: GaussianObjective, phi: Floats, factors: Floats) -> Floats:
    """(B, P): φ (1, P) with the covariances of all terms times each of the `factors` (B,)."""
    parameters = objective.parameters
    return parameters.with_term_covs(phi, [cov * factors[:, None, None] for cov in parameters.term_covs(phi)])


@dataclass(frozen=True, eq=False)
class _Profile:
    """The profiles of one fit's criterion about `phi`. A bound is where the criterion has risen by `cutoff`."""

    fit: Fit
    objective: GaussianObjective
    phi: Floats  # (1, P): the best optimum known
    optima: Floats  # (optima, P): all the local ones
    cutoff: float
    tick: Callable[[], object]

    @cached_property
    def solution(self) -> PLSSolution:
        return self.objective.at(self.phi)

    @cached_property
    def interior(self) -> Floats:
        """(1, P): a point near the optimum at which neither σ nor any variance is zero."""
        objective, products, phi = self.objective, self.objective.products, self.phi.copy()
        if objective.known_scale is None and _largest_variance(objective, phi) >= LARGE_VARIANCE:
            # Shrink the variances over σ² for as long as the deviance hardly rises.
            path = np.vstack([phi, _scaled(objective, phi, 0.25 ** np.arange(1.0, 16))])
            values = np.concatenate([objective.at(each[None]).value for each in path])
            phi = path[None, np.flatnonzero(values < values[0] + self.cutoff / 10)[-1]]
        for term, span, cov in zip(
            products.layout.terms, objective.parameters.spans, objective.parameters.term_covs(phi), strict=True
        ):
            values, vectors = np.linalg.eigh(cov)
            if values.min() < (se := products.layout.levels[term.factor] ** 0.5 / products.n):  # of a zero variance
                phi[:, span] = term.structure.nearest((vectors * np.maximum(values, se)[:, None]) @ vectors.mT)
        return phi

    @cached_property
    def max_ratio(self) -> float:
        """The largest `rss_ratio` that the search may reach, beyond which σ counts as zero."""
        return max(max_rss_ratio(self.objective), 100 * float(rss_ratio(self.objective.at(self.interior))[0]))

    def of_coefficients(self) -> Floats:
        basis, solution = self.fit.basis, self.solution
        extra = StandardizedCoefficient(solution, basis.to_params)
        target = CoefficientTarget(self.fit.batch.at(self.phi, np.zeros(1, dtype=np.intp)).params[0], extra.se)
        deviance = ProfileDeviance(self.objective, solution.value[0], self.max_ratio, extra)
        return target.bounds(self._search(deviance, target))

    def of_components(self) -> Floats:
        deviance = ProfileDeviance(self.objective, self.solution.value[0], self.max_ratio, LogScale())
        centre = deviance.points(self.interior, np.arange(1))[0]

        def search(rows: list[Component], lowest_sds: Floats) -> Floats:
            target = ComponentTarget(self.fit.problem, centre, rows, lowest_sds)
            reached = self._search(deviance, target)
            bounds = target.bounds(reached)
            if rows[-1].term < 0 and rss_ratio(self.objective.at(reached.x[-1:, 0, :-1])) > self.max_ratio / 10:
                bounds[-1, 0] = 0.0  # σ came as near to zero as rounding allows
            return bounds

        return component_bounds(self.fit.problem, search)

    def of_functions(self, functions: Callable[[Variances], Floats]) -> Floats:
        problem, known_scale, first = self.fit.problem, self.objective.known_scale, np.arange(1)
        deviance = ProfileDeviance(self.objective, self.solution.value[0], self.max_ratio, LogScale())
        centre = deviance.points(self.interior, first)
        model = deviance(centre, first)

        def at(x: Floats) -> Floats:
            scale = np.exp(x[:, -1]) if known_scale is None else np.full(len(x), known_scale)
            return functions(Variances(problem, x[:, :-1], scale))

        def snap(x: Floats) -> Floats:
            return np.c_[problem.parameters.snap(x[:, :-1], 1e-2 * model.units[:, :-1].repeat(len(x), 0)), x[:, -1]]

        target = FunctionTarget(at, centre[0], model.error_axes()[1][0], snap)
        return target.bounds(self._search(deviance, target))

    def _search(self, deviance: ProfileDeviance, target: Target) -> Bounds:
        """The bounds from every start. Raises `_BetterOptimumError` if a descent from there beats the optimum."""
        targets, small = np.arange(target.count).repeat(2), self.objective.work < SMALL_MODEL
        known = np.vstack([self.interior, self.optima])
        local = deviance.of_phi(known, np.zeros(len(known), dtype=np.intp))
        other = (np.abs(local.value) > DISTINCT) & (np.arange(len(known)) > 0)
        within_cutoff = np.vstack([self.interior, known[other & (local.value < self.cutoff)]]).repeat(len(targets), 0)
        starts = self._further_starts(target.count, local.units[0], bool(other.any())) if small else self.phi[:0]
        centres, others = (deviance.points(each, np.resize(targets, len(each))) for each in (within_cutoff, starts))
        tolerance = 1e-8 if small else 3e-5
        bounds = profile_bounds(deviance, target, centres, others, self.cutoff, tolerance, self.tick)
        starts = np.vstack([starts[:: len(targets)], *bounds.x[..., :-1]]) if small else starts
        starts = np.vstack([starts, deviance.lowest_phi]) if deviance.lowest < -DISTINCT else starts
        if starts.size:
            members = np.zeros(len(starts), dtype=np.intp)
            minima = minimise(deviance.of_phi, starts, deviance.of_phi(starts, members), members, 1e-7, self.tick)
            if minima.value.min() < -DISTINCT:
                raise _BetterOptimumError(minima.phi[None, minima.value.argmin()])
        return checked(bounds)

    def _further_starts(self, count: int, units: Floats, several_optima: bool) -> Floats:
        """(starts · 2 `count`, P): for a region that may not be convex, and so have several locally extreme points."""
        objective, layout, starts = self.objective, self.objective.products.layout, [self.phi[:0]]
        if several_optima or any(m < FEW_LEVELS * (k + 1) for k, m in zip(layout.widths, layout.observed, strict=True)):
            rng = np.random.default_rng(0)
            rows = 2 * count * int(np.clip(RANDOM_WORK / (2 * count * objective.work), *RANDOM_STARTS))
            starts.append(np.exp(rng.uniform(-3, 2, (rows, 1))) * units * rng.standard_normal((rows, len(units))))
        if objective.known_scale is None and layout.size >= objective.products.n:
            # The random effects can stand in for the residuals, so σ may be anything down to zero.
            factors = np.geomspace(0.1, LARGE_VARIANCE, 6) / _largest_variance(objective, self.interior)
            starts.append(_scaled(objective, self.interior, factors).repeat(2 * count, 0))
        return np.vstack(starts)
