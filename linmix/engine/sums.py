"""One pass over the rows: the sums of squares and products of [Z X y], which add over chunks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints, Rows
from linmix.engine.layout import RandomLayout
from linmix.engine.random_matrix import RandomMatrix
from linmix.engine.ztz import OffDiagonalBlocks, ZtZ
from linmix.linalg.blocks import add_at, compress
from linmix.linalg.limits import reserve


@dataclass(frozen=True)
class RowSums:
    """Weighted cross-products of Z and of c further columns W."""

    n: int
    log_weights: float
    gram: Floats  # (c + 1, c + 1): of [W 1]
    cross: Floats  # (c, q): WᵀZ
    ztz: ZtZ

    def __add__(self, other: RowSums) -> RowSums:
        if not (self.n and other.n):
            return self if self.n else other
        mine, theirs = self.ztz, other.ztz
        ztz = ZtZ(
            [first + second for first, second in zip(mine.diagonal, theirs.diagonal, strict=True)],
            {pair: _gather([blocks, theirs.off_diagonal[pair]]) for pair, blocks in mine.off_diagonal.items()},
        )
        log_weights = self.log_weights + other.log_weights
        return RowSums(self.n + other.n, log_weights, self.gram + other.gram, self.cross + other.cross, ztz)


def _gather(pieces: Sequence[OffDiagonalBlocks]) -> OffDiagonalBlocks:
    """Add up pieces, which may be unsorted and may repeat pairs of levels."""
    rows = np.concatenate([piece.rows for piece in pieces], dtype=np.intp)
    columns = np.concatenate([piece.columns for piece in pieces])
    width = int(columns.max(initial=0)) + 1
    keys, places = compress(rows * width + columns, (int(rows.max(initial=0)) + 1) * width)
    values, start = np.zeros((*pieces[0].values.shape[:3], len(keys))), 0
    for piece in pieces:
        add_at(values, places[start : start + len(piece.rows)], piece.values)
        start += len(piece.rows)
    rows = keys // width
    return OffDiagonalBlocks(rows, keys - rows * width, values)


class _OffDiagonalSum:
    """Adds up the blocks between two grouping factors, chunk by chunk.

    A level of the first factor sums its rows with one partner in place. Only its other rows are kept to be sorted, and
    where the factors are nested there are none.
    """

    def __init__(self, levels: int, widths: tuple[int, int]) -> None:
        self._partners = np.full(levels, -1)
        self._values = np.zeros((*widths, levels))
        self._others: list[OffDiagonalBlocks] = []
        self._mostly_nested = True

    def add(self, rows: Ints, columns: Ints, values: Floats) -> None:
        if self._mostly_nested:
            new = np.flatnonzero(self._partners[rows] < 0)
            self._partners[rows[new]] = columns[new]
            with_partner = self._partners[rows] == columns
            if with_partner.all():
                add_at(self._values, rows, values)
                return
            self._mostly_nested = bool(with_partner.mean() > 0.5)
            add_at(self._values, rows, values, with_partner)
            others = np.flatnonzero(~with_partner)
            rows, columns, values = rows[others], columns[others], values.take(others, 2)
        self._others.append(OffDiagonalBlocks(rows, columns, values[None]))

    def total(self) -> OffDiagonalBlocks:
        seen = np.flatnonzero(self._partners >= 0)
        with_partner = OffDiagonalBlocks(seen, self._partners[seen], self._values.take(seen, 2)[None])
        return _gather([with_partner, *self._others]) if self._others else with_partner


class _LevelSums:
    """Adds up, for each level of a factor, the products of its k columns with each other and with those of W.

    A column that W has too, such as the intercept, is summed only once.
    """

    def __init__(self, cross: Floats, W: Floats, Z: Floats) -> None:
        self._cross, self._own = cross, np.zeros((len(Z), *cross.shape[1:]))  # (c, k, m) and (k, k, m)
        # By column of W, the factor's column that has been the same in every row so far.
        self._same = dict(zip(*np.nonzero(W[:, :1] == Z[:, 0]), strict=True))

    def add(self, codes: Ints, W: Floats, Z: Floats, weighted_Z: Floats) -> None:
        self._part_with([j for j, r in self._same.items() if not np.array_equal(W[j], Z[r])])
        for r, column in enumerate(weighted_Z):
            multiplier = None if column[0] == 1 and (column == 1).all() else column
            add_at(self._own[r, r:], codes, Z[r:], multiplier)
            for j in range(len(W)):
                if j not in self._same:
                    add_at(self._cross[j, r], codes, W[j], multiplier)

    def _part_with(self, columns: list[int]) -> None:
        """Give these columns of W their own sums."""
        for j in columns:
            r = self._same.pop(j)
            self._cross[j, :r], self._cross[j, r:] = self._own[:r, r], self._own[r, r:]

    def finish(self) -> Floats:
        """Complete the products with W, and return the levels' own, (1, k, k, m)."""
        self._part_with(list(self._same))
        for r in range(1, len(self._own)):
            self._own[r, :r] = self._own[:r, r]
        return self._own[None]


