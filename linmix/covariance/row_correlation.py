"""The correlation matrix C of the rows, which is block diagonal, in the three forms that keep its inverse sparse.

Rows are sorted by group and time. Correlations come from a `table` (B, T), and vectors are (B, c, n).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from linmix.arrays import Floats, Ints
from linmix.linalg.dense import inverse_root, log_diagonal


def totals(values: Floats, places: Ints, size: int) -> Floats:
    """(B, size): the sums of `values` (B, n) by their `places`."""
    spread = places if len(values) == 1 else (places + size * np.arange(len(values))[:, None]).ravel()
    return np.bincount(spread, values.ravel(), size * len(values)).reshape(-1, size).astype(np.float64, copy=False)


class Coupling(ABC):
    """C = LLᵀ, for a batch. The pairs are the ordered pairs of rows at which C⁻¹ may be other than zero."""

    @property
    @abstractmethod
    def logdet(self) -> Floats:
        """(B,)"""

    @property
    @abstractmethod
    def entries(self) -> Floats:
        """(B, pairs): C⁻¹."""

    @abstractmethod
    def times(self, vectors: Floats) -> Floats:
        """C x"""

    @abstractmethod
    def solve(self, vectors: Floats) -> Floats:
        """C⁻¹x"""

    @abstractmethod
    def whiten(self, vectors: Floats) -> Floats:
        """L⁻¹x"""

    @abstractmethod
    def colour(self, vectors: Floats) -> Floats:
        """L x"""

    @abstractmethod
    def outer(self, vectors: Floats) -> Floats:
        """(B, pairs): Σ xxᵀ over the c vectors."""

    @abstractmethod
    def table_slopes(self, slopes: Floats) -> Floats:
        """(B, T): the derivatives of log|C| + Σ `slopes` · `entries`."""


class Independent(Coupling):
    """C = I."""

    def __init__(self, n: int, table: Floats) -> None:
        self._n, self._table = n, table

    @property
    def logdet(self) -> Floats:
        return np.zeros(len(self._table))

    @property
    def entries(self) -> Floats:
        return np.ones((1, self._n))

    def times(self, vectors: Floats) -> Floats:
        return vectors

    solve = whiten = colour = times

    def outer(self, vectors: Floats) -> Floats:
        return np.einsum("bcn,bcn->bn", vectors, vectors)

    def table_slopes(self, slopes: Floats) -> Floats:
        return self._table


class Chain(Coupling):
    """Each row depends on the earlier ones only through the one before, so that C⁻¹ is tridiagonal.

    The pairs are each row with itself, the `later` rows with those before them, and the reverse.

    Parameters
    ----------
    later
        The rows that are not the first of their group.
    places
        For each of those, where the table has its correlation with the row before.
    """

    def __init__(self, n: int, later: Ints, places: Ints, table: Floats) -> None:
        self._later, self._places, self._size = later, places, table.shape[1]
        self._links = np.zeros((len(table), 1, n))
        self._links[:, 0, later] = table[:, places]

    @cached_property
    def _gain(self) -> Floats:
        """(B, 1, n): one over a row's variance given the row before."""
        return 1 / ((1 - self._links) * (1 + self._links))

    @property
    def logdet(self) -> Floats:
        return -np.log(self._gain).sum((1, 2))

    @cached_property
    def entries(self) -> Floats:
        diagonal, beside = self._gain[:, 0].copy(), -(self._links * self._gain)[:, 0, self._later]
        diagonal[:, :-1] += self._gain[:, 0, 1:] - 1
        return np.hstack([diagonal, beside, beside])

    def _innovations(self, vectors: Floats) -> Floats:
        found = vectors + np.zeros_like(self._links)
        found[..., 1:] -= self._links[..., 1:] * vectors[..., :-1]
        return found

    def _recur(self, vectors: Floats, backward: bool = False) -> Floats:
        """Undo `_innovations`, or its transpose. The batch is laid end to end, as one band matrix."""
        count, _, n = self._links.shape
        band = np.ones((count * n, 2))
        band[:-1, 1] = -self._links.ravel()[1:]
        sides = np.broadcast_to(vectors, (count, *vectors.shape[1:])).swapaxes(0, 1).reshape(-1, count * n)
        solved, _ = lapack.dtbtrs(band.T, sides.T, uplo="L", trans="T" if backward else "N", diag="U")
        return np.reshape(solved.T, (-1, count, n)).swapaxes(0, 1)

    def times(self, vectors: Floats) -> Floats:
        return self._recur(vectors) + self._recur(vectors, backward=True) - vectors

    def solve(self, vectors: Floats) -> Floats:
        found = self._innovations(vectors)
        found *= self._gain
        found[..., :-1] -= self._links[..., 1:] * found[..., 1:]
        return found

    def whiten(self, vectors: Floats) -> Floats:
        return self._innovations(vectors) * np.sqrt(self._gain)

    def colour(self, vectors: Floats) -> Floats:
        return self._recur(vectors / np.sqrt(self._gain))

    def outer(self, vectors: Floats) -> Floats:
        beside = np.einsum("bcn,bcn->bn", vectors[..., 1:], vectors[..., :-1]).take(self._later - 1, 1)
        return np.hstack([np.einsum("bcn,bcn->bn", vectors, vectors), beside, beside])

    def table_slopes(self, slopes: Floats) -> Floats:
        later, n = self._later, self._links.shape[2]
        link, gain = self._links[:, 0].take(later, 1), self._gain[:, 0].take(later, 1)
        both = slopes.take(later, 1) + slopes.take(later - 1, 1)
        beside = slopes[:, n : n + len(later)] + slopes[:, n + len(later) :]
        found = gain * (gain * (2 * link * both - (1 + link * link) * beside) - 2 * link)
        return totals(found, self._places, self._size)


