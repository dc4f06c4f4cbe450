"""Long batches of tiny matrices, for which NumPy's call of BLAS or LAPACK on each costs more than the arithmetic.

Such a batch keeps its shape (B, ...), but is stored with B as the fastest axis, as in Fortran's order. Elementwise
operations, sums and `einsum` then run along the batch and keep that order.
"""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats

LONG_BATCH = 64  # members
LONG_EIGEN_BATCH = 128
MOST_PRODUCTS = 2000  # multiplications in one member's matrix product, beyond which BLAS is quicker


def _runs_along_batch(array: Floats) -> bool:
    return array.strides[0] == array.itemsize and array.size > len(array) >= LONG_BATCH


def along_batch(array: Floats) -> Floats:
    """The same array, with the batch as its fastest axis if that is long."""
    return array if len(array) < LONG_BATCH or _runs_along_batch(array) else np.asfortranarray(array)


def matmul(first: Floats, second: Floats) -> Floats:
    """first @ second, which runs along the batch if either does. Both have the same number of axes."""
    if not (_runs_along_batch(first) or _runs_along_batch(second)):
        return first @ second
    if second.shape[:-2] == (1,):
        return (second[0].T @ first.transpose(1, 2, 0)).transpose(2, 0, 1)
    if first.shape[-2] * first.shape[-1] * second.shape[-1] > MOST_PRODUCTS:
        return np.ascontiguousarray(first) @ np.ascontiguousarray(second)
    return np.einsum("...ij,...jk->...ik", along_batch(first), along_batch(second))


def sum_of_squares(parts: Floats) -> Floats:
    """(B, k, k): the sum of AAᵀ over the c matrices A in `parts` (B, c, k, m)."""
    count, c, k, m = parts.shape
    if k <= m or _runs_along_batch(parts):
        return matmul(parts, parts.mT).sum(1)
    side_by_side = parts.swapaxes(1, 2).reshape(count, k, c * m)  # a copy, which is smaller than the c products
    return side_by_side @ side_by_side.mT


def eigh(matrices: Floats) -> tuple[Floats, Floats]:
    """As `np.linalg.eigh`, for symmetric (B, k, k). A long batch with k of 2 or 3 has closed forms."""
    size = matrices.shape[-1]
    if len(matrices) < LONG_EIGEN_BATCH or size not in (2, 3):
        return np.linalg.eigh(matrices)
    values, vectors = (_eigh_of_two if size == 2 else _eigh_of_three)(np.ascontiguousarray(matrices.T))
    return values.T, vectors.transpose(2, 0, 1)


def _eigh_of_two(A: Floats) -> tuple[Floats, Floats]:
    """For (2, 2, B), by Jacobi's rotation, which keeps the digits of a small eigenvalue beside a large one."""
    half, off = (A[1, 1] - A[0, 0]) / 2, A[0, 1]
    tan = off / (half + np.copysign(np.hypot(half, off) + 1e-300, half))
    cos = 1 / np.sqrt(1 + tan * tan)
    values = np.array([A[0, 0] - tan * off, A[1, 1] + tan * off])
    vectors, swap = np.array([[cos, tan * cos], [-tan * cos, cos]]), values[0] > values[1]
    return np.where(swap, values[::-1], values), np.where(swap, vectors[:, ::-1], vectors)


def _eigh_of_three(A: Floats) -> tuple[Floats, Floats]:
    """For (3, 3, B). The cubic gives the eigenvalue that is furthest from the others, and the rest is 2 × 2."""
    identity = np.eye(3)[..., None]
    S = A - identity * (A.trace() / 3)
    S[0, 0] += 1e-150  # so that a multiple of the identity has a direction too
    S /= np.sqrt(np.einsum("ijb,ijb->b", S, S) / 6)  # its characteristic polynomial is now x³ − 3x − |S|
    square = np.einsum("ijb,jkb->ikb", S, S)
    determinant = np.einsum("ijb,ijb->b", square, S) / 3
    x = np.copysign(2 * np.cos(np.arccos(np.minimum(np.abs(determinant) / 2, 1)) / 3), determinant)
    outer = square + x * S + (x * x - 3) * identity  # a multiple of vvᵀ, for the eigenvector v of x
    v = np.where(outer[0, 0] > outer[1, 1], outer[0], outer[1])
    v = np.where(np.maximum(outer[0, 0], outer[1, 1]) > outer[2, 2], v, outer[2])
    v /= np.copysign(np.sqrt((v * v).sum(0)), v[0])
    normal = v + identity[0]  # of the reflection that takes v to the first axis
    plane = identity[:, 1:] - normal[:, None] * (normal[1:] / normal[0])
    pair, turn = _eigh_of_two(np.einsum("ikb,ilb->klb", plane, np.einsum("ijb,jlb->ilb", A, plane)))
    own, others = np.einsum("ib,ib->b", v, np.einsum("ijb,jb->ib", A, v)), np.einsum("ikb,klb->ilb", plane, turn)
    values, vectors = np.concatenate([own[None], pair, own[None]]), np.concatenate([v[:, None], others, v[:, None]], 1)
    return np.where(x < 0, values[:3], values[1:]), np.where(x < 0, vectors[:, :3], vectors[:, 1:])
