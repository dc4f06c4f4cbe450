"""The criterion next to one ψ, for repeated measures whose R has about as many parameters as entries.

The observed information takes a gradient beside the optimum for each parameter. Those need only be right to first
order, and one pass over the rows gives the expansion in R's entries that is. See docs/methods/structures.md.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from linmix.arrays import Floats, Ints, Source
from linmix.covariance.arms import ArmCovariances
from linmix.covariance.parameters import CovarianceParameters
from linmix.engine.cross_products import CrossProducts, FixedResponseBlock
from linmix.engine.objectives.pattern_sums import VisitPatterns
from linmix.engine.objectives.residual_rows import ProductsOnRows, ResidualRows
from linmix.engine.pls import PLSSolution
from linmix.engine.solvers.protocols import Solver

MIN_PARAMETERS = 20  # below which an evaluation for each costs less than the expansion


def gains_by_expansion(parameters: CovarianceParameters) -> bool:
    """Whether there are no random terms, and R is a matrix among each arm's times with many parameters for its size."""
    if parameters.terms or (structure := parameters.residual) is None:
        return False
    if (blocks := structure.blocks) is None or structure.cells is not blocks.cells:
        return False
    return structure.count >= max(MIN_PARAMETERS, len(blocks.structures) * blocks.most_times**2 / 4)


@dataclass(frozen=True, eq=False)
class ResidualExpansion:
    """A `Weighting` for one response with no random terms, which holds only next to its `centre`.

    The entries are the T of the lower triangle of each arm's R. A derivative by one leaves its mirror image fixed.
    """

    centre: ProductsOnRows
    entries: Floats  # (arms, T): at the centre
    logdet_slopes: Floats  # (arms, T): the derivatives of log|R|
    gram_slopes: Floats  # (arms · T, (p + 1)²): those of WᵀR⁻¹W
    curvature: Floats  # (arms, T, T): the criterion's second derivatives, at fixed combinations of W's columns
    work = 0.0  # beyond what goes with the `memory`

    @classmethod
    def at_solution(cls, solution: PLSSolution) -> Self:
        centre = solution.weighted.on_rows
        assert centre is not None and centre.rows.structure.blocks is not None
        patterns = VisitPatterns(centre.rows.structure, centre.rows.structure.blocks)
        size, columns, (i, j) = patterns.size, centre.W.shape[1], np.tril_indices(patterns.size)
        arms = ArmCovariances(centre.rows.structure, centre.R.psi)
        roots = patterns.inverse_roots(arms)
        inverses = roots.mT @ roots * patterns.mask
        parts = zip(inverses, patterns.on_grid(centre.W[0].T), strict=True)
        solved = [inverse @ part.reshape(-1, size, columns) for inverse, part in parts]  # R⁻¹W, group by group
        combinations = solution.standardised[0, solution.in_criterion]
        squares = np.stack([(each @ each.mT).sum(0) for each in (part @ combinations.T for part in solved)])
        # The gradient nR⁻¹ − `squares` changes by R⁻¹ ΔR G + G ΔR R⁻¹, summed over the patterns.
        expected = patterns.counts[:, None, None] * inverses
        G, gram_slopes, curvature = squares - expected / 2, [], []
        for own in map(np.flatnonzero, patterns.by_arm):
            groups = np.concatenate([solved[pattern] for pattern in own]).reshape(-1, size * columns)
            sums = (groups.T @ groups).reshape(size, columns, size, columns)[i, :, j]
            gram_slopes.append((sums + sums.mT).reshape(len(i), -1) / -2)
            kronecker = inverses[own].reshape(len(own), -1).T @ G[own].reshape(len(own), -1)
            kronecker = (kronecker + kronecker.T).reshape(size, size, size, size)[i, :, j]
            curvature.append((kronecker[:, i, j] + kronecker[:, j, i]) / 2)
        slopes = patterns.by_arm @ expected[:, i, j], np.concatenate(gram_slopes)
        return cls(centre, arms.matrices[0][:, i, j], *slopes, np.stack(curvature))

    @property
    def memory(self) -> int:
        return self.entries.size

    @property
    def general(self) -> ResidualRows:
        return self.centre.rows

    @property
    def residuals(self) -> Floats:
        return self.general.residuals

    def level_blocks(self, psi: Floats) -> list[Floats]:
        return []

    def with_responses(self, block: FixedResponseBlock, responses: Floats) -> ResidualRows:
        return self.general.with_responses(block, responses)

    def noise(self, products: CrossProducts, source: Source, count: int) -> tuple[FixedResponseBlock, ResidualRows]:
        return self.general.noise(products, source, count)

    def at(self, block: FixedResponseBlock, psi: Floats, members: Ints | slice) -> ExpandedProducts:
        centre, arms = self.centre, ArmCovariances(self.general.structure, psi)
        i, j = np.tril_indices(arms.size)
        changes = (arms.matrices[..., i, j] - self.entries) * np.where(i == j, 1, 2)
        flat = changes.reshape(len(psi), -1)
        gram = centre.block.gram + (flat @ self.gram_slopes).reshape(-1, *centre.block.gram.shape[1:])
        logdet = centre.logdet + flat @ self.logdet_slopes.ravel()
        weighted = replace(centre.block, gram=gram, cross=gram[..., :0])
        return ExpandedProducts(self, (block, psi, members), arms, changes, logdet, centre.solver, weighted)


@dataclass(frozen=True, eq=False)
class ExpandedProducts:
    """`WeightedProducts` that are right to first order in the `changes`, as is their gradient."""

    expansion: ResidualExpansion
    arguments: tuple[FixedResponseBlock, Floats, Ints | slice]  # of `ResidualExpansion.at`
    arms: ArmCovariances
    changes: Floats  # (B, arms, T): of the entries from the centre, doubled for those that have a mirror image
    logdet: Floats
    solver: Solver
    block: FixedResponseBlock

    @cached_property
    def on_rows(self) -> ProductsOnRows:
        return self.expansion.general.at(*self.arguments)

    def gradient(self, solution: PLSSolution) -> Floats:
        expansion, combinations = self.expansion, solution.standardised[:, solution.in_criterion]
        forms = (combinations.mT @ combinations).reshape(len(combinations), -1)
        by_entry = expansion.logdet_slopes + (forms @ expansion.gram_slopes.T).reshape(self.changes.shape)
        by_entry += (self.changes.swapaxes(0, 1) @ expansion.curvature).swapaxes(0, 1)
        by_matrix, (i, j) = np.empty(self.arms.matrices.shape), np.tril_indices(self.arms.size)
        by_matrix[..., i, j] = by_matrix[..., j, i] = by_entry
        return self.arms.gradient(by_matrix)

    def information(self, solution: PLSSolution, directions: Sequence[Floats]) -> tuple[Floats, Floats]:
        return self.on_rows.information(solution, directions)
