"""A fit's REML or ML criterion with one parameter held, minimised by brute force on dense matrices."""

from itertools import combinations

import numpy as np
from scipy import linalg, optimize

from linmix.inference.estimates.components import components


class DenseProfile:
    """For `us` and `diag` terms of up to three columns, in the user's own SDs, correlations and coefficients."""

    def __init__(self, res, starts=3):
        fit = res._fit
        rows, self.recipe, self.sigma = fit.design.rows, fit.recipe, fit.problem.sigma
        self.X, self.y, self.Z = rows.X.toarray()[:, fit.basis.kept], rows.y, rows.Z
        self.noise = np.diag(np.ones(len(rows.y)) if rows.weights is None else 1 / rows.weights)
        self.same = [rows.codes[term.factor][:, None] == rows.codes[term.factor] for term in self.recipe.random]
        self.reml = fit.reml
        self.rows, self.starts = components(self.recipe), starts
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
