"""The rows of a generalised model in the working basis: its linear predictors, Z and the responses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.generalised.products import RowProducts
from linmix.families.derivatives import Derivatives
from linmix.families.protocols import Family, Outcomes

EXTRA_STEP = 1e-5  # of the finite difference that gives an extra's second derivatives, which only guide the search


@dataclass(frozen=True)
class LinearPredictor:
    """coefficients @ `columns` + `offset`. The columns are orthogonal, and each has a mean square of one."""

    columns: Floats  # (c, n), or (1, 1) for a value that all rows share
    span: slice  # its part of the coefficients θ
    offset: Floats | None = None

    def at(self, theta: Floats) -> Floats:
        values = theta[:, self.span] @ self.columns
        return values if self.offset is None else values + self.offset

    def project(self, values: Floats) -> Floats:
        """(..., c): the columns' products with `values` (..., n)."""
        shared = self.columns.shape[1] == 1
        return (values.sum(-1, keepdims=True) if shared else values) @ self.columns.T


@dataclass(frozen=True, eq=False)
class FamilyRows:
    """A model's rows with a batch of responses. θ (B, C) holds the coefficients of all the linear predictors.

    Those of a dispersion come first. The others, from `first_location` on, move the mean.
    """

    family: Family
    outcomes: Outcomes  # (responses, n)
    weights: Floats | None  # (n,): they multiply the rows' log-densities
    fixed: LinearPredictor  # the fixed part of η
    extras: Sequence[LinearPredictor]  # for each of the family's
    products: RowProducts

    @property
    def size(self) -> int:
        return self.outcomes.values.shape[1]

    @property
    def predictors(self) -> list[LinearPredictor]:
        return [self.fixed, *self.extras]

    @cached_property
    def count(self) -> int:
        """C."""
        return sum(len(each.columns) for each in self.predictors)

    @property
    def first_location(self) -> int:
        return self.fixed.span.start

    def cross_products(self, predictor: LinearPredictor, weights: Floats) -> tuple[Floats, Floats]:
        """A predictor's columns times Z, (B, c, q), and times X, (B, c, p), under the `weights` (B, n)."""
        weighted = weights[:, None] * predictor.columns
        return self.products.project(weighted), self.fixed.project(weighted)

    def at(self, theta: Floats, members: Ints) -> RowDensities:
        values = self.outcomes.values
        y = Outcomes(values if len(values) == 1 else values[members], self.outcomes.trials)
        return RowDensities(self, y, [each.at(theta) for each in self.extras])


@dataclass(frozen=True, eq=False)
class RowDensities:
    """The weighted log-densities of some responses as functions of η, at given values of the family's extras."""

    rows: FamilyRows
    y: Outcomes
    extras: list[Floats]

    def _weigh(self, arrays: list[Floats]) -> list[Floats]:
        return arrays if self.rows.weights is None else [each * self.rows.weights for each in arrays]

    def kernel(self, eta: Floats, order: int) -> Derivatives:
        return self._weigh(self.rows.family.kernel(self.y, eta, self.extras, order))

    def kernel_by_extras(self, eta: Floats, order: int) -> list[Derivatives]:
        return [self._weigh(each) for each in self.rows.family.kernel_by_extras(self.y, eta, self.extras, order)]

    @cached_property
    def constant(self) -> list[Floats]:
        """As `Family.constant`, each (B or 1, n)."""
        parts = self._weigh(self.rows.family.constant(self.y, self.extras))
        return [np.broadcast_to(each, (len(each), self.rows.size)) for each in parts]

    def by_extras(self, eta: Floats) -> list[Derivatives]:
        """For each extra, (B, n): the derivatives by it of the whole log-density and of its first two by η."""
        pairs = zip(self.kernel_by_extras(eta, 2), self.constant[1:], strict=True)
        return [[own[0] + rest, *own[1:]] for own, rest in pairs]

    def by_extras_twice(self, eta: Floats, by_extras: list[Derivatives], k: int) -> list[Derivatives]:
        """The derivatives of `by_extras` by the extra `k`."""
        extras = [each + EXTRA_STEP * (i == k) for i, each in enumerate(self.extras)]
        pairs = zip(by_extras, RowDensities(self.rows, self.y, extras).by_extras(eta), strict=True)
        return [[(after - before) / EXTRA_STEP for before, after in zip(*pair, strict=True)] for pair in pairs]
