"""The Cholesky factorisation of a batch of block-diagonal matrices, all blocks at once."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats
from linmix.linalg.blocks import invert_roots, product, times


class BlockDiagonalCholesky:
    """Of I + V, for V given by its `blocks` (B, k, k, m), which are overwritten. As `MultifrontalCholesky`."""

    def __init__(self, blocks: Floats) -> None:
        for i in range(blocks.shape[1]):
            blocks[:, i, i] += 1
        self.inverse_roots = invert_roots(blocks)
        self.logdet = -2 * np.log(self.inverse_roots.diagonal(0, 1, 2).prod(2)).sum(1)
        self.inverse_blocks = product(self.inverse_roots.swapaxes(1, 2), self.inverse_roots)

    def solve(self, vectors: Floats) -> Floats:
        """(I + V)⁻¹ applied to `vectors` (B, c, k · m)."""
        solved = np.empty((*vectors.shape[:2], *self.inverse_blocks.shape[2:]))
        times(self.inverse_blocks, vectors.reshape(solved.shape), solved)
        return solved.reshape(vectors.shape)

    def inverse(self) -> Floats:
        """(B, k · k · m): (I + V)⁻¹ at V's entries."""
        return self.inverse_blocks.reshape(len(self.inverse_blocks), -1)
