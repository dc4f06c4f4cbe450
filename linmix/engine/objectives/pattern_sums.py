"""Repeated measures with no random terms, from sums over the groups that were seen at the same times.

Once the sums are made, the criterion and its derivatives cost the same for any number of groups.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from linmix.arrays import Floats, Ints, Source
from linmix.covariance.arms import ArmCovariances
from linmix.covariance.residual import ResidualStructure
from linmix.covariance.residual_blocks import ResidualBlocks, sort_equal_rows
from linmix.engine.cross_products import CrossProducts, FixedResponseBlock
from linmix.engine.objectives.residual_rows import ProductsOnRows, ResidualRows
from linmix.engine.pls import PLSSolution
from linmix.engine.solvers.protocols import Solver
from linmix.linalg.dense import inverse_root, log_diagonal

MAX_TIMES = 24


class VisitPatterns:
    """The groups laid on a grid of K times, sorted by their pattern: their arm, and which of the times they have."""

    def __init__(self, structure: ResidualStructure, blocks: ResidualBlocks) -> None:
        self.size = size = blocks.most_times
        order = structure.pattern.order
        self._weight_roots = 1.0 if structure.weights is None else np.sqrt(structure.weights[order, None])
        seen = np.zeros((len(blocks.group_sizes), size + 1), dtype=np.intp)
        seen[blocks.groups, blocks.times], seen[blocks.groups, size] = 1, blocks.arms
        ranked, heads = sort_equal_rows(np.c_[np.packbits(seen[:, :size], axis=1), seen[:, size]])
        self._places = (ranked.argsort()[blocks.groups] * size + blocks.times)[order]
        self._ends, patterns = np.r_[heads, len(ranked)], seen[ranked[heads]]
        self.counts, self.arms = np.diff(self._ends), patterns[:, size]  # (patterns,)
        self.mask = 1.0 * patterns[:, :size, None] * patterns[:, None, :size]  # (patterns, K, K)
        self.filler = np.eye(size) * (1 - self.mask)  # a missed time is an independent one, with no data
        self.by_arm = 1.0 * (np.arange(len(blocks.structures))[:, None] == self.arms)

    def inverse_roots(self, arms: ArmCovariances) -> Floats:
        """(B · patterns, K, K): L⁻¹, for each pattern's R = LLᵀ with its `filler`."""
        return inverse_root((arms.matrices[:, self.arms] * self.mask + self.filler).reshape(-1, self.size, self.size))

    def on_grid(self, values: Floats) -> list[Floats]:
        """Per pattern, (..., groups, K · c): weighted `values` (..., n, c) of sorted rows, zero at the missed times."""
        grid = np.zeros((*values.shape[:-2], self._ends[-1] * self.size, values.shape[-1]))
        grid[..., self._places, :] = values * self._weight_roots
        grid = grid.reshape(*values.shape[:-2], self._ends[-1], -1)
        return [grid[..., start:stop, :] for start, stop in zip(self._ends[:-1], self._ends[1:], strict=True)]


@dataclass(frozen=True, eq=False)
class PatternSums:
    """A `Weighting`. With U = patterns × K × K, its sums are Σ wᵢwⱼᵀ over a pattern's groups, for times i and j."""

    general: ResidualRows
    patterns: VisitPatterns
    log_weights: float
    fixed_sums: Floats  # (U, p, p): those of Q with Q
    work = 0.0  # beyond what goes with the `memory`

    @classmethod
    def where_quicker(cls, products: CrossProducts, rows: ResidualRows) -> Self | ResidualRows:
        """The sums, if the model allows them and they are few beside the rows."""
        structure, blocks, p = rows.structure, rows.structure.blocks, products.p
        if products.layout.terms or blocks is None or structure.cells is not blocks.cells:
            return rows
        if blocks.most_times > MAX_TIMES:
            return rows
        patterns = VisitPatterns(structure, blocks)
        if patterns.mask.size * (p + 1) > min(8 * products.n + 2e4, 2e7 / (p + 1)):
            return rows
        sums = np.stack([part.T @ part for part in patterns.on_grid(rows.Q.T)])
        sums = sums.reshape(len(sums), patterns.size, p, patterns.size, p).swapaxes(2, 3)
        return cls(rows, patterns, products.log_weights, sums.reshape(patterns.mask.size, p, p))

    @cached_property
    def _response_sums(self) -> Floats:
        """(responses, U, p + 1): those of e with W."""
        patterns, Q, e = self.patterns, self.general.Q, self.general.e
        fixed, residuals = patterns.on_grid(Q.T), patterns.on_grid(e[..., None])
        with_fixed = np.stack([each.mT @ part for each, part in zip(residuals, fixed, strict=True)], axis=1)
        with_itself = np.stack([each.mT @ each for each in residuals], axis=1).reshape(len(e), -1, 1)
        return np.concatenate([with_fixed.reshape(len(e), patterns.mask.size, len(Q)), with_itself], axis=2)

    @property
    def memory(self) -> int:
        patterns, rows = self.patterns, self.general
        return patterns.mask.size * (len(rows.Q) + 1) + len(patterns.by_arm) * patterns.size**2 * rows.structure.count

    @property
    def residuals(self) -> Floats:
        return self.general.residuals

    def level_blocks(self, psi: Floats) -> list[Floats]:
        return []

    def with_responses(self, block: FixedResponseBlock, responses: Floats) -> Self:
        return replace(self, general=self.general.with_responses(block, responses))

    def noise(self, products: CrossProducts, source: Source, count: int) -> tuple[FixedResponseBlock, Self]:
        block, rows = self.general.noise(products, source, count)
        return block, replace(self, general=rows)

    def at(self, block: FixedResponseBlock, psi: Floats, members: Ints | slice) -> ProductsByPattern:
        patterns, count = self.patterns, len(psi)
        p = self.fixed_sums.shape[1]
        arms = ArmCovariances(self.general.structure, psi)
        roots = patterns.inverse_roots(arms)
        logdet = -self.log_weights - 2 * log_diagonal(roots).sum(1).reshape(count, -1) @ patterns.counts
        inverse = (roots.mT @ roots).reshape(count, *patterns.mask.shape) * patterns.mask
        flat, sums = (
            inverse.reshape(count, -1),
            self._response_sums if len(block) == 1 else self._response_sums[members],
        )
        gram = np.empty((count, p + 1, p + 1))
        gram[:, :p, :p] = (flat @ self.fixed_sums.reshape(flat.shape[1], p * p)).reshape(count, p, p)
        gram[:, p] = gram[:, :, p] = (flat[:, None] @ sums)[:, 0]
        weighted, given = replace(block[members], gram=gram, cross=gram[..., :0]), (block, psi, members)
        return ProductsByPattern(self, given, arms, inverse, sums, logdet, self.general.solver, weighted)


