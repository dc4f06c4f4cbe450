"""Generalised fits against the slow oracle, which reads only what a result publishes."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import linmix
from tests.generalised.simulated import INFLATION, KINDS, LOG_DISPERSION, SD, SLOPE, THRESHOLDS, response_of, simulated
from tests.oracle.generalised import integrated, laplace, loadings, log_density, nested_integrated
from tests.structured import kinship


def parts_of(kind):
    options = KINDS[kind]
    parts = ["dispersion"] * (options["family"] in ("beta_binomial", "negative_binomial", "gamma", "beta"))
    return parts + ["zero_inflation"] * ("zero_inflation" in options) + ["thresholds"] * ("ordinal" in kind)


def estimates(res, kind):
    return {"fixed": res.params.to_numpy()} | {p: res.coef_table(part=p).estimate.to_numpy() for p in parts_of(kind)}


def density_and_fixed(kind, data, values, weights=1):
    """For the fixed part `x`, and `u` in any other formula."""
    others = {
        part: each if part == "thresholds" else np.polyval(each[::-1], data.u.to_numpy())
        for part, each in values.items()
        if part != "fixed"
    }
    family, link = KINDS[kind]["family"], KINDS[kind]["link"]
    density = partial(log_density, data.y.to_numpy(), family=family, link=link, trials=data.n.to_numpy(), **others)
    beta = values["fixed"] if len(values["fixed"]) == 2 else np.r_[0, values["fixed"]]
    return lambda eta: weights * density(eta), beta[0] + beta[1] * data.x.to_numpy()


def cov_of(res, group, names):
    rows, cov = res.varcorr[res.varcorr.group == group], pd.DataFrame(0.0, names, names)
    for first, second, value in zip(rows.term1, rows.term2.fillna(rows.term1), rows.vcov, strict=True):
        cov.loc[first, second] = cov.loc[second, first] = value
    return cov.to_numpy()


def block(data, group, cov, among=None):
    columns = np.c_[np.ones(len(data)), data.x][:, : len(cov)]
    return data[group].to_numpy(), columns, cov, np.eye(data[group].max() + 1) if among is None else among


@pytest.mark.parametrize("kind", KINDS)
def test_crossed_terms_with_slopes_have_the_dense_laplace_value_and_modes(kind):
    data = simulated(kind)
    res = linmix.fit(f"{response_of(kind)} ~ x + (x | g) + (1 | h)", data, quadrature=1, **KINDS[kind])
    covs = cov_of(res, "g", ["Intercept", "x"]), cov_of(res, "h", ["Intercept"])
    A = loadings([block(data, "g", covs[0]), block(data, "h", covs[1])])
    value, eta = laplace(*density_and_fixed(kind, data, estimates(res, kind)), A)
    assert res.converged
    assert_allclose(res.deviance, value, atol=1e-6)
    assert_allclose(res.predict(type="link"), eta, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_fit_is_the_maximum_of_the_exact_likelihood_with_its_standard_errors(kind):
    data = simulated(kind, groups=20, size=6, seed=1)
    res = linmix.fit(f"{response_of(kind)} ~ x + (1 | g)", data, **KINDS[kind])
    values = estimates(res, kind)
    cuts = np.cumsum([len(each) for each in values.values()])

    def exact(x):
        *parts, sd = np.split(x, cuts)
        return integrated(
            *density_and_fixed(kind, data, dict(zip(values, parts, strict=True))),
            *block(data, "g", sd[None] ** 2)[:3],
            61,
        )

    at = np.concatenate([*values.values(), res.varcorr.sdcor])
    steps = 1e-3 * np.eye(len(at))
    gradient = np.array([exact(at + a) - exact(at - a) for a in steps]) / 2e-3
    ups, centre = [exact(at + a) for a in steps], exact(at)
    hessian = np.array([[exact(at + a + b) for b in steps] for a in steps]) - np.add.outer(ups, ups) + centre
    cov = 2e-6 * np.linalg.inv(hessian)
    assert_allclose(res.deviance, centre, atol=0.015)
    assert gradient @ cov @ gradient / 4 < 0.02**2  # in standard errors
    se = np.concatenate([res.bse, *(res.coef_table(part=part).se for part in parts_of(kind))])
    assert_allclose(se, np.sqrt(cov.diagonal())[:-1], rtol=0.015)
    assert res.aic == pytest.approx(res.deviance + 2 * len(at))


@pytest.mark.parametrize("kind", ["binary", "poisson", "ordinal"])
def test_quadrature_over_a_slope_gives_the_exact_likelihood(kind):
    data = simulated(kind, groups=30, size=4, seed=2)
    res = linmix.fit("y ~ x + (x | g)", data, quadrature=21, **KINDS[kind])
    own = block(data, "g", cov_of(res, "g", ["Intercept", "x"]))[:3]
    assert_allclose(res.deviance, integrated(*density_and_fixed(kind, data, estimates(res, kind)), *own, 71), atol=2e-4)


def test_quadrature_removes_most_of_laplaces_error_for_nested_factors():
    rng, inner = np.random.default_rng(0), np.arange(600) // 2
    outer = inner // 10
    data = pd.DataFrame({"g": inner, "h": outer})
    data["y"] = 1 * (rng.logistic(size=600) < 2 * rng.normal(size=300)[inner] + 0.8 * rng.normal(size=30)[outer])
    density = partial(log_density, data.y.to_numpy(), family="binomial", link="logit")
    fits = [linmix.fit("y ~ (1 | g) + (1 | h)", data, family="binomial", quadrature=nodes) for nodes in (1, None)]
    points = [np.r_[res.params, res.varcorr.sdcor] for res in fits]
    best = optimize.minimize(lambda x: nested_integrated(density, x[0], inner, outer, *x[1:], 25), points[1], tol=1e-2)
    laplaces, corrected = (abs(each[1] - best.x[1]) for each in points)
    assert corrected < laplaces / 4


@pytest.mark.parametrize("kind", ["trials", "gamma"])
def test_known_covariances_weights_and_offsets_enter_the_laplace_value(kind):
    data = simulated(kind).assign(w=lambda d: np.exp(d.u / 3))
    among = kinship(np.arange(16))
    formula = f"{response_of(kind)} ~ x + offset(u / 4) + diag(x | g) + (1 | h)"
    res = linmix.fit(formula, data, weights="w", cov={"g": among}, quadrature=1, **KINDS[kind])
    own = block(data, "g", cov_of(res, "g", ["Intercept", "x"]), among.loc[range(16), range(16)].to_numpy())
    density, fixed = density_and_fixed(kind, data, estimates(res, kind), data.w.to_numpy())
    A = loadings([own, block(data, "h", cov_of(res, "h", ["Intercept"]))])
    assert_allclose(res.deviance, laplace(density, fixed + data.u.to_numpy() / 4, A)[0], atol=1e-6)


@pytest.mark.parametrize("term", ["ar1(0 + factor(h) | g)", "cs(0 + factor(h) | g)"])
def test_a_structured_term_has_the_dense_laplace_value(term):
    data = simulated("poisson", groups=24, size=12)
    res = linmix.fit(f"y ~ x + {term}", data, family="poisson")
    own = data.g.to_numpy(), np.eye(6)[data.h], cov_of(res, "g", list(res.ranef()["g"])), np.eye(24)
    value = laplace(*density_and_fixed("poisson", data, estimates(res, "poisson")), loadings([own]))[0]
    assert_allclose(res.deviance, value, atol=1e-6)
    assert any("stay with Laplace's approximation" in note for note in res.notes)


@pytest.mark.parametrize("kind", KINDS)
def test_without_random_terms_it_is_the_maximum_of_the_plain_likelihood(kind):
    data = simulated(kind, seed=3)
    res = linmix.fit(f"{response_of(kind)} ~ x", data, **KINDS[kind])
    values = estimates(res, kind)

    def deviance(x):
        parts = np.split(x, np.cumsum([len(each) for each in values.values()])[:-1])
        density, fixed = density_and_fixed(kind, data, dict(zip(values, parts, strict=True)))
        return -2 * density(fixed).sum()

    at = np.concatenate(list(values.values()))
    assert_allclose(res.deviance, deviance(at), atol=1e-8)
    assert_allclose([deviance(at + a) - deviance(at - a) for a in 1e-5 * np.eye(len(at))], 0, atol=1e-8)
    assert res.varcorr.empty


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_simulated_study_gives_back_its_parameters(kind):
    res = linmix.fit(
        f"{response_of(kind)} ~ x + (x || g) + (1 | h)", simulated(kind, 300, 10), quadrature=1, **KINDS[kind]
    )
    assert abs(res.params["x"] - SLOPE) < 3.5 * res.bse["x"]
    assert res.varcorr.sdcor[0] == pytest.approx(SD, abs=0.15)
    for part, truth in {"dispersion": LOG_DISPERSION, "zero_inflation": INFLATION, "thresholds": THRESHOLDS}.items():
        if part in parts_of(kind):
            table = res.coef_table(part=part).iloc[: np.size(truth)]
            assert (abs(table.estimate - truth) < 3.5 * table.se).all()
