"""Deflation of a matrix S = I − E that is near the identity, apart from a few directions that are treated exactly."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats, probe_stream
from linmix.linalg.conjugate_gradients import Operator, column_products, conjugate_gradients
from linmix.linalg.dense import inverse_root

OUTLYING = 0.5  # the size beyond which an eigenvalue of E is worth deflating
FILTER_DEGREE = 10


def outlying_eigenvectors(E: Operator, size: int, most: int) -> Floats:
    """(size, d): a rough basis of the eigenvectors of E beyond ±`OUTLYING`, or none if there are more than `most`.

    Random vectors are multiplied by a Chebyshev polynomial in E, which is small within those bounds and grows
    fast outside them. As long as every vector then yields such an eigenvalue there may be more, and more are tried.
    """
    stream, filtered = probe_stream(), np.empty((size, 0))
    while (count := min(max(4, 4 * filtered.shape[1]), most, size) - filtered.shape[1]) > 0:
        earlier = stream.standard_normal((size, count))
        latest = E(earlier) / OUTLYING
        for _ in range(FILTER_DEGREE - 1):
            earlier, latest = latest, E(latest) * (2 / OUTLYING) - earlier
        filtered = np.linalg.qr(np.hstack([filtered, latest]))[0]
        images = E(filtered)  # by the eigenvalues of E², since those of either sign would average out
        values, vectors = np.linalg.eigh(images.T @ images)
        if (outlying := values > OUTLYING**2).sum() < len(values) - 1:
            return filtered @ vectors[:, outlying]
    return np.empty((size, 0))


class Deflated:
    """S with the span of some `directions` (n, d) eliminated.

    Let W be a basis of that span with WᵀSW = I, and P = I − SWWᵀ. What remains is the matrix A that equals PS on the
    orthogonal complement of W, and the identity on its span. Then S⁻¹ = WWᵀ + PᵀA⁻¹P.

    Attributes
    ----------
    basis
        (n, d): W.
    known_logdet
        log|S| − tr(log A − A + I), provided that E has a zero trace.
    """

    def __init__(self, E: Operator, directions: Floats) -> None:
        orthonormal = directions @ inverse_root((directions.T @ directions)[None])[0].T
        images = orthonormal - E(orthonormal)
        root = inverse_root((orthonormal.T @ images)[None])[0]
        self._E, self.basis, self._images = E, orthonormal @ root.T, images @ root.T
        self._update = np.hstack([orthonormal, self._images]), np.hstack([orthonormal, -self._images]).T
        self.known_logdet = -2 * np.log(root.diagonal()).sum() + len(root) - np.vdot(self._images, self._images)

    def times(self, vectors: Floats) -> Floats:
        """A times `vectors` (n, c)."""
        product = self._update[0] @ (self._update[1] @ vectors)
        product += vectors
        product -= self._E(vectors)
        return product

    def extend(self, vectors: Floats) -> Floats:
        """Pᵀ times `vectors` (n, c)."""
        return vectors - self.basis @ (self._images.T @ vectors)

    def solve(self, sides: Floats, tolerance: float) -> Floats:
        """S⁻¹ times `sides` (n, c), with residuals that are within a `tolerance` of their lengths."""
        on_basis, allowed = self.basis.T @ sides, tolerance * np.sqrt(column_products(sides, sides))
        remainder = conjugate_gradients(self.times, sides - self._images @ on_basis, allowed).solutions
        return self.basis @ on_basis + self.extend(remainder)
