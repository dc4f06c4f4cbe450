"""The part of ZᵀZ between two grouping factors, as sparse matrices.

Here a factor's vectors are (k, m, c), with the c vectors last, so that a sparse product reads each link only once.
"""

from __future__ import annotations

from itertools import product

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints
from linmix.engine.ztz import OffDiagonalBlocks

FEW_VECTORS = 3  # up to which a sparse product is quicker one vector at a time


class LinkMatrix:
    """A matrix of k × l blocks Bⱼᵢ, one for each link between a level j of one factor and a level i of another."""

    def __init__(self, blocks: OffDiagonalBlocks, shape: tuple[int, int]) -> None:
        self._blocks, self._values, self._shape = blocks, blocks.values[0], shape
        starts = np.r_[0, np.bincount(blocks.rows, minlength=shape[0]).cumsum()]
        self._pattern = blocks.columns.astype(np.int32), starts.astype(np.int32)
        self._by_entry = [[self._sparse(values) for values in row] for row in self._values]
        self._transposed = [[matrix.T for matrix in column] for column in zip(*self._by_entry, strict=True)]

    def _sparse(self, values: Floats) -> sparse.csr_array:
        return sparse.csr_array((values, *self._pattern), shape=self._shape)

    def times(self, vectors: Floats, transposed: bool = False) -> Floats:
        """B, or its transpose, times `vectors`."""
        parts = []
        for row in self._transposed if transposed else self._by_entry:
            parts.append(_times(row[0], vectors[0]))
            for matrix, part in zip(row[1:], vectors[1:], strict=True):
                parts[-1] += _times(matrix, part)
        return parts[0][None] if len(parts) == 1 else np.stack(parts)

    def sandwich(self, blocks: Floats, transposed: bool = False) -> Floats:
        """(k, k, m, c): Σᵢ Bⱼᵢ Mᵢ Bⱼᵢᵀ for symmetric `blocks` Mᵢ (l, l, levels, c), or the same with Bᵀ for B."""
        values = self._values.swapaxes(0, 1) if transposed else self._values
        k, width, _ = values.shape
        sums = np.zeros((k, k, self._shape[transposed], blocks.shape[3]))
        for a, b in zip(*np.triu_indices(k), strict=True):
            for r, s in product(range(width), repeat=2):
                matrix = self._sparse(values[a, r] * values[b, s])
                sums[a, b] += _times(matrix.T if transposed else matrix, blocks[r, s])
            sums[b, a] = sums[a, b]
        return sums

    def at(self, rows: Ints, columns: Ints) -> Floats:
        """(k, l, n): the blocks between some pairs of levels, which are zero where there is no link."""
        keys, wanted = self._blocks.rows * self._shape[1] + self._blocks.columns, rows * self._shape[1] + columns
        order, places = np.argsort(wanted), np.empty(len(wanted), dtype=np.intp)
        places[order] = keys.searchsorted(wanted[order]).clip(max=len(keys) - 1)  # sorted queries are much faster
        return self._values.take(places, 2) * (keys[places] == wanted)

    def widest_front(self, steps: int) -> int:
        """The most levels of the second factor that are equally far from one level, by links, within some `steps`.

        Such levels cut the others in two, so a Cholesky factor has a dense block of about their number.
        """
        graph = self._sparse(np.ones(len(self._blocks.rows), dtype=np.float32))
        starts = self._blocks.columns[np.arange(1, 6, 2) * graph.nnz // 6]
        reached, widest = np.arange(self._shape[1])[:, None] == starts, 1
        for _ in range(steps):
            before, reached = reached.sum(0), _times(graph.T, _times(graph, reached.astype(np.float32))) > 0
            narrower, widest = widest, max(widest, int((reached.sum(0) - before).max()))
            if widest < 1.25 * narrower or widest > len(reached) - reached.sum(0).min():
                break
        return widest


def _times(matrix: sparse.sparray, vectors: Floats) -> Floats:
    if not 1 < vectors.shape[1] <= FEW_VECTORS:
        return matrix @ vectors
    return np.stack([matrix @ vector for vector in vectors.T], axis=1)
