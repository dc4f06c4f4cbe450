"""Small simulated studies, with a fit of each kind of model."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import linmix
from tests.oracle import DenseFit


def study(seed=4, groups=9):
    """Unequal groups `g`, pairs `h` of them, and a crossed factor `c`. `flat` has no variation among the groups."""
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), rng.integers(3, 12, groups))
    n = len(g)
    x, c, w = rng.normal(size=n), rng.integers(5, size=n), rng.uniform(0.3, 3, n)
    noise = rng.normal(size=n)
    y = x + 2 * rng.normal(size=groups)[g] + rng.normal(size=groups)[g] * x + rng.normal(size=5)[c] + noise
    y += 3 * rng.normal(size=groups)[g // 2]
    flat = noise - 0.9 * (np.bincount(g, noise) / np.bincount(g))[g]
    arm, dose = np.array(list("abc"))[g % 3], np.array(["low", "high"])[rng.integers(2, size=n)]
    return pd.DataFrame(dict(y=y, flat=flat, x=x, g=g, h=g // 2, c=c, w=w, arm=arm, dose=dose, z=np.sin(g)))


MODELS = {
    "intercepts": ("y ~ x + arm + (1 | g)", {}),
    "slopes": ("y ~ x + arm + (x | g)", {}),
    "diagonal": ("y ~ x + arm + (x || g)", {}),
    "nested": ("y ~ x + arm + (1 | h) + (x | g)", {}),
    "crossed": ("y ~ x + arm + (x | g) + (1 | c)", {}),
    "weights": ("y ~ x + arm + offset(z) + (x | g)", {"weights": "w"}),
    "known sigma": ("y ~ x + arm + (1 | g)", {"weights": "w", "sigma": 2.0}),
    "collinear": ("y ~ x + I(2 * x) + arm + (1 | g)", {}),
    "zero variance": ("flat ~ x + arm + (1 | g)", {}),
    "singular slopes": ("flat ~ x + arm + (x | g)", {}),
    "ML": ("y ~ x + arm + (x | g)", {"reml": False}),
}


@cache
def fitted(name):
    formula, options = MODELS[name]
    return linmix.fit(formula, study(), **options)


@cache
def dense(name):
    return DenseFit(fitted(name), study(), **MODELS[name][1])


def each_model(*but):
    return pytest.mark.parametrize("name", [name for name in MODELS if name not in but])
