"""The three errors of the BLUPs."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx
from scipy import stats

import linmix
from benchmarks import calibration
from tests.inference.studies import dense, each_model, fitted, study

both_kinds = pytest.mark.parametrize("kind", ["deviation", "total"])


@each_model()
@both_kinds
def test_errors_with_known_variances_are_hendersons(name, kind):
    res = fitted(name)
    model = dense(name)
    keys = list(model.effects.itertuples(index=False, name=None))
    fixed = np.array([res.params.index == key[2] for key in keys]) * (kind == "total")
    left = fixed - model.G @ model.Z.T @ model.W @ model.X
    conditional, prior = model.conditional_cov.diagonal(), model.G.diagonal()
    prediction = conditional + (left @ model.cov_beta @ left.T).diagonal()
    for se, variance in (("conditional", conditional), ("prediction", prediction)):
        table = res.blups(kind, se, alpha=0.1).set_index(["group", "level", "term"]).loc[keys]
        assert table.estimate.to_numpy() == approx(model.b + fixed @ model.beta, abs=1e-8)
        assert table.se.to_numpy() ** 2 == approx(variance, abs=1e-9)
        assert table.weight.to_numpy() * prior == approx(prior - conditional, abs=1e-9)
        half = (table.upper - table.estimate).to_numpy()
        assert half[prior > 0] == approx(stats.norm.isf(0.05) * table.se.to_numpy()[prior > 0])
    assert (res.blups(kind).set_index(["group", "level", "term"]).loc[keys].se.to_numpy() ** 2 > prediction).all()


def test_one_way_weights_and_totals():
    data = study()
    res = linmix.fit("y ~ (1 | g)", data)
    table, groups = res.blups("total"), data.groupby("g").y
    assert table.columns.tolist() == ["group", "level", "term", "estimate", "se", "lower", "upper", "n", "weight"]
    precision = groups.size().to_numpy() / res.scale
    weight = precision / (precision + 1 / res.varcorr.vcov[0])
    assert table.n.tolist() == groups.size().tolist() and table.weight.to_numpy() == approx(weight)
    assert table.estimate.to_numpy() == approx(weight * groups.mean().to_numpy() + (1 - weight) * res.params.iloc[0])


def test_far_from_zero_the_correction_is_kackar_and_harvilles():
    """In a balanced layout the total is ȳⱼ − (ȳⱼ − ȳ) MSE/MSB, where the mean squares are independent χ²."""
    rng, m, n = np.random.default_rng(0), 200, 4
    y = 2 * rng.normal(size=(m, 1)) + rng.normal(size=(m, n))
    table = linmix.fit("y ~ (1 | g)", {"y": y.ravel(), "g": np.repeat(np.arange(m), n)}).blups("total")
    within, between, dfs = y.var(1, ddof=1).mean(), n * y.mean(1).var(ddof=1), np.array([m * (n - 1), m - 1])
    share = within / between
    known = within / n * (1 - share * (1 - 1 / m))
    variance = known + (share * (y.mean(1) - y.mean())) ** 2 * (2 / dfs).sum()
    slopes = within / n * np.array([1 - 2 * share * (1 - 1 / m), share * (1 - 1 / m)])
    df = variance**2 / ((slopes**2 / dfs).sum() + (variance**2 - known**2) / dfs.sum())  # the correction follows σ²
    assert table.se.to_numpy() == approx(np.sqrt(variance), rel=1e-6)
    assert (table.upper - table.estimate).to_numpy() == approx(stats.t.isf(0.025, df) * np.sqrt(variance), rel=1e-6)


@both_kinds
@pytest.mark.parametrize("se", ["conditional", "prediction", "corrected"])
def test_no_interval_is_exact_at_a_zero_variance(kind, se):
    res = fitted("zero variance")
    table = res.blups(kind, se)
    assert (table.weight == 0).all() and (table.upper - table.lower).between(0.3 * res.sigma, 5 * res.sigma).all()
    assert_frame_equal(table[["lower", "upper"]], res.blups(kind)[["lower", "upper"]])


def test_intervals_do_not_leap_as_a_variance_reaches_zero():
    y = np.random.default_rng(0).normal(size=(8, 6))
    means = y.mean(1, keepdims=True) - y.mean()
    edge = np.sqrt(y.var(1, ddof=1).mean() / (6 * means.var(ddof=1)))
    widths = []
    for stretch in (0.999, 1.001):
        data = {"y": (y + means * (edge * stretch - 1)).ravel(), "g": np.repeat(np.arange(8), 6)}
        res = linmix.fit("y ~ (1 | g)", data)
        assert res.is_singular == (stretch < 1)
        widths.append(res.blups().eval("upper - lower").to_numpy())
    assert widths[0] == approx(widths[1], rel=0.2)


@both_kinds
@pytest.mark.parametrize("response", ["y", "flat"])
def test_errors_follow_the_units(kind, response):
    data, formula = study(), f"{response} ~ x + (x | g)"
    expected = linmix.fit(formula, data, weights="w").blups(kind)
    table = linmix.fit(formula, data.assign(x=data.x * 1e5, w=data.w * 1e4), weights="w").blups(kind)
    for column in ("se", "lower", "upper"):
        assert (table[column] * np.where(table.term == "x", 1e5, 1)).to_numpy() == approx(expected[column], rel=1e-3)


def test_the_default_intervals_cover_with_eight_unequal_groups():
    _, *deviation, _, _, total = calibration.coverages(calibration.Cell(False, 8, 1), seed=0, count=1500)
    assert deviation[0] < deviation[1] < 0.93 < deviation[2] < 0.97 and 0.93 < total < 0.97


def test_a_fit_without_fixed_effects_has_nothing_to_add_for_them():
    res = linmix.fit("y ~ 0 + (1 | g)", study())
    pd.testing.assert_frame_equal(res.blups("total", "prediction"), res.blups(se="conditional"))


@pytest.mark.parametrize("options", [{"kind": "coef"}, {"se": True}, {"alpha": 95}])
def test_refusals(options):
    with pytest.raises(linmix.InputError, match="must be"):
        fitted("slopes").blups(**options)
    with pytest.raises(linmix.InputError, match="no random terms"):
        linmix.fit("y ~ x", study()).blups()
