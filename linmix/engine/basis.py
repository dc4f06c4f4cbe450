"""The working columns in which a model is fitted, so that the fit is the same in any units and at any origin."""

from __future__ import annotations

from dataclasses import dataclass

from linmix.arrays import Floats, Ints, Rows
from linmix.engine.layout import RandomLayout
from linmix.engine.random_matrix import RandomMatrix


@dataclass(frozen=True)
class WorkingBasis:
    """The change from the user's columns to the working ones.

    Q = X @ fixed is orthonormal under the weights, and its coefficients γ give β = level · constant + fixed @ γ.
    The level is a large mean of the response, which is kept apart so that it costs the other coefficients no digits.
    A term's columns z become z @ random[t], so the user's effects are random[t] @ the working ones.
    """

    layout: RandomLayout
    kept: Ints  # (p,): the columns of X that the earlier ones do not explain
    fixed: Floats  # (columns of X, p), with zero rows for the other columns
    logdet: float  # of XᵀX under the weights, among the kept columns
    ones: Floats | None  # (p,): the constant column in terms of Q, if X spans it
    constant: Floats  # (columns of X,): whole numbers with X @ constant = 1, if there are such; else zeros
    random: tuple[Floats, ...]  # per term, (k, k)

    @property
    def to_params(self) -> Floats:
        """(p, p): the rows of `fixed` for the kept columns. Each is the hypothesis on γ of one coefficient."""
        return self.fixed[self.kept]

    def Z(self, rows: Rows) -> RandomMatrix:
        """The working Z on some rows."""
        columns = [change.T @ z for change, z in zip(self.random, rows.Z, strict=True)]
        return RandomMatrix.of(self.layout, len(rows.y), rows.codes, columns)
