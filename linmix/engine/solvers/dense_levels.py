"""The solver for grouping factors whose levels have a known dense covariance LLᵀ.

It hands the independent effects of ZL to an inner solver. This is the only place that knows them: everything that comes
in or goes out is in terms of the levels themselves.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints
from linmix.covariance.levels import DenseLevels
from linmix.engine.layout import RandomLayout
from linmix.engine.solvers.cholesky import CholeskySolver
from linmix.engine.solvers.protocols import ExactFactorization
from linmix.engine.ztz import OffDiagonalBlocks, ZtZ
from linmix.linalg.limits import reserve

SOLVED_AT_ONCE = 2**22  # numbers in the columns of the conditional covariance that are solved for together


def gains_by_rotation(layout: RandomLayout, ztz: ZtZ, f: int) -> bool:
    """Whether a factor has most of Z's columns, and some root L makes its block of LᵀZᵀZL block diagonal.

    That is so where the levels' own blocks of ZᵀZ are multiples of one matrix, as with one trait or complete traits.
    """
    if (f, f) in ztz.off_diagonal or 3 * layout.widths[f] * layout.levels[f] < 2 * layout.size:
        return False
    sizes = np.linalg.svd(ztz.diagonal[f][0].reshape(-1, layout.levels[f]), compute_uv=False)
    return bool((sizes[1:] <= 1e-14 * sizes[0]).all())


class DenseLevelsSolver:
    """A `Solver`.

    Parameters
    ----------
    by_root
        The factors that it is for, with their covariances. All their levels have rows.
    rotate
        Whether to choose L so that a factor's block of LᵀZᵀZL is diagonal, if any L does. That costs an
        eigendecomposition, and makes every factorisation linear in the levels. It holds only for these weights.
    like
        An earlier solver that was not rotated, whose symbolic factorisation serves again.
    """

    def __init__(
        self,
        layout: RandomLayout,
        ztz: ZtZ,
        by_root: Mapping[int, DenseLevels],
        rotate: bool,
        like: CholeskySolver | None = None,
    ) -> None:
        self.layout, self.ztz, self._by_root, self._is_rotated = layout, ztz, by_root, rotate
        self.roots = {f: level_cov.root for f, level_cov in by_root.items()}  # (m, r): L
        self.duals = {f: level_cov.dual for f, level_cov in by_root.items()}  # with Lᵀ dual = I
        diagonal, off_diagonal, levels = list(ztz.diagonal), {}, list(layout.levels)
        for f in self.roots:
            blocks = self._own_block(f)
            if rotate and not _is_diagonal(blocks) and np.isfinite(blocks).all():
                values, turn = np.linalg.eigh(blocks[0].trace())
                single = layout.widths[f] == 1
                blocks = np.diag(np.maximum(values, 0))[None, None, None] if single else turn.T @ blocks @ turn
                self.roots[f], self.duals[f] = self.roots[f] @ turn, self.duals[f] @ turn
            levels[f], diagonal[f] = blocks.shape[3], blocks.diagonal(0, 3, 4).copy()
            if not (rotate and _is_diagonal(blocks)):
                rows, columns = np.tril_indices(levels[f], -1)
                off_diagonal[f, f] = OffDiagonalBlocks(rows, columns, blocks[..., rows, columns])
        off_diagonal |= {(f, g): each for (f, g), each in ztz.off_diagonal.items() if f == g and f not in self.roots}
        related = {f: each for f, each in layout.related.items() if f not in by_root}
        inner = RandomLayout(levels, layout.terms, frozenset(f for f, _ in off_diagonal), related)
        for f, g in ztz.off_diagonal:
            if f != g:
                pair = (f, g) if inner.order.index(f) < inner.order.index(g) else (g, f)
                off_diagonal[pair] = self._between(*pair)
        inner_ztz = ZtZ(diagonal, off_diagonal)
        self.inner = CholeskySolver(inner, inner_ztz) if like is None else like.reweighted(inner_ztz)
        self.memory = self.inner.memory
        self.work = self.inner.work + 20 * sum(root.size * layout.widths[f] for f, root in self.roots.items())

    def factorize(self, covs: list[Floats]) -> DenseLevelsFactorization:
        return DenseLevelsFactorization(self, covs)

    def reweighted(self, ztz: ZtZ) -> DenseLevelsSolver:
        return DenseLevelsSolver(self.layout, ztz, self._by_root, False, None if self._is_rotated else self.inner)

    def _in_roots(self, links: OffDiagonalBlocks, f: int, g: int) -> Floats:
        """(B, k, l, r, r'): off-diagonal blocks of ZᵀZ as dense matrices, among the independent effects of f and g."""
        shape, matrices = (self.layout.levels[f], self.layout.levels[g]), []
        for values in links.values.reshape(-1, len(links.rows)):
            matrix = sparse.csr_array((values, (links.rows, links.columns)), shape=shape)
            half = matrix @ self.roots[g] if g in self.roots else matrix
            matrices.append(self.roots[f].T @ half if f in self.roots else half)
        return np.reshape(matrices, (*links.values.shape[:3], *matrices[0].shape))

    def _own_block(self, f: int) -> Floats:
        """(B, k, k, r, r): a related factor's block of LᵀZᵀZL."""
        root = self.roots[f]
        reserve(12 * self.layout.widths[f] ** 2 * root.size, [f])
        blocks = (root.T * self.ztz.diagonal[f][..., None, :]) @ root
        if (f, f) in self.ztz.off_diagonal:
            half = self._in_roots(self.ztz.off_diagonal[f, f], f, f)
            blocks += half + half.transpose(0, 2, 1, 4, 3)
        return blocks

    def _between(self, f: int, g: int) -> OffDiagonalBlocks:
        """The blocks between the inner factors f and g. They are dense if either is related."""
        given = self.ztz.off_diagonal
        links = given[f, g] if (f, g) in given else _mirror(given[g, f])[0]
        if f not in self.roots and g not in self.roots:
            return links
        reserve(8.0 * links.values[0, ..., 0].size * self.layout.levels[f] * self.layout.levels[g], [f, g])
        values = self._in_roots(links, f, g)
        rows, columns = np.indices(values.shape[3:]).reshape(2, -1)
        return OffDiagonalBlocks(rows, columns, values.reshape(*values.shape[:3], -1))

    def convert(self, vectors: Floats, matrices: dict[int, Floats], *, to_levels: bool) -> Floats:
        """`vectors` (B, c, q) from the levels to the independent effects or back, by the `roots` or the `duals`."""
        source, target = (self.inner.layout, self.layout) if to_levels else (self.layout, self.inner.layout)
        converted = np.empty((*vectors.shape[:2], target.size))
        for f in target.order:
            part = source.part(vectors, f)
            if f in matrices:
                part = np.tensordot(part, matrices[f].T if to_levels else matrices[f], 1)
            target.part(converted, f)[...] = part
        return converted


def _is_diagonal(blocks: Floats) -> bool:
    return bool(np.abs(blocks * (1 - np.eye(blocks.shape[-1]))).max() <= 1e-13 * np.abs(blocks).max())


def _mirror(links: OffDiagonalBlocks) -> tuple[OffDiagonalBlocks, Ints]:
    """The same blocks from the other factor's side, and the place of each among the given ones."""
    order = np.lexsort((links.rows, links.columns))
    return OffDiagonalBlocks(links.columns[order], links.rows[order], links.values.swapaxes(1, 2)[..., order]), order


class DenseLevelsFactorization(ExactFactorization):
    """A `Factorization`. Its ZᵀH⁻¹w are right up to what LLᵀ maps to zero, which no covariance or effect can see."""

    def __init__(self, solver: DenseLevelsSolver, covs: list[Floats]) -> None:
        self._solver, self._count, self._inner = solver, len(covs[0]), solver.inner.factorize(covs)
        self.logdet = self._inner.logdet

    def solve(self, cross: Floats) -> tuple[Floats, Floats]:
        solver = self._solver
        b, a = self._inner.solve(solver.convert(cross, solver.roots, to_levels=False))
        return solver.convert(b, solver.roots, to_levels=True), solver.convert(a, solver.duals, to_levels=True)

    def project(self, vectors: Floats) -> Floats:
        solver = self._solver
        projected = self._inner.project(solver.convert(vectors, solver.duals, to_levels=False))
        return solver.convert(projected, solver.duals, to_levels=True)

    @property
    def traces(self) -> list[Floats]:
        return self._inner.traces

    @cached_property
    def _inner_links(self) -> dict[tuple[int, int], Floats]:
        return self._inner.link_covariances()

    @cached_property
    def _covariances(self) -> tuple[dict[int, Floats], dict[tuple[int, int], Floats]]:
        """The conditional covariances at the levels and the links of the factors that have roots."""
        solver = self._solver
        if not all((f, f) in self._inner_links for f in solver.roots):
            return self._from_columns()
        own, between = {}, {}
        for f, root in solver.roots.items():
            half = root @ self._whole(f, f)
            own[f] = np.einsum("bklmr,mr->bklm", half, root)
            if links := solver.ztz.off_diagonal.get((f, f)):
                between[f, f] = (half @ root.T)[..., links.rows, links.columns]
        for (f, g), links in solver.ztz.off_diagonal.items():
            if f != g and {f, g} & solver.roots.keys():
                half = solver.roots[f] @ self._whole(f, g) if f in solver.roots else self._whole(f, g)
                between[f, g] = (half @ solver.roots[g].T if g in solver.roots else half)[
                    ..., links.rows, links.columns
                ]
        return own, between

    def _whole(self, f: int, g: int) -> Floats:
        """(B, k, l, r, r'): the conditional covariance between two inner factors, whose blocks of ZᵀZ are all held."""
        if (f, g) not in self._inner_links:
            return self._whole(g, f).transpose(0, 2, 1, 4, 3)
        inner, values = self._solver.inner, self._inner_links[f, g]
        whole, links = (
            np.zeros((*values.shape[:3], *np.take(inner.layout.levels, [f, g]))),
            inner.ztz.off_diagonal[f, g],
        )
        whole[..., links.rows, links.columns] = values
        if f == g:
            whole += whole.transpose(0, 2, 1, 4, 3)
            each = np.arange(whole.shape[3])
            whole[..., each, each] = self._inner.level_covariances(f)
        return whole

    def _from_columns(self) -> tuple[dict[int, Floats], dict[tuple[int, int], Floats]]:
        """As `_covariances`, by a solve for each level, where a rotation has left only diagonal blocks."""
        solver, count = self._solver, self._count
        layout, inner, ztz = solver.layout, solver.inner.layout, solver.ztz
        own = {f: np.empty((count, *ztz.diagonal[f].shape[1:])) for f in solver.roots}
        touched = {pair: links for pair, links in ztz.off_diagonal.items() if set(pair) & set(solver.roots)}
        between = {pair: np.empty((count, *links.values.shape[1:])) for pair, links in touched.items()}
        for f, root in solver.roots.items():
            k, m = layout.widths[f], layout.levels[f]
            for levels in np.array_split(np.arange(m), min(m, 1 + count * k * m * layout.size // SOLVED_AT_ONCE)):
                sides = np.zeros((1, k, len(levels), inner.size))
                inner.part(sides, f)[0, range(k), :, range(k)] = root[levels]
                solved = self._inner.solve(sides.reshape(1, k * len(levels), -1))[0]
                columns = solver.convert(solved, solver.roots, to_levels=True).reshape(count, k, len(levels), -1)
                own[f][..., levels] = layout.part(columns, f).swapaxes(2, 3)[..., levels - levels[0], levels]
                for (g, h), links in touched.items():
                    if f in (g, h):
                        mine, theirs = (links.rows, links.columns) if f == g else (links.columns, links.rows)
                        other = layout.part(columns, h if f == g else g).swapaxes(2, 3)
                        at = np.flatnonzero((mine >= levels[0]) & (mine <= levels[-1]))
                        blocks = other[..., mine[at] - levels[0], theirs[at]]
                        between[g, h][..., at] = blocks if f == g else blocks.swapaxes(1, 2)
        return own, between

    def level_covariances(self, factor: int) -> Floats:
        roots = self._solver.roots
        if factor not in roots:
            return self._inner.level_covariances(factor)
        if not self._solver.inner.layout.rest:  # the independent effects stay so given the data
            return self._inner.level_covariances(factor) @ roots[factor].T ** 2
        return self._covariances[0][factor]

    def link_covariances(self) -> dict[tuple[int, int], Floats]:
        links = self._solver.ztz.off_diagonal
        covariances = dict(self._covariances[1]) if links else {}
        if plain := [pair for pair in links if pair not in covariances]:
            inner = self._inner_links
            for f, g in plain:
                if (f, g) in inner:
                    covariances[f, g] = inner[f, g]
                else:
                    covariances[f, g] = inner[g, f].swapaxes(1, 2)[..., _mirror(links[f, g])[1].argsort()]
        return covariances
