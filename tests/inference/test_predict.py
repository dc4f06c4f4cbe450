"""Predictions and their intervals against the dense model, and on new rows as users have them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linmix
from linmix import InputError
from linmix.fitting import conditional
from linmix.inference.prediction import intervals
from tests import structured
from tests.inference.kinds import DATA, KIN, KINDS, fitted
from tests.oracle import DenseFit

# Levels that never met, so that their covariances are off the pattern of the cross-products.
MIXED = DATA.assign(rater=np.roll(DATA.rater, 1), site=np.roll(DATA.site, 2), x=DATA.x + 1).drop(columns="y")


def dense_prediction(model, new):
    """The estimates less any offset, and their error variances with β known and with β estimated."""
    X, Z = model.fixed_matrix(new), model.matrices.Z(new)
    return X @ model.beta + Z @ model.b, np.diag(Z @ model.conditional_cov @ Z.T), model.prediction_variances(X, Z)


@pytest.mark.parametrize("kind", KINDS)
def test_as_the_dense_model(kind):
    res, model = fitted(kind)
    new = MIXED.assign(id=MIXED.id + 4) if "relatives" in kind and "residual" not in KINDS[kind][1] else MIXED
    estimate, known, variance = dense_prediction(model, new)
    assert_allclose(res.predict(new), estimate + new.u * ("offset" in res.formula), atol=1e-7)
    assert_allclose(res.predict(), res.fittedvalues)
    assert_allclose(res.predict_interval(new, se="prediction").se ** 2, variance, rtol=1e-6)
    if model.Z.size:
        assert_allclose(res.predict_interval(new, se="conditional").se ** 2, known, rtol=1e-6)
    observed = res.predict_interval(new, "prediction", "prediction")
    assert_allclose(observed.se**2, variance + model.R.diagonal(), rtol=1e-6)
    corrected = res.predict_interval(new, "prediction")
    assert (corrected.se >= observed.se * (1 - 1e-9)).all()
    assert (corrected.upper >= observed.upper - 1e-9).all()
    assert_allclose(res.predict_interval(kind="prediction"), res.predict_interval(DATA, "prediction"), rtol=1e-6)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "relatives" not in kind])
def test_a_new_observation_of_new_levels_has_the_marginal_variance(kind):
    res, model = fitted(kind)
    interval = res.predict_interval(DATA, "prediction", "prediction", re=False)
    assert_allclose(interval.se**2, np.diag(model.V + model.X @ model.cov_beta @ model.X.T), rtol=1e-6)


def test_the_df_see_the_error_of_the_residual_variance():
    """With a variance for each arm and nothing else, a prediction interval is each arm's own."""
    res = linmix.fit("y ~ arm", DATA, variance="~ arm")
    own = linmix.fit("y ~ 1", DATA[DATA.arm == "b"]).predict_interval({"arm": ["b"]}, "prediction")
    assert_allclose(res.predict_interval({"arm": ["b"]}, "prediction"), own, rtol=1e-4)


def test_least_squares_has_the_t_interval():
    res, model = fitted("least squares")
    interval = res.predict_interval(MIXED, "prediction", alpha=0.1)
    variance = dense_prediction(model, MIXED)[2] + res.scale
    assert_allclose(interval.upper - interval.estimate, stats.t.ppf(0.95, res.df_resid) * np.sqrt(variance))


def test_a_balanced_split_plot_has_one_error_for_every_row(load):
    """It is σ√hat. lme4 2.0-6's predict(se.fit=TRUE) gives 10.3 to 17.1, as it omits its factor's permutation."""
    res = linmix.fit("yield ~ factor(nitro) * Variety + (1 | Block/Variety)", load("Oats"))
    assert_allclose(res.predict_interval(se="prediction").se, res.sigma * 0.330226**0.5, rtol=1e-5)


def test_a_level_has_the_interval_of_its_blup():
    res = linmix.fit("y ~ 1 + (1 | id)", DATA)
    for se in ("corrected", "prediction", "conditional"):
        blups = res.blups("total", se=se)
        interval = res.predict_interval({"id": blups.level}, se=se)
        assert_allclose(interval, blups[list(interval)], rtol=1e-6)


