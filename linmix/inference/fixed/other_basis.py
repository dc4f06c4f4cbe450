"""The tests of one fit, made by a method of another that has the same X under other weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from linmix.arrays import Floats
from linmix.exceptions import InputError
from linmix.fitting.fit import Fit
from linmix.inference.fixed.testers import Method


@dataclass(frozen=True)
class InOtherBasis:
    """A `Method`. A row L over this fit's γ is `L @ change` over the γ that `method` knows."""

    method: Method
    change: Floats  # (p, p)

    @classmethod
    def of(cls, method: Method, fit: Fit, other: Fit) -> InOtherBasis:
        if other.names != fit.names:
            raise InputError("Some rows carry so little information that a robust test is not determined.")
        return cls(method, np.asarray(np.linalg.solve(fit.basis.to_params, other.basis.to_params), np.float64))

    def describe(self, L: Floats) -> str:
        return self.method.describe(L @ self.change)

    def cov(self, L: Floats) -> Floats:
        return self.method.cov(L @ self.change)

    def t_test(self, L: Floats) -> tuple[Floats, Floats]:
        return self.method.t_test(L @ self.change)

    def f_test(self, L: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        columns, triangle = np.linalg.qr((L @ self.change).T)
        return self.method.f_test(columns.T, np.linalg.solve(triangle.T, values.T).T)
