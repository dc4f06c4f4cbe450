"""Satterthwaite and Kenward-Roger against dense algebra, exact tests, and what must not change them."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx
from scipy import stats

import linmix
from linmix.fitting import covariance_derivatives, parameter_covariance
from linmix.inference.fixed.kenward_roger import scaled_f
from tests.inference.studies import MODELS, dense, each_model, fitted, study
from tests.oracle import DenseFit

each_method = pytest.mark.parametrize("ddf", [None, "satterthwaite", "kenward-roger"])


@each_model("zero variance", "singular slopes")
def test_satterthwaite_uses_the_observed_information(name):
    res = fitted(name)
    assert not res.is_singular
    expected = dense(name).t_tests(np.eye(len(res.params)))
    assert res.coef_table("satterthwaite").df.to_numpy() == approx(expected.df.to_numpy(), rel=1e-4)


@each_model("ML")
def test_kenward_roger_uses_the_expected_information(name):
    res = fitted(name)
    table, expected = res.coef_table("kenward-roger"), dense(name).t_tests(np.eye(len(res.params)), "kenward-roger")
    assert table.se.to_numpy() ** 2 == approx(expected.se.to_numpy() ** 2, rel=1e-6)
    assert table.df.to_numpy() == approx(expected.df.to_numpy(), rel=1e-5)


@each_model("ML")
@each_method
def test_the_cheaper_differences_of_large_models_agree(name, ddf, monkeypatch):
    expected = fitted(name).coef_table(ddf)
    monkeypatch.setattr(parameter_covariance, "CENTRAL_WORK", 0)
    monkeypatch.setattr(covariance_derivatives, "CENTRAL_WORK", 0)
    assert_frame_equal(
        linmix.fit(MODELS[name][0], study(), **MODELS[name][1]).coef_table(ddf).drop(columns="p"),
        expected.drop(columns="p"),
        rtol=2e-3,
    )


@pytest.mark.parametrize("term", ["cs(0 + f | g)", "cs(0 + f | g, hom = TRUE)", "ar1(0 + f | g)"])
def test_kenward_roger_takes_a_curved_structure_by_its_tangent(term, load):
    data = load("Machines").rename(columns={"Machine": "f", "Worker": "g"}).drop([0, 1, 20, 33, 34, 50])
    res = linmix.fit(f"score ~ f + {term}", data)
    expected = DenseFit(res, data).t_tests(np.eye(3), "kenward-roger").df.to_numpy()
    assert res.coef_table("kenward-roger").df.to_numpy() == approx(expected, rel=1e-5)


@each_method
@pytest.mark.parametrize("kind", [None, 1, 2, 3])
def test_a_balanced_split_plot_has_the_classical_table(ddf, kind, load):
    oats = load("Oats")
    classical = linmix.fit("yield ~ Block * Variety + factor(nitro) * Variety", oats).anova(1).mean_sq
    table = linmix.fit("yield ~ factor(nitro) * Variety + (1 | Block/Variety)", oats).anova(kind, ddf)
    errors = classical[["Residual", "Block:Variety", "Residual"]].to_numpy()
    F = classical.iloc[[2, 1, 4]].to_numpy() / errors
    assert table.F.to_numpy() == approx(F, rel=1e-6)
    assert table.den_df.tolist() == approx([45, 10, 45], rel=1e-6)
    assert table.p.to_numpy() == approx(stats.f.sf(F, [3, 2, 6], [45, 10, 45]), rel=1e-4)


@each_method
@pytest.mark.parametrize("groups", [4, 5, 6, 7, 8])
def test_a_balanced_test_is_exact_down_to_one_df(ddf, groups):
    rng = np.random.default_rng(groups)
    g = np.repeat(np.arange(groups), 4)
    data = pd.DataFrame({"y": 20 * rng.normal(size=groups)[g] + rng.normal(size=len(g)), "g": g, "arm": g % 3})
    ours = linmix.fit("y ~ factor(arm) + (1 | g)", data).anova(ddf=ddf)
    exact = linmix.fit("y ~ factor(arm)", data.groupby("g").mean()).anova()
    assert ours.iloc[0, 2:].tolist() == approx(exact.iloc[0, 2:].tolist(), rel=1e-5)


@pytest.mark.parametrize("groups", [3, 4, 5, 12])
def test_kenward_roger_is_hotellings_test(groups):
    rng = np.random.default_rng(groups)
    g, x = np.repeat(np.arange(groups), 6), np.tile(np.arange(6.0), groups)
    y = 30 * rng.normal(size=groups)[g] + 10 * rng.normal(size=groups)[g] * x + rng.normal(size=len(g))
    test = linmix.fit("y ~ x + (x | g)", {"y": y, "x": x, "g": g}).f_test(np.eye(2), "kenward-roger")
    lines = np.polyfit(x[:6], y.reshape(groups, 6).T, 1)
    T2 = groups * lines.mean(1) @ np.linalg.solve(np.cov(lines), lines.mean(1))
    assert [test.F, test.den_df] == approx([T2 * (groups - 2) / (2 * groups - 2), groups - 2], rel=1e-4)


@pytest.mark.parametrize("q", [1, 2, 3, 10])
def test_the_scaled_f_is_always_a_distribution(q):
    for A2 in np.geomspace(1e-9, 50, 120):
        for A1 in np.linspace(q * A2, 0 if q > 1 else A2, 12):
            scale, df = scaled_f(q, np.array(A1), np.array(A2))
            assert 0 < scale < 1.1 and df > 0


@each_method
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.assign(w=data.w * 1e6),
        lambda data: data.assign(w=data.w * 1e-6),
        lambda data: data.assign(y=data.y * 1e-9),
        lambda data: data.assign(y=data.y + 1e7),
        lambda data: data.assign(x=data.x * 1e4 + 2e7),
        lambda data: data.sample(frac=1, random_state=0).assign(g=lambda d: -d.g),
    ],
)
def test_units_and_order_change_no_test(ddf, change):
    tables = [linmix.fit("y ~ x * arm + (x | g)", d, weights="w").anova(ddf=ddf) for d in (study(), change(study()))]
    assert_frame_equal(*(table.iloc[:, 2:] for table in tables), rtol=1e-4)


@each_method
@pytest.mark.parametrize("sigma", [1e-3, 1e-6])
def test_a_tiny_residual_variance_keeps_its_df(ddf, sigma):
    data = study()
    data["y"] = data.x + np.cos(3 * data.g) + sigma * data.flat
    df = linmix.fit("y ~ x + z + (1 | g)", data).coef_table(ddf).df
    assert df.tolist() == approx([7, len(data) - 10, 7], rel=0.01)


@each_method
def test_a_flat_direction_adds_nothing(ddf):
    data = study(groups=12).assign(odd=lambda d: d.g % 2, even=lambda d: 1 - d.g % 2)
    flat = linmix.fit("y ~ x + odd + (odd | g)", data).coef_table(ddf)
    assert_frame_equal(flat, linmix.fit("y ~ x + odd + (0 + odd + even || g)", data).coef_table(ddf), rtol=1e-3)


@each_method
def test_a_random_column_of_zeros_adds_nothing(ddf):
    res = linmix.fit("y ~ x + arm + (x + zero | g)", study().assign(zero=0.0))
    assert_frame_equal(res.coef_table(ddf), fitted("slopes").coef_table(ddf), rtol=1e-3)


def test_a_zero_variance_raises_the_df_and_is_noted():
    res = fitted("zero variance")
    assert res.coef_table().df.to_numpy() == approx(res.nobs - 4)
    assert res.coef_table("kenward-roger").df["arm[T.b]"] < 7
    assert "raises them" in " ".join(res.summary().notes)
    assert not fitted("intercepts").summary().notes


@each_method
def test_least_squares_is_exact_and_a_known_sigma_normal(ddf):
    data = study()
    assert (linmix.fit("y ~ arm", data, reml=False).coef_table(ddf).df == len(data) - 3).all()
    res = linmix.fit("flat ~ arm", data, sigma=1)
    assert res.coef_table(ddf).p.to_numpy() == approx(2 * stats.norm.sf(res.tvalues.abs()))
    test = res.anova(ddf=ddf).loc["arm"]
    assert test.p == approx(stats.chi2.sf(2 * test.F, 2))


@each_method
def test_a_known_sigma_at_a_zero_variance_has_a_p(ddf):
    res = linmix.fit("flat ~ arm + (1 | g)", study(), sigma=1)
    assert res.coef_table(ddf).p.between(0, 1).all() and res.anova(ddf=ddf).p.between(0, 1).all()


@each_method
def test_no_fixed_effects_give_empty_tables(ddf):
    res = linmix.fit("y ~ 0 + (1 | g)", study())
    assert res.coef_table(ddf).shape == (0, 5) and res.anova(ddf=ddf).shape == (0, 6)


def test_kenward_roger_refuses_an_ml_fit():
    with pytest.raises(linmix.InputError, match="needs a REML fit"):
        fitted("ML").anova(ddf="kenward-roger")
