"""The quantities whose profile intervals are wanted, as functions of the deviance's x = (φ, t).

Each is a `Target`: it is transformed to a scale on which the search is well behaved, and `bounds` transforms it back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.exceptions import InputError
from linmix.fitting.components import Component, components
from linmix.fitting.problem import Problem
from linmix.optimize.profile_bounds import Bounds, TargetValues

UNBOUNDED = 1e12  # a variance that can grow by this factor has no upper bound
_FULL_HESSIAN = 12  # parameters, up to which a target's whole Hessian is differenced
_LINEAR = 3.0  # standard errors, beyond which the deviance of a coefficient may grow only as its logarithm


def checked(bounds: Bounds) -> Bounds:
    """Refuse bounds that the search did not reach."""
    if not bounds.converged.all():
        raise InputError(
            "The profile could not be followed to its end, as when the data say next to nothing about some "
            "parameter. Simplify the model, or use method='bootstrap'."
        )
    return bounds


class CoefficientTarget:
    """asinh(t / 3), where t is a coefficient's distance from its estimate, in standard errors."""

    def __init__(self, estimates: Floats, se: Floats) -> None:
        self.count, self._estimates, self._se = len(se), estimates[:, None], se[:, None]

    def __call__(self, x: Floats, targets: Ints) -> TargetValues:
        t, root = x[:, -1], np.hypot(_LINEAR, x[:, -1])
        gradient, hessian = np.zeros(x.shape), np.zeros((*x.shape, x.shape[1]))
        gradient[:, -1], hessian[:, -1, -1] = 1 / root, -t / root**3
        return TargetValues(np.arcsinh(t / _LINEAR), gradient, hessian)

    def bounds(self, transformed: Bounds) -> Floats:
        return self._estimates + _LINEAR * np.sinh(transformed.value) * self._se


class LinearTarget(CoefficientTarget):
    """The same for the coefficients `L` @ x, where x has no t and its estimate is `optimum`."""

    def __init__(self, L: Floats, optimum: Floats, se: Floats) -> None:
        super().__init__(L @ optimum, se)
        self._rows, self._optimum = L / se[:, None], optimum

    def __call__(self, x: Floats, targets: Ints) -> TargetValues:
        rows = self._rows[targets]
        value, slope, curvature = super().__call__(np.vecdot(x - self._optimum, rows)[:, None], targets)
        return TargetValues(value, slope * rows, curvature * rows[:, None] * rows[:, :, None])


def component_bounds(problem: Problem, search: Callable[[list[Component], Floats], Floats]) -> Floats:
    """(rows of `varcorr`, 2). `search` gives the bounds of some rows, from the arguments of their `ComponentTarget`."""
    sigma, rows = problem.sigma, components(problem)
    bounds = {row: [-1.0, 1.0] for row in rows} | ({} if sigma is None else {rows[-1]: [sigma, sigma]})

    def profile(chosen: list[Component]) -> None:
        if chosen:
            lowest = np.array([[bounds[Component(t, k, k)][0] for k in (i, j)] for t, i, j in chosen])
            bounds.update(zip(chosen, search(chosen, lowest).tolist(), strict=True))

    def is_free(t: int, i: int) -> bool:
        """A variable without variance has any correlation, unless a structure ties it to the others'."""
        is_untied = problem.layout.terms[t].structure.invariance == "basis" or bool(problem.spec.random[t].rank)
        return is_untied and bounds[Component(t, i, i)][0] == 0

    profile([row for row in rows if row.i == row.j and (row.term >= 0 or sigma is None)])
    profile([row for row in rows if row.i != row.j and not (is_free(row.term, row.i) or is_free(row.term, row.j))])
    return np.array([bounds[row] for row in rows])


