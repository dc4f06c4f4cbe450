"""Standard errors and intervals of the variance parameters, and of functions of them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import linmix
from linmix import FitWarning, InputError
from tests.oracle.fit import DenseFit

SLEEP, GROWTH = linmix.datasets.load("sleepstudy"), linmix.datasets.load("Orthodont")
ENDS = ["lower", "upper"]
ICC = "g / (g + Residual)"


def one_way(tau, seed, groups=8, size=5, unit=1):
    rng, g = np.random.default_rng(seed), np.arange(groups).repeat(size)
    return pd.DataFrame({"g": g, "y": unit * (tau * rng.normal(size=groups)[g] + rng.normal(size=len(g)))})


def mean_squares(data):
    """Between and within the groups, and their df."""
    means, groups = data.groupby("g").y.transform("mean"), data.g.nunique()
    df = np.array([groups - 1, len(data) - groups])
    return np.array([((means - data.y.mean()) ** 2).sum(), ((data.y - means) ** 2).sum()]) / df, df


def excess(data, between, within):
    """How far the REML criterion of a balanced one-way layout at these variances lies above its least value."""
    squares, df = mean_squares(data)
    best = squares if squares[0] > squares[1] else np.full(2, squares @ df / df.sum())
    criteria = [df @ (np.log(each) + squares / each) for each in (np.array([within + 5 * between, within]), best)]
    return criteria[0] - criteria[1]


def test_the_covariance_in_a_balanced_layout_is_that_of_its_mean_squares():
    data = one_way(1.5, 0)
    squares, df = mean_squares(data)
    change = np.array([[1 / 5, -1 / 5], [0, 1]])
    cov = linmix.fit("y ~ 1 + (1 | g)", data).cov_varcorr()
    assert list(cov) == list(cov.index) == ["g", "Residual"]
    assert_allclose(cov, change @ np.diag(2 * squares**2 / df) @ change.T, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(("tau", "seed"), [(1.5, 0), (0.4, 1), (0, 3), (30, 2)])
def test_profiles_of_an_icc_and_a_total_sd_end_at_the_cutoff(tau, seed, unit):
    data = one_way(tau, seed, unit=unit)
    table = linmix.fit("y ~ 1 + (1 | g)", data).derived({"icc": ICC, "total": "sqrt(g + Residual)"})

    def least(function, low, high):
        inside = optimize.minimize_scalar(function, bounds=(low, high), options={"xatol": 1e-11}).fun
        return min(inside, function(low))

    for icc in table.loc["icc", ENDS]:
        above = least(lambda log, r=icc: excess(data, *unit**2 * np.exp(log) * np.array([r, 1 - r])), -5, 15)
        assert above < stats.chi2.ppf(0.95, 1) if icc == 0 else abs(above - stats.chi2.ppf(0.95, 1)) < 2e-3
    for sd in table.loc["total", ENDS]:
        above = least(lambda r, sd=sd: excess(data, r * sd**2, (1 - r) * sd**2), 0, 1 - 1e-9)
        assert abs(above - stats.chi2.ppf(0.95, 1)) < 2e-3


def test_a_zero_variance_has_a_profile_interval_but_no_standard_error():
    res = linmix.fit("y ~ 1 + (1 | g)", one_way(0, 3))
    assert res.is_singular
    expressions = {"icc": ICC, "sd": "sqrt(Residual)", "ratio": "Residual / g", "log": "log(g)"}
    table = res.derived(expressions)
    assert table.se.isna().tolist() == [True, False, True, True] and "no standard error" in str(table)
    assert table.estimate["icc"] == table.lower["icc"] == 0 < table.upper["icc"] < 1
    assert table.estimate["ratio"] == table.upper["ratio"] == np.inf and table.lower["log"] == -np.inf
    assert_allclose(table.lower["ratio"], 1 / table.upper["icc"] - 1, rtol=1e-3)
    assert_allclose(np.exp(table.upper["log"] / 2), res.varcorr_int().upper[0], rtol=1e-3)
    assert res.derived(ICC, "wald")[ENDS].isna().all(axis=None)
    assert res.cov_varcorr().isna().to_numpy().tolist() == [[True, True], [True, False]]
    assert res.derived(expressions, "bootstrap", n=50, seed=1).upper["ratio"] == np.inf


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("method", ["profile", "bootstrap"])
def test_an_expression_for_a_row_of_varcorr_has_that_rows_interval(method, reml):
    res = linmix.fit("Reaction ~ Days + (Days | Subject)", SLEEP, reml=reml)
    first, second = "`Subject[Intercept]`", "`Subject[Days]`"
    rows = [
        f"{first}^0.5",
        f"sqrt({second})",
        f"`Subject[Intercept, Days]` / sqrt({first} * {second})",
        "Residual^(1/2)",
    ]
    table = res.derived(dict(enumerate(rows)), method, n=40, seed=1)
    assert_allclose(table, res.varcorr_int(method=method, n=40, seed=1)[list(table)], rtol=1e-4)


@pytest.mark.parametrize(
    ("random", "options"),
    [
        ("", {"residual": "ar1(age | Subject)"}),
        ("", {"residual": "us(age | Subject)"}),
        (" + (1 | Subject)", {"variance": "~ age"}),
    ],
)
def test_the_residuals_own_parameters_agree_with_the_dense_likelihood(random, options):
    data = GROWTH[GROWTH.Sex == "Male"].reset_index(drop=True)
    res = linmix.fit(f"distance ~ age{random}", data, **options)
    model, table = DenseFit(res, data, **options), res.varcorr_int()
    own = table.iloc[len(res.varcorr) :].set_index("term1")
    places = [model.labels.index(name) for name in own.index]
    assert places and set(own.index) == set(res.residual_params().index) - {"sd"}
    assert_allclose(own.estimate, model.theta[places])
    assert_allclose(own.se, np.sqrt(model.cov_theta.diagonal())[places], rtol=2e-3)
    least = model.profile(held=(places[-1], own.upper.iloc[-1]))
    assert_allclose(least - res.deviance, stats.chi2.ppf(0.95, 1), rtol=2e-3)


def test_groups_with_their_own_means_and_variances_are_separate_samples():
    res = linmix.fit("distance ~ Sex", GROWTH, variance="~ Sex")
    samples = GROWTH.groupby("Sex", observed=True).distance.agg(["var", "size"])
    cov = res.cov_varcorr()
    assert list(cov) == [f"Residual[{sex}]" for sex in samples.index]
    assert_allclose(cov, np.diag(2 * samples["var"] ** 2 / (samples["size"] - 1)), atol=1e-4)
    with pytest.raises(InputError, match=r"Did you mean .*Residual\[Female\]"):
        res.derived("Residual")


def test_walds_intervals_are_symmetric_in_the_log_sd_and_in_fishers_z():
    table = linmix.fit("Reaction ~ Days + (Days | Subject)", SLEEP).varcorr_int(0.1, "wald")
    z, (sd, _, r, _) = stats.norm.ppf([0.05, 0.95]), table.itertuples()
    assert_allclose(np.log([sd.lower, sd.upper]), np.log(sd.estimate) + z * sd.se / sd.estimate)
    assert_allclose(np.arctanh([r.lower, r.upper]), np.arctanh(r.estimate) + z * r.se / (1 - r.estimate**2))


@pytest.mark.parametrize("residual", ["ar1h(age | Sex/Subject)", "sp_exp(age | Sex/Subject)"])
def test_the_labels_of_arms_do_not_change_walds_intervals(residual):
    renamed = GROWTH.assign(Sex=np.where(GROWTH.Sex == "Male", "rhodes", "log_variance["))
    plain = GROWTH.assign(Sex=np.where(GROWTH.Sex == "Male", "b", "a"))
    first, second = (linmix.fit("distance ~ age", data, residual=residual) for data in (renamed, plain))
    table = second.varcorr_int(method="wald")
    assert table[ENDS].notna().all(axis=None)
    assert_allclose(first.varcorr_int(method="wald")[ENDS], table[ENDS])


def test_least_squares_has_the_exact_interval():
    res = linmix.fit("Reaction ~ Days", SLEEP)
    precision = res.derived("1 / Residual")[ENDS].iloc[0]
    assert_allclose(precision, stats.chi2.ppf([0.025, 0.975], res.df_resid) / res.ssr)


def test_many_residual_parameters_get_walds_intervals():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"id": np.arange(60).repeat(11), "visit": np.tile(np.arange(11), 60), "y": rng.normal(size=660)}
    )
    res = linmix.fit("y ~ 1", data, residual="us(visit | id)")
    table = res.varcorr_int()
    assert len(table) == 1 + 66 and "66 own parameters are Wald's" in " ".join(str(table).split())
    assert_allclose(table[ENDS][1:], res.varcorr_int(method="wald")[ENDS][1:])
    assert_allclose(res.derived("sqrt(`Residual[0]`)")[ENDS], table[ENDS][:1], rtol=1e-3)


def test_confounded_variances_give_a_warning_and_no_standard_error():
    data = one_way(1.5, 0)
    with pytest.warns(FitWarning):
        res = linmix.fit("y ~ 1 + (1 | g) + (1 | h)", data.assign(h=data.g))
    with pytest.warns(FitWarning):
        table = res.derived({"one": "g", "both": "g + h"})
    assert np.isnan(table.se["one"]) and table.lower["one"] == 0
    assert_allclose(table.loc["both", ENDS], linmix.fit("y ~ 1 + (1 | g)", data).derived("g")[ENDS].iloc[0], rtol=1e-3)


@pytest.mark.parametrize(
    ("expressions", "message"),
    [
        ("G / Residual", "'G' is not among the parameters"),
        ("__import__('os')", "An expression is made of"),
        ("g:h", "backticks"),
        ({"a": 1}, "dict from names to expressions"),
        ({}, "1 to 200"),
        ("g +", "g +"),
    ],
)
def test_refusals(expressions, message):
    with pytest.raises(InputError, match=message):
        linmix.fit("y ~ 1 + (1 | g)", one_way(1.5, 0)).derived(expressions)
