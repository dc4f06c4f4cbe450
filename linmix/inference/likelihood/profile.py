"""Profile intervals: the range of a parameter over which the ML deviance stays within a χ² quantile of its minimum."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from linmix.arrays import Floats
from linmix.engine.criterion import Criterion
from linmix.engine.state import State
from linmix.exceptions import InputError
from linmix.inference.estimates.components import Component, components
from linmix.inference.fitted import Fitted, coefficients
from linmix.inference.likelihood.regions import Coefficients, Components, Likelihood, resolution
from linmix.linalg.threads import one_thread
from linmix.optimize.profile_bounds import Extremes, extremes, first_guess
from linmix.optimize.trust_region import Local, minimise
from linmix.progress import Progress

CHEAP = 1e6  # operations per evaluation below which each end is also sought from other starts
FEW = 5  # levels for each of a factor's columns, and as many more
STARTS = (5, 32)  # the fewest and the most of those
BUDGET = 1e7  # operations for one step from all of them
LOUD = 1e4  # a variance over σ², from which σ may be as good as zero
NOISELESS = 1e7  # one that stands in for σ = 0
BETTER = 1e-3  # in deviance


class _BetterOptimumError(Exception):
    def __init__(self, phi: Floats) -> None:
        self.phi = phi


def coefficient_intervals(fit: Fitted, alpha: float, progress: bool | None) -> Floats:
    """(p, 2), for the coefficients that were kept."""
    return _intervals(_Profile.of_coefficients, fit, alpha, progress)


def component_intervals(fit: Fitted, alpha: float, progress: bool | None) -> Floats:
    """(rows of `varcorr`, 2), as SDs and correlations."""
    for term, change in zip(fit.recipe.random, fit.basis.random, strict=True):
        if not change.any(1).all():
            raise InputError(
                f"The variances of {term.text} have no profile: its column {term.names[change.any(1).argmin()]} is "
                "zero or collinear with earlier ones. Take it out of the term."
            )
    return _intervals(_Profile.of_components, fit, alpha, progress)


@np.errstate(all="ignore")
@one_thread()
def _intervals(find: Callable[[_Profile], Floats], fit: Fitted, alpha: float, progress: bool | None) -> Floats:
    ml = Fitted.of(fit.problem, False, progress) if fit.reml else fit
    with Progress(progress, "Profiling", "steps") as tick:
        criterion, phi = replace(ml.criterion, reml=False), ml.optimum.phi
        if ml.optimum.noiseless:
            # That fit's sums are accurate only next to σ = 0, and the profiles lead far from there.
            criterion = ml.problem.criterion(False)
            factor = min(NOISELESS, resolution(criterion)) / _largest(criterion, phi)
            phi = _scaled(criterion, phi, np.array([min(factor, 1)]))
        profile = _Profile(ml, criterion, phi, scipy.special.chdtri(1, alpha), tick)
        for attempt in range(4):
            try:
                ends = find(profile)
            except _BetterOptimumError as better:
                profile = replace(profile, phi=better.phi)
                continue
            if attempt:
                warnings.warn(
                    f"Profiling found a better optimum: its ML deviance is {profile.state.value[0]:.4f}, and the ML "
                    f"fit's {ml.deviance:.4f}. The intervals are about the better one.",
                    stacklevel=5,
                )
            return ends
    raise InputError(
        "The ML likelihood has no maximum to profile: it keeps growing as the residual variance shrinks. "
        "Simplify the model, or use method='bootstrap'."
    )


def _largest(criterion: Criterion, phi: Floats) -> float:
    """Of the random effects' variances, over σ²."""
    return max((float(cov.max()) for cov in criterion.term_covs(phi)), default=0)


def _scaled(criterion: Criterion, phi: Floats, factors: Floats) -> Floats:
    """(B, P): φ (1, P) with the covariances of all terms times each of the `factors` (B,)."""
    found = phi.repeat(len(factors), 0)
    terms = criterion.products.layout.terms
    for term, span, cov in zip(terms, criterion.spans, criterion.term_covs(phi), strict=False):
        found[:, span] = term.structure.nearest(cov * factors[:, None, None])
    return found


