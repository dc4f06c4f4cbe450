"""Z, the model matrix of the random effects, on some rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints
from linmix.engine.layout import RandomLayout
from linmix.linalg.batched import FEW_VECTORS, sparse_times
from linmix.linalg.blocks import add_at


@dataclass(frozen=True, eq=False)
class RandomMatrix:
    """Z, kept as each row's level of each grouping factor and the row's values in that level's columns.

    A row whose level is −1 gets nothing from that factor.
    """

    layout: RandomLayout
    size: int  # n
    codes: Sequence[Ints]  # per factor, (n,): the levels
    columns: Sequence[Floats]  # per factor, (k, n)

    @classmethod
    def of(cls, layout: RandomLayout, size: int, codes: Sequence[Ints], by_term: Sequence[Floats]) -> Self:
        """From each term's columns, (k, n)."""
        grouped = ([by_term[t] for t in layout.terms_of(f)] for f in range(len(codes)))
        return cls(layout, size, codes, [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in grouped])

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """The rows of some parts, one after another."""
        codes, columns = (
            zip(*(part.codes for part in parts), strict=True),
            zip(*(part.columns for part in parts), strict=True),
        )
        return cls(
            parts[0].layout, sum(part.size for part in parts), [*map(np.hstack, codes)], [*map(np.hstack, columns)]
        )

    def take(self, rows: Ints | slice) -> RandomMatrix:
        """The same matrix with its rows in another order."""
        return RandomMatrix(self.layout, self.size, [c[rows] for c in self.codes], [z[:, rows] for z in self.columns])

    def known_columns(self, factor: int) -> Floats:
        """(k, n): a factor's columns, with zeros in the rows that have no level."""
        codes, z = self.codes[factor], self.columns[factor]
        return z if codes.min(initial=0) >= 0 else z * (codes >= 0)

    def times(self, effects: Floats) -> Floats:
        """(c, n): Z b for each of `effects` (c, q)."""
        total = np.zeros((len(effects), self.size))
        for f, codes in enumerate(self.codes):
            total += np.einsum("ckn,kn->cn", self.layout.part(effects, f).take(codes, 2), self.known_columns(f))
        return total

    def project(self, values: Floats) -> Floats:
        """(c, q): Zᵀv for each of `values` (c, n)."""
        if len(values) > FEW_VECTORS and self.layout.size:
            return sparse_times(self.tocsr().T, values)
        total = np.zeros((len(values), self.layout.size))
        for f, codes in enumerate(self.codes):
            add_at(self.layout.part(total, f), codes, values[:, None] * self.known_columns(f))
        return total

    def tocsr(self) -> sparse.csr_array:
        """(n, q): as a sparse matrix, which is quicker for many products with many vectors."""
        layout, nothing = self.layout, np.empty((0, self.size), dtype=np.intp)
        values = np.vstack([nothing, *map(self.known_columns, layout.order)], dtype=np.float64)
        places = np.vstack([nothing, *(layout.places(f, self.codes[f].clip(min=0)) for f in layout.order)])
        starts = len(values) * np.arange(self.size + 1)
        return sparse.csr_array((values.T.ravel(), places.T.ravel(), starts), shape=(self.size, layout.size))
