"""Simulated repeated measures and relationship matrices."""

import numpy as np
import pandas as pd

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
