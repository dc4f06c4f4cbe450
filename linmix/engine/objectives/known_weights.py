"""Independent residuals whose variances the weights give, so that the cross-products never change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from linmix.arrays import Flags, Floats, Ints, Rows, Source
from linmix.engine.cross_products import CrossProducts, FixedResponseBlock
from linmix.engine.pls import PLSSolution
from linmix.engine.responses import noise_block
from linmix.engine.solvers import choose_solver
from linmix.engine.solvers.protocols import Solver
from linmix.engine.ztz import ZtZ, ZtZMap
from linmix.linalg.core_space import CoreSpace

MIN_OUTSIDE_CORE = 50  # columns of X beyond the count of Z's, with a quarter of that count, for condensing to pay


@dataclass(frozen=True)
class KnownWeights:
    """A `Weighting` that needs no rows."""

    solver: Solver
    log_weights: float
    # Where each response has weights of its own: its ZᵀWZ, and the sum of their logs, (responses,).
    by_response: tuple[ZtZ, Floats] | None = None
    # Where X has many more columns than Z: the span of QᵀZ, outside which QᵀH⁻¹Q is I, and QᵀZ in its coordinates.
    condensing: tuple[CoreSpace, Floats] | None = None
    residuals = np.empty((0, 0))

    @classmethod
    def of(cls, products: CrossProducts, solver: Solver) -> Self:
        """For responses that share the weights of the `products`."""
        if products.p < 1.25 * products.layout.size + MIN_OUTSIDE_CORE:
            return cls(solver, products.log_weights)
        return cls(solver, products.log_weights, condensing=CoreSpace.spanning(products.block.cross[0, :-1]))

    @property
    def memory(self) -> int:
        return self.solver.memory

    @property
    def work(self) -> float:
        return self.solver.work

    @property
    def general(self) -> Self:
        return replace(self, condensing=None)

    def at(self, block: FixedResponseBlock, psi: Floats, members: Ints | slice) -> ProductsUnderWeights:
        if self.by_response is None:
            block = block[members] if self.condensing is None else block.condensed(*self.condensing, members)
            return ProductsUnderWeights(-self.log_weights, self.solver, block)
        ztz, log_weights = self.by_response
        chosen = np.arange(len(block))[members]
        return ProductsUnderWeights(-log_weights[chosen], self.solver.reweighted(ztz[chosen]), block[members])

    @classmethod
    def on_observed(cls, products: CrossProducts, rows: Rows, observed: Flags) -> Self:
        """For responses that each have only their `observed` rows, (responses, n)."""
        each, weights = np.arange(products.n), rows.weigh(np.ones((1, products.n)))
        ztz_of = ZtZMap(products.basis.Z(rows), each, each)
        solver = choose_solver(products.layout, ztz_of(weights), will_reweight=True)
        return cls(solver, products.log_weights, (ztz_of(weights * observed), observed @ np.log(weights[0])))

    def level_blocks(self, psi: Floats) -> list[Floats]:
        return self.solver.ztz.diagonal

    def with_responses(self, block: FixedResponseBlock, responses: Floats) -> Self:
        return self

    def noise(self, products: CrossProducts, source: Source, count: int) -> tuple[FixedResponseBlock, Self]:
        return noise_block(products, source, count), self


class ProductsUnderWeights(NamedTuple):
    """`WeightedProducts` for an empty ψ."""

    logdet: Floats | float
    solver: Solver
    block: FixedResponseBlock
    on_rows: None = None

    def gradient(self, solution: PLSSolution) -> Floats:
        return np.empty((len(solution.rss), 0))

    def information(self, solution: PLSSolution, directions: Sequence[Floats]) -> tuple[Floats, Floats]:
        return solution.average_information(directions)
