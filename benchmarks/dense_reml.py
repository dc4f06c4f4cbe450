"""The dense baseline: average-information REML on the n × n covariance (Gilmour, Thompson and Cullis, 1995)."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.linalg import lapack

Covariance = Callable[[np.ndarray], tuple[np.ndarray, Sequence[np.ndarray]]]  # from θ: V and its derivatives


def ai_reml(y: np.ndarray, X: np.ndarray, covariance: Covariance, theta: np.ndarray) -> float:
    """The least REML criterion, by Newton's steps from `theta` that are halved where they do not lower it."""
    best, step = np.inf, np.zeros(len(theta))
    for _ in range(200):
        V, derivatives = covariance(theta + step)
        root, failed = lapack.dpotrf(V, lower=True)
        if not failed:
            inverse = lapack.dpotri(root, lower=True)[0]
            inverse += np.tril(inverse, -1).T
            solved = inverse @ X
            P = inverse - solved @ np.linalg.solve(X.T @ solved, solved.T)
            logdet = 2 * np.log(root.diagonal()).sum() + np.linalg.slogdet(X.T @ solved)[1]
            value = logdet + y @ (Py := P @ y) + (len(y) - X.shape[1]) * np.log(2 * np.pi)
        if failed or value > best:
            step /= 2
            continue
        theta, best, variates = theta + step, value, np.array([each @ Py for each in derivatives])
        descent = variates @ Py - [np.vdot(P, each) for each in derivatives]
        step = np.linalg.solve(variates @ P @ variates.T, descent)
        if step @ descent < 1e-4:
            return float(best - step @ descent / 2)
    raise RuntimeError("The dense baseline did not converge.")


def _same(column: pd.Series) -> np.ndarray:
    return np.equal.outer(*[column.to_numpy()] * 2) * 1.0


def two_traits(data: pd.DataFrame, A: pd.DataFrame) -> float:
    """Unstructured covariances of two traits for the animal, the nest and the residual."""
    trait = pd.get_dummies(data.trait).to_numpy(float).T
    pairs = [np.outer(trait[0], trait[0]), 1 - _same(data.trait), np.outer(trait[1], trait[1])]
    sources = A.loc[data.id, data.id].to_numpy(), _same(data.nest), _same(data.id)
    parts = [source * pair for source in sources for pair in pairs]
    start = np.tile([1, 0, 1], 3) * data.y.var() / 3
    return ai_reml(data.y.to_numpy(), trait.T, lambda theta: (sum(map(np.multiply, theta, parts)), parts), start)


def field(data: pd.DataFrame) -> float:
    """Random genotypes and AR(1) × AR(1) residuals."""
    down, across = (np.abs(np.subtract.outer(*[data[name].to_numpy()] * 2)) for name in ("row", "col"))
    genotypes, lags = _same(data.gen), np.arange(max(down.max(), across.max()) + 1)

    def covariance(theta: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        C = (theta[2] ** lags)[down] * (theta[3] ** lags)[across]
        by_rho = [C * down * (theta[1] / theta[2]), C * across * (theta[1] / theta[3])]
        return theta[0] * genotypes + theta[1] * C, [genotypes, C, *by_rho]

    start = np.array([data.y.var() / 2, data.y.var() / 2, 0.3, 0.3])
    return ai_reml(data.y.to_numpy(), np.ones((len(data), 1)), covariance, start)
