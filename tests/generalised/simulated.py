"""Simulated responses of every family on one small crossed design."""

import numpy as np
import pandas as pd
from scipy import special

from tests.oracle.generalised import INVERSE_LINKS, distribution

KINDS = {  # the family, its link, and any other options
    "binary": {"family": "binomial", "link": "logit"},
    "probit": {"family": "binomial", "link": "probit"},
    "cloglog": {"family": "binomial", "link": "cloglog"},
    "trials": {"family": "binomial", "link": "logit"},
    "beta-binomial": {"family": "beta_binomial", "link": "probit"},
    "poisson": {"family": "poisson", "link": "log"},
    "inflated poisson": {"family": "poisson", "link": "log", "zero_inflation": "~ 1"},
    "negative binomial": {"family": "negative_binomial", "link": "log"},
    "inflated negative binomial": {"family": "negative_binomial", "link": "log", "zero_inflation": "~ u"},
    "gamma": {"family": "gamma", "link": "log", "dispersion": "~ u"},
    "beta": {"family": "beta", "link": "logit"},
    "ordinal": {"family": "ordinal", "link": "logit"},
    "ordinal cloglog": {"family": "ordinal", "link": "cloglog"},
}
SLOPE, SD, LOG_DISPERSION, INFLATION, THRESHOLDS = 0.5, 0.7, 1.3, -1.0, np.array([-1.0, 0.2, 1.2])


def response_of(kind):
    return "cbind(y, n - y)" if kind in ("trials", "beta-binomial") else "y"


def simulated(kind, groups=16, size=8, seed=0):
    """η = 0.6 + `SLOPE` x + an intercept of `SD` for each g, and smaller effects of g's slope and of h."""
    rng, options, rows = np.random.default_rng(seed), KINDS[kind], groups * size
    g, h, (x, u) = np.arange(rows) // size, rng.permutation(rows) % 6, rng.normal(size=(2, rows))
    eta = 0.6 + SLOPE * x + SD * rng.normal(size=groups)[g] + 0.25 * rng.normal(size=groups)[g] * x
    eta += 0.25 * rng.normal(size=6)[h]
    n = rng.integers(1, 12, rows) if response_of(kind) != "y" else np.ones(rows, dtype=int)
    if options["family"] == "ordinal":
        y = (rng.random(rows) > INVERSE_LINKS[options["link"]](THRESHOLDS[:, None] + 0.6 - eta)).sum(0)
    else:
        y = distribution(options["family"], options["link"], eta, n, LOG_DISPERSION).rvs(random_state=rng)
    if "zero_inflation" in options:
        y = y * (rng.random(rows) > special.expit(INFLATION))
    return pd.DataFrame({"y": y, "n": n, "x": x, "u": u, "g": g, "h": h, "arm": np.where(g % 2, "b", "a")})
