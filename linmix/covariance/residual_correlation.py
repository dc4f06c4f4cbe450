"""The correlation matrix C of the residuals, which is block diagonal, in the three forms that keep its inverse sparse.

Rows are sorted by group and time, and vectors are (B, c, n). The distinct correlations come in a `table` (B, T).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from linmix.arrays import Floats, Ints
from linmix.linalg.blocks import sum_by
from linmix.linalg.dense import inverse_root, log_diagonal


class ResidualCorrelation(Protocol):
    """C = LLᵀ, for a batch. The pairs are the ordered pairs of rows at which C⁻¹ may be other than zero."""

    @property
    def logdet(self) -> Floats:
        """(B,): log|C|."""

    @property
    def precision(self) -> Floats:
        """(B, pairs): the entries of C⁻¹."""

    def times(self, vectors: Floats) -> Floats:
        """C times the vectors."""

    def solve(self, vectors: Floats) -> Floats:
        """C⁻¹ times the vectors."""

    def whiten(self, vectors: Floats) -> Floats:
        """L⁻¹ times the vectors, which makes correlated residuals independent."""

    def unwhiten(self, vectors: Floats) -> Floats:
        """L times the vectors, which gives independent ones the correlations C."""

    def pair_products(self, vectors: Floats) -> Floats:
        """(B, pairs): the entries of Σ xxᵀ, summed over the c vectors."""

    def gradient_wrt_table(self, by_precision: Floats) -> Floats:
        """(B, T): the derivatives of log|C| + Σ `by_precision` · `precision` by the table's correlations."""


@dataclass(frozen=True)
class PrecisionPattern:
    """Where C⁻¹ has entries, which stays the same from one table of correlations to the next."""

    order: Ints | slice  # the rows, sorted by group and time
    first: Ints  # (pairs,): the first row of each pair, by its place in that order
    second: Ints  # (pairs,)
    keys: list[Floats]  # per arm, the keys of its stretch of the table
    correlation: Callable[[Floats], ResidualCorrelation]  # from a table


def diagonal_pattern(n: int) -> PrecisionPattern:
    return PrecisionPattern(slice(None), np.arange(n), np.arange(n), [], partial(NoCorrelation, n))


class NoCorrelation:
    """C = I."""

    def __init__(self, n: int, table: Floats) -> None:
        self._table, self.logdet, self.precision = table, np.zeros(len(table)), np.ones((1, n))

    def times(self, vectors: Floats) -> Floats:
        return vectors

    solve = whiten = unwhiten = times

    def pair_products(self, vectors: Floats) -> Floats:
        return np.einsum("bcn,bcn->bn", vectors, vectors)

    def gradient_wrt_table(self, by_precision: Floats) -> Floats:
        return self._table


class MarkovCorrelation:
    """Each row depends on the earlier ones only through the one before, as under AR(1), so that C⁻¹ is tridiagonal.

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
        self._rho = np.zeros((len(table), 1, n))  # each row's correlation with the row before
        self._rho[:, 0, later] = table[:, places]

    @cached_property
    def _innovation_precision(self) -> Floats:
        """(B, 1, n): one over a row's variance given the row before."""
        return 1 / ((1 - self._rho) * (1 + self._rho))

    @property
    def logdet(self) -> Floats:
        return -np.log(self._innovation_precision).sum((1, 2))

    @cached_property
    def precision(self) -> Floats:
        own = self._innovation_precision[:, 0]
        diagonal, beside = own.copy(), -(self._rho[:, 0] * own)[:, self._later]
        diagonal[:, :-1] += own[:, 1:] - 1
        return np.hstack([diagonal, beside, beside])

    def _innovations(self, vectors: Floats) -> Floats:
        """Each row less its prediction from the row before."""
        innovations = vectors + np.zeros_like(self._rho)
        innovations[..., 1:] -= self._rho[..., 1:] * vectors[..., :-1]
        return innovations

    def _recur(self, vectors: Floats, backward: bool = False) -> Floats:
        """Undo `_innovations`, or its transpose. The batch is laid end to end, as one band matrix."""
        count, _, n = self._rho.shape
        band = np.ones((count * n, 2))
        band[:-1, 1] = -self._rho.ravel()[1:]
        sides = np.broadcast_to(vectors, (count, *vectors.shape[1:])).swapaxes(0, 1).reshape(-1, count * n)
        solved, _ = lapack.dtbtrs(band.T, sides.T, uplo="L", trans="T" if backward else "N", diag="U")
        return np.reshape(solved.T, (-1, count, n)).swapaxes(0, 1)

    def times(self, vectors: Floats) -> Floats:
        return self._recur(vectors) + self._recur(vectors, backward=True) - vectors

    def solve(self, vectors: Floats) -> Floats:
        solved = self._innovations(vectors)
        solved *= self._innovation_precision
        solved[..., :-1] -= self._rho[..., 1:] * solved[..., 1:]
        return solved

    def whiten(self, vectors: Floats) -> Floats:
        return self._innovations(vectors) * np.sqrt(self._innovation_precision)

    def unwhiten(self, vectors: Floats) -> Floats:
        return self._recur(vectors / np.sqrt(self._innovation_precision))

    def pair_products(self, vectors: Floats) -> Floats:
        beside = np.einsum("bcn,bcn->bn", vectors[..., 1:], vectors[..., :-1]).take(self._later - 1, 1)
        return np.hstack([np.einsum("bcn,bcn->bn", vectors, vectors), beside, beside])

    def gradient_wrt_table(self, by_precision: Floats) -> Floats:
        later, n = self._later, self._rho.shape[2]
        rho, own = self._rho[:, 0].take(later, 1), self._innovation_precision[:, 0].take(later, 1)
        diagonal = by_precision.take(later, 1) + by_precision.take(later - 1, 1)
        beside = by_precision[:, n : n + len(later)] + by_precision[:, n + len(later) :]
        by_rho = own * (own * (2 * rho * diagonal - (1 + rho * rho) * beside) - 2 * rho)
        return sum_by(by_rho, self._places, self._size)


