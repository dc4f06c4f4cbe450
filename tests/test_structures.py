"""Fits with `residual=`, `variance=`, `cov=` and `sigma=`: closed forms, what must not change them, and refusals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import linmix
from tests.oracle import DenseFit
from tests.structured import FORMS, kinship, trial

DATA = trial(subjects=30, seed=3)
each_form = pytest.mark.parametrize("form", FORMS)


def fit(form, data=DATA, formula="y ~ x + arm", **options):
    return linmix.fit(formula, data, residual=f"{form}(t | id)", **options)


def assert_same(first, second):
    assert_allclose(first.deviance, second.deviance, atol=1e-6)
    assert_allclose(first.coef_table(), second.coef_table(), rtol=1e-3, atol=1e-6)


def refused(message):
    return pytest.raises(linmix.InputError, match=message)


@each_form
def test_neither_the_order_of_rows_nor_labels_nor_units_matter(form):
    res, ordered = fit(form), DATA.sort_values(["id", "t"])
    other = fit(form, ordered.assign(id="s" + (7 * ordered.id % 30).astype(str), t=ordered.t + 2020))
    assert_same(res, other)
    assert_allclose(other.resid[DATA.index], res.resid, atol=1e-5)
    assert_allclose(fit(form, DATA.assign(y=1e6 + 1e-3 * DATA.y)).bse, 1e-3 * res.bse, rtol=1e-4)
    assert_same(res, pickle.loads(pickle.dumps(res)))


@pytest.mark.parametrize("form", ["ar1", "ar1h", "toep", "sp_exp"])
def test_a_visit_that_everyone_missed_still_counts(form):
    data = DATA[DATA.t != 1]
    res = fit(form, data)
    sds = np.sqrt(np.diag(res.residual_cov()))
    correlations = res.residual_cov() / sds / sds[:, None]
    if form == "toep":
        assert list(res.residual_params().index) == ["sd", "rho[lag 1]", "rho[lag 2]", "rho[lag 3]"]
    else:
        assert_allclose(correlations.loc[0, [2, 3]], correlations.loc[2, 3] ** np.array([2, 3]))
    assert_allclose(res.deviance, DenseFit(res, data, residual=f"{form}(t | id)").deviance(True))
    assert_same(res, fit(form, DATA.assign(y=DATA.y.mask(DATA.t == 1))))
    if form != "sp_exp":
        assert_same(res, fit(form, data.assign(t=pd.Categorical.from_codes(data.t, list("dcba")))))


def test_each_arm_has_the_matrix_of_its_own_fit(load):
    data = load("Orthodont").query("Sex == 'Male' or age > 8")
    both = linmix.fit("distance ~ age * Sex", data, residual="us(age | Sex/Subject)").residual_cov()
    for sex, rows in data.groupby("Sex"):
        alone = linmix.fit("distance ~ age", rows, residual="us(age | Subject)").residual_cov()
        assert_allclose(both.loc[sex], alone.reindex(columns=both.columns), rtol=1e-4)


def test_times_that_no_group_has_together_have_no_covariance(load):
    data = load("Orthodont")
    data = data[data.age != np.where(data.Subject.factorize()[0] % 2, 8, 14)]
    res = linmix.fit("distance ~ age", data, residual="us(age | Subject)")
    assert np.argwhere(res.residual_cov().isna()).tolist() == [[0, 3], [3, 0]]
    assert_allclose(res.aic - res.deviance, 2 * (2 + 9))
    assert "cannot be estimated" in res.summary().notes[0]


@each_form
def test_text_times_out_of_numeric_order(form):
    weeks = ["week 2", "week 4", "week 10", "week 12"]
    data = DATA.assign(t=np.array(weeks)[DATA.t])
    if form == "sp_exp":
        with refused("must be a number"):
            fit(form, data)
    else:
        assert_same(fit(form, data), fit(form))


@each_form
def test_two_rows_at_one_time_are_shown(form):
    data = DATA.sort_values(["id", "t"]).reset_index(drop=True)
    data.loc[500] = data.loc[5]
    with refused(rf"id {data.id[5]} has t {data.t[5]} in rows 5(,| and) 500"):
        fit(form, data)


@pytest.mark.parametrize("rho", [-0.3, -0.1, 0.6])
def test_compound_symmetry_is_the_anova_estimate_of_either_sign(rho):
    y = np.random.default_rng(0).multivariate_normal(np.zeros(4), rho + (1 - rho) * np.eye(4), 40)
    res = fit("cs", {"y": y.ravel(), "id": np.arange(160) // 4, "t": np.arange(160) % 4}, "y ~ 1")
    between, within = 4 * y.mean(1).var(ddof=1), y.var(1, ddof=1).mean()
    assert_allclose(res.residual_params().rho, (between - within) / (between + 3 * within), rtol=1e-6)
    assert_allclose(res.coef_table()[["se", "df"]].iloc[0], [stats.sem(y.mean(1)), 39], rtol=1e-5)
    assert np.sign(res.residual_params().rho) == np.sign(rho)


def test_compound_symmetry_reaches_its_lower_bound():
    data = trial(missed=0)
    res = fit("cs", data.assign(y=data.y - data.groupby("id").y.transform("mean")), "y ~ factor(t)")
    assert_allclose(res.residual_params().rho, -1 / 3, atol=1e-6)
    assert res.is_singular
    assert "at its bound" in str(res)


@pytest.mark.parametrize("form", ["cs", "us", "toep"])
def test_a_random_intercept_adds_nothing_to_a_form_that_holds_it(form):
    with pytest.warns(linmix.FitWarning, match=rf"some variance between \(1 \| id\) and residual='{form}"):
        res = fit(form, formula="y ~ x + (1 | id)")
    alone = fit(form, formula="y ~ x")
    assert res.deviance == pytest.approx(alone.deviance, abs=1e-6)
    assert_allclose(res.coef_table()[["estimate", "se", "df"]], alone.coef_table()[["estimate", "se", "df"]], rtol=1e-3)


def test_a_random_intercept_beside_ar1_is_a_wider_model():
    both = fit("ar1", formula="y ~ x + arm + (1 | id)")
    assert both.deviance < min(fit("ar1").deviance, linmix.fit("y ~ x + arm + (1 | id)", DATA).deviance)
    assert_same(fit("cs"), linmix.fit("y ~ x + arm + (1 | id)", DATA))


def test_a_complete_unstructured_fit_is_the_sample_covariance():
    data = trial(missed=0)
    wide = data.pivot(index="id", columns="t", values="y")
    for reml in (True, False):
        assert_allclose(fit("us", data, "y ~ factor(t)", reml=reml).residual_cov(), wide.cov(ddof=int(reml)), rtol=1e-6)


def test_a_variance_for_each_group_gives_welchs_test():
    welch = stats.ttest_ind(DATA.y[DATA.arm == "b"], DATA.y[DATA.arm == "a"], equal_var=False)
    res = linmix.fit("y ~ arm", DATA, variance="~ arm")
    for ddf in ("satterthwaite", "kenward-roger"):
        assert_allclose(res.coef_table(ddf)[["t", "df", "p"]].iloc[1], [welch.statistic, welch.df, welch.pvalue], 1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_too_few_subjects_for_an_unstructured_covariance(seed):
    with refused("cannot be estimated"):
        fit("us", trial(subjects=5, visits=6, seed=seed, missed=0.1), "y ~ factor(t)")


def test_a_change_from_baseline_has_no_variance_at_the_baseline():
    data = trial(missed=0).sort_values(["id", "t"])
    with refused("No residual variance is left in some rows"):
        fit("us", data.assign(y=data.y - data.groupby("id").y.transform("first")), "y ~ factor(t)")


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_a_meta_analysis_has_the_best_between_study_variance(seed, reml):
    rng = np.random.default_rng(seed)
    v = np.exp(rng.normal(-3, 2, size=3 + seed))
    y = rng.standard_t(3, len(v)) * np.sqrt(v + 0.05 * (seed % 3))

    def deviance(tau2):
        w = 1 / (v + tau2)
        left = y - w @ y / w.sum()
        return w @ left**2 - np.log(w).sum() + reml * np.log(w.sum()) + (len(v) - reml) * np.log(2 * np.pi)

    grid = np.r_[0, np.geomspace(1e-6, 1e3, 200)]
    at = int(np.argmin(list(map(deviance, grid))))
    best = optimize.minimize_scalar(deviance, bounds=grid[[max(at - 1, 0), at + 1]], options={"xatol": 1e-12})
    res = linmix.fit("y ~ (1 | study)", {"y": y, "study": np.arange(len(v))}, sigma=1, weights=1 / v, reml=reml)
    w = 1 / (v + res.varcorr.vcov[0])
    assert_allclose(res.deviance, best.fun, atol=1e-6)
    assert_allclose([res.params.iloc[0], res.bse.iloc[0]], [w @ y / w.sum(), w.sum() ** -0.5])


def test_levels_without_rows_are_predicted_from_their_relatives():
    K = kinship(range(34))
    res = linmix.fit("y ~ x + (1 | id)", DATA, cov={"id": K})
    effects, seen, unseen = res.ranef()["id"].Intercept, list(range(30)), list(range(30, 34))
    expected = K.loc[unseen, seen] @ np.linalg.solve(K.loc[seen, seen], effects[seen])
    assert_allclose(effects[unseen], expected, atol=1e-9)
    assert_allclose(res.predict(pd.DataFrame({"id": unseen, "x": 0.0})), res.params.Intercept + expected, atol=1e-9)
    assert res.blups().set_index("level").n[unseen].eq(0).all()
    assert res.ngroups == {"id": 30}
    assert_same(res, linmix.fit("y ~ x + (1 | id)", DATA, cov={"id": 1e6 * K.loc[seen, seen[::-1]]}))


def test_a_singular_relationship_of_clones_is_a_factor_of_their_families():
    family = np.arange(30) // 3
    K = pd.DataFrame(1.0 * (family[:, None] == family))
    assert_same(linmix.fit("y ~ x + (1 | id)", DATA, cov={"id": K}), linmix.fit("y ~ x + (1 | site)", DATA))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda K: K.drop(index=4, columns=4), "lacks some levels of id: 4"),
        (lambda K: K + np.tri(30), "not symmetric"),
        (lambda K: K - np.eye(30), "positive semi-definite"),
        (lambda K: K.mask(K < -0.2), "missing or infinite"),
        (lambda K: K.rename(index={0: 1}), "labels twice"),
        (lambda K: K.rename(columns={0: 99}), "same labels"),
        (lambda K: K.to_numpy(), "matched by label"),
    ],
)
def test_a_bad_relationship_matrix_is_refused(spoil, message):
    with refused(message):
        linmix.fit("y ~ x + (1 | id)", DATA, cov={"id": spoil(kinship(range(30)))})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"residual": "ar1(u | id)"}, "whole lags"),
        ({"residual": "ar1(t, u | id)"}, "one time"),
        ({"residual": "ar2(t | id)"}, "ar1"),
        ({"residual": "us(u | id)"}, "limit is 500"),
        ({"residual": "cs(t | u)"}, "one row per level"),
        ({"residual": 1}, "must be text"),
        ({"variance": "y ~ x"}, "fixed terms alone"),
        ({"variance": "~ (1 | id)"}, "fixed terms alone"),
    ],
)
def test_bad_options_are_refused(options, message):
    with refused(message):
        linmix.fit("y ~ x", DATA, **options)


def test_a_row_without_a_time_or_a_variance_is_dropped():
    data, lost = DATA.astype({"t": float}), DATA.index[[2, 9]]
    data.loc[lost[0], "t"] = data.loc[lost[1], "u"] = np.nan
    res = fit("ar1", data, variance="~ u")
    assert_same(res, fit("ar1", DATA.drop(lost), variance="~ u"))
    assert res.resid.isna().sum() == 2


def test_the_summary_shows_what_was_estimated(load):
    text = str(linmix.fit("FEV1 ~ ARMCD * AVISIT", load("fev_data"), residual="us(AVISIT | USUBJID)"))
    assert "Residual covariance within USUBJID" in text
    assert "VIS2 18.649 30.053 VIS3" in " ".join(text.split())
    text = str(linmix.fit("distance ~ age", load("Orthodont"), residual="ar1(age | Subject)", variance="~ age"))
    assert all(part in text for part in ("Residual structure (ar1)", "SD ratio", "that at the mean of age."))


def test_an_ar1_term_that_leaves_no_residual_is_ar1_errors():
    data, rng = trial(subjects=60, visits=5), np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(range(5), range(5)))
    smooth = rng.multivariate_normal(np.zeros(5), 0.6 ** (lags**1.5), (2, 60))[:, data.id, data.t]
    res, errors = (
        linmix.fit("y ~ x + ar1(0 + factor(t) | id)", data.assign(y=smooth[0])),
        fit("ar1", data.assign(y=smooth[0]), "y ~ x"),
    )
    assert res.converged and res.is_singular
    assert "residual variance is estimated as zero" in str(res)
    assert_allclose(res.deviance, errors.deviance, atol=5e-3)
    assert_allclose(res.coef_table()[["se", "df"]], errors.coef_table()[["se", "df"]], rtol=1e-2)
    many = linmix.fit_many("~ x + ar1(0 + factor(t) | id)", data, np.c_[smooth[1], data.y])
    assert many.status.is_singular.tolist() == [many[0].is_singular, many[1].is_singular] == [True, False]