@dataclass(frozen=True)
class Bucket:
    """The groups of s rows. Those with the same pattern of times stand together, and share a block of C."""

    rows: slice
    counts: Ints  # (patterns,): how many groups have each
    places: Ints  # (patterns, s, s): where the table has each entry of the block

    def split(self, vectors: Floats) -> Floats:
        """(B, groups, c, s)"""
        return vectors[..., self.rows].reshape(*vectors.shape[:2], -1, self.places.shape[1]).swapaxes(1, 2)


class Blocks(Coupling):
    """Dense blocks. The pairs are those within each group, row by row."""

    def __init__(self, buckets: Sequence[Bucket], table: Floats) -> None:
        self._buckets, self._table = buckets, table

    def _blocks(self) -> Iterator[Floats]:
        """Per bucket, (B, patterns, s, s)."""
        return (self._table.take(bucket.places, 1) for bucket in self._buckets)

    @cached_property
    def _roots(self) -> list[Floats]:
        return [inverse_root(each.reshape(-1, *each.shape[2:])).reshape(each.shape) for each in self._blocks()]

    @cached_property
    def _inverses(self) -> list[Floats]:
        return [root.mT @ root for root in self._roots]

    @property
    def logdet(self) -> Floats:
        found = np.zeros(len(self._table))
        for bucket, root in zip(self._buckets, self._roots, strict=True):
            found -= 2 * log_diagonal(root.reshape(-1, *root.shape[2:])).sum(1).reshape(len(root), -1) @ bucket.counts
        return found

    @cached_property
    def entries(self) -> Floats:
        pairs = zip(self._buckets, self._inverses, strict=True)
        return np.hstack([each.repeat(bucket.counts, 1).reshape(len(each), -1) for bucket, each in pairs])

    def _apply(self, blocks: Iterator[Floats], vectors: Floats) -> Floats:
        found = np.empty((max(len(self._table), len(vectors)), *vectors.shape[1:]))
        for bucket, each in zip(self._buckets, blocks, strict=True):
            given, wanted = bucket.split(vectors), bucket.split(found)
            if len(bucket.counts) > 1:
                np.matmul(given, each.repeat(bucket.counts, 1).mT, out=wanted)
            else:  # one long product for each vector, in place of a small one for each group
                np.matmul(given.swapaxes(1, 2), each.mT, out=wanted.swapaxes(1, 2))
        return found

    def times(self, vectors: Floats) -> Floats:
        return self._apply(self._blocks(), vectors)

    def solve(self, vectors: Floats) -> Floats:
        return self._apply(iter(self._inverses), vectors)

    def whiten(self, vectors: Floats) -> Floats:
        return self._apply(iter(self._roots), vectors)

    def colour(self, vectors: Floats) -> Floats:
        return self._apply((np.asarray(np.linalg.cholesky(each), np.float64) for each in self._blocks()), vectors)

    def outer(self, vectors: Floats) -> Floats:
        parts = (bucket.split(vectors) for bucket in self._buckets)
        return np.hstack([(part.mT @ part).reshape(len(part), -1) for part in parts])

    def table_slopes(self, slopes: Floats) -> Floats:
        found, start = np.zeros(self._table.shape), 0
        for bucket, inverse in zip(self._buckets, self._inverses, strict=True):
            counts, size = bucket.counts, inverse.shape[2]
            part = slopes[:, start : start + counts.sum() * size * size].reshape(len(slopes), -1, size, size)
            start += part[0].size
            by_pattern = np.add.reduceat(part, counts.cumsum() - counts, 1)
            blocks = counts[:, None, None] * inverse - inverse @ by_pattern @ inverse
            found += totals(blocks.reshape(len(found), -1), bucket.places.ravel(), self._table.shape[1])
        return found


@dataclass(frozen=True)
class Pattern:
    """What stays the same from one table of correlations to the next."""

    order: Ints | slice  # the rows, sorted
    first: Ints  # (pairs,)
    second: Ints  # (pairs,)
    keys: list[Floats]  # per family, the keys of its stretch of the table
    coupling: Callable[[Floats], Coupling]
