"""One pass over the rows: the cross-products of [Z X y], which add over chunks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints, Rows
from linmix.engine.layout import Layout
from linmix.linalg.blocks import add_at, compress
from linmix.linalg.limits import reserve


@dataclass(frozen=True)
class Links:
    """The blocks of ZᵀZ that join a level of one factor to a level of another, sorted by row and then column.

    Where a factor is linked with itself, only the pairs with row > column are held.
    """

    rows: Ints  # (n,): levels of the factor that is eliminated first
    columns: Ints  # (n,): levels of the other
    values: Floats  # (k, l, n)

    @classmethod
    def gather(cls, pieces: Sequence[Links]) -> Links:
        """Add up pieces, which may be unsorted and repeat pairs."""
        rows = np.concatenate([piece.rows for piece in pieces], dtype=np.intp)
        columns = np.concatenate([piece.columns for piece in pieces])
        width = int(columns.max(initial=0)) + 1
        keys, places = compress(rows * width + columns, (int(rows.max(initial=0)) + 1) * width)
        values = np.zeros((*pieces[0].values.shape[:2], len(keys)))
        start = 0
        for piece in pieces:
            add_at(values, places[start : start + len(piece.rows)], piece.values)
            start += len(piece.rows)
        rows = keys // width
        return cls(rows, keys - rows * width, values)


class _Linker:
    """Adds up the links of two factors, chunk by chunk.

    A level of the first factor sums its rows with one partner in place. Only its other rows are kept to be sorted, and
    where the factors are nested there are none.
    """

    def __init__(self, levels: int, widths: tuple[int, int]) -> None:
        self._partners = np.full(levels, -1)
        self._values = np.zeros((*widths, levels))
        self._others: list[Links] = []
        self._worthwhile = True

    def add(self, rows: Ints, columns: Ints, values: Floats) -> None:
        if self._worthwhile:
            new = np.flatnonzero(self._partners[rows] < 0)
            self._partners[rows[new]] = columns[new]
            usual = self._partners[rows] == columns
            if usual.all():
                add_at(self._values, rows, values)
                return
            self._worthwhile = bool(usual.mean() > 0.5)
            add_at(self._values, rows, values, usual)
            rest = np.flatnonzero(~usual)
            rows, columns, values = rows[rest], columns[rest], values.take(rest, 2)
        self._others.append(Links(rows, columns, values))

    def total(self) -> Links:
        seen = np.flatnonzero(self._partners >= 0)
        usual = Links(seen, self._partners[seen], self._values.take(seen, 2))
        return Links.gather([usual, *self._others]) if self._others else usual


@dataclass(frozen=True)
class Sums:
    """Weighted cross-products of Z and of c further columns W."""

    n: int
    log_weights: float
    gram: Floats  # (c + 1, c + 1): of [W 1]
    cross: Floats  # (c, q): WᵀZ
    own: list[Floats]  # per factor, (k, k, m): each level's block of ZᵀZ
    links: dict[tuple[int, int], Links]

    def __add__(self, other: Sums) -> Sums:
        if not (self.n and other.n):
            return self if self.n else other
        return Sums(
            self.n + other.n,
            self.log_weights + other.log_weights,
            self.gram + other.gram,
            self.cross + other.cross,
            [mine + theirs for mine, theirs in zip(self.own, other.own, strict=True)],
            {pair: Links.gather([links, other.links[pair]]) for pair, links in self.links.items()},
        )


NOTHING = Sums(0, 0.0, np.empty((0, 0)), np.empty((0, 0)), [], {})


def factor_columns(layout: Layout, terms: Sequence[Floats]) -> list[Floats]:
    """Per factor, (k, n): the columns of its terms, side by side."""
    grouped = ([terms[t] for t in layout.terms_of(f)] for f in range(len(layout.levels)))
    return [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in grouped]


def accumulate(chunks: Iterable[tuple[Rows, Floats]], layout: Layout) -> Sums:
    """The sums for W = [X, extra], from chunks of rows, each with its extra columns (e, n). `Rows.y` is not read."""
    n, log_weights, buffer = 0, 0.0, np.empty((0, 0))
    own = [np.zeros((k, k, m)) for k, m in zip(layout.widths, layout.levels, strict=True)]
    widths = layout.widths
    linkers = {(f, g): _Linker(layout.levels[f], (widths[f], widths[g])) for f, g in combinations(layout.order, 2)}
    for rows, extra in chunks:
        if not len(rows.y):
            continue
        X = rows.X
        d = len(X.dense) + len(extra) + 1
        if buffer.shape[1] < len(rows.y):
            buffer = np.ones((d, len(rows.y)))
        dense = buffer[:, : len(rows.y)]
        np.concatenate([X.dense, extra], out=dense[:-1])
        if not n:
            size = d + (0 if X.wide is None else X.wide.shape[1])
            reserve(6 * size * (size + layout.size), [])
            gram, cross = np.zeros((size, size)), np.zeros((size, layout.size))
        n += len(rows.y)
        Z = factor_columns(layout, rows.Z)
        weighted_Z = Z if rows.weights is None else [z * rows.weights for z in Z]
        weighted = dense if rows.weights is None else dense * rows.weights
        log_weights += 0.0 if rows.weights is None else float(np.log(rows.weights).sum())
        gram[:d, :d] += weighted @ dense.T
        for f, (codes, z) in enumerate(zip(rows.codes, weighted_Z, strict=True)):
            totals = layout.part(cross, f)
            for r, column in enumerate(z):
                factor = None if column[0] == 1 and (column == 1).all() else column
                add_at(totals[: d - 1, r], codes, dense[:-1], factor)
                add_at(own[f][r, r:], codes, Z[f][r:], factor)
        for (f, g), linker in linkers.items():
            linker.add(rows.codes[f], rows.codes[g], weighted_Z[f][:, None] * Z[g])
        if X.wide is not None:
            _add_wide(X.wide, rows, weighted, weighted_Z, layout, gram[d:], cross[d:])
    if not n:
        return NOTHING
    for blocks in own:
        for r in range(1, len(blocks)):
            blocks[r, :r] = blocks[:r, r]
    if X.coding is not None:
        gram[:d, d:] = gram[d:, :d].T
        held = len(X.dense)
        order = np.r_[:held, d:size, held:d]
        coding = sparse.block_diag([X.coding, sparse.eye_array(d - held)], format="csr")[np.argsort(order)].T
        gram, cross = coding @ (coding @ gram).T, coding @ cross
    return Sums(n, log_weights, gram, cross[:-1], own, {pair: linker.total() for pair, linker in linkers.items()})


def _add_wide(
    wide: sparse.csr_array, rows: Rows, weighted: Floats, Z: list[Floats], layout: Layout, gram: Floats, cross: Floats
) -> None:
    """Add the sparse columns' rows of `gram` and `cross`. `weighted` and `Z` carry the weights."""
    row = np.repeat(np.arange(wide.shape[0]), np.diff(wide.indptr))
    gram[:, : len(weighted)] += wide.T @ weighted.T
    square = (wide.T @ (wide if rows.weights is None else wide * rows.weights[:, None])).tocoo()
    gram[square.row, len(weighted) + square.col] += square.data
    for f, (codes, z) in enumerate(zip(rows.codes, Z, strict=True)):
        places = wide.indices.astype(np.intp) * layout.size + layout.spans[f].start + codes[row]
        for r, column in enumerate(z):
            np.add.at(cross.reshape(-1), places + r * layout.levels[f], wide.data * column[row])
