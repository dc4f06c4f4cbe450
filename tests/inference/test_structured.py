"""Tests, BLUPs and refits with `residual=`, `variance=`, `cov=` or `sigma=`, against dense algebra and mmrm."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmix
from linmix.engine.objectives import residual_expansion
from linmix.fitting import parameter_covariance
from tests.oracle import DenseFit
from tests.reference.values import cases, key
from tests.structured import FORMS, kinship, trial

DATA = trial(subjects=30, seed=3)
FIXED = "y ~ x + arm + factor(t)"
MODELS = {form: ("", {"residual": f"{form}(t | id)"}) for form in FORMS} | {
    "arms": ("", {"residual": "csh(t | arm/id)", "weights": "w"}),
    "slopes": ("+ (x | id)", {"residual": "ar1(t | id)"}),
    "sites": ("+ (1 | site)", {"residual": "toep(t | id)", "variance": "~ u"}),
    "crossed": ("+ (1 | site) + (1 | rater)", {"residual": "ar1(t | id)", "weights": "w"}),
    "variance": ("", {"variance": "~ arm + u"}),
    "mixed variance": ("+ (1 | id) + (1 | rater)", {"variance": "~ arm", "weights": "w"}),
    "related": ("+ (1 | id) + (1 | rater)", {"cov": {"id": kinship(range(33))}}),
    "related series": ("+ (1 | site)", {"cov": {"site": kinship(range(12))}, "residual": "ar1(t | id)"}),
    "known": ("+ (1 | id)", {"sigma": 1.2, "weights": "w"}),
    "known series": ("+ (1 | site)", {"sigma": 1.5, "residual": "ar1(t | id)"}),
    "known variance": ("+ (1 | id)", {"sigma": 1.2, "variance": "~ arm"}),
}
each_model = pytest.mark.parametrize("name", MODELS)
some_models = pytest.mark.parametrize("name", ["us", "slopes", "crossed", "variance", "related series", "known"])


def refitted(name, data):
    random, options = MODELS[name]
    return linmix.fit(f"{FIXED} {random}", data, **options)


@cache
def fitted(name):
    return refitted(name, DATA)


@cache
def dense(name):
    assert not fitted(name).is_singular
    return DenseFit(fitted(name), DATA, **MODELS[name][1])


@each_model
def test_satterthwaite_and_anova(name):
    res, model = fitted(name), dense(name)
    rows = np.eye(len(res.params))
    assert_allclose(res.coef_table("satterthwaite").df, model.t_tests(rows).df, rtol=1e-3)
    visits, table = rows[res.params.index.str.startswith("factor")], res.anova()
    values = visits @ model.beta
    wald = values @ np.linalg.solve(visits @ model.cov_beta @ visits.T, values) / 3
    assert_allclose(table.F["factor(t)"], wald, rtol=1e-8)
    assert_allclose(table.den_df["x"], res.coef_table().df["x"], rtol=1e-8)


@each_model
def test_kenward_roger(name):
    res = fitted(name)
    table, expected = res.coef_table("kenward-roger"), dense(name).t_tests(np.eye(len(res.params)), "kenward-roger")
    assert_allclose(table.se**2, expected.se**2, rtol=1e-4)
    assert_allclose(table.df, expected.df, rtol=1e-3)
    assert_allclose(res.anova(ddf="kenward-roger").F["x"], table.t["x"] ** 2, rtol=1e-6)


@pytest.mark.parametrize("case", cases("structures"), ids=lambda case: case["residual"])
def test_against_mmrm(case, load):
    data = load(case["data"])
    if case["data"] == "Orthodont":
        data = data.assign(visit=pd.Categorical(data.age))[(data.index + 1) % 7 != 0]
    res = linmix.fit(case["formula"], data, residual=case["residual"])
    assert -1e-5 < res.deviance - case["deviance"] < 1e-7
    joint = np.eye(len(res.params))[res.params.index.str.contains(case["joint"])]
    for method in ("satterthwaite", "kenward-roger", "CR2"):
        options, theirs = {"robust" if method == "CR2" else "ddf": method}, case[method]
        table = res.coef_table(**options).rename(index=key).loc[list(map(key, theirs["label"]))]
        assert_allclose(table.estimate, theirs["estimate"], atol=1e-4)
        assert_allclose(table[["se", "df"]].T, [theirs["se"], theirs["df"]], rtol=1e-5)
        if method != "CR2":  # mmrm's robust F test is not Hotelling's
            test = res.f_test(joint, **options)
            assert_allclose(test.F, theirs["F"], rtol=1e-5)
        if method == "kenward-roger":  # Satterthwaite's df for several rows depend on their basis
            assert_allclose(test.den_df, theirs["den_df"], rtol=1e-5)


def test_a_complete_mmrm_gives_hotellings_test():
    data = trial(subjects=12, missed=0).sort_values(["id", "t"])
    res = linmix.fit("y ~ factor(t)", data, residual="us(t | id)")
    gains = np.diff(data.y.to_numpy().reshape(12, 4))
    square = 12 * gains.mean(0) @ np.linalg.solve(np.cov(gains.T), gains.mean(0))
    assert_allclose(res.anova(ddf="kenward-roger")[["F", "den_df"]].iloc[0], [square * 9 / 33, 9], rtol=1e-5)


@pytest.mark.parametrize(("name", "cluster"), [("us", "id"), ("arms", "id"), ("slopes", "id"), ("sites", "site")])
def test_cr2_is_that_of_the_whitened_rows(name, cluster):
    table = fitted(name).coef_table(robust="CR2")
    cov, _ = dense(name).cr2(DATA[cluster], np.eye(len(table)))
    assert_allclose(table.se, np.sqrt(cov.diagonal()), rtol=1e-7)


@pytest.mark.parametrize("robust", ["HC3", "CR2"])
def test_robust_errors_take_modelled_variances_as_weights(robust):
    res = fitted("variance")
    weighted = linmix.fit(FIXED, DATA, weights=1 / dense("variance").R.diagonal())
    assert_allclose(res.coef_table(robust=robust), weighted.coef_table(robust=robust), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("us", {"robust": "HC3"}, "has residual="),
        ("us", {"robust": "CR2", "cluster": "t"}, "correlated residuals of id cross t"),
        ("crossed", {"robust": "CR2"}, "different levels of rater"),
        ("related", {"robust": "CR2"}, "not available with cov="),
    ],
)
def test_robust_errors_are_refused_by_name(name, options, message):
    with pytest.raises(linmix.InputError, match=message):
        fitted(name).coef_table(**options)


@pytest.mark.parametrize("name", [name for name, (random, _) in MODELS.items() if random])
def test_blups(name, monkeypatch):
    res, model = fitted(name), dense(name)

    def blups(**options):
        return model.effects.merge(res.blups(**options))

    conditional = model.conditional_cov.diagonal()
    prediction = (model.G - model.G @ model.Z.T @ model.P @ model.Z @ model.G).diagonal()
    table = blups(se="conditional")
    assert_allclose(table.estimate, model.b, atol=1e-8)
    assert_allclose(table.se**2, conditional, rtol=1e-7)
    assert_allclose(table.weight, 1 - conditional / model.G.diagonal(), atol=1e-7)
    assert_allclose(blups(se="prediction").se ** 2, prediction, rtol=1e-7)
    # Away from the boundary the correction is Kackar and Harville's alone.
    monkeypatch.setattr("linmix.fitting.parameter_covariance.FAR_FROM_ZERO", -1)
    rates = model.derivatives(lambda theta: model.at(theta).b)
    assert_allclose(blups().se ** 2, prediction + (rates * (model.cov_theta @ rates)).sum(0), rtol=1e-3)
    monkeypatch.undo()
    assert (blups().se ** 2 > prediction).all()


@each_model
def test_simulated_responses_have_the_models_distribution(name):
    res = fitted(name)
    model, count = dense(name), 4000
    draws = res.simulate(count, seed=1).to_numpy() - (model.X @ model.beta)[:, None]
    white = np.linalg.solve(np.linalg.cholesky(model.V), draws)
    assert np.abs(white.mean(1)).max() * count**0.5 < 4.5
    assert (
        np.abs((white @ white.T / count - np.eye(len(white))) / (1 + np.eye(len(white))) ** 0.5).max() * count**0.5 < 5
    )


@some_models
def test_refit_bootstrap_and_fit_many_are_fresh_fits(name):
    res, (random, options) = fitted(name), MODELS[name]
    Y = res.simulate(3, seed=5)
    boot = res.bootstrap(3, seed=5)
    Y.iloc[[3, 40, 41], 2] = np.nan
    many = linmix.fit_many(f"{FIXED[2:]} {random}", DATA, Y, **options)
    for i, column in enumerate(Y):
        data = DATA.assign(y=Y[column])
        fresh = refitted(name, data)
        assert_allclose(many[column].deviance, fresh.deviance, atol=1e-6)
        assert_allclose(many[column].params, DenseFit(fresh, data.dropna(), **options).beta, atol=1e-5)
        table, tests = (each[each.response == column] for each in (many.coef_table(), many.anova()))
        assert_allclose(table[["estimate", "se", "df"]], fresh.coef_table()[["estimate", "se", "df"]], 1e-3, 1e-5)
        assert_allclose(tests[["F", "den_df"]], fresh.anova()[["F", "den_df"]], rtol=1e-3)
        if i < 2:
            assert_allclose(res.refit(Y[column]).deviance, fresh.deviance, atol=1e-6)
            assert_allclose(boot.params.iloc[i], fresh.params, atol=1e-5)


@pytest.mark.parametrize(("residual", "reml"), [("us(t | id)", False), ("us(t | arm/id)", True)])
def test_with_many_visits_the_df_from_the_expansion_are_those_from_the_rows(residual, reml, monkeypatch):
    data = trial(subjects=120, visits=7, seed=1, missed=0.1)
    data = data[(data.arm == "a") | (data.t < 6)]  # one arm has fewer times

    def tables():
        res = linmix.fit(FIXED, data, residual=residual, reml=reml, weights="w")
        return [res.coef_table(ddf)[["se", "df"]] for ddf in ("satterthwaite", "kenward-roger")[: 1 + reml]]

    with monkeypatch.context() as patch:
        patch.setattr(residual_expansion, "MIN_PARAMETERS", np.inf)
        patch.setattr(parameter_covariance, "CENTRAL_WORK", np.inf)
        from_rows = tables()
    from_expansion = tables()
    assert not from_expansion[0].equals(from_rows[0])
    assert_allclose(from_expansion, from_rows, rtol=1e-7)
