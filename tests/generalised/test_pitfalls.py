"""Data and arguments on which other packages' generalised fits go wrong."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import linmix
from linmix import FitWarning, InputError
from linmix.families.binomial import BetaBinomial
from linmix.families.links import Logit
from linmix.families.protocols import Outcomes
from tests.generalised.simulated import KINDS, response_of, simulated
from tests.oracle.generalised import distribution

pytestmark = pytest.mark.filterwarnings("error::linmix.FitWarning")


def fit(kind, terms="x + (1 | g)", data=None, **options):
    data = simulated(kind) if data is None else data
    return linmix.fit(f"{response_of(kind)} ~ {terms}", data, **KINDS[kind] | options)


def noted(res, text):
    return any(text in note for note in res.notes)


@pytest.mark.parametrize("random", ["", "+ (1 | g)"])
@pytest.mark.parametrize("level", [0, 5])
@pytest.mark.parametrize("kind", ["binary", "cloglog", "trials", "poisson", "negative binomial", "ordinal"])
def test_a_level_of_only_zeros_is_named_and_the_rest_stands(kind, level, random):
    data = simulated(kind, size=12)
    data.loc[data.h == level, "y"] = 0
    with pytest.warns(FitWarning) as caught:
        res = fit(kind, f"x + factor(h) {random}", data, quadrature=5)
    with warnings.catch_warnings(action="ignore"):
        without = fit(kind, f"x + factor(h) {random}", data[data.h != level], quadrature=5)
    table, run_off = res.coef_table(), ["factor(h)[T.5]"] if level else res.params.index.drop("x").tolist()
    assert res.converged
    assert all(repr(name) in str(caught[0].message) for name in run_off)
    assert table.index[table.p.isna()].tolist() == res.bse.index[np.isinf(res.bse)].tolist() == run_off
    assert np.isinf(res.conf_int().loc[run_off]).all(axis=None)
    assert res.anova().p.isna().tolist() == [False, True]
    assert_allclose(res.llf, without.llf, atol=1e-5)
    assert_allclose(table.loc["x"], without.coef_table().loc["x"], rtol=5e-3)
    contrast = "factor(h)[T.3] - factor(h)[T.2] = 0"
    assert_allclose(res.t_test(contrast).se, without.t_test(contrast).se, rtol=1e-3)


@pytest.mark.parametrize("size", [8, 200])
@pytest.mark.parametrize("random", ["", "+ (1 | g)"])
def test_a_predictor_that_splits_the_outcomes_has_no_test(size, random):
    data = simulated("binary", size=size).assign(y=lambda d: d.x > 0.1)
    with pytest.warns(FitWarning, match="separation.*'x'"):
        res = fit("binary", f"x {random}", data)
    assert res.llf == pytest.approx(0, abs=1e-4)
    assert res.pvalues.isna().all()


def test_an_ordinal_split_between_inner_categories_is_separation():
    data = simulated("ordinal").assign(y=lambda d: d.y % 2 + 2 * (d.arm == "b"))
    with pytest.warns(FitWarning, match=r"separation.*'arm\[T.b\]', '1\|2', '2\|3'"):
        res = fit("ordinal", "x + arm", data)
    assert res.pvalues.isna().tolist() == [False, True]


def test_a_rare_event_or_a_far_outlier_is_no_separation():
    rare = pd.DataFrame({"y": np.arange(200_000) < 2, "x": np.cos(np.arange(200_000) * 2.0)})
    assert np.isfinite(linmix.fit("y ~ x", rare, family="binomial").bse).all()
    data = simulated("binary")
    data.loc[0, ["x", "y"]] = 1e4, 1
    assert_allclose(fit("binary", data=data).bse, fit("binary", data=data[1:]).bse, rtol=2e-3)


def test_groups_of_only_zeros_or_only_ones_have_finite_blups():
    data = simulated("binary").assign(y=lambda d: np.select([d.g < 3, d.g < 6], [0, 1], d.y))
    blups = fit("binary", data=data).blups()
    assert (blups.estimate[:3] < 0).all() and (blups.estimate[3:6] > 0).all()
    assert np.isfinite(blups[["se", "lower", "upper"]]).all(axis=None)


@pytest.mark.parametrize("quadrature", [None, 1])
def test_responses_that_never_vary_within_a_group_are_in_doubt(quadrature):
    with pytest.warns(FitWarning, match="may be infinite"):
        fit("binary", "(1 | g)", simulated("binary").assign(y=lambda d: d.g % 2), quadrature=quadrature)


@pytest.mark.parametrize("groups", [10, 400])
@pytest.mark.parametrize("random", ["", "+ (1 | g)"])
def test_a_family_at_its_boundary_is_the_simpler_one(groups, random):
    data = simulated("poisson", groups)
    data["y"] = np.random.default_rng(0).binomial(6, special.expit(-0.5 + 0.3 * data.x + 0.5 * np.cos(data.g)))
    poisson = fit("poisson", f"x {random}", data, quadrature=1)
    for kind, part, bound in (
        ("negative binomial", "dispersion", np.inf),
        ("inflated poisson", "zero_inflation", -np.inf),
    ):
        res = fit(kind, f"x {random}", data, quadrature=1)
        assert res.converged and noted(res, "on a boundary")
        assert res.coef_table(part=part).estimate.tolist() == [bound]
        assert_allclose(res.llf, poisson.llf, atol=1e-5)
        assert_allclose(res.coef_table()[["estimate", "se"]], poisson.coef_table()[["estimate", "se"]], rtol=1e-3)


def test_trials_without_overdispersion_give_the_binomial_fit():
    data = simulated("trials").assign(n=10, y=lambda d: np.round(10 * special.expit(d.x + np.cos(d.g))))
    res = fit("beta-binomial", data=data)
    assert noted(res, "family='binomial'")
    assert_allclose(res.llf, fit("trials", data=data, link="probit").llf, atol=1e-5)


@pytest.mark.parametrize(
    ("truth", "kind"),
    [("negative binomial", "poisson"), ("beta-binomial", "trials"), ("inflated negative binomial", "inflated poisson")],
)
def test_overdispersion_names_the_family_to_use(truth, kind):
    with pytest.warns(FitWarning, match=f"overdispersed.*family={KINDS[truth]['family']!r}"):
        fit(kind, "x + (x | g) + (1 | h)", simulated(truth, 120), quadrature=1)
    for seed in range(5):
        fit(kind, "x + (x | g) + (1 | h)", simulated(kind, 40, seed=seed), quadrature=1)


def test_an_effect_for_each_row_is_for_counts_and_trials_or_related_rows():
    for truth, kind in (("negative binomial", "poisson"), ("beta-binomial", "trials")):
        assert fit(kind, "x + (1 | row)", simulated(truth).assign(row=range(128))).varcorr.sdcor[0] > 0.3
    for kind in ("binary", "ordinal"):
        with pytest.raises(InputError, match="one row per level"):
            fit(kind, "x + (1 | row)", simulated(kind).assign(row=range(128)))
    data = simulated("binary").assign(row=range(128))
    related = pd.DataFrame(np.equal.outer(*[data.g.to_numpy()] * 2) * 1.0)
    res = fit("binary", "x + (1 | row)", data, cov={"row": related})
    assert_allclose(res.llf, fit("binary", quadrature=1).llf, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("binary", 0.5, "0 or 1.*0.5 in row 3.*cbind"),
        ("binary", 2, "0 or 1.*row 3"),
        ("poisson", -1, "counts.*row 3"),
        ("negative binomial", 1.5, "counts.*row 3.*offset"),
        ("trials", 99, "failures must be.*row 3"),
        ("trials", 0.5, "successes must be.*row 3"),
        ("gamma", 0, "positive.*row 3"),
        ("beta", 0, "strictly between.*row 3"),
        ("beta", 1, "strictly between.*row 3"),
        ("ordinal", 1.5, "whole numbers.*row 3"),
    ],
)
def test_an_impossible_response_is_refused_with_its_row(kind, value, message):
    data = simulated(kind).astype({"y": float})
    data.loc[3, "y"] = value
    with pytest.raises(InputError, match=message):
        fit(kind, data=data)


@pytest.mark.parametrize("kind", KINDS)
def test_a_constant_response_is_refused(kind):
    with pytest.raises(InputError, match="nothing to explain"):
        fit(kind, data=simulated(kind).assign(y=0.5 * (kind in ("gamma", "beta"))))


def test_the_ways_to_give_a_yes_or_no_agree():
    data, res = simulated("binary"), fit("binary")
    labels = np.where(data.y, "yes", "no")
    for y in (data.y > 0, labels, (data.y > 0).astype("boolean"), pd.Categorical(labels, ["maybe", "no", "yes"])):
        assert_allclose(fit("binary", data=data.assign(y=y)).params, res.params, atol=1e-8)
    assert "probability of 'yes'" in str(fit("binary", data=data.assign(y=labels)))
    assert_allclose(fit("binary", data=data.assign(y=pd.Categorical(labels, ["yes", "no"]))).params, -res.params, 1e-5)
    with pytest.raises(InputError, match=r"two labels.*'Maybe', is in row 3"):
        fit("binary", data=data.assign(y=np.where(data.index == 3, "Maybe", labels)))
    assert noted(linmix.fit("y ~ x + (1 | g)", data), "family='binomial'")


def test_rows_of_0_or_1_and_their_sums_give_the_same_estimates_and_tests():
    data = simulated("binary", size=20).assign(x=lambda d: d.x.round())
    sums = data.groupby(["g", "x"], as_index=False).agg(y=("y", "sum"), n=("y", "size"))
    sums.loc[len(sums)] = 0, 0, 0, 0  # a row of no trials
    expected = fit("binary", data=data)
    shares = linmix.fit("p ~ x + (1 | g)", sums.assign(p=sums.y / sums.n), family="binomial", weights="n")
    for res in (fit("trials", data=sums), shares):
        assert_allclose(res.coef_table(), expected.coef_table(), rtol=2e-3)
        assert_allclose(res.llf - np.log(special.comb(sums.n, sums.y)).sum(), expected.llf, atol=1e-6)
        assert res.nobs == len(sums) - 1


@pytest.mark.parametrize("kind", ["beta-binomial", "inflated poisson", "gamma", "ordinal"])
def test_a_weight_of_two_is_a_row_twice(kind):
    data = simulated(kind).assign(w=lambda d: 1 + (d.u > 0))
    res, twice = fit(kind, data=data, weights="w"), fit(kind, data=data.loc[data.index.repeat(data.w)])
    assert_allclose([res.llf, *res.params, *res.bse], [twice.llf, *twice.params, *twice.bse], rtol=2e-4)


@pytest.mark.parametrize("kind", ["poisson", "negative binomial"])
@pytest.mark.parametrize("level", [1e6, 1e9])
def test_huge_counts_reach_the_optimum(kind, level):
    data, rng = simulated(kind), np.random.default_rng(0)
    data["y"] = rng.poisson(
        level * np.exp(0.5 * data.x + np.cos(data.g)) * (1 if kind == "poisson" else rng.gamma(9, 1 / 9, 128))
    )
    res = fit(kind, data=data)
    assert res.converged and abs(res.params["x"] - 0.5) < 3 * res.bse["x"]
    assert res.varcorr.sdcor[0] == pytest.approx(np.cos(np.arange(16)).std(), rel=0.1)
    if kind == "poisson":
        assert_allclose(res.bse["x"], fit(kind, "x + factor(g)", data).bse["x"], rtol=1e-3)


@pytest.mark.parametrize("kind", ["binary", "probit", "cloglog", "ordinal", "ordinal cloglog"])
def test_rows_far_out_on_the_link_add_nothing(kind):
    data = simulated(kind)
    far = pd.concat([data, data[:4].assign(x=[-3000, -200, 200, 3000], y=np.array([0, 0, 1, 1]) * data.y.max())])
    res, expected = fit(kind, data=far), fit(kind)
    assert_allclose([res.llf, *res.params, *res.bse], [expected.llf, *expected.params, *expected.bse], rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_order_units_and_origins_change_nothing(kind):
    data = simulated(kind, 24)
    other = data.sample(frac=1, random_state=0).assign(x=lambda d: 1e9 + 1e6 * d.x, u=lambda d: 1e-7 * (d.u - 50))
    with warnings.catch_warnings(action="ignore"):
        res, expected = (fit(kind, "x + (1 | g) + (1 | h)", each) for each in (other, data))
    assert_allclose(res.llf, expected.llf, atol=1e-7)
    assert_allclose(res.coef_table().loc["x", ["df", "t"]], expected.coef_table().loc["x", ["df", "t"]], rtol=5e-3)
    assert_allclose(res.fittedvalues.sort_index(), expected.fittedvalues, rtol=1e-4)


def test_a_gamma_response_can_have_any_units():
    res, scaled = (
        fit("gamma", data=simulated("gamma").assign(y=lambda d, unit=unit: d.y * unit)) for unit in (1, 1e-40)
    )
    assert_allclose(scaled.params - res.params, [np.log(1e-40), 0], atol=1e-5)
    assert_allclose(scaled.bse, res.bse, rtol=1e-4)


def test_predictions_keep_offsets_and_zero_inflation():
    data = simulated("inflated negative binomial").assign(hours=lambda d: 1.0 + d.h)
    data.loc[5, "u"] = np.nan
    res = fit("inflated negative binomial", "x + offset(log(hours)) + (1 | g)", data)
    eta = res.params @ [np.ones(128), data.x] + np.log(data.hours) + res.ranef()["g"].Intercept.to_numpy()[data.g]
    mean = np.exp(eta) * special.expit(-np.polyval(res.coef_table(part="zero_inflation").estimate[::-1], data.u))
    assert_allclose(res.predict(data, type="link"), eta)
    for values in (res.predict(data), res.predict(), res.fittedvalues, data.y - res.resid):
        assert_allclose(values, mean, rtol=1e-6)


def test_ordinal_categories_have_their_order_and_probabilities():
    data, names = simulated("ordinal"), np.array(["none", "mild", "bad", "awful"])
    order = ["none", "slight", "mild", "bad", "awful"]
    res = fit("ordinal", data=data.assign(y=pd.Categorical(names[data.y], order, ordered=True)))
    cuts = res.coef_table(part="thresholds").estimate
    assert cuts.index.tolist() == ["none|mild", "mild|bad", "bad|awful"] and res.params.index.tolist() == ["x"]
    assert noted(res, "no rows: 'slight'") and len(res.notes) == 1
    assert_allclose(res.llf, fit("ordinal", data=data.assign(y=10 * data.y - 5)).llf)
    below = special.expit(cuts.to_numpy() - res.predict(data, type="link").to_numpy()[:, None])
    assert res.predict(data).columns.tolist() == names.tolist()
    assert_allclose(res.predict(data).cumsum(axis=1).iloc[:, :-1], below)
    for words in (names, [*"LMHH"], ["low", "low", "high", "high"]):
        for dtype in (object, "category"):
            with pytest.raises(InputError, match="needs the order of 'y'"):
                fit("ordinal", data=data.assign(y=pd.Series(np.array(words)[data.y], dtype=dtype)))
    assert_allclose(res.llf, fit("ordinal", data=data.assign(y="grade " + (4 * data.y).astype(str))).llf)
    with pytest.raises(InputError, match="thresholds take the place of the intercept"):
        fit("ordinal", "0 + arm")


def test_two_ordinal_categories_are_a_binomial_response():
    data = simulated("binary", 30)
    ordinal, binomial = (fit(kind, "x * arm + factor(h) + (1 | g)", data) for kind in ("ordinal", "binary"))
    assert_allclose(ordinal.coef_table(), binomial.coef_table()[1:], rtol=2e-3)
    assert_allclose(
        ordinal.coef_table(part="thresholds").iloc[0, :2], binomial.coef_table().iloc[0, :2] * [-1, 1], 1e-4
    )
    assert_allclose(ordinal.anova(type=3), binomial.anova(type=3), rtol=2e-3)
    assert_allclose(ordinal.blups().se, binomial.blups().se, rtol=1e-3)
    assert_allclose(ordinal.emmeans("h").pairs().table.se, binomial.emmeans("h").pairs().table.se, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reml": True}, "reml=True is for Gaussian"),
        ({"residual": "ar1(h | g)"}, "residual= does not combine"),
        ({"variance": "~ arm"}, "variance= does not combine"),
        ({"sigma": 1}, "sigma= does not combine"),
        ({"family": "nbinom2"}, "Did you mean 'negative_binomial'"),
        ({"family": stats.poisson}, "family must be"),
        ({"link": "identity"}, "takes link='log'"),
        ({"dispersion": "~ x"}, "no dispersion.*negative_binomial"),
        ({"zero_inflation": True}, "such as '~ 1'"),
        ({"zero_inflation": "~ (1 | g)"}, "fixed terms alone"),
        ({"family": "gamma", "zero_inflation": "~ 1"}, "is for counts"),
        ({"family": "beta_binomial", "link": None}, "0 or 1"),
        ({"quadrature": 0}, "quadrature must be"),
        ({"quadrature": True}, "quadrature must be"),
        ({"family": "gaussian"}, "identity link"),
        ({"family": "gaussian", "link": None, "quadrature": 5}, "quadrature= needs"),
        ({"family": "gaussian", "link": None, "dispersion": "~ x"}, "use variance="),
    ],
)
def test_an_argument_that_cannot_apply_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fit("poisson", **options)


def test_methods_of_gaussian_models_and_dask_frames_are_refused():
    res = fit("binary")
    for options in ({"ddf": "kenward-roger"}, {"robust": "CR2"}):
        with pytest.raises(InputError, match="is for Gaussian models"):
            res.coef_table(**options)
    with pytest.raises(InputError, match="no dispersion"):
        res.coef_table(part="dispersion")
    with pytest.raises(InputError, match="family='binomial'"):
        linmix.fit("cbind(y, n - y) ~ x", simulated("trials"))
    with pytest.raises(InputError, match="Dask"):
        fit("binary", data=pytest.importorskip("dask.dataframe").from_pandas(simulated("binary"), npartitions=2))


def test_a_between_group_effect_has_about_as_many_df_as_groups_unless_the_test_is_asymptotic():
    data = simulated("poisson", 10, 60)
    for res in (
        fit("negative binomial", "x + arm + (1 | g)", data),
        linmix.fit("y ~ x + arm + (1 | g)", data, reml=False),
    ):
        assert res.coef_table().df["arm[T.b]"] == pytest.approx(10, abs=1)
        z = res.coef_table(ddf="asymptotic")
        assert_allclose(z.p, 2 * stats.norm.sf(abs(res.params / res.bse)))
        assert_allclose(res.anova(ddf="asymptotic").p, stats.chi2.sf(z.t[1:] ** 2, 1))


@pytest.mark.parametrize("kind", ["trials", "inflated negative binomial", "ordinal"])
def test_a_pickle_and_a_refit_give_the_same_fit(kind):
    res = fit(kind, "x + (1 | g) + (1 | h)")
    model = linmix.Model(res.formula, simulated(kind), **KINDS[kind])
    for other in (pickle.loads(pickle.dumps(res)), pickle.loads(pickle.dumps(model)).fit(), res.refit(model.y)):
        assert other.notes == res.notes and other.llf == pytest.approx(res.llf, abs=1e-9)
        for table in (lambda each: each.coef_table(), lambda each: each.varcorr):
            pd.testing.assert_frame_equal(table(other), table(res), rtol=1e-7)
        assert_allclose(other.predict(simulated(kind)), res.predict(), rtol=1e-7)
    fewer = res.refit(np.where(np.arange(128) < 9, np.nan, model.y))
    assert_allclose(fewer.llf, fit(kind, "x + (1 | g) + (1 | h)", simulated(kind)[9:]).llf)


@pytest.mark.parametrize("kind", ["binary", "gamma"])
@pytest.mark.parametrize("random", ["", "+ (1 | g)"])
def test_a_model_with_no_fixed_effects_is_the_fit_with_their_estimates_as_an_offset(kind, random):
    data, res = simulated(kind), fit(kind, f"x {random}", quadrature=7)
    data["known"] = res.params @ [np.ones(128), data.x]
    bare = fit(kind, f"0 + offset(known) {random}", data, quadrature=7)
    assert_allclose(bare.llf, res.llf, atol=1e-7)
    assert "Fixed effects" in str(bare)


def test_a_factor_of_many_levels_gives_the_fit_of_its_indicators():
    data = simulated("poisson", 60, 20).assign(y=lambda d: d.y + 1)
    indicators = pd.get_dummies(data.g, prefix="g", dtype=float)
    with warnings.catch_warnings(action="ignore"):
        wide = fit("poisson", "x + factor(g) + (1 | h)", data)
        plain = fit("poisson", f"x + {' + '.join(indicators.columns[1:])} + (1 | h)", data.join(indicators))
    assert_allclose(wide.coef_table().iloc[:, :2], plain.coef_table().iloc[:, :2], rtol=1e-4, atol=1e-6)


def one_row_for_each_trial(summed):
    rows = summed.loc[summed.index.repeat(summed.n)]
    return rows.assign(y=1 * (rows.groupby(level=0).cumcount() < rows.y)).reset_index(drop=True)


def test_a_table_of_frequencies_is_not_overdispersed():
    """Its rows are all successes or all failures only because they were tallied so."""
    rows = one_row_for_each_trial(simulated("trials"))
    tallied = rows.groupby(["arm", "g", "y"]).size().reset_index(name="count")
    res = linmix.fit("y ~ arm + (1 | g)", tallied, family="binomial", weights="count")
    assert_allclose(res.coef_table(), linmix.fit(res.formula, rows, family="binomial").coef_table(), rtol=1e-3)
    assert res.notes == []
    assert res.residuals("quantile", seed=0).abs().max() < 3.5
    with pytest.raises(InputError, match="no dispersion to check"):
        res.check_dispersion()
    with pytest.raises(InputError, match="several trials"):
        linmix.fit(res.formula, tallied, family="beta_binomial", weights="count")


def test_proportional_weights_count_trials():
    summed = simulated("trials").assign(side=lambda rows: np.where(rows.n > 8, "many", "few"))
    fits = (
        linmix.fit("cbind(y, n - y) ~ x + arm * side + (x | g)", summed, family="binomial"),
        linmix.fit("y ~ x + arm * side + (x | g)", one_row_for_each_trial(summed), family="binomial"),
    )
    assert_allclose(*(each.emmeans("arm", at={"x": 0}, weights="proportional").table for each in fits), rtol=1e-3)


def test_a_mean_whose_zeros_are_all_extra_has_no_finite_interval():
    data = simulated("inflated poisson").assign(y=lambda rows: rows.y * (rows.h > 0))
    res = linmix.fit("y ~ x + (1 | g)", data, family="poisson", zero_inflation="~ I(h > 0)")
    assert (np.isinf(res.predict_interval().upper) == (data.h == 0)).all()
    means = res.emmeans("h", at={"h": [0, 1, 2]}, type="response")
    assert np.isinf(means.table.se).tolist() == [True, False, False]
    assert means.joint_test().p.isna().all()


@pytest.mark.parametrize("adjust", ["tukey", "fdr", "mvt"])
def test_a_contrast_that_runs_off_has_no_test_and_its_mean_no_letter(adjust):
    with pytest.warns(FitWarning, match="separation"):
        res = fit(
            "poisson", "x + factor(h) + (x | g)", simulated("poisson").assign(y=lambda rows: rows.y * (rows.h > 0))
        )
    means, others = res.emmeans("h"), res.emmeans("h", at={"h": [1, 2, 3, 4, 5]})
    pairs = means.pairs(adjust).table
    assert pairs[["t", "p"]].head(5).isna().all(axis=None)
    assert_allclose(pairs.tail(10), others.pairs(adjust).table, rtol=1e-6)
    assert means.letters(adjust).letters.tolist() == ["", *others.letters(adjust).letters]
    assert means.cov().iloc[0].isna().all() and means.pairs().effect_size().upper.isna().sum() == 5


@pytest.mark.parametrize("log_precision", [-2, 1, 5, 12])
@pytest.mark.parametrize("trials", [150, 4000])
def test_the_beta_binomial_distribution_of_many_trials_is_not_summed_term_by_term(trials, log_precision):
    successes = np.unique(np.r_[-1, 0, 1, np.linspace(2, trials - 1, 60).round(), trials])
    eta, family = np.array([[-5.0], [0.3], [3]]) + 0 * successes, BetaBinomial(Logit())
    cdf = family.cdf(Outcomes(successes[None], trials + 0 * successes), eta, [np.full((1, 1), log_precision)])
    masses = distribution("beta_binomial", "logit", eta[:, :1], trials, log_precision).pmf(np.arange(-1, trials + 1))
    assert_allclose(cdf, masses.cumsum(1)[:, successes.astype(int) + 1], atol=1e-6)


def test_no_variance_leaves_infinite_df_and_what_runs_off_has_no_total_blup():
    data = simulated("poisson").assign(y=lambda rows: (2 + np.arange(len(rows)) % 2) * (rows.arm == "b"))
    with pytest.warns(FitWarning, match="separation"):
        res = fit("poisson", "x + arm + (1 | g)", data)
    assert res.is_singular and res.anova().den_df["x"] == np.inf
    assert np.isinf(res.blups("total").se).all() and np.isfinite(res.blups().se).all()
