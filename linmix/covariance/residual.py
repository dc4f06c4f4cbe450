"""The covariance of the residuals over σ², R = SCS, as a function of its parameters ψ.

The SDs on the diagonal of S are log-linear, which covers a variance for each time or arm as well as any model of the
variance. C holds the correlations within groups. See docs/methods/structures.md.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.covariance.correlations import CorrelationStructure
from linmix.covariance.residual_blocks import ResidualBlocks
from linmix.covariance.residual_correlation import PrecisionPattern, diagonal_pattern
from linmix.covariance.sine_transform import SineTransform
from linmix.linalg.blocks import sum_by

MARGIN = 1e-7  # by which a correlation stays short of a bound, where R has no inverse


@dataclass(frozen=True, eq=False)
class ResidualStructure:
    """The form of R. ψ (B, P) holds the angles of each arm's correlations, then the log variance's coefficients."""

    weights: Floats | None  # (n,)
    cells: Ints  # (n,): rows in one cell have the same variance, but for their weights
    variance_columns: Floats  # (d, cells): the model matrix of the log variance
    blocks: ResidualBlocks | None  # None if the rows are uncorrelated

    @classmethod
    def independent(cls, n: int, weights: Floats | None) -> Self:
        """R = diag(1 / weights), which has no parameters."""
        return cls(weights, np.zeros(n, dtype=np.intp), np.empty((0, 1)), None)

    @property
    def structures(self) -> tuple[CorrelationStructure, ...]:
        """The correlation structure of each arm."""
        return () if self.blocks is None else self.blocks.structures

    @cached_property
    def spans(self) -> list[slice]:
        """Per arm, its part of ψ."""
        return [slice(*ends) for ends in pairwise(accumulate((each.count for each in self.structures), initial=0))]

    @cached_property
    def n_angles(self) -> int:
        return sum(structure.count for structure in self.structures)

    @property
    def count(self) -> int:
        """P, the length of ψ."""
        return self.n_angles + len(self.variance_columns)

    @cached_property
    def pattern(self) -> PrecisionPattern:
        return diagonal_pattern(len(self.cells)) if self.blocks is None else self.blocks.pattern

    @cached_property
    def _limits(self) -> Floats:
        """(3, angles): the lower bound, the upper bound and the stride of each correlation parameter."""
        limits = np.array([(each.low, each.high, each.stride) for each in self.structures]).reshape(-1, 3)
        return limits.repeat([each.count for each in self.structures], 0).T

    @cached_property
    def sine(self) -> SineTransform:
        low, high, stride = self._limits
        return SineTransform(low + MARGIN * stride**2, high - MARGIN * stride**2)

    def correlations(self, psi: Floats) -> Iterator[tuple[CorrelationStructure, Floats]]:
        """Each arm's structure, with its parameters r (B, its count)."""
        r = self.sine(psi[:, : self.n_angles])
        return ((structure, r[:, span]) for structure, span in zip(self.structures, self.spans, strict=True))

    def angles_from_neighbours(self, rho: Callable[[CorrelationStructure], Floats]) -> Floats:
        """(B, angles): those at which neighbouring times have about the correlation `rho(structure)`, (B,)."""
        return self.sine.angles(np.hstack([each.from_neighbours(rho(each)) for each in self.structures]))

    def log_variances(self, psi: Floats) -> Floats:
        """(B, cells): the log of the variance over σ², at a weight of one."""
        return psi[:, self.n_angles :] @ self.variance_columns

    def at(self, psi: Floats) -> ResidualCovariance:
        return ResidualCovariance(self, psi)

    def apply(self, operation: Callable[[ResidualCovariance, Floats], Floats], psi: Floats, values: Floats) -> Floats:
        """An `operation` of R at ψ (1, P) on `values` (c, n), whose rows are in the data's order."""
        order, result = self.pattern.order, np.empty(values.shape)
        result[:, order] = operation(self.at(psi), values[None][..., order])[0]
        return result

    @cached_property
    def _column_sizes(self) -> Floats:
        return np.abs(self.variance_columns).max(1)

    def units(self, psi: Floats) -> Floats:
        """A large but sensible step in each parameter. That of an angle shrinks with the room left to a bound."""
        units = np.empty(psi.shape)
        units[:, : self.n_angles] = self._limits[2] * np.maximum(np.abs(np.cos(psi[:, : self.n_angles])), 0.03)
        units[:, self.n_angles :] = 2 / self._column_sizes
        return units

    def curvature(self, psi: Floats, gradient: Floats) -> Floats:
        """(B, P): what the sine transforms add to the diagonal of the Hessian."""
        return -gradient * np.tan(psi) * (np.arange(self.count) < self.n_angles)

    def snap(self, psi: Floats, negligible: Floats) -> Floats:
        """Put a correlation on its bound where its angle is within `negligible` of it."""
        angles = SineTransform.snap(psi[:, : self.n_angles], negligible[:, : self.n_angles])
        return np.hstack([angles, psi[:, self.n_angles :]])

    def at_bound(self, psi: Floats) -> Flags:
        """(B, angles): which correlations are within the margin of a bound."""
        return np.abs(np.cos(psi[:, : self.n_angles])) < (2 * MARGIN) ** 0.5 * self._limits[2]

    def backed_off(self, psi: Floats, which: Flags) -> Floats:
        """ψ, with the correlations in `which` (angles,) taken about ten margins from their bounds."""
        moved, angles = psi.copy(), psi[:, : self.n_angles]
        moved[:, : self.n_angles] -= which * np.sign(angles) * (20 * MARGIN) ** 0.5 * self._limits[2]
        return moved

    def has_vanishing_variance(self, psi: Floats) -> Flags:
        """(B,): whether some variances are under a millionth of others."""
        return np.ptp(self.log_variances(psi), axis=1) > np.log(1e6)

    def has_determined_row(self, psi: Floats) -> Flags:
        """(B,): whether the other rows of its group all but determine the residual of some row."""
        return self.at(psi).correlation.precision.max(1) > 1e3

    def typical(self) -> Floats:
        """(1, P): parameters with nothing special about them."""
        psi = np.zeros((1, self.count))
        if self.n_angles:
            psi[:, : self.n_angles] = self.angles_from_neighbours(lambda _: np.array([0.4]))
        return psi + 0.05 * np.cos(np.arange(self.count)) * self.units(psi)


