"""Large square matrices that differ from a multiple of the identity only in a small subspace, and are held as small."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from linmix.arrays import Floats


@dataclass(frozen=True, eq=False)
class CoreSpace:
    """The span of r orthonormal `rows` (r, p), outside which some p × p matrices are multiples of I.

    Such a matrix is held *condensed*, as a block-diagonal one of size r + 1: its action on the core, and last the
    multiple. Sums, products, inverses and Cholesky factors of condensed matrices are then the ordinary ones.
    Without `rows` the core is the whole space, and a condensed matrix is the matrix itself.
    """

    rows: Floats | None = None

    @classmethod
    def spanning(cls, columns: Floats) -> tuple[CoreSpace, Floats]:
        """The core that holds `columns` (p, r), and their coordinates (r + 1, r), of which the last are zero."""
        orthonormal, triangle = qr(columns, mode="economic", check_finite=False)
        return cls(orthonormal.T), np.pad(triangle, ((0, 1), (0, 0)))

    def condense(self, vectors: Floats) -> Floats:
        """(..., r + 1): the coordinates of `vectors` (..., p) in the core, and the length of what is outside it.

        These give each vector's own quadratic forms, but not its products with the others.
        """
        if self.rows is None:
            return vectors
        inside = vectors @ self.rows.T
        outside = np.sqrt(np.maximum(np.vecdot(vectors, vectors) - np.vecdot(inside, inside), 0))
        return np.concatenate([inside, outside[..., None]], axis=-1)

    def split(self, vectors: Floats) -> Floats:
        """(..., r + p): as `condense`, but with all that is outside the core, so that every product is kept."""
        if self.rows is None:
            return vectors
        inside = vectors @ self.rows.T
        return np.concatenate([inside, vectors - inside @ self.rows], axis=-1)

    def expand(self, condensed: Floats) -> Floats:
        """(..., p, c): the columns that have the `condensed` coordinates (..., r + 1, c), and lie in the core."""
        return condensed if self.rows is None else self.rows.T @ condensed[..., :-1, :]

    def times(self, vectors: Floats, matrices: Floats) -> Floats:
        """(B, c, p): `vectors` (c, p) times each of the p × p matrices, which are given condensed."""
        if self.rows is None:
            return vectors @ matrices
        multiple = matrices[:, -1:, -1:]
        product = vectors @ self.rows.T @ (matrices[:, :-1, :-1] - multiple * np.eye(len(self.rows))) @ self.rows
        product += multiple * vectors
        return product

    def fewest_rows(self, L: Floats, values: Floats | None = None) -> tuple[Floats, Floats]:
        """At most r + 1 orthonormal combinations of the orthonormal rows `L` (c, p), and of any `values` (B, c).

        The combinations that are left out are orthogonal to the core, as is then the last one. That stands for them
        all: its value has their sum of squares too.
        """
        values = np.empty((0, len(L))) if values is None else values
        if self.rows is None or len(L) <= len(self.rows) + 1:
            return L, values
        turn = qr(np.pad(L @ self.rows.T, ((0, 0), (0, 1))), mode="economic", check_finite=False)[0]
        turned = values @ turn
        turned[:, -1] = np.linalg.norm(values - turned[:, :-1] @ turn[:, :-1].T, axis=1)
        return turn.T @ L, turned


WHOLE_SPACE = CoreSpace()


def condensed_product(vectors: Floats, matrices: Floats) -> Floats:
    """`vectors` @ `matrices`, for condensed matrices and vectors from `CoreSpace.condense` or `CoreSpace.split`."""
    size = matrices.shape[-1]
    if vectors.shape[-1] == size:
        return vectors @ matrices
    return np.concatenate([vectors[..., :size] @ matrices, vectors[..., size:] * matrices[..., -1:, -1:]], axis=-1)