@dataclass(frozen=True)
class GroupsOfOneSize:
    """The groups of s rows. Those with the same times stand together, and share a block of C."""

    rows: slice
    counts: Ints  # (distinct blocks,): how many groups have each
    places: Ints  # (distinct blocks, s, s): where the table has each entry of the block

    def split(self, vectors: Floats) -> Floats:
        """(B, groups, c, s): a view of these groups' rows."""
        return (
            vectors[..., self.rows].reshape(*vectors.shape[:2], self.counts.sum(), self.places.shape[1]).swapaxes(1, 2)
        )


class BlockCorrelation:
    """A dense block for each group. The pairs are all those within each group, row by row."""

    def __init__(self, sizes: Sequence[GroupsOfOneSize], table: Floats) -> None:
        self._sizes, self._table = sizes, table

    def _blocks(self) -> Iterator[Floats]:
        """Per size of group, (B, distinct blocks, s, s)."""
        return (self._table.take(groups.places, 1) for groups in self._sizes)

    @cached_property
    def _inverse_roots(self) -> list[Floats]:
        return [inverse_root(each.reshape(-1, *each.shape[2:])).reshape(each.shape) for each in self._blocks()]

    @cached_property
    def _inverses(self) -> list[Floats]:
        return [root.mT @ root for root in self._inverse_roots]

    @property
    def logdet(self) -> Floats:
        logdet = np.zeros(len(self._table))
        for groups, root in zip(self._sizes, self._inverse_roots, strict=True):
            logdet -= 2 * log_diagonal(root.reshape(-1, *root.shape[2:])).sum(1).reshape(len(root), -1) @ groups.counts
        return logdet

    @cached_property
    def precision(self) -> Floats:
        pairs = zip(self._sizes, self._inverses, strict=True)
        return np.hstack([each.repeat(groups.counts, 1).reshape(len(each), -1) for groups, each in pairs])

    def _apply(self, blocks: Iterator[Floats], vectors: Floats) -> Floats:
        result = np.empty((max(len(self._table), len(vectors)), *vectors.shape[1:]))
        for groups, each in zip(self._sizes, blocks, strict=True):
            given, wanted = groups.split(vectors), groups.split(result)
            if len(groups.counts) > 1:
                np.matmul(given, each.repeat(groups.counts, 1).mT, out=wanted)
            else:  # one long product for each vector, in place of a small one for each group
                np.matmul(given.swapaxes(1, 2), each.mT, out=wanted.swapaxes(1, 2))
        return result

    def times(self, vectors: Floats) -> Floats:
        return self._apply(self._blocks(), vectors)

    def solve(self, vectors: Floats) -> Floats:
        return self._apply(iter(self._inverses), vectors)

    def whiten(self, vectors: Floats) -> Floats:
        return self._apply(iter(self._inverse_roots), vectors)

    def unwhiten(self, vectors: Floats) -> Floats:
        return self._apply((np.asarray(np.linalg.cholesky(each), np.float64) for each in self._blocks()), vectors)

    def pair_products(self, vectors: Floats) -> Floats:
        parts = (groups.split(vectors) for groups in self._sizes)
        return np.hstack([(part.mT @ part).reshape(len(part), -1) for part in parts])

    def gradient_wrt_table(self, by_precision: Floats) -> Floats:
        gradient, start = np.zeros(self._table.shape), 0
        for groups, inverse in zip(self._sizes, self._inverses, strict=True):
            counts, size = groups.counts, inverse.shape[2]
            part = by_precision[:, start : start + counts.sum() * size * size].reshape(len(gradient), -1, size, size)
            start += part[0].size
            by_block = np.add.reduceat(part, counts.cumsum() - counts, 1)
            blocks = counts[:, None, None] * inverse - inverse @ by_block @ inverse
            gradient += sum_by(blocks.reshape(len(gradient), -1), groups.places.ravel(), self._table.shape[1])
        return gradient
