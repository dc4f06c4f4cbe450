"""Simulated repeated measures and relationship matrices."""

import numpy as np
import pandas as pd

import linmix

FORMS = ["us", "cs", "csh", "ar1", "ar1h", "toep", "toeph", "ad", "adh", "sp_exp"]


def trial(subjects=24, visits=4, seed=0, missed=0.15):
    """Shuffled rows with missed visits, two arms, sites that hold subjects, and raters who cross them."""
    rng = np.random.default_rng(seed)
    subject, time = np.divmod(np.arange(subjects * visits), visits)
    n, lags = len(time), np.abs(np.subtract.outer(range(visits), range(visits)))
    data = pd.DataFrame({"id": subject, "t": time, "arm": np.array(["a", "b"])[subject % 2], "site": subject // 3})
    data = data.assign(rater=rng.integers(5, size=n), x=rng.normal(size=n), u=rng.uniform(size=n))
    errors = rng.multivariate_normal(np.zeros(visits), 0.5**lags, subjects).ravel() * (1 + 0.1 * time)
    effects = sum(rng.normal(size=n)[data[name]] for name in ("id", "site", "rater"))
    y = 1 + 0.3 * time + data.x + effects + 0.5 * rng.normal(size=subjects)[subject] * data.x + errors
    return data.assign(w=rng.uniform(0.5, 2, n), y=y).sample(frac=1 - missed, random_state=seed)


def kinship(levels, rank=None, seed=0):
    """A labelled covariance matrix with an uneven diagonal, in shuffled order."""
    rng = np.random.default_rng(seed)
    levels = rng.permutation(levels)
    root = rng.normal(size=(len(levels), rank or 2 * len(levels)))
    return pd.DataFrame(root @ root.T / root.shape[1], index=levels, columns=levels)


def row_per_level(seed, reml):
    """An animal model for an odd seed, and otherwise known weights: its fit, y, K and the weights."""
    rng = np.random.default_rng(seed)
    n, sd = rng.choice([6, 15, 40]), rng.choice([0, 0.1, 0.3, 1])
    if seed % 2:
        known = kinship(np.arange(n), seed=seed).sort_index().sort_index(axis=1)
        K, weights, cov = known.to_numpy(), np.ones(n), {"g": known}
    else:
        K, weights, cov = np.eye(n), rng.lognormal(size=n), None
    y = np.linalg.cholesky(K) @ rng.normal(size=n) + sd * rng.normal(size=n) / weights**0.5
    res = linmix.fit("y ~ (1 | g)", {"y": y, "g": np.arange(n)}, weights=weights, cov=cov, reml=reml)
    return res, y, K, weights
