"""ZᵀZ, laid out for elimination: what stays the same from one covariance to the next."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from linmix.arrays import Floats
from linmix.engine.layout import Layout
from linmix.engine.plan import Patch, Plan
from linmix.engine.sums import Links
from linmix.linalg.blocks import add_at, times
from linmix.linalg.dense import lower_gram, times_lower

SMALL = 100_000  # entries up to which a matrix of links is kept dense
FEW = 6  # vectors up to which a sparse product is quicker one at a time than on their transpose


def apply(matrix: Floats | sparse.sparray, vectors: Floats) -> Floats:
    """matrix @ each of `vectors` (..., n)."""
    flat = vectors.reshape(-1, vectors.shape[-1])
    applied = flat @ matrix.T if isinstance(matrix, np.ndarray) else (matrix @ flat.T).T
    return applied.reshape(*vectors.shape[:-1], -1)


def add_applied(totals: Floats, matrix: Floats | sparse.sparray, vectors: Floats, subtract: bool = False) -> None:
    """totals += `apply(matrix, vectors)`, in place."""
    update = np.subtract if subtract else np.add
    if isinstance(matrix, np.ndarray) or vectors.size > FEW * vectors.shape[-1]:
        update(totals, apply(matrix, vectors), out=totals)
    else:
        for index in np.ndindex(vectors.shape[:-1]):
            update(totals[index], matrix @ vectors[index], out=totals[index])


class System:
    """ZᵀZ = [[A, B], [Bᵀ, V₀]], where A is the leading factor's block diagonal.

    Eliminating A subtracts Σⱼ Bⱼᵀ Kⱼ Bⱼ from V₀. That is linear in the k × k matrices Kⱼ, so for light levels it is one
    constant sparse map, whose transpose gives what the derivatives need, Bⱼ Ḡ Bⱼᵀ.
    """

    def __init__(
        self, layout: Layout, own: list[Floats], links: dict[tuple[int, int], Links], plan: Plan | None = None
    ) -> None:
        self.layout, self.own, self.links = layout, own, links
        self.numbers = sum(blocks.size for blocks in own)  # that one member's factor holds, roughly
        self.work = 50 * self.numbers  # floating-point operations for one member's factor, roughly
        if not layout.rest:
            return
        self.plan = plan = plan or Plan(layout, links)
        self.values = np.zeros(plan.entries)  # V₀
        for patch in plan.patches:
            pair = patch.first, patch.second
            if patch.own or pair in links:
                given = own[patch.first] if patch.own else links[pair].values
                self.values[patch.span].reshape(patch.shape)[..., patch.given] = given
        self.lead_links = self._matrix([pair for pair in links if pair[0] == layout.lead], layout.split, 0)  # B
        self.lead_links_T = self.lead_links.T
        self._rest_links = self._matrix([pair for pair in links if pair[0] != layout.lead], plan.size, layout.split)
        self._maps = [(patch, self._map(patch)) for patch in plan.patches if len(patch.filled)]
        self._heavy = np.empty((0, 0, 0))  # (k, heavy levels, rest): their rows of B
        if layout.lead is not None and len(plan.heavy):
            firsts = np.arange(0, layout.split, layout.levels[layout.lead])
            rows = self.lead_links[np.add.outer(firsts, plan.heavy).ravel()]
            rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
            self._heavy = rows.reshape(-1, len(plan.heavy), plan.size)
        self.numbers += self._heavy.size + sum(front.size**2 for front in plan.tree.fronts)
        self.work += self._heavy.size * plan.size + sum(20 * found.nnz for _, found in self._maps)
        self.work += sum(front.count * front.size**2 for front in plan.tree.fronts)

    def _matrix(self, pairs: list[tuple[int, int]], height: int, top: int) -> Floats | sparse.coo_array:
        """Some links as a matrix, whose rows are Z's columns from `top` on and whose columns are the rest's."""
        rows, columns, values = [np.empty(0, dtype=np.intp)], [np.empty(0, dtype=np.intp)], [np.empty(0)]
        for f, g in pairs:
            links = self.links[f, g]
            row = self.plan.scalars(f, links.rows)[:, None] + (self.layout.split - top)
            rows.append(np.broadcast_to(row, links.values.shape).ravel())
            columns.append(np.broadcast_to(self.plan.scalars(g, links.columns), links.values.shape).ravel())
            values.append(links.values.ravel())
        places, shape = (np.concatenate(rows), np.concatenate(columns)), (height, self.plan.size)
        if height * self.plan.size > SMALL:
            return sparse.csr_array((np.concatenate(values), places), shape=shape)
        matrix = np.zeros(shape)
        matrix[places] = np.concatenate(values)
        return matrix

    def _lead_values(self, factor: int) -> Floats:
        assert self.layout.lead is not None
        return self.links[self.layout.lead, factor].values

    def _map(self, patch: Patch) -> sparse.csr_array:
        """From the entries of all the Kⱼ, as rows, to those of the patch, as columns."""
        partners, right = self.plan.pairs(patch.first, patch.second, patch.own)
        second = self._lead_values(patch.second).transpose(0, 2, 1).take(right, 1)
        del right
        first = self._lead_values(patch.first).transpose(0, 2, 1).repeat(partners, 1)
        squares, block = len(first) ** 2, patch.shape[0] * patch.shape[1]
        data = first[:, None, :, :, None] * second[:, :, None, :]
        del first, second
        columns = np.empty((squares, len(patch.filled), block), dtype=np.int32)
        np.add(patch.filled[:, None], patch.shape[2] * np.arange(block), out=columns, casting="unsafe")
        counts = np.tile(self.plan.pairs_per_level(patch) * block, squares)
        starts = np.concatenate([[0], np.cumsum(counts)], dtype=np.int32, casting="unsafe")
        return sparse.csr_array((data.ravel(), columns.ravel(), starts), shape=(len(counts), block * patch.shape[2]))

    def multiply(self, vectors: Floats) -> Floats:
        """ZᵀZ applied to `vectors` (B, c, q)."""
        layout, split = self.layout, self.layout.split
        result = np.empty(vectors.shape)
        for f, own in enumerate(self.own):
            times(own[None], layout.part(vectors, f), layout.part(result, f))
        rest = vectors[..., split:]
        if split:
            add_applied(result[..., :split], self.lead_links, rest)
            add_applied(result[..., split:], self.lead_links_T, vectors[..., :split])
        if any(f != layout.lead for f, _ in self.links):
            add_applied(result[..., split:], self._rest_links, rest)
            add_applied(result[..., split:], self._rest_links.T, rest)
        return result

    def schur(self, K: Floats, root: Floats) -> Floats:
        """V = V₀ − Σⱼ Bⱼᵀ Kⱼ Bⱼ, as (B, entries). `root` holds a root of K for each heavy level."""
        values = np.tile(self.values, (len(K), 1))
        for patch, found in self._maps:
            add_applied(values[:, patch.span], found.T, K.reshape(len(K), -1), subtract=True)
        if self._heavy.size:
            scaled = np.einsum("bklm,kmn->blmn", root, self._heavy).reshape(len(K), -1, self.plan.size)
            values -= lower_gram(scaled).reshape(len(K), -1).take(self.plan.tree.fronts[0].places, 1)
        return values

    def _heavy_times(self, entries: Floats) -> Floats:
        """(B, k, heavy levels, rest): Bⱼ Ḡ."""
        size = self.plan.size
        lower = np.zeros((len(entries), size * size))
        lower[:, self.plan.tree.fronts[0].places] = entries
        return times_lower(self._heavy.reshape(-1, size), lower.reshape(-1, size, size)).reshape(-1, *self._heavy.shape)

    def spread(self, entries: Floats) -> Floats:
        """Nⱼ = Bⱼ Ḡ Bⱼᵀ, as (B, k, k, m), for a symmetric Ḡ given by its `entries`."""
        assert self.layout.lead is not None
        N = np.zeros((len(entries), *self.own[self.layout.lead].shape))
        for patch, found in self._maps:
            add_applied(N.reshape(len(N), -1), found, entries[:, patch.span] * (1 if patch.own else 2))
        if N.shape[1] > 1:
            N = (N + N.swapaxes(1, 2)) / 2
        if self._heavy.size:
            N[..., self.plan.heavy] = np.einsum("bkmn,lmn->bklm", self._heavy_times(entries), self._heavy)
        return N

    def along_links(self, entries: Floats) -> dict[int, Floats]:
        """Per remaining factor, (B, k, l, links): BḠ where B itself has blocks."""
        plan, lead = self.plan, self.layout.lead
        assert lead is not None
        found = {g: np.zeros((len(entries), *self._lead_values(g).shape)) for g in self.layout.rest}
        for patch, _ in self._maps:
            f, g = patch.first, patch.second
            partners, right = plan.pairs(f, g, patch.own)
            left = np.arange(len(partners)).repeat(partners)
            blocks = entries[:, patch.span].reshape(-1, *patch.shape).take(patch.filled, 3)
            add_at(found[g], right, np.einsum("krn,brsn->bksn", self._lead_values(f).take(left, 2), blocks))
            if not patch.own:
                add_at(found[f], left, np.einsum("ksn,brsn->bkrn", self._lead_values(g).take(right, 2), blocks))
        if self._heavy.size:
            dense = self._heavy_times(entries)
            for g, values in found.items():
                links = self.links[lead, g]
                at = np.flatnonzero(np.isin(links.rows, plan.heavy))
                rows, columns = plan.heavy.searchsorted(links.rows[at]), plan.scalars(g, links.columns[at])
                values[..., at] = dense[:, :, rows, columns]
        return found
