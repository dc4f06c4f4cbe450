"""ZᵀR⁻¹Z as a constant linear map of the entries of R⁻¹, and the factors of a batch in which each has its own R."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from linmix.arrays import Flags, Floats, Ints
from linmix.covariance.row_correlation import Pattern
from linmix.covariance.series import ERRORS
from linmix.engine.factor import Factor
from linmix.engine.layout import Layout
from linmix.engine.related import system_of
from linmix.engine.sums import Links
from linmix.engine.system import System, apply
from linmix.linalg.blocks import compress
from linmix.linalg.limits import reserve


class Paired:
    """Each pair of rows (i, j) adds R⁻¹ᵢⱼ zᵢzⱼᵀ to the block of their levels, for each two factors.

    Parameters
    ----------
    codes, columns
        Per factor, (n,) and (k, n), with the rows in the order of the pattern.
    """

    def __init__(self, layout: Layout, pattern: Pattern, codes: Sequence[Ints], columns: Sequence[Floats]) -> None:
        self._layout, self._pattern, self._columns = layout, pattern, columns
        reserve(4 * len(pattern.first) * sum(layout.widths) ** 2, [ERRORS])
        self._own: dict[int, sparse.csc_array] = {}
        self._links: dict[tuple[int, int], tuple[Ints, Ints, sparse.csc_array]] = {}
        for f, g in combinations_with_replacement(layout.order, 2):
            left, right, width = codes[f][pattern.first], codes[g][pattern.second], layout.levels[g]
            if f == g:
                self._own[f] = self._map(f, g, left == right, left[left == right], width)
            chosen = left > right if f == g else np.ones(len(left), dtype=bool)
            if chosen.any():
                keys, places = compress((left * width + right)[chosen], layout.levels[f] * width)
                self._links[f, g] = keys // width, keys % width, self._map(f, g, chosen, places, len(keys))

    def _map(self, f: int, g: int, chosen: Flags, places: Ints, size: int) -> sparse.csc_array:
        """From all the pairs to the entries of `size` blocks, (k, l, size). The `chosen` pairs go to their `places`."""
        left = self._columns[f].T[self._pattern.first[chosen]]
        right = self._columns[g].T[self._pattern.second[chosen]]
        block = left.shape[1] * right.shape[1]
        rows, starts = places[:, None] + size * np.arange(block), block * np.r_[0, chosen.cumsum()]
        data = left[:, :, None] * right[:, None]
        matrix = sparse.csc_array((data.ravel(), rows.ravel(), starts), shape=(block * size, len(chosen)))
        matrix.eliminate_zeros()
        return matrix

    def systems(self, entries: Floats, like: System | None = None) -> list[System]:
        """ZᵀR⁻¹Z for each row of `entries` (B, pairs), on the plan of `like`."""
        layout, widths, found = self._layout, self._layout.widths, []
        for each in entries:
            own = [(self._own[f] @ each).reshape(k, k, -1) for f, k in enumerate(widths)]
            links = {
                (f, g): Links(rows, columns, (matrix @ each).reshape(widths[f], widths[g], -1))
                for (f, g), (rows, columns, matrix) in self._links.items()
            }
            found.append(system_of(layout, own, links, like))
        return found

    def slopes(self, factor: Factor) -> Floats:
        """(B, pairs): the derivatives of log|I + GZᵀR⁻¹Z| by the entries of R⁻¹, which are ZKZᵀ.

        A link stands for its mirror image too, so a pair and its reverse are right only in their sum.
        """
        parts = [(matrix, factor.own_covariance(f)) for f, matrix in self._own.items()]
        parts += [(self._links[pair][2], 2 * blocks) for pair, blocks in factor.link_covariances().items()]
        return np.sum([apply(matrix.T, blocks.reshape(len(blocks), -1)) for matrix, blocks in parts], axis=0)


class Factors(Factor):
    """The factors of a batch, one for each member, since no two have the same ZᵀR⁻¹Z."""

    def __init__(self, members: Sequence[Factor]) -> None:
        self._members, self.layout = members, members[0].layout
        self.system = members[0].system  # for its pattern, which they share
        self.covs = [np.concatenate(each) for each in zip(*(member.covs for member in members), strict=True)]
        self.logdet = np.hstack([member.logdet for member in members])

    def _each(self, read: Callable[[int, Factor], Sequence[Floats]]) -> list[Floats]:
        parts = (read(i, member) for i, member in enumerate(self._members))
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    def solve(self, cross: Floats) -> tuple[Floats, Floats]:
        b, a = self._each(lambda i, member: member.solve(cross[None, i % len(cross)]))
        return b, a

    def project(self, vectors: Floats) -> Floats:
        return self._each(lambda i, member: [member.project(vectors[None, i % len(vectors)])])[0]

    def traces(self) -> list[Floats]:
        return self._each(lambda _, member: member.traces())

    def own_covariance(self, factor: int) -> Floats:
        return self._each(lambda _, member: [member.own_covariance(factor)])[0]

    def link_covariances(self) -> dict[tuple[int, int], Floats]:
        found = [member.link_covariances() for member in self._members]
        return {pair: np.concatenate([each[pair] for each in found]) for pair in found[0]}