def accumulate(chunks: Iterable[tuple[Rows, Floats]], layout: RandomLayout) -> RowSums:
    """The sums for W = [X, extra], from chunks of rows, each with its extra columns (e, n). `Rows.y` is not read."""
    n, log_weights, buffer, widths = 0, 0.0, np.empty((0, 0)), layout.widths
    pairs = combinations(layout.order, 2)
    between = {(f, g): _OffDiagonalSum(layout.levels[f], (widths[f], widths[g])) for f, g in pairs}
    for rows, extra in chunks:
        if not len(rows.y):
            continue
        X = rows.X
        d = len(X.dense) + len(extra) + 1
        if buffer.shape[1] < len(rows.y):
            buffer = np.ones((d, len(rows.y)))
        dense = buffer[:, : len(rows.y)]
        np.concatenate([X.dense, extra], out=dense[:-1])
        Z = RandomMatrix.of(layout, len(rows.y), rows.codes, rows.Z).columns
        if not n:
            size = d + (0 if X.wide is None else X.wide.shape[1])
            reserve(6 * size * (size + layout.size), [])
            gram, cross = np.zeros((size, size)), np.zeros((size, layout.size))
            within = [_LevelSums(layout.part(cross[: d - 1], f), dense[:-1], z) for f, z in enumerate(Z)]
        n += len(rows.y)
        weighted_Z, weighted = [rows.weigh(z) for z in Z], rows.weigh(dense)
        log_weights += 0.0 if rows.weights is None else float(np.log(rows.weights).sum())
        gram[:d, :d] += weighted @ dense.T
        for f, sums in enumerate(within):
            sums.add(rows.codes[f], dense[:-1], Z[f], weighted_Z[f])
        for (f, g), blocks in between.items():
            blocks.add(rows.codes[f], rows.codes[g], weighted_Z[f][:, None] * Z[g])
        if X.wide is not None:
            _add_wide(X.wide, rows, weighted, weighted_Z, layout, gram[d:], cross[d:])
    if not n:
        return RowSums(0, 0.0, buffer, buffer, ZtZ([], {}))
    ztz = ZtZ([sums.finish() for sums in within], {pair: blocks.total() for pair, blocks in between.items()})
    if X.coding is not None:
        gram[:d, d:] = gram[d:, :d].T
        held = len(X.dense)
        order = np.r_[:held, d:size, held:d]
        coding = sparse.block_diag([X.coding, sparse.eye_array(d - held)], format="csr")[np.argsort(order)].T
        gram, cross = coding @ (coding @ gram).T, coding @ cross
    return RowSums(n, log_weights, gram, cross[:-1], ztz)


def _add_wide(
    wide: sparse.csr_array,
    rows: Rows,
    weighted: Floats,
    weighted_Z: list[Floats],
    layout: RandomLayout,
    gram: Floats,
    cross: Floats,
) -> None:
    """Add to `gram` and `cross` the rows that belong to the sparse columns of X."""
    row = np.repeat(np.arange(wide.shape[0]), np.diff(wide.indptr))
    gram[:, : len(weighted)] += wide.T @ weighted.T
    square = (wide.T @ (wide if rows.weights is None else wide * rows.weights[:, None])).tocoo()
    gram[square.row, len(weighted) + square.col] += square.data
    for f, (codes, z) in enumerate(zip(rows.codes, weighted_Z, strict=True)):
        places = wide.indices.astype(np.intp) * layout.size + layout.spans[f].start + codes[row]
        for r, column in enumerate(z):
            np.add.at(cross.reshape(-1), places + r * layout.levels[f], wide.data * column[row])
