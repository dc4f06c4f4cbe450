"""The pattern that is left of ZᵀZ once the leading factor is eliminated. It is planned once, from the levels alone."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from linmix.arrays import Ints, probe_stream
from linmix.engine.layout import Layout
from linmix.engine.sums import Links
from linmix.linalg.blocks import compress
from linmix.linalg.limits import reserve, within_limit
from linmix.linalg.ordering import COPIES, analyse, one_front

ORDERING = 4e4  # operations of dense BLAS that take as long as planning for sparsity does per entry
FILLED = 1 / 8  # the share of filled entries beyond which no sparsity is left after elimination
TINY = 2e7  # operations within which every level goes through dense BLAS
SAMPLED = 12  # links to a level beyond which their pairs are many times as many
# A level of the leading factor is heavy, and goes through dense BLAS, if it is linked to about this share of the rest.
HEAVY = 1 / 18
COPYING = 1000  # operations of dense BLAS that take as long as handling an entry of a heavy level's row


@dataclass(frozen=True)
class Patch:
    """The k × l blocks between two of the remaining factors: a stretch of the entries, shaped (k, l, n)."""

    first: int
    second: int
    own: bool  # the diagonal blocks of one factor; the others stand for their mirror images too
    rows: Ints  # (n,): levels of the first factor
    columns: Ints  # (n,): levels of the second
    span: slice
    shape: tuple[int, int, int]
    given: Ints  # the block of each link that ZᵀZ has here
    filled: Ints  # the block that each of `Plan.pairs` adds to


class Plan:
    """Eliminating a level of the leading factor joins every pair of the levels that it is linked to."""

    def __init__(self, layout: Layout, links: dict[tuple[int, int], Links]) -> None:
        self.layout = layout
        self.size = size = layout.size - layout.split
        self._links = {g: links[f, g] for f, g in links if f == layout.lead}
        levels = 0 if layout.lead is None else layout.levels[layout.lead]
        counts = {g: np.bincount(found.rows, minlength=levels) for g, found in self._links.items()}
        reach = sum((layout.widths[g] * count for g, count in counts.items()), np.zeros(levels))
        tiny = layout.split * size * size < TINY
        enough = 0 if tiny else HEAVY * (size * (size + COPYING)) ** 0.5
        heavy = reach >= enough
        full = (tiny and size <= 32) or (reach[heavy] ** 2).sum() >= size * size
        heavy = full & (reach >= enough / 1.5)  # once the dense matrix is paid for, more gain by it
        self.heavy = np.flatnonzero(heavy)
        self.light = not heavy.all()
        k = layout.split // max(levels, 1)
        reserve(2 * k * k * (reach[~heavy] ** 2).sum() + 3 * k * len(self.heavy) * size, layout.order)
        reserve(2 * COPIES * size * size * full, layout.rest)
        self._starts = {g: np.cumsum(count) - count for g, count in counts.items()}
        self._counts = {g: count * ~heavy for g, count in counts.items()}
        if not (full or within_limit(COPIES * size * size)):
            self._try_a_sample()

        self.patches: list[Patch] = []
        self.entries = 0
        for f, g in combinations_with_replacement(layout.rest, 2):
            for own in [True, False] if f == g else [False]:
                self._add_patch(f, g, own, links.get((f, g)), full)
        rows, columns = self.coordinates()
        if full or size**3 <= ORDERING * self.entries or self.entries > FILLED * size * size:
            reserve(COPIES * size * size, layout.rest)
            self.tree = one_front(rows, columns, size)
        else:
            self.tree = analyse(rows, columns, size, layout.rest)

    def _try_a_sample(self) -> None:
        """Refuse soon what is far too large: the pattern fills in no less than one pair for each link does."""
        for g, links in self._links.items():
            counts = self._counts[g][links.rows]
            if counts.mean() > SAMPLED:
                partners = links.columns[self._starts[g][links.rows] + probe_stream().integers(counts)]
                rows, columns = np.broadcast_arrays(self.scalars(g, links.columns)[:, None], self.scalars(g, partners))
                analyse(rows.ravel(), columns.ravel(), self.size, self.layout.rest)

    def _add_patch(self, f: int, g: int, own: bool, given: Links | None, full: bool) -> None:
        m, width = self.layout.levels[f], self.layout.levels[g]
        levels, filled = np.arange(m), np.empty(0, dtype=np.intp)
        # Where each row's blocks are numbered from, given how many a row has. A full lower triangle leaves no gaps.
        triangle = full and f == g and not own
        firsts = levels * (levels - 1) // 2 if triangle else levels * (1 if own else width)
        if self.light:
            partners, right = self.pairs(f, g, own)
            filled = firsts[self._links[f].columns].repeat(partners)
            if not own:
                filled += self._links[g].columns.take(right)
        if own:
            rows = columns = places = levels
        else:
            places = filled[:0] if given is None else firsts[given.rows] + given.columns
            if triangle:
                rows, columns = np.tril_indices(m, -1)
            elif full:
                rows, columns = np.divmod(np.arange(m * width), width)
            else:
                keys, found = compress(np.concatenate([places, filled]), m * width)
                rows = keys // width
                columns, places, filled = keys - rows * width, found[: len(places)], found[len(places) :]
        shape = self.layout.widths[f], self.layout.widths[g], len(rows)
        span = slice(self.entries, self.entries + shape[0] * shape[1] * shape[2])
        if len(rows):
            self.patches.append(Patch(f, g, own, rows, columns, span, shape, places, filled))
            self.entries = span.stop

    def _partners(self, f: int, g: int, own: bool) -> Ints:
        """For each link to f, how many of its level's links to g it is paired with: the first so many."""
        level = self._links[f].rows
        if f != g:
            return self._counts[g][level]
        light = self._counts[f][level] > 0
        return light.astype(np.intp) if own else (np.arange(len(level)) - self._starts[f][level]) * light

    def pairs(self, f: int, g: int, own: bool) -> tuple[Ints, Ints]:
        """The pairs of one link to f and one to g that start at the same light level, in the order of those levels.

        Returns how many pairs each link to f is in, and each pair's link to g.
        """
        partners = self._partners(f, g, own)
        paired = np.flatnonzero(partners)
        if own:
            return partners, paired
        # Runs of consecutive links, built in one array: there can be hundreds of millions.
        lengths, starts = partners[paired], self._starts[g][self._links[f].rows[paired]]
        right = np.ones(lengths.sum(), dtype=np.intp)
        right[np.cumsum(lengths) - lengths] = starts - np.r_[0, starts + lengths - 1][:-1]
        return partners, np.cumsum(right, out=right)

    def pairs_per_level(self, patch: Patch) -> Ints:
        first, second = self._counts[patch.first], self._counts[patch.second]
        if patch.first != patch.second:
            return first * second
        return first if patch.own else first * (first - 1) // 2

    def scalars(self, factor: int, levels: Ints) -> Ints:
        """(k, n): where some levels' columns stand among those of the remaining factors."""
        span = self.layout.spans[factor]
        return (np.arange(span.start, span.stop, self.layout.levels[factor]) - self.layout.split)[:, None] + levels

    def coordinates(self) -> tuple[Ints, Ints]:
        """The row and the column of each entry."""
        rows, columns = np.empty((2, self.entries), dtype=np.intp)
        for patch in self.patches:
            rows[patch.span].reshape(patch.shape)[...] = self.scalars(patch.first, patch.rows)[:, None]
            columns[patch.span].reshape(patch.shape)[...] = self.scalars(patch.second, patch.columns)
        return rows, columns
