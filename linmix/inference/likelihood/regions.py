"""The ML deviance as a function of x = (φ, t), where t is log σ² or a fixed effect, with the goals to climb on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.criterion import Criterion
from linmix.engine.state import State
from linmix.inference.estimates.components import Component
from linmix.optimize.profile_bounds import Extremes, Goal
from linmix.optimize.trust_region import Local

ENDLESS = 1e12  # a variance that can grow by this factor has no upper end
_STEP = 1e-4  # in t, which has no units


def resolution(criterion: Criterion) -> float:
    """The `_drowning` up to which the deviance keeps four decimals.

    Its rounding grows as the square of that when several columns of random effects can fit every row.
    """
    products = criterion.products
    return 1e6 if sum(products.layout.widths) > 1 and products.layout.size >= products.n else 1e9


def _drowning(state: State) -> Floats:
    """(B,): the residual sum of squares without the random effects, over that with them."""
    return state.border.gram[:, -1, -1] / (state.scale * state.df)


class Likelihood(ABC):
    """Members 2i and 2i + 1 look for the lower and the upper end of the i-th quantity.

    `phi` (1, P) is the optimum, whose `state` is given. `typical` (1, P) is near it and off the boundary.
    """

    count: int  # of members
    centre: float  # t well within the region

    def __init__(self, criterion: Criterion, phi: Floats, state: State, typical: Floats) -> None:
        self.criterion, self.best, self._typical = criterion, float(state.value[0]), criterion.at(typical)
        self._limit = max(resolution(criterion), 100 * float(_drowning(self._typical)[0]))
        self.lowest, self.lowest_phi = 0.0, phi  # of all the points that were tried

    @abstractmethod
    def _moved(self, state: State, t: Floats, members: Ints) -> tuple[State, Floats]:
        """The state at t, and the deviance's derivative in t."""

    @abstractmethod
    def goal(self, x: Floats, members: Ints) -> Goal: ...

    def beside(self, x: Floats, phi: Floats) -> Floats:
        """The points `x`, moved to other values of φ."""
        return np.c_[phi, x[:, -1]]

    def _unit(self, t: Floats) -> Floats:
        return np.ones(len(t))

    def deviance(self, x: Floats, members: Ints) -> Local:
        local = Local(*self.criterion.map(self._deviance, x, members))
        if (lower := local.value < self.lowest).any():
            i = np.where(lower, local.value, 0).argmin()
            self.lowest, self.lowest_phi = float(local.value[i]), x[i : i + 1, :-1].copy()
        return local

    def _deviance(self, x: Floats, members: Ints) -> Local:
        criterion, phi, t = self.criterion, x[:, :-1], x[:, -1]
        base = criterion.at(phi)
        (state, slope), (beside, slope_beside) = (self._moved(base, each, members) for each in (t, t + _STEP))
        gradient, units, hessian = np.empty(x.shape), np.empty(x.shape), np.empty((*x.shape, x.shape[1]))
        gradient[:, -1], units[:, -1], hessian[:, -1, -1] = slope, self._unit(t), (slope_beside - slope) / _STEP
        if criterion.count:
            local = criterion.near(phi, state)
            gradient[:, :-1], units[:, :-1], hessian[:, :-1, :-1] = local.gradient, local.units, local.hessian
            # Both states have one factorisation, so this difference costs next to nothing.
            hessian[:, -1, :-1] = hessian[:, :-1, -1] = (criterion.gradient(phi, beside) - local.gradient) / _STEP
        return Local(state.value - self.best + self._refusal(base), gradient, hessian, units, hessian)

    def unconstrained(self, phi: Floats, members: Ints) -> Local:
        """As `Criterion.local`, with t at its best."""

        def local(phi: Floats, _: Ints) -> Local:
            state = self.criterion.at(phi)
            return self.criterion.near(phi, state)._replace(value=state.value + self._refusal(state))

        return Local(*self.criterion.map(local, phi, members))

    def _refusal(self, state: State) -> Floats:
        """(B,): zero, or NaN so near σ = 0 that a search would find optima made of rounding."""
        return np.where(_drowning(state) < self._limit, 0, np.nan)


def _signed(members: Ints, value: Floats, gradient: Floats, hessian: Floats) -> Goal:
    sign = 2.0 * (members % 2) - 1
    return Goal(sign * value, sign[:, None] * gradient, sign[:, None, None] * hessian)


