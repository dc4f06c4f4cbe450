"""Where X has many more columns than Z, condensing it changes no result."""

import pickle

import numpy as np
import pandas as pd
import pytest

import linmix
from linmix.engine.objectives import known_weights
from linmix.inference.fixed import anova_types
from linmix.linalg import subspaces
from linmix.linalg.core_space import CoreSpace, condensed_product

LEVELS = 90


def simulated(groups, sd=1.0, noise=1.0):
    """`arm` is constant within the groups, and the levels of `f` are spread unevenly over them."""
    rng, n = np.random.default_rng(groups), 6 * LEVELS
    f, x, h = np.arange(n) % LEVELS, rng.normal(size=n), rng.integers(4, size=n)
    g = np.where(rng.random(n) < 0.7, f % groups, rng.integers(groups, size=n))
    effects = rng.normal(size=groups)[g] + 0.5 * rng.normal(size=groups)[g] * x * (noise == 1)
    y = 0.3 * rng.normal(size=LEVELS)[f] + x + sd * effects + noise * rng.normal(size=n)
    columns = {"f": pd.Categorical(f), "arm": pd.Categorical(g % 3), "w": rng.lognormal(size=n)}
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": h, "time": 1.7e9 + 1e3 * rng.normal(size=n), **columns})


MODELS = {
    "intercepts": ("y ~ f + x + (1 | g)", simulated(25), {}),
    "few groups": ("y ~ arm + f + (1 | g)", simulated(7), {}),
    "by ML": ("y ~ f + x + (1 | g)", simulated(7), {"reml": False}),
    "weighted slopes": ("y ~ x + f + (x | g)", simulated(12), {"weights": "w"}),
    "crossed": ("y ~ 0 + f + time + (1 | g) + (1 | h)", simulated(12), {}),
    "a zero variance": ("y ~ f + x + (1 | g)", simulated(7, sd=0), {}),
    "a large variance": ("y ~ f + x + (1 | g)", simulated(25, noise=0.01), {}),
    "a tiny sigma": ("y ~ f + x + (1 | g)", simulated(25, noise=1e-5), {}),
    "a known sigma": ("y ~ f + x + (1 | g)", simulated(25), {"sigma": 1.0}),
    "least squares": ("y ~ f + x", simulated(25), {}),
}


def tables(formula, data, options):
    res = linmix.fit(formula, data, **options)
    methods = [None, "satterthwaite", "asymptotic", *["kenward-roger"] * options.get("reml", True)]
    yield from (res.llf, res.bse, res.cov_params(), res.predict_interval(data.head(20)))
    if "(1 | h)" not in formula and res.scale > 1e-6:  # at a tiny σ, rounding decides which leverages are one
        yield res.coef_table(robust="CR2", cluster=data.g)
    yield res.f_test(np.eye(len(res.params))[3:6])
    yield res.emmeans("f").table.select_dtypes("number")
    yield pickle.loads(pickle.dumps(res)).anova(3)
    for ddf in methods:
        yield from (res.coef_table(ddf=ddf), res.anova(ddf=ddf))
    if "|" in formula:
        yield res.blups().select_dtypes("number")


@pytest.mark.filterwarnings("ignore::linmix.FitWarning")
@pytest.mark.parametrize("name", MODELS)
def test_every_table_is_that_of_the_whole_matrices(name, monkeypatch):
    formula, data, options = MODELS[name]
    is_condensed = linmix.fit(formula, data, **options)._fit.batch.core.rows is not None
    assert is_condensed == (name != "a tiny sigma")
    condensed = list(tables(formula, data, options))
    monkeypatch.setattr(known_weights, "MIN_OUTSIDE_CORE", np.inf)
    for ours, theirs in zip(condensed, tables(formula, data, options), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("reml", [True, False])
def test_profiles_and_batches_are_those_of_the_whole_matrices(reml, monkeypatch):
    formula, data, _ = MODELS["intercepts"]
    Y = data.y.to_numpy()[:, None] + np.random.default_rng(0).normal(size=(len(data), 3))

    def results():
        many = linmix.fit_many(formula[1:], data, Y, reml=reml)
        return linmix.fit(formula, data, reml=reml).conf_int(method="profile"), many.coef_table(), many.anova()

    condensed = results()
    monkeypatch.setattr(known_weights, "MIN_OUTSIDE_CORE", np.inf)
    for ours, theirs in zip(condensed, results(), strict=True):
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("formula", ["y ~ time + f + arm + (1 | g)", "y ~ f * time", "y ~ f * factor(h > 0) + (1 | g)"])
def test_hypotheses_from_cross_products_are_those_from_the_rows(formula, monkeypatch):
    data = simulated(25).assign(f=lambda d: pd.Categorical(np.arange(len(d)) % 110))
    ours = linmix.fit(formula, data, weights="w").anova()
    monkeypatch.setattr(anova_types, "_MAX_CANCELLATION", 0)
    pd.testing.assert_frame_equal(ours, linmix.fit(formula, data, weights="w").anova(), rtol=1e-7)


@pytest.mark.parametrize("type", [1, 2, 3])
@pytest.mark.parametrize(
    "right", ["f + x + arm", "time + arm + f", "f + x + within", "f + x + nearly_within", "f + x * arm", "f:x + time"]
)
def test_what_a_wide_term_leaves_is_the_same_from_cross_products_as_by_qr(right, type, monkeypatch):
    data = simulated(25).assign(within=lambda d: np.sin(d.f.astype(int)))
    data["nearly_within"] = data.within + 1e-5 * data.w
    res = linmix.fit(f"y ~ {right} + (1 | g)", data, weights="w")
    by_qr = res.anova(type)
    monkeypatch.setattr(subspaces, "LARGE", 10)
    pd.testing.assert_frame_equal(res.anova(type), by_qr, rtol=1e-7)


def test_a_condensed_matrix_acts_as_the_whole_one():
    rng = np.random.default_rng(0)
    core, _ = CoreSpace.spanning(rng.normal(size=(9, 3)))
    inside, L = rng.normal(size=(3, 3)), rng.normal(size=(5, 9))
    whole = core.rows.T @ inside @ core.rows + 2 * (np.eye(9) - core.rows.T @ core.rows)
    condensed = np.diag([0, 0, 0, 2.0])[None] + np.pad(inside, (0, 1))
    np.testing.assert_allclose(core.times(L, condensed)[0], L @ whole)
    np.testing.assert_allclose(condensed_product(core.split(L), condensed)[0] @ core.split(L).T, L @ whole @ L.T)
    np.testing.assert_allclose(np.vecdot(core.condense(L) @ condensed[0], core.condense(L)), np.vecdot(L @ whole, L))
