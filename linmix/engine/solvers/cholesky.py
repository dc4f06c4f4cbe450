"""The direct solver: the leading grouping factor is eliminated level by level, and the rest by sparse Cholesky."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from linmix.arrays import Floats
from linmix.engine.layout import RandomLayout
from linmix.engine.solvers.protocols import ExactFactorization
from linmix.engine.solvers.schur import SchurComplement
from linmix.engine.solvers.symbolic import SymbolicFactorization
from linmix.engine.ztz import ZtZ
from linmix.linalg.batched import sparse_times
from linmix.linalg.block_diagonal import BlockDiagonalCholesky
from linmix.linalg.blocks import outer_sum, product, sandwich, times

# Variances are floored here so that T can be inverted. Cholesky's accuracy does not depend on a diagonal scaling,
# so working in the eigenvectors of Σ keeps the derivatives exact at a singular Σ.
VARIANCE_FLOOR = 1e-20
PRECISION_COST = 1000  # operations of dense BLAS that take as long as an entry of a known covariance's inverse does


class CholeskySolver:
    """A `Solver`. `symbolic` is that of an earlier solver with the same pattern."""

    def __init__(self, layout: RandomLayout, ztz: ZtZ, symbolic: SymbolicFactorization | None = None) -> None:
        self.layout, self.ztz = layout, ztz
        self.memory = sum(blocks[0].size for blocks in ztz.diagonal)
        related = sum(layout.widths[f] ** 2 * each.matrix.size for f, each in layout.precisions.items())
        self.work = 50.0 * self.memory + PRECISION_COST * related
        self.schur: SchurComplement | None = None  # there is none with a single grouping factor
        if layout.rest:
            self.schur = SchurComplement(symbolic or SymbolicFactorization(layout, ztz.off_diagonal), ztz)
            self.memory, self.work = self.memory + self.schur.memory, self.work + self.schur.work

    def factorize(self, covs: list[Floats]) -> BlockCholesky:
        return BlockCholesky(self, covs)

    def reweighted(self, ztz: ZtZ) -> CholeskySolver:
        return CholeskySolver(self.layout, ztz, None if self.schur is None else self.schur.symbolic)


def covariance_roots(cov: Floats) -> tuple[Floats, Floats]:
    """T with TTᵀ = Σ, and T⁻ᵀ."""
    if cov.shape[1] == 1:
        root = np.sqrt(np.maximum(cov, VARIANCE_FLOOR))
        return root, 1 / root
    values, vectors = np.linalg.eigh(cov)
    root = np.sqrt(np.maximum(values, VARIANCE_FLOOR))[:, None]
    return vectors * root, vectors / root


class BlockCholesky(ExactFactorization):
    """A `Factorization` of P + ΛᵀZᵀZΛ, where Λ repeats each factor's root T for its levels, as in lme4.

    P is the identity, but for a factor with a known covariance among its levels, where it is the inverse of that.
    Aⱼ is the block of ZᵀZ for level j of the leading factor, and V the Schur complement among the other factors.
    """

    def __init__(self, solver: CholeskySolver, covs: list[Floats]) -> None:
        self._ztz, self._schur, self._layout, lead = solver.ztz, solver.schur, solver.layout, solver.layout.lead
        roots = [covariance_roots(cov) for cov in covs]
        self._T, self._T_dual = [root for root, _ in roots], [dual for _, dual in roots]
        self.logdet: Floats | float = 0.0
        if lead is not None:
            T = self._T[lead]
            own = BlockDiagonalCholesky(sandwich(T.mT, self._ztz.diagonal[lead], T.mT))
            self.logdet, inverse = own.logdet, own.inverse_blocks
            self._K = sandwich(T, inverse, T)  # (Σ⁻¹ + Aⱼ)⁻¹
            self._shrinkage = inverse if T.shape[1] == 1 else sandwich(self._T_dual[lead], inverse, T)  # (I + AⱼΣ)⁻¹
        if (schur := self._schur) is not None:
            V = np.broadcast_to(schur.given, (len(covs[0]), schur.symbolic.entries))
            if lead is not None:
                V = schur.at(self._K, np.einsum("bkl,bilm->bkim", T, own.inverse_roots[..., schur.symbolic.heavy]))
            self._scaled = _congruent(schur, V, [T.mT for T in self._T])  # TᵀVT
            self._rest = schur.symbolic.factorize(self._with_precisions(schur))  # of P + TᵀVT
            of_precisions = sum(self._layout.widths[f] * each.logdet for f, each in self._layout.precisions.items())
            self.logdet = self.logdet + self._rest.logdet + of_precisions

    def _with_precisions(self, schur: SchurComplement) -> Floats:
        """The entries of P − I + TᵀVT."""
        if not self._layout.precisions:
            return self._scaled
        entries = self._scaled.copy()
        for block in schur.symbolic.blocks:
            for i in range(min(block.shape[:2])):
                schur.blocks_of(entries, block)[:, i, i, block.related] += block.precision
        return entries

    def _lead_times(self, blocks: Floats, vectors: Floats, out: Floats) -> None:
        lead = self._layout.order[0]
        times(blocks, self._layout.part(vectors, lead), self._layout.part(out, lead))

    def _rest_times(self, matrices: list[Floats], vectors: Floats) -> Floats:
        """Each remaining factor's matrix (B, k, k) applied to each of its levels in `vectors` (B, c, columns of V)."""
        layout, parts = self._layout, []
        for f in layout.rest:
            part = vectors[..., layout.spans[f].start - layout.lead_size : layout.spans[f].stop - layout.lead_size]
            part = matrices[f][:, None] @ part.reshape(*part.shape[:2], layout.widths[f], layout.levels[f])
            parts.append(part.reshape(*part.shape[:2], layout.widths[f] * layout.levels[f]))
        return np.concatenate(parts, axis=2)

    def _solve_rest(self, schur: SchurComplement, cross: Floats, b: Floats, a: Floats) -> None:
        """Fill the remaining factors' part of `solve`'s b and then a, and take what they explain out of `cross`."""
        split = self._layout.lead_size
        if split:
            self._lead_times(self._K, cross, b)
            schur.B.T.add_product(cross[..., split:], b[..., :split], np.subtract)
        spherical = self._rest.solve(self._rest_times([T.mT for T in self._T], cross[..., split:]))
        b[..., split:] = self._rest_times(self._T, spherical)
        if split:
            schur.B.add_product(cross[..., :split], b[..., split:], np.subtract)
        a[..., split:] = self._rest_times(self._T_dual, spherical)
        for f, precision in self._layout.precisions.items():
            self._layout.part(a, f)[...] = sparse_times(precision.matrix, self._layout.part(a, f))

    def solve(self, cross: Floats) -> tuple[Floats, Floats]:
        if not self._layout.size:
            return cross, cross
        shape = max(len(cross), len(self._T[0])), *cross.shape[1:]
        b, a = np.empty(shape), np.empty(shape)
        if self._schur is not None:
            cross = np.array(np.broadcast_to(cross, shape))
            self._solve_rest(self._schur, cross, b, a)
        if self._layout.lead_size:
            self._lead_times(self._K, cross, b)
            self._lead_times(self._shrinkage, cross, a)
        return b, a

    def project(self, vectors: Floats) -> Floats:
        if not self._layout.size:
            return vectors
        projected = np.empty((max(len(vectors), len(self._T[0])), *vectors.shape[1:]))
        if self._schur is None:
            self._lead_times(self._lead_precision, vectors, projected)
            return projected
        cross = self._schur.ztz_times(np.broadcast_to(vectors, projected.shape))
        self._solve_rest(self._schur, cross, projected, projected)
        if self._layout.lead_size:
            self._lead_times(self._shrinkage, cross, projected)
        return projected

    @cached_property
    def _lead_precision(self) -> Floats:
        """(B, k, k, m): the leading factor's ZᵀH⁻¹Z, were it the only one."""
        return product(self._shrinkage, self._ztz.diagonal[self._layout.order[0]])

    @cached_property
    def _rest_inverse(self) -> Floats:
        """(P + TᵀVT)⁻¹ at V's entries."""
        return self._rest.inverse()

    @cached_property
    def _rest_K(self) -> Floats:
        """K among the remaining factors, at V's entries."""
        assert self._schur is not None
        return _congruent(self._schur, self._rest_inverse, self._T)

    @cached_property
    def _rest_on_lead(self) -> Floats:
        """(B, k, k, m): Bⱼ K Bⱼᵀ, the uncertainty that the remaining factors pass to each leading level."""
        assert self._schur is not None
        return self._schur.onto_lead(self._rest_K)

    @cached_property
    def traces(self) -> list[Floats]:
        lead, schur, traces = self._layout.lead, self._schur, [np.zeros(T.shape) for T in self._T]
        if lead is not None:
            traces[lead] += self._lead_precision.sum(3)
            if schur is not None:
                traces[lead] -= outer_sum(product(self._shrinkage, self._rest_on_lead), self._shrinkage)
        for block in schur.symbolic.blocks if schur else []:
            # C⁻¹(C − P) for C = P + TᵀVT, where I − C⁻¹P would cancel to nothing at a zero variance.
            inverse, scaled = (SchurComplement.blocks_of(each, block) for each in (self._rest_inverse, self._scaled))
            traces[block.first] += outer_sum(inverse, scaled)
            if not block.is_diagonal:
                traces[block.second] += outer_sum(inverse.swapaxes(1, 2), scaled.swapaxes(1, 2))
        for f in self._layout.rest:
            traces[f] = self._T_dual[f] @ traces[f] @ self._T_dual[f].mT
        return [(trace + trace.mT) / 2 for trace in traces]

    def level_covariances(self, factor: int) -> Floats:
        if self._schur is None:
            return self._K
        if factor == self._layout.lead:
            return self._K + product(product(self._K, self._rest_on_lead), self._K)
        return self._schur.blocks_of(self._rest_K, next(b for b in self._schur.symbolic.blocks if b.first == factor))

    def link_covariances(self) -> dict[tuple[int, int], Floats]:
        schur, lead, links = self._schur, self._layout.lead, self._ztz.off_diagonal
        if schur is None:
            return {}
        covariances = {
            (block.first, block.second): schur.blocks_of(self._rest_K, block).take(block.given, 3)
            for block in schur.symbolic.blocks
            if not block.is_diagonal and (block.first, block.second) in links
        }
        if lead is not None:
            for g, values in schur.onto_links(self._rest_K).items():
                covariances[lead, g] = -product(self._K.take(links[lead, g].rows, 3), values)
        return covariances


def _congruent(schur: SchurComplement, entries: Floats, matrices: list[Floats]) -> Floats:
    """The entries of M V Mᵀ, where M repeats each factor's matrix (B, k, k) for its levels."""
    changed = np.empty(entries.shape)
    for block in schur.symbolic.blocks:
        blocks = sandwich(matrices[block.first], schur.blocks_of(entries, block), matrices[block.second])
        changed[:, block.span] = blocks.reshape(len(entries), -1)
    return changed