class ResidualCovariance:
    """R at a batch of parameters ψ. Vectors are (B, c, n), with the rows in the order of the pattern."""

    def __init__(self, structure: ResidualStructure, psi: Floats) -> None:
        self._structure, self.psi, pattern = structure, psi, structure.pattern
        arms = zip(structure.correlations(psi), pattern.keys, strict=True)
        table = np.hstack([psi[:, :0], *(each.correlations(r, keys) for (each, r), keys in arms)])
        self.correlation = pattern.correlation(table)
        self._sds: Floats | None = None  # the diagonal of S, (B or 1, 1, n); None if it is the identity
        if len(structure.variance_columns):
            self._sds = np.exp(structure.log_variances(psi) / 2).take(structure.cells[pattern.order], 1)[:, None]
        if structure.weights is not None:
            self._sds = (1 if self._sds is None else self._sds) * structure.weights[None, None, pattern.order] ** -0.5

    def _times_sds(self, vectors: Floats) -> Floats:
        return vectors if self._sds is None else vectors * self._sds

    def _over_sds(self, vectors: Floats) -> Floats:
        return vectors if self._sds is None else vectors / self._sds

    @property
    def logdet(self) -> Floats:
        return self.correlation.logdet + (0 if self._sds is None else 2 * np.log(self._sds).sum((1, 2)))

    @cached_property
    def _pair_scales(self) -> Floats | float:
        """(B, pairs): the ratio of each entry of R⁻¹ to that of C⁻¹."""
        if self._sds is None:
            return 1.0
        pattern, scales = self._structure.pattern, 1 / self._sds[:, 0]
        return scales.take(pattern.first, 1) * scales.take(pattern.second, 1)

    @cached_property
    def precision(self) -> Floats:
        """(B, pairs): the entries of R⁻¹ at the pattern's pairs of rows."""
        return self.correlation.precision * self._pair_scales

    def times(self, vectors: Floats) -> Floats:
        """R times the vectors."""
        return self._times_sds(self.correlation.times(self._times_sds(vectors)))

    def solve(self, vectors: Floats) -> Floats:
        """R⁻¹ times the vectors."""
        return self._over_sds(self.correlation.solve(self._over_sds(vectors)))

    def whiten(self, vectors: Floats) -> Floats:
        """L⁻¹x for R = LLᵀ: what is new in each row given those before it in its group, over its SD given them."""
        return self.correlation.whiten(self._over_sds(vectors))

    def unwhiten(self, vectors: Floats) -> Floats:
        """L x, which turns independent standard normals into residuals."""
        return self._times_sds(self.correlation.unwhiten(vectors))

    def gradient(self, by_precision: Floats) -> Floats:
        """(B, P): the gradient by ψ of log|R| + Σ `by_precision` · `precision`, summed over the pairs of rows."""
        structure, pattern, psi = self._structure, self._structure.pattern, self.psi
        by_table = self.correlation.gradient_wrt_table(by_precision * self._pair_scales)
        gradient, start = np.empty(psi.shape), 0
        for (each, r), keys, span in zip(structure.correlations(psi), pattern.keys, structure.spans, strict=True):
            gradient[:, span] = each.gradient(r, keys, by_table[:, start : start + len(keys)])
            start += len(keys)
        gradient[:, : structure.n_angles] *= structure.sine.derivative(psi[:, : structure.n_angles])
        if len(columns := structure.variance_columns):
            cells, size, halves = structure.cells[pattern.order], columns.shape[1], by_precision * self.precision / 2
            shares = sum_by(halves, cells[pattern.first], size) + sum_by(halves, cells[pattern.second], size)
            gradient[:, structure.n_angles :] = (np.bincount(cells, minlength=size) - shares) @ columns.T
        return gradient

    def derivative_along(self, change: Floats, vectors: Floats) -> Floats:
        """The derivative of R along a `change` (B, P) of ψ, of about a standard error, applied to `vectors`."""
        ahead, behind = (self._structure.at(self.psi + step * change).times(vectors) for step in (1e-4, -1e-4))
        return (ahead - behind) / 2e-4

    def derivatives_times(self, vector: Floats) -> Floats:
        """(B, P, n): ∂R/∂ψᵢ applied to a `vector` (B, 1, n) for each i, to about seven digits."""
        structure, psi = self._structure, self.psi
        changes, product = np.empty((len(psi), structure.count, vector.shape[2])), self.times(vector)
        for i, step in enumerate(1e-7 * structure.units(psi).T[: structure.n_angles]):
            moved = structure.at(psi + step[:, None] * (np.arange(structure.count) == i))
            changes[:, i] = (moved.times(vector) - product)[:, 0] / step[:, None]
        if len(structure.variance_columns):
            columns = structure.variance_columns.take(structure.cells[structure.pattern.order], 1)
            changes[:, structure.n_angles :] = (columns * product + self.times(columns * vector)) / 2
        return changes
