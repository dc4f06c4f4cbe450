"""Projections on the indicator columns of some factors, in time and memory that are linear in nested levels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from linmix.arrays import Floats, Ints
from linmix.design.levels import enclosing_levels, ranks_within
from linmix.exceptions import InputError

MAX_CROSSED_LEVELS = 5_000  # of one factor, that larger factors connect: their cross-products are decomposed densely
_NEGLIGIBLE = 1e-9  # the share of an indicator's sum of squares below which earlier factors explain it


def indicator_matrix(codes: Ints) -> sparse.csr_array:
    """(n, levels): a one in each row, at its level."""
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def is_nested(inner: Ints, outer: Ints) -> bool:
    """Whether each level of `inner` lies within one level of `outer`."""
    return enclosing_levels(inner, outer) is not None


class IndicatorSpan:
    """The span of some factors' indicators, by block Gram-Schmidt from the factor with most levels to that with fewest.

    Each factor adds the orthonormal columns U = (Z − Σ Uⱼ UⱼᵀZ) T, where j runs over the earlier factors. Only the
    sparse matrices UⱼᵀZ and T are stored. A factor in which an earlier one is nested adds nothing, and is left out.
    """

    def __init__(self, factors: Sequence[Ints]) -> None:
        self._factors: list[Ints] = []
        self._steps: list[tuple[sparse.csr_array, list[sparse.csr_array], sparse.csr_array]] = []  # Z, each UⱼᵀZ, T
        for codes in sorted(factors, key=lambda codes: -codes.max()):
            if not self.holds(codes):
                Z, counts = indicator_matrix(codes), np.bincount(codes).astype(np.float64)
                overlaps = self.coordinates(Z)
                left = sparse.diags_array(counts) - sum(each.T @ each for each in overlaps) if overlaps else None
                T = sparse.diags_array(counts**-0.5) if left is None else _inverse_root(sparse.coo_array(left), counts)
                self._factors.append(codes)
                self._steps.append((Z, overlaps, sparse.csr_array(T)))

    @property
    def rank(self) -> int:
        return sum(T.shape[1] for *_, T in self._steps)

    def holds(self, codes: Ints) -> bool:
        """Whether one of the span's factors is nested in another factor, whose indicators are then in the span."""
        return any(is_nested(own, codes) for own in self._factors)

    def coordinates(self, values: Any) -> list[Any]:
        """Uᵀ @ values, for each factor's U. They are dense or sparse, as `values` is."""
        coordinates: list[Any] = []
        for Z, overlaps, T in self._steps:
            sums = Z.T @ values
            for overlap, earlier in zip(overlaps, coordinates, strict=True):
                sums = sums - overlap.T @ earlier
            coordinates.append(T.T @ sums)
        return coordinates

    def project(self, values: Floats) -> Floats:
        """The orthogonal projection of the `values` (n,) on the span."""
        coordinates, projected = self.coordinates(values), np.zeros(values.shape)
        for Z, overlaps, T in reversed(self._steps):
            effects = T @ coordinates.pop()
            projected += Z @ effects
            coordinates = [each - overlap @ effects for each, overlap in zip(coordinates, overlaps, strict=True)]
        return projected


def _inverse_root(gram: sparse.coo_array, counts: Floats) -> sparse.coo_array:
    """T with Tᵀ gram T = I, and as many columns as `gram` has rank. Each set of connected levels is a dense block."""
    _, block_of = connected_components(gram, directed=False)
    sizes, place = np.bincount(block_of), ranks_within(block_of)
    if sizes.max() > MAX_CROSSED_LEVELS:
        raise InputError(
            f"aov can cross a factor of at most {MAX_CROSSED_LEVELS:,} levels with a larger one, and this model has "
            f"{sizes.max():,}. linmix.fit estimates the same variances by REML, with no such limit."
        )
    scale, parts = counts**-0.5, []
    for size in np.unique(sizes):
        is_chosen = sizes == size
        batch = np.cumsum(is_chosen)[block_of] - 1  # for each level, its block's position among those of this size
        levels, entries = np.flatnonzero(is_chosen[block_of]), is_chosen[block_of[gram.row]]
        rows, columns = gram.row[entries], gram.col[entries]
        blocks, members = np.zeros((is_chosen.sum(), size, size)), np.empty((is_chosen.sum(), size), dtype=np.intp)
        blocks[batch[rows], place[rows], place[columns]] = gram.data[entries] * scale[rows] * scale[columns]
        members[batch[levels], place[levels]] = levels
        shares, vectors = np.linalg.eigh(blocks)
        block, which = np.nonzero(shares > _NEGLIGIBLE)
        values = vectors[block, :, which] * scale[members[block]] / np.sqrt(shares[block, which])[:, None]
        pointers = size * np.arange(len(block) + 1)
        parts.append(sparse.csc_array((values.ravel(), members[block].ravel(), pointers), (len(counts), len(block))))
    return sparse.coo_array(sparse.hstack(parts))
