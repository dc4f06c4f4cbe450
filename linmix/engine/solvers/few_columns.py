"""One grouping factor with many columns, of which each level has rows in only a few, as in `ar1(0 + time | g)`.

With level j's block of ZᵀZ written as CⱼᵀCⱼ, all the work is in Mⱼ = I + CⱼΣCⱼᵀ, which is as small as those few.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from linmix.arrays import Floats
from linmix.engine.layout import RandomLayout
from linmix.engine.solvers.cholesky import CholeskySolver
from linmix.engine.solvers.protocols import ExactFactorization
from linmix.engine.ztz import ZtZ
from linmix.linalg.blocks import sum_by
from linmix.linalg.dense import inverse_root, log_diagonal

MIN_COLUMNS = 16  # below which the whole blocks are cheap
ROUNDING = 1e-14  # an eigenvalue below this counts as zero, in a block that is scaled to a unit diagonal


def has_few_columns_per_level(layout: RandomLayout, ztz: ZtZ) -> bool:
    """Whether there is one factor, with independent levels and many columns, of which no level has over half."""
    if layout.lead is None or layout.rest or layout.widths[0] < MIN_COLUMNS:
        return False
    return bool(2 * np.count_nonzero(ztz.diagonal[0][0].diagonal(), axis=1).max() <= layout.widths[0])


class FewColumnsSolver:
    """A `Solver` for m levels and k columns. Each level has r of them: its own, and then some that are zero in it."""

    def __init__(self, layout: RandomLayout, ztz: ZtZ) -> None:
        self.layout, self.ztz = layout, ztz
        (blocks,) = ztz.diagonal[0]
        squares, levels = blocks.diagonal(), np.arange(layout.levels[0])[:, None]
        width = max(np.count_nonzero(squares, axis=1).max(), 1)
        self.columns = np.argsort(squares == 0, axis=1, kind="stable")[:, :width]  # (m, r)
        self.places = self.columns * len(levels) + levels  # (m, r), among Z's columns
        lengths = np.sqrt(np.where(squares > 0, squares, 1))[levels, self.columns][:, None]
        own = blocks[self.columns[:, :, None], self.columns[:, None], levels[..., None]]
        values, vectors = np.linalg.eigh(own / lengths / lengths.mT)
        sizes = np.sqrt(np.maximum(values, ROUNDING))[..., None]
        rows = vectors.mT * (values > ROUNDING)[..., None]
        self.roots = rows * sizes * lengths  # (m, r, r): Cⱼ
        self.duals = rows / sizes / lengths  # (m, r, r): they give u from Cⱼᵀu
        self.memory = self.roots.size + layout.widths[0] ** 2
        self.work = 50.0 * self.memory

    def factorize(self, covs: list[Floats]) -> FewColumnsFactorization:
        return FewColumnsFactorization(self, covs)

    def reweighted(self, ztz: ZtZ) -> CholeskySolver:
        return CholeskySolver(self.layout, ztz)


class FewColumnsFactorization(ExactFactorization):
    """A `Factorization`."""

    def __init__(self, solver: FewColumnsSolver, covs: list[Floats]) -> None:
        self._solver, (self._cov,), columns, roots = solver, covs, solver.columns, solver.roots
        M = np.eye(columns.shape[1]) + roots @ self._cov[:, columns[:, :, None], columns[:, None]] @ roots.mT
        inverse = inverse_root(M.reshape(-1, *M.shape[2:]))
        self.logdet = -2 * log_diagonal(inverse).reshape(len(M), -1).sum(1)
        inverse = inverse.reshape(M.shape)
        self._solved = inverse.mT @ (inverse @ roots)  # (B, m, r, r): Mⱼ⁻¹Cⱼ

    def _own(self, vectors: Floats) -> Floats:
        """(B, m, c, r): the entries of `vectors` (B, c, q) in each level's own columns."""
        return vectors[..., self._solver.places].swapaxes(1, 2)

    def _among_all(self, own: Floats) -> Floats:
        """The reverse of `_own`, with zeros in the other columns."""
        vectors = np.zeros((len(own), own.shape[2], self._solver.layout.size))
        vectors[..., self._solver.places] = own.swapaxes(1, 2)
        return vectors

    def _cov_times(self, vectors: Floats) -> Floats:
        product = self._cov[:, None] @ self._solver.layout.part(vectors, 0)
        return product.reshape(*product.shape[:2], vectors.shape[2])

    def solve(self, cross: Floats) -> tuple[Floats, Floats]:
        # With cross = Cᵀu + rest, a = CᵀM⁻¹(u − CΣ rest) + rest. Where it comes from the rows, nothing cancels.
        roots, u = self._solver.roots, self._own(cross) @ self._solver.duals.mT
        rest = cross - self._among_all(u @ roots)
        a = rest + self._among_all((u - self._own(self._cov_times(rest)) @ roots.mT) @ self._solved)
        return self._cov_times(a), a

    def project(self, vectors: Floats) -> Floats:
        return self._among_all(self._own(vectors) @ self._solver.roots.mT @ self._solved)

    @cached_property
    def traces(self) -> list[Floats]:
        columns, (count, k, _) = self._solver.columns, self._cov.shape
        blocks, pairs = self._solver.roots.mT @ self._solved, columns[:, :, None] * k + columns[:, None]
        return [sum_by((blocks + blocks.mT).reshape(count, -1) / 2, pairs.ravel(), k * k).reshape(count, k, k)]

    def level_covariances(self, factor: int) -> Floats:
        """These are k × k whatever is done, and no search needs them."""
        return CholeskySolver(self._solver.layout, self._solver.ztz).factorize([self._cov]).level_covariances(factor)

    def link_covariances(self) -> dict[tuple[int, int], Floats]:
        return {}