@dataclass(frozen=True, eq=False)
class _Profile:
    fit: Fitted
    criterion: Criterion
    phi: Floats  # (1, P): the best optimum known
    cutoff: float
    tick: Callable[[], object]

    @cached_property
    def state(self) -> State:
        return self.criterion.at(self.phi)

    @cached_property
    def typical(self) -> Floats:
        """The optimum, with any variance that the data cannot tell from zero raised to about its standard error."""
        products, phi = self.criterion.products, self._with_noise()
        covs = self.criterion.term_covs(phi)
        for term, span, cov in zip(products.layout.terms, self.criterion.spans, covs, strict=True):
            values, vectors = np.linalg.eigh(cov)
            if values.min() < (least := products.layout.levels[term.factor] ** 0.5 / products.n):
                phi[:, span] = term.structure.nearest((vectors * np.maximum(values, least)[:, None]) @ vectors.mT)
        return phi

    def _with_noise(self) -> Floats:
        """The optimum, or if that is next to σ = 0, the noisiest point towards G = 0 that is nearly as good."""
        criterion = self.criterion
        if criterion.known_scale is not None or _largest(criterion, self.phi) < LOUD:
            return self.phi.copy()
        phi = np.vstack([self.phi, _scaled(criterion, self.phi, 0.25 ** np.arange(1.0, 16))])
        (values,) = criterion.map(lambda phi, _: [criterion.at(phi).value], phi, np.zeros(len(phi), dtype=np.intp))
        return phi[None, np.flatnonzero(values < values[0] + self.cutoff / 10)[-1]]

    def of_coefficients(self) -> Floats:
        basis = self.fit.basis
        if not self.fit.p:
            return np.empty((0, 2))
        region = Coefficients(self.criterion, self.phi, self.state, self.typical, basis.fixed[basis.kept])
        estimates = coefficients(basis, self.state.border.level, self.state.gamma)[0, basis.kept]
        return estimates[:, None] + region.ends(self._climb(region).value)

    def of_components(self) -> Floats:
        recipe, sigma = self.fit.recipe, self.fit.problem.sigma
        rows = components(recipe)
        ends = {row: [-1.0, 1.0] for row in rows} | ({} if sigma is None else {rows[-1]: [sigma, sigma]})

        def find(chosen: list[Component]) -> None:
            if chosen:
                least = np.array([(ends[Component(t, i, i)][0], ends[Component(t, j, j)][0]) for t, i, j in chosen])
                region = Components(self.criterion, self.phi, self.state, self.typical, chosen, least)
                ends.update(zip(chosen, region.ends(self._climb(region)).tolist(), strict=True))

        def is_free(t: int, i: int) -> bool:
            """A variable without variance has any correlation, unless a structure ties it to the others'."""
            return recipe.random[t].structure == "us" and ends[Component(t, i, i)][0] == 0

        find([row for row in rows if row.i == row.j and (row.term >= 0 or sigma is None)])
        find([row for row in rows if row.i != row.j and not (is_free(row.term, row.i) or is_free(row.term, row.j))])
        return np.array([ends[row] for row in rows])

    def _climb(self, region: Likelihood) -> Extremes:
        """The furthest that any start reaches, for each of the region's members."""
        count, cheap = region.count, self.criterion.work < CHEAP
        members, centre = np.arange(count), np.tile(np.c_[self.typical, region.centre], (count, 1))
        here = Local(*(each.repeat(2, 0) for each in region.deviance(centre[::2], members[::2])))
        start, prices = first_guess(region, centre, here, members, self.cutoff)
        if cheap and len(others := self._other_starts(count, here.units[0, :-1])):
            members = np.tile(members, 1 + len(others) // count)
            start, prices = np.vstack([start, region.beside(start[members[count:]], others)]), prices[members]
        found = extremes(region, start, centre[0], prices, members, self.cutoff, 1e-8 if cheap else 3e-5, self.tick)
        self._check_optimum(region, np.vstack([found.x, start[count::count]])[:, :-1] if cheap else self.phi[:0])
        reached = np.where(found.converged, found.value, -np.inf).reshape(-1, count)
        best = (reached >= reached.max(0) - 1e-6).argmax(0) * count + np.arange(count)
        if not found.converged[best].all():
            raise InputError(
                "The profile could not be followed to its end, as when the data say next to nothing about some "
                "variance. Simplify the model, or use method='bootstrap'."
            )
        return Extremes(*(each[best] for each in found))

    def _other_starts(self, count: int, units: Floats) -> Floats:
        """(rounds · `count`, P): for a region that may have lobes, each with a furthest point of its own."""
        criterion, starts = self.criterion, [self.phi[:0]]
        layout = criterion.products.layout
        if any(m < FEW * (k + 1) for k, m in zip(layout.widths, layout.levels, strict=True)):
            rng, rows = np.random.default_rng(0), count * int(np.clip(BUDGET / (criterion.work * count), *STARTS))
            starts.append(np.exp(rng.uniform(-3, 2, (rows, 1))) * units * rng.standard_normal((rows, len(units))))
        if criterion.known_scale is None and layout.size >= criterion.products.n:
            # The random effects can stand in for the errors, so σ may be anything down to zero.
            factors = np.geomspace(0.1, LOUD, 6) / _largest(criterion, self.typical)
            starts.append(_scaled(criterion, self.typical, factors).repeat(count, 0))
        return np.vstack(starts)

    def _check_optimum(self, region: Likelihood, starts: Floats) -> None:
        """Descend from the `starts`, and from any point that was seen to be better than the optimum."""
        starts = np.vstack([starts, region.lowest_phi]) if region.lowest < -BETTER else starts
        if starts.size:
            members, local = np.zeros(len(starts), dtype=np.intp), region.unconstrained
            found = minimise(local, starts, local(starts, members), members, 1e-7, self.tick)
            if found.value.min() < region.best - BETTER:
                raise _BetterOptimumError(found.phi[None, found.value.argmin()])
