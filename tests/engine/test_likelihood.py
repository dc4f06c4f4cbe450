"""The criterion, its gradient and the estimates against the dense likelihood, over drawn designs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import linmix
from tests.oracle import Dense, DenseFit

FIXED = ["1", "0", "x", "x + f", "0 + f + x", "x * f + offset(z)", "x + wide", "x + I(2 * x) + z", "z:wide"]
RANDOM = [
    "(1 | g)",
    "(x | g)",
    "(x + z || g)",
    "(0 + f | g)",
    "(1 | g) + (0 + x | g)",
    "(1 | g/f)",
    "(x | g) + (1 | h)",
    "(1 | g) + (z | h) + (1 | g:h)",
    "diag(0 + f | g, hom = TRUE) + (0 + z | h)",
]


@st.composite
def models(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(st.integers(90, 140))
    data = pd.DataFrame(
        {
            "x": rng.normal(3, 2, size=n),
            "z": rng.normal(size=n),
            "f": rng.choice(list("abc"), size=n),
            "wide": rng.choice(list("ABCDEFGHIJKLMNO"), size=n),
            "g": rng.geometric(0.2, size=n) % draw(st.integers(5, 20)),
            "h": rng.integers(draw(st.integers(3, 9)), size=n),
            "w": rng.uniform(0.2, 3, size=n),
        }
    )
    data["y"] = 5 + data.x + rng.normal(size=20)[data.g] + rng.normal(size=n)
    formula = f"y ~ {draw(st.sampled_from(FIXED))} + {draw(st.sampled_from(RANDOM))}"
    options = {"reml": draw(st.booleans()), "weights": draw(st.sampled_from([None, "w"]))}
    res = linmix.fit(formula, data, **options)
    return res, DenseFit(res, data, **options), rng


@settings(max_examples=60)
@given(models())
def test_criterion_and_gradient_at_any_point(drawn):
    res, model, rng = drawn
    fits, member = res._fit.batch, np.zeros(1, dtype=int)
    size = fits.phi.shape[1]
    there = fits.at(rng.normal(size=(1, size)) * (rng.random(size) < 0.8), member)
    G = model.random_cov([cov[0] for cov in there.covs])
    dense = Dense(model.X, model.y, model.Z, G, np.diag(there.scale[0] / model.weights))
    assert there.criterion[0] == pytest.approx(dense.deviance(res.reml), abs=1e-8)

    expected = []
    for step in np.eye(size):  # Σ is quadratic in φ, so a central difference of it is exact
        neighbours = (fits.at(there.phi + sign * step, member) for sign in (1, -1))
        ends = [[cov * there.scale / each.scale for cov in each.covs] for each in neighbours]
        change = model.random_cov([(up[0] - down[0]) / 2 for up, down in zip(*ends, strict=True)])
        expected.append(dense.slope(dense.Z @ change @ dense.Z.T, res.reml))
    np.testing.assert_allclose(fits.objective.gradient(there.phi, there.solution)[0], expected, atol=1e-7)


@settings(max_examples=60)
@given(models())
def test_estimates_are_those_of_the_dense_model_at_its_optimum(drawn):
    res, dense, rng = drawn
    fit = res._fit
    assert res.converged
    assert res.deviance == pytest.approx(dense.deviance(res.reml), abs=1e-8)
    np.testing.assert_allclose(res.params, dense.beta, atol=1e-8)
    np.testing.assert_allclose(res.cov_params(), dense.cov_beta, atol=1e-9)
    np.testing.assert_allclose(res.resid, dense.y - dense.X @ dense.beta - dense.Z @ dense.b, atol=1e-8)
    effects = [fit.batch.blups(t)[0].T.ravel() for t in range(len(fit.covs))]
    np.testing.assert_allclose(np.concatenate(effects), dense.b, atol=1e-8)
    for _ in range(3):
        phi = fit.batch.phi + 0.01 * rng.normal(size=fit.batch.phi.shape)
        assert fit.batch.objective.at(phi).value[0] >= res.deviance - 1e-9


def test_columns_that_are_equal_only_in_the_first_chunks_are_kept_apart(monkeypatch):
    rng = np.random.default_rng(4)
    g, x = rng.integers(12, size=200), np.r_[np.ones(30), rng.normal(size=170)]
    data = pd.DataFrame({"g": g, "x": x, "z": np.r_[x[:60], rng.normal(size=140)], "w": rng.uniform(1, 2, 200)})
    data["y"] = rng.normal(size=12)[g] + rng.normal(size=12)[g] * x + rng.normal(size=200)
    monkeypatch.setattr("linmix.design.model_spec.CHUNK_ROWS", 25)
    res = linmix.fit("y ~ x + z + (x | g)", data, weights="w")
    shuffled = linmix.fit("y ~ x + z + (x | g)", data[::-1], weights="w")
    assert res.deviance == pytest.approx(shuffled.deviance, abs=1e-8)
    np.testing.assert_allclose(res.params, shuffled.params, rtol=1e-6)


def test_rows_in_many_chunks_give_the_same_fit(load, monkeypatch):
    data = load("Penicillin").assign(x=np.arange(144.0) + 1e9, w=np.linspace(1, 2, 144))
    formula = "diameter ~ x + plate + (x | sample)"
    whole = linmix.fit(formula, data, weights="w")
    monkeypatch.setattr("linmix.design.model_spec.CHUNK_ROWS", 25)
    chunked = linmix.fit(formula, data, weights="w")
    assert chunked.deviance == pytest.approx(whole.deviance, abs=1e-6)
    np.testing.assert_allclose(chunked.bse, whole.bse, rtol=1e-5)
