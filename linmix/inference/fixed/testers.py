"""What every method of testing the fixed effects offers, and the model's own tests."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from linmix.arrays import Floats
from linmix.engine.state import State
from linmix.inference.distributions import f_pvalues
from linmix.inference.fitted import Fitted
from linmix.inference.fixed.satterthwaite import Satterthwaite
from linmix.pickling import PicklesWithoutCache


class FTest(NamedTuple):
    num_df: int
    den_df: float
    F: float
    p: float


def estimates(state: State, L: Floats) -> Floats:
    """(B, c): the estimates of unit rows L (c, p), with the level that the engine took out of a large response."""
    basis, gamma = state.products.basis, state.gamma
    if not basis.constant.any():
        return gamma @ L.T
    constant = solve_triangular(basis.fixed[basis.kept], basis.constant[basis.kept])
    mean, shares = gamma @ constant / (constant @ constant), L @ constant
    # For a contrast the share is rounding, which a covariate's far origin and then the response's would magnify.
    shares *= np.abs(shares) > 1e-5 * np.linalg.norm(constant)
    return (gamma - np.outer(mean, constant)) @ L.T + np.outer(state.border.level + mean, shares)


class Tester(ABC, PicklesWithoutCache):
    """Tests of rows L (c, p) of the engine's coefficients γ. A row l of X's coefficients is `l @ basis.fixed`.

    `root` (p, p) has rootᵀ root = Var(γ) under the model, so the model gives the rows `L @ root.T` the covariance I.
    `adjusted` (p, p) is what this method puts in the place of that I.
    """

    adjusted: Floats | None = None

    def __init__(self, fit: Fitted) -> None:
        self.fit = fit
        self.root = fit.state.cov_root[0] * fit.scale**0.5

    @cached_property
    def cov(self) -> Floats:
        """(p, p): Var(γ), with σ² in it."""
        return self.root.T @ (self.root if self.adjusted is None else self.adjusted @ self.root)

    def se(self, L: Floats) -> Floats:
        """(c,): for each row."""
        rows = L @ self.root.T
        return np.sqrt(np.maximum(((rows if self.adjusted is None else rows @ self.adjusted) * rows).sum(1), 0))

    @abstractmethod
    def df(self, L: Floats) -> Floats:
        """(c,): for each row."""

    def f_test(self, L: Floats, values: Floats | None = None) -> FTest:
        """The joint test of independent rows, whose estimates are `values` (c,) off the null; by default, of Lγ = 0."""
        if not len(L):
            return FTest(0, np.nan, np.nan, np.nan)
        columns, triangle = np.linalg.qr(L.T)
        if values is None:
            values = estimates(self.fit.state, columns.T)[0]
        else:
            values = solve_triangular(triangle, values, trans="T")
        F, den_df = self._joint(columns.T, values)
        return FTest(len(L), den_df, F, float(f_pvalues(F, len(L), den_df)))

    def unscaled(self, L: Floats, test: FTest) -> float:
        """The F of `test`, which is of Lγ = 0 for orthonormal rows, before the method scaled it."""
        return test.F

    @abstractmethod
    def _joint(self, L: Floats, values: Floats) -> tuple[float, float]:
        """F and its denominator df, for orthonormal rows."""

    def _wald(self, L: Floats, values: Floats) -> tuple[float, Floats]:
        """The Wald statistic over its number of rows, and rows (c, p) of the same hypothesis with the covariance I."""
        columns, triangle = np.linalg.qr(self.root @ L.T)
        values = solve_triangular(triangle, values, trans="T")
        solved = values if self.adjusted is None else np.linalg.solve(columns.T @ self.adjusted @ columns, values)
        return float(values @ solved / len(L)), columns.T


class Exact(Tester):
    """Where σ is the only variance to estimate, or there is none."""

    @property
    def _df(self) -> float:
        return float(self.fit.state.df) if self.fit.problem.sigma is None else np.inf

    def df(self, L: Floats) -> Floats:
        return np.full(len(L), self._df)

    def _joint(self, L: Floats, values: Floats) -> tuple[float, float]:
        return self._wald(L, values)[0], self._df


class Approximate(Tester):
    """The model's covariance, with Satterthwaite's df."""

    @cached_property
    def _batch(self) -> Satterthwaite:
        return Satterthwaite(*self.fit.as_batch)

    def df(self, L: Floats) -> Floats:
        return self._batch.df(L)[0]

    def _joint(self, L: Floats, values: Floats) -> tuple[float, float]:
        F, den_df = self._batch.f_test(L, values[None])
        return float(F[0]), float(den_df[0])
