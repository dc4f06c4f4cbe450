"""The symbolic factorisation: the pattern of the Schur complement that eliminating the leading factor leaves.

It is worked out once, from the levels alone. Eliminating a level of the leading factor joins every pair of the levels
that it is linked to. A level with few links is light, and its pairs are listed. One with many is heavy, and goes
through dense BLAS.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints, probe_stream
from linmix.engine.layout import RandomLayout
from linmix.engine.ztz import OffDiagonalBlocks
from linmix.linalg.block_diagonal import BlockDiagonalCholesky
from linmix.linalg.blocks import compress
from linmix.linalg.limits import reserve, within_limit
from linmix.linalg.multifrontal import MultifrontalCholesky
from linmix.linalg.ordering import FRONT_COPIES, AssemblyTree, assembly_tree, dense_assembly_tree

ORDERING_COST = 4e4  # operations of dense BLAS that take as long as ordering for sparsity does, per entry
COPYING_COST = 1000  # operations of dense BLAS that take as long as handling an entry of a heavy level's row
DENSE_SHARE = 1 / 8  # of filled entries, beyond which no sparsity is left after elimination
HEAVY_SHARE = 1 / 18  # of the remaining columns, to which a level must be linked to count as heavy
ALL_HEAVY_WORK = 2e7  # operations within which every level goes through dense BLAS
SAMPLED_LINKS = 12  # to a level, beyond which a sample of their pairs is tried before all are listed
_NO_ENTRIES = np.empty(0, dtype=np.intp), np.empty(0, dtype=np.intp), np.empty(0)


@dataclass(frozen=True)
class SchurBlock:
    """The k × l blocks between two of the remaining factors: a stretch of the entries, shaped (k, l, blocks)."""

    first: int
    second: int
    is_diagonal: bool  # whether these are each level's own blocks; the others stand for their mirror images too
    rows: Ints  # (blocks,): levels of the first factor
    columns: Ints  # (blocks,): levels of the second
    span: slice
    shape: tuple[int, int, int]
    given: Ints  # where each of the blocks that ZᵀZ itself has here stands
    filled: Ints  # the block that each of `SymbolicFactorization.pairs` adds to
    related: Ints  # the blocks at which the precision of a known covariance among the levels has entries
    precision: Floats  # those entries, less one on the diagonal


class SymbolicFactorization:
    """The `blocks` of the Schur complement, which has `size` columns, and the `tree` by which it is factored."""

    def __init__(self, layout: RandomLayout, links: dict[tuple[int, int], OffDiagonalBlocks]) -> None:
        self.layout = layout
        self.size = size = layout.size - layout.lead_size
        self._links = {g: links[f, g] for f, g in links if f == layout.lead}
        levels = 0 if layout.lead is None else layout.levels[layout.lead]
        counts = {g: np.bincount(each.rows, minlength=levels) for g, each in self._links.items()}
        reach = sum((layout.widths[g] * count for g, count in counts.items()), np.zeros(levels))  # linked columns
        tiny = layout.lead_size * size * size < ALL_HEAVY_WORK
        enough = 0 if tiny else HEAVY_SHARE * (size * (size + COPYING_COST)) ** 0.5
        dense = (tiny and size <= 32) or (reach[reach >= enough] ** 2).sum() >= size * size
        heavy = dense & (reach >= enough / 1.5)  # once the dense matrix is paid for, more levels gain by it
        self.heavy, self._has_light = np.flatnonzero(heavy), not heavy.all()
        k = layout.lead_size // max(levels, 1)
        reserve(2 * k * k * (reach[~heavy] ** 2).sum() + 3 * k * len(self.heavy) * size, layout.order)
        reserve(2 * FRONT_COPIES * size * size * dense, layout.rest)
        self._starts = {g: np.cumsum(count) - count for g, count in counts.items()}
        self._counts = {g: count * ~heavy for g, count in counts.items()}
        if not (dense or within_limit(FRONT_COPIES * size * size)):
            self._try_a_sample()

        self.blocks: list[SchurBlock] = []
        self.entries = 0
        for f, g in combinations_with_replacement(layout.rest, 2):
            for is_diagonal in [True, False] if f == g else [False]:
                self._add_block(f, g, is_diagonal, links.get((f, g)), dense)
        self._is_block_diagonal = len(self.blocks) == 1 and not dense  # as with two nested factors
        if self._is_block_diagonal:
            self.tree = AssemblyTree(np.arange(size), [])
        elif dense or size**3 <= ORDERING_COST * self.entries or self.entries > DENSE_SHARE * size * size:
            reserve(FRONT_COPIES * size * size, layout.rest)
            self.tree = dense_assembly_tree(*self._coordinates(), size)
        else:
            self.tree = assembly_tree(*self._coordinates(), size, layout.rest)

    def factorize(self, entries: Floats) -> BlockDiagonalCholesky | MultifrontalCholesky:
        """The Cholesky factor of the identity plus a matrix with these `entries` (B, entries)."""
        if self._is_block_diagonal:
            return BlockDiagonalCholesky(entries.reshape(-1, *self.blocks[0].shape).copy())
        return MultifrontalCholesky(self.tree, entries)

    def _try_a_sample(self) -> None:
        """Refuse soon what is far too large: the pattern fills in no less than one pair for each link does."""
        for g, links in self._links.items():
            counts = self._counts[g][links.rows]
            if counts.mean() > SAMPLED_LINKS:
                partners = links.columns[self._starts[g][links.rows] + probe_stream().integers(counts)]
                rows, columns = np.broadcast_arrays(self.places(g, links.columns)[:, None], self.places(g, partners))
                assembly_tree(rows.ravel(), columns.ravel(), self.size, self.layout.rest)

    def _add_block(self, f: int, g: int, is_diagonal: bool, given: OffDiagonalBlocks | None, dense: bool) -> None:
        m, width = self.layout.levels[f], self.layout.levels[g]
        levels, filled = np.arange(m), np.empty(0, dtype=np.intp)
        # Where each row's blocks are numbered from, given how many a row has. A full lower triangle leaves no gaps.
        triangle = dense and f == g and not is_diagonal
        firsts = levels * (levels - 1) // 2 if triangle else levels * (1 if is_diagonal else width)
        if self._has_light:
            partners, right = self.pairs(f, g, is_diagonal)
            filled = firsts[self._links[f].columns].repeat(partners)
            if not is_diagonal:
                filled += self._links[g].columns.take(right)
        first, second, precision = self._precision_entries(f, is_diagonal) if f == g else _NO_ENTRIES
        if is_diagonal:
            rows = columns = places = levels
            related = first
        else:
            places = filled[:0] if given is None else firsts[given.rows] + given.columns
            related = firsts[first] + second
            if triangle:
                rows, columns = np.tril_indices(m, -1)
            elif dense:
                rows, columns = np.divmod(np.arange(m * width), width)
            else:
                keys, ranks = compress(np.concatenate([places, related, filled]), m * width)
                rows = keys // width
                columns = keys - rows * width
                places, related, filled = np.split(ranks, np.cumsum([len(places), len(related)]))
        shape = self.layout.widths[f], self.layout.widths[g], len(rows)
        span = slice(self.entries, self.entries + shape[0] * shape[1] * shape[2])
        if len(rows):
            self.blocks.append(
                SchurBlock(f, g, is_diagonal, rows, columns, span, shape, places, filled, related, precision)
            )
            self.entries = span.stop

    def _precision_entries(self, f: int, is_diagonal: bool) -> tuple[Ints, Ints, Floats]:
        """The rows, columns and values of a factor's precision less the identity: on the diagonal, or below it."""
        precision = self.layout.level_covs[f].precision
        if precision is None:
            return _NO_ENTRIES
        if is_diagonal:
            return np.arange(self.layout.levels[f]), np.arange(self.layout.levels[f]), precision.matrix.diagonal() - 1
        below = sparse.tril(sparse.coo_array(precision.matrix), -1)
        return below.row.astype(np.intp), below.col.astype(np.intp), below.data

    def _partners(self, f: int, g: int, is_diagonal: bool) -> Ints:
        """For each link to f, how many of its level's links to g it is paired with: the first so many."""
        level = self._links[f].rows
        if f != g:
            return self._counts[g][level]
        light = self._counts[f][level] > 0
        return light.astype(np.intp) if is_diagonal else (np.arange(len(level)) - self._starts[f][level]) * light

    def pairs(self, f: int, g: int, is_diagonal: bool) -> tuple[Ints, Ints]:
        """The pairs of one link to f and one to g that start at the same light level, in the order of those levels.

        Returns how many pairs each link to f is in, and each pair's link to g.
        """
        partners = self._partners(f, g, is_diagonal)
        paired = np.flatnonzero(partners)
        if is_diagonal:
            return partners, paired
        # Runs of consecutive links, built in one array: there can be hundreds of millions.
        lengths, starts = partners[paired], self._starts[g][self._links[f].rows[paired]]
        right = np.ones(lengths.sum(), dtype=np.intp)
        right[np.cumsum(lengths) - lengths] = starts - np.r_[0, starts + lengths - 1][:-1]
        return partners, np.cumsum(right, out=right)

    def pairs_per_level(self, block: SchurBlock) -> Ints:
        first, second = self._counts[block.first], self._counts[block.second]
        if block.first != block.second:
            return first * second
        return first if block.is_diagonal else first * (first - 1) // 2

    def places(self, factor: int, levels: Ints) -> Ints:
        """(k, levels): where some levels' columns stand in the Schur complement."""
        return self.layout.places(factor, levels - self.layout.lead_size)

    def _coordinates(self) -> tuple[Ints, Ints]:
        """The row and the column of each entry."""
        rows, columns = np.empty((2, self.entries), dtype=np.intp)
        for block in self.blocks:
            rows[block.span].reshape(block.shape)[...] = self.places(block.first, block.rows)[:, None]
            columns[block.span].reshape(block.shape)[...] = self.places(block.second, block.columns)
        return rows, columns