class ComponentTarget:
    """Some `rows` of `varcorr`, either all SDs or all correlations. x starts with φ, and ends with any log σ².

    Each is taken as the log of its distance from the boundary plus a floor, which keeps it smooth on the boundary. The
    floor is a share of that distance at `centre` (P + 1,), a point near the estimates. `lowest_sds` (rows, 2) holds,
    for correlations, the lower bounds of their two SDs.
    """

    def __init__(self, problem: Problem, centre: Floats, rows: Sequence[Component], lowest_sds: Floats) -> None:
        self.count, self._problem = len(rows), problem
        self._correlations, self._lowest = rows[0].i != rows[0].j, lowest_sds**2 / 2
        self._residual = np.array([row.term < 0 for row in rows])
        # Per term, (rows, 3, k, k): tr(selector Σ) are a row's two variances and its covariance, in the user's columns.
        self._selectors = []
        for t, change in enumerate(problem.basis.random):
            selectors = np.zeros((len(rows), 3, *change.shape))
            for selector, (term, i, j) in zip(selectors, rows, strict=True):
                if term == t:
                    selector[:] = change[[i, j, i], :, None] * change[[i, j, j], None]
            self._selectors.append((selectors + selectors.mT) / 2)
        a, b, c = self._entries(np.tile(centre, (len(rows), 1)), np.arange(len(rows)))[0].T
        distances = np.maximum(1 + np.outer(c / np.sqrt(a * b), [1, -1]), 1e-7) if self._correlations else a[:, None]
        self._floors = 0.3 * distances  # (rows, boundaries)

    def _scale(self, x: Floats) -> Floats:
        return np.exp(x[:, -1]) if self._problem.estimates_sigma else np.full(len(x), (self._problem.sigma or 1) ** 2)

    def _entries(self, x: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """A row's two variances and its covariance (B, 3), and their derivatives in x (B, P + 1, 3)."""
        problem, phi = self._problem, x[:, : self._problem.parameters.count]
        entries, jacobian = np.outer(self._residual[rows], np.ones(3)), np.zeros((*x.shape, 3))
        for selectors, span, cov, directions in zip(
            self._selectors,
            problem.parameters.spans,
            problem.parameters.term_covs(phi),
            problem.parameters.jacobians(phi),
            strict=False,
        ):
            entries += np.einsum("beij,bij->be", selectors[rows], cov)
            jacobian[:, span] = np.einsum("beij,bpij->bpe", selectors[rows], directions)
        if problem.estimates_sigma:
            jacobian[:, -1] = entries
        return entries * self._scale(x)[:, None], jacobian * self._scale(x)[:, None, None]

    def __call__(self, x: Floats, targets: Ints) -> TargetValues:
        problem, (entries, jacobian) = self._problem, self._entries(x, targets)
        if self._correlations:
            value, first, second = _logit_correlation(entries, self._floors[targets], self._lowest[targets])
        else:
            value, first, second = _log_variance(entries, self._floors[targets])
        gradient, hessian = (jacobian @ first[..., None])[..., 0], np.zeros((*x.shape, x.shape[1]))
        for term, each, span in zip(problem.layout.terms, self._selectors, problem.parameters.spans, strict=False):
            derivative = np.einsum("be,beij->bij", first * self._scale(x)[:, None], each[targets])
            hessian[:, span, span] = term.structure.curvature(x[:, span], derivative)
        if problem.estimates_sigma:
            hessian[:, -1] = hessian[:, :, -1] = gradient
        return TargetValues(value, gradient, hessian + jacobian @ second @ jacobian.mT)

    def bounds(self, transformed: Bounds) -> Floats:
        """(rows, 2): SDs or correlations. A bound that stopped next to the boundary is put exactly on it."""
        ratios, inside = np.exp(transformed.value), transformed.inside
        if self._correlations:
            low, high = 1 + self._floors.T[..., None]
            rho = np.clip((ratios * high - low) / (1 + ratios), -1, 1)
            return np.where(inside & (np.abs(rho - rho.round()) < 1e-5), rho.round() + 0.0, rho)
        ratios = np.where(ratios < 1 + np.where(inside, 1e-4, 1e-6), 1, ratios)
        return np.where(ratios > UNBOUNDED / 2, np.inf, np.sqrt(self._floors * (ratios - 1)))


class FunctionTarget:
    """Any smooth functions of x, by finite differences, as arctan((f − f₀) / (3 s)).

    f₀ is a function's value at `centre` (P + 1,), and s about its standard error. The arctangent keeps a ratio smooth
    where its denominator, a variance, goes to zero.

    Parameters
    ----------
    functions
        From x (B, P + 1) to their values, (B, count).
    errors
        (P + 1, P + 1): rows that each move x by an independent error of about one SD.
    snap
        Puts on the boundary the points x that are next to it.
    """

    def __init__(
        self, functions: Callable[[Floats], Floats], centre: Floats, errors: Floats, snap: Callable[[Floats], Floats]
    ) -> None:
        self._functions, self._snap, (self._origins,) = functions, snap, functions(centre[None])
        ahead, behind = (functions(centre + sign * 1e-3 * errors) for sign in (1, -1))
        spread = np.linalg.norm(ahead - behind, axis=0) / 2e-3
        self._widths = _LINEAR * np.where(spread > 0, spread, 1)
        self.count, self._steps = len(spread), 1e-4 * np.linalg.norm(errors, axis=0)
        size = len(centre)
        # With many parameters the Hessian keeps only its diagonal, and the search's secant updates find the rest.
        self._pairs = np.tril_indices(size if size <= _FULL_HESSIAN else 0, -1)
        axes = np.diag(self._steps)
        self._offsets = np.vstack([np.zeros(size), axes, -axes, axes[self._pairs[0]] + axes[self._pairs[1]]])

    def __call__(self, x: Floats, targets: Ints) -> TargetValues:
        size, (i, j) = x.shape[1], self._pairs
        values = self._functions((x[:, None] + self._offsets).reshape(-1, size)).reshape(len(x), -1, self.count)
        own = values[np.arange(len(x)), :, targets] - self._origins[targets, None]
        here, ahead, behind, both = np.split(
            np.arctan(own / self._widths[targets, None]), [1, 1 + size, 1 + 2 * size], 1
        )
        hessian = np.eye(size) * (ahead + behind - 2 * here)[:, None]
        hessian[:, i, j] = hessian[:, j, i] = both - ahead[:, i] - ahead[:, j] + here
        return TargetValues(
            here[:, 0], (ahead - behind) / (2 * self._steps), hessian / np.outer(self._steps, self._steps)
        )

    def bounds(self, transformed: Bounds) -> Floats:
        """(count, 2). A bound that the boundary sets is the function's value there, which may be infinite."""
        each, reached = np.arange(self.count), transformed.x.reshape(2 * self.count, -1)
        on_boundary = self._functions(self._snap(reached)).reshape(self.count, 2, -1)[each, :, each]
        bounds = self._origins[:, None] + self._widths[:, None] * np.tan(transformed.value)
        nearly = np.abs(np.arctan((on_boundary - self._origins[:, None]) / self._widths[:, None]) - transformed.value)
        bounds = np.where(np.abs(transformed.value) > np.pi / 2 - 1e-6, np.copysign(np.inf, transformed.value), bounds)
        is_infinite = on_boundary == [-np.inf, np.inf]
        return np.where(is_infinite | transformed.inside & (nearly < 1e-3), on_boundary, bounds)


def _log_variance(entries: Floats, floors: Floats) -> tuple[Floats, Floats, Floats]:
    """log(1 + variance / floor), which levels off at `UNBOUNDED`, and its derivatives in the entries."""
    near, far = entries[:, 0] + floors[:, 0], entries[:, 0] + floors[:, 0] * UNBOUNDED
    first, second = np.zeros(entries.shape), np.zeros((*entries.shape, 3))
    first[:, 0], second[:, 0, 0] = 1 / near - 1 / far, 1 / far**2 - 1 / near**2
    return np.log(UNBOUNDED * near / far), first, second


def _logit_correlation(entries: Floats, floors: Floats, lowest: Floats) -> tuple[Floats, Floats, Floats]:
    """log((1 + ρ + floor) / (1 − ρ + floor)) and its derivatives in the entries.

    A variance under `lowest` (B, 2) is outside the region. It is raised smoothly, since ρ is discontinuous at zero.
    """
    given, small = entries[:, :2], entries[:, :2] < lowest
    raised = np.where(small, (lowest + given**2 / lowest) / 2, given)
    log_gradient, log_curvatures = np.zeros(entries.shape), np.zeros(entries.shape)  # of log √(ab)
    log_gradient[:, :2] = np.where(small, given / lowest, 1) / (2 * raised)
    log_curvatures[:, :2] = np.where(small, 1 / lowest, 0) / (2 * raised) - 2 * log_gradient[:, :2] ** 2
    root = np.sqrt(raised[:, :1]) * np.sqrt(raised[:, 1:])
    rho, own = entries[:, 2:] / root, np.array([0, 0, 1]) / root
    first, half = own - rho * log_gradient, (rho * log_gradient / 2 - own)[:, None] * log_gradient[:, :, None]
    second = half + half.mT - (rho * log_curvatures)[:, None] * np.eye(3)
    low, high = 1 + rho + floors[:, :1], 1 - rho + floors[:, 1:]
    derivative, curvature = 1 / low + 1 / high, 1 / high**2 - 1 / low**2
    second = derivative[..., None] * second + (curvature * first)[:, None] * first[:, :, None]
    return np.log(low / high)[:, 0], derivative * first, second
