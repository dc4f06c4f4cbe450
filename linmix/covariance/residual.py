"""The covariance of the errors over σ², R = SCS, as a function of its parameters ψ.

The SDs on the diagonal of S are log-linear, which covers a variance for each time or arm as well as any model of the
variance. C holds the correlations within groups.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.covariance.correlations import Correlation, Sine
from linmix.covariance.row_correlation import Pattern, totals
from linmix.covariance.series import Series, independent

MARGIN = 1e-7  # by which a correlation stays short of a bound, where R has no inverse


@dataclass(frozen=True, eq=False)
class Errors:
    """ψ (B, P) holds the angles of each family's correlations in turn, and then the coefficients of `columns`."""

    weights: Floats | None  # (n,)
    cells: Ints  # (n,): rows in one cell have the same variance, but for their weights
    columns: Floats  # (d, cells): of the log variance
    series: Series | None

    @property
    def families(self) -> tuple[Correlation, ...]:
        return () if self.series is None else self.series.families

    @cached_property
    def spans(self) -> list[slice]:
        """Per family, its part of ψ."""
        return [slice(*ends) for ends in pairwise(accumulate((each.count for each in self.families), initial=0))]

    @cached_property
    def angles(self) -> int:
        return sum(family.count for family in self.families)

    @property
    def count(self) -> int:
        """P"""
        return self.angles + len(self.columns)

    @cached_property
    def pattern(self) -> Pattern:
        return independent(len(self.cells)) if self.series is None else self.series.pattern

    @cached_property
    def _limits(self) -> Floats:
        """(3, angles): each correlation's bounds and stride."""
        limits = np.array([(each.low, each.high, each.stride) for each in self.families]).reshape(-1, 3)
        return limits.repeat([each.count for each in self.families], 0).T

    @cached_property
    def sine(self) -> Sine:
        low, high, stride = self._limits
        return Sine(low + MARGIN * stride**2, high - MARGIN * stride**2)

    def correlations(self, psi: Floats) -> Iterator[tuple[Correlation, Floats]]:
        """Each family with its parameters."""
        r = self.sine(psi[:, : self.angles])
        return ((family, r[:, span]) for family, span in zip(self.families, self.spans, strict=True))

    def log_variances(self, psi: Floats) -> Floats:
        """(B, cells)"""
        return psi[:, self.angles :] @ self.columns

    def at(self, psi: Floats) -> Covariance:
        return Covariance(self, psi)

    def apply(self, operation: Callable[[Covariance, Floats], Floats], psi: Floats, values: Floats) -> Floats:
        """An `operation` of R at ψ (1, P) on `values` (c, n), whose rows are in the data's order."""
        order, found = self.pattern.order, np.empty(values.shape)
        found[:, order] = operation(self.at(psi), values[None][..., order])[0]
        return found

    @cached_property
    def _reach(self) -> Floats:
        return np.abs(self.columns).max(1)

    def units(self, psi: Floats) -> Floats:
        """A large but sensible step in each parameter. That of an angle shrinks with the room left to a bound."""
        units = np.empty(psi.shape)
        units[:, : self.angles] = self._limits[2] * np.maximum(np.abs(np.cos(psi[:, : self.angles])), 0.03)
        units[:, self.angles :] = 2 / self._reach
        return units

    def curvature(self, psi: Floats, gradient: Floats) -> Floats:
        """(B, P): what the sines add to the diagonal of the Hessian."""
        return -gradient * np.tan(psi) * (np.arange(self.count) < self.angles)

    def snap(self, psi: Floats, negligible: Floats) -> Floats:
        return np.hstack([Sine.snap(psi[:, : self.angles], negligible[:, : self.angles]), psi[:, self.angles :]])

    def at_bound(self, psi: Floats) -> Flags:
        """(B, angles): which correlations are within the margin of their last value."""
        return np.abs(np.cos(psi[:, : self.angles])) < (2 * MARGIN) ** 0.5 * self._limits[2]

    def backed_off(self, psi: Floats, which: Flags) -> Floats:
        """(B, angles): the angles, with those at a bound that are in `which` taken about ten margins from it."""
        angles = psi[:, : self.angles]
        return angles - which * np.sign(angles) * (20 * MARGIN) ** 0.5 * self._limits[2]

    def lopsided(self, psi: Floats) -> Flags:
        """(B,): whether some variances are next to nothing beside others."""
        return np.ptp(self.log_variances(psi), axis=1) > np.log(1e6)

    def entangled(self, psi: Floats) -> Flags:
        """(B,): whether the other rows of its group all but determine some row's error."""
        return self.at(psi).coupling.entries.max(1) > 1e3

    def typical(self) -> Floats:
        """(1, P): parameters with nothing special about them."""
        r = np.hstack([np.empty((1, 0)), *(family.guess(np.array([0.4])) for family in self.families)])
        wobble = 0.05 * np.cos(np.arange(self.count))
        psi = np.hstack([self.sine.angles(r), np.zeros((1, len(self.columns)))])
        return psi + wobble * self.units(psi)


