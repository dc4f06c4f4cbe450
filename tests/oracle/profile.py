"""A fit's REML or ML criterion with one parameter held, minimised by brute force on dense matrices."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from tests.oracle.fit import DenseFit
from tests.oracle.matrices import levels_of


class Component(NamedTuple):
    """A row of `varcorr`: the covariance of columns i and j of a random term, or with `term` −1 the residual's."""

    term: int
    i: int
    j: int


class DenseProfile:
    """For `us` and `diag` terms of up to three columns, in the user's own SDs, correlations and coefficients."""

    def __init__(self, res, data, starts=3, **options):
        model = DenseFit(res, data, **options)
        self.X, self.y, self.noise, self.reml = model.X, model.y, np.diag(1 / model.weights), model.restricted
        self.sigma, self.starts = options.get("sigma"), starts
        self.Z, self.same, self.rows = [term.columns(data).T for term in model.terms], [], []
        for t, term in enumerate(model.terms):
            levels, columns = levels_of(data, term.group).to_numpy(), range(len(term.names))
            self.same.append(levels[:, None] == levels)
            self.rows += [Component(t, i, i) for i in columns]
            self.rows += [Component(t, i, j) for i, j in combinations(columns, 2) if term.structure != "diag"]
        self.rows.append(Component(-1, 0, 0))
        self.estimates = res.varcorr.sdcor.fillna(0).to_numpy()
        self.is_sd = np.array([row.i == row.j for row in self.rows])
        spread = [np.sqrt(np.mean(self.Z[t][i] ** 2)) if t >= 0 else 1 for t, i, _ in self.rows]
        self.units = np.where(self.is_sd, self.estimates + 0.3 * res.sigma / np.array(spread), 1)

    def deviance(self, x, held=None, first=None):
        """x holds SDs over their units, and angles. The correlation `first` of a term is the sine of its own angle.

        `held` is a coefficient's place and value. It leaves the residual sum of squares, but not REML's determinant.
        """
        values = dict(zip(self.rows, x * self.units, strict=True))
        V = self.noise * (self.sigma or values[self.rows[-1]]) ** 2
        for t, (z, same) in enumerate(zip(self.Z, self.same, strict=True)):
            order = sorted(range(len(z)), key=lambda i: not (first and first.term == t and i in first[1:]))
            root = np.eye(len(z))
            for a, b in combinations(range(len(z)), 2):
                angle = values.get((t, *sorted((order[a], order[b]))), 0)
                root[b, a], root[b, b] = root[b, b] * np.sin(angle), root[b, b] * np.cos(angle)
            scaled = root.T @ (z[order] * np.abs([[values[t, i, i]] for i in order]))
            V = V + scaled.T @ scaled * same
        L, failed = linalg.lapack.dpotrf(V, lower=True)
        if failed:
            return 1e10
        white = linalg.solve_triangular(L, np.c_[self.X, self.y], lower=True, check_finite=False)
        X, y = white[:, :-1], white[:, -1]
        logdet = 2 * np.log(L.diagonal()).sum() + self.reml * np.linalg.slogdet(X.T @ X)[1]
        df = len(y) - self.reml * X.shape[1]
        if held:
            X, y = np.delete(X, held[0], 1), y - held[1] * X[:, held[0]]
        return logdet + np.linalg.qr(np.c_[X, y], "r")[-1, -1] ** 2 + df * np.log(2 * np.pi)

    def _minimum(self, held=None, row=None, value=None):
        free, first = np.ones(len(self.rows), dtype=bool), None
        x = np.where(self.is_sd, self.estimates / self.units, np.arcsin(0.9 * self.estimates.clip(-1, 1)))
        if row is not None:
            free[row] = False
            x[row], first = (value / self.units[row], None) if self.is_sd[row] else (np.arcsin(value), self.rows[row])

        def objective(values):
            x[free] = values
            return self.deviance(x, held, first)

        if not free.any():
            return objective([])
        rng, near = np.random.default_rng(0), x[free] + 0.05
        far = (np.where(self.is_sd, rng.lognormal(1, 2, len(x)), rng.normal(size=len(x)))[free] for _ in range(99))
        noisy = np.r_[np.full(len(x) - 1, 0.003), 2][free]  # next to no random effects, and a large σ
        starts = [
            near,
            *[noisy][: self.starts - 1],
            *(start for start, _ in zip(far, range(self.starts - 2), strict=False)),
        ]
        return min(optimize.minimize(objective, start, method="BFGS", tol=1e-4).fun for start in starts)

    def minimum(self):
        return self._minimum()

    def at_coefficient(self, j, value):
        return self._minimum((j, value))

    def at_component(self, row, value):
        return self._minimum(None, row, value)
