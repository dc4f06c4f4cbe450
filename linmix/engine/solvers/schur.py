"""The Schur complement that eliminating the leading grouping factor leaves among the others."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from linmix.arrays import Floats
from linmix.engine.solvers.symbolic import SchurBlock, SymbolicFactorization
from linmix.engine.ztz import ZtZ
from linmix.linalg.batched import Matrices, SparseMatrices, from_entries
from linmix.linalg.blocks import add_at, times
from linmix.linalg.dense import lower_gram, times_lower


class SchurComplement:
    """V = V₀ − Σⱼ Bⱼᵀ Kⱼ Bⱼ, for ZᵀZ = [[A, B], [Bᵀ, V₀]] with a block Aⱼ for each level of the leading factor.

    V is linear in the k × k matrices Kⱼ = (Σ⁻¹ + Aⱼ)⁻¹. So for the light levels it is one constant sparse map, whose
    transpose gives what the derivatives need. A symmetric matrix on V's pattern is kept as its `entries`, (B, entries).
    """

    def __init__(self, symbolic: SymbolicFactorization, ztz: ZtZ) -> None:
        self.symbolic, self._ztz, layout = symbolic, ztz, symbolic.layout
        self._layout, self._count, links = layout, len(ztz.diagonal[0]), ztz.off_diagonal
        self.given = np.zeros((self._count, symbolic.entries))  # V₀
        for block in symbolic.blocks:
            pair = block.first, block.second
            if block.is_diagonal or pair in links:
                values = ztz.diagonal[block.first] if block.is_diagonal else links[pair].values
                self.blocks_of(self.given, block)[..., block.given] = values
        self._lead_values = {g: links[f, g].values for f, g in links if f == layout.lead}
        self.B = self._matrices([pair for pair in links if pair[0] == layout.lead], layout.lead_size, 0)
        among_rest = [pair for pair in links if pair[0] != layout.lead]
        self._among_rest = self._matrices(among_rest, symbolic.size, layout.lead_size) if among_rest else None
        self._maps = [(block, self._map(block)) for block in symbolic.blocks if len(block.filled)]
        self._heavy = np.empty((1, 0, 0, 0))  # (B, k, heavy levels, columns of V): their rows of B
        if layout.lead is not None and len(symbolic.heavy):
            rows = self.B.dense_rows(layout.places(layout.lead, symbolic.heavy).ravel())
            self._heavy = rows.reshape(self._count, -1, len(symbolic.heavy), symbolic.size)
        fronts = symbolic.tree.fronts
        self.memory = self._heavy[0].size + max(symbolic.entries, sum(front.size**2 for front in fronts))
        self.work = self._heavy[0].size * symbolic.size + sum(20 * maps.members[0].nnz for _, maps in self._maps)
        self.work += sum(front.count * front.size**2 for front in fronts)

    @staticmethod
    def blocks_of(entries: Floats, block: SchurBlock) -> Floats:
        """(B, k, l, blocks): a view of some of the entries."""
        return entries[:, block.span].reshape(len(entries), *block.shape)

    def _matrices(self, pairs: list[tuple[int, int]], height: int, top: int) -> Matrices:
        """Some off-diagonal blocks as a matrix, whose rows are Z's columns from `top` on and whose columns are V's."""
        rows, columns, values = [np.empty(0, dtype=np.intp)], [np.empty(0, dtype=np.intp)], [self.given[:, :0]]
        for f, g in pairs:
            links = self._ztz.off_diagonal[f, g]
            shape = links.values.shape[1:]
            rows.append(np.broadcast_to(self._layout.places(f, links.rows - top)[:, None], shape).ravel())
            columns.append(np.broadcast_to(self.symbolic.places(g, links.columns), shape).ravel())
            values.append(links.values.reshape(self._count, -1))
        return from_entries(np.hstack(values), np.hstack(rows), np.hstack(columns), (height, self.symbolic.size))

    def _map(self, block: SchurBlock) -> SparseMatrices:
        """From the entries of all the Kⱼ, as rows, to those of the block, as columns."""
        partners, right = self.symbolic.pairs(block.first, block.second, block.is_diagonal)
        second = self._lead_values[block.second].mT.take(right, 2)
        del right
        first = self._lead_values[block.first].mT.repeat(partners, 2)
        squares, size = first.shape[1] ** 2, block.shape[0] * block.shape[1]
        values = first[:, :, None, :, :, None] * second[:, None, :, :, None, :]
        del first, second
        columns = np.empty((squares, len(block.filled), size), dtype=np.int32)
        np.add(block.filled[:, None], block.shape[2] * np.arange(size), out=columns, casting="unsafe")
        counts = np.tile(self.symbolic.pairs_per_level(block) * size, squares)
        starts = np.concatenate([[0], np.cumsum(counts)], dtype=np.int32, casting="unsafe")
        shape = len(counts), size * block.shape[2]
        return SparseMatrices([sparse.csr_array((each.ravel(), columns.ravel(), starts), shape) for each in values])

    def ztz_times(self, vectors: Floats) -> Floats:
        """ZᵀZ applied to `vectors` (B, c, q)."""
        layout, split = self._layout, self._layout.lead_size
        result = np.empty(vectors.shape)
        for f, blocks in enumerate(self._ztz.diagonal):
            times(blocks, layout.part(vectors, f), layout.part(result, f))
        rest = vectors[..., split:]
        if split:
            self.B.add_product(result[..., :split], rest)
            self.B.T.add_product(result[..., split:], vectors[..., :split])
        if self._among_rest is not None:
            self._among_rest.add_product(result[..., split:], rest)
            self._among_rest.T.add_product(result[..., split:], rest)
        return result

    def at(self, K: Floats, heavy_roots: Floats) -> Floats:
        """The entries of V, for the Kⱼ (B, k, k, m). `heavy_roots` holds a root of Kⱼ for each heavy level."""
        entries = np.array(np.broadcast_to(self.given, (len(K), self.symbolic.entries)))
        for block, maps in self._maps:
            maps.T.add_product(entries[:, None, block.span], K.reshape(len(K), 1, -1), np.subtract)
        if self._heavy.size:
            scaled = np.einsum("bklm,bkmn->blmn", heavy_roots, self._heavy).reshape(len(K), -1, self.symbolic.size)
            entries -= lower_gram(scaled).reshape(len(K), -1).take(self.symbolic.tree.fronts[0].places, 1)
        return entries

    def _heavy_times(self, entries: Floats) -> Floats:
        """(B, k, heavy levels, columns of V): Bⱼ M, for a symmetric M given by its `entries`."""
        size = self.symbolic.size
        lower = np.zeros((len(entries), size * size))
        lower[:, self.symbolic.tree.fronts[0].places] = entries
        product = times_lower(self._heavy.reshape(self._count, -1, size), lower.reshape(-1, size, size))
        return product.reshape(-1, *self._heavy.shape[1:])

    def onto_lead(self, entries: Floats) -> Floats:
        """(B, k, k, m): Bⱼ M Bⱼᵀ for each level of the leading factor, and a symmetric M given by its `entries`."""
        result = np.zeros((len(entries), *self._ztz.diagonal[self._layout.order[0]].shape[1:]))
        for block, maps in self._maps:
            doubled = entries[:, None, block.span] * (1 if block.is_diagonal else 2)
            maps.add_product(result.reshape(len(result), 1, -1), doubled)
        if result.shape[1] > 1:
            result = (result + result.swapaxes(1, 2)) / 2
        if self._heavy.size:
            result[..., self.symbolic.heavy] = np.einsum("bkmn,blmn->bklm", self._heavy_times(entries), self._heavy)
        return result

    def onto_links(self, entries: Floats) -> dict[int, Floats]:
        """Per remaining factor, (B, k, l, links): the blocks of B M where B itself has blocks."""
        symbolic, given = self.symbolic, self._lead_values
        result = {g: np.zeros((len(entries), *values.shape[1:])) for g, values in given.items()}
        for block, _ in self._maps:
            f, g = block.first, block.second
            partners, right = symbolic.pairs(f, g, block.is_diagonal)
            left = np.arange(len(partners)).repeat(partners)
            blocks = self.blocks_of(entries, block).take(block.filled, 3)
            add_at(result[g], right, np.einsum("bkrn,brsn->bksn", given[f].take(left, 3), blocks))
            if not block.is_diagonal:
                add_at(result[f], left, np.einsum("bksn,brsn->bkrn", given[g].take(right, 3), blocks))
        if self._heavy.size:
            dense = self._heavy_times(entries)
            for g, values in result.items():
                links = self._ztz.off_diagonal[self._layout.order[0], g]
                at = np.flatnonzero(np.isin(links.rows, symbolic.heavy))
                rows, columns = symbolic.heavy.searchsorted(links.rows[at]), symbolic.places(g, links.columns[at])
                values[..., at] = dense[:, :, rows, columns]
        return result
