"""Tests, intervals, means and simulations of generalised fits, against refits, integration and closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import linmix
from linmix import FitWarning, InputError
from tests.generalised.simulated import KINDS, response_of, simulated

pytestmark = pytest.mark.filterwarnings("ignore::linmix.FitWarning")
CUTOFF = stats.chi2.ppf(0.95, 1)


def fit(kind, terms="x + arm + (1 | g)", data=None, **options):
    data = simulated(kind) if data is None else data
    return linmix.fit(f"{response_of(kind)} ~ {terms}", data, **KINDS[kind] | options)


# Likelihood ratios


@pytest.mark.parametrize("kind", ["trials", "ordinal", "inflated poisson", "gaussian"])
def test_each_terms_ratio_is_that_of_two_refits(kind):
    data = simulated("gamma" if kind == "gaussian" else kind).eval("s = 2 * (g % 2) - 1")

    def model(terms, **options):
        if kind == "gaussian":
            return linmix.fit(f"I(y + 1e6) ~ {terms} + (1 | g)", data, **options)
        return fit(kind, f"{terms} + (1 | g)", data, quadrature=5)

    def ratio(without, with_it):
        return model(without, reml=False).deviance - model(with_it, reml=False).deviance

    res = model("x * arm")
    assert_allclose(
        res.anova(method="lrt").statistic,
        [ratio("arm", "x + arm"), ratio("x", "x + arm"), ratio("x + arm", "x * arm")],
        atol=1e-4,
    )
    assert res.anova(1, method="lrt").statistic["x"] == pytest.approx(ratio("1", "x"), abs=1e-4)
    assert res.anova(3, method="lrt").statistic["x"] == pytest.approx(ratio("s + I(x * s)", "x * arm"), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"residual": "cs(h | g)"}, {"variance": "~ arm"}])
@pytest.mark.parametrize("terms", ["x", "0 + x"])
def test_a_linear_fits_ratio_without_random_terms(terms, options):
    data = simulated("gamma").drop_duplicates(["g", "h"])
    small, large = (linmix.fit(f"y ~ {each}", data, reml=False, **options) for each in (terms, terms + " + u"))
    assert large.anova(method="lrt").statistic["u"] == pytest.approx(small.deviance - large.deviance, abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "small"),
    [
        ("negative binomial", {"family": "poisson"}),
        ("inflated poisson", {"zero_inflation": None}),
        ("beta-binomial", {"family": "binomial"}),
        ("poisson", {"terms": "x + arm"}),
    ],
)
def test_a_parameter_on_its_boundary_halves_the_p_value(kind, small):
    fits = fit(kind, **small), fit(kind)
    row = linmix.compare(*fits).iloc[1]
    assert (row.df, row.test) == (1, "chi2(0), chi2(1) mixture")
    assert row.p == pytest.approx(stats.chi2.sf(fits[0].deviance - fits[1].deviance, 1) / 2, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("kind", "small", "large"),
    [
        ("binary", {"terms": "x + (1 | g)"}, {"link": "probit"}),
        ("negative binomial", {}, {"family": "poisson", "zero_inflation": "~ u"}),
        ("gamma", {"dispersion": "~ u"}, {"dispersion": "~ x + arm"}),
        ("poisson", {"terms": "x + (1 | h)"}, {}),
        ("poisson", {"terms": "(1 | row)", "data": simulated("poisson").assign(row=range(128))}, {}),
        ("gamma", {"family": "gaussian", "link": None, "dispersion": None}, {}),
    ],
)
def test_models_that_are_not_nested_get_no_test(kind, small, large):
    assert linmix.compare(fit(kind, **small), fit(kind, **large)).test.iloc[1] == "none: not nested"


def test_likelihoods_of_different_things_are_refused():
    data = simulated("trials").eval("share = y / n")
    with pytest.raises(InputError, match="density"):
        linmix.compare(fit("poisson"), fit("poisson", family="gaussian", link=None))
    with pytest.raises(InputError, match="trials"):
        linmix.compare(fit("trials", data=data), fit("trials", data=data.assign(y=2 * data.y, n=2 * data.n)))
    by_weights = linmix.fit("share ~ x + (1 | g)", data, family="binomial", weights="n")
    assert linmix.compare(by_weights, fit("trials"), method="lrt").test.iloc[1] == "chi2(1)"


def test_fits_are_compared_under_one_approximation():
    small, large = fit("binary", "x + (1 | g)", quadrature=1), fit("binary")
    table = linmix.compare(small, large)
    assert table.columns.name == "refitted with quadrature=None"
    assert table.deviance.iloc[0] == pytest.approx(fit("binary", "x + (1 | g)").deviance, abs=1e-6)


def test_a_ratio_between_few_groups_is_referred_to_f():
    data = simulated("poisson", 8)
    res = fit("poisson", data=data)
    row = linmix.compare(fit("poisson", "x + (1 | g)", data), res).iloc[1]
    assert row.test.startswith("F(1, ")
    assert row.p == pytest.approx(stats.f.sf(row.statistic, 1, res.coef_table().df.iloc[-1]), rel=1e-6)


def test_ranova_is_compare():
    row = fit("ordinal").ranova().iloc[0]
    assert row.p == pytest.approx(linmix.compare(fit("ordinal", "x + arm"), fit("ordinal")).p.iloc[1])


def test_summing_rows_into_trials_changes_no_test_or_share():
    rows = simulated("binary", size=20).eval("high = u > 0.4")
    sums = rows.groupby(["g", "arm", "high"], as_index=False)[["y", "n"]].sum()
    one, other = (fit(kind, "arm * high + (1 | g)", data) for kind, data in (("binary", rows), ("trials", sums)))
    assert_allclose(one.anova(), other.anova(), rtol=2e-3)
    assert_allclose(one.r2(), other.r2(), rtol=1e-3)


# Profiles


@pytest.mark.parametrize("random", ["", " + (1 | g)"])
@pytest.mark.parametrize("kind", ["binary", "negative binomial", "ordinal", "inflated poisson"])
def test_a_coefficients_bound_raises_the_deviance_by_the_cutoff(kind, random):
    res = fit(kind, "x + arm" + random, quadrature=9)
    for bound in res.conf_int(method="profile").loc["x"]:
        held = fit(kind, f"arm + offset({bound!r} * x)" + random, quadrature=9)
        assert held.deviance - res.deviance == pytest.approx(CUTOFF, abs=2e-3)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_an_sds_bounds_are_those_of_the_integrated_likelihood(seed):
    data = simulated("binary", 30, 3, seed)
    res, ones = fit("binary", "1 + (1 | g)", data), data.groupby("g").y.sum().to_numpy()[:, None, None]
    nodes, intercepts = np.linspace(-7, 7, 281), np.linspace(-2, 4, 1201)[:, None]

    def deviance(sd):
        p = special.expit(intercepts + sd * nodes)
        return -2 * np.log(p**ones * (1 - p) ** (3 - ones) @ stats.norm.pdf(nodes) * 0.05).sum(0).max()

    row = res.varcorr_int().iloc[0]
    assert deviance(row.upper) - deviance(row.estimate) == pytest.approx(CUTOFF, abs=0.03)
    rise = deviance(row.lower) - deviance(row.estimate)
    assert rise < CUTOFF if row.lower == 0 else rise == pytest.approx(CUTOFF, abs=0.03)
    assert_allclose(res.derived({"variance": "g"})[["lower", "upper"]], [[row.lower**2, row.upper**2]], atol=0.02)


def test_a_correlation_has_a_profile():
    table = fit("poisson", "x + (x | g)", simulated("poisson", 30, 12), quadrature=1).varcorr_int()
    assert ((table.lower < table.estimate) & (table.estimate < table.upper) & (table.lower >= -1)).all()


def test_what_runs_off_has_no_finite_interval():
    data = simulated("poisson")
    res = fit("poisson", "x + factor(h) + (1 | g)", data.assign(y=data.y * (data.h != 5)))
    for table in (res.conf_int(method="profile"), res.conf_int(method="bootstrap", n=20, seed=0)):
        assert np.isinf(table).all(axis=1).tolist() == [False] * 6 + [True]
    assert np.isinf(res.predict_interval(type="link").upper).tolist() == (data.h == 5).tolist()
    assert res.emmeans("h", type="response", marginal=True).table.upper.iloc[-1] == np.inf
    assert res.anova(method="lrt").p.iloc[-1] < 1e-6
    with pytest.warns(FitWarning, match="separation"):
        assert res.r2().isna().all()


# Predictions and means


@pytest.mark.parametrize("kind", ["binary", "cloglog", "poisson", "inflated negative binomial", "ordinal"])
def test_a_marginal_prediction_integrates_the_random_effects(kind):
    data = simulated(kind)
    res, new = fit(kind, "x + offset(log(n)) + (x | g)", data), data.head(1)
    variance, of_slope, covariance = res.varcorr.vcov
    sd = np.sqrt(variance + 2 * covariance * new.x[0] + of_slope * new.x[0] ** 2)
    nodes = np.linspace(-9, 9, 721)
    shifted = res.predict(new.loc[[0] * len(nodes)].assign(n=np.exp(sd * nodes)), re=False).to_numpy()
    wanted = integrate.trapezoid(shifted.T * stats.norm.pdf(nodes), nodes)
    assert_allclose(res.predict(new, re=False, marginal=True).iloc[0], wanted, rtol=1e-7)
    assert_allclose(res.predict(new.assign(g=-1), allow_new_levels=True, marginal=True).iloc[0], wanted, rtol=1e-7)
    assert_allclose(res.predict(new, marginal=True), res.predict(new), rtol=1e-12)


@pytest.mark.parametrize("marginal", [False, True])
@pytest.mark.parametrize("kind", ["probit", "poisson", "inflated negative binomial", "ordinal"])
def test_means_are_predictions_on_the_grid(kind, marginal):
    data = simulated(kind)
    res, grid = fit(kind, "x + arm + (x | g)"), pd.DataFrame({"arm": ["a", "b"], "x": 1.0, "u": data.u.mean()})
    means = res.emmeans("arm", at={"x": 1}, type="response", marginal=marginal)
    predicted = res.predict_interval(grid, re=False, marginal=marginal)
    for column in ("estimate", "se"):
        assert_allclose(means.table[column], np.ravel(predicted[column], order="F"), rtol=1e-4)
    assert any(("Averaged over the random" if marginal else "typical g") in note for note in means.notes)


def test_a_saturated_models_means_have_the_errors_of_plain_means():
    data = simulated("ordinal")
    table = fit("ordinal", "1").emmeans(type="response").table
    shares = data.y.value_counts(normalize=True).sort_index()
    assert_allclose(table[["estimate", "se"]].T, [shares, np.sqrt(shares * (1 - shares) / len(data))], rtol=1e-3)
    data = simulated("inflated poisson")
    res = fit("inflated poisson", "arm", zero_inflation="~ arm")
    table, rate = res.emmeans("arm", type="response").table, res.emmeans("arm").table.estimate.apply(np.exp)
    means = data.groupby("arm").y.mean()
    assert_allclose(table[["estimate", "se"]].T, [means, np.sqrt(means * (1 + rate - means) / 64)], rtol=1e-3)


def test_the_error_of_a_marginal_mean_allows_for_that_of_the_variance():
    res = fit("poisson", "1 + (1 | g)", simulated("poisson", 100, 10))
    drawn = res.bootstrap(300, seed=0)
    logs = drawn.params.Intercept.to_numpy() + drawn.varcorr.vcov.to_numpy() / 2
    assert res.emmeans(marginal=True).table.se.iloc[0] == pytest.approx(logs.std(), rel=0.12)


def test_latent_means_do_not_depend_on_the_reference_level():
    res, by_sums = fit("ordinal"), fit("ordinal", contrasts={"arm": "sum"})
    means = res.emmeans("arm", at={"x": 0})
    assert_allclose(means.table, by_sums.emmeans("arm", at={"x": 0}).table, rtol=2e-3)
    assert means.table.estimate["a"] == pytest.approx(-res.coef_table(part="thresholds").estimate.mean())
    assert means.joint_test().p.iloc[0] == pytest.approx(res.anova().p["arm"])


@pytest.mark.parametrize("kind", ["trials", "inflated negative binomial", "ordinal"])
def test_the_fitted_line_is_the_mean_response(kind):
    pyplot, res = pytest.importorskip("matplotlib.pyplot"), fit(kind, "x + (1 | g)")
    figure = res.plot_fit("x", group=False)
    x, y = figure.axes[0].lines[-1].get_data()
    pyplot.close(figure)
    means = res.predict({"x": x, "u": np.full(len(x), simulated(kind).u.mean())}, re=False)
    assert_allclose(y, means @ means.columns.to_numpy() if kind == "ordinal" else means)


def test_contrasts_on_the_responses_scale_are_ratios():
    for kind, words in (("trials", "odds ratios"), ("negative binomial", "are ratios")):
        res = fit(kind)
        pairs = res.emmeans("arm", type="response").pairs(reverse=True)
        assert_allclose(pairs.table[["lower", "upper"]].iloc[0], np.exp(res.conf_int().loc["arm[T.b]"]))
        assert any(words in note for note in pairs.notes)


def test_means_say_which_exposure_they_use():
    res = fit("poisson", "arm + offset(log(n)) + (1 | g)")
    means = res.emmeans("arm", at={"n": 10}, type="response")
    assert means.table.estimate["a"] == pytest.approx(10 * np.exp(res.params["Intercept"]))
    assert "n = 10" in " ".join(means.notes)


@pytest.mark.parametrize("kind", ["trials", "inflated negative binomial", "gamma", "beta"])
def test_a_prediction_interval_has_the_quantiles_of_new_responses(kind):
    res = fit(kind, "x + (1 | g)", simulated(kind, 400, 5), quadrature=1)
    new = simulated(kind, 400, 5).head(4)
    table = res.predict_interval(new, "prediction", re=False, alpha=0.2, weights="n" if kind == "trials" else None)
    drawn = res.simulate(4000, seed=0).head(4).to_numpy().T
    for level, limit in ((0.1, table.lower.to_numpy()), (0.9, table.upper.to_numpy())):
        assert ((drawn < limit).mean(0) < level + 0.025).all()
        assert ((drawn <= limit).mean(0) > level - 0.025).all()
    assert_allclose(table.se, drawn.std(0), rtol=0.15)


def test_r2_and_icc_are_nakagawas():
    data = simulated("binary")
    res = fit("probit", data=data)
    fixed, random = res.predict(re=False, type="link").var(), res.varcorr.vcov[0]
    assert_allclose(res.r2(), np.array([fixed, fixed + random]) / (fixed + random + 1))
    assert fit("ordinal").icc()["adjusted"] == pytest.approx(1 / (1 + np.pi**2 / 3 / fit("ordinal").varcorr.vcov[0]))
    res, null = fit("negative binomial"), fit("negative binomial", "(1 | g)")
    mean = np.exp(null.params.iloc[0] + null.varcorr.vcov[0] / 2)
    residual = np.log(1 + 1 / mean + np.exp(-res.coef_table(part="dispersion").estimate.iloc[0]))
    assert res.icc()["adjusted"] == pytest.approx(1 / (1 + residual / res.varcorr.vcov[0]), rel=1e-4)


# Simulation


@pytest.mark.parametrize("kind", KINDS)
def test_simulating_and_refitting_recovers_the_parameters(kind):
    res = fit(kind, "x + offset(u / 4) + (1 | g)", simulated(kind, 120, 10), quadrature=1)
    refitted = res.refit(res.simulate(seed=1))
    assert (abs(refitted.params - res.params) < 4 * res.bse).all()
    assert abs(refitted.varcorr.sdcor[0] - res.varcorr.sdcor[0]) < 0.3
    for title, table in res.summary().parts.items():
        assert (abs(refitted.summary().parts[title].estimate - table.estimate) < 4 * table.se).all()
    residuals = fit(kind, "x + (1 | g)", simulated(kind, 30, 60), quadrature=1).residuals("quantile", seed=0)
    assert stats.kstest(residuals, "norm").statistic < 0.05


def test_the_bootstrap_fits_the_simulated_responses():
    res = fit("trials")
    drawn, boot = res.simulate(4, seed=3), res.bootstrap(4, seed=3)
    assert_allclose(boot.params, [res.refit(drawn[i]).params for i in drawn], atol=1e-3)
    assert_allclose(boot.conf_int(), boot.params.quantile([0.025, 0.975]).T)


def test_labelled_responses_are_simulated_and_refitted_by_label():
    data = simulated("ordinal")
    labelled = data.assign(y=pd.Categorical(data.y + 1, [1, 2, 3, 4], ordered=True))
    res = fit("ordinal", data=labelled)
    assert set(res.simulate(seed=0)[0]) == {1, 2, 3, 4}
    assert_allclose(res.refit(labelled.y).params, res.params, atol=1e-6)
    words = simulated("binary").y.map({0: "no", 1: "yes"})
    res = fit("binary", data=simulated("binary").assign(y=words))
    assert res.refit(words).llf == pytest.approx(res.refit(words == "yes").llf) == pytest.approx(res.llf)


def test_weights_that_multiply_the_likelihood_are_not_bootstrapped():
    with pytest.raises(InputError, match="repeat those rows"):
        fit("poisson", weights=np.full(128, 2)).bootstrap(5)


def test_check_dispersion_tells_the_faults_apart():
    def table(kind, **options):
        return fit(kind, "x + (x | g)", simulated(kind, 20, 15), quadrature=1, **options).check_dispersion(60)

    assert (table("poisson").p > 0.1).all()
    spread = table("negative binomial", family="poisson").loc["dispersion"]
    assert spread.ratio > 1.3 and spread.p < 0.05
    assert table("inflated poisson", zero_inflation=None).p["zeros"] < 0.05
    narrow = {"y": np.random.default_rng(0).binomial(10, 0.7, 100)}
    spread = linmix.fit("y ~ 1", narrow, family="poisson").check_dispersion(60).loc["dispersion"]
    assert spread.ratio < 0.5 and spread.p < 0.05


@pytest.mark.parametrize(
    ("options", "variances"),
    [
        ({"family": "negative_binomial", "dispersion": 4}, 1 / np.exp([0, 0.3]) + 1 / 4),
        ({"family": "binomial", "weights": "n"}, 1 / (3 * special.expit([0, 0.3]) * special.expit([0, -0.3]))),
    ],
)
def test_power_is_near_walds(options, variances):
    design = {"x": [0, 1] * 200, "n": [3] * 400}
    table = linmix.power("~ x", design, params={"Intercept": 0, "x": 0.3}, n=500, seed=0, **options)
    assert table.power["x"] == pytest.approx(stats.norm.cdf(0.3 / np.sqrt(variances.sum() / 200) - 1.96), abs=0.06)


def test_power_asks_for_what_it_lacks():
    design, params = {"x": [0, 1] * 20}, {"Intercept": 0, "x": 1}
    with pytest.raises(InputError, match="Intercept"):
        linmix.power("~ x", design, params={"x": 1}, family="poisson")
    with pytest.raises(InputError, match="dispersion="):
        linmix.power("~ x", design, params=params, family="gamma")
    with pytest.raises(InputError, match="trials"):
        linmix.power("cbind(a, b) ~ x", design, params=params, family="binomial")
    with pytest.raises(InputError, match="trials"):
        fit("trials").power(simulated("trials"))


@pytest.mark.parametrize("random", ["", " + (1 | g)"])
@pytest.mark.parametrize("kind", ["binary", "inflated poisson", "gamma", "ordinal"])
def test_fit_many_gives_each_responses_own_fit(kind, random):
    data = simulated(kind)
    Y = fit(kind).simulate(3, seed=0).assign(bad=-0.5)
    Y.loc[:5, 1], Y[2] = np.nan, Y[2].clip(upper=2)
    Y.loc[9, 0] = np.nan
    many = linmix.fit_many("~ x + arm" + random, data, Y, **KINDS[kind])
    assert many.status.converged.tolist() == [True, True, True, False]
    for name in range(3):
        own = fit(kind, "x + arm" + random, data.assign(y=Y[name]))
        assert many.status.llf[name] == pytest.approx(own.llf, abs=1e-3) == many[name].llf
        assert_allclose(many.coef_table().query("response == @name").p, own.pvalues, atol=2e-3)
        assert_allclose(many.anova().query("response == @name").p, own.anova().p, atol=2e-3)
        assert_allclose(many.varcorr.query("response == @name").sdcor, own.varcorr.sdcor, atol=2e-3)


def test_fit_many_names_the_responses_whose_fits_are_in_doubt():
    data = simulated("poisson")
    Y = {"sound": data.y, "wide": 3 * simulated("negative binomial").y, "split": data.y * (data.arm == "a")}
    with pytest.warns(FitWarning, match="'wide'.*'split'"):
        notes = linmix.fit_many("~ x + arm + (x | g)", data, Y, family="poisson").status.note
    assert notes["sound"] is None
    assert notes["wide"] in fit("poisson", "x + arm + (x | g)", data.assign(y=Y["wide"])).notes
    assert "separation" in notes["split"]


def test_a_table_shows_every_part():
    text = linmix.table(fit("poisson"), fit("inflated negative binomial"), fit("ordinal")).as_text()
    assert all(title in text for title in ("Zero inflation", "Dispersion", "Thresholds"))


@pytest.mark.parametrize("weights", ["equal", "proportional"])
def test_the_columns_of_a_zero_inflation_are_in_the_grid_of_means(weights):
    """One level has no extra zeros, so its logit is minus infinity, which must not hide those of the other."""
    data = simulated("poisson", 30).assign(side=lambda rows: np.where(rows.h > 1, "full", "half"))
    data["y"] = np.where(data.side == "full", data.y + 1, data.y * (np.arange(len(data)) % 2))
    res = linmix.fit("y ~ arm + (1 | g)", data, family="poisson", zero_inflation="~ side + u")
    cells = res.emmeans(["side", "arm"], at={"u": 0.5}, type="response")
    predicted = res.predict(cells.table.index.to_frame().assign(u=0.5), re=False)
    assert_allclose(cells.table.estimate, predicted, rtol=1e-9)
    shares = data.side.value_counts(normalize=True).sort_index() if weights == "proportional" else [0.5, 0.5]
    means = res.emmeans("arm", at={"u": 0.5}, weights=weights, type="response")
    by_hand = cells.contrast({"mean": list(shares)}, by="arm").table
    assert_allclose(means.table[["estimate", "se"]], by_hand[["estimate", "se"]], rtol=1e-6)
    assert "Averaged over side" in means.notes[0] and "u = 0.5" in means.notes[1]


@pytest.mark.parametrize("kind", ["binary", "ordinal"])
def test_fit_many_reads_labels_as_fit_does(kind):
    data, words = simulated(kind), ["no", "yes"] if kind == "binary" else ["none", "mild", "marked", "dire"]
    labelled = pd.Categorical.from_codes(data.y.mask(data.index == 3, -1), words, ordered=True)
    data = data.assign(first=labelled, second=labelled[::-1].astype(object if kind == "binary" else labelled.dtype))
    many = linmix.fit_many(
        "~ x + (1 | g)",
        data.assign(third=["low", "mid", "high", "top"] * 32),
        ["first", "second", "third"],
        **KINDS[kind],
    )
    for name in ("first", "second"):
        res = linmix.fit(f"{name} ~ x + (1 | g)", data, **KINDS[kind])
        assert_allclose(many.coef_table().query("response == @name").estimate, res.params, atol=1e-5)
        assert str(many[name]) == str(res)
    assert ("two labels" if kind == "binary" else "order") in many.status.note["third"]


def test_with_few_levels_a_bound_is_the_furthest_of_several():
    """The search from the estimates alone stops at a local extreme, 0.681."""
    data = simulated("gamma", 6, 8, 102)
    res = linmix.fit("y ~ x + (x | g) + (1 | h)", data, quadrature=1, **KINDS["gamma"])
    assert res.varcorr_int().upper[0] > 0.72


@pytest.mark.parametrize(("response", "family"), [("y", "poisson"), ("log(y + 1)", "gaussian")])
def test_a_loading_that_may_be_zero_leaves_the_sign_of_its_correlations_open(response, family):
    ends = linmix.fit(
        f"{response} ~ x + rr(x + u | g, d = 1)", simulated("poisson", 30, 8, 3), family=family
    ).varcorr_int()
    assert ends.lower[2] == 0 and ends.loc[[4, 5], ["lower", "upper"]].to_numpy().tolist() == [[-1, 1]] * 2


@pytest.mark.parametrize("kind", ["inflated negative binomial", "ordinal"])
def test_a_band_allows_for_the_error_of_the_zero_inflation_or_the_thresholds(kind):
    """A narrow band is as wide as the delta method's interval of the mean."""
    options = KINDS[kind] | ({} if kind == "ordinal" else {"zero_inflation": "~ arm"})
    res = linmix.fit("y ~ arm + (1 | g)", simulated(kind, 30), **options)
    ax = res.plot_fit("arm", group=False, alpha=0.99).axes[0]
    widths = [np.ptp(ends[:, 1]) for ends in ax.collections[-1].get_segments()]
    means = res.emmeans("arm", type="response")
    values = np.kron(np.arange(4), np.eye(2)) if kind == "ordinal" else np.eye(2)
    se = np.sqrt(np.diag(values @ means.cov() @ values.T))
    assert_allclose(widths, 2 * stats.t.ppf(0.505, means.table.df.iloc[:2]) * se, rtol=1e-3)


@pytest.mark.parametrize("terms", ["arm", "arm + ave(u, g)"])
def test_a_group_mean_in_a_zero_inflation_is_a_covariate_of_the_means(terms):
    data = simulated("inflated poisson").assign(level=lambda rows: rows.groupby("g").u.transform("mean"))
    fits = (
        linmix.fit(
            f"y ~ {terms.replace('ave(u, g)', name)} + (1 | g)", data, family="poisson", zero_inflation=f"~ {name}"
        )
        for name in ("ave(u, g)", "level")
    )
    assert_allclose(*(each.emmeans("arm", type="response").table for each in fits), rtol=1e-4)
