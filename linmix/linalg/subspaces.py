"""Orthonormal bases for what some vectors add to a span, and for the singular vectors of a batch of matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import lapack, solve_triangular

from linmix.arrays import Flags, Floats, Ints
from linmix.linalg.dense import LARGE, lower_gram

LAPACK_BLOCK = 64  # the workspace for each row or column with which LAPACK can work in blocks
MIN_EIGENVALUE_RATIO = 1e-5  # above which the eigenvectors of AAᵀ have all the digits that are needed
CLEAR, NEGLIGIBLE = 1e-3, 1e-9  # relative lengths; between them, cross-products cannot settle a rank


def split_space(space: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """Orthonormal rows for the projection of `vectors` (k, p) on the orthonormal rows `space`, and for the rest of it.

    The vectors are scaled so that a length below one is rounding.
    """
    if not (len(space) and len(vectors)):
        return space[:0], space
    if len(vectors) > 0.75 * space.shape[1] > LARGE and (rest := _orthogonal_part(space, vectors)) is not None:
        return split_space(space, rest / CLEAR)[::-1]
    workspace = LAPACK_BLOCK * (max(space.shape[1], len(vectors)) + LAPACK_BLOCK + 1)
    reflectors, _, factors, *_ = lapack.dgeqp3((vectors @ space.T).T, workspace, overwrite_a=True)
    rank = np.count_nonzero(np.abs(reflectors.diagonal()) > 1)
    if rank in (0, len(space)):
        return space[:rank], space[rank:]
    rotated = lapack.dormqr("R", "N", reflectors[:, :rank], factors[:rank], space.T, workspace)[0].T
    return rotated[:rank], rotated[rank:]


def _orthogonal_part(space: Floats, vectors: Floats) -> Floats | None:
    """Orthonormal rows for the part of `space` that is orthogonal to `vectors`, or None if its size is in any doubt.

    Where little is left, a pivoted Cholesky factor of the vectors' cross-products is several times as quick as a QR.
    """
    gram = lower_gram(vectors[None])[0]
    floor = max(CLEAR**2 * gram.diagonal().max(), CLEAR**-2)
    root, order, rank, _ = lapack.dpstrf(gram.T, tol=floor, overwrite_a=True)
    if 2 * rank <= len(gram):
        return None
    null = np.empty((len(gram), len(gram) - rank))
    null[order[:rank] - 1] = -solve_triangular(root[:rank, :rank], root[:rank, rank:], check_finite=False)
    null[order[rank:] - 1] = np.eye(len(gram) - rank)
    null = np.linalg.qr(null).Q.T
    turn, sines, _ = np.linalg.svd(null - null @ space.T @ space, full_matrices=False)
    is_clear = ((sines > CLEAR) | (sines < NEGLIGIBLE)).all() and (np.linalg.norm(vectors @ null.T, axis=1) < 1).all()
    return turn[:, sines < NEGLIGIBLE].T @ null if is_clear else None


def complements(space: Floats, sets: Flags, vectors_of: Callable[[Ints], Floats]) -> Iterator[Floats]:
    """For each row of `sets` (sets, items), orthonormal rows for the part of `space` that its items do not span.

    What all the sets have in common is taken out once, and then each half of them is treated in the same way. So
    leaving out each of p columns in turn costs a few QR decompositions of them all, and not p.
    """
    if not (len(sets) and len(space)):
        yield from [space] * len(sets)
        return
    common = sets.all(0)
    space = split_space(space, vectors_of(np.flatnonzero(common)))[1]
    if len(sets) == 1:
        yield space
        return
    sets, half = sets & ~common, len(sets) // 2
    yield from complements(space, sets[:half], vectors_of)
    yield from complements(space, sets[half:], vectors_of)


def left_singular(matrices: Floats) -> tuple[Floats, Floats]:
    """The left singular vectors (B, c, c) and the singular values (B, c), in any order, of `matrices` (B, c, p).

    The eigenvectors of AAᵀ take a third of the time of an SVD, but lose twice the digits if A is ill-conditioned.
    """
    squares, vectors = np.linalg.eigh(matrices @ matrices.mT)
    values = np.sqrt(np.abs(squares))
    if (unsafe := ~(squares[:, 0] > MIN_EIGENVALUE_RATIO * squares[:, -1])).any():
        vectors[unsafe], values[unsafe], _ = np.linalg.svd(matrices[unsafe], full_matrices=False)
    return vectors, values
