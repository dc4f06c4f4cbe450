"""A multifrontal Cholesky factorisation of a batch of matrices, with solves and the inverse on their pattern."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.linalg.dense import LargeCholesky, SmallCholesky, cholesky
from linmix.linalg.ordering import AssemblyTree

STRIP = 192  # rows of an update that are made and added at a time, so that they stay in the cache


def _extend_add(parent: Floats, in_parent: Ints, trailing: Floats, below: Floats) -> None:
    """Add the lower triangle of a front's Schur complement, trailing − below belowᵀ, to its parent."""
    offsets = np.arange(0, parent.size, parent[0].size)[:, None, None]
    for start in range(0, len(in_parent), STRIP):
        rows, columns = slice(start, start + STRIP), slice(start + STRIP)
        update = below[:, rows] @ below[:, columns].mT
        np.subtract(trailing[:, rows, columns], update, out=update)
        places = (offsets + in_parent[rows, None] * parent.shape[2]) + in_parent[columns]
        np.add.at(parent.ravel(), places.ravel(), update.ravel())


class MultifrontalCholesky:
    """The Cholesky factor L of I + V, for V given by its `values` (B, entries) on the pattern of `tree`."""

    def __init__(self, tree: AssemblyTree, values: Floats) -> None:
        self._tree, self._shape = tree, values.shape
        self._pivot_factors: list[SmallCholesky | LargeCholesky] = []
        self._below: list[Floats] = []  # per front, (B, boundary, pivots): L under the pivots
        trailing_blocks: dict[int, list[tuple[int, Floats]]] = {}
        for index, front in enumerate(tree.fronts):
            count, size = front.count, front.size
            flat = np.zeros((len(values), size * size))
            for member, row in zip(flat, values, strict=True):
                member[front.places] = row[front.entries]
            flat[:, : count * (size + 1) : size + 1] += 1
            matrix = flat.reshape(-1, size, size)
            for child, trailing in trailing_blocks.pop(index, []):
                _extend_add(matrix, tree.fronts[child].in_parent, trailing, self._below[child])
            self._pivot_factors.append(pivot_factor := cholesky(matrix[:, :count, :count]))
            self._below.append(pivot_factor.forward(matrix[:, count:, :count]))
            if front.parent >= 0:
                trailing_blocks.setdefault(front.parent, []).append((index, matrix[:, count:, count:]))
        self.logdet = sum(pivot_factor.logdet for pivot_factor in self._pivot_factors)

    def solve(self, vectors: Floats) -> Floats:
        """(I + V)⁻¹ applied to `vectors` (B, c, size)."""
        work = vectors[..., self._tree.order]
        steps = list(zip(self._tree.fronts, self._pivot_factors, self._below, strict=True))
        for front, pivot_factor, below in steps:
            work[..., front.pivots] = part = pivot_factor.forward(work[..., front.pivots])
            if front.parent >= 0:
                work[..., front.boundary] -= part @ below.mT
        for front, pivot_factor, below in reversed(steps):
            part = work[..., front.pivots]
            if front.parent >= 0:
                part = part - work[..., front.boundary] @ below
            work[..., front.pivots] = pivot_factor.backward(part)
        solved = np.empty(work.shape)
        solved[..., self._tree.order] = work
        return solved

    def inverse(self) -> Floats:
        """The selected inverse: (I + V)⁻¹ at V's entries, by Takahashi's recurrence from the tree's roots down."""
        fronts = self._tree.fronts
        values = np.empty(self._shape)
        first_child = {front.parent: index for index, front in reversed(list(enumerate(fronts)))}
        inverses: dict[int, Floats] = {}
        for index, front in reversed(list(enumerate(fronts))):
            pivot_factor, count = self._pivot_factors[index], front.count
            matrix = pivot_factor.inverse(whole=index in first_child)
            if front.parent >= 0:
                above = inverses.pop(front.parent) if first_child[front.parent] == index else inverses[front.parent]
                outer = above.take(front.in_parent, 1).take(front.in_parent, 2)
                multipliers = pivot_factor.backward(self._below[index])
                side = -(outer @ multipliers)
                inner, matrix = matrix, np.empty((len(values), front.size, front.size))
                matrix[:, :count, :count] = inner - multipliers.mT @ side
                matrix[:, count:, :count], matrix[:, :count, count:], matrix[:, count:, count:] = side, side.mT, outer
            values[:, front.entries] = matrix.reshape(len(values), -1).take(front.places, 1)
            if index in first_child:
                inverses[index] = matrix
        return values
