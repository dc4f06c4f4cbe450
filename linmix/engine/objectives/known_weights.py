"""Independent residuals whose variances the weights give, so that the cross-products never change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from linmix.arrays import Floats, Ints, Source
from linmix.engine.cross_products import CrossProducts, FixedResponseBlock
from linmix.engine.pls import PLSSolution
from linmix.engine.responses import noise_block
from linmix.engine.solvers.protocols import Solver


@dataclass(frozen=True)
class KnownWeights:
    """A `Weighting` that needs no rows."""

    solver: Solver
    log_weights: float
    residuals = np.empty((0, 0))

    @property
    def memory(self) -> int:
        return self.solver.memory

    @property
    def work(self) -> float:
        return self.solver.work

    @property
    def general(self) -> Self:
        return self

    def at(self, block: FixedResponseBlock, psi: Floats, members: Ints | slice) -> ProductsUnderWeights:
        return ProductsUnderWeights(-self.log_weights, self.solver, block[members])

    def level_blocks(self, psi: Floats) -> list[Floats]:
        return self.solver.ztz.diagonal

    def with_responses(self, block: FixedResponseBlock, responses: Floats) -> Self:
        return self

    def noise(self, products: CrossProducts, source: Source, count: int) -> tuple[FixedResponseBlock, Self]:
        return noise_block(products, source, count), self


class ProductsUnderWeights(NamedTuple):
    """`WeightedProducts` for an empty ψ."""

    logdet: float
    solver: Solver
    block: FixedResponseBlock
    on_rows: None = None

    def gradient(self, solution: PLSSolution) -> Floats:
        return np.empty((len(solution.rss), 0))

    def information(self, solution: PLSSolution, directions: Sequence[Floats]) -> tuple[Floats, Floats]:
        return solution.average_information(directions)
