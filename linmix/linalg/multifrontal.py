"""A multifrontal Cholesky factorisation of a batch of matrices, with solves and the inverse on their pattern."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.linalg.dense import LargeRoot, SmallRoot, cholesky
from linmix.linalg.ordering import Tree

STRIP = 192  # rows of an update that are made and added at a time, so that they stay in the cache


def _pass_up(parent: Floats, into: Ints, corner: Floats, below: Floats) -> None:
    """Add the lower triangle of a front's Schur complement, corner − below belowᵀ, to its parent."""
    members = np.arange(0, parent.size, parent[0].size)[:, None, None]
    for start in range(0, len(into), STRIP):
        rows, columns = slice(start, start + STRIP), slice(start + STRIP)
        update = below[:, rows] @ below[:, columns].mT
        np.subtract(corner[:, rows, columns], update, out=update)
        places = (members + into[rows, None] * parent.shape[2]) + into[columns]
        np.add.at(parent.ravel(), places.ravel(), update.ravel())


class Fronts:
    """The factor of I + V, for V given by its `values` (B, entries) on the pattern that `tree` was planned for."""

    def __init__(self, tree: Tree, values: Floats) -> None:
        self._tree, self._shape = tree, values.shape
        self._roots: list[SmallRoot | LargeRoot] = []
        self._below: list[Floats] = []  # per front, (B, boundary, pivots): L under the pivots
        corners: dict[int, list[tuple[int, Floats]]] = {}
        for index, front in enumerate(tree.fronts):
            count, size = front.count, front.size
            flat = np.zeros((len(values), size * size))
            for member, row in zip(flat, values, strict=True):
                member[front.places] = row[front.entries]
            flat[:, : count * (size + 1) : size + 1] += 1
            matrix = flat.reshape(-1, size, size)
            for child, corner in corners.pop(index, []):
                _pass_up(matrix, tree.fronts[child].into, corner, self._below[child])
            self._roots.append(root := cholesky(matrix[:, :count, :count]))
            self._below.append(root.forward(matrix[:, count:, :count]))
            if front.parent >= 0:
                corners.setdefault(front.parent, []).append((index, matrix[:, count:, count:]))
        self.logdet = sum(root.logdet for root in self._roots)

    def solve(self, vectors: Floats) -> Floats:
        """(I + V)⁻¹ applied to `vectors` (B, c, size)."""
        work = vectors[..., self._tree.order]
        steps = list(zip(self._tree.fronts, self._roots, self._below, strict=True))
        for front, root, below in steps:
            work[..., front.pivots] = part = root.forward(work[..., front.pivots])
            if front.parent >= 0:
                work[..., front.boundary] -= part @ below.mT
        for front, root, below in reversed(steps):
            part = work[..., front.pivots]
            if front.parent >= 0:
                part = part - work[..., front.boundary] @ below
            work[..., front.pivots] = root.backward(part)
        solved = np.empty(work.shape)
        solved[..., self._tree.order] = work
        return solved

    def inverse(self) -> Floats:
        """(I + V)⁻¹ at V's entries, by Takahashi's recurrence from the roots down."""
        fronts = self._tree.fronts
        values = np.empty(self._shape)
        first_child = {front.parent: index for index, front in reversed(list(enumerate(fronts)))}
        held: dict[int, Floats] = {}
        for index, front in reversed(list(enumerate(fronts))):
            root, count = self._roots[index], front.count
            matrix = root.inverse(whole=index in first_child)
            if front.parent >= 0:
                above = held.pop(front.parent) if first_child[front.parent] == index else held[front.parent]
                outer = above.take(front.into, 1).take(front.into, 2)
                multipliers = root.backward(self._below[index])
                side = -(outer @ multipliers)
                inner, matrix = matrix, np.empty((len(values), front.size, front.size))
                matrix[:, :count, :count] = inner - multipliers.mT @ side
                matrix[:, count:, :count], matrix[:, :count, count:], matrix[:, count:, count:] = side, side.mT, outer
            values[:, front.entries] = matrix.reshape(len(values), -1).take(front.places, 1)
            if index in first_child:
                held[index] = matrix
        return values
