"""Animal models of several traits, on simulated data, against a dense likelihood maximised over Cholesky factors."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import linmix
from linmix import FitWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore:The fit is singular")

ANIMALS = np.arange(32)  # in full-sib families of four, two to a sire
A = sum(ANIMALS[:, None] // size == ANIMALS // size for size in (4, 8)) / 4 + np.eye(32) / 2
RESIDUALS = {"us": {"residual": "us(trait | animal)"}, "diagonal": {"variance": "~ trait"}}


def herd(heritabilities, correlation=0.3, missing=0.0, units=(1, 1, 1)):
    """The traits `z` have unit variance, and `y` is in their own `units`."""
    rng, h, k = np.random.default_rng(0), np.array(heritabilities), len(heritabilities)
    G, R = (np.sqrt(np.outer(v, v)) * (r + (1 - r) * np.eye(k)) for v, r in ((h, 0.4), (1 - h, correlation)))
    genetic, residual = (rng.normal(size=(len(A), k)) @ np.linalg.cholesky(each).T for each in (G, R))
    animal, t = np.divmod(np.arange(len(A) * k), k)
    z, unit = (np.linalg.cholesky(A) @ genetic + residual).ravel(), np.array(units)[t]
    data = pd.DataFrame({"animal": animal, "t": t, "trait": np.array([*"abc"])[t], "z": z, "unit": unit, "y": z * unit})
    return data[rng.uniform(size=len(data)) >= missing]


def fit(data, residual, formula="y ~ 0 + trait + (0 + trait | animal)"):
    return linmix.fit(formula, data, cov={"animal": pd.DataFrame(A)}, **RESIDUALS[residual])


def dense_optimum(data, residual):
    """The REML criterion, the least eigenvalues of G and R, and the standard errors of the traits' means."""
    k, animal, z = data.t.max() + 1, data.animal.to_numpy(), data.z.to_numpy()
    X, among = np.eye(k)[data.t], np.array([A, np.eye(len(A))])[:, animal[:, None], animal]
    free = np.array([np.tri(k), np.tri(k) if residual == "us" else np.eye(k)], dtype=bool)

    def at(x):
        roots = np.zeros(free.shape)
        roots[free] = x
        V = (X @ roots @ roots.mT @ X.T * among).sum(0)
        W = np.linalg.inv(V)
        cov = np.linalg.inv(X.T @ W @ X)
        P = W - W @ X @ cov @ X.T @ W
        value = np.linalg.slogdet(V)[1] - np.linalg.slogdet(cov)[1] + z @ P @ z + (len(z) - k) * np.log(2 * np.pi)
        return value, (2 * X.T @ ((P - np.outer(P @ z, P @ z)) * among) @ X @ roots)[free], roots, cov

    starts = 0.7 * np.eye(k) + 0.3 * np.random.default_rng(0).normal(size=(3, *free.shape))
    best = min((minimize(lambda x: at(x)[:2], start[free], jac=True) for start in starts), key=lambda each: each.fun)
    (value, _, roots, cov), units = at(best.x), data.groupby("t").unit.first().to_numpy()
    value += 2 * (np.log(data.unit).sum() - np.log(units).sum())
    return value, np.linalg.eigvalsh(roots @ roots.mT)[:, 0], np.sqrt(cov.diagonal()) * units


HERDS = {
    "first trait all genetic": herd([0.99, 0.4]),
    "last trait all genetic": herd([0.4, 0.99]),
    "every trait all genetic": herd([0.99, 0.99]),
    "residual correlation near 1": herd([0.4, 0.5], 0.99),
    "residual correlation near -1": herd([0.4, 0.5], -0.99),
    "three traits in unlike units": herd([0.4, 0.5, 0.3], units=(1, 1e4, 1e-3)),
    "three traits with gaps, two all genetic": herd([0.95, 0.5, 0.99], 0.9, missing=0.15, units=(1e3, 1, 1e-2)),
}


