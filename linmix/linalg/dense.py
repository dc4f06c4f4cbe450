"""Cholesky factors of a batch of dense matrices (B, n, n), of which only the lower triangles are read.

A member that is not positive definite turns into NaN and leaves the others alone.
LAPACK is handed transposed views, so that its upper triangle is our lower one and nothing is copied.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas, lapack

from linmix.arrays import Floats
from linmix.linalg.blocks import invert_roots
from linmix.linalg.threads import one_thread, threads_for

LARGE = 256


def _factor(matrix: Floats) -> None:
    if lapack.dpotrf(matrix.T, overwrite_a=True)[1]:
        matrix[...] = np.nan


@one_thread()
def inverse_root(matrices: Floats) -> Floats:
    """L⁻¹ for each LLᵀ. The input may be overwritten."""
    count, size, _ = matrices.shape
    if count > 4 * size and size <= 12:
        return np.ascontiguousarray(invert_roots(matrices.transpose(1, 2, 0).copy()[None])[0].transpose(2, 0, 1))
    matrices = np.ascontiguousarray(matrices)
    with threads_for(size**3):
        for matrix in matrices:
            _factor(matrix)
            lapack.dtrtri(matrix.T, overwrite_c=True)
    return matrices


def log_diagonal(matrices: Floats) -> Floats:
    return np.log(matrices.diagonal(0, 1, 2))


class SmallCholesky:
    """Holds L⁻¹, so that every use is one batched product."""

    def __init__(self, matrices: Floats) -> None:
        self._inverse = inverse_root(matrices)
        self.logdet = -2 * log_diagonal(self._inverse).sum(1)

    def forward(self, rows: Floats) -> Floats:
        """rows @ L⁻ᵀ"""
        return rows @ self._inverse.mT

    def backward(self, rows: Floats) -> Floats:
        """rows @ L⁻¹"""
        return rows @ self._inverse

    def inverse(self, whole: bool) -> Floats:
        """(LLᵀ)⁻¹; unless `whole`, only its lower triangle can be relied on."""
        return self._inverse.mT @ self._inverse


class LargeCholesky:
    """As `SmallCholesky`, but holds L itself, which is a third of the work where the inverse is not asked for."""

    @one_thread()
    def __init__(self, matrices: Floats) -> None:
        self._roots = np.ascontiguousarray(matrices)
        with threads_for(matrices.shape[1] ** 3 / 3):
            for matrix in self._roots:
                _factor(matrix)
        self.logdet = 2 * log_diagonal(self._roots).sum(1)

    @one_thread()
    def _solve(self, rows: Floats, transposed: bool) -> Floats:
        pairs = zip(self._roots, rows, strict=True)
        if not rows.size:
            return np.empty(rows.shape)
        with threads_for(rows[0].size * rows.shape[2]):
            return _stack([blas.dtrsm(1.0, root.T, row.T, trans_a=transposed).T for root, row in pairs])

    def forward(self, rows: Floats) -> Floats:
        return self._solve(rows, True)

    def backward(self, rows: Floats) -> Floats:
        return self._solve(rows, False)

    @one_thread()
    def inverse(self, whole: bool) -> Floats:
        inverses = self._roots.copy()
        with threads_for(inverses.shape[1] ** 3):
            for matrix in inverses:
                lapack.dpotri(matrix.T, overwrite_c=True)
        for start in range(0, inverses.shape[1] if whole else 0, LARGE):
            # A strip at a time, since transposing the whole at once misses the cache at every entry.
            strip = slice(start, start + LARGE)
            inverses[:, :start, strip] = inverses[:, strip, :start].mT
            inverses[:, strip, strip] += np.tril(inverses[:, strip, strip], -1).mT
        return inverses


def cholesky(matrices: Floats) -> SmallCholesky | LargeCholesky:
    """Factor each matrix. The input may be overwritten."""
    return (SmallCholesky if matrices.shape[1] <= LARGE else LargeCholesky)(matrices)


@one_thread()
def lower_gram(rows: Floats) -> Floats:
    """rowsᵀ @ rows for each of a batch, of which only the lower triangle can be relied on."""
    if rows.shape[2] <= LARGE:
        return rows.mT @ rows
    with threads_for(rows[0].size * rows.shape[2]):
        return _stack([blas.dsyrk(1.0, each.T).T for each in rows])


@one_thread()
def times_lower(rows: Floats, lower: Floats) -> Floats:
    """`rows` (B or 1, r, n) @ S, for a batch of symmetric S that are given with zeros above their diagonals."""
    if rows.shape[2] <= LARGE:
        return rows @ (lower + np.tril(lower, -1).mT)
    with threads_for(rows[0].size * rows.shape[2]):
        return _stack([blas.dsymm(1.0, each.T, rows[i % len(rows)].T).T for i, each in enumerate(lower)])


def _stack(matrices: list[Floats]) -> Floats:
    return matrices[0][None] if len(matrices) == 1 else np.stack(matrices)