def test_the_population_has_the_interval_of_its_mean():
    res = fitted("slopes")[0]
    table = res.emmeans("arm", at={"x": 2}).table
    assert_allclose(res.predict_interval({"arm": ["a", "b"], "x": [2, 2]}, re=False), table.drop(columns="df"))


def test_chunks_change_nothing(monkeypatch):
    res, new = fitted("crossed")[0], pd.concat([MIXED] * 130)
    whole = res.predict_interval(MIXED, "prediction")
    monkeypatch.setattr(conditional, "SOLVED_AT_ONCE", 1)
    monkeypatch.setattr(intervals, "_BATCH_FLOATS", 115_000)
    assert_allclose(res.predict_interval(new, "prediction"), pd.concat([whole] * 130), rtol=1e-6)


@pytest.mark.parametrize("term", ["poly(x, 3)", "scale(x)", "bs(x, df=4)", "ns(x, 3)", "x + offset(scale(u))"])
def test_one_new_row_has_the_training_transform(term):
    res = linmix.fit(f"y ~ {term} + (scale(x) | id)", DATA)
    assert res.predict(DATA.iloc[[9]])[9] == pytest.approx(res.fittedvalues[9])


@pytest.mark.parametrize("dtype", [float, str, "Int8", "category", "string[pyarrow]"])
def test_levels_are_matched_by_label(dtype):
    res = linmix.fit("y ~ factor(t) + (1 | site/id)", DATA)
    new = DATA[DATA.t > 1].iloc[::-3]
    assert_allclose(res.predict(new[["t", "site", "id"]].astype(dtype)), res.fittedvalues[new.index])


def test_an_unseen_level():
    res, new = linmix.fit("y ~ arm + (x | id)", DATA), pd.DataFrame({"arm": "a", "id": [99], "x": 2.0})
    with pytest.raises(InputError, match=r"'arm' has levels .* 'c'"):
        res.predict(new.assign(arm="c"), allow_new_levels=True)
    with pytest.raises(InputError, match=r"'id' has levels .* 99"):
        res.predict(new)
    interval = res.predict_interval(new, se="prediction", allow_new_levels=True).iloc[0]
    assert interval.estimate == pytest.approx(res.params["Intercept"])
    assert interval.se**2 == pytest.approx(res.bse["Intercept"] ** 2 + res.varcorr.vcov[:3] @ [1, 4, 4])


def test_a_level_outside_cov_is_unrelated_and_of_the_mean_variance():
    res = fitted("relatives")[0]
    se = res.predict_interval({"x": [0], "id": [99]}, se="prediction", allow_new_levels=True).se[0]
    assert se**2 == pytest.approx(res.bse["Intercept"] ** 2 + res.varcorr.vcov[0] * np.diag(KIN["id"]).mean())


def test_relatives_with_no_rows_beside_a_larger_factor():
    cov = {"site": structured.kinship(np.arange(11), rank=6)}
    res = linmix.fit("y ~ x + (1 | id) + (1 | site)", DATA, cov=cov)
    new = MIXED.assign(site=MIXED.site + 3)
    variance = dense_prediction(DenseFit(res, DATA, cov=cov), new)[2]
    assert_allclose(res.predict_interval(new, se="prediction").se ** 2, variance, rtol=1e-6)


def test_re_needs_only_its_own_columns():
    res = linmix.fit("y ~ t + (x | id) + (1 | rater)", DATA)
    fixed = res.params["Intercept"] + res.params["t"] * DATA.t
    assert_allclose(res.predict(DATA[["t"]], re=False), fixed)
    own = res.ranef()["rater"].Intercept[DATA.rater].to_numpy()
    assert_allclose(res.predict(DATA[["t", "rater"]], re=["rater"]), fixed + own)
    with pytest.raises(InputError, match=r"no column 'x'.* \(x \| id\)"):
        res.predict_interval(DATA[["t"]], "prediction", re=False)


