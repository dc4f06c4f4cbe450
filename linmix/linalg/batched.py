"""A matrix for each member of a batch, dense or sparse. A single matrix serves every member."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from linmix.arrays import Floats, Ints

DENSE_ENTRIES = 100_000  # up to which a matrix is kept dense
FEW_VECTORS = 6  # up to which a sparse product is quicker one at a time than on their transpose


class Matrices(Protocol):
    @property
    def T(self) -> Matrices: ...

    def add_product(self, totals: Floats, vectors: Floats, update: np.ufunc = np.add) -> None:
        """Add to `totals` (B, c, rows) the matrix times each of `vectors` (B, c, columns), or `update` them with it."""

    def dense_rows(self, rows: Ints) -> Floats:
        """(B or 1, rows, columns): some of the rows."""


@dataclass(frozen=True)
class DenseMatrices:
    values: Floats  # (B or 1, rows, columns)

    @cached_property
    def T(self) -> DenseMatrices:
        return DenseMatrices(self.values.mT)

    def add_product(self, totals: Floats, vectors: Floats, update: np.ufunc = np.add) -> None:
        stacked = vectors.reshape(len(self.values), -1, vectors.shape[2])
        update(totals, (stacked @ self.values.mT).reshape(totals.shape), out=totals)

    def dense_rows(self, rows: Ints) -> Floats:
        return self.values[:, rows]


@dataclass(frozen=True)
class SparseMatrices:
    members: Sequence[sparse.sparray]

    @cached_property
    def T(self) -> SparseMatrices:
        return SparseMatrices([matrix.T for matrix in self.members])

    def add_product(self, totals: Floats, vectors: Floats, update: np.ufunc = np.add) -> None:
        for i, matrix in enumerate(self.members):
            own = slice(None) if len(self.members) == 1 else slice(i, i + 1)
            into, given = totals[own], vectors[own]
            if given.size > FEW_VECTORS * given.shape[2]:
                update(into, sparse_times(matrix, given), out=into)
                continue
            for index in np.ndindex(given.shape[:2]):
                update(into[index], matrix @ given[index], out=into[index])

    def dense_rows(self, rows: Ints) -> Floats:
        parts = [matrix[rows].toarray() for matrix in self.members]
        return parts[0][None] if len(parts) == 1 else np.stack(parts)


def from_entries(values: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]) -> Matrices:
    """Matrices with `values` (B, entries) at the same distinct places."""
    if shape[0] * shape[1] > DENSE_ENTRIES:
        return SparseMatrices([sparse.csr_array((each, (rows, columns)), shape=shape) for each in values])
    dense = np.zeros((len(values), *shape))
    dense[:, rows, columns] = values
    return DenseMatrices(dense)


def sparse_times(matrix: sparse.sparray, vectors: Floats) -> Floats:
    """One sparse matrix times each of `vectors` (..., columns)."""
    flat = vectors.reshape(np.prod(vectors.shape[:-1]), vectors.shape[-1])
    return (matrix @ flat.T).T.reshape(*vectors.shape[:-1], matrix.shape[0])
