"""The rows of a generalised model in the working basis: its linear predictors, Z and the responses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.generalised.products import RowProducts
from linmix.families.derivatives import Derivatives
from linmix.families.protocols import Extras, Family, Outcomes

EXTRA_STEP = 1e-5  # of the finite difference that gives an extra's second derivatives, which only guide the search
CACHED = 2**14  # values at a time, so that the steps of a density stay in the cache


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
        """C, the number of coefficients in θ."""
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

    def _in_chunks(self, function: Callable[[Outcomes, Floats, Extras], list[Floats]], eta: Floats) -> list[Floats]:
        """The weighted arrays that a function of the family gives, computed for some of the rows at a time."""
        (values, trials), size = self.y, eta.shape[-1]
        width = max(CACHED * size // eta.size, 512)
        if size <= 2 * width:
            return self._weigh(function(self.y, eta, self.extras))
        results: list[Floats] = []
        for at in (slice(start, start + width) for start in range(0, size, width)):
            extras = [each if each.shape[1] == 1 else each[:, at] for each in self.extras]
            parts = function(Outcomes(values[:, at], None if trials is None else trials[at]), eta[..., at], extras)
            results = results or [np.empty(eta.shape) for _ in parts]
            for result, part in zip(results, parts, strict=True):
                result[..., at] = part
        return self._weigh(results)

    def kernel(self, eta: Floats, order: int) -> Derivatives:
        return self._in_chunks(partial(self.rows.family.kernel, order=order), eta)

    def kernel_by_extras(self, eta: Floats, order: int) -> list[Derivatives]:
        if not self.extras:
            return []
        by_extras = partial(self.rows.family.kernel_by_extras, order=order)
        flat = self._in_chunks(lambda *at: list(chain(*by_extras(*at))), eta)
        return [flat[start : start + order + 1] for start in range(0, len(flat), order + 1)]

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
