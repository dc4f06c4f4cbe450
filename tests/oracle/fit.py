"""The dense model at a fit's estimates, with the derivatives that tests of its fixed effects need."""

from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.linalg import block_diag, fractional_matrix_power

from tests.oracle.algebra import Dense
from tests.oracle.covariances import ResidualCovariance, term_covariance, term_estimates
from tests.oracle.matrices import Matrices


class DenseFit(Dense):
    """For `res = linmix.fit(formula, data, **options)`, on data of which it used every row.

    `theta` holds the estimated variance parameters, those of each random term and then the residuals', and `labels`
    their names. For least squares σ² is RSS/(n − p), as in its tests, and `restricted` is true whatever `reml` says.
    """

    def __init__(self, res, data, *, weights=None, reml=True, residual=None, variance=None, cov=None, sigma=None):
        self.matrices, self.names = Matrices(res.formula, data, cov), list(res.params.index)
        self.terms, self.effects, self.offset = self.matrices.terms, self.matrices.effects, self.matrices.offset(data)
        weights = data[weights] if isinstance(weights, str) else weights
        if not isinstance(residual, str | None):
            residual = np.asarray(residual.loc[data.index, data.index] if hasattr(residual, "loc") else residual)
            weights = 1 / residual.diagonal()
        self.weights = np.ones(len(data)) if weights is None else np.asarray(weights)
        has_residual = residual is not None
        self.least_squares = not (self.terms or has_residual or variance or sigma)
        self.restricted, self._has_residual_structure = reml or self.least_squares, has_residual

        X, every_column = self.fixed_matrix(data), self.matrices.fixed(data)
        assert not every_column.size or np.linalg.matrix_rank(every_column) == X.shape[1], "a column of X is lost"

        self._has_residual_params, self._sigma = bool(has_residual or variance), sigma
        parts, self._known = self._read(res)
        self._cuts, self._residual_names = np.cumsum([len(part) for part in parts[:-1]], dtype=int), list(parts[-1])
        self.labels, self.theta = [name for part in parts for name in part], self.estimates_of(res)
        self._residual_cov = ResidualCovariance(data, self.weights, residual, variance, sigma is not None)
        super().__init__(X, self.matrices.y, self.matrices.Z(data), *self._covariances(self.theta))

    def _read(self, res):
        """The estimates by name, a dict for each random term and one for the residuals; and any SD that is known."""
        varcorr = res.varcorr.itertuples()
        sd = np.sqrt(res.ssr / (res.nobs - len(self.names))) if self.least_squares else res.sigma
        residual = res.residual_params().to_dict() if self._has_residual_params else {"sd": sd}
        known = {next(iter(residual)): self._sigma} if self._sigma else {}
        estimated = {name: value for name, value in residual.items() if name not in known}
        return [*(term_estimates(term, varcorr) for term in self.terms), estimated], known

    def estimates_of(self, res):
        """θ of any fit of this model."""
        return np.array([value for part in self._read(res)[0] for value in part.values()])

    @property
    def full_rank(self):
        """That of G away from the boundary."""
        return sum(len(term.levels) * (term.rank or len(term.names)) for term in self.terms)

    def fixed_matrix(self, rows):
        """X on any rows, in the columns that the fit kept."""
        return self.matrices.fixed(rows, self.names)

    def random_cov(self, covs):
        """G, from each term's covariance (k, k)."""
        blocks = (np.kron(term.relationship, cov) for term, cov in zip(self.terms, covs, strict=True))
        return block_diag(np.empty((0, 0)), *blocks)

    def _covariances(self, theta):
        """G and R."""
        *by_term, of_residuals = np.split(theta, self._cuts)
        params = self._known | dict(zip(self._residual_names, of_residuals, strict=True))
        return self.random_cov(map(term_covariance, self.terms, by_term)), self._residual_cov(params)

    def at(self, theta):
        """The dense model at other variance parameters."""
        return Dense(self.X, self.y, self.Z, *self._covariances(theta))

    def derivatives(self, function):
        """Of `function(theta)` by each variance parameter, along a first axis."""
        return np.array(
            [
                (function(self.theta + step) - function(self.theta - step)) / (2 * step.sum())
                for step in self._steps / 10
            ]
        )

    @cached_property
    def _steps(self):
        return np.diag(1e-4 * (np.abs(self.theta) + 0.1))

    def _marginal_cov(self, theta):
        G, R = self._covariances(theta)
        return self.Z @ G @ self.Z.T + R

    @cached_property
    def cov_derivatives(self):
        """(parameters, n, n): ∂V/∂θ."""
        return self.derivatives(self._marginal_cov).reshape(-1, *self.V.shape)

    @cached_property
    def interior(self):
        """Which parameters are not variances at their bound of zero."""
        return self.theta != 0

    @cached_property
    def expected_information(self):
        products = (self.P if self.restricted else self.W) @ self.cov_derivatives
        return np.einsum("ikl,jlk->ij", products, products) / 2

    @cached_property
    def observed_information(self):
        """Half the Hessian of the deviance. Its last part is zero where V is linear in θ."""
        scores, gradient = self.cov_derivatives @ self.P @ self.y, self.gradient_wrt_cov(self.restricted)
        curvature, steps = np.empty((len(self.theta),) * 2), self._steps
        for i, j in combinations_with_replacement(range(len(steps)), 2):
            corners = sum(
                a * b * self._marginal_cov(self.theta + a * steps[i] + b * steps[j]) for a in (1, -1) for b in (1, -1)
            )
            curvature[i, j] = curvature[j, i] = np.sum(gradient * corners) / (4 * steps[i, i] * steps[j, j])
        return scores @ self.P @ scores.T - self.expected_information + curvature / 2

    @cached_property
    def cov_theta(self):
        """The inverse of the observed information, with variances of zero held there."""
        cov, interior = np.zeros((len(self.theta),) * 2), np.ix_(self.interior, self.interior)
        cov[interior] = np.linalg.inv(self.observed_information[interior])
        return cov

    def t_tests(self, L, ddf="satterthwaite"):
        """The estimate, standard error and df of each row of L.

        Kenward and Roger's method takes the expected information, but with `residual=` the observed one, as mmrm does.
        """
        L, cov_beta, cov_theta = np.array(L, dtype=float), self.cov_beta, self.cov_theta
        gls = self.W @ self.X @ self.cov_beta  # β = glsᵀ y
        if ddf == "kenward-roger":
            if not self._has_residual_structure:
                cov_theta = np.linalg.inv(self.expected_information)
            moves = self.cov_derivatives @ gls
            cov_beta = cov_beta + 2 * np.einsum("ij,ika,jkb->ab", cov_theta, moves, self.P @ moves, optimize=True)
        rates = (L @ gls.T @ self.cov_derivatives @ gls @ L.T).diagonal(0, 1, 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            df = 2 * (L @ self.cov_beta @ L.T).diagonal() ** 2 / (rates * (cov_theta @ rates)).sum(0)
        return pd.DataFrame({"estimate": L @ self.beta, "se": np.sqrt((L @ cov_beta @ L.T).diagonal()), "df": df})

    def inflation_at_large_variances(self, L, rows):
        """Kenward and Roger's κ and df of each row of L, with effects of the variance 100σ² on standardised columns."""
        columns = (np.asarray(term.columns(rows)) for term in self.terms)
        grams = (z.T * self.weights @ z / len(z) for z in columns)
        pairs = zip(self.terms, grams, strict=True)
        G = self.random_cov(100 * np.linalg.inv(np.diag(gram.diagonal()) if t.rank else gram) for t, gram in pairs)
        L = np.array(L, dtype=float)
        model = Dense(self.X, self.y, self.Z, G, np.diag(1 / self.weights))
        changes = np.array([*self._changes_at_large_variances(), *[model.R] * (self._sigma is None)])
        products, gls = model.P @ changes, model.W @ self.X @ model.cov_beta @ L.T
        cov_theta, moves = np.linalg.pinv(np.einsum("ikl,jlk->ij", products, products) / 2), changes @ gls
        variances, rates = (L @ model.cov_beta @ L.T).diagonal(), (gls.T @ moves).diagonal(0, 1, 2)
        bias = np.einsum("ij,ika,jka->a", cov_theta, moves, model.P @ moves, optimize=True)
        return 1 + 2 * bias / variances, 2 * variances**2 / (rates * (cov_theta @ rates)).sum(0)

    def _changes_at_large_variances(self):
        """Of V by each parameter of the random terms, where one of reduced rank has a variance for each column."""
        for t, (term, own) in enumerate(zip(self.terms, np.split(self.cov_derivatives, self._cuts), strict=False)):
            for unit in np.eye(len(term.names)) if term.rank else ():
                covs = [np.diag(unit if u == t else np.zeros(len(each.names))) for u, each in enumerate(self.terms)]
                yield self.Z @ self.random_cov(covs) @ self.Z.T
            yield from () if term.rank else own

    def whitened(self):
        """X, V and the residuals y − Xβ, on rows whose R is the identity."""
        root = fractional_matrix_power(self.R, -0.5).real
        return root @ self.X, root @ self.V @ root, root @ (self.y - self.X @ self.beta)

    def cr2(self, clusters, L):
        """The CR2 covariance of Lβ, and the df of the Wishart matrix most like it, up to the clusters less one."""
        X, V, residuals = self.whitened()
        residual_cov, labels = V - X @ self.cov_beta @ X.T, np.unique(clusters)
        shares = np.zeros((len(labels), len(L), len(X)))
        for share, rows in zip(shares, np.equal.outer(labels, np.asarray(clusters)), strict=True):
            block = np.ix_(rows, rows)
            D = np.linalg.cholesky(V[block]).T
            values, vectors = np.linalg.eigh(D @ residual_cov[block] @ D.T)
            A = D.T @ (vectors / np.sqrt(values)) @ vectors.T @ D
            share[:, rows] = L @ self.cov_beta @ X[rows].T @ np.linalg.solve(V[block], A)
        scores = shares @ residuals
        unit = np.linalg.inv(np.linalg.cholesky(L @ self.cov_beta @ L.T)) @ shares
        pairs = np.einsum("jsn,ktn->jkst", unit @ residual_cov, unit)
        variation = (pairs * pairs.mT).sum() + (pairs.trace(0, 2, 3) ** 2).sum()
        return scores.T @ scores, min(len(L) * (len(L) + 1) / variation, len(labels) - 1)

    def profile(self, held=None, coefficient=None):
        """The least deviance near the estimates, with a variance parameter or a coefficient `(place, value)` held.

        A held coefficient β adds (β − β̂)²/Var(β̂), both at the variance parameters that are being tried.
        """
        theta, free = self.theta.copy(), np.ones(len(self.theta), dtype=bool)
        if held:
            theta[held[0]], free[held[0]] = held[1], False

        def deviance(values):
            theta[free] = values
            model = self.at(theta)
            if np.linalg.eigvalsh(model.V)[0] <= 0:
                return model.deviance(self.restricted) + 1e6
            j, value = coefficient or (None, None)
            return model.deviance(self.restricted) + (
                0 if j is None else (value - model.beta[j]) ** 2 / model.cov_beta[j, j]
            )

        if not free.any():
            return deviance([])
        limits = {"variance": (0, None), "sd": (1e-3, None), "rho": (-0.999, 0.999)}
        bounds = [limits.get(label.split()[0], (None, None)) for label in np.array(self.labels)[free]]
        return optimize.minimize(deviance, theta[free], method="SLSQP", bounds=bounds, tol=1e-6).fun