class Covariance:
    """R for a batch of parameters. Vectors are (B, c, n), with the rows in the order of the pattern."""

    def __init__(self, errors: Errors, psi: Floats) -> None:
        self._errors, self.psi, pattern = errors, psi, errors.pattern
        tables = (family.at(r, keys) for (family, r), keys in zip(errors.correlations(psi), pattern.keys, strict=True))
        self.coupling = pattern.coupling(np.hstack([psi[:, :0], *tables]))
        self._sds: Floats | None = None  # (B, 1, n) or (1, 1, n)
        if len(errors.columns):
            self._sds = np.exp(errors.log_variances(psi) / 2).take(errors.cells[pattern.order], 1)[:, None]
        if errors.weights is not None:
            self._sds = (1 if self._sds is None else self._sds) * errors.weights[None, None, pattern.order] ** -0.5

    def _up(self, vectors: Floats) -> Floats:
        return vectors if self._sds is None else vectors * self._sds

    def _down(self, vectors: Floats) -> Floats:
        return vectors if self._sds is None else vectors / self._sds

    @property
    def logdet(self) -> Floats:
        return self.coupling.logdet + (0 if self._sds is None else 2 * np.log(self._sds).sum((1, 2)))

    @cached_property
    def _scales(self) -> Floats | float:
        """(B, pairs): from the entries of C⁻¹ to those of R⁻¹."""
        if self._sds is None:
            return 1.0
        pattern, scales = self._errors.pattern, 1 / self._sds[:, 0]
        return scales.take(pattern.first, 1) * scales.take(pattern.second, 1)

    @cached_property
    def entries(self) -> Floats:
        """(B, pairs): R⁻¹."""
        return self.coupling.entries * self._scales

    def times(self, vectors: Floats) -> Floats:
        return self._up(self.coupling.times(self._up(vectors)))

    def solve(self, vectors: Floats) -> Floats:
        return self._down(self.coupling.solve(self._down(vectors)))

    def whiten(self, vectors: Floats) -> Floats:
        """Each row given those before it in its group, over its SD given them."""
        return self.coupling.whiten(self._down(vectors))

    def colour(self, vectors: Floats) -> Floats:
        """The inverse of `whiten`."""
        return self._up(self.coupling.colour(vectors))

    def outer(self, vectors: Floats) -> Floats:
        """(B, pairs): Σ xxᵀ over the c vectors."""
        return self.coupling.outer(vectors)

    def gradient(self, slopes: Floats) -> Floats:
        """(B, P): of log|R| + Σ `slopes` · `entries`."""
        errors, pattern, psi = self._errors, self._errors.pattern, self.psi
        found, table, start = np.empty(psi.shape), self.coupling.table_slopes(slopes * self._scales), 0
        for (family, r), keys, span in zip(errors.correlations(psi), pattern.keys, errors.spans, strict=True):
            found[:, span] = (family.slopes(r, keys) @ table[:, start : start + len(keys), None])[..., 0]
            start += len(keys)
        found[:, : errors.angles] *= errors.sine.slope(psi[:, : errors.angles])
        if len(errors.columns):
            cells, size, halves = errors.cells[pattern.order], errors.columns.shape[1], slopes * self.entries / 2
            shares = totals(halves, cells[pattern.first], size) + totals(halves, cells[pattern.second], size)
            found[:, errors.angles :] = (np.bincount(cells, minlength=size) - shares) @ errors.columns.T
        return found

    def along(self, change: Floats, vectors: Floats) -> Floats:
        """The derivative of R along a `change` (B, P) of ψ, of about a standard error, applied to `vectors`."""
        ahead, behind = (self._errors.at(self.psi + step * change).times(vectors) for step in (1e-4, -1e-4))
        return (ahead - behind) / 2e-4

    def moved(self, vector: Floats) -> Floats:
        """(B, P, n): ∂R/∂ψ applied to a `vector` (B, 1, n), to about seven digits."""
        errors, psi = self._errors, self.psi
        found, product = np.empty((len(psi), errors.count, vector.shape[2])), self.times(vector)
        for i, step in enumerate(1e-7 * errors.units(psi).T[: errors.angles]):
            there = errors.at(psi + step[:, None] * (np.arange(errors.count) == i))
            found[:, i] = (there.times(vector) - product)[:, 0] / step[:, None]
        if len(errors.columns):
            columns = errors.columns.take(errors.cells[errors.pattern.order], 1)
            found[:, errors.angles :] = (columns * product + self.times(columns * vector)) / 2
        return found
