"""Models with one row per level, whose optimum may be at σ = 0, against a search of the dense likelihood on a grid."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import linmix

ROW_PER_LEVEL = Path(__file__).parents[1] / "data" / "simulated" / "row_per_level"
SHARES = np.r_[0, expit(np.linspace(-8, 8, 200)), 1]  # of the term in the variance


def deviance(y, V, reml):
    inverse, df = np.linalg.inv(V), len(y) - reml
    left = y - (inverse @ y).sum() / inverse.sum()
    rss = left @ inverse @ left
    return np.linalg.slogdet(V)[1] + reml * np.log(inverse.sum()) + df * (1 + np.log(2 * np.pi * rss / df))


def check(res, values):
    assert res.converged
    assert res.deviance == pytest.approx(min(values), abs=2e-3)
    assert res.is_singular == (np.argmin(values) in (0, len(values) - 1))


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("path", sorted(ROW_PER_LEVEL.glob("*.csv")), ids=lambda path: path.stem)
def test_an_animal_model_or_known_weights(path, reml):
    data = pd.read_csv(path).assign(g=lambda rows: rows.index)
    y, weights, related = data.y.to_numpy(), data.w.to_numpy(), "K0" in data
    K = data.filter(like="K").to_numpy() if related else np.eye(len(data))
    res = linmix.fit("y ~ (1 | g)", data, weights="w", cov={"g": pd.DataFrame(K)} if related else None, reml=reml)
    check(res, [deviance(y, share * K + np.diag((1 - share) / weights), reml) for share in SHARES])


@pytest.mark.parametrize("seed", range(6))
def test_a_centred_genomic_matrix(seed):
    """It is singular along the intercept, where REML does not mind a constant added to it."""
    rng = np.random.default_rng(seed)
    markers = rng.binomial(2, 0.3, size=(30, 90)) / 6
    markers -= markers.mean(0)
    K, y = markers @ markers.T, markers @ rng.normal(size=90)
    res = linmix.fit("y ~ (1 | g)", {"y": y, "g": np.arange(30)}, cov={"g": pd.DataFrame(K)})
    check(res, [deviance(y, share * K + (1 - share) * np.eye(30) + 1, True) for share in SHARES])
