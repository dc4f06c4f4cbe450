"""Residuals with parameters of their own, for any model: the cross-products are formed on the rows at each ψ.

See docs/methods/structures.md.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints, Rows, Source
from linmix.covariance.residual import ResidualCovariance, ResidualStructure
from linmix.engine.cross_products import CrossProducts, FixedResponseBlock
from linmix.engine.objectives.term_derivatives import changes_times
from linmix.engine.pls import PLSSolution
from linmix.engine.responses import block_of, noise
from linmix.engine.solvers import choose_solver
from linmix.engine.solvers.protocols import Solver
from linmix.engine.ztz import ZtZMap
from linmix.linalg.batched import sparse_times
from linmix.linalg.limits import RESIDUAL, reserve


@dataclass(frozen=True, eq=False)
class ResidualRows:
    """A `Weighting`. Its arrays have their rows sorted as the structure's pattern says."""

    structure: ResidualStructure
    rows: Rows  # in the data's order
    constant: Floats  # (n,): X @ the working basis's `constant`
    Q: Floats  # (p, n)
    Z: sparse.csr_array  # (n, q)
    ztz_map: ZtZMap
    solver: Solver  # at a typical ψ
    e: Floats  # (responses, n): the least-squares residuals

    @classmethod
    def of(cls, products: CrossProducts, rows: Rows, structure: ResidualStructure) -> Self:
        basis, pattern = products.basis, structure.pattern
        reserve(6 * products.n * (products.p + structure.count), [RESIDUAL])
        Q, Z = np.ascontiguousarray((rows.X @ basis.fixed)[pattern.order].T), basis.Z(rows).take(pattern.order)
        ztz_map = ZtZMap(Z, pattern.first, pattern.second)
        ztz = ztz_map(structure.at(structure.typical()).precision) if Z.codes else products.ztz
        solver, constant = choose_solver(products.layout, ztz, will_reweight=True), rows.X @ basis.constant
        empty = cls(structure, rows, constant[pattern.order], Q, Z.tocsr(), ztz_map, solver, Q[:0])
        return empty.with_responses(products.block, rows.y[None])

    @property
    def memory(self) -> int:
        p, n = self.Q.shape
        return self.solver.memory + n * (p + 1 + self.structure.count) + len(self.structure.pattern.first)

    @property
    def work(self) -> float:
        return self.solver.work

    @property
    def general(self) -> Self:
        return self

    @property
    def residuals(self) -> Floats:
        unsorted = np.empty(self.e.shape)
        unsorted[:, self.structure.pattern.order] = self.e
        return unsorted

    def level_blocks(self, psi: Floats) -> list[Floats]:
        return self.ztz_map(self.structure.at(psi).precision).diagonal

    def with_responses(self, block: FixedResponseBlock, responses: Floats) -> Self:
        centred = responses[:, self.structure.pattern.order] - block.level[:, None] * self.constant
        return replace(self, e=centred - block.effects @ self.Q)

    def noise(self, products: CrossProducts, source: Source, count: int) -> tuple[FixedResponseBlock, Self]:
        block = block_of(products, self.rows, responses := noise(self.rows, count))
        return block, self.with_responses(block, responses)

    def z_times(self, effects: Floats) -> Floats | float:
        """(B, c, n): Z applied to `effects` (B, c, q)."""
        return sparse_times(self.Z, effects) if self.Z.nnz else 0.0

    def z_project(self, vectors: Floats) -> Floats:
        """(B, c, q): Zᵀ applied to `vectors` (B, c, n)."""
        return sparse_times(self.Z.T, vectors) if self.Z.nnz else vectors[..., :0]

    def at(self, block: FixedResponseBlock, psi: Floats, members: Ints | slice) -> ProductsOnRows:
        R, e = self.structure.at(psi), self.e if len(self.e) == 1 else self.e[members]
        W = np.empty((len(e), len(self.Q) + 1, e.shape[1]))
        W[:, :-1], W[:, -1] = self.Q, e
        solved = R.solve(W)
        block = replace(block[members], gram=solved @ W.mT, cross=self.z_project(solved))
        if (nearby := block.nearby) is not None:
            solved = R.solve(W0 := nearby.mix @ W - self.z_times(nearby.effects[None]))
            block = replace(block, gram=solved @ W0.mT, nearby=replace(nearby, cross=self.z_project(solved)))
        solver = self.solver.reweighted(self.ztz_map(R.precision)) if self.Z.nnz else self.solver
        return ProductsOnRows(self, R, W, R.logdet, solver, block)


@dataclass(frozen=True, eq=False)
class ProductsOnRows:
    """`WeightedProducts` that keep R and W."""

    rows: ResidualRows
    R: ResidualCovariance
    W: Floats  # (B, p + 1, n)
    logdet: Floats
    solver: Solver
    block: FixedResponseBlock

    @property
    def on_rows(self) -> Self:
        return self

    def residuals(self, solution: PLSSolution, which: slice) -> Floats:
        """(B, c, n): some of the `standardised` combinations of W, less their BLUPs. The last is (y − Xβ − Zb) / σ."""
        combinations = solution.standardised[:, which]
        return combinations @ self.W - self.rows.z_times(combinations @ solution.U)

    def gradient_wrt_precision(self, solution: PLSSolution, which: slice) -> Floats:
        """(B, pairs): the derivatives, by the entries of R⁻¹, of log|I + GZᵀR⁻¹Z| and some `residuals`' squares."""
        factorization, factors = solution.factorization, range(len(solution.products.layout.levels))
        blocks = [factorization.level_covariances(f) for f in factors], factorization.link_covariances()
        return self.R.correlation.pair_products(self.residuals(solution, which)) + self.rows.ztz_map.at_pairs(*blocks)

    def gradient(self, solution: PLSSolution) -> Floats:
        return self.R.gradient(self.gradient_wrt_precision(solution, solution.in_criterion))

    def products_of(self, solution: PLSSolution, vectors: Floats) -> tuple[Floats, Floats, Floats]:
        """For `vectors` V (B, c, n): VH⁻¹Vᵀ, VH⁻¹Z, and VH⁻¹ times the `standardised` combinations of W."""
        solved = self.R.solve(vectors)
        cross = self.rows.z_project(solved)
        b, a = solution.factorization.solve(cross)
        on_W = solved @ self.W.mT - cross @ solution.U.mT
        return vectors @ solved.mT - b @ cross.mT, a, on_W @ solution.standardised.mT

    def information(self, solution: PLSSolution, directions: Sequence[Floats]) -> tuple[Floats, Floats]:
        variates = self.R.derivatives_times(self.R.solve(self.residuals(solution, slice(-1, None))))
        among, on_Z, on_scores = self.products_of(solution, variates)
        on_fixed = on_scores[..., :-1]
        terms, terms_with_scale = solution.average_information(directions)
        of_terms = changes_times(solution.basis.layout, directions, solution.scores[:, -1])
        between = of_terms @ on_Z.mT - of_terms @ solution.scores[:, :-1].mT @ on_fixed.mT
        information = np.block([[terms, between], [between.mT, among - on_fixed @ on_fixed.mT]])
        return information, np.hstack([terms_with_scale, on_scores[..., -1]])