class Coefficients(Likelihood):
    """t is a row of `L` (c, p) times γ, in standard errors from its estimate."""

    _TAIL = 3.0  # beyond this many standard errors the goal grows as the deviance does with few groups, by the log

    def __init__(self, criterion: Criterion, phi: Floats, state: State, typical: Floats, L: Floats) -> None:
        super().__init__(criterion, phi, state, typical)
        self.count, self.centre = 2 * len(L), 0.0
        self._errors = np.linalg.norm(L @ state.cov_root[0].T, axis=1) * np.sqrt(state.scale[0])
        self._L = L / self._errors[:, None]
        self._estimates = self._L @ state.gamma[0]

    def _moved(self, state: State, t: Floats, members: Ints) -> tuple[State, Floats]:
        return state.holding(self._L[members // 2], self._estimates[members // 2] + t)

    def _unit(self, t: Floats) -> Floats:
        return np.hypot(self._TAIL, t)

    def goal(self, x: Floats, members: Ints) -> Goal:
        t, unit = x[:, -1], self._unit(x[:, -1])
        gradient, hessian = np.zeros(x.shape), np.zeros((*x.shape, x.shape[1]))
        gradient[:, -1], hessian[:, -1, -1] = 1 / unit, -t / unit**3
        return _signed(members, np.arcsinh(t / self._TAIL), gradient, hessian)

    def ends(self, goals: Floats) -> Floats:
        """(c, 2): the ends less the estimates, from each member's goal."""
        return self._TAIL * np.sinh(goals.reshape(-1, 2) * [-1, 1]) * self._errors[:, None]


class Components(Likelihood):
    """t is log σ². The `rows` of `varcorr` are all variances, or all correlations.

    A goal is the log of the distance from a bound plus a floor: smooth at the bound, and as fine as the estimate's own
    distance from it needs. `least` (rows, 2) holds, for correlations, the lower ends of their two SDs.
    """

    def __init__(
        self, criterion: Criterion, phi: Floats, state: State, typical: Floats, rows: Sequence[Component], least: Floats
    ) -> None:
        super().__init__(criterion, phi, state, typical)
        self.count, self.centre = 2 * len(rows), float(np.log(self._typical.scale[0]))
        self._correlations, self._least = rows[0].i != rows[0].j, least**2 / 2
        self._residual = np.array([row.term < 0 for row in rows])
        # Per term, (rows, 3, k, k): tr(pick Σ) are a row's two variances and its covariance, in the user's columns.
        self._picks = []
        for t, change in enumerate(criterion.products.basis.random):
            picks = np.zeros((len(rows), 3, *change.shape))
            for pick, (term, i, j) in zip(picks, rows, strict=True):
                if term == t:
                    pick[:] = change[[i, j, i], :, None] * change[[i, j, j], None]
            self._picks.append((picks + picks.mT) / 2)
        a, b, c = self._entries(np.tile(np.c_[typical, self.centre], (len(rows), 1)), np.arange(len(rows)))[0].T
        distances = np.maximum(1 + np.outer(c / np.sqrt(a * b), [1, -1]), 1e-7) if self._correlations else a[:, None]
        self._floors = 0.3 * distances  # (rows, bounds)

    def _moved(self, state: State, t: Floats, members: Ints) -> tuple[State, Floats]:
        if self.criterion.known_scale is not None:
            return state, np.zeros(len(t))
        return state.at_scale(np.exp(t)), state.df - state.rss / np.exp(t)

    def beside(self, x: Floats, phi: Floats) -> Floats:
        (scales,) = self.criterion.map(lambda phi, _: [self.criterion.at(phi).scale], phi, np.arange(len(phi)))
        return np.c_[phi, np.log(scales)]

    def _scale(self, x: Floats) -> Floats:
        return np.exp(x[:, -1] if self.criterion.known_scale is None else np.full(len(x), self.centre))

    def _entries(self, x: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """A row's three entries (B, 3), and their derivatives (B, P + 1, 3)."""
        criterion, phi = self.criterion, x[:, :-1]
        entries, changes = np.outer(self._residual[rows], np.ones(3)), np.zeros((*x.shape, 3))
        for picks, span, cov, directions in zip(
            self._picks, criterion.spans, criterion.term_covs(phi), criterion.directions(phi), strict=False
        ):
            entries += np.einsum("beij,bij->be", picks[rows], cov)
            changes[:, span] = np.einsum("beij,bpij->bpe", picks[rows], directions)
        changes[:, -1] = entries * (criterion.known_scale is None)
        return entries * self._scale(x)[:, None], changes * self._scale(x)[:, None, None]

    def goal(self, x: Floats, members: Ints) -> Goal:
        criterion, rows = self.criterion, members // 2
        entries, changes = self._entries(x, rows)
        if self._correlations:
            value, first, second = _correlation(entries, self._floors[rows], self._least[rows])
        else:
            value, first, second = _variance(entries, self._floors[rows])
        gradient, hessian = (changes @ first[..., None])[..., 0], np.zeros((*x.shape, x.shape[1]))
        for term, picks, span in zip(criterion.products.layout.terms, self._picks, criterion.spans, strict=False):
            slope = np.einsum("be,beij->bij", first * self._scale(x)[:, None], picks[rows])
            hessian[:, span, span] = term.structure.curvature(x[:, span], slope)
        if criterion.known_scale is None:
            hessian[:, -1] = hessian[:, :, -1] = gradient
        return _signed(members, value, gradient, hessian + changes @ second @ changes.mT)

    def ends(self, found: Extremes) -> Floats:
        """(rows, 2): SDs or correlations. An end that stopped inside the region is put on its bound."""
        ratios, inside = np.exp(found.value.reshape(-1, 2) * [-1, 1]), found.inside.reshape(-1, 2)
        if self._correlations:
            low, high = 1 + self._floors.T[..., None]
            ends = np.clip((ratios * high - low) / (1 + ratios), -1, 1)
            return np.where(inside & (np.abs(ends - ends.round()) < 1e-5), ends.round() + 0.0, ends)
        ratios = np.where(ratios < 1 + np.where(inside, 1e-4, 1e-6), 1, ratios)
        if self._residual[-1] and _drowning(self.criterion.at(found.x[-2:-1, :-1]))[0] > self._limit / 10:
            ratios[-1, 0] = 1  # σ came as near to zero as it may
        return np.where(ratios > ENDLESS / 2, np.inf, np.sqrt(self._floors * (ratios - 1)))


def _variance(entries: Floats, floors: Floats) -> tuple[Floats, Floats, Floats]:
    """log(1 + variance / floor), which levels off at `ENDLESS`, and its derivatives in the entries."""
    near, far = entries[:, 0] + floors[:, 0], entries[:, 0] + floors[:, 0] * ENDLESS
    first, second = np.zeros(entries.shape), np.zeros((*entries.shape, 3))
    first[:, 0], second[:, 0, 0] = 1 / near - 1 / far, 1 / far**2 - 1 / near**2
    return np.log(ENDLESS * near / far), first, second


def _correlation(entries: Floats, floors: Floats, least: Floats) -> tuple[Floats, Floats, Floats]:
    """log((1 + ρ + floor) / (1 − ρ + floor)) and its derivatives in the entries.

    A variance under `least` (B, 2) is outside the region. It is raised smoothly, since near zero any ρ is a step away.
    """
    given, small = entries[:, :2], entries[:, :2] < least
    raised = np.where(small, (least + given**2 / least) / 2, given)
    logs, bends = np.zeros(entries.shape), np.zeros(entries.shape)  # the derivatives of log √(ab)
    logs[:, :2] = np.where(small, given / least, 1) / (2 * raised)
    bends[:, :2] = np.where(small, 1 / least, 0) / (2 * raised) - 2 * logs[:, :2] ** 2
    root = np.sqrt(raised[:, :1]) * np.sqrt(raised[:, 1:])
    rho, own = entries[:, 2:] / root, np.array([0, 0, 1]) / root
    first, half = own - rho * logs, (rho * logs / 2 - own)[:, None] * logs[:, :, None]
    second = half + half.mT - (rho * bends)[:, None] * np.eye(3)
    low, high = 1 + rho + floors[:, :1], 1 - rho + floors[:, 1:]
    slope, bend = 1 / low + 1 / high, 1 / high**2 - 1 / low**2
    second = slope[..., None] * second + (bend * first)[:, None] * first[:, :, None]
    return np.log(low / high)[:, 0], slope * first, second