@pytest.mark.parametrize("residual", RESIDUALS)
@pytest.mark.parametrize("name", HERDS)
def test_the_optimum_is_found_also_on_the_boundary(name, residual):
    res, (deviance, least, se) = fit(HERDS[name], residual), dense_optimum(HERDS[name], residual)
    assert res.converged
    assert res.deviance == pytest.approx(deviance, abs=2e-3)
    assert res.is_singular == (least.min() < 1e-6)
    assert any("or of a combination" in note for note in res.notes) == (least[1] < 1e-6)
    np.testing.assert_allclose(res.bse, se, rtol=2e-3)


def test_a_batch_reaches_the_boundary_as_a_single_fit_does():
    herds = [HERDS[name] for name in ("first trait all genetic", "every trait all genetic")]
    Y, options = np.column_stack([each.y for each in herds]), {"cov": {"animal": pd.DataFrame(A)}, **RESIDUALS["us"]}
    many = linmix.fit_many("~ 0 + trait + (0 + trait | animal)", herds[0], Y, **options)
    assert many.status.is_singular.all()
    np.testing.assert_allclose(many.status.llf, [fit(each, "us").llf for each in herds], atol=1e-3)


@pytest.mark.parametrize(("residual", "second"), [("us", lambda y: 2 * y), ("diagonal", lambda y: 0 * y)])
def test_a_trait_that_is_determined_leaves_no_bound(residual, second):
    data = herd([0.4, 0.5])
    data.loc[data.t == 1, "y"] = second(data.y[data.t == 0].to_numpy())
    with pytest.raises(InputError, match=r"without bound|No residual variance is left"):
        fit(data, residual)


def test_a_saturating_term_beside_a_model_of_the_variance():
    """Series smoother than AR(1) leave σ = 0 in one of the arms."""
    lags, (subject, t) = np.abs(np.subtract.outer(range(5), range(5))), np.divmod(np.arange(300), 5)
    y = np.random.default_rng(0).multivariate_normal(np.zeros(5), 0.7 ** (lags**1.8), 60).ravel()
    data = pd.DataFrame({"y": y, "id": subject, "t": t, "arm": subject % 2})
    with pytest.warns(FitWarning, match="estimated as zero"):
        res = linmix.fit("y ~ t + ar1(0 + factor(t) | id)", data, variance="~ factor(arm)")

    def deviance(x):
        W = np.linalg.inv([x[0] ** 2 * np.tanh(x[1]) ** lags + sd**2 * np.eye(5) for sd in x[2:]])
        X, Y = np.c_[np.ones(5), range(5)], y.reshape(30, 2, 5)
        information = 30 * X.T @ W.sum(0) @ X
        e = Y - X @ np.linalg.solve(information, X.T @ np.einsum("aij,saj->i", W, Y))
        logdet = np.linalg.slogdet(information)[1] - 30 * np.linalg.slogdet(W)[1].sum()
        return logdet + np.einsum("sai,aij,saj", e, W, e) + 298 * np.log(2 * np.pi)

    assert res.converged and res.is_singular
    assert res.deviance == pytest.approx(minimize(deviance, [1, 0.5, 0.3, 0.3]).fun, abs=5e-3)


@pytest.mark.parametrize("sigma", [1e-2, 3e-3, 1e-5])
def test_a_small_sigma_that_the_data_determine_is_not_held_back(sigma):
    rng, g = np.random.default_rng(0), np.arange(120) // 10
    data = pd.DataFrame({"g": g, "arm": np.arange(120) % 2, "e": rng.normal(size=120)})
    data["y"] = rng.normal(size=12)[g] + sigma * data.e
    res = linmix.fit("y ~ (1 | g)", data, variance="~ factor(arm)")
    assert res.converged and not res.is_singular
    assert res.sigma == pytest.approx(sigma * linmix.fit("e ~ factor(g)", data, variance="~ factor(arm)").sigma, 1e-4)
