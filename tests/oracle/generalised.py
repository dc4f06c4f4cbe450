"""The likelihood of a generalised model, slowly: SciPy's densities, dense matrices and numerical derivatives."""

import numpy as np
from scipy import linalg, special, stats

INVERSE_LINKS = {"logit": special.expit, "probit": stats.norm.cdf, "cloglog": stats.gumbel_l.cdf, "log": np.exp}


def distribution(family, link, eta, trials=1, dispersion=None, thresholds=None):
    """The rows' distribution. `dispersion` is the logarithm of θ, the shape or the precision."""
    inverse, size = INVERSE_LINKS[link], None if dispersion is None else np.exp(dispersion)
    if family == "ordinal":
        return Cumulative(inverse, eta, thresholds)
    mean = inverse(eta)
    return {
        "binomial": lambda: stats.binom(trials, mean),
        "beta_binomial": lambda: stats.betabinom(trials, mean * size, (1 - mean) * size),
        "poisson": lambda: stats.poisson(mean),
        "negative_binomial": lambda: stats.nbinom(size, size / (size + mean)),
        "gamma": lambda: stats.gamma(size, scale=mean / size),
        "beta": lambda: stats.beta(mean * size, (1 - mean) * size),
    }[family]()


class Cumulative:
    """Categories numbered from zero."""

    def __init__(self, inverse, eta, thresholds):
        self.inverse, self.eta, self.cuts = inverse, eta, np.r_[-np.inf, thresholds, np.inf]

    def cdf(self, y):
        return self.inverse(self.cuts[np.asarray(y, int) + 1] - self.eta)

    def logpmf(self, y):
        return np.log(self.cdf(y) - self.cdf(y - 1))


def log_density(y, eta, family, link, zero_inflation=None, **others):
    with np.errstate(all="ignore"):
        rows = distribution(family, link, eta, **others)
        logs = rows.logpdf(y) if family in ("gamma", "beta") else rows.logpmf(y)
        if zero_inflation is None:
            return logs
        inflated = special.expit(zero_inflation)
        return np.log((1 - inflated) * np.exp(logs) + inflated * (y == 0))


def loadings(blocks):
    """Z G^½ (n, q), from each term's rows' levels, its columns (n, k), its Σ, and the covariance among its levels."""
    parts = []
    for codes, columns, cov, among in blocks:
        Z = np.eye(len(among))[codes][:, :, None] * columns[:, None]
        values, vectors = np.linalg.eigh(np.kron(among, cov))
        parts.append(Z.reshape(len(codes), -1) @ (vectors * np.sqrt(np.maximum(values, 0))))
    return np.hstack(parts)


def laplace(density, fixed, A):
    """−2 log L by Laplace's approximation, and the mode of η. `density` maps η to the rows' log-densities."""
    u, step = np.zeros(A.shape[1]), 2e-3
    for _ in range(200):
        eta = fixed + A @ u
        f = [density(eta + step * i) for i in (-2, -1, 0, 1, 2)]
        score = (f[0] - 8 * f[1] + 8 * f[3] - f[4]) / (12 * step)
        weight = (f[0] - 16 * f[1] + 30 * f[2] - 16 * f[3] + f[4]) / (12 * step**2)
        move = linalg.solve(np.eye(len(u)) + A.T * np.abs(weight) @ A, A.T @ score - u)
        if np.abs(move).max(initial=0) < 1e-9:
            return u @ u - 2 * f[2].sum() + np.linalg.slogdet(np.eye(len(u)) + A.T * weight @ A)[1], eta
        u = u + move / max(1, np.abs(A @ move).max())
    raise AssertionError("The oracle found no mode.")


def integrated(density, fixed, codes, columns, cov, points=161):
    """The exact −2 log L of one grouping factor with one or two effects, by a sum over an even grid."""
    axis, size = np.linspace(-7, 7, points), len(cov)
    grid = np.stack(np.meshgrid(*[axis] * size), -1).reshape(-1, size)
    values, vectors = np.linalg.eigh(cov)
    logs = np.nan_to_num(
        density(fixed + grid @ (vectors * np.sqrt(np.maximum(values, 0))).T @ columns.T), nan=-1e300, neginf=-1e300
    )
    prior = stats.norm.logpdf(grid).sum(1) + size * np.log(axis[1] - axis[0])
    return -2 * special.logsumexp(logs @ np.eye(codes.max() + 1)[codes] + prior[:, None], axis=0).sum()


def nested_integrated(density, fixed, inner, outer, inner_sd, outer_sd, points=41):
    """The exact −2 log L of random intercepts for `inner` levels within `outer` ones."""
    axis = np.linspace(-6, 6, points)
    prior = stats.norm.logpdf(axis) + np.log(axis[1] - axis[0])
    logs = density(fixed + outer_sd * axis[:, None, None] + inner_sd * axis[:, None]) @ np.eye(inner.max() + 1)[inner]
    owners = np.zeros((inner.max() + 1, outer.max() + 1))
    owners[inner, outer] = 1
    return -2 * special.logsumexp(special.logsumexp(logs + prior[:, None], axis=1) @ owners + prior[:, None], 0).sum()
