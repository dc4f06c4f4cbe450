"""Simulated power, against the noncentral F where that is exact."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import linmix
from linmix import InputError
from tests.conftest import load

SLEEP = load("sleepstudy")
PILOT = linmix.fit("Reaction ~ Days + (Days | Subject)", SLEEP)


def exact(noncentrality, num_df, den_df, alpha=0.05):
    return stats.ncf.sf(stats.f.isf(alpha, num_df, den_df), num_df, den_df, noncentrality)


def assert_near(table, term, truth):
    """Within 3.3 Monte Carlo errors, which one seed in a thousand would miss."""
    assert abs(table.power[term] - truth) < 3.3 * np.sqrt(truth * (1 - truth) / table.n[term])


def subjects(count, days=10):
    return pd.DataFrame({"Subject": np.repeat(np.arange(count), days), "Days": np.tile(np.arange(days), count)})


def test_a_split_plot_has_the_power_of_its_noncentral_f():
    design = pd.DataFrame([(i, "ab"[i % 2], dose) for i in range(12) for dose in "xyz"], columns=["id", "arm", "dose"])
    params = {"arm[T.b]": 6, "dose[T.y]": 0.5, "dose[T.z]": 1} | {f"arm[T.b]:dose[T.{d}]": 0 for d in "yz"}
    table = linmix.power(
        "y ~ arm * dose + (1 | id)", design, params=params, varcorr={"id": 25}, sigma=1, n=20_000, seed=1
    )
    assert_near(table, "arm", exact(36 * 3**2 / (3 * 25 + 1), 1, 10))
    assert_near(table, "dose", exact(12 * 2 * 0.5**2, 2, 20))
    assert_near(table, "arm:dose", 0.05)
    interval = stats.binomtest(round(table.power["arm"] * 20_000), 20_000).proportion_ci()
    assert_allclose(table.loc["arm", ["lower", "upper"]], interval, rtol=1e-8)
    assert not table.failed.any()


def test_least_squares_with_weights_and_another_alpha():
    design = {"x": [0, 1] * 10, "w": [4] * 20}
    table = linmix.power("~ x", design, params=[5, 1], sigma=2, weights="w", alpha=0.01, n=20_000, seed=1)
    assert_near(table, "x", exact(5, 1, 18, 0.01))


def test_a_pilots_slope_is_tested_against_the_slopes_of_new_subjects():
    table = PILOT.power(subjects(40), params={"Days": 2.5}, n=4000, seed=1)
    assert_near(table, "Days", exact(40 * 2.5**2 / (PILOT.varcorr.vcov[1] + PILOT.scale / 82.5), 1, 39))


def test_a_pilots_transforms_keep_their_meaning():
    plain = linmix.fit("Reaction ~ Days + (1 | Subject)", SLEEP)
    scaled = linmix.fit("Reaction ~ scale(Days) + (1 | Subject)", SLEEP)
    first, second = (res.power(subjects(8, 3), n=200, seed=1).to_numpy() for res in (plain, scaled))
    assert 0.1 < first[0, 0] < 0.9
    assert_allclose(first, second)


def test_a_known_sigma_stays_known():
    studies = pd.DataFrame({"y": [1.0, 2, 0, 3], "x": [0, 1, 0, 1], "w": [1.0, 2, 3, 4]})
    pilot = linmix.fit("y ~ x", studies, weights="w", sigma=1)
    table = pilot.power(studies.assign(w=4), weights="w", params={"x": 1}, n=20_000, seed=1)
    assert_near(table, "x", stats.ncx2.sf(stats.chi2.isf(0.05, 1), 1, 4))
    with pytest.raises(InputError, match="weights="):
        pilot.power(studies)


def test_a_pilots_residual_structure_carries_over():
    pilot = linmix.fit("Reaction ~ Days", SLEEP[SLEEP.Days < 4], residual="us(Days | Subject)")
    design, X = subjects(60, 4).sample(frac=1, random_state=1), np.c_[np.ones(4), np.arange(4)]
    variance = np.linalg.inv(60 * X.T @ np.linalg.solve(pilot.residual_cov(), X))[1, 1]
    assert_near(pilot.power(design, params={"Days": 3}, n=400, seed=1), "Days", exact(9 / variance, 1, 59))
    with pytest.raises(InputError, match="its own times"):
        pilot.power(subjects(60, 3))


def test_a_pilots_variance_model_holds_where_the_design_is_centred_elsewhere():
    pilot = linmix.fit("Reaction ~ Days", SLEEP, variance="~ Days")
    variances = np.square(pilot.simulate(4000, seed=1).std(axis=1))[SLEEP.Days >= 6].to_numpy()[:4]
    design, X = subjects(100, 4).eval("Days = Days + 6"), np.c_[np.ones(4), np.arange(6, 10)]
    variance = np.linalg.inv(100 * X.T @ (X / variances[:, None]))[1, 1]
    assert_near(pilot.power(design, params={"Days": 5}, n=400, seed=1), "Days", exact(25 / variance, 1, 398))


def test_every_form_of_the_parameters_gives_the_same_studies():
    table, names = PILOT.varcorr, ["Intercept", "Days"]
    a, b, c, _ = table.vcov
    matrix = pd.DataFrame([[a, c], [c, b]], names, names)
    forms = [
        (PILOT.params[::-1], table, None),
        (PILOT.params.to_dict(), table.drop(columns="vcov")[::-1], None),
        (PILOT.params.tolist(), table.drop(columns="sdcor")[:-1], PILOT.sigma),
        (PILOT.params, {"Subject": matrix.to_numpy(), "Residual": PILOT.scale}, None),
        (PILOT.params, {"Subject": matrix.iloc[::-1, ::-1]}, PILOT.sigma),
        (PILOT.params, {"Subject": {"Intercept": a, "Days": b, ("Days", "Intercept"): c}}, PILOT.sigma),
    ]
    expected = PILOT.power(subjects(4), varcorr=table, n=100, seed=1)
    assert 0.2 < expected.power["Days"] < 0.9
    for params, varcorr, sigma in forms:
        table = linmix.power(PILOT.formula, subjects(4), params=params, varcorr=varcorr, sigma=sigma, n=100, seed=1)
        assert_frame_equal(table, expected)


def test_a_term_with_nothing_left_to_test_has_no_power():
    design = subjects(5).assign(again=lambda rows: 2 * rows.Days)
    table = linmix.power("~ Days + again", design, params={"Days": 10}, sigma=1, n=10, seed=1, type=1)
    assert table.loc["Days", ["power", "upper"]].tolist() == [1, 1]
    assert table.loc["again", ["power", "lower", "upper"]].isna().all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params": {"days": 1}}, "Days"),
        ({"params": {}}, "no value for 'Days'"),
        ({"params": [1]}, "a value for each of"),
        ({"params": {"Days": np.nan}}, "finite"),
        ({"varcorr": None}, "no variance for"),
        ({"varcorr": 4}, "must be a frame"),
        ({"varcorr": {"subject": 1}}, "not a grouping factor"),
        ({"varcorr": {"Subject": 1}}, "a variance for each of"),
        ({"varcorr": {"Subject": {"Days": 1}}}, "no variance for 'Intercept'"),
        ({"varcorr": {"Subject": [1, -1]}}, "negative"),
        ({"varcorr": {"Subject": [[1, 2], [2, 1]]}}, "impossible"),
        ({"varcorr": {"Subject": [[0, 1e-9], [1e-9, 1]]}}, "impossible"),
        ({"varcorr": {"Subject": [[1, 0.5], [0, 1]]}}, "not symmetric"),
        ({"varcorr": PILOT.varcorr.assign(vcov=[900, 35, 9, 650])}, "disagree for Subject Intercept"),
        ({"formula": "~ Days + (Days || Subject)", "varcorr": PILOT.varcorr}, "where the formula has none"),
        ({"sigma": None}, "residual SD"),
        ({"sigma": 0}, "positive"),
        ({"design": subjects(6, 2)}, "cannot be told from the residual"),
        ({"formula": "~ 1 + (Days | Subject)", "params": {}}, "no fixed term"),
        ({"alpha": 5}, "alpha"),
        ({"type": 4}, "type"),
        ({"n": 0}, "whole number"),
    ],
)
def test_refusals(changes, message):
    given = {"formula": PILOT.formula, "design": subjects(6), "params": {"Days": 1}, "varcorr": {"Subject": [1, 1]}}
    with pytest.raises(InputError, match=message):
        linmix.power(**{**given, "sigma": 1, **changes})


def test_a_planned_design_is_checked_too():
    with pytest.raises(InputError, match="cannot be told from the residual"):
        PILOT.power(subjects(6, 2))
    with pytest.raises(InputError, match="no column 'Days'"):
        PILOT.power({"Subject": [1, 2]})
    pilot = linmix.fit("weight ~ group", load("PlantGrowth"))
    with pytest.raises(InputError, match="'trt3'"):
        pilot.power({"group": ["ctrl", "trt3"] * 5})


def test_planned_dates_are_not_read_as_the_pilots_numbers():
    start = pd.Timestamp("2020-01-01")
    with pytest.raises(InputError, match="'Days' holds dates"):
        PILOT.power(SLEEP.assign(Days=start + pd.to_timedelta(SLEEP.Days, unit="D")))
    by_date = SLEEP.assign(Subject=start + pd.to_timedelta(SLEEP.Subject.cat.codes, unit="D"))
    assert_frame_equal(PILOT.power(by_date, n=20, seed=1), PILOT.power(SLEEP, n=20, seed=1))