@pytest.mark.parametrize("kind", ["crossed", "by arm"])
def test_missing_values_and_no_rows(kind):
    res = fitted(kind)[0]
    new = MIXED.iloc[:4].assign(x=[np.nan, 1, 1, 1], t=[0, 1, None, 2], u=[1, 1, 1, None]).set_axis(list("aabb"))
    interval = res.predict_interval(new, "prediction")
    assert interval.index.equals(new.index)
    assert interval.upper.notna().tolist() == [False, True, *[kind == "crossed"] * 2]
    assert_allclose(interval.iloc[[1]], res.predict_interval(new.iloc[[1]], "prediction"))
    for empty in (new.iloc[:0], new.iloc[:1]):
        assert res.predict(empty).isna().all()
        assert res.predict_interval(empty, "prediction").shape == (len(empty), 4)


def test_a_new_observation_needs_what_its_variance_depends_on():
    with pytest.raises(InputError, match="needs the weight"):
        fitted("slopes")[0].predict_interval(MIXED.drop(columns="w"), "prediction")
    with pytest.raises(InputError, match=r"no column 't'.*us\(t \| id\)"):
        fitted("us")[0].predict_interval(MIXED.drop(columns="t"), "prediction")
    with pytest.raises(InputError, match="no variance for the t of row 0"):
        fitted("us")[0].predict_interval(MIXED.iloc[:1].assign(t=9), "prediction")
    with pytest.raises(InputError, match=r"no column 'u'.*variance="):
        fitted("variance")[0].predict_interval(MIXED.drop(columns="u"), "prediction")


def test_weights_times_a_constant_change_no_interval():
    res = fitted("slopes")[0]
    other = linmix.fit(res.formula, DATA, weights=DATA.w * 100)
    interval = other.predict_interval(MIXED, "prediction", weights=MIXED.w * 100)
    assert_allclose(interval, res.predict_interval(MIXED, "prediction"), rtol=1e-4)


def test_an_empty_cell_is_not_predicted():
    res = linmix.fit("y ~ arm * factor(t) + (1 | id)", DATA.query("arm == 'a' or t < 3"))
    with pytest.warns(UserWarning, match="not estimable"):
        interval = res.predict_interval(DATA)
    assert (interval.isna().all(axis=1) == DATA.eval("arm == 'b' and t == 3")).all()


CLOCKS = {
    "numbers": DATA.t,
    "dates": pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.t, "D"),
    "dates with a time zone": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(DATA.t, "D"),
    "durations": pd.to_timedelta(DATA.t, "D"),
}


@pytest.mark.parametrize("formula", ["y ~ when", "y ~ poly(when, 2)", "y ~ x + (when | id)", "y ~ x + offset(when)"])
@pytest.mark.parametrize("known", CLOCKS)
def test_dates_and_numbers_are_not_mixed(formula, known):
    res = linmix.fit(formula, DATA.assign(when=CLOCKS[known]))
    assert_allclose(res.predict(DATA.assign(when=CLOCKS[known])), res.fittedvalues)
    for given in CLOCKS.keys() - {known}:
        with pytest.raises(InputError, match=f"'when' holds {given} in the new data, but .* on {known}\\."):
            res.predict(DATA.assign(when=CLOCKS[given]))


def test_plain_dates_count_as_dates():
    plain = DATA.assign(when=CLOCKS["dates"].dt.date)
    res = linmix.fit("y ~ when", DATA.assign(when=CLOCKS["dates"]))
    assert_allclose(res.predict(plain), res.fittedvalues)
    with pytest.raises(InputError, match="'when' holds dates"):
        linmix.fit("y ~ when", DATA.assign(when=DATA.t)).predict(plain)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ arm + offset(u) + (x | id)"])
def test_lazy_predictions_line_up_with_the_columns_of_their_files(formula, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    dd.from_pandas(DATA.astype({"arm": "category"}), npartitions=4).to_parquet(tmp_path)
    res, frame = linmix.fit(formula, DATA), dd.read_parquet(tmp_path)
    assert_allclose((frame.y - res.predict(frame)).compute(), res.resid)
    assert_allclose(frame.assign(fitted=res.predict(frame)).compute().fitted, res.fittedvalues)