@dataclass(frozen=True, eq=False)
class ProductsByPattern:
    """`WeightedProducts` that keep R for each arm and R⁻¹ for each pattern."""

    sums: PatternSums
    arguments: tuple[FixedResponseBlock, Floats, Ints | slice]  # of `PatternSums.at`
    arms: ArmCovariances
    inverse: Floats  # (B, patterns, K, K): R⁻¹
    response_sums: Floats  # (B, U, p + 1)
    logdet: Floats
    solver: Solver
    block: FixedResponseBlock

    @cached_property
    def on_rows(self) -> ProductsOnRows:
        return self.sums.general.at(*self.arguments)

    def _chain_rule(self, by_pattern: Floats) -> Floats:
        """(B, P, c): derivatives by ψ, from those by each pattern's R, (B, patterns, K, K, c)."""
        by_arm = self.sums.patterns.by_arm @ by_pattern.reshape(*by_pattern.shape[:2], -1)
        jacobian = self.arms.jacobian.reshape(*self.arms.jacobian.shape[:2], -1)
        return jacobian @ by_arm.reshape(len(by_pattern), jacobian.shape[2], -1)

    def _sandwiched(self, combinations: Floats) -> Floats:
        """(B, patterns, K, K): R⁻¹ (Σ vvᵀ) R⁻¹, over the groups and some `combinations` v of W, (B, c, p + 1)."""
        form, fixed_sums = combinations.mT @ combinations, self.sums.fixed_sums
        form[:, -1, :-1] *= 2
        squares = form[:, :-1, :-1].reshape(len(form), -1) @ fixed_sums.reshape(len(fixed_sums), -1).T
        squares = (squares + (self.response_sums @ form[:, -1, :, None])[..., 0]).reshape(self.inverse.shape)
        return self.inverse @ (squares + squares.mT) @ self.inverse / 2

    def gradient(self, solution: PLSSolution) -> Floats:
        expected = self.sums.patterns.counts[:, None, None] * self.inverse
        return self._chain_rule(expected - self._sandwiched(solution.standardised[:, solution.in_criterion]))[..., 0]

    def information(self, solution: PLSSolution, directions: Sequence[Floats]) -> tuple[Floats, Floats]:
        inverse, residual = self.inverse, solution.standardised[:, -1:]
        count, patterns, size, _ = inverse.shape
        squares, jacobian = self._sandwiched(residual), self.arms.jacobian.swapaxes(1, 2)
        # Σ over an arm's patterns of tr(Rᵢ R⁻¹ Rⱼ squares), through the Kronecker product of the two.
        in_arms = inverse.reshape(count, 1, patterns, -1) * self.sums.patterns.by_arm[:, :, None]
        kron = (in_arms.mT @ squares.reshape(count, 1, patterns, -1)).reshape(count, -1, *[size] * 4).swapaxes(3, 4)
        jacobian = jacobian.reshape(*jacobian.shape[:3], -1)
        among = (jacobian @ kron.reshape(count, -1, size * size, size * size) @ jacobian.mT).sum(1)
        # Σ of the residual at time i times Q at time j, between two R⁻¹.
        mixed = (residual[:, 0, :-1] @ self.sums.fixed_sums).swapaxes(0, 1)
        mixed = mixed + residual[..., -1:] * self.response_sums[..., :-1]
        mixed = (inverse @ mixed.reshape(count, patterns, size, -1)).reshape(*inverse.shape, solution.products.p)
        on_fixed = self._chain_rule(inverse[:, :, None] @ mixed) @ solution.cov_root.mT
        return among - on_fixed @ on_fixed.mT, self._chain_rule(squares)[..., 0]
