"""An orthonormal basis for some columns, found from their cross-products and as accurate as a QR of the rows."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Flags, Floats
from linmix.linalg.dense import inverse_root

# A column whose orthogonalisation magnifies rounding by more than this is computed again on the rows.
MAGNIFICATION = 1e4
ROUNDING = 2e-15


class GramSchmidt:
    """Gram-Schmidt in the columns' own order, repeated on the rows for those that cross-products cannot resolve.

    The working columns are columns @ mix, which differ from the given ones only where `redone`.
    A column that the earlier ones explain is not `independent`. Once settled, both working columns @ root and
    given columns @ basis are orthonormal, or zero where not independent. All three matrices are upper triangular.

    Parameters
    ----------
    gram
        (c, c): the cross-products of the given columns.
    spread
        (c,): the norm of each column about its mean, or zero to keep a column unless only rounding is left of it.
    """

    def __init__(self, gram: Floats, spread: Floats) -> None:
        self._given = gram
        self._norms = np.sqrt(gram.diagonal())
        # R drops what is below 1e-7 of the column's norm. The second bound spares a timestamp or a year.
        self._floor = np.minimum(1e-7 * self._norms, 1e-5 * spread)
        self.independent: Flags = self._norms > 0
        self._restart()

    def _restart(self) -> None:
        self.mix = np.eye(len(self._norms))
        self.redone: Flags = np.zeros(len(self._norms), dtype=bool)

    def settle(self, gram: Floats) -> bool:
        """Take the cross-products of the working columns. If they will not do, change `mix` and return False."""
        if self.redone.any():
            left = np.sqrt(gram.diagonal())
            explained = self.independent & (left <= np.maximum(self._floor, ROUNDING * self._norms @ np.abs(self.mix)))
            if explained.any():
                self.independent = self.independent & ~explained
                self._restart()
                gram = self._given
        # The ridge carries the factorisation past a column that the earlier ones explain.
        for ridge in (0.0, 1e-14 * len(gram)):
            imprecise = self._orthogonalise(gram, ridge)
            if not imprecise.any():
                return True
        self.mix[:, imprecise] = self.mix @ self.root[:, imprecise] / self.root.diagonal()[imprecise]
        self.redone = self.redone | imprecise
        return False

    def _orthogonalise(self, gram: Floats, ridge: float) -> Flags:
        scale = self.independent / np.sqrt(np.where(self.independent, gram.diagonal(), 1))
        scaled = gram * scale * scale[:, None]
        scaled.flat[:: len(gram) + 1] = 1 + ridge
        inverse = inverse_root(scaled[None])[0]
        self.root = (inverse * scale).T
        self.basis = self.mix @ self.root if self.redone.any() else self.root
        return ~((inverse * inverse).sum(1) <= MAGNIFICATION)
