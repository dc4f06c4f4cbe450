"""Satterthwaite's degrees of freedom, for a batch of fits of one model. See docs/methods/satterthwaite.md."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.engine.criterion import Criterion
from linmix.engine.state import State
from linmix.inference.sensitivity import satterthwaite_df, sensitivity


def _root(state: State) -> list[Floats]:
    """Of Var(γ), whose own differences would lose twice the digits when σ is tiny."""
    return [state.cov_root * np.sqrt(state.scale)[:, None, None]]


class Satterthwaite:
    """Tests of rows L (c, p) of the engine's coefficients γ, at the optima `phi` (B, P) whose `state` is given."""

    def __init__(self, criterion: Criterion, phi: Floats, members: Ints, state: State) -> None:
        found = sensitivity(criterion, phi, members, state, _root)
        (self._root,) = _root(state)
        self._changes, self._df = found.changes[0], found.df

    def variances(self, L: Floats) -> Floats:
        """(B, c): of the estimates Lγ."""
        return np.square(L @ self._root.mT).sum(-1)

    def df(self, L: Floats) -> Floats:
        """(B, c): for each row of L, which may have a batch axis."""
        rows = L @ self._root.mT
        changes = 2 * np.vecdot(L[..., None, :, :] @ self._changes.mT, rows[:, None])
        return satterthwaite_df(np.vecdot(rows, rows), np.square(changes).sum(1), self._df)

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats]:
        """F and its denominator df, (B,) each, for orthonormal rows L estimated at `values` (B, c) off the null."""
        vectors, sds, _ = np.linalg.svd(L @ self._root.mT, full_matrices=False)
        t = (values[:, None] @ vectors)[:, 0] / sds
        return (t * t).mean(1), _joint_df(self.df(vectors.mT @ L))


def _joint_df(df: Floats) -> Floats:
    """The df of the F that has the same mean as the mean square of independent t statistics with `df` (B, c)."""
    with np.errstate(divide="ignore"):
        matched = 2 + 1 / (1 / np.maximum(df - 2, 0)).mean(1)
    # With 2 df or fewer there is no mean to match. This goes on continuously, and is exact when all df are equal.
    return np.minimum(matched, df.mean(1))
