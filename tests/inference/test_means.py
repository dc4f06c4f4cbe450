"""Marginal means against a grid that is built in full, and their adjustments against SciPy's distributions."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import linmix
from linmix import InputError
from linmix.inference.prediction import max_t
from tests.inference.kinds import DATA, KINDS, fitted


@pytest.mark.parametrize("kind", KINDS)
def test_as_the_dense_model_on_a_full_grid(kind):
    res, model = fitted(kind)
    grid = pd.DataFrame(itertools.product([-1, 2], "ab", range(4), range(24)), columns=["x", "arm", "t", "id"])
    L = model.fixed_matrix(grid).reshape(2, -1, len(model.beta)).mean(1)
    means = res.emmeans("x", at={"x": [-1, 2]}, ddf="satterthwaite")
    assert_allclose(means.table.estimate, L @ model.beta + DATA.u.mean() * ("offset" in res.formula), atol=1e-7)
    assert_allclose(means.table.se**2, np.diag(L @ model.cov_beta @ L.T), rtol=1e-6)
    for ddf in ("satterthwaite", "kenward-roger")[: 1 + res.reml]:
        slope, wanted = res.emtrends(var="x", ddf=ddf).table.iloc[0], res.coef_table(ddf).loc["x"]
        assert_allclose(slope[:3], wanted[:3], rtol=1e-6)
    assert means.pairs().table.p.iloc[0] == pytest.approx(res.pvalues["x"], rel=1e-5)


def test_the_means_follow_the_formulas_order_of_levels(load):
    data = load("PlantGrowth")
    means = linmix.fit("weight ~ relevel(group, 'trt2')", data).emmeans("group").table.estimate
    assert means.index.tolist() == ["trt2", "ctrl", "trt1"]
    assert_allclose(means, data.groupby("group").weight.mean()[means.index])


@pytest.mark.parametrize("formula", ["y ~ 0 + arm:factor(t) + x", "y ~ C(arm, 'sum') * factor(t) + scale(x)"])
def test_the_coding_changes_nothing(formula):
    actual, wanted = (
        linmix.fit(each, DATA).emmeans("t").pairs().table for each in (formula, "y ~ arm * factor(t) + x")
    )
    assert_frame_equal(actual, wanted)


def test_a_mean_over_an_empty_cell_is_marked():
    res = linmix.fit("y ~ arm * factor(t) + x + (1 | id)", DATA.query("arm == 'a' or t < 3"))
    assert res.emmeans("arm").table.estimable.tolist() == [True, False]
    means = res.emmeans("t")
    assert means.table.iloc[3, :5].isna().all()
    assert "not estimable" in repr(means)
    # The family is that of the three means that there are.
    assert_frame_equal(means.pairs().table.dropna().iloc[:, :-1], res.emmeans("t", at={"t": [0, 1, 2]}).pairs().table)


def test_a_covariate_that_is_collinear_with_a_factor():
    res = linmix.fit("y ~ factor(t) + dose", DATA.assign(dose=DATA.t**2))
    assert not res.emmeans("t").table.estimable.any()
    assert res.emmeans("t", at={"dose": 4}).table.estimable.tolist() == [False, False, True, False]


def test_nested_factors_are_combined_as_observed():
    means = linmix.fit("y ~ factor(site) + factor(id)", DATA).emmeans("site").table
    assert_allclose(means.estimate, DATA.groupby(["site", "id"]).y.mean().groupby("site").mean())


def test_tukey_has_a_family_in_each_level_of_by():
    table = linmix.fit("y ~ arm * factor(t)", DATA).emmeans("t", by="arm").pairs().table
    assert table.index[[0, 6]].tolist() == [("t0 - t1", "a"), ("t0 - t1", "b")]
    assert_allclose(table.p, stats.studentized_range.sf(table.t.abs() * 2**0.5, 4, 74), rtol=1e-5)
    assert_allclose((table.upper - table.estimate) / table.se, stats.studentized_range.isf(0.05, 4, 74) / 2**0.5, 1e-5)


@pytest.mark.parametrize(("k", "df"), [(3, 1.5), (3, np.inf), (10, 4), (100, 30)])
def test_the_studentized_range(k, df):
    t = np.array([0.5, 2.0, 4.0])
    wanted = stats.studentized_range.sf(t * 2**0.5, k, df)
    assert_allclose(max_t.of_pairs(k).beyond(t, np.full(3, df)), wanted, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("simple", [True, False])
def test_dunnett_is_the_multivariate_t(simple):
    root = np.c_[np.diag([1, 2, 0.5, 1]), np.ones(4)] if simple else np.random.default_rng(0).normal(size=(4, 5))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    distribution, df = max_t.of_correlated(root @ root.T), np.array([9.0])
    (t,) = distribution.quantiles(df, 0.05)
    law = stats.multivariate_t(shape=root @ root.T, df=9)
    assert 1 - law.cdf([t] * 4, lower_limit=[-t] * 4, maxpts=200_000, random_state=0) == pytest.approx(0.05, abs=1e-4)
    assert distribution.beyond(np.array([t]), df)[0] == pytest.approx(0.05)


@pytest.mark.parametrize(("low", "high"), [(4, 4), (280, 290), (1, 50), (1e15, 1e15)])
def test_the_p_values_of_many_pairs_are_those_of_each(low, high):
    rng = np.random.default_rng(0)
    t, df = np.r_[0, 1e6, rng.exponential(5, 1500)], rng.uniform(low, high, 1502)
    each = [max_t.of_pairs(60).beyond(t[i : i + 100], df[i : i + 100]) for i in range(0, len(t), 100)]
    assert_allclose(max_t.of_pairs(60).beyond(t, df), np.concatenate(each), rtol=2e-6, atol=1e-290)


@pytest.mark.parametrize("copies", [1, 2])
def test_the_multivariate_t_of_all_pairs_is_tukeys(copies):
    first, second = np.triu_indices(5, 1)
    root = np.vstack([sign * (np.eye(5)[first] - np.eye(5)[second]) for sign in (1, -1)[:copies]]) / 2**0.5
    t, df = np.array([0.3, 1, 2, 3, 5, 9]), np.full(6, 40.0)
    assert_allclose(max_t.of_correlated(root @ root.T).beyond(t, df), max_t.of_pairs(5).beyond(t, df), rtol=5e-4)


def test_contrasts_by_level_and_a_known_sigma():
    means = linmix.fit("y ~ factor(t)", DATA, sigma=2).emmeans("t")
    own, control = means.contrast({"last": {3: 1, 1: -1}}).table, means.contrast("control", ref=1).table
    assert own.estimate["last"] == pytest.approx(control.estimate["t3 - t1"])
    assert own.p["last"] == pytest.approx(2 * stats.norm.sf(abs(own.t["last"])))
    assert own.p["last"] < control.p["t3 - t1"] < 3 * own.p["last"]


def test_robust_errors_and_pickles():
    res = fitted("slopes")[0]
    actual = pickle.loads(pickle.dumps(res.emmeans("arm", robust="CR2"))).pairs(reverse=True).table
    wanted = res.coef_table(robust="CR2").loc["arm[T.b]"]
    assert_allclose(actual.iloc[0][wanted.index], wanted)


def test_a_large_response_keeps_its_differences():
    actual, wanted = (linmix.fit("y ~ arm + x + (1 | id)", each) for each in (DATA.assign(y=DATA.y + 1e9), DATA))
    assert_allclose(actual.emmeans("arm").pairs().table, wanted.emmeans("arm").pairs().table, rtol=1e-4)


def test_an_indicator_has_both_values_only_when_it_is_named():
    res = linmix.fit("y ~ b + x", DATA.assign(b=1 * (DATA.t == 0)))
    assert res.emmeans("b").table.index.tolist() == [0, 1]
    assert res.emmeans("x").table.estimate.iloc[0] == pytest.approx(DATA.y.mean())


def test_a_date_is_a_covariate_in_days():
    data = DATA.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.t, "D"))
    dated, plain = linmix.fit("y ~ arm * poly(day, 2)", data), linmix.fit("y ~ arm * poly(t, 2)", data)
    assert_allclose(dated.emmeans("arm").table, plain.emmeans("arm").table, rtol=1e-6)
    actual = dated.emtrends("arm", "day", at={"day": "2020-01-03"}).table
    assert_allclose(actual, plain.emtrends("arm", "t", at={"t": 2}).table, rtol=1e-5)
    with pytest.raises(InputError, match="needs dates"):
        dated.emmeans("arm", at={"day": 2})
    with pytest.raises(InputError, match="needs finite numbers"):
        plain.emmeans("arm", at={"t": pd.Timestamp("2020-01-03")})


def test_labels_stay_text():
    means = linmix.fit("y ~ g", DATA.assign(g=DATA.arm.map({"a": "<b>", "b": "c - d"}))).emmeans("g")
    assert means.pairs().table.index.tolist() == ["<b> - (c - d)"]
    assert "<b>" not in means._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.emmeans("id"), "not a column that the fixed part"),
        (lambda res: res.emmeans("arm", by="arm"), "each predictor once"),
        (lambda res: res.emmeans("arm", at={"arm": "z"}), "levels of 'arm' are"),
        (lambda res: res.emmeans("arm", at={"x": "high"}), "needs finite numbers"),
        (lambda res: res.emmeans("x").pairs(), "only one mean"),
        (lambda res: res.emmeans("arm").contrast("control", ref="z"), "not among the levels"),
        (lambda res: res.emmeans("arm").contrast({"c": [1, 0, -1]}), "each of 2 means"),
        (lambda res: res.emtrends("x", var="arm"), "is a factor"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call(fitted("slopes")[0])


@pytest.mark.parametrize("ordered", [False, True])
def test_a_dask_fit_gives_the_same(ordered):
    dd = pytest.importorskip("dask.dataframe")
    data = DATA.sort_values(["arm", "t"], ignore_index=True).assign(b=lambda d: 1.0 * (d.index > 30))
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.rater, "D")
    if ordered:
        data["arm"] = pd.Categorical(data.arm, ["b", "a"])
    frame, formula = dd.from_pandas(data, npartitions=5), "y ~ arm * factor(t) + poly(x, 2) + b + day + (1 | id)"
    lazy, held = (linmix.fit(formula, each, weights="w") for each in (frame, data))
    for call in (
        lambda res: res.emmeans(["arm", "b"], weights="proportional").table,
        lambda res: res.emmeans("t", by="arm").pairs().table,
        lambda res: res.emtrends(var="x").table,
        lambda res: pd.concat([res.r2(), res.icc()]).to_frame(),
        lambda res: res.predict_interval(data, "prediction"),
    ):
        assert_frame_equal(call(lazy), call(held), rtol=1e-5)
    assert_allclose(lazy.predict(frame).compute(), held.fittedvalues, rtol=1e-6)
    with pytest.raises(InputError, match="influence needs all the rows"):
        lazy.influence()
    with pytest.raises(InputError, match="predict_interval needs the new rows"):
        lazy.predict_interval(frame)


@pytest.mark.parametrize(
    ("response", "inverse"),
    [
        ("np.log10(v)", lambda x: 10**x),
        ("log(v + 0.5)", lambda x: np.exp(x) - 0.5),
        ("log2(3 + v)", lambda x: 2**x - 3),
        ("log1p(v)", np.expm1),
        ("sqrt(v - 1)", lambda x: x**2 + 1),
    ],
)
def test_means_go_back_to_the_column_itself(response, inverse):
    res = linmix.fit(f"{response} ~ arm + (1 | id)", DATA.assign(v=DATA.y + 10))
    link, back = res.emmeans("arm"), res.emmeans("arm", type="response")
    assert back.response == "v"
    assert_allclose(back.table[["estimate", "lower", "upper"]], inverse(link.table[["estimate", "lower", "upper"]]))
    difference = link.pairs().table.estimate  # only a plain log gives ratios
    assert_allclose(back.pairs().table.estimate, 10**difference if "10" in response else difference)
