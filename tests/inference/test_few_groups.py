"""The default tests: which hypotheses are corrected, by how much, and that they hold their level."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx

import linmix
from linmix.fitting.fits import Fits
from linmix.inference.fixed import few_groups
from linmix.inference.fixed.kenward_roger import KenwardRoger
from tests.insides import fitted_state

FORMULA = "y ~ treated + x + (x | g)"
SIZES = (3, 5, 8, 12, 20)
DF_AT_LARGE_VARIANCES = 3 / (1 + 2 / 3) ** 1.2  # five groups leave 3 df, and κ tends to 1 + 2/3


def trial(sizes=SIZES, ratio=3.0, count=1):
    """A simulated design with every other group treated, and `count` responses (n, count) without fixed effects."""
    rng, g = np.random.default_rng(7), np.repeat(np.arange(len(sizes)), sizes)
    x = np.concatenate([np.linspace(-1.5, 1.5, size) for size in sizes])
    intercepts, slopes = ratio * rng.normal(size=(2, count, len(sizes)))
    Y = (intercepts[:, g] + slopes[:, g] * x + rng.normal(size=(count, len(g)))).T
    t = np.concatenate([np.arange(size) for size in sizes])
    return pd.DataFrame({"y": Y[:, 0], "g": g, "x": x, "t": t, "treated": g % 2}), Y


def test_only_the_group_effect_is_corrected():
    res = linmix.fit(FORMULA, trial()[0])
    table, plain, adjusted = (res.coef_table(ddf) for ddf in (None, "satterthwaite", "kenward-roger"))
    assert table.loc["x"].tolist() == approx(plain.loc["x"].tolist())
    assert table.se["treated"] == approx(adjusted.se["treated"])
    inflation, df = (adjusted.se["treated"] / plain.se["treated"]) ** 2, adjusted.df["treated"]
    assert table.df["treated"] == approx(max(df / inflation**1.2, DF_AT_LARGE_VARIANCES), abs=0.01)
    assert res.bse.tolist() == approx(plain.se.tolist())


def test_no_fit_has_fewer_df_than_at_large_variances():
    data, Y = trial(ratio=0, count=30)
    many = linmix.fit_many(FORMULA[2:], data, Y)
    default, adjusted = (many.coef_table(ddf=ddf).query("term == 'treated'").df for ddf in (None, "kenward-roger"))
    assert adjusted.min() < 1.5
    assert default.min() == approx(DF_AT_LARGE_VARIANCES, abs=0.01)


@pytest.mark.parametrize(
    ("formula", "sizes"),
    [("y ~ treated + x + (1 | g)", SIZES), ("y ~ treated * x + (x | g)", SIZES), (FORMULA, SIZES * 6)],
)
def test_elsewhere_the_default_is_satterthwaites(formula, sizes):
    res = linmix.fit(formula, trial(sizes)[0])
    assert_frame_equal(res.coef_table(), res.coef_table("satterthwaite"))
    assert "Kenward" not in str(res) and "Satterthwaite's df" in str(res)


@pytest.mark.parametrize("random", ["(1 | g)", "(x | g)", "(x + I(x^2) | g)", "(1 | site/g)", "(1 | g) + (1 | t)"])
@pytest.mark.parametrize("fixed", ["treated + x", "treated * x", "I(g + x / 10)"])
def test_the_cheap_checks_pass_over_no_design_that_needs_correcting(fixed, random):
    for groups in (6, 12, 24, 36, 60):
        data = trial((SIZES * 12)[:groups])[0].assign(site=lambda d: d.g // 2)
        problem = fitted_state(linmix.fit(f"y ~ {fixed} + {random}", data)).problem
        inflation = KenwardRoger(Fits.at_variance(problem, few_groups.LARGE_VARIANCE)).joint_inflation(
            np.eye(problem.p)
        )[0]
        assert few_groups._at_large_variances(problem) or inflation < few_groups.MAX_INFLATION


def test_every_test_of_the_effect_agrees():
    data = trial()[0]
    res = linmix.fit(FORMULA, data)
    row = res.coef_table().loc["treated"]
    pairs = res.emmeans("treated", at={"treated": [0, 1]}).pairs()
    compared = linmix.compare(linmix.fit("y ~ x + (x | g)", data), res)
    others = res.pvalues["treated"], res.anova().p["treated"], res.f_test("treated").p, compared.p.iloc[1]
    assert [*others, pairs.table.p.iloc[0]] == approx([row.p] * 5)
    assert "Kenward-Roger" in str(res) and "Kenward-Roger" in str(pairs)
    assert res.conf_int().loc["treated"].tolist() == approx(res.t_test("treated").iloc[0, -2:].tolist())
    interval = res.predict_interval({"treated": [0], "x": [0]}, re=False)[["lower", "upper"]]
    assert interval.to_numpy() == approx(res.t_test("Intercept")[["lower", "upper"]].to_numpy())


def test_an_ml_fit_is_corrected_with_the_reml_variances():
    ml, reml = (linmix.fit(FORMULA, trial()[0], reml=reml) for reml in (False, True))
    assert ml.coef_table().loc["treated"][1:3].tolist() == approx(reml.coef_table().loc["treated"][1:3].tolist(), 1e-4)
    assert ml.coef_table().estimate.tolist() == ml.params.tolist()


@pytest.mark.parametrize(
    "options", [{}, {"reml": False}, {"sigma": 1}, {"variance": "~ x"}, {"residual": "ar1(t | g)"}], ids=str
)
def test_a_batch_gives_each_fit_its_own_tests(options):
    data, Y = trial(count=3, ratio=1)
    many = linmix.fit_many(FORMULA[2:], data, Y, **options)
    for ddf in (None, "satterthwaite", "kenward-roger")[: 2 + options.get("reml", True)]:
        for method, columns in (("coef_table", ["se", "df"]), ("anova", ["F", "den_df"])):
            single = pd.concat([getattr(many[name], method)(ddf=ddf) for name in many])
            assert getattr(many, method)(ddf=ddf)[columns].to_numpy() == approx(single[columns].to_numpy(), rel=1e-3)


def test_the_level_and_the_power_hold():
    data = trial()[0]

    def rate(effect, variance):
        varcorr = {"g": variance * np.eye(2)}
        table = linmix.power(FORMULA, data, params={"treated": effect, "x": 0}, varcorr=varcorr, sigma=1, seed=1)
        return table.power["treated"]

    assert 0.03 < rate(0, 9) < 0.075
    assert rate(5, 0.09) > 0.9
