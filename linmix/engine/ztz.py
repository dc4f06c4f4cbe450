"""ZᵀR⁻¹Z in blocks, and how to get it for a batch in which each member has its own R or its own row weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from linmix.arrays import Flags, Floats, Ints
from linmix.engine.random_matrix import RandomMatrix
from linmix.linalg.batched import sparse_times
from linmix.linalg.blocks import compress
from linmix.linalg.limits import RESIDUAL, reserve


@dataclass(frozen=True)
class OffDiagonalBlocks:
    """The blocks of ZᵀZ that join a level of one grouping factor to a level of another, sorted by row and column.

    Two levels with such a block are said to be linked. Within one factor only the pairs with row > column are held.
    """

    rows: Ints  # (links,): levels of the factor that is eliminated first
    columns: Ints  # (links,): levels of the other
    values: Floats  # (B, k, l, links)


@dataclass(frozen=True)
class ZtZ:
    """ZᵀR⁻¹Z. The batch axis has length one where all members share R."""

    diagonal: list[Floats]  # per factor, (B, k, k, m): each level's own block
    off_diagonal: dict[tuple[int, int], OffDiagonalBlocks]  # by pair of factors, in the order of elimination

    def __getitem__(self, members: Ints) -> ZtZ:
        """A copy for some members of the batch."""
        links = {pair: replace(each, values=each.values[members]) for pair, each in self.off_diagonal.items()}
        return ZtZ([blocks[members] for blocks in self.diagonal], links)


class ZtZMap:
    """ZᵀR⁻¹Z as a constant linear map of the entries of R⁻¹.

    Each pair of rows (i, j) adds R⁻¹ᵢⱼ zᵢzⱼᵀ to the block of their levels, for each two factors.

    Parameters
    ----------
    first, second
        (pairs,): the ordered pairs of rows at which R⁻¹ has entries. For row weights both count from 0 to n − 1.
    """

    def __init__(self, Z: RandomMatrix, first: Ints, second: Ints) -> None:
        layout = Z.layout
        reserve(4 * len(first) * sum(layout.widths) ** 2, [RESIDUAL])

        def into_blocks(f: int, g: int, chosen: Flags, places: Ints, size: int) -> sparse.csc_array:
            """From all the pairs to the entries of `size` blocks, (k, l, size). The `chosen` go to their `places`."""
            left, right = Z.columns[f].T[first[chosen]], Z.columns[g].T[second[chosen]]
            block = left.shape[1] * right.shape[1]
            rows, starts = places[:, None] + size * np.arange(block), block * np.r_[0, chosen.cumsum()]
            values = left[:, :, None] * right[:, None]
            matrix = sparse.csc_array((values.ravel(), rows.ravel(), starts), shape=(block * size, len(chosen)))
            matrix.eliminate_zeros()
            return matrix

        self._widths = layout.widths
        self._diagonal: dict[int, sparse.csc_array] = {}
        self._off_diagonal: dict[tuple[int, int], tuple[Ints, Ints, sparse.csc_array]] = {}
        for f, g in combinations_with_replacement(layout.order, 2):
            left, right, m = Z.codes[f][first], Z.codes[g][second], layout.levels[g]
            if f == g:
                self._diagonal[f] = into_blocks(f, g, left == right, left[left == right], m)
            chosen = left > right if f == g else np.ones(len(left), dtype=bool)
            if chosen.any():
                keys, places = compress((left * m + right)[chosen], layout.levels[f] * m)
                self._off_diagonal[f, g] = keys // m, keys % m, into_blocks(f, g, chosen, places, len(keys))

    def __call__(self, precision: Floats) -> ZtZ:
        """For the entries of R⁻¹, (B, pairs)."""

        def blocks(f: int, g: int, matrix: sparse.csc_array) -> Floats:
            entries = np.ascontiguousarray(sparse_times(matrix, precision))
            return entries.reshape(len(precision), self._widths[f], self._widths[g], -1)

        return ZtZ(
            [blocks(f, f, self._diagonal[f]) for f in range(len(self._widths))],
            {
                pair: OffDiagonalBlocks(rows, columns, blocks(*pair, matrix))
                for pair, (rows, columns, matrix) in self._off_diagonal.items()
            },
        )

    def at_pairs(self, diagonal: list[Floats], off_diagonal: dict[tuple[int, int], Floats]) -> Floats | float:
        """(B, pairs): the entries of ZKZᵀ, for a symmetric K given by its blocks on the pattern of ZᵀR⁻¹Z.

        An off-diagonal block stands for its mirror image too, so a pair and its reverse are right only in their sum.
        """
        parts = [(self._diagonal[f], blocks) for f, blocks in enumerate(diagonal)]
        parts += [(self._off_diagonal[pair][2], 2 * blocks) for pair, blocks in off_diagonal.items()]
        return sum((sparse_times(matrix.T, blocks.reshape(len(blocks), -1)) for matrix, blocks in parts), 0.0)
